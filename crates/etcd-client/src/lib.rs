//! Talking to etcd: connections, gRPC calls, and the read-only probe.

mod error;
mod client;
mod connect;
mod id;
mod keys;
mod messages;
mod metrics;
mod probe;
mod rights;
mod sample;
mod snapshot;
mod tls;
mod web;

pub use error::{CallError, Refusal};
pub use client::{ Client, DataHash, Login, MemberChange};
pub use connect::{Fault, OtherPort, Protocol, Stage, connect, resolve};
pub use id::Id;
pub use keys::KeyCall;
pub use messages::{Alarm, Header, Member, RaisedAlarm, Status};
pub use metrics::Metrics;
pub use metrics::Timings;
pub use probe::{Answer, PeerView, Probe, Prober, Read};
pub use rights::{COMPACTION_KEY, Rights};
pub use snapshot::{Checksum, SnapshotError};
pub use tls::{Credentials, Handshake};
pub use web::Page;

pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;
