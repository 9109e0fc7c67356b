//! A CA whose key the product never sees: real openssl signs from a directory, and real cfssl as a
//! program.

use lab::{Ca, Lab, Leaf, Run, tool};

use super::cluster::{Cluster, NAMES, spec};
use super::network::Network;

const AWAITING: [&str; 1] = ["change-awaiting-signatures"];

/// `NAME.crt` is a root, and `NAME-issuing` the pair below it that signs.
fn make_ca(lab: &Lab, name: &str) {
    let root = Ca::new(name);
    lab.write(&format!("{name}.crt"), root.pem());
    Leaf::authority(&format!("{name} issuing"))
        .signed_by(Some(&root))
        .pair
        .write(lab, &format!("{name}-issuing"));
}

fn sign(lab: &Lab, ca: &str, request: &str, options: &str) {
    lab.sh(&format!(
        "openssl x509 -req -in {request}.csr -CA {ca}-issuing.crt -CAkey {ca}-issuing.key -days 90 {options} >{request}.crt
         cat {ca}-issuing.crt >>{request}.crt"
    ));
}

/// Signs all that a run awaits, which must be exactly these.
#[track_caller]
fn answer(lab: &Lab, ca: &str, run: Run, names: &str) {
    let run = run.warns(&AWAITING);
    assert_eq!(
        (
            run.fields("awaiting", "name").join(" ").as_str(),
            &run.json["done"]
        ),
        (names, &false.into())
    );
    names.split(' ').for_each(|name| {
        sign(
            lab,
            ca,
            &format!("requests/{name}"),
            "-copy_extensions copy",
        )
    });
}

#[test]
fn a_cluster_is_made_and_changed_with_one_round_of_requests_each_time() {
    let cluster = Cluster::new(lab::etcd_release());
    let lab = &cluster.lab;
    make_ca(lab, "corporate");
    let call = format!(
        "members bootstrap --dir c --in-place --algorithm ECDSA-P256 --set unsafe-no-fsync=true \
         --member {} --san lb.example",
        NAMES.map(spec).join(",")
    );
    lab.json(&format!("{call} --ca-cert corporate.crt"))
        .exits(2)
        .says("--csr-dir");
    lab.json(&format!("{call} --csr-dir requests"))
        .exits(2)
        .says("--ca-cert");
    let bootstrap = || {
        lab.json(&format!(
            "{call} --ca-cert corporate.crt --csr-dir requests"
        ))
    };
    let all = "a-peer a-server apiserver-etcd-client b-peer b-server c-peer c-server";
    bootstrap().warns(&AWAITING);
    let requests = lab.files("requests");
    assert!(
        requests
            .iter()
            .all(|(name, (mode, _))| name.ends_with(".csr") || *mode == 0o600)
            && requests.len() == 14
    );
    answer(lab, "corporate", bootstrap(), all);
    assert!(
        requests
            .iter()
            .all(|(name, file)| lab.files("requests")[name] == *file)
    );

    let good = lab.read("requests/b-peer.crt");
    let request = "requests/b-peer";
    let with = |extension: &str| {
        sign(
            lab,
            "corporate",
            request,
            &format!("-copy_extensions copy -extfile <(echo {extension})"),
        )
    };
    with("subjectAltName=IP:127.0.0.1,IP:::1");
    bootstrap()
        .fails_only_with("cert-san-missing")
        .says("b-peer.crt lacks DNS:lb.example");
    with("extendedKeyUsage=serverAuth");
    bootstrap()
        .fails_only_with("cert-usage")
        .says("b-peer.crt lacks the clientAuth");
    sign(
        lab,
        "corporate",
        request,
        "-copy_extensions copy -subj /CN=other",
    );
    bootstrap().fails_only_with("cert-subject");
    lab.sh("cp requests/c-peer.crt requests/b-peer.crt");
    bootstrap()
        .fails_only_with("key-mismatch")
        .says("it is for c-peer.csr");
    lab.write(
        "requests/b-peer.crt",
        good.replace(&lab.read("corporate-issuing.crt"), ""),
    );
    bootstrap()
        .fails_only_with("cert-untrusted")
        .says("append it");
    assert!(!lab.path("c").exists());
    lab.write("requests/b-peer.crt", good);
    bootstrap().warns(&[]);
    cluster.start("c");
    cluster.put("kept", "value");

    let change = |ca: &str, command: &str, names: &str| {
        let command = format!("{command} --csr-dir requests");
        let before = lab.files("c/members");
        answer(lab, ca, cluster.attempt(&command), names);
        assert!(lab.files("c/members") == before);
        cluster.change(&command).warns(&[]);
    };
    cluster
        .attempt("renew")
        .fails_only_with("folder-ca-keyless")
        .says("--csr-dir");
    let served = cluster.served();
    change("corporate", "renew", all);
    assert!(
        cluster
            .served()
            .iter()
            .all(|certificate| !served.contains(certificate))
    );
    change(
        "corporate",
        &format!("replace {}", spec("b")),
        "b-peer b-server",
    );
    make_ca(lab, "next");
    change("next", "rotate-ca --ca-cert next.crt", all);
    cluster
        .change("rotate-ca --finish --csr-dir requests")
        .warns(&[]);
    change("next", &format!("add {}", spec("d")), "d-peer d-server");
    cluster.has_voters(&["a", "b", "c", "d"]);
    assert_eq!(
        (lab.read("c/members/a/pki/ca.crt"), cluster.get("kept")),
        (lab.read("next.crt"), "value".to_owned())
    );
    assert!(
        lab.files("requests")
            .keys()
            .all(|name| name.starts_with("used/"))
            && !lab.path("c/ca/ca.key").exists()
    );
}

