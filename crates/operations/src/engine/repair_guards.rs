//! What must hold before a cluster's data is replaced. The engine checks it, so no procedure can
//! leave it out.

use etcd_client::{Fault, Member};
use observe::members::MemberAtHost;
use observe::{ClusterState, MemberState, Target};
use report::codes::{change, snapshot};
use report::{Command, Finding, Fix};
use text::shell;

use super::host_survey::{HostState, HostSurvey, has_open_port};
use super::run::Run;
use super::situation::Situation;
use super::staleness;

impl Run<'_> {
    /// Requires that no part of the old cluster can go on beside the new one. A member counts as
    /// off only if its host is seen, or `--without` names it.
    pub(super) fn require_old_cluster_in_hand(&self, situation: &Situation) -> Result<(), Finding> {
        require_every_member(situation)?;
        // Once clients may have written to the new cluster, stopping here would help nobody.
        if situation.journal.has_opened_new_cluster() {
            return Ok(());
        }
        require_a_way_to_each(situation)?;
        refuse_borrowed_quorum(situation)?;
        match self.left_out_that_answer(situation).first() {
            Some(name) => Err(still_runs(&format!("member {name} runs"))),
            None => Ok(()),
        }
    }

    /// A member that an earlier repair has left out is no part of this cluster, and no API server
    /// calls it.
    fn left_out_that_answer(&self, situation: &Situation) -> Vec<String> {
        let Situation {
            cluster_dir,
            without,
            ..
        } = *situation;
        let is_asked = |name: &str| {
            without.iter().any(|named| named == name) && !cluster_dir.known.is_left_out(name)
        };
        let credentials = self.credentials_without_login();
        let mut targets = self.targets(
            cluster_dir
                .members
                .iter()
                .filter(|member| is_asked(member.name())),
            &credentials,
        );
        let of_stranger = |listed: &Member| {
            let host = listed.peer_endpoints().next()?.host.to_string();
            let credentials = self.calling_through(
                &MemberAtHost {
                    name: listed.label(),
                    host,
                },
                &credentials,
            );
            let client = listed
                .client_endpoints()
                .filter(|url| observe::leads_to(url, listed))
                .collect();
            Some(Target {
                name: listed.label(),
                client,
                credentials: credentials.clone(),
                peer: listed.peer_endpoints().collect(),
                peer_credentials: credentials,
            })
        };
        targets.extend(situation.strangers().iter().filter_map(of_stranger));
        let probed = self.env.cluster.observe(targets);
        let gate = self.gate_as_resumed(&probed);
        // The address of a lost host may have gone to another machine.
        let is_the_member =
            |name: &str| cluster_dir.member(name).is_none() || gate.other_server_at(name).is_none();
        let answers = |member: &&MemberState| {
            has_open_port(&member.name, &probed)
                || member
                    .peer
                    .as_ref()
                    .is_some_and(|call| !call.outcome.as_ref().is_err_and(Fault::is_unconnected))
        };
        probed
            .members
            .iter()
            .filter(answers)
            .map(|member| member.name.clone())
            .filter(|name| is_the_member(name))
            .collect()
    }
}

/// A host that we cannot reach may run its member all the same, or start it at its next boot.
fn require_every_member(situation: &Situation) -> Result<(), Finding> {
    let mut unseen = Vec::new();
    for host in situation.hosts {
        if let HostState::Unseen(reason) = &host.state {
            unseen.push((host.member.clone(), reason.clone()));
        }
    }
    for name in situation
        .strangers()
        .iter()
        .map(Member::label)
        .filter(|name| !situation.without.contains(name))
    {
        unseen.push((
            name,
            "the cluster lists it, and the directory does not".to_owned(),
        ));
    }
    if unseen.is_empty() {
        return Ok(());
    }
    let causes = text::list(
        unseen
            .iter()
            .map(|(name, reason)| format!("{name}: {reason}")),
    );
    let names: Vec<_> = situation
        .without
        .iter()
        .cloned()
        .chain(unseen.into_iter().map(|(name, _)| name))
        .collect();
    let fix = format!(
        "fix ssh to it, and run members adopt --refresh if it is not in the directory. If that \
         host is lost and will stay off, add --without {}",
        shell(names.join(","))
    );
    Err(change::SSH_FAILED
        .finding(
            format!(
                "a member may still run with the old data, on a host that was not checked \
                     ({causes})"
            ),
            fix,
        )
        .fatal())
}

/// A repair must be able to call the members that it starts. One that runs shows whether it can.
fn require_a_way_to_each(Situation { hosts, state, .. }: &Situation) -> Result<(), Finding> {
    for host in hosts.iter().filter(|host| host.is_reached()) {
        if let Some(Fault::NoWay(reason)) = state.member(&host.member).and_then(MemberState::fault)
        {
            return Err(no_way(&host.member, reason));
        }
    }
    Ok(())
}

