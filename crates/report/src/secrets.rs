//! Keeps the secrets of the input out of what is printed, however a reader has cut, joined or
//! quoted them.

use std::collections::HashSet;
use std::fmt;
use std::ops::Range;

use serde_json::Value;

use super::secret_ranges::{self, Reach, runs};

const HIDDEN: &str = "(hidden)";
/// Shorter pieces tell next to nothing, and would match the words of any sentence.
const SHORTEST_WORD: usize = 4;
/// Words are compared by their start, since a message may cut one short.
const COMPARED: usize = 12;

/// These are the words that the secrets of some texts are made of.
#[derive(Default)]
pub struct Secrets(HashSet<String>);

impl Secrets {
    pub fn in_text(text: &str) -> Self {
        Self::at(text, &secret_ranges::find(text))
    }

    pub(super) fn at(text: &str, ranges: &[Range<usize>]) -> Self {
        let mut known: HashSet<_> = ranges
            .iter()
            .flat_map(|range| words(&text[range.clone()]))
            .map(|(_, word)| key(word))
            .collect();
        if known.is_empty() {
            return Self::default();
        }
        // With the password "etcd" or "2379", hiding each one would garble the report and give the
        // password away.
        let is_plain = |word: &str| {
            word.chars().all(char::is_alphabetic) || word.chars().all(char::is_numeric)
        };
        for (start, word) in words(text).filter(|(_, word)| is_plain(word)) {
            if !overlaps(ranges, &(start..start + word.len())) {
                known.remove(&key(word));
            }
        }
        Self(known)
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.iter().cloned());
    }

    pub(super) fn reveal_words_of(&mut self, text: &str) {
        for (_, word) in words(text).filter(|(_, word)| word.chars().all(char::is_alphabetic)) {
            self.0.remove(&key(word));
        }
    }

    pub(super) fn occur_in(&self, text: &str) -> bool {
        self.places(text).next().is_some()
    }

    pub fn hide(&self, text: &mut String) {
        hide_logins(text);
        replace(text, self.places(text).collect());
    }

    fn places(&self, text: &str) -> impl Iterator<Item = Range<usize>> {
        let text = if self.0.is_empty() { "" } else { text };
        words(text)
            .filter(|(_, word)| self.0.contains(&key(word)))
            .map(|(start, word)| start..start + word.len())
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// Hides the secrets in a part of a user's file that a result shows.
pub fn without_secrets(text: &str) -> String {
    let mut shown = text.to_owned();
    replace(&mut shown, secret_ranges::find(text));
    shown
}

/// Needs no input to go by, since a URL may come from a server.
pub(super) fn hide_logins(text: &mut String) {
    replace(text, secret_ranges::logins(text, Reach::Word));
}

pub(super) fn hide_logins_in_json(value: &mut Value) {
    match value {
        Value::String(text) => hide_logins(text),
        Value::Array(items) => items.iter_mut().for_each(hide_logins_in_json),
        Value::Object(fields) => fields.values_mut().for_each(hide_logins_in_json),
        _ => {}
    }
}

/// `ranges` are in order.
pub(super) fn overlaps(ranges: &[Range<usize>], part: &Range<usize>) -> bool {
    ranges
        .get(ranges.partition_point(|range| range.end <= part.start))
        .is_some_and(|range| range.start < part.end)
}

/// The letter of an escape such as `\n` is no part of the word after it.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let unescaped = |(start, word): (usize, _)| match str::strip_prefix(word, ['n', 'r', 't']) {
        Some(rest) if text[..start].ends_with('\\') => (start + 1, rest),
        _ => (start, word),
    };
    runs(text, char::is_alphanumeric)
        .map(unescaped)
        .filter(|(_, word)| word.len() >= SHORTEST_WORD)
}

fn key(word: &str) -> String {
    word[..word.floor_char_boundary(COMPARED)].to_lowercase()
}

fn replace(text: &mut String, ranges: Vec<Range<usize>>) {
    if ranges.is_empty() {
        return;
    }
    let mut result = String::new();
    let mut done = 0;
    for range in ranges {
        result.extend([&text[done..range.start], HIDDEN]);
        done = range.end;
    }
    *text = result + &text[done..];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_of_a_secret_are_hidden_and_common_words_stay() {
        for (input, message, expected) in [
            (
                "https://me:Left1,right2@host",
                "https://me:left1 or right2@host",
                "https://me:(hidden) or (hidden)@host",
            ),
            (
                "token:\n  0123456789abcdef",
                r#""token:\n0123456789abc...""#,
                r#""token:\n(hidden)...""#,
            ),
            ("name: etcd\npassword: etcd", "etcd stops", "etcd stops"),
            (
                "",
                "https://me:pw@host has the character '@'",
                "https://me:(hidden)@host has the character '@'",
            ),
        ] {
            let mut text = message.to_owned();
            Secrets::in_text(input).hide(&mut text);
            assert_eq!(text, expected);
        }
    }
}
