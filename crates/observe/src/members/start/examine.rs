//! Looks at a member's host for what its start would meet.

use std::path::Path;

use etcd_client::{Fault, Member, Stage};
use etcd_data::{DataDirectory, DataPaths, Effort, Top};
use futures_util::future::join_all;
use host::{Context, Depth, Host, HostError};
use member_config::{EtcdRelease, MemberConfig, Side, Starter};

use super::fatal_log_line::FatalLogLine;
use super::machine::{Machine, Missing};
use super::peer_reports::PeerReports;
use super::{Locality, MemberGroup, MemberHost, Members};
use crate::MemberState;
use crate::members::data_paths::data_paths;
use crate::members::start::{Activity, Circumstances, Start, VanishedLog};

/// A member whose file is in one of these, and whose data directory exists, is meant for this host.
const USUAL_DIRECTORIES: [&str; 8] = [
    "/etc/etcd",
    "/etc",
    "/etc/default",
    "/etc/sysconfig",
    "/etc/systemd/system",
    "/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/etc/kubernetes/manifests",
];

impl Members {
    /// Adds each member's [`Start`]. `context_of` leads to the host that its files were read on.
    pub async fn examine(
        &mut self,
        circumstances: Circumstances<'_>,
        context_of: impl Fn(&MemberHost) -> Context,
    ) {
        let tops: Vec<_> = self
            .all()
            .filter_map(|it| Some(data_paths(&it.config, &*context_of(it).host)?.top))
            .collect();
        for group in &mut self.groups {
            for (index, member) in group.members.iter_mut().enumerate() {
                let context = context_of(member);
                let state = group.state.as_ref().and_then(|it| it.members.get(index));
                if circumstances.are_installed
                    && let Some(release) = installed_release(&member.config, &*context.host)
                {
                    member.config.learn_release(release);
                }
                if context.depth > Depth::ConfigOnly {
                    let is_sole_claim =
                        |top: &Path| tops.iter().filter(|other| *other == top).count() == 1;
                    let inspection = HostInspection {
                        member,
                        state,
                        host: &*context.host,
                        circumstances,
                    };
                    match inspection.look(is_sole_claim) {
                        Ok(start) => member.start = start,
                        Err(error) => member.note_unchecked("the start", &error),
                    }
                    if let (Some(directory), Some(access)) =
                        (member.start.directory(), &mut member.access)
                        && let Err(error) =
                            access.add_data(directory, &member.config, &*context.host)
                    {
                        member.note_unchecked("the owners of the data", &error);
                    }
                }
            }
            let seen: &MemberGroup = group;
            let ask = async |member| PeerReports::ask(member, seen, &context_of(member)).await;
            let peer_reports = join_all(seen.members.iter().map(ask)).await;
            for (member, peer_reports) in group.members.iter_mut().zip(peer_reports) {
                member.start.peer_reports = peer_reports;
            }
        }
    }
}

struct HostInspection<'a> {
    member: &'a MemberHost,
    state: Option<&'a MemberState>,
    host: &'a dyn Host,
    circumstances: Circumstances<'a>,
}

