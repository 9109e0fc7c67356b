//! The operator's `--apply` program, which gets a member's files onto its host.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use host::{Host, Local, Program};
use report::progress;

use super::{Activation, Deployment, MemberData, RuntimeError, Service, Task, Transport};

pub struct ApplyProgram<'a> {
    pub path: &'a Path,
    /// This is the machine that the program runs on.
    pub host: &'a dyn Host,
    pub timeout: Duration,
    /// The members of an `--in-place` directory have their data on this machine.
    pub is_in_place: bool,
}

impl ApplyProgram<'_> {
    fn run(&self, action: &'static str, member: &Deployment) -> Result<(), RuntimeError> {
        progress::step(format!("  running --apply to {action} {}", member.name));
        let mut environment = vec![
            ("MEMBER_NAME", member.name.clone().into()),
            ("MEMBER_HOST", member.host.to_string().into()),
            ("MEMBER_DIR", member.directory.clone().into()),
            ("MEMBER_ACTION", action.into()),
            ("MEMBER_INSTALL_DIR", member.install_dir.clone().into()),
        ];
        let unit = match &member.service {
            Service::Unit(unit) => unit.as_str(),
            Service::StaticPod(_) => "",
        };
        environment.push(("MEMBER_UNIT", unit.into()));
        if member.is_adopted {
            environment.push(("MEMBER_FILES", member.directory.join("host").into()));
        }

        let program = self.path.to_owned();
        let cause = match self.host.run(&Program {
            path: program.clone(),
            environment,
            timeout: self.timeout,
        }) {
            Ok(Some(status)) if status.success() => return Ok(()),
            Ok(Some(status)) => status.to_string(),
            Ok(None) => "it did not finish within --wait, and was killed".to_owned(),
            Err(error) => error.reason(),
        };
        Err(RuntimeError::ApplyFailed {
            program,
            action,
            member: member.name.clone(),
            cause,
        })
    }
}

impl Transport for ApplyProgram<'_> {
    fn is_automatic(&self) -> bool {
        true
    }

    fn sees_data(&self) -> bool {
        self.is_in_place
    }

    /// The program's only action that installs files is `restart`.
    fn interrupts(&self, _activation: Activation) -> bool {
        true
    }

    fn install(
        &self,
        member: &Deployment,
        _activation: Activation,
    ) -> Result<Option<Task>, RuntimeError> {
        self.run("restart", member)?;
        Ok(None)
    }

    fn stop(&self, members: &[Deployment]) -> Result<Vec<Task>, RuntimeError> {
        for member in members {
            self.run("stop", member)?;
        }
        Ok(Vec::new())
    }

    fn settings_written(&self, member: &Deployment) -> Result<Option<i64>, RuntimeError> {
        if self.is_in_place {
            member.settings_written_on(self.host)
        } else {
            Ok(None)
        }
    }

    /// Only the members of an `--in-place` directory have their data on this machine.
    fn data(&self, member: &Deployment) -> Result<Option<Box<dyn MemberData + '_>>, RuntimeError> {
        if !self.is_in_place {
            return Ok(None);
        }
        Ok(Some(Box::new(
            member.data_on(Rc::new(Local::default()), self.timeout)?,
        )))
    }
}
