//! What a step can do to the running cluster: look, wait and call.

use std::rc::Rc;
use std::time::Duration;

use etcd_client::{Alarm, CallError, Credentials, MemberChange};
use member_config::Side;
use net::{Endpoint, Scheme};
use observe::{ClusterState, Target};
use report::codes::change;
use report::{Finding, Findings, progress};

use super::{Gate, Run, Step, currency};
use crate::site::{MemberFiles, Membership};

const POLL: Duration = Duration::from_millis(200);

impl Run<'_> {
    pub fn observe(&self) -> ClusterState {
        let asked = self.site.members.iter().filter(|member| self.unasked.iter().all(|name| *name != **member.name()));
        let state = self.with.cluster.observe(self.targets(asked, &self.credentials));
        ClusterState::disowning(state.members, &self.site.known.former_cluster_ids)
    }

    /// With a hash of the data of each member that counts.
    pub fn observe_data(&self, counts: impl Fn(&str) -> bool) -> ClusterState {
        let asked = self.site.members.iter().filter(|member| counts(member.name()));
        self.with.cluster.observe_data(self.targets(asked, &self.credentials))
    }

    pub(super) fn targets<'m>(
        &self,
        members: impl Iterator<Item = &'m MemberFiles>,
        credentials: &Rc<Credentials>,
    ) -> Vec<Target> {
        let target = |member: &MemberFiles| {
            // While a port moves to TLS, the files may be ahead of the member or behind it.
            let is_moving = self
                .journal
                .pending
                .as_ref()
                .is_some_and(|pending| pending.members.iter().any(|name| *name == **member.name()));
            let urls = |side: Side, url: &Endpoint| {
                let schemes = member.schemes(side);
                let has_https = member.has_tls(side) && schemes.contains(&Scheme::Https);
                // Anyone who can make TLS fail would be sent the password in the clear.
                let may_fall_back = side == Side::Peer || credentials.login.is_none() || is_moving;
                let has_http = !has_https || (may_fall_back && (side == Side::Peer || schemes.contains(&Scheme::Http)));
                [(has_https, Scheme::Https), (has_http, Scheme::Http)]
                    .into_iter()
                    .filter(|(has, _)| *has)
                    .map(|(_, scheme)| url.with_scheme(scheme))
                    .collect()
            };
            Target {
                name: member.name().to_string(),
                client: urls(Side::Client, &member.address.client),
                credentials: credentials.clone(),
                peer: urls(Side::Peer, &member.address.peer),
                peer_credentials: credentials.clone(),
            }
        };
        members.map(target).collect()
    }

    /// Healthy, and still the member that it was, with the cluster's data.
    pub fn is_whole(&self, name: &str, state: &ClusterState) -> bool {
        state.member(name).is_some_and(|member| member.is_healthy() && currency::loss(&self.site, member).is_none())
    }

    /// Why a member is not whole.
    pub fn trouble(&self, name: &str, state: &ClusterState) -> Option<String> {
        let member = state.member(name)?;
        let cause = || match member.is_learner() {
            true => "it runs, and does not hear from the leader".to_owned(),
            false => self.gate_as_resumed(state).cause(member).0,
        };
        currency::loss(&self.site, member).or_else(|| (!member.is_healthy()).then(cause))
    }

    pub fn gate_as_resumed<'g>(&'g self, state: &'g ClusterState) -> Gate<'g> {
        Gate { site: &self.site, state, is_resumed: true, now: self.with.clock.now() }
    }

    /// Lists a check as skipped, once.
    pub(super) fn skip(&mut self, mut found: Findings) {
        found.skipped.retain(|new| self.summary.found.skipped.iter().all(|listed| listed.check != new.check));
        self.summary.found.add(found);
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
        let cause = self.trouble(&name, &state).unwrap_or_else(|| "it still runs with its old files".to_owned());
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

    /// Calls the leader until the cluster shows the effect. `purpose` continues "etcd did not".
    pub fn ask_leader(
        &self,
        purpose: &str,
        is_done: impl Fn(&ClusterState) -> bool,
        change: impl Fn(&ClusterState) -> Option<MemberChange>,
    ) -> Result<ClusterState, Finding> {
        /// For about five seconds after any member starts, etcd calls the cluster unhealthy.
        const PASSING: [&str; 6] = ["unhealthy", "in sync", "not enough started", "leader", "timed out", "deadline"];
        let (deadline, mut refusals, mut waiting) = (self.with.clock.elapsed() + self.with.wait, 0, None);
        let mut last: Option<Result<(), CallError>> = None;
        loop {
            let state = self.observe();
            if !state.list.is_empty() && is_done(&state) {
                return Ok(state);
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
        .map(drop)
    }

    /// Removes a member from the cluster, if it is in it.
    pub fn take_out(&self, name: &str) -> Result<(), Finding> {
        let id = |state: &ClusterState| Some(state.find(name, &self.site)?.id);
        self.move_leadership_off(name, &[])?;
        let remove = |state: &ClusterState| id(state).map(MemberChange::Remove);
        self.ask_leader(&format!("remove {name}"), |state| id(state).is_none(), remove).map(drop)
    }

    /// Those of members that are gone, and CORRUPT, which may name anyone. The caller has seen that the data is sound.
    pub fn disarm_stale_alarms(&self) -> Result<ClusterState, Finding> {
        let disarm = |state: &ClusterState| {
            let is_stale = |(id, alarm): &(u64, Alarm)| {
                *alarm == Alarm::Corrupt || state.list.iter().all(|listed| listed.id != *id)
            };
            let raised =
                state.healthy().filter_map(|member| member.answer()).flat_map(|answer| answer.alarms.iter().copied());
            raised.into_iter().find(is_stale).map(|(id, alarm)| MemberChange::Disarm(id, alarm))
        };
        self.ask_leader("disarm the alarms", |state| state.contact().is_some() && disarm(state).is_none(), disarm)
    }
}

const READ_THE_LOG: &str = "read etcd's log on the leader, then run the same command again";

pub fn fix_for(error: &CallError) -> &'static str {
    if error.is_denied() {
        "etcd's auth is on: pass --user root, with its password in ETCDCTL_PASSWORD"
    } else {
        READ_THE_LOG
    }
}
