//! `sync-endpoints`: carries a config's `etcd.external`, or else the cluster's own voters, into the
//! ConfigMap and this node's manifest.

use std::path::Path;

use host::Context;
use host::files::{self, Backup, Batch, FileMode};
use kubeadm_config::kubeadm::{self, ClusterConfig, Config, External, NodeConfig, rewrite};
use kubeadm_config::pod::{ApiServerPod, OverrideLists};
use kubernetes_client::{Api, StoredConfig};
use net::Endpoint;
use observe::voters::{Voters, cluster_ids};
use observe::{ClusterState, kubernetes};
use operations::pod_checks::{NewManifest, files_not_mounted};
use report::codes::{cluster, config, etcd, general};
use report::{
    Command, Failure, Finding, Findings, Fix, Location, Policy, Report, Severity, Verb,
    without_secrets,
};
use rules::drift::CONFIG_MAP;
use rules::voters;
use similar::TextDiff;

use super::this_node::{Stored, ask_cluster, say_what_was_read, sources};
use super::{Mode, apply};

pub struct EndpointSync<'a> {
    /// None takes the endpoints from the cluster's voters, and leaves the files as they are.
    pub config: Option<&'a Config>,
    pub context: &'a Context,
    pub manifest: &'a Path,
    pub kubeconfig: Option<&'a Path>,
    /// Leaves the ConfigMap alone.
    pub manifest_only: bool,
    pub mode: Mode,
}

/// This is what the settings are to become.
struct Goal {
    /// These settings go into the manifest.
    etcd: External,
    /// This is the part of `etcd` that has to work now.
    proven: External,
    /// This is a Pod that sees the files as they are meant.
    model: ApiServerPod,
    overrides: OverrideLists,
    config_map: Option<ConfigMapChange>,
}

struct ConfigMapChange {
    api: Api,
    stored: StoredConfig,
    new_text: String,
}

