//! A host whose files are in memory: what a machine will hold once a plan is carried out, and a
//! machine for tests.

use crate::processes::Process;
use net::Dialer;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use text::Version;

use super::{Host, Program, Stat};
use crate::error::HostError;
use crate::files::{Batch, Changes, FileMode, ReadError, WriteError};
use crate::host::{DirEntry, Room};

#[derive(Default)]
pub struct Memory {
    /// Answers for whatever is not in memory, and is never written to.
    pub below: Option<Rc<dyn Host>>,
    /// With any, it counts as a running machine. It calls others from the first.
    pub addresses: Vec<IpAddr>,
    pub files: RefCell<BTreeMap<PathBuf, (Vec<u8>, Stat)>>,
    /// This tells whether what is read from below is kept in memory from then on.
    pub keeps_reads: bool,
    /// If the host is a copy of another's files, this says where each of the original paths is
    /// kept.
    pub copies: BTreeMap<PathBuf, PathBuf>,
}

impl Memory {
    pub fn with(batch: &Batch, below: Option<Rc<dyn Host>>) -> Self {
        let host = Self {
            below,
            ..Self::default()
        };
        for entry in &batch.0 {
            host.put(&entry.path, entry.content.clone(), entry.mode);
        }
        host
    }

    /// Without a host below, there is nothing but what is in memory.
    fn ask_below<T: Default>(
        &self,
        ask: impl FnOnce(&dyn Host) -> Result<T, HostError>,
    ) -> Result<T, HostError> {
        self.below.as_deref().map_or_else(|| Ok(T::default()), ask)
    }

    pub fn put(&self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>, mode: FileMode) {
        let mode = if mode == FileMode::Public {
            0o644
        } else {
            0o600
        };
        let stat = Stat {
            is_file: true,
            mode,
            owner: 0,
            group: 0,
            has_acl: false,
        };
        self.files
            .borrow_mut()
            .insert(path.into(), (content.into(), stat));
    }
}

impl Host for Memory {
    fn resolve(&self, path: &Path) -> PathBuf {
        if let Some(copy) = self.copies.get(path) {
            return copy.clone();
        }
        self.below
            .as_ref()
            .map_or_else(|| path.to_owned(), |below| below.resolve(path))
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        if let Some((content, _)) = self.files.borrow().get(path) {
            return Ok(content.clone());
        }
        let below = self.below.as_ref().ok_or(ReadError::Missing)?;
        let content = below.read(path)?;
        if self.keeps_reads
            && let Some(stat) = below.stat(path)?
        {
            self.files
                .borrow_mut()
                .insert(path.to_owned(), (content.clone(), stat));
        }
        Ok(content)
    }

    fn read_range(&self, path: &Path, start: u64, length: u64) -> Result<Vec<u8>, HostError> {
        match (self.files.borrow().get(path), &self.below) {
            (Some((content, _)), _) => Ok(content
                .iter()
                .skip(start as usize)
                .take(length as usize)
                .copied()
                .collect()),
            (None, Some(below)) => below.read_range(path, start, length),
            (None, None) => Err(HostError::failed(
                format!("read {}", path.display()),
                "it does not exist",
            )),
        }
    }

    fn stat(&self, path: &Path) -> Result<Option<Stat>, HostError> {
        const DIRECTORY: Stat = Stat {
            is_file: false,
            mode: 0o755,
            owner: 0,
            group: 0,
            has_acl: false,
        };
        let files = self.files.borrow();
        if let Some((_, stat)) = files.get(path) {
            return Ok(Some(*stat));
        }
        let implied = files
            .keys()
            .any(|file| file.starts_with(path))
            .then_some(DIRECTORY);
        Ok(self.ask_below(|below| below.stat(path))?.or(implied))
    }

    fn real_path(&self, path: &Path) -> Result<Option<PathBuf>, HostError> {
        match self.ask_below(|below| below.real_path(path))? {
            Some(real) => Ok(Some(real)),
            None => Ok(self.stat(path)?.map(|_| path.to_owned())),
        }
    }

    fn read_link(&self, path: &Path) -> Result<Option<PathBuf>, HostError> {
        self.ask_below(|below| below.read_link(path))
    }

    fn list(&self, directory: &Path) -> Result<Option<Vec<DirEntry>>, HostError> {
        let mut listing = self.ask_below(|below| below.list(directory))?;
        for (path, (content, _)) in self.files.borrow().iter() {
            let Some(name) = path
                .strip_prefix(directory)
                .ok()
                .and_then(|inside| inside.iter().next())
            else {
                continue;
            };
            let entry = DirEntry {
                name: name.to_string_lossy().into_owned(),
                is_directory: *path != directory.join(name),
                length: content.len() as u64,
                modified: 0,
            };
            let entries = listing.get_or_insert_default();
            match entries.binary_search_by(|other| other.name.cmp(&entry.name)) {
                Ok(index) => entries[index] = entry,
                Err(index) => entries.insert(index, entry),
            }
        }
        Ok(listing)
    }

