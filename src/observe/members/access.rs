//! Who etcd runs as, and who owns its files.

use std::path::{Path, PathBuf};

use crate::config::member::{Execution, MemberConfig, Side};
use crate::host::{Host, Stat};
use crate::report::Located;

pub struct Account {
    pub user: u32,
    pub groups: Vec<u32>,
}

/// A file or folder that etcd opens.
pub struct Opened {
    pub flag: &'static str,
    pub path: Located<PathBuf>,
    pub stat: Stat,
    /// The folders on the way to it, the outermost first.
    pub above: Vec<(PathBuf, Stat)>,
}

#[derive(Default)]
pub struct Access {
    /// None if the settings name no user, or the host does not know it.
    pub account: Option<Account>,
    /// Those that exist.
    pub opened: Vec<Opened>,
}

impl Access {
    pub(super) fn read(config: &MemberConfig, host: &dyn Host) -> Self {
        let Some(user) = &config.execution.user else { return Self::default() };
        // A container starts below the mount, and --rootfs below its own folder.
        let top = host.real_path(&host.resolve(Path::new("/")));
        let open = |flag| {
            let path = config.host_path(flag, host)?;
            let real = host.real_path(&path.value)?;
            let above = real
                .ancestors()
                .skip(1)
                .take_while(|folder| Some(*folder) != top.as_deref() && config.execution.container.is_none());
            let mut above: Vec<_> = above.filter_map(|folder| Some((folder.to_owned(), host.stat(folder)?))).collect();
            above.reverse();
            Some(Opened { flag, stat: host.stat(&real)?, path, above })
        };
        let tls = Side::BOTH.into_iter().filter(|side| config.intended.serves_tls(*side) == Some(true));
        let opened = tls.flat_map(|side| side.flags().files()).chain(["data-dir"]).filter_map(open).collect();
        Self { account: Account::find(&user.value, &config.execution, host), opened }
    }
}

impl Account {
    fn find(name: &str, execution: &Execution, host: &dyn Host) -> Option<Self> {
        // A container has its own users.
        let table = |path| -> Vec<Vec<String>> {
            let lines = host.system_table(path).into_iter().filter(|_| execution.container.is_none());
            lines.map(|line| line.split(':').map(str::to_owned).collect()).collect()
        };
        let number = |row: &[String], column: usize| row.get(column)?.parse::<u32>().ok();
        let has = |row: &[String], column: usize, wanted: &str| {
            row.get(column).is_some_and(|cell| cell.split(',').any(|item| item == wanted))
        };
        let users = table("/etc/passwd");
        let row = users.iter().find(|row| has(row, 0, name) || has(row, 2, name));
        let user = row.and_then(|row| number(row, 2)).or_else(|| name.parse().ok())?;
        let is_member =
            |group: &&Vec<String>| has(group, 3, name) || execution.groups.iter().any(|wanted| has(group, 0, wanted));
        let mut groups: Vec<_> =
            table("/etc/group").iter().filter(is_member).filter_map(|group| number(group, 2)).collect();
        groups.extend(execution.groups.iter().flat_map(|group| group.parse::<u32>()));
        groups.extend(row.map_or(execution.container.as_ref().map(|_| 0), |row| number(row, 3)));
        Some(Self { user, groups })
    }
}
