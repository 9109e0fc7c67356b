//! What real members' metrics show.

use std::net::TcpStream;

use lab::hosts::Hosts;
use lab::wait_until;

use super::{DataFaults, ask};

#[test]
fn leaders_that_keep_changing_are_counted() {
    let hosts = Hosts::new(2).start();
    let all = hosts.clients.join(",");
    for id in [hosts.id(0), hosts.id(1)].iter().cycle().take(10) {
        wait_until("the leader moves", || {
            hosts.etcdctl(&all, &format!("move-leader {id}")).status == Some(0)
        });
    }
    // The members are young, so that it is no warning yet.
    let run = ask(&hosts, "members status").warns(&[]);
    assert_eq!(run.finding("etcd-leader-changes")["severity"], "note");
}

#[test]
fn a_member_that_falls_silent_is_down_though_its_connections_stand() {
    let hosts = Hosts::new(3).start();
    let all = hosts.clients.join(",");
    let first = hosts.id(0);
    wait_until("m0 leads", || {
        hosts.etcdctl(&all, &format!("move-leader {first}")).status == Some(0)
    });
    hosts.endpoints(&hosts.clients[..2]);
    ask(&hosts, "check").warns(&["etcd-member-unlisted"]);
    hosts.sh(&format!(
        "kill -STOP {}",
        hosts.processes[2].as_ref().unwrap().id()
    ));
    // An election on a loaded machine spoils a run.
    wait_until("m2 is called down", || {
        hosts.on_config("check --timeout 3s").codes("error") == ["etcd-member-down"]
    });
}

#[test]
fn connections_are_a_warning_before_the_limit_and_the_cause_at_it() {
    let hosts = Hosts::new(1);
    hosts.write(
        "limited.env",
        format!("{}ulimit -n 350\n", hosts.read(&Hosts::file(0))),
    );
    let etcd = lab::hosts::from_file(&hosts, "limited.env", lab::etcd_release(), "etcd.log");
    wait_until("etcd serves", || {
        etcd.log().contains("serving client traffic")
    });
    let address = hosts.clients[0].trim_start_matches("https://");
    let connect = |count| {
        (0..count)
            .map(|_| TcpStream::connect(address).unwrap())
            .collect::<Vec<_>>()
    };
    ask(&hosts, "check").warns(&[]);
    let _held = connect(160);
    ask(&hosts, "check")
        .warns(&["etcd-open-files"])
        .says("limit of 350");
    let _more = connect(60);
    hosts
        .etcdctl(&hosts.clients[0], "put key value --command-timeout 1s")
        .exits(1);
    hosts
        .json("members check m0/etcd.env --timeout 5s")
        .fails_only_with("etcd-timeout")
        .says("the member has a quorum");
}
