//! Changes one of etcd's settings in a member's own files, and no other byte.
//!
//! There are many ways to write a setting. So each likely edit is tried, the files are read again
//! as their real reader would, and the first edit is kept that gives this setting its value and
//! leaves all others alone.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use host::files::FileMode;
use host::{Context, Host, Memory};
use jiff::Timestamp;
use report::codes::member;
use serde::{Deserialize, Serialize};

use crate::edits::{Edit, Edits, line_start};
use crate::portable::first_unportable_line;
use crate::{EtcdRelease, MemberConfig, ReadOptions, Storage, read_all};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SettingsFiles {
    /// These are paths on the host. The first is the one that leads to the others.
    #[serde(rename = "settings")]
    pub paths: Vec<PathBuf>,
    /// This tells whether a shell sources the files of variables.
    pub shell: bool,
    /// This is what a unit's `%H` stands for.
    pub host_name: Option<String>,
    /// This is the release of etcd that reads them, if it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<EtcdRelease>,
    #[serde(skip)]
    pub texts: BTreeMap<PathBuf, String>,
    /// A file of variables must stay one that systemd and a shell read alike.
    #[serde(skip)]
    pub is_portable: bool,
}

/// Each message continues "the files cannot be edited in place:".
#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("they do not describe exactly one member")]
    NotOneMember,
    #[error("{setting} cannot be set to {value} in {file}")]
    CannotSet {
        setting: String,
        value: String,
        file: String,
    },
    #[error("{setting} cannot be taken out of {file}")]
    CannotUnset { setting: String, file: String },
    #[error("they name no program")]
    NoProgram,
    #[error(
        "{file} cannot be made to start {wanted}; a package's unit stays as it is, so upgrade \
         {present} itself"
    )]
    CannotSetProgram {
        file: String,
        wanted: String,
        present: String,
    },
    #[error("its container cannot be given a mount for {0}")]
    CannotMount(String),
}

impl SettingsFiles {
    /// Returns the files that may be written. A package's own unit is only read.
    pub fn editable(&self) -> impl Iterator<Item = (&PathBuf, &String)> {
        self.texts
            .iter()
            .filter(|(path, _)| !path.starts_with("/lib") && !path.starts_with("/usr/lib"))
    }

    pub fn read(&self) -> Result<MemberConfig, EditError> {
        self.read_on(&Context::in_memory(
            self.in_memory(Memory::default()),
            Timestamp::UNIX_EPOCH,
        ))
    }

    /// Puts the files on a host in memory, each where that host resolves its path to.
    pub fn in_memory(&self, host: Memory) -> Memory {
        for (path, text) in &self.texts {
            host.put(host.resolve(path), text.clone(), FileMode::Public);
        }
        if let Some(name) = &self.host_name {
            host.put("/etc/hostname", name.clone(), FileMode::Public);
        }
        host
    }

    /// Reads the member from a host that [`Self::in_memory`] has filled.
    pub fn read_on(&self, context: &Context) -> Result<MemberConfig, EditError> {
        let first = self.paths.get(..1).ok_or(EditError::NotOneMember)?;
        let members = read_all(
            first,
            ReadOptions {
                shell: self.shell,
                release: self.release,
            },
            context,
        )
        .members;
        let [only] = members.try_into().map_err(|_| EditError::NotOneMember)?;
        Ok(only)
    }

    pub fn set(&mut self, flag: &str, value: &str) -> Result<(), EditError> {
        let before = self.read()?;
        if before
            .effective
            .get(flag)
            .is_some_and(|present| present.text == value)
        {
            return Ok(());
        }
        let mut wanted = before.effective.values();
        wanted.insert(flag.to_owned(), value.to_owned());
        let mut edits = before.effective.get(flag).map_or_else(Vec::new, |present| {
            self.edits().replacements(present, value)
        });
        edits.extend(self.edits().additions(&before, flag, value));
        let is_right = |after: &MemberConfig| {
            after.effective.values() == wanted && errors(after) <= errors(&before)
        };
        *self = self
            .first_that(edits, is_right)
            .ok_or_else(|| EditError::CannotSet {
                setting: before.effective.spell(flag),
                value: value.to_owned(),
                file: before.effective.place(flag).file().to_owned(),
            })?;
        Ok(())
    }

