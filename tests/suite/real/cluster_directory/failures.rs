//! What stops a rolling change, and what it leaves behind.

use lab::{Ca, Leaf, Run};

use super::cluster::{Cluster, NAMES, spec};

#[test]
fn a_failing_apply_and_a_lost_member_are_taken_back() {
    let cluster = Cluster::with_http(lab::etcd_release(), 3);
    let lab = &cluster.lab;
    let files = || cluster.lab.files("c/members");
    let before = files();
    cluster.before_each_apply("echo the host is unreachable; exit 3");
    cluster
        .attempt("enable-tls")
        .fails_only_with("change-apply-failed")
        .logs("the host is unreachable")
        .says("it is healthy");
    assert!(files() == before);
    cluster
        .attempt(&format!("add {}", spec("d")))
        .fails_only_with("change-apply-failed")
        .says("removed from the cluster again");
    cluster.before_each_apply("");
    cluster.has_voters(&NAMES);

    // The first member to get an https peer URL does not start with it.
    let at_https_peer_url =
        |then| format!("! grep -q LISTEN_PEER_URLS=https $MEMBER_DIR/etcd.env || {then}");
    cluster.before_each_apply(&at_https_peer_url("exit 1"));
    cluster
        .attempt("enable-tls")
        .fails_only_with("change-apply-failed")
        .says("previous files and peer URL again");
    cluster.before_each_apply(&at_https_peer_url("export MEMBER_ACTION=stop"));
    cluster
        .attempt("enable-tls --wait 25s")
        .fails_only_with("change-member-lost")
        .says("previous files and peer URL again");
    cluster.has_voters(&NAMES);
    assert!(cluster.listed().iter().all(|member| {
        member["peerURLs"][0]
            .as_str()
            .unwrap()
            .starts_with("http://")
    }));
    assert!(NAMES.iter().all(|name| {
        !lab.read(&format!("c/members/{name}/etcd.env"))
            .contains("PEER_URLS=https")
    }));

    cluster.before_each_apply("");
    cluster.change("enable-tls");
    assert_eq!(
        cluster.change("enable-tls").json["plan"],
        serde_json::json!([])
    );
}

#[test]
fn a_member_that_never_returns_stops_everything_but_its_removal() {
    let cluster = Cluster::with_tls(3);
    let first = cluster
        .lab
        .json("members rotate-ca --dir c --yes")
        .succeeds()
        .json["next"][0]["member"]
        .clone();
    let lost = first.as_str().unwrap();
    cluster.by_hand("stop", lost);
    cluster.before_each_apply("exit 0");
    cluster
        .attempt("rotate-ca --wait 3s")
        .fails_only_with("change-member-lost")
        .says(&format!("{lost} IS STILL DOWN"));
    assert!(cluster.admits("c/control-plane"));
    cluster
        .attempt("renew")
        .fails_only_with("change-out-of-order")
        .says("members rotate-ca");

    cluster.before_each_apply("exit 1");
    cluster
        .change(&format!("remove {lost}"))
        .warns(&["change-quorum", "change-apply-failed"]);
    cluster.before_each_apply("");
    cluster.has_voters(
        &NAMES
            .into_iter()
            .filter(|name| *name != lost)
            .collect::<Vec<_>>(),
    );
    cluster
        .attempt("rotate-ca")
        .fails_only_with("change-quorum")
        .says("--accept-pause");
    cluster.change("rotate-ca --accept-pause");
    cluster.change(&format!("add {}", spec(lost)));
    cluster.change("rotate-ca --finish");
    cluster.has_voters(&NAMES);
}

#[test]
fn a_cluster_that_is_one_member_down_is_left_alone() {
    let cluster = Cluster::with_tls(3);
    cluster.by_hand("stop", "c");
    lab::wait_until("the others have a leader", || {
        cluster.admits("c/control-plane")
    });
    let files = || {
        cluster
            .lab
            .files("c")
            .into_iter()
            .filter(|(path, _)| !path.starts_with("data") && !path.starts_with("run"))
    };
    let before: Vec<_> = files().collect();
    for command in [
        "renew",
        "rotate-ca",
        "remove a",
        &format!("add {}", spec("d")),
    ] {
        cluster
            .attempt(&format!("{command} --timeout 2s"))
            .fails_only_with("change-member-down")
            .says("member c is not healthy");
    }
    assert!(files().eq(before));
}

