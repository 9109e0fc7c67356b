//! `download-certs`: from the Secret to this node's files, all or nothing.

use std::collections::BTreeMap;

use host::Context;
use host::files::{Backup, Batch, FileMode};
use kubeadm_config::kubeadm::NodeConfig;
use kubeadm_config::kubeadm::{ClusterConfig, NodeRole};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::{Api, CertificateKey};
use observe::encryption;
use observe::external_etcd::ExternalEtcd;
use observe::node_pki::NodePki;

use report::{Failure, Finding, Findings, Report};
use rules::{etcd_files, node_pki, secret};

use super::configs::stored_cluster;
use super::writing::refuse_replacements;
use super::{Mode, apply};

pub struct Download<'a> {
    pub api: &'a Api,
    /// This is the cluster's own config, which names the paths.
    pub cluster: &'a ClusterConfig,
    /// Its patches may move the provider config.
    pub node: &'a NodeConfig,
    pub context: &'a Context,
    pub force: bool,
}

impl Download<'_> {
    /// Fetches the Secret, and decrypts it into a batch. What the files hold is the caller's to check.
    pub async fn plan(&self, key: &CertificateKey, found: &mut Findings) -> Result<Batch, Finding> {
        let stored = self
            .api
            .stored_secret()
            .await?
            .ok_or_else(secret::secret_missing)?;
        let batch = self.open(&stored.data, key, found)?;
        if !self.force {
            found.add(refuse_replacements(&batch, self.context)?);
        }
        Ok(batch)
    }

    pub fn open(
        &self,
        data: &BTreeMap<String, Vec<u8>>,
        key: &CertificateKey,
        found: &mut Findings,
    ) -> Result<Batch, Finding> {
        let host = &*self.context.host;
        let backup = if self.force {
            Backup::Beside
        } else {
            Backup::None
        };
        let mut batch = Batch::default();
        for (file, content) in secret::open(data, self.cluster, key)? {
            // As in kubeadm, the mode follows the content: a certificate's file may hold its key
            // too.
            let holds_key = String::from_utf8_lossy(&content).contains("PRIVATE KEY-----");
            let mode = if holds_key {
                FileMode::Private
            } else {
                FileMode::Public
            };
            if let Some(path) = file.path {
                batch.write(host.resolve(&path), content, mode).backup = backup.clone();
            }
        }
        if let Some(content) = secret::open_provider_config(data, key)? {
            let pod = ApiServerPod::of_config(self.cluster, self.node, self.context);
            match encryption::path_on_host(&pod, host) {
                Some(path) => batch.write(path, content, FileMode::Private).backup = backup,
                None => found.add(Findings::skipped(
                    "the Secret's provider config",
                    "this node's API server will not name one, or will not see it",
                )),
            }
        }
        Ok(batch)
    }
}

pub async fn run(
    api: &Api,
    key: &CertificateKey,
    node: &NodeConfig,
    force: bool,
    mode: Mode,
    context: &Context,
    report: &mut Report,
) -> Result<(), Failure> {
    let (cluster, verdict) = stored_cluster(api, report).await?;
    verdict.require()?;
    let mut found = Findings::default();
    let lock = mode.lock(
        &context.host.resolve(&cluster.certificates_dir),
        context,
        &mut found,
    );
    let batch = Download {
        api,
        cluster: &cluster,
        node,
        context,
        force,
    }
    .plan(key, &mut found)
    .await?;
    let after = context.after(&batch);
    let pki = NodePki::read(&*after.host, &cluster, None)?;
    let (mut findings, keyless) =
        node_pki::examine_shared(&pki, &cluster, NodeRole::Join, context.now);
    for ca in keyless.iter().map(|files| files.ca) {
        let reason = format!(
            "the Secret has none, so this node must be given {}",
            node_pki::files_instead_of(ca, &cluster)
        );
        report.add(Findings::skipped(format!("{}.key", ca.stem()), reason));
    }
    if let Some(external) = cluster.external() {
        findings.extend(etcd_files::check(
            &ExternalEtcd::observe_files(&cluster, external, &after).await,
            context.now,
        ));
    }
    // The fault is in the Secret, and so on the node that uploaded it.
    let at_the_source = |finding: Finding| {
        let fix = format!(
            "fix it on the node that uploaded it ({}); then {}",
            finding.fix,
            secret::UPLOAD_AGAIN
        );
        finding.with_fix(fix)
    };
    found.add(
        findings
            .into_iter()
            .map(at_the_source)
            .collect::<Findings>(),
    );
    report.accept(found)?;
    apply(
        &context.host.compare(&batch, context.now)?,
        lock.as_ref(),
        context,
        report,
    )
}
