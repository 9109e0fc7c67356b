//! Fits text to the width of a terminal. Output for a program is never wrapped.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Zero stands for no limit.
static WIDTH: AtomicUsize = AtomicUsize::new(0);
/// Below this, wrapping would leave a word on each line.
const NARROWEST: usize = 40;

/// A command starts with one of these programs.
const PROGRAMS: [&str; 14] = [
    "kubeadm-etcd",
    "kubectl",
    "etcdctl",
    "etcdutl",
    "systemctl",
    "journalctl",
    "crictl",
    "openssl",
    "age-keygen",
    "chmod",
    "chown",
    "iconv",
    "mv",
    "printf",
];
/// kubeadm is also the subject of many sentences, so it starts a command only before one of these.
const KUBEADM_COMMANDS: [&str; 7] = [
    "init", "join", "upgrade", "certs", "reset", "token", "config",
];
/// A sentence continues after a command with one of these.
const PROSE: [&str; 26] = [
    "again", "also", "and", "as", "before", "does", "first", "for", "from", "has", "if", "in",
    "is", "makes", "now", "on", "or", "says", "shows", "that", "then", "there", "to", "which",
    "with", "(members",
];

pub fn set_width(columns: usize) {
    WIDTH.store(columns.max(NARROWEST), Ordering::Relaxed);
}

pub(crate) fn width() -> usize {
    match WIDTH.load(Ordering::Relaxed) {
        0 => usize::MAX,
        columns => columns,
    }
}

fn length(text: &str) -> usize {
    text.chars().count()
}

/// Splits a text into words, of which a whole command is one. `commands` are known to be in it.
fn unbreakable_parts<'a>(text: &'a str, commands: &[&str]) -> Vec<&'a str> {
    let mut parts = Vec::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let least = commands
            .iter()
            .find(|command| rest.starts_with(**command))
            .map_or_else(|| command_length(rest), |command| command.len());
        let end = rest[least..]
            .find(' ')
            .map_or(rest.len(), |space| least + space);
        parts.push(&rest[..end]);
        rest = rest[end..].trim_start();
    }
    parts
}

/// Returns the length in bytes of the command that a text starts with, or zero.
fn command_length(text: &str) -> usize {
    let mut words = text.split(' ');
    let program = words.next().unwrap_or_default();
    let is_kubeadm = program == "kubeadm"
        && words
            .clone()
            .next()
            .is_some_and(|word| KUBEADM_COMMANDS.contains(&word));
    if !is_kubeadm && !PROGRAMS.contains(&program) {
        return 0;
    }
    let mut bytes = program.len();
    for word in words.take_while(|word| !PROSE.contains(word)) {
        bytes += 1 + word.len();
        if word.ends_with([';', ',', '.', ':']) {
            break;
        }
    }
    bytes
}

/// Returns lines of at most `columns`. A command or a word that is longer gets a line of its own.
pub(crate) fn wrap(text: &str, commands: &[&str], columns: usize) -> Vec<String> {
    if length(text) <= columns {
        return vec![text.to_owned()];
    }
    let mut lines: Vec<String> = Vec::new();
    for part in unbreakable_parts(text, commands) {
        match lines.last_mut() {
            Some(line) if length(line) + 1 + length(part) <= columns => line.extend([" ", part]),
            _ => lines.push(part.to_owned()),
        }
    }
    lines
}

/// Wraps `text` to the right of `start`.
pub(crate) fn hanging(start: &str, text: &str, columns: usize) -> String {
    let indent = length(start);
    let lines = wrap(text, &[], columns.saturating_sub(indent).max(NARROWEST / 2));
    format!(
        "{start}{}",
        lines.join(&format!("\n{}", " ".repeat(indent)))
    )
}

/// Wraps a line under its own indentation, and under the text of a list's item. A line of a diff stays
/// whole.
pub(crate) fn fitted(line: &str, columns: usize) -> String {
    let text = line.trim_start();
    let marker = text.split_once(' ').map_or("", |(first, _)| first);
    let is_item = marker == "-"
        || marker
            .strip_suffix('.')
            .is_some_and(|number| number.parse::<u16>().is_ok());
    if length(line) <= columns || (!is_item && text.starts_with(['+', '-'])) {
        return line.to_owned();
    }
    let (start, rest) =
        line.split_at(line.len() - text.len() + if is_item { marker.len() + 1 } else { 0 });
    hanging(start, rest, columns)
}

/// Returns lines of left-aligned columns. Where they do not fit, the widest columns move to lines of
/// their own below each row.
pub(crate) fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: &[[String; COLUMNS]],
    columns: usize,
) -> Vec<String> {
    const GAP: usize = 2;
    let header = header.map(str::to_owned);
    let all = || std::iter::once(&header).chain(rows);
    let widths: [usize; COLUMNS] =
        std::array::from_fn(|column| all().map(|row| length(&row[column])).max().unwrap_or(0));
    let mut kept = Vec::from_iter(0..COLUMNS);
    while kept
        .iter()
        .map(|&column| widths[column] + GAP)
        .sum::<usize>()
        > columns.saturating_add(GAP)
        && let Some(widest) = (1..kept.len()).max_by_key(|&index| widths[kept[index]])
    {
        kept.remove(widest);
    }

    let mut lines = Vec::new();
    for (index, row) in all().enumerate() {
        // `format!` panics on a width over 65,535.
        let padded = |&column: &usize| {
            row[column].clone() + &" ".repeat(widths[column] + GAP - length(&row[column]))
        };
        lines.push(
            kept.iter()
                .map(padded)
                .collect::<String>()
                .trim_end()
                .to_owned(),
        );
        let moved = (0..COLUMNS)
            .filter(|column| index > 0 && !kept.contains(column) && row[*column] != "-");
        lines.extend(
            moved.map(|column| format!("  {}: {}", header[column].to_lowercase(), row[column])),
        );
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_is_never_broken() {
        let text = "first run kubeadm-etcd members restart --dir etcd-cluster --ssh on this host; kubeadm stops without it";
        assert_eq!(
            wrap(text, &[], 30),
            [
                "first run",
                "kubeadm-etcd members restart --dir etcd-cluster --ssh",
                "on this host; kubeadm stops",
                "without it"
            ]
        );
        let script = "cp a b && echo it is done";
        assert_eq!(
            wrap(&format!("run {script}, or not"), &[script], 12),
            ["run", "cp a b && echo it is done,", "or not"]
        );
    }

    #[test]
    fn an_item_hangs_under_its_text_and_a_diff_stays_whole() {
        let words = "word ".repeat(9);
        assert_eq!(
            fitted(&format!("  1. {words}"), 40),
            "  1. word word word word word word word\n     word word"
        );
        assert_eq!(fitted(&format!("  +{words}"), 40), format!("  +{words}"));
    }

    #[test]
    fn the_widest_column_moves_below_its_row() {
        let rows = [["a", "https://a-long-name.example.test:2379", "leader"].map(str::to_owned)];
        assert_eq!(
            table(["NAME", "URL", "ROLE"], &rows, usize::MAX)[1],
            "a     https://a-long-name.example.test:2379  leader"
        );
        assert_eq!(
            table(["NAME", "URL", "ROLE"], &rows, 44),
            [
                "NAME  ROLE",
                "a     leader",
                "  url: https://a-long-name.example.test:2379"
            ]
        );
    }
}
