//! What a manifest tells of the config that it was written from, for a node whose config file is
//! gone.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use host::Host;
use net::UrlHost;
use pki::San;
use report::Located;

use super::API_SERVER_PORT;
use super::tree::{map, text};
use super::{ApiServerPod, generated};
use crate::kubeadm::{ClusterConfig, Etcd, External, FileSetting, NodeFacts};

impl ApiServerPod {
    /// What no flag shows has kubeadm's default.
    pub fn implied_config(&self) -> ClusterConfig {
        let setting = |key, flag: &str, convert: &dyn Fn(&str) -> Option<String>| {
            let flag = self.flag(flag)?;
            Some((key, text(convert(&flag.value)?, &flag.location)))
        };
        let directory = self.certificates_dir().map(|directory| {
            (
                "certificatesDir",
                text(directory.value.to_string_lossy(), &directory.location),
            )
        });
        let networking = [
            setting("serviceSubnet", "service-cluster-ip-range", &|range| {
                Some(range.to_owned())
            }),
            setting("dnsDomain", "service-account-issuer", &|issuer| {
                issuer
                    .strip_prefix("https://kubernetes.default.svc.")
                    .map(str::to_owned)
            }),
        ];
        let networking = (
            "networking",
            map(networking.into_iter().flatten(), &self.location),
        );
        let mut cluster = ClusterConfig::implied_by(&map(
            directory.into_iter().chain([networking]),
            &self.location,
        ));
        cluster.release = self.release;
        let has_local_files = |etcd: &External| {
            let mut usual = FileSetting::ALL
                .into_iter()
                .zip(generated::LOCAL_ETCD_FILES);
            usual.all(|(setting, name)| {
                etcd.file(setting)
                    .is_some_and(|file| file.value == cluster.certificates_dir.join(name))
            })
        };
        if let Some(etcd) = self
            .etcd
            .as_ref()
            .filter(|etcd| !self.uses_etcd_of_its_node() || !has_local_files(etcd))
        {
            cluster.etcd = Etcd::External(Box::new(etcd.clone()));
        }
        cluster
    }

    /// Returns the directory on the host that most of kubeadm's own flags point into, since
    /// `extraArgs` may have moved some.
    fn certificates_dir(&self) -> Option<Located<PathBuf>> {
        let files = generated::PKI_FLAGS
            .iter()
            .filter_map(|(flag, _)| self.flag(flag));
        let directories: Vec<_> = files
            .filter_map(|file| Some((Path::new(&file.value).parent()?, &file.location)))
            .collect();
        let (inside, place) = directories.iter().max_by_key(|(directory, _)| {
            directories
                .iter()
                .filter(|(other, _)| other == directory)
                .count()
        })?;
        Some(Located::new(
            self.host_path(None, inside)
                .unwrap_or_else(|_| inside.to_path_buf()),
            place,
        ))
    }

    /// Returns false if its flags show that it runs from another `certificatesDir` than the
    /// config's.
    pub fn may_belong_to(&self, cluster: &ClusterConfig) -> bool {
        let mut files = generated::PKI_FLAGS
            .iter()
            .filter_map(|(flag, _)| self.flag(flag))
            .peekable();
        files.peek().is_none()
            || files.any(|file| Path::new(&file.value).starts_with(&cluster.certificates_dir))
    }

    /// The node's name is a guess, and so is the cluster's domain unless `cluster` is its real
    /// config.
    pub fn implied_node(&self, cluster: &ClusterConfig, host: &dyn Host) -> NodeFacts {
        let name = match host.name() {
            Ok(name) => name.trim().to_lowercase(),
            Err(error) => return NodeFacts::unseen(error),
        };
        let domain = cluster
            .is_implied
            .then(|| format!("kubernetes.default.svc.{}", cluster.dns_domain));
        let service = (cluster.is_implied && self.flag("service-cluster-ip-range").is_none())
            .then_some(San::Ip(cluster.service_address));
        let guessed = std::iter::once(name.clone())
            .chain(domain)
            .map(San::Dns)
            .chain(service)
            .collect();
        NodeFacts {
            name,
            address: self.advertise_address(),
            guessed,
            unseen: None,
        }
    }

    pub fn advertise_address(&self) -> Option<IpAddr> {
        self.flag("advertise-address")?
            .value
            .parse()
            .ok()
            .filter(|address: &IpAddr| !address.is_unspecified())
    }

    pub fn secure_port(&self) -> u16 {
        self.flag("secure-port")
            .and_then(|port| port.value.parse().ok())
            .unwrap_or(API_SERVER_PORT)
    }

    /// Tells whether its one endpoint is on this node, as with an etcd that kubeadm runs.
    pub fn uses_etcd_of_its_node(&self) -> bool {
        let is_own = |host: &UrlHost| {
            host.is_loopback()
                || self
                    .advertise_address()
                    .is_some_and(|own| *host == UrlHost::Ip(own))
        };
        matches!(self.etcd.as_ref().map(|etcd| &etcd.endpoints[..]), Some([only]) if is_own(&only.value.host))
    }
}
