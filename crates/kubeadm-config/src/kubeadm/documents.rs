//! Finds kubeadm's documents in a file, as kubeadm does.

use std::sync::Arc;

use member_config::Form;
use report::codes::{config, general};
use report::{Finding, Findings, Location, Severity, Source};
use text::closest;
use yaml::{Node, Stream};

use super::embedded;
use super::release::ApiVersion;
use super::schema::{self, Field};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum DocumentKind {
    Cluster,
    Init,
    Join,
}

impl DocumentKind {
    pub fn fields(self) -> &'static [Field] {
        match self {
            Self::Cluster => schema::CLUSTER,
            Self::Init => schema::INIT,
            Self::Join => schema::JOIN,
        }
    }

    /// Returns the kinds of an API version, by name. None stands for a kind that is kubeadm's and
    /// not ours to read.
    fn of(api: ApiVersion) -> Vec<(&'static str, Option<Self>)> {
        if api <= ApiVersion::V1Alpha2 {
            return vec![
                ("MasterConfiguration", Some(Self::Cluster)),
                ("NodeConfiguration", Some(Self::Join)),
            ];
        }
        let ours = [
            ("ClusterConfiguration", Self::Cluster),
            ("InitConfiguration", Self::Init),
            ("JoinConfiguration", Self::Join),
        ];
        let others = [
            "ClusterStatus",
            "ResetConfiguration",
            "UpgradeConfiguration",
        ];
        ours.map(|(name, kind)| (name, Some(kind)))
            .into_iter()
            .chain(others.map(|name| (name, None)))
            .collect()
    }
}

pub(super) struct Document {
    pub kind: DocumentKind,
    pub api: ApiVersion,
    pub node: Node,
}

/// Parses a file. If it is a dump of the `kubeadm-config` ConfigMap, parses the config inside
/// instead.
pub(super) fn parse(source: &Arc<Source>, found: &mut Findings) -> Result<Stream, Finding> {
    let stream = yaml::parse(source).map_err(|error| {
        script(source)
            .or_else(|| template_in_text(source))
            .unwrap_or(error)
    })?;
    let is_config_map = |node: &&Node| node.get("kind").and_then(Node::text) == Some("ConfigMap");
    let stored = embedded::objects(&stream)
        .filter(is_config_map)
        .find_map(|node| {
            node.at("data.ClusterConfiguration")
                .or_else(|| node.at("data.MasterConfiguration"))
        });
    match stored {
        Some(inner) => yaml::parse_embedded(inner),
        None if embedded::is_foreign(&stream) => Ok(stream),
        None if source.text().contains("\r---") => {
            let message =
                "lines end in CR alone, so kubeadm sees no --- and reads only the first document";
            Err(general::FILE_ENCODING
                .finding(message, "save the file with LF line endings")
                .at(&source.whole()))
        }
        None => {
            if stream.documents.iter().any(|node| !node.is_null()) {
                found.add(empty_documents(source));
            }
            Ok(stream)
        }
    }
}

pub(super) fn select(
    stream: &Stream,
    file: &Location,
    found: &mut Findings,
) -> Result<Vec<Document>, Finding> {
    let held = embedded::cluster_configuration(stream, found)?;
    let own = if held.is_some() {
        Vec::new()
    } else {
        embedded::objects(stream).collect()
    };
    let mut documents = Vec::from_iter(held.map(|node| Document {
        kind: DocumentKind::Cluster,
        api: ApiVersion::V1Beta4,
        node,
    }));
    for node in own {
        let Some(document) = identify(node, found)? else {
            continue;
        };
        if documents
            .iter()
            .any(|earlier| earlier.kind == document.kind)
        {
            let kind = node.get("kind").unwrap_or(node);
            let message = format!(
                "there is a second {}, which kubeadm refuses",
                kind.text().unwrap_or("document")
            );
            return Err(config::DOCUMENT
                .finding(message, "merge the two documents")
                .at(&kind.location));
        }
        documents.push(document);
    }
    if let Some(list) = stream
        .documents
        .iter()
        .find(|node| {
            node.get("items").is_some()
                && documents
                    .iter()
                    .any(|document| document.node.get("apiVersion").is_some())
        })
        .and_then(|node| node.get("kind"))
    {
        found.add(
            config::EMBEDDED
                .finding(
                    "the items of this list are checked, and kubeadm itself reads no list",
                    "give kubeadm the items as documents, with --- between them",
                )
                .at(&list.location),
        );
    }
    for key in &stream.repeated_keys {
        let is_about_etcd = ["etcd", "external"].contains(&&*key.value)
            || schema::EXTERNAL
                .iter()
                .any(|field| field.name == &*key.value);
        let message = format!(
            "the key {} appears twice; kubeadm takes this one and drops the first",
            key.value
        );
        let finding = config::DUPLICATE_KEY
            .finding(message, "merge the two, or separate the documents with ---")
            .at(&key.location);
        let loses_a_document = &*key.value == "kind";
        found.add(if is_about_etcd || loses_a_document {
            finding.with_severity(Severity::Error)
        } else {
            finding
        });
    }
    if documents.is_empty() {
        let message = format!(
            "{} holds no ClusterConfiguration, InitConfiguration or JoinConfiguration",
            file.file()
        );
        return Err(config::DOCUMENT
            .finding(message, "name the file that you give to kubeadm --config")
            .at(file));
    }
    Ok(documents)
}

