//! `check`, `prepare --dry-run` and `prepare`: one path that stops at different points.

use std::path::Path;

use super::download_certs::Download;
use super::prepare_requests::{Requests, absent_kubeconfigs};
use super::this_node::foreign_kubeconfigs;
use super::{Mode, api_server, apply, stored_cluster};
use crate::certs::{Ca, CaState, CertificateWriter, Leaf, PemFile, RequestFolder};
use crate::codes::{config, general};
use crate::config::kubeadm::{ClusterConfig, Config, Etcd, Join, NodeConfig, NodeRole};
use crate::config::pod::ApiServerPod;
use crate::files::{Batch, Lock};
use crate::host::{Context, Depth};
use crate::kubernetes::CertificateKey;
use crate::observe::kubernetes;
use crate::observe::node_pki::NodePki;
use crate::report::{Finding, Findings, Location, Report, Severity, Verb};
use crate::rules::drift::Planned;
use crate::rules::live_etcd::LiveRules;
use crate::rules::{node_pki, secret};
use crate::text::{self, shell};

pub struct Preparation<'a> {
    pub config: &'a Config,
    pub context: &'a Context,
    pub mode: Mode,
    /// The folder for signing requests.
    pub requests: Option<&'a Path>,
    pub kubeconfig: Option<&'a Path>,
    /// Whether the node has an API server already.
    pub is_running: bool,
    /// Takes the place of the config's.
    pub certificate_key: Option<&'a CertificateKey>,
    /// Lets a download replace files.
    pub force: bool,
}

const PKI: &str = "the Kubernetes certificates";

