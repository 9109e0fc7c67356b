//! Every certificate. This one table drives creating, checking, sharing, listing and renewing them.

use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use pki::{Certificate, Name, Profile, San, Usage, Validity};

use crate::kubeadm::{ClusterConfig, Etcd, FileSetting, KUBERNETES_DIR, NodeFacts, NodeRole};
use crate::pod::ApiServerPod;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ca {
    Kubernetes,
    FrontProxy,
    /// This CA exists only where etcd is local.
    Etcd,
}

impl Ca {
    pub fn all_of(cluster: &ClusterConfig) -> &'static [Self] {
        match cluster.etcd {
            Etcd::Local { .. } => &[Self::Kubernetes, Self::FrontProxy, Self::Etcd],
            _ => &[Self::Kubernetes, Self::FrontProxy],
        }
    }

    /// Returns its name on kubeadm's command line and in the Secret.
    pub fn name(self) -> &'static str {
        ["ca", "front-proxy-ca", "etcd-ca"][self as usize]
    }

    /// Returns its files' path in `certificatesDir`, less the extension.
    pub fn stem(self) -> &'static str {
        ["ca", "front-proxy-ca", "etcd/ca"][self as usize]
    }

    pub fn common_name(self) -> &'static str {
        ["kubernetes", "front-proxy-ca", "etcd-ca"][self as usize]
    }

    /// Returns the certificates that it signs in `certificatesDir`.
    pub fn leaves(self) -> impl Iterator<Item = Leaf> {
        Leaf::at(Home::CertificatesDir).filter(move |leaf| leaf.ca() == self)
    }
}

/// The variants are in the order of [`TABLE`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaf {
    ApiServer,
    KubeletClient,
    FrontProxyClient,
    EtcdServer,
    EtcdPeer,
    EtcdHealthcheck,
    EtcdClient,
    Admin,
    ControllerManager,
    Scheduler,
    SuperAdmin,
    Kubelet,
    MemberServer,
    MemberPeer,
}

/// This says where a certificate is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Home {
    CertificatesDir,
    /// It is inside a kubeconfig in `/etc/kubernetes`.
    Kubeconfig,
    /// It is in a member's part of a cluster directory.
    MemberDirectory,
}

/// This is the certificate; its home and its path there, less `.crt` or `.key`; its CA; its common
/// name, unless that is its holder's own; its usages; and the program that reads it.
struct Row(
    Leaf,
    Home,
    &'static str,
    Ca,
    Option<&'static str>,
    &'static [Usage],
    Option<&'static str>,
);

pub const API_SERVER: &str = "kube-apiserver";
pub const KUBELET: &str = "kubelet";

#[rustfmt::skip]
const TABLE: [Row; 14] = {
    use {Ca::{Etcd, FrontProxy, Kubernetes}, Home::{CertificatesDir as Pki, Kubeconfig, MemberDirectory}};
    const CLIENT: &[Usage] = &[Usage::Client];
    // A member is also a client: the peer of other members, and the server of its own JSON gateway.
    const BOTH: &[Usage] = &[Usage::Server, Usage::Client];
    const API: Option<&str> = Some(API_SERVER);
    [
        Row(Leaf::ApiServer, Pki, "apiserver", Kubernetes, Some("kube-apiserver"), &[Usage::Server], API),
        Row(Leaf::KubeletClient, Pki, "apiserver-kubelet-client", Kubernetes, Some("kube-apiserver-kubelet-client"), CLIENT, API),
        Row(Leaf::FrontProxyClient, Pki, "front-proxy-client", FrontProxy, Some("front-proxy-client"), CLIENT, API),
        Row(Leaf::EtcdServer, Pki, "etcd/server", Etcd, None, BOTH, Some("etcd")),
        Row(Leaf::EtcdPeer, Pki, "etcd/peer", Etcd, None, BOTH, Some("etcd")),
        Row(Leaf::EtcdHealthcheck, Pki, "etcd/healthcheck-client", Etcd, Some("kube-etcd-healthcheck-client"), CLIENT, Some("etcd")),
        Row(Leaf::EtcdClient, Pki, "apiserver-etcd-client", Etcd, Some("kube-apiserver-etcd-client"), CLIENT, API),
        Row(Leaf::Admin, Kubeconfig, "admin.conf", Kubernetes, Some("kubernetes-admin"), CLIENT, None),
        Row(Leaf::ControllerManager, Kubeconfig, "controller-manager.conf", Kubernetes, Some("system:kube-controller-manager"), CLIENT, Some("kube-controller-manager")),
        Row(Leaf::Scheduler, Kubeconfig, "scheduler.conf", Kubernetes, Some("system:kube-scheduler"), CLIENT, Some("kube-scheduler")),
        Row(Leaf::SuperAdmin, Kubeconfig, "super-admin.conf", Kubernetes, Some("kubernetes-super-admin"), CLIENT, None),
        Row(Leaf::Kubelet, Kubeconfig, "kubelet.conf", Kubernetes, None, CLIENT, Some(KUBELET)),
        Row(Leaf::MemberServer, MemberDirectory, "pki/server", Etcd, None, BOTH, None),
        Row(Leaf::MemberPeer, MemberDirectory, "pki/peer", Etcd, None, BOTH, None),
    ]
};