    fn is_locked(&self, file: &Path) -> Result<Option<bool>, HostError> {
        if self.files.borrow().contains_key(file) {
            Ok(Some(false))
        } else {
            self.ask_below(|below| below.is_locked(file))
        }
    }

    fn room(&self, directory: &Path) -> Result<Option<Room>, HostError> {
        self.ask_below(|below| below.room(directory))
    }

    fn journal(&self, units: &str) -> Result<Option<String>, HostError> {
        self.ask_below(|below| below.journal(units))
    }

    fn write(&self, changes: &Changes, _directory: &Path) -> Result<(), WriteError> {
        for entry in changes.writes() {
            self.put(&entry.path, entry.content.clone(), entry.mode);
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError> {
        if !self
            .files
            .borrow()
            .keys()
            .any(|path| path.starts_with(from))
        {
            return Err(WriteError::io(from, io::ErrorKind::NotFound.into()));
        }
        let moved = |path: PathBuf| {
            path.strip_prefix(from)
                .map_or(path.clone(), |rest| to.iter().chain(rest).collect())
        };
        self.files.replace(
            self.files
                .take()
                .into_iter()
                .map(|(path, file)| (moved(path), file))
                .collect(),
        );
        Ok(())
    }

    fn remove(&self, file: &Path) -> Result<(), WriteError> {
        self.files.borrow_mut().remove(file);
        Ok(())
    }

    fn remove_tree(&self, directory: &Path) -> Result<(), WriteError> {
        self.files
            .borrow_mut()
            .retain(|path, _| !path.starts_with(directory));
        Ok(())
    }

    /// In memory, a directory exists only through its files.
    fn create_private_dir(&self, _directory: &Path) -> Result<(), WriteError> {
        Ok(())
    }

    /// In memory, everything belongs to root.
    fn set_owner(&self, _directory: &Path, _user: Option<&str>) -> Result<(), WriteError> {
        Ok(())
    }

    /// A host in memory is its own operator's machine.
    fn upload(&self, local: &Path, to: &Path) -> Result<(), WriteError> {
        let content = self
            .read(local)
            .map_err(|error| WriteError::io(local, io::Error::other(error)))?;
        self.put(to, content, FileMode::Private);
        Ok(())
    }

    fn download(&self, file: &Path, local: &Path) -> Result<(), WriteError> {
        self.upload(file, local)
    }

    fn run(&self, program: &Program) -> Result<Option<ExitStatus>, HostError> {
        Err(HostError::failed(
            format!("run {}", program.path.display()),
            "this host is only in memory",
        ))
    }

    fn run_script(
        &self,
        action: &str,
        _script: &str,
        _timeout: Duration,
    ) -> Result<String, HostError> {
        Err(HostError::failed(action, "a host in memory runs no script"))
    }

    fn processes(&self, program: &str) -> Result<Vec<Process>, HostError> {
        self.below
            .as_ref()
            .map_or(Ok(Vec::new()), |below| below.processes(program))
    }

    fn dialer(&self) -> Dialer {
        self.below
            .as_ref()
            .map_or_else(Dialer::default, |below| below.dialer())
    }

    fn is_running(&self) -> bool {
        self.below
            .as_ref()
            .map_or(!self.addresses.is_empty(), |below| below.is_running())
    }

    fn version_of(&self, program: &str) -> Result<Version, HostError> {
        Err(HostError::failed(
            format!("run {program}"),
            "a host in memory runs nothing",
        ))
    }

    fn name(&self) -> Result<String, HostError> {
        self.below
            .as_ref()
            .map_or_else(|| Ok("localhost".to_owned()), |below| below.name())
    }

    fn has_address(&self, address: IpAddr) -> Result<bool, HostError> {
        Ok(self.addresses.contains(&address)
            || self.ask_below(|below| below.has_address(address))?)
    }

    fn source_for(&self, destination: IpAddr) -> Result<Option<IpAddr>, HostError> {
        match self.addresses.first() {
            Some(own) => Ok(Some(*own)),
            None => self.ask_below(|below| below.source_for(destination)),
        }
    }

    fn default_route_addresses(&self) -> Result<Vec<IpAddr>, HostError> {
        let own = self
            .addresses
            .iter()
            .copied()
            .filter(|address| !address.is_loopback());
        Ok(own
            .chain(self.ask_below(|below| below.default_route_addresses())?)
            .collect())
    }
}
