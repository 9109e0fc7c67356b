//! The ClusterConfiguration.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;

use ipnet::IpNet;
use jiff::SignedDuration;
use pki::{Algorithm, San};
use report::codes::config;
use report::{Located, Location, Severity};
use text::DAY;
use yaml::Node;

use super::external::{self, External};
use super::fields::{self, Fields, Objection, object};
use super::gates;
use super::release::{ApiVersion, KubernetesRelease, STILL};

#[derive(Clone, Debug)]
pub struct ClusterConfig {
    pub location: Location,
    /// This is the document as written, and null if the file has only an InitConfiguration.
    pub document: Node,
    pub api: ApiVersion,
    pub release: KubernetesRelease,
    pub certificates_dir: PathBuf,
    pub control_plane_endpoint: Option<Located<String>>,
    pub algorithm: Algorithm,
    pub algorithm_is_stated: bool,
    pub leaf_period: SignedDuration,
    pub ca_period: SignedDuration,
    pub etcd: Etcd,
    pub service_address: IpAddr,
    pub dns_domain: String,
    /// This is the control-plane endpoint's host, then `certSANs`.
    pub extra_sans: Vec<San>,
    /// This is true if no config is at hand, and this was worked out from a manifest or from
    /// flags.
    pub is_implied: bool,
}

#[derive(Clone, Debug)]
pub enum Etcd {
    Local {
        server_sans: Vec<San>,
        peer_sans: Vec<San>,
    },
    External(Box<External>),
    /// The section has an error that leaves its meaning open.
    Unclear,
}

impl ClusterConfig {
    pub fn external(&self) -> Option<&External> {
        if let Etcd::External(external) = &self.etcd {
            Some(external)
        } else {
            None
        }
    }

    /// Returns the whole name of the `kubernetes` Service.
    pub fn service_name(&self) -> String {
        format!("kubernetes.default.svc.{}", self.dns_domain)
    }

    /// Returns `controlPlaneEndpoint` as `HOST:PORT`, if it states a port.
    pub fn control_plane_address(&self) -> Option<String> {
        let text = &self.control_plane_endpoint.as_ref()?.value;
        fields::host_and_port(text).ok()?.1.map(|_| text.clone())
    }

    /// Reads everything but the etcd section.
    pub(super) fn read(fields: &mut Fields) -> Self {
        let api = fields.api;
        let release = read_release(fields);
        let (sans_path, flags_path) = if api < ApiVersion::V1Beta1 {
            ("apiServerCertSANs", "apiServerExtraArgs")
        } else {
            ("apiServer.certSANs", "apiServer.extraArgs")
        };
        let endpoint_path = if api < ApiVersion::V1Alpha3 {
            "api.controlPlaneEndpoint"
        } else {
            "controlPlaneEndpoint"
        };
        let mut extra_sans = Vec::from_iter(
            fields
                .parse(endpoint_path, fields::host_and_port)
                .map(|endpoint| endpoint.value.0),
        );
        extra_sans.extend(fields.parse_all(sans_path, fields::san));
        fields.arguments(flags_path);
        check_other_components(fields, release);
        let ValidityPeriods {
            leaf: leaf_period,
            ca: ca_period,
        } = read_periods(fields);
        let algorithm = read_algorithm(fields, release);
        let default_service = IpAddr::from([10, 96, 0, 1]);
        Self {
            location: fields
                .node
                .get("kind")
                .unwrap_or(fields.node)
                .location
                .clone(),
            document: fields.node.clone(),
            api,
            release,
            certificates_dir: fields
                .parse("certificatesDir", fields::absolute_path)
                .map_or(super::DEFAULT_CERTIFICATES_DIR.into(), |dir| dir.value),
            control_plane_endpoint: fields.text(endpoint_path),
            algorithm: algorithm.unwrap_or_default(),
            algorithm_is_stated: algorithm.is_some(),
            leaf_period,
            ca_period,
            etcd: Etcd::Unclear,
            service_address: fields
                .parse("networking.serviceSubnet", service_address)
                .map_or(default_service, |address| address.value),
            dns_domain: fields
                .parse("networking.dnsDomain", fields::dns_name)
                .map_or("cluster.local".to_owned(), |domain| domain.value),
            extra_sans,
            is_implied: false,
        }
    }

