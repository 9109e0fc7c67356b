//! A host whose files are in memory: what a machine will hold once a plan is carried out, and a machine for tests.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::rc::Rc;

use super::{Host, Program, Stat};
use crate::files::{Batch, Changes, FileMode, ReadError, WriteError};

#[derive(Default)]
pub struct Memory {
    /// Answers for whatever is not in memory, and is never written to.
    pub below: Option<Rc<dyn Host>>,
    /// With any, it counts as a running machine. It calls others from the first.
    pub addresses: Vec<IpAddr>,
    pub files: RefCell<BTreeMap<PathBuf, (Vec<u8>, Stat)>>,
    /// Whether what is read from below is kept in memory from then on.
    pub keeps_reads: bool,
}

impl Memory {
    pub fn with(batch: &Batch, below: Option<Rc<dyn Host>>) -> Self {
        let host = Self { below, ..Self::default() };
        for entry in &batch.0 {
            host.put(&entry.path, entry.content.clone(), entry.mode);
        }
        host
    }

    pub fn put(&self, path: impl Into<PathBuf>, content: impl Into<Vec<u8>>, mode: FileMode) {
        let mode = if mode == FileMode::Public { 0o644 } else { 0o600 };
        let stat = Stat { is_file: true, mode, owner: 0, group: 0, has_acl: false };
        self.files.borrow_mut().insert(path.into(), (content.into(), stat));
    }
}

impl Host for Memory {
    fn resolve(&self, path: &Path) -> PathBuf {
        self.below.as_ref().map_or_else(|| path.to_owned(), |below| below.resolve(path))
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        if let Some((content, _)) = self.files.borrow().get(path) {
            return Ok(content.clone());
        }
        let below = self.below.as_ref().ok_or(ReadError::Missing)?;
        let content = below.read(path)?;
        let kept = self.keeps_reads.then(|| below.stat(path)).flatten();
        self.files.borrow_mut().extend(kept.map(|stat| (path.to_owned(), (content.clone(), stat))));
        Ok(content)
    }

    fn stat(&self, path: &Path) -> Option<Stat> {
        const FOLDER: Stat = Stat { is_file: false, mode: 0o755, owner: 0, group: 0, has_acl: false };
        let files = self.files.borrow();
        let own = files.get(path).map(|(_, stat)| *stat).or_else(|| self.below.as_ref()?.stat(path));
        own.or_else(|| files.keys().any(|file| file.starts_with(path)).then_some(FOLDER))
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        self.below.as_ref().and_then(|below| below.real_path(path)).or_else(|| self.stat(path).map(|_| path.to_owned()))
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        self.below.as_ref()?.read_link(path)
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        let child = |file: &PathBuf| Some(folder.join(file.strip_prefix(folder).ok()?.iter().next()?));
        let below = self.below.iter().flat_map(|below| below.list(folder));
        Vec::from_iter(self.files.borrow().keys().filter_map(child).chain(below).collect::<BTreeSet<_>>())
    }

    fn write(&self, changes: &Changes, _folder: &Path) -> Result<(), WriteError> {
        for entry in changes.writes() {
            self.put(&entry.path, entry.content.clone(), entry.mode);
        }
        Ok(())
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError> {
        let moved =
            |path: PathBuf| path.strip_prefix(from).map_or(path.clone(), |rest| to.iter().chain(rest).collect());
        self.files.replace(self.files.take().into_iter().map(|(path, file)| (moved(path), file)).collect());
        Ok(())
    }

    fn remove(&self, file: &Path) -> Result<(), WriteError> {
        self.files.borrow_mut().remove(file);
        Ok(())
    }

    fn run(&self, _program: &Program) -> io::Result<Option<ExitStatus>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn is_running(&self) -> bool {
        self.below.as_ref().map_or(!self.addresses.is_empty(), |below| below.is_running())
    }

    fn name(&self) -> String {
        self.below.as_ref().map_or_else(|| "localhost".to_owned(), |below| below.name())
    }

    fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.contains(&address) || self.below.as_ref().is_some_and(|below| below.has_address(address))
    }

    fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        self.addresses.first().copied().or_else(|| self.below.as_ref()?.source_for(destination))
    }

    fn default_route_addresses(&self) -> Vec<IpAddr> {
        let below = self.below.iter().flat_map(|below| below.default_route_addresses());
        self.addresses.iter().copied().filter(|address| !address.is_loopback()).chain(below).collect()
    }
}
