//! The line with which etcd last ended, from its journal, its Pod's log or a saved log.

use std::path::{Path, PathBuf};

use host::files::{self, ReadError};
use host::{Host, HostError};
use member_config::{Form, MemberConfig};
use report::Finding;
use serde_json::Value;

const POD_LOGS: &str = "/var/log/pods";
/// A crash prints the stacks of some hundred goroutines after its one telling line.
const TAIL_BYTES: u64 = 1 << 20;

/// After one of these, earlier failures are history.
const RECOVERED: [&str; 3] = [
    "ready to serve client requests",
    "received signal; shutting down",
    "signal, shutting down",
];
/// These are lines that end etcd, or keep it from being run, and are not marked as fatal.
const ENDINGS: [&str; 15] = [
    "failed to verify flags",
    "error verifying flags",
    "flag provided but not defined",
    "flag needs an argument",
    "bad flag syntax",
    " for flag -",
    "invalid boolean value",
    "permanently removed from the cluster",
    "db file is flocked by another process",
    "another etcd process is using",
    "Failed at step ",
    "Failed to load environment files",
    "Failed to locate executable",
    "start operation timed out",
    "killed by the OOM killer",
];
/// The Go runtime's own.
const CRASHES: [&str; 3] = ["panic: ", "fatal error: ", "unexpected fault address"];

pub struct FatalLogLine {
    /// This continues a sentence after "in".
    pub source: String,
    pub line: String,
}

/// This is the end of a log that the user names.
pub struct SavedLog {
    name: String,
    text: String,
}

impl SavedLog {
    pub fn read(path: &Path, host: &dyn Host) -> Result<Self, Finding> {
        let path = &host.find(path);
        let bytes = match host.read_named(path) {
            Err(ReadError::TooLarge) if host.is_file(path)? => Ok(tail(path, host)?),
            other => other,
        };
        let bytes = bytes.map_err(|error| files::unreadable(path, &error))?;
        Ok(Self {
            name: path.display().to_string(),
            text: encoding_rs::UTF_8.decode(&bytes).0.into_owned(),
        })
    }

    pub(super) fn fatal_log_line(&self) -> Option<FatalLogLine> {
        Some(FatalLogLine {
            source: self.name.clone(),
            line: last_fatal_line(&self.text)?,
        })
    }
}

impl FatalLogLine {
    pub(super) fn find(config: &MemberConfig, host: &dyn Host) -> Result<Option<Self>, HostError> {
        let log = match (config.form, unit_of(config)) {
            (Form::Pod, _) => pod_log(config, host)?,
            (_, Some(unit)) => {
                let journal = host.journal(&unit.replace("@.", "@*."))?;
                journal.map(|text| SavedLog {
                    name: format!("the journal of {unit}"),
                    text,
                })
            }
            (_, None) => None,
        };
        Ok(log.and_then(|log| log.fatal_log_line()))
    }
}

/// Only a unit in one of systemd's directories has a journal. Its file may be a drop-in.
fn unit_of(config: &MemberConfig) -> Option<String> {
    let mut parts = config
        .path
        .iter()
        .filter_map(|part| part.to_str())
        .skip_while(|part| *part != "systemd");
    parts
        .find_map(|part| {
            Some(part.trim_end_matches(".d")).filter(|name| name.ends_with(".service"))
        })
        .map(str::to_owned)
}

/// Returns `NAMESPACE_NAME-`, with which the kubelet's directory for a static Pod's logs begins.
fn pod_prefix(config: &MemberConfig) -> Option<String> {
    let manifest = yaml::parse(config.home.source()).ok()?;
    let metadata = manifest
        .documents
        .iter()
        .find_map(|document| document.get("metadata"))?;
    let namespace = metadata
        .get("namespace")
        .and_then(|name| name.text())
        .unwrap_or("default");
    Some(format!("{namespace}_{}-", metadata.get("name")?.text()?))
}

