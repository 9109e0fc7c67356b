//! The single values that etcd refuses.

use member_config::{
    EtcdRelease, Setting, Settings, ValueKind, cipher_suites, is_cipher_suite, jwt_key_files,
    jwt_option, parse_bool, parse_cluster, parse_gates, parse_number, parse_urls, shown,
};
use report::codes::member;
use report::{Finding, Severity};

use super::refusal;
use crate::members::refusal::refuse;

const JWT_METHODS: [&str; 12] = [
    "RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "HS256",
    "HS384", "HS512",
];

pub fn invalid(setting: &Setting, settings: &Settings, has_data: bool) -> Option<Finding> {
    let flag = setting.flag.name;
    let text = setting.text.as_str();
    let choice = |choices: &[&str], text: &str| {
        (!text.is_empty() && !choices.contains(&text))
            .then(|| format!("one of {}", choices.join(", ")))
    };
    let bad_url = match setting.flag.kind {
        ValueKind::Urls => parse_urls(text).err(),
        ValueKind::Cluster => parse_cluster(text).err(),
        _ => None,
    };
    if let Some(url) = bad_url {
        let form = if setting.flag.kind == ValueKind::Cluster {
            "NAME=https://HOST:PORT"
        } else {
            "https://HOST:PORT"
        };
        let predicate = format!("holds {:?}, which {}", shown(&url.text), url.problem);
        // A member with data does not read its list of peers.
        let (consequence, severity) = if has_data && setting.flag.kind == ValueKind::Cluster {
            (
                "etcd would refuse to start without its data",
                Severity::Warning,
            )
        } else {
            (refusal::REFUSES, Severity::Error)
        };
        let message = refusal::message(consequence, settings, flag, &predicate);
        let finding = member::VALUE_INVALID
            .finding(
                message,
                format!("write {form}, with commas between several"),
            )
            .with_severity(severity);
        return Some(finding.at(&setting.location.narrow(&url.text)));
    }
    let release = settings.release;
    let wanted = match (setting.flag.kind, flag) {
        (_, "cipher-suites") => return unknown_suite(setting, settings),
        (_, "feature-gates") => return unknown_gate(setting, settings),
        (_, "auto-compaction-mode") if text.is_empty() && release >= EtcdRelease::V3_6 => {
            Some("periodic or revision".to_owned())
        }
        (ValueKind::Bool, _) => parse_bool(text)
            .is_none()
            .then(|| "true or false".to_owned()),
        (ValueKind::Number, _) => match parse_number(text) {
            None => Some("a whole number with no unit".to_owned()),
            Some(number) => (number < 0 && !setting.flag.may_be_negative())
                .then(|| "a number that is not negative".to_owned()),
        },
        (ValueKind::Duration, _) => match text::parse_go_duration(text) {
            None => Some("a duration such as 5s".to_owned()),
            Some(period) => (flag.ends_with("compact-hash-check-time") && !period.is_positive())
                .then(|| "a duration above zero".to_owned()),
        },
        (ValueKind::Choice(choices), _) => choice(choices, text),
        (ValueKind::Urls, _) if release <= EtcdRelease::V3_4 => {
            let is_path = |url: &str| {
                url.starts_with("unix")
                    && url
                        .split_once("://")
                        .is_none_or(|(_, rest)| rest.contains('/') || !rest.contains(':'))
            };
            text.split(',')
                .map(str::trim)
                .any(is_path)
                .then(|| "a socket as unix://NAME:NUMBER; a path needs etcd 3.5".to_owned())
        }
        (_, "auto-compaction-retention") => {
            let is_valid = text.is_empty()
                || text.parse::<u64>().is_ok()
                || text::parse_go_duration(text).is_some();
            (!is_valid).then(|| "a whole number, or a duration such as 24h".to_owned())
        }
        (_, "logger") if release > EtcdRelease::V3_4 => choice(&["zap"], text),
        (_, "log-level")
            if release >= EtcdRelease::V3_7 && text.eq_ignore_ascii_case("warning") =>
        {
            None
        }
        (_, "log-level") => {
            let level = if release > EtcdRelease::V3_4 {
                text.to_ascii_lowercase()
            } else {
                text.to_owned()
            };
            choice(
                &["debug", "info", "warn", "error", "dpanic", "panic", "fatal"],
                &level,
            )
        }
        (_, "v2-deprecation") if text == "not-yet" && release <= EtcdRelease::V3_5 => None,
        (_, "v2-deprecation") => choice(
            &[
                "write-only",
                "write-only-skip-check",
                "write-only-drop-data",
                "gone",
            ],
            text,
        ),
        (_, "auth-token") if text.split(',').next() == Some("jwt") => {
            jwt_lack(text).map(str::to_owned)
        }
        (_, "auth-token") => {
            let mut parts = text.split(',');
            let is_kind = parts
                .next()
                .is_some_and(|kind| ["", "simple", "jwt"].contains(&kind));
            (!is_kind || parts.any(|option| option.matches('=').count() != 1))
                .then(|| "simple, or jwt followed by ,KEY=VALUE for each option".to_owned())
        }
        (_, "cors") => (text != "*" && (text.is_empty() || parse_urls(text).is_err()))
            .then(|| "* alone, or URLs such as https://HOST:PORT".to_owned()),
        _ => None,
    }?;
    Some(refuse(
        &member::VALUE_INVALID,
        settings,
        flag,
        &format!("is {:?}", setting.shown()),
        format!("write {wanted}"),
    ))
}

