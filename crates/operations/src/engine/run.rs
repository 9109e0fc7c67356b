//! The state of one run, through which a step reaches the cluster, the hosts and the cluster
//! directory.

use std::cell::Cell;

use etcd_client::Credentials;
use etcd_data::Identities;
use report::{Action, Findings};

use super::Env;
use crate::cluster_dir::{ClusterDirectory, FileSet, Journal, Stamp};

pub struct Run<'a> {
    pub env: Env<'a>,
    pub cluster_dir: ClusterDirectory,
    pub journal: Journal,
    pub summary: Summary,
    /// This is what the cluster directory holds on disk. `cluster_dir` may be ahead of it, by a CA
    /// that the first step will write.
    pub(super) on_disk: FileSet,
    pub(super) credentials: Credentials,
    /// These are the members that a repair goes on without. Each call to a dead host would cost a
    /// timeout.
    pub(super) unasked: Vec<String>,
    /// This is the cluster's stamp, when it was last read.
    pub(super) stamp: Option<Stamp>,
    pub(super) has_lost_stamp: bool,
    /// These open the snapshots that this run has saved.
    pub(super) snapshot_keys: Identities,
    pub(super) holds_lock: bool,
    pub(super) may_have_installed: Cell<bool>,
}

/// This is what the steps have to tell the operator.
#[derive(Default)]
pub struct Summary {
    pub found: Findings,
    pub actions: Vec<Action>,
    pub lines: Vec<String>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        env: Env<'a>,
        cluster_dir: ClusterDirectory,
        journal: Journal,
        on_disk: FileSet,
    ) -> Self {
        let credentials = Credentials {
            login: env.login.cloned(),
            ..cluster_dir.credentials(env.clock.now())
        };
        Self {
            env,
            cluster_dir,
            journal,
            summary: Summary::default(),
            on_disk,
            credentials,
            unasked: Vec::new(),
            stamp: None,
            has_lost_stamp: false,
            snapshot_keys: Identities::default(),
            holds_lock: false,
            may_have_installed: Cell::new(true),
        }
    }

    /// Returns false only if the step under way has left the hosts alone for certain.
    pub fn may_have_installed(&self) -> bool {
        self.may_have_installed.get()
    }

    /// Lists a check as skipped, once.
    pub fn skip(&mut self, mut found: Findings) {
        found.skipped.retain(|new| {
            self.summary
                .found
                .skipped
                .iter()
                .all(|listed| listed.check != new.check)
        });
        self.summary.found.add(found);
    }
}
