//! Tells from the words of a command line whether it starts etcd.

use super::assignments::{Word, is_name};
use super::catalog::{Flag, TELLTALES};
use crate::program_name::file_name;

/// These programs run the rest of their command line. Each comes with its options that take a
/// value, and the number of its own arguments.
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

/// With one of these first, etcd is no member.
const OTHER_JOBS: [&str; 5] = ["gateway", "grpc-proxy", "version", "help", "h"];

pub struct Unwrapped<'a> {
    pub command: &'a [Word],
    /// These are `NAME=value` words, as `env` and `sudo` take them.
    pub(super) assignments: Vec<&'a Word>,
}

pub fn without_wrappers(mut command: &[Word]) -> Unwrapped<'_> {
    let mut assignments = Vec::new();
    let wrapper = |word: &Word| {
        WRAPPERS
            .iter()
            .find(|(name, ..)| *name == file_name(&word.text))
    };
    while let Some((_, with_value, own)) = command.first().and_then(wrapper) {
        command = &command[1..];
        while let [word, rest @ ..] = command {
            match word.text.split_once('=') {
                _ if with_value.contains(&word.text.as_str()) => {
                    command = rest.get(1..).unwrap_or_default()
                }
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
    Unwrapped {
        command,
        assignments,
    }
}

/// Tells whether a command is one of etcd's other programs or jobs, which are no members.
pub fn runs_tool(command: &[Word]) -> bool {
    command.iter().any(|word| {
        is_tool(&word.text)
            || ["gateway", "grpc-proxy"]
                .iter()
                .any(|job| word.text.contains(job))
    })
}

pub(super) fn is_tool(text: &str) -> bool {
    text.contains("etcdctl") || text.contains("etcdutl")
}

pub(super) fn has_other_job(arguments: &[Word]) -> bool {
    arguments
        .first()
        .is_some_and(|word| OTHER_JOBS.contains(&word.text.trim_start_matches('-')))
}

/// Returns the flag of any release that an argument names.
pub fn flag_of(word: &Word) -> Option<&'static Flag> {
    Flag::named(
        word.text
            .strip_prefix('-')?
            .trim_start_matches('-')
            .split('=')
            .next()?,
    )
}

/// Tells whether there is a flag that no other program has.
pub fn has_telltale(arguments: &[Word]) -> bool {
    arguments
        .iter()
        .filter_map(flag_of)
        .any(|flag| TELLTALES.contains(&flag.name))
}

pub(super) fn has_only_etcds_flags(arguments: &[Word]) -> bool {
    arguments.first().and_then(flag_of).is_some() && has_telltale(arguments)
}
