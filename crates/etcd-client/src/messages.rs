//! The fields that we use of etcd's protobuf messages. The numbers are those of `etcdserverpb`.

use net::Endpoint;
use prost::Message;

#[derive(Clone, PartialEq, Message)]
pub struct Nothing {}

#[derive(Clone, PartialEq, Message)]
pub struct Header {
    #[prost(uint64, tag = "1")]
    pub cluster_id: u64,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct Status {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(int64, tag = "3")]
    pub db_size: i64,
    /// This is zero while there is none.
    #[prost(uint64, tag = "4")]
    pub leader: u64,
    #[prost(uint64, tag = "5")]
    pub raft_index: u64,
    #[prost(uint64, tag = "6")]
    pub raft_term: u64,
    #[prost(uint64, tag = "7")]
    pub raft_applied_index: u64,
    #[prost(string, repeated, tag = "8")]
    pub errors: Vec<String>,
    #[prost(int64, tag = "9")]
    pub db_size_in_use: i64,
    #[prost(bool, tag = "10")]
    pub is_learner: bool,
    /// etcd sends this since 3.6, and its value is right since 3.6.6.
    #[prost(int64, tag = "12")]
    pub db_size_quota: i64,
    /// This is the release whose format the data has. etcd sends it since 3.6.
    #[prost(string, tag = "11")]
    pub storage_version: String,
    #[prost(message, optional, tag = "13")]
    pub downgrade: Option<Downgrade>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Downgrade {
    #[prost(bool, tag = "1")]
    pub is_enabled: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct DowngradeRequest {
    /// One enables the downgrade, and two cancels it.
    #[prost(int32, tag = "1")]
    pub action: i32,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Alarm {
    NoSpace,
    Corrupt,
}

impl Alarm {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoSpace => "NOSPACE",
            Self::Corrupt => "CORRUPT",
        }
    }
}

impl Status {
    pub fn is_downgrading(&self) -> bool {
        self.downgrade
            .as_ref()
            .is_some_and(|downgrade| downgrade.is_enabled)
    }

    /// Returns the cluster's alarms, each with the ID of the member that raised it. etcd gives them
    /// as text here.
    pub fn alarms(&self) -> Vec<MemberAlarm> {
        let read = |error: &String| {
            let alarm = [Alarm::NoSpace, Alarm::Corrupt]
                .into_iter()
                .find(|alarm| error.contains(alarm.name()))?;
            let member = error
                .split_whitespace()
                .find_map(|word| word.strip_prefix("memberID:")?.parse().ok());
            Some(MemberAlarm {
                member_id: member.unwrap_or(0),
                alarm,
            })
        };
        self.errors.iter().filter_map(read).collect()
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct AlarmList {
    #[prost(message, repeated, tag = "2")]
    pub alarms: Vec<RaisedAlarm>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RaisedAlarm {
    #[prost(uint64, tag = "1")]
    pub member_id: u64,
    /// One is NOSPACE, and two CORRUPT.
    #[prost(int32, tag = "2")]
    pub kind: i32,
}

/// This is an alarm, and the member that raised it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberAlarm {
    /// This is zero if etcd names no member.
    pub member_id: u64,
    pub alarm: Alarm,
}

impl From<RaisedAlarm> for MemberAlarm {
    fn from(raised: RaisedAlarm) -> Self {
        Self {
            member_id: raised.member_id,
            alarm: if raised.kind == 1 {
                Alarm::NoSpace
            } else {
                Alarm::Corrupt
            },
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct AlarmRequest {
    /// The value 2 disarms the alarm.
    #[prost(int32, tag = "1")]
    pub action: i32,
    #[prost(uint64, tag = "2")]
    pub member_id: u64,
    #[prost(int32, tag = "3")]
    pub kind: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct CompactionRequest {
    #[prost(int64, tag = "1")]
    pub revision: i64,
    /// This tells whether the answer waits until the rows are gone from this member's database.
    #[prost(bool, tag = "2")]
    pub physical: bool,
}

#[derive(Clone, PartialEq, Message, serde::Deserialize)]
#[serde(default)]
pub struct Member {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    /// This is empty until the member has started.
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(string, repeated, tag = "3")]
    #[serde(rename = "peerURLs")]
    pub peer_urls: Vec<String>,
    #[prost(string, repeated, tag = "4")]
    #[serde(rename = "clientURLs")]
    pub client_urls: Vec<String>,
    #[prost(bool, tag = "5")]
    #[serde(rename = "isLearner")]
    pub is_learner: bool,
}

impl Member {
    /// Returns the name, or else the ID.
    pub fn label(&self) -> String {
        if self.name.is_empty() {
            format!("{:x}", self.id)
        } else {
            self.name.clone()
        }
    }

    pub fn client_endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.client_urls.iter().flat_map(|url| url.parse())
    }

    pub fn peer_endpoints(&self) -> impl Iterator<Item = Endpoint> {
        self.peer_urls.iter().flat_map(|url| url.parse())
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct MemberList {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub members: Vec<Member>,
}

#[derive(Clone, PartialEq, Message)]
pub struct RangeRequest {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub range_end: Vec<u8>,
    #[prost(bool, tag = "9")]
    pub count_only: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct RangeResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(int64, tag = "4")]
    pub count: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct HashRequest {
    /// Zero is the current one.
    #[prost(int64, tag = "1")]
    pub revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct HashResponse {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(uint32, tag = "2")]
    pub hash: u32,
    #[prost(int64, tag = "3")]
    pub compact_revision: i64,
}

#[derive(Clone, PartialEq, Message)]
pub struct MemberAddRequest {
    #[prost(string, repeated, tag = "1")]
    pub peer_urls: Vec<String>,
    #[prost(bool, tag = "2")]
    pub is_learner: bool,
}

/// Serves for update, promote, remove and moving the leader.
#[derive(Clone, PartialEq, Message)]
pub struct MemberRequest {
    #[prost(uint64, tag = "1")]
    pub id: u64,
    #[prost(string, repeated, tag = "2")]
    pub peer_urls: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct SnapshotChunk {
    #[prost(uint64, tag = "2")]
    pub remaining_bytes: u64,
    #[prost(bytes = "bytes", tag = "3")]
    pub blob: bytes::Bytes,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct AuthenticateRequest {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub password: String,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct AuthenticateResponse {
    #[prost(string, tag = "2")]
    pub token: String,
}

/// Names a user or a role.
#[derive(Clone, PartialEq, Message)]
pub struct NameRequest {
    #[prost(string, tag = "1")]
    pub name: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct User {
    #[prost(string, repeated, tag = "2")]
    pub roles: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Role {
    #[prost(message, repeated, tag = "2")]
    pub permissions: Vec<Permission>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Permission {
    /// Zero is read, one write, and two both.
    #[prost(int32, tag = "1")]
    pub kind: i32,
    #[prost(bytes, tag = "2")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "3")]
    pub range_end: Vec<u8>,
}
