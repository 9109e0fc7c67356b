//! Compose's own rules for variables: its `env_file` and `.env`, and `${NAME}` in the Compose file.

use std::collections::BTreeMap;
use std::sync::Arc;

use report::Source;

use super::assignments::{Assignment, Budget, Word, is_name, is_name_character, placeholder};

/// These are the variables that a text may use.
pub struct Variables {
    values: BTreeMap<String, Word>,
    budget: Budget,
}

impl Variables {
    pub fn new(assignments: Vec<Assignment>) -> Self {
        let values = assignments
            .into_iter()
            .map(|assignment| (assignment.name, assignment.value))
            .collect();
        Self {
            values,
            budget: Budget::new(4 * Budget::EXPANSION),
        }
    }
}

/// Returns the names and values in a text of Compose's `env_file` form.
pub fn read_dotenv(text: &str) -> Vec<(String, String)> {
    let found = parse_dotenv(&Source::new("text", text), &Variables::new(Vec::new()));
    found
        .into_iter()
        .map(|assignment| (assignment.name, assignment.value.text))
        .collect()
}

/// Unlike systemd, Compose takes `export`, `KEY: value` and a comment after the value, and expands
/// variables.
pub fn parse_dotenv(source: &Arc<Source>, project: &Variables) -> Vec<Assignment> {
    let text = source.text();
    let mut found = Vec::new();
    let mut own = BTreeMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let line = rest.split('\n').next().unwrap_or_default();
        let mut length = line.len();
        let (head, tail) = line.split_once(['=', ':']).unwrap_or_default();
        let name = head.strip_prefix("export ").unwrap_or(head).trim();
        if is_name(name) {
            let written = &rest[line.len() - tail.trim_start().len()..];
            let bare = || {
                (
                    tail.split(" #")
                        .next()
                        .unwrap_or_default()
                        .trim()
                        .to_owned(),
                    &rest[line.len()..],
                )
            };
            let (value, after) = quoted(written).unwrap_or_else(bare);
            length = rest.len() - after.len();
            let word = Word::new(value, &source.locate(start..start + length));
            let word = if written.starts_with('\'') {
                word
            } else {
                interpolate(&word, project, &own)
            };
            own.insert(name.to_owned(), word.clone());
            found.push(Assignment::kept(name, word));
        }
        rest = rest[length..].trim_start();
    }
    found
}

/// Returns the quoted value at the start of a text, and what follows it.
fn quoted(text: &str) -> Option<(String, &str)> {
    let mut characters = text.chars();
    let quote = characters.next().filter(|c| matches!(c, '"' | '\''))?;
    let mut value = String::new();
    loop {
        match characters.next()? {
            '\\' => match characters.next()? {
                escaped if escaped == quote || (quote == '"' && escaped == '\\') => {
                    value.push(escaped)
                }
                '$' if quote == '"' => value.push_str("$$"),
                'n' if quote == '"' => value.push('\n'),
                other => value.extend(['\\', other]),
            },
            closing if closing == quote => return Some((value, characters.as_str())),
            character => value.push(character),
        }
    }
}

/// A name that is in neither set may come from the shell that runs Compose, so it leaves the word
/// unknown.
pub fn interpolate(word: &Word, project: &Variables, own: &BTreeMap<String, Word>) -> Word {
    let mut filled = word.with_text("");
    let mut rest = word.text.as_str();
    while let Some((before, after)) = rest.split_once('$') {
        filled.text.push_str(before);
        let bare = after.find(|c| !is_name_character(c)).unwrap_or(after.len());
        let length = if after.starts_with('{') {
            closing_brace(after).map_or(after.len(), |end| end + 1)
        } else {
            bare
        };
        if length == 0 {
            filled.text.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        }
        let inside = after[..length]
            .trim_start_matches('{')
            .trim_end_matches('}');
        let (name, operation) = inside.split_at(
            inside
                .find(|c| !is_name_character(c))
                .unwrap_or(inside.len()),
        );
        let set = project
            .values
            .get(name)
            .or_else(|| own.get(name))
            .filter(|value| !(operation.starts_with(':') && value.text.is_empty()));
        let operation = operation.trim_start_matches(':');
        let fallback = operation
            .strip_prefix('-')
            .filter(|text| !text.contains('$'))
            .map(|text| word.with_text(text));
        let value = set
            .or(fallback.as_ref())
            .filter(|it| !operation.starts_with('+') && project.budget.spend(it.text.len()));
        filled
            .text
            .push_str(&value.map_or_else(|| placeholder(name), |value| value.marked(name)));
        rest = &after[length..];
    }
    filled.text.push_str(rest);
    filled.settled()
}

/// Returns the offset of the brace that closes the one at the start.
fn closing_brace(text: &str) -> Option<usize> {
    let mut depth = 0;
    for (offset, character) in text.char_indices() {
        depth += i64::from(character == '{') - i64::from(character == '}');
        if depth == 0 {
            return Some(offset);
        }
    }
    None
}
