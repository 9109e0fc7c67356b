//! kubeadm's certificates. This one table drives creating, checking, sharing, listing and renewing them.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;

use jiff::Timestamp;

use super::{Cluster, Etcd, FileSetting, NodeFacts};
use crate::pki::{Certificate, Name, Profile, San, Usage, Validity};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ca {
    Kubernetes,
    FrontProxy,
    /// Only where etcd is local.
    Etcd,
}

impl Ca {
    pub fn all_of(cluster: &Cluster) -> &'static [Self] {
        match cluster.etcd {
            Etcd::Local { .. } => &[Self::Kubernetes, Self::FrontProxy, Self::Etcd],
            _ => &[Self::Kubernetes, Self::FrontProxy],
        }
    }

    /// Its name on kubeadm's command line and in the Secret.
    pub fn name(self) -> &'static str {
        ["ca", "front-proxy-ca", "etcd-ca"][self as usize]
    }

    /// Its files' path in `certificatesDir`, less the extension.
    pub fn stem(self) -> &'static str {
        ["ca", "front-proxy-ca", "etcd/ca"][self as usize]
    }

    pub fn common_name(self) -> &'static str {
        ["kubernetes", "front-proxy-ca", "etcd-ca"][self as usize]
    }

    pub fn leaves(self) -> &'static [Leaf] {
        match self {
            Self::Kubernetes => &[Leaf::ApiServer, Leaf::KubeletClient],
            Self::FrontProxy => &[Leaf::FrontProxyClient],
            Self::Etcd => &[Leaf::EtcdServer, Leaf::EtcdPeer, Leaf::EtcdHealthcheck, Leaf::EtcdClient],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaf {
    ApiServer,
    KubeletClient,
    FrontProxyClient,
    EtcdServer,
    EtcdPeer,
    EtcdHealthcheck,
    EtcdClient,
}

impl Leaf {
    /// Its name on kubeadm's command line.
    pub fn name(self) -> String {
        self.stem().replace('/', "-")
    }

    /// Its files' path in `certificatesDir`, less the extension.
    pub fn stem(self) -> &'static str {
        match self {
            Self::ApiServer => "apiserver",
            Self::KubeletClient => "apiserver-kubelet-client",
            Self::FrontProxyClient => "front-proxy-client",
            Self::EtcdServer => "etcd/server",
            Self::EtcdPeer => "etcd/peer",
            Self::EtcdHealthcheck => "etcd/healthcheck-client",
            Self::EtcdClient => "apiserver-etcd-client",
        }
    }

    /// The static Pod that reads it.
    pub fn component(self) -> &'static str {
        match self {
            Self::EtcdServer | Self::EtcdPeer | Self::EtcdHealthcheck => "etcd",
            _ => "kube-apiserver",
        }
    }

    pub fn profile(self, cluster: &Cluster, node: &NodeFacts) -> Profile {
        const MASTERS: &str = "system:masters";
        // From 1.29, kubeadm keeps its leaves out of system:masters.
        let is_recent = cluster.release.is_at_least(29);
        let etcd_group = (!is_recent).then_some(MASTERS);
        let client =
            |group, name| Profile { subject: Name::new(group, name), sans: Vec::new(), usages: vec![Usage::Client] };
        let own = || std::iter::once(San::Dns(node.name.clone())).chain(node.address.map(San::Ip));
        match (self, &cluster.etcd) {
            (Self::ApiServer, _) => {
                let service = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"].map(str::to_owned);
                let names =
                    service.into_iter().chain([format!("kubernetes.default.svc.{}", cluster.dns_domain)]).map(San::Dns);
                let sans = names
                    .chain([San::Ip(cluster.service_address)])
                    .chain(own())
                    .chain(cluster.extra_sans.iter().cloned());
                server("kube-apiserver", sans, vec![Usage::Server])
            }
            (Self::KubeletClient, _) => client(
                Some(if is_recent { "kubeadm:cluster-admins" } else { MASTERS }),
                "kube-apiserver-kubelet-client",
            ),
            (Self::FrontProxyClient, _) => client(None, "front-proxy-client"),
            (Self::EtcdHealthcheck, _) => client(etcd_group, "kube-etcd-healthcheck-client"),
            (Self::EtcdClient, _) => client(etcd_group, "kube-apiserver-etcd-client"),
            (Self::EtcdServer | Self::EtcdPeer, etcd) => {
                let extra = match etcd {
                    Etcd::Local { server_sans, .. } if self == Self::EtcdServer => server_sans.as_slice(),
                    Etcd::Local { peer_sans, .. } => peer_sans,
                    _ => &[],
                };
                let loopback = [
                    San::Dns("localhost".to_owned()),
                    San::Ip(Ipv4Addr::LOCALHOST.into()),
                    San::Ip(Ipv6Addr::LOCALHOST.into()),
                ];
                server(
                    &node.name,
                    own().chain(loopback).chain(extra.iter().cloned()),
                    vec![Usage::Server, Usage::Client],
                )
            }
        }
    }
}

