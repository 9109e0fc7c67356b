//! Members that are down, removed, mistyped, or advertised at a URL that leads elsewhere.

use std::process::Command;

use lab::hosts::Hosts;
use lab::{Ca, Lab, Leaf, Process, Run, Site, free_port, wait_until};

use super::{DataFaults, ask, follow_fix, saved_snapshots};

/// The first report with this code. The members take a moment to notice a change.
fn once_it_has(site: &Site, command: &str, code: &str) -> Run {
    let mut found = None;
    wait_until(code, || found.insert(ask(site, command)).has(code));
    found.unwrap()
}

#[test]
fn a_mistyped_voter_takes_the_quorum_and_the_fix_needs_none() {
    let mut hosts = Hosts::new(1).start();
    let mistyped = format!("https://127.0.0.1:{}", free_port());
    hosts.etcdctl(&hosts.clients[0], "put /key kept").succeeds();
    hosts
        .etcdctl(
            &hosts.clients[0],
            &format!("member add more --peer-urls {mistyped}"),
        )
        .succeeds();
    let runs = ["check", "members status"].map(|command| {
        ask(&hosts, command)
            .fails_with("member-unstarted")
            .says(&mistyped)
            .says("members recover")
    });
    assert!(runs.iter().all(|run| !run.stdout.contains("member remove")));

    follow_fix(&hosts, &runs[0], "member-unstarted");
    follow_fix(&hosts, &runs[1], "etcd-no-quorum");
    assert_eq!(saved_snapshots(&hosts), 1);
    hosts.append(0, "ETCD_FORCE_NEW_CLUSTER=true");
    hosts.restart(0);
    hosts.edit(0, "ETCD_FORCE_NEW_CLUSTER=true", "");
    hosts.restart(0);
    assert_eq!(hosts.values(), ["kept"]);
    hosts.assert_sound();
}

#[test]
fn a_dead_voter_is_started_or_removed_and_is_then_named_as_no_member() {
    let mut hosts = Hosts::new(3).start();
    hosts.endpoints(&hosts.clients[..2]);
    ask(&hosts, "check")
        .warns(&["etcd-member-unlisted"])
        .says(&format!("add {}", hosts.clients[2]));
    hosts.stop(2);
    let run = once_it_has(&hosts, "check", "etcd-member-down")
        .fails_only_with("etcd-member-down")
        .says("start it");
    assert!(!run.has("etcd-member-unlisted"), "{run}");
    ask(&hosts, "members status")
        .fails_only_with("etcd-refused")
        .says("member remove");

    follow_fix(&hosts, &run, "etcd-member-down");
    assert_eq!(saved_snapshots(&hosts), 1);
    hosts.assert_sound();
    hosts.endpoints(&hosts.clients);
    ask(&hosts, "check")
        .fails_only_with("etcd-refused")
        .says("not a member of the cluster, or no longer");
    hosts
        .check(2)
        .fails_only_with("etcd-not-a-member")
        .says("the other members do not list it");
}

#[test]
fn a_member_that_is_cut_off_does_not_learn_of_its_removal() {
    let mut hosts = Hosts::new(3).start();
    let remove = format!("member remove {}", hosts.id(2));
    // etcd reads the pair at each handshake, and the restarts end the connections that it has.
    Ca::new("other")
        .issue(Leaf::server(&["127.0.0.1"]))
        .write(&hosts, "m2/peer");
    hosts.stop(0);
    hosts.stop(1);
    (0..2).for_each(|index| hosts.spawn(index));
    (0..2).for_each(|index| hosts.wait_for(index, "serving client traffic"));
    let cut_off = ask(&hosts, "check")
        .fails_only_with("etcd-no-quorum")
        .says("this member is cut off");
    assert!(!cut_off.stdout.contains("members recover"), "{cut_off}");

    wait_until("etcd removes it", || {
        hosts.etcdctl(&hosts.clients[0], &remove).status == Some(0)
    });
    for command in ["check", "members status"] {
        ask(&hosts, command)
            .fails_only_with("etcd-not-a-member")
            .says(&format!("m2 at {}", hosts.clients[2]));
    }
}

