//! What a control-plane node holds for calling etcd, and whether its API server runs with that.

use kubeadm_config::pod::OverrideLists;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use host::Host;
use kubeadm_config::kubeadm::USUAL_CONFIG_PATH;
use kubeadm_config::kubeadm::{External, FileSetting};
use kubeadm_config::pod::{ApiServerPod, MANIFEST_PATH};
use net::{Endpoint, Scheme, UrlHost};
use pki::{Certificate, Identity};
use report::codes::change;
use report::{Finding, Located, Location};

use crate::cluster_dir::{ClusterCa, FileSet};

#[derive(Clone)]
pub struct ApiServer {
    pub host: String,
    /// This is None on a node that kubeadm has not set up yet.
    pub pod: Option<ApiServerPod>,
    /// Such a node has no kubeadm config in the usual place either.
    pub needs_config: bool,
    pub settings: ClientSettings,
    /// This is the CA's, the certificate's and the key's file on the host, or where each would go.
    pub paths: [PathBuf; 3],
    /// These are the files at `paths` that exist, and the manifest.
    pub files: FileSet,
    /// This is false while a process runs that was started with other endpoints, or before the
    /// files were written.
    pub is_current: bool,
    pub is_ready: bool,
}

#[derive(Clone, Default)]
pub struct ClientSettings {
    pub endpoints: Vec<Endpoint>,
    /// These are the lists of `--etcd-servers-overrides`.
    pub overrides: OverrideLists,
    pub trusted: Vec<Certificate>,
    pub client: Option<Identity>,
}

impl ClientSettings {
    /// Returns the main list of endpoints, and that of each override.
    pub fn lists(&self) -> impl Iterator<Item = &Vec<Endpoint>> {
        std::iter::once(&self.endpoints).chain(self.overrides.values())
    }
}

impl PartialEq for ClientSettings {
    fn eq(&self, other: &Self) -> bool {
        fn has_same<T: PartialEq>(one: &[T], other: &[T]) -> bool {
            one.iter().all(|item| other.contains(item))
                && other.iter().all(|item| one.contains(item))
        }
        let leaf = |settings: &Self| settings.client.as_ref().map(|pair| pair.leaf.clone());
        has_same(&self.endpoints, &other.endpoints)
            && self.overrides == other.overrides
            && has_same(&self.trusted, &other.trusted)
            && leaf(self) == leaf(other)
    }
}

impl ApiServer {
    /// Reads only its files, so it counts as current and as not ready. `certificates_dir` is where
    /// files go that it lacks.
    pub fn read(name: &str, host: &dyn Host, certificates_dir: &Path) -> Result<Self, Finding> {
        let pod = ApiServerPod::on_node(host).transpose()?;
        let on_host = pod.as_ref().and_then(|pod| pod.etcd_on(host));
        let mut usual = [
            "etcd/ca.crt",
            "apiserver-etcd-client.crt",
            "apiserver-etcd-client.key",
        ]
        .map(|file| certificates_dir.join(file));
        for (path, setting) in usual.iter_mut().zip(FileSetting::ALL) {
            if let Some(own) = on_host.as_ref().and_then(|etcd| etcd.file(setting)) {
                path.clone_from(&own.value);
            }
        }
        let mut files = FileSet::new();
        for path in &usual {
            files.extend(
                host.text_if_present(path)?
                    .map(|source| (path.clone(), source.text().to_owned())),
            );
        }
        // Files that lie there unused are not the API server's.
        let [ca, certificate, key] = FileSetting::ALL.map(|setting| {
            let is_used = on_host
                .as_ref()
                .is_none_or(|etcd| etcd.file(setting).is_some());
            if is_used {
                files.get(&usual[setting as usize]).map(String::as_bytes)
            } else {
                None
            }
        });
        let pair = || {
            Identity::new(
                &pki::load_certificates(certificate?).ok()?,
                pki::load_private_key(key?).ok()?,
            )
        };
        let settings = ClientSettings {
            endpoints: on_host
                .iter()
                .flat_map(|etcd| &etcd.endpoints)
                .map(|url| url.value.clone())
                .collect(),
            overrides: pod
                .as_ref()
                .map(ApiServerPod::override_lists)
                .unwrap_or_default(),
            trusted: ca
                .into_iter()
                .flat_map(pki::load_certificates)
                .flatten()
                .collect(),
            client: pair(),
        };
        files.extend(pod.as_ref().map(|pod| {
            (
                MANIFEST_PATH.into(),
                pod.location.source().text().to_owned(),
            )
        }));
        Ok(Self {
            host: name.to_owned(),
            needs_config: pod.is_none() && !host.exists(Path::new(USUAL_CONFIG_PATH))?,
            pod,
            settings,
            paths: usual,
            files,
            is_current: true,
            is_ready: false,
        })
    }

    /// kubeadm gives an API server and its stacked member the node's advertise address.
    pub fn is_on(&self, host: &UrlHost) -> bool {
        let host = host.to_string();
        self.pod.as_ref().is_some_and(|pod| {
            self.host == host
                || pod
                    .flag("advertise-address")
                    .is_some_and(|own| own.value == host)
        })
    }

