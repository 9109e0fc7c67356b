//! The step that turns etcd's own downgrade on or off. While it is on, the cluster's version and
//! the format of its data are those of the release before.

use etcd_client::{MemberChange, Status};
use member_config::EtcdRelease;
use observe::ClusterState;
use report::Finding;
use text::Version;

use crate::cluster_dir::StepKind;
use crate::engine::{Description, Gate, Run, Situation, Step, Turn};
use crate::runtime::Task;

pub enum SwitchDowngrade {
    On(Version),
    Off,
}

impl SwitchDowngrade {
    pub fn is_on(state: &ClusterState) -> bool {
        state
            .members
            .iter()
            .filter_map(|member| member.status())
            .any(Status::is_downgrading)
    }

    fn has_switched(&self, state: &ClusterState) -> bool {
        let Self::On(to) = self else {
            return !Self::is_on(state);
        };
        let to = EtcdRelease::of(*to);
        // Each member converts its own data, some seconds after the cluster's version has gone
        // down.
        let has_converted = |status: &Status| {
            EtcdRelease::leading(&status.storage_version) == Some(to) && status.is_downgrading()
        };
        state.members.iter().all(|member| {
            member.release() == Some(to) || member.status().is_some_and(has_converted)
        })
    }
}

impl Step for SwitchDowngrade {
    fn describe(&self, Situation { state, .. }: &Situation) -> Description {
        let (summary, is_done) = match self {
            Self::On(to) => {
                let to = EtcdRelease::of(*to);
                // A member of the old release could not run otherwise.
                let has_old_member = state.releases().any(|release| release == to);
                (
                    format!("run etcd's own downgrade, which converts its data for {to}"),
                    has_old_member || self.has_switched(state),
                )
            }
            Self::Off => (
                "cancel etcd's downgrade".to_owned(),
                self.has_switched(state),
            ),
        };
        Description::of_cluster(StepKind::SwitchDowngrade, summary).done_if(is_done)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        gate.all_is_well(None, true)
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let change = |state: &ClusterState| match self {
            Self::Off => Some(MemberChange::CancelDowngrade),
            // etcd takes the call once, and only after the cluster's version has risen.
            Self::On(to) => {
                let has_risen = state
                    .members
                    .iter()
                    .all(|member| member.cluster_release() > Some(EtcdRelease::of(*to)));
                (has_risen && !Self::is_on(state)).then_some(MemberChange::EnableDowngrade(*to))
            }
        };
        let purpose = if matches!(self, Self::Off) {
            "cancel the downgrade"
        } else {
            "prepare the downgrade"
        };
        run.ask_leader(purpose, |state| self.has_switched(state), change)?;
        Ok(Vec::new())
    }
}