pub(super) fn no_way(name: &str, reason: &str) -> Finding {
    change::NO_FORWARDING
        .finding(
            format!("member {name} cannot be called: {reason}"),
            "set AllowTcpForwarding to local in that host's sshd_config, or run this where the \
             member's ports can be reached",
        )
        .fatal()
}

/// If the members that we can stop are no majority and have a quorum, one of the others runs.
fn refuse_borrowed_quorum(situation: &Situation) -> Result<(), Finding> {
    let Situation {
        state,
        hosts,
        journal,
        ..
    } = *situation;
    let has_quorum = state.healthy().any(|member| member.revision().is_some());
    let in_hand = hosts
        .iter()
        .filter(|host| host.is_reached() && situation.runs(&host.member))
        .count();
    if has_quorum && in_hand <= state.voters() / 2 && !journal.is_replacing_data() {
        return Err(still_runs(&format!(
            "the cluster has a quorum, so one of {} runs",
            text::list(situation.without)
        )));
    }
    Ok(())
}

fn still_runs(evidence: &str) -> Finding {
    let message = format!(
        "{evidence} and cannot be stopped from here, so it would keep \
             serving the old data"
    );
    change::HOST_OCCUPIED
        .finding(
            message,
            "stop and disable it on its host; or fix ssh to it, and remove its name from \
             --without",
        )
        .fatal()
}

/// Says why a quorum that answers may not be this cluster with its data. Members that were wiped
/// form a new one under the same IDs.
///
/// The hosts must have been read before the cluster was asked.
pub fn doubt_about_quorum(situation: &Situation) -> Option<Finding> {
    let Situation {
        cluster_dir,
        state,
        hosts,
        ..
    } = *situation;
    let serving = state.healthy_member()?;
    let outside = hosts.iter().filter(|host| !state.is_healthy(&host.member));
    let (best, held) = outside
        .filter_map(|host| Some((&host.member, situation.own_data(host)?.revision()?)))
        .max_by_key(|(_, held)| *held)
        .unzip();
    let reached = held.unwrap_or(0).max(cluster_dir.known.revision);
    let evidence = match (
        serving.revision(),
        serving.cluster_id().zip(situation.cluster_id()),
    ) {
        (_, Some((theirs, ours))) if theirs != ours => {
            format!("they are the cluster {theirs:x}, and this one is {ours:x}")
        }
        (Some(shown), _) if shown < reached => {
            format!("they are at revision {shown}, and the cluster had reached {reached}")
        }
        _ if situation.has_lost_stamp && best.is_some() => {
            "they have no record of this directory's changes".to_owned()
        }
        _ => return None,
    };
    let fix = match best.map(shell) {
        Some(name) => {
            Fix::from(format!(
                "to continue from the data of {name}, and discard what was written to them, run "
            )) + Command::change(format!("recover --from {name}"))
                + format!(
                    "; if their data is the right one, run members adopt --refresh, then members replace {name} --allow {}",
                    snapshot::CHOICE.name
                )
        }
        None => {
            Fix::run(Command::ChangeToComplete("restore FILE".to_owned()))
                + "; if their data is the right one, run members adopt --refresh"
        }
    };
    let message = format!(
        "{} form a quorum that does not have this cluster's data: {evidence}",
        names_of(state)
    );
    Some(snapshot::CHOICE.finding(message, fix))
}

fn names_of(state: &ClusterState) -> String {
    text::list(state.healthy().map(|member| &member.name))
}

/// While etcd is down, only the hosts can show that another copy of the directory has repaired the
/// cluster since.
pub fn refuse_later_cluster(situation: &Situation) -> Result<(), Finding> {
    match member_of_later_cluster(situation) {
        Some(name) => Err(staleness::out_of_date(
            situation.cluster_dir,
            &format!("member {name} holds the data of a later cluster"),
        )),
        None => Ok(()),
    }
}

/// The data may as well be an unrelated cluster's, so the operator decides.
pub(super) fn doubt_about_replacing(situation: &Situation) -> Option<Finding> {
    let name = member_of_later_cluster(situation)?;
    let fix = format!(
        "if a repair created that cluster, use the directory of that repair; to discard that \
         data, add --allow {}",
        snapshot::CHOICE.name
    );
    Some(snapshot::CHOICE.finding(
        format!(
            "member {name} holds the data of another cluster, which is further ahead than this \
                 one"
        ),
        fix,
    ))
}

fn member_of_later_cluster<'a>(situation: &Situation<'a>) -> Option<&'a str> {
    let Situation {
        cluster_dir, hosts, ..
    } = *situation;
    let known = &cluster_dir.known;
    let own_revisions = hosts
        .iter()
        .filter_map(|host| situation.own_data(host)?.revision());
    let reached = own_revisions.fold(known.revision, i64::max);
    let is_later = |host: &&HostSurvey| {
        host.data().is_some_and(|data| {
            situation.own_data(host).is_none()
                && !data.cluster_id.is_some_and(|id| known.is_former(id))
                && data.revision() > Some(reached)
        })
    };
    hosts.iter().find(is_later).map(|host| host.member.as_str())
}
