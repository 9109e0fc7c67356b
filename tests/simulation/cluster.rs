//! As much of etcd as the engine can see: who runs with which files, who talks to whom, and who has
//! a quorum.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::{
    Answer, CallError, Credentials, Fault, Handshake, Header, Member, MemberChange, PeerView,
    Probe, Read, Stage, Status,
};
use jiff::Timestamp;
use member_config::{Side, variable_name};
use net::{Endpoint, Scheme};
use pki::Certificate;

const CLUSTER_ID: u64 = 0xc1;
pub const ENV_FILE: &str = "/etc/etcd/etcd.env";

thread_local! {
    static PARSED: RefCell<BTreeMap<String, Vec<Certificate>>> = RefCell::default();
}

#[derive(Clone, Default)]
pub struct Machine {
    pub files: BTreeMap<PathBuf, String>,
    pub process: Option<Process>,
    /// The member whose data it holds.
    pub data: Option<u64>,
    /// From the operator alone.
    pub is_cut_off: bool,
    pub hides_peer_port: bool,
    /// Its etcd is a cluster of its own.
    pub is_foreign: bool,
}

/// What etcd reads only at start.
#[derive(Clone)]
pub struct Process {
    env: String,
    trusted: [Vec<Certificate>; 2],
    pub start: Duration,
}

#[derive(Clone, Default)]
pub struct Etcd {
    /// By address.
    pub machines: BTreeMap<String, Machine>,
    pub list: Vec<Member>,
    pub leader: u64,
    pub revision: i64,
    /// Each with the time at which its lease ends.
    pub keys: BTreeMap<String, (Vec<u8>, Option<Duration>)>,
    /// The writes of clients that each member has on its disk, by its ID.
    pub stored: BTreeMap<u64, BTreeSet<usize>>,
    /// In place of 3.5.
    pub version: Option<&'static str>,
    ids: u64,
}

fn setting<'a>(env: &'a str, flag: &str) -> Option<&'a str> {
    let variable = variable_name(flag);
    env.lines()
        .rev()
        .find_map(|line| line.strip_prefix(&variable)?.strip_prefix('='))
}

fn urls(env: &str, flag: &str) -> Vec<String> {
    setting(env, flag)
        .unwrap()
        .split(',')
        .map(str::to_owned)
        .collect()
}

fn trusts(roots: &[Certificate], chain: &[Certificate], now: Timestamp) -> bool {
    let is_issuer = |root: &Certificate| {
        chain
            .first()
            .is_some_and(|leaf| root.subject == leaf.issuer && leaf.not_after > now)
    };
    roots.iter().any(is_issuer)
}

impl Machine {
    fn certificates(&self, env: &str, flag: &str) -> Vec<Certificate> {
        let file = setting(env, flag).and_then(|path| self.files.get(Path::new(path)));
        let parse = |text: &String| pki::load_certificates(text.as_bytes()).unwrap();
        file.map_or(Vec::new(), |text| {
            PARSED.with_borrow_mut(|parsed| {
                parsed.entry(text.clone()).or_insert_with_key(parse).clone()
            })
        })
    }

    /// Read anew at each handshake.
    pub fn served(&self, side: Side) -> Vec<Certificate> {
        self.process.as_ref().map_or(Vec::new(), |process| {
            self.certificates(&process.env, side.flags().certificate)
        })
    }

    pub fn trusted(&self, side: Side) -> &[Certificate] {
        self.process.as_ref().map_or(&[], |process| {
            &process.trusted[usize::from(side == Side::Peer)]
        })
    }

    pub fn listens(&self, side: Side, scheme: Scheme) -> bool {
        let has_scheme = |url: &String| url.parse::<Endpoint>().unwrap().scheme == scheme;
        self.process.as_ref().is_some_and(|process| {
            urls(&process.env, side.flags().listen)
                .iter()
                .any(has_scheme)
        })
    }

    fn shake_hands(
        &self,
        side: Side,
        url: &Endpoint,
        caller: &Credentials,
        now: Timestamp,
    ) -> (Handshake, Result<(), Fault>) {
        let fault = match url.scheme {
            _ if self.is_cut_off || (side == Side::Peer && self.hides_peer_port) => {
                Fault::TimedOut(Stage::Tcp)
            }
            _ if self.process.is_none() => Fault::Refused,
            Scheme::Http if self.listens(side, Scheme::Http) => {
                return (Handshake::default(), Ok(()));
            }
            Scheme::Http => Fault::ServesTls,
            Scheme::Https if !self.listens(side, Scheme::Https) => Fault::ServesPlain,
            Scheme::Https => {
                let served = self.served(side);
                let trusted = self.trusted(side);
                let outcome = match &caller.identity {
                    _ if !trusts(caller.roots.as_ref().unwrap(), &served, now) => {
                        Err(Fault::ServerUntrusted)
                    }
                    Some(pair) if trusts(trusted, &pair.chain(), now) => Ok(()),
                    _ => Err(Fault::Closed),
                };
                // A caller that refuses the server hangs up before it is asked for its own
                // certificate.
                let asked_for = (!matches!(outcome, Err(Fault::ServerUntrusted)))
                    .then(|| trusted.iter().map(|ca| ca.subject.clone()).collect());
                return (
                    Handshake {
                        served,
                        asked_for,
                        covers_host: true,
                        ..Handshake::default()
                    },
                    outcome,
                );
            }
        };
        (Handshake::default(), Err(fault))
    }
}

