//! `check`, `prepare --dry-run` and `prepare`: one path that stops at different points.

use std::path::Path;

use host::files::{Batch, Changes, Lock};
use host::{Context, Depth};
use kubeadm_config::certs::{Ca, CaState, CertificateWriter, Part, PemFile, Plan, RequestFolder};
use kubeadm_config::kubeadm::{ClusterConfig, Config, Etcd, Join, NodeConfig, NodeRole};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::CertificateKey;
use observe::kubernetes;
use observe::node_pki::NodePki;
use report::codes::{cert, config, general, pod};
use report::{Finding, Findings, Location, Report, Severity, Verb};
use rules::drift::Planned;
use rules::live_etcd::LiveRules;
use rules::{node_pki, secret};
use text::shell;

use super::download_certs::Download;
use super::prepare_requests::Requests;
use super::this_node::foreign_kubeconfigs;
use super::{Mode, api_server, apply, stored_cluster};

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

/// How much of the work is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// All that kubeadm and the API server will need.
    Node,
    /// kubeadm's certs phase, after which a script may still bring files and start etcd. It downloads nothing.
    CertsPhase,
    Part(Part),
}

impl Extent {
    /// For the checks of the API server's Pod and its etcd, which a phase makes offline.
    fn settle(self, mut found: Findings) -> Findings {
        if self != Self::Node {
            let is_absence = |finding: &&mut Finding| finding.is(&cert::FILE_MISSING) || finding.is(&pod::FILE_MISSING);
            found.list.iter_mut().filter(is_absence).for_each(|finding| finding.severity = Severity::Warning);
            for skipped in found.skipped.iter_mut().filter(|skipped| skipped.reason == "--offline") {
                skipped.reason = "this phase does not ask etcd; prepare and check do".to_owned();
            }
        }
        found
    }
}

const PKI: &str = "the Kubernetes certificates";

pub fn worker_join(join: &Join) -> Finding {
    let message = "this joins a worker, which needs no certificates from here";
    let fix = "for a control-plane node, add controlPlane, or without a config --control-plane";
    config::WORKER_JOIN.finding(message, fix).at(&join.location)
}

impl<'a> Preparation<'a> {
    /// For this node, with no option.
    pub fn new(config: &'a Config, context: &'a Context, mode: Mode) -> Self {
        let is_running = ApiServerPod::on_node(&*context.host)
            .and_then(Result::ok)
            .zip(config.cluster.as_ref())
            .is_some_and(|(own, cluster)| own.may_belong_to(cluster));
        Self {
            config,
            context,
            mode,
            requests: None,
            kubeconfig: None,
            is_running,
            certificate_key: None,
            force: false,
        }
    }

    pub async fn run(&self, role: NodeRole, report: &mut Report) -> Result<(), Finding> {
        self.run_for(Extent::Node, role, report).await
    }

    pub async fn run_for(&self, extent: Extent, role: NodeRole, report: &mut Report) -> Result<(), Finding> {
        match (&self.config.join, role, extent) {
            (Some(join), NodeRole::Join, _) => self.join(join, extent, report).await,
            (_, _, Extent::Part(part)) => self.part(part, self.config.require_cluster()?, report),
            _ => self.init(self.config.require_cluster()?, extent, report).await,
        }
    }

    async fn init(&self, cluster: &ClusterConfig, extent: Extent, report: &mut Report) -> Result<(), Finding> {
        let lock = self.lock(cluster, report);
        let pod = ApiServerPod::of_config(cluster, &self.config.node, self.context);
        let mut batch = Batch::default();
        let requests = self.requests(cluster).filter(|_| self.config.is_sound);
        let has_etcd_files = requests.map_or(Ok(true), |requests| requests.etcd_client(&pod, &mut batch, report))?;
        if has_etcd_files {
            let context = if batch.0.is_empty() { self.context.clone() } else { self.context.after(&batch) };
            let is_new_cluster = self.kubeconfig.is_none() && !self.is_running;
            self.check_api_server((cluster, &pod), &context, extent, is_new_cluster, report).await;
        } else {
            report.add(Findings::skipped(
                "the API server's Pod and its etcd",
                "the client certificate is not signed yet",
            ));
        }
        self.certificates(
            (cluster, &pod),
            (NodeRole::Init, &self.config.node, extent),
            (batch, has_etcd_files),
            lock,
            report,
        )
    }

