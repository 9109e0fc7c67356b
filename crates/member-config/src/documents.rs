//! Finds and decodes the files that a member's settings are spread over.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use host::files::{self, Encoding, ReadError, Text};
use host::{Context, Depth, Host, HostError};
use report::codes::{general, member};
use report::{Finding, Location};

use super::Form;
use super::assignments::{Budget, Word};
use super::execution::Storage;
use super::launch::Launch;

/// This is ten times the file of a cluster of a hundred members.
const MAX_BYTES: usize = 256 << 10;
/// This limits the files that others name. Each counts as often as it is named.
const MAX_TOTAL_BYTES: usize = 8 << 20;
/// This limits one file. A member has about thirty settings.
pub const MAX_SETTINGS: usize = 3_000;

pub fn past_limit(predicate: &str, place: &Location) -> Finding {
    let message = format!(
        "{} {predicate}, the limit for members' settings",
        place.file()
    );
    general::INPUT_LIMIT
        .finding(
            message,
            "name the right file: no real one comes near this limit",
        )
        .at(place)
}

#[derive(Clone)]
pub struct Document {
    pub path: PathBuf,
    pub text: Text,
}

impl Document {
    pub fn decode(path: &Path, bytes: &[u8]) -> Result<Self, Finding> {
        let text = Text::decode(path, bytes);
        if bytes.len() > MAX_BYTES {
            return Err(past_limit(
                &format!("is larger than {} KiB", MAX_BYTES >> 10),
                &text.source.whole(),
            ));
        }
        Ok(Self {
            path: path.to_owned(),
            text,
        })
    }

    /// Returns what the real reader of this form holds against the encoding.
    pub fn encoding_fault(&self, form: Form) -> Option<Finding> {
        let source = &self.text.source;
        let first_end = source
            .text()
            .find(['\r', '\n'])
            .filter(|at| source.text()[*at..].starts_with('\r'));
        if let Some(at) = first_end
            && form == Form::Script
            && source.text().starts_with("#!")
        {
            let message = format!(
                "{} cannot be run: its #! line ends in a carriage return",
                source.name()
            );
            let finding =
                general::FILE_ENCODING.finding(message, "save the file with Unix line endings");
            return Some(finding.at(&source.locate(0..at)));
        }
        self.text.refusal(match form {
            Form::ConfigFile => Encoding::Utf8OrUtf16,
            Form::EnvironmentFile | Form::Shell | Form::Script | Form::Unit | Form::Flags => {
                Encoding::Utf8OutsideComments
            }
            Form::Pod | Form::Compose | Form::Provisioning => Encoding::Utf8,
        })
    }
}

pub enum Lookup {
    Found(Document),
    Missing,
    /// It holds the reason.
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
                let fix = "create it or correct the path; if it is on another machine, also pass \
                           a copy of it, or --rootfs";
                launch.findings.push(
                    member::START_REFUSED
                        .finding(message, fix)
                        .at(&path.location),
                );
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
    /// These are the files on the command line, by identity. Some, such as standard input, can be
    /// read only once.
    named: HashMap<PathBuf, Document>,
    /// These files turned out to be part of another's settings.
    used: RefCell<HashSet<PathBuf>>,
    budget: Budget,
}

/// Tells files apart. A path that cannot be resolved stands for itself, and reading it reports why.
pub fn identity(path: &Path, host: &dyn Host) -> PathBuf {
    match host.real_path(path) {
        Ok(Some(real)) => real,
        Ok(None) | Err(_) => path.to_owned(),
    }
}

impl<'a> Documents<'a> {
    pub fn new(context: &'a Context, named: &[Document]) -> Self {
        let named = named
            .iter()
            .map(|document| (identity(&document.path, &*context.host), document.clone()))
            .collect();
        Self {
            context,
            named,
            used: RefCell::default(),
            budget: Budget::new(MAX_TOTAL_BYTES),
        }
    }

    pub fn host(&self) -> &dyn Host {
        &*self.context.host
    }

    pub fn is_used(&self, document: &Document) -> bool {
        self.used
            .borrow()
            .contains(&identity(&document.path, self.host()))
    }

    pub fn mark_used(&self, document: &Document) {
        self.used
            .borrow_mut()
            .insert(identity(&document.path, self.host()));
    }

