//! Finds the files of a member that is to be adopted, and where on its host each belongs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use host::{Context, Host, Memory};
use kubeadm_config::certs::PemFile;
use member_config::{
    Form, MemberConfig, ReadOptions, SettingsFiles, Side, Starter, Storage, read_all,
};

use super::FileSet;
use super::adopted_layout::{self, AdoptedLayout};
use crate::runtime::Ownership;
use crate::runtime::{Service, restart_mark};

/// These are a member's settings, and the files that go with them. It can cross threads, so that
/// hosts are read at once.
pub struct Adoptee {
    pub config: MemberConfig,
    /// This tells whether it was read on its own host. Otherwise a file at the right path may be
    /// another member's.
    pub(super) is_on_its_host: bool,
    /// For each flag that names a certificate, a key or a CA, this has the files that may be the
    /// one, the likeliest first.
    pub(super) candidates: BTreeMap<&'static str, Vec<PemFile>>,
    /// This is what lies beside a CA's certificate under the names that kubeadm and cfssl give its
    /// key.
    pub(super) ca_keys: Vec<PemFile>,
    /// This is None if its files cannot be told, or are of a form that is not edited in place.
    pub(super) layout: Option<(AdoptedLayout, SettingsFiles)>,
}

impl Adoptee {
    pub fn read(
        config: MemberConfig,
        options: ReadOptions,
        is_on_its_host: bool,
        context: &Context,
    ) -> Self {
        let host = &*context.host;
        let flags = Side::BOTH
            .into_iter()
            .flat_map(|side| [side.flags().certificate, side.flags().key, side.flags().ca]);
        let read = |paths: Vec<PathBuf>| {
            paths
                .iter()
                .map(|path| PemFile::read(host, path))
                .filter(|file| file.content.is_ok())
                .collect::<Vec<_>>()
        };
        let candidates: BTreeMap<_, _> = flags
            .map(|flag| (flag, read(places(&config, flag, is_on_its_host, host))))
            .collect();
        let cas = Side::BOTH
            .into_iter()
            .filter_map(|side| candidates.get(side.flags().ca)?.first())
            .map(|file| &file.path);
        let key_names = |ca: &PathBuf| {
            ca.file_stem()
                .map(|stem| ca.with_file_name(format!("{}-key.pem", stem.display())))
                .into_iter()
                .chain([ca.with_extension("key")])
        };
        let ca_keys = if is_on_its_host {
            read(cas.flat_map(key_names).collect())
        } else {
            Vec::new()
        };
        Self {
            layout: layout(&config, options, is_on_its_host, context),
            config,
            is_on_its_host,
            candidates,
            ca_keys,
        }
    }
}

/// The files of several hosts have the same paths, so a copy near the member's own file comes
/// first: the one that repeats most of the path, since `pki/ca.crt` is not `pki/etcd/ca.crt`.
fn places(
    config: &MemberConfig,
    flag: &str,
    is_on_its_host: bool,
    host: &dyn Host,
) -> Vec<PathBuf> {
    let Some(named) = config
        .effective
        .text(flag)
        .filter(|named| !named.is_empty())
    else {
        return Vec::new();
    };
    let storage = config.execution.storage(&named);
    if is_on_its_host {
        return Vec::from_iter(storage.on_disk(host));
    }
    let mut copies = Vec::new();
    for path in storage.path().into_iter().chain([Path::new(&*named)]) {
        let parts: Vec<_> = path.iter().filter(|part| *part != "/").collect();
        for (height, base) in config
            .directory()
            .ancestors()
            .take(4)
            .filter(|base| *base != Path::new("/"))
            .enumerate()
        {
            // Above the file's own directory, a name alone proves too little.
            let lengths = (1 + height.min(1)..=parts.len()).map(|length| {
                (
                    length,
                    base.iter()
                        .chain(parts[parts.len() - length..].iter().copied())
                        .collect(),
                )
            });
            copies.extend(lengths);
        }
        copies.extend(
            path.file_name()
                .map(|name| (0, config.directory().join("pki").join(name))),
        );
    }
    copies.sort_by_key(|(length, _): &(usize, PathBuf)| std::cmp::Reverse(*length));
    copies
        .into_iter()
        .map(|(_, path)| path)
        .chain(storage.on_disk(host))
        .collect()
}

