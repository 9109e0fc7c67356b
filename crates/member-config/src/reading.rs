//! From the files on a command line to members.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use host::{Context, Depth, files};
use report::codes::member;
use report::{Finding, Source};

use super::assemble::Assembler;
use super::documents::{Document, Documents, MAX_SETTINGS, identity, past_limit};
use super::env_file::parse_environment_file;
use super::launch::{Launch, View};
use super::written::{self, WrittenFile};
use super::{EtcdRelease, Form, MemberConfig, ReadOptions, compose, pod, shell, unit};
use crate::Reading;
use crate::companions::Files;
use crate::unit_search::units;

/// Returns the members in a text of a given form. No file is read.
pub fn read_text(text: &str, form: Form) -> Result<Vec<MemberConfig>, Finding> {
    let context = Context::in_memory(host::Memory::default(), jiff::Timestamp::UNIX_EPOCH);
    let context = Context {
        depth: Depth::ConfigOnly,
        ..context
    };
    let document = Document::decode(Path::new("text"), text.as_bytes())?;
    Reader::new(ReadOptions::default(), &context).members_in(
        &document,
        form,
        &Documents::new(&context, &[]),
    )
}

/// Reads the members in some files. A file that is part of another's settings, such as a unit's
/// environment file, is no member of its own.
pub fn read_all(paths: &[PathBuf], options: ReadOptions, context: &Context) -> Reading {
    Reader::new(options, context).read(paths, context)
}

#[derive(Clone, Copy)]
pub(super) struct Reader {
    options: ReadOptions,
    may_learn_release: bool,
    /// This tells whether the files are those that another one holds or writes.
    is_inner: bool,
    /// This is the release that the outer file installs.
    installed: Option<EtcdRelease>,
}

impl Reader {
    fn new(options: ReadOptions, context: &Context) -> Self {
        Self {
            options,
            may_learn_release: context.depth == Depth::Live,
            is_inner: false,
            installed: None,
        }
    }

    pub fn read_inner(&self, paths: &[PathBuf], outer: &Document, context: &Context) -> Reading {
        Self {
            is_inner: true,
            installed: EtcdRelease::named_in(outer.text.source.text()),
            ..*self
        }
        .read(paths, context)
    }

    fn read(&self, paths: &[PathBuf], context: &Context) -> Reading {
        let mut named = Vec::new();
        let mut refused = Vec::new();
        let mut seen = HashSet::new();
        for path in paths
            .iter()
            .map(|path| context.host.find(path))
            .filter(|path| seen.insert(identity(path, &*context.host)))
        {
            let bytes = context
                .host
                .read_named(&path)
                .map_err(|error| files::unreadable(&path, &error));
            match bytes.and_then(|bytes| Document::decode(&path, &bytes)) {
                Ok(document) => named.push(document),
                Err(finding) => refused.push(finding.fatal()),
            }
        }
        let documents = Documents::new(context, &named);
        let mut order: Vec<_> = named.iter().enumerate().collect();
        order.sort_by_cached_key(|(_, document)| match self.form_of(document) {
            Some(Form::Script) => 1,
            Some(form) if form.starts_etcd() => 0,
            Some(Form::ConfigFile) | None => 3,
            Some(_) => 2,
        });
        let mut members = Vec::new();
        for (index, document) in order {
            if documents.is_used(document) {
                continue;
            }
            documents.mark_used(document);
            match self.with_its_unit(document, &documents, context) {
                Ok(found) => members.extend(found.into_iter().map(|member| (index, member))),
                Err(finding) => refused.push(finding.fatal()),
            }
        }
        members.sort_by_key(|(index, _)| *index);
        Reading {
            members: members.into_iter().map(|(_, member)| member).collect(),
            refused,
        }
    }

    fn form_of(&self, document: &Document) -> Option<Form> {
        Form::detect(document.text.source.text(), self.options.shell)
    }

    /// A unit that reads this very file adds its own flags, variables and user.
    fn with_its_unit(
        &self,
        document: &Document,
        documents: &Documents,
        context: &Context,
    ) -> Result<Vec<MemberConfig>, Finding> {
        let through = |unit: PathBuf| {
            let documents = Documents::new(context, &[]);
            let members = self
                .members_of(&documents.open(&unit).ok()?, &documents)
                .ok()?;
            documents.is_used(document).then_some(members)
        };
        let host = &*context.host;
        let directories = documents.unit_directories();
        let may_have_unit = self
            .form_of(document)
            .is_none_or(|form| !form.starts_etcd() && form != Form::Shell);
        let mut usual = directories
            .iter()
            .map(|directory| directory.join("etcd.service"));
        if may_have_unit
            && let Some(members) = usual.find(|unit| host.may_be_file(unit)).and_then(through)
        {
            return Ok(members);
        }
        let members = self.members_of(document, documents)?;
        if self.is_inner
            || !members
                .iter()
                .flat_map(|member| &member.findings)
                .any(|it| it.is(&member::PARTIAL))
        {
            return Ok(members);
        }
        let directory = document
            .path
            .parent()
            .filter(|directory| *directory != Path::new(""))
            .unwrap_or(Path::new("."));
        let beside = host
            .paths_in(directory)?
            .into_iter()
            .filter(|path| path.extension().is_some_and(|end| end == "service"));
        let others = if directories.is_empty() {
            Vec::new()
        } else {
            units(host)?
        };
        Ok(beside.chain(others).find_map(through).unwrap_or(members))
    }

    fn members_of(
        &self,
        document: &Document,
        documents: &Documents,
    ) -> Result<Vec<MemberConfig>, Finding> {
        let form = self.form_of(document);
        if let Some(finding) = document.encoding_fault(form.unwrap_or(Form::Pod)) {
            return Err(finding);
        }
        self.members_in(
            document,
            form.ok_or_else(|| no_member(document, "holds no setting of etcd"))?,
            documents,
        )
    }

