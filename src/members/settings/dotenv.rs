//! Compose's own rules for variables: its `env_file` and `.env`, and `${NAME}` in the Compose file.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::assignments::{Assignment, Word, is_name, is_name_character};
use super::shell::closing;
use crate::input::BYTE_ORDER_MARK;
use crate::report::Source;

pub type Variables = BTreeMap<String, Word>;

/// Unlike systemd, Compose takes `export`, `KEY: value` and a comment after the value, and expands variables.
pub fn parse_dotenv(source: &Arc<Source>, project: &Variables) -> Vec<Assignment> {
    let text = source.text();
    let (mut found, mut known) = (Vec::new(), project.clone());
    let mut rest = text.trim_start_matches(BYTE_ORDER_MARK).trim_start();
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let line = rest.split('\n').next().unwrap_or_default();
        let mut length = line.len();
        let (head, tail) = line.split_once(['=', ':']).unwrap_or_default();
        let name = head.strip_prefix("export ").unwrap_or(head).trim();
        if is_name(name) {
            let written = &rest[line.len() - tail.trim_start().len()..];
            let quote = written.chars().next().filter(|c| matches!(c, '"' | '\''));
            let quoted = quote.and_then(|quote| written[1..].split_once(quote));
            let value = quoted.map_or_else(|| tail.split(" #").next().unwrap_or_default().trim(), |(inside, _)| inside);
            length = quoted.map_or(length, |(_, after)| rest.len() - after.len());
            let word = Word::new(value, &source.locate(start..start + length));
            let word = if quote == Some('\'') { word } else { interpolate(&word, &known) };
            known.insert(name.to_owned(), word.clone());
            found.push(Assignment::kept(name, word));
        }
        rest = rest[length..].trim_start();
    }
    found
}

/// A name that is not among `known` may come from the shell that runs Compose, so it leaves the word unknown.
pub fn interpolate(word: &Word, known: &Variables) -> Word {
    let (mut filled, mut rest) = (word.with_text(""), word.text.as_str());
    while let Some((before, after)) = rest.split_once('$') {
        filled.text.push_str(before);
        let bare = after.find(|c| !is_name_character(c)).unwrap_or(after.len());
        let length =
            if after.starts_with('{') { closing(after, '{', '}').map_or(after.len(), |end| end + 1) } else { bare };
        if length == 0 {
            filled.text.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        }
        let inside = after[..length].trim_start_matches('{').trim_end_matches('}');
        let (name, operation) = inside.split_at(inside.find(|c| !is_name_character(c)).unwrap_or(inside.len()));
        let set = known.get(name).filter(|value| !(operation.starts_with(':') && value.text.is_empty()));
        let operation = operation.trim_start_matches(':');
        let fallback = operation.strip_prefix('-').filter(|text| !text.contains('$')).map(|text| word.with_text(text));
        filled.append(
            set.or(fallback.as_ref()).filter(|_| !operation.starts_with('+')),
            &format!("${}", &after[..length]),
        );
        rest = &after[length..];
    }
    filled.text.push_str(rest);
    filled
}