impl Leaf {
    pub fn at(home: Home) -> impl Iterator<Item = Self> {
        TABLE
            .iter()
            .filter(move |row| row.1 == home)
            .map(|row| row.0)
    }

    /// Returns the certificates that `renew` may find on some node. The kubelet renews its own.
    pub fn renewable() -> impl Iterator<Item = Self> {
        Self::at(Home::CertificatesDir)
            .chain(Self::at(Home::Kubeconfig))
            .filter(|leaf| *leaf != Self::Kubelet)
    }

    /// Returns the certificates that `renew` and `check-expiration` cover on this node.
    pub fn of_node(cluster: &ClusterConfig, pod: &ApiServerPod) -> Vec<Self> {
        let has_pair = pod
            .etcd
            .as_ref()
            .is_some_and(|etcd| etcd.file(FileSetting::Certificate).is_some());
        let external = (has_pair && !cluster.has_local_etcd()).then_some(Self::EtcdClient);
        let kubeconfigs = Self::renewable().filter(|leaf| leaf.home() == Home::Kubeconfig);
        Ca::all_of(cluster)
            .iter()
            .flat_map(|ca| ca.leaves())
            .chain(external)
            .chain(kubeconfigs)
            .collect()
    }

    /// Returns the kubeconfigs that kubeadm makes, and so demands of a node without the Kubernetes
    /// CA's key.
    pub fn kubeconfigs_for(role: NodeRole, cluster: &ClusterConfig) -> impl Iterator<Item = Self> {
        Self::at(Home::Kubeconfig).filter(move |leaf| match leaf {
            // A joining kubelet asks for its own.
            Self::Kubelet => role == NodeRole::Init,
            Self::SuperAdmin => role == NodeRole::Init && cluster.release.is_at_least(29),
            _ => true,
        })
    }

    pub fn home(self) -> Home {
        TABLE[self as usize].1
    }

    /// Returns its path in its home, less `.crt` or `.key`.
    pub fn stem(self) -> &'static str {
        TABLE[self as usize].2
    }

    pub fn ca(self) -> Ca {
        TABLE[self as usize].3
    }

    /// Returns the program that reads it.
    pub fn component(self) -> Option<&'static str> {
        TABLE[self as usize].6
    }

    /// Returns its name on kubeadm's command line.
    pub fn name(self) -> String {
        self.stem().replace('/', "-")
    }

    pub fn kubeconfig_path(self) -> PathBuf {
        Path::new(KUBERNETES_DIR).join(self.stem())
    }

    /// Returns the profile with no SAN yet. `holder` is the name of the node or the member.
    pub fn bare_profile(self, holder: &str, group: Option<&str>) -> Profile {
        let Row(.., common_name, usages, _) = &TABLE[self as usize];
        Profile {
            subject: Name::new(group, common_name.unwrap_or(holder)),
            sans: Vec::new(),
            usages: usages.to_vec(),
        }
    }

    /// Returns the profile as kubeadm makes it.
    pub fn profile(self, cluster: &ClusterConfig, node: &NodeFacts) -> Profile {
        // From 1.29, kubeadm keeps its leaves out of system:masters.
        let group = match (self, cluster.release.is_at_least(29)) {
            (Self::KubeletClient, _) if cluster.release.binds_kubelet_client_by_name() => None,
            (Self::KubeletClient | Self::Admin, true) => Some("kubeadm:cluster-admins"),
            (
                Self::KubeletClient | Self::Admin | Self::EtcdHealthcheck | Self::EtcdClient,
                false,
            )
            | (Self::SuperAdmin, _) => Some("system:masters"),
            (Self::Kubelet, _) => Some("system:nodes"),
            _ => None,
        };
        let own = std::iter::once(San::Dns(node.name.clone())).chain(node.address.map(San::Ip));
        let loopback = [
            San::for_host("localhost"),
            San::Ip(Ipv4Addr::LOCALHOST.into()),
            San::Ip(Ipv6Addr::LOCALHOST.into()),
        ];
        let holder = if self == Self::Kubelet {
            format!("system:node:{}", node.name)
        } else {
            node.name.clone()
        };
        let mut profile = self.bare_profile(&holder, group);
        match (self, &cluster.etcd) {
            (Self::ApiServer, _) => {
                let full = cluster.service_name();
                let names = [
                    "kubernetes",
                    "kubernetes.default",
                    "kubernetes.default.svc",
                    &full,
                ]
                .map(|name| San::Dns(name.to_owned()));
                profile.add_sans(
                    names
                        .into_iter()
                        .chain([San::Ip(cluster.service_address)])
                        .chain(own)
                        .chain(cluster.extra_sans.clone()),
                );
            }
            (
                Self::EtcdServer,
                Etcd::Local {
                    server_sans: extra, ..
                },
            )
            | (
                Self::EtcdPeer,
                Etcd::Local {
                    peer_sans: extra, ..
                },
            ) => {
                profile.add_sans(own.chain(loopback).chain(extra.clone()));
            }
            (Self::EtcdServer | Self::EtcdPeer, _) => profile.add_sans(own.chain(loopback)),
            _ => {}
        }
        // kubeadm sorts the names, and leaves the addresses as they are given.
        profile.sans.sort_by_cached_key(|san| {
            if let San::Dns(name) = san {
                Ok(name.clone())
            } else {
                Err(())
            }
        });
        profile
    }
}

