//! What members would answer. They are `a`, `b` and so on, with those letters as IDs, at 192.0.2.1
//! and up. `a` leads.

use std::rc::Rc;
use std::sync::LazyLock;

use etcd_client::{
    Alarm, Answer, Credentials, DataHash, Fault, Handshake, Header, Member, MemberAlarm, Metrics,
    Page, Probe, Read, Status,
};
use jiff::{SignedDuration, Timestamp};
use net::Endpoint;
use observe::{ClusterState, MemberState, Standing, View};
use pki::{Algorithm, Authority, Identity, Name, PrivateKey, Profile, San, Usage, Validity};
use rules::advice::Advice;
use rules::endpoint::EndpointRules;

pub const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);
pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;
pub const D: usize = 3;
pub const QUOTA: u64 = 1_000_000;

pub static CA: LazyLock<Authority> = LazyLock::new(|| authority("etcd-ca"));

pub fn authority(name: &str) -> Authority {
    Authority::create(name, new_key(), days(-100, 1000)).unwrap()
}

fn new_key() -> PrivateKey {
    PrivateKey::generate(Algorithm::EcdsaP256).unwrap()
}

/// Counted from [`NOW`].
pub fn days(from: i64, until: i64) -> Validity {
    let moment = |days: i64| NOW + SignedDuration::from_hours(days * 24);
    Validity {
        not_before: moment(from),
        not_after: moment(until),
    }
}

/// A pair that is good for every member, and for a client.
pub fn pair(ca: &Authority, validity: Validity) -> Identity {
    let sans = (A..=D).map(|index| San::for_host(&host(index))).collect();
    let profile = Profile {
        subject: Name::new(None, "caller"),
        sans,
        usages: vec![Usage::Server, Usage::Client],
    };
    let key = new_key();
    Identity::new(&[ca.issue(&profile, &key.public, validity).unwrap()], key).unwrap()
}

pub static PAIR: LazyLock<Identity> = LazyLock::new(|| pair(&CA, days(-10, 300)));

pub fn credentials() -> Rc<Credentials> {
    Rc::new(Credentials {
        roots: Some(vec![CA.certificate.clone()]),
        identity: Some(PAIR.clone()),
        ..Credentials::default()
    })
}

pub fn handshake(served: &Identity) -> Handshake {
    let served = served.chain();
    Handshake {
        verdict: Some(pki::verify(
            &served,
            std::slice::from_ref(&CA.certificate),
            &[Usage::Server],
            NOW,
        )),
        served,
        covers_host: true,
        asked_for: Some(vec![CA.certificate.subject.clone()]),
        agreed_on_protocol: true,
        ..Handshake::default()
    }
}

pub fn host(index: usize) -> String {
    format!("192.0.2.{}", index + 1)
}

pub fn id(index: usize) -> u64 {
    0xa + index as u64
}

pub fn url(index: usize, port: u16) -> Endpoint {
    format!("https://{}:{port}", host(index)).parse().unwrap()
}

pub fn listed(index: usize) -> Member {
    let [client_urls, peer_urls] = [2379, 2380].map(|port| vec![url(index, port).to_string()]);
    Member {
        id: id(index),
        name: format!("{:x}", id(index)),
        peer_urls,
        client_urls,
        is_learner: false,
    }
}

pub struct Cluster {
    /// One without a probe was not asked.
    pub members: Vec<MemberState>,
}

impl Cluster {
    pub fn of(size: usize) -> Self {
        let member = |index| {
            let header = Header {
                cluster_id: 0x100,
                member_id: id(index),
                revision: 7,
            };
            let status = Status {
                header: header.clone(),
                version: "3.5.30".to_owned(),
                db_size: 100_000,
                leader: id(A),
                raft_index: 20,
                raft_term: 2,
                ..Status::default()
            };
            let peers = (0..size).filter(|other| *other != index).map(id).collect();
            let body = r#"{"etcdserver":"3.5.30"}"#.into();
            let answer = Answer {
                status: Some(status),
                header: Some(header),
                members: (0..size).map(listed).collect(),
                read: Read::Keys(0),
                revision: Some(7),
                metrics: Some(Metrics {
                    quota_bytes: Some(QUOTA),
                    member_id: Some(id(index)),
                    peers,
                    ..Metrics::default()
                }),
                version_page: Ok(Page {
                    status: http::StatusCode::OK,
                    headers: http::HeaderMap::new(),
                    body,
                    asked: NOW,
                    received: NOW,
                }),
                ..Answer::default()
            };
            let probe = Probe {
                endpoint: url(index, 2379),
                handshake: handshake(&PAIR),
                outcome: Ok(answer),
            };
            let name = probe.endpoint.to_string();
            MemberState {
                name,
                credentials: credentials(),
                client: Some(probe),
                ..MemberState::default()
            }
        };
        Self {
            members: (0..size).map(member).collect(),
        }
    }

