//! `members status`

use lab::{Ca, Etcd, EtcdSpec, Lab, Leaf, Run, free_port, wait_until};
use serde_json::{Value, json};

fn column<'a>(run: &'a Run, field: &str) -> Vec<&'a Value> {
    run.json["members"]
        .as_array()
        .unwrap()
        .iter()
        .map(|member| &member[field])
        .collect()
}

#[test]
fn one_endpoint_shows_the_whole_cluster_as_it_fails() {
    let lab = Lab::new();
    let ca = Ca::new("etcd");
    let mut etcd = EtcdSpec::mutual(&ca, 3).start(&lab);
    etcd.add_learner(&lab);
    let (certificate, key) = ca.issue(Leaf::client("operator")).write(&lab, "client");
    let ca_file = lab.write("ca.crt", ca.pem());
    let external = format!(
        "{{endpoints: ['{}'], caFile: {ca_file}, certFile: {certificate}, keyFile: {key}}}",
        etcd.clients[0]
    );
    lab.write(
        "kubeadm.yaml",
        format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\netcd:\n  external: \
             {external}\n"
        ),
    );
    let status = || lab.json("members status --config kubeadm.yaml");
    wait_until("the learner is listed", || {
        status().json["members"][3]["role"] == "learner"
    });
    let run = status().warns(&[]);
    assert_eq!(
        run.json["quorum"],
        json!({"voters": 3, "healthy": 3, "needed": 2, "failuresTolerated": 1})
    );
    assert_eq!(
        column(&run, "role")
            .into_iter()
            .filter(|role| *role == "leader")
            .count(),
        1
    );
    assert_eq!(column(&run, "certificateDaysLeft"), [364; 4]);
    assert_eq!(column(&run, "quotaBytes"), [2_u64 << 30; 4]);

    let mut by_variables = lab.command(lab::program(), "members status --cacert ca.crt");
    by_variables
        .env("ETCDCTL_ENDPOINTS", etcd.clients[1].replace("https://", ""))
        .env("ETCDCTL_CERT", certificate)
        .env("ETCDCTL_KEY", key);
    Run::of(&mut by_variables)
        .succeeds()
        .says("of 2.0 GiB")
        .says("survives 1 more failure");
    lab.json(&format!(
        "members status --cacert ca.crt --endpoints {}",
        etcd.clients[0]
    ))
    .fails_only_with("etcd-client-cert-required");

    etcd.stop(2);
    wait_until("two members have a leader", || {
        status().json["quorum"]["failuresTolerated"] == 0
    });
    assert_eq!(
        column(&status().fails_with("etcd-refused"), "role")[2],
        "unreachable"
    );
    etcd.stop(1);
    wait_until("the quorum is lost", || {
        status().json["quorum"]["failuresTolerated"].is_null()
    });
    assert!(status().fails_with("etcd-refused").has("etcd-no-quorum"));
}

#[test]
fn the_quota_the_alarm_and_a_member_that_never_started() {
    let lab = Lab::new();
    let etcd = EtcdSpec {
        flags: "--quota-backend-bytes=3000000".to_owned(),
        ..EtcdSpec::plain(1)
    }
    .start(&lab);
    let status = || lab.json(&format!("members status --endpoints {}", etcd.clients[0]));
    let put = || etcd.etcdctl(&lab, &format!("put key {}", "x".repeat(40_000)));
    wait_until("the database is nearly full", || {
        put().status == Some(0) && status().has("member-quota")
    });
    etcd.etcdctl(
        &lab,
        &format!(
            "member add more --learner --peer-urls http://127.0.0.1:{}",
            free_port()
        ),
    )
    .succeeds();
    status().warns(&["member-unstarted", "member-quota"]);
    wait_until("the database is full", || put().status != Some(0));
    assert_eq!(
        status().fails_only_with("etcd-nospace").json["members"][0]["alarms"],
        json!(["NOSPACE"])
    );
}

#[test]
fn user_and_password() {
    let lab = Lab::new();
    let etcd: Etcd = EtcdSpec::plain(1).start(&lab);
    for step in [
        "user add root:sesame",
        "user grant-role root root",
        "auth enable",
    ] {
        etcd.etcdctl(&lab, step).succeeds();
    }
    let status = format!("members status --endpoints {}", etcd.clients[0]);
    let mut by_variables = lab.command(lab::program(), &status);
    let runs = [
        lab.json(&format!("{status} --user root:sesame")).warns(&[]),
        Run::of(
            by_variables
                .env("ETCDCTL_USER", "root")
                .env("ETCDCTL_PASSWORD", "sesame"),
        )
        .succeeds()
        .says("leader"),
        lab.json(&format!("{status} --user root:sesame2"))
            .fails_only_with("etcd-auth-denied"),
        lab.json(&format!("{status} --user root")).exits(2),
    ];
    assert_eq!(runs[0].fields("members", "role"), ["leader"]);
    assert!(runs.iter().all(|run| !run.to_string().contains("sesame")));
}
