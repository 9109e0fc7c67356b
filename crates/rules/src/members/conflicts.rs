//! Settings that etcd takes one by one, and refuses together.

use member_config::{EtcdRelease, Settings, Side, Successor, is_cipher_suite, parse_gates};
use net::Scheme;
use report::codes::member;
use report::{Finding, Fix};

use crate::members::refusal::refuse;

const EXCLUSIVE: [(&str, &str); 7] = [
    ("peer-cert-allowed-cn", "peer-cert-allowed-hostname"),
    ("initial-cluster", "discovery"),
    ("initial-cluster", "discovery-srv"),
    ("initial-cluster", "discovery-endpoints"),
    ("discovery", "discovery-srv"),
    ("discovery", "discovery-endpoints"),
    ("discovery-srv", "discovery-endpoints"),
];

/// HTTP/2 demands one of them.
const HTTP2_SUITES: [&str; 2] = [
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
];

pub fn check(settings: &Settings) -> Vec<Finding> {
    let mut findings = exclusive(settings);
    findings.extend(old_and_new_names(settings));
    findings.extend(halves(settings));
    findings.extend(
        [
            tls(settings),
            logs(settings),
            version_2(settings),
            lease_checkpoints(settings),
        ]
        .into_iter()
        .flatten(),
    );
    findings
}

fn conflict(settings: &Settings, flag: &str, predicate: &str, fix: impl Into<Fix>) -> Finding {
    refuse(&member::VALUE_INVALID, settings, flag, predicate, fix)
}

fn together(settings: &Settings, flag: &str, other: &str, fix: impl Into<Fix>) -> Finding {
    conflict(
        settings,
        flag,
        &format!("is set together with {}", settings.spell(other)),
        fix,
    )
}

fn exclusive(settings: &Settings) -> Vec<Finding> {
    let both = EXCLUSIVE
        .into_iter()
        .filter(|(one, other)| settings.has(one) && settings.has(other));
    both.filter(|(one, _)| {
        !one.starts_with("peer-") || settings.serves_tls(Side::Peer) == Some(true)
    })
    .map(|(one, other)| together(settings, other, one, "keep one of the two"))
    .collect()
}

fn old_and_new_names(settings: &Settings) -> impl Iterator<Item = Finding> {
    settings
        .given()
        .filter_map(|old| match settings.release.successor(old.flag.name)? {
            Successor::Flag(new) => settings.get(new.name).map(|_| {
                together(
                    settings,
                    old.flag.name,
                    new.name,
                    "remove the experimental one",
                )
            }),
            // etcd searches the text, so LeaseCheckpointPersist counts for LeaseCheckpoint too.
            Successor::Gate(gate) => settings.text("feature-gates")?.contains(gate).then(|| {
                together(
                    settings,
                    old.flag.name,
                    "feature-gates",
                    format!("remove it, and set the gate {gate} instead"),
                )
            }),
        })
}

/// The pair for outgoing calls is looked at only where it would be used.
fn halves(settings: &Settings) -> impl Iterator<Item = Finding> {
    let is_used = |side: &Side| match side {
        Side::Client => settings.serves_tls(Side::Client) == Some(true),
        Side::Peer => settings.has(side.flags().certificate),
    };
    let tls = Side::BOTH.into_iter().filter(is_used).map(Side::flags);
    let pairs = tls.map(|flags| {
        (
            &member::TLS_INCOMPLETE,
            flags.caller_certificate,
            flags.caller_key,
        )
    });
    pairs
        .chain([(
            &member::VALUE_INVALID,
            "discovery-endpoints",
            "discovery-token",
        )])
        .flat_map(|(code, one, other)| [(code, one, other), (code, other, one)])
        .filter(|(_, given, missing)| settings.has(given) && settings.lacks(missing))
        .map(|(code, given, missing)| {
            refuse(
                code,
                settings,
                given,
                &format!("is set without {}", settings.spell(missing)),
                "set both, or neither",
            )
        })
}