impl HostInspection<'_> {
    fn look(&self, is_sole_claim: impl Fn(&Path) -> bool) -> Result<Start, HostError> {
        let member = self.member;
        let host = self.host;
        let paths = data_paths(&member.config, host);
        let is_own_host = self.is_own_host(paths.as_ref(), is_sole_claim)?;
        let paths = if is_own_host { paths } else { None };
        let mut machine = if is_own_host {
            Machine::read(member, paths.as_ref(), host)?
        } else {
            Machine::default()
        };
        let database = paths.as_ref().map(DataPaths::database);
        let lock = database.as_ref().map(|file| host.is_locked(file));
        // Where the lock cannot be seen, the member's ports tell whether it runs, and reading its
        // data reports the cause.
        let is_locked = match &lock {
            Some(Ok(seen)) => *seen,
            Some(Err(_)) | None => None,
        };
        let is_idle = matches!(lock, Some(Ok(None | Some(false))));
        let squatter = if host.is_running() && is_idle {
            self.squatter()
        } else {
            None
        };
        let activity = if squatter.is_some() {
            Activity::Stopped
        } else {
            self.activity(is_locked, &machine)
        };
        let was_called = self.state.is_some_and(|state| state.client.is_some());
        let mut start = Start {
            activity,
            squatter,
            is_down: was_called && activity != Activity::Running,
            ..Start::default()
        };
        match activity {
            Activity::Stopped => start.data = paths.and_then(|paths| self.read_data(paths)),
            Activity::Starting if !member.may_have_data() => {
                start.data = paths.and_then(|paths| self.read_data(paths))
            }
            Activity::Running
                if lock == Some(Ok(None))
                    && let Some(paths) = paths =>
            {
                start.vanished_log = self.vanished_log(paths)?
            }
            _ => {}
        }
        if activity != Activity::Running {
            start.fatal_log_line = match self.circumstances.log {
                Some(log) => log.fatal_log_line(),
                None if is_own_host => {
                    FatalLogLine::find(&member.config, host).unwrap_or_else(|error| {
                        start.unread_log = Some(error);
                        None
                    })
                }
                None => None,
            };
        }
        // Files that were only brought here for a check are not expected to find their program.
        if is_own_host && (self.circumstances.are_installed || start.is_down) {
            machine.missing = Missing::find(&member.config, host);
        }
        Ok(Start { machine, ..start })
    }

    /// The members of a cluster mostly name the same directory, each on its own host.
    fn is_own_host(
        &self,
        paths: Option<&DataPaths>,
        is_sole_claim: impl Fn(&Path) -> bool,
    ) -> Result<bool, HostError> {
        if self.circumstances.are_installed || self.member.locality == Locality::Here {
            return Ok(true);
        }
        let Some(paths) = paths else { return Ok(false) };
        if !self.host.exists(&paths.top)? {
            return Ok(false);
        }
        let is_unsure = self.member.locality == Locality::Unsure;
        let directory = self.member.config.directory();
        let is_in_place = USUAL_DIRECTORIES
            .iter()
            .any(|usual| directory == self.host.resolve(Path::new(usual)));
        let is_likely = (is_unsure || is_in_place) && is_sole_claim(&paths.top);
        Ok((is_likely && !self.host.is_running())
            || paths
                .owner(self.host)
                .map_or(is_likely, |owner| self.is_same(&owner)))
    }

    fn is_same(&self, listed: &Member) -> bool {
        let settings = self.member.settings();
        settings.name().as_ref() == Some(&listed.name)
            && settings
                .advertised(Side::Peer)
                .iter()
                .any(|url| listed.peer_endpoints().any(|own| own == *url))
    }

    /// One named `default` may be this member, started without its settings.
    fn squatter(&self) -> Option<String> {
        let name = &self.state?.own_entry()?.name;
        let own = self.member.settings().name()?;
        (!["", "default", &own].contains(&name.as_str())).then(|| name.clone())
    }

    fn activity(&self, is_locked: Option<bool>, machine: &Machine) -> Activity {
        let answers = self
            .state
            .is_some_and(|state| state.answer().is_some() || state.peer_view().is_some());
        let has_stray = self
            .member
            .stray
            .as_ref()
            .is_some_and(|probe| probe.outcome.is_ok());
        let is_refused = matches!(
            self.state.and_then(MemberState::fault),
            Some(Fault::Refused)
        );
        let peer_fault = self
            .state
            .and_then(|state| state.peer.as_ref()?.outcome.as_ref().err());
        let faults = [self.state.and_then(MemberState::fault), peer_fault];
        let is_silent = |fault| matches!(fault, Some(&Fault::TimedOut(Stage::Tls | Stage::Answer)));
        let listens = Side::BOTH.map(|side| machine.listens(side));
        match is_locked {
            _ if answers => Activity::Running,
            Some(true) if is_refused && !has_stray && listens == [Some(false); 2] => {
                Activity::LockedOut
            }
            Some(true) if listens == [Some(false); 2] => Activity::Unknown,
            Some(true) if faults.into_iter().all(is_silent) => Activity::Starting,
            Some(true) => Activity::Running,
            _ if has_stray => Activity::Unknown,
            Some(false) => Activity::Stopped,
            // etcd opens both its ports before its data.
            None if is_refused || listens.contains(&Some(false)) || !self.host.is_running() => {
                Activity::Stopped
            }
            None => Activity::Unknown,
        }
    }

    fn vanished_log(&self, paths: DataPaths) -> Result<Option<VanishedLog>, HostError> {
        let own_entry = self.state.and_then(MemberState::own_entry);
        if !self.host.is_running() || !own_entry.is_some_and(|entry| self.is_same(entry)) {
            return Ok(None);
        }
        let has_data_directory = self.host.exists(&paths.top)?;
        let is_expected = has_data_directory || self.circumstances.are_installed;
        Ok(
            (is_expected && !paths.has_log(self.host)?).then_some(VanishedLog {
                path: paths.log,
                has_data_directory,
            }),
        )
    }

    fn read_data(&self, paths: DataPaths) -> Option<Result<DataDirectory, String>> {
        let top = paths.top.clone();
        let effort = if self.member.is_remote {
            Effort::REMOTE
        } else {
            Effort::LOCAL
        };
        let is_meant_for_here = self.circumstances.are_installed
            || (self.state.is_some() && self.member.locality == Locality::Here);
        match DataDirectory::read(paths, effort, self.host) {
            // A copy of a host's files may leave the data out.
            Ok(directory)
                if directory.top == Top::Absent
                    && !(self.host.is_running() && is_meant_for_here) =>
            {
                None
            }
            read => {
                Some(read.map_err(|error| format!("{} cannot be read: {error}", top.display())))
            }
        }
    }
}

/// Asks the program of a member whose release is still a guess. The guess stays if the program does
/// not answer, and the rules on the start say why.
fn installed_release(config: &MemberConfig, host: &dyn Host) -> Option<EtcdRelease> {
    let program = &config.execution.program.as_ref()?.value;
    // A wrapper script might pass over the flag, and start the member.
    let is_etcd_itself =
        config.execution.starter == Starter::Itself && config.execution.container.is_none();
    if !config.can_learn_release() || !is_etcd_itself || !host.is_running() {
        return None;
    }
    host.version_of(program).ok().map(EtcdRelease::of)
}
