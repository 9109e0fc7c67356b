//! `--ssh`, with the directory and the hosts apart: day one, the control planes, and what is
//! refused.

use lab::Run;

use super::network::{Network, address};

const FAST: &str = "--algorithm ECDSA-P256 --set unsafe-no-fsync=true --kubernetes-version 1.34.3 \
                    --set heartbeat-interval=50 --set election-timeout=500";
const APPLY: &str = r#"#!/bin/sh
tar -c -C "$MEMBER_DIR" . |
  ssh "$MEMBER_HOST" "sudo -n sh -c 'tar -x --no-same-owner -C $MEMBER_INSTALL_DIR && systemctl stop $MEMBER_UNIT && systemctl start $MEMBER_UNIT'"
"#;
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/kubeadm-config";

#[test]
fn from_bare_hosts_to_a_control_plane_that_follows_every_change() {
    let network = Network::new(&["a", "b", "c", "d", "cp1"]);
    network
        .product(&format!(
            "members bootstrap --dir c --member a={{a}},b={{b}},c={{c}} --ssh --control-plane \
             {{cp1}} {FAST}"
        ))
        .warns(&[]);
    assert_eq!(
        ["a", "b", "c", "cp1"].map(|host| network.logins(host)),
        [1; 4]
    );
    network
        .product("prepare --ssh {cp1} --config /etc/kubernetes/kubeadm.yaml")
        .succeeds();
    assert!(
        network
            .sans("hosts/cp1/etc/kubernetes/pki/apiserver.crt")
            .contains(&format!("IP:{}", address("cp1")))
    );
    let ca_key = network.read("c/ca/ca.key").into_bytes();
    assert!(
        network
            .files("hosts")
            .iter()
            .all(|(path, (mode, content))| *content != ca_key
                && (!path.ends_with(".key") || *mode == 0o600))
    );

    network.start_api_server("cp1");
    network.on(
        "cp1",
        "kubeadm init phase upload-config kubeadm --config /etc/kubernetes/kubeadm.yaml",
    );
    network.product("check --ssh {cp1}").succeeds();
    let checked = network
        .product("members check --ssh --dir c")
        .warns(&["member-unsafe-setting"; 3]);
    assert_eq!(
        checked.json["members"][1]["file"],
        format!("{}:/etc/systemd/system/etcd.service", address("b"))
    );

    network.change("add d={d}");
    network.change("remove a").warns(&[]);
    for text in [network.get("cp1", MANIFEST), network.api("cp1", CONFIG_MAP)] {
        assert!(
            text.contains(&address("d")) && !text.contains(&address("a")),
            "{text}"
        );
    }
    assert_eq!(
        network.on(
            "a",
            "systemctl is-active etcd.service || ls -I kubeadm-etcd.keys /var/lib/etcd-data/a | cut -d- -f1"
        ),
        "member.removed\n"
    );

    // A renewal restarts no member.
    let process = network.get("b", "/var/lib/stand-ins/etcd.service.pid");
    network.on(
        "cp1",
        "echo 'controlPlaneEndpoint: {cp1}:6443' >>/etc/kubernetes/kubeadm.yaml; kubeadm init \
         phase upload-certs --upload-certs --config /etc/kubernetes/kubeadm.yaml",
    );
    network.change("renew").warns(&["change-secret-stale"]);
    assert_eq!(
        network.get("b", "/var/lib/stand-ins/etcd.service.pid"),
        process
    );
    assert_eq!(
        [2379, 2380].map(|port| network.served("b", port)),
        ["server", "peer"].map(|stem| network.read(&format!("c/members/b/pki/{stem}.crt")))
    );
    assert_eq!(
        network.get("cp1", "/etc/kubernetes/pki/apiserver-etcd-client.crt"),
        network.read("c/control-plane/pki/apiserver-etcd-client.crt")
    );

    // An --apply program leaves the API server to the operator.
    network.write("apply.sh", APPLY);
    network.sh("cp apply.sh apply; chmod +x apply");
    let by_program = "--dir c --yes --apply ./apply";
    network
        .product(&format!("members rotate-ca {by_program}"))
        .succeeds();
    let behind = |text: &str| {
        network
            .product(&format!("members rotate-ca --finish {by_program}"))
            .fails_only_with("change-api-server-behind")
            .says(text)
    };
    behind("does not trust the CA");
    network.sh("cp -r c/control-plane/pki hosts/cp1/etc/kubernetes/");
    behind("has not been restarted");
    assert_eq!(
        network.change("rotate-ca").json["plan"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    network.change("rotate-ca --finish");
    assert_eq!(
        network.get("cp1", "/etc/kubernetes/pki/etcd/ca.crt"),
        network.read("c/ca/ca.crt")
    );
    assert!(
        network
            .api("cp1", CONFIG_MAP)
            .contains("ClusterConfiguration")
    );
}

#[test]
fn nothing_is_changed_unless_every_host_is_ours_to_change() {
    let network = Network::new(&["a", "b", "c", "d"]);
    let directory = shlex::try_quote("/etc/it's 100% $HOME").unwrap();
    let bootstrap = format!(
        "members bootstrap --dir c --member a={{a}},b={{b}},c={{c}} --ssh {FAST} --install-dir \
         {directory} --allow member-value-mangled"
    );
    let hosts = || {
        network
            .files("hosts")
            .into_iter()
            .filter(|(path, _)| path.contains("/etc/"))
            .collect::<Vec<_>>()
    };
    let refuses = |run: &dyn Fn() -> Run, code: &str, text: &str| {
        let before = hosts();
        run().fails_only_with(code).says(text);
        assert!(hosts() == before, "{code}");
    };
    let refuses_to_start = |flags: &str, code, text| {
        refuses(
            &|| network.product(&format!("{bootstrap} {flags}")),
            code,
            text,
        )
    };
    network.put("c", "/etc/sudo-asks", "");
    refuses_to_start("", "ssh-failed", "a password is required");
    network.remove("hosts/c/etc/sudo-asks");
    refuses_to_start("--ssh-user nobody", "ssh-failed", "Permission denied");
    refuses_to_start(
        "--etcd-binary /opt/etcd",
        "host-unfit",
        "/opt/etcd is not installed",
    );
    network.put("b", "/var/lib/etcd-data/b/member/snap/db", "");
    refuses_to_start("", "host-occupied", "holds data");
    network.remove("hosts/b/var/lib/etcd-data");
    assert!(!network.path("c").exists());
    network.product(&bootstrap).succeeds();
    assert_eq!(
        network.product(&bootstrap).succeeds().json["plan"],
        serde_json::json!([])
    );

    network.put("d", "/etc/systemd/system/other.service", "ExecStart=etcd --data-dir /var/lib/other --listen-client-urls http://{d}:2379 --advertise-client-urls http://{d}:2379\n");
    network.on("d", "systemctl start other.service");
    lab::wait_until("it serves", || {
        network
            .get("d", "/var/lib/stand-ins/other.service.log")
            .contains("serving client traffic")
    });
    let flags = "--allow member-value-mangled";
    refuses(
        &|| network.attempt(&format!("add d={{d}} {flags}")),
        "host-occupied",
        "is not member d",
    );
    refuses(
        &|| network.attempt(&format!("renew --ssh-host b={{c}} {flags}")),
        "host-changed",
        &address("c"),
    );
    network.sh("mv known_hosts elsewhere");
    refuses(
        &|| network.attempt(&format!("renew {flags}")),
        "ssh-failed",
        "Host key verification failed",
    );
    network.sh("mv elsewhere known_hosts");

    network
        .etcdctl("put /kubeadm-etcd/lock laptop:/etcd")
        .succeeds();
    refuses(
        &|| network.attempt("renew"),
        "change-in-progress",
        "laptop:/etcd",
    );
    network.etcdctl("del /kubeadm-etcd/lock").succeeds();
    network.sh("cp -r c older");
    network.change(&format!("renew --san lb.example {flags}"));
    assert_eq!(
        network.etcdctl("get /kubeadm-etcd/lock").succeeds().stdout,
        ""
    );
    network.sh("rm -r c; mv older c");
    refuses(
        &|| network.attempt("renew"),
        "folder-out-of-date",
        "members adopt --refresh",
    );

    let refresh = format!("members adopt --refresh --dir c --ssh {{b}} {flags}");
    network.product(&refresh).succeeds();
    network.on(
        "c",
        &format!("echo ETCD_SNAPSHOT_COUNT=5000 >>{directory}/etcd.env"),
    );
    refuses(
        &|| network.attempt(&format!("rotate-ca {flags}")),
        "host-changed",
        "etcd.env",
    );
    network.product(&refresh).succeeds();
    network.change(&format!("renew {flags}"));
    network.write("served.crt", network.served("c", 2379));
    assert!(
        network
            .sans("served.crt")
            .contains(&"DNS:lb.example".to_owned())
    );
    assert!(
        network
            .on("c", &format!("cat {directory}/etcd.env"))
            .ends_with("ETCD_SNAPSHOT_COUNT=5000\n")
    );
    assert!(
        network
            .files("hosts")
            .keys()
            .all(|path| !path.contains("kubeadm-etcd-new"))
    );
}

#[test]
fn no_api_server_and_no_joining_node_is_left_without_etcd() {
    let network = Network::new(&["a", "b", "c", "d", "cp1"]);
    network.bootstrap(&["a", "b", "c"], "--control-plane {cp1},{a}");
    // One API server calls a single member, and the other calls the member on its own host.
    let config =
        network.get("cp1", "/etc/kubernetes/kubeadm.yaml") + "encryptionAlgorithm: ECDSA-P256\n";
    for (node, endpoint) in [
        ("cp1", "https://{b}:2379"),
        ("a", "https://127.0.0.1:2379,https://localhost:2379"),
    ] {
        let own =
            format!("apiServer:\n  extraArgs:\n  - {{name: etcd-servers, value: '{endpoint}'}}\n");
        network.put(
            node,
            "/etc/kubernetes/kubeadm.yaml",
            &(config.clone() + &own),
        );
        network.start_api_server(node);
        network.sh(
            "cp -n hosts/cp1/etc/kubernetes/pki/{ca,sa,front-proxy-ca}.* \
             hosts/a/etc/kubernetes/pki/ || true",
        );
    }
    network.put("cp1", "/etc/stored.yaml", &config);
    network.on(
        "cp1",
        "kubeadm init phase upload-config kubeadm --config /etc/stored.yaml",
    );

    let removal = network.change("remove b").says(&format!(
        "the API server on {} keeps its endpoints",
        address("a")
    ));
    assert!(
        removal.json["plan"]
            .as_array()
            .unwrap()
            .last()
            .unwrap()
            .as_str()
            .unwrap()
            .starts_with("b: remove"),
        "{removal}"
    );
    let manifest = network.get("cp1", MANIFEST);
    assert!(
        manifest.contains(&address("c")) && !manifest.contains(&address("b")),
        "{manifest}"
    );

    network.change("add d={d} --control-plane {a}");
    let stored = network.api("cp1", CONFIG_MAP);
    assert!(
        stored.contains(&address("d"))
            && !stored.contains(&address("b"))
            && !stored.contains("127.0.0.1"),
        "{stored}"
    );
}
