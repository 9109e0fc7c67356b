//! Edits the text of a YAML file in its own style.

use std::ops::Range;

use report::Location;
use yaml::{Node, Value};

type Edit = (Range<usize>, String);

/// Quotes a value, unless it is plainly a path, a URL or a flag.
pub(super) fn scalar(text: &str) -> String {
    let is_plain = text.contains('/')
        && !text.ends_with(':')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/-_.:=,".contains(c));
    if is_plain {
        text.to_owned()
    } else {
        yaml::quote(text)
    }
}

/// Returns where a block's last value ends. The block's own place runs on to the next key.
pub(super) fn end_of(node: &Node) -> Option<usize> {
    let bytes = node.location.bytes()?;
    let is_flow = node
        .location
        .source()
        .text()
        .get(bytes.start..)?
        .starts_with(['[', '{']);
    match &node.value {
        Value::Map(entries) if !is_flow => end_of(&entries.last()?.node),
        Value::List(items) if !is_flow => end_of(items.last()?),
        _ => Some(bytes.end),
    }
}

pub(super) fn line_start(text: &str, offset: usize) -> Option<usize> {
    Some(text.get(..offset)?.rfind('\n').map_or(0, |at| at + 1))
}

/// Returns a line break in the file's own style, and spaces up to the column of `offset`.
pub(super) fn new_line_at(text: &str, offset: usize) -> Option<String> {
    Some(format!(
        "{}{}",
        if text.contains("\r\n") { "\r\n" } else { "\n" },
        " ".repeat(offset - line_start(text, offset)?)
    ))
}

/// Returns the line of a block list's item, with its line break.
pub(super) fn whole_item(item: &Location) -> Option<Range<usize>> {
    let text = item.source().text();
    let bytes = item.bytes()?;
    let start = line_start(text, bytes.start)?;
    let end = text
        .get(bytes.end..)?
        .find('\n')
        .map_or(text.len(), |at| bytes.end + at + 1);
    (text.get(start..bytes.start)?.trim() == "-").then_some(start..end)
}

/// Returns a new item of a block list, in front of `item`.
pub(super) fn insert_before(item: &Location, lines: &[String]) -> Option<Edit> {
    let text = item.source().text();
    let start = item.bytes()?.start;
    let line = whole_item(item)?.start;
    let next_line = new_line_at(text, start)?;
    Some((
        line..line,
        format!(
            "{}{}{}",
            text.get(line..start)?,
            lines.join(&next_line),
            next_line.trim_end_matches(' ')
        ),
    ))
}

pub(super) fn splice(text: &str, mut edits: Vec<Edit>) -> Option<String> {
    edits.sort_by_key(|(range, _)| range.start);
    let mut result = String::new();
    let mut done = 0;
    for (range, replacement) in edits {
        result += text.get(done..range.start)?;
        result += &replacement;
        done = range.end;
    }
    Some(result + text.get(done..)?)
}
