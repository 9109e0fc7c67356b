//! A running member against its files.

use member_config::{Form, Setting, Settings};
use std::collections::BTreeSet;

use etcd_client::{Fault, Handshake, Member};
use jiff::Timestamp;
use member_config::{EtcdRelease, Side};
use net::{Endpoint, UrlHost};
use observe::members::RunningMember;
use report::codes::member;
use report::{Finding, Fix, Severity};

use super::addresses::takes;
use crate::advice::Advice;
use crate::clocks::clock_skew;

pub fn check(member: &RunningMember, advice: Advice, now: Timestamp) -> Vec<Finding> {
    let client = member.client.as_ref().map(|probe| {
        (
            Side::Client,
            &probe.endpoint,
            &probe.handshake,
            probe.outcome.as_ref().err(),
        )
    });
    let peer = member.peer.as_ref().map(|call| {
        (
            Side::Peer,
            &call.url,
            &call.handshake,
            call.outcome.as_ref().err(),
        )
    });
    let ports = client
        .into_iter()
        .chain(peer)
        .flat_map(|(side, url, handshake, fault)| {
            [
                scheme(member, side, url, fault),
                served(member, side, url, handshake),
                trusted(member, side, handshake, fault, now),
            ]
        });
    let mut found: Vec<_> = [stored_peer_url(member, advice)]
        .into_iter()
        .chain(ports)
        .chain([identity(member)])
        .flatten()
        .collect();

    // Each of those says what a changed setting has led to, and one restart cures all.
    if found.is_empty() {
        found.extend(process(member));
    }
    found.extend([clock(member), release(member)].into_iter().flatten());
    found
}

fn process(member: &RunningMember) -> Option<Finding> {
    let config = &member.host.config;
    let files = &config.effective;
    let running = member.host.running_settings.as_ref()?;

    // Only a unit or a Pod shows all that etcd is started with.
    let is_whole = matches!(config.form, Form::Unit | Form::Pod);
    let added = running.given().filter(|_| is_whole);
    let differs = |flag: &&str| {
        let texts = files.text(flag).zip(running.text(flag));
        let is_same_switch =
            files.is_on(flag).is_some() && files.is_on(flag) == running.is_on(flag);
        // etcd reads the `initial-` settings only when it has no data.
        !flag.starts_with("initial-")
            && !is_same_switch
            && texts.is_some_and(|(written, given)| written != given)
    };
    let flag = files
        .given()
        .chain(added)
        .map(|setting| setting.flag.name)
        .find(differs)?;

    let value = |settings: &Settings| {
        settings
            .get(flag)
            .map_or("not set".to_owned(), Setting::shown)
    };
    let message = format!(
        "{} is {} in the files of {}, and {} in its running process",
        files.spell(flag),
        value(files),
        member.host.label,
        value(running)
    );
    Some(
        member::STALE
            .finding(message, restart(member))
            .at(files.place(flag)),
    )
}

fn restart(member: &RunningMember) -> String {
    let care = if member.stored_list().len() > 1 && member.is_healthy() {
        " while all other members are healthy"
    } else {
        ""
    };
    format!(
        "restart {}{care}, and make sure that its service reads {}",
        member.host.label,
        member.host.config.home.file()
    )
}

/// Tells whether a call to one of a member's stored peer URLs reaches a listener. A name may lead
/// to any.
pub fn serves(listened: &[Endpoint], entry: &Member) -> bool {
    let reaches = |url: &Endpoint, listener: &Endpoint| {
        let is_name = matches!(url.host, UrlHost::Name(_)) && !url.host.is_loopback();
        (listener.scheme, listener.port) == (url.scheme, url.port)
            && (is_name || takes(listener, &url.host))
    };
    entry
        .peer_endpoints()
        .any(|url| listened.iter().any(|listener| reaches(&url, listener)))
}

fn stored_peer_url(member: &RunningMember, advice: Advice) -> Option<Finding> {
    let settings = member.host.settings();
    let entry = member.entry()?;
    let (advertised, stored): (BTreeSet<_>, BTreeSet<_>) = (
        settings.advertise(Side::Peer)?.into_iter().collect(),
        entry.peer_endpoints().collect(),
    );
    if advertised == stored || !settings.has(Side::Peer.flags().advertise) {
        return None;
    }
    let listened = settings.listen(Side::Peer)?;
    let has_port = |url: &Endpoint| {
        listened
            .iter()
            .any(|listener| (listener.scheme, listener.port) == (url.scheme, url.port))
    };
    // NAT may lead from the stored address to another, as a member that works shows.
    let is_served =
        serves(&listened, entry) || (member.is_healthy() && stored.iter().any(has_port));
    let message = format!(
        "the cluster has stored the peer URL {} for {}, and calls that, while the file advertises \
         {}",
        text::list(&stored),
        member.host.label,
        text::list(&advertised)
    );
    let urls = advertised
        .iter()
        .map(Endpoint::to_string)
        .collect::<Vec<_>>()
        .join(",");
    let fix = match advice.healthy_member() {
        _ if entry.is_learner => "remove the learner, and add it again with the new URL; an \
                                  update would promote it in most releases"
            .into(),
        Some(to) => {
            let script = format!(
                "etcdctl member update {:x} --peer-urls={}",
                entry.id,
                text::shell(urls)
            );
            Fix::by(
                "store the new URL, and restart the member with it before you change the next",
                advice.command(to, &script),
            )
        }
        None => "etcdctl member update needs a quorum, so first restart the members with the \
                 stored URLs; then change one at a time"
            .into(),
    };
    let severity = if is_served || member.stored_list().len() == 1 {
        Severity::Warning
    } else {
        Severity::Error
    };
    Some(
        member::STORED_PEER_URL
            .finding(message, fix)
            .at(settings.place(Side::Peer.flags().advertise))
            .with_severity(severity),
    )
}

