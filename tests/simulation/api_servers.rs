//! The control planes. Their API servers are the clients, and call whatever their manifests list.

use std::path::Path;
use std::rc::Rc;

use host::clock::Clock;
use host::files::FileMode;
use host::{Host, HostError, Memory};
use kubeadm_config::kubeadm::External;
use member_config::Side;
use net::Endpoint;
use operations::cluster_dir::{ClusterDirectory, FileSet};
use operations::engine::{ApiServer, ConfigEdit, ControlPlanes};
use operations::pod_checks::Trial;
use report::{Action, Finding};

use super::world::World;

const CERTIFICATES_DIR: &str = "/etc/kubernetes/pki";

pub struct ControlPlane {
    disk: Rc<Memory>,
    /// This is what its process has read at its start.
    pub running: ApiServer,
    pub is_cut_off: bool,
}

impl ControlPlane {
    /// Returns a node that calls all the members, with the directory's client files.
    pub fn new(name: &str, cluster_dir: &ClusterDirectory) -> Self {
        let endpoints: Vec<_> = cluster_dir
            .client_endpoints()
            .iter()
            .map(ToString::to_string)
            .collect();
        Self::calling(name, &endpoints, cluster_dir)
    }

    pub fn calling(name: &str, endpoints: &[String], cluster_dir: &ClusterDirectory) -> Self {
        let files = &cluster_dir.control_plane;
        let pair = files.client.as_ref().unwrap();
        let mut manifest = format!(
            "{MANIFEST_START}    - --etcd-servers={}\n",
            endpoints.join(",")
        );

        let disk = Memory::default();
        for (flag, file) in [
            ("client-ca-file", "ca.crt"),
            ("tls-cert-file", "apiserver.crt"),
        ] {
            manifest += &format!("    - --{flag}={CERTIFICATES_DIR}/{file}\n");
        }
        let contents = [
            ("cafile", "etcd/ca.crt", pki::bundle(&files.trusted)),
            (
                "certfile",
                "apiserver-etcd-client.crt",
                pki::bundle(&pair.chain()),
            ),
            ("keyfile", "apiserver-etcd-client.key", pair.key.pem()),
        ];
        for (flag, file, content) in contents {
            manifest += &format!("    - --etcd-{flag}={CERTIFICATES_DIR}/{file}\n");
            disk.put(
                format!("{CERTIFICATES_DIR}/{file}"),
                content,
                FileMode::Private,
            );
        }
        disk.put(
            "/etc/kubernetes/manifests/kube-apiserver.yaml",
            manifest + MANIFEST_END,
            FileMode::Private,
        );

        let running = ApiServer::read(name, &disk, CERTIFICATES_DIR.as_ref()).unwrap();
        Self {
            disk: Rc::new(disk),
            running,
            is_cut_off: false,
        }
    }
}

const MANIFEST_START: &str = "\
apiVersion: v1
kind: Pod
metadata:
  name: kube-apiserver
  namespace: kube-system
spec:
  containers:
  - command:
    - kube-apiserver
";

const MANIFEST_END: &str = "    image: registry.k8s.io/kube-apiserver:v1.34.3
    name: kube-apiserver
    volumeMounts:
    - mountPath: /etc/kubernetes/pki
      name: k8s-certs
  hostNetwork: true
  volumes:
  - hostPath:
      path: /etc/kubernetes/pki
    name: k8s-certs
";

impl World {
    /// Returns the addresses of the members that would serve an API server.
    fn serving(
        &self,
        ApiServer {
            settings,
            host: own,
            ..
        }: &ApiServer,
    ) -> Vec<String> {
        let etcd = self.etcd();
        let now = self.now();
        let chain = settings
            .client
            .iter()
            .flat_map(|pair| pair.chain())
            .collect::<Vec<_>>();
        let serves = |host: &str, url| {
            let machine = etcd.machines.get(host)?;
            let data = machine.live_data()?;
            etcd.leader_of(host, now)?;
            Some(
                !data.log.member(data.member_id)?.is_learner
                    && machine.takes_call(Side::Client, url, &settings.trusted, &chain, now),
            )
        };
        let host_of = |url: &Endpoint| {
            if url.host.is_loopback() {
                own.clone()
            } else {
                url.host.to_string()
            }
        };
        let urls = settings
            .endpoints
            .iter()
            .filter(|url| serves(&host_of(url), url) == Some(true));
        urls.map(host_of).collect()
    }

    /// Each API server writes once to each cluster that it reaches. Tells whether all of them
    /// reached one.
    pub fn clients_write(&self) -> bool {
        let control_planes = self.control_planes.borrow();
        if control_planes.is_empty() {
            return false;
        }

        self.has_quorum();
        let mut all_are_served = true;
        for node in control_planes.iter() {
            let mut hosts = self.serving(&node.running);
            hosts.dedup_by_key(|host| {
                self.etcd()
                    .machine(host)
                    .data
                    .as_ref()
                    .map(|data| data.cluster_id)
            });
            all_are_served &= !hosts.is_empty();
            for host in hosts {
                self.write_through(&host);
            }
        }
        all_are_served
    }

    fn reach(&self, name: &str) -> Result<usize, Finding> {
        let found = self
            .control_planes
            .borrow()
            .iter()
            .position(|node| node.running.host == name && !node.is_cut_off);
        found.ok_or_else(|| {
            HostError::Unreachable {
                host: name.to_owned(),
                reason: "no route".to_owned(),
            }
            .into()
        })
    }
}

impl ControlPlanes for World {
    fn may_change(&self) -> bool {
        !self.control_planes.borrow().is_empty()
    }

    fn look(&self, hosts: &[String], _certificates_dir: &Path) -> Vec<Result<ApiServer, Finding>> {
        self.has_quorum();
        let look = |name: &String| {
            let node = self.control_planes.borrow()[self.reach(name)?]
                .running
                .clone();
            Ok(ApiServer {
                is_ready: !self.serving(&node).is_empty(),
                ..node
            })
        };
        hosts.iter().map(look).collect()
    }

    fn host(&self, name: &str) -> Result<Rc<dyn Host>, Finding> {
        Ok(self.control_planes.borrow()[self.reach(name)?].disk.clone())
    }

    fn install(&self, node: &ApiServer, files: &FileSet) -> Result<(), Finding> {
        self.before_effect();
        let index = self.reach(&node.host)?;
        self.deed(format!("update {}", node.host), |_| ());

        let own = &mut self.control_planes.borrow_mut()[index];
        for (path, text) in files {
            own.disk.put(path, text.clone(), FileMode::Private);
        }
        own.running = ApiServer::read(&node.host, &*own.disk, CERTIFICATES_DIR.as_ref())?;
        Ok(())
    }

    fn edit_config(&self, host: &str, edit: &ConfigEdit) -> Result<String, Finding> {
        self.before_effect();
        self.reach(host)?;
        let before = self.config_map.borrow().clone();
        self.config_map
            .replace(edit(&before)?.unwrap_or_else(|| before.clone()));
        Ok(before)
    }

    fn delete_secret(&self, host: &str) -> Result<Option<Action>, Finding> {
        self.reach(host).map(|_| None)
    }

    fn has_secret(&self, host: &str) -> Result<bool, Finding> {
        self.reach(host).map(|_| false)
    }

    /// The tests with a real API server cover the trial.
    fn try_out(
        &self,
        _node: &ApiServer,
        _files: &FileSet,
        _etcd: &External,
    ) -> Result<Option<Trial>, Finding> {
        Ok(None)
    }
}