#[test]
fn tls_is_turned_on_and_the_cluster_adopted_anew_by_requests() {
    let cluster = Cluster::with_http(lab::etcd_release(), 1);
    let lab = &cluster.lab;
    make_ca(lab, "corporate");
    let enable = "enable-tls --accept-pause --ca-cert corporate.crt --csr-dir requests";
    cluster
        .attempt(&format!("{enable} --dry-run"))
        .warns(&AWAITING)
        .acts("would-create");
    assert!(!lab.path("requests").exists());
    answer(
        lab,
        "corporate",
        cluster.attempt(enable),
        "a-peer a-server apiserver-etcd-client",
    );
    cluster.change(enable);
    cluster.change("enable-tls --finish --accept-pause");
    cluster.has_only_https();

    let adopt = || {
        lab.json(
            "members adopt --dir again --algorithm ECDSA-P256 --csr-dir requests \
             c/members/a/etcd.env",
        )
    };
    answer(lab, "corporate", adopt(), "apiserver-etcd-client");
    adopt().succeeds();
    assert!(cluster.admits("again/control-plane"));
}

#[test]
fn the_directories_own_ca_gives_way_to_one_whose_key_is_elsewhere() {
    let cluster = Cluster::with_tls(1);
    let lab = &cluster.lab;
    let key = cluster.lab.read("c/ca/ca.key").into_bytes();
    make_ca(lab, "corporate");
    let rotate = "rotate-ca --accept-pause --csr-dir requests";
    let first = format!("{rotate} --ca-cert corporate.crt");
    answer(
        lab,
        "corporate",
        cluster.attempt(&first),
        "a-peer a-server apiserver-etcd-client",
    );
    cluster.change(&first);
    cluster.change(&format!("{rotate} --finish"));
    lab.json("members status --dir c").warns(&[]);
    assert!(
        lab.files("c/ca")
            .iter()
            .any(|(name, (_, content))| name.starts_with("ca.key.bak-") && *content == key)
    );
}

