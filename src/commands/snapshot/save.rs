//! `snapshot save`

use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use etcd_client::{CallError, Client, Fault, Id, SnapshotError};
use etcd_data::{KUBERNETES_PREFIX, Metadata, Recipients, Snapshot, Writer};
use host::Context;
use host::files::{self, PartialFile, WriteError};
use observe::{ClusterState, MemberState, Survey};
use report::codes::{general, snapshot as codes};
use report::{Finding, Report, Verb, progress};
use rules::snapshot_source::{choose, judge, nobody};

use crate::commands::etcd_access::EtcdAccess;

/// For each piece. A member that commits or hashes gigabytes may send nothing for a while.
const PATIENCE: Duration = Duration::from_secs(60);

pub enum Target {
    File(PathBuf),
    /// With how many snapshots to keep there.
    Folder(PathBuf, Option<usize>),
    StandardOutput,
}

pub struct Save<'a> {
    pub target: Target,
    pub recipients: &'a Recipients,
    pub member: Option<&'a str>,
    pub access: &'a EtcdAccess,
    pub context: &'a Context,
}

impl Save<'_> {
    pub async fn run(&self, report: &mut Report) -> Result<(), Finding> {
        self.refuse_unfit_target()?;
        let (access, survey) = (self.access, Survey::of(self.context));
        let first = survey.discover(&access.endpoints, &Rc::new(access.credentials.clone())).await;
        let Some(likely) = choose(&first, self.member) else {
            let rules = access.rules(&first, &first.list, self.context.now);
            let faults =
                first.members.iter().filter(|_| first.list.is_empty()).flat_map(|asked| rules.judge_member(asked));
            let faults: Vec<_> = faults.filter(Finding::is_error).map(Finding::fatal).collect();
            report.add(if faults.is_empty() { vec![nobody(&first, self.member).fatal()] } else { faults });
            return Ok(());
        };
        let comparing = async {
            let mut state = first.clone();
            if state.healthy().count() > 1 {
                survey.hash(&mut state).await;
            }
            state
        };
        let folder = match &self.target {
            Target::Folder(folder, _) => folder.clone(),
            Target::File(file) => Path::new(".").join(file).with_file_name(""),
            // What has gone down a pipe cannot be taken back, so the comparison comes first.
            Target::StandardOutput => {
                let state = comparing.await;
                let Some(source) = self.vetted(&state, report) else { return Ok(()) };
                let checksum = self.download(source, io::stdout().lock(), self.recipients, Path::new("-")).await?;
                progress::step(format!("saved, with the SHA-256 {checksum}"));
                return Ok(());
            }
        };
        let (state, fetched) = tokio::join!(comparing, self.fetch(likely, &folder));
        let Some(source) = self.vetted(&state, report) else { return Ok(()) };
        let (file, metadata) = if source.id() == likely.id() { fetched? } else { self.fetch(source, &folder).await? };
        self.shelve(file, &metadata, &folder, report)
    }

    fn refuse_unfit_target(&self) -> Result<(), Finding> {
        match &self.target {
            Target::StandardOutput if io::stdout().is_terminal() => {
                Err(general::USAGE.finding("standard output is a terminal", "name a file or a folder, or pipe it on"))
            }
            Target::File(file) => {
                match [file.clone(), Metadata::path(file)].iter().find(|it| it.symlink_metadata().is_ok()) {
                    Some(taken) => Err(codes::NOT_SAVED.finding(
                        format!("{} exists, and is not replaced", taken.display()),
                        "name another file, or a folder and --keep N",
                    )),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn vetted<'s>(&self, state: &'s ClusterState, report: &mut Report) -> Option<&'s MemberState> {
        let source = choose(state, self.member)?;
        report.add(judge(source, self.access.advice(state)));
        (!report.failed()).then_some(source)
    }

    /// Into a file that has no name yet, which is then read back.
    async fn fetch(&self, source: &MemberState, folder: &Path) -> Result<(PartialFile, Metadata), Finding> {
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.map_err(|error| WriteError::io(folder, error))?;
        let (mut file, encrypted) = (PartialFile::start(folder)?, !self.recipients.is_empty());
        let (recipients, identities) = self.recipients.and_this_run();
        let sha256 = self.download(source, &mut file, &recipients, folder).await?;
        let contents = Snapshot::open(file.path(), &identities)?.encrypted_contents(KUBERNETES_PREFIX)?;
        let metadata = Metadata {
            format_version: Metadata::FORMAT_VERSION,
            time: self.context.now,
            cluster_id: Id(source.cluster_id().unwrap_or(0)),
            member: source.own_entry().map_or(source.name.clone(), |own| own.label()),
            etcd_version: source.status().map_or("unknown".to_owned(), |status| status.version.clone()),
            revision: contents.revision,
            bytes: file.path().metadata().map_err(|error| WriteError::io(folder, error))?.len(),
            sha256,
            encrypted,
            encryption_keys: contents.encryption_keys(),
        };
        Ok((file, metadata))
    }

    /// Gives the checksum. `place` is what a failed write is blamed on.
    async fn download(
        &self,
        source: &MemberState,
        target: impl Write,
        recipients: &Recipients,
        place: &Path,
    ) -> Result<String, Finding> {
        progress::step(format!("saving a snapshot from {}", source.name));
        let received = async {
            let url = source.endpoint().ok_or(CallError::from(Fault::Refused))?;
            let client = Client::connect(url, &source.credentials, self.context.timeout.max(PATIENCE)).await?;
            let (mut writer, mut shown) =
                (Writer::new(target, recipients).map_err(SnapshotError::Receiver)?, progress::Transfer::start());
            let receive = |piece: &[u8], remaining| {
                shown.advance(piece.len(), remaining);
                writer.write(piece)
            };
            let checksum = client.snapshot(receive).await?;
            writer.finish().map(|()| checksum).map_err(SnapshotError::Receiver)
        };
        received.await.map_err(|error| {
            let fix = match error {
                SnapshotError::Receiver(error) => return WriteError::io(place, error).into(),
                SnapshotError::Call(ref error) if error.is_denied() => {
                    "pass --user root, with its password in ETCDCTL_PASSWORD"
                }
                _ => "read etcd's log there, and try again, or name another with --member",
            };
            codes::NOT_SAVED.finding(format!("{} gave no snapshot: {error}", source.name), fix)
        })
    }

    fn shelve(
        &self,
        file: PartialFile,
        metadata: &Metadata,
        folder: &Path,
        report: &mut Report,
    ) -> Result<(), Finding> {
        let path = match &self.target {
            Target::File(name) => name.clone(),
            _ => etcd_data::new_name(folder, metadata)?,
        };
        file.finish(&path)?;
        report.act([Verb::Created.of(path.display())], false);
        let mut beside = PartialFile::start(folder)?;
        writeln!(beside, "{:#}", serde_json::json!(metadata)).map_err(|error| WriteError::io(folder, error))?;
        beside.finish(&Metadata::path(&path))?;
        report.act([Verb::Created.of(Metadata::path(&path).display())], false);
        report.set("snapshot", super::list::entry(&path, metadata.bytes, metadata.time, Some(metadata)));
        report.say(format!(
            "Saved revision {} from {}: {}.",
            metadata.revision,
            metadata.member,
            text::size(metadata.bytes)
        ));
        if !metadata.encryption_keys.is_empty() {
            let keys = text::list(&metadata.encryption_keys);
            report.say(format!("Keep the API server's encryption keys elsewhere. It needs these to read it: {keys}."));
        }
        if let Target::Folder(_, Some(keep)) = self.target {
            for old in etcd_data::outdated(&etcd_data::shelf(folder)?, metadata.cluster_id, &path, keep) {
                files::remove(old).and_then(|()| files::remove(&Metadata::path(old)))?;
                report.act([Verb::Removed.of(old.display())], false);
            }
        }
        Ok(())
    }
}