    /// Removes every line that sets it, since an earlier one counts once a later one is gone.
    pub fn unset(&mut self, flag: &str) -> Result<(), EditError> {
        let others = |config: &MemberConfig| {
            let mut values = config.effective.values();
            values.remove(flag);
            values
        };
        loop {
            let before = self.read()?;
            let Some(setting) = before.effective.get(flag) else {
                return Ok(());
            };
            let is_right = |after: &MemberConfig| {
                others(after) == others(&before) && errors(after) <= errors(&before)
            };
            *self = self
                .first_that(self.edits().removals(setting), is_right)
                .ok_or_else(|| EditError::CannotUnset {
                    setting: before.effective.spell(flag),
                    file: setting.location.file().to_owned(),
                })?;
        }
    }

    /// Sets a unit's program, or a Pod's image.
    pub fn set_program(&mut self, program: &str) -> Result<(), EditError> {
        let before = self.read()?;
        let present = before.execution.source().ok_or(EditError::NoProgram)?;
        if present.value == program {
            return Ok(());
        }
        let is_right = |after: &MemberConfig| {
            after
                .execution
                .source()
                .is_some_and(|new| new.value == program)
                && after.effective.values() == before.effective.values()
        };
        let edits = self
            .edits()
            .for_program(&present.location, &present.value, program);
        *self = self
            .first_that(edits, is_right)
            .ok_or_else(|| EditError::CannotSetProgram {
                file: present.location.file().to_owned(),
                wanted: program.to_owned(),
                present: present.value.clone(),
            })?;
        Ok(())
    }

    /// Points a setting at a file of the host. A Pod that would not see it gets a mount for its
    /// directory.
    pub fn set_path(&mut self, flag: &str, path: &Path) -> Result<(), EditError> {
        let text = path.display().to_string();
        let sees_it = |files: &Self| {
            files.read().is_ok_and(|config| {
                config.execution.storage(&text) == Storage::Host(path.to_owned())
            })
        };
        if !sees_it(self) {
            let directory = yaml::quote(&path.parent().unwrap_or(path).display().to_string());
            let mount = format!("{{name: etcd-pki, mountPath: {directory}, readOnly: true}}");
            let volume = format!(
                "{{name: etcd-pki, hostPath: {{path: {directory}, type: DirectoryOrCreate}}}}"
            );
            let mounted = self
                .with_item("volumeMounts:", &mount)
                .and_then(|files| files.with_item("volumes:", &volume));
            *self = mounted
                .filter(sees_it)
                .ok_or(EditError::CannotMount(directory))?;
        }
        self.set(flag, &text)
    }

    fn edits(&self) -> Edits<'_> {
        Edits(&self.texts)
    }

    /// Returns the files after the first edit that has the right result.
    fn first_that(
        &self,
        edits: Vec<Edit>,
        is_right: impl Fn(&MemberConfig) -> bool,
    ) -> Option<Self> {
        let mut edited = edits.into_iter().filter_map(|edit| self.with(edit));
        edited.find(|files| files.read().is_ok_and(|config| is_right(&config)))
    }

    /// Returns None if the edit may not be made.
    fn with(
        &self,
        Edit {
            path,
            replaced,
            replacement,
        }: Edit,
    ) -> Option<Self> {
        let (_, text) = self.editable().find(|(editable, _)| **editable == path)?;
        let replacement = if text.contains("\r\n") {
            replacement.replace('\n', "\r\n")
        } else {
            replacement
        };
        let new = format!(
            "{}{replacement}{}",
            text.get(..replaced.start)?,
            text.get(replaced.end..)?
        );
        let was_portable = self.is_portable && first_unportable_line(text).is_none();
        if was_portable && first_unportable_line(&new).is_some() {
            return None;
        }
        let mut edited = self.clone();
        edited.texts.insert(path, new);
        Some(edited)
    }

    /// Returns the files with a new first item in the block list under this key.
    fn with_item(&self, key: &str, item: &str) -> Option<Self> {
        let (path, text) = self.editable().next()?;
        let after_key = text
            .match_indices(key)
            .map(|(at, _)| at)
            .find(|at| text[line_start(text, *at)..*at].trim().is_empty())?;
        let dash = after_key + text[after_key..].find("- ")?;
        let line = line_start(text, dash);
        self.with(Edit::insert(
            path,
            line,
            format!("{}- {item}\n", &text[line..dash]),
        ))
    }
}

