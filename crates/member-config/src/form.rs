//! Tells from a file's content which program reads it.

use std::fmt;

use super::assignments::{is_invisible, is_name, is_name_character};
use super::catalog::Flag;
use super::keys::is_key;
use crate::program_name::{file_name, is_etcd};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    EnvironmentFile,
    /// This is a file of variables that a shell sources.
    Shell,
    /// This is a shell script that starts etcd, or writes its files.
    Script,
    Unit,
    ConfigFile,
    Pod,
    Compose,
    /// This is etcd's command line without the program.
    Flags,
    /// This is YAML that holds a machine's files: Butane, Ignition, cloud-init, or a ConfigMap.
    Provisioning,
}

/// A script's lines start with these words, and those of a file of settings do not.
const COMMANDS: &str = "apt apt-get cat cd chmod chown cp ctr curl dnf docker echo eval exec \
                        kubectl ln mkdir mv nerdctl nohup podman printf rm scp sed service ssh \
                        start-stop-daemon sudo systemctl tar tee useradd wget yum";

const PROVISIONING_KEYS: [&str; 5] = ["systemd", "storage", "ignition", "coreos", "write_files"];

impl Form {
    /// Goes by single lines, so that a file which its reader refuses is still known for what it is.
    pub fn detect(text: &str, is_sourced: bool) -> Option<Self> {
        let blank = |c: char| c.is_whitespace() || is_invisible(c);
        let lines = || {
            let lines = text
                .split(['\n', '\r'])
                .map(|line| line.trim_matches(blank));
            lines.filter(|line| !line.is_empty() && !line.starts_with('#'))
        };
        let first = lines().next().unwrap_or_default();
        // A script may start with a group of commands.
        let is_json = first.starts_with('{')
            && (first != "{" || lines().nth(1).is_some_and(|line| line.starts_with('"')));
        let keys = || {
            lines()
                .flat_map(move |line| line.split(move |c| is_json && matches!(c, '{' | ',')))
                .filter_map(key_of)
        };
        let has_key = |wanted: &[&str]| keys().any(|key| wanted.contains(&key));
        let is_word = |key: &str| {
            key.chars().all(|c| is_name_character(c) || c == '-') && !key.starts_with("ETCD")
        };
        let is_yaml = is_json
            || first.starts_with("---")
            || key_of(first).is_some_and(|key| !key.is_empty() && is_word(key));
        let is_provisioning = if is_json {
            has_key(&["ignition"])
        } else {
            text.lines().any(|line| {
                line.split_once(':')
                    .is_some_and(|(key, _)| PROVISIONING_KEYS.contains(&key))
            })
        };
        let commands = lines().filter(|line| is_command(line)).count();
        let has_variables = lines().any(starts_with_variable);
        let writes_files = lines().any(|line| is_command(line) && line.contains("<<"));
        let is_script = lines().any(starts_etcd) || writes_files || (commands > 0 && !is_sourced);
        let variables = if is_sourced {
            Self::Shell
        } else {
            Self::EnvironmentFile
        };
        let is_unit_line = |line: &str| {
            ["[Service]", "[Container]"].contains(&line)
                || ["ExecStart=", "Environment=", "EnvironmentFile="]
                    .iter()
                    .any(|key| line.starts_with(key))
        };
        // A package's file has every setting as a comment.
        let names_variables = || {
            text.lines()
                .any(|line| line.contains("ETCD_") && line.contains('='))
        };
        let names_keys = || {
            text.lines()
                .filter_map(|line| key_of(line.trim_start_matches(['#', ' '])))
                .any(is_key)
        };
        let has_interpreter = text
            .trim_start_matches(blank)
            .strip_prefix("#!")
            .is_some_and(|rest| rest.trim_start().starts_with('/'));
        let has_later_command = |line: &str| line.split([';', '&', '|']).any(starts_etcd);
        Some(
            if has_interpreter && has_variables && !is_script && !lines().any(has_later_command) {
                Self::Shell
            } else if has_interpreter {
                Self::Script
            } else if starts_with_flag(first.trim_start_matches("- ")) && !has_variables {
                Self::Flags
            } else if is_yaml && is_provisioning {
                Self::Provisioning
            } else if !is_yaml
                && !first.starts_with('[')
                && is_script
                && (writes_files || commands > 1)
            {
                Self::Script
            } else if has_key(&["apiVersion", "kind"]) {
                Self::Pod
            } else if has_key(&["services"]) || (is_yaml && has_key(&["image"])) {
                Self::Compose
            } else if lines().any(is_unit_line) {
                Self::Unit
            } else if lines().any(starts_etcd) || (is_script && !is_yaml && !has_variables) {
                Self::Script
            } else if has_variables || lines().any(assigns_flags) {
                variables
            } else if keys().any(is_key) || (first.is_empty() && names_keys()) {
                Self::ConfigFile
            } else if names_variables() {
                variables
            } else {
                return None;
            },
        )
    }

