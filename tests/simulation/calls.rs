//! What the members answer to the operator's calls.

use std::path::Path;

use etcd_client::{
    Answer, CallError, Credentials, DataHash, Fault, Header, KeyCall, MemberChange, Metrics,
    PeerView, Probe, Read, Status,
};
use etcd_client::{Downgrade, Page};
use etcd_data::Recipients;
use host::clock::Clock;
use jiff::Timestamp;
use member_config::Side;
use net::{Endpoint, Scheme};
use observe::{ClusterState, MemberState, PeerCall, Target};
use operations::engine::Cluster;
use report::Finding;

use super::cluster::{Etcd, refusal};
use super::data::Entry;
use super::machine::Machine;
use super::world::World;

fn probe(etcd: &Etcd, url: &Endpoint, caller: &Credentials, now: Timestamp) -> Probe {
    let host = url.host.to_string();
    let absent = Machine::default();
    let (handshake, outcome) =
        etcd.machines
            .get(&host)
            .unwrap_or(&absent)
            .shake_hands(Side::Client, url, caller, now);
    Probe {
        endpoint: url.clone(),
        handshake,
        outcome: outcome.map(|()| answer(etcd, &host, now)),
    }
}

fn answer(etcd: &Etcd, host: &str, now: Timestamp) -> Answer {
    let machine = &etcd.machines[host];
    let data = machine.data.as_ref().unwrap();
    let is_learner = data
        .log
        .member(data.member_id)
        .is_some_and(|own| own.is_learner);
    let leader = etcd
        .leader_of(host, now)
        .and_then(|leader| etcd.machines[leader].member_id());
    let read = match leader {
        _ if is_learner => Read::Learner,
        None => Read::NoLeader,
        Some(_) => Read::Keys(0),
    };

    let header = Header {
        cluster_id: data.cluster_id,
        member_id: data.member_id,
        revision: data.log.revision,
    };
    let version = machine.process.as_ref().unwrap().version;
    let cluster_version = format!("3.{}.0", data.log.minor_release);
    let version_page = Page {
        status: http::StatusCode::OK,
        headers: Default::default(),
        body:
            serde_json::json!({"etcdserver": version.to_string(), "etcdcluster": cluster_version})
                .to_string()
                .into(),
        asked: now,
        received: now,
    };
    let status = Status {
        header: header.clone(),
        version: version.to_string(),
        storage_version: cluster_version,
        downgrade: (version.minor >= 6).then_some(Downgrade {
            is_enabled: data.log.is_downgrading,
        }),
        db_size: 4 << 20,
        db_size_in_use: 1 << 20,
        leader: leader.unwrap_or(0),
        is_learner,
        ..Status::default()
    };
    Answer {
        status: Some(status),
        header: Some(header),
        members: if is_learner {
            Vec::new()
        } else {
            data.log.members.clone()
        },
        revision: (read == Read::Keys(0)).then_some(data.log.revision),
        read,
        version_page: Ok(version_page),
        ..Answer::default()
    }
}

fn call_peer(etcd: &Etcd, url: &Endpoint, caller: &Credentials, now: Timestamp) -> PeerCall {
    let absent = Machine::default();
    let (handshake, outcome) = etcd
        .machines
        .get(&url.host.to_string())
        .unwrap_or(&absent)
        .shake_hands(Side::Peer, url, caller, now);
    PeerCall {
        url: url.clone(),
        handshake,
        outcome: outcome.map(|()| PeerView::default()),
    }
}

impl World {
    fn ask(
        &self,
        Target {
            name,
            client,
            credentials,
            peer,
            peer_credentials,
        }: Target,
    ) -> MemberState {
        let etcd = self.etcd();
        let now = self.now();
        let probes: Vec<_> = client
            .iter()
            .map(|url| probe(&etcd, url, &credentials, now))
            .collect();
        let calls: Vec<_> = peer
            .iter()
            .map(|url| call_peer(&etcd, url, &peer_credentials, now))
            .collect();

        let answered = probes
            .iter()
            .find(|probe| probe.outcome.is_ok() || !probe.handshake.served.is_empty());
        if let Some(Probe { endpoint, .. }) = answered
            && endpoint.scheme == Scheme::Http
            && credentials.login.is_some()
            && client.len() > 1
        {
            self.harms
                .borrow_mut()
                .push(format!("the password went to {endpoint}"));
        }

        let called = calls
            .iter()
            .find(|call| call.outcome.is_ok() || !call.handshake.served.is_empty());
        MemberState {
            name,
            credentials,
            client: answered.or(probes.first()).cloned(),
            peer: called.or(calls.first()).cloned(),
            ..MemberState::default()
        }
    }

