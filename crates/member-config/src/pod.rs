//! A Pod manifest, as the kubelet starts it.

use std::path::{Path, PathBuf};

use report::Finding;
use report::codes::member;
use yaml::{Node, ScalarKind, Value};

use super::assignments::{Assignment, Word, is_name, placeholder};
use super::catalog::mentions_settings;
use super::execution::{Container, Mount, Storage};
use super::launch::{Launch, View};
use super::{Form, container};
use crate::companions::Files;
use crate::program_name::is_etcd;

/// Returns one launch for each etcd container of a Pod, or of a workload's Pod template.
pub fn read(object: &Node, view: View, files: Files) -> Result<Vec<Launch>, Finding> {
    let Some(spec) = object
        .at("spec.template.spec")
        .or_else(|| object.get("spec"))
    else {
        return Ok(Vec::new());
    };
    let may_run_etcd = |container: &&Node| {
        let words = items(container, "command")
            .iter()
            .chain(items(container, "args"))
            .filter_map(Node::text);
        ["name", "image"]
            .iter()
            .filter_map(|key| text(container, key))
            .any(|text| text.contains("etcd"))
            || words
                .into_iter()
                .any(|word| is_etcd(word) || mentions_settings(word))
    };
    let containers = items(spec, "containers").iter().filter(may_run_etcd);
    Ok(containers
        .map(|container| launches(spec, container, view, files))
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}

fn launches(
    spec: &Node,
    container: &Node,
    view: View,
    files: Files,
) -> Result<Vec<Launch>, Finding> {
    let home = container
        .entries()
        .first()
        .map_or(&container.location, |entry| &entry.key.location);
    let mut launch = Launch::new(view, Form::Pod, home);
    launch.execution.image = container.get("image").and_then(Node::located_text);
    if container.get("envFrom").is_some() {
        launch
            .unread
            .push("envFrom brings variables from the cluster".to_owned());
    }
    for variable in items(container, "env") {
        let name = text(variable, "name").unwrap_or_default();
        let value = match variable.get("value") {
            Some(value) => expand(value, &mut launch),
            None if variable.get("valueFrom").is_some() => {
                Word::new(placeholder(name), &variable.location)
            }
            None => Word::new("", &variable.location),
        };
        launch.assign("the kubelet", vec![Assignment::kept(name, value)]);
    }
    let user = container
        .at("securityContext.runAsUser")
        .or_else(|| spec.at("securityContext.runAsUser"));
    launch.execution.user = user.and_then(Node::located_text);
    let groups = [
        container.at("securityContext.runAsGroup"),
        spec.at("securityContext.runAsGroup"),
        spec.at("securityContext.fsGroup"),
    ];
    let groups = groups
        .into_iter()
        .flatten()
        .chain(items(spec, "securityContext.supplementalGroups"));
    launch.execution.groups = groups.filter_map(Node::text).map(str::to_owned).collect();
    launch.execution.working_directory = text(container, "workingDir").map(Into::into);
    launch.execution.container = Some(Container {
        mounts: items(container, "volumeMounts")
            .iter()
            .filter_map(|mount| read_mount(mount, spec))
            .collect(),
        shares_host_network: spec.get("hostNetwork").and_then(Node::bool) == Some(true),
        ..Container::default()
    });
    let mut lists = ["command", "args"]
        .iter()
        .filter_map(|key| container.get(key));
    if let Some(other) = lists.find(|list| !matches!(list.value, Value::List(_))) {
        return Err(refused(
            other,
            "a list",
            "write one - item for the program and for each flag",
        ));
    }
    let words = items(container, "command")
        .iter()
        .chain(items(container, "args"));
    let command = words.map(|word| expand(word, &mut launch)).collect();
    let image = Word::new(text(container, "image").unwrap_or_default(), home);
    Ok(container::start(
        launch,
        text(container, "name").unwrap_or_default(),
        &image,
        command,
        files,
    ))
}

fn read_mount(mount: &Node, spec: &Node) -> Option<Mount> {
    let volume = items(spec, "volumes")
        .iter()
        .find(|volume| text(volume, "name") == text(mount, "name"));
    let storage = match volume.and_then(|volume| text(volume, "hostPath.path")) {
        Some(path) => {
            Storage::Host(Path::new(path).join(text(mount, "subPath").unwrap_or_default()))
        }
        None if volume.is_some_and(|volume| volume.entry("emptyDir").is_some()) => Storage::Scratch,
        None => Storage::Opaque,
    };
    let is_read_only = mount.get("readOnly").and_then(Node::bool) == Some(true);
    Some(Mount {
        target: PathBuf::from(text(mount, "mountPath")?),
        storage,
        is_read_only,
    })
}

/// Fills in `$(NAME)`. The kubelet leaves a name that it does not know as it stands.
fn expand(node: &Node, launch: &mut Launch) -> Word {
    if !matches!(node.value, Value::Scalar(ScalarKind::Text, _)) {
        launch
            .findings
            .push(refused(node, "a string", "put it in quotes"));
    }
    let Some(mut rest) = node.text() else {
        return Word::unknown("an argument that is not a string", &node.location);
    };
    let mut word = Word::new("", &node.location);
    while let Some((before, after)) = rest.split_once('$') {
        word.text.push_str(before);
        let inside = after
            .strip_prefix('(')
            .map(|inside| inside.split_at(inside.find([')', '$']).unwrap_or(0)));
        let reference = inside
            .and_then(|(name, tail)| Some((name, tail.strip_prefix(')')?)))
            .filter(|(name, _)| is_name(name));
        let is_open = !launch.unread.is_empty();
        match reference.map(|(name, tail)| (name, tail, launch.expand(name))) {
            Some((name, tail, value)) if value.is_some() || is_open => {
                word.text
                    .push_str(&value.map_or_else(|| placeholder(name), |value| value.marked(name)));
                rest = tail;
            }
            _ => {
                word.text.push('$');
                rest = after.strip_prefix('$').unwrap_or(after);
            }
        }
    }
    word.text.push_str(rest);
    word.settled()
}

fn refused(node: &Node, wanted: &str, fix: &str) -> Finding {
    let message = format!(
        "the kubelet refuses the manifest: this is {}, and must be {wanted}",
        node.describe()
    );
    member::START_REFUSED
        .finding(message, fix)
        .at(&node.location)
}

pub(super) fn text<'a>(node: &'a Node, path: &str) -> Option<&'a str> {
    node.at(path)?.text()
}

pub(super) fn items<'a>(node: &'a Node, path: &str) -> &'a [Node] {
    node.at(path).map_or(&[], Node::items)
}
