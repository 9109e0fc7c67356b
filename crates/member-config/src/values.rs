//! Values as Go's flag package reads them.

/// Reads a boolean as Go does.
pub fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// Reads a number as Go's flags do, where a prefix gives the base.
pub fn parse_number(text: &str) -> Option<i128> {
    let digits = text
        .strip_prefix('-')
        .unwrap_or(text)
        .to_ascii_lowercase()
        .replace('_', "");
    let prefixed = [("0x", 16), ("0b", 2), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(|(prefix, base)| {
            digits
                .strip_prefix(prefix)
                .filter(|rest| !rest.is_empty())
                .map(|rest| (rest, base))
        });
    let (digits, base) = prefixed.unwrap_or((&digits, 10));
    let number = i128::from(u64::from_str_radix(digits, base).ok()?);
    Some(if text.starts_with('-') {
        -number
    } else {
        number
    })
}