impl EndpointSync<'_> {
    pub async fn run(&self, report: &mut Report) -> Result<(), Failure> {
        let context = self.context;
        let host = &context.host;
        self.read_manifest()?;
        let backups = rewrite::backup_directory(&operations::cluster_dir::absolute(self.manifest)?);
        let mut found = Findings::default();
        let lock = self.mode.lock(&backups, context, &mut found);
        // Another run may have changed it while we waited for the lock.
        let manifest = self.read_manifest()?;
        if self.manifest_only {
            let reason = "--manifest-only; run this again without it once the API server is back";
            report.add(Findings::skipped(StoredConfig::NAME, reason));
        }
        let Goal {
            etcd,
            proven,
            model,
            overrides,
            config_map,
        } = match self.config {
            Some(config) => {
                self.goal_of_config(config, &report.policy, &mut found)
                    .await?
            }
            None => self.goal_of_voters(&manifest, &mut found, report).await?,
        };
        report.accept(found)?;
        let rewritten =
            manifest.with_overrides(&manifest.with_etcd(&etcd, &model, &**host)?, &overrides);
        self.check_outcome(&manifest, &rewritten, &proven, report)
            .await?;

        let old_manifest = manifest.location.source();
        let changes = config_map
            .iter()
            .map(|change| (&change.stored.source, &change.new_text))
            .chain([(old_manifest, &rewritten)]);
        let diff: String = changes
            .map(|(old, new)| {
                TextDiff::from_lines(old.text(), new)
                    .unified_diff()
                    .header(old.name(), old.name())
                    .to_string()
            })
            .collect();
        let diff = without_secrets(&diff);
        report.say_all(diff.lines());
        report.set("diff", &diff);
        let mut batch = Batch::default();
        batch.write(self.manifest, rewritten, FileMode::Kept).backup = Backup::In(backups);
        let changes = host.compare(&batch, context.now)?;
        // This comes first, since a changed manifest restarts the API server.
        if let Some(ConfigMapChange {
            api,
            stored,
            new_text,
        }) = config_map
        {
            if self.mode == Mode::Write {
                api.replace_config(&stored, &new_text).await?;
            }
            report.act(
                [Verb::Replaced.of(StoredConfig::NAME)],
                self.mode != Mode::Write,
            );
        }
        apply(&changes, lock.as_ref(), context, report)?;
        if diff.is_empty() {
            report.say("Nothing to change.");
        } else if changes.writes().next().is_some() && self.mode == Mode::Write {
            report.say_all([
                "",
                "The kubelet now restarts the API server. Once it is back, run this on the next \
                 control-plane node.",
            ]);
        }
        Ok(())
    }

    fn read_manifest(&self) -> Result<ApiServerPod, Finding> {
        let name = self.manifest.display().to_string();
        let bytes = self.context.host.read(self.manifest).map_err(|error| {
            if self.config.is_none() {
                &general::USAGE
            } else {
                &cluster::MANIFEST
            }
            .finding(
                format!("{name} {error}"),
                "run this on a control-plane node, or name it with --manifest",
            )
            .at(&Location::of_file(&name))
        })?;
        ApiServerPod::parse(&files::utf8(self.manifest, &bytes)?)
    }

    async fn goal_of_config(
        &self,
        config: &Config,
        policy: &Policy,
        found: &mut Findings,
    ) -> Result<Goal, Finding> {
        let cluster = config.require_cluster()?;
        let model = ApiServerPod::of_config(cluster, &config.node, self.context);
        let Some((stated, etcd)) = cluster.external().zip(model.etcd.clone()) else {
            return Err(config::ETCD_INVALID
                .finding("the config has no etcd.external to copy", "add it")
                .at(&cluster.location));
        };
        found.add(model.faults.clone());
        let at_upgrade = |finding: Finding| {
            let message = format!(
                "once kubeadm writes the manifest again, {}",
                finding.message
            );
            Finding { message, ..finding }.with_severity(Severity::Warning)
        };
        found.add(
            files_not_mounted(&model, &etcd, self.context)
                .list
                .into_iter()
                .map(at_upgrade)
                .collect::<Vec<_>>(),
        );
        let mut goal = Goal {
            proven: etcd.clone(),
            etcd,
            overrides: model.override_lists(),
            model,
            config_map: None,
        };
        if !self.manifest_only {
            let hint =
                "if the API server is down because it cannot reach etcd, add --manifest-only";
            let explain = |finding: Finding| {
                if finding.is(&cluster::UNREACHABLE) {
                    Finding {
                        fix: hint.into(),
                        ..finding
                    }
                } else {
                    finding
                }
            };
            let api = kubernetes::connect(self.kubeconfig, self.context).await?;
            // The stored section's faults are about to be replaced.
            let config_map = api.stored_config().await.map_err(explain)?;
            let stored = kubeadm::read_cluster(&config_map.source, policy).1?;
            goal.config_map = config_map_change(api, config_map, &stored, stated, &goal.overrides)?;
        }
        Ok(goal)
    }

    async fn goal_of_voters(
        &self,
        manifest: &ApiServerPod,
        found: &mut Findings,
        report: &mut Report,
    ) -> Result<Goal, Failure> {
        let context = self.context;
        let is_plain = |etcd: &External| {
            etcd.written
                .iter()
                .all(|url| !url.value.starts_with("unix"))
        };
        let running = manifest
            .etcd
            .as_ref()
            .filter(|etcd| is_plain(etcd) && !manifest.implied_config().has_local_etcd());
        let Some((running, on_host)) = running.zip(manifest.etcd_on(&*context.host)) else {
            let message =
                "this API server uses the etcd that kubeadm runs beside it, or a Unix socket";
            return Err(general::USAGE
                .finding(message, "to give it other endpoints, add --config FILE")
                .at(&manifest.location)
                .into());
        };
        let mut stored = None;
        if !self.manifest_only {
            match ask_cluster(self.kubeconfig, context, &report.policy).await {
                Ok(answer) => stored = Some(answer),
                Err(why_not) => found.add(why_not),
            }
        }
        say_what_was_read(&sources(manifest, stored.is_some()), report);
        let urls = |etcd: &External| {
            etcd.endpoints
                .iter()
                .map(|url| url.value.clone())
                .collect::<Vec<_>>()
        };
        let section = stored
            .as_ref()
            .and_then(|stored| stored.cluster.external())
            .cloned();
        let of_section = section.as_ref().map_or_else(Vec::new, urls);
        let mut goal = Goal {
            etcd: running.clone(),
            proven: running.clone(),
            model: manifest.clone(),
            overrides: self.voters_of_overrides(manifest, &on_host).await,
            config_map: None,
        };
        let Some(Voters { members, answers }) =
            Voters::observe(manifest, &on_host, &of_section, context).await
        else {
            // The check of the endpoints as they are says why.
            report.add(Findings::skipped(
                "etcd's voters",
                "no single cluster with a quorum lists them; give new endpoints with --config FILE",
            ));
            found.add(manifest.faults.clone());
            return Ok(goal);
        };
        let plan = voters::plan(&urls(running), &of_section, &answers, &members);
        for url in &plan.kept {
            let message = format!(
                "{url} does not serve now; it is kept, since it may be a member that is down"
            );
            let finding = etcd::UNREACHABLE.finding(
                message,
                Fix::by("find the cause with", Command::own(["check"])),
            );
            found.add(
                finding
                    .at(&running.location)
                    .with_severity(Severity::Warning),
            );
        }
        let all = [&plan.working[..], &plan.kept].concat();
        goal.etcd = running.with_endpoints(&all);
        goal.proven = running.with_endpoints(&plan.working);
        let schemes = |urls: &[Endpoint]| urls.first().map(|url| url.scheme);
        if stored.is_none() && !goal.etcd.is_same_as(running) {
            report.say(
                "The ConfigMap keeps its old endpoints, and an upgrade would bring them back. \
                 Run this again once the API server is up.",
            );
        }
        if stored.is_some() && section.is_none() {
            report.add(Findings::skipped(
                CONFIG_MAP,
                "its etcd is local; kubeadm-etcd check says how to fix that",
            ));
        }
        match stored.zip(section) {
            Some((
                Stored {
                    api,
                    config_map,
                    cluster,
                    ..
                },
                section,
            )) if voters::fits_config_map(&of_section, &all)
                && schemes(&of_section) == schemes(&all) =>
            {
                goal.config_map = config_map_change(
                    api,
                    config_map,
                    &cluster,
                    &section.with_endpoints(&all),
                    &goal.overrides,
                )?;
            }
            Some(_) => report.add(Findings::skipped(
                CONFIG_MAP,
                "this node's endpoints differ from it in scheme, or are on loopback; kubeadm-etcd \
                 check shows the drift",
            )),
            None => {}
        }
        Ok(goal)
    }

    /// A list stays as it is unless its own cluster has a quorum and tells its voters.
    async fn voters_of_overrides(&self, manifest: &ApiServerPod, main: &External) -> OverrideLists {
        let mut lists = manifest.override_lists();
        for list in lists.values_mut() {
            if let Some(Voters { members, answers }) =
                Voters::observe(manifest, &main.with_endpoints(list), &[], self.context).await
            {
                let plan = voters::plan(list, &[], &answers, &members);
                *list = [plan.working, plan.kept].concat();
            }
        }
        lists
    }

    /// Checks the Pod that the new manifest will start.
    async fn check_outcome(
        &self,
        old: &ApiServerPod,
        text: &str,
        etcd: &External,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let cluster = self.config.and_then(|config| config.cluster.as_ref());
        let trial = NewManifest {
            old,
            text,
            etcd,
            cluster,
            has_new_content: false,
        }
        .try_out(self.context)
        .await?;
        report.accept(trial.found)?;
        let message = "the new settings could not be tried against etcd, so nothing is changed";
        let reached = trial.cluster.ok_or_else(|| {
            config::ETCD_INVALID
                .finding(message, rewrite::REMAKE)
                .at(&etcd.location)
        })?;
        report.accept(self.other_cluster(old, etcd, &reached).await)
    }

    /// Returns nothing if the endpoints in use and the wanted ones are shown to be one cluster.
    async fn other_cluster(
        &self,
        manifest: &ApiServerPod,
        wanted: &External,
        live: &ClusterState,
    ) -> Option<Finding> {
        let current = manifest.etcd.as_ref()?;
        let shares_address = |url: &report::Located<String>| {
            live.probes()
                .any(|new| new.outcome.is_ok() && new.endpoint.is_address_of(&url.value))
        };
        if current.written.iter().any(shares_address) {
            return None;
        }
        let old_ids = cluster_ids(manifest, self.context).await;
        let new_ids = live.cluster_ids();
        let message = match old_ids.is_empty() {
            _ if !old_ids.is_disjoint(&new_ids) => return None,
            true => "none of the endpoints in use answers, so the new ones may be another etcd \
                     cluster"
                .to_owned(),
            false => format!(
                "the new endpoints are the etcd cluster {}, and the API server uses {}",
                text::list(&new_ids),
                text::list(&old_ids)
            ),
        };
        let fix = "correct the endpoints; if the data was moved or restored there, add --allow \
                   sync-other-cluster";
        Some(
            cluster::OTHER_CLUSTER
                .finding(message, fix)
                .at(&wanted.location),
        )
    }
}

/// Returns None if the ConfigMap has these settings already.
fn config_map_change(
    api: Api,
    config_map: StoredConfig,
    stored: &ClusterConfig,
    wanted: &External,
    overrides: &OverrideLists,
) -> Result<Option<ConfigMapChange>, Finding> {
    let present = stored.location.source().text();
    let pod = ApiServerPod::generate(stored, &NodeConfig::default(), None, &[]);
    let new_text = pod.with_overrides(
        stored.with_etcd(wanted)?.as_deref().unwrap_or(present),
        overrides,
    );
    Ok((new_text != present).then(|| ConfigMapChange {
        api,
        stored: config_map,
        new_text,
    }))
}
