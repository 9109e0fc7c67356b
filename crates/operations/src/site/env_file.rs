//! A member's `etcd.env`, in the part of the syntax that systemd and a shell read alike.
//!
//! The file is the record of the member's settings. Edits keep the user's own lines and comments.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use host::Host;
use member_config::{Flag, Side, assignment_for_both, variable_name};
use net::{Endpoint, Scheme, best_url};
use report::codes::change;
use report::{Finding, Location};

use super::MemberUrls;

/// One of etcd's settings, by its flag's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlagValue {
    pub flag: String,
    pub value: String,
}

impl FromStr for FlagValue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').ok_or("expected SETTING=VALUE, such as snapshot-count=10000")?;
        if value.contains(char::is_control) {
            return Err("expected a value on one line".to_owned());
        }
        Ok(Self { flag: name.parse::<FlagName>()?.0, value: value.to_owned() })
    }
}

/// A flag's name, also from its variable's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlagName(pub String);

impl FromStr for FlagName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let flag = name.trim_start_matches("--").trim_start_matches("ETCD_").to_ascii_lowercase().replace('_', "-");
        let is_name = is_variable(&flag.replace('-', "_"));
        is_name.then_some(Self(flag)).ok_or_else(|| "expected the name of one of etcd's flags".to_owned())
    }
}

#[derive(Clone, Debug)]
struct Line {
    text: String,
    /// The variable and its value.
    assignment: Option<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct EnvFile {
    lines: Vec<Line>,
    location: Location,
}

impl EnvFile {
    pub(super) fn new(path: &Path) -> Self {
        let text = "# For systemd's EnvironmentFile= and for a shell: set -a; . ./etcd.env".to_owned();
        Self { lines: vec![Line { text, assignment: None }], location: Location::of_file(path) }
    }

    pub(super) fn read(host: &dyn Host, path: &Path) -> Result<Self, Finding> {
        let source = host.text_if_present(path)?.ok_or_else(|| {
            let fix = "copy it back from the member's host or from backups/";
            change::FOLDER_INVALID.finding(format!("{} is missing", path.display()), fix).at(&Location::of_file(path))
        })?;
        let (mut lines, mut start) = (Vec::new(), 0);
        for whole in source.text().split_inclusive('\n') {
            let text = whole.trim_end_matches(['\r', '\n']);
            let assignment = assignment_for_both(text.trim());
            if assignment.is_none() && !text.trim().is_empty() && !text.trim_start().starts_with('#') {
                let message = "systemd and a shell would not read this line alike";
                let fix = r#"write it as NAME=value or NAME="value", on one line and with no comment after it"#;
                return Err(change::FOLDER_INVALID.finding(message, fix).at(&source.locate(start..start + text.len())));
            }
            lines.push(Line { text: text.to_owned(), assignment });
            start += whole.len();
        }
        Ok(Self { lines, location: source.whole() })
    }

    /// As for etcd, an empty variable is not set.
    pub fn get(&self, flag: &str) -> Option<&str> {
        let variable = variable_name(flag);
        let mut assignments = self.lines.iter().rev().filter_map(|line| line.assignment.as_ref());
        assignments.find(|(name, _)| *name == variable).map(|(_, value)| value.as_str()).filter(|text| !text.is_empty())
    }

    /// Those of etcd's settings that are set.
    pub fn settings(&self) -> impl Iterator<Item = (&'static Flag, &str)> {
        let names = self.lines.iter().filter_map(|line| line.assignment.as_ref()?.0.strip_prefix("ETCD_"));
        names
            .filter_map(|name| Flag::named(&name.to_ascii_lowercase().replace('_', "-")))
            .filter_map(|flag| Some((flag, self.get(flag.name)?)))
    }

    pub fn set(&mut self, flag: &str, value: &str) {
        let variable = variable_name(flag);
        let new = Line { text: format!("{variable}={}", quote(value)), assignment: Some((variable, value.to_owned())) };
        let name = |line: &Line| line.assignment.clone().map(|(name, _)| name);
        match self.lines.iter_mut().rfind(|line| name(line) == name(&new)) {
            Some(line) if line.assignment == new.assignment => {}
            Some(line) => *line = new,
            None => self.lines.push(new),
        }
    }

    pub fn unset(&mut self, flag: &str) {
        let variable = variable_name(flag);
        self.lines.retain(|line| line.assignment.as_ref().is_none_or(|(name, _)| *name != variable));
    }

    /// The http and https URLs of a list.
    pub fn urls(&self, flag: &str) -> Vec<Endpoint> {
        self.items(flag).flat_map(str::parse).collect()
    }

    pub fn set_urls(&mut self, flag: &str, urls: impl IntoIterator<Item = Endpoint>) {
        self.set_list(flag, urls.into_iter().map(|url| url.to_string()));
    }

    /// Lists each URL once for each of `schemes`. Unix sockets stay as they are.
    pub fn set_schemes(&mut self, flag: &str, schemes: &[Scheme]) {
        let each = |item: &str| match item.parse::<Endpoint>() {
            Ok(url) => schemes.iter().map(|&scheme| url.with_scheme(scheme).to_string()).collect(),
            Err(_) => vec![item.to_owned()],
        };
        let items: Vec<_> = self.items(flag).flat_map(each).collect();
        if !items.is_empty() {
            self.set_list(flag, items);
        }
    }

    pub(super) fn address(&self) -> Result<MemberUrls, Finding> {
        let best = |side: Side| {
            best_url(self.urls(side.flags().advertise)).ok_or_else(|| {
                let message = format!("{} has no URL in {}", self.location, variable_name(side.flags().advertise));
                change::FOLDER_INVALID
                    .finding(message, "set it to the URL that the member advertises")
                    .at(&self.location)
            })
        };
        Ok(MemberUrls { client: best(Side::Client)?, peer: best(Side::Peer)? })
    }

    fn items(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.get(flag).into_iter().flat_map(|list| list.split(',')).map(str::trim)
    }

    fn set_list(&mut self, flag: &str, items: impl IntoIterator<Item = String>) {
        self.set(flag, &super::distinct(items).join(","));
    }
}

impl fmt::Display for EnvFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| writeln!(f, "{}", line.text))
    }
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// What both readers take a backslash for between double quotes.
const ESCAPED: [char; 4] = ['"', '\\', '$', '`'];

fn is_bare(value: &str) -> bool {
    value.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.:=,+@%[]".contains(c))
}

pub(super) fn quote(value: &str) -> String {
    if is_bare(value) {
        return value.to_owned();
    }
    let escaped: String =
        value.chars().flat_map(|c| ESCAPED.contains(&c).then_some('\\').into_iter().chain([c])).collect();
    format!("\"{escaped}\"")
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
        for line in ["export A=1", "A = 1", "A=1 # why", "A=$B", "A=\"$B\"", "A: 1", "A='it's'"] {
            assert_eq!(assignment_for_both(line), None, "{line}");
        }
    }
}
