//! Whether the programs that call a node's API server run, and with which kubeconfig.

use std::path::{Path, PathBuf};

use host::{Host, HostError};
use kubeadm_config::certs::{API_SERVER, KUBELET};
use kubeadm_config::pod::MANIFEST_PATH;

use super::node_certificates::NodeCertificate;
use super::pod_log::{self, FatalLine};

pub enum ComponentState {
    Runs,
    /// It read its kubeconfig at its start, and the file has changed since.
    RunsWithOldKubeconfig,
    Ended(Option<FatalLine>),
}

impl ComponentState {
    /// Returns None if the node has no manifest for the component, or hides its processes from us.
    pub fn observe(
        component: &str,
        held: &NodeCertificate,
        host: &dyn Host,
    ) -> Result<Option<Self>, HostError> {
        if component != KUBELET && !host.exists(&manifest_of(component))? {
            return Ok(None);
        }
        let processes = host.processes(component)?;
        if processes.is_empty() {
            // A kubelet may run under any name, as in a container of its own.
            if component == KUBELET || host.processes(API_SERVER)?.is_empty() {
                return Ok(None);
            }
            return Ok(Some(Self::Ended(pod_log::last_words(host, component)?)));
        }

        let changed = modified(&held.certificate.path, host)?.filter(|_| !held.renews_itself());
        let is_outdated = changed.is_some_and(|changed| {
            processes
                .iter()
                .any(|process| process.started_before(changed))
        });
        Ok(Some(if is_outdated {
            Self::RunsWithOldKubeconfig
        } else {
            Self::Runs
        }))
    }
}

fn modified(file: &Path, host: &dyn Host) -> Result<Option<i64>, HostError> {
    let beside = host.list(&file.with_file_name(""))?.unwrap_or_default();
    let entry = beside.iter().find(|entry| file.ends_with(&entry.name));
    Ok(entry.map(|entry| entry.modified))
}

pub fn manifest_of(component: &str) -> PathBuf {
    Path::new(MANIFEST_PATH).with_file_name(format!("{component}.yaml"))
}
