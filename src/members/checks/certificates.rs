//! A member's own certificates: chain, dates, usages and names.

use super::Subject;
use super::pem_files::Loaded;
use crate::checks::certificates::{ChainStory, describe_sans, judge_file};
use crate::codes::{cert, member};
use crate::context::Context;
use crate::etcd::{Scheme, system_roots};
use crate::members::settings::Side;
use crate::pki::{self, Usage};
use crate::report::{Finding, Report, Severity};
use crate::words;

const RENEWAL: &str = "renew it: kubeadm-etcd members renew --dir DIR";

pub fn judge(subject: &Subject, context: &Context, report: &mut Report) {
    report.add_all(subject.pki.faults.iter().cloned());
    for side in [Side::Peer, Side::Client] {
        let files = subject.pki.of(side);
        let Some(serving) = &files.serving else { continue };
        let mut findings = chain(serving, Usage::Server, side, subject, context);
        if subject.settings.demands_certificate(side) == Some(true) {
            let calls = files.caller().map(|caller| chain(caller, Usage::Client, side, subject, context));
            let is_news = |finding: &Finding| files.calling.is_some() || finding.is(&cert::USAGE);
            findings.extend(
                calls.into_iter().flatten().filter(is_news).map(|finding| for_own_calls(finding, side, subject)),
            );
        }
        findings.extend(names(serving, side, subject));
        if findings.is_empty() && serving.identity().is_some() {
            let left = words::span(serving.leaf().not_after.duration_since(context.now));
            report.pass(format!("the {side} certificate of {}, good for {left}", subject.label));
        }
        report.add_all(findings);
    }
}

fn chain(pair: &Loaded, usage: Usage, side: Side, subject: &Subject, context: &Context) -> Vec<Finding> {
    let (file, is_needed) = (&pair.file, side == Side::Peer && !subject.settings.is_alone());
    let Some(ca) = &subject.pki.of(side).ca else {
        let story = ChainStory { holder: &file.title, trust: "", roots: &[], renewal: RENEWAL, now: context.now };
        let findings =
            story.judge(&pair.certificates, &[usage]).into_iter().filter(|finding| !finding.is(&cert::UNTRUSTED));
        let untrusted =
            (is_needed && usage == Usage::Server).then(|| without_peer_ca(pair, subject, context)).flatten();
        return findings.map(|finding| finding.at(&file.location)).chain(untrusted).collect();
    };
    let mut findings =
        judge_file((file, &pair.certificates), (&ca.file, &ca.certificates), &[usage], RENEWAL, context.now);
    for finding in findings.iter_mut().filter(|finding| finding.is(&cert::UNTRUSTED) && !is_needed) {
        // etcd itself never holds what it serves to clients against the CA that it judges them by.
        finding.message += "; that works only for callers that trust its issuer by other means";
        finding.severity = Severity::Warning;
    }
    findings
}

fn without_peer_ca(pair: &Loaded, subject: &Subject, context: &Context) -> Option<Finding> {
    let (settings, flags) = (subject.settings, Side::Peer.flags());
    let is_open =
        settings.lacks(flags.ca) && settings.serves_tls(Side::Peer)? && !settings.demands_certificate(Side::Peer)?;
    let verdict = is_open.then(|| pki::verify(&pair.certificates, &system_roots(), &[], context.now))?;
    let (issuer, ca) = (verdict.untrusted_issuer()?, settings.spell(flags.ca));
    let predicate = format!(
        "is signed by {issuer}, and without {ca} the members judge each other by the system's CAs, which lack it"
    );
    Some(pair.file.finding(&member::TLS_INCOMPLETE, predicate, format!("set {ca} on every member")))
}

fn for_own_calls(mut finding: Finding, side: Side, subject: &Subject) -> Finding {
    let (why, is_needed) = match side {
        Side::Client => {
            ("; etcd's JSON gateway calls the member with it, and fails, while gRPC clients do not notice", false)
        }
        Side::Peer => ("; the member calls its peers with it", !subject.settings.is_alone()),
    };
    finding.message += why;
    if is_needed { finding } else { finding.with_severity(Severity::Warning) }
}

fn names(pair: &Loaded, side: Side, subject: &Subject) -> Option<Finding> {
    let (settings, flag) = (subject.settings, side.flags().advertise);
    let urls = settings.advertise(side).filter(|_| settings.serves_tls(side) == Some(true))?;
    let hosts =
        urls.iter().filter(|url| url.scheme == Scheme::Https && !url.host.is_unspecified()).map(|url| url.host.san());
    let missing: Vec<_> = hosts.filter(|san| !pair.leaf().covers(san)).collect();
    (!missing.is_empty()).then(|| {
        let missing = words::list(&missing);
        let predicate = format!("lacks {missing}, from {}: {}", settings.spell(flag), describe_sans(pair.leaf()));
        let finding = pair.file.finding(
            &cert::SAN_MISSING,
            predicate,
            format!("issue it again with {missing}, or advertise a host that it has"),
        );
        if side == Side::Peer && settings.is_alone() { finding.with_severity(Severity::Warning) } else { finding }
    })
}
