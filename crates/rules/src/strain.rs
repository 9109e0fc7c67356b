//! What makes a cluster fail now and then, by the members' own metrics: disks, links, elections and connections.

use jiff::SignedDuration;

use etcd_client::{Member, Metrics};
use observe::MemberState;
use report::codes::etcd;
use report::{Finding, Severity};
use text::DAY;

use super::advice::Advice;

/// Until then a member's figures are mostly those of its start, so what rests on timing is only a note.
const SETTLED: SignedDuration = SignedDuration::from_mins(10);
/// etcd's client port accepts no connection that would leave it fewer files than this.
const RESERVED_FILES: u64 = 150;
/// More than a rolling restart of five members brings about.
const MANY_LEADERS: u64 = 8;
/// What happens more seldom, over a member's whole run, is no trouble of today's.
const TIMES_A_DAY: u64 = 4;

const SLOWER_TIMERS: &str =
    "kubeadm-etcd members restart --dir DIR --ssh --set heartbeat-interval=500 --set election-timeout=5000";

struct Witness<'a> {
    member: &'a MemberState,
    metrics: &'a Metrics,
    advice: Advice<'a>,
}

/// Causes first. Of each kind, the member that shows it most.
pub fn judge(advice: Advice) -> Vec<Finding> {
    let worst = |rule: fn(&Witness) -> Option<(u64, Finding)>| worst(advice, rule);
    let causes = causes(advice);
    let elections = worst(elections).map(|finding| match causes.first() {
        Some(cause) => Finding { fix: format!("mend {} first", cause.code.name), ..finding },
        None => finding,
    });
    causes.into_iter().chain(elections).chain(worst(open_files)).collect()
}

/// What may keep members that all run from a leader, or from an answer.
pub fn causes(advice: Advice) -> Vec<Finding> {
    [slow_disk, broken_link, slow_link].into_iter().filter_map(|rule| worst(advice, rule)).collect()
}

fn worst(advice: Advice, rule: fn(&Witness) -> Option<(u64, Finding)>) -> Option<Finding> {
    let witnesses = advice.state.members.iter().filter(|member| !member.is_foreign).filter_map(|member| {
        Some(Witness { member, metrics: member.metrics().filter(|it| it.member_id == member.id())?, advice })
    });
    let found = witnesses.filter_map(|witness| rule(&witness));
    found.min_by_key(|(weight, finding)| (finding.severity, std::cmp::Reverse(*weight))).map(|(_, finding)| finding)
}

impl Witness<'_> {
    fn title(&self) -> String {
        self.advice.title(self.member)
    }

    fn since_start(&self) -> String {
        format!("in the {} since its start", text::span(self.metrics.uptime))
    }

    fn is_frequent(&self, times: u64) -> bool {
        times / TIMES_A_DAY >= (self.metrics.uptime.as_secs() / DAY.as_secs()).unsigned_abs()
    }

    fn by_age(&self, finding: Finding) -> Finding {
        if self.metrics.uptime < SETTLED { finding.with_severity(Severity::Note) } else { finding }
    }

    fn others(&self) -> impl Iterator<Item = &Member> {
        self.member.stored_list().iter().filter(|listed| Some(listed.id) != self.member.id())
    }
}

/// etcd logs a sync of over a second, which is its default election timeout. Its own guide asks for 10 ms.
fn slow_disk(witness: &Witness) -> Option<(u64, Finding)> {
    let syncs = &witness.metrics.syncs;
    let [stalled, slow, sluggish] = [1.0, 0.25, 0.06].map(|seconds| syncs.slower_than(seconds));
    let (times, limit) = match () {
        () if stalled >= 3 && witness.is_frequent(stalled) => (stalled, "a second"),
        () if slow >= 10 && slow >= syncs.count() / 100 => (slow, "250 ms"),
        () if sluggish >= 10 && sluggish > syncs.count() / 2 => (sluggish, "60 ms"),
        () => return None,
    };
    let message = format!(
        "the disk of {} is slow: {times} of {} syncs of its log took over {limit} {}",
        witness.title(),
        syncs.count(),
        witness.since_start()
    );
    let fix = format!(
        "give its data directory an SSD that nothing else keeps busy. Until then, this spares some elections: {SLOWER_TIMERS}"
    );
    Some((stalled.saturating_add(slow), witness.by_age(etcd::SLOW_DISK.finding(message, fix))))
}

