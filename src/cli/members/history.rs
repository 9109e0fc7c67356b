//! `members history`

use std::path::PathBuf;

use operations::cluster_dir::{DirectoryHandle, History, HistoryEntry, Outcome};
use report::{Failure, Findings, Report, table};

use crate::cli::common::Common;

/// Show who has changed the cluster from this directory, and when
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members history --dir etcd-cluster")]
pub struct Arguments {
    /// The cluster directory
    #[arg(long)]
    dir: PathBuf,
}

pub fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Failure> {
    let host = &*common.context().host;
    let (entries, unread) =
        History::read(&DirectoryHandle::open(host, &arguments.dir)?.path, host)?;
    if unread > 0 {
        report.add(Findings::skipped(
            text::count(unread, "line"),
            "they are damaged",
        ));
    }
    // A run's end stands for its start too.
    let has_end = |index: usize| {
        entries.get(index + 1).is_some_and(|next| {
            next.outcome != Outcome::Started && next.command == entries[index].command
        })
    };
    let shown = entries
        .iter()
        .enumerate()
        .filter(|(index, entry)| entry.outcome != Outcome::Started || !has_end(*index));
    report.say_all(table(
        ["TIME", "WHO", "RESULT", "COMMAND"],
        &Vec::from_iter(shown.map(|(_, entry)| cells(entry))),
    ));
    report.set("history", entries);
    Ok(())
}

fn cells(entry: &HistoryEntry) -> [String; 4] {
    let result = match entry.outcome {
        Outcome::Started => "not ended",
        Outcome::Done => "done",
        Outcome::Paused => "paused",
        Outcome::Failed => "failed",
        Outcome::RolledBack => "rolled back",
    };
    [
        text::moment(entry.time),
        entry.operator.clone(),
        result.to_owned(),
        entry.command.clone(),
    ]
}
