//! What a step can do to the running cluster: look, wait and call.

use std::rc::Rc;
use std::time::Duration;

use etcd_client::{Alarm, CallError, Credentials, Fault, MemberAlarm, MemberChange};
use host::clock::{POLL_INTERVAL, poll};
use member_config::Side;
use net::{Endpoint, Scheme};
use observe::members::MemberAtHost;
use observe::{ClusterState, MemberState, Target};
use report::codes::change;
use report::{Finding, progress};

use super::repair_guards::no_way;
use super::{Gate, Run, staleness};
use crate::cluster_dir::{MemberFiles, Membership};

impl Run<'_> {
    pub fn observe(&self) -> ClusterState {
        let asked = self
            .cluster_dir
            .members
            .iter()
            .filter(|member| self.unasked.iter().all(|name| *name != **member.name()));
        let state = self
            .env
            .cluster
            .observe(self.targets(asked, &self.credentials));
        ClusterState::disowning(state.members, &self.cluster_dir.known.former_cluster_ids)
    }

    /// Also takes a hash of the data of each member that counts.
    pub fn observe_data(&self, counts: impl Fn(&str) -> bool) -> ClusterState {
        let asked = self
            .cluster_dir
            .members
            .iter()
            .filter(|member| counts(member.name()));
        self.env
            .cluster
            .observe_data(self.targets(asked, &self.credentials))
    }

    pub(super) fn targets<'m>(
        &self,
        members: impl Iterator<Item = &'m MemberFiles>,
        credentials: &Credentials,
    ) -> Vec<Target> {
        let target = |member: &MemberFiles| {
            // While a port moves to TLS, the files may be ahead of the member or behind it. At any
            // other time, whoever can make TLS fail would be sent the password in the clear.
            let may_fall_back =
                credentials.login.is_none() || self.journal.is_pending_on(member.name());
            let client_falls_back =
                may_fall_back && member.schemes(Side::Client).contains(&Scheme::Http);
            let credentials = self.calling_through(&member.at_host(), credentials);
            let open = &member.address.client;
            let client = self
                .cluster_dir
                .closed_port(member.name())
                .map_or_else(|| open.clone(), |port| open.with_port(port));
            Target {
                name: member.name().to_string(),
                client: urls_to_try(member, Side::Client, &client, client_falls_back),
                credentials: credentials.clone(),
                peer: urls_to_try(member, Side::Peer, &member.address.peer, true),
                peer_credentials: credentials,
            }
        };
        members.map(target).collect()
    }

    pub(super) fn calling_through(
        &self,
        host: &MemberAtHost,
        credentials: &Credentials,
    ) -> Rc<Credentials> {
        Rc::new(Credentials {
            dialer: self.env.transport.dialer(host),
            ..credentials.clone()
        })
    }

    /// These are for an address at which anything may listen, since no password must go there.
    pub(super) fn credentials_without_login(&self) -> Credentials {
        Credentials {
            login: None,
            ..self.credentials.clone()
        }
    }

    /// Requires a way to a port of a member on which nothing listens yet.
    pub fn require_way_to(&self, name: &str, port: u16) -> Result<(), Finding> {
        let mut targets = self.targets(
            self.cluster_dir.member(name).into_iter(),
            &self.credentials_without_login(),
        );
        for target in &mut targets {
            target.client = Vec::from_iter(target.client.first().map(|url| url.with_port(port)));
            target.peer.clear();
        }
        match self
            .env
            .cluster
            .observe(targets)
            .member(name)
            .and_then(MemberState::fault)
        {
            Some(Fault::NoWay(reason)) => Err(no_way(
                name,
                &format!("a repair first starts it on another port, such as {port}; {reason}"),
            )),
            _ => Ok(()),
        }
    }

    /// Tells whether a member is healthy, and still the member that it was, with the cluster's
    /// data.
    pub fn is_healthy_and_same(&self, name: &str, state: &ClusterState) -> bool {
        state.member(name).is_some_and(|member| {
            member.is_healthy() && staleness::loss(&self.cluster_dir, member).is_none()
        })
    }

    /// Says why [`Self::is_healthy_and_same`] is false for a member.
    pub fn trouble(&self, name: &str, state: &ClusterState) -> Option<String> {
        let member = state.member(name)?;
        match staleness::loss(&self.cluster_dir, member) {
            Some(loss) => Some(loss),
            None if member.is_healthy() => None,
            None if member.is_learner() => {
                Some("it runs, but has no contact with the leader".to_owned())
            }
            None => Some(self.gate_as_resumed(state).cause(member).message),
        }
    }

    pub fn gate_as_resumed<'g>(&'g self, state: &'g ClusterState) -> Gate<'g> {
        Gate {
            cluster_dir: &self.cluster_dir,
            state,
            is_resumed: true,
            now: self.env.clock.now(),
        }
    }

    /// Returns the last look at the cluster, whether the condition held or not.
    pub fn wait_until(
        &self,
        limit: Duration,
        holds: impl Fn(&ClusterState) -> bool,
    ) -> Result<ClusterState, ClusterState> {
        poll(self.env.clock, limit, POLL_INTERVAL, || {
            let state = self.observe();
            if holds(&state) { Ok(state) } else { Err(state) }
        })
    }

    /// Waits until `behind` names no member, and otherwise says why the first one is still behind.
    pub fn wait_for(
        &self,
        behind: impl Fn(&ClusterState) -> Vec<String>,
    ) -> Result<ClusterState, Finding> {
        let _waiting = progress::waiting("  waiting");
        let state = match self.wait_until(self.env.wait, |state| behind(state).is_empty()) {
            Ok(state) => return Ok(state),
            Err(state) => state,
        };
        let Some(name) = behind(&state).into_iter().next() else {
            return Ok(state);
        };
        let cause = self
            .trouble(&name, &state)
            .unwrap_or_else(|| "it still runs with its old files".to_owned());
        let waited = text::span(
            self.env
                .wait
                .try_into()
                .unwrap_or(jiff::SignedDuration::MAX),
        );
        Err(change::MEMBER_LOST.finding(
            format!(
                "member {name} did not become healthy with its new files within {waited}: {cause}"
            ),
            "read etcd's log on its host, fix the cause, and run the same command again",
        ))
    }

    /// Waits for one member that has just been started.
    pub fn wait_for_member(
        &self,
        name: &str,
        is_there: impl Fn(&ClusterState) -> bool,
    ) -> Result<(), Finding> {
        progress::step(format!("  waiting for {name} to catch up"));
        self.wait_for(|state| {
            if is_there(state) {
                Vec::new()
            } else {
                vec![name.to_owned()]
            }
        })?;
        Ok(())
    }

    /// Calls the leader until the cluster shows the effect. `purpose` continues "etcd did not".
    pub fn ask_leader(
        &self,
        purpose: &str,
        is_done: impl Fn(&ClusterState) -> bool,
        change: impl Fn(&ClusterState) -> Option<MemberChange>,
    ) -> Result<ClusterState, Finding> {
        let is_shown = |state: &ClusterState| !state.list.is_empty() && is_done(state);
        let mut waiting = None;
        let mut last_answer = None;
        let mut refusals = 0;
        let attempt = || {
            let state = self.observe();
            if is_shown(&state) {
                return Ok(Some(state));
            }
            // One refusal may only mean that an earlier call, whose answer was lost, has had its
            // effect.
            if refusals > 1 {
                return Ok(None);
            }
            if waiting.is_none() {
                progress::step(format!("  asking etcd to {purpose}"));
                waiting = Some(progress::waiting("  waiting for etcd"));
            }
            let (healthy_member, change) = state.healthy_member().zip(change(&state)).ok_or(())?;
            match last_answer.insert(self.env.cluster.call(healthy_member, &change)) {
                Ok(()) => Some(self.observe()).filter(is_shown).map(Some).ok_or(()),
                Err(error) => {
                    progress::detail(format!("  etcd says: {error}"));
                    refusals += usize::from(!error.is_transient());
                    Err(())
                }
            }
        };
        if let Ok(Some(state)) = poll(self.env.clock, self.env.wait, POLL_INTERVAL, attempt) {
            return Ok(state);
        }
        let failure = |cause: &str, fix: &str| {
            change::CALL_FAILED.finding(format!("etcd did not {purpose}: {cause}"), fix)
        };
        Err(match last_answer {
            None => failure("it has no leader", "start the members that are down"),
            Some(Ok(())) => failure("it accepted the request, but nothing changed", READ_THE_LOG),
            Some(Err(error)) => failure(&error.to_string(), fix_for(&error)),
        })
    }

    /// Hands leadership to the member that comes last in `later`, or is not in it, so that it moves
    /// least often.
    pub fn move_leadership_off(&self, name: &str, later: &[String]) -> Result<(), Finding> {
        let turn = |name: &String| {
            later
                .iter()
                .position(|other| other == name)
                .unwrap_or(usize::MAX)
        };
        let successor = |state: &ClusterState| {
            state
                .healthy()
                .filter(|member| member.name != name)
                .max_by_key(|member| turn(&member.name))?
                .id()
        };
        let is_off = |state: &ClusterState| {
            state
                .healthy_member()
                .is_some_and(|healthy_member| healthy_member.name != name)
                || state.voters() < 2
        };
        self.ask_leader(&format!("move leadership off {name}"), is_off, |state| {
            successor(state).map(MemberChange::MoveLeader)
        })
        .map(drop)
    }

    /// Removes a member from the cluster, if it is in it.
    pub fn take_out(&self, name: &str) -> Result<(), Finding> {
        let id = |state: &ClusterState| Some(state.find(name, &self.cluster_dir)?.id);
        self.move_leadership_off(name, &[])?;
        let remove = |state: &ClusterState| id(state).map(MemberChange::Remove);
        self.ask_leader(
            &format!("remove {name}"),
            |state| id(state).is_none(),
            remove,
        )
        .map(drop)
    }

    /// Disarms the alarms of members that are gone, and CORRUPT, which may name anyone. The caller
    /// has seen that the data is valid.
    pub fn disarm_stale_alarms(&self) -> Result<ClusterState, Finding> {
        let disarm = |state: &ClusterState| {
            let is_stale = |raised: &MemberAlarm| {
                raised.alarm == Alarm::Corrupt
                    || state
                        .list
                        .iter()
                        .all(|listed| listed.id != raised.member_id)
            };
            let raised = state
                .healthy()
                .filter_map(|member| member.answer())
                .flat_map(|answer| answer.alarms.iter().copied());
            raised.into_iter().find(is_stale).map(MemberChange::Disarm)
        };
        self.ask_leader(
            "disarm the alarms",
            |state| state.healthy_member().is_some() && disarm(state).is_none(),
            disarm,
        )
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

/// Returns https first, if the member's files have it.
fn urls_to_try(
    member: &MemberFiles,
    side: Side,
    url: &Endpoint,
    falls_back: bool,
) -> Vec<Endpoint> {
    let mut urls = Vec::new();
    if member.has_tls(side) && member.schemes(side).contains(&Scheme::Https) {
        urls.push(url.with_scheme(Scheme::Https));
    }
    if urls.is_empty() || falls_back {
        urls.push(url.with_scheme(Scheme::Http));
    }
    urls
}
