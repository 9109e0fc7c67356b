//! `check`: the checks of `prepare`, then for a cluster that already runs, drift and whether a join would work.

use std::path::PathBuf;

use jiff::SignedDuration;
use serde_json::json;

use super::prepare::Preparation;
use super::{Mode, stored_cluster};
use crate::codes::{self, general};
use crate::config::kubeadm::{self, ApiServerManifest, ClusterConfig, Config, Input, NodeRole};
use crate::host::{Context, Depth};
use crate::kubernetes::{Api, CertificateKey};
use crate::observe::kubernetes;
use crate::report::{Finding, Findings, Report, Severity};
use crate::rules::drift::{self, CONFIG_MAP, MANIFEST};
use crate::rules::secret::{self, UPLOAD_AGAIN, secret_location};
use crate::text;

/// Less than this is too little to start a join in.
const JOIN_TIME: SignedDuration = SignedDuration::from_mins(10);

pub struct Check {
    pub files: Vec<PathBuf>,
    pub manifest: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub role: Option<NodeRole>,
    pub certificate_key: Option<CertificateKey>,
    /// The release to judge an upgrade to.
    pub kubernetes_version: Option<text::Version>,
    pub context: Context,
}

impl Check {
    pub async fn run(&self, report: &mut Report) -> Result<(), Finding> {
        let read = |path| self.context.host.named_text(&self.context.host.find(path));
        let mut manifest = self.manifest.as_deref().map(|path| ApiServerManifest::parse(&read(path)?)).transpose()?;
        let mut configs = Vec::new();
        for source in self.files.iter().map(|path| read(path)) {
            let (found, input) = source.map_or_else(
                |finding| (Findings::default(), Err(finding)),
                |source| {
                    report.input(source.name());
                    kubeadm::read_input(&source, &report.policy)
                },
            );
            match input {
                Ok(Input::Config(config)) => configs.push((config, found)),
                Ok(Input::Manifest(given)) => manifest = Some(*given),
                Err(finding) => report.add(Findings::from_iter([found, finding.fatal().into()])),
            }
        }
        if configs.is_empty() && !report.failed() {
            return Err(general::USAGE
                .finding("a manifest is only compared with a kubeadm config, and none is given", "add --config FILE"));
        }
        // Each file has a report of its own, so that one file's errors cut no other's checks short.
        for (mut config, found) in configs {
            let mut own = Report::new(report.policy.clone());
            own.add(found);
            if !own.failed() {
                own.add(Findings::passed(format!("{} is a valid kubeadm config", config.location.file())));
            }
            own.add(Findings::from_iter(self.kubernetes_version.map(|target| config.upgrade_to(target))));
            let checked = self.check(&config, manifest.clone(), &mut own).await;
            own.add(checked.err().map(Finding::fatal));
            report.merge(own);
        }
        if !report.failed() {
            report.say("No error was found.");
        }
        Ok(())
    }

    async fn check(
        &self,
        config: &Config,
        mut manifest: Option<ApiServerManifest>,
        report: &mut Report,
    ) -> Result<(), Finding> {
        let (context, kubeconfig, role) =
            (&self.context, self.kubeconfig.as_deref(), config.role(self.role)?.unwrap_or(NodeRole::Init));
        let cluster = config.cluster.as_ref().filter(|_| role == NodeRole::Init);
        if let Some(cluster) = cluster.filter(|_| manifest.is_none() && context.depth >= Depth::Offline) {
            manifest = ApiServerManifest::on_node(&*context.host, cluster)
                .and_then(|own| own.map_err(|why| report.add(Findings::skipped(MANIFEST, why))).ok());
        }
        let (certificate_key, is_running) = (self.certificate_key.as_ref(), manifest.is_some());
        Preparation {
            config,
            context,
            mode: Mode::Judge,
            requests: None,
            kubeconfig,
            is_running,
            certificate_key,
            force: false,
        }
        .run(role, report)
        .await?;
        let Some(cluster) = cluster else { return Ok(()) };
        // Unasked, the node's own kubeconfig is tried only while etcd is well: otherwise the API server would hang.
        let is_worth_trying =
            is_running && context.host.exists(&kubernetes::admin_kubeconfig(context)) && !report.failed();
        let stored = if kubeconfig.is_some() || is_worth_trying { self.ask_cluster(report).await } else { None };
        report.add(drift::judge(
            (config.location.file(), cluster),
            stored.as_ref().map(|(_, stored)| stored),
            manifest.as_ref(),
        ));
        if let (Some((api, stored)), Some(_)) = (&stored, kubeconfig) {
            let readiness = self.join_readiness(api, stored, report).await;
            report.add(readiness.err());
        }
        Ok(())
    }

    async fn ask_cluster(&self, report: &mut Report) -> Option<(Api, ClusterConfig)> {
        if self.context.depth < Depth::Live {
            report.add(self.context.depth.skips(Depth::Live, CONFIG_MAP));
            return None;
        }
        let asked = async {
            let api = kubernetes::connect(self.kubeconfig.as_deref(), &self.context).await?;
            stored_cluster(&api, report).await.map(|(_, cluster)| (api, cluster))
        };
        let tell = |finding: Finding| {
            if self.kubeconfig.is_some() { finding.into() } else { Findings::skipped(CONFIG_MAP, finding.message) }
        };
        asked.await.map_err(|finding| report.add(tell(finding))).ok()
    }

    async fn join_readiness(&self, api: &Api, stored: &ClusterConfig, report: &mut Report) -> Result<(), Finding> {
        // A cluster that nobody is about to join is not broken for lacking these.
        let mut findings =
            Vec::from_iter(secret::no_stable_endpoint(stored).map(|finding| finding.with_severity(Severity::Warning)));
        let mut expires = None;
        match api.stored_secret().await? {
            None => findings.push(secret::secret_missing().with_severity(Severity::Warning)),
            Some(found) => {
                findings.extend(match self.certificate_key.as_ref() {
                    Some(key) => secret::open(&found.data, stored, key).err(),
                    None => secret::judge_entries(&found.data, stored),
                });
                findings.extend(api.joiners_lack().await?.into_iter().map(|finding| finding.at(&secret_location())));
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
            let time = left.map_or("with no end".to_owned(), |left| format!("for another {}", text::span(left)));
            report.add(Findings::passed(format!(
                "a control-plane node can join: the kubeadm-certs Secret is complete and readable {time}"
            )));
        }
        report.set("join", json!({"ready": is_ready, "secretExpires": expires.map(|time| time.to_string())}));
        report.add(findings);
        Ok(())
    }
}
