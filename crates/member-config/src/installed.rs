//! The systemd units and static Pods that start etcd on a host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use host::{Context, Host};

use super::documents::identity;
use super::unit_tree::UNIT_FOLDERS;
use super::{Form, ReadOptions, Starter, read_all};

const STATIC_PODS: &str = "/etc/kubernetes/manifests";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// These count even if they cannot be read, so that the reason is reported.
const USUAL_NAMES: [&str; 3] = ["etcd.service", "etcd-member.service", "etcd.yaml"];

pub struct Installed {
    pub files: Vec<PathBuf>,
    /// Units that are not enabled, where something else does start etcd. Installing a package for etcdctl leaves one.
    pub unused: Vec<PathBuf>,
    pub static_pod_folder: PathBuf,
}

impl Installed {
    pub fn find(context: &Context) -> Self {
        let host = &*context.host;
        let starts_etcd = |path: &PathBuf| {
            let members = || read_all(std::slice::from_ref(path), ReadOptions::default(), context).0;
            USUAL_NAMES.contains(&name_of(path).as_str())
                || members().iter().any(|member| {
                    // A backup job may read etcd's environment file too.
                    matches!(member.form, Form::Unit | Form::Pod) && member.execution.starter != Starter::Unknown
                })
        };
        let folder = static_pod_folder(host);
        // The kubelet runs every file but the hidden ones, a forgotten backup too.
        let pods = entries(host, &folder).into_iter().filter(|(name, _)| !name.starts_with('.'));
        let pods = pods.map(|(_, path)| path).filter(|path| host.is_file(path)).filter(starts_etcd);
        let (enabled, disabled): (Vec<_>, Vec<_>) =
            units(host).into_iter().filter(starts_etcd).partition(|unit| is_enabled(&name_of(unit), host));
        let started: Vec<_> = enabled.into_iter().chain(pods).collect();
        let (files, unused) = if started.is_empty() { (disabled, Vec::new()) } else { (started, disabled) };
        Self { files, unused, static_pod_folder: host.resolve(&folder) }
    }
}

fn name_of(path: &Path) -> String {
    path.file_name().map_or(String::new(), |name| name.to_string_lossy().into_owned())
}

/// By name. Each is resolved, since under `--rootfs` a link must not lead out to this machine's own files.
fn entries(host: &dyn Host, folder: &Path) -> BTreeMap<String, PathBuf> {
    let names = host.list(&host.resolve(folder)).into_iter().map(|path| name_of(&path));
    names.map(|name| (name.clone(), host.resolve(&folder.join(name)))).collect()
}

/// Those with etcd in their name, less the overridden, the masked and the aliases.
pub(super) fn units(host: &dyn Host) -> Vec<PathBuf> {
    let mut units: BTreeMap<_, _> =
        UNIT_FOLDERS.iter().rev().flat_map(|folder| entries(host, Path::new(folder))).collect();
    units.retain(|name, _| name.contains("etcd") && name.ends_with(".service"));
    let is_alias = |name: &String, path: &Path| {
        let real = name_of(&identity(path, host));
        real != *name && units.contains_key(&real)
    };
    units.iter().filter(|(name, path)| host.is_file(path) && !is_alias(name, path)).map(|(_, it)| it.clone()).collect()
}

/// A template is enabled through any of its instances.
fn is_enabled(unit: &str, host: &dyn Host) -> bool {
    let template = unit.strip_suffix(".service").filter(|stem| stem.ends_with('@'));
    let folders = UNIT_FOLDERS.iter().flat_map(|folder| host.list(&host.resolve(Path::new(folder))));
    let lists = folders.filter(|path| path.extension().is_some_and(|end| end == "wants" || end == "requires"));
    let mut wanted = lists.flat_map(|list| host.list(&list)).map(|link| name_of(&link));
    wanted.any(|name| name == unit || template.is_some_and(|stem| name.starts_with(stem)))
}

fn static_pod_folder(host: &dyn Host) -> PathBuf {
    let stated = || {
        let source = host.text_if_present(&host.resolve(Path::new(KUBELET_CONFIG))).ok()??;
        let config = yaml::parse(&source).ok()?;
        config.documents.first()?.get("staticPodPath")?.text().filter(|path| path.starts_with('/')).map(PathBuf::from)
    };
    stated().unwrap_or_else(|| STATIC_PODS.into())
}
