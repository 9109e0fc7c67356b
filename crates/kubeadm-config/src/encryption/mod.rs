//! The file of `--encryption-provider-config`.

mod read;
mod resource;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use kubernetes_client::at_rest::{Fit, Key, Sealing};
pub use read::{Reader, is_provider_config, parse};
use report::{Located, Location};
pub use resource::Resource;

pub const FLAG: &str = "encryption-provider-config";

/// This is one list of providers.
#[derive(Debug)]
pub struct Providers {
    pub has_identity: bool,
    /// The first provider is `identity`, so new values are not encrypted.
    pub writes_plain: bool,
    pub keys: Vec<Located<Key>>,
    pub location: Location,
}

/// The default is that of an API server without the flag.
#[derive(Debug, Default)]
pub struct EncryptionConfig {
    /// A resource that is named again gets the further providers too.
    pub resources: BTreeMap<Resource, Vec<Arc<Providers>>>,
    /// These are the paths of the KMS plugins' sockets, inside the Pod.
    pub sockets: Vec<Located<PathBuf>>,
}

impl EncryptionConfig {
    /// Returns nothing if nothing covers the resource.
    pub fn providers(&self, resource: &Resource) -> &[Arc<Providers>] {
        let wildcards = resource.wildcards();
        [resource]
            .into_iter()
            .chain(&wildcards)
            .find_map(|name| self.resources.get(name))
            .map_or(&[], Vec::as_slice)
    }

    /// Returns how well the best of a resource's providers fits a stored value, and the place of
    /// that key.
    pub fn fit(&self, resource: &Resource, path: &[u8], value: &[u8]) -> (Fit, Option<Location>) {
        let lists = self.providers(resource);
        if Sealing::of(value) == Sealing::Plain {
            let is_read = lists.is_empty() || lists.iter().any(|list| list.has_identity);
            return (if is_read { Fit::Opens } else { Fit::Other }, None);
        }
        let fits = lists
            .iter()
            .flat_map(|list| &list.keys)
            .map(|key| (key.value.fit(path, value), key));
        let best = fits
            .filter(|(fit, _)| *fit != Fit::Other)
            .max_by_key(|(fit, _)| *fit);
        best.map_or((Fit::Other, None), |(fit, key)| {
            (fit, Some(key.location.clone()))
        })
    }

    /// Returns the object that a stored value holds, unless no key here opens it.
    pub fn open(&self, resource: &Resource, path: &[u8], value: &[u8]) -> Option<Vec<u8>> {
        if Sealing::of(value) == Sealing::Plain {
            return Some(value.to_vec());
        }
        let mut keys = self.providers(resource).iter().flat_map(|list| &list.keys);
        keys.find_map(|key| key.value.open(path, value))
            .map(|object| object.to_vec())
    }

    /// Returns a resource whose new values an API server with the other config could not read.
    pub fn unreadable_with<'a>(&'a self, other: &'a Self) -> Option<&'a Resource> {
        let is_unreadable = |resource: &&Resource| {
            let writer = self
                .providers(resource)
                .first()
                .filter(|list| !list.writes_plain);
            let readers = other.providers(resource);
            match writer.and_then(|list| list.keys.first()) {
                Some(key) => !readers
                    .iter()
                    .flat_map(|list| &list.keys)
                    .any(|known| known.value.is_same_as(&key.value)),
                None => !readers.is_empty() && !readers.iter().any(|list| list.has_identity),
            }
        };
        self.resources
            .keys()
            .chain(other.resources.keys())
            .find(is_unreadable)
    }

    pub fn uses_kms(&self) -> bool {
        self.resources
            .values()
            .flatten()
            .flat_map(|list| &list.keys)
            .any(|key| key.value.provider.is_kms())
    }
}
