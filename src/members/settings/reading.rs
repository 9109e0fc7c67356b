//! From the files on a command line to members.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::documents::{Document, Documents, MAX_SETTINGS, identity, past_limit};
use super::env_file::parse_environment_file;
use super::launch::{Launch, View};
use super::{Form, MemberConfig, Options, Release, compose, pod, precedence, shell, unit};
use crate::codes::member;
use crate::context::Context;
use crate::report::{Finding, Source};
use crate::{files, input, yaml};

/// The members that one file describes: one, or several in a Compose file. Never empty.
pub fn read(path: &Path, options: Options, context: &Context) -> Result<Vec<MemberConfig>, Finding> {
    let (members, refused) = read_all(&[path.to_owned()], options, context);
    refused.into_iter().next().map_or(Ok(members), Err)
}

/// The same for a text of a given form. No file is read.
#[cfg(any(test, feature = "fuzzing"))]
pub fn read_text(text: &str, form: Form) -> Result<Vec<MemberConfig>, Finding> {
    let context = Context {
        root: crate::files::Root::default(),
        depth: crate::context::Depth::ConfigOnly,
        timeout: std::time::Duration::ZERO,
        now: jiff::Timestamp::UNIX_EPOCH,
    };
    // No file can lie beside this path.
    let document = Document::decode(Path::new("/dev/null/text"), text.as_bytes().to_vec())?;
    members_in(&document, form, None, &Documents::new(&context, &[]))
}

/// The members in the order of their files, and why the other files gave none. A file that is part of another's
/// settings, such as a unit's environment file, is no member of its own.
pub fn read_all(paths: &[PathBuf], options: Options, context: &Context) -> (Vec<MemberConfig>, Vec<Finding>) {
    let (mut named, mut refused, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
    for path in paths.iter().map(|path| context.root.find(path)).filter(|path| seen.insert(identity(path))) {
        let bytes = files::read_named(&path).map_err(|error| input::unreadable(&path, &error));
        match bytes.and_then(|bytes| Document::decode(&path, bytes)) {
            Ok(document) => named.push(document),
            Err(finding) => refused.push(finding),
        }
    }
    let documents = Documents::new(context, &named);
    let mut order: Vec<_> = named.iter().enumerate().collect();
    order.sort_by_cached_key(|(_, document)| match Form::detect(document.source.text(), options.shell) {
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
            Err(finding) => refused.push(finding),
        }
    }
    members.sort_by_key(|(index, _)| *index);
    (members.into_iter().map(|(_, member)| member).collect(), refused)
}

/// An installed `etcd.service` that reads this very file adds its own flags, variables and user.
fn through_installed_unit(document: &Document, options: Options, context: &Context) -> Option<Vec<MemberConfig>> {
    let form = Form::detect(document.source.text(), options.shell);
    if form.is_some_and(|form| form.starts_etcd() || form == Form::Shell) {
        return None;
    }
    let documents = Documents::new(context, &[]);
    let unit =
        documents.unit_folders().into_iter().map(|folder| folder.join("etcd.service")).find(|unit| unit.is_file())?;
    let members = members_of(&documents.open(&unit).ok()?, options, &documents).ok()?;
    documents.is_used(document).then_some(members)
}

fn members_of(document: &Document, options: Options, documents: &Documents) -> Result<Vec<MemberConfig>, Finding> {
    let form = Form::detect(document.source.text(), options.shell);
    if let Some(finding) = document.encoding_fault(form.unwrap_or(Form::Pod)) {
        return Err(finding);
    }
    let form = form.ok_or_else(|| no_member(document, "holds no setting of etcd"))?;
    members_in(document, form, options.release, documents)
}

fn members_in(
    document: &Document,
    form: Form,
    release: Option<Release>,
    documents: &Documents,
) -> Result<Vec<MemberConfig>, Finding> {
    let [real, mended] = [View::Real, View::Mended].map(|view| launches(document, form, view, documents));
    let mut mended = mended?;
    if mended
        .iter()
        .map(|launch| 1 + launch.arguments.len() + launch.variables.len() + launch.findings.len())
        .sum::<usize>()
        > MAX_SETTINGS
    {
        return Err(past_limit(
            &format!("gives more than {MAX_SETTINGS} arguments and variables"),
            &document.source.whole(),
        ));
    }
    // What stops the real reading is among the findings of the mended one, and etcd then gets nothing.
    let nothing = || mended.iter().map(|launch| Launch::new(View::Real, form, &launch.home)).collect();
    let real = real.ok().filter(|real| real.len() == mended.len()).unwrap_or_else(nothing);
    if mended.is_empty() {
        return Err(no_member(document, &format!("looks like {form}, and starts no etcd")));
    }
    let member = |(mut real, mut mended): (Launch, Launch)| {
        let release = release.or(mended.release).unwrap_or_default();
        let home = mended.home.clone();
        let effective = precedence::resolve(&mut real, release, document, documents);
        let intended = precedence::resolve(&mut mended, release, document, documents);
        let Launch { findings, unread, runtime, mut variables, .. } = mended;
        let etcdctl_endpoints = variables.remove("ETCDCTL_ENDPOINTS");
        MemberConfig {
            path: document.path.clone(),
            form,
            home,
            effective,
            intended,
            findings,
            unread,
            runtime,
            etcdctl_endpoints,
        }
    };
    Ok(real.into_iter().zip(mended.drain(..)).map(member).collect())
}

fn launches(document: &Document, form: Form, view: View, documents: &Documents) -> Result<Vec<Launch>, Finding> {
    let source = &document.source;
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
    let text = document.source.text();
    let fix = if text.contains("kubeadm.k8s.io") {
        "this is kubeadm's config: pass it to kubeadm-etcd check --config"
    } else {
        "name the member's environment file, systemd unit, config file, Pod manifest or Compose file"
    };
    let predicate = if text.trim().is_empty() { "is empty" } else { predicate };
    member::FORM.finding(format!("{} {predicate}", document.source.name()), fix).at(&document.source.whole())
}
