//! All that a run touches. Tests put a cluster, a host and a clock in memory here.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use etcd_client::{CallError, Client, Fault, KeyCall, Login, MemberChange, Metrics, SnapshotError};
use host::files::{PartialFile, WriteError};
use host::{Comparison, Host};
use net::Executor;
use observe::{ClusterState, HEALTH_PREFIX, MemberState, Survey, Target};
use report::codes::change;
use report::{Finding, Policy};

use super::ControlPlanes;
use super::calls::fix_for;
use crate::runtime::Runtime;

#[derive(Clone, Copy)]
pub struct Surroundings<'a> {
    /// Has the cluster folder.
    pub host: &'a dyn Host,
    pub cluster: &'a dyn Cluster,
    pub runtime: &'a dyn Runtime,
    pub control_planes: &'a dyn ControlPlanes,
    pub clock: &'a dyn Clock,
    /// This machine and the folder's path, as other operators are told.
    pub operator: &'a str,
    pub policy: &'a Policy,
    pub login: Option<&'a Login>,
    /// For the cluster to settle after an election or a slow answer.
    pub timeout: Duration,
    /// For a call to be accepted, and for a member to catch up.
    pub wait: Duration,
}

pub trait Clock {
    fn now(&self) -> Timestamp;

    /// Since some moment of its own. It never jumps.
    fn elapsed(&self) -> Duration;

    fn sleep(&self, duration: Duration);
}

pub struct SystemClock(pub Instant);

impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }
}

pub trait Cluster {
    fn observe(&self, targets: Vec<Target>) -> ClusterState;

    /// With a hash of each member's data.
    fn observe_data(&self, targets: Vec<Target>) -> ClusterState;

    fn metrics(&self, member: &MemberState) -> Option<Metrics>;

    fn has_auth(&self, member: &MemberState) -> bool;

    fn call(&self, member: &MemberState, change: &MemberChange) -> Result<(), CallError>;

    fn key(&self, member: &MemberState, key: &str, call: KeyCall) -> Result<Option<Vec<u8>>, CallError>;

    /// Saves it as `etcdctl snapshot save` would. The caller holds the lock on `folder`.
    fn save_snapshot(&self, member: &MemberState, folder: &Path, target: &Path) -> Result<(), Finding>;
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
        Client::connect(&member.client.as_ref().ok_or(Fault::Refused)?.endpoint, &member.credentials, self.timeout)
            .await
    }
}

impl Cluster for LiveCluster<'_> {
    fn observe(&self, targets: Vec<Target>) -> ClusterState {
        self.executor.wait(self.survey().observe(targets))
    }

    fn observe_data(&self, targets: Vec<Target>) -> ClusterState {
        self.executor.wait(Survey { comparison: Comparison::Deep, ..self.survey() }.observe(targets))
    }

    fn metrics(&self, member: &MemberState) -> Option<Metrics> {
        self.executor.wait(self.survey().metrics(member))
    }

    fn has_auth(&self, member: &MemberState) -> bool {
        self.executor.wait(async { Some(self.connect(member).await.ok()?.has_auth().await) }) == Some(true)
    }

    fn call(&self, member: &MemberState, change: &MemberChange) -> Result<(), CallError> {
        self.executor.wait(async { self.connect(member).await?.change(change).await })
    }

    fn key(&self, member: &MemberState, key: &str, call: KeyCall) -> Result<Option<Vec<u8>>, CallError> {
        self.executor.wait(async { self.connect(member).await?.key(key, call).await })
    }

    fn save_snapshot(&self, member: &MemberState, folder: &Path, target: &Path) -> Result<(), Finding> {
        let failed = |what: &str, fix: &str| {
            change::SNAPSHOT_FAILED.finding(format!("member {} gave no snapshot: {what}", member.name), fix)
        };
        let mut file = PartialFile::start(folder)?;
        let receive = |piece: &[u8], _| file.write_all(piece);
        match self.executor.wait(async { self.connect(member).await?.snapshot(receive).await }) {
            Ok(_) => Ok(file.finish(target)?),
            Err(SnapshotError::Call(error)) => Err(failed(&error.to_string(), fix_for(&error))),
            Err(SnapshotError::Receiver(error)) => Err(WriteError::io(target, error).into()),
            Err(error) => Err(failed(&error.to_string(), "check its disk and the network, and try again")),
        }
    }
}