impl Etcd {
    pub fn machine(&mut self, host: &str) -> &mut Machine {
        self.machines.entry(host.to_owned()).or_default()
    }

    /// It stays down where real etcd would exit.
    pub fn start(&mut self, host: &str, time: Duration) {
        let machine = self.machine(host).clone();
        let Some(env) = machine.files.get(Path::new(ENV_FILE)).cloned() else {
            return;
        };
        let peer_urls = urls(&env, Side::Peer.flags().advertise);
        let is_new = setting(&env, "initial-cluster-state") != Some("existing");
        if self.list.is_empty() {
            for entry in urls(&env, "initial-cluster") {
                self.add(vec![entry.split_once('=').unwrap().1.to_owned()], false);
            }
            self.revision = 1;
        }
        let is_alone = self.list.len() == 1;
        let is_its = |listed: &&mut Member| match machine.data {
            Some(id) => listed.id == id,
            None => {
                listed.peer_urls == peer_urls && (listed.name.is_empty() || (is_new && is_alone))
            }
        };
        let Some(listed) = self.list.iter_mut().find(is_its) else {
            return;
        };
        if machine.data.is_none() && is_alone {
            self.revision = 1;
            self.keys.clear();
        }
        listed.name = setting(&env, "name").unwrap().to_owned();
        listed.client_urls = urls(&env, Side::Client.flags().advertise);
        let data = Some(listed.id);
        let trusted = Side::BOTH.map(|side| machine.certificates(&env, side.flags().ca));
        *self.machine(host) = Machine {
            process: Some(Process {
                env,
                trusted,
                start: time,
            }),
            data,
            ..machine
        };
    }

    fn add(&mut self, peer_urls: Vec<String>, is_learner: bool) {
        self.ids += 1;
        self.list.push(Member {
            id: 0xa0 + self.ids,
            peer_urls,
            is_learner,
            ..Member::default()
        });
    }

    pub fn running(&self, listed: &Member) -> Option<&Machine> {
        self.machines.values().find(|machine| {
            machine.data == Some(listed.id) && machine.process.is_some() && !machine.is_foreign
        })
    }

    /// Either of two peers may open the connection that both use.
    fn talk(&self, one: &Member, other: &Member, now: Timestamp) -> bool {
        let calls = |from: &Member, to: &Member| {
            let caller = self.running(from)?;
            let called = self.running(to)?;
            let scheme = to.peer_endpoints().next()?.scheme;
            let accepts = |one: &Machine, other: &Machine| {
                trusts(one.trusted(Side::Peer), &other.served(Side::Peer), now)
            };
            Some(
                from.id == to.id
                    || (called.listens(Side::Peer, scheme)
                        && (scheme == Scheme::Http
                            || (accepts(caller, called) && accepts(called, caller)))),
            )
        };
        calls(one, other) == Some(true) || calls(other, one) == Some(true)
    }

    /// A client writes through the leader, which acknowledges once a majority has the write.
    /// Returns whether it did.
    pub fn write(&mut self, write: usize, now: Timestamp) -> bool {
        let has_quorum = self.elect(now);
        if has_quorum {
            self.stored.entry(self.leader).or_default().insert(write);
            self.replicate(now);
        }
        has_quorum
    }

    /// Each member that hears from the leader gets all that it has.
    fn replicate(&mut self, now: Timestamp) {
        let Some(leader) = self.list.iter().find(|listed| listed.id == self.leader) else {
            return;
        };
        let followers: Vec<_> = self
            .list
            .iter()
            .filter(|listed| self.talk(leader, listed, now))
            .map(|listed| listed.id)
            .collect();
        let writes = self.stored.get(&self.leader).cloned().unwrap_or_default();
        for id in followers {
            self.stored.insert(id, writes.clone());
        }
    }

    /// Tells whether a majority of the voters have a write on a disk that still exists.
    pub fn keeps(&self, write: usize) -> bool {
        let has_disk = |listed: &&Member| {
            self.machines
                .values()
                .any(|machine| machine.data == Some(listed.id))
        };
        let holders = self.voters().filter(has_disk).filter(|listed| {
            self.stored
                .get(&listed.id)
                .is_some_and(|writes| writes.contains(&write))
        });
        holders.count() > self.voters().count() / 2
    }

