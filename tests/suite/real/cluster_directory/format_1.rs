//! A cluster directory that an earlier release left in the middle of a change.

use lab::{Ca, Leaf, free_port, project_file};

use super::cluster::{Cluster, NAMES};

/// tests/stored/format-1, running as it was when that release stopped. Also gives the new CA.
fn stored_cluster() -> (Cluster, Ca) {
    let cluster = Cluster::new("3.5");
    let ca = Ca::new("first");
    let next = Ca::new("second");
    let lab = &cluster.lab;
    lab.sh(&format!(
        "cp -r {} c",
        shlex::try_quote(project_file("tests/stored/format-1").to_str().unwrap()).unwrap()
    ));
    let ports: Vec<_> = (4001..=4006)
        .map(|stored| (format!("127.0.0.1:{stored}"), free_port()))
        .collect();
    for (file, (_, content)) in lab.files("c") {
        let text = String::from_utf8(content)
            .unwrap()
            .replace("/stored/c", &lab.at("c"));
        let text = ports.iter().fold(text, |text, (stored, port)| {
            text.replace(stored, &format!("@{port}"))
        });
        lab.write(&format!("c/{file}"), text.replace('@', "127.0.0.1:"));
    }
    ca.pair.write(lab, "c/ca/ca");
    ca.issue(Leaf::client("kube-apiserver-etcd-client"))
        .write(lab, "c/control-plane/pki/apiserver-etcd-client");
    lab.write("c/control-plane/pki/etcd/ca.crt", ca.pem());
    for name in NAMES {
        lab.write(&format!("c/members/{name}/pki/ca.crt"), ca.pem());
        for port in ["server", "peer"] {
            ca.issue(Leaf::server(&["127.0.0.1"]))
                .write(lab, &format!("c/members/{name}/pki/{port}"));
        }
    }
    cluster.start("c");
    cluster
        .etcdctl("c/control-plane", "put kept value")
        .succeeds();
    lab.sh("cp -r c/members/a/pki c/backups/*/a/");
    next.pair.write(lab, "c/ca/next");
    lab.write(
        "c/members/a/pki/ca.crt",
        format!("{}{}", ca.pem(), next.pem()),
    );
    (cluster, next)
}

#[test]
fn its_half_done_change_is_finished() {
    let (cluster, next) = stored_cluster();
    let lab = &cluster.lab;

    lab.json("members status --dir c").warns(&[]);
    cluster
        .attempt("renew")
        .fails_only_with("change-out-of-order")
        .says("members rotate-ca");

    assert_eq!(
        cluster.change("rotate-ca").json["plan"][0],
        "a: trust the new CA as well"
    );
    cluster.change("rotate-ca --finish");
    assert_eq!(lab.read("c/ca/ca.crt"), next.pem());
    // A new lifetime has cluster.json written again.
    cluster.change("renew --validity 90d");
    cluster.has_voters(&NAMES);
    cluster.etcdctl("c/control-plane", "get kept").says("value");
    let [directory, journal] = ["c/cluster.json", "c/change.json"]
        .map(|file| lab.read(file).parse::<serde_json::Value>().unwrap());
    assert_eq!(
        (
            &directory["validityHours"],
            &directory["formatVersion"],
            &journal["formatVersion"]
        ),
        (&2160.into(), &2.into(), &3.into())
    );
}

#[test]
fn its_half_done_step_can_be_taken_back() {
    let (cluster, _) = stored_cluster();
    cluster.attempt("rotate-ca --undo").succeeds();
    assert_eq!(
        cluster.lab.read("c/members/a/pki/ca.crt"),
        cluster.lab.read("c/ca/ca.crt")
    );
    cluster.change("renew");
    cluster.has_voters(&NAMES);
}
