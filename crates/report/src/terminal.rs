//! The report for people.

use std::borrow::Cow;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::codes::config;
use super::{Action, Finding, Report, Severity, Verb, layout, progress};

/// Beyond this many, the files of a report are only counted, unless `-v` is given.
const MOST_ACTIONS: usize = 12;

/// Escapes what could move a terminal's cursor, fake a line or hide in plain sight.
pub fn printable(text: &str) -> Cow<'_, str> {
    let hides = |c: char| {
        c.is_control()
            || matches!(c, '\u{a0}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202f}' | '\u{2060}'..='\u{2069}')
            || matches!(c, '\u{feff}' | '\u{fffe}' | '\u{ffff}')
    };
    if !text.contains(hides) {
        return text.into();
    }
    text.chars()
        .map(|c| {
            if hides(c) {
                c.escape_default().to_string()
            } else {
                c.to_string()
            }
        })
        .collect()
}

/// Returns lines of left-aligned columns, which fit the terminal.
pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: &[[String; COLUMNS]],
) -> Vec<String> {
    let rows: Vec<_> = rows
        .iter()
        .map(|row| row.each_ref().map(|cell| printable(cell).into_owned()))
        .collect();
    layout::table(header, &rows, layout::width())
}

pub(super) fn render(report: &Report, colour: bool) -> Rendered {
    let colour = colour && !report.stdout_reserved;
    let renderer = if colour {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let width = layout::width();
    let renderer = if width == usize::MAX {
        renderer
    } else {
        renderer.term_width(width)
    };
    let (asides, findings): (Vec<_>, Vec<_>) = report
        .findings
        .iter()
        .partition(|finding| is_aside(finding));
    let mut account: String = findings
        .iter()
        .map(|finding| draw(finding, &renderer, width) + "\n\n")
        .collect();
    let mut line = |label: &str, text: &str| {
        account.extend([
            layout::hanging(&format!("{label:<8} "), &printable(text), width),
            "\n".to_owned(),
        ])
    };
    for passed in &report.passed {
        line("ok", passed);
    }
    for skipped in &report.skipped {
        line("skipped", &format!("{}: {}", skipped.check, skipped.reason));
    }
    for aside in asides {
        line("note", &format!("{} ({})", aside.message, aside.code.name));
    }
    for (verb, text) in action_lines(&report.actions) {
        line(label(verb), &text);
    }
    account.extend(summary(report).map(|summary| layout::fitted(&summary, width) + "\n"));
    let result_width = if report.stdout_reserved {
        usize::MAX
    } else {
        width
    };
    let result: String = report
        .lines
        .iter()
        .map(|line| layout::fitted(&printable(line), result_width) + "\n")
        .collect();
    if report.stdout_reserved {
        return Rendered {
            stdout: result,
            stderr: account,
        };
    }
    let gap = if account.is_empty() || account.ends_with("\n\n") || result.is_empty() {
        ""
    } else {
        "\n"
    };
    Rendered {
        stdout: account + gap + &result,
        stderr: String::new(),
    }
}

/// These notes say what kind of config it is, and ask for nothing. They get one line.
fn is_aside(finding: &Finding) -> bool {
    let is_of_kind = [&config::LOCAL_ETCD, &config::WORKER_JOIN, &config::EMBEDDED]
        .iter()
        .any(|code| finding.is(code));
    is_of_kind
        && finding.severity == Severity::Note
        && !finding.is_allowed()
        && !progress::is_verbose()
}

/// A backup is always named, since the operator may need it.
fn action_lines(actions: &[Action]) -> Vec<(Verb, String)> {
    let mut lines = Vec::new();
    let mut counted = Vec::new();
    for Action { action, path } in actions {
        if actions.len() <= MOST_ACTIONS || progress::is_verbose() || *action == Verb::BackedUp {
            lines.push((*action, path.clone()));
        } else if !counted.contains(action) {
            counted.push(*action);
            let others = actions
                .iter()
                .filter(|other| other.action == *action)
                .count()
                - 1;
            lines.push((
                *action,
                if others == 0 {
                    path.clone()
                } else {
                    format!("{path} and {others} more; -v lists them")
                },
            ));
        }
    }
    lines
}

fn label(verb: Verb) -> &'static str {
    match verb {
        Verb::Created => "created",
        Verb::Reused => "reused",
        Verb::Replaced => "replaced",
        Verb::Removed => "removed",
        Verb::BackedUp => "backup",
        Verb::WouldCreate => "would create",
        Verb::WouldReplace => "would replace",
        Verb::WouldRemove => "would remove",
        Verb::WouldBackUp => "would back up to",
    }
}

fn summary(report: &Report) -> Option<String> {
    let first = report
        .findings
        .first()
        .filter(|finding| finding.severity != Severity::Note)?;
    let counts = [Severity::Error, Severity::Warning]
        .into_iter()
        .filter_map(|severity| {
            let count = report
                .findings
                .iter()
                .filter(|finding| finding.severity == severity)
                .count();
            (count > 0).then(|| {
                format!(
                    "{count} {}{}",
                    severity.name(),
                    if count == 1 { "" } else { "s" }
                )
            })
        });
    let strict = if report.failed() && !first.is_error() {
        ", which --strict does not accept"
    } else {
        ""
    };
    Some(format!(
        "{}{strict}. More: kubeadm-etcd explain {}",
        counts.collect::<Vec<_>>().join(", "),
        first.code.name
    ))
}

fn draw(finding: &Finding, renderer: &Renderer, width: usize) -> String {
    /// This is the room for the line numbers, and for `= fix: `.
    const FIX_INDENT: usize = 13;
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let title_indent = format!("{}[{}]: ", finding.severity.name(), finding.code.name).len();
    let title = layout::wrap(
        &printable(&finding.message),
        &[],
        width.saturating_sub(title_indent),
    );
    let mut group = Group::with_title(level.primary_title(title.join("\n")).id(finding.code.name));
    if let Some(location) = &finding.location {
        let file = printable(location.file());
        group = match (location.position(), location.quote()) {
            (Some(position), Some(parts)) => {
                let [before, marked, after] =
                    parts.map(|part| printable(&part.replace('\t', " ")).into_owned());
                let mark = AnnotationKind::Primary.span(before.len()..before.len() + marked.len());
                let snippet = Snippet::source(before + &marked + &after).line_start(position.line);
                group.element(snippet.path(file).annotation(mark))
            }
            (Some(position), None) => group.element(
                Origin::path(file)
                    .line(position.line)
                    .char_column(position.column),
            ),
            (None, _) => group.element(Origin::path(file)),
        };
    }
    let commands: Vec<_> = finding.fix.lines().collect();
    let fix = layout::wrap(
        &printable(&finding.fix.to_string()),
        &commands,
        width.saturating_sub(FIX_INDENT),
    );
    group = group.element(Level::HELP.with_name("fix").message(fix.join("\n")));
    if finding.is_allowed() {
        group =
            group.element(Level::NOTE.message(format!("ignored by --allow {}", finding.code.name)));
    }
    renderer.render(&[group])
}

pub struct Rendered {
    pub stdout: String,
    pub stderr: String,
}
