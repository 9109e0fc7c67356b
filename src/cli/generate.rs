//! `generate`: documents made from the program's own definitions.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use clap_complete::Shell;
use host::Context;
use host::files::{Batch, FileMode, Lock, LockMode, WriteError};
use report::{Failure, Report, codes};

use crate::commands::apply;

/// Make shell completions, man pages or the page of finding codes
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd generate completions bash
  kubeadm-etcd generate man ./man1")]
pub struct Arguments {
    #[command(subcommand)]
    document: Document,
}

#[derive(Debug, Subcommand)]
enum Document {
    /// Print a shell's completion script
    #[command(after_help = "Examples:\n  kubeadm-etcd generate completions bash > \
                            /etc/bash_completion.d/kubeadm-etcd")]
    Completions { shell: Shell },
    /// Write a man page for each command into a directory
    #[command(after_help = "Examples:\n  kubeadm-etcd generate man /usr/local/share/man/man1")]
    Man { dir: PathBuf },
    /// Print the page of finding codes as Markdown
    #[command(after_help = "Examples:\n  kubeadm-etcd generate codes > docs/reference/codes.md")]
    Codes,
}

/// `program` describes the whole command line.
pub fn run(
    arguments: &Arguments,
    program: clap::Command,
    context: &Context,
    report: &mut Report,
) -> Result<(), Failure> {
    let mut command = program.disable_help_subcommand(true);
    match &arguments.document {
        Document::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut command, env!("CARGO_PKG_NAME"), &mut script);
            report.say_all(
                String::from_utf8_lossy(&script)
                    .replace('\t', "    ")
                    .lines(),
            );
        }
        Document::Man { dir } => {
            command.build();
            let mut batch = Batch::default();
            man_pages(&command, dir, &mut batch)?;
            let lock = Lock::acquire(dir, LockMode::Wait)?;
            apply(
                &context.host.compare(&batch, context.now)?,
                Some(&lock),
                context,
                report,
            )?;
        }
        Document::Codes => codes_page(report),
    }
    Ok(())
}

fn man_pages(
    command: &clap::Command,
    directory: &Path,
    batch: &mut Batch,
) -> Result<(), WriteError> {
    let page = clap_mangen::Man::new(command.clone());
    let mut text = Vec::new();
    page.render(&mut text)
        .map_err(|error| WriteError::io(directory, error))?;
    batch.write(directory.join(page.get_filename()), text, FileMode::Public);
    command
        .get_subcommands()
        .try_for_each(|subcommand| man_pages(subcommand, directory, batch))
}

fn codes_page(report: &mut Report) {
    report.say_all([
        "# Finding codes",
        "",
        "Made by `kubeadm-etcd generate codes` from the text that `explain` prints.",
    ]);
    for (subject, codes) in codes::by_subject() {
        report.say_all(["", &format!("## {subject}")]);
        for code in codes {
            let severity = format!("**{}.** {}", code.severity.name(), code.meaning);
            report.say_all([
                "",
                &format!("### {}", code.name),
                "",
                &severity,
                "",
                &format!("Fix: {}", code.remedy),
            ]);
        }
    }
}
