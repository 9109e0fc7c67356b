//! Reads a range of keys page by page, so that neither etcd nor we hold all of it at once.

use prost::Message;

use super::client::Client;
use super::error::{CallError, Refusal};

/// The next page is sized to be about this long.
const PAGE_BYTES: usize = 1 << 20;
const FIRST_PAGE_VALUES: usize = 64;
/// This is what kubectl asks for. The next values may be far larger than the last ones.
const MOST_VALUES: usize = 500;
/// etcd counts the rest of the range for each page, so small pages make a long list slow.
const MOST_KEYS: usize = 10_000;

#[derive(Clone, PartialEq, Message)]
struct RangeRequest {
    #[prost(bytes, tag = "1")]
    key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    range_end: Vec<u8>,
    #[prost(uint64, tag = "3")]
    limit: u64,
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
    #[prost(bool, tag = "3")]
    has_more: bool,
}

/// This has no `Debug`, since the value may be a Secret.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct KeyValue {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(bytes, tag = "5")]
    pub value: Vec<u8>,
}

/// The pages come from the member's own store, each at the revision that it then has.
pub struct Pages<'a> {
    client: &'a Client,
    /// This is None after the last page.
    next_key: Option<Vec<u8>>,
    end: Vec<u8>,
    values_in_a_page: usize,
}

impl<'a> Pages<'a> {
    /// Covers the keys from `start` up to `end`, without that. An empty `end` means `start` alone.
    pub fn new(client: &'a Client, start: Vec<u8>, end: Vec<u8>) -> Self {
        Self {
            client,
            next_key: Some(start),
            end,
            values_in_a_page: FIRST_PAGE_VALUES,
        }
    }

    pub async fn next_values(&mut self) -> Result<Option<Vec<KeyValue>>, CallError> {
        let page = self.next(self.values_in_a_page, false).await?;
        if let Some(entries) = &page {
            let bytes: usize = entries.iter().map(|entry| entry.value.len()).sum();
            self.values_in_a_page =
                (PAGE_BYTES.saturating_mul(entries.len()) / bytes.max(1)).clamp(1, MOST_VALUES);
        }
        Ok(page)
    }

    /// The entries have no values.
    pub async fn next_keys(&mut self) -> Result<Option<Vec<KeyValue>>, CallError> {
        self.next(MOST_KEYS, true).await
    }

    async fn next(
        &mut self,
        mut limit: usize,
        keys_only: bool,
    ) -> Result<Option<Vec<KeyValue>>, CallError> {
        let Some(key) = self.next_key.take() else {
            return Ok(None);
        };
        let response: RangeResponse = loop {
            let request = RangeRequest {
                key: key.clone(),
                range_end: self.end.clone(),
                limit: limit as u64,
                serializable: true,
                keys_only,
            };
            match self.client.call("KV/Range", request).await {
                Err(error) if error.is(Refusal::AnswerTooLong) && limit > 1 => {
                    limit = limit.div_ceil(4)
                }
                outcome => break outcome?,
            }
        };
        if let Some(last) = response
            .entries
            .last()
            .filter(|last| response.has_more && last.key >= key)
        {
            self.next_key = Some([last.key.as_slice(), &[0]].concat());
        }
        Ok(Some(response.entries))
    }
}
