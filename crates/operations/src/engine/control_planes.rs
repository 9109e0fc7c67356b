//! The control-plane nodes that a folder lists, reached over SSH.

use std::path::Path;
use std::rc::Rc;

use jiff::Timestamp;

use etcd_client::{Credentials, Prober};
use host::files::{Backup, FileMode};
use host::{Context, Host, Ssh, SshHosts};
use kubeadm_config::kubeadm::{self, rewrite};
use kubeadm_config::pod::{ApiServerPod, MANIFEST_PATH};
use kubernetes_client::{Api, StoredConfig};
use net::{Endpoint, Executor, Scheme};
use observe::kubernetes;
use report::codes::change;
use report::{Action, Finding, Policy, Verb};

use super::{ApiServer, ClientSettings};
use crate::runtime::static_pod;
use crate::site::{FileSet, batch_of};

/// The new text for the present one. None leaves it alone.
pub type ConfigEdit<'a> = dyn Fn(&str) -> Result<Option<String>, Finding> + 'a;

pub trait ControlPlanes {
    /// Otherwise they are only looked at.
    fn may_change(&self) -> bool;

    /// See [`ApiServer::read`].
    fn look(&self, hosts: &[String], certificates_dir: &Path) -> Vec<Result<ApiServer, Finding>>;

    fn host(&self, name: &str) -> Result<Rc<dyn Host>, Finding>;

    /// Writes the files, and has the kubelet restart the API server if there is one.
    fn install(&self, node: &ApiServer, files: &FileSet) -> Result<(), Finding>;

    /// Through the `admin.conf` of this host. Returns the ConfigMap's text as it was.
    fn edit_config(&self, host: &str, edit: &ConfigEdit) -> Result<String, Finding>;

    /// None if there was no `kubeadm-certs` Secret.
    fn delete_secret(&self, host: &str) -> Result<Option<Action>, Finding>;

    /// Gives the ConfigMap these settings. Also says whether there is a `kubeadm-certs` Secret.
    fn store(&self, node: &ApiServer, settings: Option<&ClientSettings>) -> Result<(Option<Action>, bool), Finding>;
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
            let runs = runs_as_written(&ssh, &node).map_err(|why| ssh.failure("look at the API server", &why))?;
            node.is_current = runs != Some(false);
            let probe = node.pod.as_ref().filter(|_| runs.is_some()).and_then(|pod| readiness_probe(pod, &ssh));
            Ok((node, probe))
        });
        let ask = |(node, probe): (ApiServer, Option<(Endpoint, Credentials)>)| ApiServer {
            is_ready: probe.is_some_and(|(url, credentials)| self.is_ready(&url, &credentials)),
            ..node
        };
        read.into_iter().map(|read| read.map(ask)).collect()
    }

    fn host(&self, name: &str) -> Result<Rc<dyn Host>, Finding> {
        Ok(Rc::new(self.hosts.reach(name, name)?))
    }

    fn install(&self, node: &ApiServer, files: &FileSet) -> Result<(), Finding> {
        let (host, now, manifest, mut files) =
            (self.host(&node.host)?, Timestamp::now(), Path::new(MANIFEST_PATH), files.clone());
        let text = files.remove(manifest).or_else(|| node.files.get(manifest).cloned());
        let marked = text.map(|text| {
            static_pod::with_restart_mark(&text, now).ok_or_else(|| {
                let message = format!("{MANIFEST_PATH} on {} has no block of metadata to note a restart in", node.host);
                change::HOST_UNFIT.finding(message, "write it as kubeadm does")
            })
        });
        // The manifest comes last, since the kubelet acts on it at once.
        let rounds = [
            (files, Backup::Beside),
            (
                FileSet::from_iter(marked.transpose()?.map(|text| (manifest.into(), text))),
                Backup::In(rewrite::backup_folder(manifest)),
            ),
        ];
        for (files, backup) in rounds {
            let mut batch = batch_of(files);
            for entry in batch.0.iter_mut().filter(|entry| host.exists(&entry.path)) {
                (entry.mode, entry.backup) = (FileMode::Kept, backup.clone());
            }
            host.write(&host.compare(&batch, now)?, &manifest.with_file_name(""))?;
        }
        Ok(())
    }

    fn edit_config(&self, host: &str, edit: &ConfigEdit) -> Result<String, Finding> {
        self.executor.wait(async {
            let api = self.api(host).await?;
            let stored = api.stored_config().await?;
            if let Some(text) = edit(stored.source.text())?.filter(|text| text != stored.source.text()) {
                api.replace_config(&stored, &text).await?;
            }
            Ok(stored.source.text().to_owned())
        })
    }

    fn delete_secret(&self, host: &str) -> Result<Option<Action>, Finding> {
        self.executor.wait(async { self.api(host).await?.delete_secret().await })
    }

    fn store(&self, node: &ApiServer, settings: Option<&ClientSettings>) -> Result<(Option<Action>, bool), Finding> {
        self.executor.wait(async {
            let api = self.api(&node.host).await?;
            let stored = api.stored_config().await?;
            let cluster = kubeadm::read_cluster(&stored.source, &Policy::default()).1?;
            let wanted =
                settings.zip(cluster.external()).map(|(settings, present)| node.section_for(present, settings));
            let new = wanted.map(|wanted| cluster.with_etcd(&wanted)).transpose()?.flatten();
            if let Some(text) = &new {
                api.replace_config(&stored, text).await?;
            }
            Ok((new.map(|_| Verb::Replaced.of(StoredConfig::NAME)), api.stored_secret().await?.is_some()))
        })
    }
}

impl SshControlPlanes<'_> {
    async fn api(&self, host: &str) -> Result<Api, Finding> {
        kubernetes::connect(None, &Context { host: self.host(host)?, ..self.context.clone() }).await
    }

    /// As the kubelet's own probe asks: at this node's address, and with no credential.
    fn is_ready(&self, url: &Endpoint, credentials: &Credentials) -> bool {
        let prober = Prober {
            credentials,
            prefix: "",
            timeout: self.context.timeout,
            now: Timestamp::now(),
            reads_metrics: false,
        };
        self.executor.wait(prober.get(url, "/readyz")).1.is_ok_and(|page| page.body == "ok")
    }
}

fn readiness_probe(pod: &ApiServerPod, host: &dyn Host) -> Option<(Endpoint, Credentials)> {
    let port = pod.flag("secure-port").map_or(Some(6443), |port| port.value.parse().ok())?;
    let url = Endpoint::new(Scheme::Https, pod.flag("advertise-address")?.value.parse().ok()?, port);
    let ca = pod.host_path(Some(host), Path::new(&pod.flag("client-ca-file")?.value)).ok()?;
    Some((
        url,
        Credentials { roots: Some(pki::load_certificates(&host.read(&ca).ok()?).ok()?), ..Credentials::default() },
    ))
}

/// None if no API server runs.
fn runs_as_written(ssh: &Ssh, node: &ApiServer) -> Result<Option<bool>, String> {
    // The kernel gives the time of its boot in whole seconds.
    const ROUNDING: i64 = 1;
    let written = ssh.latest_change(node.files.keys())?;
    let has_endpoints = |word: &String| {
        let listed = word
            .strip_prefix("--etcd-servers=")
            .map(|list| Vec::from_iter(list.split(',').flat_map(kubeadm::parse_endpoint)));
        listed.is_some_and(|listed| listed == node.settings.endpoints)
    };
    let running = ssh.processes("kube-apiserver")?;
    Ok(running.iter().map(|(_, started, words)| started + ROUNDING >= written && words.iter().any(has_endpoints)).min())
}
