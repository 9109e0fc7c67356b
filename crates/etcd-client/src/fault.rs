//! The ways in which a connection to a member can fail.

use net::DialError;
use std::io;

use rustls::AlertDescription;
use text::Version;

use super::PeerView;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stage {
    #[error("resolving the name")]
    Name,
    #[error("opening the TCP connection")]
    Tcp,
    #[error("waiting for the TLS handshake")]
    Tls,
    #[error("waiting for an answer")]
    Answer,
}

/// This says why an endpoint cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("the name does not resolve ({0})")]
    NoSuchHost(String),
    #[error("connection refused")]
    Refused,
    #[error("{0}")]
    Unreachable(String),
    /// We could not look. The text says why no host and no direct way leads there.
    #[error("{0}")]
    NoWay(String),
    #[error("timed out {0}")]
    TimedOut(Stage),
    #[error("the port speaks plain HTTP, not TLS")]
    ServesPlain,
    #[error("the port speaks TLS, not plain HTTP")]
    ServesTls,
    /// The [`Handshake`] has the details.
    #[error("the server's certificate is not trusted")]
    ServerUntrusted,
    #[error("the server refused the client certificate (TLS alert {0:?})")]
    ClientRefused(AlertDescription),
    #[error("the TLS handshake failed: {0}")]
    Tls(String),
    /// A peer port does this to a caller whose address is not in its certificate.
    #[error("the server closed the connection without an answer")]
    Closed,
    #[error("this is a peer port")]
    PeerPort(PeerView),
    #[error("it is an HTTP server{server} that serves the pages of etcd {version}, and no gRPC")]
    PagesOnly { version: Version, server: String },
    #[error("{0}")]
    NotEtcd(String),
}

impl From<DialError> for Fault {
    fn from(error: DialError) -> Self {
        match error {
            DialError::NoSuchHost(reason) => Self::NoSuchHost(reason),
            DialError::NameTimedOut => Self::TimedOut(Stage::Name),
            DialError::Refused => Self::Refused,
            DialError::Unreachable(reason) => Self::Unreachable(reason),
            DialError::TimedOut => Self::TimedOut(Stage::Tcp),
            DialError::NoWay(reason) => Self::NoWay(reason),
        }
    }
}

impl Fault {
    /// Tells whether no connection was made. The server may be running all the same.
    pub fn is_unconnected(&self) -> bool {
        matches!(
            self,
            Self::Refused
                | Self::Unreachable(_)
                | Self::NoWay(_)
                | Self::NoSuchHost(_)
                | Self::TimedOut(Stage::Name | Stage::Tcp)
        )
    }

    /// Names the TLS or socket error at the bottom of a chain of errors.
    pub(super) fn from_transport(error: &(dyn std::error::Error + 'static)) -> Self {
        use AlertDescription as Alert;
        for cause in std::iter::successors(Some(error), |error| error.source()) {
            let Some(io) = cause.downcast_ref::<io::Error>() else {
                continue;
            };
            return match io
                .get_ref()
                .and_then(|inner| inner.downcast_ref::<rustls::Error>())
            {
                Some(rustls::Error::AlertReceived(
                    alert @ (Alert::BadCertificate
                    | Alert::UnknownCA
                    | Alert::CertificateRequired
                    | Alert::CertificateExpired
                    | Alert::CertificateUnknown
                    | Alert::UnsupportedCertificate
                    | Alert::CertificateRevoked
                    | Alert::DecryptError),
                )) => Self::ClientRefused(*alert),
                Some(rustls::Error::InvalidCertificate(
                    rustls::CertificateError::ApplicationVerificationFailure,
                )) => Self::ServerUntrusted,
                Some(rustls::Error::InvalidMessage(_)) => Self::ServesPlain,
                Some(other) => Self::Tls(other.to_string()),
                None => Self::Closed,
            };
        }
        match error.downcast_ref::<hyper::Error>() {
            Some(error) if error.is_parse() => Self::NotEtcd("it does not speak HTTP".to_owned()),
            _ => Self::Closed,
        }
    }
}

/// Either answer shows that the host is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherPort {
    Open(u16),
    Closed(u16),
}
