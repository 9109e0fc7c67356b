//! Turns the user's text files into sources, or into a finding that says why not.

use std::path::Path;
use std::sync::Arc;

use crate::codes::general;
use crate::files::{self, ReadError};
use crate::report::{Finding, Location, Source};

pub const BYTE_ORDER_MARK: char = '\u{feff}';

/// Reads a file named on the command line. `-` is standard input.
pub fn read_named(path: &Path) -> Result<Arc<Source>, Finding> {
    let name = if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() };
    let bytes = files::read_named(path).map_err(|error| unreadable(Path::new(&name), &error))?;
    decode(&name, bytes)
}

/// Reads a file that may rightly be absent.
pub fn read_if_present(path: &Path) -> Result<Option<Arc<Source>>, Finding> {
    let bytes = files::read_if_present(path).map_err(|error| unreadable(path, &error))?;
    bytes.map(|bytes| decode(&path.display().to_string(), bytes)).transpose()
}

pub fn unreadable(path: &Path, error: &ReadError) -> Finding {
    let fix = match error {
        ReadError::Io(_) => "run as a user who may read it",
        ReadError::NotAFile(_) => "name a regular file; to read from a pipe, use -",
        _ => "name the right file",
    };
    general::INPUT_UNREADABLE.finding(format!("{} {error}", path.display()), fix).at(&Location::of_file(path))
}

/// Keeps a byte order mark, since some real readers stumble over it.
pub fn decode(name: &str, bytes: Vec<u8>) -> Result<Arc<Source>, Finding> {
    let refuse = |what: &str, fix: String| general::FILE_ENCODING.finding(format!("{name} {what}"), fix);
    if is_utf16(&bytes) {
        let fix = format!("save it as UTF-8: iconv -f UTF-16 -t UTF-8 {}", crate::words::shell(name));
        return Err(refuse("is saved as UTF-16", fix).at(&Location::of_file(name)));
    }
    if bytes.contains(&0) {
        let finding = refuse("is a binary file: it holds NUL bytes", "name a text file".to_owned());
        return Err(finding.at(&Location::of_file(name)));
    }
    String::from_utf8(bytes).map(|text| Source::new(name, text)).map_err(|error| {
        let offset = error.utf8_error().valid_up_to();
        let place = Source::new(name, String::from_utf8_lossy(error.as_bytes())).locate(offset..offset + 3);
        refuse("is not valid UTF-8", "retype this character, or save the file as UTF-8".to_owned()).at(&place)
    })
}

fn is_utf16(bytes: &[u8]) -> bool {
    matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..] | [1..=126, 0, 1..=126, 0, ..] | [0, 1..=126, 0, 1..=126, ..])
}