    pub(super) fn read_etcd(&mut self, fields: &mut Fields) {
        let is_flat = fields.api == ApiVersion::V1Alpha1;
        let (local, external) = if is_flat {
            ("etcd", "etcd")
        } else {
            ("etcd.local", "etcd.external")
        };
        let is_external = if is_flat {
            !fields.texts("etcd.endpoints").is_empty()
        } else {
            fields.node.at(external).is_some()
        };
        let key_of = |name| {
            fields
                .node
                .get("etcd")
                .and_then(|etcd| etcd.entry(name))
                .map(|entry| entry.key.location.clone())
        };
        self.etcd = match (
            fields.node.at(local).and(key_of("local")),
            key_of("external"),
        ) {
            (Some(local), _) if is_external => {
                fields.add(
                    config::ETCD_INVALID
                        .finding(
                            "etcd has both local and external, which kubeadm refuses",
                            "remove local",
                        )
                        .at(&local),
                );
                Etcd::Unclear
            }
            _ if is_external => {
                Etcd::External(Box::new(external::read(fields, external, self.release)))
            }
            (None, Some(empty)) => {
                let message = "etcd.external is empty, so kubeadm would set up a local etcd";
                fields.add(
                    config::ETCD_KEY
                        .finding(
                            message,
                            "indent endpoints and the files below it, or remove it",
                        )
                        .at(&empty),
                );
                Etcd::Unclear
            }
            _ => {
                fields.parse(&format!("{local}.dataDir"), fields::absolute_path);
                fields.arguments(&format!("{local}.extraArgs"));
                let mut sans = |name| fields.parse_all(&format!("{local}.{name}"), fields::san);
                Etcd::Local {
                    server_sans: sans("serverCertSANs"),
                    peer_sans: sans("peerCertSANs"),
                }
            }
        };
    }
}

fn read_release(fields: &mut Fields) -> KubernetesRelease {
    let api = fields.api;
    let parse = |text: &str| {
        KubernetesRelease::parse(text, api).map_or_else(
            || {
                object(
                    "is not a version",
                    "write all three numbers, such as v1.34.3",
                )
            },
            Ok,
        )
    };
    let Some(release) = fields.parse("kubernetesVersion", parse) else {
        return KubernetesRelease::assumed(api);
    };
    fields
        .found
        .add(release.value.note().map(|note| note.at(&release.location)));
    release.value
}

fn read_algorithm(fields: &mut Fields, release: KubernetesRelease) -> Option<Algorithm> {
    let parse = |text: &str| {
        let problem = if release.is_newer_than_known() {
            "is not an algorithm whose keys can be made or read here"
        } else {
            "is not an algorithm that kubeadm knows"
        };
        text.parse()
            .or_else(|expected: String| object(problem, expected))
    };
    let named = if fields.api >= ApiVersion::V1Beta4 {
        fields.parse("encryptionAlgorithm", parse)
    } else {
        None
    };
    if let Some(Located {
        value: Algorithm::EcdsaP384,
        location,
    }) = &named
    {
        fields.found.add(
            release
                .lacks("the algorithm ECDSA-P384", &(34..=STILL), fields.api)
                .map(|finding| finding.at(location)),
        );
    }
    match fields
        .node
        .at("featureGates.PublicKeysECDSA")
        .and_then(Node::bool)
    {
        Some(true) => Some(Algorithm::EcdsaP256),
        Some(false) => Some(Algorithm::Rsa2048),
        None => named.map(|named| named.value),
    }
}

struct ValidityPeriods {
    leaf: SignedDuration,
    ca: SignedDuration,
}

