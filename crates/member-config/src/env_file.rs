//! An `EnvironmentFile`, by systemd's rules.

use std::iter::Peekable;
use std::ops::Range;
use std::str::CharIndices;
use std::sync::Arc;

use report::Source;

use super::assignments::{Assignment, Loss, Word, is_name};

const NEWLINES: [char; 2] = ['\n', '\r'];
const BLANKS: [char; 2] = [' ', '\t'];

/// Returns the assignments in the file's order. The last assignment of a name wins.
pub fn parse_environment_file(source: &Arc<Source>) -> Vec<Assignment> {
    let text = source.text();
    let mut found: Vec<Assignment> = Vec::new();
    let mut next = 0;
    let mut comment_continues = false;
    while next < text.len() {
        let end = text[next..]
            .find(NEWLINES)
            .map_or(text.len(), |length| next + length);
        let line = text[next..end].trim_start_matches(BLANKS);
        let start = end - line.len();
        let meant = |cause| Assignment::meant_by(line, &source.locate(start..end), cause);
        let is_comment = line.starts_with(['#', ';']);
        let is_swallowed = comment_continues;
        let backslashes = line.len() - line.trim_end_matches('\\').len();
        comment_continues = (is_comment || is_swallowed) && backslashes % 2 == 1;
        next = end + 1;
        if is_comment || line.is_empty() {
            continue;
        }
        if is_swallowed {
            found.extend(meant(Some(Loss::CommentContinues)));
            continue;
        }
        let rest_of_list = found
            .last()
            .and_then(|previous| continued_list(previous, line, source, start..end));
        // The first character belongs to the name, even if it is `=`.
        let Some((equals, _)) = line.match_indices('=').find(|(at, _)| *at > 0) else {
            found.extend(rest_of_list.or_else(|| meant(None)));
            continue;
        };
        let name = line[..equals].trim_end_matches(BLANKS);
        let (value, span) = read_value(text, start + equals + 1);
        let value = Word::new(value, &source.locate(span.clone()));
        let rest = end.min(span.end)..span.end;
        next = span.end;
        if !is_name(name) {
            let whole = meant(None).map(|meant| {
                if line[..equals].contains(':') {
                    meant
                } else {
                    Assignment {
                        value: meant.value.with_text(&value.text),
                        ..meant
                    }
                }
            });
            found.extend(rest_of_list.or(whole));
            continue;
        }
        let has_run_on = value
            .text
            .lines()
            .skip(1)
            .any(|line| line.trim_start().starts_with("ETCD"));
        found.push(Assignment::kept(name, value));
        found.extend(rest_of_list);
        if has_run_on {
            found.extend(meant(Some(Loss::OpenQuote)));
            found.extend(caught_lines(source, rest));
        }
    }
    found
}

/// Returns the lines in a range, each as it was meant.
pub(super) fn caught_lines(source: &Arc<Source>, range: Range<usize>) -> Vec<Assignment> {
    let mut start = range.start;
    let meant = |line: &str| {
        let location = source.locate(start..start + line.trim_end().len());
        start += line.len();
        Assignment::meant_by(line, &location, Some(Loss::OpenQuote))
    };
    source.text()[range]
        .split_inclusive('\n')
        .filter_map(meant)
        .collect()
}

/// Returns a list of URLs that goes on in the next line without a backslash.
fn continued_list(
    previous: &Assignment,
    line: &str,
    source: &Arc<Source>,
    span: Range<usize>,
) -> Option<Assignment> {
    /// Each further line copies the list, so a very long one is not followed.
    const LONGEST_LIST: usize = 8 << 10;
    let list = &previous.value.text;
    let is_open =
        previous.name.starts_with("ETCD_") && list.ends_with(',') && list.len() < LONGEST_LIST;
    (is_open && line.contains("://") && !line.contains("ETCD")).then(|| {
        let value = Word::new(format!("{list}{}", line.trim_end()), &source.locate(span));
        Assignment {
            name: previous.name.clone(),
            value,
            loss: Some(Loss::Unjoined),
        }
    })
}

/// Returns the value that starts at an offset, and the bytes that it takes up to the end of its
/// last line.
fn read_value(text: &str, offset: usize) -> (String, Range<usize>) {
    let rest = text[offset..].trim_start_matches(BLANKS);
    let start = text.len() - rest.len();
    let mut characters = rest.char_indices().peekable();
    let mut value = String::new();
    while let Some((_, quote)) = characters.next_if(|(_, c)| matches!(c, '"' | '\'')) {
        read_quoted(&mut characters, quote, &mut value);
        while characters.next_if(|(_, c)| BLANKS.contains(c)).is_some() {}
    }
    let mut kept = value.len();
    while let Some((_, character)) = characters.next_if(|(_, c)| !NEWLINES.contains(c)) {
        if character == '\\' {
            value.extend(
                characters
                    .next()
                    .map(|(_, escaped)| escaped)
                    .filter(|c| !NEWLINES.contains(c)),
            );
        } else {
            value.push(character);
        }
        if !BLANKS.contains(&character) {
            kept = value.len();
        }
    }
    value.truncate(kept);
    (
        value,
        start..characters.peek().map_or(text.len(), |(at, _)| start + at),
    )
}

fn read_quoted(characters: &mut Peekable<CharIndices>, quote: char, value: &mut String) {
    while let Some((_, character)) = characters.next().filter(|(_, c)| *c != quote) {
        if character != '\\' || quote == '\'' {
            value.push(character);
            continue;
        }
        match characters.next() {
            Some((_, escaped @ ('"' | '\\' | '`' | '$'))) => value.push(escaped),
            Some((_, '\n')) | None => {}
            Some((_, other)) => value.extend(['\\', other]),
        }
    }
}