    pub fn voters(&self) -> impl Iterator<Item = &Member> {
        self.list.iter().filter(|listed| !listed.is_learner)
    }

    /// True if there is a quorum.
    pub fn elect(&mut self, now: Timestamp) -> bool {
        let has_majority = |one: &&Member| {
            self.voters()
                .filter(|other| self.talk(one, other, now))
                .count()
                > self.voters().count() / 2
        };
        self.leader = self
            .voters()
            .filter(has_majority)
            // As in Raft, only a member with the longest log can win.
            .max_by_key(|listed| {
                (
                    self.stored.get(&listed.id).map_or(0, BTreeSet::len),
                    listed.id == self.leader,
                    std::cmp::Reverse(listed.id),
                )
            })
            .map_or(0, |listed| listed.id);
        self.replicate(now);
        self.leader != 0
    }

    pub fn probe(&self, url: &Endpoint, caller: &Credentials, now: Timestamp) -> Probe {
        let machine = self
            .machines
            .get(&url.host.to_string())
            .cloned()
            .unwrap_or_default();
        let (handshake, outcome) = machine.shake_hands(Side::Client, url, caller, now);
        let answer = |()| {
            let (id, cluster_id) = if machine.is_foreign {
                (0xf0, 0xf1)
            } else {
                (machine.data.unwrap(), CLUSTER_ID)
            };
            let list = if machine.is_foreign {
                vec![Member {
                    id,
                    name: "default".to_owned(),
                    ..Member::default()
                }]
            } else {
                self.list.clone()
            };
            let own = list.iter().find(|listed| listed.id == id).unwrap().clone();
            let leader = self
                .list
                .iter()
                .find(|listed| listed.id == self.leader && self.talk(listed, &own, now))
                .map_or(0, |listed| listed.id);
            let leader = if machine.is_foreign { id } else { leader };
            let read = match leader {
                _ if own.is_learner => Read::Learner,
                0 => Read::NoLeader,
                _ => Read::Keys(0),
            };
            let header = Header {
                cluster_id,
                member_id: id,
                revision: self.revision,
            };
            let status = Status {
                header: header.clone(),
                version: self.version.unwrap_or("3.5.24").to_owned(),
                leader,
                is_learner: own.is_learner,
                ..Status::default()
            };
            let members = if own.is_learner { Vec::new() } else { list };
            let revision = (read == Read::Keys(0)).then_some(self.revision);
            Answer {
                status: Some(status),
                header: Some(header),
                members,
                read,
                revision,
                ..Answer::default()
            }
        };
        Probe {
            endpoint: url.clone(),
            handshake,
            outcome: outcome.map(answer),
        }
    }

    pub fn call_peer(
        &self,
        url: &Endpoint,
        caller: &Credentials,
        now: Timestamp,
    ) -> (Handshake, Result<PeerView, Fault>) {
        let machine = self
            .machines
            .get(&url.host.to_string())
            .cloned()
            .unwrap_or_default();
        let (handshake, outcome) = machine.shake_hands(Side::Peer, url, caller, now);
        (handshake, outcome.map(|()| PeerView::default()))
    }

    pub fn change(&mut self, change: &MemberChange) -> Result<(), CallError> {
        let texts = |urls: &[Endpoint]| urls.iter().map(ToString::to_string).collect();
        let position = |id: &u64| {
            self.list
                .iter()
                .position(|listed| listed.id == *id)
                .ok_or_else(|| refusal("member not found"))
        };
        match change {
            MemberChange::AddLearner(_) if self.list.iter().any(|listed| listed.is_learner) => {
                return Err(refusal("too many learner members"));
            }
            MemberChange::Disarm(..) => return Err(refusal("no alarm is raised")),
            MemberChange::AddLearner(urls) => self.add(texts(urls), true),
            MemberChange::SetPeerUrls(id, urls) => {
                let index = position(id)?;
                self.list[index].peer_urls = texts(urls);
            }
            MemberChange::Promote(id) => {
                let index = position(id)?;
                self.running(&self.list[index]).ok_or_else(|| {
                    refusal("can only promote a learner member which is in sync with leader")
                })?;
                self.list[index].is_learner = false;
            }
            MemberChange::Remove(id) => {
                self.list.remove(position(id)?);
                for machine in self
                    .machines
                    .values_mut()
                    .filter(|machine| machine.data == Some(*id) && !machine.is_foreign)
                {
                    machine.process = None;
                }
            }
            MemberChange::MoveLeader(id) => self.leader = *id,
        }
        Ok(())
    }
}

pub fn refusal(message: &str) -> CallError {
    CallError::from_status(9, format!("etcdserver: {message}"))
}
