//! `check` on a control-plane node that runs, with three members and encrypted Secrets.

use lab::encryption::{Key, config};
use lab::{ApiServer, Site, free_port};
use serde_json::json;

use super::{RUNS, measure};

const SECRETS: usize = 10_000;
const MOST_MIB: f64 = 32.0;
const ADMINS: &str = "kubeadm:cluster-admins";

/// Starts the API server, and leaves the node's `/etc` in `etc/`.
fn start(site: &Site) -> ApiServer {
    let key = Key {
        provider: "aescbc",
        name: "first",
        secret: &[7; 32],
    };
    let providers = site.write(
        "pki/providers.yaml",
        config(&["secrets"], &[key.provider()]),
    );
    let flag = format!(
        "apiServer:\n  extraArgs: [{{name: encryption-provider-config, value: {providers}}}]"
    );
    site.edit(Site::CONFIG, "apiServer:", &flag);
    site.set("encryptionAlgorithm", "RSA-2048");
    site.on_config("prepare").succeeds();
    site.kubeadm(
        "1.34",
        "init phase kubeconfig all --config kubeadm.yaml --kubeconfig-dir etc/kubernetes",
    )
    .succeeds();

    let port = free_port();
    let manifest = ApiServer::manifest(site, "1.34", Site::CONFIG);
    let api = ApiServer::spawn(site, "1.34", &manifest, port).ready(site);
    let binding = json!({
        "metadata": {"name": ADMINS},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
        "subjects": [{"kind": "Group", "name": ADMINS}],
    });
    api.call(
        site,
        "POST",
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        &binding,
    );

    site.write("etc/kubernetes/manifests/kube-apiserver.yaml", manifest);
    site.sh(&format!(
        "cd etc/kubernetes; sed -i '/-data: /!s/203.0.113.10/127.0.0.1/; /-data: /!s/6443/{port}/' *.conf manifests/*"
    ));
    api
}

pub fn print() {
    let site = Site::with_etcd(3);
    let api = start(&site);
    let row = |secrets: usize| {
        let enter = "-rm sh -c 'mount --bind etc /etc && exec \"$0\" check --strict'";
        let mut check = site.command("unshare", enter);
        check.arg(lab::program());
        let [check] = measure(&site, [check], 0, RUNS, ":");
        println!(
            "| {secrets} | {:.0} | {:.0} |",
            check.milliseconds, check.peak_mib
        );
        assert!(check.peak_mib < MOST_MIB);
    };

    println!("\n| Secrets on a running node | ms | MiB |\n|---|---|---|");
    row(0);
    // curl makes one request for each number of the range.
    let path = format!("/api/v1/namespaces/kube-public/secrets?fieldManager=[1-{SECRETS}]");
    let secret =
        json!({"metadata": {"generateName": "secret-"}, "stringData": {"value": "v".repeat(2000)}});
    api.call(&site, "POST", &path, &secret);
    let keys = site
        .etcd()
        .etcdctl(&site, "get /registry/secrets/ --prefix --keys-only")
        .stdout;
    row(keys.split_whitespace().count());
}
