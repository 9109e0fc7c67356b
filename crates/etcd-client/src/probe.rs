//! Observes an endpoint as the API server would meet it. Nothing is written, and nothing is checked
//! here.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::join_all;
use jiff::Timestamp;
use net::Dialer;
use net::{Endpoint, Scheme};
use text::Version;
use tokio::time::{Instant, sleep, timeout_at};

use super::connect::{connect, knock_next_door};
use super::web::{Fetched, Page, WebClient};
use super::{
    CallError, Client, Credentials, Fault, Handshake, Header, Member, Metrics, Protocol, Rights,
    Stage, Status,
};
use crate::error::Refusal;
use crate::messages::MemberAlarm;
use crate::peer_view::PeerView;

/// This says how long a member that reaches no majority may be without a leader: its peers may be
/// starting.
const ELECTION_GRACE: Duration = Duration::from_millis(1500);
const LEADER_POLL: Duration = Duration::from_millis(100);
/// This limits the side questions to a server that has already answered, so that they cannot hold
/// up the verdict.
const SECOND_LOOK: Duration = Duration::from_millis(700);

const METRICS_PAGE: &str = "/metrics";

/// A balancer that takes turns shows a second backend in this many connections.
const MORE_CONNECTIONS: usize = 2;
/// An endpoint that is not one member's own gets this many, for a balancer that chooses at random.
const CONNECTIONS_TO_A_BALANCER: usize = 10;

#[derive(Clone, Copy, Debug)]
pub struct Prober<'a> {
    pub credentials: &'a Credentials,
    /// These are the keys to read, such as `/registry/`.
    pub prefix: &'a str,
    /// This limits the whole probe of one endpoint, from the name look-up to the read.
    pub timeout: Duration,
    pub now: Timestamp,
    pub reads_metrics: bool,
}

#[derive(Clone, Debug)]
pub struct Probe {
    pub endpoint: Endpoint,
    pub handshake: Handshake,
    pub outcome: Result<Answer, Fault>,
}

/// This is what a server that speaks etcd's gRPC said.
#[derive(Clone, Debug)]
pub struct Answer {
    /// This is None if etcd's auth withholds it.
    pub status: Option<Status>,
    /// Says which member of which cluster answered.
    pub header: Option<Header>,
    /// This is empty if a learner answered, or if etcd's auth withholds it.
    pub members: Vec<Member>,
    /// These are the alarms of the whole cluster.
    pub alarms: Vec<MemberAlarm>,
    /// This says why the alarms could not be read, if the member has a quorum and refused.
    pub alarms_withheld: Option<String>,
    pub read: Read,
    /// This is the revision that the read saw.
    pub revision: Option<i64>,
    /// This is None unless etcd's auth limits the caller.
    pub rights: Option<Rights>,
    pub metrics: Option<Metrics>,
    /// These are the other members that further connections led to, as behind a load balancer.
    pub others_behind: Vec<Header>,
    /// These are the addresses of the endpoint's name that did not answer, while another did.
    pub silent_addresses: Vec<IpAddr>,
    /// etcd's gRPC proxy hides the member list, so `members` then has only the member that answered.
    pub is_grpc_proxy: bool,
    /// This is the `/version` page, which kubeadm's preflight reads and which shows the server's
    /// clock.
    pub version_page: Result<Page, Fault>,
}

impl Default for Answer {
    fn default() -> Self {
        Self {
            status: None,
            header: None,
            members: Vec::new(),
            alarms: Vec::new(),
            alarms_withheld: None,
            read: Read::Stalled,
            revision: None,
            rights: None,
            metrics: None,
            others_behind: Vec::new(),
            silent_addresses: Vec::new(),
            is_grpc_proxy: false,
            version_page: Err(Fault::TimedOut(Stage::Answer)),
        }
    }
}

/// This is the outcome of a linearizable read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Read {
    Keys(i64),
    /// etcd's auth lets the caller read the prefix and not write it.
    WriteDenied,
    Denied(String),
    NoLeader,
    Learner,
    /// The member names a leader, and the read did not return.
    Stalled,
    Failed(String),
}

