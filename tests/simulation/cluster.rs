//! As much of Raft as the engine can see: who starts, who talks to whom, who leads, and whose log
//! gets an entry. The hosts may form several clusters at once.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;
use std::time::Duration;

use etcd_client::{CallError, Member, MemberChange};
use jiff::Timestamp;
use member_config::Side;
use net::Endpoint;

use super::data::{Data, Log};
use super::machine::{Machine, Process, Settings};

#[derive(Clone, Default)]
pub struct Etcd {
    /// Each has its address as its key.
    pub machines: BTreeMap<String, Machine>,
    /// This is the address of the leader of each cluster that has a quorum, by the cluster's ID.
    leaders: BTreeMap<u64, String>,
    added_members: u64,
}

/// etcd derives the IDs of a new cluster and of its first members from their settings.
pub fn id_of(settings: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    settings.hash(&mut hasher);
    hasher.finish()
}

impl Etcd {
    pub fn machine(&mut self, host: &str) -> &mut Machine {
        self.machines.entry(host.to_owned()).or_default()
    }

    fn live(&self) -> impl Iterator<Item = (&String, &Data)> {
        self.machines
            .iter()
            .filter_map(|(host, machine)| Some((host, machine.live_data()?)))
    }

    /// Returns the data that has got furthest, on a running member if there is one.
    pub fn newest(&self) -> &Data {
        let copies = self
            .machines
            .values()
            .filter_map(|machine| Some((machine.data.as_ref()?, machine.process.is_some())));
        copies
            .max_by_key(|(data, runs)| (data.log.revision, data.log.position, *runs))
            .unwrap()
            .0
    }

    pub fn list(&self) -> Vec<Member> {
        self.newest().log.members.clone()
    }

    pub fn running(&self, listed: &Member) -> Option<&Machine> {
        self.machines.values().find(|machine| {
            machine
                .live_data()
                .is_some_and(|data| data.member_id == listed.id)
        })
    }

    /// The member stays down where real etcd would exit.
    pub fn start(&mut self, host: &str, time: Duration) {
        let machine = self.machine(host).clone();
        let Some(process) = machine.new_process(time).filter(|_| !machine.is_off) else {
            return;
        };

        let data = machine.data.or_else(|| self.first_data(&process));
        if let Some(data) =
            data.filter(|data| data.can_start() && data.log.minor_release <= process.version.minor)
        {
            self.machine(host).data = Some(data);
            self.machine(host).process = Some(process);
        }
    }

    /// A member without data asks its peers, and then either joins them or founds a cluster.
    fn first_data(
        &self,
        Process {
            settings, version, ..
        }: &Process,
    ) -> Option<Data> {
        let own_urls = settings.list(Side::Peer.flags().advertise);
        let founders = founders(settings);
        let is_peer = |data: &&Data| {
            data.log.member(data.member_id).is_some_and(|own| {
                founders
                    .iter()
                    .any(|founder| founder.peer_urls == own.peer_urls)
            })
        };
        let peer = self
            .live()
            .map(|(_, data)| data)
            .filter(is_peer)
            .max_by_key(|data| (data.log.revision, data.log.position));
        let entry = |members: &[Member]| {
            members
                .iter()
                .find(|listed| listed.peer_urls == own_urls)
                .cloned()
        };

        // A member that has run before has lost entries that it had acknowledged.
        if peer
            .and_then(|peer| entry(&peer.log.members))
            .is_some_and(|listed| !listed.client_urls.is_empty())
        {
            return None;
        }

        if settings.get("initial-cluster-state") == Some("existing") {
            let peer = peer.filter(|peer| peer.log.members.len() == founders.len())?;
            let log = Log {
                members: peer.log.members.clone(),
                minor_release: peer.log.minor_release,
                ..Log::default()
            };
            return Some(Data {
                cluster_id: peer.cluster_id,
                member_id: entry(&log.members)?.id,
                log: Rc::new(log),
                damage: None,
            });
        }

        Some(Data {
            cluster_id: id_of(Vec::from_iter(founders.iter().map(|founder| founder.id))),
            member_id: entry(&founders)?.id,
            log: Rc::new(Log {
                revision: 1,
                members: founders,
                minor_release: version.minor.min(5),
                ..Log::default()
            }),
            damage: None,
        })
    }

    /// Either of two peers may open the connection that both use.
    fn talk(&self, one: &str, other: &str, now: Timestamp) -> bool {
        let calls = |from: &Machine, to: &Machine| {
            let (ours, theirs) = (from.live_data()?, to.live_data()?);
            let is_heard = ours.cluster_id == theirs.cluster_id
                && !from.is_isolated
                && !to.is_isolated
                && !theirs.log.removed.contains(&ours.member_id);
            let url = ours
                .log
                .member(theirs.member_id)
                .filter(|_| is_heard)?
                .peer_endpoints()
                .next()?;
            Some(to.takes_call(
                Side::Peer,
                &url,
                from.trusted(Side::Peer),
                &from.served(Side::Peer),
                now,
            ))
        };
        let (first, second) = (&self.machines[one], &self.machines[other]);
        one == other || calls(first, second) == Some(true) || calls(second, first) == Some(true)
    }

