//! The settings that make etcd exit at its start.

use std::collections::{BTreeSet, HashSet};

use member_config::{
    EtcdRelease, Peer, Setting, Settings, Side, ValueKind, cipher_suites, is_cipher_suite, jwt_key_files, jwt_option,
    parse_bool, parse_cluster, parse_gates, parse_number, parse_urls, shown,
};
use net::{Endpoint, Scheme, UrlHost};
use report::codes::member;
use report::{Code, Finding, Severity};

use super::conflicts;

const JWT_METHODS: [&str; 12] =
    ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "HS256", "HS384", "HS512"];
const LONGEST_ELECTION_MS: i128 = 50_000;

pub fn refusals(settings: &Settings, has_data: bool) -> Vec<Finding> {
    let known = settings.given().filter(|setting| setting.is_known);
    let judge = |setting: &Setting| {
        let finding = invalid(setting, settings)?;
        let is_unread = has_data && setting.flag.kind == ValueKind::Cluster;
        let message = finding.message.replacen("refuses to start", "would refuse to start without its data", 1);
        Some(if is_unread { Finding { message, severity: Severity::Warning, ..finding } } else { finding })
    };
    let mut findings: Vec<_> = known.filter_map(judge).collect();
    findings.extend(timing(settings));
    findings.extend(listeners(settings));
    findings.extend(Side::BOTH.into_iter().filter_map(|side| missing_pair(settings, side)));
    findings.extend(further_listeners(settings));
    findings.extend(conflicts::judge(settings));
    findings.extend(switched_on(settings, has_data));
    findings.extend(unadvertised(settings));
    findings.extend(initial_cluster(settings, has_data));
    findings
}

pub(super) fn refuse(
    code: &'static Code,
    settings: &Settings,
    flag: &str,
    predicate: &str,
    fix: impl Into<String>,
) -> Finding {
    code.finding(format!("etcd refuses to start: {} {predicate}", settings.spell(flag)), fix).at(settings.place(flag))
}

