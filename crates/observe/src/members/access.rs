//! Who etcd runs as, and who owns its files.

use std::path::{Path, PathBuf};

use etcd_data::{DataFolder, Top};
use host::{Host, Stat};
use member_config::{Execution, MemberConfig, Side};
use report::Located;

pub struct Account {
    pub user: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Read,
    /// For a folder, also to enter it.
    Write,
    /// To make the setting's folder in this one.
    Create,
}

/// A file or folder that etcd opens.
pub struct Opened {
    pub flag: &'static str,
    pub need: Need,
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
        let open = |(flag, need)| Opened::at(flag, need, config.host_path(flag, host)?, config, host);
        let tls = Side::BOTH.into_iter().filter(|side| config.intended.serves_tls(*side) == Some(true));
        let files = tls.flat_map(|side| side.flags().files()).map(|flag| (flag, Need::Read));
        let opened = files.chain([("data-dir", Need::Write), ("wal-dir", Need::Write)]).filter_map(open).collect();
        let mut access = Self { account: Account::find(&user.value, &config.execution, host), opened };
        if access.is_data_handed_over(config, host) {
            access.opened.retain(|opened| opened.need == Need::Read);
        }
        access
    }

    /// Adds what is in the data folder, which one start as root leaves to root, or where that folder would be made.
    pub(super) fn add_data(&mut self, data: &DataFolder, config: &MemberConfig, host: &dyn Host) {
        if self.account.as_ref().is_none_or(|account| account.user == 0) || self.is_data_handed_over(config, host) {
            return;
        }
        let (paths, settings) = (&data.paths, &config.intended);
        let log_flag = if settings.has("wal-dir") { "wal-dir" } else { "data-dir" };
        let mut wanted = Vec::from(
            [paths.top.join("member"), paths.snapshots(), paths.database()].map(|path| ("data-dir", Need::Write, path)),
        );
        wanted.extend(data.snapshots.first().map(|newest| ("data-dir", Need::Read, newest.path.clone())));
        wanted.push((log_flag, Need::Write, paths.log.clone()));
        wanted.extend(data.segments.last().map(|newest| (log_flag, Need::Write, newest.path.clone())));
        // etcd makes its log beside the log's folder, and renames it.
        let made = [
            ("data-dir", &paths.top, data.top == Top::Absent),
            ("wal-dir", &paths.log, settings.has("wal-dir") && !data.has_log()),
        ];
        let is_bare = config.execution.container.is_none() && !config.execution.is_prepared();
        for (flag, folder, _) in made.into_iter().filter(|(.., is_made)| *is_made && is_bare) {
            let above = folder.ancestors().skip(1).find(|above| host.stat(above).is_some());
            wanted.extend(above.map(|above| (flag, Need::Create, above.to_owned())));
        }
        let open = |(flag, need, path)| Opened::at(flag, need, Located::new(path, settings.place(flag)), config, host);
        self.opened.extend(wanted.into_iter().filter_map(open));
    }

    /// Whether the unit gives the data to its user first. For a `StateDirectory`, systemd goes by the top folder's owner.
    fn is_data_handed_over(&self, config: &MemberConfig, host: &dyn Host) -> bool {
        let (execution, user) = (&config.execution, self.account.as_ref().map(|account| account.user));
        let data = config.intended.text("data-dir").unwrap_or_default();
        let names = execution.service_values("StateDirectory").flat_map(str::split_whitespace);
        let mut states =
            names.map(|name| Path::new("/var/lib").join(name)).filter(|state| Path::new(&*data).starts_with(state));
        states.any(|state| host.stat(&host.resolve(&state)).map(|stat| stat.owner) != user)
            || execution.service_values("ExecStartPre").any(|command| command.contains("chown "))
    }
}

impl Opened {
    fn at(
        flag: &'static str,
        need: Need,
        path: Located<PathBuf>,
        config: &MemberConfig,
        host: &dyn Host,
    ) -> Option<Self> {
        let real = host.real_path(&path.value)?;
        // A container starts below the mount, and --rootfs below its own folder.
        let top = host.real_path(&host.resolve(Path::new("/")));
        let above = real
            .ancestors()
            .skip(1)
            .take_while(|folder| Some(*folder) != top.as_deref() && config.execution.container.is_none());
        let mut above: Vec<_> = above.filter_map(|folder| Some((folder.to_owned(), host.stat(folder)?))).collect();
        above.reverse();
        Some(Self { flag, need, stat: host.stat(&real)?, path, above })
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
