//! This machine, or under `--rootfs` another one's files, mounted or copied under one directory.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::net::{IpAddr, UdpSocket};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};
use text::Version;

use super::{Host, Process, Program, Room, Stat, process_group, processes};
use crate::error::HostError;
use crate::files::{self, Changes, ReadError, WriteError};
use crate::host::{DirEntry, JOURNAL_BYTES, JOURNAL_LINES, JOURNAL_TIME, version_in};

/// The routing table ignores the port, but a UDP socket cannot connect to port 0.
const ANY_PORT: u16 = 9;
/// This is Linux's own limit.
const MAX_LINKS: usize = 40;

#[derive(Debug, Default)]
pub struct Local {
    pub root: Option<PathBuf>,
}

impl Host for Local {
    /// As under `chroot`, neither `..` nor a link leads outside.
    fn resolve(&self, path: &Path) -> PathBuf {
        let Some(root) = &self.root else {
            return path.to_owned();
        };
        let mut pending = reversed_parts(path);
        let mut inside = PathBuf::new();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            if part == ".." {
                inside.pop();
                continue;
            }
            match fs::read_link(root.join(&inside).join(&part)) {
                Ok(target) if links < MAX_LINKS => {
                    links += 1;
                    if target.is_absolute() {
                        inside.clear();
                    }
                    pending.extend(reversed_parts(&target));
                }
                _ => inside.push(part),
            }
        }
        root.join(inside)
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        files::read(path)
    }

    fn read_named(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        files::read_named(path)
    }

    fn stat(&self, path: &Path) -> Result<Option<Stat>, HostError> {
        let describe = |file: fs::Metadata| Stat {
            is_file: file.is_file(),
            mode: file.mode() & 0o777,
            owner: file.uid(),
            group: file.gid(),
            has_acl: rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok(),
        };
        Ok(if_present(path, fs::metadata(path))?.map(describe))
    }

    fn real_path(&self, path: &Path) -> Result<Option<PathBuf>, HostError> {
        if_present(path, path.canonicalize())
    }

    fn read_link(&self, path: &Path) -> Result<Option<PathBuf>, HostError> {
        match fs::read_link(path) {
            // The kernel refuses anything but a link in this way.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(None),
            other => if_present(path, other),
        }
    }

    fn list(&self, directory: &Path) -> Result<Option<Vec<DirEntry>>, HostError> {
        let Some(listing) = if_present(directory, fs::read_dir(directory))? else {
            return Ok(None);
        };
        let mut entries = Vec::new();
        for entry in listing {
            let entry = entry.map_err(|error| look_failed(directory, &error))?;
            // A link that leads nowhere is listed as itself, and a file that has just been removed
            // is left out.
            let metadata = fs::metadata(entry.path()).or_else(|_| entry.metadata());
            if let Some(file) = if_present(&entry.path(), metadata)? {
                let name = entry.file_name().to_string_lossy().into_owned();
                entries.push(DirEntry {
                    name,
                    is_directory: file.is_dir(),
                    length: file.len(),
                    modified: file.mtime(),
                });
            }
        }
        entries.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(Some(entries))
    }

    fn read_range(&self, path: &Path, start: u64, length: u64) -> Result<Vec<u8>, HostError> {
        let read = || {
            let mut file = open_at_once(path)?;
            let mut bytes = Vec::with_capacity(length as usize);
            file.seek(SeekFrom::Start(start))?;
            file.take(length).read_to_end(&mut bytes)?;
            Ok(bytes)
        };
        read().map_err(|error| look_failed(path, &error))
    }

    /// It shares the lock for a moment. An etcd that starts just then tries again.
    fn is_locked(&self, file: &Path) -> Result<Option<bool>, HostError> {
        let Some(opened) = if_present(file, open_at_once(file))? else {
            return Ok(None);
        };
        match opened.try_lock_shared() {
            Ok(()) => Ok(Some(false)),
            Err(fs::TryLockError::WouldBlock) => Ok(Some(true)),
            Err(fs::TryLockError::Error(error)) => Err(look_failed(file, &error)),
        }
    }

    fn room(&self, directory: &Path) -> Result<Option<Room>, HostError> {
        let system = rustix::fs::statvfs(directory)
            .map_err(|error| look_failed(directory, &error.into()))?;
        if !self.is_running() || system.f_blocks == 0 {
            return Ok(None);
        }
        if system.f_flag.contains(StatVfsMountFlags::RDONLY) {
            return Ok(Some(Room::ReadOnly));
        }
        let bytes = |blocks: u64| blocks.saturating_mul(system.f_frsize);
        Ok(Some(Room::Free {
            for_root: bytes(system.f_bfree),
            for_others: bytes(system.f_bavail),
        }))
    }

    fn journal(&self, units: &str) -> Result<Option<String>, HostError> {
        let read = || {
            let mut printed = tempfile::tempfile()?;
            let mut command = Command::new("journalctl");
            command.args([
                "--quiet",
                "--no-pager",
                "--output=cat",
                JOURNAL_LINES,
                &format!("--unit={units}"),
            ]);
            command.args(
                self.root
                    .iter()
                    .flat_map(|root| ["--root".as_ref(), root.as_os_str()]),
            );
            command
                .stdin(Stdio::null())
                .stdout(printed.try_clone()?)
                .stderr(Stdio::null());
            if !process_group::run(&mut command, JOURNAL_TIME)?
                .is_some_and(|status| status.success())
            {
                return Err(io::Error::other("journalctl failed"));
            }
            let mut bytes = Vec::new();
            printed.seek(SeekFrom::Start(
                printed.metadata()?.len().saturating_sub(JOURNAL_BYTES),
            ))?;
            printed.read_to_end(&mut bytes)?;
            Ok(String::from_utf8_lossy(&bytes).into_owned())
        };
        if_present(Path::new("the journal"), read())
    }

    fn write(&self, changes: &Changes, directory: &Path) -> Result<(), WriteError> {
        files::commit(changes, directory)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError> {
        files::rename(from, to)
    }

    fn remove(&self, file: &Path) -> Result<(), WriteError> {
        files::remove(file)
    }

    fn remove_tree(&self, directory: &Path) -> Result<(), WriteError> {
        match fs::remove_dir_all(directory) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                Err(WriteError::io(directory, error))
            }
            _ => Ok(()),
        }
    }

    fn create_private_dir(&self, directory: &Path) -> Result<(), WriteError> {
        fs::create_dir_all(directory.with_file_name(""))
            .and_then(|()| {
                fs::DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(directory)
            })
            .map_err(|error| WriteError::io(directory, error))
    }

    /// Only members made with `--in-place` have their data on this machine, and they run as the
    /// operator.
    fn set_owner(&self, _directory: &Path, _user: Option<&str>) -> Result<(), WriteError> {
        Ok(())
    }

    fn upload(&self, local: &Path, to: &Path) -> Result<(), WriteError> {
        let copy = || {
            let mut target = files::create_private(to)?;
            io::copy(&mut fs::File::open(local)?, &mut target)?;
            target.sync_all()
        };
        copy().map_err(|error| WriteError::io(to, error))
    }

    fn download(&self, file: &Path, local: &Path) -> Result<(), WriteError> {
        self.upload(file, local)
    }

    fn run(
        &self,
        Program {
            path,
            environment,
            timeout,
        }: &Program,
    ) -> Result<Option<ExitStatus>, HostError> {
        let mut command = Command::new(path);
        // Standard output is kept for the report.
        command
            .envs(environment.clone())
            .stdin(Stdio::null())
            .stdout(io::stderr());
        process_group::run(&mut command, *timeout)
            .map_err(|error| HostError::from_io(format!("run {}", path.display()), &error))
    }

    fn run_script(
        &self,
        action: &str,
        script: &str,
        timeout: Duration,
    ) -> Result<String, HostError> {
        let run = || {
            let mut printed = tempfile::tempfile()?;
            let mut command = Command::new("/bin/sh");
            command
                .args(["-euc", script])
                .env("LC_ALL", "C")
                .stdin(Stdio::null())
                .stdout(printed.try_clone()?)
                .stderr(printed.try_clone()?);
            let status =
                process_group::run(&mut command, timeout)?.ok_or(io::ErrorKind::TimedOut)?;
            printed.rewind()?;
            io::Result::Ok((status, io::read_to_string(printed)?))
        };
        let (status, output) = run().map_err(|error| HostError::from_io(action, &error))?;
        if status.success() {
            return Ok(output.trim_end_matches('\n').to_owned());
        }
        Err(HostError::failed(
            action,
            output
                .lines()
                .last()
                .map_or(status.to_string(), str::to_owned),
        ))
    }

    fn processes(&self, program: &str) -> Result<Vec<Process>, HostError> {
        processes::list_here(program)
            .map_err(|error| HostError::failed("list the processes", error.to_string()))
    }

    fn is_running(&self) -> bool {
        self.root.is_none()
    }

    fn version_of(&self, program: &str) -> Result<Version, HostError> {
        let output = Command::new(program)
            .arg("--version")
            .stdin(Stdio::null())
            .output();
        let output =
            output.map_err(|error| HostError::from_io(format!("run {program}"), &error))?;
        version_in(program, &String::from_utf8_lossy(&output.stdout))
    }

    fn name(&self) -> Result<String, HostError> {
        Ok(rustix::system::uname()
            .nodename()
            .to_string_lossy()
            .into_owned())
    }

    fn has_address(&self, address: IpAddr) -> Result<bool, HostError> {
        Ok(if_routable(UdpSocket::bind((address, 0)))?.is_some())
    }

    /// Connecting a UDP socket asks the routing table and sends nothing.
    fn source_for(&self, destination: IpAddr) -> Result<Option<IpAddr>, HostError> {
        let any = if destination.is_ipv4() {
            IpAddr::from([0_u8; 4])
        } else {
            IpAddr::from([0_u8; 16])
        };
        let route = || {
            let socket = UdpSocket::bind((any, 0))?;
            socket.connect((destination, ANY_PORT))?;
            Ok(socket.local_addr()?.ip())
        };
        if_routable(route())
    }

    fn default_route_addresses(&self) -> Result<Vec<IpAddr>, HostError> {
        net::default_route_addresses()
            .map_err(|error| HostError::from_io("read the routing table", &error))
    }
}

