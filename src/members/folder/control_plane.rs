//! What the control-plane nodes need: `control-plane/`.

use std::path::Path;

use super::pem_files::{self, FileSet};
use super::{Issuer, Keys, Layout};
use crate::etcd::{Endpoint, Identity, Version};
use crate::pki::{Certificate, Name, Profile, Usage};
use crate::report::Finding;
use crate::yaml::quote;

pub(super) const FOLDER: &str = "control-plane";
pub(super) const CLIENT_STEM: &str = "pki/apiserver-etcd-client";
const TRUSTED_FILE: &str = "pki/etcd/ca.crt";
const CONFIG_FILE: &str = "kubeadm.yaml";

#[derive(Clone, Debug, Default)]
pub struct ControlPlane {
    pub trusted: Vec<Certificate>,
    pub client: Option<Identity>,
    /// The text of `kubeadm.yaml`, which is empty if the file is missing.
    pub(super) config: String,
}

impl ControlPlane {
    pub(super) fn read(folder: &Path) -> Result<Self, Finding> {
        Ok(Self {
            trusted: pem_files::read_bundle(&folder.join(TRUSTED_FILE))?,
            client: pem_files::read_pair(folder, CLIENT_STEM)?,
            config: crate::input::read_if_present(&folder.join(CONFIG_FILE))?
                .map(|source| source.text().to_owned())
                .unwrap_or_default(),
        })
    }

    pub(super) fn put(&self, files: &mut FileSet, folder: &Path) {
        pem_files::put_bundle(files, folder.join(TRUSTED_FILE), &self.trusted);
        pem_files::put_pair(files, folder, CLIENT_STEM, self.client.as_ref());
        if !self.config.is_empty() {
            files.insert(folder.join(CONFIG_FILE), self.config.clone());
        }
    }

    /// A new client certificate. Its common name stays, since etcd's auth takes that for the user.
    pub fn issue(&mut self, issuer: &Issuer, keys: Keys) -> Result<(), Finding> {
        let subject = Name::new(None, "kube-apiserver-etcd-client");
        let first = Profile { subject, sans: Vec::new(), usages: vec![Usage::Client] };
        let profile = self.client.as_ref().and_then(|pair| pair.chain.first()).map_or(first, Profile::of);
        self.client = Some(issuer.issue(&profile, keys.of(self.client.as_ref()))?);
        Ok(())
    }

    /// Makes the files that are missing for calling a cluster with this CA.
    pub fn complete(&mut self, issuer: &Issuer) -> Result<(), Finding> {
        if self.trusted.is_empty() {
            self.trusted.push(issuer.ca.certificate.clone());
        }
        if self.client.is_none() { self.issue(issuer, Keys::Replace) } else { Ok(()) }
    }

    /// `kubeadm.yaml` with these endpoints. The rest of the file is the user's, and stays.
    pub(super) fn config_for(&self, endpoints: &[Endpoint], layout: &Layout) -> String {
        let config = if self.config.is_empty() { new_config(layout, None) } else { self.config.clone() };
        let lines: Vec<_> = config.lines().collect();
        let after = |text: &str| lines.iter().position(|line| line.starts_with(text)).map(|position| position + 1);
        let is_inside = |line: &&&str| line.starts_with([' ', '#']) || line.trim().is_empty();
        let (start, end) = match after("etcd:") {
            Some(body) => {
                let block: Vec<_> = lines.iter().skip(body).take_while(is_inside).collect();
                (body - 1, body + block.iter().rposition(|line| line.starts_with(' ')).map_or(0, |last| last + 1))
            }
            None => after("kind: ClusterConfiguration").map_or((lines.len(), lines.len()), |next| (next, next)),
        };
        let text = |lines: &mut dyn Iterator<Item = &&str>| lines.map(|line| format!("{line}\n")).collect::<String>();
        text(&mut lines.iter().take(start)) + &etcd_block(endpoints, layout) + &text(&mut lines.iter().skip(end))
    }
}

/// A ClusterConfiguration whose `etcd` block is still empty.
pub(super) fn new_config(layout: &Layout, kubernetes: Option<Version>) -> String {
    const FIRST_WITH_V1BETA4: Version = Version::new(1, 31, 0);
    let api = if kubernetes.is_some_and(|version| version < FIRST_WITH_V1BETA4) { "v1beta3" } else { "v1beta4" };
    let version = kubernetes.map(|version| format!("kubernetesVersion: v{version}\n")).unwrap_or_default();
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

fn etcd_block(endpoints: &[Endpoint], layout: &Layout) -> String {
    crate::kubeadm::rewrite::etcd_block(endpoints, layout.certificates_dir().as_path(), true)
}
