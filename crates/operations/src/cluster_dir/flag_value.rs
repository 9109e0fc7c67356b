//! One of etcd's settings, as `--set` and `--unset` name it.

use std::str::FromStr;

use member_config::EtcdRelease;
use report::Finding;
use report::codes::member;

/// This is one of etcd's settings, by its flag's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlagValue {
    pub flag: String,
    pub value: String,
}

impl FlagValue {
    /// etcd ignores a variable that it does not know, so a wrong name would go unnoticed. Where no
    /// release is known to run, any supported one may have the setting.
    pub fn require_known(&self, running: &[EtcdRelease]) -> Result<(), Finding> {
        let lacks_it = |release: &&EtcdRelease| release.flag(&self.flag).is_none();
        let lacking = if running.is_empty()
            && EtcdRelease::SUPPORTED
                .iter()
                .all(|release| lacks_it(&release))
        {
            EtcdRelease::SUPPORTED.first()
        } else {
            running.iter().find(lacks_it)
        };
        let Some(release) = lacking else {
            return Ok(());
        };
        let fix = match release.meant_by(&self.flag) {
            Some(near) => format!("write {}", near.name),
            None => "check its spelling".to_owned(),
        };
        Err(member::SETTING_UNKNOWN
            .finding(format!("etcd {release} has no setting {}", self.flag), fix))
    }
}

impl FromStr for FlagValue {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text
            .split_once('=')
            .ok_or("expected SETTING=VALUE, such as snapshot-count=10000")?;
        if value.contains(char::is_control) {
            return Err("expected a value on one line".to_owned());
        }
        Ok(Self {
            flag: name.parse::<FlagName>()?.0,
            value: value.to_owned(),
        })
    }
}

/// This is a flag's name, which can also be read from its variable's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FlagName(pub String);

impl FromStr for FlagName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let flag = name
            .trim_start_matches("--")
            .trim_start_matches("ETCD_")
            .to_ascii_lowercase()
            .replace('_', "-");
        let is_name = is_variable(&flag.replace('-', "_"));
        is_name
            .then_some(Self(flag))
            .ok_or_else(|| "expected the name of one of etcd's flags".to_owned())
    }
}

fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
