//! The judge of a run with faults. It knows only what clients were told, so it serves for
//! simulated and for real etcd alike.

use std::collections::BTreeSet;

/// Each write has a number, and is a key of its own.
#[derive(Clone, Default)]
pub struct Ledger {
    /// These writes were acknowledged, and no plan has named them as lost.
    owed: BTreeSet<usize>,
    /// These are the clusters that have acknowledged a write, in order.
    clusters: Vec<u64>,
    revision: i64,
    pub violations: Vec<String>,
}

impl Ledger {
    pub fn acknowledge(&mut self, write: usize, cluster_id: u64, revision: i64) {
        if !self.clusters.contains(&cluster_id) {
            self.clusters.push(cluster_id);
        }
        if self.clusters.last() != Some(&cluster_id) {
            self.violations.push(format!(
                "two clusters take writes: {cluster_id:x} took number {write}"
            ));
            return;
        }
        if revision <= self.revision {
            self.violations.push(format!(
                "the revision fell from {} to {revision}",
                self.revision
            ));
        }
        self.revision = revision;
        self.owed.insert(write);
    }

    /// Returns the latest cluster that has acknowledged a write.
    pub fn cluster_id(&self) -> Option<u64> {
        self.clusters.last().copied()
    }

    /// Tells whether a later cluster has acknowledged a write since this one did.
    pub fn is_former(&self, cluster_id: u64) -> bool {
        self.clusters.contains(&cluster_id) && self.cluster_id() != Some(cluster_id)
    }

    /// Lets go of the writes that a plan has named as lost.
    pub fn give_up(&mut self, is_named: impl Fn(usize) -> bool) {
        self.owed.retain(|write| !is_named(*write));
    }

    /// `held` is what a linearizable read of the serving cluster shows.
    pub fn require_kept(&mut self, held: &BTreeSet<usize>) {
        let lost: Vec<_> = self.owed.difference(held).copied().collect();
        if let Some(first) = lost.first() {
            self.violations.push(format!(
                "{} acknowledged writes are lost, from number {first}",
                lost.len()
            ));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_a_fallen_revision_and_a_lost_write_are_each_found() {
        let mut ledger = Ledger::default();
        ledger.acknowledge(1, 0xa, 10);
        ledger.acknowledge(2, 0xa, 11);
        ledger.give_up(|write| write == 2);
        ledger.acknowledge(3, 0xb, 20);
        ledger.require_kept(&[1, 3].into());
        assert_eq!(ledger.violations, [""; 0]);

        ledger.acknowledge(4, 0xa, 12);
        ledger.acknowledge(5, 0xb, 20);
        ledger.require_kept(&[3, 5].into());
        assert_eq!(
            ledger.violations,
            [
                "two clusters take writes: a took number 4",
                "the revision fell from 20 to 20",
                "1 acknowledged writes are lost, from number 1",
            ]
        );
    }
}
