//! Follows a command line to etcd: through wrappers, shells, scripts and containers.

use std::path::Path;
use std::sync::Arc;

use report::codes::member;
use report::{Located, Source};

use super::assignments::{Word, is_name};
use super::catalog::{Flag, TELLTALES};
use super::documents::{Document, Documents, Lookup};
use super::launch::{Launch, file_name, is_etcd};
use super::{EtcdRelease, Form, Starter, container_run, flatcar, shell};

/// Programs that run the rest of their command line: their options that take a value, and their own arguments' count.
const WRAPPERS: [(&str, &[&str], usize); 20] = [
    ("exec", &["-a"], 0),
    ("env", &["-u", "-C"], 0),
    ("sudo", &["-u", "-g", "--user", "--group"], 0),
    ("runuser", &["-u", "-g"], 0),
    ("nice", &["-n", "--adjustment"], 0),
    ("ionice", &["-c", "-n", "--class", "--classdata"], 0),
    ("numactl", &["-N", "-m", "-C", "-i"], 0),
    ("stdbuf", &["-o", "-e"], 0),
    ("chpst", &["-u"], 0),
    ("nohup", &[], 0),
    ("setsid", &[], 0),
    ("time", &[], 0),
    ("tini", &[], 0),
    ("dumb-init", &[], 0),
    ("chrt", &[], 1),
    ("taskset", &[], 1),
    ("flock", &["-w"], 1),
    ("gosu", &[], 1),
    ("su-exec", &[], 1),
    ("sdnotify-proxy", &[], 1),
];

const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "zsh", "su"];

/// With one of these first, etcd is no member.
const OTHER_JOBS: [&str; 5] = ["gateway", "grpc-proxy", "version", "help", "h"];

/// Where the files that a command names are looked for.
#[derive(Clone, Copy)]
pub struct Files<'a> {
    /// None where no file is read.
    pub documents: Option<&'a Documents<'a>>,
    /// The file that holds the command.
    pub referrer: &'a Path,
}

impl<'a> Files<'a> {
    pub fn beside(referrer: &'a Path, documents: &'a Documents<'a>) -> Self {
        Self { documents: Some(documents), referrer }
    }

    pub fn look_up(&self, path: &Word, launch: &Launch) -> Lookup {
        match self.documents {
            Some(documents) if path.has_known_file_name() => {
                documents.companion(&path.text, &launch.execution.storage(&path.text), self.referrer)
            }
            _ => Lookup::NotRead("its path is filled in at the start"),
        }
    }

    pub fn sourced(&self, path: &Word, launch: &Launch) -> Option<Arc<Source>> {
        if let Lookup::Found(file) = self.look_up(path, launch) { Some(file.text.with_mark()) } else { None }
    }

    fn script(&self, path: &Word, launch: &Launch) -> Option<Document> {
        let documents = self.documents.filter(|_| path.has_known_file_name())?;
        documents.script(&path.text, &launch.execution.storage(&path.text), self.referrer)
    }
}

pub struct Unwrapped<'a> {
    pub command: &'a [Word],
    /// `NAME=value` words, as `env` and `sudo` take them.
    assignments: Vec<&'a Word>,
}

pub fn without_wrappers(mut command: &[Word]) -> Unwrapped<'_> {
    let mut assignments = Vec::new();
    let wrapper = |word: &Word| WRAPPERS.iter().find(|(name, ..)| *name == file_name(&word.text));
    while let Some((_, with_value, own)) = command.first().and_then(wrapper) {
        command = &command[1..];
        while let [word, rest @ ..] = command {
            match word.text.split_once('=') {
                _ if with_value.contains(&word.text.as_str()) => command = rest.get(1..).unwrap_or_default(),
                _ if word.text.starts_with('-') => command = rest,
                Some((name, _)) if is_name(name) => {
                    assignments.push(word);
                    command = rest;
                }
                _ => break,
            }
        }
        command = command.get(*own..).unwrap_or_default();
    }
    Unwrapped { command, assignments }
}

