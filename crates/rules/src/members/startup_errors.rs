//! The settings that make etcd exit at its start.

use std::collections::{BTreeSet, HashSet};

use member_config::{Peer, Settings, Side, shown};
use net::{Endpoint, UrlHost};
use report::codes::member;
use report::{Finding, Severity};

use super::{conflicts, refusal};
use crate::members::listeners::{further_listeners, listeners, missing_pair, unadvertised};
use crate::members::refusal::refuse;
use crate::members::values::invalid;

const LONGEST_ELECTION_MS: i128 = 50_000;

pub fn refusals(settings: &Settings, has_data: bool) -> Vec<Finding> {
    let known = settings.given().filter(|setting| setting.is_known);
    let mut findings: Vec<_> = known
        .filter_map(|setting| invalid(setting, settings, has_data))
        .collect();
    findings.extend(timing(settings));
    findings.extend(listeners(settings));
    findings.extend(
        Side::BOTH
            .into_iter()
            .filter_map(|side| missing_pair(settings, side)),
    );
    findings.extend(further_listeners(settings));
    findings.extend(conflicts::check(settings));
    findings.extend(switched_on(settings, has_data));
    findings.extend(unadvertised(settings));
    findings.extend(initial_cluster(settings, has_data));
    findings
}

/// Values that etcd looks at only when another setting asks for them.
fn switched_on(settings: &Settings, has_data: bool) -> Vec<Finding> {
    let is_on = |flag: &str| settings.has(flag) && settings.is_on(flag) == Some(true);
    let number = |flag: &str| settings.get(flag).and(settings.number(flag));
    let mut faults = Vec::new();
    let rotation = settings
        .get("log-rotation-config-json")
        .filter(|json| json.is_known && is_on("enable-log-rotation"));
    if rotation
        .is_some_and(|json| serde_json::from_str::<serde_json::Map<_, _>>(&json.text).is_err())
    {
        faults.push((
            "log-rotation-config-json".to_owned(),
            "is not a JSON object",
            r#"write one such as {"maxsize": 100}"#,
        ));
    }
    for stage in ["", "experimental-"] {
        let flag = format!("{stage}distributed-tracing-sampling-rate");
        if is_on(&format!("{stage}enable-distributed-tracing"))
            && number(&flag).is_some_and(|rate| !(0..=1_000_000).contains(&rate))
        {
            faults.push((flag, "is out of range", "write a number from 0 to 1000000"));
        }
    }
    let signs_itself = Side::BOTH
        .map(Side::flags)
        .iter()
        .any(|flags| is_on(flags.auto_tls) && settings.lacks(flags.certificate));
    if signs_itself && number("self-signed-cert-validity") == Some(0) {
        faults.push((
            "self-signed-cert-validity".to_owned(),
            "is 0",
            "write a number of years from 1 up",
        ));
    }
    if settings.has("discovery") && settings.joins() && !has_data {
        faults.push((
            "discovery".to_owned(),
            "is set for a member that joins",
            "remove it, and list the members in initial-cluster",
        ));
    }
    faults
        .into_iter()
        .map(|(flag, predicate, fix)| {
            refuse(&member::VALUE_INVALID, settings, &flag, predicate, fix)
        })
        .collect()
}

fn timing(settings: &Settings) -> Option<Finding> {
    let heartbeat = settings.number("heartbeat-interval")?;
    let election = settings.number("election-timeout")?;
    let (flag, predicate) = if heartbeat <= 0 {
        ("heartbeat-interval", "is not above zero".to_owned())
    } else if election > LONGEST_ELECTION_MS {
        (
            "election-timeout",
            format!("is over {LONGEST_ELECTION_MS} ms"),
        )
    } else if election >= 5 * heartbeat {
        return None;
    } else if settings.has("election-timeout") {
        (
            "election-timeout",
            format!("is {election} ms, less than five heartbeats of {heartbeat} ms"),
        )
    } else {
        (
            "heartbeat-interval",
            format!(
                "is {heartbeat} ms, more than a fifth of the election timeout of {election} ms"
            ),
        )
    };
    let fix = format!(
        "make {} ten times {}, as in 1000 and 100",
        settings.spell("election-timeout"),
        settings.spell("heartbeat-interval")
    );
    Some(refuse(
        &member::VALUE_INVALID,
        settings,
        flag,
        &predicate,
        fix,
    ))
}

fn initial_cluster(settings: &Settings, has_data: bool) -> Option<Finding> {
    let name = settings.name()?;
    let peers = settings.initial_cluster()?;
    let fault = |predicate: String, fix: String| {
        let (effect, severity) = if has_data {
            ("would refuse to start without its data", Severity::Warning)
        } else {
            ("refuses to start", Severity::Error)
        };
        let message = format!(
            "etcd {effect}: {} {predicate}",
            settings.spell("initial-cluster")
        );
        Some(
            member::INITIAL_CLUSTER
                .finding(message, fix)
                .at(settings.place("initial-cluster"))
                .with_severity(severity),
        )
    };
    let mut seen = HashSet::new();
    if let Some(url) = peers
        .iter()
        .flat_map(|peer| &peer.urls)
        .find(|url| !seen.insert(*url))
    {
        return fault(
            format!("has {url} twice"),
            "give each member its own peer URL".to_owned(),
        );
    }
    let advertised = settings.advertise(Side::Peer);
    let Some(own) = peers.iter().find(|peer| peer.name == name) else {
        let by_url = |peer: &&Peer| {
            advertised
                .iter()
                .flatten()
                .any(|url| peer.urls.contains(url))
        };
        let fix = match peers.iter().find(by_url) {
            Some(peer) => format!(
                "set {} to {}, which the list has for this member's URL",
                settings.spell("name"),
                shown(&peer.name)
            ),
            None => format!(
                "add {}=URL to the list, or correct {}",
                shown(&name),
                settings.spell("name")
            ),
        };
        return fault(
            format!(
                "has no member named {:?}, only {}",
                shown(&name),
                text::list(peers.iter().map(|peer| shown(&peer.name)))
            ),
            fix,
        );
    };
    let advertised = advertised?;
    // Where the texts differ etcd compares the addresses that they resolve to, save for localhost.
    let is_open = |url: &Endpoint| matches!(&url.host, UrlHost::Name(name) if name != "localhost");
    let has_names = own.urls.iter().chain(&advertised).any(is_open);
    let shape = |urls: &[Endpoint], with_host: bool| -> BTreeSet<_> {
        urls.iter()
            .map(|url| (url.scheme, url.port, with_host.then(|| url.host.clone())))
            .collect()
    };
    if shape(&own.urls, true) == shape(&advertised, true) {
        return None;
    }
    let flag = settings.spell(Side::Peer.flags().advertise);
    let predicate = format!(
        "gives {} the URL {}, and {flag} says {}",
        shown(&name),
        text::list(&own.urls),
        text::list(&advertised)
    );
    let mut finding = fault(predicate.clone(), "write the same URLs in both".to_owned())?;
    if settings.joins() && !has_data {
        // A member that joins goes by the list alone.
        finding.message = refusal::message(
            "the cluster will call the listed URL",
            settings,
            "initial-cluster",
            &predicate,
        );
        finding.severity = Severity::Warning;
    } else if has_names && shape(&own.urls, false) == shape(&advertised, false) {
        finding
            .message
            .insert_str(0, "unless both resolve to one address, ");
        finding.severity = Severity::Warning;
    }
    Some(finding)
}
