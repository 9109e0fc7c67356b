//! The flags that kubeadm takes in the place of a config, read as the fields that they stand for.

use pki::San;
use report::codes::general;
use report::{Finding, Findings, Location};
use yaml::Node;

use super::config::Reading;
use super::fields::Fields;
use super::release::ApiVersion;
use super::{ClusterConfig, Config, Join, NodeConfig};
use crate::pod::tree::{list, map, text};

#[derive(Clone, Debug, Default)]
pub struct Flags {
    pub certificates_dir: Option<String>,
    pub kubernetes_version: Option<String>,
    pub control_plane_endpoint: Option<String>,
    pub service_cidr: Option<String>,
    pub dns_domain: Option<String>,
    pub extra_sans: Vec<String>,
    pub advertise_address: Option<String>,
    pub bind_port: Option<u16>,
    pub node_name: Option<String>,
    pub patches: Option<String>,
}

impl Flags {
    pub fn location() -> Location {
        Location::of_file("<command line>")
    }

    /// Returns the config that `kubeadm init` makes of the flags. Its etcd is local.
    pub fn config(&self) -> Reading<Config> {
        let document = self.document();
        let mut found = Findings::default();
        let mut fields = Fields {
            node: &document,
            api: ApiVersion::V1Beta4,
            found: &mut found,
        };
        let mut cluster = ClusterConfig {
            is_implied: true,
            ..ClusterConfig::read(&mut fields)
        };
        cluster.read_etcd(&mut fields);
        let mut node = NodeConfig::read(&mut fields, "localAPIEndpoint");
        // The node may have been set up with flags that this call leaves out.
        node.assumed.extend(
            self.service_cidr
                .is_none()
                .then_some(San::Ip(cluster.service_address)),
        );
        node.assumed.extend(
            self.dns_domain
                .is_none()
                .then(|| San::Dns(cluster.service_name())),
        );
        match found.list.iter().find(|finding| finding.is_error()) {
            Some(error) => (Findings::default(), Err(as_wrong_call(error))),
            None => (
                found,
                Ok(Config {
                    cluster: Some(cluster),
                    node,
                    ..Config::of_flags()
                }),
            ),
        }
    }

    pub fn node(&self) -> Result<NodeConfig, Finding> {
        self.config().1.map(|config| NodeConfig {
            assumed: Vec::new(),
            ..config.node
        })
    }

    /// Each value's place is its flag.
    fn document(&self) -> Node {
        let whole = Self::location();
        let field = |key: &'static str, flag: &str, value: &Option<String>| {
            Some((key, text(value.as_ref()?, &Location::of_file(flag))))
        };
        let section = |key: &'static str, fields: &[Option<(&str, Node)>]| {
            Some((key, map(fields.iter().flatten().cloned(), &whole)))
        };
        let sans = self
            .extra_sans
            .iter()
            .filter(|value| !value.is_empty())
            .flat_map(|value| value.split(','));
        let sans = sans.map(|san| text(san, &Location::of_file("--apiserver-cert-extra-sans")));
        let fields = [
            field("certificatesDir", "--cert-dir", &self.certificates_dir),
            field(
                "kubernetesVersion",
                "--kubernetes-version",
                &self.kubernetes_version,
            ),
            field(
                "controlPlaneEndpoint",
                "--control-plane-endpoint",
                &self.control_plane_endpoint,
            ),
            section("apiServer", &[Some(("certSANs", list(sans, &whole)))]),
            section(
                "networking",
                &[
                    field("serviceSubnet", "--service-cidr", &self.service_cidr),
                    field("dnsDomain", "--service-dns-domain", &self.dns_domain),
                ],
            ),
            section(
                "localAPIEndpoint",
                &[
                    field(
                        "advertiseAddress",
                        "--apiserver-advertise-address",
                        &self.advertise_address,
                    ),
                    field(
                        "bindPort",
                        "--apiserver-bind-port",
                        &self.bind_port.map(|port| port.to_string()),
                    ),
                ],
            ),
            section(
                "nodeRegistration",
                &[field("name", "--node-name", &self.node_name)],
            ),
            section("patches", &[field("directory", "--patches", &self.patches)]),
        ];
        map(fields.into_iter().flatten(), &whole)
    }
}

/// The user wrote a flag for this field, and the finding's place has the flag's name.
fn as_wrong_call(error: &Finding) -> Finding {
    let flag = error.location.as_ref().map_or("a flag", Location::file);

    general::USAGE.finding(
        format!("{flag} is wrong: {}", error.message),
        error.fix.clone(),
    )
}

impl Config {
    /// Returns what the arguments of a `kubeadm join` line say.
    pub fn of_join_flags(join: Join) -> Self {
        Self {
            join: Some(join),
            ..Self::of_flags()
        }
    }

    fn of_flags() -> Self {
        Self {
            location: Flags::location(),
            cluster: None,
            node: NodeConfig::default(),
            certificate_key: None,
            join: None,
            is_valid: true,
            is_file: false,
        }
    }

    /// kubeadm lets the flags for the node's name and its patches win over the file.
    pub fn overridden_by(mut self, flags: &NodeConfig) -> Self {
        for node in
            std::iter::once(&mut self.node).chain(self.join.as_mut().map(|join| &mut join.node))
        {
            node.name = flags.name.clone().or(node.name.take());
            node.patches_directory = flags
                .patches_directory
                .clone()
                .or(node.patches_directory.take());
        }
        self
    }
}
