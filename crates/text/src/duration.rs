//! Durations as Go writes them.

use jiff::SignedDuration;

pub const DAY: SignedDuration = SignedDuration::from_hours(24);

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
    const UNITS: [(&str, f64); 7] = [
        ("ns", 1e-9),
        ("us", 1e-6),
        ("µs", 1e-6),
        ("ms", 1e-3),
        ("s", 1.0),
        ("m", 60.0),
        ("h", 3_600.0),
    ];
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
        let (_, length) = UNITS
            .iter()
            .chain(extra_units)
            .find(|(name, _)| *name == unit)?;
        seconds += number.parse::<f64>().ok()? * length;
        rest = tail;
        if rest.is_empty() {
            return if seconds <= MOST_SECONDS {
                SignedDuration::try_from_secs_f64(sign * seconds).ok()
            } else {
                None
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn go_durations() {
        assert_eq!(parse_go_duration("8760h0m0s"), Some(DAY * 365));
        assert_eq!(
            parse_go_duration("1.5h"),
            Some(SignedDuration::from_mins(90))
        );
        for refused in ["", "365d", "12", "h", "1h2", "9999999999h"] {
            assert_eq!(parse_go_duration(refused), None, "{refused}");
        }
        assert_eq!(parse_duration("30d"), Ok(DAY * 30));
    }
}
