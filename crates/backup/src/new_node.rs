//! What a backup puts on a new first node: the cluster's files, and a config for `kubeadm init`.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use host::Context;
use host::files::{Batch, FileMode};
use kubeadm_config::kubeadm::{Config, FileSetting};
use kubeadm_config::pod::API_SERVER_PORT;
use kubeadm_config::pod::is_tied_to_hosts;
use report::codes::general;
use report::{Finding, Source};
use serde_json::{Map, Value, json};

use crate::PkiArchive;
use crate::collection::read_patches;

pub const CONFIG_PATH: &str = "/etc/kubernetes/kubeadm-restored.yaml";
const PATCHES_PATH: &str = "/etc/kubernetes/kubeadm-restored-patches";
const CLUSTER: &str = "ClusterConfiguration";
const INIT: &str = "InitConfiguration";

type Document = Map<String, Value>;

pub struct NewNode {
    /// This is the text of [`CONFIG_PATH`].
    pub config: String,
    /// These are all the files, that config among them.
    pub files: Batch,
    /// These are sentences for the operator.
    pub notes: Vec<String>,
}

impl NewNode {
    /// `given` names the new etcd. Whatever else it states wins over the backup's config.
    pub fn plan(archive: &PkiArchive, given: &Config, context: &Context) -> Result<Self, Finding> {
        let host = &*context.host;
        let etcd = given.require_cluster()?.external().ok_or_else(|| {
            let fix = "name the config that members bootstrap wrote, or one with etcd.external";
            general::USAGE
                .finding("the config does not name the new etcd", fix)
                .at(&given.location)
        })?;
        let mut files = Batch::default();
        let is_etcds = |path: &Path| {
            FileSetting::ALL
                .iter()
                .any(|setting| etcd.file(*setting).is_some_and(|file| file.value == path))
        };
        for (path, file) in archive.files.iter().filter(|(path, _)| !is_etcds(path)) {
            let is_public = file.mode & 0o004 != 0 && holds_only_public_keys(&file.content);
            files.write(
                host.resolve(path),
                file.content.clone(),
                if is_public {
                    FileMode::Public
                } else {
                    FileMode::Private
                },
            );
        }
        let mut patches = archive.patches.clone();
        if let Some(directory) = &given.node.patches_directory {
            patches.extend(read_patches(directory, host)?);
        }
        let has_patches = !patches.is_empty();
        for (name, content) in patches {
            files.write(
                host.resolve(&Path::new(PATCHES_PATH).join(name)),
                content,
                FileMode::Private,
            );
        }

        let mut documents = documents_of(&Source::new(
            archive.path.display().to_string(),
            &archive.config,
        ))?;
        let had_proxy = documents
            .iter()
            .any(|document| is_kind(document, "KubeProxyConfiguration"));
        let mut notes = Vec::new();
        let cluster = document_of(&mut documents, CLUSTER, &Value::Null);
        let api_version = cluster.get("apiVersion").cloned().unwrap_or_default();
        cluster.remove("etcd");
        notes.extend(drop_flags_of_old_hosts(cluster));
        let states_endpoint = given
            .cluster
            .as_ref()
            .is_some_and(|cluster| cluster.control_plane_endpoint.is_some());
        let port = archive.pod.secure_port();
        if !states_endpoint {
            let own = given
                .node
                .on(host)
                .address
                .map(|address| SocketAddr::new(address, given.node.port.unwrap_or(port)));
            notes.extend(move_endpoint(cluster, archive.pod.advertise_address(), own));
        }
        if port != API_SERVER_PORT {
            document_of(&mut documents, INIT, &api_version)
                .insert("localAPIEndpoint".to_owned(), json!({"bindPort": port}));
        }

        for mut stated in documents_of(given.location.source())? {
            let kind = stated
                .get("kind")
                .and_then(Value::as_str)
                .unwrap_or_default()
                .to_owned();
            if kind == CLUSTER {
                // The flags of the backup's config name files at their old paths.
                stated.remove("certificatesDir");
                stated.remove("apiVersion");
            }
            if kind != "JoinConfiguration" {
                merge(document_of(&mut documents, &kind, &api_version), stated);
            }
        }
        let init = document_of(&mut documents, INIT, &api_version);
        keep_addons(init, had_proxy);
        if has_patches {
            init.insert("patches".to_owned(), json!({"directory": PATCHES_PATH}));
        }

        let config = yaml::write(&Vec::from_iter(documents.into_iter().map(Value::Object)));
        files.write(
            host.resolve(Path::new(CONFIG_PATH)),
            config.clone(),
            FileMode::Private,
        );
        Ok(Self {
            config,
            files,
            notes,
        })
    }
}

