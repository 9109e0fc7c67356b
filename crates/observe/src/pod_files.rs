//! The files and directories of the host that the API server's Pod needs.

use std::path::PathBuf;

use host::{Context, Depth, HostError, Stat};
use kubeadm_config::kubeadm::FileSetting;
use kubeadm_config::pod::{ApiServerPod, Unseen, Volume};
use report::Located;

/// These name files besides etcd's three. The API server stops if it cannot read one.
const FILE_FLAGS: [&str; 22] = [
    "admission-control-config-file",
    "audit-policy-file",
    "audit-webhook-config-file",
    "authentication-config",
    "authentication-token-webhook-config-file",
    "authorization-config",
    "authorization-policy-file",
    "authorization-webhook-config-file",
    "client-ca-file",
    "egress-selector-config-file",
    "kubelet-certificate-authority",
    "kubelet-client-certificate",
    "kubelet-client-key",
    "oidc-ca-file",
    "proxy-client-cert-file",
    "proxy-client-key-file",
    "requestheader-client-ca-file",
    "service-account-signing-key-file",
    "tls-cert-file",
    "tls-private-key-file",
    "token-auth-file",
    "tracing-config-file",
];

/// Each of its repeats is read.
const VERIFYING_KEYS: &str = "service-account-key-file";

/// This is what the host has at a path.
#[derive(Clone, PartialEq, Eq)]
pub enum Presence {
    File,
    /// This is a directory, a socket or a device.
    Other,
    Missing,
    /// The command reads no other file than the config.
    NotLookedAt,
    Unreadable(HostError),
}

pub struct PodFile {
    pub flag: &'static str,
    /// This is the path inside the Pod.
    pub path: Located<PathBuf>,
    pub on_host: Result<(PathBuf, Presence), Unseen>,
    /// This is only read for a Pod that does not run as root.
    pub stat: Option<Stat>,
}

pub struct PodFiles {
    pub files: Vec<PodFile>,
    pub volumes: Vec<(Volume, Presence)>,
}

impl PodFiles {
    pub fn observe(pod: &ApiServerPod, context: &Context) -> Self {
        let host = (context.depth >= Depth::Offline).then_some(&*context.host);
        let presence = |path: &PathBuf| {
            let Some(host) = host else {
                return Presence::NotLookedAt;
            };
            let path = host.resolve(path);
            match host.stat(&path) {
                Ok(Some(Stat { is_file: true, .. })) => Presence::File,
                Ok(Some(_)) => Presence::Other,
                Ok(None) => Presence::Missing,
                Err(error) => Presence::Unreadable(error),
            }
        };
        let file = |flag, path: &Located<String>| {
            let path = Some(path)
                .filter(|path| !path.value.is_empty())?
                .clone()
                .map(PathBuf::from);
            let on_host = pod
                .host_file(host, &path.value)
                .map(|path| (path.clone(), presence(&path)));
            let stat = || {
                let host = host.filter(|_| pod.own_user().is_some())?;
                host.stat(&host.resolve(&on_host.as_ref().ok()?.0)).ok()?
            };
            Some(PodFile {
                flag,
                path,
                stat: stat(),
                on_host,
            })
        };
        let flags = FileSetting::ALL
            .map(FileSetting::flag)
            .into_iter()
            .chain(FILE_FLAGS);
        let single = flags.filter_map(|flag| file(flag, pod.flag(flag)?));
        let repeated = pod
            .values(VERIFYING_KEYS)
            .filter_map(|path| file(VERIFYING_KEYS, path));
        let volumes = pod.mounts.iter().filter_map(|mount| mount.volume.as_ref());
        Self {
            files: single.chain(repeated).collect(),
            volumes: volumes
                .map(|volume| (volume.clone(), presence(&volume.host_path.value)))
                .collect(),
        }
    }
}
