//! What stands between members. Each test has a network namespace, since the diagnosis goes by
//! etcd's usual ports.

use lab::{Lab, Run};

/// Starts `a` and `b` after the first argument, waits for the second in the log of `a`, and runs
/// the rest.
const TWO_MEMBERS: &str = r#"
ip link set lo up
ip addr add 192.0.2.11/32 dev lo
ip addr add 192.0.2.12/32 dev lo
ip rule add pref 9 lookup local
ip rule del pref 0
eval "$1"
trap 'kill -9 $(jobs -p); wait' EXIT
for name in a b; do env $(cat $name.env) "$0" >$name.log 2>&1 & done
timeout 180 sh -c 'until grep -qs "$0" a.log && grep -qs "serving peer traffic" b.log; do sleep 0.1; done' "$2"
"${@:3}"
"#;

/// Both members get `lines` too. etcd must log `symptom`.
fn beside_two_members(lines: &str, prelude: &str, symptom: &str, arguments: &str) -> Run {
    let lab = Lab::new();
    for (name, host) in [("a", "http://192.0.2.11"), ("b", "http://192.0.2.12")] {
        let settings = format!(
            "ETCD_NAME={name}\nETCD_DATA_DIR={}\nETCD_UNSAFE_NO_FSYNC=true\nETCD_ADVERTISE_CLIENT_URLS={host}:2379\n\
             ETCD_LISTEN_CLIENT_URLS={host}:2379\nETCD_LISTEN_PEER_URLS={host}:2380\n\
             ETCD_INITIAL_ADVERTISE_PEER_URLS={host}:2380\n\
             ETCD_INITIAL_CLUSTER=a=http://192.0.2.11:2380,b=http://192.0.2.12:2380\n{lines}\n",
            lab.at(name)
        );
        lab.write(&format!("{name}.env"), settings);
    }
    let mut command = lab.command("unshare", "--map-root-user --net bash -ec");
    command
        .arg(TWO_MEMBERS)
        .arg(lab::etcd_tool("etcd"))
        .args([prelude, symptom, lab::program()]);
    Run::of(command.args(arguments.split(' ')).args(["-o", "json"]))
}

/// The client port stays silent for all of it.
const CHECK: &str = "members check a.env --timeout 8s";

#[test]
fn a_blocked_peer_port_is_named_as_the_cause() {
    // Raft gets by with one direction, so `b` is given a dead proxy too.
    let prelude = "ip rule add pref 1 to 192.0.2.12 dport 2380 prohibit; echo HTTP_PROXY=http://127.0.0.1:9 \
         >>b.env";
    beside_two_members("", prelude, "connect: permission denied", CHECK)
        .fails_only_with("etcd-no-quorum")
        .says("a firewall blocks the way to b at http://192.0.2.12:2380")
        .says("open TCP port 2380");
}

#[test]
fn a_proxy_keeps_members_apart_unless_they_are_exempt() {
    let proxy = "HTTP_PROXY=http://127.0.0.1:9\nHTTPS_PROXY=http://127.0.0.1:9";
    beside_two_members(proxy, "", "proxyconnect", CHECK)
        .fails_only_with("etcd-no-quorum")
        .says("members; HTTP_PROXY is set, so a calls its peers 192.0.2.12 through the proxy");
    let exempt = format!("{proxy}\nno_proxy=192.0.2.0/24");
    let run = beside_two_members(
        &exempt,
        "",
        "serving client traffic",
        "members check a.env --timeout 60s",
    );
    assert!(!run.succeeds().has("etcd-proxied"));
}

#[test]
fn a_member_that_listens_on_localhost_is_not_called_stopped() {
    let prelude = "sed -i /LISTEN_CLIENT/d a.env";
    beside_two_members(
        "",
        prelude,
        "serving client traffic",
        "members status --endpoints http://192.0.2.11:2379",
    )
    .fails_only_with("etcd-refused")
    .says("etcd runs, and listens for clients elsewhere");
}