    /// Refuses an API server whose etcd is not external.
    pub fn refusal(&self) -> Option<Finding> {
        let pod = self
            .pod
            .as_ref()
            .filter(|pod| pod.etcd.is_none() || pod.implied_config().has_local_etcd())?;
        let message = format!(
            "the API server on {} does not use an external etcd",
            self.host
        );
        let fix = "name the right hosts with --control-plane; kubeadm-etcd members migrate moves \
                   a stacked etcd out";
        Some(change::HOST_UNFIT.finding(message, fix).at(&pod.location))
    }

    /// Refuses settings that would change a file which the API server also uses for something else.
    /// Where the Kubernetes CA signs for etcd, that is the CA of all its clients.
    pub fn refuse_shared_files(&self, wanted: &ClientSettings) -> Result<(), Finding> {
        let Some(pod) = &self.pod else {
            return Ok(());
        };
        let has_new_pair = wanted.client.as_ref().map(|pair| &pair.leaf)
            != self.settings.client.as_ref().map(|pair| &pair.leaf);
        let changes = [
            wanted.trusted != self.settings.trusted,
            has_new_pair,
            has_new_pair,
        ];
        for (setting, _) in FileSetting::ALL
            .into_iter()
            .zip(changes)
            .filter(|(_, is_changed)| *is_changed)
        {
            let Some(path) = pod.flag(setting.flag()) else {
                continue;
            };
            let is_for_etcd = |name: &str| FileSetting::ALL.iter().any(|own| own.flag() == name);
            if let Some(other) = pod
                .flags
                .iter()
                .find(|flag| flag.value.value == path.value && !is_for_etcd(&flag.name))
            {
                let message = format!(
                    "the API server on {} uses {} for --{} as well, so it cannot be changed for \
                     etcd",
                    self.host, path.value, other.name
                );
                let fix = format!(
                    "copy it to a path of its own, put that into etcd.external.{} of the node's \
                     config, and run kubeadm-etcd sync-endpoints --config FILE",
                    setting.key()
                );
                return Err(change::SHARED_FILE
                    .finding(message, fix)
                    .at(&path.location)
                    .fatal());
            }
        }
        Ok(())
    }

    /// Returns the files that differ once it has these settings. `host` is the node as it is.
    pub fn files_for(&self, wanted: &ClientSettings, host: &dyn Host) -> Result<FileSet, Finding> {
        let [ca, certificate, key] = self.paths.clone();
        let mut files = BTreeMap::new();
        if wanted.trusted != self.settings.trusted {
            files.insert(ca, pki::bundle(&wanted.trusted));
        }
        let held = self.settings.client.as_ref();
        if let Some(pair) = wanted
            .client
            .as_ref()
            .filter(|pair| held.is_none_or(|held| held.leaf != pair.leaf))
        {
            files.insert(certificate.clone(), pki::bundle(&pair.chain()));
            if key == certificate || held.is_none_or(|held| held.key.public != pair.key.public) {
                *files.entry(key).or_default() += &pair.key.pem();
            }
        }
        if let Some((pod, etcd)) = self
            .pod
            .as_ref()
            .and_then(|pod| Some((pod, pod.etcd.as_ref()?)))
        {
            let manifest = pod.with_etcd(&self.section_for(etcd, wanted), pod, host)?;
            files.insert(
                MANIFEST_PATH.into(),
                pod.with_overrides(&manifest, &wanted.overrides),
            );
        }
        files.retain(|path, text| self.files.get(path) != Some(text));
        Ok(files)
    }

    /// Returns a manifest's or a config's etcd section with these settings. It keeps the paths that
    /// it has.
    pub fn section_for(&self, present: &External, wanted: &ClientSettings) -> External {
        let mut section = present.with_endpoints(&wanted.endpoints);
        for (setting, path) in FileSetting::ALL.into_iter().zip(&self.paths) {
            let is_needed = if setting == FileSetting::Ca {
                !wanted.trusted.is_empty()
            } else {
                wanted.client.is_some()
            };
            if is_needed && section.file(setting).is_none() {
                section.set_file(setting, Some(Located::new(path.clone(), &present.location)));
            }
        }
        section
    }

    /// Returns what would cut it off from a cluster at these addresses that takes only https, and
    /// only this CA.
    pub fn lacks_for(&self, ca: &ClusterCa, members: &[Endpoint]) -> Option<Finding> {
        let is_members = |url: &&Endpoint| {
            members
                .iter()
                .any(|member| member.authority() == url.authority())
        };
        let overrides = self
            .pod
            .iter()
            .flat_map(ApiServerPod::all_endpoints)
            .map(|url| &url.value)
            .filter(is_members);
        let predicate = if let Some(url) = self
            .settings
            .endpoints
            .iter()
            .chain(overrides)
            .find(|url| url.scheme == Scheme::Http)
        {
            format!("still calls {url}")
        } else if !self.settings.trusted.contains(&ca.certificate)
            && !self.settings.trusted.iter().any(|root| ca.is_below(root))
        {
            format!("does not trust the CA {} yet", ca.certificate.subject)
        } else if !self
            .settings
            .client
            .as_ref()
            .is_some_and(|pair| ca.signed(pair))
        {
            format!(
                "has no client certificate from {} yet",
                ca.certificate.subject
            )
        } else if !self.is_current {
            "has not been restarted since its files changed".to_owned()
        } else {
            return None;
        };
        let fix = "run the command without --finish and with --ssh, which updates it";
        let finding = change::API_SERVER_BEHIND
            .finding(format!("the API server on {} {predicate}", self.host), fix);
        Some(finding.at(&Location::of_file(format!("{}:{MANIFEST_PATH}", self.host))))
    }
}
