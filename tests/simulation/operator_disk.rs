//! The operator's disk, on which a run can be killed before any write, and which can fill up.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use host::files::{Changes, ReadError, WriteError};
use host::{DirEntry, Host, HostError, Program, Room, Stat};
use text::Version;

use crate::world::World;

impl Host for World {
    fn resolve(&self, path: &Path) -> PathBuf {
        self.disk.resolve(path)
    }

    fn is_running(&self) -> bool {
        self.disk.is_running()
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        self.disk.read(path)
    }

    fn read_range(&self, path: &Path, start: u64, length: u64) -> Result<Vec<u8>, HostError> {
        self.disk.read_range(path, start, length)
    }

    fn stat(&self, path: &Path) -> Result<Option<Stat>, HostError> {
        self.disk.stat(path)
    }

    fn real_path(&self, path: &Path) -> Result<Option<PathBuf>, HostError> {
        self.disk.real_path(path)
    }

    fn read_link(&self, path: &Path) -> Result<Option<PathBuf>, HostError> {
        self.disk.read_link(path)
    }

    fn list(&self, directory: &Path) -> Result<Option<Vec<DirEntry>>, HostError> {
        self.disk.list(directory)
    }

    fn is_locked(&self, file: &Path) -> Result<Option<bool>, HostError> {
        self.disk.is_locked(file)
    }

    fn room(&self, directory: &Path) -> Result<Option<Room>, HostError> {
        self.disk.room(directory)
    }

    fn journal(&self, units: &str) -> Result<Option<String>, HostError> {
        self.disk.journal(units)
    }

    fn write(&self, changes: &Changes, directory: &Path) -> Result<(), WriteError> {
        self.before_write()?;
        self.disk.write(changes, directory)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError> {
        self.before_write()?;
        self.disk.rename(from, to)
    }

    fn remove(&self, file: &Path) -> Result<(), WriteError> {
        self.before_write()?;
        self.disk.remove(file)
    }

    fn remove_tree(&self, directory: &Path) -> Result<(), WriteError> {
        self.before_write()?;
        self.disk.remove_tree(directory)
    }

    fn create_private_dir(&self, directory: &Path) -> Result<(), WriteError> {
        self.before_write()?;
        self.disk.create_private_dir(directory)
    }

    fn set_owner(&self, directory: &Path, user: Option<&str>) -> Result<(), WriteError> {
        self.before_write()?;
        self.disk.set_owner(directory, user)
    }

    fn upload(&self, local: &Path, to: &Path) -> Result<(), WriteError> {
        self.before_write()?;
        self.disk.upload(local, to)
    }

    fn download(&self, file: &Path, local: &Path) -> Result<(), WriteError> {
        self.before_write()?;
        self.disk.download(file, local)
    }

    fn run(&self, program: &Program) -> Result<Option<ExitStatus>, HostError> {
        self.disk.run(program)
    }

    fn run_script(
        &self,
        action: &str,
        script: &str,
        timeout: Duration,
    ) -> Result<String, HostError> {
        self.disk.run_script(action, script, timeout)
    }

    fn version_of(&self, program: &str) -> Result<Version, HostError> {
        Err(HostError::failed(
            format!("run {program}"),
            "the operator's machine has no etcd",
        ))
    }

    fn name(&self) -> Result<String, HostError> {
        self.disk.name()
    }

    fn has_address(&self, address: IpAddr) -> Result<bool, HostError> {
        self.disk.has_address(address)
    }

    fn source_for(&self, destination: IpAddr) -> Result<Option<IpAddr>, HostError> {
        self.disk.source_for(destination)
    }

    fn default_route_addresses(&self) -> Result<Vec<IpAddr>, HostError> {
        self.disk.default_route_addresses()
    }
}
