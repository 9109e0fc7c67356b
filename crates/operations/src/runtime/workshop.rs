//! Runs etcd's programs on copies of a member's data: on the member's host if it has them, and
//! otherwise on this machine.
//!
//! `--force-new-cluster` is given only to an etcd that works on such a copy, and listens on no
//! port.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_data::{Identities, Log, LogPosition, Snapshot, StoredData, Tool, ToolKind};
use host::files::{PartialFile, WriteError};
use host::{Host, HostError, Local};
use text::{Version, shell};

use super::data_layout::{CopiedDir, DataLayout};
use super::error::RuntimeError;
use super::member_data::{Revisions, SeedOrder, SurvivorCopy};

const NO_DATABASE: &str = "its database is missing or damaged";

pub(super) struct Workshop<'a> {
    pub host: &'a dyn Host,
    pub layout: &'a DataLayout,
    /// These are the programs on the host that may be an etcd. Its etcdutl is looked for beside
    /// each.
    pub programs: &'a [String],
    pub timeout: Duration,
}

pub(super) enum FoundTool {
    OnHost(Tool),
    Here(Tool),
}

/// Returns where [`Workshop::replay`] leaves the database.
pub(super) fn database_in(work: &Path) -> PathBuf {
    work.join("member/snap/db")
}

