//! `--ssh`: puts a member's files on its host, and has its service manager act on them.

use std::rc::Rc;
use std::time::Duration;

use host::files::{Batch, FileMode};
use host::{Host, HostError, Ssh, SshHosts};
use jiff::Timestamp;
use net::{Dialer, UrlHost};
use observe::members::MemberAtHost;
use report::progress;
use text::{Version, shell};

use super::data::DataOnHost;
use super::host_checks::{check_host, shared_files};
use super::transport::{SeenHost, SharedFile};
use super::{
    Activation, Decommissioned, Deployment, FileRole, HostFile, HostOperation, MemberData,
    RuntimeError, Task, Transport,
};

pub struct OverSsh<'a> {
    pub hosts: &'a SshHosts,
    /// This says how long a member may take to stop.
    pub timeout: Duration,
}

impl Transport for OverSsh<'_> {
    fn is_automatic(&self) -> bool {
        true
    }

    fn sees_data(&self) -> bool {
        true
    }

    fn interrupts(&self, activation: Activation) -> bool {
        activation == Activation::Restart
    }

    fn log_in(&self, members: &[MemberAtHost]) {
        SshHosts::each(members, |member| {
            self.hosts.reach(&member.name, &member.host)
        });
    }

    fn dialer(&self, member: &MemberAtHost) -> Dialer {
        self.hosts.dialer(&member.name, &member.host)
    }

    fn inspect(&self, operations: &[(Deployment, HostOperation)]) -> Vec<RuntimeError> {
        let inspect = |(member, operation): &(Deployment, HostOperation)| {
            let obstacle = self.check(member, *operation).err()?;
            // A member can be removed from the cluster without its host.
            if *operation == HostOperation::Remove {
                progress::step(format!("{} will not be stopped: {obstacle}", member.name));
                return None;
            }
            Some(obstacle)
        };
        SshHosts::each(operations, inspect)
            .into_iter()
            .flatten()
            .collect()
    }

    fn install(
        &self,
        member: &Deployment,
        activation: Activation,
    ) -> Result<Option<Task>, RuntimeError> {
        let ssh = self.reach(member)?;
        progress::step(format!(
            "  installing the files of {} on {}",
            member.name,
            ssh.destination()
        ));
        member
            .service_manager()
            .activate(&ssh, activation, self.timeout, &|| {
                put_files(&ssh, member, activation)
            })?;
        Ok(None)
    }

    /// Stops all at once, since a member that has lost its peers takes seconds to end.
    fn stop(&self, members: &[Deployment]) -> Result<Vec<Task>, RuntimeError> {
        for outcome in SshHosts::each(members, |member| self.stop_if_installed(member)) {
            outcome?;
        }
        Ok(Vec::new())
    }

    fn decommission(&self, member: &Deployment) -> Result<Decommissioned, RuntimeError> {
        self.check(member, HostOperation::Remove)?;
        if !self.stop_if_installed(member)? {
            return Ok(Decommissioned::Stopped);
        }
        let moved = self
            .member_data(member)?
            .set_aside(&format!("removed-{}", text::stamp(Timestamp::now())))?;
        Ok(moved
            .into_iter()
            .next()
            .map_or(Decommissioned::Stopped, Decommissioned::DataMoved))
    }

    fn data(&self, member: &Deployment) -> Result<Option<Box<dyn MemberData + '_>>, RuntimeError> {
        Ok(Some(Box::new(self.member_data(member)?)))
    }

    fn look_at(&self, members: &[Deployment]) -> Vec<Result<Option<SeenHost>, RuntimeError>> {
        SshHosts::each(members, |member| SeenHost::of(self.data(member)?))
    }

    fn settings_written(&self, member: &Deployment) -> Result<Option<i64>, RuntimeError> {
        member.settings_written_on(&self.reach(member)?)
    }

    fn host_name(&self, member: &MemberAtHost) -> Result<Option<String>, RuntimeError> {
        Ok(Some(self.hosts.reach(&member.name, &member.host)?.name()?))
    }

    fn shared_files(&self, member: &Deployment) -> Result<Vec<SharedFile>, RuntimeError> {
        shared_files(&self.reach(member)?, member)
    }

    fn version_on(
        &self,
        name: &str,
        host: &UrlHost,
        program: &str,
    ) -> Result<Option<Version>, RuntimeError> {
        let ssh = self.hosts.reach(name, &host.to_string())?;
        let reason = match ssh.version_of(program) {
            Ok(version) => return Ok(Some(version)),
            Err(HostError::Failed { reason, .. } | HostError::Denied { reason, .. }) => reason,
            Err(lost) => return Err(lost.into()),
        };
        Err(RuntimeError::ProgramFails {
            host: ssh.destination().to_owned(),
            program: program.to_owned(),
            reason,
        })
    }
}

