//! The command line: arguments, one file a command, and the exit status.

mod access;
mod age_keys;
mod check;
mod check_expiration;
mod common;
mod download_certs;
mod explain;
mod generate;
mod kubeadm;
mod members;
mod nodes;
mod output;
mod overview;
mod prepare;
mod renew;
mod snapshot;
mod ssh;
mod sync_endpoints;
mod upload_certs;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use common::{Common, Output};
use net::Executor;
use nodes::OnNodes;
use output::finish;
use report::codes::general;
use report::{Failure, Report, Secrets, progress};
use ssh::OnNode;

/// A companion to kubeadm for clusters whose etcd is external.
///
/// If it says yes, nothing about etcd, certificates or encryption at rest keeps the API server from
/// working. If it says no, it names the cause, the place and a fix.
#[derive(Debug, Parser)]
#[command(
    name = "kubeadm-etcd",
    version,
    max_term_width = 110,
    override_help = overview::text(),
    after_help = "\
Examples:
  kubeadm-etcd check --config kubeadm.yaml
  kubeadm-etcd prepare --config kubeadm.yaml
  kubeadm-etcd members check /etc/etcd/etcd.env

Exit status: 0 no error; 1 at least one error finding; 2 a wrong call, or the named input cannot be read."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

// Deferring builds the arguments of only the command that is called.
#[derive(Debug, Subcommand)]
#[command(defer = true)]
enum Command {
    Prepare(OnNode<prepare::Arguments>),
    Check(OnNodes<check::Arguments>),
    UploadCerts(OnNode<upload_certs::Arguments>),
    DownloadCerts(OnNode<download_certs::Arguments>),
    CheckExpiration(OnNodes<check_expiration::Arguments>),
    Renew(OnNodes<renew::Arguments>),
    SyncEndpoints(OnNode<sync_endpoints::Arguments>),
    Explain(explain::Arguments),
    Members(members::Arguments),
    Snapshot(snapshot::Arguments),
    Generate(generate::Arguments),
    #[command(flatten)]
    Kubeadm(kubeadm::Command),
}

impl Command {
    fn run(self, executor: &Executor, common: &Common, report: &mut Report) -> Result<(), Failure> {
        match self {
            Self::Prepare(OnNode { arguments, node }) => executor.wait(prepare::run(
                &arguments,
                &node.enter(common, report)?,
                report,
            )),
            Self::Check(call) => check::run(&call, executor, common, report),
            Self::UploadCerts(OnNode { arguments, node }) => executor.wait(upload_certs::run(
                &arguments,
                &node.enter(common, report)?,
                report,
            )),
            Self::DownloadCerts(OnNode { arguments, node }) => executor.wait(download_certs::run(
                &arguments,
                &node.enter(common, report)?,
                report,
            )),
            Self::CheckExpiration(call) => check_expiration::run(&call, executor, common, report),
            Self::Renew(call) => renew::run(&call, executor, common, report),
            Self::SyncEndpoints(OnNode { arguments, node }) => executor.wait(sync_endpoints::run(
                &arguments,
                &node.enter(common, report)?,
                report,
            )),
            Self::Explain(arguments) => explain::run(&arguments, report),
            Self::Members(arguments) => members::run(arguments, executor, common, report),
            Self::Snapshot(arguments) => arguments.run(executor, common, report),
            Self::Generate(arguments) => {
                generate::run(&arguments, Arguments::command(), &common.context(), report)
            }
            Self::Kubeadm(command) => command.run(executor, common, report),
        }
    }

    /// Returns the format that this command has besides those of every command.
    fn own_output(&self) -> Option<Output> {
        match self {
            Self::Members(arguments) => arguments.own_output(),
            Self::Snapshot(arguments) => arguments.own_output(),
            Self::Check(_) | Self::CheckExpiration(_) => Some(Output::Prometheus),
            Self::Kubeadm(command) if command.checks_expiration() => Some(Output::Prometheus),
            _ => None,
        }
    }
}

