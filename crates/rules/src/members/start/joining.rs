//! Whether a member without data gets into its cluster.

use etcd_client::{Fault, Member};
use member_config::{EtcdRelease, InitialIds, Peer, Side, initial_ids, shown};
use net::{Endpoint, UrlHost};
use observe::members::{Activity, PeerReport};
use report::codes::{etcd, member, startup};
use report::{Command, Finding, Fix, Severity};
use text::shell;

use super::directory;
use super::stopped::{Stopped, rebuilding};

pub fn check(it: &Stopped) -> Option<Finding> {
    let settings = it.member.settings();
    let name = it.member.settings().name()?;
    let peers = settings.initial_cluster()?;
    // A list without this member stops etcd earlier, and has its own finding.
    let own = peers.iter().find(|peer| peer.name == name)?;
    let joining = Joining {
        it,
        own,
        peers: &peers,
    };
    let answered = &it.member.start.peer_reports.answered;
    let knows_it = answered
        .iter()
        .find(|peer_report| joining.entry(peer_report).is_some());
    let is_asked = |peer_report: &&PeerReport| {
        peer_report.peer_urls.iter().any(|url| {
            joining
                .others()
                .any(|own| it.is_same(own, url) == Some(true))
        })
    };
    // A peer that has started alone says nothing about the cluster that the others are about to
    // found.
    let is_cluster =
        |peer_report: &&PeerReport| settings.joins() || peer_report.members.len() * 2 > peers.len();
    match knows_it.or_else(|| answered.iter().filter(is_asked).find(is_cluster)) {
        Some(peer_report) => joining.against(peer_report),
        None if settings.joins() => joining.without_answer().or_else(|| joining.unknown_name()),
        None => joining.unresolved(),
    }
}

struct Joining<'a> {
    it: &'a Stopped<'a>,
    /// This is its own part of `peers`, which is `initial-cluster`.
    own: &'a Peer,
    peers: &'a [Peer],
}

