//! Small pieces of messages, and durations as Go writes them.

use std::fmt::Display;

use jiff::{SignedDuration, Timestamp};

pub const DAY: SignedDuration = SignedDuration::from_hours(24);

/// A length of time in its largest sensible unit, such as `3 days`.
pub fn span(duration: SignedDuration) -> String {
    let seconds = duration.as_secs().unsigned_abs();
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "second"));
    count(usize::try_from((seconds + length / 2) / length).unwrap_or(usize::MAX), unit)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn moment(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Items with commas between them; a long list is cut short.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    const SHOWN: usize = 12;
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(SHOWN).map(|item| item.to_string()).collect();
    match items.count() {
        0 if shown.is_empty() => "none".to_owned(),
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// One word of a shell command, quoted if it needs to be.
pub fn shell(word: impl Display) -> String {
    let word = word.to_string();
    let plain = !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.:=,+@".contains(c));
    if plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// The candidate that `word` is most likely a misspelling of. Case, `-` and `_` do not count.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    const LONGEST_WORD: usize = 80;
    let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = Some(fold(word)).filter(|word| word.len() <= LONGEST_WORD)?;
    let distances = candidates.into_iter().map(|candidate| (strsim::osa_distance(&word, &fold(candidate)), candidate));
    distances.min().filter(|(distance, _)| *distance <= (word.len() / 4).clamp(1, 3)).map(|(_, candidate)| candidate)
}

/// Parses Go's form, such as `1h30m` or `1.5h`.
pub fn parse_go_duration(text: &str) -> Option<SignedDuration> {
    parse_with_units(text, &[])
}

/// Parses a duration on the command line: Go's form, with `d` for days and `y` for 365 of them.
pub fn parse_duration(text: &str) -> Result<SignedDuration, String> {
    parse_with_units(text, &[("d", 86_400.0), ("y", 365.0 * 86_400.0)])
        .filter(|duration| !duration.is_negative())
        .ok_or_else(|| "expected a number and a unit, such as 500ms, 5s, 2h or 30d".to_owned())
}

fn parse_with_units(text: &str, extra_units: &[(&str, f64)]) -> Option<SignedDuration> {
    const UNITS: [(&str, f64); 7] =
        [("ns", 1e-9), ("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3_600.0)];
    /// Go counts nanoseconds in 63 bits.
    const MOST_SECONDS: f64 = 9.223e9;
    let sign = if text.starts_with('-') { -1.0 } else { 1.0 };
    let mut rest = text.strip_prefix(['-', '+']).unwrap_or(text);
    if rest == "0" {
        return Some(SignedDuration::ZERO);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut seconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_numeric(c))?);
        let (unit, tail) = tail.split_at(tail.find(is_numeric).unwrap_or(tail.len()));
        let (_, length) = UNITS.iter().chain(extra_units).find(|(name, _)| *name == unit)?;
        seconds += number.parse::<f64>().ok()? * length;
        rest = tail;
        if rest.is_empty() {
            return SignedDuration::try_from_secs_f64(sign * seconds).ok().filter(|_| seconds <= MOST_SECONDS);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations() {
        assert_eq!(parse_go_duration("8760h0m0s"), Some(DAY * 365));
        assert_eq!(parse_go_duration("1.5h"), Some(SignedDuration::from_mins(90)));
        for refused in ["", "365d", "12", "h", "1h2", "9999999999h"] {
            assert_eq!(parse_go_duration(refused), None, "{refused}");
        }
        assert_eq!(parse_duration("30d"), Ok(DAY * 30));
    }

    #[test]
    fn suggestions_need_a_near_miss() {
        assert_eq!(closest("ca_file", ["caFile", "keyFile"]), Some("caFile"));
        assert_eq!(closest("extrenal", ["local", "external"]), Some("external"));
        assert_eq!(closest("colour", ["local", "external"]), None);
    }

    #[test]
    fn shell_words_stay_one_word() {
        assert_eq!(shlex::split(&shell("it's $(a b)")), Some(vec!["it's $(a b)".to_owned()]));
    }
}
