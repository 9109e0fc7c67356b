//! The user's `--apply` program, which gets a member's folder onto its host.

use std::path::{Path, PathBuf};
use std::time::Duration;

use host::{Host, Local, Program};
use report::codes::change;
use report::{Finding, progress};

use super::{Activation, Data, DataPaths, Deployment, Runtime, Stopped, Task};

pub struct ApplyProgram<'a> {
    pub path: &'a Path,
    /// Where it runs.
    pub host: &'a dyn Host,
    pub timeout: Duration,
}

impl ApplyProgram<'_> {
    fn run(&self, action: &str, member: &Deployment) -> Result<Option<Task>, Finding> {
        let name = &member.name;
        progress::step(format!("  running --apply to {action} {name}"));
        let mut environment = vec![
            ("MEMBER_NAME", name.into()),
            ("MEMBER_HOST", member.host.to_string().into()),
            ("MEMBER_DIR", member.folder.clone().into()),
            ("MEMBER_ACTION", action.into()),
            ("MEMBER_INSTALL_DIR", member.install_dir.clone().into()),
            ("MEMBER_UNIT", format!("{}.service", member.unit).into()),
        ];
        environment.extend(member.own_service.as_ref().map(|_| ("MEMBER_FILES", member.folder.join("host").into())));
        let cause = match self.host.run(&Program { path: PathBuf::from(self.path), environment, timeout: self.timeout })
        {
            Ok(Some(status)) if status.success() => return Ok(None),
            Ok(Some(status)) => status.to_string(),
            Ok(None) => "it did not end within --wait, and was killed".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(change::APPLY_FAILED.finding(
            format!("{} failed to {action} member {name} ({cause})", self.path.display()),
            "read the program's output above, fix the cause, and run the same command again",
        ))
    }
}

/// There are two actions for good: programs already written take any other word for `restart`.
impl Runtime for ApplyProgram<'_> {
    fn is_automatic(&self) -> bool {
        true
    }

    fn interrupts(&self, _activation: Activation) -> bool {
        true
    }

    fn install(&self, member: &Deployment, _activation: Activation) -> Result<Option<Task>, Finding> {
        self.run("restart", member)
    }

    fn stop(&self, member: &Deployment) -> Result<Stopped, Finding> {
        self.run("stop", member).map(|_| Stopped::Done)
    }

    /// Only the members of an `--in-place` folder have theirs on this machine.
    fn data(&self, member: &Deployment) -> Result<Option<Data>, Finding> {
        let paths = DataPaths::of(member).filter(|_| member.folder == member.install_dir);
        Ok(paths.map(|paths| Data { disk: Box::new(Local::default()), paths, user: None }))
    }
}
