//! Reads what `check` was given, and checks each config, or else the node as it runs.

use std::path::PathBuf;
use std::sync::Arc;

use host::{Context, Depth};
use kubeadm_config::encryption;
use kubeadm_config::kubeadm::KubernetesRelease;
use kubeadm_config::kubeadm::{self, ClusterConfig, Config, Input, NodeConfig, NodeRole};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::CertificateKey;
use observe::external_etcd::ExternalEtcd;
use observe::kubernetes;
use operations::pod_checks;
use report::Source;
use report::codes::{self};
use report::{Failure, Findings, Located, Location, Report, Verdict};
use rules::drift::{self, MANIFEST, Planned};

use super::join::JoinCheck;
use super::running_node::{self, RunningNode};
use super::upgrade;
use crate::commands::prepare::Preparation;
use crate::commands::this_node::{
    Stored, ThisNode, ask_cluster, ask_cluster_for_report, own_manifest, say_what_was_read,
};
use crate::commands::{CheckedConfig, Mode};

pub struct Check {
    pub files: Vec<PathBuf>,
    pub manifest: Option<PathBuf>,
    pub kubeconfig: Option<PathBuf>,
    pub role: Option<NodeRole>,
    pub certificate_key: Option<CertificateKey>,
    /// This is the release to check an upgrade to.
    pub kubernetes_version: Option<text::Version>,
    /// Takes the place of a config's `patches.directory`.
    pub patches: Option<PathBuf>,
    pub context: Context,
}

impl Check {
    pub async fn run(&self, report: &mut Report) -> Result<(), Failure> {
        let read = |path| self.context.host.named_text(&self.context.host.find(path));
        let mut manifest = self
            .manifest
            .as_deref()
            .map(|path| ApiServerPod::parse(&read(path)?))
            .transpose()?;
        let mut configs = Vec::new();
        let mut unreadable = Findings::default();
        let mut has_provider_config = false;
        for path in &self.files {
            let (found, input) = match read(path) {
                Ok(source) if encryption::is_provider_config(&source) => {
                    report.input(source.name());
                    report.add(self.check_provider_config(&source));
                    has_provider_config = true;
                    continue;
                }
                Ok(source) => {
                    report.input(source.name());
                    kubeadm::read_input(&source, &report.policy)
                }
                Err(finding) => (Findings::default(), Err(finding)),
            };
            match input {
                Ok(Input::Config(config)) => configs.push((config, found)),
                Ok(Input::Manifest(given)) => manifest = Some(*given),
                Err(finding) => {
                    unreadable.add(Findings::from_iter([found, finding.fatal().into()]))
                }
            }
        }
        let verdict = report.weigh(unreadable);
        if configs.is_empty() {
            verdict.require()?;
            if has_provider_config && manifest.is_none() {
                return Ok(());
            }
            return self
                .check_node(
                    manifest.map_or_else(|| own_manifest(&self.context), Ok)?,
                    report,
                )
                .await;
        }

        let joins_a_control_plane = |config: &Config| {
            config.cluster.is_none()
                && config
                    .join
                    .as_ref()
                    .is_some_and(|join| join.is_control_plane)
        };
        let has_joiner = configs
            .iter()
            .any(|(config, _)| joins_a_control_plane(config));
        // One file's errors cut no other file's checks short.
        for (mut config, mut found) in configs {
            config.node = self.with_patches(config.node);
            if has_joiner
                && !found
                    .list
                    .iter()
                    .any(|finding| finding.is(&codes::config::NO_ENDPOINT))
            {
                found.add(
                    config
                        .cluster
                        .as_ref()
                        .and_then(ClusterConfig::unfit_for_several),
                );
            }
            let verdict = report.weigh(found);
            if verdict == Verdict::Accepted {
                report.add(Findings::passed(format!(
                    "{} is a valid kubeadm config",
                    config.location.file()
                )));
            }
            let verdict = verdict.and(
                report.weigh(Findings::from_iter(
                    self.kubernetes_version
                        .map(|target| config.upgrade_to(target)),
                )),
            );
            let outcome = self
                .check_config(
                    &CheckedConfig {
                        config: *config,
                        verdict,
                    },
                    manifest.clone(),
                    report,
                )
                .await;
            let _ = report.conclude(outcome);
        }
        Ok(())
    }

