//! Small pieces of messages, and values as Go writes them.

mod duration;
mod version;

use std::fmt::Display;

pub use duration::{DAY, parse_duration, parse_go_duration};
use jiff::{SignedDuration, Timestamp};
pub use version::Version;

/// Returns a length of time in its largest sensible unit, such as `3 days`.
pub fn span(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().unsigned_abs();
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (length, unit) = units
        .into_iter()
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, "second"));
    count(
        usize::try_from((seconds + length / 2) / length).unwrap_or(usize::MAX),
        unit,
    )
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    let (shift, unit) = [(30, "GiB"), (20, "MiB")]
        .into_iter()
        .find(|(shift, _)| bytes >> shift > 0)
        .unwrap_or((10, "KiB"));
    let tenths = bytes.saturating_mul(10) >> shift;
    format!("{}.{} {unit}", tenths / 10, tenths % 10)
}

pub fn moment(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Formats a time for the name of a backup.
pub fn stamp(time: Timestamp) -> String {
    time.strftime("%Y%m%dT%H%M%SZ").to_string()
}

/// Items with commas between them; a long list is cut short.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 12;
    let mut items = items.into_iter();
    let shown: Vec<_> = items
        .by_ref()
        .take(SHOWN)
        .map(|item| item.to_string())
        .collect();
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// Returns one word of a shell command, quoted if it needs to be.
pub fn shell(word: impl Display) -> String {
    let word = word.to_string();
    let plain = !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/-_.:=,+@".contains(c));
    if plain {
        word
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Returns the candidate that `word` is most likely a misspelling of. Case, `-` and `_` do not
/// count.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_WORD: usize = 80;
    let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = Some(fold(word)).filter(|word| word.len() <= LONGEST_WORD)?;
    let most_edits = (word.len() / 4).clamp(1, 3);
    let length = |text: &str| text.bytes().filter(|byte| !b"-_".contains(byte)).count();
    let distance = |candidate: &str| {
        // Each run tries every flag of the API server, so two cheap lower bounds come first.
        if word.is_ascii() && word.len().abs_diff(length(candidate)) > most_edits {
            return None;
        }
        let candidate = fold(candidate);
        if word
            .chars()
            .filter(|letter| !candidate.contains(*letter))
            .count()
            > most_edits
        {
            return None;
        }
        Some(strsim::osa_distance(&word, &candidate)).filter(|edits| *edits <= most_edits)
    };
    let near = candidates
        .into_iter()
        .filter_map(|candidate| Some((distance(candidate)?, candidate)));
    near.min().map(|(_, candidate)| candidate)
}

/// Returns the first of each item, in order.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggestions_need_a_near_miss() {
        assert_eq!(closest("ca_file", ["caFile", "keyFile"]), Some("caFile"));
        assert_eq!(closest("extrenal", ["local", "external"]), Some("external"));
        assert_eq!(closest("colour", ["local", "external"]), None);
    }

    #[test]
    fn shell_words_stay_one_word() {
        assert_eq!(
            shlex::split(&shell("it's $(a b)")),
            Some(vec!["it's $(a b)".to_owned()])
        );
    }
}
