//! Rules for the API server's flags that bear on etcd.

use std::net::IpAddr;

use kubeadm_config::kubeadm::ClusterConfig;
use kubeadm_config::pod::{ApiServerPod, Flag, FlagType, STORAGE_FLAGS, StorageFlag};
use report::codes::pod;
use report::{Finding, Findings, Severity};

pub fn check(pod: &ApiServerPod) -> Findings {
    let mut found =
        Findings::from_iter(
            pod.flags
                .iter()
                .map(|flag| match StorageFlag::named(&flag.name) {
                    _ if pod.is_filled_in_later(&flag.value.value) => None,
                    Some(known) => not_in_release(pod, flag, known)
                        .or_else(|| malformed(pod, flag, known.kind)),
                    None => unknown(pod, flag),
                }),
        );
    found.add(
        STORAGE_FLAGS
            .iter()
            .filter_map(|known| repeated(pod, known))
            .collect::<Vec<_>>(),
    );
    found.add(mixed_address_families(pod));
    found.add(left_open(pod));
    found
}

/// The API server publishes its advertise address as the endpoint of the `kubernetes` Service.
fn mixed_address_families(pod: &ApiServerPod) -> Option<Finding> {
    let advertised = pod.flag("advertise-address")?;
    let range = pod
        .flag("service-cluster-ip-range")?
        .value
        .split(',')
        .next()?;
    let is_ipv6 = advertised.value.parse::<IpAddr>().ok()?.is_ipv6();
    let publishes = pod
        .flag("endpoint-reconciler-type")
        .is_none_or(|kind| kind.value != "none");
    let message = format!(
        "the advertise address {} is not of the family of the service subnet {range}, so the API server stops",
        advertised.value
    );
    let fix = format!(
        "put an {} range first in networking.serviceSubnet, or advertise an address of the other family",
        if is_ipv6 { "IPv6" } else { "IPv4" }
    );
    (publishes && is_ipv6 != range.contains(':'))
        .then(|| pod::FLAG.finding(message, fix).at(&advertised.location))
}

/// Names the settings of a config that can stop an API server, and that only a running one shows.
pub fn not_checked(cluster: &ClusterConfig, pod: &ApiServerPod) -> Findings {
    let arguments = cluster.document.at("apiServer.extraArgs");
    let in_list = arguments
        .iter()
        .flat_map(|list| list.items())
        .filter_map(|item| item.get("name")?.text());
    let in_map = arguments
        .iter()
        .flat_map(|map| map.entries())
        .map(|entry| &*entry.key.value);
    let patched = pod
        .flags
        .iter()
        .filter(|flag| flag.value.location.file() != cluster.location.file());
    let names = in_list
        .chain(in_map)
        .chain(patched.map(|flag| flag.name.as_str()));
    let unchecked = text::distinct(names.filter(|name| StorageFlag::named(name).is_none()));
    if unchecked.is_empty() {
        return Findings::default();
    }
    let flags = text::list(unchecked.iter().map(|name| format!("--{name}")));
    Findings::skipped(
        format!("the API server's {flags}"),
        "after kubeadm has run, check asks the API server itself",
    )
}

/// Returns what may come between the API server and etcd, and is not checked.
fn left_open(pod: &ApiServerPod) -> Findings {
    let is_set = |flag| pod.flag(flag).is_some_and(|value| !value.value.is_empty());
    let checks = [
        (
            is_set("egress-selector-config-file"),
            "whether the egress selector sends etcd's traffic elsewhere",
            "etcd is called directly",
        ),
        (
            !pod.has_host_network(),
            "the way from the Pod's own network to etcd",
            "etcd is called from the host",
        ),
        (
            pod.has_host_aliases(),
            "the Pod's hostAliases",
            "etcd's names are looked up on the host",
        ),
        (
            pod.variable("SSL_CERT_DIR").is_some() && !is_set("etcd-cafile"),
            "the roots in the Pod's SSL_CERT_DIR",
            "the host's roots are used",
        ),
    ];
    checks
        .into_iter()
        .filter(|(applies, ..)| *applies)
        .map(|(_, check, reason)| Findings::skipped(check, reason))
        .collect()
}

