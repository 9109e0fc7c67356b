//! The steps that carry a change to the folder's API servers, one at a time, and then to the cluster's ConfigMap.

use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;

use crate::codes::change;
use crate::engine::{ApiServer, ClientSettings, Gate, Run, Runbook, Situation, Step, Turn, Undo, first_of};
use crate::etcd::Credentials;
use crate::net::Endpoint;
use crate::observe::{ClusterState, Target};
use crate::report::{Finding, Verb, progress};
use crate::runtime::Task;
use crate::site::{FileSet, Journal, KeyPolicy, Site, SiteCa};
use crate::text::{self, shell};

const POLL: Duration = Duration::from_secs(1);

/// What of the folder's `control-plane/` an API server gets. The rest of its settings stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carry {
    Endpoints,
    /// The CAs besides those that it has, and a client certificate as new as the folder's.
    Files,
    EndpointsAndFiles,
    /// The same files, and no other CA.
    OnlyOurCa,
}

impl Carry {
    /// Those that are not ready go first, so that the last working one is not risked for nothing.
    pub fn to_api_servers(self, situation: &Situation) -> Runbook {
        let mut nodes: Vec<_> = situation.api_servers.iter().filter(|_| situation.changes_api_servers).collect();
        nodes.sort_by_key(|node| node.is_ready);
        let running: Vec<_> = nodes.iter().rev().filter(|node| node.pod.is_some()).collect();
        let updates = Runbook::stage(nodes.iter().map(|node| UpdateApiServer { carry: self, host: node.host.clone() }));
        let runbook = updates
            .then(Runbook::stage(running.first().map(|node| StoreConfig { carry: self, host: node.host.clone() })));
        if running.len() == 1 {
            runbook.caution("The Kubernetes API pauses while its only server restarts.")
        } else {
            runbook
        }
    }

    fn moves_endpoints(self) -> bool {
        matches!(self, Self::Endpoints | Self::EndpointsAndFiles)
    }

    fn endpoints(self, node: &ApiServer, site: &Site) -> Vec<Endpoint> {
        let (present, members) = (&node.settings.endpoints, site.client_endpoints());
        let is_direct = present.iter().any(|url| members.iter().any(|member| member.authority() == url.authority()));
        match members.first().filter(|_| self.moves_endpoints() && node.pod.is_some()) {
            Some(_) if is_direct => members,
            // It calls through something else, such as a load balancer.
            Some(member) => present.iter().map(|url| url.with_scheme(member.scheme)).collect(),
            None => present.clone(),
        }
    }

    /// The settings that a node is to have. Its client certificate keeps its subject, which etcd's auth takes for the user.
    fn wanted(self, node: &ApiServer, site: &Site, now: Timestamp) -> Result<ClientSettings, Finding> {
        let (mut wanted, ours) =
            (ClientSettings { endpoints: self.endpoints(node, site), ..node.settings.clone() }, &site.control_plane);
        if self == Self::Endpoints {
            return Ok(wanted);
        }
        wanted.trusted.retain(|ca| self != Self::OnlyOurCa || ours.trusted.contains(ca));
        wanted.trusted.extend(ours.trusted.iter().filter(|ca| !node.settings.trusted.contains(ca)).cloned());
        let Some(model) = &ours.client else { return Ok(wanted) };
        let issuer = site.issuer_of(crate::config::member::Side::Client, Some(model), now)?;
        wanted.client = match &node.settings.client {
            Some(own) if own.leaf.subject != model.leaf.subject || own.leaf.sans != model.leaf.sans => {
                let keys = if issuer.ca.signed(own) { KeyPolicy::Keep } else { KeyPolicy::Replace };
                let is_as_new = keys == KeyPolicy::Keep && own.leaf.not_before >= model.leaf.not_before;
                Some(if is_as_new { own.clone() } else { issuer.reissue_client(own, keys)? })
            }
            _ => Some(model.clone()),
        };
        Ok(wanted)
    }

    fn has_reached(self, node: &ApiServer, site: &Site, now: Timestamp) -> bool {
        let runs = node.pod.is_none() || (node.is_current && node.is_ready);
        runs && self.wanted(node, site, now).is_ok_and(|wanted| wanted == node.settings)
    }
}

