//! `renew` on several nodes, with the restarts.

use lab::wait_until;

use super::super::network::Network;
use super::{BOTH, CONFIG, Kubernetes, MANIFEST};

pub(super) const CONTROLLER: &str = "kube-controller-manager";

impl Kubernetes {
    pub(super) fn start_controller_manager(&self, host: &str) {
        self.on(host, &format!("kubeadm init phase kubeconfig controller-manager --config {CONFIG}
            kubeadm init phase control-plane controller-manager --config {CONFIG}
            sed -i 's/--controllers=.*/--controllers=tokencleaner/' /etc/kubernetes/manifests/{CONTROLLER}.yaml
            kubelet {CONTROLLER}"));
        wait_until("the controller manager runs", || {
            !self.process_of(host, CONTROLLER).is_empty()
        });
    }

    /// A real kubelet runs only in scripts/test-hosts. This one is a process of that name.
    fn start_kubelet_service(&self, host: &str) {
        self.put(
            host,
            "/etc/systemd/system/kubelet.service",
            "[Service]\nExecStart=/var/lib/kubelet infinity\n",
        );
        self.on(
            host,
            &format!(
                "cp \"$(command -v sleep)\" /var/lib/kubelet
            kubeadm init phase kubeconfig kubelet --config {CONFIG}
            systemctl start kubelet.service"
            ),
        );
    }

    fn expire_everything(&self, host: &str) {
        let client = format!("hosts/{host}/etc/kubernetes/pki/apiserver-etcd-client");
        self.sh(&format!("openssl x509 -x509toreq -copy_extensions copy -in {client}.crt -key {client}.key -out short.csr
            openssl x509 -req -copy_extensions copy -in short.csr -CA c/ca/ca.crt -CAkey c/ca/ca.key -days 0 -out {client}.crt"));
        self.on(host, &format!("cd /etc/kubernetes; {{ cat {CONFIG}; echo 'certificateValidityPeriod: 1s'; }} >short.yaml
            kubeadm certs renew all --config short.yaml
            rm kubelet.conf; kubeadm init phase kubeconfig kubelet --config short.yaml
            sleep 2; pkill -9 -x kube-apiserver"));
    }
}

#[test]
fn two_control_planes_on_which_everything_has_expired_come_back_by_one_command() {
    let cluster = Kubernetes::with_two_nodes();
    for host in ["cp1", "cp2"] {
        cluster.start_kubelet_service(host);
        cluster.expire_everything(host);
    }
    cluster.start_controller_manager("cp2");
    cluster.allow_only_ssh();
    cluster
        .product(&format!("check {BOTH} --offline"))
        .fails_with("cert-expired")
        .says("the client certificate of kubelet.conf");

    let files = cluster.files("hosts/cp1/etc");
    cluster
        .product(&format!("renew --restart {BOTH}"))
        .fails_only_with("renew-needs-ca-key");
    assert!(cluster.files("hosts/cp1/etc") == files);

    let run = cluster.product("renew --restart --ssh --dir c").succeeds();
    assert_eq!(
        run.json["nodes"][1]["restarted"],
        serde_json::json!(["kubelet", "kube-apiserver", CONTROLLER])
    );
    cluster.product(&format!("check {BOTH}")).warns(&[]);
    cluster.allow_all_ports();
    for host in ["cp1", "cp2"] {
        assert!(
            cluster
                .api(host, "/api/v1/secrets")
                .contains("kubeadm-certs")
        );
    }
}

#[test]
fn a_renewal_restarts_only_what_needs_it_and_takes_back_what_does_not_return() {
    let cluster = Kubernetes::with_two_nodes();
    cluster.start_controller_manager("cp1");
    let processes = || ["kube-apiserver", CONTROLLER].map(|name| cluster.process_of("cp1", name));
    let (before, files) = (processes(), cluster.files("hosts/cp1/etc"));
    cluster
        .product("renew --restart --ssh --dir c --if-expires-within 30d")
        .warns(&[])
        .lists_check("no certificate expires within");
    assert!(processes() == before && cluster.files("hosts/cp1/etc") == files);

    // A timer without etcd's CA key renews the rest, and fails for that one.
    let served = cluster.served("cp1", 6443);
    let run = cluster
        .product("renew --restart --ssh {cp1} --if-expires-within 400d")
        .fails_only_with("renew-needs-ca-key");
    assert_eq!(run.json["restarted"], serde_json::json!([CONTROLLER]));
    assert!(processes()[0] == before[0] && processes()[1] != before[1]);
    assert!(cluster.served("cp1", 6443) != served);
    assert_eq!(
        cluster.served("cp1", 6443),
        cluster.get("cp1", "/etc/kubernetes/pki/apiserver.crt")
    );

    // The fix for a kubeconfig that has expired works as it is printed.
    cluster.on(
        "cp1",
        &format!(
            "{{ cat {CONFIG}; echo 'certificateValidityPeriod: 1s'; }} >/etc/short.yaml
        kubeadm certs renew controller-manager.conf --config /etc/short.yaml; sleep 2"
        ),
    );
    let run = cluster.check("cp1").fails_only_with("cert-expired");
    cluster.apply_fix(run.finding("cert-expired"));
    cluster.check("cp1").warns(&[]);

    // From here on, this controller manager starts only with the kubeconfig that it has now.
    cluster.on("cp1", &format!(r#"cd /usr/local/bin; mkdir real; mv {CONTROLLER} real; cp /etc/kubernetes/controller-manager.conf real
        printf '%s\n' '#!/bin/sh' 'cmp /etc/kubernetes/controller-manager.conf /usr/local/bin/real/controller-manager.conf || exit 1' \
          'exec /usr/local/bin/real/{CONTROLLER} "$@"' >{CONTROLLER}; chmod +x {CONTROLLER}"#));
    let certificates = |host| {
        ["pki/apiserver.crt", "controller-manager.conf"].map(|name| {
            std::fs::read(cluster.path(format!("hosts/{host}/etc/kubernetes/{name}"))).ok()
        })
    };
    let (first, second, manifest) = (
        certificates("cp1"),
        certificates("cp2"),
        cluster.get("cp1", MANIFEST),
    );
    cluster
        .product("renew --restart --ssh --dir c --wait 20s")
        .fails_only_with("renew-restart-failed")
        .says("has its previous certificates again, and works")
        .lists_check("an earlier node failed");
    assert!(
        certificates("cp1") == first
            && certificates("cp2") == second
            && cluster.get("cp1", MANIFEST) == manifest
    );
    assert!(!cluster.process_of("cp1", CONTROLLER).is_empty());
}

#[test]
fn members_renew_replaces_a_nodes_certificate_however_young_it_is() {
    let network = Network::new(&["a", "cp1"]);
    network.bootstrap(&["a"], "--control-plane {cp1}");
    network.start_api_server("cp1");
    let certificate = || network.get("cp1", "/etc/kubernetes/pki/apiserver-etcd-client.crt");
    let before = certificate();
    network.change("renew --accept-pause");
    assert!(certificate() != before);
}
