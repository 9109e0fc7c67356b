//! Who a member's data says it is, against its settings and against what the cluster knows.

use etcd_client::Member;
use member_config::{DEFAULT_PEER_URL, Side};
use net::Endpoint;
use observe::members::PeerReport;
use report::codes::{etcd, member, startup};
use report::{Command, Finding, Fix, Severity};
use text::shell;

use super::stopped::{Stopped, rebuilding};
use crate::advice::replacement;
use crate::members::stale::serves;

pub fn check(it: &Stopped) -> Option<Finding> {
    if it.data.log.member_id == 0 || it.member.settings().is_on("force-new-cluster") == Some(true) {
        return None;
    }
    [
        another_cluster,
        another_member,
        removed,
        restored_alone,
        alone,
    ]
    .iter()
    .find_map(|check| check(it))
    .map(|found| it.about_data(found))
}

/// Members call the stored URL. One that has moved still gets in by its own calls, unless all have
/// moved.
pub fn peer_url(it: &Stopped) -> Option<Finding> {
    let settings = it.member.settings();
    let list = it.list();
    if list.len() <= 1 {
        return None;
    }
    let entry = list
        .iter()
        .find(|listed| listed.id == it.data.log.member_id)?;
    if !settings.has(Side::Peer.flags().advertise) {
        return None;
    }
    let advertised = settings.advertise(Side::Peer)?;
    if it.is_listed_as_own(entry) || serves(&settings.listen(Side::Peer)?, entry) {
        return None;
    }
    let has_moved = |listed: &Member| {
        let mut peers = settings.peers();
        peers.any(|peer| {
            peer.name == listed.name && listed.peer_endpoints().all(|url| !peer.urls.contains(&url))
        })
    };
    let is_cut_off = it.fellows().next().is_none() && list.iter().all(has_moved);
    let message = format!(
        "the cluster has stored the peer URL {} for {}, and calls that, while the file advertises \
         {}{}",
        text::list(&entry.peer_urls),
        it.member.label,
        text::list(&advertised),
        if is_cut_off {
            "; all the others have moved too, so none reaches another"
        } else {
            ""
        }
    );
    let urls = advertised
        .iter()
        .map(Endpoint::to_string)
        .collect::<Vec<_>>()
        .join(",");
    let update = format!(
        "etcdctl member update {:x} --peer-urls={}",
        entry.id,
        shell(urls)
    );
    let fix = if is_cut_off {
        Fix::from(format!(
            "start the members at the stored URLs, and change one at a time with {update}. If those addresses are gone, run "
        )) + Command::change("recover --rebuild")
    } else {
        format!("while the others have a quorum, store the new URL: {update}").into()
    };
    let finding = member::STORED_PEER_URL
        .finding(message, fix)
        .at(settings.place(Side::Peer.flags().advertise));
    Some(finding.with_severity(if is_cut_off {
        Severity::Error
    } else {
        Severity::Warning
    }))
}

fn another_cluster(it: &Stopped) -> Option<Finding> {
    let own = it.data.log.cluster_id;
    let stored = it.data.members();
    let awaits_it = |peer_report: &&PeerReport| {
        // Data of a cluster of one knows no peer, so the witness is one that the settings name.
        let is_named = || {
            peer_report.peer_urls.iter().any(|url| {
                it.member
                    .settings()
                    .listed_peer_urls()
                    .any(|own| own == *url)
            })
        };
        peer_report
            .members
            .iter()
            .any(|listed| it.is_listed_as_own(listed))
            || (stored.len() < 2 && is_named())
    };
    // Where its data names the peers too, a foreign member at one's address is that peer's fault,
    // unless they are a majority.
    let answered = &it.member.start.peer_reports.answered;
    let is_majority = |peer_report: &&PeerReport| {
        let same = answered
            .iter()
            .filter(|other| other.cluster_id == peer_report.cluster_id)
            .flat_map(|it| &it.peer_urls);
        let urls: Vec<_> = same.collect();
        stored
            .iter()
            .filter(|listed| listed.peer_endpoints().any(|url| urls.contains(&&url)))
            .count()
            * 2
            > stored.len()
    };
    if it.fellows().next().is_some() {
        return None;
    }
    let peer_report = answered
        .iter()
        .find(|it| awaits_it(it) || is_majority(it))?;
    let message = format!(
        "{} holds the data of cluster {own:x}, with the members {}, while the member at {} \
         belongs to cluster {:x}",
        it.data.paths.top.display(),
        text::list(stored.iter().map(Member::label)),
        text::list(&peer_report.peer_urls),
        peer_report.cluster_id
    );
    let fix = Fix::from("if the running cluster is the right one, ") + rejoining(it, peer_report);
    Some(startup::DATA_FOREIGN.finding(message, fix))
}

fn another_member(it: &Stopped) -> Option<Finding> {
    let list = it.list();
    let name = it.member.settings().name()?;
    let owner = list
        .iter()
        .find(|listed| listed.id == it.data.log.member_id)?;
    // A member may change its name and its URL at once, but not to another's, nor while it runs
    // elsewhere.
    let is_another = list
        .iter()
        .any(|listed| it.is_listed_as_own(listed) || listed.name == name)
        || it.fellows().any(|peer_report| {
            owner
                .peer_endpoints()
                .any(|url| peer_report.peer_urls.contains(&url))
        });
    (is_another && owner.name != name && !it.is_listed_as_own(owner)).then(|| {
        let message = format!(
            "{} holds the data of member {} ({:x}), and the settings are those of {}",
            it.data.paths.top.display(),
            owner.label(),
            owner.id,
            it.member.label
        );
        let flag = it.member.settings().spell("data-dir");
        startup::DATA_FOREIGN.finding(
            message,
            Fix::from(format!("point {flag} at its own data. If that is gone: "))
                + rebuilding(it.member),
        )
    })
}

