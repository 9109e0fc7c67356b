//! Builds the tree from the parser's events, within limits.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use report::codes::general;
use report::{Finding, Located, Location, Source};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, Span};

use super::{Entry, Node, ScalarKind, Stream, Value};

/// A kubeadm config nests 6 deep, and a Pod 10.
const MAX_DEPTH: usize = 64;
/// Nodes are counted with aliases expanded. A large config has a few hundred.
const MAX_NODES: usize = 100_000;
/// This limits the bytes of text, with aliases expanded.
const MAX_TEXT: usize = 16 << 20;

pub fn parse(source: &Arc<Source>) -> Result<Stream, Finding> {
    parse_text(source.text(), &|bytes| source.locate(bytes))
}

/// Parses YAML that is held in a string of another document, with positions in the outer file where
/// they exist.
pub fn parse_embedded(outer: &Node) -> Result<Stream, Finding> {
    let text = outer.text().unwrap_or_default();
    let source = outer.location.source();
    let mut lines = Vec::new();
    let mut inner = 0;
    let mut cursor = outer.location.bytes().map_or(0, |bytes| bytes.start);
    for line in text.split_inclusive('\n') {
        // In a block scalar each line stands verbatim, after some indentation.
        let rest = source.text().get(cursor..).unwrap_or_default();
        let Some(found) = rest.find(line.trim_end()) else {
            return parse_text(text, &|_| outer.location.clone());
        };
        lines.push((inner, cursor + found));
        inner += line.len();
        cursor = cursor + found + line.trim_end().len();
    }
    let outer_offset = |offset: usize| {
        let index = lines
            .partition_point(|(inner, _)| *inner <= offset)
            .saturating_sub(1);
        lines
            .get(index)
            .map_or(cursor, |(inner, outer)| outer + offset - inner)
    };
    parse_text(text, &|bytes| {
        source.locate(outer_offset(bytes.start)..outer_offset(bytes.end))
    })
}

type Locator<'a> = &'a dyn Fn(std::ops::Range<usize>) -> Location;

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    text: usize,
}

struct Open {
    is_map: bool,
    anchor: usize,
    start: usize,
    size_before: Size,
    children: Vec<Node>,
}

fn parse_text(text: &str, locate: Locator) -> Result<Stream, Finding> {
    let mut stream = Stream::default();
    let mut open: Vec<Open> = Vec::new();
    let mut anchors: HashMap<usize, (Node, Size)> = HashMap::new();
    let mut size = Size::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| {
            let offset = error.marker().byte_offset().unwrap_or(0);
            syntax_error(text, offset, &error.info().to_string()).at(&locate(offset..offset + 1))
        })?;
        let bytes = bytes_of(&span);
        let mut size_before = size;
        let (node, anchor) = match event {
            Event::Scalar(scalar, style, anchor, tag) => {
                size = Size {
                    nodes: size.nodes + 1,
                    text: size.text + scalar.len(),
                };
                let value = resolve(&scalar, style == ScalarStyle::Plain && tag.is_none());
                (
                    Node {
                        value,
                        location: locate(bytes.clone()),
                    },
                    anchor,
                )
            }
            Event::Alias(anchor) => {
                let unknown = || {
                    syntax_error(text, bytes.start, "an alias refers to itself")
                        .at(&locate(bytes.clone()))
                };
                let (node, added) = anchors.get(&anchor).ok_or_else(unknown)?;
                size = Size {
                    nodes: size.nodes + added.nodes,
                    text: size.text + added.text,
                };
                (node.clone(), 0)
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                let is_map = matches!(event, Event::MappingStart(..));
                open.push(Open {
                    is_map,
                    anchor,
                    start: bytes.start,
                    size_before,
                    children: Vec::new(),
                });
                size.nodes += 1;
                if open.len() > MAX_DEPTH {
                    return Err(too_deep().at(&locate(bytes)));
                }
                continue;
            }
            Event::SequenceEnd | Event::MappingEnd => {
                let Some(closed) = open.pop() else { continue };
                size_before = closed.size_before;
                let value = if closed.is_map {
                    Value::Map(pair_up(closed.children, &mut stream.repeated_keys)?.into())
                } else {
                    Value::List(closed.children.into())
                };
                (
                    Node {
                        value,
                        location: locate(closed.start..bytes.end),
                    },
                    closed.anchor,
                )
            }
            _ => continue,
        };
        if size.nodes > MAX_NODES || size.text > MAX_TEXT {
            let what = format!(
                "holds more than {MAX_NODES} values or {} MiB, with aliases expanded",
                MAX_TEXT >> 20
            );
            return Err(past_limit(&what).at(&locate(bytes)));
        }
        if anchor != 0 {
            let added = Size {
                nodes: size.nodes - size_before.nodes,
                text: size.text - size_before.text,
            };
            anchors.insert(anchor, (node.clone(), added));
        }
        open.last_mut()
            .map_or(&mut stream.documents, |parent| &mut parent.children)
            .push(node);
    }
    Ok(stream)
}

fn bytes_of(span: &Span) -> std::ops::Range<usize> {
    span.byte_range().unwrap_or_default()
}

