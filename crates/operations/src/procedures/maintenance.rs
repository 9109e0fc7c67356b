//! The calls that `members defrag` makes to etcd. Tests put a cluster in memory behind them.

use std::rc::Rc;
use std::time::Duration;

use etcd_client::{CallError, Client, Credentials, Fault, MemberChange, Status};
use jiff::Timestamp;
use net::{Endpoint, Executor};
use observe::{ClusterState, MemberState, Survey};

pub trait Maintenance {
    fn observe(&self) -> ClusterState;

    fn status(&self, member: &MemberState) -> Result<Status, CallError>;

    fn change(&self, member: &MemberState, change: &MemberChange) -> Result<(), CallError>;

    fn compact(&self, member: &MemberState, revision: i64) -> Result<(), CallError>;

    fn defragment(&self, member: &MemberState) -> Result<(), CallError>;
}

pub struct LiveMaintenance<'a> {
    pub executor: &'a Executor,
    pub endpoints: &'a [Endpoint],
    pub credentials: Rc<Credentials>,
    pub survey: Survey<'a>,
    /// This says how long each call may take.
    pub wait: Duration,
}

impl LiveMaintenance<'_> {
    fn call<T>(
        &self,
        member: &MemberState,
        call: impl AsyncFn(&Client) -> Result<T, CallError>,
    ) -> Result<T, CallError> {
        let url = member.endpoint().ok_or(Fault::Refused)?;
        self.executor
            .wait(async { call(&Client::connect(url, &self.credentials, self.wait).await?).await })
    }
}

impl Maintenance for LiveMaintenance<'_> {
    fn observe(&self) -> ClusterState {
        let survey = Survey {
            now: Timestamp::now(),
            ..self.survey
        };
        self.executor
            .wait(survey.discover(self.endpoints, &self.credentials))
    }

    fn status(&self, member: &MemberState) -> Result<Status, CallError> {
        self.call(member, async |client| client.status().await)
    }

    fn change(&self, member: &MemberState, change: &MemberChange) -> Result<(), CallError> {
        self.call(member, async |client| client.change(change).await)
    }

    fn compact(&self, member: &MemberState, revision: i64) -> Result<(), CallError> {
        self.call(member, async |client| client.compact(revision).await)
    }

    fn defragment(&self, member: &MemberState) -> Result<(), CallError> {
        self.call(member, async |client| client.defragment().await)
    }
}
