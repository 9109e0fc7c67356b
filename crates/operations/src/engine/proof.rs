//! A read shows only that a member has a quorum. A step is proven by a write, and a repair also by
//! the alarms and the API servers.

use std::time::Duration;

use etcd_client::KeyCall;
use host::clock::{POLL_INTERVAL, poll};
use report::codes::change;
use report::{Command, Finding, Findings, Fix, progress};
use rules::advice;

use super::api_server::ApiServer;
use super::run::Run;

const PROOF_KEY: &str = "/kubeadm-etcd/proof";
/// Each look at a control plane costs a few round trips over ssh.
const API_POLL_INTERVAL: Duration = Duration::from_secs(1);

impl Run<'_> {
    /// Writes through this member. An alarm is the whole cluster's trouble and not the step's, so
    /// the proof is then listed as skipped.
    pub fn prove_write(&mut self, name: &str) -> Result<(), Finding> {
        let attempt = || {
            let state = self.observe();
            let member = state
                .member(name)
                .filter(|member| member.is_healthy())
                .ok_or(None)?;
            match self.env.cluster.key(member, PROOF_KEY, KeyCall::Prove) {
                Err(error) if error.is_transient() => Err(Some(error)),
                settled => Ok(settled),
            }
        };

        let cause = match poll(self.env.clock, self.env.wait, POLL_INTERVAL, attempt) {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) if error.bars_writes() => {
                self.skip(Findings::skipped(
                    format!("the proof that {name} accepts a write"),
                    error.to_string(),
                ));
                return Ok(());
            }
            Ok(Err(error)) | Err(Some(error)) => error.to_string(),
            Err(None) => "it does not serve".to_owned(),
        };
        Err(change::MEMBER_LOST.finding(
            format!("member {name} accepts no writes: {cause}"),
            "read etcd's log on its host, and check the settings that the step changed",
        ))
    }

    /// Requires a committed write, no alarm, and that each of these API servers is ready.
    pub(super) fn prove_repair(&mut self, api_servers: &[ApiServer]) -> Result<(), Finding> {
        let (Ok(state) | Err(state)) =
            self.wait_until(self.env.wait, |state| state.healthy_member().is_some());
        let Some(name) = state.healthy_member().map(|member| member.name.clone()) else {
            return Err(change::MEMBER_LOST.finding(
                "the cluster has lost its quorum again",
                Fix::run(Command::change("recover")),
            ));
        };
        self.prove_write(&name)?;
        // That write raises NOSPACE if the data is too large.
        let alarms = self.gate_as_resumed(&self.observe()).has_no_alarm();
        if let Some(alarm) = alarms.iter().find(|alarm| self.env.policy.fails(alarm)) {
            return Err(alarm.clone());
        }
        self.summary.found.add(alarms);
        for node in api_servers.iter().filter(|node| node.pod.is_some()) {
            self.wait_for_api_server(&node.host)?;
        }
        Ok(())
    }

    /// An API server that has ended while etcd was away is started again by its kubelet, after up
    /// to five minutes. Returns false if it is not ready, and the operator has allowed that.
    pub fn wait_for_api_server(&mut self, host: &str) -> Result<bool, Finding> {
        let fix = Fix::run(advice::check_of(host))
            + format!(
                "; to continue without it, add --allow {}",
                change::API_SERVER_LOST.name
            );
        let not_ready =
            change::API_SERVER_LOST.finding(format!("the API server on {host} is not ready"), fix);
        let is_required = self.env.policy.fails(&not_ready);
        let certificates_dir = self.cluster_dir.options.layout.certificates_dir();
        let is_ready = || {
            let looked = self
                .env
                .control_planes
                .look(&[host.to_owned()], certificates_dir.as_path());
            looked
                .into_iter()
                .flatten()
                .find(|node| node.is_ready)
                .ok_or(())
        };
        let _waiting = progress::waiting(format!("  waiting for the API server on {host}"));
        match poll(
            self.env.clock,
            if is_required {
                self.env.wait
            } else {
                Duration::ZERO
            },
            API_POLL_INTERVAL,
            is_ready,
        ) {
            Ok(_) => Ok(true),
            Err(()) if is_required => Err(not_ready),
            Err(()) => {
                self.summary.found.add(not_ready);
                Ok(false)
            }
        }
    }
}
