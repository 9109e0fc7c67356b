//! How the API server reaches etcd: with which files, at which endpoints, and through which proxy.

use super::OverrideLists;
use std::collections::HashSet;
use std::path::PathBuf;

use host::{Context, Depth, Host};
use net::{Endpoint, Scheme, UrlHost, proxy};
use report::Located;

use super::{ApiServerPod, Origin, Unseen, Variable};
use crate::kubeadm::{External, FileSetting};

impl ApiServerPod {
    /// Returns [`Self::etcd`], with the host's paths of its files. A file that the Pod cannot see
    /// keeps its path, so that its content is checked all the same.
    pub fn etcd_on(&self, host: &dyn Host) -> Option<External> {
        let mut etcd = self.etcd.clone()?;
        // Go's own way to replace the system's roots.
        let roots = self.variable("SSL_CERT_FILE").and_then(|it| {
            Some(Located::new(
                PathBuf::from(it.value.as_ref()?),
                &it.location,
            ))
        });
        if etcd.file(FileSetting::Ca).is_none()
            && etcd
                .endpoints
                .iter()
                .any(|url| url.value.scheme == Scheme::Https)
        {
            let is_there = |path: PathBuf| host.may_be_file(&host.resolve(&path));
            etcd.set_file(
                FileSetting::Ca,
                roots.filter(|file| self.host_path(Some(host), &file.value).is_ok_and(is_there)),
            );
        }
        for setting in FileSetting::ALL {
            let Some(file) = etcd.file(setting).cloned() else {
                continue;
            };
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

    /// Tells whether what etcd says to one of the two holds for the other.
    pub fn calls_etcd_as(&self, other: &Self, context: &Context) -> bool {
        let etcd = |pod: &Self| {
            if context.depth < Depth::Offline {
                pod.etcd.clone()
            } else {
                pod.etcd_on(&*context.host)
            }
        };
        let ways = |pod: &Self| {
            let proxied = pod
                .proxied_endpoints()
                .into_iter()
                .map(|(url, proxy)| (url.value.clone(), Some(proxy)));
            pod.all_endpoints()
                .map(|url| (url.value.clone(), None))
                .chain(proxied)
                .collect::<HashSet<_>>()
        };
        let encryption = |pod: &Self| {
            pod.flag("encryption-provider-config")
                .map(|file| file.value.clone())
        };
        etcd(self)
            .zip(etcd(other))
            .is_some_and(|(ours, theirs)| ours.is_same_as(&theirs))
            && (ways(self), self.etcd_prefix(), encryption(self))
                == (ways(other), other.etcd_prefix(), encryption(other))
    }

    /// Returns the main etcd, and those of the overrides.
    pub fn all_etcds(&self) -> impl Iterator<Item = &External> {
        self.etcd
            .iter()
            .chain(self.overrides.iter().map(|other| &other.etcd))
    }

    pub fn all_endpoints(&self) -> impl Iterator<Item = &Located<Endpoint>> {
        self.all_etcds().flat_map(|etcd| &etcd.endpoints)
    }

    pub fn override_lists(&self) -> OverrideLists {
        let mut lists = OverrideLists::new();
        for other in &self.overrides {
            let urls: Vec<_> = other
                .etcd
                .endpoints
                .iter()
                .map(|url| url.value.clone())
                .collect();
            lists.extend(
                other
                    .resources
                    .iter()
                    .map(|resource| (resource.clone(), urls.clone())),
            );
        }
        lists
    }

    /// Returns the text of this Pod's manifest or config with other endpoints for its overrides.
    /// Both spell an item alike.
    pub fn with_overrides(&self, text: &str, wanted: &OverrideLists) -> String {
        let present = self.override_lists();
        let mut text = text.to_owned();
        for other in &self.overrides {
            let written: Vec<_> = other
                .etcd
                .written
                .iter()
                .map(|url| url.value.as_str())
                .collect();
            for resource in &other.resources {
                if let Some(urls) = wanted
                    .get(resource)
                    .filter(|urls| Some(*urls) != present.get(resource))
                {
                    let urls: Vec<_> = urls.iter().map(Endpoint::to_string).collect();
                    text = text.replace(
                        &format!("{resource}#{}", written.join(";")),
                        &format!("{resource}#{}", urls.join(";")),
                    );
                }
            }
        }
        text
    }

    /// Go takes `HTTPS_PROXY` before `https_proxy`, and so on.
    pub fn proxy_variable(&self, name: &str) -> Option<&Variable> {
        let is_set = |variable: &&Variable| variable.value.as_deref() != Some("");
        self.variable(name)
            .filter(is_set)
            .or_else(|| self.variable(&name.to_lowercase()).filter(is_set))
    }

    /// Returns the endpoints that the API server will dial through a proxy, each with it. gRPC asks
    /// `HTTPS_PROXY`, for plain HTTP too.
    pub fn proxied_endpoints(&self) -> Vec<(&Located<Endpoint>, String)> {
        let variable = |name: &str| self.proxy_variable(name)?.value.clone();
        let proxy_for =
            |url: &Endpoint| proxy::in_environment(variable, &url.host, url.dial_port());
        let mut proxied = Vec::new();
        for etcd in self.all_etcds() {
            let for_all = match (self.spoiler_of_exemptions(etcd), etcd.endpoints.first()) {
                (Some(url), _) => Some(proxy::in_environment(
                    variable,
                    &UrlHost::Name(url.value.clone()),
                    0,
                )),
                (None, Some(first)) if self.goes_by_first_endpoint() => {
                    Some(proxy_for(&first.value))
                }
                (None, _) => None,
            };
            let proxy = |url: &Endpoint| for_all.clone().unwrap_or_else(|| proxy_for(url));
            proxied.extend(
                etcd.endpoints
                    .iter()
                    .filter_map(|url| Some((url, proxy(&url.value)?))),
            );
        }
        proxied
    }

    /// The gRPC of Kubernetes 1.34 decides once for a cluster's endpoints.
    fn goes_by_first_endpoint(&self) -> bool {
        self.release.version.minor == 34
    }

    /// Returns the endpoint that decides, if a slash follows its port. gRPC takes all of it for a
    /// name, which only `*` exempts.
    pub fn spoiler_of_exemptions<'a>(&self, etcd: &'a External) -> Option<&'a Located<String>> {
        let has_path = |url: &&Located<String>| {
            url.value
                .split_once("://")
                .is_some_and(|(_, rest)| rest.contains('/'))
        };
        if self.goes_by_first_endpoint() {
            etcd.written.first().filter(has_path)
        } else {
            None
        }
    }
}
