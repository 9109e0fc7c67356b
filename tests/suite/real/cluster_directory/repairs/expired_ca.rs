//! `members renew` and `rotate-ca`, once the CA has expired.

use super::super::cluster::{Cluster, NAMES};
use super::super::kills::kill_at_every_step;
use super::watcher::Watcher;
use super::{member_ids, start_api_server};

/// The same CA with an end in the past, in every place, and then a restart.
fn expire_ca(cluster: &Cluster) {
    cluster.lab.sh(
        "openssl x509 -in c/ca/ca.crt -signkey c/ca/ca.key -days -1 -out expired.crt
                    for file in $(find c/ca c/members c/control-plane node -name ca.crt | grep -v node/pki/ca.crt); do cp expired.crt $file; done
                    ./apply restart c",
    );
    for url in cluster.endpoints("c/control-plane") {
        lab::wait_until("the member listens", || {
            std::net::TcpStream::connect(url.trim_start_matches("https://")).is_ok()
        });
    }
}

#[test]
fn renew_keeps_the_cas_key_and_rotate_ca_needs_none() {
    let cluster = Cluster::with_tls(3);
    let lab = &cluster.lab;
    let ids = member_ids(&cluster);
    let key = cluster.lab.read("c/ca/ca.key");
    let api = start_api_server(&cluster);
    Watcher::during(lab, &api, |watcher| {
        watcher.create("first");
        expire_ca(&cluster);
        for command in ["check --config node/kubeadm.yaml", "members status --dir c"] {
            let run = lab
                .json(&format!("{command} --timeout 2s"))
                .exits(1)
                .says("has expired")
                .says("members renew");
            assert!(!run.stdout.contains("MTU"), "{run}");
        }
        kill_at_every_step(
            &cluster,
            "renew --timeout 2s",
            &[("replace-expired-ca", &["a"])],
        )
        .warns(&[]);
        // This one has read the CA before its file was backdated, and the key is the same.
        watcher.create("second");
        watcher.comes_to_see(&["first", "second"]);
    });
    assert_eq!(
        (lab.read("c/ca/ca.key"), member_ids(&cluster)),
        (key.clone(), ids.clone())
    );
    lab.sh("openssl verify -CAfile c/ca/ca.crt c/ca/ca.crt node/pki/apiserver-etcd-client.crt");
    drop(api);

    expire_ca(&cluster);
    lab.remove("c/ca/ca.key");
    cluster
        .attempt("renew --timeout 2s")
        .fails_only_with("cert-expired")
        .says("members rotate-ca");
    kill_at_every_step(
        &cluster,
        "rotate-ca --timeout 2s",
        &[("replace-expired-ca", &["a"])],
    )
    .warns(&[]);
    cluster.has_voters(&NAMES);
    cluster.serves_the_directories_certificates();
    assert!(
        lab.read("c/ca/ca.key") != key
            && member_ids(&cluster) == ids
            && !lab.path("c/ca/next.crt").exists()
    );
    assert!(start_api_server(&cluster).holds(lab, "second"));
}
