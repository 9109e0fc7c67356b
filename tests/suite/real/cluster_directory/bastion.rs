//! An operator who reaches only the hosts' sshd, and the ssh set-ups that people have.

use lab::Run;

use super::network::{Network, address};

#[test]
fn port_22_behind_a_jump_host_is_enough_for_every_command() {
    let network = Network::new(&["a", "b", "c", "d", "cp1"]);
    network.allow_only_ssh();
    network.configure_ssh("Host !{d} *\nProxyJump {d}");
    network.bootstrap(&["a", "b", "c"], "--control-plane {cp1}");
    network
        .product("prepare --ssh {cp1} --config /etc/kubernetes/kubeadm.yaml")
        .succeeds();
    network.allow_all_ports();
    network.start_api_server("cp1");
    network.on(
        "cp1",
        "kubeadm init phase upload-config kubeadm --config /etc/kubernetes/kubeadm.yaml",
    );
    network.etcdctl("put key saved").succeeds();
    Run::of(&mut network.command("ip", "rule add priority 2 to 192.0.2.0/24 prohibit")).succeeds();
    network
        .product("members status --dir c")
        .fails_with("etcd-unreachable");

    network
        .product("check --ssh {cp1}")
        .succeeds()
        .lists_check("kubeadm-config");
    network
        .product("members check --ssh --dir c --deep")
        .warns(&["member-unsafe-setting"; 3]);
    assert_eq!(
        network
            .product("members status --dir c --ssh {a}")
            .warns(&[])
            .json["quorum"]["healthy"],
        3
    );
    network
        .product("members defrag --dir c --ssh {a} --yes --min-gain 0")
        .succeeds();
    network
        .product("snapshot save backup.db --ssh {cp1}")
        .succeeds();
    network.change("renew").warns(&[]);
    network.change("restore backup.db").warns(&[]);

    network.allow_all_ports();
    assert_eq!(network.value_of("key"), "saved");
}

#[test]
fn a_nodes_verdict_is_about_its_own_names() {
    let network = Network::new(&["a", "cp1"]);
    network.bootstrap(&["a"], "--control-plane {cp1} --san etcd.internal");
    let config = network
        .get("cp1", "/etc/kubernetes/kubeadm.yaml")
        .replace(&address("a"), "etcd.internal");
    network.put("cp1", "/etc/kubernetes/kubeadm.yaml", &config);
    let check = || network.product("check --ssh {cp1} --config /etc/kubernetes/kubeadm.yaml");

    check().fails_only_with("etcd-no-such-host");
    network.put(
        "cp1",
        "/etc/hosts",
        "127.0.0.1 localhost\n{a} etcd.internal\n",
    );
    check().succeeds();
    network.in_namespaces_of("cp1", "ip rule add dport 2379 unreachable");
    check().fails_only_with("etcd-unreachable");
}

#[test]
fn a_host_that_forbids_forwarding_needs_a_direct_way() {
    let network = Network::new(&["a"]);
    network.bootstrap(&["a"], "");
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    network.configure_sshd("AllowTcpForwarding no");
    network.change("renew");

    network.allow_only_ssh();
    let process = network.get("a", "/var/lib/stand-ins/etcd.service.pid");
    for command in ["renew", "restore backup.db", "recover --rebuild"] {
        network
            .attempt(&format!("{command} --timeout 1s"))
            .fails_only_with("ssh-no-forwarding")
            .says("forbids TCP forwarding");
    }
    assert_eq!(
        network.get("a", "/var/lib/stand-ins/etcd.service.pid"),
        process
    );
}

#[test]
fn data_is_copied_past_a_talkative_login_and_a_forward_of_the_users_own() {
    let network = Network::new(&["a"]);
    network.bootstrap(&["a"], "");
    network.etcdctl("put key saved").succeeds();
    network.configure_ssh("LocalForward 7000 localhost:7000\nExitOnForwardFailure yes");
    // With one session to a connection, each copy has to log in by itself.
    network.configure_sshd(
        "MaxSessions 1\nForceCommand echo Welcome; eval \
             \"$SSH_ORIGINAL_COMMAND\"",
    );
    network.change("recover --rebuild --allow etcd-no-quorum");
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    network.change("restore backup.db");
    assert_eq!(network.value_of("key"), "saved");
}

#[test]
fn a_connection_that_sshd_closes_while_it_is_idle_is_made_anew() {
    let network = Network::new(&["a", "b", "c"]);
    network.bootstrap(&["a", "b", "c"], "");
    network.configure_sshd("ChannelTimeout session:*=5s");
    network.allow_only_ssh();
    let logins = network.logins("a");
    // The operator takes a while to answer the question.
    let call = format!(
        "-c '(sleep 12; echo y) | {} members restart --dir c --ssh -o json'",
        lab::program()
    );
    assert_eq!(
        Run::of(&mut network.command("sh", &call)).succeeds().json["done"],
        true
    );
    assert!(network.logins("a") > logins + 1);
}

#[test]
fn a_jump_host_with_an_unknown_key_asks_no_question() {
    let network = Network::new(&["a", "d"]);
    network.configure_ssh(
        "Host {d}\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking \
             ask\nHost {a}\nProxyJump {d}",
    );
    // script(1) gives the command a terminal, on which ssh would ask and wait.
    let call = format!(
        "-qec '{} members check --ssh {} -o json --output-file report.json' /dev/null",
        lab::program(),
        address("a")
    );
    let run = Run::of(&mut network.command("script", &call)).exits(1);
    assert!(!run.stdout.contains("Are you sure"), "{run}");
    assert!(network.read("report.json").contains("ssh-failed"));
}
