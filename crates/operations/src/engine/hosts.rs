//! What a step can do on a member's host or on a control plane.

use std::path::PathBuf;

use observe::ClusterState;
use report::Finding;
use report::codes::change;
use text::Version;

use super::{ApiServer, HostState, HostSurvey, Run};
use crate::cluster_dir::{FileSet, MemberFiles};
use crate::runtime::{Activation, Deployment, MemberData, RuntimeError, Task};

impl Run<'_> {
    pub fn deployment(&self, name: &str) -> Option<Deployment> {
        self.cluster_dir
            .member(name)
            .map(|member| self.cluster_dir.deployment(member))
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

    pub fn install(
        &self,
        name: &str,
        activation: Activation,
    ) -> Result<Option<Task>, RuntimeError> {
        self.may_have_installed.set(true);
        self.deployment(name).map_or(Ok(None), |member| {
            self.env.transport.install(&member, activation)
        })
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
        self.env.transport.stop(&Vec::from_iter(
            names.iter().filter_map(|name| self.deployment(name)),
        ))
    }

    /// Returns when the member's process started, by its metrics. A different value proves a
    /// restart.
    pub fn process_start(&self, name: &str, state: &ClusterState) -> Option<String> {
        self.env.cluster.metrics(state.member(name)?)?.process_start
    }

    /// Returns None if only the operator can get at the member's data.
    pub fn data(&self, name: &str) -> Result<Option<MemberData>, RuntimeError> {
        self.deployment(name)
            .map_or(Ok(None), |member| self.env.transport.data(&member))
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

    /// Looks at every member's host, except those that `without` names.
    pub(super) fn survey_hosts(&self, without: &[String]) -> Result<Vec<HostSurvey>, Finding> {
        if let Some(name) = without
            .iter()
            .find(|name| self.cluster_dir.member(name).is_none())
        {
            let names = text::list(self.cluster_dir.members.iter().map(MemberFiles::name));
            return Err(change::NO_SUCH_MEMBER.finding(
                format!("the directory has no member {name}"),
                format!("name one of {names}"),
            ));
        }
        let all = self
            .cluster_dir
            .members
            .iter()
            .map(|member| self.cluster_dir.deployment(member));
        let tried: Vec<_> = all
            .filter(|member| !without.contains(&member.name))
            .collect();
        let mut hosts = Vec::new();
        for (member, found) in tried.iter().zip(self.env.transport.find_data(&tried)) {
            let state = found.map_or_else(
                |error| HostState::Unseen(error.to_string()),
                HostState::Reached,
            );
            let version = if matches!(state, HostState::Reached(_)) {
                self.installed_version(&member.name)
            } else {
                None
            };
            hosts.push(HostSurvey {
                member: member.name.clone(),
                state,
                version,
            });
        }
        hosts.extend(without.iter().map(|name| HostSurvey {
            member: name.clone(),
            state: HostState::LeftOut,
            version: None,
        }));
        Ok(hosts)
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
