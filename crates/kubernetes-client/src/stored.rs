//! Objects as the API server stores them in etcd.

use std::collections::BTreeMap;

use prost::Message;

pub(crate) const PROTOBUF_START: &[u8] = b"k8s\0";

#[derive(Clone, PartialEq, Message)]
struct Envelope {
    #[prost(bytes, tag = "2")]
    object: Vec<u8>,
}

#[derive(Clone, PartialEq, Message, serde::Deserialize)]
struct ConfigMap {
    #[prost(btree_map = "string, string", tag = "2")]
    #[serde(default)]
    data: BTreeMap<String, String>,
}

/// Returns the data of a ConfigMap that is stored as protobuf or as JSON, and not encrypted.
pub fn config_map_data(value: &[u8]) -> Option<BTreeMap<String, String>> {
    let config_map: ConfigMap = match value.strip_prefix(PROTOBUF_START) {
        Some(envelope) => ConfigMap::decode(&*Envelope::decode(envelope).ok()?.object).ok()?,
        None => serde_json::from_slice(value).ok()?,
    };
    Some(config_map.data)
}
