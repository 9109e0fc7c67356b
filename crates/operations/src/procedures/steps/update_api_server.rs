//! The step that gives one API server new etcd settings, and its rollback.

use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use etcd_client::Credentials;
use observe::{ClusterState, Target};
use report::codes::{change, cluster};
use report::{Finding, Verb, progress};
use text::shell;

use super::Carry;
use crate::engine::{ApiServer, ClientSettings, Gate, Run, Situation, Step, Turn, Undo, first_of};
use crate::runtime::Task;
use crate::site::{FileSet, Journal, Site};

pub(super) const POLL: Duration = Duration::from_secs(1);

pub(super) fn look(run: &Run, host: &str) -> Result<ApiServer, Finding> {
    let looked = run.with.control_planes.look(&[host.to_owned()], run.site.options.layout.certificates_dir().as_path());
    looked.into_iter().next().unwrap_or_else(|| Err(lost(host, "cannot be looked at")))
}

/// By the first of the folder's control planes that leads to an API server. A load balancer takes a while to notice
/// one that is back.
pub(super) fn through_api<T>(run: &Run, call: impl Fn(&str) -> Result<T, Finding>) -> Result<T, Finding> {
    let (clock, mut failure) = (run.with.clock, None);
    let deadline = clock.elapsed() + run.with.wait;
    for (host, turn) in run.site.control_planes.iter().cycle().zip(1..) {
        match call(host) {
            Err(error) if error.is(&cluster::UNREACHABLE) => failure = Some(error),
            other => return other,
        }
        if turn >= run.site.control_planes.len() && clock.elapsed() > deadline {
            break;
        }
        clock.sleep(POLL);
    }
    Err(failure
        .unwrap_or_else(|| change::HOST_UNFIT.finding("the folder lists no control plane", "pass --control-plane")))
}

fn lost(host: &str, predicate: &str) -> Finding {
    let fix = format!("run kubeadm-etcd check --ssh {}, fix the cause, and run the same command again", shell(host));
    change::API_SERVER_LOST.finding(format!("the API server on {host} {predicate}"), fix)
}

pub(super) struct UpdateApiServer {
    pub carry: Carry,
    pub host: String,
    /// As the plan found it.
    pub before: ApiServer,
}

impl fmt::Display for UpdateApiServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.carry {
            Carry::Endpoints => "the members' endpoints",
            Carry::Files => "the CA and a new client certificate",
            Carry::EndpointsAndFiles => "the CA, a client certificate and the https endpoints",
            Carry::OnlyOurCa => "only the new CA",
            Carry::OffStacked => "the external members' endpoints",
            Carry::OntoStacked => "the endpoints that it had",
        };
        write!(f, "control plane {}: give it {what}", self.host)
    }
}

