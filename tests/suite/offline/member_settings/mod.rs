//! How members' files are read. The rules have their tables in `tests/rule_tables/members/`.

mod cases;
mod containers;
mod docs;
mod engines;
mod installed;
mod readers;
mod releases;

mod scripts;

use lab::sample::{settings as member, write_pki};
use lab::{Lab, Run};

/// Checks one file by itself.
fn check(content: impl AsRef<[u8]>, flags: &str) -> Run {
    let lab = Lab::new();
    lab.write("file", content);
    lab.json(&format!(
        "members check file --config-only --show-effective {flags}"
    ))
}

/// What etcd really gets for a setting of the first member.
fn effective<'a>(run: &'a Run, flag: &str) -> &'a serde_json::Value {
    &run.json["members"][0]["effective"][flag]["value"]
}
