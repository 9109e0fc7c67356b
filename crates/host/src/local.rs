//! This machine, or under `--rootfs` another one's files, mounted or copied under one folder.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Read, Seek, SeekFrom};
use std::net::{IpAddr, UdpSocket};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use rustix::fs::{Mode, OFlags, StatVfsMountFlags};

use super::{Host, JOURNAL_BYTES, JOURNAL_LINES, JOURNAL_TIME, Listed, Program, Room, Stat, process_group};
use crate::files::{self, Changes, ReadError, WriteError};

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
        let Some(root) = &self.root else { return path.to_owned() };
        let mut pending = reversed_parts(path);
        let (mut inside, mut links) = (PathBuf::new(), 0);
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

    fn stat(&self, path: &Path) -> Option<Stat> {
        let file = fs::metadata(path).ok()?;
        let has_acl = rustix::fs::getxattr(path, "system.posix_acl_access", &mut [0_u8; 0]).is_ok();
        Some(Stat { is_file: file.is_file(), mode: file.mode() & 0o777, owner: file.uid(), group: file.gid(), has_acl })
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        fs::read_link(path).ok()
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    fn entries(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let file = fs::metadata(entry.path()).or_else(|_| entry.metadata())?;
            let name = entry.file_name().to_string_lossy().into_owned();
            entries.push(Listed { name, is_folder: file.is_dir(), length: file.len(), modified: file.mtime() });
        }
        Ok(entries)
    }

    fn read_range(&self, path: &Path, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let (mut file, mut bytes) = (open_at_once(path)?, Vec::with_capacity(length as usize));
        file.seek(SeekFrom::Start(start))?;
        file.take(length).read_to_end(&mut bytes).map(|_| bytes)
    }

    /// It shares the lock for a moment. An etcd that starts just then tries again.
    fn is_locked(&self, file: &Path) -> Option<bool> {
        match open_at_once(file).ok()?.try_lock_shared() {
            Ok(()) => Some(false),
            Err(fs::TryLockError::WouldBlock) => Some(true),
            Err(fs::TryLockError::Error(_)) => None,
        }
    }

    fn room(&self, folder: &Path) -> Option<Room> {
        // Some file systems give no size at all.
        let system = rustix::fs::statvfs(folder).ok().filter(|system| self.is_running() && system.f_blocks > 0)?;
        let bytes = |blocks: u64| blocks.saturating_mul(system.f_frsize);
        Some(match system.f_flag.contains(StatVfsMountFlags::RDONLY) {
            true => Room::ReadOnly,
            false => Room::Free { for_root: bytes(system.f_bfree), for_others: bytes(system.f_bavail) },
        })
    }

    fn journal(&self, units: &str) -> Option<String> {
        let (mut printed, mut bytes) = (tempfile::tempfile().ok()?, Vec::new());
        let mut command = Command::new("journalctl");
        command.args(["--quiet", "--no-pager", "--output=cat", JOURNAL_LINES, &format!("--unit={units}")]);
        command.args(self.root.iter().flat_map(|root| ["--root".as_ref(), root.as_os_str()]));
        command.stdin(Stdio::null()).stdout(printed.try_clone().ok()?).stderr(Stdio::null());
        process_group::run(&mut command, JOURNAL_TIME).ok()?.filter(ExitStatus::success)?;
        printed.seek(SeekFrom::Start(printed.metadata().ok()?.len().saturating_sub(JOURNAL_BYTES))).ok()?;
        printed.read_to_end(&mut bytes).ok()?;
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn write(&self, changes: &Changes, folder: &Path) -> Result<(), WriteError> {
        files::commit(changes, folder)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError> {
        files::rename(from, to)
    }

    fn remove(&self, file: &Path) -> Result<(), WriteError> {
        files::remove(file)
    }

    fn run(&self, Program { path, environment, timeout }: &Program) -> io::Result<Option<ExitStatus>> {
        // Standard output is the report's.
        let mut command = Command::new(path);
        process_group::run(command.envs(environment.clone()).stdin(Stdio::null()).stdout(io::stderr()), *timeout)
    }

    fn is_running(&self) -> bool {
        self.root.is_none()
    }

    fn name(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    fn has_address(&self, address: IpAddr) -> bool {
        UdpSocket::bind((address, 0)).is_ok()
    }

    /// Connecting a UDP socket asks the routing table and sends nothing.
    fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        let any = if destination.is_ipv4() { IpAddr::from([0_u8; 4]) } else { IpAddr::from([0_u8; 16]) };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect((destination, ANY_PORT)).ok()?;
        Some(socket.local_addr().ok()?.ip())
    }

    fn default_route_addresses(&self) -> Vec<IpAddr> {
        net::default_route_addresses()
    }
}

/// A named pipe in a file's place would wait for a writer.
fn open_at_once(path: &Path) -> io::Result<fs::File> {
    Ok(rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn reversed_parts(path: &Path) -> Vec<OsString> {
    let named = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().filter(named).rev().map(|part| part.as_os_str().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_leads_outside() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/etc/real", folder.path().join("link")).unwrap();
        let root = Local { root: Some(folder.path().to_owned()) };
        assert_eq!(root.resolve(Path::new("/link/ca.crt")), folder.path().join("etc/real/ca.crt"));
        assert_eq!(root.resolve(Path::new("/../../ca.crt")), folder.path().join("ca.crt"));
    }
}
