//! What the control-plane nodes need: `control-plane/`.

use std::path::Path;

use host::Host;
use kubeadm_config::certs::Leaf;
use kubeadm_config::kubeadm::rewrite;
use net::Endpoint;
use pki::{Certificate, Identity, Profile};
use report::Finding;
use text::Version;
use yaml::quote;

use super::authority::Holder;
use super::file_set::{self, FileSet};
use super::{Issuer, KeyPolicy, Layout};

pub(super) const DIRECTORY: &str = "control-plane";
const TRUSTED_FILE: &str = "pki/etcd/ca.crt";
const CONFIG_FILE: &str = "kubeadm.yaml";

#[derive(Clone, Debug, Default)]
pub struct ControlPlane {
    pub trusted: Vec<Certificate>,
    pub client: Option<Identity>,
    /// This is the text of `kubeadm.yaml`. This is None if the file is missing.
    pub config: Option<String>,
}

impl ControlPlane {
    pub(super) fn read(host: &dyn Host, directory: &Path) -> Result<Self, Finding> {
        Ok(Self {
            trusted: file_set::read_bundle(host, &directory.join(TRUSTED_FILE))?,
            client: file_set::read_pair(host, directory, &client_stem())?,
            config: host
                .text_if_present(&directory.join(CONFIG_FILE))?
                .map(|source| source.text().to_owned())
                .filter(|text| !text.is_empty()),
        })
    }

    pub(super) fn put(&self, files: &mut FileSet, directory: &Path) {
        file_set::put_bundle(files, directory.join(TRUSTED_FILE), &self.trusted);
        file_set::put_pair(files, directory, &client_stem(), self.client.as_ref());
        files.extend(
            self.config
                .clone()
                .map(|text| (directory.join(CONFIG_FILE), text)),
        );
    }

    /// Issues a new client certificate. Its common name stays, since etcd's auth takes that for the
    /// user.
    pub fn issue(&mut self, issuer: &Issuer, keys: KeyPolicy) -> Result<(), Finding> {
        let profile = self
            .client
            .as_ref()
            .map_or(Leaf::EtcdClient.bare_profile("", None), |pair| {
                Profile::of(&pair.leaf)
            });
        let leaf = Leaf::EtcdClient;
        let previous = self.client.as_ref();
        let holder = Holder {
            leaf,
            name: leaf.name(),
            previous: previous.map(|pair| &pair.leaf),
        };
        self.client = Some(issuer.issue(holder, &profile, keys.of(previous))?);
        Ok(())
    }

    /// Makes the files that are missing for calling a cluster with this CA.
    pub fn complete(&mut self, issuer: &Issuer) -> Result<(), Finding> {
        if self.trusted.is_empty() {
            self.trusted.push(issuer.ca.certificate.clone());
        }
        if self.client.is_none() {
            self.issue(issuer, KeyPolicy::Replace)
        } else {
            Ok(())
        }
    }

    /// Returns `kubeadm.yaml` with these endpoints. The rest of the file is the user's, and stays.
    pub(super) fn config_for(&self, endpoints: &[Endpoint], layout: &Layout) -> String {
        let config = self
            .config
            .clone()
            .unwrap_or_else(|| new_config(layout, None));
        rewrite::with_etcd_block(
            &config,
            &rewrite::etcd_block(endpoints, layout.certificates_dir().as_path(), true),
        )
    }
}

/// Returns a ClusterConfiguration whose `etcd` block is still empty.
pub(super) fn new_config(layout: &Layout, kubernetes: Option<Version>) -> String {
    const FIRST_WITH_V1BETA4: Version = Version::new(1, 31, 0);
    let api = if kubernetes.is_some_and(|version| version < FIRST_WITH_V1BETA4) {
        "v1beta3"
    } else {
        "v1beta4"
    };
    let version = kubernetes.map_or(String::new(), |version| {
        format!("kubernetesVersion: v{version}\n")
    });
    let certificates = quote(&layout.certificates_dir());
    format!(
        "\
# kubeadm-etcd rewrites the etcd block when the members change, and leaves the rest of this file to you.
apiVersion: kubeadm.k8s.io/{api}
kind: ClusterConfiguration
{version}certificatesDir: {certificates}
etcd:
"
    )
}

pub(super) fn client_stem() -> String {
    format!("pki/{}", Leaf::EtcdClient.stem())
}
