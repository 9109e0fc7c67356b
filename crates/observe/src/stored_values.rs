//! How the API server's providers fit the values that etcd holds.

use std::collections::BTreeMap;

use etcd_client::{CallError, Client, KeyValue, Pages, end_of_prefix};
use host::{Comparison, Context};
use kubeadm_config::encryption::{EncryptionConfig, Resource};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::at_rest::{Fit, Sealing};

use report::Location;

/// This much is read in full, which is 10,000 usual Secrets.
pub const BUDGET_BYTES: usize = 32 << 20;
/// Beyond the budget, this many of a resource's newest values are read, and as many of its oldest.
pub const AT_EACH_END: usize = 4;

/// These are the values of one resource that are sealed alike and fit alike.
pub struct Alike {
    pub count: usize,
    /// This is the key that fits them best.
    pub key: Option<Location>,
}

#[derive(Default)]
pub struct StoredValues {
    pub read: BTreeMap<(Resource, Sealing, Fit), Alike>,
    /// This counts the values beyond the budget that were not read.
    pub unread: usize,
}

struct Scan<'a> {
    config: &'a EncryptionConfig,
    prefix: String,
    /// Another etcd holds these resources, each written as `GROUP/RESOURCE`.
    elsewhere: Vec<String>,
    bytes_left: usize,
    /// These are the revisions and the keys of each resource's oldest and newest values.
    ends: BTreeMap<Resource, Vec<(i64, Vec<u8>)>>,
    values: StoredValues,
}

impl StoredValues {
    pub async fn observe(
        pod: &ApiServerPod,
        config: &EncryptionConfig,
        client: &Client,
        context: &Context,
    ) -> Result<Self, CallError> {
        let prefix = pod.etcd_prefix();
        let secrets = format!("{prefix}secrets/");
        // Secrets come first, since they are what clusters encrypt.
        let ranges = [
            (secrets.clone().into_bytes(), end_of_prefix(&secrets)),
            (prefix.clone().into_bytes(), secrets.clone().into_bytes()),
            (end_of_prefix(&secrets), end_of_prefix(&prefix)),
        ];
        let mut scan = Scan {
            config,
            prefix,
            elsewhere: pod.override_lists().into_keys().collect(),
            bytes_left: if context.comparison == Comparison::Deep {
                usize::MAX
            } else {
                BUDGET_BYTES
            },
            ends: BTreeMap::new(),
            values: Self::default(),
        };
        for (start, end) in ranges {
            scan.take_range(Pages::new(client, start, end)).await?;
        }

        for (_, key) in std::mem::take(&mut scan.ends).into_values().flatten() {
            scan.values.unread -= 1;
            let page = Pages::new(client, key, Vec::new()).next_values().await?;
            scan.take_values(&page.unwrap_or_default());
        }
        Ok(scan.values)
    }
}

impl Scan<'_> {
    async fn take_range(&mut self, mut pages: Pages<'_>) -> Result<(), CallError> {
        while self.bytes_left > 0
            && let Some(page) = pages.next_values().await?
        {
            self.take_values(&page);
        }
        while let Some(page) = pages.next_keys().await? {
            for entry in page {
                self.take_key(entry);
            }
        }
        Ok(())
    }

    fn resource_of(&self, key: &[u8]) -> Option<Resource> {
        let resource = Resource::of_key(str::from_utf8(key).ok()?.strip_prefix(&self.prefix)?)?;
        let name = format!("{}/{}", resource.group, resource.name);
        (!self.elsewhere.contains(&name)).then_some(resource)
    }

    fn take_values(&mut self, page: &[KeyValue]) {
        for KeyValue { key, value, .. } in page {
            self.bytes_left = self.bytes_left.saturating_sub(key.len() + value.len());
            if let Some(resource) = self.resource_of(key) {
                let (fit, key) = self.config.fit(&resource, key, value);
                let kind = (resource, Sealing::of(value), fit);
                self.values
                    .read
                    .entry(kind)
                    .or_insert(Alike { count: 0, key })
                    .count += 1;
            }
        }
    }

    /// A new key shows in the newest values, and one that was removed too early in the oldest.
    fn take_key(&mut self, entry: KeyValue) {
        let Some(resource) = self.resource_of(&entry.key) else {
            return;
        };
        self.values.unread += 1;
        let ends = self.ends.entry(resource).or_default();
        let place = ends.partition_point(|(revision, _)| *revision < entry.mod_revision);
        ends.insert(place, (entry.mod_revision, entry.key));
        if ends.len() > 2 * AT_EACH_END {
            ends.remove(AT_EACH_END);
        }
    }
}
