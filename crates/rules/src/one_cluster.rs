//! Whether the members that answer are one cluster, and hold the same data.

use etcd_client::{Alarm, Member};
use member_config::DEFAULT_PEER_URL;
use observe::{Inconsistency, MemberState, distinct};
use report::codes::etcd;
use report::{Finding, Findings, Fix};

use super::advice::{Advice, snapshot, snapshot_of};

const REJOIN: &str =
    "move its data directory aside, and add it again empty, with initial-cluster-state=existing";

/// Checks that the members are one cluster. `apart_from` names a member that does not count. The
/// finding has no location.
pub fn check(advice: Advice, apart_from: Option<&str>) -> Option<Finding> {
    let inconsistency = advice.state.inconsistency(apart_from)?;
    let title = |member: &MemberState| advice.title(member);
    let titles = |members: &[&MemberState]| text::list(members.iter().map(|member| title(member)));
    let split = |evidence: String| {
        format!("the members run as separate clusters under one cluster ID: {evidence}")
    };
    let odd = if apart_from.is_none() {
        advice.state.outvoted()
    } else {
        None
    };
    let differ = |evidence: String| match odd {
        Some(odd) => format!(
            "{} holds other data than the other members: {evidence}",
            title(odd)
        ),
        None => format!("the members hold different data: {evidence}"),
    };
    let message = match &inconsistency {
        Inconsistency::Ids(groups) => {
            let each = groups
                .iter()
                .map(|(id, members)| format!("{id:x} ({})", titles(members)));
            format!(
                "the members belong to {} different etcd clusters: {}{}",
                groups.len(),
                text::list(each),
                founded_apart(advice)
            )
        }
        Inconsistency::Twins([(one, id), (other, _)]) => split(format!(
            "{} and {} are two processes that both answer as member {id:x}",
            one.name, other.name
        )),
        Inconsistency::Lists(sides) => {
            let [one, other] = sides.map(|(member, standing)| {
                let entry =
                    |listed: &Member| format!("{}={}", listed.label(), listed.peer_urls.join(","));
                format!(
                    "{} lists {}",
                    member.name,
                    text::list(standing.members.iter().map(entry))
                )
            });
            split(format!("{one}, and {other}"))
        }
        Inconsistency::Leaders([(one, first), (other, second)]) => split(format!(
            "{} follows the leader {first:x}, and {} follows {second:x}",
            title(one),
            title(other)
        )),
        Inconsistency::Hashes { revision, groups } => {
            let each = groups
                .iter()
                .map(|(hash, members)| format!("{hash} on {}", titles(members)));
            differ(format!(
                "the hash up to revision {revision} is {}",
                each.collect::<Vec<_>>().join("; ")
            ))
        }
        Inconsistency::Revisions([(ahead, high), (behind, low)]) => differ(format!(
            "with the whole log applied, {} is at revision {low} after {} has shown {high}",
            title(behind),
            title(ahead)
        )),
        Inconsistency::KeyCounts {
            revision,
            counts: [(one, usual), (other, odd)],
        } => differ(format!(
            "at revision {revision}, {} has {odd} of the API server's keys, and {} has {usual}",
            title(other),
            title(one)
        )),
    };
    let code = if inconsistency.is_about_data() {
        &etcd::DATA_DIFFERS
    } else {
        &etcd::CLUSTER_MISMATCH
    };
    Some(
        code.finding(
            message,
            odd.and_then(|odd| replacement(odd, advice))
                .unwrap_or_else(|| choice(&inconsistency, advice)),
        ),
    )
}

/// Reports a foreign member that lists one of the cluster's own, and so meant to join it.
fn founded_apart(advice: Advice) -> String {
    let ours = || {
        advice
            .state
            .stored_list()
            .iter()
            .flat_map(|listed| &listed.peer_urls)
    };
    let lists_ours = |member: &&MemberState| {
        let theirs = member
            .stored_list()
            .iter()
            .flat_map(|listed| &listed.peer_urls);
        theirs.filter(|url| ours().any(|own| own == *url)).count() > 1
    };
    let stray = advice
        .state
        .members
        .iter()
        .filter(|member| member.is_foreign)
        .find(lists_ours);
    stray.map_or(String::new(), |stray| {
        format!(
            "; {} lists the others, so it was created separately: with initial-cluster-state=new \
             and another list or token, or from a snapshot",
            advice.title(stray)
        )
    })
}

