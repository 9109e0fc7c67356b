//! The part of `snapshot save` that `--with-pki` adds.

use std::io::Write;
use std::path::Path;

use backup::{Collected, ControlPlane};
use etcd_data::{Metadata, Recipients};
use host::Context;
use host::files::{MAX_FILE_BYTES, PartialFile, WriteError};
use kubeadm_config::kubeadm::{self, Config, USUAL_CONFIG_PATH};
use operations::snapshot::Fetched;
use report::codes::general;
use report::{Failure, Finding, Findings, Report, Verb};

pub struct PkiSource<'a> {
    /// A node that cannot be reached does not keep the snapshot from being saved.
    pub node: Result<Context, Finding>,
    pub config: Option<&'a Path>,
    pub patches: Option<&'a Path>,
    pub recipients: &'a Recipients,
}

impl PkiSource<'_> {
    /// Writes the archive for a snapshot that is about to be stored at `snapshot_path`, and notes it in
    /// that snapshot's metadata.
    pub(super) fn save(
        &self,
        fetched: &mut Fetched,
        snapshot_path: &Path,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let context = self.node.as_ref().map_err(Finding::clone)?;
        let config = self.read_config(context, report)?;
        let path = Metadata::pki_path(snapshot_path);
        let node = ControlPlane {
            context,
            config: config.as_ref(),
            patches: self.patches,
        };
        let Collected { archive, found } =
            node.collect(&mut fetched.open()?, &fetched.metadata.sha256, &path)?;
        let is_unfit = report.policy.upholds_error(&found.list);
        report.add(found);
        if is_unfit {
            return Err(Failure::Refused);
        }

        let failed = |error| WriteError::io(&path, error);
        let encrypted = archive
            .to_tar()
            .and_then(|tar| self.recipients.encrypt(&tar))
            .map_err(failed)?;
        if encrypted.len() as u64 > MAX_FILE_BYTES {
            let message = format!(
                "the control plane's files are larger than the limit of {} MiB",
                MAX_FILE_BYTES >> 20
            );
            return Err(general::INPUT_LIMIT
                .finding(
                    message,
                    "move everything that is not a patch out of the patches directory",
                )
                .into());
        }
        let mut file = PartialFile::start(&Path::new(".").join(&path).with_file_name(""))?;
        file.write_all(&encrypted).map_err(failed)?;
        file.finish(&path)?;
        fetched.metadata.pki_sha256 = Some(pki::sha256_hex(&encrypted));
        report.act([Verb::Created.of(path.display())], false);
        report.say(format!(
            "Saved the PKI and kubeadm's config from {}.",
            archive.description.node
        ));
        Ok(())
    }

    /// What else is wrong with the config is for `check` to say.
    fn read_config(
        &self,
        context: &Context,
        report: &mut Report,
    ) -> Result<Option<Config>, Finding> {
        let host = &*context.host;
        if let Some(path) = self.config {
            return kubeadm::read(&host.named_text(&host.find(path))?, &report.policy)
                .1
                .map(Some);
        }
        let usual = host.text_if_present(&host.resolve(Path::new(USUAL_CONFIG_PATH)));
        let read = usual.and_then(|source| {
            source
                .map(|source| kubeadm::read(&source, &report.policy).1)
                .transpose()
        });
        Ok(read.unwrap_or_else(|unusable| {
            report.add(Findings::skipped(USUAL_CONFIG_PATH, unusable.message));
            None
        }))
    }
}