fn tls(settings: &Settings) -> Option<Finding> {
    let is_only_1_3 = settings.text("tls-min-version")? == "TLS1.3";
    if is_only_1_3 && settings.text("tls-max-version")? == "TLS1.2" {
        let predicate = format!("is above {}", settings.spell("tls-max-version"));
        return Some(conflict(
            settings,
            "tls-min-version",
            &predicate,
            "lower it, or remove the maximum",
        ));
    }
    let suites = settings
        .items("cipher-suites")
        .filter(|suites| !suites.is_empty())?;
    if is_only_1_3 {
        return Some(together(
            settings,
            "cipher-suites",
            "tls-min-version",
            "remove it: TLS 1.3 has its own suites",
        ));
    }
    let serves_https = if settings.has("listen-client-http-urls") {
        settings
            .urls("listen-client-http-urls")?
            .iter()
            .any(|url| url.scheme == Scheme::Https)
    } else {
        settings.serves_tls(Side::Client)?
    };
    // A name that Go does not know stops etcd earlier, and has its own finding.
    let lacks_http2 = suites
        .iter()
        .all(|suite| is_cipher_suite(suite) && !HTTP2_SUITES.contains(&suite.as_str()));
    (serves_https && lacks_http2).then(|| {
        conflict(
            settings,
            "cipher-suites",
            "lacks the suite that HTTP/2 requires",
            format!("add {}", HTTP2_SUITES.join(" or ")),
        )
    })
}

fn logs(settings: &Settings) -> Option<Finding> {
    let mut outputs = settings.items("log-outputs")?;
    outputs.sort();
    outputs.dedup();
    let has_old_logger = settings.release <= EtcdRelease::V3_4 && settings.text("logger")? != "zap";
    let stands_alone = |output: &String| {
        has_old_logger || ["default", "systemd/journal"].contains(&output.as_str())
    };
    if outputs.len() > 1 && outputs.iter().any(stands_alone) {
        let fix =
            "keep one; several need the zap logger, and may not include default or systemd/journal";
        return Some(conflict(
            settings,
            "log-outputs",
            "has an output that cannot be combined with others",
            fix,
        ));
    }
    let files = outputs
        .iter()
        .filter(|output| !["default", "stderr", "stdout"].contains(&output.as_str()))
        .count();
    (settings.is_on("enable-log-rotation")? && (files > 1 || (files == 0 && outputs.len() < 2)))
        .then(|| {
            let predicate = format!(
                "needs exactly one file in {}",
                settings.spell("log-outputs")
            );
            conflict(
                settings,
                "enable-log-rotation",
                &predicate,
                "name one log file there, or turn rotation off",
            )
        })
}

fn version_2(settings: &Settings) -> Option<Finding> {
    let is_retired = !["", "not-yet"].contains(&&*settings.text("v2-deprecation")?);
    (is_retired && settings.is_on("enable-v2")?).then(|| {
        together(
            settings,
            "enable-v2",
            "v2-deprecation",
            "keep one of the two",
        )
    })
}

fn lease_checkpoints(settings: &Settings) -> Option<Finding> {
    let gates = settings.text("feature-gates")?;
    let gates = parse_gates(&gates).ok()?;
    let by_gate = |gate| {
        gates
            .iter()
            .rfind(|(name, _)| *name == gate)
            .map(|(_, is_on)| *is_on)
    };
    let is_on = |flag, gate| {
        by_gate(gate)
            .or_else(|| settings.get(flag).and(settings.is_on(flag)))
            .or(by_gate("AllAlpha"))
    };
    let persist = "experimental-enable-lease-checkpoint-persist";
    let checkpoint = "experimental-enable-lease-checkpoint";
    let is_open = settings
        .get(checkpoint)
        .is_some_and(|setting| !setting.is_known);
    (is_on(persist, "LeaseCheckpointPersist")?
        && !is_open
        && is_on(checkpoint, "LeaseCheckpoint") != Some(true))
    .then(|| {
        let (flag, fix) = if settings.has(persist) {
            (persist, format!("set {} too", settings.spell(checkpoint)))
        } else {
            ("feature-gates", "add LeaseCheckpoint=true".to_owned())
        };
        conflict(
            settings,
            flag,
            "persists lease checkpoints, which are off",
            fix,
        )
    })
}
