//! A shell's variables, and the expansion of words. What only a run could tell becomes a
//! placeholder.

use std::collections::BTreeMap;

use super::Shell;
use super::syntax::{self, HereDocument, Span, end_of};
use crate::assignments::{Word, is_name, is_name_character, placeholder};
use crate::excerpt::Excerpt;

/// Defaults may nest this deep inside defaults.
const MAX_DEPTH: usize = 8;

/// These are the variables at one point of a script.
#[derive(Clone)]
pub struct Snapshot {
    exported: BTreeMap<String, Word>,
    own: BTreeMap<String, Word>,
    arrays: BTreeMap<String, Vec<String>>,
}

#[derive(Default)]
struct Fields {
    done: Vec<String>,
    open: Option<String>,
}

impl Fields {
    fn push(&mut self, text: &str) {
        self.open.get_or_insert_default().push_str(text);
    }

    fn close(&mut self) {
        self.done.extend(self.open.take());
    }

    fn push_split(&mut self, text: &str) {
        for (index, part) in text.split(|c: char| c.is_ascii_whitespace()).enumerate() {
            if index > 0 {
                self.close();
            }
            if !part.is_empty() {
                self.push(part);
            }
        }
    }
}

impl Shell<'_> {
    /// Returns the arguments that a word gives.
    pub(super) fn fields(&mut self, span: &Span) -> Vec<Word> {
        let source = self.text.source.clone();
        let place = self.text.locate(span.clone());
        let fields = self.expand(&source.text()[span.clone()], true, 0);
        let is_one = fields.len() == 1;
        let word = |text: String| {
            Word::new(
                &text,
                &if is_one {
                    place.clone()
                } else {
                    place.narrow(&text)
                },
            )
        };
        fields.into_iter().map(word).collect()
    }

    pub(super) fn unsplit(&mut self, written: &str) -> String {
        self.expand(written, false, 0).join(" ")
    }

    fn expand(&mut self, written: &str, splits: bool, depth: usize) -> Vec<String> {
        if written.starts_with(['~', '<', '>']) || depth > MAX_DEPTH {
            return vec![placeholder("")];
        }
        let mut fields = Fields::default();
        let mut quote = None;
        let mut rest = written;
        let mut was_empty_list = false;
        while let Some(character) = rest.chars().next() {
            let mut length = character.len_utf8();
            match (quote, character) {
                (None, '"' | '\'') => quote = Some(character),
                (Some(opening), _) if opening == character => {
                    quote = None;
                    if !std::mem::take(&mut was_empty_list) {
                        fields.push("");
                    }
                }
                (None | Some('"'), '\\') => {
                    length = rest.ceil_char_boundary(2);
                    match &rest[1..length] {
                        "\n" => {}
                        other if quote.is_some() && !"\"\\`$".contains(other) => {
                            fields.push(&rest[..length])
                        }
                        escaped => fields.push(escaped),
                    }
                }
                (None | Some('"'), '$' | '`') => {
                    let values;
                    (values, length) = self.substitute(rest, depth);
                    was_empty_list = values.is_empty();
                    for (index, value) in values.iter().enumerate() {
                        if index > 0 {
                            fields.close();
                        }
                        if splits && quote.is_none() {
                            fields.push_split(value)
                        } else {
                            fields.push(value)
                        }
                    }
                }
                _ => fields.push(&rest[..length]),
            }
            rest = &rest[length..];
        }
        fields.close();
        fields.done
    }

    /// Returns what the `$` or backtick at the start of a text stands for, and the length that it
    /// takes up.
    fn substitute(&mut self, text: &str, depth: usize) -> (Vec<String>, usize) {
        let after = &text[1..];
        let length = match after.chars().next() {
            Some(next) if text.starts_with('`') || "({".contains(next) => {
                end_of(text, 0, true).unwrap_or(text.len())
            }
            Some(next) if next.is_ascii_digit() || "@*?$!#-".contains(next) => 2,
            _ => 1 + after.find(|c| !is_name_character(c)).unwrap_or(after.len()),
        };
        let inside = &text[1..length];
        let values = match inside
            .strip_prefix('{')
            .and_then(|inside| inside.strip_suffix('}'))
        {
            _ if text.starts_with('`') || inside.starts_with('(') => None,
            _ if inside.is_empty() => Some(vec!["$".to_owned()]),
            braced => self.parameter(braced.unwrap_or(inside), depth),
        };
        let fits = |values: &Vec<String>| {
            self.launch
                .afford(values.iter().map(|value| value.len() + 32).sum())
        };
        (
            values
                .filter(fits)
                .unwrap_or_else(|| vec![placeholder(inside)]),
            length,
        )
    }

    /// Expands `NAME`, `NAME[index]`, `1` or `@`, with or without a default.
    fn parameter(&mut self, inside: &str, depth: usize) -> Option<Vec<String>> {
        let end = if inside.starts_with(['@', '*']) {
            Some(1)
        } else {
            inside.find(|c| !is_name_character(c))
        };
        let (name, rest) = inside.split_at(end.unwrap_or(inside.len()));
        let (index, operation) = rest
            .strip_prefix('[')
            .and_then(|rest| rest.split_once(']'))
            .unwrap_or(("0", rest));
        let values = match (name.parse::<usize>(), self.arrays.get(name).cloned()) {
            _ if ["@", "*"].contains(&name) => Some(self.arguments.clone()?),
            (Ok(number), _) => self
                .arguments
                .as_ref()?
                .get(number.checked_sub(1)?)
                .cloned()
                .map(|it| vec![it]),
            (_, Some(items)) if ["@", "*"].contains(&index) => Some(items),
            (_, Some(items)) => {
                let index: usize = self.expand(index, false, depth + 1).join("").parse().ok()?;
                // A placeholder may be several items, or none.
                let item = items.get(index)?;
                let is_certain = items[..index]
                    .iter()
                    .all(|earlier| !Word::has_placeholder(earlier));
                is_certain.then(|| vec![item.clone()])
            }
            _ if index != "0" || !is_name(name) => return None,
            _ => self
                .launch
                .expand(name)
                .map(|value| vec![value.marked(name)]),
        };
        let bare = operation.strip_prefix(':').unwrap_or(operation);
        let is_empty = |values: &Vec<String>| {
            bare.len() < operation.len() && values.iter().all(String::is_empty)
        };
        match bare.chars().next() {
            None | Some('?') => values,
            Some('-' | '=') if values.as_ref().is_some_and(|values| !is_empty(values)) => values,
            // A file that was not read may have set it.
            Some(operator @ ('-' | '=')) if values.is_some() || self.launch.unread.is_empty() => {
                let default = self.expand(&bare[1..], false, depth + 1).join(" ");
                if operator == '=' && is_name(name) {
                    self.set(name, Word::new(&default, &self.text.locate(0..0)), false);
                }
                Some(vec![default])
            }
            Some(_) => None,
        }
    }

    pub(super) fn here_document(&mut self, document: &HereDocument) -> Excerpt {
        let source = self.text.source.clone();
        let text = &source.text()[..document.body.end];
        let mut at = document.body.start;
        let mut excerpt = Excerpt::new(&source);
        while let Some(character) = text[at..].chars().next() {
            let rest = &text[at..];
            let is_indent = document.strips_tabs && excerpt.is_at_line_start();
            let (piece, length) = match character {
                '\t' if is_indent => (String::new(), 1),
                '\\' if document.expands && rest[1..].starts_with('\n') => (String::new(), 2),
                '\\' if document.expands && rest[1..].starts_with(['\\', '$', '`']) => {
                    (rest[1..2].to_owned(), 2)
                }
                '$' | '`' if document.expands => {
                    let (values, length) = self.substitute(rest, 0);
                    (values.join(" "), length)
                }
                _ => (character.to_string(), character.len_utf8()),
            };
            excerpt.push(&piece, at..at + length);
            at += length;
        }
        excerpt
    }

    /// Takes `NAME=value`, `NAME+=value` and `NAME=(items)`; or a bare name, which is only
    /// exported.
    pub(super) fn assign(&mut self, span: &Span, exports: bool) {
        let source = self.text.source.clone();
        let written = &source.text()[span.clone()];
        let array = written
            .strip_suffix(')')
            .and_then(|written| written.split_once("=("));
        if let Some((name, items)) = array.filter(|(name, _)| is_name(name.trim_end_matches('+'))) {
            let items = syntax::words(items)
                .into_iter()
                .flat_map(|item| self.expand(&items[item], true, 0));
            let items: Vec<_> = items.collect();
            match name.strip_suffix('+') {
                Some(name) => self
                    .arrays
                    .entry(name.to_owned())
                    .or_default()
                    .extend(items),
                None => drop(self.arrays.insert(name.to_owned(), items)),
            }
            return;
        }
        let text = self.unsplit(written);
        match text
            .split_once('=')
            .filter(|(name, _)| is_name(name.trim_end_matches('+')))
        {
            Some((name, value)) => {
                let earlier = name
                    .strip_suffix('+')
                    .and_then(|name| Some(self.launch.expand(name)?.marked(name)));
                let value = Word::new(
                    earlier.unwrap_or_default() + value,
                    &self.text.locate(span.clone()),
                );
                self.set(name.trim_end_matches('+'), value, exports);
            }
            None if exports => self
                .launch
                .variables
                .extend(self.launch.unexported.remove_entry(&text)),
            None => {}
        }
    }

    pub(super) fn set(&mut self, name: &str, value: Word, exports: bool) {
        if exports || self.exports_all || self.launch.variables.contains_key(name) {
            self.launch.unexported.remove(name);
            self.launch.variables.insert(name.to_owned(), value);
        } else {
            self.launch.unexported.insert(name.to_owned(), value);
        }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let exported = self.launch.variables.clone();
        let own = self.launch.unexported.clone();
        let items = self.arrays.values().flatten().map(|item| item.len() + 32);
        self.launch
            .afford(self.launch.weight() + items.sum::<usize>());
        Snapshot {
            exported,
            own,
            arrays: self.arrays.clone(),
        }
    }

    pub(super) fn restore(
        &mut self,
        Snapshot {
            exported,
            own,
            arrays,
        }: Snapshot,
    ) {
        self.launch.variables = exported;
        self.launch.unexported = own;
        self.arrays = arrays;
    }
}

impl Snapshot {
    /// Keeps what holds whether or not the branch ran that led to `other`.
    pub fn merge(&mut self, other: Self) {
        self.exported
            .retain(|name, _| other.exported.contains_key(name));
        for (values, others) in [
            (&mut self.exported, other.exported),
            (&mut self.own, other.own),
        ] {
            for (name, new) in others {
                let old = values.get(&name).map(|old| old.marked(&name));
                let text = match old
                    .as_ref()
                    .and_then(|old| Some((old, new.text.strip_prefix(old.as_str())?)))
                {
                    Some((_, "")) => continue,
                    // Flags are often gathered so, and the earlier ones stay.
                    Some((old, added)) if added.starts_with(' ') => {
                        format!("{old} {}", placeholder(&name))
                    }
                    _ => placeholder(&name),
                };
                values.insert(name, Word::new(text, &new.location));
            }
        }
        for (name, new) in other.arrays {
            let items = self.arrays.entry(name.clone()).or_default();
            if *items != new {
                items.truncate(
                    items
                        .iter()
                        .zip(&new)
                        .take_while(|(one, other)| one == other)
                        .count(),
                );
                items.push(placeholder(&name));
            }
        }
    }
}
