//! Single keys of our own, which keep operators and their directories apart.

use std::time::Duration;

use prost::Message;

use super::messages::{Nothing, RangeRequest};
use super::pages::RangeResponse;
use super::{CallError, Client};

/// These are what a transaction can compare of a key.
const VERSION: i32 = 0;
const VALUE: i32 = 3;

#[derive(Clone, Copy, Debug)]
pub enum KeyCall<'a> {
    Get,
    Put(&'a [u8]),
    /// Sets the key for this long, unless it holds another value. The answer is that other value.
    Claim(&'a [u8], Duration),
    /// Deletes the key if it holds this value.
    Release(&'a [u8]),
    /// Sets the key by a request that is as large as many Kubernetes objects are.
    Prove,
}

impl Client {
    pub async fn key(&self, key: &str, call: KeyCall<'_>) -> Result<Option<Vec<u8>>, CallError> {
        let put = |value: &[u8], lease| Put {
            key: key.into(),
            value: value.to_vec(),
            lease,
        };
        let get = async || {
            let found: RangeResponse = self
                .call(
                    "KV/Range",
                    RangeRequest {
                        key: key.into(),
                        ..RangeRequest::default()
                    },
                )
                .await?;
            Ok::<_, CallError>(found.entries.into_iter().next().map(|entry| entry.value))
        };
        match call {
            KeyCall::Get => get().await,
            KeyCall::Put(value) => self
                .call("KV/Put", put(value, 0))
                .await
                .map(|Nothing {}| None),
            KeyCall::Prove => {
                const REQUEST_BYTES: usize = 64 << 10;
                // The size is in a comparison that fails, so only the few bytes of the other branch
                // are stored.
                let compare = Compare {
                    target: VALUE,
                    key: key.into(),
                    version: None,
                    value: Some(vec![0; REQUEST_BYTES]),
                };
                let otherwise = Some(Operation {
                    put: Some(put(b"", 0)),
                    delete: None,
                });
                self.call(
                    "KV/Txn",
                    Transaction {
                        compare,
                        then: None,
                        otherwise,
                    },
                )
                .await
                .map(|Nothing {}| None)
            }
            KeyCall::Release(value) => {
                let delete = Operation {
                    put: None,
                    delete: Some(Put {
                        key: key.into(),
                        ..Put::default()
                    }),
                };
                self.if_it_holds(key, Some(value), delete)
                    .await
                    .map(|_| None)
            }
            KeyCall::Claim(value, time) => {
                let request = LeaseRequest {
                    seconds: time.as_secs(),
                };
                let lease = self.call::<Lease>("Lease/LeaseGrant", request).await?.id;
                loop {
                    let held = get().await?;
                    let claim = Operation {
                        put: Some(put(value, lease)),
                        delete: None,
                    };
                    match held {
                        Some(other) if other != value => return Ok(Some(other)),
                        held if self.if_it_holds(key, held.as_deref(), claim).await? => {
                            return Ok(None);
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    /// Takes the path of a write through the member's limits, Raft and the disks. Its condition never
    /// holds, so no key changes and the revision stays.
    pub async fn try_write(&self, key: &str) -> Result<(), CallError> {
        /// This is the size of the larger objects that a new cluster stores.
        const REQUEST_BYTES: usize = 16 << 10;
        let put = Operation {
            put: Some(Put {
                key: key.into(),
                ..Put::default()
            }),
            delete: None,
        };
        self.if_it_holds(key, Some(&[0; REQUEST_BYTES]), put)
            .await
            .map(drop)
    }

    /// No value stands for a key that does not exist.
    async fn if_it_holds(
        &self,
        key: &str,
        value: Option<&[u8]>,
        then: Operation,
    ) -> Result<bool, CallError> {
        let (target, version) = if value.is_some() {
            (VALUE, None)
        } else {
            (VERSION, Some(0))
        };
        let compare = Compare {
            target,
            key: key.into(),
            version,
            value: value.map(<[u8]>::to_vec),
        };
        Ok(self
            .call::<TransactionOutcome>(
                "KV/Txn",
                Transaction {
                    compare,
                    then: Some(then),
                    otherwise: None,
                },
            )
            .await?
            .succeeded)
    }
}

/// With only the key, it also serves as a request to delete.
#[derive(Clone, PartialEq, Message)]
struct Put {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    value: Vec<u8>,
    #[prost(int64, tag = "3")]
    lease: i64,
}

#[derive(Clone, PartialEq, Message)]
struct Compare {
    #[prost(int32, tag = "2")]
    target: i32,
    #[prost(bytes, tag = "3")]
    key: Vec<u8>,
    #[prost(int64, optional, tag = "4")]
    version: Option<i64>,
    #[prost(bytes, optional, tag = "7")]
    value: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Message)]
struct Operation {
    #[prost(message, optional, tag = "2")]
    put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    delete: Option<Put>,
}

#[derive(Clone, PartialEq, Message)]
struct Transaction {
    #[prost(message, required, tag = "1")]
    compare: Compare,
    #[prost(message, optional, tag = "2")]
    then: Option<Operation>,
    #[prost(message, optional, tag = "3")]
    otherwise: Option<Operation>,
}

#[derive(Clone, PartialEq, Message)]
struct TransactionOutcome {
    #[prost(bool, tag = "2")]
    succeeded: bool,
}

#[derive(Clone, PartialEq, Message)]
struct LeaseRequest {
    #[prost(uint64, tag = "1")]
    seconds: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Lease {
    #[prost(int64, tag = "2")]
    id: i64,
}
