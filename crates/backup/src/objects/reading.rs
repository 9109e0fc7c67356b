//! Takes objects out of a snapshot, and decrypts them.

use std::collections::BTreeMap;
use std::ops::ControlFlow::{Break, Continue};

use etcd_data::{Entry, Snapshot, Values};
use kubeadm_config::encryption::EncryptionConfig;
use kubernetes_client::StoredObject;
use kubernetes_client::at_rest::Sealing;
use report::Finding;
use report::codes::{general, snapshot};

use super::{ObjectName, definitions};

/// The objects of one restore are all in memory.
const MOST_BYTES: u64 = 256 << 20;

pub struct Reader<'a> {
    pub snapshot: Snapshot,
    /// This ends in a slash.
    pub prefix: String,
    /// Each of these is tried.
    pub providers: &'a [EncryptionConfig],
}

pub(super) type Objects = BTreeMap<ObjectName, Result<StoredObject, Unreadable>>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unreadable {
    Encrypted(Sealing),
    UnknownFormat,
}

impl Reader<'_> {
    pub(super) fn read(
        &mut self,
        is_wanted: impl Fn(&ObjectName) -> bool,
    ) -> Result<Objects, Finding> {
        let mut objects = Objects::new();
        let mut bytes = 0_u64;
        self.snapshot.walk(Values::Whole, |entry| {
            if let Some(name) = ObjectName::of_key(entry.key, &self.prefix).filter(&is_wanted) {
                bytes = bytes.saturating_add(entry.value_length);
                let object = open(&name, entry, self.providers);
                objects.insert(name, object);
            }
            if bytes > MOST_BYTES {
                Break(())
            } else {
                Continue(())
            }
        })?;
        if bytes > MOST_BYTES {
            let message = format!(
                "the chosen objects are larger than the limit of {} MiB",
                MOST_BYTES >> 20
            );
            return Err(general::INPUT_LIMIT
                .finding(message, "restore one resource or one namespace at a time"));
        }
        Ok(objects)
    }
}

fn open(
    name: &ObjectName,
    entry: &Entry,
    providers: &[EncryptionConfig],
) -> Result<StoredObject, Unreadable> {
    let object = match Sealing::of(entry.value) {
        Sealing::Plain => StoredObject::parse(entry.value),
        sealing => {
            let opened = providers
                .iter()
                .find_map(|config| config.open(&name.resource, entry.key, entry.value));
            StoredObject::parse(&opened.ok_or(Unreadable::Encrypted(sealing))?)
        }
    };
    object
        .map(definitions::in_served_version)
        .ok_or(Unreadable::UnknownFormat)
}

impl Unreadable {
    pub fn finding(&self, names: &[ObjectName]) -> Finding {
        let names = text::list(names);
        match self {
            Self::Encrypted(Sealing::By(provider, _)) if provider.is_kms() => snapshot::OBJECT_FAILED.finding(
                format!("only the KMS plugin can decrypt {names}"),
                "restore the snapshot into a spare cluster with that plugin, and copy them from there",
            ),
            Self::Encrypted(sealing) => snapshot::OBJECT_FAILED.finding(
                format!("no available key can decrypt {names}, {sealing}"),
                "run this on a control-plane node, or add the --identity of the backup's PKI archive, or --encryption-provider-config FILE",
            ),
            Self::UnknownFormat => snapshot::OBJECT_FAILED.finding(
                format!("{names}: stored neither as protobuf nor as JSON"),
                "restore the snapshot into a spare cluster, and copy them from there",
            ),
        }
    }
}
