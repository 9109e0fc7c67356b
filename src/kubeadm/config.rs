//! A whole config file.

use std::path::Path;
use std::sync::Arc;

use super::documents::{self, Document, Kind};
use super::fields::{Fields, object};
use super::release::Api;
use super::schema::Shape;
use super::shape::Survey;
use super::{CertificateKey, Cluster, Etcd, Join, Manifest, Node, join};
use crate::codes::{config, general};
use crate::files::Root;
use crate::input;
use crate::report::{Finding, Location, Report, Source};
use crate::yaml::{self, Stream, Value};

#[derive(Clone, Debug)]
pub struct Config {
    pub location: Location,
    /// With kubeadm's defaults if the file has only an InitConfiguration. None if it has only a JoinConfiguration.
    pub cluster: Option<Cluster>,
    /// The first node, from the InitConfiguration.
    pub node: Node,
    pub certificate_key: Option<CertificateKey>,
    pub join: Option<Join>,
    /// False if a value outside the etcd section was refused, so that the certificates' contents are unknown.
    pub is_sound: bool,
}

/// Which of kubeadm's two ways to start a control-plane node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Init,
    Join,
}

pub enum Input {
    Config(Box<Config>),
    Manifest(Box<Manifest>),
}

impl Config {
    /// For the commands that work on an existing cluster's first or only config.
    pub fn require_cluster(&self) -> Result<&Cluster, Finding> {
        self.cluster.as_ref().ok_or_else(|| {
            let message = format!("{} has only a JoinConfiguration, and this command needs the ClusterConfiguration", self.location.file());
            let fix = "give the file that kubeadm init got, or the output of kubectl -n kube-system get configmap kubeadm-config -o yaml";
            general::USAGE.finding(message, fix).at(&self.location)
        })
    }
}

/// Reads a config file. Faults that leave a usable config go to the report; the others end the reading.
pub fn read(path: &Path, root: &Root, report: &mut Report) -> Result<Config, Finding> {
    let source = input::read_named(&root.find(path))?;
    from_stream(&documents::parse(&source, report)?, &source.whole(), report)
}

/// Reads a config, or the API server's static Pod manifest.
pub fn read_input(source: &Arc<Source>, report: &mut Report) -> Result<Input, Finding> {
    let stream = documents::parse(source, report)?;
    match stream.documents.as_slice() {
        [pod] if pod.get("kind").and_then(yaml::Node::text) == Some("Pod") => {
            Ok(Input::Manifest(Box::new(Manifest::from_pod(pod)?)))
        }
        _ => Ok(Input::Config(Box::new(from_stream(&stream, &source.whole(), report)?))),
    }
}

/// Reads the ClusterConfiguration that a cluster stores.
pub fn read_cluster(source: &Arc<Source>, report: &mut Report) -> Result<Cluster, Finding> {
    from_stream(&yaml::parse(source)?, &source.whole(), report)?.require_cluster().cloned()
}

fn from_stream(stream: &Stream, location: &Location, report: &mut Report) -> Result<Config, Finding> {
    let documents = documents::select(stream, location, report)?;
    let mut survey = Survey::default();
    for document in &documents {
        survey.walk(&document.node, Shape::Object(document.kind.fields()), "", document.api);
    }
    if let Some(finding) = documents::unrendered(&survey.templates) {
        return Err(finding);
    }

    let mut surveyed = report.fork();
    surveyed.add_all(survey.findings);
    // Where the user has waived the finding, the section is read as kubeadm will read it.
    let is_in_force = surveyed.findings().iter().any(Finding::is_error);
    let (etcd_is_unclear, has_wrong_type) =
        (survey.etcd_is_misread && is_in_force, survey.other_is_misread && is_in_force);
    report.merge(surveyed);
    report.add_all(documents.iter().min_by_key(|document| document.api).and_then(obsolete));

    let find = |kind| documents.iter().find(|document| document.kind == kind);
    let (init, stated) = (find(Kind::Init), find(Kind::Cluster));
    let nothing = yaml::Node { value: Value::Null, location: location.clone() };
    let cluster_document =
        stated.map(|document| (&document.node, document.api)).or(init.map(|init| (&nothing, init.api)));
    let mut values = report.fork();
    let mut cluster = cluster_document.map(|(node, api)| Cluster::read(&mut Fields { node, api, report: &mut values }));
    let (node, certificate_key) = match init.or(stated.filter(|document| document.api <= Api::V1Alpha2)) {
        Some(Document { node, api, .. }) => read_init(&mut Fields { node, api: *api, report: &mut values }),
        None => (Node::default(), None),
    };
    let join = find(Kind::Join).map(|document| read_join(document, &mut values));
    let is_sound = !has_wrong_type && !values.findings().iter().any(Finding::is_error);
    report.merge(values);
    if let (Some(cluster), Some((node, api)), false) = (&mut cluster, cluster_document, etcd_is_unclear) {
        cluster.read_etcd(&mut Fields { node, api, report });
    }
    if matches!(cluster, Some(Cluster { etcd: Etcd::Unclear, .. })) && !report.failed() {
        return Err(config::ETCD_INVALID
            .finding("it is unclear which etcd the config means", "mend the etcd section")
            .at(location));
    }
    Ok(Config { location: location.clone(), cluster, node, certificate_key, join, is_sound })
}

fn obsolete(document: &Document) -> Option<Finding> {
    let last = *document.api.read_by().end();
    (last != u32::MAX).then(|| {
        let message = format!("{} is obsolete: kubeadm 1.{last} was the last to read it", document.api.name());
        let location = &document.node.get("apiVersion").unwrap_or(&document.node).location;
        config::API_OBSOLETE
            .finding(message, "convert the file with kubeadm config migrate, one API version at a time")
            .at(location)
    })
}

fn read_init(fields: &mut Fields) -> (Node, Option<CertificateKey>) {
    for node in fields.node.get("bootstrapTokens").map_or(&[][..], yaml::Node::items) {
        let mut item = Fields { node, api: fields.api, report: fields.report };
        item.parse("token", join::token);
        item.parse_all("usages", |text| match text {
            "signing" | "authentication" => Ok(()),
            _ => object("has an item that is no token usage", "write signing or authentication"),
        });
        item.parse_all("groups", |text| match text.starts_with("system:bootstrappers:") {
            true => Ok(()),
            false => object("has an item that is no bootstrap group", "start it with system:bootstrappers:"),
        });
        if node.get("ttl").is_some() {
            item.parse("expires", |_| {
                object::<()>("is set together with ttl, which kubeadm refuses", "keep one of them")
            });
        }
    }
    let endpoint_path = match fields.api {
        Api::V1Alpha1 | Api::V1Alpha2 => "api",
        Api::V1Alpha3 => "apiEndpoint",
        _ => "localAPIEndpoint",
    };
    (Node::read(fields, endpoint_path), join::certificate_key(fields, "certificateKey"))
}

fn read_join(document: &Document, report: &mut Report) -> Join {
    let Document { node, api, .. } = document;
    if *api < Api::V1Beta1 {
        // These predate shared certificates, so there is nothing to download or issue.
        let location = node.location.clone();
        return Join {
            location,
            discovery: None,
            is_control_plane: false,
            certificate_key: None,
            node: Node::default(),
        };
    }
    Join::read(&mut Fields { node, api: *api, report })
}
