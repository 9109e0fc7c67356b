//! Opens TCP connections: from this machine, or from a host at the other end of ssh.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select_ok;
use hyper_util::client::legacy::connect::{Connected, Connection};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

use crate::endpoint::UrlHost;
use crate::forwarding::{ControlSocket, Refusal};

pub trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Connection for Box<dyn Socket> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum DialError {
    #[error("the name does not resolve ({0})")]
    NoSuchHost(String),
    #[error("timed out resolving the name")]
    NameTimedOut,
    #[error("connection refused")]
    Refused,
    #[error("{0}")]
    Unreachable(String),
    #[error("timed out opening the TCP connection")]
    TimedOut,
    /// Nothing is known about the address, since we have no way to it. The text says why.
    #[error("{0}")]
    NoWay(String),
}

/// A gateway is a host whose ssh connection can carry other connections.
pub trait Gateway: std::fmt::Debug + Send + Sync {
    fn name(&self) -> &str;

    /// Returns the control socket of the connection, or why there is none.
    fn control_socket(&self) -> Result<Arc<ControlSocket>, String>;

    /// Returns the addresses that the gateway finds for a name, or why it cannot look.
    fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, String>;
}

/// A dialer says where connections start from. The default is this machine.
#[derive(Clone, Debug, Default)]
pub struct Dialer {
    gateways: Vec<Arc<dyn Gateway>>,
    /// This is dialled in the place of any host.
    address: Option<IpAddr>,
}

impl Dialer {
    /// The first gateway that forwards is used. If none does, this machine tries by itself.
    pub fn through(gateways: Vec<Arc<dyn Gateway>>) -> Self {
        Self {
            gateways,
            address: None,
        }
    }

    pub fn is_direct(&self) -> bool {
        self.gateways.is_empty()
    }

    /// Returns a dialer that reaches one of a name's addresses. TLS still goes by the name.
    pub fn at(&self, address: IpAddr) -> Self {
        Self {
            address: Some(address),
            ..self.clone()
        }
    }

    /// Returns a host's addresses, as found where the connections start from.
    pub async fn resolve(
        &self,
        host: &UrlHost,
        deadline: Instant,
    ) -> Result<Vec<IpAddr>, DialError> {
        match (self.gateways.first(), host) {
            (Some(gateway), UrlHost::Name(name)) => gateway.resolve(name).map_err(DialError::NoWay),
            _ => resolve(host, deadline).await,
        }
    }

    /// A name is resolved by the host that the connection starts from.
    pub async fn dial(
        &self,
        host: &UrlHost,
        port: u16,
        deadline: Instant,
    ) -> Result<Box<dyn Socket>, DialError> {
        let pinned = self.address.map(UrlHost::Ip);
        let host = pinned.as_ref().unwrap_or(host);
        let mut first_obstacle = None;
        for gateway in &self.gateways {
            let obstacle = match forward(&**gateway, host, port, deadline).await {
                Err(DialError::NoWay(obstacle)) => obstacle,
                outcome => return outcome,
            };
            // Every machine has a loopback of its own, so no other one can stand in.
            if host.is_loopback() {
                return Err(DialError::NoWay(obstacle));
            }
            first_obstacle.get_or_insert(obstacle);
        }
        match (dial_directly(host, port, deadline).await, first_obstacle) {
            (Err(error), Some(obstacle)) if !matches!(error, DialError::Refused) => {
                Err(DialError::NoWay(format!(
                    "{obstacle}, and this machine cannot connect directly ({error})"
                )))
            }
            (outcome, _) => outcome,
        }
    }
}

async fn forward(
    gateway: &dyn Gateway,
    host: &UrlHost,
    port: u16,
    deadline: Instant,
) -> Result<Box<dyn Socket>, DialError> {
    let socket = gateway.control_socket().map_err(DialError::NoWay)?;
    let opened = timeout_at(deadline, socket.open(host.to_string(), port)).await;
    let name = gateway.name();
    match opened.map_err(|_| DialError::TimedOut)? {
        Ok(stream) => Ok(Box::new(stream)),
        Err(Refusal::Prohibited) => Err(DialError::NoWay(format!(
            "the sshd on {name} forbids TCP forwarding"
        ))),
        Err(Refusal::Disconnected) => Err(DialError::NoWay(format!(
            "the ssh connection to {name} has ended"
        ))),
        Err(Refusal::ConnectFailed(reason)) => Err(from_remote_reason(reason)),
    }
}

/// sshd passes on the message of its C library, and no number.
fn from_remote_reason(reason: String) -> DialError {
    const OF_NAMES: [&str; 4] = [
        "Name or service not known",
        "name resolution",
        "No address associated",
        "Name does not resolve",
    ];
    if reason.contains("refused") {
        DialError::Refused
    } else if OF_NAMES.iter().any(|text| reason.contains(text)) {
        DialError::NoSuchHost(reason)
    } else {
        DialError::Unreachable(reason)
    }
}

/// Resolves a name on this machine.
pub async fn resolve(host: &UrlHost, deadline: Instant) -> Result<Vec<IpAddr>, DialError> {
    let name = match host {
        UrlHost::Ip(address) => return Ok(vec![*address]),
        UrlHost::Name(name) => name.as_str(),
    };
    match timeout_at(deadline, tokio::net::lookup_host((name, 0))).await {
        Ok(Ok(found)) => Ok(found.map(|address| address.ip()).collect()),
        Ok(Err(error)) => Err(DialError::NoSuchHost(
            error
                .to_string()
                .replace("failed to lookup address information: ", ""),
        )),
        Err(_) => Err(DialError::NameTimedOut),
    }
}

async fn dial_directly(
    host: &UrlHost,
    port: u16,
    deadline: Instant,
) -> Result<Box<dyn Socket>, DialError> {
    /// As in Go, a name's later addresses get their turn while an earlier one stays silent.
    const HEAD_START: Duration = Duration::from_millis(50);
    let addresses = resolve(host, deadline).await?;
    if addresses.is_empty() {
        return Err(DialError::NoSuchHost("it has no address".to_owned()));
    }
    let attempts = addresses.into_iter().zip(0..).map(|(address, turn)| {
        Box::pin(async move {
            if turn > 0 {
                sleep(HEAD_START * turn).await;
            }
            let tcp = TcpStream::connect(SocketAddr::new(address, port)).await?;
            tcp.set_nodelay(true)?;
            std::io::Result::Ok(tcp)
        })
    });
    match timeout_at(deadline, select_ok(attempts)).await {
        Ok(Ok((tcp, _))) => Ok(Box::new(tcp)),
        Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Err(DialError::Refused),
        Ok(Err(error)) => Err(DialError::Unreachable(error.to_string())),
        Err(_) => Err(DialError::TimedOut),
    }
}
