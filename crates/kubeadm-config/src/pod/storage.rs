//! The etcd clusters that the Pod's flags name.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use etcd_client::CLIENT_PORT;
use host::{Context, Depth, Host};
use net::{Endpoint, EndpointError, Scheme, UrlHost, proxy};
use report::codes::{config, general, pod};
use report::{Finding, Findings, Located, Location, Severity};

use super::container::LONGEST_WORD;
use super::flags::split;
use super::{ApiServerPod, Origin, Unseen, Variable, generated};
use crate::kubeadm::{ClusterConfig, Etcd, External, FileSetting, malformed_endpoint, parse_endpoint};

/// An etcd of `--etcd-servers-overrides`. It is called with the same files as the main one.
#[derive(Clone, Debug)]
pub struct Override {
    /// Each as `GROUP/RESOURCE`.
    pub resources: Vec<String>,
    pub etcd: External,
}

pub(super) fn read(pod: &mut ApiServerPod, cluster: Option<&ClusterConfig>) {
    if cluster.is_some_and(|cluster| matches!(cluster.etcd, Etcd::Unclear)) {
        return;
    }
    let (mut found, stated) = (Findings::default(), cluster.and_then(ClusterConfig::external));
    let of_section = cluster.map_or_else(Vec::new, generated::etcd_arguments);
    let is_kept = |name: &str| {
        let written = of_section.iter().filter(|(own, _)| *own == name).map(|(_, value)| &value.value);
        cluster.is_some() && pod.values(name).map(|value| &value.value).eq(written)
    };
    let changed: Vec<_> = FileSetting::ALL
        .map(FileSetting::flag)
        .into_iter()
        .chain(["etcd-servers"])
        .filter(|name| !is_kept(name))
        .collect();
    if let Some(stated) = stated {
        found.add(changed.iter().map(|name| overridden(pod, name, stated)).collect::<Vec<_>>());
    }
    let mut etcd = stated.cloned().unwrap_or_else(|| External::empty(&pod.location));
    for setting in FileSetting::ALL {
        etcd.set_file(
            setting,
            pod.flag(setting.flag()).filter(|path| !path.value.is_empty()).map(|path| path.clone().map(PathBuf::from)),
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
        let place = pod.flag("etcd-servers").map_or(&pod.location, |flag| &flag.location);
        let urls = list_items(pod, "etcd-servers", &mut found);
        etcd = with_servers(&etcd, urls, place, &mut found);
        // kubeadm's preflight still asks those of the section.
        etcd.http_endpoints = stated.map_or_else(Vec::new, |stated| stated.asked_by_preflight().to_vec());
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
                "the API server's flag {name} overrides etcd.external, which kubeadm's preflight and joins still follow"
            ),
            "put the value into etcd.external, and remove the flag",
            &value.location,
        ),
        None => (
            format!("a patch takes the flag {name} away from the API server"),
            "a patch that sets command replaces every flag; add flags with extraArgs, or with a +json patch",
            pod.container.get("command").map_or(&stated.location, |command| &command.location),
        ),
    };
    config::ETCD_OVERRIDE.finding(message, fix).at(place)
}

fn half_pair(etcd: &External) -> Option<Finding> {
    let (given, lacking) = match [FileSetting::Certificate, FileSetting::Key].map(|setting| etcd.file(setting)) {
        [Some(certificate), None] => (certificate, FileSetting::Key),
        [None, Some(key)] => (key, FileSetting::Certificate),
        _ => return None,
    };
    let message = format!("--{} is empty or missing, and the API server stops with half a pair", lacking.flag());
    Some(pod::FLAG.finding(message, "set both etcd-certfile and etcd-keyfile").at(&given.location))
}

/// The items of every repeat of a flag. None if the kubelet fills one in.
fn list_items(pod: &ApiServerPod, name: &str, found: &mut Findings) -> Option<Vec<Located<String>>> {
    if pod.values(name).any(|value| pod.is_filled_in_later(&value.value)) {
        found.add(Findings::skipped(format!("--{name}"), "the kubelet fills in a part of it"));
        return None;
    }
    if pod.values(name).map(|value| value.value.len()).sum::<usize>() > LONGEST_WORD {
        let message =
            format!("--{name} is longer than {} KiB, the most that Linux allows an argument", LONGEST_WORD >> 10);
        let finding = general::INPUT_LIMIT.finding(message, "list each member once");
        found.add(finding.at(&pod.flag(name)?.location));
        return None;
    }
    // Go reads the list as a line of CSV.
    let unquote = |item: String| {
        item.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).map_or(item.clone(), str::to_owned)
    };
    let items = pod.values(name).filter(|value| !value.value.is_empty()).flat_map(|value| split(value, ','));
    let items: Vec<_> = items.map(|item| item.map(unquote)).collect();
    if let Some(item) = items.iter().find(|item| item.value.contains('"')) {
        found.add(
            pod::FLAG
                .finding(format!("--{name} holds a quotation mark, so the API server stops"), "remove it")
                .at(&item.location),
        );
        return None;
    }
    Some(items)
}

