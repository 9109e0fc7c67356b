//! The names of a snapshot's objects. No value is read beyond its start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::Continue;

use etcd_data::{Snapshot, Values};
use kubeadm_config::encryption::Resource;
use report::Finding;

use super::{ObjectName, Selection};

/// This bounds the memory. The names beyond it are only counted.
pub const MOST_NAMES: usize = 30_000;

#[derive(Default)]
pub struct Listing {
    /// These are the first names in order, by resource and namespace.
    pub names: BTreeMap<(Resource, Option<String>), BTreeSet<Box<str>>>,
    pub total: usize,
}

impl Listing {
    pub fn read(
        snapshot: &mut Snapshot,
        prefix: &str,
        selection: &Selection,
    ) -> Result<Self, Finding> {
        let mut listing = Self::default();
        snapshot.walk(Values::Start, |entry| {
            if let Some(object) =
                ObjectName::of_key(entry.key, prefix).filter(|object| selection.holds(object))
            {
                listing.add(object);
            }
            Continue(())
        })?;
        Ok(listing)
    }

    fn add(
        &mut self,
        ObjectName {
            resource,
            namespace,
            name,
        }: ObjectName,
    ) {
        self.names
            .entry((resource, namespace))
            .or_default()
            .insert(name.into());
        self.total += 1;
        if let Some(mut last) = self.names.last_entry().filter(|_| self.total > MOST_NAMES) {
            last.get_mut().pop_last();
            if last.get().is_empty() {
                last.remove();
            }
        }
    }
}
