//! What is checked on a member's host before anything there is changed.

use std::io;
use std::rc::Rc;

use host::files::ReadError;
use host::{Context, Host, HostError, Memory, Ssh};
use jiff::Timestamp;
use member_config::{Installed, ReadOptions, Side, read_all};
use text::shell;

use super::transport::SharedFile;
use super::{Deployment, FileRole, HostFile, HostOperation, RuntimeError, fingerprint};

/// This is one of the member's files, and what the host has at its path.
struct Compared<'a> {
    file: &'a HostFile,
    present: Option<String>,
}

/// Returns the first thing that stands in the way of the operation.
pub(super) fn check_host(
    ssh: &Ssh,
    member: &Deployment,
    operation: HostOperation,
) -> Result<(), RuntimeError> {
    let mut files = Vec::new();
    for file in &member.files {
        files.push(Compared {
            file,
            present: read_if_present(ssh, file)?,
        });
    }
    // A run that was killed may have installed the member already.
    let is_installed = files
        .iter()
        .all(|it| it.present.as_deref().map(fingerprint) == Some(fingerprint(&it.file.content)));
    if operation == HostOperation::Install && !is_installed {
        require_free(ssh, member)?;
    }
    if operation != HostOperation::Remove {
        require_able_to_run(ssh, member, operation)?;
    }
    require_known_files(ssh, &files, operation)
}

fn read_if_present(ssh: &Ssh, file: &HostFile) -> Result<Option<String>, HostError> {
    match ssh.read(&file.path) {
        Ok(content) => Ok(Some(String::from_utf8_lossy(&content).into_owned())),
        Err(ReadError::Missing) => Ok(None),
        Err(ReadError::Unreadable(error)) => Err(error),
        Err(other) => {
            let action = format!("read {} on {}", file.path.display(), ssh.destination());
            Err(HostError::from_io(
                action,
                &io::Error::other(format!("it {other}")),
            ))
        }
    }
}

fn require_free(ssh: &Ssh, member: &Deployment) -> Result<(), RuntimeError> {
    let mut sign = member.service_manager().sign_of_use(ssh)?;
    if let Some(data) = &member.data
        && sign.is_none()
        && ssh.stat(&data.member_dir())?.is_some()
    {
        sign = Some(format!("{} holds data", data.top.display()));
    }
    match sign {
        Some(sign) => Err(RuntimeError::Occupied {
            host: ssh.destination().to_owned(),
            member: member.name.clone(),
            sign,
        }),
        None => Ok(()),
    }
}

fn require_able_to_run(
    ssh: &Ssh,
    member: &Deployment,
    operation: HostOperation,
) -> Result<(), RuntimeError> {
    let host = ssh.destination().to_owned();
    let program = member.program.clone();
    if !member.is_adopted
        && operation != HostOperation::Update
        && !ssh.test(
            "look for etcd",
            &format!("[ -x {} ]", shell(program.display())),
        )?
    {
        return Err(RuntimeError::ProgramMissing {
            host,
            member: member.name.clone(),
            program,
        });
    }
    // A number needs no account.
    if let Some(user) = member.user.clone()
        && user.parse::<u32>().is_err()
        && !ssh.test(
            "look up a user",
            &format!("id -- {} >/dev/null 2>&1", shell(&user)),
        )?
    {
        return Err(RuntimeError::UserMissing {
            host,
            member: member.name.clone(),
            user,
        });
    }
    let manager = member.service_manager();
    match member
        .files
        .iter()
        .find(|file| manager.text_to_install(&file.path, &file.content).is_none())
    {
        Some(file) => Err(RuntimeError::ManifestUnmarkable {
            host,
            manifest: file.path.clone(),
        }),
        None => Ok(()),
    }
}

/// An edit that someone made on the host must not be overwritten unseen.
fn require_known_files(
    ssh: &Ssh,
    files: &[Compared],
    operation: HostOperation,
) -> Result<(), RuntimeError> {
    for Compared { file, present } in files {
        let host = ssh.destination().to_owned();
        let path = file.path.clone();
        match present {
            Some(present) if !file.may_replace(present) => {
                return Err(RuntimeError::FileChanged { host, path });
            }
            None if operation == HostOperation::Update && file.role == FileRole::Settings => {
                return Err(RuntimeError::SettingsMissing { host, path });
            }
            _ => {}
        }
    }
    Ok(())
}

/// Reads every etcd that the host starts, and returns the member's certificate files that one of
/// the others names.
pub(super) fn shared_files(
    ssh: &Ssh,
    member: &Deployment,
) -> Result<Vec<SharedFile>, RuntimeError> {
    let context = Context {
        host: Rc::new(ssh.clone()),
        ..Context::in_memory(Memory::default(), Timestamp::now())
    };
    let installed = Installed::find(&context)?.files;
    let mut shared = Vec::new();
    for other in read_all(&installed, ReadOptions::default(), &context).members {
        let data_dir = other.host_path("data-dir", ssh).map(|path| path.value);
        let is_same_data = data_dir.as_ref() == member.data.as_ref().map(|data| &data.top);
        if other.label() == member.name && is_same_data {
            continue;
        }
        let flags = Side::BOTH.into_iter().flat_map(|side| side.flags().files());
        let named =
            text::distinct(flags.filter_map(|flag| Some(other.host_path(flag, ssh)?.value)));
        let ours = named
            .into_iter()
            .filter(|path| member.files.iter().any(|file| file.path == *path));
        shared.extend(ours.map(|path| SharedFile {
            path,
            other_etcd: other.path.clone(),
        }));
    }
    Ok(shared)
}