    /// Tells whether it can name files of the other forms.
    pub fn starts_etcd(self) -> bool {
        matches!(
            self,
            Self::Unit | Self::Pod | Self::Compose | Self::Script | Self::Provisioning
        )
    }
}

fn key_of(field: &str) -> Option<&str> {
    Some(field.split_once(':')?.0.trim().trim_matches(['"', '\'']))
}

fn is_command(line: &str) -> bool {
    let word = line.split([' ', '\t', '<', '>']).next().unwrap_or_default();
    let is_path = ["/", "./", "$", "\"$"]
        .iter()
        .any(|start| word.starts_with(start))
        && line.contains(" -");
    COMMANDS.split_whitespace().any(|command| command == word)
        || (is_path && !word.contains('='))
        || starts_etcd(line)
}

fn starts_etcd(line: &str) -> bool {
    let is_assignment = |word: &str| {
        word.split_once('=')
            .is_some_and(|(name, value)| is_name(name) && value.starts_with(char::is_alphanumeric))
    };
    let mut words = line
        .split_whitespace()
        .skip_while(|word| ["exec", "sudo", "nohup"].contains(word) || is_assignment(word));
    match (words.next().unwrap_or_default(), words.next()) {
        (program, Some("run")) => {
            ["docker", "podman", "nerdctl", "ctr"].contains(&file_name(program))
        }
        (program, _) => is_etcd(program) && !program.contains(['=', ':']),
    }
}

fn starts_with_variable(line: &str) -> bool {
    let mut words = line
        .split(|c| !is_name_character(c))
        .filter(|word| !word.is_empty() && *word != "export");
    words.next().is_some_and(|word| word.starts_with("ETCD_"))
}

pub(super) fn starts_with_flag(text: &str) -> bool {
    let name = text
        .trim_start_matches(['"', '\'', ' '])
        .strip_prefix('-')
        .map(|rest| rest.trim_start_matches('-'));
    name.and_then(|name| Flag::named(name.split(['=', ' ']).next()?))
        .is_some()
}

/// Tells whether a line assigns flags to a variable, as with Debian's `DAEMON_ARGS`.
fn assigns_flags(line: &str) -> bool {
    let assignment = line.trim_start_matches("export ").split_once('=');
    assignment.is_some_and(|(name, value)| {
        name == "DAEMON_ARGS" || (is_name(name) && starts_with_flag(value))
    })
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EnvironmentFile => "a systemd EnvironmentFile",
            Self::Shell => "a file that a shell sources",
            Self::Script => "a shell script",
            Self::Unit => "a systemd unit",
            Self::ConfigFile => "etcd's config file",
            Self::Pod => "a Pod manifest",
            Self::Compose => "a Compose file",
            Self::Flags => "a file of flags",
            Self::Provisioning => "YAML that holds a machine's files",
        })
    }
}