/// A named pipe in a file's place would wait for a writer.
fn open_at_once(path: &Path) -> io::Result<fs::File> {
    Ok(rustix::fs::open(
        path,
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?
    .into())
}

fn reversed_parts(path: &Path) -> Vec<OsString> {
    let named = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components()
        .filter(named)
        .rev()
        .map(|part| part.as_os_str().to_owned())
        .collect()
}

fn look_failed(path: &Path, error: &io::Error) -> HostError {
    HostError::from_io(format!("look at {}", path.display()), error)
}

/// Only two of the kernel's errors prove that a path does not exist.
fn if_present<T>(path: &Path, outcome: io::Result<T>) -> Result<Option<T>, HostError> {
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        Err(error) => Err(look_failed(path, &error)),
    }
}

/// These errors are the kernel's answer that it has no such address or route.
fn if_routable<T>(outcome: io::Result<T>) -> Result<Option<T>, HostError> {
    use rustix::io::Errno;
    const NO_ROUTE: [Errno; 6] = [
        Errno::ADDRNOTAVAIL,
        Errno::AFNOSUPPORT,
        Errno::NETUNREACH,
        Errno::HOSTUNREACH,
        Errno::INVAL,
        Errno::ACCESS,
    ];
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error)
            if Errno::from_io_error(&error).is_some_and(|number| NO_ROUTE.contains(&number)) =>
        {
            Ok(None)
        }
        Err(error) => Err(HostError::from_io("read this machine's addresses", &error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_leads_outside() {
        let directory = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/etc/real", directory.path().join("link")).unwrap();
        let root = Local {
            root: Some(directory.path().to_owned()),
        };
        assert_eq!(
            root.resolve(Path::new("/link/ca.crt")),
            directory.path().join("etc/real/ca.crt")
        );
        assert_eq!(
            root.resolve(Path::new("/../../ca.crt")),
            directory.path().join("ca.crt")
        );
    }
}
