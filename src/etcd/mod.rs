//! Talking to etcd: URLs, connections, gRPC calls, and the read-only probe.

mod client;
mod connect;
mod endpoint;
mod messages;
mod probe;
mod tls;
mod version;
mod web;

pub use client::{CallError, Client, Login};
pub use connect::{Fault, Protocol, Stage, connect, resolve, source_for};
pub use endpoint::{CLIENT_PORT, Endpoint, EndpointError, Host, PEER_PORT, Scheme};
pub use messages::{Alarm, Header, Member, Status};
pub use probe::{Answer, PeerView, Probe, Prober, Read};
pub use tls::{Credentials, Handshake, Identity, system_roots};
pub use version::Version;
pub use web::Page;