/// The members that a command starts. None if it is not known to start etcd.
pub fn follow(launch: &Launch, command: &[Word], files: Files) -> Vec<Launch> {
    let Unwrapped { command, assignments } = without_wrappers(command);
    let Some((program, arguments)) = command.split_first() else { return Vec::new() };
    if let Some(words) = run_together(program) {
        let message = "etcd and its flags are one word here, and no program has that name";
        let finding = member::START_REFUSED.finding(message, "make each a word or a list item of its own");
        let mut launches = follow(launch, &[&words, arguments].concat(), files);
        launches.iter_mut().for_each(|launch| launch.findings.push(finding.clone().at(&program.location)));
        return launches;
    }
    let name = file_name(&program.text);
    let through = |read: &dyn Fn(Launch) -> Vec<Launch>| {
        let Some(mut child) = launch.child() else { return Vec::new() };
        for word in &assignments {
            child.variables.extend(word.text.split_once('=').map(|(name, value)| (name.into(), word.with_text(value))));
        }
        read(child)
    };
    let is_flatcar = flatcar::is_wrapper(&program.text);
    let is_program = is_etcd(name) && !name.contains([':', '=']) && !name.ends_with(".sh");
    let is_variable = !program.is_known && !name.ends_with(".sh") && has_only_etcds_flags(arguments);
    if (is_program || is_flatcar) && has_other_job(arguments) {
        Vec::new()
    } else if is_flatcar {
        through(&|child| vec![itself(flatcar::wrap(child, arguments), program, arguments)])
    } else if is_program || is_variable {
        through(&|child| vec![itself(child, program, arguments)])
    } else if let Some((engine, options)) = container_run::split(program, arguments) {
        through(&|child| container_run::read(engine, options, child, files))
    } else if SHELLS.contains(&name) {
        let is_script_flag = |word: &Word| word.text.starts_with('-') && word.text.ends_with('c');
        match (arguments.iter().position(is_script_flag).map(|at| &arguments[at + 1..]), arguments) {
            (Some([script, rest @ ..]), _) => {
                through(&|child| shell::run_inline(script, rest.get(1..).unwrap_or_default(), child, files))
            }
            (None, [script, rest @ ..]) => through(&|child| through_script(child, script, rest, files)),
            _ => Vec::new(),
        }
    } else if program.text.contains('/') && (name.contains("etcd") || name.ends_with(".sh")) && !is_tool(name) {
        through(&|child| through_script(child, program, arguments, files))
    } else {
        Vec::new()
    }
}

fn run_together(program: &Word) -> Option<Vec<Word>> {
    let (first, rest) = program.text.split_once(' ')?;
    let words = || program.text.split_ascii_whitespace().map(|word| program.with_text(word)).collect();
    (is_etcd(first) && rest.trim_start().starts_with('-')).then(words)
}

/// The same for a program that is a script, if that is at hand.
pub fn through_script(mut launch: Launch, program: &Word, arguments: &[Word], files: Files) -> Vec<Launch> {
    let Some(script) = files.script(program, &launch) else { return Vec::new() };
    launch.execution.starter = Starter::Wrapper;
    if let Some(finding) = script.encoding_fault(Form::Script) {
        launch.findings.push(finding);
        launch.leave_unread(format!("{} cannot be run", script.text.source.name()));
        return vec![launch];
    }
    shell::run_script(&script.text.source, Some(arguments), launch, files).launches
}

fn itself(mut launch: Launch, program: &Word, arguments: &[Word]) -> Launch {
    launch.execution.program = Some(Located::new(program.text.clone(), &program.location));
    launch.release = launch.release.or_else(|| EtcdRelease::named_in(&program.text));
    launch.arguments = arguments.to_vec();
    launch
}

/// For a command that seems to start etcd, and cannot be followed. Its variables and etcd's flags are taken to arrive.
pub fn unfollowed(mut launch: Launch, command: &[Word]) -> Launch {
    let command = without_wrappers(command).command;
    let program = command.first().map_or("", |word| file_name(&word.text));
    launch.give_up(format!("what {} passes to etcd cannot be told", super::shown(program)));
    let last_foreign = command.iter().rposition(|word| word.text.starts_with('-') && flag_of(word).is_none());
    let own = &command[last_foreign.map_or(0, |at| at + 1)..];
    let own = &own[own.iter().position(|word| flag_of(word).is_some()).unwrap_or(own.len())..];
    if has_only_etcds_flags(own) && own.windows(2).all(|pair| pair.iter().any(|word| word.text.starts_with('-'))) {
        launch.variables.retain(|name, _| Flag::of_variable(name).is_none());
        launch.arguments = own.to_vec();
    }
    launch
}

/// Whether a command is one of etcd's other programs or jobs, which are no members.
pub fn runs_tool(command: &[Word]) -> bool {
    command
        .iter()
        .any(|word| is_tool(&word.text) || ["gateway", "grpc-proxy"].iter().any(|job| word.text.contains(job)))
}

fn is_tool(text: &str) -> bool {
    text.contains("etcdctl") || text.contains("etcdutl")
}

fn has_other_job(arguments: &[Word]) -> bool {
    arguments.first().is_some_and(|word| OTHER_JOBS.contains(&word.text.trim_start_matches('-')))
}

/// The flag of any release that an argument names.
pub fn flag_of(word: &Word) -> Option<&'static Flag> {
    Flag::named(word.text.strip_prefix('-')?.trim_start_matches('-').split('=').next()?)
}

/// Whether there is a flag that no other program has.
pub fn has_telltale(arguments: &[Word]) -> bool {
    arguments.iter().filter_map(flag_of).any(|flag| TELLTALES.contains(&flag.name))
}

fn has_only_etcds_flags(arguments: &[Word]) -> bool {
    arguments.first().and_then(flag_of).is_some() && has_telltale(arguments)
}
