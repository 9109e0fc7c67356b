//! Situations from the field, each built with real etcd. The cause comes first.

use lab::{Ca, Etcd, Lab, Leaf, Run, free_port, wait_until};

use super::Hosts;

fn dies(hosts: &mut Hosts, index: usize, words: &str) {
    hosts.spawn(index);
    wait_until("etcd ends", || {
        hosts.processes[index].as_mut().unwrap().has_exited()
    });
    hosts.wait_for(index, words);
}

fn quick(size: usize) -> Hosts {
    let hosts = Hosts::new(size);
    let lines =
        "ETCD_HEARTBEAT_INTERVAL=50\nETCD_ELECTION_TIMEOUT=500\nETCD_STRICT_RECONFIG_CHECK=false";
    (0..size).for_each(|index| hosts.append(index, lines));
    hosts
}

#[test]
fn a_wiped_member_is_replaced_and_a_new_one_needs_the_clusters_list() {
    let mut hosts = quick(3).start();
    let lists_m2 = |index: usize| {
        hosts
            .etcdctl(&hosts.clients[index], "member list")
            .stdout
            .contains(&hosts.clients[2])
    };
    wait_until("both know that m2 has run", || lists_m2(0) && lists_m2(1));
    hosts.stop(2);
    hosts.lab.remove("m2/data");
    dies(&mut hosts, 2, "has already been bootstrapped");
    for run in [hosts.check_all(""), hosts.check(2)] {
        run.fails_with("member-data-lost")
            .says("kubeadm-etcd members replace m2");
    }

    let succeeds = |hosts: &Hosts, arguments: &str| {
        hosts.etcdctl(&hosts.clients[0], arguments).status == Some(0)
    };
    let list = hosts
        .etcdctl(&hosts.clients[0], "member list")
        .succeeds()
        .stdout;
    let id = list
        .lines()
        .find(|line| line.contains(" m2,"))
        .unwrap()
        .split(',')
        .next()
        .unwrap();
    wait_until("m2 is removed", || {
        succeeds(&hosts, &format!("member remove {id}"))
    });
    hosts
        .check(2)
        .fails_only_with("etcd-not-a-member")
        .says("never added");
    wait_until("m2 is added", || {
        succeeds(
            &hosts,
            &format!("member add m2 --peer-urls {}", hosts.peers[2]),
        )
    });
    wait_until("m1 has heard", || {
        hosts
            .etcdctl(&hosts.clients[1], "member list")
            .stdout
            .contains("unstarted")
    });
    hosts
        .check(2)
        .fails_only_with("member-join")
        .says("set ETCD_INITIAL_CLUSTER_STATE=existing");

    let stranger = format!("https://127.0.0.1:{}", free_port());
    hosts.append(2, "ETCD_INITIAL_CLUSTER_STATE=existing");
    hosts.edit(2, "CLUSTER=", &format!("CLUSTER=e={stranger},"));
    dies(&mut hosts, 2, "member count is unequal");
    let run = hosts
        .check_all("")
        .fails_with("member-join")
        .says(&format!("names e at {stranger}, which is not a member"));
    hosts.append(
        2,
        run.finding("member-join")["fix"]
            .as_str()
            .unwrap()
            .strip_prefix("set ")
            .unwrap(),
    );
    hosts.restart(2);
    hosts
        .lab
        .json("members check m2/etcd.env --log m2.log")
        .succeeds();
}

/// In a network of its own. etcd must end, and the product then runs.
const ON_ITS_HOST: &str = r#"
ip link set lo up
ip address add 192.0.2.11 dev lo
(set -a; . ./a.env; exec timeout 180 "$0") >a.log 2>&1 && exit 9
"$@"
"#;

#[test]
fn an_address_that_the_host_does_not_have() {
    let lab = Lab::new();
    let urls = "ETCD_ADVERTISE_CLIENT_URLS=http://192.0.2.11:2379\nETCD_LISTEN_CLIENT_URLS=http://192.0.2.11:2379";
    lab.write(
        "a.env",
        format!(
            "ETCD_NAME=a\nETCD_DATA_DIR={}\n{urls},http://198.51.100.7:2379\n",
            lab.at("data")
        ),
    );
    for flags in ["", "--offline"] {
        let mut command = lab.command("unshare", "--map-root-user --net bash -ec");
        command
            .arg(ON_ITS_HOST)
            .arg(lab::etcd_tool("etcd"))
            .arg(lab::program());
        let run =
            Run::of(command.args(
                format!("members check a.env --log a.log -o json {flags}").split_whitespace(),
            ));
        let run = run
            .fails_only_with("member-address-foreign")
            .says("does not have the address 198.51.100.7");
        run.says("cannot assign requested address");
    }
}

