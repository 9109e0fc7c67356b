//! A member whose data is lost or wrong comes back empty, under a new ID, on its own host or
//! another.

use super::steps::{last_old_member, readmit};
use std::str::FromStr;

use observe::ClusterState;
use report::Finding;
use report::codes::change;
use text::shell;

use super::next_steps::{self, ControlPlaneTask};
use super::remove::{Remove, RemoveMember};
use super::steps::{
    ApiServerUpdate, ClientFilesUpdate, CompareData, Leaving, Rejoin, compare_data,
    update_api_servers_and_config_map,
};
use crate::cluster_dir::{Journal, MemberSpec, Membership, StepKind};
use crate::engine::{
    Description, Gate, Procedure, Proof, Rollback, Run, Runbook, Scope, Situation, Step, Turn,
    first_of,
};
use crate::runtime::{HostOperation, Task};

#[derive(Clone, Debug)]
pub struct Replace {
    name: String,
    /// None keeps the member on the host that it has.
    place: Option<MemberSpec>,
}

/// Parses `NAME`, or `NAME=HOST` as for a new member.
impl FromStr for Replace {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let place = text
            .contains('=')
            .then(|| text.parse::<MemberSpec>())
            .transpose()?;
        Ok(Self {
            name: place.as_ref().map_or(text, |spec| &spec.name).to_owned(),
            place,
        })
    }
}

impl Procedure for Replace {
    fn command(&self) -> String {
        format!(
            "replace {}",
            self.place.as_ref().map_or_else(|| shell(&self.name), shell)
        )
    }

    fn scope(&self) -> Scope<'_> {
        if self.place.is_some() {
            Scope::AddsMembers
        } else {
            Scope::OneMembersData(&self.name)
        }
    }

    fn is_repair(&self) -> bool {
        true
    }

    fn newcomers(&self) -> &[MemberSpec] {
        self.place.as_slice()
    }

    fn supersedes(&self, last: &Journal) -> bool {
        Remove(self.name.clone()).supersedes(last)
    }

    fn runbook(
        &self,
        situation @ Situation {
            cluster_dir,
            journal,
            state,
            ..
        }: &Situation,
    ) -> Result<Runbook, Finding> {
        let name = &self.name;
        let present = cluster_dir.member(name);
        let is_known = present.is_some() || state.find(name, cluster_dir).is_some();
        let can_be_placed = self.place.is_some() && (is_known || journal.has_begun());
        if present.is_none() && !can_be_placed {
            let fix = if is_known {
                format!("say where it should run: {name}=HOST")
            } else {
                format!(
                    "name one of {}",
                    text::list(situation.cluster_dir.member_names())
                )
            };
            return Err(
                change::NO_SUCH_MEMBER.finding(format!("the directory has no member {name}"), fix)
            );
        }
        // A resumed run finds the member at its new place already.
        let new_place = self
            .place
            .clone()
            .filter(|spec| present.is_none_or(|member| !spec.describes(&member.address)));

        let leaving = std::slice::from_ref(name);
        let rejoin = match &new_place {
            Some(_) => Rejoin {
                name: name.clone(),
                place: new_place.clone(),
                upgrade: None,
            },
            None => Rejoin::on_own_host(name, situation, leaving)?,
        };
        let mut runbook = Runbook::new()
            .suspecting(name)
            .findings(last_old_member::refusal(situation, leaving)?)
            .step(CompareOthers(name.clone()));
        if new_place.is_none() {
            runbook = runbook.step(LeaveCluster(name.clone()));
        } else if is_known || journal.pending_kind() == Some(StepKind::Remove) {
            runbook = runbook
                .then(rescue_api_servers(name, situation))
                .step(RemoveMember(name.clone()));
        }
        runbook = runbook.step(DisarmAlarms).step(rejoin).step(CompareData);
        if self.place.is_some() {
            runbook =
                runbook
                    .step(ClientFilesUpdate::Endpoints)
                    .then(update_api_servers_and_config_map(
                        &ApiServerUpdate::Endpoints,
                        situation,
                    ));
        } else {
            runbook = runbook.then(readmit(leaving, situation));
        }
        Ok(runbook)
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        let is_done = has_updated_api_servers || self.place.is_none();
        let mut lines =
            next_steps::on_each_control_plane(dir, is_done, &[ControlPlaneTask::SyncEndpoints]);
        lines.push(format!(
            "If {} served corrupt data, restart the API servers: their caches may still hold it.",
            self.name
        ));
        lines
    }
}

