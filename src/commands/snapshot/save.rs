//! `snapshot save`

use std::io;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use etcd_data::{Metadata, Recipients, Retention, Setback, Shelved};
use host::{Context, files};
use observe::{ClusterState, MemberState, Survey};
use operations::snapshot::{Download, Fetched};
use report::codes::{general, snapshot as codes};
use report::{Failure, Finding, Report, Verb, progress};
use rules::snapshot_source::{check, choose, nobody};

use super::pki::PkiSource;
use crate::commands::etcd_access::EtcdAccess;

pub enum Target {
    File(PathBuf),
    Directory(PathBuf, Retention),
    StandardOutput,
}

pub struct Save<'a> {
    pub target: Target,
    pub recipients: &'a Recipients,
    pub member: Option<&'a str>,
    pub pki: Option<PkiSource<'a>>,
    pub access: &'a EtcdAccess,
    pub context: &'a Context,
}

impl Save<'_> {
    pub async fn run(&self, report: &mut Report) -> Result<(), Failure> {
        self.refuse_unfit_target()?;
        // Another run may save a later revision while this one runs, which is no setback.
        let earlier = match &self.target {
            Target::Directory(directory, _) if directory.exists() => {
                etcd_data::snapshot_store(directory)?
            }
            _ => Vec::new(),
        };
        let access = self.access;
        let survey = Survey::of(self.context);
        let first = survey
            .discover(&access.endpoints, &Rc::new(access.credentials.clone()))
            .await;
        let Some(likely) = choose(&first, self.member) else {
            let rules = access.rules(&first, &first.list, self.context.now);
            // Once any member has answered, the faults of the others are not why there is no
            // source.
            let asked = if first.list.is_empty() {
                first.members.as_slice()
            } else {
                &[]
            };
            let faults = asked.iter().flat_map(|asked| rules.check_member(asked));
            let faults: Vec<_> = faults
                .filter(Finding::is_error)
                .map(Finding::fatal)
                .collect();
            report.add(if faults.is_empty() {
                vec![nobody(&first, self.member).fatal()]
            } else {
                faults
            });
            return Err(Failure::Refused);
        };
        let comparing = async {
            let mut state = first.clone();
            if state.healthy().count() > 1 {
                survey.hash(&mut state).await;
            }
            state
        };
        let directory = match &self.target {
            Target::Directory(directory, _) => directory.clone(),
            Target::File(file) => Path::new(".").join(file).with_file_name(""),
            // What has gone down a pipe cannot be undone, so the comparison comes first.
            Target::StandardOutput => {
                let state = comparing.await;
                let source = self.checked_source(&state, report)?;
                let checksums = self
                    .download(source)
                    .to_writer(io::stdout().lock(), Path::new("-"))
                    .await?;
                progress::step(format!("saved, with the SHA-256 {}", checksums.sha256));
                return Ok(());
            }
        };
        let now = self.context.now;
        let download = self.download(likely);
        let (state, fetched) = tokio::join!(comparing, download.to_directory(&directory, now));
        let source = self.checked_source(&state, report)?;
        let mut fetched = if source.id() == likely.id() {
            fetched?
        } else {
            self.download(source).to_directory(&directory, now).await?
        };
        self.note_setback(&mut fetched.metadata, &earlier, &directory, report);
        self.store(fetched, &directory, report)
    }

    /// A setback that the operator allows is not handed on.
    fn note_setback(
        &self,
        new: &mut Metadata,
        earlier: &[Shelved],
        directory: &Path,
        report: &mut Report,
    ) {
        let last = etcd_data::history(earlier, new.cluster_id, self.context.now).next();
        let Some(setback) = last.and_then(|(_, last)| Setback::between(last, new)) else {
            return;
        };
        let finding = setback.finding(directory);
        if !report.policy.allows(&finding) {
            new.setback = Some(setback);
        }
        report.add(finding);
    }

    fn refuse_unfit_target(&self) -> Result<(), Finding> {
        match &self.target {
            Target::StandardOutput if io::stdout().is_terminal() => Err(general::USAGE.finding(
                "standard output is a terminal",
                "name a file or a directory, or use a pipe",
            )),
            Target::File(file) => {
                match [file.clone(), Metadata::path(file), Metadata::pki_path(file)]
                    .iter()
                    .find(|it| it.symlink_metadata().is_ok())
                {
                    Some(taken) => Err(codes::NOT_SAVED.finding(
                        format!("{} exists, and is not replaced", taken.display()),
                        "name another file, or a directory and --keep N",
                    )),
                    None => Ok(()),
                }
            }
            _ => Ok(()),
        }
    }

    fn checked_source<'s>(
        &self,
        state: &'s ClusterState,
        report: &mut Report,
    ) -> Result<&'s MemberState, Failure> {
        let source = choose(state, self.member).ok_or_else(|| nobody(state, self.member))?;
        report.accept(check(source, self.access.advice(state)))?;
        Ok(source)
    }

    fn download<'s>(&'s self, source: &'s MemberState) -> Download<'s> {
        Download {
            source,
            recipients: self.recipients,
            timeout: self.context.timeout,
        }
    }

    fn store(
        &self,
        mut fetched: Fetched,
        directory: &Path,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let path = match &self.target {
            Target::File(name) => name.clone(),
            _ => etcd_data::new_name(directory, &fetched.metadata)?,
        };
        // The data is worth keeping without the PKI, but no earlier backup is pruned for it.
        let pki = self
            .pki
            .as_ref()
            .map_or(Ok(()), |pki| pki.save(&mut fetched, &path, report));
        let metadata = &fetched.metadata.clone();
        fetched.store(&path)?;
        report.act(
            [
                Verb::Created.of(path.display()),
                Verb::Created.of(Metadata::path(&path).display()),
            ],
            false,
        );
        report.set(
            "snapshot",
            super::list::entry(&path, metadata.bytes, metadata.time, Some(metadata)),
        );
        report.say(format!(
            "Saved revision {} from {}: {}.",
            metadata.revision,
            metadata.member,
            text::size(metadata.bytes)
        ));
        pki?;
        if !metadata.encryption_keys.is_empty() && self.pki.is_none() {
            let keys = text::list(&metadata.encryption_keys);
            report.say(format!(
                "It does not hold the API server's encryption keys, {keys}. Keep those elsewhere, or add --with-pki."
            ));
        }
        if let Target::Directory(_, retention) = self.target {
            let snapshots = etcd_data::snapshot_store(directory)?;
            let history: Vec<_> =
                etcd_data::history(&snapshots, metadata.cluster_id, self.context.now).collect();
            for old in retention.outdated(&history, &path) {
                for file in [old, &Metadata::pki_path(old), &Metadata::path(old)] {
                    files::remove(file)?;
                }
                report.act([Verb::Removed.of(old.display())], false);
            }
        }
        Ok(())
    }
}
