//! From the files on a command line to members.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use super::documents::{Document, Documents, MAX_SETTINGS, identity, past_limit};
use super::env_file::parse_environment_file;
use super::launch::{Launch, View};
use super::{EtcdRelease, Form, MemberConfig, ReadOptions, compose, pod, precedence, shell, unit};
use crate::codes::member;
use crate::host::Context;
use crate::report::{Finding, Source};
use crate::{files, yaml};

/// The members in a text of a given form. No file is read.
#[cfg(any(test, feature = "fuzzing"))]
pub fn read_text(text: &str, form: Form) -> Result<Vec<MemberConfig>, Finding> {
    let context = Context::in_memory(crate::host::Memory::default(), jiff::Timestamp::UNIX_EPOCH);
    let context = Context { depth: crate::host::Depth::ConfigOnly, ..context };
    let document = Document::decode(std::path::Path::new("text"), text.as_bytes())?;
    members_in(&document, form, None, &Documents::new(&context, &[]))
}

/// The members in the order of their files, and why the other files gave none. A file that is part of another's
/// settings, such as a unit's environment file, is no member of its own.
pub fn read_all(paths: &[PathBuf], options: ReadOptions, context: &Context) -> (Vec<MemberConfig>, Vec<Finding>) {
    let (mut named, mut refused, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for path in
        paths.iter().map(|path| context.host.find(path)).filter(|path| seen.insert(identity(path, &*context.host)))
    {
        let bytes = context.host.read_named(&path).map_err(|error| files::unreadable(&path, &error));
        match bytes.and_then(|bytes| Document::decode(&path, &bytes)) {
            Ok(document) => named.push(document),
            Err(finding) => refused.push(finding.fatal()),
        }
    }
    let documents = Documents::new(context, &named);
    let mut order: Vec<_> = named.iter().enumerate().collect();
    order.sort_by_cached_key(|(_, document)| match Form::detect(document.text.source.text(), options.shell) {
        Some(form) if form.starts_etcd() => 0,
        Some(Form::ConfigFile) | None => 2,
        Some(_) => 1,
    });
    let mut members = Vec::new();
    for (index, document) in order {
        if documents.is_used(document) {
            continue;
        }
        documents.mark_used(document);
        match through_installed_unit(document, options, context)
            .map_or_else(|| members_of(document, options, &documents), Ok)
        {
            Ok(found) => members.extend(found.into_iter().map(|member| (index, member))),
            Err(finding) => refused.push(finding.fatal()),
        }
    }
    members.sort_by_key(|(index, _)| *index);
    (members.into_iter().map(|(_, member)| member).collect(), refused)
}

/// An installed `etcd.service` that reads this very file adds its own flags, variables and user.
fn through_installed_unit(document: &Document, options: ReadOptions, context: &Context) -> Option<Vec<MemberConfig>> {
    let form = Form::detect(document.text.source.text(), options.shell);
    if form.is_some_and(|form| form.starts_etcd() || form == Form::Shell) {
        return None;
    }
    let documents = Documents::new(context, &[]);
    let unit = documents
        .unit_folders()
        .into_iter()
        .map(|folder| folder.join("etcd.service"))
        .find(|unit| context.host.is_file(unit))?;
    let members = members_of(&documents.open(&unit).ok()?, options, &documents).ok()?;
    documents.is_used(document).then_some(members)
}

fn members_of(document: &Document, options: ReadOptions, documents: &Documents) -> Result<Vec<MemberConfig>, Finding> {
    let form = Form::detect(document.text.source.text(), options.shell);
    if let Some(finding) = document.encoding_fault(form.unwrap_or(Form::Pod)) {
        return Err(finding);
    }
    let form = form.ok_or_else(|| no_member(document, "holds no setting of etcd"))?;
    members_in(document, form, options.release, documents)
}

fn members_in(
    document: &Document,
    form: Form,
    release: Option<EtcdRelease>,
    documents: &Documents,
) -> Result<Vec<MemberConfig>, Finding> {
    let [real, fixed] = [View::Real, View::Fixed].map(|view| launches(document, form, view, documents));
    let mut fixed = fixed?;
    if fixed
        .iter()
        .map(|launch| 1 + launch.arguments.len() + launch.variables.len() + launch.findings.len())
        .sum::<usize>()
        > MAX_SETTINGS
    {
        return Err(past_limit(
            &format!("gives more than {MAX_SETTINGS} arguments and variables"),
            &document.text.source.whole(),
        ));
    }
    // What stops the real reading is among the findings of the fixed one, and etcd then gets nothing.
    let nothing = || fixed.iter().map(|launch| Launch::new(View::Real, form, &launch.home)).collect();
    let real = real.ok().filter(|real| real.len() == fixed.len()).unwrap_or_else(nothing);
    if fixed.is_empty() {
        return Err(no_member(document, &format!("looks like {form}, and starts no etcd")));
    }
    let member = |(mut real, mut fixed): (Launch, Launch)| {
        fixed.release = release.or(fixed.release);
        real.release = fixed.release;
        let release = fixed.release.unwrap_or_default();
        let home = fixed.home.clone();
        let effective = precedence::resolve(&mut real, release, document, documents);
        let intended = precedence::resolve(&mut fixed, release, document, documents);
        let Launch { mut findings, unread, execution, mut variables, .. } = fixed;
        findings.extend(release.note().map(|note| note.at(&home)));
        let etcdctl_endpoints = variables.remove("ETCDCTL_ENDPOINTS");
        let is_proxy = |name: &str| ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"].contains(&&*name.to_ascii_uppercase());
        MemberConfig {
            path: document.path.clone(),
            form,
            home,
            effective,
            intended,
            findings,
            unread,
            execution,
            etcdctl_endpoints,
            proxy_variables: real.variables.into_iter().filter(|(name, _)| is_proxy(name)).collect(),
        }
    };
    Ok(real.into_iter().zip(fixed.drain(..)).map(member).collect())
}

fn launches(document: &Document, form: Form, view: View, documents: &Documents) -> Result<Vec<Launch>, Finding> {
    let is_marked = matches!(form, Form::EnvironmentFile | Form::Shell | Form::Script);
    let source = &if is_marked { document.text.with_mark() } else { document.text.source.clone() };
    let mut launch = Launch::new(view, form, &source.whole());
    match form {
        Form::EnvironmentFile => launch.assign("systemd", parse_environment_file(source)),
        Form::Shell => shell::source(source, &mut launch),
        Form::Script if shell::run_script(source, &mut launch) => {}
        Form::Script => return Ok(Vec::new()),
        Form::Unit => unit::read(document, documents, &mut launch)?,
        Form::ConfigFile => drop(parse_yaml(source)?),
        Form::Pod | Form::Compose => {
            let read = |top| {
                if form == Form::Pod { pod::read(top, view) } else { compose::read(top, document, documents, view) }
            };
            let stream = parse_yaml(source)?;
            return Ok(stream
                .documents
                .iter()
                .map(read)
                .collect::<Result<Vec<_>, _>>()?
                .into_iter()
                .flatten()
                .collect());
        }
    }
    if matches!(form, Form::EnvironmentFile | Form::Shell) && launch.arguments.is_empty() {
        launch.take_flags_from_variables();
    }
    Ok(vec![launch])
}

/// A template is seldom valid YAML, and that is not what is wrong with it.
fn parse_yaml(source: &Arc<Source>) -> Result<yaml::Stream, Finding> {
    yaml::parse(source).map_err(|finding| match ["{{", "{%"].iter().filter_map(|mark| source.text().find(mark)).min() {
        Some(at) => member::VALUE_MANGLED
            .finding("this is a template that was never rendered", "check the rendered file")
            .at(&source.locate(at..at + 2)),
        None => finding,
    })
}

fn no_member(document: &Document, predicate: &str) -> Finding {
    let text = document.text.source.text();
    let fix = if text.contains("kubeadm.k8s.io") {
        "this is kubeadm's config: pass it to kubeadm-etcd check --config"
    } else {
        "name the member's environment file, systemd unit, config file, Pod manifest or Compose file"
    };
    let predicate = if text.trim().is_empty() { "is empty" } else { predicate };
    member::FORM.finding(format!("{} {predicate}", document.text.source.name()), fix).at(&document.text.source.whole())
}