/// Moves the API servers that call only the member that leaves. The others restart once, at the
/// end.
fn rescue_api_servers(name: &str, situation: &Situation) -> Runbook {
    let leaving = Leaving::of(name, situation);
    let dependent: Vec<_> = situation
        .api_servers
        .iter()
        .filter(|node| leaving.is_only_endpoint_of(node))
        .cloned()
        .collect();
    update_api_servers_and_config_map(
        &ApiServerUpdate::AwayFrom(leaving),
        &Situation {
            api_servers: &dependent,
            ..*situation
        },
    )
}

/// etcd adds no member while a voter is down.
fn others_can_carry_on(gate: &Gate, name: &str) -> Vec<Finding> {
    first_of([
        gate.is_shown(),
        gate.other_voters_are_healthy(Some(name)),
        gate.keeps_quorum_without(name),
    ])
}

/// If the others differ, the wrong member was named, and the only valid copies could be given up
/// one by one.
struct CompareOthers(String);

impl Step for CompareOthers {
    fn describe(&self, situation: &Situation) -> Description {
        Description::of_cluster(
            StepKind::CompareOthers,
            format!(
                "verify that the members other than {} hold the same data",
                self.0
            ),
        )
        .done_if(situation.journal.has_completed(StepKind::CompareOthers))
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        others_can_carry_on(gate, &self.0)
    }

    fn apply(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let untouched = format!("so {} was left as it is", self.0);
        let comparison =
            compare_data::compare(run, turn.state, Some(&self.0)).map_err(|difference| {
                Finding {
                    fix: "run kubeadm-etcd members status --deep to find the member that \
                          differs; if it finds none, choose the data with members recover --from \
                          NAME"
                        .into(),
                    ..difference.followed_by(&untouched)
                }
            })?;
        if comparison.gaps.is_empty() {
            return Ok(Vec::new());
        }
        // A hash that was not compared is no proof that the others agree.
        let causes = text::list(&comparison.gaps);
        let refusal = change::NOT_COMPARED.finding(
            format!("the data of the other members could not be compared ({causes})"),
            "run the same command again; if etcd's auth is on, pass --user root; to continue without \
             the proof, add --allow change-not-compared",
        );
        if run.env.policy.fails(&refusal) {
            return Err(refusal.followed_by(&untouched));
        }
        run.summary.found.add(refusal);
        Ok(Vec::new())
    }
}

/// The member leaves the cluster and not the cluster directory, so that it keeps its layout.
struct LeaveCluster(String);

impl Step for LeaveCluster {
    fn describe(
        &self,
        Situation {
            cluster_dir,
            journal,
            state,
            ..
        }: &Situation,
    ) -> Description {
        let has_left = journal.has_completed(StepKind::LeaveCluster)
            || journal.has_completed(StepKind::Rejoin);
        Description::of_member(
            StepKind::LeaveCluster,
            &self.0,
            "remove it from the cluster",
        )
        .done_if(has_left || state.find(&self.0, cluster_dir).is_none())
        .verified_on_resume()
        .on_hosts(HostOperation::Prepare)
    }

    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        first_of([
            others_can_carry_on(gate, &self.0),
            Vec::from_iter(gate.other_server_at(&self.0)),
        ])
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        run.take_out(&self.0)?;
        Ok(Vec::new())
    }

    fn verify(&self, run: &Run, state: &ClusterState) -> Proof {
        Proof::of(
            &self.0,
            state.healthy_member().is_some() && state.find(&self.0, &run.cluster_dir).is_none(),
        )
    }

    fn roll_back(&self, run: &mut Run) -> Result<Rollback, Finding> {
        RemoveMember(self.0.clone()).roll_back(run)
    }
}

/// Removing a member leaves its alarms raised.
struct DisarmAlarms;

impl Step for DisarmAlarms {
    fn describe(&self, Situation { journal, state, .. }: &Situation) -> Description {
        Description::of_cluster(
            StepKind::DisarmAlarms,
            "disarm the alarm that it leaves behind",
        )
        .done_if(state.alarms().is_empty() || journal.has_completed(StepKind::DisarmAlarms))
    }

    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        run.disarm_stale_alarms()?;
        Ok(Vec::new())
    }
}
