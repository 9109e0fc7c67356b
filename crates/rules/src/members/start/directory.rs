//! Whether the files in a data directory fit together, and fit the etcd that is to read them.

use std::path::Path;

use etcd_data::{Backend, DataDirectory, RaftSnapshot, Top};
use member_config::{EtcdRelease, Settings};
use report::codes::startup;
use report::{Code, Finding, Severity};
use text::shell;

use super::stopped::{Stopped, rebuilding};

/// This many entries hold no client's write. A member makes some at each start, and two more at its
/// first.
const START_ENTRIES: u64 = 2;
const FOUNDING_ENTRIES: u64 = 4;

pub fn layout(it: &Stopped) -> Option<Finding> {
    let top = &it.data.paths.top;
    let flag = it.member.settings().spell("data-dir");
    let move_proxy = || {
        format!(
            "it holds no keys, so move it away: mv {0} {0}.old",
            shell(top.join("proxy").display())
        )
    };
    let (predicate, fix) = match it.data.top {
        Top::File => (
            "is a file, or has a file in its path",
            format!("set {flag} to a directory"),
        ),
        Top::Directory {
            has_proxy: true,
            has_member: true,
        } => ("holds both member and proxy, so etcd exits", move_proxy()),
        Top::Directory {
            has_proxy: true, ..
        } => (
            "holds the directory proxy, so etcd does not start as a member",
            move_proxy(),
        ),
        _ => return None,
    };
    Some(it.about_data(
        startup::DATA_DIRECTORY.finding(format!("{flag} {} {predicate}", top.display()), fix),
    ))
}

pub fn misplaced(it: &Stopped) -> Option<Finding> {
    let (flag, place) = it.data.nearby.as_ref()?;
    let settings = it.member.settings();
    let message = format!(
        "{} has no log in {}, so etcd treats it as a new member, while {} holds one",
        it.member.label,
        it.data.paths.log.display(),
        place.display()
    );
    let fix = format!(
        "if that is this member's data, point {} there, or move the data",
        settings.spell(flag)
    );
    // Beside its own database, the log is this member's.
    let severity = if *flag == "wal-dir" {
        Severity::Error
    } else {
        Severity::Warning
    };
    Some(
        startup::DATA_DIRECTORY
            .finding(message, fix)
            .at(settings.place(flag))
            .with_severity(severity),
    )
}

/// etcd skips every entry up to the index in the database, and so the new member's first writes.
pub fn without_log(it: &Stopped) -> Option<Finding> {
    let database = it.data.paths.database();
    let log = it.data.paths.log.display();
    if let Backend::Damaged(why) = &it.data.backend {
        return Some(unusable(
            it,
            &startup::DATA_DAMAGED,
            format!("{} is damaged: {why}", database.display()),
        ));
    }
    let index = it
        .data
        .contents()?
        .applied_index
        .filter(|index| *index > 0)?;
    if it.member.settings().joins() {
        let message = format!(
            "{} is left from earlier, and etcd would skip the first {index} entries for it",
            database.display()
        );
        let fix = format!(
            "move it aside before the member joins: mv {0} {0}.old",
            shell(it.data.paths.top.join("member").display())
        );
        return Some(it.about_data(startup::DATA_INCOMPLETE.finding(message, fix)));
    }
    let mut finding = unusable(
        it,
        &startup::DATA_INCOMPLETE,
        format!(
            "{log} has no log, so etcd would create a new cluster on the old database, and \
             ignore its first {index} entries"
        ),
    );
    finding.fix = finding.fix
        + ". The database itself can serve as the snapshot, with --allow snapshot-unverified";
    Some(if index > FOUNDING_ENTRIES {
        finding
    } else {
        finding.with_severity(Severity::Warning)
    })
}

pub fn log(it: &Stopped) -> Option<Finding> {
    let data = it.data;
    let base = start_index(it);
    let incomplete = |what: String| Some(unusable(it, &startup::DATA_INCOMPLETE, what));
    if let Some([before, after]) = data
        .segments
        .array_windows()
        .find(|[one, next]| next.sequence - one.sequence > 1)
    {
        return incomplete(format!(
            "the log lacks a file between {} and {}",
            before.path.display(),
            name(&after.path)
        ));
    }
    if let Some((_, damage)) = &data.log_damage {
        return Some(unusable(it, &startup::DATA_DAMAGED, damage.clone()));
    }
    let first = data.segments.first()?;
    if data.log.member_id == 0 {
        return Some(unusable(
            it,
            &startup::DATA_DAMAGED,
            format!("{} is empty", first.path.display()),
        ));
    }
    // Where reading began in the middle, the entries before it were not seen, and are not missing.
    let gap = Some(data.log.needs_snapshot())
        .filter(|index| data.read_from.is_none_or(|from| *index > from));
    let needed = gap.unwrap_or(0).max(first.first_index);
    if base >= needed {
        return None;
    }
    let lack = match data
        .snapshots
        .iter()
        .find(|snapshot| !snapshot.is_valid && snapshot.index >= needed)
    {
        Some(broken) => format!("{} is empty or damaged", broken.path.display()),
        None => format!(
            "{} has no .snap file that does",
            data.paths.snapshots().display()
        ),
    };
    incomplete(format!(
        "the log needs a snapshot that reaches entry {needed}, and {lack}"
    ))
}

