//! What kubeadm's parser takes and clap does not.

use std::ffi::OsString;

use clap::{Args, Command, Subcommand};

use crate::cli::common::Common;

pub const CERTS_ALIAS: &str = "certificates";

/// Turns `--switch=true` into `--switch`, and moves flags that stand among the words of one of
/// kubeadm's commands to behind them.
pub fn as_clap_reads_them(words: Vec<OsString>) -> Vec<OsString> {
    // Most calls need none of this, and building the commands' description is much of a short run's
    // time.
    if !words.iter().filter_map(|word| word.to_str()).any(|word| {
        super::Command::has_subcommand(word) || word == CERTS_ALIAS || switch_value(word).is_some()
    }) {
        return words;
    }
    let program = &Common::augment_args(super::Command::augment_subcommands(Command::new(
        "kubeadm-etcd",
    )));
    let words: Vec<_> = words
        .into_iter()
        .filter_map(|word| plain_switch(word, program))
        .collect();
    let mut rest = words.iter().cloned();
    let mut command = program;
    let mut names = Vec::from_iter(rest.next());
    let mut flags = Vec::new();
    while command.has_subcommands()
        && let Some(word) = rest.next()
    {
        let text = word.to_string_lossy().into_owned();
        if let Some(subcommand) = command.find_subcommand(&word) {
            command = subcommand;
            names.push(word);
        } else if text.starts_with('-') {
            flags.push(word);
            if flag_named(&text, program).is_some_and(|flag| flag.get_action().takes_values()) {
                flags.extend(rest.next());
            }
        } else {
            return words;
        }
    }
    names.into_iter().chain(flags).chain(rest).collect()
}

/// Returns None for a switch that is turned off.
fn plain_switch(word: OsString, program: &Command) -> Option<OsString> {
    let is_switch =
        |name| flag_named(name, program).is_some_and(|flag| !flag.get_action().takes_values());
    match word.to_str().and_then(switch_value) {
        Some((name, is_on)) if is_switch(name) => is_on.then(|| name.into()),
        _ => Some(word),
    }
}

/// Splits `--name=value` if Go's ParseBool takes the value.
fn switch_value(word: &str) -> Option<(&str, bool)> {
    match word.split_once('=')? {
        (name, "1" | "t" | "T" | "true" | "TRUE" | "True") => Some((name, true)),
        (name, "0" | "f" | "F" | "false" | "FALSE" | "False") => Some((name, false)),
        _ => None,
    }
}

/// Finds a flag of kubeadm's commands, or one of every command.
fn flag_named<'a>(word: &str, program: &'a Command) -> Option<&'a clap::Arg> {
    let is_it = |flag: &&clap::Arg| {
        flag.get_long()
            .is_some_and(|long| word.strip_prefix("--") == Some(long))
            || flag
                .get_short()
                .is_some_and(|short| word == format!("-{short}"))
    };
    let mut commands: Vec<_> = program.get_subcommands().collect();
    let mut found = program.get_arguments().find(is_it);
    while let (None, Some(command)) = (found, commands.pop()) {
        found = command.get_arguments().find(is_it);
        commands.extend(command.get_subcommands());
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_go_behind_kubeadms_words_and_switches_lose_their_values() {
        for (given, expected) in [
            (
                "init --config a phase certs all",
                "init phase certs --config a all",
            ),
            (
                "--config certs -v certs renew all",
                "certs renew --config certs -v all",
            ),
            (
                "-o json certificates --cert-dir=/a renew all",
                "certificates renew -o json --cert-dir=/a all",
            ),
            (
                "init --upload-certs=true phase upload-certs --dry-run=false",
                "init phase upload-certs --upload-certs",
            ),
            (
                "prepare a:1 --control-plane=true --node-name=true",
                "prepare a:1 --control-plane --node-name=true",
            ),
            (
                "init phase upload-certs --upload-certs=maybe",
                "init phase upload-certs --upload-certs=maybe",
            ),
            ("--config a prepare", "--config a prepare"),
            ("join a:1 --token phase", "join a:1 --token phase"),
            ("init --config", "init --config"),
        ] {
            let words = |line: &str| {
                format!("program {line}")
                    .split(' ')
                    .map(OsString::from)
                    .collect::<Vec<_>>()
            };
            assert_eq!(as_clap_reads_them(words(given)), words(expected));
        }
    }
}