impl Preparation<'_> {
    pub async fn run(&self, role: NodeRole, report: &mut Report) -> Result<(), Finding> {
        match (&self.config.join, role) {
            (Some(join), NodeRole::Join) => self.join(join, report).await,
            _ => self.init(self.config.require_cluster()?, report).await,
        }
    }

    async fn init(&self, cluster: &ClusterConfig, report: &mut Report) -> Result<(), Finding> {
        let lock = self.lock(cluster, report);
        let pod = ApiServerPod::of_config(cluster, &self.config.node, self.context);
        let mut batch = Batch::default();
        let requests = self.requests(cluster).filter(|_| self.config.is_sound);
        let has_etcd_files = requests.map_or(Ok(true), |requests| requests.etcd_client(&pod, &mut batch, report))?;
        if has_etcd_files {
            let context = if batch.0.is_empty() { self.context.clone() } else { self.context.after(&batch) };
            self.check_api_server((cluster, &pod), &context, self.kubeconfig.is_none() && !self.is_running, report)
                .await;
        } else {
            report.add(Findings::skipped(
                "the API server's Pod and its etcd",
                "the client certificate is not signed yet",
            ));
        }
        self.certificates((cluster, &pod), (NodeRole::Init, &self.config.node), (batch, has_etcd_files), lock, report)
    }

    async fn join(&self, join: &Join, report: &mut Report) -> Result<(), Finding> {
        if !join.is_control_plane {
            let message = "this joins a worker, which needs no certificates from here";
            report.add(
                config::WORKER_JOIN.finding(message, "for a control-plane node, add controlPlane").at(&join.location),
            );
            return Ok(());
        }
        if self.context.depth < Depth::Live {
            report.add(self.context.depth.skips(Depth::Live, "the cluster, its Secret and its etcd"));
            return match self.mode {
                Mode::Judge => Ok(()),
                _ => Err(general::USAGE.finding(
                    "a join cannot be prepared offline: its settings come from the cluster",
                    "leave out --offline",
                )),
            };
        }
        let api = match (self.kubeconfig, &join.discovery) {
            _ if !self.config.is_sound => return Ok(()),
            (Some(path), _) => kubernetes::connect(Some(path), self.context).await?,
            (None, Some(discovery)) => kubernetes::discover(discovery, self.context).await?,
            (None, None) => {
                return Err(config::VALUE
                    .finding("the JoinConfiguration has no usable discovery", "fix it, or pass --kubeconfig")
                    .at(&join.location));
            }
        };
        let (_, cluster) = stored_cluster(&api, report).await?;
        report.add(secret::no_stable_endpoint(&cluster));
        let lock = self.lock(&cluster, report);
        let download = Download { api: &api, cluster: &cluster, context: self.context, force: self.force };
        let batch = match self.certificate_key.or(join.certificate_key.as_ref()) {
            Some(key) => download.plan(key, report).await?,
            None => {
                report.add(Findings::skipped(
                    "downloading the shared files",
                    "no certificate key is given, so they must be in place",
                ));
                Batch::default()
            }
        };
        let after = self.context.after(&batch);
        let pod = ApiServerPod::of_config(&cluster, &join.node, &after);
        self.check_api_server((&cluster, &pod), &after, false, report).await;
        report.add(secret::foreign_ca(
            &PemFile::in_pki(&*after.host, &cluster, Ca::Kubernetes.stem(), "crt"),
            &api.server,
            &api.roots,
        ));
        self.certificates((&cluster, &pod), (NodeRole::Join, &join.node), (batch, true), lock, report)
    }

    fn requests<'r>(&'r self, cluster: &'r ClusterConfig) -> Option<Requests<'r>> {
        let folder = RequestFolder::read(&*self.context.host, self.requests?);
        Some(Requests { folder, cluster, context: self.context })
    }

    fn lock(&self, cluster: &ClusterConfig, report: &mut Report) -> Option<Lock> {
        let may_look = self.context.depth >= Depth::Offline && self.config.is_sound;
        may_look
            .then(|| self.mode.lock(&self.context.host.resolve(&cluster.certificates_dir), self.context, report))
            .flatten()
    }

    async fn check_api_server(
        &self,
        (cluster, pod): Planned<'_>,
        context: &Context,
        is_new_cluster: bool,
        report: &mut Report,
    ) {
        report.add(api_server::check_pod(cluster, pod, context));
        let Some(external) = &pod.etcd else {
            let message = "etcd is local, so its certificates are made here too";
            return report.add(match cluster.etcd {
                Etcd::Local { .. } => config::LOCAL_ETCD
                    .finding(message, "for an external etcd, add etcd.external")
                    .at(&cluster.location)
                    .into(),
                _ => Findings::skipped("the etcd client files and the running etcd", "the etcd section has errors"),
            });
        };
        let (found, facts) = api_server::check_etcd(cluster, pod, context).await;
        report.measure(api_server::samples(facts.as_ref()));
        report.add(found);
        let live = facts.as_ref().and_then(|facts| facts.live.as_ref()).filter(|_| is_new_cluster);
        report.add(live.and_then(|live| LiveRules { pod, external, live }.leftover_data()));
        if self.mode != Mode::Judge && !cluster.has_local_etcd() {
            let local_only = "etcd/ca, etcd/server, etcd/peer, etcd/healthcheck-client and apiserver-etcd-client";
            report.add(Findings::skipped(local_only, "etcd is external"));
        }
    }

    /// Judges `certificatesDir` as it will be with the batch, adds what it lacks, and writes that.
    fn certificates(
        &self,
        (cluster, pod): Planned,
        (role, node): (NodeRole, &NodeConfig),
        (mut batch, has_etcd_files): (Batch, bool),
        lock: Option<Lock>,
        report: &mut Report,
    ) -> Result<(), Finding> {
        let Context { host, depth, now, .. } = self.context;
        if *depth < Depth::Offline || !self.config.is_sound {
            report.add(if *depth < Depth::Offline {
                depth.skips(Depth::Offline, PKI)
            } else {
                Findings::skipped(PKI, "the config has errors")
            });
            return Ok(());
        }
        let (stated, node, requests) = (node, node.on(&**host), self.requests(cluster));
        let folder = requests.as_ref().map(|requests| &requests.folder);
        let pki = NodePki::read(&*self.context.after(&batch).host, cluster, folder);
        let (findings, mut plan) = node_pki::examine(&pki, cluster, (role, &node, pod), self.requests, *now);
        let is_sound = !findings.iter().any(Finding::is_error);
        report.add(findings);
        let after = self.context.after(&batch);
        let is_in_the_way = self.mode != Mode::Judge || !self.is_running;
        let foreign = foreign_kubeconfigs(cluster, &*after.host).filter(|_| is_sound);
        report
            .add(foreign.map(|finding| if is_in_the_way { finding } else { finding.with_severity(Severity::Warning) }));
        let unissued = || plan.cas.iter().filter(|ca| !ca.leaves.is_empty());
        if let Some(shortfall) = node.shortfall(&self.config.location).filter(|_| unissued().next().is_some()) {
            // A check may run on another machine than the node.
            report.add(if self.mode == Mode::Judge { shortfall.with_severity(Severity::Warning) } else { shortfall });
        }
        let keyless = plan.cas.iter().find_map(|planned| match &planned.state {
            CaState::Keyless(certificate) if planned.ca == Ca::Kubernetes => Some(certificate),
            _ => None,
        });
        let has_kubeconfigs = match (keyless, &requests) {
            (None, _) => true,
            (Some(ca), Some(requests)) => requests.kubeconfigs(ca, (role, stated), &mut batch, report)?,
            (Some(_), None) => {
                let absent = absent_kubeconfigs(cluster, role, self.context);
                // A running node may do without super-admin.conf, so the rules for the folder leave it out.
                let is_untold = absent == [Leaf::SuperAdmin] && !self.is_running;
                report.add(is_untold.then(|| node_pki::kubeconfigs_missing(&absent, cluster, &cluster.location)));
                absent.is_empty()
            }
        };
        if report.failed() {
            return Ok(());
        }
        let awaits_signing =
            !has_etcd_files || !has_kubeconfigs || unissued().any(|ca| matches!(ca.state, CaState::Keyless(_)));
        plan.reused.retain(|path| !batch.holds(path));
        // A check makes them too, in memory, to find a CA that may not sign them.
        CertificateWriter { cluster, host: &**host, requests: folder, now: *now, dry_run: self.mode != Mode::Write }
            .write(&plan, &mut batch)
            .map_err(|error| Finding::from(error).at(&Location::of_file(host.resolve(&cluster.certificates_dir))))?;
        let changes = host.compare(&batch, *now)?;
        if self.mode == Mode::Judge {
            let folder = host.resolve(&cluster.certificates_dir);
            let verdict = match changes.writes().count() {
                0 => "is complete and valid".to_owned(),
                missing => format!("has no fault; prepare would write {}", text::count(missing, "file")),
            };
            report.add(
                is_sound
                    .then(|| Findings::passed(format!("{} {verdict}", folder.display())))
                    .into_iter()
                    .collect::<Findings>(),
            );
            return Ok(());
        }
        report.act(plan.reused.iter().map(|path| Verb::Reused.of(path.display())), false);
        apply(&changes, lock.as_ref(), self.context, report)?;
        if self.mode == Mode::Write && !awaits_signing {
            let file = self.config.location.file();
            let file = if file == "<stdin>" || file.starts_with("/dev/") { "FILE".to_owned() } else { shell(file) };
            let next = format!("kubeadm {} --config {file}", if role == NodeRole::Join { "join" } else { "init" });
            report.say(format!("The certificates are ready. Next: {next}"));
            report.set("next", next);
        }
        Ok(())
    }
}