/// Returns None for a member whose files cannot be edited in place.
fn layout(
    config: &MemberConfig,
    options: ReadOptions,
    is_on_its_host: bool,
    context: &Context,
) -> Option<(AdoptedLayout, SettingsFiles)> {
    // A new certificate or release would need a mount or an image that lies in a script or on an
    // engine's command line.
    if config.execution.starter != Starter::Itself {
        return None;
    }
    let files = files_read_for(config, options, context)?;
    let mut settings = SettingsFiles {
        paths: Vec::new(),
        shell: options.shell,
        host_name: if is_on_its_host {
            context.host.name().ok()
        } else {
            None
        },
        release: options.release,
        texts: FileSet::new(),
        is_portable: false,
    };
    let mut private = BTreeSet::new();
    for file in &files {
        let path = if is_on_its_host {
            file.path.clone()
        } else {
            place_on_host(&file.path, config, &files)?
        };
        settings.paths.push(path.clone());
        settings.texts.insert(path.clone(), file.text.clone());
        if file.is_private {
            private.insert(path);
        }
    }
    // The copies must give the same member as the originals.
    if settings.read().ok()?.effective.values() != config.effective.values() {
        return None;
    }

    let unit = settings
        .paths
        .iter()
        .filter_map(|path| path.file_name()?.to_str())
        .find(|name| name.ends_with(".service"));
    let service = match config.form {
        Form::Pod => Service::StaticPod(settings.paths.first()?.clone()),
        Form::Compose | Form::Script | Form::Flags | Form::Provisioning => return None,
        _ => Service::Unit(unit.unwrap_or("etcd.service").to_owned()),
    };
    let user = config
        .execution
        .user
        .as_ref()
        .map(|user| user.value.clone());
    let tls_paths = tls_paths(config);
    let mut ownership = BTreeMap::new();
    for (flag, path) in tls_paths.iter().filter(|_| is_on_its_host) {
        // A file that cannot be looked at is reported when it is read.
        if let Ok(Some(found)) = Ownership::read(&*context.host, &context.host.resolve(path)) {
            ownership.insert(flag.clone(), found);
        }
    }
    Some((
        AdoptedLayout {
            service,
            user,
            tls_paths,
            ownership,
            tls_texts: FileSet::new(),
            private,
        },
        settings,
    ))
}

struct ReadFile {
    path: PathBuf,
    text: String,
    is_private: bool,
}

/// Returns every file that a member's settings come from, the one that leads to the others first.
fn files_read_for(
    config: &MemberConfig,
    options: ReadOptions,
    context: &Context,
) -> Option<Vec<ReadFile>> {
    let recorder = Rc::new(Memory {
        below: Some(context.host.clone()),
        keeps_reads: true,
        ..Memory::default()
    });
    let _ = read_all(
        std::slice::from_ref(&config.path),
        options,
        &Context {
            host: recorder.clone(),
            ..context.clone()
        },
    );
    let mut files = Vec::new();
    for (path, (bytes, stat)) in recorder.files.take() {
        if !path.ends_with("etc/hostname") {
            let text = restart_mark::without_restart_mark(&String::from_utf8(bytes).ok()?);
            files.push(ReadFile {
                path,
                text,
                is_private: adopted_layout::is_private(stat.mode),
            });
        }
    }
    files.sort_by_key(|file| file.path != config.path);
    Some(files)
}

fn tls_paths(config: &MemberConfig) -> BTreeMap<String, PathBuf> {
    let mut paths = BTreeMap::new();
    for flag in Side::BOTH
        .into_iter()
        .flat_map(|side| [side.flags().certificate, side.flags().key, side.flags().ca])
    {
        if let Some(named) = config.effective.text(flag)
            && !named.is_empty()
            && let Storage::Host(path) = config.execution.storage(&named)
        {
            paths.insert(flag.to_owned(), path);
        }
    }
    paths
}

/// Returns where a copy came from: by its own path, by the file that names it, or by where such a
/// file usually is. `--ssh` sees whether that is so before it writes there.
fn place_on_host(copy: &Path, config: &MemberConfig, files: &[ReadFile]) -> Option<PathBuf> {
    let parts = Vec::from_iter(copy.iter());
    let name = copy.file_name()?.to_str()?;
    let top = parts
        .iter()
        .position(|part| ["etc", "lib", "usr"].iter().any(|top| part == top))
        .filter(|top| top + 1 < parts.len());
    if let Some(top) = top {
        return Some(
            Path::new("/")
                .iter()
                .chain(parts[top..].iter().copied())
                .collect(),
        );
    }
    let words = files
        .iter()
        .filter(|file| file.path != copy)
        .flat_map(|file| file.text.split([' ', '\n', '\r', '=', '"', '\'']));
    let named = words.map(|word| word.trim_start_matches('-')).find(|word| {
        word.starts_with('/') && Path::new(word).ends_with(name) && !word.contains("bin/")
    });
    let directory = copy
        .parent()
        .and_then(Path::file_name)
        .and_then(|directory| directory.to_str());
    Some(match (named, name) {
        (Some(path), _) => path.into(),
        _ if config.form == Form::Pod => "/etc/kubernetes/manifests/etcd.yaml".into(),
        _ if name.ends_with(".service") => Path::new("/etc/systemd/system").join(name),
        _ if directory.is_some_and(|directory| directory.ends_with(".service.d")) => {
            Path::new("/etc/systemd/system").join(directory?).join(name)
        }
        (None, "etcd") => "/etc/default/etcd".into(),
        (None, _)
            if files
                .iter()
                .any(|file| file.text.contains("/etc/ssl/etcd/ssl/")) =>
        {
            "/etc/etcd.env".into()
        }
        (None, _) => Path::new("/etc/etcd").join(name),
    })
}
