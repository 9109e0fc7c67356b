//! The rules for a control-plane node.

mod certificates;
mod drift;
mod etcd_files;
mod expiry;
mod external_etcd;
mod node_pki;
mod pod_files;
mod pod_flags;
mod proxied;
mod renewal;
mod running;
mod secret;

use kubeadm_config::kubeadm::{self, ClusterConfig};
use report::Policy;

use super::{Ca, Lab, Leaf, Pair, Run};

pub const CONFIG: &str = "/root/kubeadm.yaml";
pub const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const CA_FILE: &str = "/etc/etcd-tls/ca.crt";
const CERT_FILE: &str = "/etc/etcd-tls/client.crt";
const KEY_FILE: &str = "/etc/etcd-tls/client.key";
const ADDRESS: &str = "203.0.113.10";

const API_SERVER_SANS: [&str; 7] = [
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
    "node-1",
    "10.96.0.1",
    ADDRESS,
];

const CONFIG_TEXT: &str = "\
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: 203.0.113.10}
nodeRegistration: {name: node-1}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
encryptionAlgorithm: ECDSA-P256
etcd:
  external:
    endpoints:
      - https://198.51.100.1:2379
      - https://198.51.100.2:2379
      - https://198.51.100.3:2379
    caFile: /etc/etcd-tls/ca.crt
    certFile: /etc/etcd-tls/client.crt
    keyFile: /etc/etcd-tls/client.key
";

/// What bears on etcd in the manifest that kubeadm writes for that config.
const MANIFEST_TEXT: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: kube-apiserver, namespace: kube-system}
spec:
  hostNetwork: true
  containers:
  - name: kube-apiserver
    image: registry.k8s.io/kube-apiserver:v1.34.3
    command:
    - kube-apiserver
    - --advertise-address=203.0.113.10
    - --tls-cert-file=/etc/kubernetes/pki/apiserver.crt
    - --etcd-servers=https://198.51.100.1:2379,https://198.51.100.2:2379,https://198.51.100.3:2379
    - --etcd-cafile=/etc/etcd-tls/ca.crt
    - --etcd-certfile=/etc/etcd-tls/client.crt
    - --etcd-keyfile=/etc/etcd-tls/client.key
    volumeMounts:
    - {name: k8s-certs, mountPath: /etc/kubernetes/pki}
    - {name: etcd-certs-0, mountPath: /etc/etcd-tls}
  volumes:
  - {name: k8s-certs, hostPath: {path: /etc/kubernetes/pki}}
  - {name: etcd-certs-0, hostPath: {path: /etc/etcd-tls}}
";

/// A file of `certificatesDir`.
pub fn pki(name: &str) -> String {
    format!("/etc/kubernetes/pki/{name}")
}

/// A CA whose name constraints allow that domain alone.
fn ca_for_corp_test() -> Leaf {
    let permitted_subtrees = vec![rcgen::GeneralSubtree::DnsName("corp.test".into())];
    let constraints = rcgen::NameConstraints {
        permitted_subtrees,
        excluded_subtrees: Vec::new(),
    };
    Leaf::authority("narrow").with(|it| it.name_constraints = Some(constraints))
}

/// With every name that the config asks for.
fn api_server() -> Leaf {
    Leaf::server(&API_SERVER_SANS)
}

pub struct Node {
    lab: Lab,
    etcd_ca: Ca,
    ca: Ca,
    proxy_ca: Ca,
}

impl std::ops::Deref for Node {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Node {
    /// With a sound config and etcd's three files, before `prepare`.
    pub fn new() -> Self {
        let [etcd_ca, ca, proxy_ca] =
            ["etcd-ca", "kubernetes", "front-proxy-ca"].map(crate::new_ca);
        let node = Self {
            lab: Lab::at(ADDRESS),
            etcd_ca,
            ca,
            proxy_ca,
        };
        node.write(CONFIG, CONFIG_TEXT);
        node.write(CA_FILE, node.etcd_ca.pem());
        node.client(Leaf::client("kube-apiserver-etcd-client"));
        node
    }

    /// Also with a whole `certificatesDir`.
    pub fn prepared() -> Self {
        let node = Self::new();
        node.ca.pair.write(&node, &pki("ca"));
        node.proxy_ca.pair.write(&node, &pki("front-proxy-ca"));
        node.issue("apiserver", api_server());
        let admins = |it: &mut rcgen::CertificateParams| {
            it.distinguished_name
                .push(rcgen::DnType::OrganizationName, "kubeadm:cluster-admins");
        };
        node.issue(
            "apiserver-kubelet-client",
            Leaf::client("kube-apiserver-kubelet-client").with(admins),
        );
        node.proxy_ca
            .issue(Leaf::client("front-proxy-client"))
            .write(&node, &pki("front-proxy-client"));
        let key = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        node.write(&pki("sa.key"), key.serialize_pem());
        node.write(&pki("sa.pub"), key.public_key_pem());
        node
    }

    /// Also with the API server's manifest.
    pub fn running() -> Self {
        let node = Self::prepared();
        node.write(MANIFEST, MANIFEST_TEXT);
        node
    }

    /// From the Kubernetes CA, into `certificatesDir`.
    fn issue(&self, stem: &str, leaf: Leaf) {
        self.ca.issue(leaf).write(self, &pki(stem));
    }

    pub fn client(&self, leaf: Leaf) {
        self.client_pair(self.etcd_ca.issue(leaf));
    }

    fn client_pair(&self, pair: Pair) {
        pair.write(self, "/etc/etcd-tls/client");
    }

    fn copy(&self, from: &str, to: &str) {
        self.write(to, self.read(from));
    }

    /// Sets the config's `apiServer`.
    fn api_server(&self, settings: &str) {
        self.append(CONFIG, &format!("apiServer: {{{settings}}}"));
    }

    /// Sets `apiServer.extraArgs`, from words of the form `NAME=VALUE`.
    fn extra_args(&self, flags: &str) {
        let pairs = flags.split(' ').map(|flag| flag.split_once('=').unwrap());
        let items: Vec<_> = pairs
            .map(|(name, value)| format!("{{name: {name}, value: '{value}'}}"))
            .collect();
        self.api_server(&format!("extraArgs: [{}]", items.join(", ")));
    }

    fn manifest_flag(&self, flag: &str) {
        self.edit(
            MANIFEST,
            "    volumeMounts:",
            &format!("    - {flag}\n    volumeMounts:"),
        );
    }

    fn local_etcd(&self) {
        self.write(CONFIG, self.read(CONFIG).split_once("etcd:").unwrap().0);
    }

    fn cluster(&self) -> ClusterConfig {
        kubeadm::read_cluster(&self.source(CONFIG), &Policy::default())
            .1
            .unwrap()
    }

    fn check(&self) -> Run {
        self.json(&format!("check --offline --config {CONFIG}"))
    }

    /// With no config.
    fn check_as_it_runs(&self) -> Run {
        self.json("check --offline")
    }
}
