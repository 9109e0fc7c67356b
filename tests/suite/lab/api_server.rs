//! A real kube-apiserver, started with the flags of kubeadm's own manifest.

use serde_json::{Value, json};

use super::{Lab, Process, Run, free_port, tool, wait_until};

const ADMIN_TOKEN: &str = "test-admin";

pub struct ApiServer {
    pub port: u16,
    /// The absolute path of a kubeconfig with every right.
    pub kubeconfig: String,
    pub release: String,
    ca_file: String,
    process: Process,
}

impl ApiServer {
    /// The static Pod manifest that kubeadm writes for a config.
    pub fn manifest(lab: &Lab, release: &str, config: &str) -> String {
        let folder = format!("dry-run-{}", free_port());
        std::fs::create_dir(lab.path(&folder)).unwrap();
        let arguments = format!("init phase control-plane apiserver --dry-run --config {config}");
        let mut kubeadm = lab.command(tool(&format!("kubernetes-{release}"), "kubeadm"), &arguments);
        Run::of(kubeadm.env("KUBEADM_INIT_DRYRUN_DIR", lab.path(&folder))).succeeds();
        let (_, (_, manifest)) =
            lab.files(&folder).into_iter().find(|(name, _)| name.ends_with("kube-apiserver.yaml")).unwrap();
        String::from_utf8(manifest).unwrap()
    }

    /// Returns once it is ready. The config needs `127.0.0.1` among its `certSANs`.
    pub fn start(lab: &Lab, release: &str, config: &str) -> Self {
        Self::spawn(lab, release, &Self::manifest(lab, release, config), free_port()).ready(lab)
    }

    /// Starts it from a manifest, and does not wait.
    pub fn spawn(lab: &Lab, release: &str, manifest: &str, port: u16) -> Self {
        let flags: Vec<_> = manifest
            .lines()
            .filter_map(|line| line.trim().strip_prefix("- "))
            .map(|flag| flag.trim_matches(['"', '\'']))
            .filter(|flag| flag.starts_with("--"))
            .collect();
        let ca_file = flags.iter().find_map(|flag| flag.strip_prefix("--client-ca-file=")).unwrap();
        let ca_file = lab.write(&format!("api-ca-{port}.crt"), std::fs::read(ca_file).unwrap());
        let tokens = lab.write(&format!("tokens-{port}.csv"), format!("{ADMIN_TOKEN},admin,1,system:masters\n"));
        let on_loopback = format!(
            "--bind-address=127.0.0.1 --secure-port={port} --endpoint-reconciler-type=none --token-auth-file={tokens}"
        );
        let mut command = lab.command(tool(&format!("kubernetes-{release}"), "kube-apiserver"), "");
        command.args(flags).args(on_loopback.split(' '));
        let process = Process::spawn(&mut command, lab.path(format!("apiserver-{port}.log")));
        let mut server = Self { port, kubeconfig: String::new(), release: release.to_owned(), ca_file, process };
        server.kubeconfig = server.write_kubeconfig(lab, &format!("admin-{port}.conf"), ADMIN_TOKEN);
        server
    }

    pub fn write_kubeconfig(&self, lab: &Lab, name: &str, token: &str) -> String {
        use base64::Engine;
        let ca = base64::engine::general_purpose::STANDARD.encode(std::fs::read(&self.ca_file).unwrap());
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "lab",
            "clusters": [{"name": "lab", "cluster": {"server": format!("https://{}", self.address()), "certificate-authority-data": ca}}],
            "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "lab"}}],
            "users": [{"name": "lab", "user": {"token": token}}],
        });
        lab.write(name, kubeconfig.to_string())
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
            std::thread::sleep(std::time::Duration::from_millis(if ready { 0 } else { 300 }));
            ready || self.process.has_exited()
        });
        !self.process.has_exited()
    }

    /// The HTTP status, which is zero if there was no answer, and the body.
    pub fn request(&self, lab: &Lab, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let kind = if method == "PATCH" { "merge-patch+json" } else { "json" };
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
        (status.parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    /// A request that must succeed.
    #[track_caller]
    pub fn call(&self, lab: &Lab, method: &str, path: &str, body: &Value) -> Value {
        let (status, answer) = self.request(lab, method, path, body);
        assert!((200..300).contains(&status), "{method} {path}: {status} {answer}");
        answer
    }

    /// Creates a ConfigMap of this name in `kube-public`, and reads it back.
    pub fn stores(&self, lab: &Lab, name: &str) -> bool {
        let path = "/api/v1/namespaces/kube-public/configmaps";
        self.request(lab, "POST", path, &json!({"metadata": {"name": name}})).0 == 201 && self.holds(lab, name)
    }

    pub fn holds(&self, lab: &Lab, name: &str) -> bool {
        self.request(lab, "GET", &format!("/api/v1/namespaces/kube-public/configmaps/{name}"), &Value::Null).0 == 200
    }
}
