//! Makes a PKI archive from a control-plane node and the snapshot that was just saved.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use etcd_data::Snapshot;
use host::files::{self, ReadError};
use host::{Context, Host};
use kubeadm_config::certs::{Ca, Home, Leaf, PemFile};
use kubeadm_config::encryption::EncryptionConfig;
use kubeadm_config::kubeadm::{self, ClusterConfig, Config, FileSetting, NodeConfig};
use kubeadm_config::pod::{ApiServerPod, Origin, patch_files};
use observe::pod_files::PodFiles;
use pki::Certificate;
use report::codes::snapshot;
use report::{Finding, Findings, Located, Location, Policy, Severity, Source};
use rules::etcd_files::holds_key_of;
use serde_json::{Value, json};

use crate::PkiArchive;
use crate::archive::{Description, FORMAT_VERSION, SavedFile};
use crate::survey::{KUBEADM_CONFIG, KUBELET_CONFIG, PROXY_CONFIG, Survey};

/// This is the node that the files come from.
pub struct ControlPlane<'a> {
    pub context: &'a Context,
    /// This is the config that the node was set up from. It names the patches, and stands in for a
    /// manifest or a ConfigMap that is not there.
    pub config: Option<&'a Config>,
    /// This takes the place of the config's `patches.directory`.
    pub patches: Option<&'a Path>,
}

pub struct Collected {
    pub archive: PkiArchive,
    /// With an error among these, the archive must not be stored.
    pub found: Findings,
}

