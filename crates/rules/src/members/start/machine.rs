//! Whether a member's host lets it start: its program, its addresses and ports, its disk, and the
//! lock on its data.

use host::Room;
use member_config::{Side, shown};
use observe::members::{Activity, Listener, MemberHost, Missing};
use report::codes::{cert, member, startup};
use report::{Finding, Severity};
use text::shell;

/// etcd allocates each file of its log whole.
const SEGMENT_BYTES: u64 = 64_000_000;
/// With less, the database cannot grow by a step.
const LEAST_BYTES: u64 = 1 << 20;
/// etcd keeps as many for itself, and exits if that leaves none for clients.
const OWN_DESCRIPTORS: u64 = 150;

pub fn check(member: &MemberHost) -> Vec<Finding> {
    let machine = &member.start.machine;
    let mut findings: Vec<_> = machine
        .missing
        .iter()
        .map(|what| missing(what, member))
        .collect();
    findings.extend(
        machine
            .listeners
            .iter()
            .filter_map(|listener| unbound(listener, member)),
    );
    findings.extend([descriptors(member), locked(member)].into_iter().flatten());
    findings.extend(
        machine
            .room
            .iter()
            .filter_map(|(flag, room)| disk(flag, *room, member)),
    );
    findings
}

fn missing(what: &Missing, member: &MemberHost) -> Finding {
    let settings = member.settings();
    match what {
        Missing::Program(program) => member::START_REFUSED
            .finding(
                format!("the program {} does not exist", shown(&program.value)),
                "install etcd there, or correct the path",
            )
            .at(&program.location),
        Missing::WorkingDirectory(directory) => member::START_REFUSED
            .finding(
                format!(
                    "systemd does not start {}: its WorkingDirectory {} does not exist",
                    member.label,
                    shown(directory)
                ),
                format!(
                    "create it, for the user that etcd runs as: mkdir -p {}",
                    shell(directory)
                ),
            )
            .at(&member.config.home),
        Missing::File(flag, path) => cert::FILE_MISSING
            .finding(
                format!(
                    "etcd refuses to start: {} needs {}, which does not exist",
                    settings.spell(flag),
                    path.display()
                ),
                "create it, or correct the path",
            )
            .at(settings.place(flag)),
    }
}

fn unbound(listener: &Listener, member: &MemberHost) -> Option<Finding> {
    let Listener { flag, url, .. } = listener;
    let settings = member.settings();
    let start = &member.start;
    let cannot = |why: String| format!("{} cannot listen on {url}: {why}", member.label);
    let shares_ports =
        settings.has("socket-reuse-port") && settings.is_on("socket-reuse-port") != Some(false);
    let finding = match &listener.taken_at {
        _ if listener.is_foreign => startup::ADDRESS_FOREIGN.finding(
            cannot(format!("this host does not have the address {}", url.host)),
            format!(
                "put an address that `ip address` shows, or 0.0.0.0, into {}; or give the host \
                 that address",
                settings.spell(flag)
            ),
        ),
        Some(address) if start.activity == Activity::Stopped && !shares_ports => {
            let squatter = if *flag == Side::Client.flags().listen {
                start.squatter.as_ref()
            } else {
                None
            };
            let who = squatter.map_or("another process".to_owned(), |name| {
                format!("another etcd, named {name},")
            });
            startup::PORT_TAKEN.finding(
                cannot(format!("{who} listens on {address}")),
                format!(
                    "use another port, or stop that process. To find it, run ss -ltnp sport = :{}",
                    url.dial_port()
                ),
            )
        }
        None if listener.is_privileged
            && start.activity == Activity::Stopped
            && !may_take_any_port(member) =>
        {
            let user = &member.config.execution.user.as_ref()?.value;
            startup::PORT_PRIVILEGED
                .finding(
                    cannot(format!(
                        "it runs as {user}, who may not use that port unless the program's file \
                         has the capability"
                    )),
                    "use a port from 1024 up, or set AmbientCapabilities=CAP_NET_BIND_SERVICE in \
                     the unit",
                )
                .with_severity(if start.is_down {
                    Severity::Error
                } else {
                    Severity::Warning
                })
        }
        _ => return None,
    };
    Some(finding.at(&settings.place(flag).narrow(&url.to_string())))
}

