//! `init phase upload-certs`, `join phase control-plane-prepare`, and `prepare` with a join line.

use lab::control_plane::{ControlPlane, KEY, SECRET, TOKEN};
use lab::{Lab, Site};
use serde_json::Value;

use super::{Machine, assert_same, describe};

const PHASE: &str = "kubeadm join phase control-plane-prepare";

#[test]
fn a_script_that_shares_and_joins_makes_the_same_files() {
    let plane = ControlPlane::start("1.34");
    let machines = Machine::pair(&plane, "1.34");
    let server = plane.api.address();
    let pin = plane.pin();
    let line = format!("{server} --token {TOKEN} --discovery-token-ca-cert-hash {pin}");
    let node = "--control-plane --apiserver-advertise-address 203.0.113.12";
    let upload = "kubeadm init phase upload-certs --config kubeadm.yaml --kubeconfig admin.conf";
    let take = || {
        let files = describe(&plane, "second");
        plane.remove("second");
        files
    };

    for machine in &machines {
        // None of these has anything to do.
        let idle = format!(
            "{upload}; {PHASE} download-certs {line} --control-plane
             {PHASE} download-certs {line} --certificate-key {KEY}; {PHASE} certs {line}"
        );
        machine.run_in_cluster(&idle).succeeds();
        assert!(
            !plane.path("second").exists()
                && plane.api.request(&plane, "GET", SECRET, &Value::Null).0 == 404
        );
    }

    let script = format!(
        "key=$({upload} --upload-certs | tail -1)
         mkdir -p second/pki; echo stale > second/pki/ca.crt; chmod 644 second/pki/ca.crt
         {PHASE} download-certs {line} --control-plane --certificate-key $key
         cmp pki/ca.key second/pki/ca.key; rm -f second/pki/ca.crt.bak-*
         {PHASE} certs {line} {node}"
    );
    let [theirs, ours] = machines.each_ref().map(|machine| {
        machine.run_in_cluster(&script).succeeds();
        take()
    });
    assert_same(&theirs, &ours);
    assert_eq!(ours.len(), 15);

    // The line that kubeadm prints does all of that, and kubeadm finds nothing left to make.
    plane.upload_with_key().succeeds();
    let printed = machines[0]
        .run_in_cluster(&format!(
            "kubeadm token create --print-join-command --certificate-key {KEY} --kubeconfig \
             admin.conf"
        ))
        .succeeds()
        .stdout;
    let arguments = printed.trim().strip_prefix("kubeadm join ").unwrap();
    let prepare =
        format!("kubeadm prepare {arguments} --apiserver-advertise-address 203.0.113.12 -v");
    let relatives = "--cri-socket unix:///none --ignore-preflight-errors all --skip-phases a,b \
                     --apiserver-bind-port 6444";
    let run = machines[1]
        .run_in_cluster(&format!("{prepare} {relatives} -o json"))
        .warns(&[]);
    let token = arguments
        .split_once("--token ")
        .unwrap()
        .1
        .split(' ')
        .next()
        .unwrap();
    assert!(
        !run.to_string().contains(&token[7..]) && !run.to_string().contains(KEY),
        "{run}"
    );
    assert_eq!(run.json["next"], "kubeadm join ARGUMENTS");
    let checked = machines[0]
        .run_in_cluster(&format!("{PHASE} certs {line} {node}"))
        .succeeds();
    assert!(!checked.stdout.contains("Generating"), "{checked}");
    assert_same(&theirs, &take());

    // With a config, the name on the command line wins, and the certs phase downloads nothing.
    let script = format!(
        "{PHASE} download-certs --config join.yaml; {PHASE} certs --config join.yaml --node-name \
         other"
    );
    let [theirs, ours] = machines.each_ref().map(|machine| {
        machine.run_in_cluster(&script).succeeds();
        assert!(
            plane
                .sans("second/pki/apiserver.crt")
                .contains(&"DNS:other".to_owned())
        );
        take()
    });
    assert_same(&theirs, &ours);
    assert!(
        machines[1]
            .run_in_cluster(&format!("{PHASE} certs --config join.yaml -o json"))
            .exits(1)
            .has("pki-incomplete")
    );
    assert!(!plane.path("second/pki/ca.key").exists());

    // Without a config, where kubeadm would leave etcd's files out, ours follows the cluster's.
    plane.call("DELETE", SECRET, Value::Null);
    let script = format!(
        "mkdir -p second /etc/kubernetes; cp -a pki tls second/; cp admin.conf /etc/kubernetes/
         kubeadm init phase upload-certs --upload-certs --certificate-key {KEY} --skip-certificate-key-print
         kubeadm certs check-expiration; rm -r second"
    );
    assert!(
        !machines[1]
            .run_in_cluster(&script)
            .succeeds()
            .says("external-etcd-ca")
            .stdout
            .contains(KEY)
    );
    plane.join_phase("download-certs").succeeds();
    assert_eq!(take().len(), 9);
}

