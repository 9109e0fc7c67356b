//! What a step can do on a member's host or on a control plane.

use std::path::PathBuf;

use host::Process;
use observe::ClusterState;
use report::Finding;
use report::codes::general;
use text::Version;

use super::{ApiServer, HostState, HostSurvey, Run};
use crate::cluster_dir::{FileSet, MemberFiles};
use crate::runtime::{Activation, Deployment, MemberData, RuntimeError, Task};

impl<'a> Run<'a> {
    pub fn deployment(&self, name: &str) -> Option<Deployment> {
        self.cluster_dir
            .member(name)
            .map(|member| self.cluster_dir.deployment(member))
    }

    /// Returns the members that a repair works on.
    pub fn members_in_hand(&self) -> Vec<String> {
        let mut names = self.cluster_dir.member_names();
        names.retain(|name| !self.unasked.contains(name));
        names
    }

    pub(super) fn log_in(&self, without: &[String]) {
        let mut members: Vec<_> = self
            .cluster_dir
            .members
            .iter()
            .map(MemberFiles::at_host)
            .collect();
        members.retain(|member| !without.contains(&member.name));
        self.env.transport.log_in(&members);
    }

    /// Every start of a member goes through here, so no procedure can start one on old data, or
    /// against another operator's repair.
    pub fn install(
        &self,
        name: &str,
        activation: Activation,
    ) -> Result<Option<Task>, RuntimeError> {
        let Some(member) = self.deployment(name) else {
            return Ok(None);
        };
        self.refuse_if_locked(&member)?;
        if self.has_former_data(&member)? && self.cluster_dir.closed_port(name).is_none() {
            return Err(RuntimeError::OldData(name.to_owned()));
        }
        self.may_have_installed.set(true);
        self.env.transport.install(&member, activation)
    }

    pub fn has_former_data(&self, member: &Deployment) -> Result<bool, RuntimeError> {
        let known = &self.cluster_dir.known;
        if known.former_cluster_ids.is_empty() || member.data.is_none() {
            return Ok(false);
        }
        let Some(data) = self.env.transport.data(member)? else {
            return Ok(false);
        };
        Ok(data
            .stored()?
            .and_then(|stored| stored.cluster_id)
            .is_some_and(|id| known.is_former(id)))
    }

    /// Does not wait for one member before it installs the next.
    pub fn install_each(
        &self,
        names: &[String],
        activation: Activation,
    ) -> Result<Vec<Task>, RuntimeError> {
        let mut tasks = Vec::new();
        for name in names {
            tasks.extend(self.install(name, activation)?);
        }
        Ok(tasks)
    }

    pub fn install_on_control_plane(
        &self,
        node: &ApiServer,
        files: &FileSet,
    ) -> Result<(), Finding> {
        self.may_have_installed.set(true);
        self.env.control_planes.install(node, files)
    }

    pub fn stop(&self, names: &[String]) -> Result<Vec<Task>, RuntimeError> {
        let members: Vec<_> = names
            .iter()
            .filter_map(|name| self.deployment(name))
            .collect();
        for member in &members {
            self.refuse_if_locked(member)?;
        }
        self.env.transport.stop(&members)
    }

    /// Returns when the member's process started, by its metrics. A different value proves a
    /// restart.
    pub fn process_start(&self, name: &str, state: &ClusterState) -> Option<String> {
        self.env.cluster.metrics(state.member(name)?)?.process_start
    }

    /// Tells whether the member was seen to have started after its host got the directory's settings.
    pub fn runs_with_its_settings(&self, name: &str, state: &ClusterState) -> bool {
        let written = self
            .deployment(name)
            .and_then(|member| self.env.transport.settings_written(&member).ok()?);
        let started = || self.process_start(name, state)?.parse::<f64>().ok();
        written.is_some_and(|written| {
            started().is_some_and(|started| (written - Process::START_ROUNDING) as f64 <= started)
        })
    }

    /// Returns None if only the operator can get at the member's data.
    pub fn data(&self, name: &str) -> Result<Option<Box<dyn MemberData + 'a>>, RuntimeError> {
        self.deployment(name)
            .map_or(Ok(None), |member| self.env.transport.data(&member))
    }

    /// A repair begins only with a transport that sees the hosts.
    pub fn required_data(&self, name: &str) -> Result<Box<dyn MemberData + 'a>, Finding> {
        self.data(name)?.ok_or_else(|| {
            general::USAGE.finding(
                format!("the data of member {name} cannot be seen from here"),
                "pass --ssh",
            )
        })
    }

    pub fn tell_moved(&mut self, name: &str, directories: Vec<PathBuf>) {
        let host = text::list(self.deployment(name).map(|member| member.host));
        for directory in directories {
            self.summary.lines.push(format!(
                "The previous data of {name} is now in {} on {host}.",
                directory.display()
            ));
        }
    }

    /// Looks at these members' hosts, except those that `without` names.
    pub(super) fn survey_hosts(&self, names: &[String], without: &[String]) -> Vec<HostSurvey> {
        let (left_out, tried): (Vec<_>, Vec<_>) = names
            .iter()
            .filter_map(|name| self.deployment(name))
            .partition(|member| without.contains(&member.name));
        let mut hosts = Vec::new();
        for (member, found) in tried.iter().zip(self.env.transport.look_at(&tried)) {
            let (state, version) = match found {
                Ok(Some(seen)) => (
                    HostState::Seen(Box::new(seen)),
                    self.installed_version(&member.name),
                ),
                Ok(None) => (HostState::Delegated, None),
                Err(error) => (HostState::Unseen(error.to_string()), None),
            };
            hosts.push(HostSurvey {
                member: member.name.clone(),
                state,
                version,
            });
        }
        hosts.extend(left_out.into_iter().map(|member| HostSurvey {
            member: member.name,
            state: HostState::LeftOut,
            version: None,
        }));
        hosts
    }

    /// A program that does not run gives no version here. The inspection of its host reports it.
    fn installed_version(&self, name: &str) -> Option<Version> {
        let member = self.cluster_dir.member(name)?;
        let config = member.settings.config();
        if config.execution.image.is_some() {
            return config.image_version();
        }
        self.env
            .transport
            .version_on(name, &member.address.peer.host, member.settings.program()?)
            .ok()?
    }
}
