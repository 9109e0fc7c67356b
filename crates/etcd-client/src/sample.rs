//! A few of the values under a prefix, at a cost that does not grow with their number.

use futures_util::future::try_join_all;
use prost::Message;

use super::client::end_of_prefix;
use super::{CallError, Client};

/// Keys are listed from the prefix and from these letters on, since a rewrite of all that broke off
/// went by the alphabet.
const STARTS: [&str; 3] = ["", "h", "p"];
/// This many keys are listed from each start. etcd loads their values to list them.
const KEYS_LISTED: i64 = 100;
const VALUES_READ: usize = 16;

#[derive(Clone, PartialEq, Message)]
struct RangeRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    limit: i64,
    #[prost(bool, tag = "7")]
    serializable: bool,
    #[prost(bool, tag = "8")]
    keys_only: bool,
}

#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub(super) struct RangeResponse {
    #[prost(message, repeated, tag = "2")]
    pub entries: Vec<KeyValue>,
}

/// Has no `Debug`, since the value may be a Secret.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct KeyValue {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "3")]
    mod_revision: i64,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
}

impl Client {
    /// Samples the keys that it lists from this member's store: the oldest value, the newest, and
    /// others evenly between.
    pub async fn sample(&self, prefix: &str) -> Result<Vec<KeyValue>, CallError> {
        let starts = STARTS.map(|start| format!("{prefix}{start}").into_bytes());
        let ends = starts
            .iter()
            .skip(1)
            .cloned()
            .chain([end_of_prefix(prefix)]);
        let lists = starts
            .iter()
            .zip(ends)
            .map(|(start, end)| self.entries(start.clone(), end));
        let mut listed = try_join_all(lists).await?.concat();
        listed.sort_by_key(|entry| entry.mod_revision);
        // Each value takes a call of its own, because a few large values would not fit one answer.
        let values = spread(&listed).map(|entry| self.entries(entry.key.clone(), Vec::new()));
        Ok(try_join_all(values)
            .await?
            .into_iter()
            .filter_map(|found| found.into_iter().next())
            .collect())
    }

    /// Returns the keys of a range, or without an end, one key with its value.
    async fn entries(&self, key: Vec<u8>, range_end: Vec<u8>) -> Result<Vec<KeyValue>, CallError> {
        let keys_only = !range_end.is_empty();
        let request = RangeRequest {
            key,
            range_end,
            limit: KEYS_LISTED,
            serializable: true,
            keys_only,
        };
        Ok(self
            .call::<RangeResponse>("KV/Range", request)
            .await?
            .entries)
    }
}

fn spread<T>(items: &[T]) -> impl Iterator<Item = &T> {
    let count = items.len().min(VALUES_READ);
    (0..count).filter_map(move |index| items.get(index * (items.len() - 1) / (count - 1).max(1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_both_ends_and_nothing_twice() {
        for length in 0..=300 {
            let items: Vec<_> = (0..length).collect();
            let sample: Vec<_> = spread(&items).collect();
            assert_eq!(sample.len(), length.min(VALUES_READ));
            assert!(sample.is_sorted_by(|earlier, later| earlier < later));
            assert_eq!(
                (sample.first().copied(), sample.last().copied()),
                (items.first(), items.last())
            );
        }
    }
}