    /// Returns the address of a member that still takes the call which it has answered before.
    pub fn connect(&self, member: &MemberState) -> Result<String, CallError> {
        let url = &member.client.as_ref().ok_or(Fault::Refused)?.endpoint;
        self.has_quorum();
        probe(&self.etcd(), url, &member.credentials, self.now()).outcome?;
        Ok(url.host.to_string())
    }
}

impl Cluster for World {
    fn observe(&self, targets: Vec<Target>) -> ClusterState {
        self.has_quorum();
        ClusterState::new(targets.into_iter().map(|target| self.ask(target)).collect())
    }

    fn observe_data(&self, targets: Vec<Target>) -> ClusterState {
        let mut state = self.observe(targets);
        for member in state
            .members
            .iter_mut()
            .filter(|member| member.is_healthy() && !self.mishaps.get().gives_no_hash)
        {
            let host = self.connect(member).unwrap();
            let data = self.etcd().machine(&host).data.clone().unwrap();
            let value = data.hash(data.log.revision) as u32;
            member.hash = Some(Ok(DataHash {
                history: (0, data.log.revision),
                value,
            }));
        }
        state
    }

    fn metrics(&self, member: &MemberState) -> Option<Metrics> {
        if self.mishaps.get().metrics_end
            && self
                .deeds
                .borrow()
                .contains(&format!("stop {}", member.name))
        {
            return None;
        }
        let start = member
            .answer()
            .and(self.machine(&member.name).process.as_ref())?
            .start;
        Some(Metrics {
            process_start: Some(format!("{start:?}")),
            ..Metrics::default()
        })
    }

    fn has_auth(&self, _member: &MemberState) -> bool {
        false
    }

    fn call(&self, member: &MemberState, change: &MemberChange) -> Result<(), CallError> {
        if self.mishaps.get().etcd_refuses {
            return Err(refusal("not capable"));
        }
        if self.mishaps.get().etcd_ignores {
            return Ok(());
        }

        self.before_effect();
        let host = self.connect(member)?;
        self.deed(format!("{change:?}"), |etcd| {
            etcd.change(&host, change, self.now())
        })
    }

    fn key(
        &self,
        member: &MemberState,
        key: &str,
        call: KeyCall,
    ) -> Result<Option<Vec<u8>>, CallError> {
        if !matches!(call, KeyCall::Get) {
            self.before_effect();
        }
        let host = self.connect(member)?;
        let time = self.elapsed();
        let entry = |value: &[u8], lease_end| Entry {
            value: value.to_vec(),
            lease_end,
        };

        self.etcd().propose(&host, self.now(), |log| {
            let is_live = |held: &&Entry| held.lease_end.is_none_or(|end| end > time);
            let held = log
                .keys
                .get(key)
                .filter(is_live)
                .map(|held| held.value.clone());
            let new = match call {
                KeyCall::Get => return held,
                KeyCall::Claim(value, _) | KeyCall::Release(value)
                    if held.as_ref().is_some_and(|held| held != value) =>
                {
                    return held;
                }
                KeyCall::Put(value) => entry(value, None),
                KeyCall::Claim(value, lease) => entry(value, Some(time + lease)),
                KeyCall::Release(value) => entry(value, Some(time)),
                KeyCall::Prove => entry(b"", Some(time)),
            };
            log.keys.insert(key.to_owned(), new);
            log.revision += 1;
            None
        })
    }

    fn holds_data(&self, member: &MemberState) -> Result<bool, CallError> {
        let host = self.connect(member)?;
        Ok(self
            .etcd()
            .machine(&host)
            .data
            .as_ref()
            .is_some_and(|data| !data.log.writes.is_empty()))
    }

    fn save_snapshot(
        &self,
        member: &MemberState,
        target: &Path,
        _recipients: &Recipients,
    ) -> Result<(), Finding> {
        self.before_write()?;
        let failed = |error: CallError| {
            report::codes::change::SNAPSHOT_FAILED.finding(error.to_string(), "try again")
        };
        let host = self.connect(member).map_err(failed)?;
        let data = self.etcd().machine(&host).data.clone().unwrap();
        self.store_snapshot(data, target);
        Ok(())
    }
}