/// The API server passes over a URL that it cannot dial, so one is an error only if no other is left.
fn with_servers(
    like: &External,
    urls: Option<Vec<Located<String>>>,
    place: &Location,
    found: &mut Findings,
) -> External {
    let mut etcd = like.with_same_files(place);
    let Some(urls) = urls else { return etcd };
    etcd.written = urls.into_iter().filter(|url| !url.value.is_empty()).collect();
    let has_files = FileSetting::ALL.into_iter().any(|setting| like.file(setting).is_some());
    let first = etcd.written.first().and_then(|url| parse_endpoint(&url.value).ok());
    let usual = first.map_or(if has_files { Scheme::Https } else { Scheme::Http }, |first| first.scheme);
    let (mut faults, mut seen, mut has_socket) = (Vec::new(), HashSet::new(), false);
    for Located { value: text, location } in &etcd.written {
        let with_scheme = if text.contains("://") { text.clone() } else { format!("{usual}://{text}") };
        match parse_endpoint(&with_scheme) {
            Ok(url) if url.port.is_none() => {
                let message = format!("{url} has no port, and the API server does not assume one");
                faults.push(
                    config::ENDPOINT_PORT
                        .finding(message, format!("write {}", url.with_port(CLIENT_PORT)))
                        .at(location),
                );
            }
            Ok(url) => etcd.endpoints.extend(seen.insert(url.clone()).then(|| Located::new(url, location))),
            Err(EndpointError::UnixSocket) => {
                has_socket = true;
                found.add(Findings::skipped(format!("the etcd at {text}"), "Unix sockets are not probed"));
            }
            Err(error) => faults.push(malformed_endpoint(text, &error).at(location)),
        }
    }
    if etcd.written.is_empty() {
        let message = "--etcd-servers is empty or missing, so the API server stops";
        faults.push(pod::FLAG.finding(message, "list each member's client URL").at(place));
    }
    let severity = if etcd.endpoints.is_empty() && !has_socket { Severity::Error } else { Severity::Warning };
    found.add(faults.into_iter().map(|fault| fault.with_severity(severity)).collect::<Vec<_>>());
    etcd
}

/// etcd's client decides on TLS once, by the first endpoint.
fn mixed_schemes(etcd: &External) -> Option<Finding> {
    let first = etcd.endpoints.first()?.value.scheme;
    let other = etcd.endpoints.iter().find(|url| url.value.scheme != first)?;
    let message = format!("the API server will call {} over {first}, as it does the first endpoint", other.value);
    let finding = pod::FLAG.finding(message, "give every endpoint the same scheme");
    Some(finding.at(&other.location).with_severity(Severity::Warning))
}

fn overrides(pod: &ApiServerPod, main: &External, found: &mut Findings) -> Vec<Override> {
    let mut by_resource = BTreeMap::new();
    for item in list_items(pod, "etcd-servers-overrides", found).into_iter().flatten() {
        let (problem, fix) = match &split(&item, '#')[..] {
            [resource, _] if resource.value.matches('/').count() != 1 => {
                ("does not start with GROUP/RESOURCE", "write /events for a resource of the core group")
            }
            [_, urls]
                if urls.value.split(';').any(str::is_empty)
                    && (urls.value.is_empty() || pod.release.is_at_least(34)) =>
            {
                ("has an empty URL", "put one ; between two URLs, and none at the end")
            }
            [resource, urls] => {
                by_resource.insert(resource.value.clone(), urls.clone());
                continue;
            }
            [url] if url.value.contains("://") => {
                ("is a bare URL", "join the URLs of one resource with ; since a comma starts the next item")
            }
            _ => ("is not GROUP/RESOURCE#URL;URL", "write it as in /events#https://HOST:2379"),
        };
        let message = format!("an item of --etcd-servers-overrides {problem}, so the API server stops");
        found.add(pod::FLAG.finding(message, fix).at(&item.location));
    }
    let mut by_servers = BTreeMap::<String, Override>::new();
    for (resource, urls) in by_resource {
        let read = || Override {
            resources: Vec::new(),
            etcd: with_servers(main, Some(split(&urls, ';')), &urls.location, found),
        };
        by_servers.entry(urls.value.clone()).or_insert_with(read).resources.push(resource);
    }
    by_servers.into_values().collect()
}

