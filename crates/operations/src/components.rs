//! The programs of a control-plane node: restarting one, and seeing that it has come back.

use std::collections::BTreeSet;

use std::time::Duration;

use etcd_client::Fault;
use host::files::{Backup, Batch, FileMode};
use host::{Context, HostError};
use jiff::Timestamp;
use kubeadm_config::certs::{API_SERVER, KUBELET, Leaf};
use kubeadm_config::kubeadm::{ClusterConfig, rewrite};
use kubeadm_config::pod::ApiServerPod;
use observe::api_server_access::ApiServerAccess;
use observe::components::manifest_of;
use observe::node_certificates::NodeCertificate;
use observe::pod_log;
use report::codes::{change, general};
use report::{Finding, progress};
use tokio::time::{Instant, sleep};

use crate::runtime::{RuntimeError, restart_mark};

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// A component that the API server refuses ends within its first seconds.
const SETTLING_TIME: Duration = Duration::from_secs(5);
/// The API server watches its serving certificate, and also reads it once a minute.
const RELOAD_TIME: Duration = Duration::from_secs(70);

/// An error that is a `String` is a clause that says what did not happen.
pub struct Components<'a> {
    pub cluster: &'a ClusterConfig,
    pub pod: &'a ApiServerPod,
    pub context: &'a Context,
    /// This is how long one component may take to come back.
    pub wait: Duration,
}

impl Components<'_> {
    /// Refuses a node on which a restart could not be proven. Tells whether its API server is ready.
    pub async fn require_reach(&self) -> Result<bool, Finding> {
        if !self.context.host.is_running() || !self.is_installed(API_SERVER)? {
            let fix = "run it on a control-plane node or with --ssh, and without --rootfs";
            return Err(
                general::USAGE.finding("--restart needs a node that runs an API server", fix)
            );
        }
        let access = self.access();
        match access.ask("/readyz", self.context.timeout).await.1.outcome {
            Err(Fault::NoWay(reason)) => Err(change::NO_FORWARDING
                .finding(
                    format!(
                        "the API server cannot be asked, so a restart could not be verified: {reason}"
                    ),
                    "allow TCP forwarding in the node's sshd, or run this on the node",
                )
                .fatal()),
            outcome => Ok(outcome.is_ok_and(|page| page.status.is_success())),
        }
    }

    pub fn is_installed(&self, component: &str) -> Result<bool, HostError> {
        Ok(component == KUBELET || self.context.host.exists(&manifest_of(component))?)
    }

    /// Returns once a new process has stayed up, and for the API server, once that is ready.
    pub async fn restart(&self, component: &str) -> Result<(), String> {
        progress::step(format!("restarting {component}"));
        let failed = |reason: String| format!("{component} was not restarted: {reason}");
        let old = self
            .process_ids(component)
            .map_err(|error| failed(error.to_string()))?;
        self.ask_to_restart(component)
            .map_err(|finding| failed(finding.message))?;

        let _waiting = progress::waiting(format!("waiting for {component}"));
        let has_settled = async || {
            let new = &self.process_ids(component).unwrap_or_default() - &old;
            if new.is_empty() {
                return false;
            }
            sleep(SETTLING_TIME).await;
            self.process_ids(component)
                .is_ok_and(|later| !later.is_disjoint(&new))
        };
        if !within(self.wait, has_settled).await {
            return Err(format!(
                "{component} did not come back within --wait{}",
                self.last_words(component)
            ));
        }
        if component == API_SERVER {
            self.wait_until_ready().await?;
        }
        Ok(())
    }

    fn ask_to_restart(&self, component: &str) -> Result<(), Finding> {
        let host = &self.context.host;
        if component == KUBELET {
            host.run_script(
                "restart the kubelet",
                "systemctl restart kubelet.service",
                self.wait,
            )?;
            return Ok(());
        }
        let (manifest, now) = (manifest_of(component), Timestamp::now());
        let marked = restart_mark::with_restart_mark(host.named_text(&manifest)?.text(), now)
            .ok_or_else(|| RuntimeError::ManifestUnmarkable {
                host: "this node".to_owned(),
                manifest: manifest.clone(),
            })?;
        let mut batch = Batch::default();
        batch.write(&manifest, marked, FileMode::Kept).backup =
            Backup::In(rewrite::backup_directory(&manifest));
        let directory = manifest.with_file_name("");
        let _lock = host.lock(&directory, host::files::LockMode::Wait)?;
        Ok(host.write(&host.compare(&batch, now)?, &directory)?)
    }

    pub async fn wait_until_ready(&self) -> Result<(), String> {
        let access = self.access();
        if within(self.wait, async || {
            access.is_ready(self.context.timeout).await
        })
        .await
        {
            return Ok(());
        }
        Err(format!(
            "the API server did not get ready within --wait{}",
            self.last_words(API_SERVER)
        ))
    }

    /// Waits until the API server serves the certificate that its file has now.
    pub async fn serves_its_file(&self) -> bool {
        let Some(wanted) = self
            .find(Leaf::ApiServer)
            .and_then(|held| held.leaf_certificate())
        else {
            return true;
        };
        let access = self.access();
        let is_served = async || {
            let (_, fetched) = access.ask("/livez/ping", self.context.timeout).await;
            let served = fetched.handshake.served;
            // The flags may name a certificate that is not ours to renew.
            served
                .first()
                .is_some_and(|leaf| *leaf == wanted || leaf.public_key != wanted.public_key)
        };
        within(self.wait.min(RELOAD_TIME), is_served).await
    }

    /// Calls the API server with a kubeconfig's certificate, at a page that every known caller may read.
    pub async fn require_accepted(&self, leaf: Leaf) -> Result<(), String> {
        let mut access = self.access();
        access.credentials.identity = self.find(leaf).and_then(|held| held.identity());
        let (_, fetched) = access.ask("/api", self.context.timeout).await;
        let answer = match fetched.outcome {
            Ok(page) if page.status.is_success() => return Ok(()),
            Ok(page) => page.status.to_string(),
            Err(fault) => fault.to_string(),
        };
        Err(format!(
            "the API server does not accept the new {} ({answer})",
            leaf.name()
        ))
    }

    fn find(&self, leaf: Leaf) -> Option<NodeCertificate> {
        NodeCertificate::find(leaf, self.cluster, self.pod, &*self.context.host).ok()?
    }

    fn access(&self) -> ApiServerAccess {
        ApiServerAccess::of(self.pod, self.cluster, &*self.context.host)
    }

    fn process_ids(&self, component: &str) -> Result<BTreeSet<String>, HostError> {
        let processes = self.context.host.processes(component)?;
        Ok(processes.into_iter().map(|process| process.id).collect())
    }

    fn last_words(&self, component: &str) -> String {
        match pod_log::last_words(&*self.context.host, component) {
            Ok(Some(line)) => format!(" ({})", line.text),
            _ => String::new(),
        }
    }
}

async fn within(limit: Duration, holds: impl AsyncFn() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !holds().await {
        if Instant::now() >= deadline {
            return false;
        }
        sleep(POLL_INTERVAL).await;
    }
    true
}
