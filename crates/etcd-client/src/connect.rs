//! From a URL to a stream: name, TCP, TLS. Each way to fail has its own name.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use jiff::Timestamp;
use net::{Endpoint, Scheme, UrlHost};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_rustls::TlsConnector;

use super::tls::{Handshake, RecordingVerifier};
use super::{CLIENT_PORT, PEER_PORT};
use crate::credentials::Credentials;
use crate::fault::{Fault, OtherPort, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    Http2,
}

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

/// This is the outcome of dialling, and what was learnt on the way.
pub struct Connection {
    pub stream: Result<Box<dyn Socket>, Fault>,
    pub handshake: Handshake,
}

pub async fn resolve(host: &UrlHost, deadline: Instant) -> Result<Vec<IpAddr>, Fault> {
    match host {
        UrlHost::Ip(address) => Ok(vec![*address]),
        UrlHost::Name(name) => {
            match timeout_at(deadline, tokio::net::lookup_host((name.as_str(), 0))).await {
                Ok(Ok(found)) => Ok(found.map(|address| address.ip()).collect()),
                Ok(Err(error)) => Err(Fault::NoSuchHost(
                    error
                        .to_string()
                        .replace("failed to lookup address information: ", ""),
                )),
                Err(_) => Err(Fault::TimedOut(Stage::Name)),
            }
        }
    }
}

/// Certificates are checked as of `now`.
pub async fn connect(
    endpoint: &Endpoint,
    credentials: &Credentials,
    protocol: Protocol,
    now: Timestamp,
    deadline: Instant,
) -> Connection {
    let plain = |stream| Connection {
        stream,
        handshake: Handshake::default(),
    };
    let tcp = match dial(endpoint, deadline).await {
        Ok(tcp) if endpoint.scheme == Scheme::Http => return plain(Ok(Box::new(tcp))),
        Ok(tcp) => tcp,
        Err(fault) => return plain(Err(fault)),
    };
    let verifier = RecordingVerifier::new(credentials, &endpoint.host, now);
    let stream = timeout_at(deadline, secure(tcp, &endpoint.host, &verifier, protocol)).await;
    let handshake = verifier.seen().clone();
    Connection {
        stream: stream.unwrap_or(Err(Fault::TimedOut(Stage::Tls))),
        handshake,
    }
}

/// Tries etcd's other usual port, for an endpoint that took no connection. Nothing is sent.
pub(super) async fn knock_next_door(
    endpoint: &Endpoint,
    fault: &Fault,
    deadline: Instant,
) -> Option<OtherPort> {
    let port = match (fault, endpoint.dial_port()) {
        (Fault::Refused | Fault::Unreachable(_) | Fault::TimedOut(Stage::Tcp), CLIENT_PORT) => {
            PEER_PORT
        }
        (Fault::Refused | Fault::Unreachable(_) | Fault::TimedOut(Stage::Tcp), PEER_PORT) => {
            CLIENT_PORT
        }
        _ => return None,
    };
    match dial(&endpoint.with_port(port), deadline).await {
        Ok(_) => Some(OtherPort::Open(port)),
        Err(Fault::Refused) => Some(OtherPort::Closed(port)),
        Err(_) => None,
    }
}

async fn dial(endpoint: &Endpoint, deadline: Instant) -> Result<TcpStream, Fault> {
    /// As in Go, a name's later addresses get their turn while an earlier one stays silent.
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
        Ok(Ok((tcp, _))) => tcp
            .set_nodelay(true)
            .map(|()| tcp)
            .map_err(|_| Fault::Closed),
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
    let offered: &[u8] = if protocol == Protocol::Http2 {
        b"h2"
    } else {
        b"http/1.1"
    };
    let config = verifier
        .config(offered)
        .map_err(|error| Fault::Tls(error.to_string()))?;
    // The verifier checks the host. This name is only sent as SNI, which an address leaves out.
    let name =
        ServerName::try_from(host.to_string()).unwrap_or(ServerName::from(IpAddr::from([0; 4])));
    let stream = TlsConnector::from(Arc::new(config))
        .connect(name, tcp)
        .await;
    let stream = stream.map_err(|error| Fault::from_transport(&error))?;
    verifier.seen().agreed_on_protocol = stream.get_ref().1.alpn_protocol().is_some();
    Ok(Box::new(stream))
}
