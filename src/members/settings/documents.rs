//! Finds and decodes the files that a member's settings are spread over.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Form;
use super::assignments::{Budget, Word};
use super::launch::Launch;
use super::runtime::Storage;
use super::unit_tree::UNIT_FOLDERS;
use crate::codes::{general, member};
use crate::context::{Context, Depth};
use crate::files::{self, ReadError};
use crate::input;
use crate::report::{Finding, Location, Source};

/// Ten times the file of a cluster of a hundred members.
const MAX_BYTES: usize = 256 << 10;
/// For all the files that others name, each time that they are named.
const MAX_TOTAL_BYTES: usize = 8 << 20;
/// In one file. A member has about thirty.
pub const MAX_SETTINGS: usize = 3_000;

pub fn past_limit(predicate: &str, place: &Location) -> Finding {
    let message = format!("{} {predicate}, the limit for members' settings", place.file());
    general::INPUT_LIMIT.finding(message, "name the right file: no real one comes near this limit").at(place)
}

#[derive(Clone)]
pub struct Document {
    pub path: PathBuf,
    pub source: Arc<Source>,
    /// Some readers put up with what is not UTF-8, so the verdict waits for the form.
    oddity: Option<(Oddity, Finding)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Oddity {
    Utf16,
    ForeignBytesInComments,
}

impl Document {
    pub fn decode(path: &Path, bytes: Vec<u8>) -> Result<Self, Finding> {
        let name = if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() };
        if bytes.len() > MAX_BYTES {
            return Err(past_limit(&format!("is larger than {} KiB", MAX_BYTES >> 10), &Location::of_file(&name)));
        }
        let finding = match input::decode(&name, bytes.clone()) {
            Ok(source) => return Ok(Self { path: path.to_owned(), source, oddity: None }),
            Err(finding) => finding,
        };
        let utf16 = |unit: fn([u8; 2]) -> u16| {
            String::from_utf16(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
        };
        let is_sound =
            |line: &[u8]| str::from_utf8(line).is_ok() || matches!(line.trim_ascii_start(), [b'#' | b';', ..]);
        let (oddity, text) = match bytes.as_slice() {
            [0xff, 0xfe, ..] => (Oddity::Utf16, utf16(u16::from_le_bytes).ok()),
            [0xfe, 0xff, ..] => (Oddity::Utf16, utf16(u16::from_be_bytes).ok()),
            _ if bytes.contains(&0) || !bytes.split(|byte| *byte == b'\n').all(is_sound) => return Err(finding),
            _ => (Oddity::ForeignBytesInComments, Some(String::from_utf8_lossy(&bytes).into_owned())),
        };
        let source = Source::new(name, text.ok_or_else(|| finding.clone())?);
        Ok(Self { path: path.to_owned(), source, oddity: Some((oddity, finding)) })
    }

    /// What the real reader of this form holds against the encoding.
    pub fn encoding_fault(&self, form: Form) -> Option<Finding> {
        let (oddity, finding) = self.oddity.as_ref()?;
        let is_accepted = match oddity {
            Oddity::Utf16 => form == Form::ConfigFile,
            Oddity::ForeignBytesInComments => {
                matches!(form, Form::EnvironmentFile | Form::Shell | Form::Script | Form::Unit)
            }
        };
        (!is_accepted).then(|| finding.clone())
    }
}

pub enum Lookup {
    Found(Document),
    Missing,
    /// With the reason.
    NotRead(&'static str),
    Failed(Finding),
}

impl Lookup {
    /// Records that the file which a setting names gave no settings.
    pub fn report(self, setting: &str, path: &Word, launch: &mut Launch) {
        let name = path.text.trim_start_matches('-');
        let reason = match self {
            Self::Found(_) => return,
            Self::NotRead(reason) => reason,
            Self::Missing => {
                let message = format!("{setting} {name} does not exist, so etcd is not started");
                let fix = "create it or correct the path; if it is on another machine, pass a copy along, or --rootfs";
                launch.findings.push(member::START_REFUSED.finding(message, fix).at(&path.location));
                "it does not exist"
            }
            Self::Failed(finding) => {
                launch.findings.push(finding);
                "it cannot be read"
            }
        };
        launch.unread.push(format!("{name} was not read: {reason}"));
    }
}

pub struct Documents<'a> {
    context: &'a Context,
    /// The files on the command line, by identity. Some, such as standard input, can be read only once.
    named: HashMap<PathBuf, Document>,
    /// Those that turned out to be part of another's settings.
    used: RefCell<HashSet<PathBuf>>,
    budget: Budget,
}

pub fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

impl<'a> Documents<'a> {
    pub fn new(context: &'a Context, named: &[Document]) -> Self {
        let named = named.iter().map(|document| (identity(&document.path), document.clone())).collect();
        Self { context, named, used: RefCell::default(), budget: Budget::new(MAX_TOTAL_BYTES) }
    }