/// This is what one of kubeadm's `init phase certs NAME` makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Ca(Ca),
    Leaf(Leaf),
    ServiceAccount,
}

impl Part {
    /// Each CA comes before its leaves.
    pub fn all() -> impl Iterator<Item = Self> {
        let of_ca = |ca: Ca| std::iter::once(Self::Ca(ca)).chain(ca.leaves().map(Self::Leaf));
        [Ca::Kubernetes, Ca::FrontProxy, Ca::Etcd]
            .into_iter()
            .flat_map(of_ca)
            .chain([Self::ServiceAccount])
    }

    pub fn name(self) -> String {
        match self {
            Self::Ca(ca) => ca.name().to_owned(),
            Self::Leaf(leaf) => leaf.name(),
            Self::ServiceAccount => "sa".to_owned(),
        }
    }

    /// Returns the CA that it is, or that signs it.
    pub fn ca(self) -> Option<Ca> {
        match self {
            Self::Ca(ca) => Some(ca),
            Self::Leaf(leaf) => Some(leaf.ca()),
            Self::ServiceAccount => None,
        }
    }
}

impl ClusterConfig {
    /// Returns the path of a file in `certificatesDir`.
    pub fn pki_path(&self, stem: &str, extension: &str) -> PathBuf {
        self.certificates_dir.join(format!("{stem}.{extension}"))
    }

    pub fn ca_validity(&self, now: Timestamp) -> Validity {
        let validity = Validity::starting(now, self.ca_period);
        if self.release.is_at_least(28) {
            validity
        } else {
            Validity {
                not_before: now,
                ..validity
            }
        }
    }

    pub fn leaf_validity(&self, ca: &Certificate, now: Timestamp) -> Validity {
        let validity = Validity::starting(now, self.leaf_period);
        if self.release.is_at_least(31) {
            validity
        } else {
            Validity {
                not_before: ca.not_before,
                ..validity
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    /// These are the certificate and the key of one of kubeadm's own CAs.
    CaCertificate(Ca),
    CaKey(Ca),
    ServiceAccountKey,
    ServiceAccountPublicKey,
    External(FileSetting),
}

/// This is a file that every control-plane node has the same copy of.
#[derive(Clone, Debug)]
pub struct SharedFile {
    /// This is its key in the `kubeadm-certs` Secret.
    pub entry: String,
    /// This is None for an external etcd setting that is not set. kubeadm still wants its entry.
    pub path: Option<PathBuf>,
    pub content: Content,
}

pub fn shared_files(cluster: &ClusterConfig) -> Vec<SharedFile> {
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
        let entries = [
            "external-etcd-ca.crt",
            "external-etcd.crt",
            "external-etcd.key",
        ];
        files.extend(
            FileSetting::ALL
                .into_iter()
                .zip(entries)
                .map(|(setting, entry)| SharedFile {
                    entry: entry.to_owned(),
                    path: external.file(setting).map(|path| path.value.clone()),
                    content: Content::External(setting),
                }),
        );
    }
    files
}