impl Step for UpdateApiServer {
    fn kind(&self) -> &'static str {
        "api-server"
    }

    fn members(&self) -> Vec<String> {
        vec![self.host.clone()]
    }

    fn is_done(&self, Situation { site, api_servers, now, .. }: &Situation) -> bool {
        api_servers.iter().any(|node| node.host == self.host && self.carry.has_reached(node, site, *now))
    }

    fn follows_up(&self) -> bool {
        !matches!(self.carry, Carry::OffStacked | Carry::OntoStacked)
    }

    /// An API server cannot start without a quorum.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        first_of([if gate.state.contact().is_some() { Vec::new() } else { gate.voters_are_healthy() }])
    }

    /// The folder stays as it is. A certificate that cannot be had shows before any step is taken.
    fn edit(&self, site: &Site, _journal: &Journal, now: Timestamp) -> Result<Site, Finding> {
        self.carry.wanted(&self.before, site, now).map(|_| site.clone())
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let (node, now) = (look(run, &self.host)?, run.with.clock.now());
        if self.carry.has_reached(&node, &run.site, now) {
            return Ok(Vec::new());
        }
        let wanted = self.carry.wanted(&node, &run.site, now)?;
        self.try_settings(&wanted, run, turn.state)?;
        let files = node.files_for(&wanted, &*run.with.control_planes.host(&self.host)?)?;
        if !run.with.host.exists(&self.backup(run, Path::new("/"))) {
            run.save(node.files.iter().map(|(path, text)| (self.backup(run, path), text.clone())).collect())?;
        }
        progress::step(format!("  installing the etcd settings on {}", self.host));
        run.may_have_installed.set(true);
        run.with.control_planes.install(&node, &files)?;
        let verb = |path| if node.files.contains_key(path) { Verb::Replaced } else { Verb::Created };
        run.summary.actions.extend(files.keys().map(|path| verb(path).of(format!("{}:{}", self.host, path.display()))));
        match node.pod.is_none() || self.wait_until_ready(run)? {
            true => Ok(Vec::new()),
            false => Err(lost(&self.host, "did not get ready with its new etcd settings within --wait")),
        }
    }

    fn unproven(&self, run: &Run, _state: &ClusterState) -> Vec<String> {
        let has_reached =
            look(run, &self.host).is_ok_and(|node| self.carry.has_reached(&node, &run.site, run.with.clock.now()));
        if has_reached { Vec::new() } else { self.members() }
    }

    fn undo(&self, run: &mut Run) -> Result<Undo, Finding> {
        let untouched = Ok(Undo::Done(format!("nothing on {} was changed", self.host)));
        if !run.may_have_installed.get() {
            return untouched;
        }
        let (node, mut previous) = (look(run, &self.host)?, FileSet::new());
        for path in node.files.keys() {
            previous.extend(
                run.with
                    .host
                    .text_if_present(&self.backup(run, path))?
                    .map(|copy| (path.clone(), copy.text().to_owned())),
            );
        }
        if previous.iter().all(|(path, text)| node.files.get(path) == Some(text)) {
            return untouched;
        }
        progress::step(format!("  putting back the previous files on {}", self.host));
        run.with.control_planes.install(&node, &previous)?;
        Ok(match node.pod.is_none() || self.wait_until_ready(run)? {
            true => Undo::Done("it has its previous files again, and is ready".to_owned()),
            false => Undo::Partial("it has its previous files again, and IS STILL DOWN".to_owned()),
        })
    }
}

impl UpdateApiServer {
    /// Calls etcd as the API server will, which also shows that it is an API server of this cluster.
    fn try_settings(&self, wanted: &ClientSettings, run: &Run, state: &ClusterState) -> Result<(), Finding> {
        let credentials =
            Rc::new(Credentials { roots: Some(wanted.trusted.clone()), identity: wanted.client.clone(), login: None });
        // The node's loopback is not this machine's.
        let urls = wanted.endpoints.iter().filter(|url| !url.host.is_loopback());
        let tried = run.with.cluster.observe(urls.map(|url| Target::at(url, &credentials)).collect());
        let ours = state.contact().and_then(|contact| contact.cluster_id());
        if tried.members.is_empty()
            || tried
                .members
                .iter()
                .any(|member| member.answer().is_some() && member.cluster_id().is_none_or(|id| Some(id) == ours))
        {
            return Ok(());
        }
        let causes = tried.members.iter().map(|member| match member.fault() {
            Some(fault) => format!("{}: {fault}", member.name),
            None => format!("{} is another cluster", member.name),
        });
        Err(lost(
            &self.host,
            &format!("would not reach this cluster with its new settings, as tried from here ({})", text::list(causes)),
        ))
    }

    fn wait_until_ready(&self, run: &Run) -> Result<bool, Finding> {
        progress::step(format!("  waiting for the API server on {} to restart and get ready", self.host));
        let (clock, _waiting) = (run.with.clock, progress::waiting("  waiting"));
        let deadline = clock.elapsed() + run.with.wait;
        while clock.elapsed() < deadline {
            clock.sleep(POLL);
            if look(run, &self.host).map(|node| node.is_current && node.is_ready)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn backup(&self, run: &Run, on_host: &Path) -> PathBuf {
        let inside = on_host.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
        run.backup_of("api-server").components().chain(inside).collect()
    }
}
