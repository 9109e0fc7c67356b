//! What a step can do on a member's host.

use std::path::PathBuf;

use observe::ClusterState;
use report::Finding;
use report::codes::change;

use super::Run;
use crate::runtime::{Activation, Data, Deployment, HostLook, Runtime, Task};
use crate::site::{MemberFiles, Site};

impl Run<'_> {
    pub fn deployment(&self, name: &str) -> Option<Deployment> {
        self.site.member(name).map(|member| self.site.deployment(member))
    }

    pub fn install(&self, name: &str, activation: Activation) -> Result<Option<Task>, Finding> {
        self.may_have_installed.set(true);
        self.deployment(name).map_or(Ok(None), |member| self.with.runtime.install(&member, activation))
    }

    /// See [`Runtime::process`].
    pub fn process(&self, name: &str, state: &ClusterState) -> Option<String> {
        self.with.runtime.process(&self.deployment(name)?, self.with.cluster.metrics(state.member(name)?))
    }

    /// See [`Runtime::data`].
    pub fn data(&self, name: &str) -> Result<Option<Data>, Finding> {
        self.deployment(name).map_or(Ok(None), |member| self.with.runtime.data(&member))
    }

    pub fn tell_moved(&mut self, name: &str, folders: impl IntoIterator<Item = PathBuf>) {
        let host = text::list(self.deployment(name).map(|member| member.host));
        let line = |folder: PathBuf| format!("The previous data of {name} is now in {} on {host}.", folder.display());
        self.summary.lines.extend(folders.into_iter().map(line));
    }
}

/// Every member's host. Those of the members in `without` are not tried.
pub(super) fn look(site: &Site, without: &[String], runtime: &dyn Runtime) -> Result<Vec<HostLook>, Finding> {
    if let Some(name) = without.iter().find(|name| site.member(name).is_none()) {
        let names = text::list(site.members.iter().map(MemberFiles::name));
        return Err(
            change::NO_SUCH_MEMBER.finding(format!("the folder has no member {name}"), format!("name one of {names}"))
        );
    }
    let tried =
        site.members.iter().map(|member| site.deployment(member)).filter(|member| !without.contains(&member.name));
    let left_out =
        |name: &String| HostLook { name: name.clone(), absence: Some("--without names it".to_owned()), has_data: None };
    Ok(runtime.look(&Vec::from_iter(tried)).into_iter().chain(without.iter().map(left_out)).collect())
}
