//! The file of `--encryption-provider-config`.

mod read;
mod resource;

use std::collections::BTreeMap;
use std::rc::Rc;

use kubernetes_client::at_rest::{Fit, Key, Sealing};
pub use read::{Reader, parse};
use report::{Located, Location};
pub use resource::Resource;

pub const FLAG: &str = "encryption-provider-config";

/// This is one list of providers.
#[derive(Debug)]
pub struct Providers {
    pub has_identity: bool,
    pub keys: Vec<Located<Key>>,
    pub location: Location,
}

/// The default is that of an API server without the flag.
#[derive(Debug, Default)]
pub struct EncryptionConfig {
    /// A resource that is named again gets the further providers too.
    pub resources: BTreeMap<Resource, Vec<Rc<Providers>>>,
}

impl EncryptionConfig {
    /// Returns nothing if nothing covers the resource.
    pub fn providers(&self, resource: &Resource) -> &[Rc<Providers>] {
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

    pub fn uses_kms(&self) -> bool {
        self.resources
            .values()
            .flatten()
            .flat_map(|list| &list.keys)
            .any(|key| key.value.provider.is_kms())
    }
}
