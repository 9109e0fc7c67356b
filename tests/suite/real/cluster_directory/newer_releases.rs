//! What is particular to etcd 3.6 and 3.7. Only their makers publish those, so these tests run
//! under scripts/test-long.

use lab::wait_until;

use super::cluster::{Cluster, NAMES};
use super::network::Network;
use super::restart_and_upgrade::{upgrade_to, versions};
use super::writer::under_writes;

/// etcd's guide asks for a later 3.5 than the one that the tests run.
fn to_3_6() -> String {
    format!("{} --allow upgrade-path", upgrade_to("3.6"))
}

fn cluster_of(release: &'static str, size: usize, flags: &str) -> Cluster {
    let cluster = Cluster::new(release);
    cluster
        .bootstrap(size, &format!("--algorithm ECDSA-P256 {flags}"))
        .start("c");
    cluster
}

#[test]
#[ignore = "needs etcd 3.6 and 3.7"]
fn from_3_5_to_3_7_and_back_by_etcds_own_downgrade_under_writes() {
    let cluster = cluster_of("3.5", 3, "");
    let all_run = |release: &str| assert_eq!(versions(&cluster).0, [release; 3]);
    let upgrade = |release: &str| {
        cluster.change(&if release == "3.6" {
            to_3_6()
        } else {
            upgrade_to(release)
        });
        cluster.change("upgrade --finish --allow upgrade-path");
        all_run(release);
    };

    let write = |number| {
        cluster
            .etcdctl(
                "c/control-plane",
                &format!("--command-timeout 2s put w/{number} x"),
            )
            .status
            == Some(0)
    };
    let acknowledged = under_writes(write, || {
        upgrade("3.6");
        cluster.change("upgrade --undo");
        all_run("3.5");
        upgrade("3.6");

        cluster
            .attempt(&upgrade_to("3.7"))
            .fails_only_with("member-data-release")
            .says("snapshot-count=1");
        cluster.change("restart --set snapshot-count=1");
        cluster.change("restart --unset snapshot-count");
        upgrade("3.7");
        cluster.change("upgrade --undo");
        all_run("3.6");
    });

    let stored = cluster
        .etcdctl("c/control-plane", "get --prefix w/ --keys-only")
        .succeeds()
        .stdout;
    assert!(
        acknowledged
            .iter()
            .all(|number| stored.contains(&format!("w/{number}\n")))
    );
}

#[test]
#[ignore = "needs etcd 3.6"]
fn v2_keys_that_are_only_in_the_log_are_found_and_the_fix_works() {
    let cluster = Cluster::with_http("3.5", 1);
    let call = |arguments: &str| {
        let url = &cluster.endpoints("c/control-plane")[0];
        cluster
            .lab
            .sh(&format!("curl -fsS {url}/v2/keys/flannel {arguments}"));
    };
    cluster.change("restart --accept-pause --set enable-v2=true");
    call("-X PUT -d value=network");
    cluster.change("restart --accept-pause --unset enable-v2");

    let upgrade = format!("{} --accept-pause", to_3_6());
    cluster
        .attempt(&upgrade)
        .fails_only_with("member-data-release")
        .says("--set enable-v2=true");
    cluster.change("restart --accept-pause --set enable-v2=true --set snapshot-count=1");
    call("-X DELETE");
    cluster.change("restart --accept-pause --unset enable-v2 --unset snapshot-count");

    cluster.change(&upgrade);
    cluster.change("upgrade --finish --accept-pause --allow upgrade-path");
    assert_eq!(versions(&cluster).0, ["3.6"]);
}

#[test]
#[ignore = "needs etcd 3.6"]
fn a_setting_that_only_3_6_has_is_set_checked_adopted_and_restored() {
    let network = Network::with_etcd("3.6", &NAMES[..2]);
    network.bootstrap(&NAMES[..2], "--set watch-progress-notify-interval=5s");
    network.etcdctl("put key saved").succeeds();
    network.product("members check --ssh {a}").succeeds();
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    network.sh("mv c first");
    network
        .product(
            "members adopt --dir c --ssh {a} --ca-cert first/ca/ca.crt --ca-key \
                 first/ca/ca.key",
        )
        .succeeds();

    for name in &NAMES[..2] {
        network.on(name, "systemctl stop etcd.service");
    }
    network.change("restore backup.db");
    assert_eq!(network.value_of("key"), "saved");
}

#[test]
#[ignore = "needs etcd 3.7"]
fn data_without_a_snap_file_is_sound_on_3_7() {
    let cluster = cluster_of("3.7", 1, "--set snapshot-count=3");
    for number in 0..10 {
        cluster.put("key", &number.to_string());
    }
    cluster.by_hand("stop", "a");
    cluster.lab.sh("rm -f c/data/a/member/snap/*.snap");

    let checked = cluster
        .lab
        .json("members check c/members/a/etcd.env --etcd-version 3.7");
    assert!(
        checked
            .codes("error")
            .iter()
            .all(|code| !code.starts_with("member-data")),
        "{checked}"
    );
    cluster.change("recover --rebuild");
    wait_until("it serves", || cluster.admits("c/control-plane"));
    assert_eq!(cluster.get("key"), "9");
}