fn read_periods(fields: &mut Fields) -> ValidityPeriods {
    let mut period = |path: &str| {
        if fields.api < ApiVersion::V1Beta4 {
            return None;
        }
        let text = fields.text(path)?;
        let period = text::parse_go_duration(&text.value)?;
        fields.accept(path, &text, |_| {
            if period.is_positive() {
                Ok(period)
            } else {
                object(
                    "is not above zero, so new certificates would already be expired",
                    "write a period such as 8760h",
                )
            }
        })
    };
    let leaf = period("certificateValidityPeriod");
    let ca = period("caCertificateValidityPeriod");
    let periods = ValidityPeriods {
        leaf: leaf.as_ref().map_or(DAY * 365, |leaf| leaf.value),
        ca: ca.as_ref().map_or(DAY * 3650, |ca| ca.value),
    };
    if let Some(written) = leaf.or(ca)
        && periods.leaf > periods.ca
    {
        let message = "certificateValidityPeriod is longer than caCertificateValidityPeriod, and \
                       a certificate stops working when its CA expires";
        fields.add(
            config::VALUE
                .finding(message, "make the CA's period the longer one")
                .at(&written.location)
                .with_severity(Severity::Warning),
        );
    }
    periods
}

/// Values that we do not use, and that would stop kubeadm.
fn check_other_components(fields: &mut Fields, release: KubernetesRelease) {
    fields.arguments("scheduler.extraArgs");
    let flags: HashMap<_, _> = fields
        .arguments("controllerManager.extraArgs")
        .into_iter()
        .collect();
    let node_mask = |subnet: &IpNet| {
        let (flag, default) = if subnet.addr().is_ipv4() {
            ("node-cidr-mask-size-ipv4", 24)
        } else {
            ("node-cidr-mask-size-ipv6", 64)
        };
        flags
            .get(flag)
            .or_else(|| flags.get("node-cidr-mask-size"))
            .and_then(|size| size.value.parse().ok())
            .unwrap_or(default)
    };
    let allocates = !release.is_at_least(29)
        || flags
            .get("allocate-node-cidrs")
            .is_none_or(|flag| flag.value != "false");
    fields.parse("networking.podSubnet", |text| {
        let fits = |subnet: &IpNet| {
            u8::checked_sub(node_mask(subnet), subnet.prefix_len()).is_some_and(|bits| bits <= 16)
        };
        if !release.is_at_least(20)
            || subnets(text)?
                .iter()
                .all(|subnet| !allocates || fits(subnet))
        {
            Ok(())
        } else {
            object(
                "does not fit the size of a node's subnet",
                "make its mask up to 16 bits shorter than node-cidr-mask-size",
            )
        }
    });
    for path in [
        "imageRepository",
        "dns.imageRepository",
        "etcd.local.imageRepository",
    ] {
        fields.parse(path, fields::image_repository);
    }
    for gate in gates::listed(fields.node, fields.api) {
        fields.found.add(gates::check(gate, release, fields.api));
    }
}

fn subnets(text: &str) -> Result<Vec<IpNet>, Objection> {
    match text
        .split(',')
        .map(str::parse)
        .collect::<Result<Vec<IpNet>, _>>()
    {
        Ok(subnets)
            if subnets.len() == 1
                || matches!(subnets[..], [first, second] if first.addr().is_ipv4() != second.addr().is_ipv4()) =>
        {
            Ok(subnets)
        }
        _ => object(
            "is not one CIDR, or one of each IP family",
            "write 10.96.0.0/12, or two with a comma and no space between",
        ),
    }
}

/// Returns the address of the `kubernetes` Service.
fn service_address(text: &str) -> Result<IpAddr, Objection> {
    let subnets = subnets(text)?;
    let address = subnets.first().map(|first| match first.network() {
        IpAddr::V4(network) => IpAddr::V4((network.to_bits() | 1).into()),
        IpAddr::V6(network) => IpAddr::V6((network.to_bits() | 1).into()),
    });
    let has_usable_size =
        |subnet: &IpNet| (4..=20).contains(&(subnet.max_prefix_len() - subnet.prefix_len()));
    match address {
        Some(address) if subnets.iter().all(has_usable_size) => Ok(address),
        _ => object(
            "is too small or too large",
            "use a mask from /12 to /28, or from /108 to /124 for IPv6",
        ),
    }
}
