//! Control-plane nodes with real API servers and controller managers, as one cluster.

mod clients;
mod generated;
mod identity;
mod renewal;
mod running;
mod total_loss;

use std::ops::Deref;

use lab::encryption::{Key, config, identity as unencrypted};
use lab::{Run, wait_until};

use super::network::{Network, address};

const CONFIG: &str = "/etc/kubernetes/kubeadm.yaml";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const PROVIDERS: &str = "/etc/kubernetes/pki/encryption.yaml";
const CERTIFICATE_KEY: &str = "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef";
const BOTH: &str = "--ssh {cp1},{cp2}";
const KEY: Key = Key {
    provider: "secretbox",
    name: "first",
    secret: b"thirty-two bytes make up the key",
};

/// Its etcd is on the host `a`, and its Secrets are encrypted.
struct Kubernetes(Network);

impl Deref for Kubernetes {
    type Target = Network;

    fn deref(&self) -> &Network {
        &self.0
    }
}

impl Kubernetes {
    /// Only `cp1` runs. `cp2` has etcd's files and a copy of the config.
    fn with_first_node() -> Self {
        let cluster = Self(Network::new(&["a", "cp1", "cp2"]));
        cluster
            .bootstrap(&["a"], "--control-plane {cp1},{cp2}")
            .warns(&["config-no-control-plane-endpoint"]);
        let text = cluster.get("cp1", CONFIG)
            + &format!(
                "controlPlaneEndpoint: '{{cp1}}:6443'\nencryptionAlgorithm: ECDSA-P256\napiServer: {{extraArgs: [{{name: encryption-provider-config, value: {PROVIDERS}}}]}}\n"
            );
        for host in ["cp1", "cp2"] {
            cluster.put(host, CONFIG, &text);
        }
        cluster.put(
            "cp1",
            PROVIDERS,
            &config(&["secrets"], &[KEY.provider(), unencrypted()]),
        );
        cluster
            .product(&format!("prepare --ssh {{cp1}} --config {CONFIG}"))
            .succeeds();
        cluster.start_api_server("cp1");
        for phase in ["upload-config kubeadm", "bootstrap-token"] {
            cluster.on("cp1", &format!("kubeadm init phase {phase} --config {CONFIG} --kubeconfig /etc/kubernetes/super-admin.conf"));
        }

        cluster
    }

    /// `cp2` gets nothing but what our join brings.
    fn with_two_nodes() -> Self {
        let cluster = Self::with_first_node();
        cluster.upload().succeeds();
        cluster.prepare_join().succeeds();
        cluster.start_api_server("cp2");
        cluster
    }

    fn upload(&self) -> Run {
        self.product(&format!(
            "upload-certs --ssh {{cp1}} --from-cluster --certificate-key {CERTIFICATE_KEY}"
        ))
    }

    fn prepare_join(&self) -> Run {
        self.write(
            "admin.conf",
            self.get("cp1", "/etc/kubernetes/super-admin.conf"),
        );
        self.write("join.yaml", format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: JoinConfiguration\ndiscovery: {{file: {{kubeConfigPath: admin.conf}}}}\ncontrolPlane: {{certificateKey: '{CERTIFICATE_KEY}'}}\n"));
        self.product("prepare --ssh {cp2} --config join.yaml --kubeconfig admin.conf")
    }

    fn check(&self, host: &str) -> Run {
        self.product(&format!("check --ssh {}", address(host)))
    }

    /// Returns the first check of a node that passes the test, for a state that takes a while.
    fn check_until(&self, host: &str, holds: impl Fn(&Run) -> bool) -> Run {
        let mut run = self.check(host);
        wait_until("the check tells the new state", || {
            holds(&run) || {
                std::thread::sleep(std::time::Duration::from_secs(1));
                run = self.check(host);
                false
            }
        });
        run
    }

    fn wait_until_healthy(&self, host: &str) {
        self.check_until(host, |run| run.status == Some(0));
    }

    fn edit_manifest(&self, host: &str, from: &str, to: &str) {
        self.edit(&format!("hosts/{host}{MANIFEST}"), from, to);
    }

    fn process_of(&self, host: &str, name: &str) -> String {
        self.on(host, &format!("pgrep -x {name:.15} || true"))
    }
}