fn may_take_any_port(member: &MemberHost) -> bool {
    let mut granted = member
        .config
        .execution
        .service_values("AmbientCapabilities");
    is_root(member) != Some(false)
        || granted.any(|names| {
            names.starts_with('~') || names.to_ascii_uppercase().contains("NET_BIND_SERVICE")
        })
}

fn is_root(member: &MemberHost) -> Option<bool> {
    member
        .access
        .as_ref()?
        .account
        .as_ref()
        .map(|account| account.user == 0)
}

/// Go raises the soft limit to the hard one.
fn descriptors(member: &MemberHost) -> Option<Finding> {
    let limit = member
        .config
        .execution
        .service_values("LimitNOFILE")
        .last()?
        .rsplit(':')
        .next()?
        .parse::<u64>()
        .ok()?;
    let message = format!(
        "etcd refuses to start: LimitNOFILE is {limit}, and it needs more than {OWN_DESCRIPTORS} \
         open files"
    );
    (limit <= OWN_DESCRIPTORS).then(|| {
        member::VALUE_INVALID
            .finding(message, "set LimitNOFILE=65536")
            .at(&member.config.home)
    })
}

fn locked(member: &MemberHost) -> Option<Finding> {
    if member.start.activity != Activity::LockedOut {
        return None;
    }
    let settings = Some(member.settings())?;
    let directory = settings.text("data-dir")?;
    let message = format!(
        "another process holds the database in {}, and does not listen on the ports of {}",
        shown(&directory),
        member.label
    );
    let database = member
        .config
        .execution
        .storage(&directory)
        .path()?
        .join("member/snap/db");
    let fix = format!(
        "if it is this member with earlier settings, restart it. Otherwise stop it, or give each \
         etcd its own directory. To find it, run fuser -v {}",
        shell(database.display())
    );
    Some(
        startup::DATA_LOCKED
            .finding(message, fix)
            .at(settings.place("data-dir")),
    )
}

fn disk(flag: &str, room: Room, member: &MemberHost) -> Option<Finding> {
    let settings = member.settings();
    let start = &member.start;
    let title = format!(
        "the file system of {} {}",
        settings.spell(flag),
        shown(&settings.text(flag)?)
    );
    let make_room = "free some space there. Delete nothing under member/ except *.broken files";
    let holds_log = flag == "wal-dir" || !settings.has("wal-dir");
    let finding = match room {
        Room::ReadOnly if start.directory().is_some() => startup::DISK.finding(
            format!("{title} is read-only"),
            "see whether dmesg shows disk errors, then mount it for writing",
        ),
        Room::ReadOnly => return None,
        Room::Free {
            for_root,
            for_others,
        } => {
            let free = if is_root(member) == Some(false) {
                for_others
            } else {
                for_root
            };
            let message = format!("{title} has {} free", text::size(free));
            let is_new = start.directory().is_some_and(|data| !data.has_log());
            if free < LEAST_BYTES {
                startup::DISK.finding(
                    format!("{message}, and etcd exits at a write that needs more"),
                    make_room,
                )
            } else if free < SEGMENT_BYTES && holds_log {
                startup::DISK
                    .finding(
                        format!(
                            "{message}, and etcd exits when it next needs 64 MB for a file of \
                             its log"
                        ),
                        make_room,
                    )
                    .with_severity(if is_new {
                        Severity::Error
                    } else {
                        Severity::Warning
                    })
            } else {
                return None;
            }
        }
    };
    Some(finding.at(settings.place(flag)))
}
