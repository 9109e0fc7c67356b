//! Whether a copy of the directory still describes the cluster. A change from an older copy would
//! undo a later one.

use etcd_client::{Fault, Handshake, Id};
use member_config::Side;
use observe::{ClusterState, MemberState};
use pki::Certificate;
use report::codes::change;
use report::{Command, Finding, Fix, Location};

use crate::cluster_dir::{ClusterDirectory, MemberFiles, Membership, Stamp};

/// `stamp` is the one that the cluster holds.
pub fn check(
    cluster_dir: &ClusterDirectory,
    state: &ClusterState,
    stamp: Option<&Stamp>,
) -> Option<Finding> {
    let of_member = |member: &MemberFiles| {
        Some(format!(
            "member {} {}",
            member.name(),
            difference(member, cluster_dir, state)?
        ))
    };
    let evidence = stamp
        .and_then(|stamp| later_change(cluster_dir, stamp))
        .or_else(|| other_history(cluster_dir, state))
        .or_else(|| cluster_dir.members.iter().find_map(of_member))?;
    Some(out_of_date(cluster_dir, &evidence))
}

pub fn out_of_date(cluster_dir: &ClusterDirectory, evidence: &str) -> Finding {
    let fix = Fix::from("use the newer copy of the directory, or update this one with ")
        + Command::Refresh
        + ". If two copies have each rebuilt the cluster, first stop etcd on the members of the one that you discard";
    let finding = change::DIRECTORY_OUT_OF_DATE
        .finding(format!("the directory is out of date: {evidence}"), fix);
    finding.at(&Location::of_file(&cluster_dir.path)).fatal()
}

/// Has the directory remember what a cluster that it describes now shows.
pub fn note(cluster_dir: &mut ClusterDirectory, state: &ClusterState) {
    let Some(healthy_member) = state.healthy_member() else {
        return;
    };
    cluster_dir
        .known
        .note_cluster(healthy_member.cluster_id().map(Id));
    cluster_dir.known.revision = cluster_dir
        .known
        .revision
        .max(healthy_member.revision().unwrap_or(0));
    for member in &cluster_dir.members {
        match state.listed(member) {
            Some(listed) => cluster_dir
                .known
                .member_ids
                .insert(member.name().to_string(), Id(listed.id)),
            None => cluster_dir.known.member_ids.remove(&**member.name()),
        };
    }
}

/// Returns what a member that answers has lost: its identity or its data.
pub fn loss(cluster_dir: &ClusterDirectory, member: &MemberState) -> Option<String> {
    let differs = |known: Option<&Id>, shown: Option<u64>| {
        known
            .zip(shown)
            .is_some_and(|(known, shown)| known.0 != shown)
    };
    if differs(cluster_dir.known.cluster_id.as_ref(), member.cluster_id()) {
        return Some("it belongs to another cluster than before".to_owned());
    }
    if differs(cluster_dir.known.member_ids.get(&member.name), member.id()) {
        return Some("it has another member ID than before".to_owned());
    }
    let shown = member
        .revision()
        .filter(|shown| *shown < cluster_dir.known.revision)?;
    Some(format!(
        "it HAS LOST ITS DATA: it is at revision {shown}, and the cluster had reached {}",
        cluster_dir.known.revision
    ))
}

fn later_change(cluster_dir: &ClusterDirectory, theirs: &Stamp) -> Option<String> {
    let is_known = match &cluster_dir.known.stamp {
        // The directory gets each stamp first, so a killed run leaves it ahead.
        Some(ours) => ours == theirs || (ours.number > theirs.number && ours.time >= theirs.time),
        None => cluster_dir
            .known
            .since
            .is_some_and(|since| since > theirs.time),
    };
    let time = jiff::Timestamp::from_second(theirs.time / 1000)
        .map_or("an unknown time".to_owned(), |time| time.to_string());
    (!is_known).then(|| {
        format!(
            "members {} was run from {} at {time}, and this copy has no record of that",
            theirs.command, theirs.by
        )
    })
}

fn other_history(cluster_dir: &ClusterDirectory, state: &ClusterState) -> Option<String> {
    let healthy_member = state.healthy_member()?;
    let known = &cluster_dir.known;
    if let Some((Id(was), is)) = known
        .cluster_id
        .zip(healthy_member.cluster_id())
        .filter(|(was, is)| was.0 != *is)
    {
        return Some(format!(
            "it was made for the cluster {was:x}, and the members now form the cluster {is:x}"
        ));
    }
    let shown = healthy_member
        .revision()
        .filter(|shown| *shown < known.revision)?;
    Some(format!(
        "it has seen revision {}, and the cluster is at {shown}, so it was restored or has lost \
         data",
        known.revision
    ))
}

fn difference(
    member: &MemberFiles,
    cluster_dir: &ClusterDirectory,
    state: &ClusterState,
) -> Option<String> {
    let asked = state.member(member.name())?;
    let listed = state.listed(member);
    if let Some((Id(was), listed)) = cluster_dir
        .known
        .member_ids
        .get(&**member.name())
        .zip(listed)
        .filter(|(was, is)| was.0 != is.id)
    {
        return Some(format!(
            "has been replaced: its ID was {was:x}, and is {:x}",
            listed.id
        ));
    }
    if let Some(listed) = listed.filter(|listed| {
        !listed
            .peer_urls
            .iter()
            .any(|url| member.address.peer.is_address_of(url))
    }) {
        return Some(format!(
            "is at {} in the cluster, and at {} in the directory",
            text::list(&listed.peer_urls),
            member.address.peer
        ));
    }
    // Where the rest of the cluster knows us, a foreign member at this address says nothing of the
    // directory.
    if state.healthy_member().is_some() && asked.id() != listed.map(|listed| listed.id) {
        return None;
    }
    if matches!(asked.fault(), Some(Fault::ServesTls)) && !member.has_tls(Side::Client) {
        return Some("serves only TLS, and has none in the directory".to_owned());
    }
    Side::BOTH
        .into_iter()
        .find_map(|side| unknown_tls(member, side, asked.handshake(side)?, cluster_dir))
}

fn unknown_tls(
    member: &MemberFiles,
    side: Side,
    handshake: &Handshake,
    cluster_dir: &ClusterDirectory,
) -> Option<String> {
    let served = handshake.served.first()?;
    let port = if side == Side::Peer { "peer" } else { "client" };
    // One that the directory has replaced and never held is older, and has no name that its
    // successor lacks.
    let is_superseded = |ours: &Certificate| {
        served.not_before < ours.not_before && served.sans.iter().all(|san| ours.sans.contains(san))
    };
    if !cluster_dir.known.has_held(served)
        && !member
            .pair(side)
            .is_some_and(|ours| is_superseded(&ours.leaf))
    {
        return Some(format!(
            "serves a certificate on its {port} port that this copy does not have, valid from {}",
            served.not_before
        ));
    }
    let cas = cluster_dir.all_cas();
    let unknown = handshake
        .asked_for
        .iter()
        .flatten()
        .find(|name| cas.iter().all(|ca| ca.subject != **name));
    // A port without a file of CAs goes by the system's.
    if !member.demands_certificates(side) {
        return None;
    }
    unknown.map(|name| {
        format!("trusts the CA {name} on its {port} port, which this copy does not have")
    })
}
