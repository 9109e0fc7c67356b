//! Whether the user that etcd runs as may open its files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::Subject;
use super::network::Locality;
use crate::codes::member;
use crate::context::Context;
use crate::files::{self, Root};
use crate::members::settings::{Form, Runtime, Side};
use crate::report::Report;
use crate::words::shell;

const READ: u32 = 0o4;
const WRITE: u32 = 0o2;
const ENTER: u32 = 0o1;

struct Account {
    user: u32,
    groups: Vec<u32>,
}

pub fn judge(subject: &Subject, context: &Context, report: &mut Report) {
    let (config, check) = (subject.config, format!("whether the user of {} may read its keys", subject.label));
    let Some(user) = &config.runtime.user else {
        if subject.pki.is_in_place && matches!(config.form, Form::EnvironmentFile | Form::Shell | Form::ConfigFile) {
            report.skip(check, "the file does not say who runs etcd; pass its unit too");
        }
        return;
    };
    let tls = |side: &Side| subject.settings.serves_tls(*side) == Some(true);
    let keys: Vec<_> = Side::BOTH.into_iter().filter(tls).flat_map(|side| side.flags().files()).collect();
    if !subject.pki.is_in_place && (subject.locality == Locality::Elsewhere || !keys.is_empty()) {
        return report.skip(check, "its files are not in their places on this machine");
    }
    let Some(account) = Account::find(&user.value, &config.runtime, &context.root) else {
        return report.skip(check, format!("the user {} is not in the /etc/passwd at hand", user.value));
    };
    let wanted = keys.into_iter().map(|flag| (flag, READ)).chain([("data-dir", READ | WRITE | ENTER)]);
    for (flag, rights) in wanted.filter(|_| account.user != 0) {
        let Some(path) = config.host_path(flag, &context.root).filter(|path| path.value.exists()) else { continue };
        // A container starts below the mount, and --rootfs below its own folder.
        let (top, real) = (context.root.resolve("/"), path.value.canonicalize().unwrap_or(path.value.clone()));
        let top = top.canonicalize().unwrap_or(top);
        let above = real.ancestors().skip(1).take_while(|folder| *folder != top && config.runtime.container.is_none());
        let closed = above.filter(|folder| !account.may(ENTER, folder)).last();
        let (name, file) = (&user.value, shell(path.value.display()));
        let (why, fix) = match closed {
            Some(folder) => {
                (format!("may not enter {}", describe(folder)), format!("chmod a+x {}", shell(folder.display())))
            }
            None if account.may(rights, &real) => continue,
            None if rights == READ => {
                (format!("may not read {}", describe(&path.value)), format!("chown {} {file}", shell(name)))
            }
            None => (format!("may not write {}", describe(&path.value)), format!("chown -R {} {file}", shell(name))),
        };
        let message = format!("etcd cannot open {}: it runs as {name}, who {why}", subject.settings.spell(flag));
        report.add(member::FILE_DENIED.finding(message, fix).at(&path.location));
    }
}

fn describe(path: &Path) -> String {
    let facts = fs::metadata(path)
        .map(|file| format!(" (owner {}:{}, mode {:04o})", file.uid(), file.gid(), file.mode() & 0o777));
    format!("{}{}", path.display(), facts.unwrap_or_default())
}

impl Account {
    fn find(name: &str, runtime: &Runtime, root: &Root) -> Option<Self> {
        // A container has its own users.
        let table = |path| -> Vec<Vec<String>> {
            let bytes =
                files::read(&root.resolve(path)).ok().filter(|_| runtime.container.is_none()).unwrap_or_default();
            String::from_utf8_lossy(&bytes).lines().map(|line| line.split(':').map(str::to_owned).collect()).collect()
        };
        let number = |row: &[String], column: usize| row.get(column)?.parse::<u32>().ok();
        let has = |row: &[String], column: usize, wanted: &str| {
            row.get(column).is_some_and(|cell| cell.split(',').any(|item| item == wanted))
        };
        let users = table("/etc/passwd");
        let row = users.iter().find(|row| has(row, 0, name) || has(row, 2, name));
        let user = row.and_then(|row| number(row, 2)).or_else(|| name.parse().ok())?;
        let is_member =
            |group: &&Vec<String>| has(group, 3, name) || runtime.groups.iter().any(|wanted| has(group, 0, wanted));
        let mut groups: Vec<_> =
            table("/etc/group").iter().filter(is_member).filter_map(|group| number(group, 2)).collect();
        groups.extend(runtime.groups.iter().flat_map(|group| group.parse::<u32>()));
        groups.extend(row.map_or(runtime.container.as_ref().map(|_| 0), |row| number(row, 3)));
        Some(Self { user, groups })
    }

    /// True where an ACL may grant what the mode does not.
    fn may(&self, rights: u32, path: &Path) -> bool {
        let Ok(file) = fs::metadata(path) else { return true };
        let shift = match () {
            () if file.uid() == self.user => 6,
            () if self.groups.contains(&file.gid()) => 3,
            () => 0,
        };
        (file.mode() >> shift) & rights == rights
            || rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok()
    }
}
