//! Members in the files that an installer writes, or that Butane, cloud-init or a ConfigMap holds.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use host::files::FileMode;
use host::{Context, Depth, Memory};
use jiff::Timestamp;
use report::codes::member;
use report::{Finding, Location};
use yaml::Node;

use super::assignments::{Word, placeholder};
use super::catalog::{TELLTALES, mentions_settings};
use super::documents::Document;
use super::excerpt::Excerpt;
use super::pod::{items, text};
use super::{Form, MemberConfig, Starter};
use crate::Reading;

pub struct WrittenFile {
    pub path: PathBuf,
    pub text: Excerpt,
    /// This is false if it may get more lines than these.
    pub is_whole: bool,
    /// This tells whether the script goes on to change it.
    pub is_edited: bool,
}

impl WrittenFile {
    pub fn new(path: PathBuf, text: Excerpt) -> Self {
        Self {
            path,
            text,
            is_whole: true,
            is_edited: false,
        }
    }

    /// Returns the text, with each line blanked that is nothing but an unknown value.
    fn known_text(&self) -> String {
        let blanked = |line: &str| {
            if Word::is_placeholder(line.trim()) {
                " ".repeat(line.len() - 1) + "\n"
            } else {
                line.to_owned()
            }
        };
        self.text
            .text()
            .split_inclusive('\n')
            .map(blanked)
            .collect()
    }
}

/// Returns the units and files in a document of Butane, Ignition or cloud-init, or in a ConfigMap.
pub fn held_by(top: &Node) -> Vec<WrittenFile> {
    // CoreOS's cloud-init fills these in.
    let fill_in = |line: &str| {
        ["private_ipv4", "public_ipv4"]
            .iter()
            .fold(line.to_owned(), |line, name| {
                line.replace(&format!("${name}"), &placeholder(name))
            })
    };
    let content = |holder: &'_ Node| {
        let mut nodes = ["contents", "content", "contents.inline"]
            .into_iter()
            .filter_map(|key| holder.at(key));
        nodes
            .find(|node| node.text().is_some())
            .map(|node| Excerpt::of_scalar(node, fill_in))
    };
    let mut files = Vec::new();
    for unit in items(top, "systemd.units")
        .iter()
        .chain(items(top, "coreos.units"))
    {
        let path = format!(
            "/etc/systemd/system/{}",
            text(unit, "name").unwrap_or_default()
        );
        for drop_in in items(unit, "dropins").iter().chain(items(unit, "drop-ins")) {
            files.push((
                format!("{path}.d/{}", text(drop_in, "name").unwrap_or_default()),
                content(drop_in),
            ));
        }
        files.push((path, content(unit)));
    }
    for file in items(top, "storage.files")
        .iter()
        .chain(items(top, "write_files"))
    {
        files.push((
            text(file, "path").unwrap_or_default().to_owned(),
            content(file),
        ));
    }
    for entry in top.get("data").map_or(&[][..], Node::entries) {
        files.push((
            entry.key.value.to_string(),
            Some(Excerpt::of_scalar(&entry.node, str::to_owned)),
        ));
    }
    files
        .into_iter()
        .filter_map(|(path, text)| Some(WrittenFile::new(path.into(), text?)))
        .collect()
}

/// Reads the files together, as if they lay on a machine of their own. Every place is one in
/// `outer`.
///
/// A script that writes etcd's config file may also start etcd, so it is read with them.
pub fn members(
    files: &[WrittenFile],
    outer: &Document,
    form: Form,
    read_inner: impl Fn(&[PathBuf], &Context) -> Reading,
) -> Result<Vec<MemberConfig>, Finding> {
    let is_about_etcd = |file: &&WrittenFile| mentions_settings(file.text.text());
    let host = Memory::default();
    let mut excerpts = HashMap::new();
    let mut paths = Vec::new();
    for file in files.iter().filter(|file| !file.is_edited) {
        host.put(&file.path, file.known_text(), FileMode::Public);
        excerpts.insert(file.path.display().to_string(), file);
        paths.push(file.path.clone());
    }
    let script = Path::new(outer.text.source.name());
    host.put(script, outer.text.with_mark().text(), FileMode::Public);
    let context = Context {
        depth: Depth::ConfigOnly,
        ..Context::in_memory(host, Timestamp::UNIX_EPOCH)
    };
    let read = |paths: &[PathBuf]| {
        let Reading {
            mut members,
            refused,
        } = read_inner(paths, &context);
        members.retain(|it| {
            it.execution.program.is_some() || TELLTALES.iter().any(|flag| it.intended.has(flag))
        });
        (members, refused)
    };
    let (mut members, refused) = read(&paths);
    if form == Form::Script && members.iter().all(|member| !member.form.starts_etcd()) {
        paths.push(script.to_owned());
        members = read(&paths).0;
    }
    let relocate = |place: &mut Location| {
        if let Some(file) = excerpts.get(place.file()) {
            *place = place
                .bytes()
                .map_or_else(|| file.text.start(), |bytes| file.text.locate(bytes));
        }
    };
    // A text with unknown parts may be sound once they are filled in.
    let is_certain = |finding: &Finding| {
        let file = finding
            .location
            .as_ref()
            .and_then(|place| excerpts.get(place.file()))
            .copied();
        !finding.is(&member::FORM)
            && file
                .filter(is_about_etcd)
                .is_some_and(|it| !Word::has_placeholder(it.text.text()))
    };
    if let Some(mut finding) = refused.into_iter().find(is_certain) {
        finding.location.iter_mut().for_each(relocate);
        return Err(finding);
    }
    let is_open = |file: &WrittenFile| {
        !file.is_whole || file.is_edited || file.known_text() != file.text.text()
    };
    for member in &mut members {
        if let Some(file) = files
            .iter()
            .filter(is_about_etcd)
            .find(|file| is_open(file))
        {
            member.leave_unread(format!(
                "{} may get more lines than the script shows",
                file.path.display()
            ));
        }
        member.places().for_each(relocate);
        member.path = outer.path.clone();
        member.form = form;
        member.execution.starter = member.execution.starter.max(Starter::Wrapper);
    }
    Ok(members)
}
