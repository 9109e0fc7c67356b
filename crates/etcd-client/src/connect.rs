//! From a URL to a stream: name, TCP, TLS. Each way to fail has its own name.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use jiff::Timestamp;
use rustls::AlertDescription;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsConnector;

use net::{Endpoint, Scheme, UrlHost};
use text::Version;

use super::tls::{Credentials, Handshake, RecordingVerifier};
use super::{CLIENT_PORT, PEER_PORT, PeerView};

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

/// Why an endpoint cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Fault {
    #[error("the name does not resolve ({0})")]
    NoSuchHost(String),
    #[error("connection refused")]
    Refused,
    #[error("{0}")]
    Unreachable(String),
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
    #[error("the server closed the connection without a word")]
    Closed,
    #[error("this is a peer port")]
    PeerPort(PeerView),
    #[error("it is an HTTP server{server} that serves the pages of etcd {version}, and no gRPC")]
    PagesOnly { version: Version, server: String },
    #[error("{0}")]
    NotEtcd(String),
}

impl Fault {
    /// Names the TLS or socket error at the bottom of a chain of errors.
    pub(super) fn from_transport(error: &(dyn std::error::Error + 'static)) -> Self {
        use AlertDescription as Alert;
        for cause in std::iter::successors(Some(error), |error| error.source()) {
            let Some(io) = cause.downcast_ref::<io::Error>() else { continue };
            return match io.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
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
                Some(rustls::Error::InvalidCertificate(rustls::CertificateError::ApplicationVerificationFailure)) => {
                    Self::ServerUntrusted
                }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// The outcome of dialling, and what was learnt on the way.
pub struct Connection {
    pub stream: Result<Box<dyn Socket>, Fault>,
    pub handshake: Handshake,
}

pub async fn resolve(host: &UrlHost, deadline: Instant) -> Result<Vec<IpAddr>, Fault> {
    match host {
        UrlHost::Ip(address) => Ok(vec![*address]),
        UrlHost::Name(name) => match timeout_at(deadline, tokio::net::lookup_host((name.as_str(), 0))).await {
            Ok(Ok(found)) => Ok(found.map(|address| address.ip()).collect()),
            Ok(Err(error)) => {
                Err(Fault::NoSuchHost(error.to_string().replace("failed to lookup address information: ", "")))
            }
            Err(_) => Err(Fault::TimedOut(Stage::Name)),
        },
    }
}

/// Certificates are judged as of `now`.
pub async fn connect(
    endpoint: &Endpoint,
    credentials: &Credentials,
    protocol: Protocol,
    now: Timestamp,
    deadline: Instant,
) -> Connection {
    let plain = |stream| Connection { stream, handshake: Handshake::default() };
    let tcp = match dial(endpoint, deadline).await {
        Ok(tcp) if endpoint.scheme == Scheme::Http => return plain(Ok(Box::new(tcp))),
        Ok(tcp) => tcp,
        Err(fault) => return plain(Err(fault)),
    };
    let verifier = RecordingVerifier::new(credentials, &endpoint.host, now);
    let stream = timeout_at(deadline, secure(tcp, &endpoint.host, &verifier, protocol)).await;
    let handshake = verifier.seen().clone();
    Connection { stream: stream.unwrap_or(Err(Fault::TimedOut(Stage::Tls))), handshake }
}

/// Either answer shows that the host is up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherPort {
    Open(u16),
    Closed(u16),
}

/// For an endpoint on one of etcd's usual ports that took no connection. Nothing is sent.
pub(super) async fn knock_next_door(endpoint: &Endpoint, fault: &Fault, deadline: Instant) -> Option<OtherPort> {
    let port = match (fault, endpoint.dial_port()) {
        (Fault::Refused | Fault::Unreachable(_) | Fault::TimedOut(Stage::Tcp), CLIENT_PORT) => PEER_PORT,
        (Fault::Refused | Fault::Unreachable(_) | Fault::TimedOut(Stage::Tcp), PEER_PORT) => CLIENT_PORT,
        _ => return None,
    };
    match dial(&endpoint.with_port(port), deadline).await {
        Ok(_) => Some(OtherPort::Open(port)),
        Err(Fault::Refused) => Some(OtherPort::Closed(port)),
        Err(_) => None,
    }
}

async fn dial(endpoint: &Endpoint, deadline: Instant) -> Result<TcpStream, Fault> {
    /// As in Go: a name's later addresses get their turn while an earlier one stays silent.
    const HEAD_START: Duration = Duration::from_millis(50);
    let addresses = resolve(&endpoint.host, deadline).await?;
    if addresses.is_empty() {
        return Err(Fault::NoSuchHost("it has no address".to_owned()));
    }
    let attempts = addresses.into_iter().zip(0..).map(|(address, turn)| {
        Box::pin(async move {
            if turn > 0 {
                sleep(HEAD_START * turn).await;
            }
            TcpStream::connect(SocketAddr::new(address, endpoint.dial_port())).await
        })
    });
    match timeout_at(deadline, select_ok(attempts)).await {
        Ok(Ok((tcp, _))) => tcp.set_nodelay(true).map(|()| tcp).map_err(|_| Fault::Closed),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(Fault::Refused),
        Ok(Err(error)) => Err(Fault::Unreachable(error.to_string())),
        Err(_) => Err(Fault::TimedOut(Stage::Tcp)),
    }
}

async fn secure(
    tcp: TcpStream,
    host: &UrlHost,
    verifier: &Arc<RecordingVerifier>,
    protocol: Protocol,
) -> Result<Box<dyn Socket>, Fault> {
    let offered: &[u8] = if protocol == Protocol::Http2 { b"h2" } else { b"http/1.1" };
    let config = verifier.config(offered).map_err(|error| Fault::Tls(error.to_string()))?;
    // The verifier checks the host. This name is only sent as SNI, which an address leaves out.
    let name = ServerName::try_from(host.to_string()).unwrap_or(ServerName::from(IpAddr::from([0; 4])));
    let stream = TlsConnector::from(Arc::new(config)).connect(name, tcp).await;
    let stream = stream.map_err(|error| Fault::from_transport(&error))?;
    verifier.seen().agreed_on_protocol = stream.get_ref().1.alpn_protocol().is_some();
    Ok(Box::new(stream))
}