impl OverSsh<'_> {
    /// Returns the etcd on a host's PATH.
    pub fn installed_etcd(&self, name: &str, host: &UrlHost) -> Result<Option<String>, HostError> {
        self.hosts.reach(name, &host.to_string())?.which("etcd")
    }

    fn reach(&self, member: &Deployment) -> Result<Ssh, HostError> {
        self.hosts.reach(&member.name, &member.host.to_string())
    }

    fn check(&self, member: &Deployment, operation: HostOperation) -> Result<(), RuntimeError> {
        check_host(&self.reach(member)?, member, operation)
    }

    fn member_data(&self, member: &Deployment) -> Result<DataOnHost, RuntimeError> {
        member.data_on(Rc::new(self.reach(member)?), self.timeout)
    }

    /// Returns false for a host without the member's settings, where any etcd that runs is not ours
    /// to stop.
    fn stop_if_installed(&self, member: &Deployment) -> Result<bool, RuntimeError> {
        let ssh = self.reach(member)?;
        let mut is_installed = member.is_adopted;
        for file in member
            .files
            .iter()
            .filter(|file| file.role == FileRole::Settings)
        {
            is_installed = is_installed || ssh.stat(&file.path)?.is_some();
        }
        if is_installed {
            progress::step(format!(
                "  stopping {} on {}",
                member.name,
                ssh.destination()
            ));
            member.service_manager().stop(&ssh, self.timeout)?;
        }
        Ok(is_installed)
    }
}

fn put_files(ssh: &Ssh, member: &Deployment, activation: Activation) -> Result<(), RuntimeError> {
    if let Some(data) = &member.data
        && activation == Activation::Start
    {
        ssh.create_private_dir(&data.top)?;
        give_to_user(ssh, member, &data.top)?;
    }
    if activation == Activation::Reload {
        return put_files_of(&[FileRole::CertificateOrKey], ssh, member);
    }
    // The settings come last, since a kubelet acts on them at once.
    put_files_of(
        &[FileRole::CertificateOrKey, FileRole::TrustedCas],
        ssh,
        member,
    )?;
    put_files_of(&[FileRole::Settings], ssh, member)
}

/// A file that exists keeps its owner and mode.
fn put_files_of(roles: &[FileRole], ssh: &Ssh, member: &Deployment) -> Result<(), RuntimeError> {
    let host: &dyn Host = ssh;
    let manager = member.service_manager();
    let mut batch = Batch::default();
    let mut for_service_user = Vec::new();
    let mut created = Vec::new();
    for HostFile {
        path,
        content,
        role,
        is_private,
        ownership,
        ..
    } in member
        .files
        .iter()
        .filter(|file| roles.contains(&file.role))
    {
        let present = host.stat(path)?;
        let mode = match present {
            Some(_) => FileMode::Kept,
            None if *is_private => FileMode::Private,
            None => FileMode::Public,
        };
        // An earlier run may have been killed between writing a key and giving it away.
        let is_roots_alone = present.is_none_or(|stat| stat.owner == 0 && stat.mode == 0o600);
        if *is_private && is_roots_alone && (*role != FileRole::Settings || present.is_none()) {
            for_service_user.push(path);
        }
        if let (None, Some(ownership)) = (present, ownership) {
            created.push((path, ownership));
        }
        let text = manager.text_to_install(path, content).ok_or_else(|| {
            RuntimeError::ManifestUnmarkable {
                host: ssh.destination().to_owned(),
                manifest: path.clone(),
            }
        })?;
        batch.write(path, text, mode);
    }
    host.write(
        &host.compare(&batch, Timestamp::now())?,
        &member.install_dir,
    )?;
    for path in for_service_user {
        give_to_user(ssh, member, path)?;
    }
    for (path, ownership) in created {
        ownership.apply(ssh, path)?;
    }
    Ok(())
}

fn give_to_user(ssh: &Ssh, member: &Deployment, path: &std::path::Path) -> Result<(), HostError> {
    if let Some(user) = &member.user {
        let script = format!("chown -- {} {}", shell(user), shell(path.display()));
        ssh.sh(&format!("give {} to {user}", path.display()), &script)?;
    }
    Ok(())
}
