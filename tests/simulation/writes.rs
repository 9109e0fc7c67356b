//! The clients' writes, and which of them a repair may lose by what its plan has said.

use lab::Ledger;
use std::path::Path;

use host::Host;
use host::clock::Clock;
use host::files::FileMode;

use super::data::{Damage, Data};
use super::world::{BACKUP, World, address};

/// This is what the plan of a restore or a recovery tells the operator.
#[derive(Clone, Default)]
pub struct Promise {
    /// The operator has named the data to continue from, so all other writes are gone.
    pub names_source: bool,
    /// The writes that only these members hold are gone.
    pub without: Vec<String>,
}

impl World {
    /// A client writes through a member. Tells whether that was acknowledged.
    pub fn write_through(&self, host: &str) -> Option<usize> {
        let write = self.writes.replace(self.writes.get() + 1);
        let revision = self
            .etcd()
            .propose(host, self.now(), |log| {
                log.revision += 1;
                log.writes.insert(write, log.revision);
                log.revision
            })
            .ok()?;

        let data = self.etcd().machine(host).data.clone()?;
        if self
            .ledger
            .borrow()
            .cluster_id()
            .is_some_and(|previous| previous != data.cluster_id)
        {
            self.give_up_what_was_named(&data);
        }
        let mut ledger = self.ledger.borrow_mut();
        ledger.acknowledge(write, data.cluster_id, revision);
        ledger.require_kept(&data.log.held_writes());
        Some(write)
    }

    /// A new cluster has taken its first write.
    fn give_up_what_was_named(&self, new: &Data) {
        let Some(promise) = self.promises.borrow_mut().remove(&new.cluster_id) else {
            return;
        };
        let etcd = self.etcd();
        let left_out: Vec<_> = promise.without.iter().map(|name| address(name)).collect();
        let in_hand = || {
            etcd.machines
                .iter()
                .filter(|(host, _)| !left_out.contains(host))
                .flat_map(|(_, machine)| machine.copies())
        };

        let is_in_hand = |write: usize| in_hand().any(|data| data.log.writes.contains_key(&write));
        self.ledger.borrow_mut().give_up(|write| {
            !new.log.writes.contains_key(&write) && (promise.names_source || !is_in_hand(write))
        });
    }

    /// The run under way builds a new cluster from this data.
    pub fn note_rebuild(&self, cluster_id: u64, source: &Data) {
        let mut promise = self.promise.borrow().clone();
        // The source may be a new cluster that has taken no write yet, whose plan still counts.
        if let Some(earlier) = self.promises.borrow().get(&source.cluster_id) {
            promise.names_source |= earlier.names_source;
            promise.without.extend(earlier.without.clone());
        }

        let has_sound_copy = self
            .replayed
            .borrow()
            .iter()
            .any(|data| data.damage.is_none());
        if source.damage == Some(Damage::Value) && has_sound_copy && !promise.names_source {
            self.violate("a wrong value was taken, and another copy has the right one");
        }
        self.promises.borrow_mut().insert(cluster_id, promise);
    }

    /// Once no copy of the latest cluster can be read, no repair can keep its writes, or know of
    /// it.
    pub fn forget_a_cluster_without_data(&self) {
        let mut ledger = self.ledger.borrow_mut();
        let is_readable =
            |data: &Data| Some(data.cluster_id) == ledger.cluster_id() && data.contents().is_some();
        if ledger.violations.is_empty()
            && !self
                .etcd()
                .machines
                .values()
                .flat_map(|machine| &machine.data)
                .any(is_readable)
        {
            *ledger = Ledger::default();
        }
    }

    pub fn violate(&self, rule: &str) {
        self.ledger.borrow_mut().violations.push(rule.to_owned());
    }

    pub fn require_no_violation(&self) {
        if let Some(violation) = self.ledger.borrow().violations.first() {
            panic!("{violation}\n{}", self.story.borrow().join("\n"));
        }
    }

    /// The product has started this member. It must not do so on the data of a cluster that it has
    /// replaced, whether a client calls that member or not.
    pub fn refuse_former_data(&self, name: &str) {
        let cluster_id = self.machine(name).live_data().map(|data| data.cluster_id);
        if cluster_id.is_some_and(|id| self.ledger.borrow().is_former(id)) {
            self.violate("a member was started on the data of a former cluster");
        }
    }

    /// A snapshot's file holds its place in a list.
    pub fn store_snapshot(&self, data: Data, file: &Path) {
        let mut snapshots = self.snapshots.borrow_mut();
        self.disk
            .put(file, snapshots.len().to_string(), FileMode::Private);
        snapshots.push(data);
    }

    pub fn snapshot_at(&self, file: &Path) -> Data {
        let index: usize = String::from_utf8(self.disk.read(file).unwrap())
            .unwrap()
            .parse()
            .unwrap();
        self.snapshots.borrow()[index].clone()
    }

    pub fn back_up(&self) {
        let data = self.etcd().newest().clone();
        self.store_snapshot(data, BACKUP.as_ref());
    }
}
