//! Reads a member's settings as the program that starts it would, and then as etcd would.

mod arguments;
mod assemble;
mod assignments;
mod catalog;
mod command;
mod companions;
mod compose;
mod config_file;
mod container;
mod container_run;
mod derived;
mod documents;
mod dotenv;
mod editor;
mod edits;
mod effective;
mod env_file;
mod excerpt;
mod execution;
mod flatcar;
mod form;
mod gatherer;
mod installed;
mod keys;
mod launch;
mod mangling;
mod partial;
mod pod;
mod portable;
mod precedence;
mod program_name;
mod side;
mod unit_search;
mod unknown_settings;
mod values;

mod quadlet;
mod reading;
mod release;
mod release_guess;
mod shell;
mod unit;
mod unit_syntax;
mod unit_tree;
mod urls;
mod written;

use std::path::{Path, PathBuf};

pub use assignments::Word;
pub use catalog::{
    Flag, Successor, ValueKind, cipher_suites, is_cipher_suite, parse_gates, variable_name,
};
pub use container_run::read_engine_env_file;
pub use derived::{InitialIds, initial_ids, jwt_key_files, jwt_option};
pub use dotenv::read_dotenv;
pub use editor::{EditError, SettingsFiles};
pub use effective::{DEFAULT_CLIENT_URL, DEFAULT_PEER_URL, Origin, Setting, Settings, shown};
pub use env_file::parse_environment_file;
pub use execution::{Execution, Starter, Storage};
pub use form::Form;
use host::Host;
pub use installed::Installed;
pub use portable::{assignment_for_both, environment_file, first_unportable_line};
pub use program_name::{image_version, is_etcd};
pub use reading::{read_all, read_text};
pub use release::EtcdRelease;
use report::{Finding, Located, Location};
pub use side::Side;
use text::Version;
pub use urls::{Peer, parse_cluster, parse_urls};
pub use values::{parse_bool, parse_number};

#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOptions {
    /// A shell sources the files of variables; systemd does not read them.
    pub shell: bool,
    /// None means the release that the files name, or else the one that fits their settings.
    pub release: Option<EtcdRelease>,
}

/// This is what a list of files gives.
pub struct Reading {
    /// They are in the order of their files.
    pub members: Vec<MemberConfig>,
    /// This says why the other files gave no member.
    pub refused: Vec<Finding>,
}

/// This is one etcd process, as its files describe it.
#[derive(Clone, Debug)]
pub struct MemberConfig {
    /// This is the file that was named.
    pub path: PathBuf,
    pub form: Form,
    /// This is the file, or the service or container in it.
    pub home: Location,
    /// This is what etcd really gets.
    pub effective: Settings,
    /// This tells whether the files as they stand start no etcd, or give it a command line that it
    /// refuses.
    pub is_never_started: bool,
    /// This is what it would get with the dropped, mangled and misspelt lines fixed.
    pub intended: Settings,
    /// This is what went wrong between the files and the settings, causes first.
    pub findings: Vec<Finding>,
    /// These are the sources that may give more settings, each with the reason why it was not
    /// read.
    pub unread: Vec<String>,
    pub execution: Execution,
    /// This is `ETCDCTL_ENDPOINTS`, which etcd ignores and its operators use.
    pub etcdctl_endpoints: Option<Word>,
    /// This is `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`, in either case, as etcd's process gets
    /// them.
    pub proxy_variables: Vec<(String, Word)>,
    /// These are the same files as each supported release reads them. It is empty where the
    /// release is known, or cannot be learned.
    by_release: Vec<MemberConfig>,
}

impl MemberConfig {
    /// Replaces a guessed release with the one that the member is seen to run.
    pub fn learn_release(&mut self, release: EtcdRelease) {
        if let Some(index) = self
            .by_release
            .iter()
            .position(|it| it.effective.release == release.nearest_known())
        {
            *self = self.by_release.swap_remove(index);
        }
    }

    pub fn can_learn_release(&self) -> bool {
        !self.by_release.is_empty()
    }

    /// Returns the version in the tag of the member's image.
    pub fn image_version(&self) -> Option<Version> {
        crate::program_name::image_version(&self.execution.image.as_ref()?.value)
    }

    /// Returns the member's name, or else its place.
    pub fn label(&self) -> String {
        self.intended
            .get("name")
            .and(self.intended.name())
            .map_or_else(|| self.home.to_string(), |name| shown(&name))
    }

    /// Returns where the file or directory of a setting is on this machine, through any mount and
    /// `--rootfs`.
    pub fn host_path(&self, flag: &str, host: &dyn Host) -> Option<Located<PathBuf>> {
        let path = self.intended.text(flag).filter(|path| !path.is_empty())?;
        Some(Located::new(
            self.execution.storage(&path).on_disk(host)?,
            self.intended.place(flag),
        ))
    }

    /// Returns the certificate and CA files that are set and on this machine's disk, each with its
    /// flag.
    pub fn certificate_files(&self, host: &dyn Host) -> Vec<(&'static str, Located<PathBuf>)> {
        let flags = Side::BOTH
            .map(Side::flags)
            .into_iter()
            .flat_map(|side| [side.certificate, side.caller_certificate, side.ca]);
        flags
            .filter_map(|flag| Some((flag, self.host_path(flag, host)?)))
            .collect()
    }

    /// From now on, a setting that was not given may have any value.
    fn leave_unread(&mut self, reason: impl Into<String>) {
        self.unread.push(reason.into());
        self.effective.is_complete = false;
        self.intended.is_complete = false;
    }

    fn places(&mut self) -> impl Iterator<Item = &mut Location> {
        let Execution {
            user,
            program,
            image,
            container,
            ..
        } = &mut self.execution;
        let settings = [&mut self.effective, &mut self.intended]
            .into_iter()
            .flat_map(|settings| {
                settings
                    .given
                    .values_mut()
                    .map(|setting| &mut setting.location)
                    .chain([&mut settings.home])
            });
        let variables = self
            .etcdctl_endpoints
            .iter_mut()
            .chain(self.proxy_variables.iter_mut().map(|(_, value)| value));
        settings
            .chain([&mut self.home])
            .chain(
                self.findings
                    .iter_mut()
                    .filter_map(|finding| finding.location.as_mut()),
            )
            .chain(
                [user, program, image]
                    .into_iter()
                    .flatten()
                    .map(|named| &mut named.location),
            )
            .chain(
                container
                    .iter_mut()
                    .flat_map(|container| &mut container.published)
                    .map(|ports| &mut ports.location),
            )
            .chain(variables.map(|value| &mut value.location))
    }

    /// Returns the directory of the member's file.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }
}
