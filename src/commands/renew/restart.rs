//! `renew --restart`: puts a node's new certificates into use, or the old ones back.
//!
//! The API server and etcd read their certificates again by themselves. The kubelet, the controller manager and
//! the scheduler read their kubeconfigs only at their start.

use std::collections::BTreeSet;
use std::time::Duration;

use host::Context;
use host::files::{Batch, FileMode};
use jiff::{SignedDuration, Timestamp};
use kubeadm_config::certs::{API_SERVER, Home, KUBELET};
use observe::api_server_access::ApiServerAccess;
use observe::components::ComponentState;
use observe::node_certificates::NodeCertificate;
use operations::components::Components;
use report::codes::control_plane::RESTART_FAILED;
use report::{Failure, Finding, Findings, Fix, Report, progress};
use rules::certificates::EXPIRY_NOTICE;

use crate::commands::Mode;
use crate::commands::this_node::ThisNode;

pub(super) struct Restart<'a> {
    pub node: &'a ThisNode,
    pub context: &'a Context,
    /// These are the certificates that the call names, as they were before it.
    pub held: &'a [NodeCertificate],
    pub renewed: &'a [&'a NodeCertificate],
    pub notice: Option<SignedDuration>,
    pub wait: Duration,
}

pub(super) struct Plan {
    /// They are in the order of their restarts.
    components: Vec<&'static str>,
    was_ready: bool,
}

impl Restart<'_> {
    /// Looks at the node before anything is written.
    pub async fn plan(&self, batch: &Batch) -> Result<Plan, Finding> {
        let components = self.components();
        let was_ready = components.require_reach().await?;
        let mut needed = BTreeSet::new();
        for held in self.held {
            let Some(component) = held
                .leaf
                .component()
                .filter(|_| held.leaf.home() == Home::Kubeconfig)
            else {
                continue;
            };
            // An earlier renewal may have ended without its restarts.
            let state = ComponentState::observe(component, held, &*self.context.host)?;
            let is_outdated = matches!(state, Some(ComponentState::RunsWithOldKubeconfig));
            if batch.holds(&held.certificate.path) || is_outdated {
                needed.insert(component);
            }
        }
        // The kubelet waits up to five minutes before it starts a failing Pod again.
        if (!was_ready && !self.renewed.is_empty())
            || self.outlives_loopback_certificate(batch).await
        {
            needed.insert(API_SERVER);
        }
        let mut installed = Vec::new();
        for component in needed {
            if components.is_installed(component)? {
                installed.push(component);
            }
        }
        // The kubelet starts the others, and they need the API server.
        installed.sort_by_key(|name| (*name != KUBELET, *name != API_SERVER));
        Ok(Plan {
            components: installed,
            was_ready,
        })
    }

    /// The API server makes one certificate for itself at its start, and only a restart renews that.
    async fn outlives_loopback_certificate(&self, batch: &Batch) -> bool {
        let ThisNode { cluster, pod, .. } = self.node;
        let access = ApiServerAccess::of(pod, cluster, &*self.context.host);
        let Some(loopback) = access.loopback_certificate(self.context.timeout).await else {
            return false;
        };
        let after = self.context.after(batch);
        let new_end = |old: &&NodeCertificate| {
            let new = NodeCertificate::find(old.leaf, cluster, pod, &*after.host).ok()??;
            Some(new.leaf_certificate()?.not_after)
        };
        let is_due = loopback.not_after.duration_since(self.context.now)
            <= self.notice.unwrap_or(EXPIRY_NOTICE);
        is_due
            || self
                .renewed
                .iter()
                .filter_map(new_end)
                .any(|end| end > loopback.not_after)
    }

    pub async fn run(&self, plan: Plan, mode: Mode, report: &mut Report) -> Result<(), Failure> {
        report.set("restart", &plan.components);
        if mode != Mode::Write {
            report.say_all(
                plan.components
                    .iter()
                    .map(|name| format!("would restart {name}")),
            );
            return Ok(());
        }
        if plan.components.is_empty() && self.renewed.is_empty() {
            return Ok(());
        }
        let mut restarted = Vec::new();
        let outcome = self.put_into_use(&plan, &mut restarted).await;
        report.set("restarted", &restarted);
        match outcome {
            Ok(()) => {
                report.set("restart", [""; 0]);
                report.say_all(restarted.iter().map(|name| format!("restarted {name}")));
                report.add(Findings::passed(
                    "the new certificates are in use, and the API server is ready",
                ));
                Ok(())
            }
            Err(cause) => {
                let state = self.roll_back(&plan, &restarted).await;
                let fix = Fix::by(
                    "fix what this names, and renew again",
                    self.node.pod.command(&["check"]),
                );
                Err(RESTART_FAILED
                    .finding(format!("{cause}; {state}"), fix)
                    .at(&self.node.pod.location)
                    .into())
            }
        }
    }

    async fn put_into_use(
        &self,
        plan: &Plan,
        restarted: &mut Vec<&'static str>,
    ) -> Result<(), String> {
        let components = self.components();
        for &component in &plan.components {
            restarted.push(component);
            components.restart(component).await?;
        }
        if !components.serves_its_file().await && !restarted.contains(&API_SERVER) {
            restarted.push(API_SERVER);
            components.restart(API_SERVER).await?;
        }
        components.wait_until_ready().await?;
        for old in self
            .renewed
            .iter()
            .filter(|old| old.leaf.home() == Home::Kubeconfig)
        {
            components.require_accepted(old.leaf).await?;
        }
        Ok(())
    }

    /// Returns the state in which it leaves the node.
    async fn roll_back(&self, plan: &Plan, restarted: &[&'static str]) -> String {
        let Context { host, now, .. } = self.context;
        let has_expired = |old: &&NodeCertificate| {
            old.leaf_certificate()
                .is_none_or(|leaf| leaf.not_after < *now)
        };
        if self.renewed.is_empty() {
            return "no certificate was changed".to_owned();
        }
        if !plan.was_ready || self.renewed.iter().any(has_expired) {
            return "the new certificates stay, since the node did not work with the old ones"
                .to_owned();
        }
        progress::step("putting the previous certificates back");
        let put_back = || {
            let mut batch = Batch::default();
            for old in self.renewed {
                batch.write(&old.certificate.path, old.file_as_read()?, FileMode::Kept);
            }
            let directory = host.resolve(&self.node.cluster.certificates_dir);
            let _lock = host.lock(&directory, host::files::LockMode::Wait)?;
            Ok::<_, Finding>(host.write(&host.compare(&batch, Timestamp::now())?, &directory)?)
        };
        if let Err(failure) = put_back() {
            return format!(
                "the previous certificates are only in the backups: {}",
                failure.message
            );
        }
        for component in restarted {
            if let Err(cause) = self.components().restart(component).await {
                return format!("the node has its previous certificates again, and {cause}");
            }
        }
        "the node has its previous certificates again, and works".to_owned()
    }

    fn components(&self) -> Components<'_> {
        Components {
            cluster: &self.node.cluster,
            pod: &self.node.pod,
            context: self.context,
            wait: self.wait,
        }
    }
}