fn replacement(odd: &MemberState, advice: Advice) -> Option<Fix> {
    let sound = advice
        .state
        .healthy()
        .find(|other| other.id() != odd.id() && other.data_hash().is_some())?;
    let to = sound.endpoint()?;
    let id = odd.id()?;
    let is_alarmed = advice
        .state
        .alarms()
        .iter()
        .any(|raised| raised.alarm == Alarm::Corrupt);
    // If the removed member led, the first call is lost in the election.
    let disarm = if is_alarmed {
        " && { etcdctl alarm disarm || etcdctl alarm disarm; }"
    } else {
        ""
    };
    let script = format!(
        "{} && {} && etcdctl member remove {id:x}{disarm}",
        snapshot(to),
        snapshot_of(odd.endpoint()?)
    );
    let replace = super::advice::replacement(&odd.own_entry()?.label());
    let by_hand = format!(
        ", which drops whatever only that member holds, and restart the API servers. Without a \
 cluster directory, remove it, then {REJOIN}. This saves a snapshot of both sides and removes it"
    );
    Some(Fix::run(replace) + Fix::by(by_hand, advice.command(to, &script)))
}

/// Returns the fix for a case in which only the user can tell whose data is right.
fn choice(inconsistency: &Inconsistency, advice: Advice) -> Fix {
    let members = &advice.state.members;
    let opening = match inconsistency {
        Inconsistency::Ids(_) => {
            "if an endpoint belongs to another cluster, remove it. If they should be one, stop"
        }
        _ if inconsistency.is_about_data()
            && members.iter().all(|member| member.hash.is_none()) =>
        {
            "if just one member differs, members status --deep names it. Otherwise stop"
        }
        _ => "stop",
    };
    // A restore without the URL flags stores this one, which no joining member can call.
    let is_lost = members
        .iter()
        .filter_map(MemberState::own_entry)
        .any(|own| own.peer_urls == [DEFAULT_PEER_URL]);
    let update = if is_lost {
        ", and give it its real peer URL with etcdctl member update"
    } else {
        ""
    };
    let fix = format!(
        "{opening} the API servers, choose the member whose data is right{update}. Stop each \
         member that differs from it, remove it if the chosen one lists it, {REJOIN}. That drops \
         whatever only they hold, so first save a snapshot of each"
    );
    advice.with_snapshots(&fix, members)
}

/// Returns what the comparison of the members has shown, and what it could not.
pub fn coverage(advice: Advice) -> Findings {
    let mut found = hashed(advice);
    let answers = || advice.state.members.iter().filter_map(MemberState::answer);
    // Any one member tells the alarms of all.
    if let Some(reason) = answers().find_map(|answer| answer.alarms_withheld.as_ref())
        && answers().all(|answer| answer.alarms_withheld.is_some())
    {
        found.add(Findings::skipped("etcd's alarms", reason));
    }
    found
}

/// Returns nothing unless a deep comparison was made, and found no difference.
fn hashed(advice: Advice) -> Findings {
    let state = advice.state;
    if state.members.iter().all(|member| member.hash.is_none())
        || state.inconsistency(None).is_some()
    {
        return Findings::default();
    }
    let hash = MemberState::data_hash;
    let alike = |one: &MemberState| -> Vec<_> {
        state
            .members
            .iter()
            .filter(|other| hash(one).is_some() && hash(other) == hash(one))
            .collect()
    };
    let agreeing = state
        .members
        .iter()
        .map(alike)
        .max_by_key(|group| distinct(group))
        .unwrap_or_else(Vec::new);
    let mut found = Findings::default();
    if let (Some((_, revision)), count @ 2..) = (
        agreeing.first().and_then(|it| Some(hash(it)?.history)),
        distinct(&agreeing),
    ) {
        found.add(Findings::passed(format!(
            "{count} members hold the same data up to revision {revision}"
        )));
    }
    for listed in state
        .list
        .iter()
        .filter(|listed| agreeing.iter().all(|member| member.id() != Some(listed.id)))
    {
        let reason = match state
            .call_to(listed)
            .and_then(|member| member.hash.as_ref())
        {
            _ if listed.is_learner => "a learner gives none".to_owned(),
            Some(Err(error)) if error.is_denied() => {
                "etcd's auth gives it only to the root role".to_owned()
            }
            Some(Err(error)) => error.to_string(),
            Some(Ok(_)) => {
                "its last compaction differs from that of the others; try again".to_owned()
            }
            None => "it does not serve this machine".to_owned(),
        };
        found.add(Findings::skipped(
            format!("the hash of the data of {}", listed.label()),
            reason,
        ));
    }
    found
}
