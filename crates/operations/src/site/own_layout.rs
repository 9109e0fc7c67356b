//! A member that stays in the layout that it was found in: `members/NAME/layout.json`, and its files under `host/`.
//!
//! Procedures change a member's `etcd.env` and `pki/`, whatever its layout. Each such change is then made here too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use host::Host;
use member_config::{Side, ValueKind};
use pki::{Certificate, Identity};
use report::codes::change;
use report::{Finding, Location};

use super::cluster_file::{json_text, refuse_newer};
use super::settings_editor::SettingsFiles;
use super::{EnvFile, FileSet, MemberFiles, Unknown};
use crate::runtime::{FileRole, Service};

const FILE: &str = "layout.json";
const FORMAT_VERSION: u64 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnLayout {
    format_version: u64,
    pub service: Service,
    pub user: Option<String>,
    #[serde(flatten)]
    pub(super) settings: SettingsFiles,
    /// For each of etcd's flags that names a certificate, a key or a CA, that file's path on the host.
    pub(super) tls_paths: BTreeMap<String, PathBuf>,
    #[serde(skip)]
    pub(super) tls_files: FileSet,
    /// The settings that the files above were last brought in line with.
    #[serde(skip)]
    pub(super) followed: Option<EnvFile>,
    #[serde(flatten)]
    unknown: Unknown,
}

fn in_folder(folder: &Path, on_host: &Path) -> PathBuf {
    let inside = on_host.components().filter(|part| matches!(part, std::path::Component::Normal(_)));
    folder.join("host").components().chain(inside).collect()
}

impl OwnLayout {
    pub(super) fn new(service: Service, user: Option<String>, settings: SettingsFiles) -> Self {
        let (tls_paths, tls_files, unknown) = Default::default();
        Self { format_version: FORMAT_VERSION, service, user, settings, tls_paths, tls_files, followed: None, unknown }
    }

    pub(super) fn read(host: &dyn Host, folder: &Path, env: &EnvFile) -> Result<Option<Self>, Finding> {
        let Some(source) = host.text_if_present(&folder.join(FILE))? else { return Ok(None) };
        refuse_newer(&source, FORMAT_VERSION)?;
        let damaged = |what: String, place: &Location| {
            change::FOLDER_INVALID
                .finding(what, "read the members again with kubeadm-etcd members adopt --refresh")
                .at(place)
        };
        let mut layout: Self = serde_json::from_str(source.text())
            .map_err(|error| damaged(format!("{} is damaged: {error}", source.name()), &source.whole()))?;
        let copy = |path: &PathBuf| {
            let file = in_folder(folder, path);
            let text = host
                .read(&file)
                .map_err(|error| error.to_string())
                .and_then(|bytes| String::from_utf8(bytes).map_err(|_| "is not UTF-8".to_owned()));
            text.map(|text| (path.clone(), text))
                .map_err(|why| damaged(format!("{} {why}", file.display()), &Location::of_file(&file)))
        };
        layout.settings.texts = layout.settings.paths.iter().map(copy).collect::<Result<_, _>>()?;
        layout.tls_files = layout.tls_paths.values().map(copy).collect::<Result<_, _>>()?;
        layout.followed = Some(env.clone());
        Ok(Some(layout))
    }

    pub(super) fn put(&self, files: &mut FileSet, folder: &Path) -> Result<(), Finding> {
        files.insert(folder.join(FILE), json_text(self)?);
        files.extend(
            self.settings
                .texts
                .iter()
                .chain(&self.tls_files)
                .map(|(path, text)| (in_folder(folder, path), text.clone())),
        );
        Ok(())
    }

    /// A package's own unit is read, and never written.
    pub(super) fn host_files(&self) -> impl Iterator<Item = (&PathBuf, &String, FileRole)> {
        let is_ca = |path: &PathBuf| Side::BOTH.iter().any(|side| self.tls_paths.get(side.flags().ca) == Some(path));
        let tls = self.tls_files.iter().map(move |(path, text)| {
            (path, text, if is_ca(path) { FileRole::TrustedCas } else { FileRole::CertificateOrKey })
        });
        tls.chain(self.settings.editable().map(|(path, text)| (path, text, FileRole::Settings)))
    }

    /// Whether one certificate serves both ports, as kubespray has it.
    pub(super) fn shares_certificate(&self) -> bool {
        let [client, peer] = Side::BOTH.map(|side| self.tls_paths.get(side.flags().certificate));
        client.is_some() && client == peer
    }

