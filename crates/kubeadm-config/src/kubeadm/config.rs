//! A whole config file.

use std::sync::Arc;

use kubernetes_client::CertificateKey;
use kubernetes_client::StoredConfig;
use report::codes::{config, general};
use report::{Finding, Findings, Location, Policy, Source};
use yaml::{Stream, Value};

use super::documents::{self, Document, DocumentKind};
use super::fields::Fields;
use super::release::ApiVersion;
use super::schema::Shape;
use super::shape::Survey;
use super::{ClusterConfig, Etcd, Join, NodeConfig, embedded, fitness, node};
use crate::pod::ApiServerPod;

#[derive(Clone, Debug)]
pub struct Config {
    pub location: Location,
    /// This has kubeadm's defaults if the file has only an InitConfiguration, and is None if it
    /// has only a JoinConfiguration.
    pub cluster: Option<ClusterConfig>,
    /// This is the first node, from the InitConfiguration.
    pub node: NodeConfig,
    pub certificate_key: Option<CertificateKey>,
    pub join: Option<Join>,
    /// This is false if a value outside the etcd section was refused, so that the certificates'
    /// contents are unknown.
    pub is_valid: bool,
    /// This is false if flags stand for it.
    pub is_file: bool,
}

/// These are kubeadm's two ways to start a control-plane node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRole {
    Init,
    Join,
}

pub enum Input {
    Config(Box<Config>),
    Manifest(Box<ApiServerPod>),
}

impl Config {
    /// Returns what the config is for. Returns None where the file leaves it open.
    pub fn role(&self, chosen: Option<NodeRole>) -> Result<Option<NodeRole>, Finding> {
        match (chosen, &self.join, &self.cluster) {
            (Some(NodeRole::Join), None, _) => Err(general::USAGE
                .finding("--as join needs a JoinConfiguration", "leave out --as")
                .at(&self.location)),
            (None, Some(_), None) => Ok(Some(NodeRole::Join)),
            (None, None, _) => Ok(Some(NodeRole::Init)),
            _ => Ok(chosen),
        }
    }

    /// Returns the cluster's config, for the commands that cannot work without one.
    pub fn require_cluster(&self) -> Result<&ClusterConfig, Finding> {
        self.cluster.as_ref().ok_or_else(|| {
            let message = format!(
                "{} has only a JoinConfiguration, and this command needs the ClusterConfiguration",
                self.location.file()
            );
            let fix = "give the file that you used for kubeadm init, or the output of kubectl -n \
                       kube-system get configmap kubeadm-config -o yaml";
            general::USAGE.finding(message, fix).at(&self.location)
        })
    }
}

impl ClusterConfig {
    /// Makes a config from a manifest's few values. One that is not valid gives way to kubeadm's
    /// default, and etcd is local.
    pub(crate) fn implied_by(node: &yaml::Node) -> Self {
        let mut fields = Fields {
            node,
            api: ApiVersion::V1Beta4,
            found: &mut Findings::default(),
        };
        let mut cluster = Self::read(&mut fields);
        cluster.read_etcd(&mut fields);
        Self {
            is_implied: true,
            ..cluster
        }
    }

    pub fn has_local_etcd(&self) -> bool {
        matches!(self.etcd, Etcd::Local { .. })
    }
}

/// These are the faults that leave a usable config, and the config or the fault that ended the
/// reading.
pub type Reading<T> = (Findings, Result<T, Finding>);

fn reading<T>(read: impl FnOnce(&mut Findings) -> Result<T, Finding>) -> Reading<T> {
    let mut found = Findings::default();
    let outcome = read(&mut found);
    (found, outcome)
}

/// Where the policy allows a finding, the section is read as kubeadm will read it.
pub fn read(source: &Arc<Source>, policy: &Policy) -> Reading<Config> {
    let file = source.whole();
    reading(|found| {
        from_stream(
            &embedded::refuse(documents::parse(source, found)?, &file)?,
            &file,
            policy,
            found,
        )
    })
}