/// The timers cannot be seen from outside, so a far member is a warning only where leaders do change.
fn slow_link(witness: &Witness) -> Option<(u64, Finding)> {
    let slowness = |listed: &Member| {
        let trips = witness.metrics.round_trips.get(&listed.id)?;
        let is_usual = |milliseconds: &u16| {
            trips.slower_than(f64::from(*milliseconds) / 1000.0) >= trips.count().div_ceil(2).max(1)
        };
        [800, 400, 200, 100].into_iter().find(is_usual)
    };
    let (milliseconds, peer) = witness.others().filter_map(|it| Some((slowness(it)?, it.label()))).max()?;
    let message = format!(
        "half or more of the round trips from {} to member {peer} take over {milliseconds} ms, and etcd's default heartbeat is 100 ms",
        witness.title()
    );
    let fix = format!(
        "bring the members closer, or let the heartbeat be a round trip and the election timeout ten, as in: {SLOWER_TIMERS}"
    );
    let finding = etcd::SLOW_LINK.finding(message, fix);
    let finding = if elections(witness).is_some() { finding.with_severity(Severity::Warning) } else { finding };
    Some((milliseconds.into(), witness.by_age(finding)))
}

/// Between two members that each have a quorum. One that has none is reported as that.
fn broken_link(witness: &Witness) -> Option<(u64, Finding)> {
    let serves = |listed: &&Member| witness.advice.state.healthy().any(|other| other.id() == Some(listed.id));
    let lost = witness.others().filter(serves).find(|listed| !witness.metrics.peers.contains(&listed.id))?;
    let message = format!(
        "{} has no connection with member {} at {}, though both serve: without the member between them, the quorum may be lost",
        witness.title(),
        lost.label(),
        text::list(&lost.peer_urls)
    );
    let fix = "open the peer port between the two hosts; kubeadm-etcd members check on each names what is in the way";
    witness.member.is_healthy().then(|| (0, witness.by_age(etcd::LINK_DOWN.finding(message, fix))))
}

fn elections(witness: &Witness) -> Option<(u64, Finding)> {
    let changes = witness.metrics.leader_changes;
    let late = witness.advice.state.members.iter().filter_map(MemberState::metrics).map(|it| it.late_heartbeats);
    let stalls = match late.fold(0, u64::saturating_add) {
        late if late < changes / 2 => String::new(),
        late => format!("; the leaders themselves stall, and sent {late} heartbeats late"),
    };
    let message = format!(
        "{} has seen {changes} leaders {}, and requests fail at each change{stalls}",
        witness.title(),
        witness.since_start()
    );
    let fix = format!(
        "look for members that restart, lack CPU or swap, and for lost packets. Longer timers ride out short stalls: {SLOWER_TIMERS}"
    );
    (changes >= MANY_LEADERS && witness.is_frequent(changes))
        .then(|| (changes, witness.by_age(etcd::LEADER_CHANGES.finding(message, fix))))
}

fn open_files(witness: &Witness) -> Option<(u64, Finding)> {
    let (open, limit) = witness.metrics.open_files.zip(witness.metrics.max_open_files)?;
    let percent = open.saturating_mul(100).checked_div(limit.saturating_sub(RESERVED_FILES))?;
    let message = format!(
        "{} has {open} files and connections open, and accepts no client within {RESERVED_FILES} of its limit of {limit}",
        witness.title()
    );
    let fix = "raise LimitNOFILE in its unit and restart it; ss -tn on its host shows a client that leaks connections";
    (percent >= 80).then(|| (percent, etcd::OPEN_FILES.finding(message, fix)))
}