    /// The same layout for another member on another host. [`Self::follow`] then gives it its own settings.
    pub(super) fn for_another(&self, names: [&str; 2], hosts: [String; 2]) -> Self {
        let mut other = Self { tls_files: FileSet::new(), ..self.clone() };
        let rename = |path: &Path| {
            let name = path.file_name().map(|name| replace_word(&name.to_string_lossy(), names[0], names[1]));
            name.map_or(path.to_owned(), |name| path.with_file_name(name))
        };
        for text in other.settings.texts.values_mut() {
            *text = replace_word(text, &hosts[0], &hosts[1]);
            for (old, new) in self
                .tls_paths
                .values()
                .filter_map(|path| Some((path.file_name()?.to_owned(), rename(path).file_name()?.to_owned())))
            {
                *text = text.replace(&*old.to_string_lossy(), &new.to_string_lossy());
            }
        }
        other.tls_paths = self.tls_paths.iter().map(|(flag, path)| (flag.clone(), rename(path))).collect();
        other
    }

    /// Makes in the member's own files the changes that its settings and certificates have had since the last time.
    pub(super) fn follow(&mut self, member: &MemberFiles) -> Result<(), String> {
        for (flag, value) in member.env.settings() {
            // Paths in `etcd.env` are those of the folder's own layout.
            if flag.kind != ValueKind::Path
                && self.followed.as_ref().is_some_and(|before| before.get(flag.name) != Some(value))
            {
                self.settings.set(flag.name, value)?;
            }
        }
        self.followed = Some(member.env.clone());
        for side in Side::BOTH {
            let flags = side.flags();
            for flag in [flags.certificate, flags.key, flags.ca]
                .into_iter()
                .filter(|flag| !self.tls_paths.contains_key(*flag))
                .collect::<Vec<_>>()
            {
                let Some(name) = member.env.get(flag).and_then(|path| Path::new(path).file_name()) else { continue };
                let folder = if matches!(self.service, Service::StaticPod(_)) {
                    "/etc/kubernetes/pki/etcd".into()
                } else {
                    member.placement.install_dir.as_path().join("pki")
                };
                self.settings.set_path(flag, &folder.join(name))?;
                self.tls_paths.insert(flag.to_owned(), folder.join(name));
            }
            self.put_tls_files(side, member.pair(side), member.trusted_on(side));
        }
        Ok(())
    }

    /// A file that already says the same keeps its own text.
    fn put_tls_files(&mut self, side: Side, pair: Option<&Identity>, trusted: &[Certificate]) {
        let [certificate, key, ca] =
            [side.flags().certificate, side.flags().key, side.flags().ca].map(|flag| self.tls_paths.get(flag));
        let holds = |files: &FileSet, path, wanted: &[Certificate]| {
            files.get(path).is_some_and(|text| {
                pki::load_certificates(text.as_bytes()).is_ok_and(|held| super::distinct(held) == wanted)
            })
        };
        if let Some(path) = ca.filter(|path| !holds(&self.tls_files, *path, trusted)) {
            self.tls_files.insert(path.clone(), pki::bundle(trusted));
        }
        let (Some(certificate), Some(key), Some(pair)) = (certificate, key, pair) else { return };
        if !holds(&self.tls_files, certificate, &super::distinct(pair.chain())) {
            self.tls_files.insert(certificate.clone(), pki::bundle(&pair.chain()));
        }
        let text = self.tls_files.entry(key.clone()).or_default();
        if !pki::load_private_key(text.as_bytes()).is_ok_and(|held| held.public == pair.key.public) {
            *text = if key == certificate { pki::bundle(&pair.chain()) } else { String::new() } + &pair.key.pem();
        }
    }
}

/// Where it stands between other things than letters and digits: `10.0.0.1` is no word of `10.0.0.12`.
fn replace_word(text: &str, old: &str, new: &str) -> String {
    let (mut replaced, mut done) = (String::new(), 0);
    for (start, _) in text.match_indices(old) {
        let (before, after) = (&text[..start], &text[start + old.len()..]);
        if !before.ends_with(char::is_alphanumeric) && !after.starts_with(char::is_alphanumeric) {
            replaced += &(text[done..start].to_owned() + new);
            done = start + old.len();
        }
    }
    replaced + &text[done..]
}
