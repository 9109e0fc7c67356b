//! The etcd clusters that the Pod's flags name.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use etcd_client::CLIENT_PORT;
use net::{EndpointError, Scheme};
use report::codes::{config, general, pod};
use report::{Finding, Findings, Located, Location, Severity};

use super::container::LONGEST_WORD;
use super::flags::split;
use super::{ApiServerPod, generated};
use crate::kubeadm::{
    ClusterConfig, Etcd, External, FileSetting, malformed_endpoint, parse_endpoint,
};
use crate::pod::Override;

pub(super) fn read(pod: &mut ApiServerPod, cluster: Option<&ClusterConfig>) {
    if cluster.is_some_and(|cluster| matches!(cluster.etcd, Etcd::Unclear)) {
        return;
    }
    let mut found = Findings::default();
    let stated = cluster.and_then(ClusterConfig::external);
    let of_section = cluster.map_or_else(Vec::new, generated::etcd_arguments);
    let is_kept = |name: &str| {
        let written = of_section
            .iter()
            .filter(|(own, _)| *own == name)
            .map(|(_, value)| &value.value);
        cluster.is_some() && pod.values(name).map(|value| &value.value).eq(written)
    };
    let changed: Vec<_> = FileSetting::ALL
        .map(FileSetting::flag)
        .into_iter()
        .chain(["etcd-servers"])
        .filter(|name| !is_kept(name))
        .collect();
    if let Some(stated) = stated {
        found.add(
            changed
                .iter()
                .map(|name| overridden(pod, name, stated))
                .collect::<Vec<_>>(),
        );
    }
    let mut etcd = stated
        .cloned()
        .unwrap_or_else(|| External::empty(&pod.location));
    for setting in FileSetting::ALL {
        etcd.set_file(
            setting,
            pod.flag(setting.flag())
                .filter(|path| !path.value.is_empty())
                .map(|path| path.clone().map(PathBuf::from)),
        );
    }
    if changed.iter().any(|name| *name != "etcd-servers") {
        let half = half_pair(&etcd);
        etcd.is_set_by_flags = true;
        etcd.files_are_valid = half.is_none();
        found.add(half);
    }
    let has_moved = changed.contains(&"etcd-servers");
    if stated.is_none() || has_moved {
        let place = pod
            .flag("etcd-servers")
            .map_or(&pod.location, |flag| &flag.location);
        let urls = list_items(pod, "etcd-servers", &mut found);
        etcd = with_servers(&etcd, urls, place, &mut found);
        // kubeadm's preflight still asks those of the section.
        etcd.http_endpoints =
            stated.map_or_else(Vec::new, |stated| stated.asked_by_preflight().to_vec());
    }
    found.add(mixed_schemes(&etcd));
    pod.overrides = overrides(pod, &etcd, &mut found);
    pod.etcd = (stated.is_some() || has_moved).then_some(etcd);
    pod.faults.add(found);
}

fn overridden(pod: &ApiServerPod, name: &str, stated: &External) -> Finding {
    let (message, fix, place) = match pod.flag(name) {
        Some(value) => (
            format!(
                "the API server's flag {name} overrides etcd.external, which kubeadm's preflight \
                 and joins still follow"
            ),
            "put the value into etcd.external, and remove the flag",
            &value.location,
        ),
        None => (
            format!("a patch takes the flag {name} away from the API server"),
            "a patch that sets command replaces every flag; add flags with extraArgs, or with a \
             +json patch",
            pod.container
                .get("command")
                .map_or(&stated.location, |command| &command.location),
        ),
    };
    config::ETCD_OVERRIDE.finding(message, fix).at(place)
}

fn half_pair(etcd: &External) -> Option<Finding> {
    let (given, lacking) =
        match [FileSetting::Certificate, FileSetting::Key].map(|setting| etcd.file(setting)) {
            [Some(certificate), None] => (certificate, FileSetting::Key),
            [None, Some(key)] => (key, FileSetting::Certificate),
            _ => return None,
        };
    let message = format!(
        "--{} is empty or missing, and the API server needs both the certificate and the key",
        lacking.flag()
    );
    Some(
        pod::FLAG
            .finding(message, "set both etcd-certfile and etcd-keyfile")
            .at(&given.location),
    )
}

/// Returns the items of every repeat of a flag. Returns None if the kubelet fills one in.
fn list_items(
    pod: &ApiServerPod,
    name: &str,
    found: &mut Findings,
) -> Option<Vec<Located<String>>> {
    if pod
        .values(name)
        .any(|value| pod.is_filled_in_later(&value.value))
    {
        found.add(Findings::skipped(
            format!("--{name}"),
            "the kubelet fills in a part of it",
        ));
        return None;
    }
    if pod
        .values(name)
        .map(|value| value.value.len())
        .sum::<usize>()
        > LONGEST_WORD
    {
        let message = format!(
            "--{name} is longer than {} KiB, the most that Linux allows an argument",
            LONGEST_WORD >> 10
        );
        let finding = general::INPUT_LIMIT.finding(message, "list each member once");
        found.add(finding.at(&pod.flag(name)?.location));
        return None;
    }
    // Go reads the list as a line of CSV.
    let unquote = |item: String| {
        item.strip_prefix('"')
            .and_then(|rest| rest.strip_suffix('"'))
            .map_or(item.clone(), str::to_owned)
    };
    let items = pod
        .values(name)
        .filter(|value| !value.value.is_empty())
        .flat_map(|value| split(value, ','));
    let items: Vec<_> = items.map(|item| item.map(unquote)).collect();
    if let Some(item) = items.iter().find(|item| item.value.contains('"')) {
        found.add(
            pod::FLAG
                .finding(
                    format!("--{name} holds a quotation mark, so the API server stops"),
                    "remove it",
                )
                .at(&item.location),
        );
        return None;
    }
    Some(items)
}

