//! A member's database against its quota.

use etcd_client::Alarm;
use observe::{ClusterState, MemberState};
use report::Severity;
use report::codes::{etcd, member};
use report::{Command, Findings, Fix};
use text::Version;

use super::advice::Advice;

/// etcd refuses a write, and raises the alarm, if the file's size and the write's together reach
/// the quota.
const USUAL_WRITE_BYTES: u64 = 4096;
/// This counts revisions. A shorter history is not what fills a database.
const LONG_HISTORY: u64 = 1000;

/// Returns the quota that a value of `quota-backend-bytes` sets. Zero means etcd's default, and a
/// negative value means no quota.
pub fn quota_of(setting: i128) -> Option<u64> {
    const USUAL_QUOTA: u64 = 2 << 30;
    if setting == 0 {
        Some(USUAL_QUOTA)
    } else {
        u64::try_from(setting).ok()
    }
}

#[derive(Clone, Copy)]
pub struct Space {
    /// This is the file's size, which includes free pages.
    pub size: u64,
    pub used: Option<u64>,
    pub quota: Option<u64>,
}

impl Space {
    pub fn of(member: &MemberState) -> Option<Self> {
        let status = member.status();
        let metrics = member.metrics();
        let positive = |bytes: i64| u64::try_from(bytes).ok().filter(|bytes| *bytes > 0);
        let has_quota = |version: Version| version >= Version::new(3, 6, 6);
        let stated = status.filter(|status| status.version.parse().is_ok_and(has_quota));
        Some(Self {
            size: status
                .and_then(|status| positive(status.db_size))
                .or_else(|| metrics?.size_bytes)?,
            used: status
                .and_then(|status| positive(status.db_size_in_use))
                .or_else(|| metrics?.used_bytes),
            quota: stated
                .and_then(|status| positive(status.db_size_quota))
                .or_else(|| metrics?.quota_bytes),
        })
    }

    fn percent(self, bytes: u64) -> Option<u64> {
        bytes.saturating_mul(100).checked_div(self.quota?)
    }

    pub fn is_full(self) -> bool {
        self.quota
            .is_some_and(|quota| self.size.saturating_add(USUAL_WRITE_BYTES) >= quota)
            || self.used.and_then(|used| self.percent(used)) >= Some(99)
    }
}

/// Returns the words that follow a message about a database that is full.
pub fn cause(state: &ClusterState) -> String {
    let kept = state
        .members
        .iter()
        .filter_map(|member| member.metrics()?.uncompacted_revisions)
        .max();
    let history = kept.filter(|kept| *kept >= LONG_HISTORY);
    history.map_or(String::new(), |kept| {
        format!("; it was never compacted, and keeps all its {kept} revisions")
    })
}

/// Names the fullest member, since one is enough to stop all writes. A raised alarm is reported as
/// that.
pub fn check(advice: Advice) -> Findings {
    let answering = || {
        advice
            .state
            .members
            .iter()
            .filter(|member| member.answer().is_some() && !member.is_foreign)
    };
    if advice
        .state
        .alarms()
        .iter()
        .any(|raised| raised.alarm == Alarm::NoSpace)
    {
        return Findings::default();
    }
    let measured = || answering().filter_map(|member| Some((member, Space::of(member)?)));
    let mut found = Findings::default();
    if measured().any(|(_, space)| space.quota.is_none()) {
        found.add(Findings::skipped(
            "the size against the quota",
            "the client port shows no quota under /metrics",
        ));
    }
    let quotas =
        Vec::from_iter(measured().filter_map(|(member, space)| Some((member, space.quota?))));
    if quotas.windows(2).any(|pair| pair[0].1 != pair[1].1) {
        let each = quotas
            .iter()
            .map(|(member, quota)| format!("{} has {}", advice.title(member), text::size(*quota)));
        let largest = quotas.iter().map(|(_, quota)| *quota).max().unwrap_or(0);
        let message = format!(
            "the members' quotas differ, and the smallest stops all writes: {}",
            text::list(each)
        );
        let fix = Fix::run(Command::change(format!(
            "restart --set quota-backend-bytes={largest}"
        )));
        found.add(
            member::DISAGREE
                .finding(message, fix)
                .with_severity(Severity::Warning),
        );
    }
    let shares = measured()
        .filter_map(|(member, space)| Some((space.is_full(), space.percent(space.size)?, member)));
    if let Some((is_full, percent @ 80.., member)) =
        shares.max_by_key(|(is_full, percent, _)| (*is_full, *percent))
    {
        let message = format!(
            "the database of {} takes {percent}% of its quota",
            advice.title(member)
        );
        let cause = cause(advice.state);
        found.add(if is_full {
            etcd::NO_SPACE.finding(
                format!("{message}, so the next writes raise the NOSPACE alarm and fail{cause}"),
                advice.free_space(),
            )
        } else {
            member::QUOTA.finding(message + &cause, advice.free_space())
        });
    }
    found
}
