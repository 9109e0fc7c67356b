//! `check` on the clients of an API server that works.

use lab::wait_until;

use super::super::network::{ADMINS, BINDINGS};
use super::renewal::CONTROLLER;
use super::{CONFIG, Kubernetes};

#[test]
fn a_component_that_missed_a_renewal_or_has_ended_is_named() {
    let cluster = Kubernetes::with_first_node();
    cluster.start_controller_manager("cp1");
    cluster
        .check("cp1")
        .warns(&[])
        .lists_check("accepts controller-manager.conf");

    cluster.on(
        "cp1",
        &format!("sleep 3; kubeadm certs renew controller-manager.conf --config {CONFIG}"),
    );
    let run = cluster.check("cp1").warns(&["component-not-restarted"]);
    cluster.apply_fix(run.finding("component-not-restarted"));
    cluster.check("cp1").warns(&[]);

    cluster.edit(
        &format!("hosts/cp1/etc/kubernetes/manifests/{CONTROLLER}.yaml"),
        "--leader-elect=true",
        "--port=0",
    );
    cluster
        .check_until("cp1", |run| run.codes("error") == ["component-down"])
        .fails_only_with("component-down")
        .says("unknown flag: --port");
}

#[test]
fn each_client_certificate_is_tried_on_the_api_server() {
    let cluster = Kubernetes::with_first_node();
    let phase = |name: &str| {
        cluster.on(
            "cp1",
            &format!("kubeadm init phase kubeconfig {name} --config {CONFIG}"),
        )
    };
    let [scheduler, admin] =
        ["scheduler", "admin"].map(|name| format!("/etc/kubernetes/{name}.conf"));

    // The certificate is sound, and another's.
    phase("kubelet");
    cluster.on(
        "cp1",
        &format!("mv /etc/kubernetes/kubelet.conf {scheduler}"),
    );
    cluster
        .check("cp1")
        .fails_only_with("api-client-refused")
        .says("does not let it read its lease");

    // A CA that the cluster no longer has signed it.
    cluster.remove(&format!("hosts/cp1{scheduler}"));
    phase("scheduler");
    cluster.on("cp1", &format!(r#"cd /etc/kubernetes
        sed -n 's/.*client-key-data: //p' {scheduler} | base64 -d >old.key
        openssl req -x509 -config /dev/null -key old.key -subj /CN=system:kube-scheduler -out old.crt
        sed -i "s/client-certificate-data: .*/client-certificate-data: $(base64 -w0 old.crt)/" {scheduler}"#));
    let run = cluster.check("cp1").fails_only_with("cert-untrusted");
    cluster.apply_fix(run.finding("cert-untrusted"));
    cluster
        .check("cp1")
        .warns(&[])
        .lists_check("accepts scheduler.conf");

    let good = cluster.get("cp1", &admin);
    cluster.put("cp1", &admin, &good.replace(":6443", ":6444"));
    cluster.check("cp1").warns(&["kubeconfig-server-down"]);
    cluster.put("cp1", &admin, &good.replace("192.0.2.15", "localhost"));
    cluster.check("cp1").warns(&["cert-san-missing"]);
    cluster.put("cp1", &admin, &good);

    cluster.request("cp1", "-X DELETE", &format!("{BINDINGS}/{ADMINS}"));
    wait_until("the binding is gone", || {
        cluster.check("cp1").has("api-client-refused")
    });
    cluster
        .check("cp1")
        .warns(&["api-client-refused"; 2])
        .says("create clusterrolebinding");
}
