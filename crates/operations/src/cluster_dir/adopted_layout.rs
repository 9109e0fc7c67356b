//! A member that stays in the layout that it was found in: `members/NAME/layout.json`, and its
//! files under `host/`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use host::Host;
use member_config::{SettingsFiles, Side};
use pki::{Certificate, Identity};
use report::Location;
use serde::{Deserialize, Serialize};

use super::error::Record;
use super::{DirectoryError, FileSet, stored_json};
use crate::runtime::Ownership;
use crate::runtime::Service;

pub(super) const FILE: &str = "layout.json";
const FORMAT_VERSION: u64 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdoptedLayout {
    pub service: Service,
    pub user: Option<String>,
    /// For each flag that names a certificate, a key or a CA that we manage, this has the file's
    /// path on the host.
    pub(super) tls_paths: BTreeMap<String, PathBuf>,
    /// This has the owner and the mode of those files, by the same flags. Format 1 lacks it.
    #[serde(default)]
    pub(super) ownership: BTreeMap<String, Ownership>,
    /// These are those files as they were read. A file that still says the same keeps its own
    /// text.
    #[serde(skip)]
    pub(super) tls_texts: FileSet,
    /// These are the files of settings that only their owner may read.
    #[serde(skip)]
    pub(super) private: BTreeSet<PathBuf>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct LayoutFile {
    format_version: u64,
    #[serde(flatten)]
    layout: AdoptedLayout,
    #[serde(flatten)]
    settings: SettingsFiles,
}

/// Returns where the member's part of the cluster directory keeps a file of its host.
pub(super) fn copy_of(on_host: &Path, directory: &Path) -> PathBuf {
    let inside = on_host
        .components()
        .filter(|part| matches!(part, Component::Normal(_)));
    directory.join("host").components().chain(inside).collect()
}

pub(super) fn is_private(mode: u32) -> bool {
    mode & 0o004 == 0
}

impl AdoptedLayout {
    /// Reads the layout and the settings, and no key. Returns None for a member in the standard
    /// layout.
    pub(super) fn read(
        host: &dyn Host,
        directory: &Path,
    ) -> Result<Option<(Self, SettingsFiles)>, DirectoryError> {
        let Some(source) = host.text_if_present(&directory.join(FILE))? else {
            return Ok(None);
        };
        stored_json::format_of(&source, FORMAT_VERSION)?;
        let LayoutFile {
            mut layout,
            mut settings,
            ..
        } = stored_json::parse(&source, Record::MemberFiles)?;
        for path in &settings.paths {
            let copy = copy_of(path, directory);
            settings.texts.insert(path.clone(), read_copy(host, &copy)?);
            if host.stat(&copy)?.is_some_and(|stat| is_private(stat.mode)) {
                layout.private.insert(path.clone());
            }
        }
        Ok(Some((layout, settings)))
    }

    pub(super) fn read_tls_texts(
        &mut self,
        host: &dyn Host,
        directory: &Path,
    ) -> Result<(), DirectoryError> {
        for path in self.tls_paths.values() {
            self.tls_texts
                .insert(path.clone(), read_copy(host, &copy_of(path, directory))?);
        }
        Ok(())
    }

    pub(super) fn text(&self, settings: &SettingsFiles) -> Result<String, DirectoryError> {
        stored_json::text_of(&LayoutFile {
            format_version: FORMAT_VERSION,
            layout: self.clone(),
            settings: settings.clone(),
        })
    }

    /// Tells whether one certificate serves both ports, as kubespray has it.
    pub(super) fn shares_certificate(&self) -> bool {
        let [client, peer] = Side::BOTH.map(|side| self.tls_paths.get(side.flags().certificate));
        client.is_some() && client == peer
    }

    pub(super) fn ownership_of(&self, on_host: &Path) -> Option<Ownership> {
        let (flag, _) = self.tls_paths.iter().find(|(_, path)| *path == on_host)?;
        self.ownership.get(flag).cloned()
    }

    /// Returns the text of a port's file of CAs, by its path on the host.
    pub(super) fn trusted_file(
        &self,
        side: Side,
        trusted: &[Certificate],
    ) -> Option<(PathBuf, String)> {
        let path = self.tls_paths.get(side.flags().ca)?;
        Some((path.clone(), self.bundle_at(path, trusted)))
    }

    /// Returns the texts of a port's certificate and key, which may be one file.
    pub(super) fn pair_files(&self, side: Side, pair: &Identity) -> FileSet {
        let (Some(certificate), Some(key)) = (
            self.tls_paths.get(side.flags().certificate),
            self.tls_paths.get(side.flags().key),
        ) else {
            return FileSet::new();
        };
        let holds_key = |text: &String| {
            pki::load_private_key(text.as_bytes()).is_ok_and(|held| held.public == pair.key.public)
        };
        let chain = self.bundle_at(certificate, &pair.chain());
        if key == certificate {
            let both = if holds_key(&chain) {
                chain
            } else {
                pki::bundle(&pair.chain()) + &pair.key.pem()
            };
            return FileSet::from([(key.clone(), both)]);
        }
        let key_text = self
            .tls_texts
            .get(key)
            .cloned()
            .filter(holds_key)
            .unwrap_or_else(|| pair.key.pem());
        FileSet::from([(certificate.clone(), chain), (key.clone(), key_text)])
    }

    fn bundle_at(&self, path: &Path, wanted: &[Certificate]) -> String {
        let says_the_same = |text: &String| {
            pki::load_certificates(text.as_bytes())
                .is_ok_and(|held| text::distinct(held) == text::distinct(wanted.to_vec()))
        };
        self.tls_texts
            .get(path)
            .cloned()
            .filter(says_the_same)
            .unwrap_or_else(|| pki::bundle(wanted))
    }

    /// Returns the same layout and files for another member on another host. The caller gives it
    /// its own settings.
    pub(super) fn for_another(
        &self,
        settings: &SettingsFiles,
        names: &[Renaming],
        host: Renaming,
    ) -> (Self, SettingsFiles) {
        let mut layout = Self {
            tls_texts: FileSet::new(),
            ..self.clone()
        };
        let mut settings = settings.clone();
        for text in settings.texts.values_mut() {
            *text = host.apply(text);
        }
        for path in layout.tls_paths.values_mut() {
            let old_name = path
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            let new_name = names
                .iter()
                .fold(old_name.clone(), |text, name| name.apply(&text));
            for text in settings.texts.values_mut() {
                *text = Renaming {
                    from: &old_name,
                    to: &new_name,
                }
                .apply(text);
            }
            path.set_file_name(new_name);
        }
        (layout, settings)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Renaming<'a> {
    pub from: &'a str,
    pub to: &'a str,
}

impl Renaming<'_> {
    /// Replaces only whole words, so `10.0.0.1` is not found in `10.0.0.12`.
    fn apply(self, text: &str) -> String {
        let mut replaced = String::new();
        let mut done = 0;
        for (start, _) in text.match_indices(self.from) {
            let end = start + self.from.len();
            if !text[..start].ends_with(char::is_alphanumeric)
                && !text[end..].starts_with(char::is_alphanumeric)
            {
                replaced += &text[done..start];
                replaced += self.to;
                done = end;
            }
        }
        replaced + &text[done..]
    }
}

/// The bytes are kept as they are, byte order mark included, since they go back to the host.
fn read_copy(host: &dyn Host, path: &Path) -> Result<String, DirectoryError> {
    let damaged = |reason: String| DirectoryError::Damaged {
        place: Location::of_file(path),
        reason,
        record: Record::MemberFiles,
    };
    let bytes = host
        .read(path)
        .map_err(|error| damaged(format!("it {error}")))?;
    String::from_utf8(bytes).map_err(|_| damaged("it is not UTF-8".to_owned()))
}
