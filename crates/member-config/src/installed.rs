//! The systemd units and static Pods that start etcd on a host.

use std::path::{Path, PathBuf};

use host::{Context, Host};
use report::Finding;

use super::{Form, ReadOptions, Starter, read_all};
use crate::unit_search::{entries, is_enabled, name_of, units};

const STATIC_PODS: &str = "/etc/kubernetes/manifests";
const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
/// These count even if they cannot be read, so that the reason is reported.
const USUAL_NAMES: [&str; 3] = ["etcd.service", "etcd-member.service", "etcd.yaml"];

pub struct Installed {
    pub files: Vec<PathBuf>,
    /// These are units that are not enabled, where something else does start etcd. Installing a
    /// package for etcdctl leaves one.
    pub unused: Vec<PathBuf>,
    pub static_pod_directory: PathBuf,
}

impl Installed {
    pub fn find(context: &Context) -> Result<Self, Finding> {
        let host = &*context.host;
        let starts_etcd = |path: &PathBuf| {
            let members =
                || read_all(std::slice::from_ref(path), ReadOptions::default(), context).members;
            USUAL_NAMES.contains(&name_of(path).as_str())
                || members().iter().any(|member| {
                    // A backup job may read etcd's environment file too.
                    matches!(member.form, Form::Unit | Form::Pod)
                        && member.execution.starter != Starter::Unknown
                })
        };
        let directory = static_pod_directory(host)?;
        let mut started = Vec::new();
        let mut disabled = Vec::new();
        for unit in units(host)?.into_iter().filter(starts_etcd) {
            if is_enabled(&name_of(&unit), host)? {
                started.push(unit)
            } else {
                disabled.push(unit)
            }
        }
        // The kubelet runs every file but the hidden ones, a forgotten backup too.
        for (name, path) in entries(host, &directory)? {
            if !name.starts_with('.') && host.is_file(&path)? && starts_etcd(&path) {
                started.push(path);
            }
        }
        let static_pod_directory = host.resolve(&directory);
        Ok(if started.is_empty() {
            Self {
                files: disabled,
                unused: Vec::new(),
                static_pod_directory,
            }
        } else {
            Self {
                files: started,
                unused: disabled,
                static_pod_directory,
            }
        })
    }
}

fn static_pod_directory(host: &dyn Host) -> Result<PathBuf, Finding> {
    let source = host.text_if_present(&host.resolve(Path::new(KUBELET_CONFIG)))?;
    // A kubelet whose config is not valid YAML does not run, so its Pods are looked for in the
    // usual place.
    let stated = || {
        let config = yaml::parse(&source?).ok()?;
        config
            .documents
            .first()?
            .get("staticPodPath")?
            .text()
            .filter(|path| path.starts_with('/'))
            .map(PathBuf::from)
    };
    Ok(stated().unwrap_or_else(|| STATIC_PODS.into()))
}
