//! A member's files of settings, and what etcd gets from them.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use etcd_data::DataPaths;
use member_config::{EditError, EtcdRelease, MemberConfig, SettingsFiles, Side};
use net::{Endpoint, Scheme, best_url};

use super::{DirectoryError, MemberName, MemberUrls};

#[derive(Clone, Debug)]
pub struct MemberSettings {
    member: MemberName,
    files: SettingsFiles,
    /// This is read again after each edit.
    config: Rc<MemberConfig>,
}

impl MemberSettings {
    pub(super) fn new(member: &MemberName, files: SettingsFiles) -> Result<Self, DirectoryError> {
        let config = files
            .read()
            .map_err(|source| not_editable(member, source))?;
        Ok(Self {
            member: member.clone(),
            files,
            config: Rc::new(config),
        })
    }

    pub fn files(&self) -> &SettingsFiles {
        &self.files
    }

    pub fn config(&self) -> &MemberConfig {
        &self.config
    }

    /// Returns a setting that the files give. As for etcd, an empty value is not set.
    pub fn get(&self, flag: &str) -> Option<&str> {
        self.config
            .effective
            .get(flag)
            .map(|setting| setting.text.as_str())
            .filter(|text| !text.is_empty())
    }

    /// Returns the http and https URLs of a list, or of its default.
    pub fn urls(&self, flag: &str) -> Vec<Endpoint> {
        self.items(flag)
            .iter()
            .flat_map(|item| item.parse())
            .collect()
    }

    pub fn address(&self) -> Result<MemberUrls, DirectoryError> {
        let best = |side: Side| {
            let flag = side.flags().advertise;
            let settings = &self.config.effective;
            let missing = || DirectoryError::NoUrl {
                place: settings.place(flag).clone(),
                setting: settings.spell(flag),
            };
            best_url(self.urls(flag)).ok_or_else(missing)
        };
        Ok(MemberUrls {
            client: best(Side::Client)?,
            peer: best(Side::Peer)?,
        })
    }

    /// Returns where the member's host has its data, through any mount of a Pod.
    pub fn data_paths(&self) -> Option<DataPaths> {
        let log = if self.get("wal-dir").is_some() {
            Some(self.host_path("wal-dir")?)
        } else {
            None
        };
        Some(DataPaths::new(self.host_path("data-dir")?, log))
    }

    /// Returns the unit's program, or the static Pod's image.
    pub fn program(&self) -> Option<&str> {
        self.config
            .execution
            .source()
            .map(|program| program.value.as_str())
    }

    pub fn set(&mut self, flag: &str, value: &str) -> Result<(), DirectoryError> {
        if self.get(flag) == Some(value) {
            return Ok(());
        }
        self.edit(|files| files.set(flag, value))
    }

    pub fn unset(&mut self, flag: &str) -> Result<(), DirectoryError> {
        if self.config.effective.get(flag).is_none() {
            return Ok(());
        }
        self.edit(|files| files.unset(flag))
    }

    /// Lists each URL once for each of `schemes`. Unix sockets stay as they are.
    pub fn set_schemes(&mut self, flag: &str, schemes: &[Scheme]) -> Result<(), DirectoryError> {
        let present = self.items(flag);
        let with_schemes = |item: &String| match item.parse::<Endpoint>() {
            Ok(url) => schemes
                .iter()
                .map(|&scheme| url.with_scheme(scheme).to_string())
                .collect(),
            Err(_) => vec![item.clone()],
        };
        let wanted = text::distinct(present.iter().flat_map(with_schemes));
        if wanted == present {
            Ok(())
        } else {
            self.set(flag, &wanted.join(","))
        }
    }

    pub(super) fn set_path(&mut self, flag: &str, path: &Path) -> Result<(), DirectoryError> {
        self.edit(|files| files.set_path(flag, path))
    }

    pub fn set_program(&mut self, program: &str) -> Result<(), DirectoryError> {
        self.edit(|files| files.set_program(program))
    }

    /// From now on the files are read and edited with the settings that this release has.
    pub fn read_as(&mut self, release: EtcdRelease) -> Result<(), DirectoryError> {
        self.edit(|files| {
            files.release = Some(release.nearest_known());
            Ok(())
        })
    }

    fn edit(
        &mut self,
        edit: impl FnOnce(&mut SettingsFiles) -> Result<(), EditError>,
    ) -> Result<(), DirectoryError> {
        let mut files = self.files.clone();
        edit(&mut files).map_err(|source| not_editable(&self.member, source))?;
        *self = Self::new(&self.member, files)?;
        Ok(())
    }

    fn items(&self, flag: &str) -> Vec<String> {
        let items = self.config.effective.items(flag).unwrap_or_default();
        items.iter().map(|item| item.trim().to_owned()).collect()
    }

    fn host_path(&self, flag: &str) -> Option<PathBuf> {
        let storage = self
            .config
            .execution
            .storage(&self.config.effective.text(flag)?);
        storage.path().map(Path::to_owned)
    }
}

fn not_editable(member: &MemberName, source: EditError) -> DirectoryError {
    DirectoryError::NotEditable {
        member: member.to_string(),
        source,
    }
}
