//! How a host's files change, in a form that may be shown.

use std::path::PathBuf;

use report::without_secrets;
use serde::Serialize;
use similar::TextDiff;

use super::{ClusterDirectory, FileSet, file_set};

#[derive(Clone, Debug, Serialize)]
pub struct FileChange {
    /// This is None for a control-plane node.
    pub member: Option<String>,
    pub host: String,
    /// This is the path on that host.
    pub path: PathBuf,
    /// These are the lines that go and come, each after `-` or `+`. A certificate is described, and
    /// a secret is hidden.
    pub diff: Vec<String>,
}

impl FileChange {
    pub fn between(
        before: &ClusterDirectory,
        after: &ClusterDirectory,
        members: &[String],
    ) -> Vec<Self> {
        let mut changes = Vec::new();
        for member in members.iter().filter_map(|name| after.member(name)) {
            let old_files = before
                .member(member.name())
                .map(|old| old.host_files())
                .unwrap_or_default();
            for file in member.host_files() {
                let old = old_files
                    .iter()
                    .find(|old| old.path == file.path)
                    .map_or("", |old| &old.content);
                if old != file.content {
                    changes.push(Self {
                        member: Some(member.name().to_string()),
                        host: member.address.peer.host.to_string(),
                        diff: diff(old, &file.content),
                        path: file.path,
                    });
                }
            }
        }
        changes
    }

    pub fn on_control_plane(host: &str, before: &FileSet, after: &FileSet) -> Vec<Self> {
        let change = |(path, new): (&PathBuf, &String)| {
            let old = before.get(path).map_or("", String::as_str);
            (old != new).then(|| Self {
                member: None,
                host: host.to_owned(),
                path: path.clone(),
                diff: diff(old, new),
            })
        };
        after.iter().filter_map(change).collect()
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let heading = format!("{}:{}", self.host, self.path.display());
        std::iter::once(heading).chain(self.diff.iter().map(|line| format!("  {line}")))
    }
}

fn diff(old: &str, new: &str) -> Vec<String> {
    let [old, new] = [old, new].map(shown);
    let lines = TextDiff::from_lines(&old, &new);
    let changed = lines
        .iter_all_changes()
        .filter(|change| change.tag() != similar::ChangeTag::Equal);
    let lines: Vec<_> = changed
        .map(|change| format!("{}{}", change.tag(), change.value().trim_end()))
        .collect();
    if lines.is_empty() {
        vec!["(it changes in a way that is not shown)".to_owned()]
    } else {
        lines
    }
}

fn shown(text: &str) -> String {
    let certificates = pki::load_certificates(text.as_bytes()).unwrap_or_default();
    let described = certificates.iter().map(|certificate| {
        format!(
            "certificate {}, until {}\n",
            certificate.subject,
            text::moment(certificate.not_after)
        )
    });
    let described: String = described
        .chain(file_set::is_key(text.as_bytes()).then(|| "a private key\n".to_owned()))
        .collect();
    if described.is_empty() {
        without_secrets(text)
    } else {
        described
    }
}
