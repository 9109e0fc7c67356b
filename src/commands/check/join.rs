//! Tells whether a control-plane node could join the cluster now.

use std::collections::BTreeMap;

use host::Context;
use jiff::SignedDuration;
use kubeadm_config::certs::{Ca, PemFile};
use kubeadm_config::kubeadm::ClusterConfig;
use kubeadm_config::kubeadm::NodeConfig;
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::Api;
use kubernetes_client::CertificateKey;
use operations::pod_checks;
use report::{Finding, Findings, Report, Severity, codes};
use rules::secret::{self, UPLOAD_AGAIN, secret_location};
use serde_json::json;

use crate::commands::download_certs::Download;

/// Less than this is too little to start a join in.
const JOIN_TIME: SignedDuration = SignedDuration::from_mins(10);

const TRIAL: &str = "whether the files in the kubeadm-certs Secret work";

pub(super) struct JoinCheck<'a> {
    pub api: &'a Api,
    /// This is the cluster's own config, which joining nodes follow.
    pub cluster: &'a ClusterConfig,
    pub key: Option<&'a CertificateKey>,
    pub context: &'a Context,
}

impl JoinCheck<'_> {
    pub async fn run(&self, report: &mut Report) -> Result<(), Finding> {
        let Self {
            api,
            cluster: stored,
            ..
        } = self;
        // A cluster that nobody is about to join is not broken for lacking these.
        let mut findings = Vec::from_iter(
            secret::no_stable_endpoint(stored)
                .map(|finding| finding.with_severity(Severity::Warning)),
        );
        let mut expires = None;
        let mut trial = Findings::default();
        match api.stored_secret().await? {
            None => findings.push(secret::secret_missing().with_severity(Severity::Warning)),
            Some(found) => {
                match (secret::check_entries(&found.data, stored), self.key) {
                    (Some(incomplete), _) => findings.push(incomplete),
                    (None, Some(key)) => {
                        trial = self
                            .try_files(&found.data, key)
                            .await
                            .unwrap_or_else(Findings::from)
                    }
                    (None, None) => {
                        trial = Findings::skipped(TRIAL, "add --certificate-key-file to try them")
                    }
                }
                findings.extend(
                    api.joiners_lack()
                        .await?
                        .into_iter()
                        .map(|finding| finding.at(&secret_location())),
                );
                expires = api.expiry_of(&found).await?;
            }
        }
        let left = expires.map(|expires| expires.duration_since(self.context.now));
        let was_tried = trial.skipped.is_empty();
        findings.append(&mut trial.list);
        report.add(trial);
        let is_ready =
            was_tried && findings.is_empty() && left.is_none_or(|left| left.is_positive());
        if let Some(left) = left.filter(|left| *left < JOIN_TIME) {
            let state = if left.is_positive() {
                format!("expires in {}", text::span(left))
            } else {
                "has expired, and is about to be deleted".to_owned()
            };
            findings.push(
                codes::cluster::SECRET_EXPIRING
                    .finding(format!("the kubeadm-certs Secret {state}"), UPLOAD_AGAIN)
                    .at(&secret_location()),
            );
        }
        if is_ready {
            let time = left.map_or("with no end".to_owned(), |left| {
                format!("for another {}", text::span(left))
            });
            report.add(Findings::passed(format!(
                "a control-plane node can join: the files in the kubeadm-certs Secret work, and can be read {time}"
            )));
        }
        report.set(
            "join",
            json!({"ready": is_ready, "secretExpires": expires.map(|time| time.to_string())}),
        );
        report.add(findings);
        Ok(())
    }

    /// Calls etcd as a node would that had only the Secret's files.
    async fn try_files(
        &self,
        data: &BTreeMap<String, Vec<u8>>,
        key: &CertificateKey,
    ) -> Result<Findings, Finding> {
        let Self {
            api,
            cluster,
            context,
            ..
        } = self;
        let node = NodeConfig::default();
        let download = Download {
            api,
            cluster,
            node: &node,
            context,
            force: true,
        };
        let joiner = context.after(&download.open(data, key, &mut Findings::default())?);
        let mut pod = ApiServerPod::of_config(cluster, &node, &joiner);
        pod.is_join = true;

        let (mut found, etcd) = pod_checks::check_etcd(cluster, &pod, &joiner).await;
        let ca = PemFile::in_pki(&*joiner.host, cluster, Ca::Kubernetes.stem(), "crt");
        found.add(secret::foreign_ca(&ca, &api.server, &api.roots));
        if let Some(etcd) = &etcd {
            found.add(
                pod_checks::check_identity(cluster, &pod, etcd, &joiner)
                    .await
                    .unwrap_or_default(),
            );
        }
        let errors = found.errors();
        if errors.is_empty() {
            return Ok(Findings::default());
        }

        // A fault of etcd itself is no reason to upload again.
        let (with_own_files, _) = pod_checks::check_etcd(cluster, &pod, context).await;
        let is_shared = |error: &Finding| {
            with_own_files
                .list
                .iter()
                .any(|own| own.is(error.code) && own.message == error.message)
        };
        Ok(match errors.iter().find(|error| !is_shared(error)) {
            Some(error) => secret::unusable(error).into(),
            None => Findings::skipped(TRIAL, "this machine's own files fail in the same way"),
        })
    }
}
