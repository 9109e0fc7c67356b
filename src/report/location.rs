//! Places in the user's files.

use std::fmt;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// The text of a file, kept so that findings can quote it.
pub struct Source {
    name: String,
    text: String,
    line_starts: Vec<usize>,
    is_confidential: bool,
}

impl Source {
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        let text = text.into();
        let line_starts = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
        Arc::new(Self { name: name.into(), text, line_starts, is_confidential: false })
    }

    /// The same file, of which no line is ever quoted.
    pub fn confidential(&self) -> Arc<Self> {
        let (name, text, line_starts) = (self.name.clone(), self.text.clone(), self.line_starts.clone());
        Arc::new(Self { name, text, line_starts, is_confidential: true })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The place of a range of bytes.
    pub fn locate(self: &Arc<Self>, bytes: Range<usize>) -> Location {
        let start = self.text.floor_char_boundary(bytes.start);
        let end = self.text.floor_char_boundary(bytes.end).max(start);
        Location { source: Arc::clone(self), bytes: Some(start..end) }
    }

    pub fn whole(self: &Arc<Self>) -> Location {
        Location { source: Arc::clone(self), bytes: None }
    }
}

/// A file, or a part of one.
#[derive(Clone)]
pub struct Location {
    source: Arc<Source>,
    bytes: Option<Range<usize>>,
}

/// Counted from one; the column in characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// Longer lines are not quoted: they help nobody, and are often encoded keys.
const LONGEST_QUOTED_LINE: usize = 400;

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

    /// The place of `part` within this one, or this one if the file spells it differently.
    pub fn narrow(&self, part: &str) -> Self {
        let found = self.bytes.clone().and_then(|bytes| Some(bytes.start + self.source.text.get(bytes)?.find(part)?));
        found.map_or_else(|| self.clone(), |start| self.source.locate(start..start + part.len()))
    }

    pub fn position(&self) -> Option<Position> {
        let (line, start) = self.line()?;
        let column = self.source.text.get(start..self.bytes.as_ref()?.start)?.chars().count() + 1;
        Some(Position { line, column })
    }

    /// The first line's text, split before and after the marked part. None if it may hold a secret.
    pub(super) fn quote(&self) -> Option<[&str; 3]> {
        let (number, start) = self.line()?;
        let end = self.source.line_starts.get(number).copied().unwrap_or(self.source.text.len());
        let line = self.source.text.get(start..end)?.trim_end_matches(['\r', '\n']);
        if line.len() > LONGEST_QUOTED_LINE || self.source.is_confidential || may_hold_secret(line) {
            return None;
        }
        let bytes = self.bytes.as_ref()?;
        let (from, to) = ((bytes.start - start).min(line.len()), (bytes.end - start).min(line.len()));
        Some([line.get(..from)?, line.get(from..to)?, line.get(to..)?])
    }

    /// The line's number and the offset of its first byte.
    fn line(&self) -> Option<(usize, usize)> {
        let offset = self.bytes.as_ref()?.start;
        let number = self.source.line_starts.partition_point(|&start| start <= offset);
        Some((number, *self.source.line_starts.get(number.checked_sub(1)?)?))
    }
}

/// Goes by the setting's name and by the value's shape, since either may be misspelt.
fn may_hold_secret(line: &str) -> bool {
    const NAMES: [&str; 7] = ["token:", "token\"", "certificatekey", "password", "key-data", "etcdctl_user", "secret:"];
    let lower = line.to_ascii_lowercase();
    let is_bootstrap_token =
        |word: &str| word.split_once('.').is_some_and(|(id, rest)| (id.len(), rest.len()) == (6, 16));
    let has_login = lower.split_once("://").is_some_and(|(_, rest)| rest.contains('@'));
    NAMES.iter().any(|name| lower.contains(name))
        || has_login
        || line.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word.len() >= 32)
        || line.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c)).any(|word| word.len() == 64)
        || line.split(|c: char| !c.is_ascii_alphanumeric() && c != '.').any(is_bootstrap_token)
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

/// A value and the place where the user wrote it.
#[derive(Clone, Debug)]
pub struct Located<T> {
    pub value: T,
    pub location: Location,
}

impl<T> Located<T> {
    pub fn new(value: T, location: &Location) -> Self {
        Self { value, location: location.clone() }
    }

    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Located<U> {
        Located { value: convert(self.value), location: self.location }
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
    }

    #[test]
    fn lines_with_secrets_are_not_quoted() {
        let key = format!("certifcateKy: {}", "ab".repeat(32));
        for line in [key.as_str(), "tokn: abcdef.0123456789abcdef", "token: short", "- https://me:pw@host:2379"] {
            assert_eq!(Source::new("f", line).locate(0..1).quote(), None, "{line}");
        }
    }
}