fn unknown(pod: &ApiServerPod, flag: &Flag) -> Option<Finding> {
    let meant = text::closest(&flag.name, STORAGE_FLAGS.iter().map(|known| known.name));
    let is_plain = flag
        .name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || c == '-');
    let is_ours = meant.is_some()
        || ["etcd", "storage-"]
            .iter()
            .any(|start| flag.name.starts_with(start));
    let fix = meant.map_or("remove it".to_owned(), |meant| format!("write {meant}"));
    let name = if is_plain {
        format!("flag --{}", flag.name)
    } else {
        "such flag".to_owned()
    };
    let finding = if pod.release.is_newer_than_known() && meant.is_none() {
        let message = format!(
            "the API server has no {name} in the known releases, and stops at an unknown flag"
        );
        pod::FLAG
            .finding(message, "look for it in kube-apiserver --help")
            .with_severity(Severity::Warning)
    } else {
        pod::FLAG.finding(format!("the API server has no {name}, so it stops"), fix)
    };
    is_ours.then(|| finding.at(&flag.value.location))
}

fn not_in_release(pod: &ApiServerPod, flag: &Flag, known: &StorageFlag) -> Option<Finding> {
    let first = *known.releases.start();
    let last = *known.releases.end();
    let when = match pod.release.version.minor {
        minor if minor < first => format!("comes with 1.{first}"),
        minor if minor > last => format!("was removed after 1.{last}"),
        _ => return None,
    };
    let successor = flag.name.strip_prefix("experimental-");
    let message = format!(
        "--{} {when}, so the API server of {} stops",
        flag.name, pod.release
    );
    let finding = pod::FLAG.finding(
        message,
        successor.map_or("remove it".to_owned(), |name| format!("write {name}")),
    );
    let severity = if pod.release.is_stated {
        Severity::Error
    } else {
        Severity::Warning
    };
    Some(finding.at(&flag.value.location).with_severity(severity))
}

fn malformed(pod: &ApiServerPod, flag: &Flag, kind: FlagType) -> Option<Finding> {
    const BOOLEANS: [&str; 12] = [
        "1", "t", "T", "true", "True", "TRUE", "0", "f", "F", "false", "False", "FALSE",
    ];
    let value = flag.value.value.as_str();
    let duration = || text::parse_go_duration(value);
    let is_cache_size = |item: &str| {
        item.split_once('#')
            .is_some_and(|(name, size)| !name.is_empty() && size.parse::<u32>().is_ok())
    };
    let (problem, fix) = match kind {
        FlagType::Bool if !BOOLEANS.contains(&value) => {
            ("is no boolean", "write true or false".to_owned())
        }
        FlagType::Integer if !is_go_integer(value) => {
            ("is not a whole number", "write digits alone".to_owned())
        }
        FlagType::Duration | FlagType::Timeout if duration().is_none() => (
            "is no Go duration",
            "write a number with h, m or s, such as 5m".to_owned(),
        ),
        FlagType::Timeout
            if duration().is_some_and(|time| !time.is_zero() && time.as_micros() < 50) =>
        {
            ("is shorter than any request", "write 2s".to_owned())
        }
        FlagType::Choice(choices) if !value.is_empty() && !choices.contains(&value) => {
            let is_in_force = pod.flag(&flag.name).is_some_and(|last| last.value == value);
            let was_allowed = value == "etcd2" && !pod.release.is_at_least(13);
            (is_in_force && !was_allowed).then_some(())?;
            (
                "is not one of its values",
                format!("write {}", choices.join(" or ")),
            )
        }
        FlagType::List
            if flag.name == "watch-cache-sizes"
                && !value.is_empty()
                && !value.split(',').all(is_cache_size) =>
        {
            let is_off = |on: &str| BOOLEANS[6..].contains(&on);
            pod.flag("watch-cache")
                .is_none_or(|on| !is_off(&on.value))
                .then_some(())?;
            (
                "is not a list of RESOURCE#SIZE",
                "write it as in pods#1000,deployments.apps#0".to_owned(),
            )
        }
        _ => return None,
    };
    Some(
        pod::FLAG
            .finding(
                format!(
                    "--{} {problem}, so the API server does not start",
                    flag.name
                ),
                fix,
            )
            .at(&flag.value.location),
    )
}

fn is_go_integer(text: &str) -> bool {
    let digits = text
        .strip_prefix(['-', '+'])
        .unwrap_or(text)
        .replace('_', "");
    let bases = [("0x", 16), ("0b", 2), ("0o", 8), ("", 10)];
    bases.iter().any(|(start, base)| {
        digits
            .strip_prefix(start)
            .is_some_and(|rest| i64::from_str_radix(rest, *base).is_ok())
    })
}

fn repeated(pod: &ApiServerPod, known: &StorageFlag) -> Option<Finding> {
    if known.kind == FlagType::List {
        return None;
    }
    let last = pod.flag(known.name)?;
    let message = format!(
        "--{} has several values, and the API server takes this one",
        known.name
    );
    let differs = pod
        .values(known.name)
        .any(|other| other.value != last.value);
    differs.then(|| {
        pod::FLAG_REPEATED
            .finding(message, "keep one")
            .at(&last.location)
    })
}
