//! The control-plane nodes that a directory lists, reached over SSH.

use std::path::Path;
use std::rc::Rc;

use host::files::{Backup, FileMode};
use host::{Context, Host, HostError, Process, Ssh, SshHosts};
use jiff::Timestamp;
use kubeadm_config::kubeadm::{self, External, rewrite};
use kubeadm_config::pod::{ApiServerPod, MANIFEST_PATH};
use kubernetes_client::Api;
use net::Executor;
use observe::api_server_access::ApiServerAccess;
use observe::kubernetes;
use report::{Action, Finding};

use super::ApiServer;
use crate::cluster_dir::{FileSet, batch_of};
use crate::pod_checks::{NewManifest, Trial};
use crate::runtime::{RuntimeError, restart_mark};

/// Returns the ConfigMap's new text for its present one, or None to leave it alone.
pub type ConfigEdit<'a> = dyn Fn(&str) -> Result<Option<String>, Finding> + 'a;

pub trait ControlPlanes {
    /// Returns false if the control planes are only to be looked at.
    fn may_change(&self) -> bool;

    /// See [`ApiServer::read`].
    fn look(&self, hosts: &[String], certificates_dir: &Path) -> Vec<Result<ApiServer, Finding>>;

    fn host(&self, name: &str) -> Result<Rc<dyn Host>, Finding>;

    /// Writes the files, and has the kubelet restart the API server if there is one.
    fn install(&self, node: &ApiServer, files: &FileSet) -> Result<(), Finding>;

    /// Uses the `admin.conf` of this host. Returns the ConfigMap's text as it was.
    fn edit_config(&self, host: &str, edit: &ConfigEdit) -> Result<String, Finding>;

    /// Returns None if there was no `kubeadm-certs` Secret.
    fn delete_secret(&self, host: &str) -> Result<Option<Action>, Finding>;

    /// Tells whether there is a `kubeadm-certs` Secret.
    fn has_secret(&self, host: &str) -> Result<bool, Finding>;

    /// Calls etcd as the node's API server would with these files, at the
    /// endpoints of `etcd`.
    fn try_out(
        &self,
        node: &ApiServer,
        files: &FileSet,
        etcd: &External,
    ) -> Result<Option<Trial>, Finding>;
}

pub struct SshControlPlanes<'a> {
    pub hosts: &'a SshHosts,
    pub may_change: bool,
    pub executor: &'a Executor,
    pub context: &'a Context,
}

