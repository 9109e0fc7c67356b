//! TLS settings that do nothing, and ports that let anyone in.

use member_config::{Settings, Side};
use net::{Endpoint, Scheme};
use report::codes::{etcd, member};
use report::{Finding, Severity};

pub fn check(settings: &Settings) -> Vec<Finding> {
    let of_side = |side| {
        [
            unused(settings, side),
            without_ca(settings, side),
            plain(settings, side),
            anonymous(settings, side),
        ]
    };
    let mut findings: Vec<_> = Side::BOTH.into_iter().flat_map(of_side).flatten().collect();
    let hazards = [
        (
            "force-new-cluster",
            "so each start removes every other member",
        ),
        (
            "unsafe-no-fsync",
            "so a crash loses writes that were acknowledged",
        ),
    ];
    for (flag, effect) in hazards
        .into_iter()
        .filter(|(flag, _)| settings.is_on(flag) == Some(true))
    {
        findings.push(
            member::UNSAFE
                .finding(
                    format!("{} is on, {effect}", settings.spell(flag)),
                    "remove it",
                )
                .at(settings.place(flag)),
        );
    }
    findings
}

fn unused(settings: &Settings, side: Side) -> Option<Finding> {
    let flags = side.flags();
    // A member that listens on http still needs its peer files to call those that have moved to
    // https.
    let others_use_tls = || {
        settings
            .listed_peer_urls()
            .any(|url| url.scheme == Scheme::Https)
    };
    let for_metrics = || {
        settings
            .known_urls("listen-metrics-urls")
            .iter()
            .any(|url| url.scheme == Scheme::Https)
    };
    if settings.serves_tls(side)?
        || (side == Side::Peer && others_use_tls())
        || (side == Side::Client && for_metrics())
    {
        return None;
    }
    let switches = [flags.demands_certificate, flags.auto_tls]
        .into_iter()
        .filter(|flag| settings.is_on(flag) == Some(true));
    let idle: Vec<_> = flags
        .files()
        .into_iter()
        .filter(|flag| settings.has(flag))
        .chain(switches)
        .collect();
    let first = idle.first()?;
    let listen = settings.spell(flags.listen);
    let names = text::list(idle.iter().map(|flag| settings.spell(flag)));
    let is_local = settings
        .listened(side)
        .iter()
        .all(|url| url.host.is_loopback());
    let to = if is_local { "on loopback" } else { "to anyone" };
    let message = format!(
        "the {side} port serves plain HTTP {to}, and ignores {names}: {listen} has no https URL"
    );
    let fix = format!(
        "write https in {listen} and {}; on a running cluster, use kubeadm-etcd members enable-tls",
        settings.spell(flags.advertise)
    );
    let place = settings.place(if settings.has(flags.listen) {
        flags.listen
    } else {
        first
    });
    let severity = if is_local && side == Side::Peer {
        Severity::Note
    } else {
        Severity::Warning
    };
    Some(
        member::TLS_UNUSED
            .finding(message, fix)
            .at(place)
            .with_severity(severity),
    )
}

fn without_ca(settings: &Settings, side: Side) -> Option<Finding> {
    let flags = side.flags();
    let lacks_ca = settings.lacks(flags.ca) && !settings.has_old_ca(side);
    (settings.serves_tls(side)? && settings.is_on(flags.demands_certificate)? && lacks_ca).then(
        || {
            let switch = settings.spell(flags.demands_certificate);
            let ca = settings.spell(flags.ca);
            let message = format!(
                "{switch} is on without {ca}, so callers are checked by the system's CAs: yours \
                 is refused unless it is among them"
            );
            let finding = member::TLS_INCOMPLETE.finding(
                message,
                format!("set {ca} to the CA that signs the {side}s' certificates"),
            );
            // Nobody calls the peer port of a member that is alone.
            let severity = if side == Side::Peer && settings.is_alone() {
                Severity::Warning
            } else {
                Severity::Error
            };
            finding
                .at(settings.place(flags.demands_certificate))
                .with_severity(severity)
        },
    )
}

fn plain(settings: &Settings, side: Side) -> Option<Finding> {
    let flags = side.flags();
    let listened = settings.listen(side)?;
    let url = listened
        .iter()
        .filter(|url| url.scheme == Scheme::Http)
        .min_by_key(|url| url.host.is_loopback())?;
    let has_tls = settings.serves_tls(side)?;
    let is_local = url.host.is_loopback();
    if unused(settings, side).is_some()
        || (is_local && !has_tls && (side == Side::Peer || !settings.has(flags.listen)))
    {
        return None;
    }
    let fix = if has_tls {
        format!(
            "remove it from {} once no {side} uses it",
            settings.spell(flags.listen)
        )
    } else {
        "move the cluster to TLS with kubeadm-etcd members enable-tls".to_owned()
    };
    let code = if side == Side::Client {
        &etcd::PLAIN_HTTP
    } else {
        &member::PEER_OPEN
    };
    let finding = code.finding(
        format!("{url} is served without TLS, so {}", exposure(url, side)),
        fix,
    );
    let severity = if is_local && !has_tls {
        Severity::Note
    } else {
        Severity::Warning
    };
    Some(
        finding
            .at(&settings.place(flags.listen).narrow(&url.to_string()))
            .with_severity(severity),
    )
}

fn anonymous(settings: &Settings, side: Side) -> Option<Finding> {
    let flags = side.flags();
    let listened = settings.listen(side)?;
    let url = listened
        .iter()
        .filter(|url| url.scheme == Scheme::Https)
        .min_by_key(|url| url.host.is_loopback())?;
    (!settings.demands_certificate(side)?).then(|| {
        let ca = settings.spell(flags.ca);
        let switch = settings.spell(flags.demands_certificate);
        let message = format!(
            "{url} asks for no certificate, as {ca} is not set, so {}",
            exposure(url, side)
        );
        let code = if side == Side::Client {
            &etcd::NO_CLIENT_AUTH
        } else {
            &member::PEER_OPEN
        };
        code.finding(message, format!("set {ca}, and turn {switch} on"))
            .at(&settings.place(flags.listen).narrow(&url.to_string()))
            .with_severity(if side == Side::Peer && url.host.is_loopback() {
                Severity::Note
            } else {
                Severity::Warning
            })
    })
}

fn exposure(url: &Endpoint, side: Side) -> String {
    let who = if url.host.is_loopback() {
        "any user of the host"
    } else {
        "anyone who reaches it"
    };
    format!(
        "{who} may {}",
        if side == Side::Client {
            "connect, and read and change every key unless etcd's own auth is on"
        } else {
            "pose as a member"
        }
    )
}