impl Joining<'_> {
    fn against(&self, peer_report: &PeerReport) -> Option<Finding> {
        let member = self.it.member;
        let settings = self.it.member.settings();
        let Some(entry) = self.entry(peer_report) else {
            return Some(self.unlisted(peer_report));
        };
        // A member publishes its client URLs when it first gets in.
        if !entry.client_urls.is_empty() {
            let message = format!(
                "{} has lost its data: the cluster knows it as member {:x}, which has run, and {} \
                 has no log",
                member.label,
                entry.id,
                self.it.data.paths.log.display()
            );
            let fix =
                Fix::from("if the data is only elsewhere or not mounted, put it back. Otherwise: ")
                    + rebuilding(member);
            return Some(self.it.about_data(startup::DATA_LOST.finding(message, fix)));
        }
        if !settings.joins() {
            return self.as_initial_member(peer_report, entry);
        }
        let cluster = format!("the cluster that {} joins", member.label);
        let too_old = peer_report
            .cluster_release
            .and_then(|needed| directory::too_old(settings, needed, &cluster));
        let too_old = too_old.map(|finding| finding.at(&member.config.home));
        self.other_list(peer_report, entry)
            .or_else(|| self.too_many_learners(peer_report))
            .or(too_old)
            .or_else(|| self.unknown_name())
    }

    fn unlisted(&self, peer_report: &PeerReport) -> Finding {
        let label = &self.it.member.label;
        let own = self
            .own
            .urls
            .iter()
            .map(Endpoint::to_string)
            .collect::<Vec<_>>();
        let shares_host = |listed: &&Member| {
            listed
                .peer_endpoints()
                .any(|url| self.own.urls.iter().any(|own| own.host == url.host))
        };
        let unstarted = || {
            peer_report
                .members
                .iter()
                .filter(|listed| listed.client_urls.is_empty())
        };
        let is_unclaimed = |listed: &&Member| {
            self.peers
                .iter()
                .all(|peer| self.fits(peer, listed) != Some(true))
        };
        if let Some(added) = unstarted().filter(is_unclaimed).max_by_key(shares_host) {
            let message = format!(
                "the cluster expects a member at {}, and {label} has the peer URL {}",
                text::list(&added.peer_urls),
                text::list(&own)
            );
            let fix = format!(
                "use the cluster's URL; or if that is the wrong one, run etcdctl member remove \
                 {:x}, and add it again with --peer-urls={}",
                added.id,
                shell(own.join(","))
            );
            return self.at(Side::Peer.flags().advertise, message, fix);
        }
        let message = format!(
            "{label} has no data, and the running cluster lists no member at {}, only {}: it was \
             never added, or was removed",
            text::list(&own),
            text::list(peer_report.members.iter().map(|listed| format!(
                "{} at {}",
                listed.label(),
                text::list(&listed.peer_urls)
            )))
        );
        let fix = if peer_report
            .members
            .iter()
            .any(|listed| listed.name == self.own.name)
        {
            Fix::from(format!("if it replaces the listed {label}, run "))
                + Command::ChangeToComplete(format!("replace {}=HOST", shell(label)))
        } else {
            format!(
                "run kubeadm-etcd members add; or by hand, etcdctl member add {} --learner \
                 --peer-urls={}, and use the settings that it prints",
                shell(label),
                shell(own.join(","))
            )
            .into()
        };
        etcd::NOT_A_MEMBER.finding(message, fix).at(self
            .it
            .member
            .settings()
            .place("initial-cluster"))
    }

    /// An initial member may come late, if it works out the same IDs as the others did.
    fn as_initial_member(&self, peer_report: &PeerReport, entry: &Member) -> Option<Finding> {
        let settings = self.it.member.settings();
        let label = &self.it.member.label;
        let InitialIds {
            member: id,
            cluster: cluster_id,
        } = initial_ids(settings)?;
        if id == entry.id && cluster_id == peer_report.cluster_id {
            return None;
        }
        let state = settings.spell("initial-cluster-state");
        let list = self.list_for(peer_report, entry);
        let (flag, why) = if entry.name.is_empty() {
            (
                "initial-cluster-state",
                format!("it was added to that one, and {state} is new"),
            )
        } else if id != entry.id {
            (
                "initial-cluster-token",
                format!(
                    "its {} is not the others'",
                    settings.spell("initial-cluster-token")
                ),
            )
        } else {
            (
                "initial-cluster",
                format!(
                    "its {} is not the others'",
                    settings.spell("initial-cluster")
                ),
            )
        };
        let message = format!(
            "{label} would create cluster {cluster_id:x}, and be refused by the running cluster \
             {:x}: {why}",
            peer_report.cluster_id
        );
        Some(self.at(flag, message, format!("set {state}=existing and {list}")))
    }

    fn other_list(&self, peer_report: &PeerReport, entry: &Member) -> Option<Finding> {
        let is_open = |peer, listed| self.fits(peer, listed) != Some(false);
        let settings = self.it.member.settings();
        let lacking: Vec<_> = peer_report
            .members
            .iter()
            .filter(|listed| !self.peers.iter().any(|peer| is_open(peer, listed)))
            .collect();
        let extra: Vec<_> = self
            .peers
            .iter()
            .filter(|peer| {
                !peer_report
                    .members
                    .iter()
                    .any(|listed| is_open(peer, listed))
            })
            .collect();
        let lacks = text::list(
            lacking
                .iter()
                .map(|listed| format!("{} at {}", listed.label(), text::list(&listed.peer_urls))),
        );
        let names = text::list(
            extra
                .iter()
                .map(|peer| format!("{} at {}", shown(&peer.name), text::list(&peer.urls))),
        );
        let predicate = match (lacking.is_empty(), extra.is_empty()) {
            (true, true) if self.peers.len() == peer_report.members.len() => return None,
            (true, true) => format!(
                "has {} members, and the cluster {}",
                self.peers.len(),
                peer_report.members.len()
            ),
            (true, false) => format!("names {names}, which is not a member"),
            (false, true) => format!("lacks {lacks}"),
            (false, false) => format!("names {names}, where the cluster has {lacks}"),
        };
        let message = format!(
            "{} cannot join: {} {predicate}",
            self.it.member.label,
            settings.spell("initial-cluster")
        );
        Some(self.at(
            "initial-cluster",
            message,
            format!("set {}", self.list_for(peer_report, entry)),
        ))
    }

    fn too_many_learners(&self, peer_report: &PeerReport) -> Option<Finding> {
        let settings = Some(self.it.member.settings())
            .filter(|settings| settings.release >= EtcdRelease::V3_6)?;
        let most = if settings.lacks("max-learners") {
            1
        } else {
            settings.number("max-learners")?
        };
        let count = peer_report
            .members
            .iter()
            .filter(|listed| listed.is_learner)
            .count();
        let flag = settings.spell("max-learners");
        let message = format!(
            "{} cannot join: the cluster has {count} learners, and {flag} allows {most}",
            self.it.member.label
        );
        (count as i128 > most)
            .then(|| self.at("max-learners", message, format!("set {flag}={count}")))
    }

    fn without_answer(&self) -> Option<Finding> {
        let settings = self.it.member.settings();
        let silent = &self.it.member.start.peer_reports.silent;
        let fault = |url: &Endpoint| {
            silent
                .iter()
                .find(|(own, _)| own == url)
                .map(|(_, fault)| format!("{url}: {fault}"))
        };
        let faults: Vec<_> = self.others().map(fault).collect::<Option<_>>()?;
        let state = settings.spell("initial-cluster-state");
        let list = settings.spell("initial-cluster");
        let why = if faults.is_empty() {
            format!("{list} names no other member")
        } else {
            format!("none of its peers answers ({})", text::list(&faults))
        };
        let fix = format!(
            "if the cluster exists, start its members first, list them all in {list}, and open \
             their peer ports. If this member has run before, look for its data. Only for a \
             cluster that never ran, set {state}=new on all"
        );
        let message = format!(
            "{} has no data and {state} is existing, so it must ask a running member, and {why}",
            self.it.member.label
        );
        Some(self.at("initial-cluster-state", message, fix))
    }

    /// etcd resolves the names in its list to compare it with the cluster's. 3.4 then gives up, and
    /// later ones may go on.
    fn unknown_name(&self) -> Option<Finding> {
        let start = &self.it.member.start;
        let settings = self.it.member.settings();
        let (url, _) = start
            .peer_reports
            .silent
            .iter()
            .find(|(_, fault)| matches!(fault, Fault::NoSuchHost(_)))?;
        let is_certain =
            settings.release <= EtcdRelease::V3_4 || start.activity == Activity::Starting;
        let message = format!(
            "{} cannot join yet: {} does not resolve here, and etcd tries for 30 seconds",
            self.it.member.label, url.host
        );
        let finding = etcd::NO_SUCH_HOST.finding(
            message,
            format!(
                "add {} to DNS, or to /etc/hosts on every member's host",
                url.host
            ),
        );
        let severity = if is_certain {
            Severity::Error
        } else {
            Severity::Warning
        };
        Some(
            finding
                .at(&settings.place("initial-cluster").narrow(&url.to_string()))
                .with_severity(severity),
        )
    }

    /// The rule for the settings leaves open whether two spellings of its own URL resolve alike.
    fn unresolved(&self) -> Option<Finding> {
        if !self.it.member.start.is_down {
            return None;
        }
        let settings = Some(self.it.member.settings())?;
        let ([advertised], [listed]) = (&settings.advertise(Side::Peer)?[..], &self.own.urls[..])
        else {
            return None;
        };
        let verdict = if advertised.port == listed.port && advertised.scheme == listed.scheme {
            self.it.is_same(advertised, listed)
        } else {
            None
        };
        let is_open = [advertised, listed]
            .iter()
            .any(|url| matches!(&url.host, UrlHost::Name(name) if name != "localhost"));
        (is_open && advertised.port == listed.port && verdict != Some(true)).then(|| {
            let message = format!(
                "etcd refuses to start: {advertised} and {listed} do not resolve to one address \
                 here"
            );
            let fix = format!(
                "write the same URL in {} and {}",
                settings.spell(Side::Peer.flags().advertise),
                settings.spell("initial-cluster")
            );
            member::INITIAL_CLUSTER
                .finding(message, fix)
                .at(settings.place("initial-cluster"))
        })
    }

    /// etcd takes its own ID from the member that has its URLs in `initial-cluster`.
    fn entry<'w>(&self, peer_report: &'w PeerReport) -> Option<&'w Member> {
        let by = |verdict| {
            peer_report
                .members
                .iter()
                .find(|listed| self.fits(self.own, listed) == verdict)
        };
        by(Some(true)).or_else(|| {
            by(None).filter(|listed| listed.name.is_empty() || listed.name == self.own.name)
        })
    }

    /// Returns None if that depends on a name that is not known here.
    fn fits(&self, peer: &Peer, listed: &Member) -> Option<bool> {
        let urls: Vec<_> = listed.peer_endpoints().collect();
        let has = |url: &Endpoint, verdict| {
            urls.iter()
                .any(|other| self.it.is_same(url, other) == verdict)
        };
        if urls.len() != peer.urls.len()
            || !peer
                .urls
                .iter()
                .all(|url| has(url, Some(true)) || has(url, None))
        {
            return Some(false);
        }
        peer.urls
            .iter()
            .all(|url| has(url, Some(true)))
            .then_some(true)
    }

    fn others(&self) -> impl Iterator<Item = &Endpoint> {
        self.peers
            .iter()
            .filter(|peer| peer.name != self.own.name)
            .flat_map(|peer| &peer.urls)
    }

    /// Returns `initial-cluster` as `etcdctl member add` would print it.
    fn list_for(&self, peer_report: &PeerReport, entry: &Member) -> String {
        let items = peer_report.members.iter().flat_map(|listed| {
            let name = if listed.id == entry.id {
                self.own.name.clone()
            } else {
                listed.label()
            };
            listed
                .peer_urls
                .iter()
                .map(move |url| format!("{name}={url}"))
        });
        format!(
            "{}={}",
            self.it.member.settings().spell("initial-cluster"),
            items.collect::<Vec<_>>().join(",")
        )
    }

    fn at(&self, flag: &str, message: String, fix: String) -> Finding {
        startup::JOIN
            .finding(message, fix)
            .at(self.it.member.settings().place(flag))
    }
}
