//! Finds the files of a member that is to be adopted, and where on its host each belongs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use host::{Context, Host, Memory};
use kubeadm_config::certs::PemFile;
use member_config::{Form, MemberConfig, ReadOptions, Side, Starter, Storage, read_all};

use super::OwnLayout;
use super::settings_editor::{SettingsFiles, values};
use crate::runtime::{Service, static_pod};

/// A member's settings, and the files that go with them. It can cross threads, so that hosts are read at once.
pub struct Adoptee {
    pub config: MemberConfig,
    /// Whether it was read on its own host. Otherwise a file at the right path may be another member's.
    pub(super) is_on_its_host: bool,
    /// For each flag that names a certificate, a key or a CA, the files that may be the one, the likeliest first.
    pub(super) candidates: BTreeMap<&'static str, Vec<PemFile>>,
    /// What lies beside a CA's certificate under the names that kubeadm and cfssl give its key.
    pub(super) ca_keys: Vec<PemFile>,
    /// None if its files cannot be told, or are of a form that is not edited in place.
    pub(super) layout: Option<OwnLayout>,
}

impl Adoptee {
    pub fn read(config: MemberConfig, options: ReadOptions, is_on_its_host: bool, context: &Context) -> Self {
        let host = &*context.host;
        let flags =
            Side::BOTH.into_iter().flat_map(|side| [side.flags().certificate, side.flags().key, side.flags().ca]);
        let read = |paths: Vec<PathBuf>| {
            paths.iter().map(|path| PemFile::read(host, path)).filter(|file| file.content.is_ok()).collect::<Vec<_>>()
        };
        let candidates: BTreeMap<_, _> =
            flags.map(|flag| (flag, read(places(&config, flag, is_on_its_host, host)))).collect();
        let cas =
            Side::BOTH.into_iter().filter_map(|side| candidates.get(side.flags().ca)?.first()).map(|file| &file.path);
        let key_names = |ca: &PathBuf| {
            ca.file_stem()
                .map(|stem| ca.with_file_name(format!("{}-key.pem", stem.display())))
                .into_iter()
                .chain([ca.with_extension("key")])
        };
        let ca_keys = read(cas.filter(|_| is_on_its_host).flat_map(key_names).collect());
        Self { layout: layout(&config, options, is_on_its_host, context), config, is_on_its_host, candidates, ca_keys }
    }
}

/// The files of several hosts have the same paths, so a copy near the member's own file comes first: the one that
/// repeats most of the path, since `pki/ca.crt` is not `pki/etcd/ca.crt`.
fn places(config: &MemberConfig, flag: &str, is_on_its_host: bool, host: &dyn Host) -> Vec<PathBuf> {
    let Some(named) = config.effective.text(flag).filter(|named| !named.is_empty()) else { return Vec::new() };
    let storage = config.execution.storage(&named);
    let mut copies = Vec::new();
    for path in storage.path().into_iter().chain([Path::new(&*named)]).filter(|_| !is_on_its_host) {
        let parts: Vec<_> = path.iter().filter(|part| *part != "/").collect();
        for (height, base) in config.folder().ancestors().take(4).filter(|base| *base != Path::new("/")).enumerate() {
            // Above the file's own folder, a name alone proves too little.
            let lengths = (1 + height.min(1)..=parts.len())
                .map(|length| (length, base.iter().chain(parts[parts.len() - length..].iter().copied()).collect()));
            copies.extend(lengths);
        }
        copies.extend(path.file_name().map(|name| (0, config.folder().join("pki").join(name))));
    }
    copies.sort_by_key(|(length, _): &(usize, PathBuf)| std::cmp::Reverse(*length));
    copies.into_iter().map(|(_, path)| path).chain(storage.on_disk(host)).collect()
}