fn scheme(
    member: &RunningMember,
    side: Side,
    url: &Endpoint,
    fault: Option<&Fault>,
) -> Option<Finding> {
    let fault = fault.filter(|fault| matches!(fault, Fault::ServesPlain | Fault::ServesTls))?;
    let finding = member::STALE.finding(
        format!("the file of {} says {url}, and {fault}", member.host.label),
        restart(member),
    );
    Some(
        finding
            .at(member.host.settings().place(side.flags().listen))
            .with_severity(Severity::Error),
    )
}

fn served(
    member: &RunningMember,
    side: Side,
    url: &Endpoint,
    handshake: &Handshake,
) -> Option<Finding> {
    let on_disk = member.host.pki.of(side).serving.as_ref()?;
    let served = handshake.served.first()?;
    let leaf = Some(on_disk.leaf()).filter(|leaf| *leaf != served)?;
    let which = if (served.not_before, served.not_after) < (leaf.not_before, leaf.not_after) {
        "an older"
    } else {
        "another"
    };
    let predicate = format!(
        "expires at {}, and {url} serves {which} certificate, which expires at {}",
        text::moment(leaf.not_after),
        text::moment(served.not_after)
    );
    let fix = if member.host.pki.is_in_place {
        restart(member)
    } else {
        "install this copy on the member's host".to_owned()
    };
    Some(on_disk.file.finding(&member::STALE, predicate, fix))
}

fn trusted(
    member: &RunningMember,
    side: Side,
    handshake: &Handshake,
    fault: Option<&Fault>,
    now: Timestamp,
) -> Option<Finding> {
    let ca = member.host.pki.of(side).ca.as_ref()?;
    let is_reached = !handshake.served.is_empty() && fault.is_none();
    let on_disk: BTreeSet<_> = ca
        .certificates
        .iter()
        .map(|certificate| certificate.subject.to_string())
        .collect();
    let Some(asked_for) = &handshake.asked_for else {
        let predicate = format!("is set, and the running {side} port asks for no certificate");
        return is_reached.then(|| ca.file.finding(&member::STALE, predicate, restart(member)));
    };
    let loaded: BTreeSet<_> = asked_for.iter().map(ToString::to_string).collect();
    let has_filter = ["client-cert-allowed-hostname", side.flags().revocations]
        .iter()
        .any(|flag| member.host.settings().has(flag));
    let should_pass = member
        .credentials
        .identity
        .as_ref()
        .is_some_and(|identity| {
            pki::verify(
                &identity.chain(),
                &ca.certificates,
                &[pki::Usage::Client],
                now,
            )
            .is_valid()
        });
    let predicate = if loaded != on_disk {
        format!(
            "holds {}, and the running member trusts {}: etcd reads it only at start",
            text::list(&on_disk),
            text::list(&loaded)
        )
    } else if side == Side::Client
        && matches!(fault, Some(Fault::ClientRefused(_)))
        && should_pass
        && !has_filter
    {
        "accepts a certificate that the running member refuses: it started with another CA of the \
         same name"
            .to_owned()
    } else {
        return None;
    };
    Some(ca.file.finding(&member::STALE, predicate, restart(member)))
}

fn identity(member: &RunningMember) -> Option<Finding> {
    let settings = member.host.settings();
    let entry = member.entry().filter(|entry| !entry.name.is_empty())?;
    // A member publishes these through the cluster, so without a quorum the old ones stand.
    member.answer()?;
    let flag = Side::Client.flags().advertise;
    let (advertised, running): (BTreeSet<_>, BTreeSet<_>) = (
        settings.urls(flag)?.into_iter().collect(),
        entry.client_endpoints().collect(),
    );
    let (flag, now) = if settings.has("name") && settings.name()? != entry.name {
        ("name", entry.name.clone())
    } else if settings.has(flag) && advertised != running {
        (flag, text::list(&running))
    } else {
        return None;
    };
    let message = format!(
        "the running member has {now} where the file has this {}",
        settings.spell(flag)
    );
    Some(
        member::STALE
            .finding(message, restart(member))
            .at(settings.place(flag)),
    )
}

fn clock(member: &RunningMember) -> Option<Finding> {
    Some(
        clock_skew(&member.client.as_ref()?.endpoint, member.answer()?)?
            .at(&member.host.config.home),
    )
}

fn release(member: &RunningMember) -> Option<Finding> {
    let version = &member.answer()?.status.as_ref()?.version;
    let assumed = member.host.settings().release;
    let running = version
        .parse::<EtcdRelease>()
        .ok()
        .filter(|running| *running != assumed)?;
    let message = format!(
        "{} runs etcd {version}, and its settings were checked for {assumed}",
        member.host.label
    );
    Some(
        member::RELEASE
            .finding(message, format!("pass --etcd-version {running}"))
            .at(&member.host.config.home),
    )
}
