//! What a member runs, and the removal of a setting, in whichever layout it has.

use std::path::PathBuf;

use member_config::EtcdRelease;
use report::Finding;

use super::settings_editor::SettingsFiles;
use super::{MemberFiles, member};
use crate::runtime::{FileRole, Service};

impl MemberFiles {
    pub fn is_static_pod(&self) -> bool {
        self.own_layout.as_ref().is_some_and(|layout| matches!(layout.service, Service::StaticPod(_)))
    }

    /// Its unit's program, or its static Pod's image. None if its files do not say.
    pub fn program(&self) -> Option<String> {
        self.settings_files().read()?.execution.source().map(|program| program.value.clone())
    }

    pub fn set_program(&mut self, program: &str) -> Result<(), Finding> {
        let mut files = self.settings_files();
        files.set_program(program).map_err(|why| member::not_editable(self.name(), &why))?;
        match &mut self.own_layout {
            Some(layout) => layout.settings = files,
            None => self.unit = files.paths.first().and_then(|unit| files.texts.get(unit)).cloned(),
        }
        Ok(())
    }

    /// Its own files are edited by the settings that this release has.
    pub fn read_as(&mut self, release: EtcdRelease) {
        if let Some(layout) = &mut self.own_layout {
            layout.settings.release = Some(release.nearest_known());
        }
    }

    pub fn unset(&mut self, flag: &str) -> Result<(), Finding> {
        self.env.unset(flag);
        let Some(layout) = &mut self.own_layout else { return Ok(()) };
        layout.followed.iter_mut().for_each(|followed| followed.unset(flag));
        layout.settings.unset(flag).map_err(|why| member::not_editable(&self.placement.name, &why))
    }

    fn settings_files(&self) -> SettingsFiles {
        if let Some(layout) = &self.own_layout {
            return layout.settings.clone();
        }
        let files = self.host_files().into_iter().filter(|(.., role)| *role == FileRole::Settings);
        let mut files: Vec<(PathBuf, String)> = files.map(|(path, text, _)| (path, text)).collect();
        files.sort_by_key(|(path, _)| path.ends_with(member::ENV_FILE));
        let paths = files.iter().map(|(path, _)| path.clone()).collect();
        SettingsFiles { paths, shell: false, host_name: None, release: None, texts: files.into_iter().collect() }
    }
}
