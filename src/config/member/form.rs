//! Tells from a file's content which program reads it.

use std::fmt;

use super::assignments::{is_invisible, is_name_character};
use super::config_file;
use super::launch::is_etcd;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Form {
    EnvironmentFile,
    /// A file of variables that a shell sources.
    Shell,
    /// A shell script that starts etcd.
    Script,
    Unit,
    ConfigFile,
    Pod,
    Compose,
}

impl Form {
    /// Goes by single lines, so that a file which its reader refuses is still known for what it is.
    pub fn detect(text: &str, is_sourced: bool) -> Option<Self> {
        let blank = |c: char| c.is_whitespace() || is_invisible(c);
        let lines =
            || text.split(['\n', '\r']).map(|line| line.trim_matches(blank)).filter(|line| !line.starts_with('#'));
        let is_json = lines().find(|line| !line.is_empty()).is_some_and(|line| line.starts_with('{'));
        let keys = || {
            let fields = lines().flat_map(move |line| line.split(move |c| is_json && matches!(c, '{' | ',')));
            fields.filter_map(|field| Some(field.split_once(':')?.0.trim().trim_matches(['"', '\''])))
        };
        let starts_etcd = |line: &str| {
            let mut words = line.split_whitespace().skip_while(|word| ["exec", "sudo", "nohup"].contains(word));
            words.next().is_some_and(|word| is_etcd(word) && !word.contains('=') && !word.ends_with(':'))
        };
        let starts_with_variable = |line: &str| {
            let mut words = line.split(|c| !is_name_character(c)).filter(|word| !word.is_empty() && *word != "export");
            words.next().is_some_and(|word| word.starts_with("ETCD_"))
        };
        let variables = if is_sourced || text.starts_with("#!") { Self::Shell } else { Self::EnvironmentFile };
        let is_unit_line = |line: &str| {
            line == "[Service]"
                || ["ExecStart=", "Environment=", "EnvironmentFile="].iter().any(|key| line.starts_with(key))
        };
        Some(match () {
            () if keys().any(|key| key == "apiVersion" || key == "kind") => Self::Pod,
            () if keys().any(|key| key == "services") => Self::Compose,
            () if lines().any(is_unit_line) => Self::Unit,
            () if lines().any(starts_etcd) => Self::Script,
            () if lines().any(starts_with_variable) => variables,
            () if keys().any(config_file::is_key) => Self::ConfigFile,
            () if lines().any(|line| line.contains("ETCD_") && line.contains('=')) => variables,
            () => return None,
        })
    }

    /// Whether it can name files of the other forms.
    pub fn starts_etcd(self) -> bool {
        matches!(self, Self::Unit | Self::Pod | Self::Compose | Self::Script)
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EnvironmentFile => "a systemd EnvironmentFile",
            Self::Shell => "a file that a shell sources",
            Self::Script => "a shell script",
            Self::Unit => "a systemd unit",
            Self::ConfigFile => "etcd's config file",
            Self::Pod => "a Pod manifest",
            Self::Compose => "a Compose file",
        })
    }
}
