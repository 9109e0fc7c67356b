//! The calls that a run makes to etcd. Tests put a cluster in memory behind them.

use std::path::Path;
use std::time::Duration;

use etcd_client::{CallError, Client, Fault, KeyCall, MemberChange, Metrics};
use etcd_data::Recipients;
use host::Comparison;
use jiff::Timestamp;
use net::Executor;
use observe::{ClusterState, HEALTH_PREFIX, MemberState, Survey, Target};
use report::Finding;
use report::codes::change;

use crate::snapshot::{Download, SaveError};

const OWN_PREFIX: &str = "/kubeadm-etcd/";

pub trait Cluster {
    fn observe(&self, targets: Vec<Target>) -> ClusterState;

    /// Also takes a hash of each member's data.
    fn observe_data(&self, targets: Vec<Target>) -> ClusterState;

    fn metrics(&self, member: &MemberState) -> Option<Metrics>;

    fn has_auth(&self, member: &MemberState) -> bool;

    fn call(&self, member: &MemberState, change: &MemberChange) -> Result<(), CallError>;

    fn key(
        &self,
        member: &MemberState,
        key: &str,
        call: KeyCall,
    ) -> Result<Option<Vec<u8>>, CallError>;

    /// Saves a verified snapshot with its metadata, as `snapshot save` does.
    fn save_snapshot(
        &self,
        member: &MemberState,
        target: &Path,
        recipients: &Recipients,
    ) -> Result<(), Finding>;

    /// Tells whether the cluster holds any key besides our own.
    fn holds_data(&self, member: &MemberState) -> Result<bool, CallError>;
}

pub struct LiveCluster<'a> {
    pub executor: &'a Executor,
    pub timeout: Duration,
}

impl LiveCluster<'_> {
    fn survey(&self) -> Survey<'_> {
        Survey {
            prefix: HEALTH_PREFIX,
            timeout: self.timeout,
            peer_timeout: Duration::from_secs(1),
            reach: observe::Reach::Targets,
            comparison: Comparison::Quick,
            now: Timestamp::now(),
        }
    }

    async fn connect(&self, member: &MemberState) -> Result<Client, CallError> {
        Client::connect(
            &member.client.as_ref().ok_or(Fault::Refused)?.endpoint,
            &member.credentials,
            self.timeout,
        )
        .await
    }
}

impl Cluster for LiveCluster<'_> {
    fn observe(&self, targets: Vec<Target>) -> ClusterState {
        self.executor.wait(self.survey().observe(targets))
    }

    fn observe_data(&self, targets: Vec<Target>) -> ClusterState {
        self.executor.wait(
            Survey {
                comparison: Comparison::Deep,
                ..self.survey()
            }
            .observe(targets),
        )
    }

    fn metrics(&self, member: &MemberState) -> Option<Metrics> {
        self.executor.wait(self.survey().metrics(member))
    }

    fn has_auth(&self, member: &MemberState) -> bool {
        self.executor
            .wait(async { Some(self.connect(member).await.ok()?.has_auth().await) })
            == Some(true)
    }

    fn call(&self, member: &MemberState, change: &MemberChange) -> Result<(), CallError> {
        self.executor
            .wait(async { self.connect(member).await?.change(change).await })
    }

    fn key(
        &self,
        member: &MemberState,
        key: &str,
        call: KeyCall,
    ) -> Result<Option<Vec<u8>>, CallError> {
        self.executor
            .wait(async { self.connect(member).await?.key(key, call).await })
    }

    fn holds_data(&self, member: &MemberState) -> Result<bool, CallError> {
        self.executor.wait(async {
            let client = self.connect(member).await?;
            let (all, own) =
                tokio::try_join!(client.count_all_keys(), client.count_keys(OWN_PREFIX))?;
            Ok(all.count > own.count)
        })
    }

    fn save_snapshot(
        &self,
        member: &MemberState,
        target: &Path,
        recipients: &Recipients,
    ) -> Result<(), Finding> {
        let download = Download {
            source: member,
            recipients,
            timeout: self.timeout,
        };
        let saved = self
            .executor
            .wait(download.to_directory(&target.with_file_name(""), Timestamp::now()));
        saved
            .and_then(|fetched| fetched.store(target))
            .map_err(|error| match error {
                SaveError::Transfer { .. } => Finding {
                    code: &change::SNAPSHOT_FAILED,
                    ..error.into()
                },
                other => other.into(),
            })
    }
}
