//! Running members against their files.

use lab::{Ca, Lab, Leaf, free_port, wait_until};

use super::{Hosts, from_file};

#[test]
fn a_healthy_cluster_passes_until_members_stop() {
    let mut hosts = Hosts::new(3).start();
    hosts.check_all("").warns(&[]).says("m2 runs at");
    hosts.processes[2] = None;
    hosts.check_all("").fails_with("etcd-refused");
    assert_eq!(
        hosts
            .lab
            .run("members endpoints m2/etcd.env --live")
            .succeeds()
            .stdout
            .trim(),
        hosts.clients.join(",")
    );
    wait_until("two members have a leader", || {
        hosts.check(0).has("etcd-member-down")
    });
    hosts
        .check(0)
        .fails_only_with("etcd-member-down")
        .says("member m2 is down");
    hosts.processes[1] = None;
    hosts.check(0).fails_only_with("etcd-no-quorum");
}

#[test]
fn a_bootstrapped_cluster_passes_without_a_warning() {
    for release in ["3.4", "3.5"] {
        let lab = Lab::new();
        let members = ["a", "b", "c"]
            .map(|name| format!("--member {name}=127.0.0.1:{}:{}", free_port(), free_port()));
        lab.run(&format!(
            "members bootstrap --dir cluster --in-place {}",
            members.join(" ")
        ))
        .succeeds();
        let files = ["a", "b", "c"].map(|name| format!("cluster/members/{name}/etcd.env"));
        let check = format!("members check {}", files.join(" "));
        lab.json(&format!("{check} --offline")).warns(&[]);
        let processes = files
            .each_ref()
            .map(|file| from_file(&lab, file, release, &format!("{file}.log")));
        wait_until("all serve", || {
            processes
                .iter()
                .all(|process| process.log().contains("serving client"))
        });
        assert_eq!(
            lab.json(&check).warns(&[]).fields("members", "etcdVersion"),
            [release; 3]
        );
        assert_eq!(
            lab.json(&format!("{check} --etcd-version 3.5"))
                .has("member-release"),
            release == "3.4"
        );
        lab.json(&check.replace(".env", ".service")).warns(&[]);
        assert_eq!(
            lab.json("members status --dir cluster").warns(&[]).json["quorum"]["failuresTolerated"],
            1
        );
    }
}

#[test]
fn stored_peer_urls_that_still_say_http() {
    let hosts = Hosts::new(2);
    let switch = |hosts: &Hosts, to_tls: bool| {
        for (index, peer) in
            (0..2).flat_map(|index| hosts.peers.iter().map(move |peer| (index, peer)))
        {
            let plain = peer.replace("https", "http");
            if to_tls {
                hosts.edit(index, &plain, peer)
            } else {
                hosts.edit(index, peer, &plain)
            }
        }
    };
    switch(&hosts, false);
    let mut hosts = hosts.start();
    switch(&hosts, true);
    hosts
        .check_all("")
        .fails_with("member-stored-peer-url")
        .says("etcdctl member update");
    hosts.spawn_all();
    (0..2)
        .for_each(|index| hosts.wait_for(index, "first record does not look like a TLS handshake"));
    hosts
        .check_all("--timeout 2s")
        .fails_only_with("member-stored-peer-url");
}

#[test]
fn members_that_were_founded_apart() {
    let hosts = Hosts::new(2);
    let whole = format!("m0={},m1={}", hosts.peers[0], hosts.peers[1]);
    let own = [0, 1].map(|index| format!("m{index}={}", hosts.peers[index]));
    (0..2).for_each(|index| hosts.edit(index, &whole, &own[index]));
    let hosts = hosts.start();
    (0..2).for_each(|index| hosts.edit(index, &own[index], &whole));
    for run in [hosts.check_all(""), hosts.check(0)] {
        assert!(
            run.fails_only_with("etcd-cluster-mismatch")
                .has("member-running-alone")
        );
    }
}

#[test]
fn files_that_changed_under_a_running_member() {
    let mut hosts = Hosts::new(1).start();
    hosts
        .ca
        .issue(Leaf::server(&["127.0.0.1"]).valid(0, 700))
        .write(&hosts.lab, "m0/new");
    hosts.edit(0, "/server.", "/new.");
    hosts
        .check(0)
        .warns(&["member-stale"])
        .says("an older certificate");
    hosts.spawn(0);
    hosts.wait_for(0, "serving client traffic");
    hosts.check(0).warns(&[]);
    // As seen from a machine without the data directory, where only the running member shows that
    // the list is history.
    hosts.lab.write(
        "copy.env",
        hosts
            .lab
            .read("m0/etcd.env")
            .replace("/data", "/elsewhere")
            .replace("CLUSTER=m0", "CLUSTER=old"),
    );
    hosts
        .lab
        .json("members check copy.env")
        .warns(&["member-initial-cluster", "member-stale"])
        .says("in its running process");
    let twin = Ca::new("etcd-ca");
    hosts.lab.write("m0/ca.crt", twin.pem());
    let kept = ["new.crt", "new.key"]
        .map(|file| (format!("m0/{file}"), hosts.lab.read(&format!("m0/{file}"))));
    twin.issue(Leaf::server(&["127.0.0.1"]))
        .write(&hosts.lab, "m0/new");
    assert!(
        hosts
            .check(0)
            .says("started with another CA of the same name")
            .has("member-stale")
    );
    kept.iter()
        .for_each(|(file, text)| drop(hosts.lab.write(file, text)));
    hosts.lab.write(
        "m0/ca.crt",
        [hosts.ca.pem(), Ca::new("next").pem()].concat(),
    );
    hosts
        .check(0)
        .warns(&["member-stale"; 2])
        .says("only at start");
}

#[test]
fn the_source_address_rule_is_etcds() {
    let mut hosts = Hosts::at(2, "127.0.0.2");
    hosts
        .check_all("--offline")
        .fails_only_with("member-source-address")
        .says("IP:127.0.0.1");
    hosts.spawn_all();
    (0..2).for_each(|index| hosts.wait_for(index, "not 127.0.0.1"));
    // With this line in the only file at hand, it takes a call to the peer to find the fault.
    hosts.lab.write(
        "lenient.env",
        hosts.lab.read("m0/etcd.env")
            + "ETCD_EXPERIMENTAL_PEER_SKIP_CLIENT_SAN_VERIFICATION=true\n",
    );
    hosts
        .lab
        .json("members check lenient.env --timeout 2s")
        .fails_only_with("member-source-address")
        .says("closes the connection");
    // A member that is killed in its first moments may leave data that it cannot start from.
    hosts.processes.fill_with(|| None);
    (0..2).for_each(|index| hosts.lab.remove(&format!("m{index}/data")));
    for (index, source) in ["127.0.0.1", "localhost"].into_iter().enumerate() {
        hosts
            .ca
            .issue(Leaf::server(&["127.0.0.2", source]))
            .write(&hosts.lab, &format!("m{index}/peer"));
    }
    hosts.start().check_all("").warns(&[]);
}

#[test]
fn a_peer_without_a_file_here_refuses_us() {
    let mut hosts = Hosts::new(2);
    hosts.lab.write("m1/ca.crt", Ca::new("other").pem());
    hosts.spawn_all();
    (0..2).for_each(|index| hosts.wait_for(index, "serving peer traffic"));
    hosts
        .lab
        .json("members check m0/etcd.env --timeout 2s")
        .fails_only_with("member-peer-rejected")
        .says("other");
}
