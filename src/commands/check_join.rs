//! Tells whether a control-plane node could join the cluster now.

use jiff::SignedDuration;
use kubeadm_config::kubeadm::ClusterConfig;
use kubernetes_client::Api;
use report::{Finding, Findings, Report, Severity, codes};
use rules::secret::{self, UPLOAD_AGAIN, secret_location};
use serde_json::json;

use super::check::Check;

/// Less than this is too little to start a join in.
const JOIN_TIME: SignedDuration = SignedDuration::from_mins(10);

impl Check {
    pub(super) async fn join_readiness(
        &self,
        api: &Api,
        stored: &ClusterConfig,
        report: &mut Report,
    ) -> Result<(), Finding> {
        // A cluster that nobody is about to join is not broken for lacking these.
        let mut findings = Vec::from_iter(
            secret::no_stable_endpoint(stored)
                .map(|finding| finding.with_severity(Severity::Warning)),
        );
        let mut expires = None;
        match api.stored_secret().await? {
            None => findings.push(secret::secret_missing().with_severity(Severity::Warning)),
            Some(found) => {
                findings.extend(match self.certificate_key.as_ref() {
                    Some(key) => secret::open(&found.data, stored, key).err(),
                    None => secret::check_entries(&found.data, stored),
                });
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
        let is_ready = findings.is_empty() && left.is_none_or(|left| left.is_positive());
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
                "a control-plane node can join: the kubeadm-certs Secret is complete and readable \
                 {time}"
            )));
        }
        report.set(
            "join",
            json!({"ready": is_ready, "secretExpires": expires.map(|time| time.to_string())}),
        );
        report.add(findings);
        Ok(())
    }
}
