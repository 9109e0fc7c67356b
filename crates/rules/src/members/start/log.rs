//! The line with which etcd last ended, as a finding.

use member_config::shown;
use observe::members::MemberHost;
use report::codes::{cert, etcd, member, startup};
use report::{Code, Finding, Fix, Severity};

use super::stopped::rebuilding;

const LONGEST_QUOTE: usize = 400;

/// These are pieces of what etcd 3.4 to 3.7, bbolt, Raft and systemd print, with `|` between them.
/// The first row that fits counts, so the system's own errors come before the step that met them.
#[rustfmt::skip]
static MEANINGS: [(&Code, &str); 20] = [
    (&startup::DISK, "no space left on device|read-only file system|disk quota \
                      exceeded|input/output error"),
    (&startup::PORT_TAKEN, "address already in use"),
    (&startup::ADDRESS_FOREIGN, "cannot assign requested address"),
    (&startup::PORT_PRIVILEGED, "bind: permission denied"),
    (&member::START_REFUSED, "Failed at step |Failed to load environment files|Failed to locate \
                              executable"),
    (&member::FILE_DENIED, "permission denied|operation not permitted"),
    (&etcd::NOT_A_MEMBER, "permanently removed"),
    (&startup::DATA_LOST, "has already been bootstrapped|tocommit("),
    (&startup::DATA_RELEASE, "invalid downgrade|cannot be downgraded|incompatible with current \
                              running cluster|custom content in v2store|is not supported, \
                              please upgrade|downgrades are not allowed|\" is not supported"),
    (&startup::DATA_LOCKED, "file already locked|flocked by another process|another etcd \
                             process is using"),
    (&startup::DATA_DIRECTORY, "invalid datadir|unknown directory type|not a directory"),
    (&startup::DATA_INCOMPLETE, "snapshot file doesn't exist|backend from snapshot|of the \
        backend is missing|does not match with snapshot|wal: file not found|wal: snapshot not \
        found|slice bounds out of range|state.commit"),
    (&startup::DATA_DAMAGED, "crc mismatch|failed to read WAL|read wal error|max entry size \
                              limit|proto: |freepages|invalid database|failed to open \
                              database|cannot open database|already freed|unexpected fault \
                              address|invalid page type|assertion failed|cannot use none as \
                              id|data inconsistency with peers"),
    (&startup::JOIN, "error validating peerURLs|cannot fetch cluster info|too many learner"),
    (&member::INITIAL_CLUSTER, "--initial-cluster has|missing from --initial-cluster|to match \
        --initial-cluster|couldn't find local name|has duplicate url|error setting up initial \
        cluster|must include"),
    (&member::FLAG_AND_VARIABLE, "conflicting environment variable"),
    (&member::SETTING_UNKNOWN, "flag provided but not defined"),
    (&cert::FILE_MISSING, "no such file or directory"),
    (&member::VALUE_INVALID, "verify flags|verifying flags|invalid value|invalid boolean \
                              value|flag needs an argument|bad flag syntax|cipher \
                              suite|HTTP/2-required|auth: |file descriptor limit"),
    (&etcd::NO_QUORUM, "start operation timed out"),
];

/// `has_cause` says that an error has been found already, beside which the line is only evidence.
pub fn fatal_log_line(member: &MemberHost, has_cause: bool) -> Option<Finding> {
    let words = member.start.fatal_log_line.as_ref()?;
    let fits = |pieces: &str| pieces.split('|').any(|piece| words.line.contains(piece));
    let code = MEANINGS
        .iter()
        .find(|(_, pieces)| fits(pieces))
        .map_or(&startup::EXITED, |(code, _)| *code);
    let line = shown(&words.line);
    let (quote, cut) = line.split_at(line.floor_char_boundary(LONGEST_QUOTE));
    let more = if cut.is_empty() { "" } else { "..." };
    let message = format!(
        "the last start of {} ended with this, in {}: {quote}{more}",
        member.label, words.source
    );
    let needs_rebuilding = [
        &startup::DATA_LOST,
        &startup::DATA_INCOMPLETE,
        &startup::DATA_DAMAGED,
    ]
    .contains(&code);
    let fix = if has_cause {
        "fix the errors above first".into()
    } else if needs_rebuilding {
        Fix::from("unless that has been fixed since: ") + rebuilding(member)
    } else {
        format!(
            "if that has been fixed since, start the member. Otherwise: {}",
            code.remedy.trim_end_matches('.')
        )
        .into()
    };
    let severity = if has_cause {
        Severity::Note
    } else if member.start.is_down {
        Severity::Error
    } else {
        Severity::Warning
    };
    Some(
        code.finding(message, fix)
            .at(&member.config.home)
            .with_severity(severity),
    )
}
