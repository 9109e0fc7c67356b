//! Talking to etcd: connections, gRPC calls, and the read-only probe.

mod client;
mod cluster_version;
mod connect;
mod credentials;
mod error;
mod fault;
mod id;
mod keys;
mod messages;
mod metrics;
mod pages;
mod peer_view;
mod probe;
mod rights;
mod snapshot;
mod tls;
mod web;

pub use client::{Client, DataHash, MemberChange, end_of_prefix};
pub use cluster_version::agreed_version;
pub use connect::{Protocol, connect};
pub use credentials::{Credentials, Login};
pub use error::{CallError, Refusal};
pub use fault::{Fault, OtherPort, Stage};
pub use id::Id;
pub use keys::KeyCall;
pub use messages::{Alarm, Downgrade, Header, Member, MemberAlarm, RaisedAlarm, Status};
pub use metrics::{Metrics, Timings};
pub use pages::{KeyValue, Pages};
pub use peer_view::PeerView;
pub use probe::{Answer, Probe, Prober, Read};
pub use rights::{COMPACTION_KEY, Rights};
pub use snapshot::SnapshotError;
pub use tls::Handshake;
pub use web::{Fetched, Page, WebClient};

pub const CLIENT_PORT: u16 = 2379;
pub const PEER_PORT: u16 = 2380;