impl ControlPlane<'_> {
    /// `path` is where the archive will be.
    pub fn collect(
        &self,
        snapshot: &mut Snapshot,
        snapshot_sha256: &str,
        path: &Path,
    ) -> Result<Collected, Finding> {
        let host = &*self.context.host;
        let node = self.node_config();
        let pod = self.pod(&node)?;
        let providers = observe::encryption::providers(&pod, self.context).map_err(first_error)?;
        let survey = Survey::of(snapshot, &pod.etcd_prefix(), &providers)?;
        let cluster = self.cluster_config(&pod, &survey);

        let mut found = Findings::default();
        let mut lacks = lacks_by_design(&pod, &cluster, &providers);
        let provider_config = observe::encryption::flag(&pod)
            .and_then(|flag| pod.host_file(Some(host), flag.value.as_ref()).ok());
        let paths = self
            .paths_to_save(&pod, &cluster, &mut lacks)
            .into_iter()
            .chain(provider_config.clone());
        let (files, missing) = self.read_files(paths, &etcd_cas(&pod, host)?)?;
        lacks.extend(missing);

        let mut document = cluster_document(&cluster);
        let edits = pod.add_manual_edits(&self.generated_pod(&document, &node)?, &mut document);
        if !edits.is_empty() {
            found.add(Findings::passed(format!(
                "the saved config also includes these settings from the manifest: {}",
                text::list(edits)
            )));
        }
        let components = [KUBELET_CONFIG, PROXY_CONFIG]
            .into_iter()
            .filter_map(|entry| survey.entry(entry));
        let documents = components.fold(yaml::write(&[document]), |all, next| {
            format!("{}\n---\n{next}", all.trim_end())
        });

        let archive = PkiArchive {
            path: path.to_owned(),
            description: Description {
                format_version: FORMAT_VERSION,
                time: self.context.now,
                node: host
                    .name()
                    .unwrap_or_else(|_| "a copy of a node's files".to_owned()),
                snapshot_sha256: snapshot_sha256.to_owned(),
                certificates_dir: cluster.certificates_dir.clone(),
                provider_config,
                lacks,
            },
            config: documents,
            patches: node
                .patches_directory
                .as_ref()
                .map(|directory| read_patches(directory, host))
                .transpose()?
                .unwrap_or_default(),
            pod,
            files,
        };
        found.add(survey.check_ca(&archive));
        // A value that the cluster itself cannot read must not cost every backup its PKI.
        let mut keys = survey.check_keys(&archive);
        keys.list
            .iter_mut()
            .for_each(|finding| finding.severity = Severity::Warning);
        found.add(keys);
        found.add(archive.incomplete());
        Ok(Collected { archive, found })
    }

    fn node_config(&self) -> NodeConfig {
        let mut node = self
            .config
            .map(|config| config.node.clone())
            .unwrap_or_default();
        if let Some(directory) = self.patches {
            node.patches_directory = Some(Located::new(
                directory.to_owned(),
                &Location::of_file(directory),
            ));
        }
        node
    }

    fn pod(&self, node: &NodeConfig) -> Result<ApiServerPod, Finding> {
        let given = self.config.and_then(|config| config.cluster.as_ref());
        match (ApiServerPod::on_node(&*self.context.host).transpose()?, given) {
            (Some(own), _) if given.is_none_or(|cluster| own.may_belong_to(cluster)) => Ok(own),
            (_, Some(cluster)) => Ok(ApiServerPod::of_config(cluster, node, self.context)),
            _ => Err(snapshot::NO_PKI.finding(
                "--with-pki needs a control-plane node, and this machine has no API server manifest",
                "run it on a control-plane node, or add --ssh HOST, or a --dir that lists its control planes",
            )),
        }
    }

    /// The cluster's own ConfigMap comes first, since an upgrade changes that and not the file.
    fn cluster_config(&self, pod: &ApiServerPod, survey: &Survey) -> ClusterConfig {
        let stored = survey
            .entry(KUBEADM_CONFIG)
            .and_then(|text| read_cluster(text).ok());
        let given = self.config.and_then(|config| config.cluster.clone());
        let mut candidates = stored.into_iter().chain(given);
        candidates
            .find(|cluster| pod.may_belong_to(cluster))
            .unwrap_or_else(|| pod.implied_config())
    }

    fn generated_pod(&self, document: &Value, node: &NodeConfig) -> Result<ApiServerPod, Finding> {
        let cluster = read_cluster(&yaml::write(std::slice::from_ref(document)))?;
        let pod = ApiServerPod::generate(&cluster, node, Some(&*self.context.host), &[]);
        if pod.origin == Origin::UnpatchedConfig {
            return Err(first_error(pod.faults));
        }
        Ok(pod)
    }

    /// A node's own certificates are issued again, and etcd's files belong to the etcd of that time.
    fn paths_to_save(
        &self,
        pod: &ApiServerPod,
        cluster: &ClusterConfig,
        lacks: &mut Vec<String>,
    ) -> Vec<PathBuf> {
        let pair = |stem| ["crt", "key"].map(|extension| cluster.pki_path(stem, extension));
        let mut paths = [Ca::Kubernetes, Ca::FrontProxy]
            .map(|ca| pair(ca.stem()))
            .concat();
        paths.extend(["key", "pub"].map(|extension| cluster.pki_path("sa", extension)));

        let own: Vec<_> = Leaf::at(Home::CertificatesDir)
            .flat_map(|leaf| pair(leaf.stem()))
            .collect();
        let is_etcds = |flag| {
            FileSetting::ALL
                .iter()
                .any(|setting| setting.flag() == flag)
        };
        let named = PodFiles::observe(pod, self.context).files.into_iter();
        let named = named
            .filter(|file| !is_etcds(file.flag))
            .map(|file| (file.flag, file.path.value));
        // Each value is CERTIFICATE,KEY, and may go on with a colon and names.
        let by_name = pod
            .values(SNI_FLAG)
            .flat_map(|flag| flag.value.split(':').next().unwrap_or_default().split(','));
        for (flag, inside) in
            named.chain(by_name.map(|path| (SNI_FLAG, PathBuf::from(path.trim()))))
        {
            match pod.host_file(Some(&*self.context.host), &inside) {
                Ok(path) => paths.extend(Some(path).filter(|path| !own.contains(path))),
                Err(_) => lacks.push(format!(
                    "{} of --{flag}, which is not a file on the node",
                    inside.display()
                )),
            }
        }
        paths
    }

    /// Also says which files are left out, and why.
    fn read_files(
        &self,
        paths: impl Iterator<Item = PathBuf>,
        etcd_cas: &[Certificate],
    ) -> Result<(BTreeMap<PathBuf, SavedFile>, Vec<String>), Finding> {
        let host = &*self.context.host;
        let (mut files, mut missing) = (BTreeMap::new(), Vec::new());
        for path in text::distinct(paths) {
            let resolved = host.resolve(&path);
            let content = match host.read(&resolved) {
                Err(ReadError::Missing) => {
                    missing.push(format!("{}, which the node does not have", path.display()));
                    continue;
                }
                other => other.map_err(|error| files::unreadable(&resolved, &error))?,
            };
            if holds_key_of(&content, etcd_cas) {
                missing.push(format!(
                    "{}, which is also the key of etcd's CA",
                    path.display()
                ));
                continue;
            }
            let mode = host
                .stat(&resolved)?
                .map_or(0o600, |stat| stat.mode & 0o777);
            files.insert(path, SavedFile { content, mode });
        }
        Ok((files, missing))
    }
}