    /// Returns the leader that a member hears from.
    pub fn leader_of(&self, host: &str, now: Timestamp) -> Option<&str> {
        let data = self.machines.get(host)?.live_data()?;
        let leader = self.leaders.get(&data.cluster_id)?;
        self.talk(leader, host, now).then_some(leader)
    }

    /// As in Raft, a member votes only for a log that goes at least as far as its own.
    fn can_lead(&self, host: &str, own: &Data, now: Timestamp) -> bool {
        let is_voter = |id| own.log.voters().any(|listed| listed.id == id);
        let votes = self.live().filter(|(other, theirs)| {
            is_voter(theirs.member_id)
                && theirs.log.position <= own.log.position
                && self.talk(host, other, now)
        });
        is_voter(own.member_id) && votes.count() > own.log.voters().count() / 2
    }

    /// Lets the members do all that they would do by themselves. Tells whether any cluster has a
    /// quorum.
    pub fn settle(&mut self, now: Timestamp) -> bool {
        let mut candidates: Vec<_> = self
            .live()
            .filter(|(host, data)| self.can_lead(host, data, now))
            .collect();
        candidates.sort_by_key(|(host, data)| {
            (
                data.log.position,
                self.leaders.get(&data.cluster_id) == Some(host),
                std::cmp::Reverse(*host),
            )
        });
        let elected: BTreeMap<_, _> = candidates
            .into_iter()
            .map(|(host, data)| (data.cluster_id, host.clone()))
            .collect();

        let previous = std::mem::replace(&mut self.leaders, elected.clone());
        for (cluster_id, leader) in elected {
            if previous.get(&cluster_id) != Some(&leader) {
                self.commit(&leader, now, |log| log.position.term += 1);
            }
            self.publish_members(&leader, now);
            self.replicate(&leader, now);
        }
        !self.leaders.is_empty()
    }

    /// Each member tells its name and its client URLs. The cluster's release is that of its
    /// oldest member, once all of them have told theirs.
    fn publish_members(&mut self, leader: &str, now: Timestamp) {
        let log = self.machines[leader].data.as_ref().unwrap().log.clone();
        let mut members = log.members.clone();
        let mut releases = Vec::new();
        for (host, data) in self.live().filter(|(host, _)| self.talk(leader, host, now)) {
            let process = self.machines[host].process.as_ref().unwrap();
            if let Some(listed) = members
                .iter_mut()
                .find(|listed| listed.id == data.member_id)
            {
                listed.name = process.settings.get("name").unwrap().to_owned();
                listed.client_urls = process.settings.list(Side::Client.flags().advertise);
                releases.push(process.version.minor);
            }
        }

        let oldest = releases
            .iter()
            .min()
            .filter(|_| releases.len() == members.len());
        let is_downgrading = log.is_downgrading
            && (oldest.is_none() || releases.iter().any(|release| *release > log.minor_release));
        let minor_release = match oldest {
            Some(oldest) if !log.is_downgrading => log.minor_release.max(*oldest),
            _ => log.minor_release,
        };
        if members != log.members
            || minor_release != log.minor_release
            || is_downgrading != log.is_downgrading
        {
            self.commit(leader, now, |log| {
                log.members = members;
                log.minor_release = minor_release;
                log.is_downgrading = is_downgrading;
            });
        }
    }

    /// Each member that hears from the leader gets all that it has. One that was removed exits.
    fn replicate(&mut self, leader: &str, now: Timestamp) {
        let Data {
            log, cluster_id, ..
        } = self.machines[leader].data.clone().unwrap();
        let is_behind = |(host, data): &(&String, &Data)| {
            !Rc::ptr_eq(&data.log, &log) && self.talk(leader, host, now)
        };
        let followers: Vec<_> = self
            .live()
            .filter(is_behind)
            .map(|(host, _)| host.clone())
            .collect();
        for host in followers {
            self.machine(&host).data.as_mut().unwrap().log = log.clone();
        }

        for machine in self
            .machines
            .values_mut()
            .filter(|machine| !machine.is_isolated)
        {
            let must_exit = |data: &Data, process: &Process| {
                data.cluster_id == cluster_id
                    && (log.removed.contains(&data.member_id)
                        || process.version.minor < data.log.minor_release)
            };
            if machine
                .data
                .as_ref()
                .zip(machine.process.as_ref())
                .is_some_and(|(data, process)| must_exit(data, process))
            {
                machine.process = None;
            }
        }
    }

