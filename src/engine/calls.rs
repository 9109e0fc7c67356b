//! What a step can do to the running cluster: look, wait, call, and have a member restarted.

use std::time::Duration;

use super::{Gate, Run, Step};
use crate::codes::change;
use crate::config::member::Side;
use crate::etcd::{CallError, MemberChange};
use crate::net::Scheme;
use crate::observe::{ClusterState, Target};
use crate::report::{Finding, progress};
use crate::runtime::{Activation, Task};
use crate::site::MemberFiles;
use crate::text;

const POLL: Duration = Duration::from_millis(200);

impl Run<'_> {
    pub fn observe(&self) -> ClusterState {
        let target = |member: &MemberFiles| {
            // While a port moves to TLS, the files may be ahead of the member or behind it.
            let mut schemes = member.schemes(Side::Client);
            schemes.retain(|scheme| *scheme == Scheme::Http || member.has_tls(Side::Client));
            let peer_schemes = [Scheme::Https, Scheme::Http].into_iter().filter(|_| self.procedure.asks_peer_ports());
            Target {
                name: member.name().to_string(),
                client: schemes.into_iter().rev().map(|scheme| member.address.client.with_scheme(scheme)).collect(),
                credentials: self.credentials.clone(),
                peer: peer_schemes.map(|scheme| member.address.peer.with_scheme(scheme)).collect(),
                peer_credentials: self.credentials.clone(),
            }
        };
        self.with.cluster.observe(self.site.members.iter().map(target).collect())
    }

    /// Either way it gives the last look at the cluster.
    pub fn wait_until(
        &self,
        limit: Duration,
        holds: impl Fn(&ClusterState) -> bool,
    ) -> Result<ClusterState, ClusterState> {
        let deadline = self.with.clock.elapsed() + limit;
        loop {
            let state = self.observe();
            if holds(&state) {
                return Ok(state);
            }
            if self.with.clock.elapsed() > deadline {
                return Err(state);
            }
            self.with.clock.sleep(POLL);
        }
    }

    /// Waits until `behind` names no member, and otherwise says why the first is not there.
    pub fn wait_for(&self, behind: impl Fn(&ClusterState) -> Vec<String>) -> Result<(), Finding> {
        let _waiting = progress::waiting("  waiting");
        let Err(state) = self.wait_until(self.with.wait, |state| behind(state).is_empty()) else { return Ok(()) };
        let Some(name) = behind(&state).into_iter().next() else { return Ok(()) };
        let cause = match state.member(&name).filter(|member| !member.is_healthy()) {
            Some(member) if member.is_learner() => "it runs, and does not hear from the leader".to_owned(),
            Some(member) => {
                Gate { site: &self.site, state: &state, is_resumed: true, now: self.with.clock.now() }.cause(member).0
            }
            None => "it still runs with its old files".to_owned(),
        };
        let waited = text::span(self.with.wait.try_into().unwrap_or(jiff::SignedDuration::MAX));
        Err(change::MEMBER_LOST.finding(
            format!("member {name} did not catch up with its new files within {waited}: {cause}"),
            "read etcd's log on its host, fix the cause, and run the same command again",
        ))
    }

    /// The same for one member that has just been started.
    pub fn wait_for_member(&self, name: &str, is_there: impl Fn(&ClusterState) -> bool) -> Result<(), Finding> {
        progress::step(format!("  waiting for {name} to catch up"));
        self.wait_for(|state| Vec::from_iter((!is_there(state)).then(|| name.to_owned())))
    }

    pub fn install(&self, name: &str, activation: Activation) -> Result<Option<Task>, Finding> {
        self.site
            .member(name)
            .map_or(Ok(None), |member| self.with.runtime.install(&self.site.deployment(member), activation))
    }

    /// See [`crate::runtime::Runtime::process`].
    pub fn process(&self, name: &str, state: &ClusterState) -> Option<String> {
        self.with
            .runtime
            .process(&self.site.deployment(self.site.member(name)?), self.with.cluster.metrics(state.member(name)?))
    }

    /// Calls the leader until the cluster shows the effect. `purpose` continues "etcd did not".
    pub fn ask_leader(
        &self,
        purpose: &str,
        is_done: impl Fn(&ClusterState) -> bool,
        change: impl Fn(&ClusterState) -> Option<MemberChange>,
    ) -> Result<(), Finding> {
        /// For about five seconds after any member starts, etcd calls the cluster unhealthy.
        const PASSING: [&str; 6] = ["unhealthy", "in sync", "not enough started", "leader", "timed out", "deadline"];
        let (deadline, mut refusals, mut waiting) = (self.with.clock.elapsed() + self.with.wait, 0, None);
        let mut last: Option<Result<(), CallError>> = None;
        loop {
            let state = self.observe();
            if !state.list.is_empty() && is_done(&state) {
                return Ok(());
            }
            // One refusal may only mean that an earlier call, whose answer was lost, has had its effect.
            if refusals > 1 || self.with.clock.elapsed() > deadline {
                let (cause, fix) = match &last {
                    None => ("it has no leader".to_owned(), "start the members that are down"),
                    Some(Ok(())) => ("it took the call, and nothing changed".to_owned(), READ_THE_LOG),
                    Some(Err(error)) => (error.to_string(), fix_for(error)),
                };
                return Err(change::CALL_FAILED.finding(format!("etcd did not {purpose}: {cause}"), fix));
            }
            waiting.get_or_insert_with(|| {
                progress::step(format!("  asking etcd to {purpose}"));
                progress::waiting("  waiting for etcd")
            });
            let was_accepted = matches!(last, Some(Ok(())));
            last = state
                .contact()
                .zip(change(&state))
                .map(|(contact, change)| self.with.cluster.call(contact, &change))
                .or(last);
            match &last {
                Some(Ok(())) if !was_accepted => continue,
                Some(Err(error)) => {
                    progress::detail(format!("  etcd says: {error}"));
                    refusals += usize::from(
                        !matches!(error, CallError::Transport(_)) && !PASSING.iter().any(|text| error.says(text)),
                    );
                }
                _ => {}
            }
            self.with.clock.sleep(POLL);
        }
    }

    /// Hands leadership to the member that the `later` steps restart last, or never.
    pub fn move_leadership_off(&self, name: &str, later: &[Box<dyn Step>]) -> Result<(), Finding> {
        let turn = |name: &String| later.iter().position(|step| step.members().contains(name)).unwrap_or(usize::MAX);
        let successor = |state: &ClusterState| {
            state.healthy().filter(|member| member.name != name).max_by_key(|member| turn(&member.name))?.id()
        };
        let is_off =
            |state: &ClusterState| state.contact().is_some_and(|contact| contact.name != name) || state.voters() < 2;
        self.ask_leader(&format!("move leadership off {name}"), is_off, |state| {
            successor(state).map(MemberChange::MoveLeader)
        })
    }
}

const READ_THE_LOG: &str = "read etcd's log on the leader, then run the same command again";

pub(super) fn fix_for(error: &CallError) -> &'static str {
    if error.is_denied() {
        "etcd's auth is on: pass --user root, with its password in ETCDCTL_PASSWORD"
    } else {
        READ_THE_LOG
    }
}
