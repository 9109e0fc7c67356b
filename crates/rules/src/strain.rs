//! What makes a cluster fail now and then, by the members' own metrics: disks, links, elections and
//! connections.

use etcd_client::{Member, Metrics};
use jiff::SignedDuration;
use observe::MemberState;
use report::codes::etcd;
use report::{Command, Finding, Fix, Severity};
use text::DAY;

use super::advice::Advice;

/// Until then a member's figures are mostly those of its start, so what rests on timing is only a
/// note.
const SETTLED: SignedDuration = SignedDuration::from_mins(10);
/// etcd's client port accepts no connection that would leave it fewer files than this.
const RESERVED_FILES: u64 = 150;
/// This is more than a rolling restart of five members brings about.
const MANY_LEADERS: u64 = 8;
/// What happens more seldom, over a member's whole run, is no trouble of today's.
const TIMES_A_DAY: u64 = 4;

fn slower_timers() -> Command {
    Command::change("restart --set heartbeat-interval=500 --set election-timeout=5000")
}

struct MeasuredMember<'a> {
    member: &'a MemberState,
    metrics: &'a Metrics,
    advice: Advice<'a>,
}

/// Causes first. Of each kind, the member that shows it most.
pub fn check(advice: Advice) -> Vec<Finding> {
    let worst = |rule: fn(&MeasuredMember) -> Option<Strain>| worst(advice, rule);
    let causes = causes(advice);
    let elections = worst(elections).map(|finding| match causes.first() {
        Some(cause) => Finding {
            fix: format!("fix {} first", cause.code.name).into(),
            ..finding
        },
        None => finding,
    });
    causes
        .into_iter()
        .chain(elections)
        .chain(worst(open_files))
        .collect()
}

/// Returns what may keep members that all run from a leader, or from an answer.
pub fn causes(advice: Advice) -> Vec<Finding> {
    [slow_disk, broken_link, slow_link]
        .into_iter()
        .filter_map(|rule| worst(advice, rule))
        .collect()
}

/// This is what one member suffers from.
struct Strain {
    /// It orders the members that have the same finding, so that only the worst is reported.
    weight: u64,
    finding: Finding,
}

fn worst(advice: Advice, rule: fn(&MeasuredMember) -> Option<Strain>) -> Option<Finding> {
    let members = advice
        .state
        .members
        .iter()
        .filter(|member| !member.is_foreign)
        .filter_map(|member| {
            Some(MeasuredMember {
                member,
                metrics: member.metrics().filter(|it| it.member_id == member.id())?,
                advice,
            })
        });
    let found = members.filter_map(|measured| rule(&measured));
    found
        .min_by_key(|strain| (strain.finding.severity, std::cmp::Reverse(strain.weight)))
        .map(|strain| strain.finding)
}

impl MeasuredMember<'_> {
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
        if self.metrics.uptime < SETTLED {
            finding.with_severity(Severity::Note)
        } else {
            finding
        }
    }

    fn others(&self) -> impl Iterator<Item = &Member> {
        self.member
            .stored_list()
            .iter()
            .filter(|listed| Some(listed.id) != self.member.id())
    }
}

/// etcd logs a sync of over a second, which is its default election timeout. Its own guide asks for
/// 10 ms.
fn slow_disk(measured: &MeasuredMember) -> Option<Strain> {
    let syncs = &measured.metrics.syncs;
    let [stalled, slow, sluggish] = [1.0, 0.25, 0.06].map(|seconds| syncs.slower_than(seconds));
    let (times, limit) = if stalled >= 3 && measured.is_frequent(stalled) {
        (stalled, "a second")
    } else if slow >= 10 && slow >= syncs.count() / 100 {
        (slow, "250 ms")
    } else if sluggish >= 10 && sluggish > syncs.count() / 2 {
        (sluggish, "60 ms")
    } else {
        return None;
    };
    let message = format!(
        "the disk of {} is slow: {times} of {} syncs of its log took over {limit} {}",
        measured.title(),
        syncs.count(),
        measured.since_start()
    );
    let fix = Fix::by(
        "put its data directory on an SSD that nothing else uses heavily. Until then, this \
         avoids some elections",
        slower_timers(),
    );
    Some(Strain {
        weight: stalled.saturating_add(slow),
        finding: measured.by_age(etcd::SLOW_DISK.finding(message, fix)),
    })
}

