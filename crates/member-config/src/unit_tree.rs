//! The files that make up a systemd unit, and its `%` specifiers.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use report::Finding;

use super::Form;
use super::assignments::{Word, placeholder};
use super::documents::{Document, Documents};

pub struct UnitTree {
    /// The unit, then its drop-ins in the order that they apply.
    pub parts: Vec<Document>,
    /// This is false if there are only drop-ins.
    pub has_unit: bool,
    path: PathBuf,
    /// This is known if the unit is installed.
    host_name: Option<String>,
    is_installed: bool,
}

impl UnitTree {
    /// Starts from the unit or from any of its drop-ins.
    pub fn around(document: &Document, documents: &Documents) -> Result<Self, Finding> {
        let parent = std::path::absolute(&document.path)
            .ok()
            .and_then(|path| Some(path.parent()?.to_owned()));
        let is_drop_in = parent
            .as_ref()
            .is_some_and(|parent| parent.to_string_lossy().ends_with(".service.d"));
        let path = match (document.path.parent(), parent) {
            (Some(given), _) if is_drop_in && given.extension().is_some() => {
                given.with_extension("")
            }
            (_, Some(parent)) if is_drop_in => parent.with_extension(""),
            _ => document.path.clone(),
        };
        let name = path
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let is_installed = documents.is_installed(&path);
        let mut directories = if is_installed {
            documents.unit_directories()
        } else {
            Vec::new()
        };
        directories.push(path.parent().map(Path::to_owned).unwrap_or_default());

        let unit = directories
            .iter()
            .map(|directory| directory.join(&name))
            .find(|unit| documents.host().may_be_file(unit));
        let mut parts = match unit {
            _ if !is_drop_in => vec![document.clone()],
            Some(unit) => vec![documents.open(&unit)?],
            None => Vec::new(),
        };
        let has_unit = !parts.is_empty();
        let mut drop_ins = BTreeMap::new();
        for directory in &directories {
            for entry in documents
                .host()
                .paths_in(&directory.join(format!("{name}.d")))?
            {
                drop_ins
                    .entry(entry.file_name().map(ToOwned::to_owned))
                    .or_insert(entry);
            }
        }
        // A link to /dev/null masks a drop-in of the same name.
        for file in drop_ins.values().filter(|file| {
            file.extension().is_some_and(|end| end == "conf") && documents.host().may_be_file(file)
        }) {
            parts.push(documents.open(file)?);
        }
        if parts.is_empty() {
            parts.push(document.clone());
        }
        if let Some(finding) = parts
            .iter()
            .find_map(|part| part.encoding_fault(Form::Unit))
        {
            return Err(finding);
        }
        let host_name = if is_installed {
            documents.host_name()?
        } else {
            None
        };
        Ok(Self {
            parts,
            has_unit,
            path,
            host_name,
            is_installed,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn name(&self) -> &str {
        self.path
            .file_name()
            .and_then(|name| name.to_str())
            .unwrap_or_default()
    }

    pub fn is_installed(&self) -> bool {
        self.is_installed
    }

    /// Fills in `%H` and the like.
    pub fn specify(&self, word: &Word) -> Word {
        let name = self
            .path
            .file_name()
            .and_then(|name| name.to_str())
            .and_then(|name| name.strip_suffix(".service"));
        let (prefix, instance) = name
            .map(|name| name.split_once('@').unwrap_or((name, "")))
            .unzip();
        let mut specified = word.with_text("");
        let mut characters = word.text.chars().peekable();
        while let Some(character) = characters.next() {
            let Some(letter) = characters
                .next_if(|next| character == '%' && (next.is_ascii_alphabetic() || *next == '%'))
            else {
                specified.text.push(character);
                continue;
            };
            let value = match letter {
                '%' => Some("%"),
                'H' => self.host_name.as_deref(),
                'l' => self
                    .host_name
                    .as_deref()
                    .and_then(|name| name.split('.').next()),
                'N' => name,
                'p' => prefix.or(Some("etcd")),
                'i' => instance.filter(|instance| !instance.is_empty()),
                'S' => Some("/var/lib"),
                'E' => Some("/etc"),
                't' => Some("/run"),
                _ => None,
            };
            specified
                .text
                .push_str(&value.map_or_else(|| placeholder(&letter.to_string()), str::to_owned));
        }
        specified.settled()
    }
}