#[test]
fn cfssl_signs_for_the_members_and_for_a_control_plane_that_has_no_ca_key() {
    let network = Network::new(&["a", "cp1"]);
    Ca::new("corporate").pair.write(&network, "corporate");
    Ca::new("kubernetes").pair.write(&network, "kubernetes");
    let profile = |usages: &[&str]| serde_json::json!({"expiry": "2000h", "usages": usages});
    let profiles = serde_json::json!({
        "serverAuth,clientAuth": profile(&["signing", "server auth", "client auth"]),
        "serverAuth": profile(&["signing", "server auth"]),
        "clientAuth": profile(&["signing", "client auth"]),
    });
    let config =
        serde_json::json!({"signing": {"default": profile(&["signing"]), "profiles": profiles}});
    network.write("cfssl.json", config.to_string());
    network.write(
        "sign.sh",
        format!(
            "set -o pipefail; PATH={}:$PATH\ncfssl sign -ca ${{CA:-corporate}}.crt -ca-key \
             ${{CA:-corporate}}.key -config cfssl.json -profile \"$CSR_USAGES\" - | cfssljson \
             -bare -stdout\n",
            tool("cfssl", "cfssl").with_file_name("").display()
        ),
    );
    network.sh("printf '#!/bin/bash\\n. ./sign.sh\\n' >sign; chmod +x sign");
    let bootstrap = "members bootstrap --dir c --member a={a} --ssh --ca-cert corporate.crt \
                     --algorithm ECDSA-P256 --kubernetes-version 1.34.3 --sign-with";
    network
        .product(&format!("{bootstrap} false"))
        .fails_only_with("change-signer-failed");
    network.product(&format!("{bootstrap} ./sign")).warns(&[]);

    network.put(
        "cp1",
        "/etc/kubernetes/kubeadm.yaml",
        &(network.read("c/control-plane/kubeadm.yaml") + "encryptionAlgorithm: ECDSA-P256\n"),
    );
    network.put(
        "cp1",
        "/etc/kubernetes/pki/etcd/ca.crt",
        &network.read("corporate.crt"),
    );
    network.put(
        "cp1",
        "/etc/kubernetes/pki/ca.crt",
        &network.read("kubernetes.crt"),
    );
    let prepare = || {
        network.product(
            "prepare --ssh {cp1} --config /etc/kubernetes/kubeadm.yaml --csr-dir /etc/requests",
        )
    };
    let sign = |name: &str| {
        let ca = if name == "apiserver-etcd-client" {
            "corporate"
        } else {
            "kubernetes"
        };
        let usages = if name == "apiserver" {
            "serverAuth"
        } else {
            "clientAuth"
        };
        let request = format!("hosts/cp1/etc/requests/{name}");
        network.sh(&format!(
            "CA={ca} CSR_USAGES={usages} ./sign <{request}.csr >{request}.crt"
        ));
    };
    assert!(prepare().succeeds().json["next"].is_null());
    let requests = network.files("hosts/cp1/etc/requests");
    let names: Vec<_> = requests
        .keys()
        .filter_map(|name| name.strip_suffix(".csr"))
        .collect();
    assert_eq!(names.len(), 8, "{names:?}");
    names
        .iter()
        .filter(|name| **name != "super-admin.conf")
        .for_each(|name| sign(name));
    assert!(prepare().warns(&["ca-keyless-kubeconfig"]).json["next"].is_null());
    let by_kubeadm = "kubeadm init phase certs all --config /etc/kubernetes/kubeadm.yaml 2>&1";
    assert!(
        network
            .on("cp1", &format!("! {by_kubeadm}"))
            .contains("super-admin.conf")
    );
    sign("super-admin.conf");
    assert!(prepare().warns(&[]).json["next"].is_string());
    let said = network.on(
        "cp1",
        "kubeadm init phase kubeconfig all --config /etc/kubernetes/kubeadm.yaml 2>&1",
    );
    assert!(
        said.matches("External CA mode").count() == 5 && !said.contains("unexpected"),
        "{said}"
    );
    network.start_api_server("cp1");
    network.on(
        "cp1",
        "kubeadm init phase upload-config kubeadm --config /etc/kubernetes/kubeadm.yaml",
    );

    network
        .change("renew --sign-with ./sign --control-plane {cp1}")
        .warns(&[]);
    let client = "pki/apiserver-etcd-client.crt";
    assert_eq!(
        network.get("cp1", &format!("/etc/kubernetes/{client}")),
        network.read(&format!("c/control-plane/{client}"))
    );
    assert!(
        network
            .api(
                "cp1",
                "/api/v1/namespaces/kube-system/configmaps/kubeadm-config"
            )
            .contains("external")
    );
}