/// As kubeadm orders them: names sorted, addresses as given, no repeats.
fn server(common_name: &str, sans: impl Iterator<Item = San>, usages: Vec<Usage>) -> Profile {
    let mut profile = Profile { subject: Name::new(None, common_name), sans: Vec::new(), usages };
    profile.add_sans(sans);
    profile.sans.sort_by_cached_key(|san| if let San::Dns(name) = san { Ok(name.clone()) } else { Err(()) });
    profile
}

impl Cluster {
    /// The path of a file in `certificatesDir`.
    pub fn pki_path(&self, stem: &str, extension: &str) -> PathBuf {
        self.certificates_dir.join(format!("{stem}.{extension}"))
    }

    pub fn ca_validity(&self, now: Timestamp) -> Validity {
        let validity = Validity::starting(now, self.ca_period);
        if self.release.is_at_least(28) { validity } else { Validity { not_before: now, ..validity } }
    }

    pub fn leaf_validity(&self, ca: &Certificate, now: Timestamp) -> Validity {
        let validity = Validity::starting(now, self.leaf_period);
        if self.release.is_at_least(31) { validity } else { Validity { not_before: ca.not_before, ..validity } }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// The certificate and the key of one of kubeadm's own CAs.
    CaCertificate(Ca),
    CaKey(Ca),
    ServiceAccountKey,
    ServiceAccountPublicKey,
    External(FileSetting),
}

/// A file that every control-plane node has the same copy of.
#[derive(Clone, Debug)]
pub struct SharedFile {
    /// Its key in the `kubeadm-certs` Secret.
    pub entry: String,
    /// None for an external etcd setting that is not set. kubeadm still wants its entry.
    pub path: Option<PathBuf>,
    pub content: Content,
}

pub fn shared_files(cluster: &Cluster) -> Vec<SharedFile> {
    let own = |name: &str, stem: &str, extension: &str, content| SharedFile {
        entry: format!("{name}.{extension}"),
        path: Some(cluster.pki_path(stem, extension)),
        content,
    };
    let of_ca = |&ca: &Ca| {
        [
            own(ca.name(), ca.stem(), "crt", Content::CaCertificate(ca)),
            own(ca.name(), ca.stem(), "key", Content::CaKey(ca)),
        ]
    };
    let mut files: Vec<_> = Ca::all_of(cluster).iter().flat_map(of_ca).collect();
    files.extend([
        own("sa", "sa", "key", Content::ServiceAccountKey),
        own("sa", "sa", "pub", Content::ServiceAccountPublicKey),
    ]);
    if let Some(external) = cluster.external() {
        let entries = ["external-etcd-ca.crt", "external-etcd.crt", "external-etcd.key"];
        files.extend(FileSetting::ALL.into_iter().zip(entries).map(|(setting, entry)| SharedFile {
            entry: entry.to_owned(),
            path: external.file(setting).map(|path| path.value.clone()),
            content: Content::External(setting),
        }));
    }
    files
}