#[test]
fn we_refuse_the_flags_beside_a_config_that_kubeadm_refuses() {
    let site = Site::new();
    site.write(
        "join.yaml",
        site.kubeadm("1.34", "config print join-defaults")
            .succeeds()
            .stdout,
    );
    let download = format!("{PHASE} download-certs --config join.yaml");
    let calls = [
        format!(
            "kubeadm init phase upload-certs --upload-certs --config kubeadm.yaml \
             --certificate-key {KEY}"
        ),
        format!("{download} --certificate-key {KEY}"),
        format!("{download} --control-plane"),
        format!("{download} --token {TOKEN}"),
        format!("{download} --discovery-token {TOKEN}"),
        format!("{download} --tls-bootstrap-token {TOKEN}"),
        format!("{download} --discovery-file cluster.conf"),
        format!("{download} --discovery-token-ca-cert-hash sha256:{KEY}"),
        format!("{download} --discovery-token-unsafe-skip-ca-verification"),
        format!("{PHASE} certs --config join.yaml --apiserver-advertise-address 203.0.113.12"),
    ];
    let script: String = calls
        .iter()
        .map(|call| format!("if {call}; then exit 1; fi\n"))
        .collect();
    let [theirs, ours] =
        Machine::pair(&site, "1.34").map(|machine| machine.run(&script).succeeds());
    assert_eq!(
        theirs.stderr.matches("can not mix '--config'").count(),
        calls.len(),
        "{theirs}"
    );
    assert_eq!(
        ours.stderr.matches("cannot be used with").count(),
        calls.len(),
        "{ours}"
    );
}

#[test]
fn no_token_or_key_of_a_join_line_reaches_an_error() {
    let lab = Lab::new();
    let key = "5ec4e7".repeat(11);
    let token = "abcdef.5ec4e75ec4e75ec4";
    let key = &key[..64];
    let sound =
        format!("--token {token} --discovery-token-unsafe-skip-ca-verification --control-plane");
    for command in [
        "prepare",
        "join phase control-plane-prepare download-certs",
        "join",
    ] {
        for arguments in [
            format!("127.0.0.1:1 {sound} --certificate-key {key}"),
            format!("127.0.0.1:1 {sound} --certificate-key {key}x"),
            format!("127.0.0.1:1 {sound} --certificate-key {key} --discovery-token 5ec4e7short"),
            format!(
                "127.0.0.1:1 {sound} --certificate-key {key} --tls-bootstrap-token=5ec4e7short"
            ),
            format!("127.0.0.1:1 {sound} --certificate-key {key} --node-name {token}_"),
            format!("127.0.0.1:1 {sound} --discovery-token-ca-cert-hash {key}"),
            format!("127.0.0.1:1 {sound} {key}"),
            format!("127.0.0.1:1 --token {token} --control-plane={key}"),
            format!("{token} --control-plane"),
        ] {
            for format in ["text", "json"] {
                let run = lab.run(&format!("{command} {arguments} --rootfs . -v -o {format}"));
                assert!(
                    run.status != Some(0) && !run.to_string().contains("5ec4e7"),
                    "{command} {arguments}: {run}"
                );
            }
        }
    }
}
