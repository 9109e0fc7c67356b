//! A first control-plane node as `kubeadm init` leaves it, as far as that can be had without a
//! kubelet.

use serde_json::{Value, json};

use super::{ApiServer, EtcdSpec, Process, Run, Site, free_port, tool};

pub const KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
pub const TOKEN: &str = "abcdef.0123456789abcdef";
pub const SYSTEM: &str = "/api/v1/namespaces/kube-system";
pub const SECRET: &str = "/api/v1/namespaces/kube-system/secrets/kubeadm-certs";
pub const RBAC: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system";

#[derive(Clone, Copy, PartialEq)]
pub enum EtcdMode {
    Tls,
    Plain,
    Local,
}

pub struct ControlPlane {
    controller: Option<Process>,
    pub api: ApiServer,
    pub site: Site,
}

impl std::ops::Deref for ControlPlane {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl ControlPlane {
    pub fn start(release: &str) -> Self {
        Self::start_with(release, |_| ())
    }

    pub fn start_with(release: &str, configure: impl FnOnce(&Site)) -> Self {
        let site = Site::with_etcd(1);
        let port = free_port();
        configure(&site);
        site.set("controlPlaneEndpoint", &format!("127.0.0.1:{port}"));
        site.edit(
            Site::CONFIG,
            "nodeRegistration:",
            &format!("bootstrapTokens: [{{token: {TOKEN}}}]\nnodeRegistration:"),
        );
        site.for_release(release);
        site.on_config("prepare").succeeds();
        let api = ApiServer::spawn(
            &site,
            release,
            &ApiServer::manifest(&site, release, Site::CONFIG),
            port,
        )
        .ready(&site);
        let mut plane = Self {
            controller: None,
            api,
            site,
        };
        plane.write("admin.conf", std::fs::read(&plane.api.kubeconfig).unwrap());
        plane.phase("bootstrap-token --config kubeadm.yaml");
        plane.publish_config();
        // A join also reads these. kubeadm's own phase for them waits for a Node.
        let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n";
        let proxy = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\n";
        for (name, data) in [
            ("kubelet-config", json!({"kubelet": kubelet})),
            ("kube-proxy", json!({"config.conf": proxy})),
        ] {
            plane.call(
                "POST",
                &format!("{SYSTEM}/configmaps"),
                json!({"metadata": {"name": name}, "data": data}),
            );
        }
        let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "resourceNames": ["kubelet-config", "kube-proxy"], "verbs": ["get"]});
        plane.call(
            "POST",
            &format!("{RBAC}/roles"),
            json!({"metadata": {"name": "components"}, "rules": [rule]}),
        );
        plane.call(
            "POST",
            &format!("{RBAC}/rolebindings"),
            json!({
                "metadata": {"name": "components"},
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "components"},
                "subjects": [{"kind": "Group", "name": "system:bootstrappers:kubeadm:default-node-token"}],
            }),
        );
        plane.write("join.yaml", plane.join_config());
        plane.start_controller();
        plane
    }

    pub fn start_controller(&mut self) {
        let flags = "--kubeconfig admin.conf \
                     --controllers=bootstrapsigner,tokencleaner,garbagecollector \
                     --leader-elect=false --secure-port=0";
        let mut command = self.command(
            tool(
                &format!("kubernetes-{}", self.api.release),
                "kube-controller-manager",
            ),
            flags,
        );
        self.controller = Some(Process::spawn(&mut command, self.path("controller.log")));
        super::wait_until("cluster-info is signed", || {
            self.call(
                "GET",
                "/api/v1/namespaces/kube-public/configmaps/cluster-info",
                Value::Null,
            )["data"]["jws-kubeconfig-abcdef"]
                .is_string()
        });
    }

    pub fn stop_controller(&mut self) {
        self.controller = None;
    }

    /// Changes what the config and the ConfigMap say. The API server keeps the etcd that it has.
    pub fn switch_to(&mut self, mode: EtcdMode) {
        match mode {
            EtcdMode::Tls => return,
            EtcdMode::Plain => {
                let etcd = EtcdSpec::plain(1).start(&self.site);
                self.endpoints(&etcd.clients);
                self.without_files();
                self.site.etcds.push(etcd);
            }
            EtcdMode::Local => self.local_etcd(),
        }
        self.on_config("prepare").succeeds();
        self.publish_config();
    }

    /// Joiners take their paths from the ConfigMap, so it names the directory `second`, which keeps
    /// their files apart.
    pub fn publish_config(&self) {
        self.write(
            "second.yaml",
            self.read(Site::CONFIG)
                .replace(&self.at(""), &self.at("second")),
        );
        self.phase("upload-config kubeadm --config second.yaml");
    }

    /// Runs a phase of real `kubeadm init`, which must succeed.
    pub fn phase(&self, arguments: &str) -> Run {
        self.kubeadm(
            &self.api.release,
            &format!("init phase {arguments} --kubeconfig admin.conf"),
        )
        .succeeds()
    }

    /// Runs a phase of real `kubeadm join --control-plane`.
    pub fn join_phase(&self, phase: &str) -> Run {
        self.kubeadm(
            &self.api.release,
            &format!("join phase control-plane-prepare {phase} --config join.yaml"),
        )
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.api.call(self, method, path, &body)
    }

    pub fn upload(&self, flags: &str) -> Run {
        self.on_config(&format!("upload-certs --kubeconfig admin.conf {flags}"))
    }

    pub fn upload_with_key(&self) -> Run {
        self.upload(&format!("--certificate-key {KEY}"))
    }

    pub fn download(&self, flags: &str) -> Run {
        self.json(&format!("download-certs --config join.yaml {flags}"))
    }

    pub fn pin(&self) -> String {
        self.pin_of("pki/ca.crt")
    }

    pub fn pin_of(&self, file: &str) -> String {
        let digest = self.sh(&format!(
            "openssl x509 -pubkey -noout -in {file} | openssl pkey -pubin -outform der | sha256sum"
        ));
        format!("sha256:{}", &digest[..64])
    }

    fn join_config(&self) -> String {
        let api_version = self.read(Site::CONFIG).lines().next().unwrap().to_owned();
        format!(
            "{api_version}
kind: JoinConfiguration
nodeRegistration: {{name: node-2, criSocket: 'unix:///no-such.sock'}}
discovery:
  bootstrapToken:
    apiServerEndpoint: {}
    token: {TOKEN}
    caCertHashes: ['{}']
controlPlane:
  certificateKey: '{KEY}'
  localAPIEndpoint: {{advertiseAddress: 203.0.113.11}}
",
            self.api.address(),
            self.pin(),
        )
    }
}
