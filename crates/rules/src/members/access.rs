//! Whether the user that etcd runs as may open its files.

use std::collections::HashSet;
use std::path::Path;

use host::Stat;
use member_config::{Form, Side};
use observe::members::{Account, Locality, MemberHost, Need, Opened};
use report::codes::member;
use report::{Finding, Findings};
use text::shell;

pub fn check(member: &MemberHost) -> Findings {
    let skip = |reason: &str| {
        Findings::skipped(
            format!("whether the user of {} may read its keys", member.label),
            reason,
        )
    };
    let Some(user) = &member.config.execution.user else {
        let has_unit = matches!(
            member.config.form,
            Form::EnvironmentFile | Form::Shell | Form::ConfigFile
        );
        return if member.pki.is_in_place && has_unit {
            skip("the file does not say who runs etcd; pass its unit too")
        } else {
            Findings::default()
        };
    };
    let has_keys = Side::BOTH
        .into_iter()
        .any(|side| member.settings().serves_tls(side) == Some(true));
    if !member.pki.is_in_place && (member.locality == Locality::Elsewhere || has_keys) {
        return skip("its files are not in their places on this machine");
    }
    let Some(access) = &member.access else {
        return Findings::default();
    };
    let Some(account) = &access.account else {
        return skip(&format!(
            "the user {} is not in the /etc/passwd that was read",
            user.value
        ));
    };
    // The first fault under a directory stands for the rest.
    let mut seen = HashSet::new();
    if account.user == 0 {
        return Findings::default();
    }
    let denials = access.opened.iter().filter_map(|opened| {
        let finding = denial(opened, account, &user.value, member)?;
        seen.insert(opened.flag).then_some(finding)
    });
    denials.collect()
}

fn denial(opened: &Opened, account: &Account, user: &str, member: &MemberHost) -> Option<Finding> {
    let owner = shell(user);
    let described = describe(&opened.path.value, &opened.stat);
    let directory = member.start.directory().map(|data| {
        if opened.flag == "wal-dir" {
            &data.paths.log
        } else {
            &data.paths.top
        }
    });
    let is_data = opened.flag.ends_with("-dir");
    let whole = match directory {
        Some(directory) if is_data => shell(directory.display()),
        _ => shell(opened.path.value.display()),
    };
    let rights = match opened.need {
        Need::Read => Stat::READ,
        Need::Write if opened.stat.is_file => Stat::READ | Stat::WRITE,
        Need::Write => Stat::READ | Stat::WRITE | Stat::ENTER,
        Need::Create => Stat::WRITE | Stat::ENTER,
    };
    let hand_over = if opened.stat.owner == account.user {
        format!(
            "chmod {}{whole}",
            if is_data { "-R u+rwX " } else { "u+r " }
        )
    } else {
        format!("chown {}{owner} {whole}", if is_data { "-R " } else { "" })
    };
    let (why, fix) = match (
        opened
            .above
            .iter()
            .find(|(_, stat)| !stat.grants(Stat::ENTER, account.user, &account.groups)),
        opened.need,
    ) {
        (Some((directory, stat)), _) => (
            format!("may not enter {}", describe(directory, stat)),
            format!("chmod a+x {}", shell(directory.display())),
        ),
        _ if opened.stat.grants(rights, account.user, &account.groups) => return None,
        (_, Need::Read) => (format!("may not read {described}"), hand_over),
        (_, Need::Write) => (format!("may not write {described}"), hand_over),
        (_, Need::Create) if opened.flag == "wal-dir" => (
            format!("may not create its log in {described}"),
            format!("name a directory inside one that belongs to {owner}"),
        ),
        (_, Need::Create) => (
            format!("may not create it in {described}"),
            format!("install -d -m 700 -o {owner} {whole}"),
        ),
    };
    let message = format!(
        "etcd cannot open {}: it runs as {user}, who {why}",
        member.settings().spell(opened.flag)
    );
    Some(
        member::FILE_DENIED
            .finding(message, fix)
            .at(&opened.path.location),
    )
}

fn describe(
    path: &Path,
    Stat {
        owner, group, mode, ..
    }: &Stat,
) -> String {
    format!(
        "{} (owner {owner}:{group}, mode {mode:04o})",
        path.display()
    )
}