#[test]
fn nothing_happens_without_consent_or_against_another_cluster() {
    let program = lab::program();
    let cluster = Cluster::with_tls(1);
    let lab = &cluster.lab;
    let add = format!("members add {} --dir c -o json", spec("b"));
    let before = lab.files("c/members");
    assert_eq!(
        lab.run(&format!("{add} --dry-run")).succeeds().json["plan"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    Run::with_input(&mut lab.command(lab::program(), &add), b"n\n")
        .fails_only_with("change-not-confirmed");
    lab.run(&add).exits(2).says("--yes");
    Run::of(&mut lab.command("flock", &format!("c {program} {add}")))
        .fails_only_with("folder-locked");
    cluster.attempt("remove a").fails_only_with("change-quorum");
    cluster
        .attempt("remove nobody")
        .succeeds()
        .says("there is no member nobody");
    cluster
        .attempt("rotate-ca --finish")
        .fails_only_with("change-out-of-order");
    cluster
        .attempt("add a=127.0.0.2")
        .fails_only_with("folder-conflict");
    assert!(lab.files("c/members") == before && !lab.path("c/snapshots").exists());

    let stray = format!(
        "member add x --learner --peer-urls https://127.0.0.1:{} -w json",
        lab::free_port()
    );
    let id = cluster.etcdctl("c/control-plane", &stray).succeeds().json["member"]["ID"]
        .as_u64()
        .unwrap();
    cluster
        .attempt("renew --timeout 2s")
        .fails_only_with("folder-mismatch")
        .says(&format!("members remove {id:x}"));
    cluster.change(&format!("remove {id:x}"));
    cluster.has_voters(&["a"]);

    lab.write(
        "c/members/a/etcd.env",
        lab.read("c/members/a/etcd.env") + "ETCD_ELECTION_TIMEOUT=soon\n",
    );
    let refused = cluster.attempt("rotate-ca --accept-pause").exits(1);
    assert!(
        refused.findings()[0]["message"]
            .to_string()
            .contains("ETCD_ELECTION_TIMEOUT"),
        "{refused}"
    );
    assert!(!lab.path("c/ca/next.key").exists());
}

#[test]
fn expired_certificates_are_renewed() {
    let cluster = Cluster::new(lab::etcd_release());
    let ca = Ca::new("own");
    let (certificate, key) = ca.pair.write(&cluster.lab, "own");
    cluster
        .bootstrap(
            3,
            &format!("--algorithm ECDSA-P256 --ca-cert {certificate} --ca-key {key}"),
        )
        .start("c");
    for stem in NAMES
        .iter()
        .flat_map(|name| ["server", "peer"].map(|port| format!("c/members/{name}/pki/{port}")))
    {
        ca.issue(Leaf::server(&["127.0.0.1"]).valid(-9, -1))
            .write(&cluster.lab, &stem);
    }
    ca.issue(Leaf::client("old").valid(-9, -1))
        .write(&cluster.lab, "c/control-plane/pki/apiserver-etcd-client");
    cluster
        .etcdctl("c/control-plane", "--command-timeout 2s get any")
        .exits(1)
        .logs("certificate has expired");
    let key = cluster.lab.read("c/members/a/pki/server.key");
    cluster.change("renew --san etcd.example.test");
    cluster.has_voters(&NAMES);
    assert_eq!(cluster.lab.read("c/members/a/pki/server.key"), key);
    cluster.lab.sh(
        "openssl x509 -in c/members/b/pki/server.crt -noout -text | grep DNS:etcd.example.test",
    );
}

pub fn turn_on_auth(release: &'static str) -> Cluster {
    let cluster = Cluster::new(release);
    cluster.bootstrap(1, "--algorithm ECDSA-P256").start("c");
    for arguments in [
        "user add root:sesame",
        "user add kube-apiserver-etcd-client --no-password",
        "auth enable",
    ] {
        cluster.etcdctl("c/control-plane", arguments).succeeds();
    }
    cluster
}

#[test]
fn with_etcds_auth_on_a_change_needs_a_root_user() {
    // This release tells its status only to root.
    let cluster = turn_on_auth("3.5");
    let add = format!("add {}", spec("b"));
    cluster
        .attempt(&format!("{add} --timeout 2s"))
        .fails_only_with("etcd-auth-denied")
        .says("--user root");
    let run = Run::of(
        cluster
            .command(&format!("{add} --user root -v"))
            .env("ETCDCTL_PASSWORD", "sesame"),
    )
    .succeeds();
    assert!(
        run.json["done"] == true && !run.to_string().contains("sesame"),
        "{run}"
    );

    // This release shows anyone its status, so the refusal comes later.
    let cluster = turn_on_auth("3.4");
    let add = format!("add {}", spec("b"));
    cluster
        .attempt(&add)
        .fails_only_with("change-snapshot-failed")
        .says("--user root");
    cluster
        .lab
        .json(&format!("members {add} --dir c --yes --user root:sesame"))
        .succeeds();
    cluster
        .attempt(&add)
        .fails_only_with("change-call-failed")
        .says("--user root");
}

#[test]
fn two_members_get_their_quorum_back_when_a_step_fails() {
    let cluster = Cluster::with_http(lab::etcd_release(), 2);
    // Without the stopped member, nobody can store its previous peer URL.
    cluster.before_each_apply(
        "if [ $MEMBER_ACTION = restart ] && grep -q LISTEN_PEER_URLS=https $MEMBER_DIR/etcd.env; then
           MEMBER_ACTION=stop ./apply; exit 1
         fi",
    );
    let failed = cluster
        .attempt("enable-tls --accept-pause")
        .fails_only_with("change-apply-failed");
    failed.says("previous files and peer URL again");
    cluster.before_each_apply("");
    cluster.change("enable-tls --accept-pause");
    cluster.has_voters(&["a", "b"]);
}

#[test]
fn a_ca_rotation_can_be_abandoned_until_it_is_finished() {
    let cluster = Cluster::with_tls(1);
    cluster.lab.sh("cp -r c/control-plane first-ca");
    let before = cluster.lab.files("c/members");

    cluster.change("rotate-ca --accept-pause");
    cluster.lab.sh("cp -r c/control-plane second-ca");
    let new_key = cluster.lab.read("c/ca/next.key");
    cluster.change("rotate-ca --undo --accept-pause");
    let kept = cluster.lab.files("c/ca");
    assert!(
        kept.values()
            .any(|(_, content)| content == new_key.as_bytes())
    );
    assert!(
        cluster.lab.files("c/members") == before && !cluster.lab.path("c/ca/next.key").exists()
    );
    assert!(cluster.admits("first-ca"));
    cluster.turns_away("second-ca");
    cluster
        .attempt("rotate-ca --finish")
        .fails_only_with("change-out-of-order");
}

#[test]
fn what_etcd_hides_from_a_user_who_is_not_root_is_listed_as_skipped() {
    let cluster = turn_on_auth(lab::etcd_release());
    let grants = [
        "role add api",
        "role grant-permission api readwrite / --prefix",
        "user grant-role kube-apiserver-etcd-client api",
    ];
    for arguments in grants {
        cluster
            .etcdctl(
                "c/control-plane",
                &format!("--user root:sesame {arguments}"),
            )
            .succeeds();
    }
    cluster.lab.json("members status --dir c").succeeds();
    cluster.change("restart --accept-pause --user root:sesame --set quota-backend-bytes=500000");
    let put = |number| {
        cluster.etcdctl(
            "c/control-plane",
            &format!("put /{number} {}", "x".repeat(120_000)),
        )
    };
    assert!((0..200).any(|number| put(number).stderr.contains("database space exceeded")));

    let status = cluster.lab.json("members status --dir c");
    assert!(
        status.has("etcd-nospace") || status.json["skipped"].to_string().contains("alarms"),
        "{status}"
    );
}

#[test]
fn a_signer_without_end_and_a_program_that_systemd_cannot_name_are_refused() {
    let lab = lab::Lab::new();
    Ca::new("corporate").pair.write(&lab, "corporate");
    let bootstrap = "members bootstrap --dir c --member a=192.0.2.1 --algorithm ECDSA-P256";

    lab.json(&format!(
        "{bootstrap} --ca-cert corporate.crt --sign-with yes"
    ))
    .fails_only_with("change-signer-failed");
    lab.run(&format!("{bootstrap} --etcd-binary \"/opt/bob's/etcd\""))
        .exits(2);
    assert!(!lab.path("c/members").exists());
}
