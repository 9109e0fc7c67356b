//! The part of an environment file's syntax that systemd and a shell read alike.

use std::ops::Range;

use report::Source;

use crate::assignments::Assignment;
use crate::companions::Files;
use crate::env_file::parse_environment_file;
use crate::form::Form;
use crate::launch::{Launch, View};
use crate::variable_name;

/// Between double quotes, both readers take a backslash before these as an escape.
const ESCAPED: [char; 4] = ['"', '\\', '$', '`'];

/// Writes an environment file from flags' names and their values.
pub fn environment_file<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let mut text =
        "# For systemd's EnvironmentFile= and for a shell: set -a; . ./etcd.env\n".to_owned();
    for (flag, value) in settings {
        text += &format!("{}={}\n", variable_name(flag), quote(value));
    }
    text
}

/// Returns the bytes of the first line that the two readers would disagree on.
pub fn first_unportable_line(text: &str) -> Option<Range<usize>> {
    let mut start = 0;
    for whole in text.split_inclusive('\n') {
        let line = whole.trim();
        if !line.is_empty() && !line.starts_with('#') && assignment_for_both(line).is_none() {
            return Some(start..start + whole.trim_end_matches(['\r', '\n']).len());
        }
        start += whole.len();
    }
    None
}

pub(crate) fn quote(value: &str) -> String {
    if value
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/-_.:=,+@%[]".contains(c))
    {
        return value.to_owned();
    }
    let mut quoted = String::from('"');
    for character in value.chars() {
        if ESCAPED.contains(&character) {
            quoted.push('\\');
        }
        quoted.push(character);
    }
    quoted + "\""
}

/// Returns the variable and its value, if a line is one assignment that systemd and a shell read
/// alike.
pub fn assignment_for_both(line: &str) -> Option<(String, String)> {
    let source = Source::new("", line);
    let files = Files {
        documents: None,
        referrer: "".as_ref(),
    };
    let sourced = crate::shell::source(
        &source,
        Launch::new(View::Real, Form::Shell, &source.whole()),
        files,
        crate::command::follow,
    );
    let [
        Assignment {
            name,
            value,
            loss: None,
        },
    ] = <[_; 1]>::try_from(parse_environment_file(&source)).ok()?
    else {
        return None;
    };
    let is_same = sourced
        .variables
        .get(&name)
        .is_some_and(|word| word.is_known && word.text == value.text);
    (is_same && sourced.findings.is_empty() && !line.ends_with('\\')).then_some((name, value.text))
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn any_value_is_read_back(value in "[ -~é]*") {
            let line = format!("A={}", quote(&value));
            proptest::prop_assert_eq!(shlex::split(&line), Some(vec![format!("A={value}")]));
            proptest::prop_assert_eq!(assignment_for_both(&line), Some(("A".to_owned(), value)));
        }
    }

    #[test]
    fn lines_that_the_two_readers_disagree_on_are_refused() {
        for line in [
            "export A=1",
            "A = 1",
            "A=1 # why",
            "A=$B",
            "A=\"$B\"",
            "A: 1",
            "A='it's'",
        ] {
            assert_eq!(assignment_for_both(line), None, "{line}");
        }
    }
}
