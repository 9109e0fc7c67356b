//! `check`, `prepare --dry-run` and `prepare`: one path that stops at different points.

use std::path::Path;

use super::download::Download;
use super::issue::Maker;
use super::running::Running;
use super::{Goal, apply, etcd, stored_cluster};
use crate::checks::disk::Disk;
use crate::checks::node_pki::{Examiner, Signer};
use crate::checks::secret::no_stable_endpoint;
use crate::cluster;
use crate::codes::config;
use crate::context::{Context, Depth};
use crate::files::{Batch, Lock};
use crate::kubeadm::{CertificateKey, Cluster, Config, Etcd, Join, Manifest, Node, Role};
use crate::report::{Finding, Report, Severity, Verb};
use crate::words::shell;

pub struct Preparation<'a> {
    pub config: &'a Config,
    pub context: &'a Context,
    pub goal: Goal,
    /// The folder for signing requests.
    pub requests: Option<&'a Path>,
    pub kubeconfig: Option<&'a Path>,
    pub manifest: Option<&'a Manifest>,
    /// Takes the place of the config's.
    pub certificate_key: Option<&'a CertificateKey>,
    /// Lets a download replace files.
    pub force: bool,
}

const PKI: &str = "the Kubernetes certificates";

impl Preparation<'_> {
    pub async fn run(&self, role: Role, report: &mut Report) -> Result<(), Finding> {
        match (&self.config.join, role) {
            (Some(join), Role::Join) => self.join(join, report).await,
            _ => self.init(self.config.require_cluster()?, report).await,
        }
    }

    async fn init(&self, cluster: &Cluster, report: &mut Report) -> Result<(), Finding> {
        let lock = self.lock(cluster, report);
        let running = Running::observe(self, cluster, report);
        let is_new = self.kubeconfig.is_none() && running.manifest.is_none();
        self.check_etcd(cluster, &Batch::default(), is_new, report).await;
        let planned = self.certificates(cluster, &self.config.node, Role::Init, Batch::default(), report)?;
        if self.goal == Goal::Judge {
            running.check(cluster, report).await;
        }
        self.finish(planned, lock.as_ref(), "init", report)
    }

    async fn join(&self, join: &Join, report: &mut Report) -> Result<(), Finding> {
        if !join.is_control_plane {
            let message = "this joins a worker, which needs no certificates from here";
            report.add(
                config::WORKER_JOIN.finding(message, "for a control-plane node, add controlPlane").at(&join.location),
            );
            return Ok(());
        }
        if !self.context.allows(Depth::Live, "the cluster, its Secret and its etcd", report) {
            return match self.goal {
                Goal::Judge => Ok(()),
                _ => Err(crate::codes::general::USAGE.finding(
                    "a join cannot be prepared offline: its settings come from the cluster",
                    "leave out --offline",
                )),
            };
        }
        let api = match (self.kubeconfig, &join.discovery) {
            _ if !self.config.is_sound => return Ok(()),
            (Some(path), _) => cluster::connect(Some(path), self.context).await?,
            (None, Some(discovery)) => cluster::discover(discovery, self.context).await?,
            (None, None) => {
                return Err(config::VALUE
                    .finding("the JoinConfiguration has no usable discovery", "mend it, or pass --kubeconfig")
                    .at(&join.location));
            }
        };
        let (_, cluster) = stored_cluster(&api, report).await?;
        report.add_all(no_stable_endpoint(&cluster));
        let lock = self.lock(&cluster, report);
        let mut batch = Batch::default();
        match self.certificate_key.or(join.certificate_key.as_ref()) {
            Some(key) => {
                Download { api: &api, cluster: &cluster, context: self.context, force: self.force }
                    .plan(key, &mut batch, report)
                    .await?
            }
            None => {
                report.skip("downloading the shared files", "no certificate key is given, so they must be in place")
            }
        }
        self.check_etcd(&cluster, &batch, false, report).await;
        report.add_all(super::upload::foreign_ca(&api, &cluster, Disk::after(&self.context.root, &batch)));
        let planned = self.certificates(&cluster, &join.node, Role::Join, batch, report)?;
        self.finish(planned, lock.as_ref(), "join", report)
    }

    fn lock(&self, cluster: &Cluster, report: &mut Report) -> Option<Lock> {
        let may_look = self.context.depth >= Depth::Offline && self.config.is_sound;
        may_look.then(|| self.goal.lock(&self.context.root.resolve(&cluster.certificates_dir), report)).flatten()
    }

    async fn check_etcd(&self, cluster: &Cluster, planned: &Batch, is_new_cluster: bool, report: &mut Report) {
        match (&cluster.etcd, cluster.effective_external()) {
            (_, Some(external)) => {
                let live =
                    etcd::check(cluster, &external, Disk::after(&self.context.root, planned), self.context, report)
                        .await;
                report.add_all(live.filter(|_| is_new_cluster).and_then(|live| live.leftover_data()));
                if self.goal != Goal::Judge {
                    report.skip(
                        "etcd/ca, etcd/server, etcd/peer, etcd/healthcheck-client and apiserver-etcd-client",
                        "etcd is external",
                    );
                }
            }
            (Etcd::Local { .. }, _) => {
                let message = "etcd is local, so its certificates are made here too";
                report.add(
                    config::LOCAL_ETCD
                        .finding(message, "for an external etcd, add etcd.external")
                        .at(&cluster.location),
                );
            }
            _ => report.skip("the etcd client files and the running etcd", "the etcd section has errors"),
        }
    }

    /// Judges `certificatesDir`, and adds what it lacks to the batch. None if there is nothing to go on with.
    fn certificates(
        &self,
        cluster: &Cluster,
        node: &Node,
        role: Role,
        mut batch: Batch,
        report: &mut Report,
    ) -> Result<Option<Planned>, Finding> {
        if !self.context.allows(Depth::Offline, PKI, report) {
            return Ok(None);
        }
        if !self.config.is_sound {
            report.skip(PKI, "the config has errors");
            return Ok(None);
        }
        let (root, now) = (&self.context.root, self.context.now);
        let node = node.observe();
        let mut examiner = Examiner::new(cluster, Disk::after(root, &batch), role, now);
        examiner.examine_all(&node, self.requests);
        let Examiner { findings, plan, .. } = examiner;
        let is_sound = !findings.iter().any(Finding::is_error);
        report.add_all(findings);
        if let Some(shortfall) = node
            .shortfall(&self.config.location)
            .filter(|_| plan.families.iter().any(|family| !family.leaves.is_empty()))
        {
            // A check may run on another machine than the node.
            report.add(if self.goal == Goal::Judge { shortfall.with_severity(Severity::Warning) } else { shortfall });
        }
        if report.failed() {
            return Ok(None);
        }
        let reused = plan.reused.iter().filter(|path| batch.content_of(path).is_none()).cloned().collect();
        // A check makes them too, in memory, to find a CA that may not sign them.
        Maker { cluster, root, requests: self.requests, now, dry_run: self.goal != Goal::Write }
            .make(&plan, &mut batch)?;
        let awaits_signing =
            plan.families.iter().any(|family| matches!(family.signer, Signer::Keyless(_)) && !family.leaves.is_empty());
        if self.goal == Goal::Judge && is_sound {
            let missing = batch.effects().filter(|(_, effect)| *effect != crate::files::Effect::Keep).count();
            let folder = root.resolve(&cluster.certificates_dir);
            report.pass(match missing {
                0 => format!("{} is complete and valid", folder.display()),
                _ => format!(
                    "{} has no fault; prepare would write {}",
                    folder.display(),
                    crate::words::count(missing, "file")
                ),
            });
        }
        Ok(Some(Planned { batch, reused, awaits_signing }))
    }

    fn finish(
        &self,
        planned: Option<Planned>,
        lock: Option<&Lock>,
        subcommand: &str,
        report: &mut Report,
    ) -> Result<(), Finding> {
        let Some(planned) = planned.filter(|_| self.goal != Goal::Judge) else { return Ok(()) };
        planned.reused.iter().for_each(|path| report.act(Verb::Reused, path.display()));
        apply(&planned.batch, lock, report)?;
        if self.goal == Goal::Write && !planned.awaits_signing {
            let file = self.config.location.file();
            let file = if file == "<stdin>" || file.starts_with("/dev/") { "FILE".to_owned() } else { shell(file) };
            let next = format!("kubeadm {subcommand} --config {file}");
            report.say(format!("The certificates are ready. Next: {next}"));
            report.set("next", next);
        }
        Ok(())
    }
}

struct Planned {
    batch: Batch,
    reused: Vec<std::path::PathBuf>,
    awaits_signing: bool,
}