/// A file of any other kind may hold a secret, whatever its mode was.
fn holds_only_public_keys(content: &[u8]) -> bool {
    let text = String::from_utf8_lossy(content);
    text.trim_start().starts_with("-----BEGIN") && !text.contains("PRIVATE KEY-----")
}

fn documents_of(source: &std::sync::Arc<Source>) -> Result<Vec<Document>, Finding> {
    let stream = yaml::parse(source)?;
    Ok(stream
        .documents
        .iter()
        .filter_map(|document| document.to_json().as_object().cloned())
        .collect())
}

fn is_kind(document: &Document, kind: &str) -> bool {
    document.get("kind").is_some_and(|stated| stated == kind)
}

/// Adds an empty document if there is none of this kind.
fn document_of<'a>(
    documents: &'a mut Vec<Document>,
    kind: &str,
    api_version: &Value,
) -> &'a mut Document {
    match documents
        .iter()
        .position(|document| is_kind(document, kind))
    {
        Some(index) => &mut documents[index],
        None => documents.push_mut(Document::from_iter([
            ("apiVersion".to_owned(), api_version.clone()),
            ("kind".to_owned(), json!(kind)),
        ])),
    }
}

/// Maps are merged by key. Lists are merged by `name`, as `extraArgs` needs, or else replaced.
fn merge(document: &mut Document, stated: Document) {
    let is_named = |items: &[Value]| items.iter().all(|item| item["name"].is_string());
    for (key, value) in stated {
        match (document.get_mut(&key), value) {
            (Some(Value::Object(present)), Value::Object(more)) => merge(present, more),
            (Some(Value::Array(present)), Value::Array(more))
                if is_named(present) && is_named(&more) =>
            {
                present.retain(|item| more.iter().all(|other| other["name"] != item["name"]));
                present.extend(more);
            }
            (_, Value::Null) => {}
            (_, value) => drop(document.insert(key, value)),
        }
    }
}

fn drop_flags_of_old_hosts(cluster: &mut Document) -> Option<String> {
    let mut dropped = Vec::new();
    let mut keeps = |name: &str, value: &Value| {
        let is_any_address = value
            .as_str()
            .and_then(|text| text.parse::<IpAddr>().ok())
            .is_some_and(|address| address.is_unspecified());
        let is_kept = !is_tied_to_hosts(name) || is_any_address || name == "secure-port";
        if !is_kept {
            dropped.push(format!("--{name}"));
        }
        is_kept
    };
    match cluster.get_mut("apiServer")?.get_mut("extraArgs")? {
        Value::Array(items) => {
            items.retain(|item| keeps(item["name"].as_str().unwrap_or_default(), &item["value"]))
        }
        Value::Object(entries) => entries.retain(|name, value| keeps(name, value)),
        _ => {}
    }
    (!dropped.is_empty()).then(|| {
        format!(
            "These flags named the old hosts, and are left out: {}.",
            text::list(dropped)
        )
    })
}

/// An endpoint that was the old node's own address moves to this node. A name or a virtual address
/// stays, since every kubeconfig has it.
fn move_endpoint(
    cluster: &mut Document,
    old_node: Option<IpAddr>,
    this_node: Option<SocketAddr>,
) -> Option<String> {
    let endpoint = cluster
        .get("controlPlaneEndpoint")?
        .as_str()
        .filter(|text| !text.is_empty())?
        .to_owned();
    let address = endpoint
        .parse::<SocketAddr>()
        .map(|socket| socket.ip())
        .or_else(|_| endpoint.parse())
        .ok();
    match (address, this_node) {
        (Some(address), Some(own)) if address == own.ip() => None,
        (Some(address), Some(own)) if Some(address) == old_node => {
            cluster.insert("controlPlaneEndpoint".to_owned(), json!(own.to_string()));
            let names = cluster
                .get("apiServer")
                .and_then(|section| section["certSANs"].as_array());
            let names: Vec<_> = names
                .into_iter()
                .flatten()
                .cloned()
                .chain([json!(address)])
                .collect();
            merge(
                cluster,
                json!({"apiServer": {"certSANs": names}})
                    .as_object()?
                    .clone(),
            );
            Some(format!(
                "controlPlaneEndpoint was the old node, {endpoint}, and is now {own}. Set it as the server in each kubeconfig, including the workers' kubelet.conf."
            ))
        }
        _ => Some(format!(
            "Before kubeadm init, point {endpoint} at this node."
        )),
    }
}

/// The restored cluster has its own CoreDNS, and may have chosen to run without kube-proxy.
fn keep_addons(init: &mut Document, had_proxy: bool) {
    let mut phases = init
        .get("skipPhases")
        .and_then(Value::as_array)
        .cloned()
        .unwrap_or_default();
    phases.push(json!("addon/coredns"));
    phases.extend((!had_proxy).then(|| json!("addon/kube-proxy")));
    init.insert("skipPhases".to_owned(), text::distinct(phases).into());
}
