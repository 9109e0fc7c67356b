//! Talking to etcd: connections, gRPC calls, and the read-only probe.

mod fault;
mod peer_view;
mod credentials;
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
pub use client::{Client, DataHash, MemberChange};
pub use credentials::{Login};
pub use connect::{Protocol, connect, resolve};
pub use fault::{Fault, OtherPort, Stage};
pub use id::Id;
pub use keys::KeyCall;
pub use messages::{Alarm, Header, Member, MemberAlarm, RaisedAlarm, Status};
pub use metrics::Metrics;
pub use metrics::Timings;
pub use probe::{Answer, Fetched, Probe, Prober, Read};
pub use peer_view::{PeerView};
pub use rights::{COMPACTION_KEY, Rights};
pub use snapshot::{Checksum, SnapshotError};
pub use tls::{Handshake};
pub use credentials::{Credentials};
pub use web::Page;

pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;