/// The API server ignores a URL that it cannot dial, so one is an error only if no other is left.
fn with_servers(
    like: &External,
    urls: Option<Vec<Located<String>>>,
    place: &Location,
    found: &mut Findings,
) -> External {
    let mut etcd = like.with_same_files(place);
    let Some(urls) = urls else { return etcd };
    etcd.written = urls
        .into_iter()
        .filter(|url| !url.value.is_empty())
        .collect();
    let has_files = FileSetting::ALL
        .into_iter()
        .any(|setting| like.file(setting).is_some());
    let first = etcd
        .written
        .first()
        .and_then(|url| parse_endpoint(&url.value).ok());
    let usual = first.map_or(
        if has_files {
            Scheme::Https
        } else {
            Scheme::Http
        },
        |first| first.scheme,
    );
    let mut faults = Vec::new();
    let mut seen = HashSet::new();
    let mut has_socket = false;
    for Located {
        value: text,
        location,
    } in &etcd.written
    {
        let with_scheme = if text.contains("://") {
            text.clone()
        } else {
            format!("{usual}://{text}")
        };
        match parse_endpoint(&with_scheme) {
            Ok(url) if url.port.is_none() => {
                let message = format!("{url} has no port, and the API server does not assume one");
                faults.push(
                    config::ENDPOINT_PORT
                        .finding(message, format!("write {}", url.with_port(CLIENT_PORT)))
                        .at(location),
                );
            }
            Ok(url) => etcd.endpoints.extend(
                seen.insert(url.clone())
                    .then(|| Located::new(url, location)),
            ),
            Err(EndpointError::UnixSocket) => {
                has_socket = true;
                found.add(Findings::skipped(
                    format!("the etcd at {text}"),
                    "Unix sockets are not probed",
                ));
            }
            Err(error) => faults.push(malformed_endpoint(text, &error).at(location)),
        }
    }
    if etcd.written.is_empty() {
        let message = "--etcd-servers is empty or missing, so the API server stops";
        faults.push(
            pod::FLAG
                .finding(message, "list each member's client URL")
                .at(place),
        );
    }
    let severity = if etcd.endpoints.is_empty() && !has_socket {
        Severity::Error
    } else {
        Severity::Warning
    };
    found.add(
        faults
            .into_iter()
            .map(|fault| fault.with_severity(severity))
            .collect::<Vec<_>>(),
    );
    etcd
}

/// etcd's client decides on TLS once, by the first endpoint.
fn mixed_schemes(etcd: &External) -> Option<Finding> {
    let first = etcd.endpoints.first()?.value.scheme;
    let other = etcd
        .endpoints
        .iter()
        .find(|url| url.value.scheme != first)?;
    let message = format!(
        "the API server will call {} over {first}, like the first endpoint",
        other.value
    );
    let finding = pod::FLAG.finding(message, "give every endpoint the same scheme");
    Some(finding.at(&other.location).with_severity(Severity::Warning))
}

fn overrides(pod: &ApiServerPod, main: &External, found: &mut Findings) -> Vec<Override> {
    let mut by_resource = BTreeMap::new();
    for item in list_items(pod, "etcd-servers-overrides", found)
        .into_iter()
        .flatten()
    {
        let (problem, fix) = match &split(&item, '#')[..] {
            [resource, _] if resource.value.matches('/').count() != 1 => (
                "does not start with GROUP/RESOURCE",
                "write /events for a resource of the core group",
            ),
            [_, urls]
                if urls.value.split(';').any(str::is_empty)
                    && (urls.value.is_empty() || pod.release.is_at_least(34)) =>
            {
                (
                    "has an empty URL",
                    "put one ; between two URLs, and none at the end",
                )
            }
            [resource, urls] => {
                by_resource.insert(resource.value.clone(), urls.clone());
                continue;
            }
            [url] if url.value.contains("://") => (
                "is a bare URL",
                "join the URLs of one resource with ; since a comma starts the next item",
            ),
            _ => (
                "is not GROUP/RESOURCE#URL;URL",
                "write it as in /events#https://HOST:2379",
            ),
        };
        let message =
            format!("an item of --etcd-servers-overrides {problem}, so the API server stops");
        found.add(pod::FLAG.finding(message, fix).at(&item.location));
    }
    let mut by_servers = BTreeMap::<String, Override>::new();
    for (resource, urls) in by_resource {
        let read = || Override {
            resources: Vec::new(),
            etcd: with_servers(main, Some(split(&urls, ';')), &urls.location, found),
        };
        by_servers
            .entry(urls.value.clone())
            .or_insert_with(read)
            .resources
            .push(resource);
    }
    by_servers.into_values().collect()
}
