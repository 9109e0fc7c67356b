//! From a URL to a stream: name, TCP, TLS. Each way to fail has its own name.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;
use net::{Endpoint, Scheme, Socket, UrlHost};
use rustls::pki_types::ServerName;
use tokio::time::{Instant, timeout_at};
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

/// This is the outcome of dialling, and what was learnt on the way.
pub struct Connection {
    pub stream: Result<Box<dyn Socket>, Fault>,
    pub handshake: Handshake,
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
    let tcp = match dial(endpoint, credentials, deadline).await {
        Ok(tcp) if endpoint.scheme == Scheme::Http => return plain(Ok(tcp)),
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
    credentials: &Credentials,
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
    match dial(&endpoint.with_port(port), credentials, deadline).await {
        Ok(_) => Some(OtherPort::Open(port)),
        Err(Fault::Refused) => Some(OtherPort::Closed(port)),
        Err(_) => None,
    }
}

async fn dial(
    endpoint: &Endpoint,
    credentials: &Credentials,
    deadline: Instant,
) -> Result<Box<dyn Socket>, Fault> {
    Ok(credentials
        .dialer
        .dial(&endpoint.host, endpoint.dial_port(), deadline)
        .await?)
}

async fn secure(
    tcp: Box<dyn Socket>,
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
