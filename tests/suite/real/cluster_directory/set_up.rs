//! What `bootstrap` and `adopt` write runs on real etcd.

use lab::{ApiServer, Ca, Leaf, Run, project_file};

use super::cluster::{Cluster, NAMES, spec};

const ENV_FILES: &str = "c/members/a/etcd.env c/members/b/etcd.env c/members/c/etcd.env";

fn carries_an_api_server(etcd: &'static str, kubernetes: &str) {
    let cluster = Cluster::new(etcd);
    let lab = &cluster.lab;
    let members = NAMES
        .map(spec)
        .join(",")
        .replace("b=127.0.0.1", "b=localhost");
    let flags = format!(
        "--kubernetes-version {kubernetes}.3 --member {}",
        members.replace("c=127.0.0.1", "c=127.0.0.3")
    );
    lab.json(&format!("members bootstrap --dir c --in-place {flags}"))
        .warns(&[]);
    cluster.start("c");
    lab.json(&format!("members check --etcd-version {etcd} {ENV_FILES}"))
        .warns(&[]);
    lab.json("members check c/members/a/etcd.service")
        .warns(&[]);

    let config = lab.read("c/control-plane/kubeadm.yaml");
    let api = config
        .lines()
        .find(|line| line.starts_with("apiVersion"))
        .unwrap();
    let node = "kind: InitConfiguration\nlocalAPIEndpoint: {advertiseAddress: \
                203.0.113.10}\nnodeRegistration: {name: node}";
    lab.write(
        "kubeadm.yaml",
        format!("{config}apiServer:\n  certSANs: [127.0.0.1]\n---\n{api}\n{node}\n"),
    );
    lab.json("prepare --config kubeadm.yaml").warns(&[]);
    assert!(ApiServer::start(lab, kubernetes, "kubeadm.yaml").stores(lab, "proof"));
}

#[test]
fn a_bootstrapped_3_5_cluster_carries_an_api_server() {
    carries_an_api_server(lab::etcd_release(), "1.34");
}

#[test]
fn a_bootstrapped_3_4_cluster_carries_an_api_server() {
    carries_an_api_server("3.4", "1.30");
}

#[test]
fn a_cluster_whose_ca_key_is_lost_moves_to_a_corporate_intermediate() {
    let cluster = Cluster::new(lab::etcd_release());
    let lab = &cluster.lab;
    lab.run(&format!(
        "members bootstrap --dir old --in-place --algorithm ECDSA-P256 --member {}",
        NAMES.map(spec).join(",")
    ))
    .succeeds();
    lab.remove("old/ca");
    cluster
        .adopt(&ENV_FILES.replace("c/members", "old/members"), "c")
        .warns(&[]);
    lab.sh("./apply restart old");
    lab::wait_until("the members serve", || {
        cluster
            .etcdctl("old/control-plane", "endpoint health")
            .status
            == Some(0)
    });
    cluster
        .attempt("renew")
        .fails_only_with("folder-ca-keyless");

    let root = Ca::new("corporate root");
    Leaf::authority("etcd team")
        .signed_by(Some(&root))
        .pair
        .followed_by(&root)
        .write(lab, "team");
    cluster.change("rotate-ca --ca-cert team.crt --ca-key team.key");
    cluster.change("rotate-ca --finish");
    cluster.has_voters(&NAMES);
    assert!(!cluster.admits("old/control-plane"));

    // Another certificate of the same company opens nothing.
    lab.sh("cp -r c/control-plane colleague");
    root.issue(Leaf::client("colleague"))
        .write(lab, "colleague/pki/apiserver-etcd-client");
    assert!(!cluster.admits("colleague"));
}

#[test]
fn the_demo_runs() {
    let lab = lab::Lab::new();
    let mut demo = lab.command(project_file("scripts/demo"), "");
    demo.env("KUBEADM_ETCD", lab::program())
        .env("TMPDIR", lab.path(""));
    demo.env(
        "KUBEADM_ETCD_TOOLS",
        lab::etcd_tool("etcd").ancestors().nth(2).unwrap(),
    );
    Run::of(&mut demo).succeeds().says("error[etcd-peer-port]");
    assert!(lab.files("").is_empty());
}