impl ApiServerPod {
    /// [`Self::etcd`], with the host's paths of its files. A file that the Pod cannot see keeps its path, so that its
    /// content is judged all the same.
    pub fn etcd_on(&self, host: &dyn Host) -> Option<External> {
        let mut etcd = self.etcd.clone()?;
        // Go's own way to replace the system's roots.
        let roots = self
            .variable("SSL_CERT_FILE")
            .and_then(|it| Some(Located::new(PathBuf::from(it.value.as_ref()?), &it.location)));
        if etcd.file(FileSetting::Ca).is_none() && etcd.endpoints.iter().any(|url| url.value.scheme == Scheme::Https) {
            let is_there = |path: PathBuf| host.may_be_file(&host.resolve(&path));
            etcd.set_file(
                FileSetting::Ca,
                roots.filter(|file| self.host_path(Some(host), &file.value).is_ok_and(is_there)),
            );
        }
        for setting in FileSetting::ALL {
            let Some(file) = etcd.file(setting).cloned() else { continue };
            match self.host_file(Some(host), &file.value) {
                Ok(path) => etcd.set_file(setting, Some(Located::new(path, &file.location))),
                Err(Unseen::Unknown(_)) if self.origin != Origin::UnpatchedConfig => {
                    etcd.set_file(setting, None);
                    etcd.files_are_valid = false;
                }
                _ => {}
            }
        }
        Some(etcd)
    }

    /// Whether what etcd says to one of the two holds for the other.
    pub fn calls_etcd_as(&self, other: &Self, context: &Context) -> bool {
        let etcd =
            |pod: &Self| if context.depth < Depth::Offline { pod.etcd.clone() } else { pod.etcd_on(&*context.host) };
        let ways = |pod: &Self| {
            let proxied = pod.proxied_endpoints().into_iter().map(|(url, proxy)| (url.value.clone(), Some(proxy)));
            pod.all_endpoints().map(|url| (url.value.clone(), None)).chain(proxied).collect::<HashSet<_>>()
        };
        let encryption = |pod: &Self| pod.flag("encryption-provider-config").map(|file| file.value.clone());
        etcd(self).zip(etcd(other)).is_some_and(|(ours, theirs)| ours.is_same_as(&theirs))
            && (ways(self), self.etcd_prefix(), encryption(self))
                == (ways(other), other.etcd_prefix(), encryption(other))
    }

    /// The main one, and those of the overrides.
    pub fn all_etcds(&self) -> impl Iterator<Item = &External> {
        self.etcd.iter().chain(self.overrides.iter().map(|other| &other.etcd))
    }

    pub fn all_endpoints(&self) -> impl Iterator<Item = &Located<Endpoint>> {
        self.all_etcds().flat_map(|etcd| &etcd.endpoints)
    }

    /// Go takes `HTTPS_PROXY` before `https_proxy`, and so on.
    pub fn proxy_variable(&self, name: &str) -> Option<&Variable> {
        let is_set = |variable: &&Variable| variable.value.as_deref() != Some("");
        self.variable(name).filter(is_set).or_else(|| self.variable(&name.to_lowercase()).filter(is_set))
    }

    /// The endpoints that the API server will dial through a proxy, each with it. gRPC asks `HTTPS_PROXY`, for plain HTTP
    /// too.
    pub fn proxied_endpoints(&self) -> Vec<(&Located<Endpoint>, String)> {
        let variable = |name: &str| self.proxy_variable(name)?.value.clone();
        let proxy_for = |url: &Endpoint| proxy::in_environment(variable, &url.host, url.dial_port());
        let mut proxied = Vec::new();
        for etcd in self.all_etcds() {
            let for_all = match (self.spoiler_of_exemptions(etcd), etcd.endpoints.first()) {
                (Some(url), _) => Some(proxy::in_environment(variable, &UrlHost::Name(url.value.clone()), 0)),
                (None, first) => first.filter(|_| self.goes_by_first_endpoint()).map(|url| proxy_for(&url.value)),
            };
            let proxy = |url: &Endpoint| for_all.clone().unwrap_or_else(|| proxy_for(url));
            proxied.extend(etcd.endpoints.iter().filter_map(|url| Some((url, proxy(&url.value)?))));
        }
        proxied
    }

    /// The gRPC of Kubernetes 1.34 decides once for a cluster's endpoints.
    fn goes_by_first_endpoint(&self) -> bool {
        self.release.version.minor == 34
    }

    /// The endpoint that decides, if a slash follows its port. gRPC takes all of it for a name, which only `*` exempts.
    pub fn spoiler_of_exemptions<'a>(&self, etcd: &'a External) -> Option<&'a Located<String>> {
        let has_path = |url: &&Located<String>| url.value.split_once("://").is_some_and(|(_, rest)| rest.contains('/'));
        etcd.written.first().filter(has_path).filter(|_| self.goes_by_first_endpoint())
    }
}
