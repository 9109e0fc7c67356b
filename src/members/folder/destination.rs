//! What `bootstrap` and `adopt` share: a first run fills the folder, and a second keeps what exists.

use std::path::Path;

use jiff::Timestamp;

use super::{Ca, Contents, FileSet, Folder, Options, control_plane};
use crate::codes::change;
use crate::etcd::Version;
use crate::files::{Effect, Lock, Patience};
use crate::members::settings::Side;
use crate::report::{Finding, Location, Report, Severity, Verb};
use crate::words::{self, shell};

pub struct Destination<'a> {
    pub dir: &'a Path,
    pub options: Options,
    pub ca: Option<Ca>,
    pub kubernetes: Option<Version>,
    pub dry_run: bool,
    pub now: Timestamp,
}

/// The folder as it is to be.
pub(super) struct Draft {
    pub contents: Contents,
    /// Empty on a first run.
    pub before: FileSet,
    /// None in a dry run.
    lock: Option<Lock>,
}

impl Destination<'_> {
    /// Fills an empty folder by `lay_out`, or keeps one that exists, and makes whatever file it then lacks.
    ///
    /// `stranger` names a member that was asked for and that an existing folder does not have.
    pub(super) fn draft(
        &self,
        stranger: impl Fn(&Contents) -> Option<String>,
        lay_out: impl FnOnce(&mut Contents, &mut Report) -> Result<(), Finding>,
        report: &mut Report,
    ) -> Result<Option<Draft>, Finding> {
        let lock = (!self.dry_run).then(|| Lock::acquire(self.dir, Patience::Refuse)).transpose()?;
        let present = Folder::open_if_present(self.dir)?.as_ref().map(Contents::read).transpose()?;
        let before = present.as_ref().map(Contents::files).unwrap_or_default();
        let mut contents = match present {
            Some(present) => self.keep(present, stranger, report)?,
            None => {
                let mut contents = Contents { ca: self.ca.clone(), ..Contents::empty(self.dir, self.options.clone())? };
                lay_out(&mut contents, report)?;
                contents
            }
        };
        report.add_all(contents.ca.iter().flat_map(|ca| ca.judge(self.now)));
        if report.failed() {
            return Ok(None);
        }
        self.complete(&mut contents)?;
        Ok(Some(Draft { contents, before, lock }))
    }

    /// Returns what the folder then holds, or nothing if a finding stopped the run.
    pub(super) fn write(&self, draft: Option<Draft>, report: &mut Report) -> Result<Option<Contents>, Finding> {
        let Some(Draft { contents, before, lock }) = draft.filter(|_| !report.failed()) else { return Ok(None) };
        let batch = contents.plan_writes(&before, self.now)?;
        if let Some((path, _)) = batch.effects().find(|(_, effect)| before.is_empty() && *effect == Effect::Replace) {
            let message = format!("{} exists, in a folder that is not a cluster folder", path.display());
            let fix = "name an empty folder; to use a CA of your own, pass --ca-cert and --ca-key";
            return Err(change::FOLDER_CONFLICT.finding(message, fix).at(&Location::of_file(path)));
        }
        lock.map_or(Ok(()), |lock| batch.commit(&lock))?;
        record_reuse(&before, &contents.files(), report);
        report.record_batch(&batch, self.dry_run);
        Ok(Some(contents))
    }

    fn keep(
        &self,
        present: Contents,
        stranger: impl Fn(&Contents) -> Option<String>,
        report: &mut Report,
    ) -> Result<Contents, Finding> {
        let dir = shell(self.dir.display());
        let conflict = |message: String, fix: String| {
            change::FOLDER_CONFLICT.finding(message, fix).at(&Location::of_file(self.dir))
        };
        if let Some(member) = stranger(&present) {
            let members =
                present.members.iter().map(|member| format!("{} at {}", member.name(), member.address.client));
            return Err(conflict(
                format!("the folder holds a cluster without the member {member}; it has {}", words::list(members)),
                format!(
                    "to grow that cluster, run kubeadm-etcd members add --dir {dir}; for another, name an empty folder"
                ),
            ));
        }
        if self
            .ca
            .as_ref()
            .is_some_and(|given| present.ca.as_ref().is_none_or(|ca| ca.certificate != given.certificate))
        {
            return Err(conflict(
                "the folder does not have the CA in --ca-cert".to_owned(),
                format!(
                    "to move to that CA, run kubeadm-etcd members rotate-ca --dir {dir} with --ca-cert and --ca-key"
                ),
            ));
        }
        if present.options != self.options {
            let message = "the folder was made with other paths, SANs, algorithm or lifetime, and keeps those";
            let fix = "repeat the options that cluster.json records; members renew changes SANs and lifetime";
            report.add(conflict(message.to_owned(), fix.to_owned()).with_severity(Severity::Warning));
        }
        let given_key = self.ca.clone().filter(|given| given.has_key());
        Ok(Contents { ca: given_key.or(present.ca.clone()), ..present })
    }

    fn complete(&self, contents: &mut Contents) -> Result<(), Finding> {
        let Contents { ca, options, members, control_plane, .. } = contents;
        if let Some(ca) = ca.as_ref().filter(|ca| ca.has_key()) {
            let issuer = ca.issuer(options, self.now)?;
            members.iter_mut().try_for_each(|member| member.complete(&issuer))?;
            if members.iter().all(|member| member.has_tls(Side::Client)) {
                control_plane.complete(&issuer)?;
            }
        }
        if control_plane.config.is_empty() {
            control_plane.config = control_plane::new_config(&options.layout, self.kubernetes);
            contents.publish();
        }
        Ok(())
    }
}

fn record_reuse(before: &FileSet, after: &FileSet, report: &mut Report) {
    let kept = before.iter().filter(|(path, text)| after.get(*path) == Some(text));
    kept.for_each(|(path, _)| report.act(Verb::Reused, path.display()));
}