/// Runs the program with the process's arguments, and returns its exit status.
pub fn run() -> ExitCode {
    let words = in_claps_syntax(std::env::args_os());
    let secrets = secrets_of_call(&words);
    let Arguments { command, common } = match Arguments::try_parse_from(&words) {
        Ok(arguments) => arguments,
        Err(error) => return refuse(&error, &words, &secrets),
    };
    progress::set_verbose(common.is_verbose());
    if common.output_file.is_none()
        && let Some(columns) = output::terminal_width()
    {
        report::layout::set_width(columns);
    }
    let mut report = report_of(command, &common);
    report.conceal(&secrets);
    finish(report, common.output, common.output_file.as_deref())
}

/// Runs a command line on another host and clock. Returns the exit status, and what would be
/// printed.
pub fn run_on(
    context: host::Context,
    words: &[String],
) -> Result<(u8, report::Rendered), Box<dyn std::error::Error>> {
    let Arguments { command, common } = Arguments::try_parse_from(words)?;
    let report = report_of(command, &common.within(context));
    Ok((
        output::status_of(&report),
        report.render(output::format_of(common.output, false))?,
    ))
}

/// Parses a command line as [`run`] does, and runs nothing.
pub fn check_syntax(words: &[String]) -> Result<(), clap::Error> {
    Arguments::try_parse_from(in_claps_syntax(words.iter().map(OsString::from))).map(drop)
}

fn in_claps_syntax(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    kubeadm::as_clap_reads_them(common::accept_kubeadm_verbosity(words))
}

fn report_of(command: Command, common: &Common) -> Report {
    let mut report = Report::new(common.policy());
    report.route = common.route();
    let outcome = execute(command, common, &mut report);
    let _ = report.conclude(outcome);
    report
}

/// Returns the secrets in the arguments, and in the one variable that messages repeat.
fn secrets_of_call(words: &[OsString]) -> Secrets {
    let endpoints = std::env::var_os("ETCDCTL_ENDPOINTS");
    Secrets::in_text(
        &words
            .iter()
            .chain(&endpoints)
            .map(|word| format!("'{}' ", word.display()))
            .collect::<String>(),
    )
}

fn execute(command: Command, common: &Common, report: &mut Report) -> Result<(), Failure> {
    if matches!(common.output, Output::Prometheus | Output::Kubeadm) {
        report.reserve_stdout();
        if command.own_output() != Some(common.output) {
            let fix = "-o prometheus belongs to check, check-expiration, members status, \
                       snapshot list and snapshot verify, and -o kubeadm to members endpoints";
            return Err(general::USAGE
                .finding("this command does not have that output format", fix)
                .into());
        }
    }
    Executor::with(|executor| command.run(executor, common, report))
}

/// Answers a call that clap did not accept, in the format that it asked for.
fn refuse(error: &clap::Error, words: &[OsString], secrets: &Secrets) -> ExitCode {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let values_of = |flag: &'static str| {
        let words = &words;
        words
            .iter()
            .enumerate()
            .filter_map(move |(index, word)| match word.strip_prefix(flag)? {
                "" => words.get(index + 1).map(AsRef::as_ref),
                joined => Some(joined.strip_prefix('=').unwrap_or(joined)),
            })
    };
    let asked = values_of("--output")
        .chain(values_of("-o"))
        .find_map(|name| Output::from_str(name, false).ok());
    let is_help = matches!(
        error.kind(),
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion
    );
    let mut text = error.render().to_string();
    secrets.hide(&mut text);
    match asked {
        Some(output @ (Output::Json | Output::Junit | Output::Sarif | Output::Github))
            if !is_help =>
        {
            let message = text
                .split_once("\n\n")
                .map_or(text.as_str(), |(first, _)| first)
                .trim_start_matches("error: ");
            let mut report = Report::default();
            report.add(general::USAGE.finding(
                message.split_whitespace().collect::<Vec<_>>().join(" "),
                "see --help",
            ));
            finish(
                report,
                output,
                values_of("--output-file").next().map(Path::new),
            )
        }
        _ => {
            let is_as_written = is_help || text == error.render().to_string();
            let _ = if is_as_written {
                error.print()
            } else {
                io::stderr().write_all(text.as_bytes())
            };
            ExitCode::from(if is_help { 0 } else { 2 })
        }
    }
}