    pub fn is_used(&self, document: &Document) -> bool {
        self.used.borrow().contains(&identity(&document.path))
    }

    pub fn mark_used(&self, document: &Document) {
        self.used.borrow_mut().insert(identity(&document.path));
    }

    pub fn open(&self, path: &Path) -> Result<Document, Finding> {
        let document = match self.named.get(&identity(path)) {
            Some(document) => document.clone(),
            None => Document::decode(path, files::read(path).map_err(|error| input::unreadable(path, &error))?)?,
        };
        self.mark_used(&document);
        if !self.budget.spend(document.source.text().len()) {
            return Err(past_limit(
                &format!("brings the files read to over {} MiB", MAX_TOTAL_BYTES >> 20),
                &Location::of_file(path),
            ));
        }
        Ok(document)
    }

    /// The file that `referrer` names as `written`: a copy beside it or on the command line, or else the file itself.
    pub fn companion(&self, written: &str, storage: &Storage, referrer: &Path) -> Lookup {
        let real = storage.on_disk(&self.context.root);
        let name = Path::new(written).file_name().unwrap_or_default();
        let is_named = |path: &&PathBuf| self.named.contains_key(&identity(path));
        let beside = Some(referrer.with_file_name(name)).filter(|path| path.is_file() && path != referrer);
        let namesake = || {
            let mut namesakes = self.named.values().filter(|named| named.path.file_name() == Some(name));
            namesakes.next().filter(|_| namesakes.next().is_none()).map(|named| named.path.clone())
        };
        let is_local = matches!(storage, Storage::Local(_));
        let path = match real
            .as_ref()
            .filter(|real| is_named(real) || (is_local && real.exists()))
            .cloned()
            .or(beside)
            .or_else(namesake)
        {
            Some(path) => path,
            None if self.context.depth == Depth::ConfigOnly => return Lookup::NotRead("--config-only"),
            None => match real {
                Some(real) if matches!(files::read(&real), Err(ReadError::Missing)) => return Lookup::Missing,
                Some(real) => real,
                None => return Lookup::NotRead("it is not on the host's disk"),
            },
        };
        self.open(&path).map_or_else(Lookup::Failed, Lookup::Found)
    }

    /// Empty where no other file may be read.
    pub fn unit_folders(&self) -> Vec<PathBuf> {
        let folders = UNIT_FOLDERS.iter().filter(|_| self.context.depth > Depth::ConfigOnly);
        folders.map(|folder| self.context.root.resolve(folder)).collect()
    }

    /// Whether a unit lies where systemd looks.
    pub fn is_installed(&self, unit: &Path) -> bool {
        let folder = std::path::absolute(unit).ok().and_then(|unit| Some(identity(unit.parent()?)));
        self.unit_folders().iter().any(|known| Some(identity(known)) == folder)
    }

    pub fn host_name(&self) -> Option<String> {
        if self.context.root.is_host() {
            return Some(rustix::system::uname().nodename().to_string_lossy().into_owned());
        }
        let bytes = files::read(&self.context.root.resolve("/etc/hostname")).ok()?;
        Some(String::from_utf8_lossy(&bytes).trim().to_owned())
    }
}
