//! `download-certs`: from the Secret to this node's files, all or nothing.

use super::{Goal, apply, etcd, stored_cluster, upload};
use crate::checks::disk::Disk;
use crate::checks::node_pki::{Examiner, Signer};
use crate::checks::secret;
use crate::cluster::Api;
use crate::codes::cluster;
use crate::context::Context;
use crate::files::{Batch, Effect, Mode};
use crate::kubeadm::{Ca, CertificateKey, Cluster, Role};
use crate::report::{Finding, Location, Report};

pub struct Download<'a> {
    pub api: &'a Api,
    /// The cluster's own config, which names the paths.
    pub cluster: &'a Cluster,
    pub context: &'a Context,
    pub force: bool,
}

impl Download<'_> {
    /// Decrypts the Secret into the batch. What the files hold is the caller's to judge.
    pub async fn plan(&self, key: &CertificateKey, batch: &mut Batch, report: &mut Report) -> Result<(), Finding> {
        let stored = self.api.stored_secret().await?.ok_or_else(secret::secret_missing)?;
        for (file, content) in secret::open(&stored.data, self.cluster, key)? {
            let Some(path) = file.path.map(|path| self.context.root.resolve(path)) else { continue };
            // As in kubeadm, the mode follows the content: a certificate's file may hold its key too.
            let mode = if String::from_utf8_lossy(&content).contains("PRIVATE KEY-----") {
                Mode::Private
            } else {
                Mode::Public
            };
            if batch.write(&path, content, mode) != Effect::Replace {
                continue;
            }
            if self.force {
                batch.back_up(&path, None, self.context.now)?;
            } else {
                let message = format!("{} exists, and differs from the cluster's {}", path.display(), file.entry);
                report.stop(
                    cluster::FILE_DIFFERS
                        .finding(message, "add --force to replace it and keep a backup")
                        .at(&Location::of_file(&path)),
                );
            }
        }
        Ok(())
    }
}

pub async fn run(
    api: &Api,
    key: &CertificateKey,
    force: bool,
    goal: Goal,
    context: &Context,
    report: &mut Report,
) -> Result<(), Finding> {
    let (_, cluster) = stored_cluster(api, report).await?;
    if report.failed() {
        return Ok(());
    }
    let lock = goal.lock(&context.root.resolve(&cluster.certificates_dir), report);
    let mut batch = Batch::default();
    Download { api, cluster: &cluster, context, force }.plan(key, &mut batch, report).await?;
    let disk = Disk::after(&context.root, &batch);
    let mut examiner = Examiner::new(&cluster, disk, Role::Join, context.now);
    for &ca in Ca::all_of(&cluster) {
        if let Some(Signer::Keyless(_)) = examiner.examine_ca(ca) {
            report.skip(
                format!("{}.key", ca.stem()),
                format!("the Secret has none, so this node must be given {}", upload::files_instead_of(ca)),
            );
        }
    }
    examiner.examine_service_account();
    let mut findings = examiner.findings;
    if let Some(external) = cluster.external() {
        findings.extend(etcd::check_files(&cluster, external, disk, context).await.1);
    }
    // The fault is in the Secret, and so on the node that uploaded it.
    let at_the_source = |finding: Finding| Finding {
        fix: format!("mend it on the node that uploaded it ({}); then {}", finding.fix, secret::UPLOAD_AGAIN),
        ..finding
    };
    report.add_all(findings.into_iter().map(at_the_source));
    if report.failed() { Ok(()) } else { apply(&batch, lock.as_ref(), report) }
}
