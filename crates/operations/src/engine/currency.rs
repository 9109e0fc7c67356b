//! Whether a copy of the folder still describes the cluster. A change from an older copy would undo a later one.

use etcd_client::{Fault, Handshake, Id};
use member_config::Side;
use observe::{ClusterState, MemberState};
use pki::Certificate;
use report::codes::change;
use report::{Finding, Location};
use text::shell;

use crate::site::{MemberFiles, Membership, Site, Stamp};

/// `stamp` is the one that the cluster holds.
pub fn judge(site: &Site, state: &ClusterState, stamp: Option<&Stamp>) -> Option<Finding> {
    let of_member =
        |member: &MemberFiles| Some(format!("member {} {}", member.name(), difference(member, site, state)?));
    let evidence = stamp
        .and_then(|stamp| later_change(site, stamp))
        .or_else(|| other_history(site, state))
        .or_else(|| site.members.iter().find_map(of_member))?;
    let fix = format!(
        "use the newer copy of the folder, or catch this one up: kubeadm-etcd members adopt --refresh --dir {} with --ssh HOST, \
         or with each member's current files",
        shell(site.path.display())
    );
    let finding = change::FOLDER_OUT_OF_DATE.finding(format!("the folder is out of date: {evidence}"), fix);
    Some(finding.at(&Location::of_file(&site.path)).fatal())
}

/// Has the folder remember what a cluster that it describes now shows.
pub fn note(site: &mut Site, state: &ClusterState) {
    let Some(contact) = state.contact() else { return };
    site.known.note_cluster(contact.cluster_id().map(Id));
    site.known.revision = site.known.revision.max(revision(contact).unwrap_or(0));
    for member in &site.members {
        match state.listed(member) {
            Some(listed) => site.known.member_ids.insert(member.name().to_string(), Id(listed.id)),
            None => site.known.member_ids.remove(&**member.name()),
        };
    }
}

/// What a member that answers has lost: its identity or its data.
pub fn loss(site: &Site, member: &MemberState) -> Option<String> {
    let differs =
        |known: Option<&Id>, shown: Option<u64>| known.zip(shown).is_some_and(|(known, shown)| known.0 != shown);
    if differs(site.known.cluster_id.as_ref(), member.cluster_id()) {
        return Some("it belongs to another cluster than before".to_owned());
    }
    if differs(site.known.member_ids.get(&member.name), member.id()) {
        return Some("it has another member ID than before".to_owned());
    }
    let shown = revision(member).filter(|shown| *shown < site.known.revision)?;
    Some(format!(
        "it HAS LOST ITS DATA: it is at revision {shown}, and the cluster had reached {}",
        site.known.revision
    ))
}

/// Only a linearizable read shows it: a member's own status may lag.
fn revision(member: &MemberState) -> Option<i64> {
    member.answer()?.revision
}

fn later_change(site: &Site, theirs: &Stamp) -> Option<String> {
    let is_known = match &site.known.stamp {
        // The folder gets each stamp first, so a killed run leaves it ahead.
        Some(ours) => ours == theirs || (ours.number > theirs.number && ours.time >= theirs.time),
        None => site.known.since.is_some_and(|since| since > theirs.time),
    };
    let time =
        jiff::Timestamp::from_second(theirs.time / 1000).map_or("an unknown time".to_owned(), |time| time.to_string());
    (!is_known).then(|| {
        format!("members {} was run from {} at {time}, and this copy does not know of it", theirs.command, theirs.by)
    })
}

fn other_history(site: &Site, state: &ClusterState) -> Option<String> {
    let contact = state.contact()?;
let known = &site.known;
    if let Some((Id(was), is)) = known.cluster_id.zip(contact.cluster_id()).filter(|(was, is)| was.0 != *is) {
        return Some(format!("it was made for the cluster {was:x}, and the members now form the cluster {is:x}"));
    }
    let shown = revision(contact).filter(|shown| *shown < known.revision)?;
    Some(format!(
        "it has seen revision {}, and the cluster is at {shown}, so it was restored or has lost data",
        known.revision
    ))
}

fn difference(member: &MemberFiles, site: &Site, state: &ClusterState) -> Option<String> {
    let asked = state.member(member.name())?;
let listed = state.listed(member);
    if let Some((Id(was), listed)) =
        site.known.member_ids.get(&**member.name()).zip(listed).filter(|(was, is)| was.0 != is.id)
    {
        return Some(format!("has been replaced: its ID was {was:x}, and is {:x}", listed.id));
    }
    if let Some(listed) =
        listed.filter(|listed| !listed.peer_urls.iter().any(|url| member.address.peer.is_address_of(url)))
    {
        return Some(format!(
            "is at {} in the cluster, and at {} in the folder",
            text::list(&listed.peer_urls),
            member.address.peer
        ));
    }
    // Where the rest of the cluster knows us, a stranger at this address says nothing of the folder.
    if state.contact().is_some() && asked.id() != listed.map(|listed| listed.id) {
        return None;
    }
    if matches!(asked.fault(), Some(Fault::ServesTls)) && !member.has_tls(Side::Client) {
        return Some("serves only TLS, and has none in the folder".to_owned());
    }
    Side::BOTH.into_iter().find_map(|side| unknown_tls(member, side, asked.handshake(side)?, site))
}

fn unknown_tls(member: &MemberFiles, side: Side, handshake: &Handshake, site: &Site) -> Option<String> {
    let served = handshake.served.first()?;
let port = if side == Side::Peer { "peer" } else { "client" };
    // One that the folder has replaced and never held is older, and has no name that its successor lacks.
    let is_superseded = |ours: &Certificate| {
        served.not_before < ours.not_before && served.sans.iter().all(|san| ours.sans.contains(san))
    };
    if !site.known.has_held(served) && !member.pair(side).is_some_and(|ours| is_superseded(&ours.leaf)) {
        return Some(format!(
            "serves a certificate on its {port} port that this copy does not have, valid from {}",
            served.not_before
        ));
    }
    let cas = site.all_cas();
    let unknown = handshake.asked_for.iter().flatten().find(|name| cas.iter().all(|ca| ca.subject != **name));
    // A port without a file of CAs goes by the system's.
    if !member.demands_certificates(side) { return None; }
unknown
        .map(|name| format!("trusts the CA {name} on its {port} port, which this copy does not have"))
}
