//! The cluster directory's JSON files. Each states its format, so that no release misreads a later
//! one's.

use std::fmt::Display;
use std::sync::Arc;

use report::Source;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::DirectoryError;
use super::error::Record;

/// Returns the format that a file states, and refuses one above `newest`.
pub(super) fn format_of(source: &Arc<Source>, newest: u64) -> Result<Option<u64>, DirectoryError> {
    let json = serde_json::from_str::<serde_json::Value>(source.text()).ok();
    match json.and_then(|json| json["formatVersion"].as_u64()) {
        Some(found) if found > newest => Err(DirectoryError::TooNew {
            place: source.whole(),
            found,
            newest,
        }),
        stated => Ok(stated),
    }
}

pub(super) fn parse<T: DeserializeOwned>(
    source: &Arc<Source>,
    record: Record,
) -> Result<T, DirectoryError> {
    serde_json::from_str(source.text()).map_err(|error| {
        let earlier_lines = source
            .text()
            .split_inclusive('\n')
            .take(error.line().saturating_sub(1));
        let at = earlier_lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
        DirectoryError::Damaged {
            place: source.locate(at..at + 1),
            reason: error.to_string(),
            record,
        }
    })
}

pub(super) fn damaged(
    source: &Arc<Source>,
    reason: impl Display,
    record: Record,
) -> DirectoryError {
    DirectoryError::Damaged {
        place: source.whole(),
        reason: reason.to_string(),
        record,
    }
}

pub(super) fn text_of(value: &impl Serialize) -> Result<String, DirectoryError> {
    Ok(serde_json::to_string_pretty(value)? + "\n")
}

/// Stores a value as the text that it is printed and parsed as.
pub(super) mod as_text {
    use std::fmt::Display;
    use std::str::FromStr;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(
        value: &impl Display,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
        deserializer: D,
    ) -> Result<T, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(D::Error::custom)
    }
}