    pub fn state(&self) -> ClusterState {
        let is_asked = |member: &&MemberState| member.client.is_some() || member.sought.is_some();
        ClusterState::new(self.members.iter().filter(is_asked).cloned().collect())
    }

    pub fn advise<T>(&self, rule: impl FnOnce(Advice) -> T) -> T {
        rule(Advice::without_files(&self.state()))
    }

    pub fn call<T>(&self, rule: impl FnOnce(&EndpointRules) -> T) -> T {
        self.advise(|advice| {
            rule(&EndpointRules {
                credentials: &self.members[A].credentials,
                ca_setting: "caFile",
                pair_settings: "certFile and keyFile",
                prefix: "/registry/",
                members: &advice.state.known_members(),
                advice,
                now: NOW,
            })
        })
    }

    pub fn probe(&mut self, index: usize) -> &mut Probe {
        self.members[index].client.as_mut().unwrap()
    }

    pub fn answer(&mut self, index: usize) -> &mut Answer {
        self.probe(index).outcome.as_mut().unwrap()
    }

    pub fn status(&mut self, index: usize) -> &mut Status {
        self.answer(index).status.as_mut().unwrap()
    }

    pub fn each(&mut self, change: impl Fn(&mut Answer)) -> &mut Self {
        self.members
            .iter_mut()
            .filter_map(|member| member.client.as_mut()?.outcome.as_mut().ok())
            .for_each(change);
        self
    }

    /// This machine cannot use it. The other members still reach it.
    pub fn fail(&mut self, index: usize, fault: Fault) -> &mut Self {
        self.probe(index).outcome = Err(fault);
        self
    }

    fn disconnect(&mut self, index: usize) -> &mut Self {
        self.each(|answer| {
            answer
                .metrics
                .iter_mut()
                .for_each(|it| it.peers.retain(|peer| *peer != id(index)))
        })
    }

    pub fn stop(&mut self, index: usize) -> &mut Self {
        self.probe(index).handshake = Handshake::default();
        self.fail(index, Fault::Refused).disconnect(index)
    }

    /// It runs, and has no leader.
    pub fn cut_off(&mut self, index: usize) -> &mut Self {
        self.status(index).leader = 0;
        self.answer(index).read = Read::NoLeader;
        self.disconnect(index)
    }

    /// Only `a` is left.
    pub fn lose_quorum(&mut self) -> &mut Self {
        self.stop(B).stop(C).cut_off(A)
    }

    /// The others no longer list it.
    pub fn remove(&mut self, index: usize) -> &mut Self {
        self.each(|answer| {
            if answer
                .header
                .as_ref()
                .is_some_and(|header| header.member_id != id(index))
            {
                answer.members.retain(|listed| listed.id != id(index));
            }
        })
    }

    /// `d` is added, and never starts.
    pub fn add(&mut self, is_learner: bool) -> &mut Self {
        let added = Member {
            name: String::new(),
            client_urls: Vec::new(),
            is_learner,
            ..listed(D)
        };
        self.each(|answer| answer.members.push(added.clone()))
    }

    pub fn demote(&mut self, index: usize) -> &mut Self {
        self.each(|answer| answer.members[index].is_learner = true)
            .status(index)
            .is_learner = true;
        self.answer(index).read = Read::Learner;
        self.answer(index).members.clear();
        self
    }

    /// It is none of the endpoints, and was found through the list.
    pub fn seek(&mut self, index: usize) -> &mut Self {
        self.members[index].sought = Some(id(index));
        self
    }

    pub fn leave_out(&mut self, index: usize) -> &mut Self {
        self.members[index].client = None;
        self
    }

    pub fn raise(&mut self, by: u64, alarm: Alarm) -> &mut Self {
        self.each(|answer| {
            answer.alarms.push(MemberAlarm {
                member_id: by,
                alarm,
            })
        })
    }

    pub fn move_to_cluster(&mut self, index: usize, cluster_id: u64) -> &mut Self {
        self.answer(index).header.as_mut().unwrap().cluster_id = cluster_id;
        self
    }

    pub fn hashes(&mut self, values: &[u32]) -> &mut Self {
        for (member, &value) in self.members.iter_mut().zip(values) {
            member.hash = Some(Ok(DataHash {
                history: (0, 7),
                value,
            }));
        }
        self
    }

    /// A second look, in which each member shows what it first said, and these revisions, round by
    /// round.
    pub fn look_again(&mut self, revisions: [[i64; 3]; 3]) -> &mut Self {
        for (member, revisions) in self.members.iter_mut().zip(revisions) {
            let standing = Standing {
                member_id: member.id().unwrap(),
                members: member.stored_list().to_vec(),
                leader: member
                    .status()
                    .map(|status| (status.leader, status.raft_term)),
                process_start: None,
            };
            member.views = revisions
                .map(|revision| View {
                    revision: Some(revision),
                    standing: standing.clone(),
                })
                .into();
        }
        self
    }
}

/// For [`Cluster::look_again`].
pub const IDLE: [[i64; 3]; 3] = [[7; 3]; 3];