    fn members_in(
        &self,
        document: &Document,
        form: Form,
        documents: &Documents,
    ) -> Result<Vec<MemberConfig>, Finding> {
        let [real, fixed] =
            [View::Real, View::Fixed].map(|view| launches(document, form, view, documents));
        let (mut fixed, written) = fixed?;
        let source = &document.text.source;
        let size = |launch: &Launch| {
            1 + launch.arguments.len() + launch.variables.len() + launch.findings.len()
        };
        if fixed.iter().map(size).sum::<usize>() > MAX_SETTINGS {
            return Err(past_limit(
                &format!("gives more than {MAX_SETTINGS} arguments and variables"),
                &source.whole(),
            ));
        }
        if !written.is_empty() && !self.is_inner {
            let form = if form == Form::Script {
                form
            } else {
                Form::Provisioning
            };
            let members = written::members(&written, document, form, |paths, context| {
                self.read_inner(paths, document, context)
            })?;
            if !members.is_empty() {
                return Ok(members);
            }
        }
        if fixed.is_empty() {
            if form != Form::Script || !source.text().to_ascii_lowercase().contains("etcd") {
                return Err(no_member(
                    document,
                    &format!("looks like {form}, and starts no etcd"),
                ));
            }
            let mut launch = Launch::new(View::Fixed, form, &source.whole());
            launch.give_up(format!(
                "{} is a script, and its arguments to etcd are known only when it runs",
                source.name()
            ));
            fixed.push(launch);
        }
        // What stops the real reading is among the findings of the fixed one, and etcd then gets
        // nothing.
        let nothing = |launch: &Launch| Launch {
            unread: launch.unread.clone(),
            ..Launch::new(View::Real, form, &launch.home)
        };
        let real = real
            .ok()
            .map(|(real, _)| real)
            .filter(|real| real.len() == fixed.len());
        let real = real.unwrap_or_else(|| fixed.iter().map(nothing).collect());
        let downloaded = if form == Form::Script {
            EtcdRelease::named_in(source.text())
        } else {
            None
        };
        let assembler = Assembler {
            document,
            documents,
            release: self.options.release,
            installed: self.installed.or(downloaded),
            may_learn_release: self.may_learn_release && !self.is_inner,
        };
        Ok(real
            .into_iter()
            .zip(fixed)
            .map(|(real, fixed)| assembler.member(real, fixed))
            .collect())
    }
}

/// Returns the processes that a file starts, and the files that it holds or writes.
fn launches(
    document: &Document,
    form: Form,
    view: View,
    documents: &Documents,
) -> Result<(Vec<Launch>, Vec<WrittenFile>), Finding> {
    let is_marked = matches!(
        form,
        Form::EnvironmentFile | Form::Shell | Form::Script | Form::Flags
    );
    let source = &if is_marked {
        document.text.with_mark()
    } else {
        document.text.source.clone()
    };
    let mut launch = Launch::new(view, form, &source.whole());
    let files = Files::beside(&document.path, documents);
    match form {
        Form::EnvironmentFile => launch.assign("systemd", parse_environment_file(source)),
        Form::Shell => launch = shell::source(source, launch, files, crate::command::follow),
        // A lone dash is that of a YAML list.
        Form::Flags => {
            launch.arguments = shell::words(source, &launch, files, crate::command::follow)
                .into_iter()
                .filter(|it| it.text != "-")
                .collect()
        }
        Form::ConfigFile => drop(parse_yaml(source)?),
        Form::Script => {
            let shell::Outcome { launches, written } =
                shell::run_script(source, None, launch, files, crate::command::follow);
            return Ok((launches, written));
        }
        Form::Unit => return Ok((unit::read(document, documents, launch)?, Vec::new())),
        Form::Pod | Form::Compose | Form::Provisioning => {
            let stream = parse_yaml(source)?;
            let mut found = Vec::new();
            let objects = || {
                stream
                    .documents
                    .iter()
                    .flat_map(|top| std::iter::once(top).chain(pod::items(top, "items")))
            };
            for object in objects() {
                found.extend(match form {
                    Form::Pod => pod::read(object, view, files)?,
                    Form::Compose => compose::read(object, document, documents, view)?,
                    _ => Vec::new(),
                });
            }
            let held = if found.is_empty() {
                objects().flat_map(written::held_by).collect()
            } else {
                Vec::new()
            };
            return Ok((found, held));
        }
    }
    if launch.arguments.is_empty() {
        launch.take_flags_from_variables();
    }
    Ok((vec![launch], Vec::new()))
}

/// A template is seldom valid YAML, and that is not what is wrong with it.
fn parse_yaml(source: &Arc<Source>) -> Result<yaml::Stream, Finding> {
    yaml::parse(source).map_err(|finding| {
        match ["{{", "{%"]
            .iter()
            .filter_map(|mark| source.text().find(mark))
            .min()
        {
            Some(at) => member::VALUE_MANGLED
                .finding(
                    "this is a template that was never rendered",
                    "check the rendered file",
                )
                .at(&source.locate(at..at + 2)),
            None => finding,
        }
    })
}

fn no_member(document: &Document, predicate: &str) -> Finding {
    let text = document.text.source.text();
    let fix = if text.contains("kubeadm.k8s.io") {
        "this is kubeadm's config: pass it to kubeadm-etcd check --config"
    } else {
        "name the member's environment file, systemd unit, config file, Pod manifest or Compose \
         file"
    };
    let predicate = if text.trim().is_empty() {
        "is empty"
    } else {
        predicate
    };
    member::FORM
        .finding(format!("{} {predicate}", document.text.source.name()), fix)
        .at(&document.text.source.whole())
}