/// The timers cannot be seen from outside, so a far member is a warning only where leaders do
/// change.
fn slow_link(measured: &MeasuredMember) -> Option<Strain> {
    let slowness = |listed: &Member| {
        let trips = measured.metrics.round_trips.get(&listed.id)?;
        let is_usual = |milliseconds: &u16| {
            trips.slower_than(f64::from(*milliseconds) / 1000.0) >= trips.count().div_ceil(2).max(1)
        };
        [800, 400, 200, 100].into_iter().find(is_usual)
    };
    let (milliseconds, peer) = measured
        .others()
        .filter_map(|it| Some((slowness(it)?, it.label())))
        .max()?;
    let message = format!(
        "half or more of the round trips from {} to member {peer} take over {milliseconds} ms, \
         and etcd's default heartbeat is 100 ms",
        measured.title()
    );
    let fix = Fix::by(
        "move the members closer together; or set the heartbeat to one round trip and the \
         election timeout to ten, as in",
        slower_timers(),
    );
    let finding = etcd::SLOW_LINK.finding(message, fix);
    let finding = if elections(measured).is_some() {
        finding.with_severity(Severity::Warning)
    } else {
        finding
    };
    Some(Strain {
        weight: milliseconds.into(),
        finding: measured.by_age(finding),
    })
}

/// Reports a broken link between two members that each have a quorum. One that has none is reported
/// as that.
fn broken_link(measured: &MeasuredMember) -> Option<Strain> {
    let serves = |listed: &&Member| {
        measured
            .advice
            .state
            .healthy()
            .any(|other| other.id() == Some(listed.id))
    };
    let lost = measured
        .others()
        .filter(serves)
        .find(|listed| !measured.metrics.peers.contains(&listed.id))?;
    let message = format!(
        "{} has no connection with member {} at {}, though both serve: without the member between \
         them, the quorum may be lost",
        measured.title(),
        lost.label(),
        text::list(&lost.peer_urls)
    );
    let fix = "open the peer port between the two hosts; run kubeadm-etcd members check on each \
               to find the cause";
    measured.member.is_healthy().then(|| Strain {
        weight: 0,
        finding: measured.by_age(etcd::LINK_DOWN.finding(message, fix)),
    })
}

fn elections(measured: &MeasuredMember) -> Option<Strain> {
    let changes = measured.metrics.leader_changes;
    let late = measured
        .advice
        .state
        .members
        .iter()
        .filter_map(MemberState::metrics)
        .map(|it| it.late_heartbeats);
    let stalls = match late.fold(0, u64::saturating_add) {
        late if late < changes / 2 => String::new(),
        late => format!("; the leaders themselves stall, and sent {late} heartbeats late"),
    };
    let message = format!(
        "{} has seen {changes} leaders {}, and requests fail at each change{stalls}",
        measured.title(),
        measured.since_start()
    );
    let fix = Fix::by(
        "look for members that restart, lack CPU or swap, and for lost packets. Longer timeouts \
         tolerate short stalls",
        slower_timers(),
    );
    (changes >= MANY_LEADERS && measured.is_frequent(changes)).then(|| Strain {
        weight: changes,
        finding: measured.by_age(etcd::LEADER_CHANGES.finding(message, fix)),
    })
}

fn open_files(measured: &MeasuredMember) -> Option<Strain> {
    let (open, limit) = measured
        .metrics
        .open_files
        .zip(measured.metrics.max_open_files)?;
    let percent = open
        .saturating_mul(100)
        .checked_div(limit.saturating_sub(RESERVED_FILES))?;
    let message = format!(
        "{} has {open} files and connections open, and accepts no client within {RESERVED_FILES} \
         of its limit of {limit}",
        measured.title()
    );
    let fix = "raise LimitNOFILE in its unit and restart it; ss -tn on its host shows a client \
               that leaks connections";
    (percent >= 80).then(|| Strain {
        weight: percent,
        finding: etcd::OPEN_FILES.finding(message, fix),
    })
}
