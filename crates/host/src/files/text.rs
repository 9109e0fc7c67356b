//! Bytes as text, and whether a reader takes their encoding.

use std::path::Path;
use std::sync::Arc;

use encoding_rs::UTF_8;
use report::codes::general;
use report::{Finding, Location, Source};
use text::shell;

use super::ReadError;
use crate::error::HostError;

pub fn unreadable(path: &Path, error: &ReadError) -> Finding {
    let fix = match error {
        ReadError::Unreadable(
            lost @ (HostError::Unreachable { .. } | HostError::LoginRefused { .. }),
        ) => {
            return lost.clone().into();
        }
        ReadError::Unreadable(_) => "run as a user who may read it",
        ReadError::NotAFile(_) => "name a regular file; to read from a pipe, use -",
        _ => "name the right file",
    };
    general::INPUT_UNREADABLE
        .finding(format!("{} {error}", name_of(path)), fix)
        .at(&Location::of_file(name_of(path)))
}

/// Decodes a file for a reader that takes nothing but UTF-8, as most do.
pub fn utf8(path: &Path, bytes: &[u8]) -> Result<Arc<Source>, Finding> {
    let text = Text::decode(path, bytes);
    text.refusal(Encoding::Utf8).map_or(Ok(text.source), Err)
}

fn name_of(path: &Path) -> String {
    if path == Path::new("-") {
        "<stdin>".to_owned()
    } else {
        path.display().to_string()
    }
}

/// This is what a reader puts up with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    Utf8OrUtf16,
    Utf8OutsideComments,
}

#[derive(Clone)]
pub struct Text {
    /// The text has no byte order mark.
    pub source: Arc<Source>,
    is_utf16: bool,
    has_mark: bool,
    has_bad_bytes: bool,
}

impl Text {
    pub fn decode(path: &Path, bytes: &[u8]) -> Self {
        let (text, encoding, has_bad_bytes) = UTF_8.decode(bytes);
        let has_mark = encoding_rs::Encoding::for_bom(bytes).is_some();
        Self {
            source: Source::new(name_of(path), text),
            is_utf16: encoding != UTF_8,
            has_mark,
            has_bad_bytes,
        }
    }

    /// Returns the text for a reader that takes a byte order mark for part of the first line.
    pub fn with_mark(&self) -> Arc<Source> {
        if self.has_mark {
            Source::new(
                self.source.name(),
                format!("\u{feff}{}", self.source.text()),
            )
        } else {
            self.source.clone()
        }
    }

    /// Returns what such a reader holds against the file.
    pub fn refusal(&self, accepted: Encoding) -> Option<Finding> {
        let name = self.source.name();
        let text = self.source.text();
        let refuse =
            |what: &str, fix: &str| general::FILE_ENCODING.finding(format!("{name} {what}"), fix);
        let convert = format!("save it as UTF-8: iconv -f UTF-16 -t UTF-8 {}", shell(name));
        if self.is_utf16 && accepted != Encoding::Utf8OrUtf16 {
            return Some(refuse("is saved as UTF-16", &convert).at(&self.source.whole()));
        }
        if text.contains('\0') {
            let fix = format!("name a text file, or {convert}");
            return Some(
                refuse("holds NUL bytes: it is a binary file, or UTF-16", &fix)
                    .at(&self.source.whole()),
            );
        }
        let is_skipped = |line: &str| {
            accepted == Encoding::Utf8OutsideComments && line.trim_start().starts_with(['#', ';'])
        };
        let mut start = 0;
        if !self.has_bad_bytes {
            return None;
        }
        let mut bad = None;
        for line in text.split_inclusive('\n') {
            if let Some(at) = line.find(char::REPLACEMENT_CHARACTER)
                && !is_skipped(line)
            {
                bad = Some(start + at);
                break;
            }
            start += line.len();
        }
        let bad = bad?;
        let place = self
            .source
            .locate(bad..bad + char::REPLACEMENT_CHARACTER.len_utf8());
        Some(
            refuse(
                "is not valid UTF-8",
                "retype this character, or save the file as UTF-8",
            )
            .at(&place),
        )
    }
}