#[test]
fn a_learner_is_promoted_and_a_voter_that_never_started_is_removed() {
    let mut site = Site::with_etcd(1);
    site.etcds[0].add_learner(&site.lab);
    site.endpoints(&site.etcd().clients);
    follow_fix(
        &site,
        &ask(&site, "check").fails_only_with("etcd-learner"),
        "etcd-learner",
    );
    wait_until("the learner is a voter", || {
        ask(&site, "check").status == Some(0)
    });

    let add = format!(
        "member add more --peer-urls https://127.0.0.1:{}",
        free_port()
    );
    wait_until("etcd takes the member", || {
        site.etcd().etcdctl(&site, &add).status == Some(0)
    });
    follow_fix(
        &site,
        &ask(&site, "check").fails_only_with("member-unstarted"),
        "member-unstarted",
    );
    ask(&site, "check").warns(&[]);

    site.etcds[0].add_learner(&site.lab);
    ask(&site, "check").warns(&[]);
    site.etcds[0].stop(2);
    follow_fix(
        &site,
        &once_it_has(&site, "check", "etcd-member-down").exits(1),
        "etcd-member-down",
    );
    ask(&site, "check").warns(&[]);
}

#[test]
fn a_moved_peer_url_is_stored_by_the_fix() {
    let mut hosts = Hosts::new(1).start();
    hosts.edit(
        0,
        &hosts.peers[0],
        &format!("https://127.0.0.1:{}", free_port()),
    );
    hosts.restart(0);
    follow_fix(
        &hosts,
        &hosts.check(0).warns(&["member-stored-peer-url"]),
        "member-stored-peer-url",
    );
    hosts.check(0).warns(&[]);

    hosts.edit(
        0,
        "INITIAL_CLUSTER=",
        &format!("INITIAL_CLUSTER=m1=https://127.0.0.1:{},", free_port()),
    );
    follow_fix(&hosts, &hosts.check(0), "member-running-alone");
    assert_eq!(saved_snapshots(&hosts), 1);
}

/// A network namespace in which all of 192.0.2.0/24 is this machine's.
struct Network<'a> {
    lab: &'a Lab,
    _holder: Process,
}

impl<'a> Network<'a> {
    fn new(lab: &'a Lab) -> Self {
        let script = "ip link set lo up; ip address add 192.0.2.1/24 dev lo; echo $$ >pid; mv pid \
                      network; exec sleep 1h";
        let mut command = lab.command("unshare", "--map-root-user --net bash -ec");
        let holder = Process::spawn(command.arg(script), lab.path("network.log"));
        wait_until("the network is up", || lab.path("network").exists());
        Self {
            lab,
            _holder: holder,
        }
    }

    fn command(&self, line: &str) -> Command {
        let holder = self.lab.read("network");
        self.lab.command(
            "nsenter",
            &format!("--target {holder} --user --net --preserve-credentials {line}"),
        )
    }
}

#[test]
fn members_that_advertise_loopback_first_are_asked_at_their_other_url() {
    let program = lab::program();
    let lab = Lab::new();
    let network = Network::new(&lab);
    let start = |number: u8| {
        let name = format!("m{number}");
        let own = format!("http://192.0.2.{number}");
        let local = "http://127.0.0.1:2379";
        let listened = if number == 1 {
            format!("{local},{own}:2379")
        } else {
            format!("{own}:2379")
        };
        let flags = format!(
            "--name {name} --data-dir {} --listen-client-urls {listened} --advertise-client-urls {local},{own}:2379 \
             --listen-peer-urls {own}:2380 --initial-advertise-peer-urls {own}:2380 \
             --initial-cluster m1=http://192.0.2.1:2380,m2=http://192.0.2.2:2380,m3=http://192.0.2.3:2380",
            lab.at(&name)
        );
        let line = format!("{} {flags}", lab::etcd_tool("etcd").display());
        lab.write(
            &format!("{name}.service"),
            format!("[Service]\nExecStart={line}\n"),
        );
        Process::spawn(&mut network.command(&line), lab.path(format!("{name}.log")))
    };
    let mut members = Vec::from([1, 2, 3].map(start));
    wait_until("all serve", || {
        members
            .iter()
            .all(|member| member.log().contains("serving client traffic"))
    });
    let status = || {
        Run::of(&mut network.command(&format!("{program} members status --timeout 60s -o json")))
    };
    assert_eq!(status().warns(&[]).json["quorum"]["healthy"], 3);
    let check =
        format!("{program} members check m1.service m2.service m3.service --timeout 60s -o json");
    Run::of(&mut network.command(&check))
        .succeeds()
        .says("m3 runs at http://192.0.2.3:2379");
    members.pop();
    let run = status()
        .fails_only_with("etcd-refused")
        .says("http://192.0.2.3:2379");
    assert_eq!(run.json["members"][2]["role"], "unreachable", "{run}");
}