/// A `$` that we were asked to write is no mistake, so a mangled value does not count.
fn errors(config: &MemberConfig) -> usize {
    config
        .findings
        .iter()
        .filter(|finding| finding.is_error() && !finding.is(&member::VALUE_MANGLED))
        .count()
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - command:\n    - \
                       etcd\n    - --name=a # ours\n    - --listen-client-urls=http://a:1\n    \
                       image: etcd:3.5.24\n    name: etcd\n    volumeMounts:\n    - {name: d, \
                       mountPath: /d}\n  hostNetwork: true\n  volumes:\n  - {name: d, hostPath: \
                       {path: /d}}\n";

    fn files(all: &[(&str, &str)]) -> SettingsFiles {
        let texts = all
            .iter()
            .map(|(path, text)| (path.into(), (*text).to_owned()))
            .collect();
        SettingsFiles {
            paths: all.iter().map(|(path, _)| path.into()).collect(),
            shell: false,
            host_name: None,
            release: None,
            is_portable: false,
            texts,
        }
    }

    #[test]
    fn one_setting_is_changed_and_one_added_in_the_files_own_style() {
        let packaged = (
            "/lib/systemd/system/etcd.service",
            "[Service]\nEnvironment=ETCD_LISTEN_CLIENT_URLS=http://a:1\nEnvironmentFile=/etc/default/etcd\nExecStart=/usr/bin/etcd\n",
        );
        let unit = "/etc/systemd/system/etcd.service";
        let rows: [(&[(&str, &str)], &str); 8] = [
            (
                &[(
                    "/etc/etcd.env",
                    "# ours\nETCD_LISTEN_CLIENT_URLS=http://a:1\nGOGC=50",
                )],
                "# ours\nETCD_LISTEN_CLIENT_URLS=https://a:1\nGOGC=50\nETCD_SNAPSHOT_COUNT=7\n",
            ),
            (
                &[(
                    "/etc/etcd.env",
                    "ETCD_LISTEN_CLIENT_URLS=\"http://a:1\"\r\n",
                )],
                "ETCD_LISTEN_CLIENT_URLS=\"https://a:1\"\r\nETCD_SNAPSHOT_COUNT=7\r\n",
            ),
            (
                &[packaged, ("/etc/default/etcd", "## nothing is set\n")],
                "## nothing is set\nETCD_LISTEN_CLIENT_URLS=https://a:1\nETCD_SNAPSHOT_COUNT=7\n",
            ),
            (
                &[(
                    unit,
                    "[Service]\nExecStart=/usr/bin/etcd \\\n  --listen-client-urls \
                          http://a:1\n",
                )],
                "[Service]\nExecStart=/usr/bin/etcd \\\n  --snapshot-count=7 \\\n  \
                 --listen-client-urls https://a:1\n",
            ),
            (
                &[(
                    unit,
                    "[Service]\nExecStart=/usr/bin/etcd --listen-client-urls=http://a:1 \
                          --name a\n",
                )],
                "[Service]\nExecStart=/usr/bin/etcd --listen-client-urls=https://a:1 \
                 --snapshot-count=7 --name a\n",
            ),
            (
                &[(
                    unit,
                    "[Service]\nEnvironment=\"ETCD_LISTEN_CLIENT_URLS=http://a:1\"\nExecStart=/usr/bin/etcd\n",
                )],
                "[Service]\nEnvironment=ETCD_SNAPSHOT_COUNT=7\nEnvironment=\"ETCD_LISTEN_CLIENT_URLS=https://a:1\"\nExecStart=/usr/bin/etcd\n",
            ),
            (
                &[(
                    "/etc/etcd/etcd.yml",
                    "name: a\nlisten-client-urls: 'http://a:1' # ours\n",
                )],
                "name: a\nsnapshot-count: 7\nlisten-client-urls: 'https://a:1' # ours\n",
            ),
            (
                &[("/etc/kubernetes/manifests/etcd.yaml", POD)],
                &POD.replace(
                    "- --listen-client-urls=http:",
                    "- --snapshot-count=7\n    - \
                    --listen-client-urls=https:",
                ),
            ),
        ];
        for (before, expected) in rows {
            let mut edited = files(before);
            let (changed, others) = before.split_last().unwrap();
            edited
                .set("listen-client-urls", "https://a:1")
                .and_then(|()| edited.set("snapshot-count", "7"))
                .unwrap();
            assert_eq!(edited.texts[Path::new(changed.0)], expected);
            assert!(
                others
                    .iter()
                    .all(|(path, text)| edited.texts[Path::new(path)] == *text)
            );
        }
    }

    #[test]
    fn a_setting_is_taken_out_and_nothing_else() {
        let unit = "/etc/systemd/system/etcd.service";
        // What stands between the angle brackets goes.
        for (path, text) in [
            (
                "/etc/etcd.env",
                "# ours\n<ETCD_SNAPSHOT_COUNT=1\n>ETCD_NAME=a\n<ETCD_SNAPSHOT_COUNT=\"7\"\r\n>GOGC=50\n",
            ),
            (
                unit,
                "[Service]\nExecStart=/usr/bin/etcd \\\n<  --snapshot-count 7 \\\n>  --name a\n",
            ),
            (
                unit,
                "[Service]\nExecStart=/usr/bin/etcd --name a< \\\n  \
                 --snapshot-count=7>\nUser=etcd\n",
            ),
            (
                unit,
                "[Service]\nExecStart=/usr/bin/etcd< --snapshot-count=7> --name a\n",
            ),
            (
                unit,
                "[Service]\n<Environment=\"ETCD_SNAPSHOT_COUNT=7\"\n>ExecStart=/usr/bin/etcd \
                 --name a\n",
            ),
            (
                unit,
                "[Service]\nEnvironment=<ETCD_SNAPSHOT_COUNT=7 >GOGC=50\nExecStart=/usr/bin/etcd \
                 --name a\n",
            ),
            (
                "/etc/etcd/etcd.yml",
                "name: a\n<snapshot-count: 7 # ours\n>data-dir: /d\n",
            ),
            (
                "/etc/kubernetes/manifests/etcd.yaml",
                &POD.replace("    image", "<    - --snapshot-count=7\n>    image"),
            ),
        ] {
            let mut edited = files(&[(path, &text.replace(['<', '>'], ""))]);
            edited.unset("snapshot-count").unwrap();
            assert_eq!(
                edited.texts[Path::new(path)],
                text.split(['<', '>']).step_by(2).collect::<String>()
            );
        }
    }

    #[test]
    fn a_program_or_an_image_is_exchanged() {
        let unit = "/etc/systemd/system/etcd.service";
        let text = "[Service]\nExecStart=/usr/bin/etcd --name etcd\n";
        for (path, before, program, after) in [
            (
                unit,
                text,
                "/opt/3.6/etcd",
                text.replace("/usr/bin/", "/opt/3.6/"),
            ),
            (
                unit,
                text,
                "/opt/100% new/etcd",
                text.replace("/usr/bin/etcd", "\"/opt/100%% new/etcd\""),
            ),
            (
                "/etc/kubernetes/manifests/etcd.yaml",
                POD,
                "r.example/etcd:3.5.30-0",
                POD.replace("etcd:3.5.24", "r.example/etcd:3.5.30-0"),
            ),
        ] {
            let mut edited = files(&[(path, before)]);
            edited.set_program(program).unwrap();
            assert_eq!(edited.texts[Path::new(path)], after);
        }
        let mut packaged = files(&[("/lib/systemd/system/etcd.service", text)]);
        packaged.set_program("/usr/bin/etcd").unwrap();
        assert!(
            packaged
                .set_program("/opt/etcd")
                .unwrap_err()
                .to_string()
                .contains("upgrade /usr/bin/etcd itself")
        );
    }

    #[test]
    fn an_awkward_path_reaches_etcd_as_it_is() {
        let path = Path::new("/etc/it's 100% $HOME $(X)/a: #b.crt");
        let unit = "[Service]\nExecStart=/usr/bin/etcd --listen-client-urls=http://a:1\n";
        for file in [
            ("/etc/etcd.env", "ETCD_NAME=a\n"),
            ("/etc/systemd/system/etcd.service", unit),
            ("/etc/kubernetes/manifests/etcd.yaml", POD),
        ] {
            let mut edited = files(&[file]);
            edited.set_path("cert-file", path).unwrap();
            let config = edited.read().unwrap();
            assert_eq!(
                config
                    .execution
                    .storage(&config.effective.text("cert-file").unwrap()),
                Storage::Host(path.to_owned())
            );
        }
    }

    #[test]
    fn a_packages_own_flag_is_not_edited() {
        let mut packaged = files(&[(
            "/lib/systemd/system/etcd.service",
            "[Service]\nExecStart=/usr/bin/etcd --snapshot-count=1\n",
        )]);
        assert!(
            packaged
                .set("snapshot-count", "7")
                .unwrap_err()
                .to_string()
                .contains("/lib/systemd/system/etcd.service")
        );
    }
}
