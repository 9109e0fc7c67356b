//! The report for people.

use std::borrow::Cow;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use super::{Finding, Report, Severity, Verb};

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

/// Lines of left-aligned columns.
pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: &[[String; COLUMNS]],
) -> Vec<String> {
    let header = header.map(str::to_owned);
    let all = || std::iter::once(&header).chain(rows);
    let widths: [usize; COLUMNS] = std::array::from_fn(|column| {
        all()
            .map(|row| printable(&row[column]).chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; COLUMNS]| {
        let cells: Vec<_> = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| padded(&printable(cell), width))
            .collect();
        cells.join("  ").trim_end().to_owned()
    };
    all().map(line).collect()
}

/// `format!` panics on a width over 65,535.
fn padded(cell: &str, width: usize) -> String {
    cell.to_owned() + &" ".repeat(width.saturating_sub(cell.chars().count()))
}

pub(super) fn render(report: &Report, colour: bool) -> Rendered {
    let colour = colour && !report.stdout_reserved;
    let renderer = if colour {
        Renderer::styled()
    } else {
        Renderer::plain()
    };
    let mut account: String = report
        .findings
        .iter()
        .map(|finding| draw(finding, &renderer) + "\n\n")
        .collect();
    let mut line =
        |label: &str, text: &str| account.push_str(&format!("{label:<8} {}\n", printable(text)));
    for passed in &report.passed {
        line("ok", passed);
    }
    for skipped in &report.skipped {
        line("skipped", &format!("{}: {}", skipped.check, skipped.reason));
    }
    for action in &report.actions {
        line(label(action.action), &action.path);
    }
    account.extend(summary(report));
    let result: String = report
        .lines
        .iter()
        .map(|line| format!("{}\n", printable(line)))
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
        "{}{strict}. More: kubeadm-etcd explain {}\n",
        counts.collect::<Vec<_>>().join(", "),
        first.code.name
    ))
}

fn draw(finding: &Finding, renderer: &Renderer) -> String {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let mut group = Group::with_title(
        level
            .primary_title(printable(&finding.message))
            .id(finding.code.name),
    );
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
    group = group.element(
        Level::HELP
            .with_name("fix")
            .message(printable(&finding.fix.to_string()).into_owned()),
    );
    if finding.is_allowed() {
        group =
            group.element(Level::NOTE.message(format!("waived by --allow {}", finding.code.name)));
    }
    renderer.render(&[group])
}

pub struct Rendered {
    pub stdout: String,
    pub stderr: String,
}