fn jwt_lack(token: &str) -> Option<&'static str> {
    let method = jwt_option(token, "sign-method")
        .filter(|method| JWT_METHODS.contains(method) || *method == "EdDSA");
    let needs_secret = method.is_some_and(|method| method.starts_with("HS"));
    if token
        .split(',')
        .skip(1)
        .any(|option| option.matches('=').count() != 1)
    {
        Some("jwt followed by ,KEY=VALUE for each option")
    } else if method.is_none() {
        Some("a sign-method too, such as ,sign-method=RS256")
    } else if jwt_key_files(token).next().is_none()
        || (needs_secret && jwt_option(token, "priv-key").is_none())
    {
        Some("a key too, as ,priv-key=FILE")
    } else if jwt_option(token, "ttl").is_some_and(|ttl| text::parse_go_duration(ttl).is_none()) {
        Some("a ttl such as 5m")
    } else {
        None
    }
}

fn unknown_suite(setting: &Setting, settings: &Settings) -> Option<Finding> {
    let unknown = setting
        .text
        .split(',')
        .find(|suite| !is_cipher_suite(suite))?;
    // OpenSSL's name for a suite has the same letters and digits, less TLS and WITH.
    let letters = |name: &str| {
        name.to_ascii_uppercase()
            .replace("TLS_", "")
            .replace("WITH", "")
            .replace(['_', '-', ' '], "")
    };
    let fix = match cipher_suites().find(|suite| letters(suite) == letters(unknown)) {
        Some(meant) => format!("write {meant}, and Go's names for any others"),
        None => "write Go's names, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, with commas \
                 between them"
            .to_owned(),
    };
    let predicate = format!(
        "holds {:?}, which is not Go's name for a cipher suite",
        shown(unknown)
    );
    Some(refuse(
        &member::VALUE_INVALID,
        settings,
        setting.flag.name,
        &predicate,
        fix,
    ))
}

fn unknown_gate(setting: &Setting, settings: &Settings) -> Option<Finding> {
    let release = settings.release;
    let flag = setting.flag.name;
    let gates = match parse_gates(&setting.text) {
        Ok(gates) => gates,
        Err(item) => {
            let predicate = format!("holds {:?}", shown(item));
            return Some(refuse(
                &member::VALUE_INVALID,
                settings,
                flag,
                &predicate,
                "write GATE=true or GATE=false",
            ));
        }
    };
    let (unknown, _) = gates
        .into_iter()
        .find(|(name, _)| release.gates().all(|gate| gate != *name))?;
    let fix = match text::closest(unknown, release.gates()) {
        Some(meant) => format!("write {meant}"),
        None => "remove it; etcd --help lists the gates".to_owned(),
    };
    let predicate = format!(
        "holds {:?}, which is not a feature gate of etcd {}",
        shown(unknown),
        release.nearest_known()
    );
    let mut finding = refuse(&member::VALUE_INVALID, settings, flag, &predicate, fix);
    if release.is_newer_than_known() {
        finding
            .message
            .insert_str(0, &format!("unless the gate is new in {release}, "));
        finding.severity = Severity::Warning;
    }
    Some(finding)
}