fn resolve(text: &str, plain: bool) -> Value {
    let kind = match text {
        _ if !plain => ScalarKind::Text,
        "" | "~" | "null" | "Null" | "NULL" => return Value::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => {
            ScalarKind::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => {
            ScalarKind::Bool(false)
        }
        _ if is_number(text) => ScalarKind::Number,
        _ => ScalarKind::Text,
    };
    Value::Scalar(kind, text.into())
}

fn is_number(text: &str) -> bool {
    let digits = text.trim_start_matches(['-', '+']).replace('_', "");
    let hexadecimal = digits
        .strip_prefix("0x")
        .is_some_and(|rest| u64::from_str_radix(rest, 16).is_ok());
    !text.starts_with('_') && (hexadecimal || digits.parse::<f64>().is_ok_and(f64::is_finite))
}

fn pair_up(
    children: Vec<Node>,
    repeated: &mut Vec<Located<Arc<str>>>,
) -> Result<Vec<Entry>, Finding> {
    let mut entries = Vec::new();
    let mut merged = Vec::new();
    let mut seen = HashSet::new();
    let mut children = children.into_iter();
    while let (Some(key), Some(node)) = (children.next(), children.next()) {
        let name: Arc<str> = match &key.value {
            Value::Scalar(_, text) => Arc::clone(text),
            Value::Null => "null".into(),
            _ => {
                let message = format!("a key is {}, not a string", key.describe());
                return Err(general::YAML_SYNTAX
                    .finding(message, "quote the text")
                    .at(&key.location));
            }
        };
        if &*name == "<<" {
            merged.extend(
                std::iter::once(&node)
                    .chain(node.items())
                    .flat_map(Node::entries)
                    .cloned(),
            );
            continue;
        }
        let key = Located::new(name, &key.location);
        if !seen.insert(Arc::clone(&key.value)) {
            repeated.push(key.clone());
        }
        entries.push(Entry { key, node });
    }
    seen.clear();
    let mut winners: Vec<_> = entries
        .into_iter()
        .rev()
        .filter(|entry| seen.insert(Arc::clone(&entry.key.value)))
        .collect();
    winners.reverse();
    winners.extend(
        merged
            .into_iter()
            .filter(|entry| seen.insert(Arc::clone(&entry.key.value))),
    );
    Ok(winners)
}

fn too_deep() -> Finding {
    past_limit(&format!("nests deeper than {MAX_DEPTH} levels"))
}

fn past_limit(what: &str) -> Finding {
    general::INPUT_LIMIT.finding(
        format!("the YAML {what}"),
        "name the right file: no real config comes near this limit",
    )
}

fn syntax_error(text: &str, offset: usize, detail: &str) -> Finding {
    // The parser looks far ahead in brackets, and meets its own limit before we meet ours.
    if detail.contains("recursion limit") {
        return too_deep();
    }
    let (before, after) = text.split_at(text.floor_char_boundary(offset));
    let start = before
        .trim_end_matches(|c| c != '\n')
        .trim_end_matches('\n')
        .rfind('\n')
        .map_or(0, |at| at + 1);
    let end = before.len() + after.find('\n').unwrap_or(after.len());
    // The parser often notices one line late.
    let nearby = || text.get(start..end).unwrap_or_default().lines();
    let (cause, fix) = if nearby().any(|line| line.trim_start_matches(' ').starts_with('\t')) {
        ("a tab is used for indentation", "indent with spaces")
    } else if nearby().any(|line| line.contains('\u{a0}')) {
        (
            "a non-breaking space (U+00A0) is used in place of a space",
            "retype the spaces on this line and the one above",
        )
    } else if nearby().any(|line| line.starts_with("```")) {
        (
            "a Markdown code fence was copied with it",
            "remove the lines that start with ```",
        )
    } else {
        (
            detail,
            "fix the indentation or quoting on this line or the one above",
        )
    };
    general::YAML_SYNTAX.finding(format!("not valid YAML: {cause}"), fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Stream, Finding> {
        parse(&Source::new("f", text))
    }

    #[test]
    fn the_last_key_wins_and_merges_lose() {
        let stream = read("base: &b {a: 1, c: 4}\nmap:\n  a: 2\n  <<: *b\n  a: 3\n").unwrap();
        let map = stream.documents[0].get("map").unwrap();
        assert_eq!(
            (map.get("a").unwrap().text(), map.get("c").unwrap().text()),
            (Some("3"), Some("4"))
        );
        assert_eq!(stream.repeated_keys[0].location.to_string(), "f:5:3");
    }

    #[test]
    fn embedded_documents_point_into_the_outer_file() {
        let stream = read("data:\r\n  inner: |\r\n    a:\r\n\r\n      b: value\r\n").unwrap();
        let inner = parse_embedded(stream.documents[0].at("data.inner").unwrap()).unwrap();
        assert_eq!(
            inner.documents[0].at("a.b").unwrap().location.to_string(),
            "f:5:10"
        );
    }

    #[test]
    fn bombs_are_refused() {
        let wide = format!("a: &a [{}]\nb: [{}]", "x,".repeat(1000), "*a,".repeat(1000));
        for text in [wide, "- ".repeat(100) + "x"] {
            assert!(read(&text).unwrap_err().is(&general::INPUT_LIMIT));
        }
    }
}
