//! The line with which a static Pod's program, or the kubelet, last gave up.

use std::path::{Path, PathBuf};

use host::{Host, HostError};
use report::Location;

const POD_LOGS: &str = "/var/log/pods";
/// A Go panic prints the stacks of all goroutines after its cause.
const TAIL_BYTES: u64 = 512 << 10;
/// The newest run may have only just started.
const RUNS_READ: usize = 2;
const LONGEST_QUOTE: usize = 400;

pub struct FatalLine {
    pub text: String,
    pub location: Location,
    /// The Pod has no log, so this is the kubelet's line.
    pub is_kubelets: bool,
}

/// `container` is also the name of its Pod, as kubeadm has it.
pub fn last_words(host: &dyn Host, container: &str) -> Result<Option<FatalLine>, HostError> {
    let logs = newest_logs(host, container)?;
    for (path, length) in &logs {
        let tail = host.read_range(path, length.saturating_sub(TAIL_BYTES), TAIL_BYTES)?;
        // The container runtime puts a time, a stream and a tag before each line.
        let tail = String::from_utf8_lossy(&tail);
        if let Some(text) = last_fatal(tail.lines().filter_map(|line| line.splitn(4, ' ').nth(3))) {
            return Ok(Some(FatalLine {
                text,
                location: Location::of_file(path),
                is_kubelets: false,
            }));
        }
    }
    if !logs.is_empty() {
        return Ok(None);
    }

    let journal = host.journal("kubelet.service")?.unwrap_or_default();
    let last_run = journal
        .rsplit("Started kubelet")
        .take(RUNS_READ)
        .find_map(|run| last_fatal(run.lines()));
    Ok(last_run.map(|text| FatalLine {
        text,
        location: Location::of_file("journalctl -u kubelet"),
        is_kubelets: true,
    }))
}

/// Returns each log's path and length, the newest first.
fn newest_logs(host: &dyn Host, container: &str) -> Result<Vec<(PathBuf, u64)>, HostError> {
    let top = host.resolve(Path::new(POD_LOGS));
    let start = format!("kube-system_{container}-");
    let mut logs = Vec::new();
    for pod in host
        .list(&top)?
        .into_iter()
        .flatten()
        .filter(|pod| pod.name.starts_with(&start))
    {
        let directory = top.join(&pod.name).join(container);
        for log in host.list(&directory)?.into_iter().flatten() {
            if let Some(restarts) = log
                .name
                .strip_suffix(".log")
                .and_then(|count| count.parse::<u32>().ok())
            {
                logs.push((
                    (log.modified, restarts),
                    directory.join(&log.name),
                    log.length,
                ));
            }
        }
    }
    logs.sort();
    Ok(logs
        .into_iter()
        .rev()
        .take(RUNS_READ)
        .map(|(_, path, length)| (path, length))
        .collect())
}

fn last_fatal<'a>(lines: impl DoubleEndedIterator<Item = &'a str>) -> Option<String> {
    lines.rev().find_map(fatal_part).map(shortened)
}

/// A line of klog starts with its severity and the date, as in `F0131 12:00:00.000000 1 file.go:1] `.
fn fatal_part(line: &str) -> Option<&str> {
    if let Some((_, error)) = line.split_once(r#""command failed" err=""#) {
        return Some(error.trim_end().trim_end_matches('"'));
    }
    let is_fatal_klog = line
        .strip_prefix('F')
        .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    if is_fatal_klog {
        return line.split_once("] ").map(|(_, message)| message);
    }
    ["Error: ", "error: ", "panic: "]
        .iter()
        .find_map(|start| line.strip_prefix(start))
}

pub(super) fn shortened(text: &str) -> String {
    text.chars().take(LONGEST_QUOTE).collect()
}
