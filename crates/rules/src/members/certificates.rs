//! A member's own certificates: chain, dates, usages and names.

use jiff::Timestamp;
use member_config::Side;
use net::Scheme;
use observe::members::{Loaded, MemberHost};
use pki::{San, Usage};
use report::codes::{cert, member};
use report::{Command, Finding, Findings, Fix, Severity};

use crate::certificates::{ChainDiagnostics, check_file, describe_sans};

fn renewal() -> Fix {
    Fix::by("renew it", Command::change("renew"))
}

pub fn check(member: &MemberHost, now: Timestamp) -> Findings {
    let unread = member
        .pki
        .unread
        .map(|reason| Findings::skipped(format!("the certificates of {}", member.label), reason));
    let mut found: Findings = unread
        .into_iter()
        .chain([member.pki.faults.clone().into()])
        .collect();
    for side in [Side::Peer, Side::Client] {
        let files = member.pki.of(side);
        let Some(serving) = &files.serving else {
            continue;
        };
        let mut findings = chain(serving, Usage::Server, side, member, now);
        if member.settings().demands_certificate(side) == Some(true) {
            let calls = files
                .caller()
                .map(|caller| chain(caller, Usage::Client, side, member, now));
            let is_news = |finding: &Finding| files.calling.is_some() || finding.is(&cert::USAGE);
            findings.extend(
                calls
                    .into_iter()
                    .flatten()
                    .filter(is_news)
                    .map(|finding| for_own_calls(finding, side, member)),
            );
        }
        findings.extend(names(serving, side, member));
        if findings.is_empty() && serving.identity().is_some() {
            let left = text::span(serving.leaf().not_after.duration_since(now));
            found.add(Findings::passed(format!(
                "the {side} certificate of {}, valid for {left}",
                member.label
            )));
        }
        found.add(findings);
    }
    found
}

fn chain(
    pair: &Loaded,
    usage: Usage,
    side: Side,
    member: &MemberHost,
    now: Timestamp,
) -> Vec<Finding> {
    let file = &pair.file;
    let is_needed = side == Side::Peer && !member.settings().is_alone();
    let Some(ca) = &member.pki.of(side).ca else {
        let diagnostics = ChainDiagnostics {
            holder: &file.title,
            trust: "",
            roots: &[],
            renewal: renewal(),
            now,
        };
        let findings = diagnostics
            .check(&pair.certificates, &[usage])
            .into_iter()
            .filter(|finding| !finding.is(&cert::UNTRUSTED));
        let untrusted = (is_needed && usage == Usage::Server)
            .then(|| without_peer_ca(pair, member, now))
            .flatten();
        return findings
            .map(|finding| finding.at(&file.location))
            .chain(untrusted)
            .collect();
    };
    let mut findings = check_file(
        (file, &pair.certificates),
        (&ca.file, &ca.certificates),
        &[usage],
        renewal(),
        now,
    );
    for finding in findings
        .iter_mut()
        .filter(|finding| finding.is(&cert::UNTRUSTED) && !is_needed)
    {
        // etcd itself never holds what it serves to clients against the CA that it checks them by.
        finding.message += "; that works only for callers that trust its issuer by other means";
        finding.severity = Severity::Warning;
    }
    findings
}

fn without_peer_ca(pair: &Loaded, member: &MemberHost, now: Timestamp) -> Option<Finding> {
    let settings = member.settings();
    let flags = Side::Peer.flags();
    let is_open = settings.lacks(flags.ca)
        && settings.serves_tls(Side::Peer)?
        && !settings.demands_certificate(Side::Peer)?;
    let verdict =
        is_open.then(|| pki::verify(&pair.certificates, &member.pki.system_roots, &[], now))?;
    let issuer = verdict.untrusted_issuer()?;
    let ca = settings.spell(flags.ca);
    let predicate = format!(
        "is signed by {issuer}, and without {ca} the members check each other by the system's \
         CAs, which lack it"
    );
    Some(pair.file.finding(
        &member::TLS_INCOMPLETE,
        predicate,
        format!("set {ca} on every member"),
    ))
}

fn for_own_calls(mut finding: Finding, side: Side, member: &MemberHost) -> Finding {
    let (why, is_needed) = match side {
        Side::Client => (
            "; etcd's JSON gateway calls the member with it, and fails, while gRPC clients do not \
             notice",
            false,
        ),
        Side::Peer => (
            "; the member calls its peers with it",
            !member.settings().is_alone(),
        ),
    };
    finding.message += why;
    if is_needed {
        finding
    } else {
        finding.with_severity(Severity::Warning)
    }
}

fn names(pair: &Loaded, side: Side, member: &MemberHost) -> Option<Finding> {
    let settings = member.settings();
    let flag = side.flags().advertise;
    if settings.serves_tls(side) != Some(true) {
        return None;
    }
    let urls = settings.advertise(side)?;
    let hosts = urls
        .iter()
        .filter(|url| url.scheme == Scheme::Https && !url.host.is_unspecified())
        .map(|url| url.host.san());
    let (covered, missing): (Vec<_>, Vec<_>) = hosts.partition(|san| pair.leaf().covers(san));
    let is_loopback = |san: &San| {
        ["localhost", "127.0.0.1", "::1"]
            .iter()
            .any(|host| *san == San::for_host(host))
    };
    // Clients may use any one of the URLs, and peers try them all.
    let is_spare = if side == Side::Peer {
        settings.is_alone()
    } else {
        !covered.iter().all(is_loopback)
    };
    (!missing.is_empty()).then(|| {
        let missing = text::list(&missing);
        let predicate = format!(
            "lacks {missing}, from {}: {}",
            settings.spell(flag),
            describe_sans(pair.leaf())
        );
        let finding = pair.file.finding(
            &cert::SAN_MISSING,
            predicate,
            format!("issue it again with {missing}, or advertise a host that it has"),
        );
        if is_spare {
            finding.with_severity(Severity::Warning)
        } else {
            finding
        }
    })
}
