//! Whether the user that etcd runs as may open its files.

use std::path::Path;

use crate::codes::member;
use crate::config::member::{Form, Side};
use crate::host::Stat;
use crate::observe::members::{Account, Locality, MemberHost};
use crate::report::Findings;
use crate::text::shell;

const READ: u32 = 0o4;
const WRITE: u32 = 0o2;
const ENTER: u32 = 0o1;

pub fn judge(member: &MemberHost) -> Findings {
    let skip =
        |reason: &str| Findings::skipped(format!("whether the user of {} may read its keys", member.label), reason);
    let Some(user) = &member.config.execution.user else {
        let has_unit = matches!(member.config.form, Form::EnvironmentFile | Form::Shell | Form::ConfigFile);
        return if member.pki.is_in_place && has_unit {
            skip("the file does not say who runs etcd; pass its unit too")
        } else {
            Findings::default()
        };
    };
    let has_keys = Side::BOTH.into_iter().any(|side| member.settings().serves_tls(side) == Some(true));
    if !member.pki.is_in_place && (member.locality == Locality::Elsewhere || has_keys) {
        return skip("its files are not in their places on this machine");
    }
    let Some(account) = &member.access.account else {
        return skip(&format!("the user {} is not in the /etc/passwd at hand", user.value));
    };
    let mut found = Findings::default();
    for opened in member.access.opened.iter().filter(|_| account.user != 0) {
        let (owner, file, described) =
            (shell(&user.value), shell(opened.path.value.display()), describe(&opened.path.value, &opened.stat));
        let rights = if opened.flag == "data-dir" { READ | WRITE | ENTER } else { READ };
        let (why, fix) = match opened.above.iter().find(|(_, stat)| !may(account, ENTER, stat)) {
            Some((folder, stat)) => {
                (format!("may not enter {}", describe(folder, stat)), format!("chmod a+x {}", shell(folder.display())))
            }
            None if may(account, rights, &opened.stat) => continue,
            None if rights == READ => (format!("may not read {described}"), format!("chown {owner} {file}")),
            None => (format!("may not write {described}"), format!("chown -R {owner} {file}")),
        };
        let message =
            format!("etcd cannot open {}: it runs as {}, who {why}", member.settings().spell(opened.flag), user.value);
        found.add(member::FILE_DENIED.finding(message, fix).at(&opened.path.location));
    }
    found
}

fn describe(path: &Path, Stat { owner, group, mode, .. }: &Stat) -> String {
    format!("{} (owner {owner}:{group}, mode {mode:04o})", path.display())
}

/// True where an ACL may grant what the mode does not.
fn may(account: &Account, rights: u32, file: &Stat) -> bool {
    let shift = if file.owner == account.user { 6 } else { 3 * u32::from(account.groups.contains(&file.group)) };
    (file.mode >> shift) & rights == rights || file.has_acl
}
