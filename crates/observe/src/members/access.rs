//! Who etcd runs as, and who owns its files.

use std::path::{Path, PathBuf};

use etcd_data::{DataDirectory, Top};
use host::{Host, HostError, Stat};
use member_config::{Execution, MemberConfig, Side};
use report::Located;

pub struct Account {
    pub user: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Read,
    /// For a directory, this includes entering it.
    Write,
    /// etcd must make the setting's directory in this one.
    Create,
}

/// This is a file or directory that etcd opens.
pub struct Opened {
    pub flag: &'static str,
    pub need: Need,
    pub path: Located<PathBuf>,
    pub stat: Stat,
    /// These are the directories on the way to it, the outermost first.
    pub above: Vec<(PathBuf, Stat)>,
}

#[derive(Default)]
pub struct Access {
    /// This is None if the settings name no user, or the host does not know it.
    pub account: Option<Account>,
    /// Only the files that exist are here.
    pub opened: Vec<Opened>,
}

impl Access {
    pub(super) fn read(config: &MemberConfig, host: &dyn Host) -> Result<Self, HostError> {
        let Some(user) = &config.execution.user else {
            return Ok(Self::default());
        };
        let mut access = Self {
            account: Account::find(&user.value, &config.execution, host)?,
            opened: Vec::new(),
        };
        let tls = Side::BOTH
            .into_iter()
            .filter(|side| config.intended.serves_tls(*side) == Some(true));
        let mut wanted: Vec<_> = tls
            .flat_map(|side| side.flags().files())
            .map(|flag| (flag, Need::Read))
            .collect();
        if !access.is_data_handed_over(config, host)? {
            wanted.extend([("data-dir", Need::Write), ("wal-dir", Need::Write)]);
        }
        for (flag, need) in wanted {
            if let Some(path) = config.host_path(flag, host) {
                access
                    .opened
                    .extend(Opened::at(flag, need, path, config, host)?);
            }
        }
        Ok(access)
    }

    /// Adds what is in the data directory, which one start as root leaves to root, or where that
    /// directory would be made.
    pub(super) fn add_data(
        &mut self,
        data: &DataDirectory,
        config: &MemberConfig,
        host: &dyn Host,
    ) -> Result<(), HostError> {
        if self
            .account
            .as_ref()
            .is_none_or(|account| account.user == 0)
            || self.is_data_handed_over(config, host)?
        {
            return Ok(());
        }
        let paths = &data.paths;
        let settings = &config.intended;
        let log_flag = if settings.has("wal-dir") {
            "wal-dir"
        } else {
            "data-dir"
        };
        let mut wanted = Vec::from(
            [
                paths.top.join("member"),
                paths.snapshots(),
                paths.database(),
            ]
            .map(|path| ("data-dir", Need::Write, path)),
        );
        wanted.extend(
            data.snapshots
                .first()
                .map(|newest| ("data-dir", Need::Read, newest.path.clone())),
        );
        wanted.push((log_flag, Need::Write, paths.log.clone()));
        wanted.extend(
            data.segments
                .last()
                .map(|newest| (log_flag, Need::Write, newest.path.clone())),
        );
        // etcd makes its log beside the log's directory, and renames it.
        let made = [
            ("data-dir", &paths.top, data.top == Top::Absent),
            (
                "wal-dir",
                &paths.log,
                settings.has("wal-dir") && !data.has_log(),
            ),
        ];
        let is_bare = config.execution.container.is_none() && !config.execution.is_prepared();
        for (flag, directory, _) in made.into_iter().filter(|(.., is_made)| *is_made && is_bare) {
            let above = host.nearest_existing(&directory.with_file_name(""))?;
            wanted.extend(above.map(|above| (flag, Need::Create, above)));
        }
        for (flag, need, path) in wanted {
            self.opened.extend(Opened::at(
                flag,
                need,
                Located::new(path, settings.place(flag)),
                config,
                host,
            )?);
        }
        Ok(())
    }

    /// Tells whether the unit gives the data to its user first. For a `StateDirectory`, systemd
    /// goes by the top directory's owner.
    fn is_data_handed_over(
        &self,
        config: &MemberConfig,
        host: &dyn Host,
    ) -> Result<bool, HostError> {
        let execution = &config.execution;
        let user = self.account.as_ref().map(|account| account.user);
        let data = config.intended.text("data-dir").unwrap_or_default();
        let names = execution
            .service_values("StateDirectory")
            .flat_map(str::split_whitespace);
        let states = names
            .map(|name| Path::new("/var/lib").join(name))
            .filter(|state| Path::new(&*data).starts_with(state));
        for state in states {
            if host.stat(&host.resolve(&state))?.map(|stat| stat.owner) != user {
                return Ok(true);
            }
        }
        Ok(execution
            .service_values("ExecStartPre")
            .any(|command| command.contains("chown ")))
    }
}

impl Opened {
    /// Returns None for a path that does not exist.
    fn at(
        flag: &'static str,
        need: Need,
        path: Located<PathBuf>,
        config: &MemberConfig,
        host: &dyn Host,
    ) -> Result<Option<Self>, HostError> {
        let Some(real) = host.real_path(&path.value)? else {
            return Ok(None);
        };
        let mut above = Vec::new();
        // A container starts below the mount, and --rootfs below its own directory.
        if config.execution.container.is_none() {
            let top = host.real_path(&host.resolve(Path::new("/")))?;
            for directory in real
                .ancestors()
                .skip(1)
                .take_while(|directory| Some(*directory) != top.as_deref())
            {
                above.extend(
                    host.stat(directory)?
                        .map(|stat| (directory.to_owned(), stat)),
                );
            }
        }
        above.reverse();
        Ok(host.stat(&real)?.map(|stat| Self {
            flag,
            need,
            path,
            stat,
            above,
        }))
    }
}

impl Account {
    fn find(name: &str, execution: &Execution, host: &dyn Host) -> Result<Option<Self>, HostError> {
        let table = |path| -> Result<Vec<Vec<String>>, HostError> {
            // A container has its own users.
            let lines = if execution.container.is_none() {
                host.system_table(path)?
            } else {
                Vec::new()
            };
            Ok(lines
                .iter()
                .map(|line| line.split(':').map(str::to_owned).collect())
                .collect())
        };
        let number = |row: &[String], column: usize| row.get(column)?.parse::<u32>().ok();
        let has = |row: &[String], column: usize, wanted: &str| {
            row.get(column)
                .is_some_and(|cell| cell.split(',').any(|item| item == wanted))
        };
        let users = table("/etc/passwd")?;
        let row = users
            .iter()
            .find(|row| has(row, 0, name) || has(row, 2, name));
        let Some(user) = row
            .and_then(|row| number(row, 2))
            .or_else(|| name.parse().ok())
        else {
            return Ok(None);
        };
        let is_member = |group: &&Vec<String>| {
            has(group, 3, name) || execution.groups.iter().any(|wanted| has(group, 0, wanted))
        };
        let mut groups: Vec<_> = table("/etc/group")?
            .iter()
            .filter(is_member)
            .filter_map(|group| number(group, 2))
            .collect();
        groups.extend(
            execution
                .groups
                .iter()
                .flat_map(|group| group.parse::<u32>()),
        );
        groups.extend(row.map_or(execution.container.as_ref().map(|_| 0), |row| {
            number(row, 3)
        }));
        Ok(Some(Self { user, groups }))
    }
}