pub fn invalid(setting: &Setting, settings: &Settings) -> Option<Finding> {
    let (flag, text) = (setting.flag.name, setting.text.as_str());
    let choice = |choices: &[&str], text: &str| {
        (!text.is_empty() && !choices.contains(&text)).then(|| format!("one of {}", choices.join(", ")))
    };
    let bad_url = match setting.flag.kind {
        ValueKind::Urls => parse_urls(text).err(),
        ValueKind::Cluster => parse_cluster(text).err(),
        _ => None,
    };
    if let Some(url) = bad_url {
        let form = if setting.flag.kind == ValueKind::Cluster { "NAME=https://HOST:PORT" } else { "https://HOST:PORT" };
        let predicate = format!("holds {:?}, which {}", shown(&url.text), url.problem);
        let finding = refuse(
            &member::VALUE_INVALID,
            settings,
            flag,
            &predicate,
            format!("write {form}, with commas between several"),
        );
        return Some(finding.at(&setting.location.narrow(&url.text)));
    }
    let release = settings.release;
    let wanted = match (setting.flag.kind, flag) {
        (_, "cipher-suites") => return unknown_suite(setting, settings),
        (_, "feature-gates") => return unknown_gate(setting, settings),
        (_, "auto-compaction-mode") if text.is_empty() && release >= EtcdRelease::V3_6 => {
            Some("periodic or revision".to_owned())
        }
        (ValueKind::Bool, _) => parse_bool(text).is_none().then(|| "true or false".to_owned()),
        (ValueKind::Number, _) => match parse_number(text) {
            None => Some("a whole number with no unit".to_owned()),
            Some(number) => {
                (number < 0 && !setting.flag.may_be_negative()).then(|| "a number that is not negative".to_owned())
            }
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
                    && url.split_once("://").is_none_or(|(_, rest)| rest.contains('/') || !rest.contains(':'))
            };
            text.split(',')
                .map(str::trim)
                .any(is_path)
                .then(|| "a socket as unix://NAME:NUMBER; a path needs etcd 3.5".to_owned())
        }
        (_, "auto-compaction-retention") => {
            let is_valid = text.is_empty() || text.parse::<u64>().is_ok() || text::parse_go_duration(text).is_some();
            (!is_valid).then(|| "a whole number, or a duration such as 24h".to_owned())
        }
        (_, "logger") if release > EtcdRelease::V3_4 => choice(&["zap"], text),
        (_, "log-level") if release >= EtcdRelease::V3_7 && text.eq_ignore_ascii_case("warning") => None,
        (_, "log-level") => {
            let level = if release > EtcdRelease::V3_4 { text.to_ascii_lowercase() } else { text.to_owned() };
            choice(&["debug", "info", "warn", "error", "dpanic", "panic", "fatal"], &level)
        }
        (_, "v2-deprecation") if text == "not-yet" && release <= EtcdRelease::V3_5 => None,
        (_, "v2-deprecation") => choice(&["write-only", "write-only-skip-check", "write-only-drop-data", "gone"], text),
        (_, "auth-token") if text.split(',').next() == Some("jwt") => jwt_lack(text).map(str::to_owned),
        (_, "auth-token") => {
            let mut parts = text.split(',');
            let is_kind = parts.next().is_some_and(|kind| ["", "simple", "jwt"].contains(&kind));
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
    let method = jwt_option(token, "sign-method").filter(|method| JWT_METHODS.contains(method) || *method == "EdDSA");
    let needs_secret = method.is_some_and(|method| method.starts_with("HS"));
    match () {
        () if token.split(',').skip(1).any(|option| option.matches('=').count() != 1) => {
            Some("jwt followed by ,KEY=VALUE for each option")
        }
        () if method.is_none() => Some("a sign-method too, such as ,sign-method=RS256"),
        () if jwt_key_files(token).next().is_none() || (needs_secret && jwt_option(token, "priv-key").is_none()) => {
            Some("a key too, as ,priv-key=FILE")
        }
        () if jwt_option(token, "ttl").is_some_and(|ttl| text::parse_go_duration(ttl).is_none()) => {
            Some("a ttl such as 5m")
        }
        () => None,
    }
}

/// Values that etcd looks at only when another setting asks for them.
fn switched_on(settings: &Settings, has_data: bool) -> Vec<Finding> {
    let is_on = |flag: &str| settings.has(flag) && settings.is_on(flag) == Some(true);
    let number = |flag: &str| settings.get(flag).and(settings.number(flag));
    let mut faults = Vec::new();
    let rotation =
        settings.get("log-rotation-config-json").filter(|json| json.is_known && is_on("enable-log-rotation"));
    if rotation.is_some_and(|json| serde_json::from_str::<serde_json::Map<_, _>>(&json.text).is_err()) {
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
    let signs_itself =
        Side::BOTH.map(Side::flags).iter().any(|flags| is_on(flags.auto_tls) && settings.lacks(flags.certificate));
    if signs_itself && number("self-signed-cert-validity") == Some(0) {
        faults.push(("self-signed-cert-validity".to_owned(), "is 0", "write a number of years from 1 up"));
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
        .map(|(flag, predicate, fix)| refuse(&member::VALUE_INVALID, settings, &flag, predicate, fix))
        .collect()
}

fn unknown_suite(setting: &Setting, settings: &Settings) -> Option<Finding> {
    let unknown = setting.text.split(',').find(|suite| !is_cipher_suite(suite))?;
    // OpenSSL's name for a suite has the same letters and digits, less TLS and WITH.
    let letters =
        |name: &str| name.to_ascii_uppercase().replace("TLS_", "").replace("WITH", "").replace(['_', '-', ' '], "");
    let fix = match cipher_suites().find(|suite| letters(suite) == letters(unknown)) {
        Some(meant) => format!("write {meant}, and Go's names for any others"),
        None => "write Go's names, such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, with commas between them".to_owned(),
    };
    let predicate = format!("holds {:?}, which is not Go's name for a cipher suite", shown(unknown));
    Some(refuse(&member::VALUE_INVALID, settings, setting.flag.name, &predicate, fix))
}

fn unknown_gate(setting: &Setting, settings: &Settings) -> Option<Finding> {
    let (release, flag) = (settings.release, setting.flag.name);
    let gates = match parse_gates(&setting.text) {
        Ok(gates) => gates,
        Err(item) => {
            let predicate = format!("holds {:?}", shown(item));
            return Some(refuse(&member::VALUE_INVALID, settings, flag, &predicate, "write GATE=true or GATE=false"));
        }
    };
    let (unknown, _) = gates.into_iter().find(|(name, _)| release.gates().all(|gate| gate != *name))?;
    let fix = match text::closest(unknown, release.gates()) {
        Some(meant) => format!("write {meant}"),
        None => "remove it; etcd --help lists the gates".to_owned(),
    };
    let predicate = format!("holds {:?}, which is no gate of etcd {}", shown(unknown), release.nearest_known());
    let mut finding = refuse(&member::VALUE_INVALID, settings, flag, &predicate, fix);
    if release.is_newer_than_known() {
        finding.message.insert_str(0, &format!("unless the gate is new in {release}, "));
        finding.severity = Severity::Warning;
    }
    Some(finding)
}

fn timing(settings: &Settings) -> Option<Finding> {
    let (heartbeat, election) = (settings.number("heartbeat-interval")?, settings.number("election-timeout")?);
    let (flag, predicate) = match () {
        () if heartbeat <= 0 => ("heartbeat-interval", "is not above zero".to_owned()),
        () if election > LONGEST_ELECTION_MS => ("election-timeout", format!("is over {LONGEST_ELECTION_MS} ms")),
        () if election >= 5 * heartbeat => return None,
        () if settings.has("election-timeout") => {
            ("election-timeout", format!("is {election} ms, less than five heartbeats of {heartbeat} ms"))
        }
        () => (
            "heartbeat-interval",
            format!("is {heartbeat} ms, more than a fifth of the election timeout of {election} ms"),
        ),
    };
    let fix = format!(
        "make {} ten times {}, as in 1000 and 100",
        settings.spell("election-timeout"),
        settings.spell("heartbeat-interval")
    );
    Some(refuse(&member::VALUE_INVALID, settings, flag, &predicate, fix))
}

fn listeners(settings: &Settings) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut ports = ListenPorts::default();
    let shares_ports = settings.is_on("socket-reuse-port") != Some(false) && settings.has("socket-reuse-port");
    let mut own = HashSet::new();
    for (flag, url) in settings.listeners() {
        let place = settings.place(flag).narrow(&url.to_string());
        if matches!(&url.host, UrlHost::Name(name) if name != "localhost") && settings.release >= EtcdRelease::V3_2 {
            let predicate = format!("has the name {}, and etcd listens only on addresses", url.host);
            findings.push(
                refuse(&member::VALUE_INVALID, settings, flag, &predicate, "write the host's address, or 0.0.0.0")
                    .at(&place),
            );
            continue;
        }
        // The client port serves http and https on one address.
        let key = if flag == "listen-client-urls" { url.authority() } else { url.to_string() };
        if let Some(other) =
            own.insert((flag, key)).then(|| ports.claim(&url, flag)).flatten().filter(|_| !shares_ports)
        {
            let predicate = format!("has {url}, and {} already takes that port", settings.spell(other));
            let fix = "give each listener its own port, and list no address next to 0.0.0.0";
            findings.push(refuse(&member::PORT_CONFLICT, settings, flag, &predicate, fix).at(&place));
        }
    }
    findings
}

/// Who listens where on one host.
pub struct ListenPorts<T> {
    by_address: std::collections::HashMap<(Option<String>, u16), T>,
    by_port: std::collections::HashMap<u16, T>,
}

impl<T> Default for ListenPorts<T> {
    fn default() -> Self {
        Self { by_address: Default::default(), by_port: Default::default() }
    }
}

impl<T: Copy> ListenPorts<T> {
    /// Returns the earlier owner, if there is one.
    pub fn claim(&mut self, url: &Endpoint, owner: T) -> Option<T> {
        let port = url.dial_port();
        let address = (!url.host.is_unspecified()).then(|| url.host.to_string().replace("localhost", "127.0.0.1"));
        let earlier = match &address {
            None => self.by_port.get(&port),
            Some(_) => self.by_address.get(&(address.clone(), port)).or_else(|| self.by_address.get(&(None, port))),
        }
        .copied();
        self.by_address.entry((address, port)).or_insert(owner);
        self.by_port.entry(port).or_insert(owner);
        earlier
    }
}

fn missing_pair(settings: &Settings, side: Side) -> Option<Finding> {
    let flags = side.flags();
    let missing: Vec<_> = [flags.certificate, flags.key].into_iter().filter(|flag| settings.lacks(flag)).collect();
    let is_automatic = missing.len() == 2 && settings.is_on(flags.auto_tls) != Some(false);
    (settings.serves_tls(side)? && !missing.is_empty() && !is_automatic).then(|| {
        let missing = missing.iter().map(|flag| settings.spell(flag)).collect::<Vec<_>>().join(" and ");
        let predicate = format!("has an https URL, without {missing}");
        refuse(&member::TLS_INCOMPLETE, settings, flags.listen, &predicate, format!("set {missing}"))
    })
}

/// These serve with the client port's certificate.
fn further_listeners(settings: &Settings) -> Option<Finding> {
    let flags = Side::Client.flags();
    let is_further = |flag: &str| Side::BOTH.iter().all(|side| side.flags().listen != flag);
    let (flag, _) = settings.listeners().find(|(flag, url)| is_further(flag) && url.scheme == Scheme::Https)?;
    (settings.lacks(flags.certificate) && !settings.is_on(flags.auto_tls)? && !settings.serves_tls(Side::Client)?).then(
        || {
            let pair = format!("{} and {}", settings.spell(flags.certificate), settings.spell(flags.key));
            refuse(
                &member::TLS_INCOMPLETE,
                settings,
                flag,
                &format!("has an https URL, without {pair}"),
                format!("write http, or set {pair}"),
            )
        },
    )
}

fn unadvertised(settings: &Settings) -> Option<Finding> {
    let (listen, advertise) = (Side::Client.flags().listen, Side::Client.flags().advertise);
    (settings.lacks(advertise) && settings.has(listen) && !settings.has("proxy")).then(|| {
        let name = settings.spell(advertise);
        let fix = format!("set {name} to the URL that clients reach this member at");
        refuse(&member::ADVERTISE, settings, listen, &format!("is set without {name}"), fix)
    })
}

fn initial_cluster(settings: &Settings, has_data: bool) -> Option<Finding> {
    let (name, peers) = (settings.name()?, settings.initial_cluster()?);
    let fault = |predicate: String, fix: String| {
        let (effect, severity) = if has_data {
            ("would refuse to start without its data", Severity::Warning)
        } else {
            ("refuses to start", Severity::Error)
        };
        let message = format!("etcd {effect}: {} {predicate}", settings.spell("initial-cluster"));
        Some(
            member::INITIAL_CLUSTER.finding(message, fix).at(settings.place("initial-cluster")).with_severity(severity),
        )
    };
    let mut seen = HashSet::new();
    if let Some(url) = peers.iter().flat_map(|peer| &peer.urls).find(|url| !seen.insert(*url)) {
        return fault(format!("has {url} twice"), "give each member its own peer URL".to_owned());
    }
    let advertised = settings.advertise(Side::Peer);
    let Some(own) = peers.iter().find(|peer| peer.name == name) else {
        let by_url = |peer: &&Peer| advertised.iter().flatten().any(|url| peer.urls.contains(url));
        let fix = match peers.iter().find(by_url) {
            Some(peer) => format!(
                "set {} to {}, which the list has for this member's URL",
                settings.spell("name"),
                shown(&peer.name)
            ),
            None => format!("add {}=URL to the list, or correct {}", shown(&name), settings.spell("name")),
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
        urls.iter().map(|url| (url.scheme, url.port, with_host.then(|| url.host.clone()))).collect()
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
    let mut finding = fault(predicate, "write the same URLs in both".to_owned())?;
    if settings.joins() && !has_data {
        // A member that joins goes by the list alone.
        finding.message = finding.message.replacen("etcd refuses to start", "the cluster will call the listed URL", 1);
        finding.severity = Severity::Warning;
    } else if has_names && shape(&own.urls, false) == shape(&advertised, false) {
        finding.message.insert_str(0, "unless both resolve to one address, ");
        finding.severity = Severity::Warning;
    }
    Some(finding)
}
