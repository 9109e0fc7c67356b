//! What the readers of variables have in common: assignments, and the lines that a reader drops.

use std::cell::Cell;

use report::codes::member;
use report::{Finding, Location, Severity};

use super::catalog::variable_name;

/// This is an argument, or a variable's value.
#[derive(Clone, Debug)]
pub struct Word {
    pub text: String,
    /// This is false if part of it is filled in only when etcd is started.
    pub is_known: bool,
    pub location: Location,
}

const PLACEHOLDER: [char; 2] = ['‹', '›'];

/// Takes the place of a value that only a run could tell. It survives being split, quoted and
/// written into a file.
pub fn placeholder(written: &str) -> String {
    let name = written
        .split(|c| !is_name_character(c) && c != '@')
        .find(|name| !name.is_empty());
    format!(
        "{}{}{}",
        PLACEHOLDER[0],
        name.map_or("...", |name| &name[..name.len().min(64)]),
        PLACEHOLDER[1]
    )
}

impl Word {
    pub fn new(text: impl Into<String>, location: &Location) -> Self {
        Self {
            text: text.into(),
            is_known: true,
            location: location.clone(),
        }
        .settled()
    }

    pub fn has_placeholder(text: &str) -> bool {
        text.contains(PLACEHOLDER[0])
    }

    /// Tells whether the text is one placeholder and nothing else.
    pub fn is_placeholder(text: &str) -> bool {
        text.strip_prefix(PLACEHOLDER[0])
            .and_then(|rest| rest.split_once(PLACEHOLDER[1]))
            .is_some_and(|(_, rest)| rest.is_empty())
    }

    /// Brings a word up to date after text was added to it.
    pub fn settled(self) -> Self {
        Self {
            is_known: self.is_known && !Self::has_placeholder(&self.text),
            ..self
        }
    }

    /// Returns the text, in which placeholders mark all that is not known.
    pub fn marked(&self, name: &str) -> String {
        if self.is_known || Self::has_placeholder(&self.text) {
            self.text.clone()
        } else {
            placeholder(name)
        }
    }

    /// Tells whether a copy of the file at this path could be told by its name.
    pub fn has_known_file_name(&self) -> bool {
        self.marked("")
            .rsplit('/')
            .next()
            .is_some_and(|name| !Self::has_placeholder(name))
    }

    pub fn unknown(text: impl Into<String>, location: &Location) -> Self {
        Self {
            is_known: false,
            ..Self::new(text, location)
        }
    }

    /// Returns a part of the word. That is known if the whole is, or if the whole's placeholders
    /// lie elsewhere.
    pub fn with_text(&self, text: impl Into<String>) -> Self {
        let is_known = self.is_known || Self::has_placeholder(&self.text);
        Self {
            text: text.into(),
            is_known,
            location: self.location.clone(),
        }
        .settled()
    }
}

/// This counts the bytes that may still be copied. Variables that double each other would otherwise
/// fill the memory.
#[derive(Clone, Debug)]
pub struct Budget(Cell<usize>);

impl Budget {
    /// This is for the variables that one member expands, which come to a few KiB in real files.
    pub const EXPANSION: usize = 256 << 10;

    pub fn new(bytes: usize) -> Self {
        Self(Cell::new(bytes))
    }

    /// Returns whether there was enough left.
    pub fn spend(&self, bytes: usize) -> bool {
        self.0.replace(self.0.get().saturating_sub(bytes)) > bytes
    }
}

#[derive(Clone, Debug)]
pub struct Assignment {
    /// This is empty for a dropped line that is no assignment at all.
    pub name: String,
    pub value: Word,
    /// This says why the reader does not make this assignment, which is then what the line was
    /// meant to say.
    pub loss: Option<Loss>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    Colon,
    Export,
    Invisible,
    NoAssignment,
    OpenQuote,
    CommentContinues,
    Unjoined,
    DoubledBackslash,
    Spaces,
    AfterSyntaxError,
    OutsideEnvironment,
    WrongSection,
}

impl Loss {
    fn cause_and_fix(self) -> (&'static str, &'static str) {
        match self {
            Self::Colon => ("written KEY: value", "write KEY=value"),
            Self::Export => (
                "written with export",
                "remove the word export; if a shell sources this file, pass --shell",
            ),
            Self::Invisible => (
                "with a byte order mark or a non-breaking space at the name",
                "retype the start of the line, and save the file as UTF-8 without a byte order \
                 mark",
            ),
            Self::NoAssignment => (
                "not of the form KEY=value",
                "write one KEY=value a line, and quote a value that holds spaces",
            ),
            Self::OpenQuote => (
                "inside a quote that is not closed",
                "close the quote on the line where it opens",
            ),
            Self::CommentContinues => (
                "after a comment that ends in a backslash (before systemd 254)",
                "remove the backslash from the comment above",
            ),
            Self::Unjoined => (
                "not joined to the line above",
                "end the line above in a backslash, with no space or carriage return after it",
            ),
            Self::DoubledBackslash => (
                "not joined, since the backslash in the line above is doubled",
                "end the line above in one backslash",
            ),
            Self::Spaces => (
                "with an unquoted space",
                "write KEY=value with no space around =, and quote the value",
            ),
            Self::AfterSyntaxError => ("after a line that starts with ;", "start comments with #"),
            Self::OutsideEnvironment => (
                "without Environment= in front",
                "write Environment=KEY=value",
            ),
            Self::WrongSection => (
                "outside the [Service] section",
                "put a line [Service] above",
            ),
        }
    }
}