    async fn join(&self, join: &Join, extent: Extent, report: &mut Report) -> Result<(), Finding> {
        if !join.is_control_plane {
            report.add(worker_join(join));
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
            (None, None) => return Err(join.lacks_discovery()),
        };
        let (_, cluster) = stored_cluster(&api, report).await?;
        report.add(secret::no_stable_endpoint(&cluster));
        let lock = self.lock(&cluster, report);
        let download = Download { api: &api, cluster: &cluster, context: self.context, force: self.force };
        let batch = match self.certificate_key.or(join.certificate_key.as_ref()) {
            _ if extent != Extent::Node => Batch::default(),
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
        self.check_api_server((&cluster, &pod), &after, extent, false, report).await;
        report.add(secret::foreign_ca(
            &PemFile::in_pki(&*after.host, &cluster, Ca::Kubernetes.stem(), "crt"),
            &api.server,
            &api.roots,
        ));
        self.certificates((&cluster, &pod), (NodeRole::Join, &join.node, extent), (batch, true), lock, report)
    }

    fn requests<'r>(&'r self, cluster: &'r ClusterConfig) -> Option<Requests<'r>> {
        let folder = RequestFolder::read(&*self.context.host, self.requests?);
        Some(Requests { folder, cluster, context: self.context })
    }

    pub(super) fn lock(&self, cluster: &ClusterConfig, report: &mut Report) -> Option<Lock> {
        let may_look = self.context.depth >= Depth::Offline && self.config.is_sound;
        may_look
            .then(|| self.mode.lock(&self.context.host.resolve(&cluster.certificates_dir), self.context, report))
            .flatten()
    }

    async fn check_api_server(
        &self,
        (cluster, pod): Planned<'_>,
        context: &Context,
        extent: Extent,
        is_new_cluster: bool,
        report: &mut Report,
    ) {
        let depth = if extent == Extent::Node { context.depth } else { Depth::Offline };
        let context = &Context { depth, ..context.clone() };
        report.add(extent.settle(api_server::check_pod(cluster, pod, context)));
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
        report.add(extent.settle(found));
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
        (role, node, extent): (NodeRole, &NodeConfig, Extent),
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
        let pki = self.as_seen_by(extent, NodePki::read(&*self.context.after(&batch).host, cluster, folder));
        let (mut findings, mut plan) = node_pki::examine(&pki, cluster, (role, &node, pod), self.requests, *now);
        // kubeadm is done making the kubeconfigs of a node that runs.
        findings.retain(|finding| !self.is_running || !finding.is(&cert::KUBECONFIG_MISSING));
        let is_sound = !findings.iter().any(Finding::is_error);
        report.add(findings);
        let after = self.context.after(&batch);
        let is_in_the_way = extent == Extent::Node && (self.mode != Mode::Judge || !self.is_running);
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
        let absent = pki.absent_kubeconfigs(role, cluster);
        let has_kubeconfigs = match (keyless, &requests) {
            (Some(ca), Some(requests)) => requests.kubeconfigs(ca, (&absent, stated), &mut batch, report)?,
            _ => keyless.is_none() || absent.is_empty(),
        };
        if report.failed() {
            return Ok(());
        }
        let awaits_signing =
            !has_etcd_files || !has_kubeconfigs || unissued().any(|ca| matches!(ca.state, CaState::Keyless(_)));
        plan.reused.retain(|path| !batch.holds(path));
        // A check makes them too, in memory, to find a CA that may not sign them.
        let changes = self.make(cluster, &plan, folder, batch)?;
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
        self.write(&plan, &changes, lock, report)?;
        if self.mode == Mode::Write && extent == Extent::Node && !awaits_signing {
            let next = self.next_command(role);
            report.say(format!("The certificates are ready. Next: {next}"));
            report.set("next", next);
        }
        Ok(())
    }

    /// A script may make kubelet.conf before the last of its certificates. Only an API server then shows a cluster.
    pub(super) fn as_seen_by(&self, extent: Extent, pki: NodePki) -> NodePki {
        NodePki { sign_of_cluster: pki.sign_of_cluster.filter(|_| extent == Extent::Node || self.is_running), ..pki }
    }

    /// Adds what the plan lacks to the batch, in memory.
    pub(super) fn make(
        &self,
        cluster: &ClusterConfig,
        plan: &Plan,
        requests: Option<&RequestFolder>,
        mut batch: Batch,
    ) -> Result<Changes, Finding> {
        let Context { host, now, .. } = self.context;
        CertificateWriter { cluster, host: &**host, requests, now: *now, dry_run: self.mode != Mode::Write }
            .write(plan, &mut batch)
            .map_err(|error| Finding::from(error).at(&Location::of_file(host.resolve(&cluster.certificates_dir))))?;
        Ok(host.compare(&batch, *now)?)
    }

    pub(super) fn write(
        &self,
        plan: &Plan,
        changes: &Changes,
        lock: Option<Lock>,
        report: &mut Report,
    ) -> Result<(), Finding> {
        report.act(plan.reused.iter().map(|path| Verb::Reused.of(path.display())), false);
        apply(changes, lock.as_ref(), self.context, report)
    }

    fn next_command(&self, role: NodeRole) -> String {
        let (verb, file) = (if role == NodeRole::Join { "join" } else { "init" }, self.config.location.file());
        match file {
            // The arguments hold a token and a key.
            _ if !self.config.is_file => format!("kubeadm {verb} ARGUMENTS"),
            _ if file == "<stdin>" || file.starts_with("/dev/") => format!("kubeadm {verb} --config FILE"),
            _ => format!("kubeadm {verb} --config {}", shell(file)),
        }
    }
}