    fn commit<T>(&mut self, leader: &str, now: Timestamp, entry: impl FnOnce(&mut Log) -> T) -> T {
        let log = Rc::make_mut(&mut self.machine(leader).data.as_mut().unwrap().log);
        log.position.index += 1;
        let result = entry(log);
        self.replicate(leader, now);
        result
    }

    /// Commits an entry through a member, if that hears from a leader.
    pub fn propose<T>(
        &mut self,
        host: &str,
        now: Timestamp,
        entry: impl FnOnce(&mut Log) -> T,
    ) -> Result<T, CallError> {
        self.settle(now);
        let leader = self
            .leader_of(host, now)
            .ok_or_else(|| refusal("no leader"))?
            .to_owned();
        Ok(self.commit(&leader, now, entry))
    }

    /// Tells whether a majority of the voters have a write on a disk that still exists.
    pub fn keeps(&self, write: usize) -> bool {
        let log = &self.newest().log;
        let copies = self
            .machines
            .values()
            .filter_map(|machine| machine.data.as_ref());
        let holders = copies.filter(|data| {
            log.voters().any(|listed| listed.id == data.member_id)
                && data.log.writes.contains_key(&write)
        });
        holders.count() > log.voters().count() / 2
    }

    pub fn change(
        &mut self,
        host: &str,
        change: &MemberChange,
        now: Timestamp,
    ) -> Result<(), CallError> {
        let texts = |urls: &[Endpoint]| urls.iter().map(ToString::to_string).collect();
        self.settle(now);
        let leader = self
            .leader_of(host, now)
            .ok_or_else(|| refusal("no leader"))?
            .to_owned();
        let Data {
            log, cluster_id, ..
        } = self.machines[&leader].data.clone().unwrap();
        let index = |id: &u64| {
            log.members
                .iter()
                .position(|listed| listed.id == *id)
                .ok_or_else(|| refusal("member not found"))
        };
        let follower = |id: &u64| {
            self.live()
                .find(|(host, data)| data.member_id == *id && self.talk(&leader, host, now))
                .map(|(host, _)| host.clone())
        };

        let mut members = log.members.clone();
        let mut removed = None;
        match change {
            MemberChange::AddLearner(_) if members.iter().any(|listed| listed.is_learner) => {
                return Err(refusal("too many learner members"));
            }
            MemberChange::AddLearner(urls) => {
                self.added_members += 1;
                members.push(Member {
                    id: 0xa0 + self.added_members,
                    peer_urls: texts(urls),
                    is_learner: true,
                    ..Member::default()
                });
            }
            MemberChange::SetPeerUrls(id, urls) => members[index(id)?].peer_urls = texts(urls),
            MemberChange::Promote(id) => {
                members[index(id)?].is_learner = false;
                follower(id).ok_or_else(|| {
                    refusal("can only promote a learner member which is in sync with leader")
                })?;
            }
            MemberChange::Remove(id) => removed = Some(members.remove(index(id)?).id),
            MemberChange::MoveLeader(id) => {
                let successor = follower(id).ok_or_else(|| refusal("bad leader transferee"))?;
                self.leaders.insert(cluster_id, successor);
                return Ok(());
            }
            MemberChange::EnableDowngrade(to)
                if log.is_downgrading || to.minor + 1 != log.minor_release =>
            {
                return Err(refusal("invalid downgrade target version"));
            }
            MemberChange::EnableDowngrade(to) => {
                self.commit(&leader, now, |log| {
                    log.minor_release = to.minor;
                    log.is_downgrading = true;
                });
                return Ok(());
            }
            MemberChange::CancelDowngrade => {
                self.commit(&leader, now, |log| log.is_downgrading = false);
                return Ok(());
            }
            MemberChange::Disarm(..) => return Err(refusal("not capable")),
        }

        self.commit(&leader, now, |log| {
            log.members = members;
            log.removed.extend(removed);
        });
        Ok(())
    }

    /// Changes what every member has stored, as no call could.
    pub fn tamper(&mut self, edit: impl Fn(&mut Log)) {
        for data in self
            .machines
            .values_mut()
            .filter_map(|machine| machine.data.as_mut())
        {
            edit(Rc::make_mut(&mut data.log));
        }
    }
}

fn founders(settings: &Settings) -> Vec<Member> {
    let founder = |entry: &String| {
        let (name, url) = entry.split_once('=').unwrap();
        Member {
            id: id_of(url),
            name: name.to_owned(),
            peer_urls: vec![url.to_owned()],
            ..Member::default()
        }
    };
    settings
        .list("initial-cluster")
        .iter()
        .map(founder)
        .collect()
}

pub fn refusal(message: &str) -> CallError {
    CallError::from_status(9, format!("etcdserver: {message}"))
}