    /// With no release to go by, a file that any supported API server takes is no error.
    fn check_provider_config(&self, source: &Arc<Source>) -> Findings {
        let reader = encryption::Reader {
            is_strict: self.kubernetes_version.is_some_and(|version| {
                KubernetesRelease {
                    version,
                    is_stated: true,
                }
                .is_at_least(31)
            }),
            takes_kms_v1: true,
        };
        match encryption::parse(source, reader) {
            Ok(_) => Findings::from_iter([
                Findings::passed(format!("{} is a valid provider config", source.name())),
                Findings::skipped(
                    "whether it opens what etcd holds",
                    "check does that for the config or the manifest that names it",
                ),
            ]),
            Err(finding) => finding.into(),
        }
    }

    async fn check_config(
        &self,
        checked: &CheckedConfig,
        given: Option<ApiServerPod>,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let context = &self.context;
        let config = &checked.config;
        let kubeconfig = self.kubeconfig.as_deref();
        let role = config.role(self.role)?.unwrap_or(NodeRole::Init);
        let cluster = if role == NodeRole::Init {
            config.cluster.as_ref()
        } else {
            None
        };
        let manifest = given.or_else(|| self.manifest_for(cluster?, report));
        let preparation = Preparation {
            kubeconfig,
            is_running: manifest.is_some() || self.kubernetes_version.is_some(),
            certificate_key: self.certificate_key.as_ref(),
            ..Preparation::new(checked, context, Mode::Check)
        };
        let mut verdict = match preparation.run(role, report).await {
            Ok(()) => Verdict::Accepted,
            Err(Failure::Refused) => Verdict::Refused,
            Err(fatal) => return Err(fatal),
        };
        let Some(cluster) = cluster else {
            return Ok(());
        };

        let planned = self.next_pod(cluster, &config.node);
        if let Some(manifest) = &manifest {
            let implied = manifest.implied_config();
            let node = RunningNode {
                pod: manifest,
                cluster: &implied,
                context,
            };
            let mut found = pod_checks::check_pod(&implied, manifest, context);
            let ask_etcd = async {
                if !manifest.calls_etcd_as(&planned, context) {
                    return pod_checks::check_etcd(&implied, manifest, context).await;
                }
                // The same etcd has been checked for the config, and in an outage would cost a second timeout.
                let facts = match verdict {
                    Verdict::Accepted => ExternalEtcd::observe(&implied, manifest, context).await,
                    Verdict::Refused => None,
                };
                (Findings::default(), facts)
            };
            let ((of_etcd, facts), api_server) = tokio::join!(ask_etcd, node.ask_api_server());
            found.add(of_etcd);
            report.measure(pod_checks::samples(facts.as_ref()));
            found.add(node.check(api_server, facts.as_ref()).await);
            verdict = verdict.and(report.weigh(found));
        }
        // Unasked, the node's own kubeconfig is tried only while etcd is well, since otherwise the
        // API server would hang.
        let is_worth_trying = manifest.is_some()
            && verdict == Verdict::Accepted
            && !context
                .host
                .is_absent(&kubernetes::admin_kubeconfig(context));
        let stored = if kubeconfig.is_some() || is_worth_trying {
            ask_cluster_for_report(kubeconfig, context, report).await
        } else {
            None
        };
        self.compare(
            Some((cluster, &planned)),
            &config.node,
            stored,
            manifest.as_ref(),
            report,
        )
        .await;
        Ok(())
    }

    /// Returns the node's own manifest, unless it is another cluster's.
    fn manifest_for(&self, cluster: &ClusterConfig, report: &mut Report) -> Option<ApiServerPod> {
        let host = (self.context.depth >= Depth::Offline).then_some(&*self.context.host)?;
        let why = match ApiServerPod::on_node(host)? {
            Ok(own) if own.may_belong_to(cluster) => return Some(own),
            Ok(_) => "it has another certificatesDir; name it with --manifest to compare anyway"
                .to_owned(),
            Err(finding) => finding.message,
        };
        report.add(Findings::skipped(MANIFEST, why));
        None
    }

