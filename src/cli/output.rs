//! A finished report: its exit status, its format, and where it is written.

use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;

use host::files::{self, FileMode};
use report::codes::{cluster, general};
use report::{Finding, Format, Rendered, Report, progress};

use super::common::Output;

const WRONG_CALL: u8 = 2;

pub fn status_of(report: &Report) -> u8 {
    let wrong_calls = [
        &general::USAGE,
        &general::INPUT_UNREADABLE,
        &cluster::CONFIG_REQUIRED,
    ];
    let is_wrong_call =
        |finding: &Finding| finding.is_error() && wrong_calls.iter().any(|code| finding.is(code));
    if report.findings().iter().any(is_wrong_call) {
        WRONG_CALL
    } else {
        u8::from(report.failed())
    }
}

pub fn format_of(output: Output, colour: bool) -> Format {
    match output {
        Output::Text | Output::Kubeadm => Format::Text { colour },
        Output::Json => Format::Json,
        Output::Junit => Format::Junit,
        Output::Sarif => Format::Sarif,
        Output::Github => Format::Github,
        Output::Prometheus => Format::Prometheus,
    }
}

pub fn finish(report: Report, output: Output, file: Option<&Path>) -> ExitCode {
    let status = status_of(&report);
    let is_seen = file.is_none() && io::stdout().is_terminal();
    let colour = is_seen && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    let deliver = |Rendered { stdout, stderr }| {
        let _ = io::stderr().write_all(stderr.as_bytes());
        // A run that measured nothing leaves the last metrics, whose age then tells.
        let is_void = stdout.is_empty() || (output == Output::Prometheus && status == WRONG_CALL);
        match file {
            Some(_) if is_void => Ok(()),
            Some(file) => store(&stdout, output, file),
            None => print(&stdout),
        }
    };
    match report
        .render(format_of(output, colour))
        .map_err(io::Error::from)
        .and_then(deliver)
    {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            progress::step(format!("the report is not written: {error}"));
            ExitCode::from(status.max(1))
        }
        _ => ExitCode::from(status),
    }
}

fn print(text: &str) -> io::Result<()> {
    io::stdout()
        .write_all(text.as_bytes())
        .and_then(|()| io::stdout().flush())
}

/// Prints what it cannot store, since the command may have changed something.
fn store(text: &str, output: Output, file: &Path) -> io::Result<()> {
    // A collector runs as another user. Other reports may hold a certificate key.
    let mode = if output == Output::Prometheus {
        FileMode::Public
    } else {
        FileMode::Private
    };
    files::replace(file, text.as_bytes(), mode).map_err(|error| {
        let _ = print(text);
        io::Error::other(error)
    })
}

/// A pipe gets whole lines, unless `COLUMNS` asks for a width.
pub fn terminal_width() -> Option<usize> {
    let measured =
        terminal_size::terminal_size_of(io::stdout()).map(|(width, _)| usize::from(width.0));
    measured.or_else(|| std::env::var("COLUMNS").ok()?.parse().ok())
}