const SNI_FLAG: &str = "tls-sni-cert-key";

impl PkiArchive {
    pub fn incomplete(&self) -> Option<Finding> {
        let lacks = &self.description.lacks;
        (!lacks.is_empty()).then(|| {
            snapshot::INCOMPLETE
                .finding(
                    format!("the PKI archive lacks {}", lacks.join("; ")),
                    "keep that in another safe place",
                )
                .at(&Location::of_file(&self.path))
        })
    }
}

fn lacks_by_design(
    pod: &ApiServerPod,
    cluster: &ClusterConfig,
    providers: &EncryptionConfig,
) -> Vec<String> {
    let elsewhere = pod
        .override_lists()
        .into_keys()
        .filter(|resource| resource != "/events");
    let mut lacks = Vec::from_iter(elsewhere.map(|resource| {
        format!(
            "{}, which are in another etcd",
            resource.trim_start_matches('/')
        )
    }));
    if providers.uses_kms() {
        lacks.push("the KMS plugin and its keys".to_owned());
    }
    if cluster.is_implied {
        lacks.push(
            "kubeadm's config: it has only the settings from the API server's manifest".to_owned(),
        );
    }
    lacks
}

fn cluster_document(cluster: &ClusterConfig) -> Value {
    let mut document = cluster
        .document
        .to_json()
        .as_object()
        .cloned()
        .unwrap_or_default();
    let version = if cluster.release.is_at_least(31) {
        "v1beta4"
    } else {
        "v1beta3"
    };
    document
        .entry("apiVersion")
        .or_insert(json!(format!("kubeadm.k8s.io/{version}")));
    document
        .entry("kind")
        .or_insert(json!("ClusterConfiguration"));
    if cluster.release.is_stated {
        document
            .entry("kubernetesVersion")
            .or_insert(json!(format!("v{}", cluster.release.version)));
    }
    document.into()
}

/// What else is wrong with the config is for `check` to say.
fn read_cluster(text: &str) -> Result<ClusterConfig, Finding> {
    kubeadm::read_cluster(
        &Source::new("the cluster's kubeadm config", text),
        &Policy::default(),
    )
    .1
}

pub(crate) fn read_patches(
    directory: &Located<PathBuf>,
    host: &dyn Host,
) -> Result<BTreeMap<PathBuf, Vec<u8>>, Finding> {
    let top = host.resolve(&directory.value);
    let read = |path: PathBuf| {
        let content = host
            .read(&path)
            .map_err(|error| files::unreadable(&path, &error))?;
        Ok((path.strip_prefix(&top).unwrap_or(&path).to_owned(), content))
    };
    patch_files(directory, host)?
        .into_iter()
        .map(read)
        .collect()
}

/// Without them, nothing would tell the key of etcd's CA from any other.
fn etcd_cas(pod: &ApiServerPod, host: &dyn Host) -> Result<Vec<Certificate>, Finding> {
    let file = pod
        .etcd_on(host)
        .and_then(|etcd| PemFile::of_external(host, &etcd, FileSetting::Ca));
    file.map_or(Ok(Vec::new()), |file| file.certificates())
}

fn first_error(found: Findings) -> Finding {
    let unread = found
        .skipped
        .first()
        .map(|skipped| format!("{} was not read: {}", skipped.check, skipped.reason));
    let message = unread.unwrap_or_else(|| "the API server's files were not read".to_owned());
    let error = found.errors().into_iter().next();
    error.unwrap_or_else(|| {
        snapshot::NO_PKI.finding(message, "run it as root on a control-plane node")
    })
}
