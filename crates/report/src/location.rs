//! Places in the user's files.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use super::secret_ranges;
use super::secrets::{Secrets, overlaps};

/// Characters are counted ahead in blocks of so many bytes, so that a column on a long line costs
/// no more than another.
const BLOCK: usize = 256;

/// This is the text of a file, kept so that findings can quote it.
pub struct Source {
    name: String,
    text: String,
    line_starts: Vec<usize>,
    characters_before_block: Vec<usize>,
    secrets: OnceLock<(Vec<Range<usize>>, Secrets)>,
    is_confidential: bool,
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self::index(name.into(), text.into()))
    }

    fn index(name: String, text: String) -> Self {
        let line_starts = std::iter::once(0)
            .chain(text.match_indices('\n').map(|(at, _)| at + 1))
            .collect();
        let mut characters_before_block = vec![0];
        characters_before_block.extend(text.as_bytes().chunks(BLOCK).scan(0, |count, block| {
            *count += characters(block);
            Some(*count)
        }));
        let secrets = OnceLock::new();
        let is_confidential = false;
        Self {
            name,
            text,
            line_starts,
            characters_before_block,
            secrets,
            is_confidential,
        }
    }

    /// Returns the same file, of which no line is ever quoted.
    pub fn confidential(&self) -> Arc<Self> {
        Arc::new(Self {
            is_confidential: true,
            ..Self::index(self.name.clone(), self.text.clone())
        })
    }

    /// Hides this file's secrets in a text that was read from it, and may be a piece of one.
    pub fn hide_secrets(&self, text: &mut String) {
        self.secrets().1.hide(text);
    }

    pub(super) fn secrets(&self) -> &(Vec<Range<usize>>, Secrets) {
        self.secrets.get_or_init(|| {
            let ranges = secret_ranges::find(&self.text);
            let words = Secrets::at(&self.text, &ranges);
            (ranges, words)
        })
    }

    fn characters_before(&self, offset: usize) -> Option<usize> {
        let rest = self.text.as_bytes().get(offset / BLOCK * BLOCK..offset)?;
        Some(self.characters_before_block.get(offset / BLOCK)? + characters(rest))
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Returns the place of a range of bytes.
    pub fn locate(self: &Arc<Self>, bytes: Range<usize>) -> Location {
        let start = self.text.floor_char_boundary(bytes.start);
        let end = self.text.floor_char_boundary(bytes.end).max(start);
        Location {
            source: Arc::clone(self),
            bytes: Some(start..end),
        }
    }

    pub fn whole(self: &Arc<Self>) -> Location {
        Location {
            source: Arc::clone(self),
            bytes: None,
        }
    }
}

/// Counts the bytes that start a character in UTF-8.
fn characters(bytes: &[u8]) -> usize {
    bytes
        .iter()
        .filter(|byte| !(0x80..0xc0).contains(*byte))
        .count()
}

/// This is a file, or a part of one.
#[derive(Clone)]
pub struct Location {
    source: Arc<Source>,
    bytes: Option<Range<usize>>,
}

/// Both count from one, and the column counts characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// Longer lines are not quoted: they help nobody, and are often encoded keys.
const LONGEST_QUOTED_LINE: usize = 400;

/// This is enough for the URLs of a hundred members. Without a bound, the time for a list would
/// grow with its square.
const FARTHEST_PART: usize = 8 << 10;

impl Location {
    pub fn of_file(path: impl AsRef<Path>) -> Self {
        Source::new(path.as_ref().display().to_string(), "").whole()
    }

    pub fn file(&self) -> &str {
        &self.source.name
    }

    pub fn source(&self) -> &Arc<Source> {
        &self.source
    }

    pub fn bytes(&self) -> Option<Range<usize>> {
        self.bytes.clone()
    }

    /// Returns the place of `part` within this one, or this one if the file spells it differently
    /// or has it far from the start.
    pub fn narrow(&self, part: &str) -> Self {
        let found = self.bytes.clone().and_then(|bytes| {
            let text = self.source.text.get(bytes.clone())?;
            Some(
                bytes.start
                    + text[..text.floor_char_boundary(FARTHEST_PART + part.len())].find(part)?,
            )
        });
        found.map_or_else(
            || self.clone(),
            |start| self.source.locate(start..start + part.len()),
        )
    }

    pub fn position(&self) -> Option<Position> {
        let (line, start) = self.line()?;
        let column = self.source.characters_before(self.bytes.as_ref()?.start)?
            - self.source.characters_before(start)?
            + 1;
        Some(Position { line, column })
    }

    /// Returns the first line's text, split before and after the marked part. Returns None if it
    /// may hold a secret.
    pub(super) fn quote(&self) -> Option<[&str; 3]> {
        let (number, start) = self.line()?;
        let end = self
            .source
            .line_starts
            .get(number)
            .copied()
            .unwrap_or(self.source.text.len());
        let line = self
            .source
            .text
            .get(start..end)?
            .trim_end_matches(['\r', '\n']);
        if line.len() > LONGEST_QUOTED_LINE || self.source.is_confidential {
            return None;
        }
        let (ranges, words) = self.source.secrets();
        if overlaps(ranges, &(start..end)) || words.occur_in(line) || looks_like_a_key(line) {
            return None;
        }
        let bytes = self.bytes.as_ref()?;
        let from = (bytes.start - start).min(line.len());
        let to = (bytes.end - start).min(line.len());
        Some([line.get(..from)?, line.get(from..to)?, line.get(to..)?])
    }

    /// Returns the line's number and the offset of its first byte.
    fn line(&self) -> Option<(usize, usize)> {
        let offset = self.bytes.as_ref()?.start;
        let number = self
            .source
            .line_starts
            .partition_point(|&start| start <= offset);
        Some((
            number,
            *self.source.line_starts.get(number.checked_sub(1)?)?,
        ))
    }
}

/// Recognises a line of PEM, or a key that is too damaged to be known for one.
fn looks_like_a_key(line: &str) -> bool {
    line.split(|c: char| !c.is_ascii_alphanumeric())
        .any(|word| word.len() >= 32)
        || line
            .split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c))
            .any(|word| word.len() == 64)
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.position() {
            Some(Position { line, column }) => write!(f, "{}:{line}:{column}", self.file()),
            None => f.write_str(self.file()),
        }
    }
}

/// Leaves the text out, which may hold secrets.
impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// This is a value and the place where the user wrote it.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub location: Location,
}

impl<T> Located<T> {
    pub fn new(value: T, location: &Location) -> Self {
        Self {
            value,
            location: location.clone(),
        }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Located<U> {
        Located {
            value: convert(self.value),
            location: self.location,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_count_characters() {
        let source = Source::new("f", "a\r\né: value\r\n");
        let location = source.locate(7..12);
        assert_eq!(location.position(), Some(Position { line: 2, column: 4 }));
        assert_eq!(location.quote(), Some(["é: ", "value", ""]));
        let long = Source::new("f", format!("a\n{}", "€".repeat(1000)));
        for index in 0..=1000 {
            let place = long.locate(2 + index * 3..usize::MAX);
            assert_eq!(
                place.position(),
                Some(Position {
                    line: 2,
                    column: index + 1
                })
            );
        }
    }

    #[test]
    fn lines_with_secrets_are_not_quoted() {
        let key = format!("certifcateKy: {}", "ab".repeat(32));
        for line in [
            key.as_str(),
            "tokn: abcdef.0123456789abcdef",
            "token: short",
            "- https://me:pw@host:2379",
        ] {
            assert_eq!(Source::new("f", line).locate(0..1).quote(), None, "{line}");
        }
    }
}