    /// Without a config, the node is checked as it runs.
    async fn check_node(&self, manifest: ApiServerPod, report: &mut Report) -> Result<(), Failure> {
        let context = &self.context;
        report.input(manifest.location.file());
        let implied = manifest.implied_config();
        let mut checked = manifest.clone();
        if let Some(version) = self.kubernetes_version {
            checked.upgrade_to(version);
        }
        // etcd and the API server are asked side by side, since in an outage each may wait for its
        // timeout.
        let running = RunningNode {
            pod: &manifest,
            cluster: &implied,
            context,
        };
        let ((of_etcd, facts), api_server, asked) = tokio::join!(
            pod_checks::check_etcd(&implied, &checked, context),
            running.ask_api_server(),
            ask_cluster(self.kubeconfig.as_deref(), context, &report.policy)
        );
        let (stored, why_not_stored) = match asked {
            Ok(stored) => (Some(stored), Findings::default()),
            Err(why_not) => (None, why_not),
        };
        let node = ThisNode::running(
            manifest.clone(),
            stored.as_ref().map(|stored| &stored.cluster),
            context,
        );
        say_what_was_read(&node.sources, report);
        // An upgrade takes its flags from the ConfigMap. Without that, the manifest's stand for
        // them.
        report.add(pod_checks::check_pod(
            &node.cluster,
            if stored.is_some() {
                &node.pod
            } else {
                &checked
            },
            context,
        ));
        report.add(of_etcd);
        report.measure(pod_checks::samples(facts.as_ref()));
        report.add(
            node.pod
                .release
                .note()
                .map(|note| note.at(&node.pod.location)),
        );
        report.add(running_node::check_certificates(&node, context));
        report.add(running.check(api_server, facts.as_ref()).await);
        report.add(why_not_stored);
        if self.kubernetes_version.is_some() && stored.is_none() {
            report.add(upgrade::without_config(&node.pod, checked.release));
        }
        self.compare(
            None,
            &self.with_patches(NodeConfig::default()),
            stored,
            Some(&node.pod),
            report,
        )
        .await;
        Ok(())
    }

    fn with_patches(&self, mut node: NodeConfig) -> NodeConfig {
        if let Some(directory) = &self.patches {
            node.patches_directory = Some(Located::new(
                directory.clone(),
                &Location::of_file(directory),
            ));
        }
        node
    }

    /// Returns the Pod that kubeadm will write from a config.
    fn next_pod(&self, cluster: &ClusterConfig, node: &NodeConfig) -> ApiServerPod {
        let mut pod = ApiServerPod::of_config(cluster, node, &self.context);
        pod.is_upgrade = self.kubernetes_version.is_some();
        pod
    }

    async fn compare(
        &self,
        config: Option<Planned<'_>>,
        node: &NodeConfig,
        stored: Option<Stored>,
        manifest: Option<&ApiServerPod>,
        report: &mut Report,
    ) {
        let Some(Stored {
            api,
            mut cluster,
            errors,
            ..
        }) = stored
        else {
            if let Some(((_, next), running)) = config
                .zip(manifest)
                .filter(|((_, next), _)| next.is_upgrade)
            {
                report.add(upgrade::other_cluster(running, next, &self.context).await);
            }
            return report.add(drift::check(config, None, manifest));
        };
        report.add(errors);
        report.add(Findings::from_iter(
            self.kubernetes_version
                .map(|target| cluster.upgrade_to(target)),
        ));
        let next = self.next_pod(&cluster, node);
        if next.is_upgrade {
            report.add(upgrade::check_next_pod((&cluster, &next), manifest, &self.context).await);
        } else if self.patches.is_some() {
            report.add(next.faults.clone());
        }
        report.add(drift::check(config, Some((&cluster, &next)), manifest));
        if self.kubeconfig.is_some() {
            let join = JoinCheck {
                api: &api,
                cluster: &cluster,
                key: self.certificate_key.as_ref(),
                context: &self.context,
            };
            let readiness = join.run(report).await;
            report.add(readiness.err());
        }
    }
}