/// Reads a config, or the API server's static Pod manifest.
pub fn read_input(source: &Arc<Source>, policy: &Policy) -> Reading<Input> {
    reading(|found| {
        let stream = documents::parse(source, found)?;
        Ok(match stream.documents.as_slice() {
            [pod] if pod.get("kind").and_then(yaml::Node::text) == Some("Pod") => {
                Input::Manifest(Box::new(ApiServerPod::of_manifest(pod)?))
            }
            _ => Input::Config(Box::new(from_stream(
                &stream,
                &source.whole(),
                policy,
                found,
            )?)),
        })
    })
}

/// Reads the ClusterConfiguration that a cluster stores.
pub fn read_cluster(source: &Arc<Source>, policy: &Policy) -> Reading<ClusterConfig> {
    let file = source.whole();
    reading(|found| {
        from_stream(
            &embedded::refuse(yaml::parse(source)?, &file)?,
            &file,
            policy,
            found,
        )?
        .require_cluster()
        .cloned()
    })
}

fn from_stream(
    stream: &Stream,
    location: &Location,
    policy: &Policy,
    found: &mut Findings,
) -> Result<Config, Finding> {
    let documents = documents::select(stream, location, found)?;
    let mut survey = Survey::default();
    for document in &documents {
        survey.walk(
            &document.node,
            Shape::Object(document.kind.fields()),
            "",
            document.api,
        );
    }
    if let Some(finding) = documents::unrendered(&survey.templates) {
        return Err(finding);
    }

    let is_in_force = policy.upholds_error(&survey.findings);
    let etcd_is_unclear = survey.etcd_is_misread && is_in_force;
    let has_wrong_type = survey.other_is_misread && is_in_force;
    found.add(survey.findings);

    let find = |kind| documents.iter().find(|document| document.kind == kind);
    let init = find(DocumentKind::Init);
    let stated = find(DocumentKind::Cluster);
    let nothing = yaml::Node {
        value: Value::Null,
        location: location.clone(),
    };
    let cluster_document = stated
        .map(|document| (&document.node, document.api))
        .or(init.map(|init| (&nothing, init.api)));
    let mut values = Findings::default();
    let mut cluster = cluster_document.map(|(node, api)| {
        ClusterConfig::read(&mut Fields {
            node,
            api,
            found: &mut values,
        })
    });
    let (node, certificate_key) =
        match init.or(stated.filter(|document| document.api <= ApiVersion::V1Alpha2)) {
            Some(Document { node, api, .. }) => node::read_init(&mut Fields {
                node,
                api: *api,
                found: &mut values,
            }),
            None => (NodeConfig::default(), None),
        };
    let join = find(DocumentKind::Join).map(|document| read_join(document, &mut values));
    let is_valid = !has_wrong_type && !policy.upholds_error(&values.list);
    found.add(values);
    found.add(fitness::check(&documents, cluster.as_ref()));
    if let (Some(cluster), Some((node, api)), false) =
        (&mut cluster, cluster_document, etcd_is_unclear)
    {
        cluster.read_etcd(&mut Fields { node, api, found });
    }
    if matches!(
        cluster,
        Some(ClusterConfig {
            etcd: Etcd::Unclear,
            ..
        })
    ) && !policy.refuses(&found.list)
    {
        return Err(config::ETCD_INVALID
            .finding(
                "it is unclear which etcd the config means",
                "fix the etcd section",
            )
            .at(location));
    }
    Ok(Config {
        location: location.clone(),
        cluster,
        node,
        certificate_key,
        join,
        is_valid,
        is_file: true,
    })
}

fn read_join(document: &Document, found: &mut Findings) -> Join {
    let Document { node, api, .. } = document;
    if *api < ApiVersion::V1Beta1 {
        // These predate shared certificates, so there is nothing to download or issue.
        let location = node.location.clone();
        return Join {
            location,
            discovery: None,
            is_control_plane: false,
            certificate_key: None,
            node: NodeConfig::default(),
        };
    }
    Join::read(&mut Fields {
        node,
        api: *api,
        found,
    })
}

/// Returns the value of `--config` that names a config again, or `FILE` if it did not come from a file.
pub fn config_argument(place: &Location) -> &str {
    match place.file() {
        file if file == "<stdin>" || file == StoredConfig::NAME || file.starts_with("/dev/") => {
            "FILE"
        }
        file => file,
    }
}
