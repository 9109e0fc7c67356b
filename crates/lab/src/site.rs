//! A control-plane node's config and etcd client files, in a lab.

use super::{Ca, Etcd, EtcdSpec, Lab, Leaf, Pair, Run};

pub struct Site {
    /// These are declared first, so that the servers end before their directory goes.
    pub etcds: Vec<Etcd>,
    pub lab: Lab,
    pub ca: Ca,
}

impl std::ops::Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Default for Site {
    fn default() -> Self {
        Self::new()
    }
}

impl Site {
    pub const CONFIG: &str = "kubeadm.yaml";

    /// Makes `tls/ca.crt`, `tls/client.crt`, `tls/client.key` and a config for Kubernetes 1.34. It
    /// starts no etcd.
    pub fn new() -> Self {
        let site = Self {
            etcds: Vec::new(),
            lab: Lab::new(),
            ca: Ca::new("etcd-ca"),
        };
        site.write("tls/ca.crt", site.ca.pem());
        site.client(Leaf::client("kube-apiserver-etcd-client"));
        site.write(
            Self::CONFIG,
            format!(
                "apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint:
  advertiseAddress: 203.0.113.10
nodeRegistration:
  name: node-1
  criSocket: unix:///no-such.sock
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
certificatesDir: {}
apiServer:
  certSANs: [127.0.0.1]
etcd:
  external:
    endpoints: [https://127.0.0.1:1]
    caFile: {tls}/ca.crt
    certFile: {tls}/client.crt
    keyFile: {tls}/client.key
",
                site.at("pki"),
                tls = site.at("tls"),
            ),
        );
        site
    }

    /// Also starts a mutual-TLS etcd of this size.
    pub fn with_etcd(size: usize) -> Self {
        let mut site = Self::new();
        site.start(EtcdSpec::mutual(&site.ca, size));
        site
    }

    /// Starts an etcd, and points the config at it.
    pub fn start(&mut self, spec: EtcdSpec) {
        self.etcds.push(spec.start(&self.lab));
        self.endpoints(
            &self
                .etcds
                .iter()
                .flat_map(|etcd| etcd.clients.clone())
                .collect::<Vec<_>>(),
        );
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcds[0]
    }

    pub fn client(&self, leaf: Leaf) {
        self.client_pair(&self.ca.issue(leaf));
    }

    pub fn client_pair(&self, pair: &Pair) {
        pair.write(self, "tls/client");
    }

    pub fn endpoints(&self, urls: &[impl AsRef<str>]) {
        let urls: Vec<_> = urls
            .iter()
            .map(|url| format!("'{}'", url.as_ref()))
            .collect();
        self.set("    endpoints", &format!("[{}]", urls.join(", ")));
    }

    /// Sets a key, given with its indentation. A new key goes to the end of the file.
    pub fn set(&self, key: &str, value: &str) {
        let text = self.read(Self::CONFIG);
        let line = format!("{key}: {value}");
        match text
            .lines()
            .find(|line| line.starts_with(&format!("{key}:")))
        {
            Some(old) => self.edit(Self::CONFIG, old, &line),
            None => drop(self.write(Self::CONFIG, format!("{text}{line}\n"))),
        }
    }

    pub fn unset(&self, keys: &[&str]) {
        let text = self.read(Self::CONFIG);
        let kept = text.lines().filter(|line| {
            !keys
                .iter()
                .any(|key| line.trim().starts_with(&format!("{key}:")))
        });
        self.write(
            Self::CONFIG,
            kept.map(|line| format!("{line}\n")).collect::<String>(),
        );
    }

    pub fn without_files(&self) {
        self.unset(&["caFile", "certFile", "keyFile"]);
    }

    pub fn local_etcd(&self) {
        self.unset(&[
            "etcd",
            "external",
            "endpoints",
            "caFile",
            "certFile",
            "keyFile",
        ]);
    }

    /// Rewrites the config for a release such as `1.30`.
    pub fn for_release(&self, release: &str) {
        self.set("kubernetesVersion", &format!("v{release}.3"));
        if release != "1.34" {
            self.edit(
                Self::CONFIG,
                "v1beta4",
                if release == "1.18" {
                    "v1beta2"
                } else {
                    "v1beta3"
                },
            );
            self.unset(&["encryptionAlgorithm"]);
        }
    }

    /// Runs a command of ours on the config, with `-o json`.
    pub fn on_config(&self, command: &str) -> Run {
        self.json(&format!("{command} --config {}", Self::CONFIG))
    }

    /// Returns the text that openssl prints for a certificate.
    pub fn x509(&self, file: &str, options: &str) -> String {
        self.sh(&format!("openssl x509 -noout -in {file} {options}"))
    }
}