    pub fn open(&self, path: &Path) -> Result<Document, Finding> {
        let document = match self.named.get(&identity(path, self.host())) {
            Some(document) => document.clone(),
            None => Document::decode(
                path,
                &self
                    .host()
                    .read(path)
                    .map_err(|error| files::unreadable(path, &error))?,
            )?,
        };
        self.mark_used(&document);
        if !self.budget.spend(document.text.source.text().len()) {
            return Err(past_limit(
                &format!(
                    "brings the files read to over {} MiB",
                    MAX_TOTAL_BYTES >> 20
                ),
                &Location::of_file(path),
            ));
        }
        Ok(document)
    }

    /// Returns the file that `referrer` names as `written`: a copy beside it or on the command
    /// line, or else the file itself.
    pub fn companion(&self, written: &str, storage: &Storage, referrer: &Path) -> Lookup {
        match self.find(written, storage, referrer) {
            Ok(path) => self.open(&path).map_or_else(Lookup::Failed, Lookup::Found),
            Err(Some(reason)) => Lookup::NotRead(reason),
            Err(None) => Lookup::Missing,
        }
    }

    /// Finds a program as [`Self::companion`] does, if it is a shell script.
    pub fn script(&self, written: &str, storage: &Storage, referrer: &Path) -> Option<Document> {
        let path = self.find(written, storage, referrer).ok()?;
        let is_script = |text: &[u8]| text.starts_with(b"#!") || written.ends_with(".sh");
        let is_script = match self.named.get(&identity(&path, self.host())) {
            Some(named) => is_script(named.text.source.text().as_bytes()),
            None => self.host().read(&path).is_ok_and(|bytes| {
                self.budget.spend(bytes.len().min(MAX_BYTES)) && is_script(&bytes)
            }),
        };
        is_script.then(|| self.open(&path).ok()).flatten()
    }

    /// The error is the reason why it is not read, or None if it does not exist.
    fn find(
        &self,
        written: &str,
        storage: &Storage,
        referrer: &Path,
    ) -> Result<PathBuf, Option<&'static str>> {
        let real = storage.on_disk(self.host());
        let name = Path::new(written).file_name();
        let is_named = |path: &&PathBuf| self.named.contains_key(&identity(path, self.host()));
        let beside = name
            .map(|name| referrer.with_file_name(name))
            .filter(|path| self.host().may_be_file(path) && path != referrer);
        let namesake = || {
            let mut namesakes = self
                .named
                .values()
                .filter(|named| named.path.file_name() == name && named.path != referrer);
            let only = namesakes.next()?;
            namesakes.next().is_none().then(|| only.path.clone())
        };
        let is_local = matches!(storage, Storage::Local(_));
        let at_hand = real
            .as_ref()
            .filter(|real| is_named(real) || (is_local && !self.host().is_absent(real)));
        match (at_hand.cloned().or(beside).or_else(namesake), real) {
            (Some(path), _) => Ok(path),
            _ if self.context.depth == Depth::ConfigOnly => Err(Some("--config-only")),
            (None, Some(real)) if matches!(self.host().read(&real), Err(ReadError::Missing)) => {
                Err(None)
            }
            (None, Some(real)) => Ok(real),
            (None, None) => Err(Some("it is not on the host's disk")),
        }
    }

    /// Returns nothing where no other file may be read.
    pub fn unit_directories(&self) -> Vec<PathBuf> {
        if self.context.depth == Depth::ConfigOnly {
            return Vec::new();
        }
        UNIT_DIRECTORIES
            .iter()
            .map(|directory| self.host().resolve(Path::new(directory)))
            .collect()
    }

    /// Tells whether a unit lies where systemd looks.
    pub fn is_installed(&self, unit: &Path) -> bool {
        let directory = std::path::absolute(unit)
            .ok()
            .and_then(|unit| Some(identity(unit.parent()?, self.host())));
        self.unit_directories()
            .iter()
            .any(|known| Some(identity(known, self.host())) == directory)
    }

    pub fn host_name(&self) -> Result<Option<String>, HostError> {
        if self.host().is_running() {
            return self.host().name().map(Some);
        }
        Ok(self
            .host()
            .system_table("/etc/hostname")?
            .first()
            .map(|name| name.trim().to_owned()))
    }
}

/// Earlier ones win.
pub const UNIT_DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