pub fn database(it: &Stopped) -> Option<Finding> {
    let data = it.data;
    let path = it.data.paths.database();
    let path = path.display();
    let base = start_index(it);
    let applied = data
        .contents()
        .and_then(|contents| contents.applied_index)
        .unwrap_or(0);
    let is_behind = applied < base && !data.received.contains(&base);
    // A leader does not let a follower lose any.
    let may_lose = if data.members().len() == 1 {
        START_ENTRIES
    } else {
        0
    };
    let what = match &data.backend {
        Backend::Damaged(why) => {
            return Some(unusable(
                it,
                &startup::DATA_DAMAGED,
                format!("{path} is damaged: {why}"),
            ));
        }
        Backend::Absent if base > 0 => format!("{path} is missing"),
        Backend::Blank if is_behind => format!("{path} is empty"),
        _ if is_behind => {
            format!(
                "{path} ends at entry {applied}, before the snapshot at entry {base} that etcd \
                 starts from"
            )
        }
        _ if applied.saturating_sub(may_lose) > data.log.last.index => format!(
            "the log ends at entry {}, before {path} does at {applied}: it has lost its end, or \
             the database is from elsewhere",
            data.log.last.index
        ),
        _ => return None,
    };
    Some(unusable(it, &startup::DATA_INCOMPLETE, what))
}

pub fn release(it: &Stopped) -> Option<Finding> {
    let settings = it.member.settings();
    let label = &it.member.label;
    let stored = it
        .data
        .contents()
        .and_then(|contents| contents.cluster_version)
        .map(EtcdRelease::of);
    if let Some(finding) =
        stored.and_then(|stored| too_old(settings, stored, &format!("the data of {label}")))
    {
        return Some(it.about_data(finding));
    }
    let stage = settings.text("v2-deprecation")?;
    let refuses_v2 =
        stage == "write-only" || (stage.is_empty() && settings.release == EtcdRelease::V3_6);
    if !refuses_v2 || !it.data.v2_content().has_keys {
        return None;
    }
    let message = format!(
        "the data of {label} holds keys of the v2 API, with which this etcd \
             refuses to start"
    );
    let fix = "run etcd 3.5 with enable-v2=true and snapshot-count=1, and without \
             v2-deprecation; delete those keys with ETCDCTL_API=2 etcdctl rm -r; then write \
             three v3 keys, which saves a Raft snapshot without them";
    Some(it.about_data(startup::DATA_RELEASE.finding(message, fix)))
}

/// `subject` is of the release `needed`.
pub fn too_old(settings: &Settings, needed: EtcdRelease, subject: &str) -> Option<Finding> {
    let own = settings.release;
    let fix = format!("run etcd {needed} on this host");
    (needed > own).then(|| {
        if settings.is_release_stated {
            startup::DATA_RELEASE.finding(
                format!("{subject} is from etcd {needed}, so etcd {own} exits"),
                fix,
            )
        } else {
            startup::DATA_RELEASE
                .finding(
                    format!(
                        "{subject} is from etcd {needed}, so an older etcd exits, and the files \
                         do not say which runs"
                    ),
                    format!("{fix}, and pass --etcd-version {needed}"),
                )
                .with_severity(Severity::Warning)
        }
    })
}

/// Returns the index after which etcd replays its log. From 3.7 on it reads no `.snap` file.
fn start_index(it: &Stopped) -> u64 {
    let by_file = base(it.data).map_or(0, |snapshot| snapshot.index);
    if it.member.settings().release < EtcdRelease::V3_7 {
        return by_file;
    }
    // A record in a part of the log that was not read lies before the first entry that was.
    by_file
        .max(it.data.last_recorded_snapshot())
        .max(it.data.read_from.unwrap_or(0))
}

/// Returns the snapshot that etcd starts from: the newest sound one that the log records and has
/// committed.
fn base(data: &DataDirectory) -> Option<&RaftSnapshot> {
    let is_recorded = |snapshot: &RaftSnapshot| {
        data.log
            .snapshots
            .contains(&(snapshot.term, snapshot.index))
            || data.read_from.is_some_and(|from| snapshot.index < from)
    };
    data.snapshots
        .iter()
        .find(|it| it.is_valid && is_recorded(it) && it.index <= data.log.committed())
}

fn unusable(it: &Stopped, code: &'static Code, what: String) -> Finding {
    it.about_data(code.finding(
        format!("{} cannot start from its data: {what}", it.member.label),
        rebuilding(it.member),
    ))
}

fn name(path: &Path) -> impl std::fmt::Display {
    path.file_name().unwrap_or_default().display()
}
