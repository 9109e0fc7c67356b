//! Every certificate that a control-plane node has, wherever it is kept.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use jiff::Timestamp;

use crate::checks::certificates::PemFile;
use crate::checks::disk::Disk;
use crate::kubeadm::{Ca, Cluster, FileSetting, KUBERNETES_DIR, Leaf};
use crate::report::{Finding, Located};
use crate::{input, pki, yaml};

/// Those that kubeadm renews. The kubelet renews its own.
const KUBECONFIGS: [&str; 4] = ["admin.conf", "controller-manager.conf", "scheduler.conf", "super-admin.conf"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Own(Ca, Leaf),
    Kubeconfig(&'static str),
    ExternalEtcdClient,
}

pub struct Holding {
    pub kind: Kind,
    pub certificate: PemFile,
    pub key: PemFile,
    pub ca: PemFile,
    /// The certificate's base64 and its place, if it stands inside a kubeconfig.
    pub embedded: Option<Located<String>>,
}

impl Kind {
    pub fn all_of(cluster: &Cluster) -> Vec<Self> {
        let own = Ca::all_of(cluster).iter().flat_map(|&ca| ca.leaves().iter().map(move |&leaf| Self::Own(ca, leaf)));
        let external = cluster
            .effective_external()
            .and_then(|external| external.file(FileSetting::Certificate).map(|_| Self::ExternalEtcdClient));
        own.chain(external).chain(KUBECONFIGS.map(Self::Kubeconfig)).collect()
    }

    /// As on kubeadm's command line.
    pub fn name(self) -> String {
        match self {
            Self::Own(_, leaf) => leaf.name(),
            Self::Kubeconfig(name) => name.to_owned(),
            Self::ExternalEtcdClient => Leaf::EtcdClient.name(),
        }
    }

    /// The static Pod that reads it.
    pub fn component(self) -> Option<&'static str> {
        match self {
            Self::Own(_, leaf) => Some(leaf.component()),
            Self::ExternalEtcdClient => Some(Leaf::EtcdClient.component()),
            Self::Kubeconfig("controller-manager.conf") => Some("kube-controller-manager"),
            Self::Kubeconfig("scheduler.conf") => Some("kube-scheduler"),
            Self::Kubeconfig(_) => None,
        }
    }

    /// None if the node does not have it.
    pub fn find(self, cluster: &Cluster, disk: Disk) -> Result<Option<Holding>, Finding> {
        let holding = |certificate, key, ca| Holding { kind: self, certificate, key, ca, embedded: None };
        let ca_of = |ca: Ca| disk.pki(cluster, ca.stem(), "crt");
        Ok(match self {
            Self::Own(ca, leaf) => {
                let found =
                    holding(disk.pki(cluster, leaf.stem(), "crt"), disk.pki(cluster, leaf.stem(), "key"), ca_of(ca));
                (!found.certificate.is_missing()).then_some(found)
            }
            Self::ExternalEtcdClient => cluster.effective_external().and_then(|external| {
                let [ca, certificate, key] = FileSetting::ALL.map(|setting| disk.external(&external, setting));
                Some(holding(certificate?, key?, ca?))
            }),
            Self::Kubeconfig(name) => {
                let file = disk.pem(&Path::new(KUBERNETES_DIR).join(name));
                if file.is_missing() {
                    return Ok(None);
                }
                let stream = yaml::parse(&input::decode(&file.title, file.bytes()?.to_vec())?)?;
                let users =
                    stream.documents.iter().filter_map(|document| document.get("users")).flat_map(yaml::Node::items);
                users.filter_map(|named| named.get("user")).find_map(|user| {
                    let part = |field: &str| match user.get(&format!("{field}-data")).and_then(yaml::Node::located_text)
                    {
                        Some(data) => Some((
                            PemFile::in_memory(&file.path, STANDARD.decode(&data.value).unwrap_or_default()),
                            Some(data),
                        )),
                        None => Some((disk.pem(&Path::new(KUBERNETES_DIR).join(user.get(field)?.text()?)), None)),
                    };
                    let ((certificate, embedded), (key, _)) = (part("client-certificate")?, part("client-key")?);
                    // The folder is the same for every config, so the file may be another cluster's.
                    Some(Holding { embedded, ..holding(certificate, key, ca_of(Ca::Kubernetes)) })
                        .filter(|found| !found.is_from_another_ca())
                })
            }
        })
    }
}

impl Holding {
    fn is_from_another_ca(&self) -> bool {
        let (Ok(chain), Ok(roots)) = (self.certificate.certificates(), self.ca.certificates()) else { return false };
        pki::verify(&chain, &roots, &[], Timestamp::UNIX_EPOCH).untrusted_issuer().is_some()
    }

    /// The content of the certificate's file with `pem` in the certificate's place.
    pub fn file_with(&self, pem: &str) -> String {
        match &self.embedded {
            Some(data) => data.location.source().text().replace(&data.value, &STANDARD.encode(pem)),
            None => pem.to_owned() + &self.certificate.private_key().map(|key| key.pem()).unwrap_or_default(),
        }
    }
}