#[test]
fn both_kinds_of_cipher_list() {
    let mut hosts = quick(1);
    let lists = [
        ("TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384", "HTTP/2-required"),
        ("ECDHE-RSA-AES128-GCM-SHA256", "unexpected TLS cipher"),
    ];
    for (suite, words) in lists {
        hosts.append(0, &format!("ETCD_CIPHER_SUITES={suite}"));
        dies(&mut hosts, 0, words);
        hosts
            .check_all("--offline")
            .fails_only_with("member-value-invalid");
    }
}

#[test]
fn peers_that_all_moved_are_cut_off_whether_they_run_or_not() {
    let mut hosts = quick(2);
    for index in 0..2 {
        hosts
            .ca
            .issue(Leaf::server(&["127.0.0.1", "127.0.0.2"]))
            .write(&hosts.lab, &format!("m{index}/peer"));
    }
    hosts = hosts.start();
    for (index, peer) in (0..2).flat_map(|index| hosts.peers.iter().map(move |peer| (index, peer)))
    {
        hosts.edit(index, peer, &peer.replace("127.0.0.1", "127.0.0.2"));
    }
    let has_stored = |index| {
        let database = std::fs::read(hosts.path(format!("m{index}/data/member/snap/db"))).unwrap();
        let database = String::from_utf8_lossy(&database);
        hosts.clients.iter().all(|url| database.contains(url))
    };
    wait_until("both have stored the members", || {
        has_stored(0) && has_stored(1)
    });
    (0..2).for_each(|index| hosts.stop(index));
    hosts
        .check_all("")
        .fails_only_with("member-stored-peer-url")
        .says("all the others have moved too");
    hosts.spawn_all();
    (0..2).for_each(|index| hosts.wait_for(index, "serving peer traffic"));
    hosts
        .check_all("--timeout 2s")
        .fails_with("member-stored-peer-url")
        .says(&hosts.peers[0]);
}

#[test]
fn a_ca_demands_client_certificates_whatever_the_switch_says() {
    let hosts = quick(1);
    hosts.append(0, "ETCD_CLIENT_CERT_AUTH=false");
    let hosts = hosts.start();
    let anonymous = format!(
        "--endpoints {} --cacert m0/ca.crt --command-timeout 1s put key value",
        hosts.clients[0]
    );
    Run::of(&mut Etcd::etcdctl_command(&hosts.lab, &anonymous)).exits(1);
    hosts.wait_for(0, "client didn't provide a certificate");
    assert!(!hosts.check(0).succeeds().has("etcd-no-client-auth"));
}

/// In namespaces of its own, where calls to both members come from an address that has no name.
const WILDCARD: &str = r#"
ip link set lo up
ip address add 192.0.2.1/24 dev lo
printf '%s\n' '127.0.0.1 localhost' '192.0.2.11 a.example.test' '192.0.2.12 b.example.test' >hosts
mount --bind hosts /etc/hosts
for name in a b; do
  (set -a; . ./$name.env; exec "$0") >$name.log 2>&1 &
  started="${started-} $!"
done
trap "kill -9 $started; wait" EXIT
timeout 180 sh -c 'until grep -q "does not match any of DNSNames" a.log; do sleep 0.1; done'
"$@"
"#;

#[test]
fn a_wildcard_does_not_cover_the_address_that_peers_call_from() {
    let lab = Lab::new();
    let ca = Ca::new("ca");
    let trusted = lab.write("ca.crt", ca.pem());
    let (certificate, key) = ca
        .issue(Leaf::server(&["*.example.test"]))
        .write(&lab, "own");
    for (name, address) in [("a", "192.0.2.11"), ("b", "192.0.2.12")] {
        let mut settings = format!(
            "NAME={name} DATA_DIR={} LISTEN_CLIENT_URLS=https://{address}:2379 LISTEN_PEER_URLS=https://{address}:2380 \
             ADVERTISE_CLIENT_URLS=https://{name}.example.test:2379 INITIAL_ADVERTISE_PEER_URLS=https://{name}.example.test:2380 \
             INITIAL_CLUSTER=a=https://a.example.test:2380,b=https://b.example.test:2380",
            lab.at(name)
        );
        for side in ["", "PEER_"] {
            settings += &format!(
                " {side}CERT_FILE={certificate} {side}KEY_FILE={key} \
                 {side}TRUSTED_CA_FILE={trusted}"
            );
        }
        lab.write(
            &format!("{name}.env"),
            settings
                .split(' ')
                .map(|line| format!("ETCD_{line}\n"))
                .collect::<String>(),
        );
    }
    let mut command = lab.command("unshare", "--map-root-user --net --mount bash -ec");
    command
        .arg(WILDCARD)
        .arg(lab::etcd_tool("etcd"))
        .arg(lab::program());
    Run::of(command.args("members check a.env b.env --timeout 2s -o json".split(' ')))
        .fails_with("member-source-address");
}