fn removed(it: &Stopped) -> Option<Finding> {
    let id = it.data.log.member_id;
    let label = &it.member.label;
    let lacks_it =
        |peer_report: &PeerReport| peer_report.members.iter().all(|listed| listed.id != id);
    // A member that lags may not have heard of a new one yet.
    let peer_report = it
        .fellows()
        .next()
        .filter(|first| lacks_it(first) && (first.is_current || it.fellows().all(lacks_it)));
    if peer_report.is_none() && !it.data.contents()?.removed.contains(&id) {
        return None;
    }
    let message = format!(
        "{label} was removed, and the other members do not list it: its data is that of member \
         {id:x}, and etcd never reuses an ID"
    );
    let fix = peer_report.map_or_else(
        || rebuilding(it.member),
        |peer_report| rejoining(it, peer_report),
    );
    Some(etcd::NOT_A_MEMBER.finding(
        message,
        Fix::from(
            "if that is intended, turn its service off and remove it from the endpoints. Otherwise ",
        ) + fix,
    ))
}

/// A restore with the founding settings gives the old IDs, and a log that no leader has written to.
fn restored_alone(it: &Stopped) -> Option<Finding> {
    const FIRST_TERM: u64 = 1;
    let entry = it
        .fellows()
        .next()?
        .members
        .iter()
        .find(|listed| listed.id == it.data.log.member_id)?;
    (it.data.log.last.term <= FIRST_TERM && !entry.client_urls.is_empty()).then(|| {
        let message = format!(
            "the log of {} was created again, by a restore of this member alone or by a start \
             without its data, and the running cluster expects the old log",
            it.member.label
        );
        let fix = rebuilding(it.member)
            + ". To go back to a snapshot, restore all members together, with members restore";
        startup::DATA_LOST.finding(message, fix)
    })
}

fn alone(it: &Stopped) -> Option<Finding> {
    let (settings, [only]) = (it.member.settings(), it.data.members()) else {
        return None;
    };
    let listed = settings.initial_cluster()?.len();
    (listed > 1 && only.id == it.data.log.member_id && it.fellows().next().is_none()).then(|| {
        let message = format!(
            "{} will start alone: its data knows only {:?} with the peer URL {}, while the file \
             lists {listed} members",
            it.member.label,
            only.name,
            text::list(&only.peer_urls)
        );
        let fix = Fix::from(
            "if the others were removed on purpose, shorten the list. If it was restored, restore \
             all members together, with members restore. Otherwise: ",
        ) + rebuilding(it.member);
        let is_default = only.peer_urls == [DEFAULT_PEER_URL] && !it.is_listed_as_own(only);
        member::RUNNING_ALONE
            .finding(message, fix)
            .with_severity(if is_default {
                Severity::Error
            } else {
                Severity::Warning
            })
    })
}

/// Returns the fix for data that this cluster will not take.
fn rejoining(it: &Stopped, peer_report: &PeerReport) -> Fix {
    let settings = it.member.settings();
    let aside = |directory: &std::path::Path| format!("mv {0} {0}.old", shell(directory.display()));
    let log = if settings.has("wal-dir") {
        format!(" && {}", aside(&it.data.paths.log))
    } else {
        String::new()
    };
    match peer_report
        .members
        .iter()
        .find(|listed| it.is_listed_as_own(listed))
    {
        Some(listed) if listed.client_urls.is_empty() => format!(
            "start it empty with {}=existing, since the cluster expects it as member {:x}. What \
             only its old data holds is not carried over: {}{log}",
            settings.spell("initial-cluster-state"),
            listed.id,
            aside(&it.data.paths.top.join("member"))
        )
        .into(),
        _ => {
            Fix::run(replacement(&it.member.label))
                + ", which saves a snapshot, moves its data aside and adds it empty"
        }
    }
}

impl Stopped<'_> {
    /// Returns the members of its own cluster that answered.
    fn fellows(&self) -> impl Iterator<Item = &PeerReport> {
        self.member
            .start
            .peer_reports
            .answered
            .iter()
            .filter(|peer_report| peer_report.cluster_id == self.data.log.cluster_id)
    }

    /// Returns the cluster's list, or else the one that it stored.
    fn list(&self) -> &[Member] {
        self.fellows()
            .next()
            .map_or(self.data.members(), |peer_report| &peer_report.members)
    }

    pub(super) fn is_listed_as_own(&self, listed: &Member) -> bool {
        let advertised = self.member.settings().advertised(Side::Peer);
        listed.peer_endpoints().any(|url| {
            advertised
                .iter()
                .any(|own| self.is_same(own, &url) == Some(true))
        })
    }

    /// Compares URLs as etcd does, by the addresses that they resolve to. Returns None for a name
    /// that is not known here.
    pub(super) fn is_same(&self, one: &Endpoint, other: &Endpoint) -> Option<bool> {
        if (one.scheme, one.port) != (other.scheme, other.port) || one.host == other.host {
            return Some(one == other);
        }
        let [one, other] = [one, other].map(|url| self.names.addresses(&url.host));
        (!one.is_empty() && !other.is_empty())
            .then(|| one.iter().any(|address| other.contains(address)))
    }
}
