//! `certs`

use lab::{Ca, Lab, Leaf};

use super::{Machine, assert_same, compare, lab_with_configs};

const SET_UP: &str = "$real init phase certs all --config local.yaml >&2; $real init phase \
                      kubeconfig all --config local.yaml >&2";

#[test]
fn a_certificate_key_is_new_and_stands_alone() {
    let lab = Lab::new();
    let [theirs, ours] = Machine::pair(&lab, "1.34").map(|machine| {
        machine
            .run("kubeadm certs certificate-key; kubeadm certificates certificate-key")
            .succeeds()
            .stdout
    });
    let shape = |text: &str| text.replace(|c| matches!(c, '0'..='9' | 'a'..='f'), "x");
    assert_eq!(shape(&ours), shape(&theirs));
    assert_ne!(ours.lines().next(), ours.lines().last());
}

#[test]
fn generate_csr_makes_kubeadms_keys_requests_and_kubeconfigs() {
    compare(
        &lab_with_configs(),
        "1.34",
        "kubeadm certs generate-csr --config local.yaml",
        24,
    );
    let lab = lab_with_configs();
    let script = "lab=$PWD; cd /etc
        kubeadm certs generate-csr --config $lab/external.yaml --cert-dir kubernetes/a --kubeconfig-dir kubernetes/b";
    compare(&lab, "1.34", script, 24);

    let [theirs, ours] = Machine::pair(&lab, "1.34");
    let before = lab.files("ours");
    theirs.run(script).exits(1);
    ours.run(&format!("{script} -o json"))
        .fails_only_with("file-exists");
    assert_eq!(lab.files("ours"), before);
}

#[test]
fn renew_makes_kubeadms_certificates() {
    let lab = lab_with_configs();
    // Without a config kubeadm makes new keys of its default kind, and we keep those that are
    // there.
    for config in ["local.yaml", "external.yaml"] {
        lab.edit(config, "ECDSA-P256", "RSA-2048");
    }
    // This config has gained a name, which kubeadm's renewal does not add.
    lab.edit("external.yaml", "api.example.test", "new.example.test");
    let machines = Machine::pair(&lab, "1.34");
    machines[0]
        .run(&format!("{SET_UP}; cp -a /etc/kubernetes ours/"))
        .succeeds();
    for call in [
        "renew all --kubeconfig absent.conf",
        "renew etcd-peer --cert-dir /etc/kubernetes/pki --kubeconfig absent.conf",
        "renew apiserver --config external.yaml",
        "renew admin.conf --config external.yaml",
    ] {
        let [theirs, ours] = machines.each_ref().map(|machine| {
            let directory = format!("{}/kubernetes", machine.directory);
            let before = lab.files(&directory);
            machine.run(&format!("kubeadm certs {call}")).succeeds();
            let mut changed = lab.files(&directory);
            changed.retain(|name, file| {
                !name.ends_with(".key") && before.get(name).is_some_and(|old| old != file)
            });
            (Vec::from_iter(changed.into_keys()), machine.files())
        });
        assert!(
            !ours.0.is_empty() && ours.0 == theirs.0,
            "{call}: {:?} {:?}",
            ours.0,
            theirs.0
        );
        assert_same(&theirs.1, &ours.1);
    }
}

#[test]
fn renew_passes_over_what_is_absent_or_signed_elsewhere() {
    let script =
        "$real init phase certs all --config local.yaml; rm /etc/kubernetes/pki/etcd/ca.key
        kubeadm certs renew super-admin.conf
        kubeadm certs renew etcd-server
        kubeadm certs renew etcd-server --config external.yaml
        kubeadm certs renew all --config local.yaml
        if kubeadm certs renew kubelet.conf || kubeadm certs renew; then exit 1; fi";
    let lab = lab_with_configs();
    compare(&lab, "1.34", script, 21);
    let [_, ours] = Machine::pair(&lab, "1.34");
    ours.run("kubeadm certs renew admin.conf -o json")
        .warns(&["file-missing"]);
    ours.run("kubeadm certs renew etcd-server -o json")
        .warns(&["renew-needs-ca-key"]);
}

#[test]
fn check_expiration_has_kubeadms_columns_and_fields() {
    let lab = lab_with_configs();
    // No residual time is near a whole unit.
    lab.write(
        "local.yaml",
        lab.read("local.yaml")
            + "certificateValidityPeriod: 1020h\ncaCertificateValidityPeriod: 20000h\n",
    );
    let [theirs, ours] = Machine::pair(&lab, "1.34");
    theirs
        .run(&format!(
            "{SET_UP}; cd /etc/kubernetes; rm admin.conf pki/etcd/peer.crt \
             pki/front-proxy-ca.key; cp -a pki copy; rm copy/apiserver.crt"
        ))
        .succeeds();
    let script = r#"for each in apiserver:30h30m etcd-server:124h30m etcd-healthcheck-client:12012h scheduler.conf:80000h; do
        sed "s/1020h/${each#*:}/" local.yaml > other.yaml; kubeadm certs renew ${each%:*} --config other.yaml; done"#;
    theirs.run(script).succeeds();
    let machines = [
        Machine {
            directory: "theirs",
            ..ours
        },
        theirs,
    ];
    for flags in [
        "",
        "--config local.yaml --cert-dir /unused",
        "--cert-dir /etc/kubernetes/copy",
    ] {
        let [ours, theirs] = machines.each_ref().map(|machine| {
            let text = machine
                .run(&format!("kubeadm certs check-expiration {flags}"))
                .succeeds()
                .stdout;
            let cells = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
            let mut json = machine
                .run(&format!("kubeadm certs check-expiration {flags} -o json"))
                .succeeds()
                .json;
            let lists = ["certificates", "certificateAuthorities"].map(|list| {
                for entry in json[list].as_array_mut().unwrap() {
                    entry["residualTime"] =
                        (entry["residualTime"].as_i64().unwrap() / 86_400).into();
                }
                json[list].take()
            });
            (text.lines().map(cells).collect::<Vec<_>>(), lists)
        });
        assert_eq!(ours, theirs, "{flags}");
    }
}

#[test]
fn check_expiration_adds_the_external_etcd_and_only_warns_of_what_has_expired() {
    let lab = lab_with_configs();
    let ca = Ca::new("etcd-ca");
    let [_, ours] = Machine::pair(&lab, "1.34");
    lab.write("ours/tls/ca.crt", ca.pem());
    ca.issue(Leaf::client("client").valid(-30, -1))
        .write(&lab, "ours/tls/client");
    let run = ours
        .run("kubeadm certs check-expiration --config external.yaml")
        .succeeds()
        .logs("warning[cert-expired]");
    let row = run
        .stdout
        .lines()
        .find(|line| line.starts_with("apiserver-etcd-client"))
        .unwrap();
    assert_eq!(
        row.split_whitespace().skip(6).collect::<Vec<_>>(),
        ["<invalid>", "external-etcd-ca", "yes"]
    );
}