impl Prober<'_> {
    pub async fn probe(&self, endpoint: &Endpoint) -> Probe {
        let deadline = Instant::now() + self.timeout;
        let connection = connect(
            endpoint,
            self.credentials,
            Protocol::Http2,
            self.now,
            deadline,
        )
        .await;
        let asked = async {
            self.ask(
                &Client::over(connection.stream?, endpoint, self.credentials, self.timeout).await?,
                deadline,
            )
            .await
        };
        let mut handshake = connection.handshake;
        // The read keeps its own deadline, so that what was learnt before it is not lost.
        let outcome = match timeout_at(deadline + SECOND_LOOK, asked)
            .await
            .unwrap_or(Err(Fault::TimedOut(Stage::Answer).into()))
        {
            Ok(answer) => Ok(self.look_behind(endpoint, answer).await),
            Err(error) if error.is_denied() => Ok(Answer {
                read: Read::Denied(error.to_string()),
                ..Answer::default()
            }),
            Err(CallError::Transport(fault)) => {
                Err(self.look_closer(endpoint, fault, &mut handshake).await)
            }
            Err(refusal) => Err(Fault::NotEtcd(format!(
                "it speaks gRPC, and answers etcd's calls with: {refusal}"
            ))),
        };
        Probe {
            endpoint: endpoint.clone(),
            handshake,
            outcome,
        }
    }

    /// GETs a path over HTTP/1.1.
    pub async fn get(&self, endpoint: &Endpoint, path: &str) -> Fetched<Page> {
        self.get_by(endpoint, path, Instant::now() + self.timeout)
            .await
    }

    /// Returns None if the port serves none.
    pub async fn metrics(&self, endpoint: &Endpoint) -> Option<Metrics> {
        self.get(endpoint, METRICS_PAGE)
            .await
            .outcome
            .ok()
            .map(Metrics::from)
    }

    /// Asks a peer port for its members.
    pub async fn peer_view(&self, endpoint: &Endpoint) -> Fetched<PeerView> {
        let Fetched {
            mut handshake,
            outcome: page,
        } = self.get(endpoint, "/members").await;
        if let Err(fault) = &page {
            self.test_the_way(endpoint, fault, &mut handshake).await;
        }
        Fetched {
            handshake,
            outcome: page.and_then(|page| PeerView::from_page(&page).ok_or_else(|| foreign(&page))),
        }
    }

    async fn get_by(&self, endpoint: &Endpoint, path: &str, deadline: Instant) -> Fetched<Page> {
        WebClient::new(endpoint, self.credentials, self.now)
            .get(path, deadline)
            .await
    }

    fn soon(&self) -> Instant {
        Instant::now() + SECOND_LOOK.min(self.timeout)
    }

    async fn ask(&self, client: &Client, deadline: Instant) -> Result<Answer, CallError> {
        let status = match timeout_at(deadline, client.status())
            .await
            .map_err(|_| Fault::TimedOut(Stage::Answer))?
        {
            Err(error) if error.is_denied() => None,
            other => Some(other?),
        };
        let read = async {
            if status.as_ref().is_some_and(|status| status.is_learner) {
                return Answer {
                    read: Read::Learner,
                    ..Answer::default()
                };
            }
            tokio::select! {
                answer = self.read(client) => answer,
                read = self.watch_leader(client, deadline) => Answer { read, ..Answer::default() },
            }
        };
        let pages = async {
            let mut web = WebClient::new(client.endpoint(), self.credentials, self.now);
            let version = web.get("/version", self.soon()).await.outcome;
            let metrics = if self.reads_metrics {
                web.get(METRICS_PAGE, deadline).await.outcome.ok()
            } else {
                None
            };
            (version, metrics.map(Metrics::from))
        };
        let (answer, members, (version_page, metrics)) =
            tokio::join!(read, timeout_at(deadline, client.members()), pages);
        // The read has waited out an election.
        let status = match status {
            Some(old) if old.leader == 0 && answer.read != Read::NoLeader => Some(
                timeout_at(self.soon(), client.status())
                    .await
                    .ok()
                    .and_then(Result::ok)
                    .unwrap_or(old),
            ),
            status => status,
        };
        let (listed_by, members) = members
            .ok()
            .and_then(Result::ok)
            .map(|list| (list.header, list.members))
            .unzip();
        let header = status
            .as_ref()
            .map(|status| status.header.clone())
            .or(listed_by);
        // The proxy lists itself, without an ID.
        let mut members: Vec<_> = members.into_iter().flatten().collect();
        let is_grpc_proxy = members.iter().any(|listed| listed.id == 0);
        if is_grpc_proxy {
            members = Vec::from_iter(header.as_ref().map(|header| Member {
                id: header.member_id,
                name: format!("{:x}", header.member_id),
                client_urls: vec![client.endpoint().to_string()],
                ..Member::default()
            }));
        }
        let shows_alarms = |status: &&Status| {
            status
                .version
                .parse()
                .is_ok_and(|version: Version| version >= Version::new(3, 4, 0))
        };
        let alarms = match (status.as_ref().filter(shows_alarms), &answer.read) {
            (Some(status), _) => Ok(status.alarms()),
            (None, Read::NoLeader | Read::Learner | Read::Stalled) => Ok(Vec::new()),
            (None, _) => client.alarms().await,
        };
        Ok(Answer {
            status,
            header,
            members,
            is_grpc_proxy,
            alarms_withheld: alarms.as_ref().err().map(ToString::to_string),
            alarms: alarms.unwrap_or_default(),
            metrics,
            version_page,
            ..answer
        })
    }

    /// Gives the read, its revision and the caller's rights.
    async fn read(&self, client: &Client) -> Answer {
        let counted = loop {
            let read = match client.count_keys(self.prefix).await {
                Ok(counted) => break counted,
                Err(error) if error.is_denied() => Read::Denied(error.to_string()),
                // With auth on, a learner hides its status.
                Err(error) if error.is(Refusal::Learner) => Read::Learner,
                // The watch on the leader decides what these mean.
                Err(error) if error.is(Refusal::NoLeader) || error.is(Refusal::TimedOut) => {
                    sleep(LEADER_POLL).await;
                    continue;
                }
                Err(CallError::Transport(Fault::TimedOut(_))) => Read::Stalled,
                Err(error) => Read::Failed(error.to_string()),
            };
            return Answer {
                read,
                ..Answer::default()
            };
        };
        let leaf = self
            .credentials
            .identity
            .as_ref()
            .map(|identity| &identity.leaf);
        let login = self.credentials.login.as_ref().map(|login| &login.user);
        let rights = match login.or(leaf.and_then(|leaf| leaf.subject.common_name.as_ref())) {
            Some(user) => client.rights(user, self.prefix).await.ok().flatten(),
            None => None,
        };
        let is_read_only = rights.is_some_and(|rights| !rights.writes_prefix);
        let read = if is_read_only {
            Read::WriteDenied
        } else {
            Read::Keys(counted.count)
        };
        Answer {
            read,
            revision: Some(counted.header.revision),
            rights,
            ..Answer::default()
        }
    }

    /// Ends at the deadline, or sooner if the member has no leader and no election can give it one.
    async fn watch_leader(&self, client: &Client, deadline: Instant) -> Read {
        let mut last_led = Instant::now();
        let mut leaderless = false;
        let watch = async {
            loop {
                sleep(LEADER_POLL).await;
                leaderless = client.status().await.is_ok_and(|status| status.leader == 0);
                if leaderless && last_led.elapsed() < ELECTION_GRACE {
                    continue;
                } else if leaderless && !self.reaches_majority(client).await {
                    break;
                }
                last_led = Instant::now();
            }
        };
        let _ = timeout_at(deadline, watch).await;
        if leaderless {
            Read::NoLeader
        } else {
            Read::Stalled
        }
    }

    async fn reaches_majority(&self, client: &Client) -> bool {
        let (Ok(list), Some(metrics)) =
            tokio::join!(client.members(), self.metrics(client.endpoint()))
        else {
            return false;
        };
        let voters = || list.members.iter().filter(|member| !member.is_learner);
        let reached = voters()
            .filter(|voter| voter.id == list.header.member_id || metrics.peers.contains(&voter.id));
        reached.count() > voters().count() / 2
    }

    /// Tries each address of the endpoint's name, and more connections. One answer says nothing
    /// about the other servers behind a name or a load balancer.
    async fn look_behind(&self, endpoint: &Endpoint, answer: Answer) -> Answer {
        let Some(first) = answer
            .header
            .clone()
            .filter(|_| self.reads_metrics && !answer.is_grpc_proxy)
        else {
            return answer;
        };
        let dialer = &self.credentials.dialer;
        let mut addresses = dialer
            .resolve(&endpoint.host, self.soon())
            .await
            .map_or_else(|_| Vec::new(), text::distinct);
        if addresses.len() == 1 {
            addresses.clear();
        }
        let advertisers = answer.members.iter().filter(|member| {
            member
                .client_urls
                .iter()
                .any(|url| endpoint.is_address_of(url))
        });
        let count = if advertisers.count() == 1 {
            MORE_CONNECTIONS
        } else {
            CONNECTIONS_TO_A_BALANCER
        };

        let (by_address, by_name) = tokio::join!(
            join_all(
                addresses
                    .iter()
                    .map(|address| self.who_answers(endpoint, dialer.at(*address)))
            ),
            join_all((0..count).map(|_| self.who_answers(endpoint, dialer.clone())))
        );
        let silent = addresses
            .iter()
            .zip(&by_address)
            .filter(|(_, header)| header.is_none());
        let silent_addresses = silent.map(|(address, _)| *address).collect();
        let is_other =
            |it: &Header| (it.cluster_id, it.member_id) != (first.cluster_id, first.member_id);
        Answer {
            others_behind: by_address
                .into_iter()
                .chain(by_name)
                .flatten()
                .filter(is_other)
                .collect(),
            silent_addresses,
            ..answer
        }
    }

    async fn who_answers(&self, endpoint: &Endpoint, dialer: Dialer) -> Option<Header> {
        let credentials = Credentials {
            dialer,
            ..self.credentials.clone()
        };
        let ask = async {
            let connection = connect(
                endpoint,
                &credentials,
                Protocol::Http2,
                self.now,
                self.soon(),
            )
            .await;
            let client = Client::over(
                connection.stream.ok()?,
                endpoint,
                &credentials,
                self.timeout,
            )
            .await
            .ok()?;
            Some(client.members().await.ok()?.header)
        };
        timeout_at(self.soon(), ask).await.ok()?
    }

    /// Tests the network path, after a call that got no answer.
    async fn test_the_way(&self, endpoint: &Endpoint, fault: &Fault, handshake: &mut Handshake) {
        if matches!(fault, Fault::TimedOut(Stage::Tls)) && handshake.served.is_empty() {
            // A TLS server that serves at all hangs up on this at once.
            let page = self
                .get_by(&endpoint.with_scheme(Scheme::Http), "/version", self.soon())
                .await
                .outcome;
            handshake.takes_small_packets = matches!(page, Err(Fault::Closed | Fault::NotEtcd(_)));
        }
        handshake.other_port =
            knock_next_door(endpoint, self.credentials, fault, self.soon()).await;
    }

    /// Tries HTTP/1.1 and the other scheme, which often show why gRPC has failed.
    async fn look_closer(
        &self,
        endpoint: &Endpoint,
        fault: Fault,
        handshake: &mut Handshake,
    ) -> Fault {
        if !matches!(
            fault,
            Fault::Closed
                | Fault::NotEtcd(_)
                | Fault::Tls(_)
                | Fault::ServesPlain
                | Fault::TimedOut(Stage::Answer)
        ) {
            self.test_the_way(endpoint, &fault, handshake).await;
            return fault;
        }
        let flipped = endpoint.with_scheme(if endpoint.scheme == Scheme::Http {
            Scheme::Https
        } else {
            Scheme::Http
        });
        let other_scheme = async {
            // Nothing is sent in the clear to a server that has shown a certificate.
            if handshake.served.is_empty() {
                Some(self.get_by(&flipped, "/members", self.soon()).await)
            } else {
                None
            }
        };
        let (
            Fetched {
                handshake: seen,
                outcome: page,
            },
            other,
        ) = tokio::join!(self.get_by(endpoint, "/members", self.soon()), other_scheme);
        let (other_seen, other_page) = other.map_or((Handshake::default(), None), |other| {
            (other.handshake, other.outcome.ok())
        });
        if handshake.served.is_empty() {
            *handshake = seen;
        }
        if let Some(view) = page.iter().chain(&other_page).find_map(PeerView::from_page) {
            return Fault::PeerPort(view);
        }
        match (page, fault) {
            _ if endpoint.scheme == Scheme::Http && !other_seen.served.is_empty() => {
                Fault::ServesTls
            }
            (Ok(page), fault) if !matches!(fault, Fault::TimedOut(_)) => {
                let version = self
                    .get_by(endpoint, "/version", self.soon())
                    .await
                    .outcome
                    .ok();
                let version = version.and_then(|page| page.etcd_version()?.parse().ok());
                version.map_or_else(
                    || foreign(&page),
                    |version| Fault::PagesOnly {
                        version,
                        server: server_of(&page),
                    },
                )
            }
            _ if endpoint.scheme == Scheme::Https && other_page.is_some() => Fault::ServesPlain,
            (Err(closer @ (Fault::ClientRefused(_) | Fault::NotEtcd(_))), _) => closer,
            (_, Fault::ServesPlain) => Fault::NotEtcd("it speaks neither TLS nor HTTP".to_owned()),
            (_, fault) => fault,
        }
    }
}

/// Returns words that name the server, to follow a noun.
fn server_of(page: &Page) -> String {
    page.header("server")
        .map_or(String::new(), |server| format!(" ({server})"))
}

fn foreign(page: &Page) -> Fault {
    let server = server_of(page);
    Fault::NotEtcd(format!(
        "it is an HTTP server{server} that does not serve etcd's gRPC API"
    ))
}
