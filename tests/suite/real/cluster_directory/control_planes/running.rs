//! `check` on a node that runs: what its API server says, and what its log says once it has ended.

use super::{CONFIG, Kubernetes, MANIFEST};

#[test]
fn a_node_whose_api_server_does_not_work_never_passes() {
    let cluster = Kubernetes::with_first_node();
    cluster.allow_only_ssh();
    cluster
        .check("cp1")
        .warns(&[])
        .lists_check("is ready")
        .lists_check("has this node's CA");

    cluster
        .product("check --ssh {cp1} --at 1200d")
        .says("made for itself at its start");

    // The kubelet reads a backup too.
    cluster.on("cp1", &format!("cp {MANIFEST} {MANIFEST}.backup"));
    let run = cluster.check("cp1").fails_only_with("pod-manifest-copy");
    cluster.apply_fix(run.finding("pod-manifest-copy"));
    cluster.check("cp1").warns(&[]);

    // No rule of ours knows this flag, so only the log can name it.
    let good = cluster.get("cp1", MANIFEST);
    cluster.edit_manifest(
        "cp1",
        "--allow-privileged=true",
        "--cloud-provider=external",
    );
    let run = cluster
        .check_until("cp1", |run| run.has("pod-flag"))
        .fails_only_with("pod-flag")
        .says("unknown flag: --cloud-provider");
    assert!(
        run.finding("pod-flag")["location"]["file"]
            .as_str()
            .unwrap()
            .starts_with("/var/log/pods/")
    );
    cluster
        .product("check --ssh {cp1} --offline")
        .succeeds()
        .lists_check("the running API server");

    // The manifest gets an endpoint that the config and the ConfigMap do not have.
    cluster.put(
        "cp1",
        MANIFEST,
        &good.replace(":2379", ":2379,https://192.0.2.11:2381"),
    );
    let compare = || cluster.product(&format!("check --ssh {{cp1}} --config {CONFIG}"));
    cluster.check_until("cp1", |run| {
        !run.has("pod-flag") && !run.has("api-server-down") && !run.has("api-server-unready")
    });
    cluster.apply_fix(compare().finding("etcd-settings-drift"));
    assert!(!compare().has("etcd-settings-drift"));
    cluster.wait_until_healthy("cp1");
    cluster.on("a", "systemctl stop etcd.service");
    cluster
        .check_until("cp1", |run| run.has("api-server-unready"))
        .fails_with("etcd-refused")
        .says("it fails etcd");

    cluster.on("a", "systemctl start etcd.service");
    cluster.on(
        "cp1",
        "pkill -f bin/kubelet; pkill -9 -x kube-apiserver; rm -r /var/log/pods",
    );
    cluster
        .check_until("cp1", |run| run.codes("error") == ["api-server-down"])
        .fails_only_with("api-server-down")
        .says("no log has a fatal line");
}

#[test]
fn a_cache_from_before_a_restore_without_a_revision_bump_is_stale() {
    let cluster = Kubernetes::with_first_node();
    let restart_etcd = |between: &str| {
        cluster.on("a", &format!("systemctl stop etcd.service; cd /var/lib/etcd-data; {between}; systemctl start etcd.service"));
        cluster.value_of("any");
    };
    restart_etcd("cp -a a earlier");
    cluster.wait_until_healthy("cp1");
    for index in 0..60 {
        cluster
            .etcdctl(&format!("put later-{index} value"))
            .succeeds();
    }
    // The cache of ConfigMaps moves to the revision of this one.
    cluster.on("cp1", &format!("sed -i 's/^kind: ClusterConfiguration/&\\nclusterName: later/' {CONFIG}; kubeadm init phase upload-config kubeadm --config {CONFIG} --kubeconfig /etc/kubernetes/admin.conf"));
    restart_etcd("rm -r a; mv earlier a");
    let run = cluster
        .check_until("cp1", |run| run.has("api-server-stale"))
        .says("etcd was restored or replaced while it ran");

    // This crictl takes a process for its container.
    cluster.put(
        "cp1",
        "/usr/local/bin/crictl",
        "#!/bin/sh\nif [ $1 = ps ]; then pgrep \"$4\"; else kill -9 $2; fi\n",
    );
    cluster.chmod("hosts/cp1/usr/local/bin/crictl", 0o755);
    cluster.apply_fix(run.finding("api-server-stale"));
    cluster.wait_until_healthy("cp1");
}