pub fn is_name(text: &str) -> bool {
    !text.starts_with(|c: char| c.is_ascii_digit())
        && !text.is_empty()
        && text.chars().all(is_name_character)
}

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// Characters that look like a space, or like nothing.
pub fn is_invisible(character: char) -> bool {
    matches!(
        character,
        '\u{a0}' | '\u{2000}'..='\u{200f}' | '\u{202f}' | '\u{2060}' | '\u{3000}' | '\u{feff}'
    )
}

pub fn unquoted(text: &str) -> Option<&str> {
    let pairs = [('"', '"'), ('\'', '\''), ('“', '”'), ('”', '”'), ('‘', '’')];
    pairs
        .into_iter()
        .find_map(|(open, close)| text.strip_prefix(open)?.strip_suffix(close))
}

impl Assignment {
    pub fn kept(name: impl Into<String>, value: Word) -> Self {
        Self {
            name: name.into(),
            value,
            loss: None,
        }
    }

    /// Returns what a person would take a dropped line to say. The line's own shape names the loss
    /// unless `cause` does.
    pub fn meant_by(line: &str, location: &Location, cause: Option<Loss>) -> Option<Self> {
        let blank = |c: char| c.is_whitespace() || is_invisible(c);
        let trimmed = line.trim_matches(blank);
        if let Some(flag) = trimmed.trim_end_matches(['\\', ' ']).strip_prefix("--") {
            let (flag, value) = flag.split_once(['=', ' ']).unwrap_or((flag, "true"));
            let value = Word::new(unquoted(value).unwrap_or(value), location);
            let name = Some(variable_name(flag))
                .filter(|name| is_name(name))
                .unwrap_or_default();
            return Some(Self {
                name,
                value,
                loss: cause.or(Some(Loss::NoAssignment)),
            });
        }
        let exported = trimmed
            .strip_prefix("export")
            .filter(|rest| rest.starts_with(blank));
        let rest = exported
            .unwrap_or(trimmed)
            .trim_start_matches(|c| blank(c) || c == '-' || c == '"');
        let (name, tail) = rest.split_at(rest.find(|c| !is_name_character(c))?);
        let separator = tail.trim_start_matches(blank);
        let value = match separator.strip_prefix(['=', ':']) {
            Some(value) if is_name(name) && !value.starts_with("//") => value,
            _ if name.starts_with("ETCD_") && tail.starts_with(blank) => separator,
            _ => return None,
        };
        let shape = if separator.starts_with(':') {
            Loss::Colon
        } else if line[..line.len() - line.trim_start_matches(blank).len()].contains(is_invisible)
            || tail.starts_with(is_invisible)
        {
            Loss::Invisible
        } else if exported.is_some() {
            Loss::Export
        } else {
            Loss::NoAssignment
        };
        let value = value.trim_matches(blank);
        let value = Word::new(unquoted(value).unwrap_or(value.trim_matches('"')), location);
        let loss = if shape == Loss::Colon || shape == Loss::Invisible {
            shape
        } else {
            cause.unwrap_or(shape)
        };
        Some(Self {
            name: name.to_owned(),
            value,
            loss: Some(loss),
        })
    }

    /// Returns a dropped line that holds flags.
    pub fn lost_flag(location: &Location, loss: Loss) -> Self {
        Self {
            name: String::new(),
            value: Word::new("", location),
            loss: Some(loss),
        }
    }

    fn concerns_etcd(&self) -> bool {
        self.name.is_empty() || self.name.starts_with("ETCD_")
    }
}

/// Returns one finding for each way in which `reader` drops lines.
pub fn losses(reader: &str, assignments: &[Assignment]) -> Vec<Finding> {
    let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
    // etcdctl's variables are for the operator's shell, which has its own rules.
    for assignment in assignments
        .iter()
        .filter(|assignment| !assignment.name.starts_with("ETCDCTL_"))
    {
        if let Some(loss) = assignment.loss {
            groups
                .entry((!assignment.concerns_etcd(), loss))
                .or_default()
                .push(assignment);
        }
    }
    let finding = |((is_foreign, loss), lost): ((bool, Loss), Vec<&Assignment>)| {
        let first = lost.first()?;
        let (cause, fix) = loss.cause_and_fix();
        let what = match lost.len() {
            1 if !first.name.is_empty() => format!("the line of {}", first.name),
            count => text::count(count, "line"),
        };
        let message = format!(
            "{reader} drops {what} in {}, {cause}",
            first.value.location.file()
        );
        let severity = if is_foreign || loss == Loss::CommentContinues {
            Severity::Warning
        } else {
            Severity::Error
        };
        Some(
            member::LINE_DROPPED
                .finding(message, fix)
                .at(&first.value.location)
                .with_severity(severity),
        )
    };
    groups.into_iter().filter_map(finding).collect()
}

impl Loss {
    /// Returns why the line at this place does not continue the one above it.
    pub(crate) fn of_unjoined(place: &Location) -> Self {
        let before = place
            .bytes()
            .and_then(|bytes| place.source().text().get(..bytes.start));
        if before.is_some_and(|before| before.trim_end().ends_with(r"\\")) {
            Self::DoubledBackslash
        } else {
            Self::Unjoined
        }
    }
}
