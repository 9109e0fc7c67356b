//! What a step may demand of the cluster before it is taken. Each step chooses its own demands.

use std::collections::BTreeSet;

use etcd_client::{Fault, Read};
use jiff::Timestamp;
use member_config::Side;
use net::Endpoint;
use observe::{ClusterState, HEALTH_PREFIX, MemberState};
use report::codes::{change, etcd};
use report::{Command, Finding, Fix};
use rules::advice::Advice;
use rules::advice::replacement;
use rules::endpoint::EndpointRules;
use rules::one_cluster;
use text::shell;

use crate::cluster_dir::{ClusterDirectory, MemberFiles, Membership};

pub struct Gate<'a> {
    pub cluster_dir: &'a ClusterDirectory,
    pub state: &'a ClusterState,
    /// This tells whether an earlier run began the step.
    pub is_resumed: bool,
    pub now: Timestamp,
}

/// Returns the first demand that is not met, since the later ones follow from it. `--allow` cannot
/// lift it.
pub fn first_of(demands: impl IntoIterator<Item = Vec<Finding>>) -> Vec<Finding> {
    demands
        .into_iter()
        .find(|findings| !findings.is_empty())
        .into_iter()
        .flatten()
        .map(Finding::fatal)
        .collect()
}

impl Gate<'_> {
    /// Demands a healthy cluster that matches the cluster directory. See
    /// [`Self::matches_directory`] for the arguments.
    pub fn all_is_well(&self, joining: Option<&str>, compares_schemes: bool) -> Vec<Finding> {
        [
            self.is_healthy_and_same(joining, compares_schemes),
            self.has_no_alarm(),
        ]
        .concat()
    }

    /// Makes the same demands, except that an alarm may be raised.
    pub fn is_healthy_and_same(
        &self,
        joining: Option<&str>,
        compares_schemes: bool,
    ) -> Vec<Finding> {
        let demands = [
            self.is_shown(),
            self.is_one_cluster(None),
            self.voters_are_healthy(),
            self.matches_directory(joining, compares_schemes),
        ];
        first_of(demands)
    }

    /// etcd's auth does not hide the cluster from us.
    pub fn is_shown(&self) -> Vec<Finding> {
        let denial = |member: &MemberState| {
            let message = format!(
                "etcd's auth is on, and member {} refuses to show the cluster's state",
                member.name
            );
            etcd::AUTH_DENIED.finding(
                message,
                "pass --user root, with its password in ETCDCTL_PASSWORD",
            )
        };
        let is_learner = |member: &MemberState| {
            self.state
                .find(&member.name, self.cluster_dir)
                .is_some_and(|listed| listed.is_learner)
        };
        self.state
            .members
            .iter()
            .find(|member| member.is_withheld() && !is_learner(member))
            .map(denial)
            .into_iter()
            .collect()
    }

    pub fn is_one_cluster(&self, apart_from: Option<&str>) -> Vec<Finding> {
        let clusters = self.state.clusters();
        let counts = |member: &&&MemberState| Some(member.name.as_str()) != apart_from;
        if clusters
            .values()
            .filter(|members| members.iter().any(|member| counts(&member)))
            .count()
            < 2
        {
            return Vec::from_iter(one_cluster::check(
                Advice::without_files(self.state),
                apart_from,
            ));
        }
        let each = clusters.iter().flat_map(|(id, members)| {
            members
                .iter()
                .filter(counts)
                .map(move |member| format!("{} to {id:x}", member.name))
        });
        let fix = "run kubeadm-etcd members check on their files, to see why they formed \
            separate clusters";
        vec![change::DIRECTORY_MISMATCH.finding(
            format!(
                "the members belong to different clusters: {}",
                text::list(each)
            ),
            fix,
        )]
    }

    pub fn voters_are_healthy(&self) -> Vec<Finding> {
        self.other_voters_are_healthy(None)
    }

    pub fn other_voters_are_healthy(&self, apart_from: Option<&str>) -> Vec<Finding> {
        let is_voter = |member: &&MemberFiles| {
            apart_from != Some(&**member.name())
                && self
                    .state
                    .listed(member)
                    .map_or(self.state.list.is_empty(), |listed| !listed.is_learner)
        };
        let voters = self
            .cluster_dir
            .members
            .iter()
            .filter(is_voter)
            .filter_map(|member| self.state.member(member.name()));
        let mut down: Vec<_> = voters.filter(|member| !member.is_healthy()).collect();
        // Those that merely lack a quorum follow from those that do not answer.
        if down.iter().any(|member| member.status().is_none()) {
            down.retain(|member| member.status().is_none());
        }
        let finding = |member: &MemberState| {
            let Finding {
                code,
                message: cause,
                fix,
                ..
            } = self.cause(member);
            // A member that we have no way to may be healthy, so no repair is advised.
            if *code == change::NO_FORWARDING {
                return code.finding(cause, fix);
            }
            let fix = match self.state.healthy_member() {
                // These fixes name the repair already.
                _ if fix.has_change() => fix,
                Some(_) => {
                    fix + "; if it or its data is permanently lost, run "
                        + replacement(&member.name)
                }
                None => fix + "; for a lost quorum, run " + Command::change("recover"),
            };
            change::MEMBER_DOWN.finding(
                format!(
                    "member {} is not healthy, so no step is safe: {cause}",
                    member.name
                ),
                fix,
            )
        };
        down.into_iter().map(finding).collect()
    }

    /// Stopping a member that does not serve us costs no quorum. It may still vote, and only be out
    /// of our reach.
    pub fn can_spare(&self, name: &str) -> Vec<Finding> {
        let is_leaderless = |member: &MemberState| {
            member
                .answer()
                .is_some_and(|answer| answer.read == Read::NoLeader)
        };
        let is_reached = |member: &MemberState| {
            !matches!(
                member.fault(),
                Some(
                    Fault::TimedOut(_)
                        | Fault::Unreachable(_)
                        | Fault::NoWay(_)
                        | Fault::NoSuchHost(_)
                )
            )
        };
        let can_spare = match self.state.healthy_member() {
            Some(_) => self.healthy_voters_but(name) > self.state.voters() / 2,
            None => {
                self.state.members.iter().any(is_leaderless)
                    || self.state.members.iter().all(is_reached)
            }
        };
        self.quorum_unless(
            can_spare,
            &format!("{name} may still vote, and stopping it"),
        )
    }

    /// Requires that the voters that stay once this member has left are a quorum of their own, by
    /// the cluster's list.
    pub fn keeps_quorum_without(&self, name: &str) -> Vec<Finding> {
        let is_voter = self
            .state
            .find(name, self.cluster_dir)
            .is_some_and(|listed| !listed.is_learner);
        let remaining = self.state.voters() - usize::from(is_voter);
        self.quorum_unless(
            !is_voter || self.healthy_voters_but(name) > remaining / 2,
            &format!("removing {name}"),
        )
    }

    /// Alarms and a cluster directory that disagrees with the cluster are no obstacle, since a
    /// removal is the cure for both.
    pub fn can_remove(&self, name: &str) -> Vec<Finding> {
        let has_failed = self
            .state
            .member(name)
            .is_none_or(|member| !member.is_healthy());
        let costs_no_vote = has_failed
            || self
                .state
                .find(name, self.cluster_dir)
                .is_none_or(|listed| listed.is_learner);
        let voters = if costs_no_vote && self.state.healthy_member().is_some() {
            Vec::new()
        } else {
            self.voters_are_healthy()
        };
        // It may be the very member that differs from the others.
        first_of([
            self.is_shown(),
            self.is_one_cluster(Some(name)),
            voters,
            self.keeps_quorum_without(name),
        ])
    }

    fn healthy_voters_but(&self, name: &str) -> usize {
        let apart = self
            .state
            .find(name, self.cluster_dir)
            .map(|listed| listed.id);
        let others = self
            .state
            .list
            .iter()
            .filter(|listed| !listed.is_learner && Some(listed.id) != apart);
        others
            .filter(|listed| {
                self.state
                    .healthy()
                    .any(|member| member.id() == Some(listed.id))
            })
            .count()
    }

    fn quorum_unless(&self, is_safe: bool, act: &str) -> Vec<Finding> {
        let down = self
            .state
            .members
            .iter()
            .filter(|member| !member.is_healthy());
        let causes = text::list(
            down.map(|member| format!("{} ({})", member.name, self.cause(member).message)),
        );
        let message = format!(
            "{act} could lose the quorum, since too few of the other voters are seen to be \
             healthy: {causes}"
        );
        let fix = "bring those members back, or run this from a machine that reaches them";
        Vec::from_iter((!is_safe).then(|| change::QUORUM.finding(message, fix)))
    }

    pub fn has_no_alarm(&self) -> Vec<Finding> {
        self.state
            .healthy_member()
            .and_then(|healthy_member| {
                Some(self.rules(healthy_member).alarms(healthy_member.answer()?))
            })
            .into_iter()
            .flatten()
            .collect()
    }

    /// Requires that the cluster's list and the directory agree, except for a member that is
    /// `joining`.
    pub fn matches_directory(&self, joining: Option<&str>, compares_schemes: bool) -> Vec<Finding> {
        let mismatch = |name: &str, predicate: String| {
            let fix = Fix::run(Command::change(format!("remove {}", shell(name))))
                + ", or read the members again with "
                + Command::Refresh;
            change::DIRECTORY_MISMATCH.finding(format!("member {name} {predicate}"), fix)
        };
        let known: Vec<_> = self
            .cluster_dir
            .members
            .iter()
            .filter_map(|member| self.state.listed(member))
            .collect();
        let unknown = self
            .state
            .list
            .iter()
            .filter(|listed| !known.contains(listed))
            .map(|listed| {
                mismatch(
                    &listed.label(),
                    format!(
                        "({}) is in the cluster, and not in the directory",
                        text::list(&listed.peer_urls)
                    ),
                )
            });
        let others = self
            .cluster_dir
            .members
            .iter()
            .filter(|member| joining != Some(member.name()));
        unknown
            .chain(others.filter_map(|member| {
                Some(mismatch(
                    member.name(),
                    self.difference(member, compares_schemes)?,
                ))
            }))
            .collect()
    }

    /// Returns why a member is not healthy.
    pub fn cause(&self, member: &MemberState) -> Finding {
        let first = member
            .client
            .iter()
            .flat_map(|probe| self.rules(member).check(probe))
            .find(Finding::is_error);
        first.unwrap_or_else(|| {
            change::MEMBER_DOWN.finding("it has no leader", "read etcd's log on its host")
        })
    }

    fn rules<'r>(&'r self, member: &'r MemberState) -> EndpointRules<'r> {
        EndpointRules {
            credentials: &member.credentials,
            ca_setting: "ca/ca.crt",
            pair_settings: "control-plane/pki/apiserver-etcd-client.crt and its key",
            prefix: HEALTH_PREFIX,
            members: &self.state.list,
            advice: Advice::without_files(self.state),
            now: self.now,
        }
    }

    fn difference(&self, member: &MemberFiles, compares_schemes: bool) -> Option<String> {
        let Some(listed) = self.state.listed(member) else {
            return Some(
                "is in the directory, and not in the cluster (members replace brings it back)"
                    .to_owned(),
            );
        };
        let key = |url: Endpoint| (compares_schemes.then_some(url.scheme), url.authority());
        if listed.peer_endpoints().map(key).collect::<BTreeSet<_>>()
            != member.advertised(Side::Peer).into_iter().map(key).collect()
        {
            let stored = text::list(&listed.peer_urls);
            let written = text::list(member.advertised(Side::Peer));
            return Some(format!(
                "has the peer URL {stored} in the cluster, and {written} in the directory"
            ));
        }
        if self
            .state
            .member(member.name())
            .and_then(MemberState::id)
            .is_some_and(|id| id != listed.id)
        {
            return Some(format!(
                "is not the one that answers at {}",
                member.address.client
            ));
        }
        listed.is_learner.then(|| "is still a learner".to_owned())
    }
}
