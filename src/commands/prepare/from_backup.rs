//! Prepares the first node of a cluster that comes back from a backup. It is a first node whose CAs
//! and config are new files.

use std::path::Path;

use backup::{CONFIG_PATH, NewNode, PkiArchive};
use etcd_data::Identities;
use host::Context;
use host::files::Backup;
use kubeadm_config::kubeadm::{self, NodeRole};
use report::{Failure, Report, Source};

use super::Preparation;
use crate::commands::{CheckedConfig, Mode};

pub struct FromBackup<'a> {
    /// This is a snapshot, or its PKI archive.
    pub file: &'a Path,
    pub identities: &'a Identities,
    /// This config names the new etcd.
    pub config: &'a Path,
    pub requests: Option<&'a Path>,
    pub force: bool,
    pub mode: Mode,
    pub context: &'a Context,
}

impl FromBackup<'_> {
    pub async fn run(&self, report: &mut Report) -> Result<(), Failure> {
        let path = PkiArchive::path_for(self.file);
        let archive =
            PkiArchive::open(&path, self.identities)?.ok_or_else(|| PkiArchive::missing(&path))?;
        report.add(archive.incomplete());

        // It is the merged config that has to be fit for a cluster, so only errors count here.
        let host = &*self.context.host;
        let (found, given) =
            kubeadm::read(&host.named_text(&host.find(self.config))?, &report.policy);
        report.accept(found.errors())?;
        let NewNode {
            config,
            mut files,
            notes,
        } = NewNode::plan(&archive, &given?, self.context)?;
        report.say_all(notes);
        if self.force {
            files
                .0
                .iter_mut()
                .for_each(|file| file.backup = Backup::Beside);
        }

        let (found, config) = kubeadm::read(&Source::new(CONFIG_PATH, config), &report.policy);
        let checked = CheckedConfig {
            verdict: report.weigh(found),
            config: config?,
        };
        let preparation = Preparation {
            requests: self.requests,
            force: self.force,
            restored: Some(&files),
            ..Preparation::new(&checked, self.context, self.mode)
        };
        preparation.run(NodeRole::Init, report).await
    }
}