/// The kubelet keeps `NAMESPACE_NAME-NODE_UID/CONTAINER/RESTARTS.log`.
fn pod_log(config: &MemberConfig, host: &dyn Host) -> Result<Option<SavedLog>, HostError> {
    let Some(prefix) = pod_prefix(config) else {
        return Ok(None);
    };
    let pods = host.paths_in(&host.resolve(Path::new(POD_LOGS)))?;
    let node_length = |pod: &PathBuf| pod.file_name()?.to_str()?.strip_prefix(&prefix)?.find('_');
    // The name of the Pod etcd-events begins as that of the Pod etcd does, so the shortest match is
    // the right one.
    let Some(shortest) = pods.iter().filter_map(node_length).min() else {
        return Ok(None);
    };
    let mut containers = Vec::new();
    for pod in pods.iter().filter(|pod| node_length(pod) == Some(shortest)) {
        containers.extend(host.paths_in(pod)?);
    }
    if containers
        .iter()
        .any(|container| container.ends_with("etcd"))
    {
        containers.retain(|container| container.ends_with("etcd"));
    }
    let mut logs = Vec::new();
    for container in &containers {
        let files = host.list(container)?.unwrap_or_default();
        logs.extend(
            files
                .into_iter()
                .filter(|file| file.name.ends_with(".log"))
                .map(|file| (container, file)),
        );
    }
    logs.sort_by_key(|(_, file)| (file.modified, file.name.len(), file.name.clone()));
    // The newest start may not have failed yet, so the one before it is read too.
    let mut texts = Vec::new();
    for (container, file) in &logs[logs.len().saturating_sub(2)..] {
        texts.push(String::from_utf8_lossy(&tail(&container.join(&file.name), host)?).into_owned());
    }
    Ok(logs.last().map(|(container, _)| SavedLog {
        name: container.display().to_string(),
        text: texts.join("\n"),
    }))
}

fn tail(path: &Path, host: &dyn Host) -> Result<Vec<u8>, HostError> {
    let directory = Path::new(".").join(path).with_file_name("");
    let file = host
        .list(&directory)?
        .into_iter()
        .flatten()
        .find(|file| path.ends_with(&file.name));
    let length = file.map_or(0, |file| file.length);
    host.read_range(path, length.saturating_sub(TAIL_BYTES), TAIL_BYTES)
}

fn last_fatal_line(log: &str) -> Option<String> {
    const ECHO_LINES: usize = 3;
    let mut last: Option<(usize, String)> = None;
    for (number, line) in log.lines().enumerate() {
        let LogLine { is_fatal, text } = parse_line(line);
        let crash = CRASHES.iter().filter_map(|mark| text.find(mark)).min();
        // systemd's signal follows its timeout, and a Go panic repeats the line that was just
        // logged.
        let is_timeout = last
            .as_ref()
            .is_some_and(|(_, line)| line.contains("operation timed out"));
        if RECOVERED[..if is_timeout { 1 } else { RECOVERED.len() }]
            .iter()
            .any(|mark| text.contains(mark))
        {
            last = None;
        } else if is_fatal || ENDINGS.iter().any(|mark| text.contains(mark)) {
            last = Some((number, text));
        } else if let Some(start) = crash
            && last.as_ref().is_none_or(|(at, _)| number - at > ECHO_LINES)
        {
            last = Some((number, text[start..].to_owned()));
        }
    }
    last.map(|(_, line)| line.trim().to_owned())
}

struct LogLine {
    is_fatal: bool,
    text: String,
}

/// Reads one line of etcd's log. It may follow the prefix of a journal or a container runtime.
fn parse_line(line: &str) -> LogLine {
    let Some(entry) = line
        .find('{')
        .and_then(|start| serde_json::from_str::<Value>(&line[start..]).ok())
    else {
        let marked = [" C | ", "\tfatal\t", "\tpanic\t", " PANIC: "]
            .iter()
            .find_map(|mark| line.split_once(mark));
        let bare = [" stderr F ", " stdout F ", "]: "]
            .iter()
            .find_map(|prefix| line.split_once(prefix));
        return LogLine {
            is_fatal: marked.is_some(),
            text: marked
                .or(bare)
                .map_or(line, |(_, message)| message)
                .to_owned(),
        };
    };
    let field = |name: &str| entry.get(name).and_then(Value::as_str);
    // Docker's log files and `journalctl -o json` wrap the line.
    if let Some(inner) = field("log").or(field("MESSAGE")) {
        return parse_line(inner);
    }
    let text = [field("msg"), field("error"), field("panic")]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(": ");
    let is_given_up = field("msg") == Some("failed to start");
    LogLine {
        is_fatal: is_given_up
            || matches!(field("level"), Some("fatal" | "panic"))
            || line.contains("\tfatal\t"),
        text: if text.is_empty() {
            line.rsplit_once(".go:")
                .map_or(line, |(_, rest)| rest.trim_start_matches(char::is_numeric))
                .to_owned()
        } else {
            text
        },
    }
}
