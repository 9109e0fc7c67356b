//! A real kube-apiserver, started as the Pod of kubeadm's own manifest.

use serde_json::{Value, json};

use super::static_pod::StaticPod;
use super::{Lab, Process, Run, free_port, tool, wait_until};

const ADMIN_TOKEN: &str = "test-admin";

pub type Environment = [(String, String)];

pub struct ApiServer {
    pub port: u16,
    /// This is the absolute path of a kubeconfig with every right.
    pub kubeconfig: String,
    pub release: String,
    ca_file: String,
    pub(super) process: Process,
}

impl ApiServer {
    /// Returns the static Pod manifest that kubeadm writes for a config.
    pub fn manifest(lab: &Lab, release: &str, config: &str) -> String {
        Self::manifest_in(lab, release, config, &[]).unwrap_or_else(|refusal| panic!("{refusal}"))
    }

    /// Does the same with variables in kubeadm's environment. An error holds what kubeadm said.
    pub fn manifest_in(
        lab: &Lab,
        release: &str,
        config: &str,
        environment: &Environment,
    ) -> Result<String, String> {
        let directory = tempfile::Builder::new()
            .prefix("dry-run-")
            .tempdir_in(lab.path(""))
            .unwrap();
        let arguments = format!("init phase control-plane apiserver --dry-run --config {config}");
        let mut kubeadm = lab.command(
            tool(&format!("kubernetes-{release}"), "kubeadm"),
            &arguments,
        );
        let run = Run::of(
            kubeadm
                .envs(environment.to_vec())
                .env("KUBEADM_INIT_DRYRUN_DIR", directory.path()),
        );
        if run.status != Some(0) {
            return Err(run.stderr);
        }
        let files = lab.files(directory.path().to_str().unwrap());
        let (_, (_, manifest)) = files
            .into_iter()
            .find(|(name, _)| name.ends_with("kube-apiserver.yaml"))
            .unwrap();
        Ok(String::from_utf8(manifest).unwrap())
    }

    /// Returns once it is ready. The config needs `127.0.0.1` among its `certSANs`.
    pub fn start(lab: &Lab, release: &str, config: &str) -> Self {
        Self::spawn(
            lab,
            release,
            &Self::manifest(lab, release, config),
            free_port(),
        )
        .ready(lab)
    }

    /// Starts it from a manifest, and does not wait.
    pub fn spawn(lab: &Lab, release: &str, manifest: &str, port: u16) -> Self {
        Self::of_pod(lab, release, &StaticPod::parse(manifest), port)
            .unwrap_or_else(|refusal| panic!("{refusal}"))
    }

    /// Fails with the reason for which a kubelet would not start the Pod.
    pub fn of_pod(lab: &Lab, release: &str, pod: &StaticPod, port: u16) -> Result<Self, String> {
        let ca = pod
            .values("client-ca-file")
            .last()
            .map(|path| std::fs::read(path).unwrap());
        let ca_file = lab.write(
            &format!("api-ca-{port}.crt"),
            ca.expect("the Pod names no client CA"),
        );
        let root = format!("pod-{port}");
        lab.write(
            &format!("{root}/tokens.csv"),
            format!("{ADMIN_TOKEN},admin,1,system:masters\n"),
        );
        let on_loopback = format!(
            "--bind-address=127.0.0.1 --secure-port={port} --endpoint-reconciler-type=none \
             --token-auth-file=/tokens.csv"
        );
        let mut command = pod.container(
            lab,
            &root,
            &tool(&format!("kubernetes-{release}"), "kube-apiserver"),
        )?;
        command.args(on_loopback.split(' '));
        let process = Process::spawn(&mut command, lab.path(format!("apiserver-{port}.log")));
        let mut server = Self {
            port,
            kubeconfig: String::new(),
            release: release.to_owned(),
            ca_file,
            process,
        };
        server.kubeconfig =
            server.write_kubeconfig(lab, &format!("admin-{port}.conf"), ADMIN_TOKEN);
        Ok(server)
    }

    pub fn write_kubeconfig(&self, lab: &Lab, name: &str, token: &str) -> String {
        use base64::Engine;
        let ca =
            base64::engine::general_purpose::STANDARD.encode(std::fs::read(&self.ca_file).unwrap());
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": format!("https://{}", self.address()), "certificate-authority-data": ca}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "users": [{"name": "lab", "user": {"token": token}}],
        });
        lab.write(name, kubeconfig.to_string())
    }

    pub fn has_exited(&mut self) -> bool {
        self.process.has_exited()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    #[track_caller]
    pub fn ready(mut self, lab: &Lab) -> Self {
        assert!(self.comes_up(lab), "the API server ended");
        self
    }

    /// Waits until it is ready or has given up, which it does after about 20 seconds without etcd.
    pub fn comes_up(&mut self, lab: &Lab) -> bool {
        wait_until("the API server is ready or has ended", || {
            let is_up = |path| self.request(lab, "GET", path, &Value::Null).0 == 200;
            let ready = is_up("/readyz") && is_up("/api/v1/namespaces/kube-public");
            std::thread::sleep(std::time::Duration::from_millis(if ready {
                0
            } else {
                300
            }));
            ready || self.process.has_exited()
        });
        !self.process.has_exited()
    }

    /// Returns the HTTP status, which is zero if there was no answer, and the body.
    pub fn request(&self, lab: &Lab, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let (status, text) = self.request_text(lab, method, path, body);
        (status, serde_json::from_str(&text).unwrap_or_default())
    }

    pub fn request_text(&self, lab: &Lab, method: &str, path: &str, body: &Value) -> (u16, String) {
        let kind = if method == "PATCH" {
            "merge-patch+json"
        } else {
            "json"
        };
        let mut curl = lab.command("curl", &format!(
            "-s -m 20 -X {method} --cacert {} -H 'Authorization: Bearer {ADMIN_TOKEN}' -H 'Content-Type: application/{kind}' \
             -w '\\n%{{http_code}}' https://{}{path}",
            self.ca_file,
            self.address(),
        ));
        if !body.is_null() {
            curl.arg("--data-binary").arg(body.to_string());
        }
        let output = Run::of(&mut curl).stdout;
        let (body, status) = output.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), body.to_owned())
    }

    /// Makes a request that must succeed.
    #[track_caller]
    pub fn call(&self, lab: &Lab, method: &str, path: &str, body: &Value) -> Value {
        let (status, answer) = self.request(lab, method, path, body);
        assert!(
            (200..300).contains(&status),
            "{method} {path}: {status} {answer}"
        );
        answer
    }

    /// Creates a ConfigMap of this name in `kube-public`, and reads it back.
    pub fn stores(&self, lab: &Lab, name: &str) -> bool {
        let path = "/api/v1/namespaces/kube-public/configmaps";
        self.request(lab, "POST", path, &json!({"metadata": {"name": name}}))
            .0
            == 201
            && self.holds(lab, name)
    }

    pub fn holds(&self, lab: &Lab, name: &str) -> bool {
        self.request(
            lab,
            "GET",
            &format!("/api/v1/namespaces/kube-public/configmaps/{name}"),
            &Value::Null,
        )
        .0 == 200
    }
}