impl ControlPlanes for SshControlPlanes<'_> {
    fn may_change(&self) -> bool {
        self.may_change
    }

    fn look(&self, names: &[String], certificates_dir: &Path) -> Vec<Result<ApiServer, Finding>> {
        let hosts = self.hosts;
        let read = SshHosts::each(names, |name| {
            let ssh = hosts.reach(name, name)?;
            let mut node = ApiServer::read(name, &ssh, certificates_dir)?;
            let process = process_state(&ssh, &node)?;
            node.is_current = process != ProcessState::Outdated;
            let access = match &node.pod {
                Some(pod) if process != ProcessState::Absent => {
                    Some(ApiServerAccess::of(pod, &pod.implied_config(), &ssh))
                }
                _ => None,
            };
            Ok((node, access))
        });
        let ask = |(node, access): (ApiServer, Option<ApiServerAccess>)| ApiServer {
            is_ready: access
                .is_some_and(|access| self.executor.wait(access.is_ready(self.context.timeout))),
            ..node
        };
        read.into_iter().map(|read| read.map(ask)).collect()
    }

    fn host(&self, name: &str) -> Result<Rc<dyn Host>, Finding> {
        Ok(Rc::new(self.hosts.reach(name, name)?))
    }

    fn install(&self, node: &ApiServer, files: &FileSet) -> Result<(), Finding> {
        let host = self.host(&node.host)?;
        let now = Timestamp::now();
        let manifest = Path::new(MANIFEST_PATH);
        let mut others = files.clone();
        let mut marked = FileSet::new();
        if let Some(text) = others
            .remove(manifest)
            .or_else(|| node.files.get(manifest).cloned())
        {
            let unmarkable = || RuntimeError::ManifestUnmarkable {
                host: node.host.clone(),
                manifest: manifest.to_owned(),
            };
            marked.insert(
                manifest.to_owned(),
                restart_mark::with_restart_mark(&text, now).ok_or_else(unmarkable)?,
            );
        }
        // The manifest comes last, since the kubelet acts on it at once.
        for (files, backup) in [
            (others, Backup::Beside),
            (marked, Backup::In(rewrite::backup_directory(manifest))),
        ] {
            let mut batch = batch_of(files);
            for entry in &mut batch.0 {
                if host.exists(&entry.path)? {
                    entry.mode = FileMode::Kept;
                    entry.backup = backup.clone();
                }
            }
            host.write(&host.compare(&batch, now)?, &manifest.with_file_name(""))?;
        }
        Ok(())
    }

    fn edit_config(&self, host: &str, edit: &ConfigEdit) -> Result<String, Finding> {
        self.executor.wait(async {
            let api = self.api(host).await?;
            let stored = api.stored_config().await?;
            if let Some(text) =
                edit(stored.source.text())?.filter(|text| text != stored.source.text())
            {
                api.replace_config(&stored, &text).await?;
            }
            Ok(stored.source.text().to_owned())
        })
    }

    fn delete_secret(&self, host: &str) -> Result<Option<Action>, Finding> {
        self.executor
            .wait(async { self.api(host).await?.delete_secret().await })
    }

    fn has_secret(&self, host: &str) -> Result<bool, Finding> {
        self.executor
            .wait(async { Ok(self.api(host).await?.stored_secret().await?.is_some()) })
    }

    fn try_out(
        &self,
        node: &ApiServer,
        files: &FileSet,
        etcd: &External,
    ) -> Result<Option<Trial>, Finding> {
        let Some(old) = &node.pod else {
            return Ok(None);
        };
        let text = files
            .get(Path::new(MANIFEST_PATH))
            .map_or(old.location.source().text(), String::as_str);
        let on_node = Context {
            host: self.host(&node.host)?,
            now: Timestamp::now(),
            ..self.context.clone()
        };
        let manifest = NewManifest {
            old,
            text,
            etcd,
            cluster: None,
            has_new_content: files.keys().any(|path| path != Path::new(MANIFEST_PATH)),
        };
        self.executor
            .wait(manifest.try_out(&on_node.after(&batch_of(files.clone()))))
            .map(Some)
    }
}

impl SshControlPlanes<'_> {
    async fn api(&self, host: &str) -> Result<Api, Finding> {
        kubernetes::connect(
            None,
            &Context {
                host: self.host(host)?,
                ..self.context.clone()
            },
        )
        .await
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ProcessState {
    Absent,
    /// A process runs that was started with other endpoints, or before the files were written.
    Outdated,
    Current,
}

fn process_state(ssh: &Ssh, node: &ApiServer) -> Result<ProcessState, HostError> {
    let written = ssh.latest_change(node.files.keys())?;
    let has_endpoints = |word: &String| {
        let Some(list) = word.strip_prefix("--etcd-servers=") else {
            return false;
        };
        Vec::from_iter(list.split(',').flat_map(kubeadm::parse_endpoint)) == node.settings.endpoints
    };
    let is_current = |process: &Process| {
        !process.started_before(written) && process.arguments.iter().any(has_endpoints)
    };
    // Another cluster's API server may run here as an ordinary Pod.
    let address = node.pod.as_ref().and_then(ApiServerPod::advertise_address);
    let mut processes = ssh.processes("kube-apiserver")?;
    processes.retain(|process| {
        address.is_none_or(|address| {
            process.arguments.iter().any(|word| {
                word.rsplit('=').next().and_then(|value| value.parse().ok()) == Some(address)
            })
        })
    });

    Ok(match processes.as_slice() {
        [] => ProcessState::Absent,
        running if running.iter().all(is_current) => ProcessState::Current,
        _ => ProcessState::Outdated,
    })
}
