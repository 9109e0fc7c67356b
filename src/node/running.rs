//! What `check` adds for a cluster that already runs: drift, and whether a join would work.

use jiff::SignedDuration;
use serde_json::json;

use super::prepare::Preparation;
use super::stored_cluster;
use crate::checks::drift::{Edition, compare};
use crate::checks::secret::{self, UPLOAD_AGAIN, secret_location};
use crate::cluster::{self, Api};
use crate::codes;
use crate::context::Depth;
use crate::kubeadm::{Cluster, MANIFEST_PATH, Manifest};
use crate::report::{Finding, Report, Severity};
use crate::{input, words};

/// Less than this is too little to start a join in.
const JOIN_TIME: SignedDuration = SignedDuration::from_mins(10);
const CONFIG_MAP: &str = "the kubeadm-config ConfigMap";
const MANIFEST: &str = "the API server's manifest";

pub struct Running<'a> {
    run: &'a Preparation<'a>,
    pub manifest: Option<Manifest>,
}

impl<'a> Running<'a> {
    pub fn observe(run: &'a Preparation<'a>, cluster: &Cluster, report: &mut Report) -> Self {
        let path = run.context.root.resolve(MANIFEST_PATH);
        let mut on_disk = || {
            let manifest = input::read_if_present(&path).transpose()?.and_then(|source| Manifest::parse(&source));
            let manifest = manifest.map_err(|finding| report.skip(MANIFEST, finding.message)).ok()?;
            if !manifest.may_belong_to(cluster) {
                report
                    .skip(MANIFEST, "it has another certificatesDir; name it with --manifest to compare all the same");
                return None;
            }
            Some(manifest)
        };
        let manifest =
            run.manifest.cloned().or_else(|| (run.context.depth >= Depth::Offline).then(&mut on_disk).flatten());
        Self { run, manifest }
    }

    pub async fn check(&self, cluster: &Cluster, report: &mut Report) {
        let (kubeconfig, context) = (self.run.kubeconfig, self.run.context);
        // Unasked, the node's own kubeconfig is tried only while etcd is well: otherwise the API server would hang.
        let is_worth_trying =
            self.manifest.is_some() && cluster::admin_kubeconfig(&context.root).exists() && !report.failed();
        let mut stored = None;
        if (kubeconfig.is_some() || is_worth_trying) && context.allows(Depth::Live, CONFIG_MAP, report) {
            let asked = async {
                let api = cluster::connect(kubeconfig, context).await?;
                let (_, cluster) = stored_cluster(&api, report).await?;
                Ok::<_, Finding>((api, cluster))
            };
            match asked.await {
                Ok(found) => stored = Some(found),
                Err(finding) if kubeconfig.is_some() => report.add(finding),
                Err(finding) => report.skip(CONFIG_MAP, finding.message),
            }
        }
        self.drift(cluster, stored.as_ref().map(|(_, stored)| stored), report);
        if let (Some((api, stored)), Some(_)) = (&stored, kubeconfig)
            && let Err(finding) = self.join_readiness(api, stored, report).await
        {
            report.add(finding);
        }
    }

    fn drift(&self, cluster: &Cluster, stored: Option<&Cluster>, report: &mut Report) {
        let mut findings = Vec::new();
        match (cluster.external(), stored.map(Cluster::external)) {
            (Some(file), Some(Some(stored))) => findings.extend(compare(
                Edition { name: "this config", etcd: file },
                Edition { name: CONFIG_MAP, etcd: stored },
                "joins and upgrades follow the ConfigMap",
            )),
            (Some(_), Some(None)) | (None, Some(Some(_))) => {
                findings.extend(stored.and_then(|stored| secret::disagreement(cluster, stored)))
            }
            _ => {}
        }
        let (name, reference) =
            stored.map_or((self.run.config.location.file(), cluster), |stored| (CONFIG_MAP, stored));
        if let (Some(manifest), Some(reference)) = (&self.manifest, reference.effective_external()) {
            let copies = (Edition { name: MANIFEST, etcd: &manifest.etcd }, Edition { name, etcd: &reference });
            findings.extend(compare(copies.0, copies.1, "the next kubeadm upgrade will revert the manifest"));
        }
        if findings.is_empty() && cluster.external().is_some() && (self.manifest.is_some() || stored.is_some()) {
            let copies = self.manifest.as_ref().map(|_| MANIFEST).into_iter().chain(stored.map(|_| CONFIG_MAP));
            report.pass(format!("the same etcd settings are in {}", copies.collect::<Vec<_>>().join(" and ")));
        }
        report.add_all(findings);
    }

    async fn join_readiness(&self, api: &Api, stored: &Cluster, report: &mut Report) -> Result<(), Finding> {
        // A cluster that nobody is about to join is not broken for lacking these.
        let mut findings =
            Vec::from_iter(secret::no_stable_endpoint(stored).map(|finding| finding.with_severity(Severity::Warning)));
        let mut expires = None;
        match api.stored_secret().await? {
            None => findings.push(secret::secret_missing().with_severity(Severity::Warning)),
            Some(found) => {
                findings.extend(match self.run.certificate_key {
                    Some(key) => secret::open(&found.data, stored, key).err(),
                    None => secret::judge_entries(&found.data, stored),
                });
                findings.extend(api.joiners_lack().await?.into_iter().map(|finding| finding.at(&secret_location())));
                expires = api.expiry_of(&found).await?;
            }
        }
        let left = expires.map(|expires| expires.duration_since(self.run.context.now));
        let is_ready = findings.is_empty() && left.is_none_or(|left| left.is_positive());
        if let Some(left) = left.filter(|left| *left < JOIN_TIME) {
            let state = if left.is_positive() {
                format!("expires in {}", words::span(left))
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
            let time = left.map_or("with no end".to_owned(), |left| format!("for another {}", words::span(left)));
            report.pass(format!(
                "a control-plane node can join: the kubeadm-certs Secret is complete and readable {time}"
            ));
        }
        report.set("join", json!({"ready": is_ready, "secretExpires": expires.map(|time| time.to_string())}));
        report.add_all(findings);
        Ok(())
    }
}