fn identify(node: &Node, found: &mut Findings) -> Result<Option<Document>, Finding> {
    let header = |name: &str| {
        node.get(name).and_then(Node::located_text).ok_or_else(|| {
            let near = node
                .entries()
                .iter()
                .find(|entry| closest(entry.key.value.trim(), [name]).is_some());
            let fix = near.map_or("start it with apiVersion and kind".to_owned(), |_| {
                format!("write {name}, a colon, a space and its value")
            });
            let message = format!("this document has no {name}, which kubeadm refuses");
            config::DOCUMENT
                .finding(message, fix)
                .at(near.map_or(&node.location, |entry| &entry.key.location))
        })
    };
    let version = header("apiVersion")?;
    let kind = header("kind")?;
    let (group, name) = version
        .value
        .split_once('/')
        .unwrap_or(("", &version.value));
    let is_kubeadm_kind = DocumentKind::of(ApiVersion::V1)
        .iter()
        .any(|(name, _)| *name == kind.value);
    if group != ApiVersion::GROUP && !is_kubeadm_kind {
        if !["kubelet.config.k8s.io", "kubeproxy.config.k8s.io"].contains(&group) {
            let message = format!("kubeadm ignores this document of kind {}", kind.value);
            found.add(
                config::FOREIGN_DOCUMENT
                    .finding(message, "move it to a file of its own")
                    .at(&kind.location),
            );
        }
        return Ok(None);
    }
    let api = ApiVersion::ALL
        .into_iter()
        .find(|api| group == ApiVersion::GROUP && api.name() == name)
        .ok_or_else(|| {
            let message = format!("{} is not one of kubeadm's API versions", version.value);
            config::API_VERSION
                .finding(
                    message,
                    format!(
                        "write {}/v1beta4, or v1beta3 before Kubernetes 1.31",
                        ApiVersion::GROUP
                    ),
                )
                .at(&version.location)
        })?;
    let kinds = DocumentKind::of(api);
    match kinds.iter().find(|(name, _)| *name == kind.value) {
        Some((_, kind)) => Ok(kind.map(|kind| Document {
            kind,
            api,
            node: node.clone(),
        })),
        None => {
            let names = || kinds.iter().map(|(name, _)| *name);
            let fix = closest(&kind.value, names()).map_or_else(
                || format!("use one of {}", text::list(names())),
                |meant| format!("write {meant}"),
            );
            Err(config::DOCUMENT
                .finding(format!("{} has no kind {}", api.name(), kind.value), fix)
                .at(&kind.location))
        }
    }
}

/// kubeadm cuts the text at each `---` itself, and refuses a piece that holds only comments or
/// blank lines.
fn empty_documents(source: &Arc<Source>) -> Vec<Finding> {
    let is_blank = |text: &str| {
        text.split('\r')
            .map(str::trim)
            .all(|line| line.is_empty() || line.starts_with('#'))
    };
    let mut findings = Vec::new();
    let mut offset = 0;
    // These note where the current piece starts, and whether it has any content.
    let mut piece: Option<(usize, bool)> = None;
    let mut close = |piece: Option<(usize, bool)>| {
        if let Some((start, false)) = piece {
            let message = "kubeadm refuses a document that holds only comments or blank lines: \
                           kind and apiVersion are mandatory";
            let fix = "remove the --- beside it, or move the comment into a document";
            findings.push(
                config::DOCUMENT
                    .finding(message, fix)
                    .at(&source.locate(start..start + 1)),
            );
        }
    };
    for line in source.text().split_inclusive('\n') {
        let is_separator = |line: &str| line.strip_prefix("---").is_some_and(is_blank);
        if is_separator(line) && piece.is_some() {
            close(piece.take());
        } else {
            piece.get_or_insert((offset, false)).1 |= !is_blank(line) && !is_separator(line);
        }
        offset += line.len();
    }
    close(piece);
    findings
}

fn script(source: &Arc<Source>) -> Option<Finding> {
    (Form::detect(source.text(), false) == Some(Form::Script)).then(|| {
        let message = format!("{} is a shell script, not a config", source.name());
        config::DOCUMENT
            .finding(message, "check the file that it writes")
            .at(&source.whole())
    })
}

/// A template's own syntax usually breaks the YAML, and is the better thing to report.
fn template_in_text(source: &Arc<Source>) -> Option<Finding> {
    let mut offset = 0;
    let mut places = Vec::new();
    for line in source.text().split_inclusive('\n') {
        let code = line
            .split(" #")
            .next()
            .filter(|code| !code.starts_with('#'));
        if let Some(at) = ["{{", "{%", "<%", "%{", "${"]
            .iter()
            .filter_map(|mark| code?.find(mark))
            .min()
        {
            places.push(source.locate(offset + at..offset + line.trim_end().len()));
        }
        offset += line.len();
    }
    unrendered(&places)
}

pub(super) fn unrendered(places: &[Location]) -> Option<Finding> {
    let (first, rest) = places.split_first()?;
    let more = if rest.is_empty() {
        String::new()
    } else {
        format!(", and in {}", text::count(rest.len(), "more place"))
    };
    let fix = "render the template or fill in the values, and check the result";
    Some(
        config::TEMPLATE
            .finding(
                format!("an unrendered template or placeholder is left here{more}"),
                fix,
            )
            .at(first),
    )
}
