//! Puts new etcd settings into the text of a ClusterConfiguration or a manifest, leaving every
//! other byte alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use host::Host;
use net::{Endpoint, Scheme};
use report::codes::cluster;
use report::{Finding, Location, Source};
use yaml::Node;

use super::{ClusterConfig, External, FileSetting};
use crate::kubeadm::yaml_edits::{
    end_of, insert_before, line_start, new_line_at, scalar, splice, whole_item,
};
use crate::pod::{ApiServerPod, NewMount};

pub const REMAKE: &str =
    "write it again with kubeadm init phase control-plane apiserver --config FILE";

impl ApiServerPod {
    /// This manifest's text with other etcd settings, whose paths are the Pod's. A directory that
    /// it cannot see is mounted as `model` mounts it, or else at its own path.
    pub fn with_etcd(
        &self,
        wanted: &External,
        model: &Self,
        host: &dyn Host,
    ) -> Result<String, Finding> {
        manifest(self, wanted, &self.mounts_lacking(wanted, model, host)).ok_or_else(|| {
            let message =
                "the manifest's flags or volumes are not block lists of --flag=value items";
            cluster::MANIFEST
                .finding(message, REMAKE)
                .at(&self.location)
        })
    }
}

impl ClusterConfig {
    /// This config's text with other etcd settings. Returns None if it has them already.
    pub fn with_etcd(&self, wanted: &External) -> Result<Option<String>, Finding> {
        if self
            .external()
            .is_some_and(|external| external.is_same_as(wanted))
        {
            return Ok(None);
        }
        // A manifest has no `httpEndpoints`, so the config's own are carried along.
        let mut wanted = wanted.clone();
        if let Some(present) = self
            .external()
            .filter(|_| wanted.written_for_preflight.is_empty())
        {
            let urls: Vec<_> = wanted
                .endpoints
                .iter()
                .map(|url| url.value.clone())
                .collect();
            wanted.written_for_preflight = present.with_endpoints(&urls).written_for_preflight;
        }
        cluster_configuration(self.location.source(), &wanted)
            .map(Some)
            .ok_or_else(|| {
                let message =
                    "the cluster's kubeadm-config has no etcd.external: its etcd is local";
                let fix = "move the data first, then publish the whole config: kubeadm init phase \
                           upload-config kubeadm --config FILE";
                cluster::CONFIG_MISMATCH
                    .finding(message, fix)
                    .at(&self.location)
            })
    }
}

/// A kubelet would start a backup in the manifests directory as a second API server. kubeadm keeps
/// its own in `tmp` beside it, and a kubelet ignores a name that starts with a dot.
pub fn backup_directory(absolute_manifest: &Path) -> PathBuf {
    let directory = absolute_manifest.with_file_name("");
    if directory.ends_with("manifests") {
        directory.with_file_name("tmp")
    } else {
        directory.join(".backups")
    }
}

/// Returns a whole `etcd` section, with the file names of kubeadm's guide if an endpoint has TLS.
pub fn etcd_block(endpoints: &[Endpoint], certificates_dir: &Path, with_pair: bool) -> String {
    let mut block = "etcd:\n  external:\n    endpoints:\n".to_owned();
    block.extend(
        endpoints
            .iter()
            .map(|endpoint| format!("      - {}\n", yaml::quote(&endpoint.to_string()))),
    );
    if endpoints
        .iter()
        .any(|endpoint| endpoint.scheme == Scheme::Https)
    {
        let names = [
            "etcd/ca.crt",
            "apiserver-etcd-client.crt",
            "apiserver-etcd-client.key",
        ];
        let files = FileSetting::ALL
            .into_iter()
            .zip(names)
            .filter(|(setting, _)| with_pair || *setting == FileSetting::Ca);
        let path = |name| scalar(&certificates_dir.join(name).display().to_string());
        block.extend(
            files.map(|(setting, name)| format!("    {}: {}\n", setting.key(), path(name))),
        );
    }
    block
}

/// Puts a whole `etcd` section in. It goes by lines, as the rest may be a template that is no YAML
/// yet.
pub fn with_etcd_block(config: &str, etcd_block: &str) -> String {
    let [before, _, after] = split_at_etcd(config);
    before + etcd_block + &after
}

/// Returns nothing if it has none.
pub fn etcd_block_of(config: &str) -> String {
    let [_, block, _] = split_at_etcd(config);
    block
}

fn split_at_etcd(config: &str) -> [String; 3] {
    let lines: Vec<_> = config.lines().collect();
    let after = |text: &str| {
        lines
            .iter()
            .position(|line| line.starts_with(text))
            .map(|position| position + 1)
    };
    let is_inside = |line: &&&str| line.starts_with([' ', '#']) || line.trim().is_empty();
    let (start, end) = match after("etcd:") {
        Some(body) => {
            let block: Vec<_> = lines.iter().skip(body).take_while(is_inside).collect();
            (
                body - 1,
                body + block
                    .iter()
                    .rposition(|line| line.starts_with(' '))
                    .map_or(0, |last| last + 1),
            )
        }
        None => after("kind: ClusterConfiguration")
            .map_or((lines.len(), lines.len()), |next| (next, next)),
    };
    [0..start, start..end, end..lines.len()].map(|part| {
        lines
            .iter()
            .take(part.end)
            .skip(part.start)
            .map(|line| format!("{line}\n"))
            .collect()
    })
}