impl Workshop<'_> {
    pub fn find_tool(&self, kind: ToolKind, members: Version) -> Result<FoundTool, RuntimeError> {
        let mut unfit = Vec::new();
        for program in self.programs {
            let path = if kind == ToolKind::Etcd {
                program.clone()
            } else {
                Path::new(program)
                    .with_file_name("etcdutl")
                    .display()
                    .to_string()
            };
            match Tool::find_binary(self.host, kind, &path)? {
                Some(tool) if tool.fits(members) => return Ok(FoundTool::OnHost(tool)),
                other => unfit.extend(other.map(|tool| tool.version)),
            }
        }
        match Tool::find(&Local::default(), kind, &kind.to_string())? {
            Some(tool) if tool.fits(members) => return Ok(FoundTool::Here(tool)),
            other => unfit.extend(other.map(|tool| tool.version)),
        }
        Err(RuntimeError::ToolMissing {
            kind,
            least: kind.least_for(members),
            unfit: text::distinct(unfit),
        })
    }

    /// A copy that is damaged is a result. Only a failure of ours, or of the host, is an error.
    pub fn replay(
        &self,
        stored: &StoredData,
        members: Version,
        work: &Path,
    ) -> Result<SurvivorCopy, RuntimeError> {
        let [_, log_dir] = self.layout.copied_to(&work.join("member"));
        self.download(&log_dir.on_host, &log_dir.in_copy)?;
        let applied = stored
            .database
            .as_ref()
            .and_then(|database| database.applied_index);
        let (position, flaw) = match Log::read(&log_dir.in_copy) {
            Ok(log) if applied > Some(log.last.index) => {
                (None, "its log ends before its database does".to_owned())
            }
            Ok(log) => match self.apply_log(&log, stored, members, work)? {
                Ok(revisions) => {
                    return Ok(SurvivorCopy {
                        position: Some(log.last),
                        revisions: Some(revisions),
                        flaw: None,
                    });
                }
                Err(flaw) => (Some(log.last), flaw),
            },
            Err(error) if error.kind() == ErrorKind::InvalidData => (
                Log::furthest_position(&log_dir.in_copy),
                "its log is damaged".to_owned(),
            ),
            Err(error) => (None, error.to_string()),
        };
        self.database_alone(position, flaw, stored, work)
    }

    /// The database holds every write up to its own index. If the log reaches no further, the log's
    /// damage costs nothing.
    fn database_alone(
        &self,
        position: Option<LogPosition>,
        flaw: String,
        stored: &StoredData,
        work: &Path,
    ) -> Result<SurvivorCopy, RuntimeError> {
        let Some(database) = &stored.database else {
            return Ok(SurvivorCopy {
                position,
                revisions: None,
                flaw: Some(NO_DATABASE.to_owned()),
            });
        };
        self.download_database(&self.layout.0.database(), work)?;
        let revisions = verify(work).ok().map(|last| Revisions {
            last,
            committed: last,
        });
        let is_whole = revisions.is_some()
            && position.is_some_and(|last| database.applied_index >= Some(last.index));
        Ok(SurvivorCopy {
            position,
            revisions,
            flaw: (!is_whole).then_some(flaw),
        })
    }

    /// The inner error says what is wrong with the data.
    fn apply_log(
        &self,
        log: &Log,
        stored: &StoredData,
        members: Version,
        work: &Path,
    ) -> Result<Result<Revisions, String>, RuntimeError> {
        let Some(database) = &stored.database else {
            return Ok(Err(NO_DATABASE.to_owned()));
        };
        let version = database.cluster_version.unwrap_or(members);
        log.commit_all()
            .map_err(|error| WriteError::io(work, error))?;
        let replayed = match self.find_tool(ToolKind::Etcd, version)? {
            FoundTool::OnHost(etcd) => self.replay_on_host(&etcd, log, work)?,
            FoundTool::Here(etcd) => {
                self.download(&self.layout.0.snapshots(), &work.join("member/snap"))?;
                etcd.replay(&Local::default(), work, self.timeout)
            }
        };
        match replayed {
            Err(HostError::Failed { reason, .. }) => {
                return Ok(Err(format!("etcd fails on a copy of it: {reason}")));
            }
            other => other?,
        }
        let check = || {
            let applied = header(work)?.applied_index;
            // Before 3.5 the database notes only the entries that change a key.
            if version >= Version::new(3, 5, 0) && applied < Some(log.last.index) {
                return Err(format!(
                    "etcd did not apply its log up to the last entry, {}",
                    log.last.index
                ));
            }
            let last = verify(work)?;
            // An entry raises the revision by one at most.
            Ok(Revisions {
                last,
                committed: last.saturating_sub_unsigned(log.undecided()),
            })
        };
        Ok(check())
    }

    /// The inner result is etcd's own.
    fn replay_on_host(
        &self,
        etcd: &Tool,
        log: &Log,
        work: &Path,
    ) -> Result<Result<(), HostError>, RuntimeError> {
        let scratch = self.new_scratch()?;
        let [snapshots, log_dir] = self.layout.copied_to(&scratch.join("member"));
        for CopiedDir { on_host, in_copy } in [&snapshots, &log_dir] {
            self.copy_within_host(on_host, in_copy, "cp")?;
        }
        let changed = log.last_file();
        self.host.upload(
            changed,
            &log_dir
                .in_copy
                .join(changed.file_name().unwrap_or_default()),
        )?;
        let replayed = etcd.replay(self.host, &scratch, self.timeout);
        if replayed.is_ok() {
            self.download_database(&database_in(&scratch), work)?;
        }
        self.discard_scratch()?;
        Ok(replayed)
    }

    /// `staged` gives the place on the host for each of etcd's two directories.
    pub fn build(
        &self,
        order: &SeedOrder,
        work: &Path,
        staged: &dyn Fn(&Path) -> PathBuf,
    ) -> Result<(), RuntimeError> {
        let local = Local::default();
        let failed = |error| WriteError::io(work, error);
        let mut snapshot = Snapshot::open(order.snapshot, order.identities)?;
        let bump = order.revision.saturating_sub(snapshot.header()?.last_row);
        local.create_private_dir(work)?;
        let mut decrypted = PartialFile::start(work)?;
        if snapshot.is_encrypted {
            snapshot.copy_to(&mut decrypted).map_err(failed)?;
        }
        let plain = if snapshot.is_encrypted {
            decrypted.path()
        } else {
            order.snapshot
        };
        let restore = |etcdutl: &Tool, host: &dyn Host, file: &Path, scratch: &Path| {
            let data = scratch.join("data");
            etcdutl
                .restore(host, file, &order.member, bump, &data, self.timeout)
                .map_err(RuntimeError::from_tool)?;
            Ok::<_, RuntimeError>(self.layout.copied_to(&data.join("member")))
        };

        match self.find_tool(ToolKind::Etcdutl, order.version)? {
            FoundTool::OnHost(etcdutl) => {
                let scratch = self.new_scratch()?;
                let file = scratch.join("snapshot.db");
                self.host.upload(plain, &file)?;
                for CopiedDir { on_host, in_copy } in restore(&etcdutl, self.host, &file, &scratch)?
                {
                    self.copy_within_host(&in_copy, &staged(&on_host), "mv")?;
                }
                self.discard_scratch()
            }
            FoundTool::Here(etcdutl) => {
                // Each run has a directory of its own, since an etcdutl may outlive a run that was
                // killed.
                let scratch = tempfile::tempdir_in(work).map_err(failed)?;
                for CopiedDir { on_host, in_copy } in
                    restore(&etcdutl, &local, plain, scratch.path())?
                {
                    self.host.create_private_dir(&staged(&on_host))?;
                    for file in local.list(&in_copy)?.into_iter().flatten() {
                        self.host.upload(
                            &in_copy.join(&file.name),
                            &staged(&on_host).join(&file.name),
                        )?;
                    }
                }
                Ok(())
            }
        }
    }

    fn scratch_root(&self) -> PathBuf {
        self.layout.0.top.join("member.scratch")
    }

    pub fn discard_scratch(&self) -> Result<(), RuntimeError> {
        Ok(self.host.remove_tree(&self.scratch_root())?)
    }

    /// Each run has a directory of its own, since a program may outlive a run that was killed.
    fn new_scratch(&self) -> Result<PathBuf, RuntimeError> {
        self.discard_scratch()?;
        let scratch = self.scratch_root().join(hex::encode(
            pki::random_bytes::<8>().map_err(report::Finding::from)?,
        ));
        self.host.create_private_dir(&scratch)?;
        Ok(scratch)
    }

    /// `program` is `cp` or `mv`.
    fn copy_within_host(&self, from: &Path, to: &Path, program: &str) -> Result<(), RuntimeError> {
        self.host.create_private_dir(to)?;
        for name in self.needed_files(from)? {
            let [source, target] =
                [from, to].map(|directory| shell(directory.join(&name).display()));
            let script = format!("{program} -- {source} {target}; sync {target}");
            self.host
                .run_script(&format!("copy {name}"), &script, self.timeout)?;
        }
        Ok(())
    }

    fn download(&self, from: &Path, to: &Path) -> Result<(), RuntimeError> {
        Local::default().create_private_dir(to)?;
        for name in self.needed_files(from)? {
            self.host.download(&from.join(&name), &to.join(&name))?;
        }
        Ok(())
    }

    fn download_database(&self, database: &Path, work: &Path) -> Result<(), RuntimeError> {
        let local = Local::default();
        let target = database_in(work);
        local.create_private_dir(&target.with_file_name(""))?;
        local.remove(&target)?;
        Ok(self.host.download(database, &target)?)
    }

    fn needed_files(&self, directory: &Path) -> Result<Vec<String>, HostError> {
        let is_needed = |name: &String| {
            name == "db"
                || [".wal", ".snap", ".db"]
                    .iter()
                    .any(|end| name.ends_with(end))
        };
        Ok(self
            .host
            .list(directory)?
            .into_iter()
            .flatten()
            .map(|file| file.name)
            .filter(is_needed)
            .collect())
    }
}

fn header(work: &Path) -> Result<etcd_data::Contents, String> {
    let read = Snapshot::open(&database_in(work), &Identities::default())
        .and_then(|mut database| database.header());
    read.map_err(|damage| damage.message)
}

/// Reads every row of the copy's database, and returns its revision.
fn verify(work: &Path) -> Result<i64, String> {
    let revision = header(work)?.revision;
    etcd_data::digest_at(&database_in(work), revision)
        .map_err(|damage| format!("its database is damaged: {damage}"))?;
    Ok(revision)
}
