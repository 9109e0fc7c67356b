//! A cluster has one CA and one set of keys, and a join brings them all.

use lab::encryption::{Key, config, identity};

use super::{BOTH, CERTIFICATE_KEY, CONFIG, KEY, Kubernetes, PROVIDERS};

#[test]
fn prepare_makes_no_second_identity_for_a_cluster_that_etcd_holds() {
    let cluster = Kubernetes::with_first_node();
    cluster.put("cp2", PROVIDERS, &cluster.get("cp1", PROVIDERS));
    let prepare = || cluster.product(&format!("prepare --ssh {{cp2}} --config {CONFIG}"));
    let copy = |names: &[&str]| {
        for name in names {
            let path = format!("/etc/kubernetes/pki/{name}");
            cluster.put("cp2", &path, &cluster.get("cp1", &path));
        }
    };
    let files = cluster.files("hosts/cp2/etc");
    let run = prepare()
        .fails_only_with("etcd-prefix-in-use")
        .says("etcd-prefix");
    assert!(
        !run.stdout.contains(" del ") && cluster.files("hosts/cp2/etc") == files,
        "{run}"
    );

    copy(&["ca.crt", "ca.key"]);
    prepare()
        .fails_only_with("cluster-identity")
        .says("would invalidate every token");
    cluster.on("cp2", "kubeadm init phase certs sa");
    prepare()
        .fails_only_with("cluster-identity")
        .says("each refuses the other's tokens");
    copy(&["sa.key", "sa.pub"]);
    cluster
        .product(&format!(
            "prepare --ssh {{cp2}} --config {CONFIG} --dry-run"
        ))
        .succeeds();

    // A cluster that was restored has no API server yet.
    cluster.on("cp1", "pkill -f bin/kubelet; pkill -9 -x kube-apiserver");
    cluster
        .etcdctl("del --prefix /registry/masterleases/")
        .succeeds();
    cluster.on("cp2", "cd /etc/kubernetes/pki; rm ca.* sa.*");
    prepare()
        .fails_only_with("cluster-identity")
        .says("to bring that cluster back");
    cluster.edit(
        &format!("hosts/cp2{CONFIG}"),
        "extraArgs: [",
        "extraArgs: [{name: etcd-prefix, value: /second}, ",
    );
    prepare().succeeds();
}

#[test]
fn a_join_brings_the_provider_config_and_nodes_that_differ_are_named() {
    let cluster = Kubernetes::with_two_nodes();
    assert_eq!(cluster.get("cp2", PROVIDERS), cluster.get("cp1", PROVIDERS));
    assert_eq!(
        cluster.on("cp2", &format!("stat -c %a {PROVIDERS}")),
        "600\n"
    );
    assert!(
        cluster
            .api("cp2", "/api/v1/namespaces/kube-system/secrets")
            .contains("kubeadm-certs")
    );

    cluster.allow_only_ssh();
    for nodes in [BOTH, "--ssh --dir c"] {
        let run = cluster
            .product(&format!("check {nodes}"))
            .succeeds()
            .lists_check("do not differ");
        assert_eq!(run.fields("nodes", "host"), ["192.0.2.15", "192.0.2.16"]);
    }
    let listing = cluster.product("check-expiration --ssh --dir c").succeeds();
    assert!(
        listing.json["nodes"][1]["certificates"][0]["notAfter"].is_string()
            && listing.json["certificates"][0]["isCA"] == true,
        "{listing}"
    );
    let run = cluster
        .product("check --ssh {cp1},{d}")
        .fails_only_with("ssh-failed");
    assert_eq!(
        [&run.json["nodes"][0]["ok"], &run.json["nodes"][1]["ok"]],
        [true, false]
    );

    // Each node alone reads all that is stored so far.
    let later = Key {
        name: "later",
        secret: &[7; 32],
        ..KEY
    };
    let rotated = config(
        &["secrets"],
        &[later.provider(), KEY.provider(), identity()],
    );
    cluster.put("cp2", PROVIDERS, &rotated);
    cluster.check("cp2").succeeds();
    cluster
        .product(&format!("check {BOTH}"))
        .fails_only_with("nodes-differ")
        .says("192.0.2.15 cannot read the secrets that 192.0.2.16 stores");
    cluster.put("cp2", PROVIDERS, &cluster.get("cp1", PROVIDERS));

    cluster.on(
        "cp2",
        "rm /etc/kubernetes/pki/sa.*; kubeadm init phase certs sa",
    );
    cluster.check("cp2").fails_with("cluster-identity");
    cluster
        .product(&format!("check {BOTH} --offline"))
        .fails_only_with("nodes-differ")
        .says("refuses the service account tokens");
}

#[test]
fn a_node_can_join_only_if_the_files_of_the_secret_work() {
    let cluster = Kubernetes::with_first_node();
    let check = |flags: &str| {
        cluster.product(&format!(
            "check --ssh {{cp1}} --kubeconfig /etc/kubernetes/admin.conf {flags}"
        ))
    };
    let with_key = format!("--certificate-key {CERTIFICATE_KEY}");
    cluster.upload().succeeds();
    assert_eq!(check(&with_key).succeeds().json["join"]["ready"], true);
    assert_eq!(
        check("")
            .succeeds()
            .lists_check("add --certificate-key-file")
            .json["join"]["ready"],
        false
    );

    // Since the upload, the cluster has begun to encrypt with another key.
    let later = Key {
        provider: "aescbc",
        name: "later",
        ..KEY
    };
    cluster.put(
        "cp1",
        PROVIDERS,
        &config(
            &["secrets"],
            &[later.provider(), KEY.provider(), identity()],
        ),
    );
    cluster.edit_manifest("cp1", "--allow-privileged=true", "--allow-privileged=1");
    cluster.on("cp1", "pkill -9 -x kube-apiserver");
    cluster.wait_until_healthy("cp1");
    cluster.on("cp1", "kubeadm token create");
    let run = check(&with_key)
        .fails_only_with("secret-unusable")
        .says("aescbc key");
    assert_eq!(run.json["join"]["ready"], false);
    cluster
        .prepare_join()
        .fails_only_with("encryption-key-missing");

    cluster.upload().succeeds();
    assert_eq!(check(&with_key).succeeds().json["join"]["ready"], true);
    cluster.prepare_join().succeeds();
}