/// The API servers that a cluster with only https and only this CA would cut off.
pub fn lagging_api_servers(Situation { site, api_servers, .. }: &Situation, ca: Option<&SiteCa>) -> Vec<Finding> {
    api_servers
        .iter()
        .filter(|node| node.pod.is_some())
        .filter_map(|node| node.lacks_for(ca?, &site.client_endpoints()))
        .collect()
}

fn look(run: &Run, host: &str) -> Result<ApiServer, Finding> {
    let looked = run.with.control_planes.look(&[host.to_owned()], run.site.options.layout.certificates_dir().as_path());
    looked.into_iter().next().unwrap_or_else(|| Err(lost(host, "cannot be looked at")))
}

fn lost(host: &str, predicate: &str) -> Finding {
    let fix = format!("run kubeadm-etcd check --ssh {}, fix the cause, and run the same command again", shell(host));
    change::API_SERVER_LOST.finding(format!("the API server on {host} {predicate}"), fix)
}

struct UpdateApiServer {
    carry: Carry,
    host: String,
}

impl fmt::Display for UpdateApiServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let what = match self.carry {
            Carry::Endpoints => "the members' endpoints",
            Carry::Files => "the CA and a new client certificate",
            Carry::EndpointsAndFiles => "the CA, a client certificate and the https endpoints",
            Carry::OnlyOurCa => "only the new CA",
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
        true
    }

    /// An API server cannot start without a quorum.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        first_of([if gate.state.contact().is_some() { Vec::new() } else { gate.voters_are_healthy() }])
    }

    fn edit(&self, site: &Site, _journal: &Journal, _now: Timestamp) -> Result<Site, Finding> {
        Ok(site.clone())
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
        let tried =
            run.with.cluster.observe(wanted.endpoints.iter().map(|url| Target::at(url, &credentials)).collect());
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

/// An upgrade writes each manifest anew from the ConfigMap, and a join takes its files from the Secret.
struct StoreConfig {
    carry: Carry,
    /// Whose `admin.conf` is used.
    host: String,
}

impl fmt::Display for StoreConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.carry.moves_endpoints() {
            "Kubernetes: update the kubeadm-config ConfigMap"
        } else {
            "Kubernetes: look for a stale kubeadm-certs Secret"
        })
    }
}

impl Step for StoreConfig {
    fn kind(&self) -> &'static str {
        "kubeadm-config"
    }

    fn members(&self) -> Vec<String> {
        Vec::new()
    }

    /// A change that has taken any step has a snapshot.
    fn is_done(&self, situation: &Situation) -> bool {
        situation.journal.snapshot.is_none()
    }

    fn follows_up(&self) -> bool {
        true
    }

    fn precondition(&self, _gate: &Gate) -> Vec<Finding> {
        Vec::new()
    }

    fn edit(&self, site: &Site, _journal: &Journal, _now: Timestamp) -> Result<Site, Finding> {
        Ok(site.clone())
    }

    fn act(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        let (node, clock) = (look(run, &self.host)?, run.with.clock);
        // A load balancer takes a while to notice an API server that is back.
        let deadline = clock.elapsed() + run.with.wait;
        let (action, has_secret) = loop {
            match run.with.control_planes.store(&node, self.carry.moves_endpoints().then_some(&node.settings)) {
                Err(failure) if failure.is(&crate::codes::cluster::UNREACHABLE) && clock.elapsed() < deadline => {
                    clock.sleep(POLL)
                }
                other => break other?,
            }
        };
        run.summary.actions.extend(action);
        if has_secret && self.carry != Carry::Endpoints {
            let fix = format!("before the next join, run kubeadm-etcd upload-certs --ssh {}", shell(&self.host));
            run.summary.found.add(
                change::SECRET_STALE
                    .finding("the kubeadm-certs Secret holds the etcd files from before this change", fix),
            );
        }
        Ok(Vec::new())
    }

    fn unproven(&self, _run: &Run, _state: &ClusterState) -> Vec<String> {
        Vec::new()
    }
}