/// Returns the config's text without one of the API server's `extraArgs`. Returns None if that is
/// not on lines of its own.
pub fn without_argument(config: &ClusterConfig, name: &str) -> Option<String> {
    let text = config.location.source().text();
    let arguments = config.document.at("apiServer.extraArgs");
    let is_named = |item: &&Node| item.get("name").and_then(Node::text) == Some(name);
    let items = arguments.into_iter().flat_map(Node::items).filter(is_named);
    let items = items.filter_map(|item| Some((&item.entries().first()?.key.location, item)));
    let entry = arguments
        .and_then(|map| map.entry(name))
        .map(|entry| (&entry.key.location, &entry.node));
    let lines = |(key, node): (&Location, &Node)| {
        let first = key.bytes()?.start;
        let last = end_of(node)?;
        let start = line_start(text, first)?;
        let end = text
            .get(last..)?
            .find('\n')
            .map_or(text.len(), |at| last + at + 1);
        ["", "-"]
            .contains(&text.get(start..first)?.trim())
            .then(|| (start..end, String::new()))
    };
    splice(text, items.chain(entry).map(lines).collect::<Option<_>>()?)
}

/// Returns None if the text is in a shape that cannot be edited in place.
pub fn cluster_configuration(source: &Arc<Source>, wanted: &External) -> Option<String> {
    let stream = yaml::parse(source).ok()?;
    let section = stream
        .documents
        .iter()
        .find_map(|document| document.at("etcd.external"))?;
    let lists = [
        ("endpoints", &wanted.written),
        ("httpEndpoints", &wanted.written_for_preflight),
    ];
    let lists = lists
        .into_iter()
        .filter(|(_, urls)| !urls.is_empty())
        .map(|(key, urls)| (key, urls.iter().map(|url| url.value.clone()).collect()));
    let files = FileSetting::ALL.map(|setting| {
        (
            setting.key(),
            path_of(wanted, setting).unwrap_or_default().into(),
        )
    });
    // This follows kubeadm's own order and style, so that the difference stays small.
    let mut keys: Vec<(&str, serde_json::Value)> = lists.chain(files).collect();
    keys.sort_by_key(|(key, _)| *key);
    let text = source.text();
    let start = section.location.bytes()?.start;
    if text.get(start..)?.starts_with('{') {
        return splice(
            text,
            vec![(
                section.location.bytes()?,
                serde_json::Value::from_iter(keys).to_string(),
            )],
        );
    }
    let lines = keys.iter().flat_map(|(key, value)| match value.as_array() {
        Some(items) => std::iter::once(format!("{key}:"))
            .chain(
                items
                    .iter()
                    .map(|item| format!("- {}", scalar(item.as_str().unwrap_or_default()))),
            )
            .collect(),
        None => vec![format!(
            "{key}: {}",
            scalar(value.as_str().unwrap_or_default())
        )],
    });
    splice(
        text,
        vec![(
            start..end_of(section)?,
            lines.collect::<Vec<_>>().join(&new_line_at(text, start)?),
        )],
    )
}

/// Sets the etcd flags, and adds these mounts.
pub fn manifest(manifest: &ApiServerPod, wanted: &External, mounts: &[NewMount]) -> Option<String> {
    let first = |node: &Node, path| Some(node.at(path)?.items().first()?.location.clone());
    let words = ["command", "args"]
        .into_iter()
        .filter_map(|list| manifest.container.get(list))
        .flat_map(Node::items);
    let words_of = |flag: &str| {
        let start = format!("--{flag}=");
        words
            .clone()
            .filter(|word| word.text().is_some_and(|text| text.starts_with(&start)))
            .collect::<Vec<_>>()
    };
    let anchor = &words_of("etcd-servers")
        .pop()
        .or_else(|| words.clone().last())?
        .location;
    let text = anchor.source().text();
    let urls = wanted
        .written
        .iter()
        .map(|url| url.value.as_str())
        .collect::<Vec<_>>()
        .join(",");
    let moves = manifest.etcd.as_ref()?.endpoint_set() != wanted.endpoint_set();
    let files = FileSetting::ALL.map(|setting| (setting.flag(), path_of(wanted, setting)));
    let mut edits = Vec::new();
    for (flag, value) in files
        .into_iter()
        .chain(moves.then_some(("etcd-servers", Some(urls))))
    {
        let mut old = words_of(flag);
        if let Some(item) = value.map(|value| format!("--{flag}={value}")) {
            match old.pop() {
                Some(word) if word.text() == Some(&item) => {}
                Some(word) => edits.push((word.location.bytes()?, scalar(&item))),
                None => edits.push(insert_before(anchor, &[scalar(&item)])?),
            }
        }
        for word in old {
            edits.push((whole_item(&word.location)?, String::new()));
        }
    }
    let names = (0..)
        .map(|index| format!("etcd-certs-{index}"))
        .filter(|name| !text.contains(name));
    for (
        NewMount {
            on_host: directory,
            in_pod: inside,
        },
        name,
    ) in mounts.iter().zip(names)
    {
        let [path, inside] = [directory, inside].map(|path| scalar(&path.display().to_string()));
        let mount = [
            format!("mountPath: {inside}"),
            format!("name: {name}"),
            "readOnly: true".to_owned(),
        ];
        let volume = [
            "hostPath:".to_owned(),
            format!("  path: {path}"),
            "  type: DirectoryOrCreate".to_owned(),
            format!("name: {name}"),
        ];
        edits.extend([
            insert_before(&first(&manifest.container, "volumeMounts")?, &mount)?,
            insert_before(&first(&manifest.document, "spec.volumes")?, &volume)?,
        ]);
    }
    let rewritten = splice(text, edits)?;
    let reread = ApiServerPod::parse(&Source::new("", rewritten.as_str())).ok()?;
    reread.etcd?.is_same_as(wanted).then_some(rewritten)
}

fn path_of(external: &External, setting: FileSetting) -> Option<String> {
    external
        .file(setting)
        .map(|path| path.value.display().to_string())
}
