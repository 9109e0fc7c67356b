//! Three real outages. Each gets its true cause first.

use lab::{Lab, Leaf, Run};

use super::Hosts;

/// Runs in a network namespace of its own, since etcd takes its default ports. etcd gets no
/// variable, as under systemd.
const ON_DEFAULTS: &str = r#"
ip link set lo up
"$0" >etcd.log 2>&1 &
trap "kill $!; wait" EXIT
timeout 180 sh -c 'until grep -q "serving client traffic" etcd.log; do sleep 0.1; done'
"$@"
"#;

fn next_to_a_default_etcd(lab: &Lab, arguments: &str) -> Run {
    let mut command = lab.command("unshare", "--map-root-user --net bash -ec");
    Run::of(
        command
            .arg(ON_DEFAULTS)
            .arg(lab::etcd_tool("etcd"))
            .arg(lab::program())
            .args(arguments.split(' ')),
    )
}

#[test]
fn colons_leave_three_lone_members() {
    let hosts = Hosts::new(3);
    for index in 0..3 {
        let text = hosts.lab.read(&Hosts::file(index));
        hosts.lab.write(
            &Hosts::file(index),
            text.lines()
                .map(|line| line.replacen('=', ": ", 1) + "\n")
                .collect::<String>(),
        );
    }
    for index in 0..3 {
        let run = next_to_a_default_etcd(
            &hosts.lab,
            &format!("members check {} -o json", Hosts::file(index)),
        );
        assert_eq!(
            run.codes("error"),
            ["member-line-dropped", "member-running-alone"],
            "{run}"
        );
        run.says("starts alone with its defaults")
            .says("with the peer URL http://localhost:2380");
    }
}

#[test]
fn a_mended_file_does_not_end_the_lone_member() {
    let hosts = Hosts::new(3);
    hosts.edit(0, &hosts.clients[0], "https://127.0.0.1:2379");
    next_to_a_default_etcd(&hosts.lab, "members check m0/etcd.env -o json")
        .fails_only_with("member-running-alone");
}

#[test]
fn status_finds_the_lone_member_at_etcdctls_default_endpoint() {
    next_to_a_default_etcd(&Lab::new(), "members status")
        .succeeds()
        .says("default")
        .says("survives no further failure");
}

#[test]
fn certificates_from_a_fast_clock_are_not_blamed_on_their_sans() {
    let mut hosts = Hosts::new(3);
    for index in 0..3 {
        hosts
            .ca
            .issue(Leaf::server(&["127.0.0.1"]).valid(1, 365))
            .write(&hosts.lab, &format!("m{index}/peer"));
    }
    hosts.spawn_all();
    hosts.wait_for(0, "tls: bad certificate");
    for run in [hosts.check_all("--timeout 2s"), hosts.check(0)] {
        assert!(run.codes("warning").is_empty(), "{run}");
        run.fails_only_with("cert-not-yet-valid").says("clock");
    }
}

#[test]
fn a_scale_up_with_peer_ports_for_endpoints() {
    let hosts = Hosts::new(3).start();
    let wrong = hosts.peers.join(",");
    let add = format!(
        "member add m3 --learner --peer-urls https://127.0.0.1:{} --command-timeout 2s",
        lab::free_port()
    );
    let refusal = hosts.etcdctl(&wrong, &add).exits(1);
    assert!(
        refusal.stderr.contains("error reading server preface")
            || refusal.stderr.contains("DeadlineExceeded"),
        "{refusal}"
    );
    hosts.lab.write(
        "m0/etcd.env",
        format!(
            "{}ETCDCTL_ENDPOINTS={wrong}\n",
            hosts.lab.read("m0/etcd.env")
        ),
    );
    hosts.check(0).fails_only_with("member-etcdctl-endpoints");

    let live = || {
        hosts
            .lab
            .run("members endpoints m0/etcd.env --live")
            .succeeds()
    };
    let right = live().stdout.trim().to_owned();
    assert_eq!(right, hosts.clients.join(","));
    lab::wait_until("etcd takes the member", || {
        hosts.etcdctl(&right, &add).status == Some(0)
    });
    lab::wait_until("m0 has stored it", || {
        live().stderr.contains("has never started")
    });
    assert_eq!(live().stdout.trim(), right);
}