fn layout(config: &MemberConfig, options: ReadOptions, is_on_its_host: bool, context: &Context) -> Option<OwnLayout> {
    // A new certificate or release would need a mount or an image that lies in a script or on an engine's command line.
    if config.execution.starter != Starter::Itself {
        return None;
    }
    let reader = Rc::new(Memory { below: Some(context.host.clone()), keeps_reads: true, ..Memory::default() });
    let _ = read_all(std::slice::from_ref(&config.path), options, &Context { host: reader.clone(), ..context.clone() });
    let mut read: Vec<_> =
        reader.files.take().into_iter().filter(|(path, _)| !path.ends_with("etc/hostname")).collect();
    read.sort_by_key(|(path, _)| *path != config.path);
    let texts = read
        .into_iter()
        .map(|(path, (bytes, _))| Some((path, static_pod::without_restart_mark(&String::from_utf8(bytes).ok()?))));
    let texts: Vec<_> = texts.collect::<Option<_>>()?;
    let place = |path: &PathBuf| if is_on_its_host { Some(path.clone()) } else { place_on_host(path, config, &texts) };
    let paths: Vec<_> = texts.iter().map(|(path, _)| place(path)).collect::<Option<_>>()?;
    let texts = paths.iter().cloned().zip(texts.iter().map(|(_, text)| text.clone())).collect();
    let settings = SettingsFiles {
        paths,
        shell: options.shell,
        host_name: is_on_its_host.then(|| context.host.name()),
        release: options.release,
        texts,
    };
    settings.read().filter(|again| values(again) == values(config))?;
    let unit =
        settings.paths.iter().filter_map(|path| path.file_name()?.to_str()).find(|name| name.ends_with(".service"));
    let service = match config.form {
        Form::Pod => Service::StaticPod(settings.paths.first()?.clone()),
        Form::Compose | Form::Script | Form::Flags | Form::Provisioning => return None,
        _ => Service::Unit(unit.unwrap_or("etcd.service").to_owned()),
    };
    let mut layout = OwnLayout::new(service, config.execution.user.as_ref().map(|user| user.value.clone()), settings);
    for side in Side::BOTH {
        for flag in [side.flags().certificate, side.flags().key, side.flags().ca] {
            if let Some(Storage::Host(path)) =
                config.effective.text(flag).filter(|path| !path.is_empty()).map(|path| config.execution.storage(&path))
            {
                layout.tls_paths.insert(flag.to_owned(), path);
            }
        }
    }
    Some(layout)
}

/// Where a copy came from: by its own path, by the file that names it, or by where such a file usually is. `--ssh`
/// sees whether that is so before it writes there.
fn place_on_host(copy: &Path, config: &MemberConfig, files: &[(PathBuf, String)]) -> Option<PathBuf> {
    let (parts, name) = (Vec::from_iter(copy.iter()), copy.file_name()?.to_str()?);
    let top = parts
        .iter()
        .position(|part| ["etc", "lib", "usr"].iter().any(|top| part == top))
        .filter(|top| top + 1 < parts.len());
    if let Some(top) = top {
        return Some(Path::new("/").iter().chain(parts[top..].iter().copied()).collect());
    }
    let words = files
        .iter()
        .filter(|(path, _)| path != copy)
        .flat_map(|(_, text)| text.split([' ', '\n', '\r', '=', '"', '\'']));
    let named = words
        .map(|word| word.trim_start_matches('-'))
        .find(|word| word.starts_with('/') && Path::new(word).ends_with(name) && !word.contains("bin/"));
    let folder = copy.parent().and_then(Path::file_name).and_then(|folder| folder.to_str());
    Some(match (named, name) {
        (Some(path), _) => path.into(),
        _ if config.form == Form::Pod => "/etc/kubernetes/manifests/etcd.yaml".into(),
        _ if name.ends_with(".service") => Path::new("/etc/systemd/system").join(name),
        _ if folder.is_some_and(|folder| folder.ends_with(".service.d")) => {
            Path::new("/etc/systemd/system").join(folder?).join(name)
        }
        (None, "etcd") => "/etc/default/etcd".into(),
        (None, _) if files.iter().any(|(_, text)| text.contains("/etc/ssl/etcd/ssl/")) => "/etc/etcd.env".into(),
        (None, _) => Path::new("/etc/etcd").join(name),
    })
}
