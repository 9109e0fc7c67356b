//! The lines and words of a systemd unit.

use std::ops::Range;
use std::sync::Arc;

use report::{Location, Source};

use super::assignments::Word;

/// This is a line with its continuations joined.
#[derive(Clone, Debug)]
pub struct Line {
    pub section: String,
    pub text: String,
    /// Each physical line has its offset in `text` and in the file here.
    pieces: Vec<(usize, usize)>,
    location: Location,
}

/// Returns the lines, without comments, blank lines and section headers.
pub fn parse_unit(source: &Arc<Source>) -> Vec<Line> {
    let text = source.text();
    let mut lines = Vec::new();
    let mut section = String::new();
    let (mut open, mut next): (Option<Line>, _) = (None, 0);
    // The extra line ends a continuation that runs to the end of the file.
    for raw in with_unix_line_ends(text).split_inclusive('\n').chain([""]) {
        let physical = raw.trim_end_matches(['\n', '\r']);
        let start = next;
        next += raw.len();
        if physical.trim_ascii_start().starts_with(['#', ';']) {
            continue;
        }
        let mut line = open.take().unwrap_or_else(|| Line {
            section: section.clone(),
            text: String::new(),
            pieces: Vec::new(),
            location: source.locate(start..start + physical.len()),
        });
        line.pieces.push((line.text.len(), start));
        line.text.push_str(physical);
        if (physical.len() - physical.trim_end_matches('\\').len()) % 2 == 1 {
            line.text.pop();
            line.text.push(' ');
            open = Some(line);
        } else if let Some(name) = line
            .text
            .trim_ascii()
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
        {
            section = name.chars().take(64).collect();
        } else if !line.text.trim_ascii().is_empty() {
            lines.push(line);
        }
    }
    lines
}

/// A lone carriage return ends a line too. The length stays the same.
fn with_unix_line_ends(text: &str) -> String {
    text.split("\r\n")
        .map(|part| part.replace('\r', "\n"))
        .collect::<Vec<_>>()
        .join("\r\n")
}

impl Line {
    pub fn location(&self) -> &Location {
        &self.location
    }

    pub fn key(&self) -> &str {
        self.text.split('=').next().unwrap_or_default().trim_ascii()
    }

    pub fn value(&self) -> &str {
        self.text
            .split_once('=')
            .map_or("", |(_, value)| value.trim_ascii())
    }

    /// Returns the value's words, up to the first that systemd cannot read.
    pub fn value_words(&self) -> Words {
        self.words_from(self.text.find('=').map_or(self.text.len(), |at| at + 1))
    }

    pub fn words_from(&self, offset: usize) -> Words {
        split_words(self.text[offset..].trim_ascii_end(), &|span| {
            self.locate(offset + span.start..offset + span.end)
        })
    }

    fn locate(&self, span: Range<usize>) -> Location {
        let in_file = |offset: usize| {
            let index = self
                .pieces
                .partition_point(|(start, _)| *start <= offset)
                .saturating_sub(1);
            self.pieces
                .get(index)
                .map_or(0, |(start, file)| file + offset - start)
        };
        self.location
            .source()
            .locate(in_file(span.start)..in_file(span.end))
    }
}

#[derive(Debug, Default)]
pub struct Words {
    pub words: Vec<Word>,
    /// This is the index of the first word with an escape that systemd does not know. Commands
    /// keep those as written.
    pub first_odd_escape: Option<usize>,
    /// This is the word whose quote is never closed.
    pub open_quote: Option<Location>,
}

/// Returns the words of a variable's value.
pub fn split_value(value: &Word) -> Vec<Word> {
    let words = split_words(&value.text, &|span| {
        value.location.narrow(&value.text[span])
    })
    .words;
    words
        .into_iter()
        .map(|word| Word {
            location: word.location,
            ..value.with_text(word.text)
        })
        .collect()
}

/// Splits at blanks, with quotes anywhere in a word and C's escapes.
pub fn split_words(text: &str, locate: &dyn Fn(Range<usize>) -> Location) -> Words {
    let mut found = Words::default();
    let mut rest = text.trim_ascii_start();
    while !rest.is_empty() {
        let start = text.len() - rest.len();
        let mut word = String::new();
        let mut quote = None;
        while let Some(character) = rest
            .chars()
            .next()
            .filter(|c| quote.is_some() || !c.is_ascii_whitespace())
        {
            rest = &rest[character.len_utf8()..];
            match (quote, character) {
                (None, '"' | '\'') => quote = Some(character),
                (Some(opening), _) if opening == character => quote = None,
                (_, '\\') => match unescape(rest) {
                    Some((meant, length)) => {
                        word.push(meant);
                        rest = &rest[length..];
                    }
                    None => {
                        found.first_odd_escape.get_or_insert(found.words.len());
                        let (kept, after) = rest.split_at(rest.ceil_char_boundary(1));
                        word.extend(["\\", kept]);
                        rest = after;
                    }
                },
                _ => word.push(character),
            }
        }
        let location = locate(start..text.len() - rest.len());
        if quote.is_some() {
            found.open_quote = Some(location);
            break;
        }
        found.words.push(Word::new(word, &location));
        rest = rest.trim_ascii_start();
    }
    found
}

/// Returns the character that the text after a backslash stands for, and that text's length.
fn unescape(text: &str) -> Option<(char, usize)> {
    let coded = |digits: Range<usize>, base| {
        let code = u32::from_str_radix(text.get(digits.clone())?, base)
            .ok()
            .filter(|code| *code != 0)?;
        Some((char::from_u32(code)?, digits.end))
    };
    match text.chars().next()? {
        'x' => coded(1..3, 16),
        'u' => coded(1..5, 16),
        'U' => coded(1..9, 16),
        '0'..='3' => coded(0..3, 8),
        letter => Some((
            "\x07\x08\x0c\n\r\t\x0b \\\"'"
                .chars()
                .nth("abfnrtvs\\\"'".find(letter)?)?,
            1,
        )),
    }
}
