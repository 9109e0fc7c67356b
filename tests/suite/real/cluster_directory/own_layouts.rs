//! Clusters that others have set up are adopted over SSH, and then changed where they are.

use lab::{Ca, Leaf};

use super::network::{Network, address};

const ADOPT: &str = "members adopt --dir c --ssh {b} --algorithm ECDSA-P256";
const POD: &str = "/etc/kubernetes/manifests/etcd.yaml";

/// The lines that only one of two texts has.
fn changed_lines<'a>(before: &'a str, after: &'a str) -> Vec<&'a str> {
    let only = |one: &'a str, other: &'a str| {
        one.lines()
            .filter(move |line| other.lines().all(|same| same != *line))
    };
    only(before, after).chain(only(after, before)).collect()
}

/// As Kubernetes' guide to an etcd cluster with kubeadm has it. The CA's key stays on the first
/// host.
#[test]
fn static_pods_by_kubeadm() {
    // kubeadm 1.30 writes flags that etcd 3.7 no longer has.
    let network = Network::with_etcd("3.5", &["a", "b", "c", "d"]);
    for name in ["a", "b", "c"] {
        let config = format!(
            "apiVersion: kubeadm.k8s.io/v1beta3\nkind: InitConfiguration\nnodeRegistration: {{name: {name}, criSocket: 'unix:///none'}}\n\
             localAPIEndpoint: {{advertiseAddress: {{{name}}}}}\n---\napiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\n\
             kubernetesVersion: v1.30.3\netcd:\n  local:\n    serverCertSANs: [etcd.example]\n    extraArgs:\n      \
             initial-cluster: a=https://{{a}}:2380,b=https://{{b}}:2380,c=https://{{c}}:2380\n      unsafe-no-fsync: 'true'\n"
        );
        network.put(name, "/etc/kubeadm.yaml", &config);
        if name != "a" {
            network.sh(&format!(
                "mkdir -p hosts/{name}/etc/kubernetes/pki/etcd; cp \
                 hosts/{{a,{name}}}/etc/kubernetes/pki/etcd/ca.crt; cp \
                 hosts/{{a,{name}}}/etc/kubernetes/pki/etcd/ca.key"
            ));
        }
        let phases = [
            "certs etcd-ca",
            "certs etcd-server",
            "certs etcd-peer",
            "etcd local",
        ];
        network.on(
            name,
            &phases
                .map(|phase| {
                    format!("kubeadm-1.30 init phase {phase} --config /etc/kubeadm.yaml\n")
                })
                .concat(),
        );
        network.on(
            name,
            &format!("sed -i '1i # by the guide' {POD}; kubelet etcd"),
        );
    }
    network.sh("rm hosts/[bc]/etc/kubernetes/pki/etcd/ca.key");
    network.on("d", "kubelet etcd");
    network.wait_for_members(&["a", "b", "c"]);
    let before = network.get("c", POD);
    let files = network.files("hosts/c/etc");
    network.product(ADOPT).warns(&[]);
    assert_eq!(
        network.read("c/ca/ca.crt"),
        network.get("a", "/etc/kubernetes/pki/etcd/ca.crt")
    );
    assert_eq!(
        network.product("members check --ssh {c}").succeeds().json["members"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    network.etcdctl("put kept value").succeeds();

    network.change("renew");
    assert_eq!(network.get("c", POD), before);
    network.change("rotate-ca");
    network.change("rotate-ca --finish");
    assert!(
        changed_lines(&before, &network.get("c", POD))
            .iter()
            .all(|line| line.ends_with("# by kubeadm-etcd"))
    );
    let modes = |files: std::collections::BTreeMap<String, (u32, Vec<u8>)>| {
        Vec::from_iter(files.into_iter().map(|(path, (mode, _))| (path, mode)))
    };
    assert_eq!(modes(network.files("hosts/c/etc")), modes(files));
    assert_eq!(
        network.served("c", 2380),
        network.get("c", "/etc/kubernetes/pki/etcd/peer.crt")
    );
    assert!(
        network
            .sans("hosts/c/etc/kubernetes/pki/etcd/server.crt")
            .contains(&"DNS:etcd.example".to_owned())
    );

    network
        .product("snapshot save pods.db --ssh {b}")
        .succeeds()
        .lists_check(POD);
    network.etcdctl("put kept overwritten").succeeds();
    network.change("restore pods.db").warns(&[]);
    let is_ours =
        |line: &&str| line.ends_with("# by kubeadm-etcd") || line.contains("--initial-cluster");
    assert!(
        changed_lines(&before, &network.get("c", POD))
            .iter()
            .all(is_ours)
    );
    assert_eq!(
        network.files("hosts/c/etc")["kubernetes/manifests/etcd.yaml"].0,
        0o600
    );

    network.change("add d={d}");
    assert!(
        network.get("d", POD).contains("- --name=d\n")
            && !network
                .get("d", POD)
                .contains(&format!("{}:2379", address("a")))
    );
    network.change("remove a");
    assert!(!network.path(format!("hosts/a{POD}")).exists());
    assert_eq!(
        network
            .etcdctl("get kept --print-value-only")
            .succeeds()
            .stdout,
        "value\n"
    );
}

const DEBIAN_UNIT: &str = "[Service]\nEnvironment=DAEMON_ARGS=\nEnvironment=ETCD_DATA_DIR=/var/\
                           lib/etcd/default\nEnvironmentFile=-/etc/default/etcd\nExecStart=/usr/\
                           local/bin/etcd $DAEMON_ARGS\n";

fn unit_with(env_file: &str) -> String {
    format!("[Service]\nType=notify\nEnvironmentFile={env_file}\nExecStart=/usr/local/bin/etcd\n")
}

fn variables(name: &str, scheme: &str, cluster: &str) -> String {
    let urls = [
        ("LISTEN_CLIENT", 2379),
        ("ADVERTISE_CLIENT", 2379),
        ("LISTEN_PEER", 2380),
        ("INITIAL_ADVERTISE_PEER", 2380),
    ];
    let urls = urls
        .map(|(list, port)| format!("ETCD_{list}_URLS={scheme}://{{{name}}}:{port}\n"))
        .concat();
    format!(
        "# \
         ours\nETCD_NAME={name}\n{urls}ETCD_INITIAL_CLUSTER={cluster}\nETCD_UNSAFE_NO_FSYNC=true\n{}GOGC=50\n",
        lab::Etcd::QUICK_VARIABLES
    )
}

const START: &str = "systemctl enable etcd.service; systemctl start etcd.service";

#[test]
fn three_layouts_move_to_https_with_two_api_servers() {
    let network = Network::new(&["a", "b", "c", "cp1", "cp2"]);
    let cluster = "a=http://{a}:2380,b=http://{b}:2380,c=http://{c}:2380";
    network.put(
        "a",
        "/etc/systemd/system/etcd.service",
        &unit_with("-/etc/etcd.env"),
    );
    network.put(
        "a",
        "/etc/etcd.env",
        &(variables("a", "http", cluster) + "ETCD_DATA_DIR=/var/lib/etcd\n"),
    );
    network.put("b", "/lib/systemd/system/etcd.service", DEBIAN_UNIT);
    network.put("b", "/etc/default/etcd", &variables("b", "http", cluster));
    let flags = "--name c --data-dir /var/lib/etcd \\\n  --listen-client-urls http://{c}:2379 --advertise-client-urls http://{c}:2379 \\\n  \
                 --listen-peer-urls=http://{c}:2380 --initial-advertise-peer-urls=http://{c}:2380 --unsafe-no-fsync";
    network.put(
        "c",
        "/etc/systemd/system/etcd.service",
        &format!(
            "# ours\n[Service]\nExecStart=/usr/local/bin/etcd {flags} \\\n  --initial-cluster \
             {cluster}\n"
        ),
    );
    for name in ["a", "b", "c"] {
        network.on(name, START);
    }
    network.wait_for_members(&["a", "b", "c"]);
    let config = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\nkubernetesVersion: v1.34.3\nencryptionAlgorithm: ECDSA-P256\n\
                  etcd:\n  external:\n    endpoints: ['http://{a}:2379', 'http://{b}:2379', 'http://{c}:2379']\n";
    for node in ["cp1", "cp2"] {
        network.put(node, "/etc/kubernetes/kubeadm.yaml", config);
        network.start_api_server(node);
        network.sh("mkdir -p hosts/cp2/etc/kubernetes/pki; cp -n \
                    hosts/cp1/etc/kubernetes/pki/{ca,sa,front-proxy-ca}.* \
                    hosts/cp2/etc/kubernetes/pki/ || true");
    }
    network.on(
        "cp1",
        "kubeadm init phase upload-config kubeadm --config /etc/kubernetes/kubeadm.yaml",
    );
    network
        .product(&format!("{ADOPT} --control-plane {{cp1}},{{cp2}}"))
        .succeeds();

    // An API server that cannot start with TLS gets its manifest back, and the other is left alone.
    let manifest = "/etc/kubernetes/manifests/kube-apiserver.yaml";
    let untouched = network.get("cp2", manifest);
    network.on("cp1", r#"cd /usr/local/bin; mkdir real; mv kube-apiserver real/
        printf '#!/bin/sh\ncase "$*" in *etcd-cafile*) exit 1;; esac\nexec /usr/local/bin/real/kube-apiserver "$@"\n' >kube-apiserver; chmod +x kube-apiserver"#);
    network
        .attempt("enable-tls --wait 40s")
        .fails_only_with("change-api-server-lost")
        .says("has its previous files again");
    assert!(
        !network.get("cp1", manifest).contains("etcd-cafile")
            && network.get("cp2", manifest) == untouched
    );
    network
        .attempt("enable-tls --finish")
        .fails_only_with("change-api-server-behind")
        .says("still calls http://");
    network.on(
        "cp1",
        "mv /usr/local/bin/real/kube-apiserver /usr/local/bin/",
    );
    network.change("enable-tls");
    network.change("enable-tls --finish");

    let stored = network.api(
        "cp2",
        "/api/v1/namespaces/kube-system/configmaps/kubeadm-config",
    );
    assert!(
        stored.contains("caFile: /etc/kubernetes/pki/etcd/ca.crt") && !stored.contains("http://"),
        "{stored}"
    );
    network.product("check --ssh {cp1}").succeeds();
    assert_eq!(
        network.get("b", "/lib/systemd/system/etcd.service"),
        DEBIAN_UNIT
    );
    for (name, file) in [
        ("a", "/etc/etcd.env"),
        ("b", "/etc/default/etcd"),
        ("c", "/etc/systemd/system/etcd.service"),
    ] {
        let text = network.get(name, file);
        assert!(
            text.starts_with("# ours\n")
                && text.contains("/etc/etcd/pki/peer.crt")
                && (name == "c" || text.contains("\nGOGC=50\n")),
            "{text}"
        );
        assert!(
            !network
                .path(format!("hosts/{name}/etc/etcd/etcd.env"))
                .exists()
        );
    }
    network.product("members check --ssh {a}").succeeds();
}

/// kubespray has one certificate for both ports. Others give the peer ports a CA of their own.
#[test]
fn a_shared_certificate_and_separate_cas_are_rotated() {
    for peer in ["member-a", "peer"] {
        let network = Network::new(&["a"]);
        let ssl = "/etc/ssl/etcd/ssl";
        let peer_ca = if peer == "peer" { "peer-ca" } else { "ca" };
        for (stem, ca_stem) in [(peer, peer_ca), ("member-a", "ca")] {
            let ca = Ca::new(ca_stem);
            ca.pair.write(&network, "made");
            ca.issue(Leaf::server(&[&address("a"), "etcd.kube-system.svc"]))
                .write(&network, "leaf");
            let to = format!("hosts/a{ssl}");
            network.sh(&format!(
                "mkdir -p {to}; mv made.crt {to}/{ca_stem}.pem; mv made.key \
                 {to}/{ca_stem}-key.pem; mv leaf.crt {to}/{stem}.pem; mv leaf.key \
                 {to}/{stem}-key.pem; chmod 640 {to}/*"
            ));
        }
        let tls = |port: &str, stem: &str, ca: &str| {
            format!(
                "ETCD_{port}CERT_FILE={ssl}/{stem}.pem\nETCD_{port}KEY_FILE={ssl}/{stem}-key.pem\nETCD_{port}TRUSTED_CA_FILE={ssl}/{ca}.pem\nETCD_{port}CLIENT_CERT_AUTH=true\n"
            )
        };
        let settings = variables("a", "https", "a=https://{a}:2380")
            + "ETCD_DATA_DIR=/var/lib/etcd\n"
            + &tls("", "member-a", "ca")
            + &tls("PEER_", peer, peer_ca);
        network.put("a", "/etc/etcd.env", &settings);
        network.put(
            "a",
            "/etc/systemd/system/etcd.service",
            &unit_with("-/etc/etcd.env"),
        );
        network.on("a", START);
        network.wait_for_members(&["a"]);
        let before = network.files("hosts/a/etc");
        network
            .product("members adopt --dir c --ssh {a} --algorithm ECDSA-P256")
            .succeeds();
        for command in [
            "renew",
            "rotate-ca --accept-pause",
            "rotate-ca --finish --accept-pause",
        ] {
            network.change(command);
        }

        let after = network.files("hosts/a/etc");
        assert!(
            before.keys().eq(after.keys())
                && before
                    .iter()
                    .all(|(path, (mode, _))| after[path].0 == *mode)
        );
        assert_eq!(before["etcd.env"], after["etcd.env"]);
        for (port, stem, ca) in [(2379, "member-a", "ca"), (2380, peer, peer_ca)] {
            assert_eq!(
                network.served("a", port),
                network.get("a", &format!("{ssl}/{stem}.pem"))
            );
            assert_eq!(
                network.get("a", &format!("{ssl}/{ca}.pem")),
                network.read(&format!("c/ca/{ca}.crt"))
            );
            assert_ne!(
                before[&format!("ssl/etcd/ssl/{ca}.pem")],
                after[&format!("ssl/etcd/ssl/{ca}.pem")]
            );
            network.sh(&format!(
                "cd hosts/a{ssl}; openssl verify -CAfile {ca}.pem -verify_hostname \
                 etcd.kube-system.svc {stem}.pem"
            ));
        }
        assert_eq!(
            network.read("c/ca/ca.crt") == network.read(&format!("c/ca/{peer_ca}.crt")),
            peer != "peer"
        );
    }
}

#[test]
fn what_is_checked_and_cloned_is_the_members_real_file() {
    let network = Network::new(&["a", "d"]);
    let own = "ETCD_DATA_DIR=/var/lib/etcd/a\nETCD_WAL_DIR=/var/lib/etcd-wal\nETCD_LISTEN_METRICS_URLS=http://{a}:2381\n\
               ETCDCTL_PASSWORD=sesame\n";
    network.put(
        "a",
        "/etc/etcd.env",
        &(variables("a", "http", "a=http://{a}:2380") + own),
    );
    network.put(
        "a",
        "/etc/systemd/system/etcd.service",
        &unit_with("/etc/etcd.env"),
    );
    network.on(
        "a",
        &format!("chmod 644 /etc/systemd/system/etcd.service; {START}"),
    );
    network.wait_for_members(&["a"]);
    // This is often left over from a recovery by hand.
    network.on("a", "echo ETCD_FORCE_NEW_CLUSTER=true >>/etc/etcd.env");

    network
        .product("members adopt --dir c --ssh {a}")
        .warns(&["adopt-unsupported"])
        .says("force-new-cluster");
    let modes = network.sh("cd c; stat -c %a . members/a/host/etc/etcd.env \
                            members/a/host/etc/systemd/system/etcd.service | xargs");
    assert_eq!(modes, "700 600 644\n");
    assert_eq!(network.sh("ls c/members/a | xargs"), "host layout.json\n");
    let process = network.get("a", "/var/lib/stand-ins/etcd.service.pid");
    network
        .attempt("restart --accept-pause")
        .fails_only_with("host-unfit")
        .says("--unset force-new-cluster");
    assert_eq!(
        network.get("a", "/var/lib/stand-ins/etcd.service.pid"),
        process
    );

    network.change("restart --accept-pause --unset force-new-cluster");
    assert!(!network.get("a", "/etc/etcd.env").contains("FORCE"));
    network.change("add d={d}");
    let clone = network.get("d", "/etc/etcd.env");
    assert!(
        clone.contains("ETCD_DATA_DIR=/var/lib/etcd/d\n")
            && !clone.contains("WAL_DIR")
            && !clone.contains("METRICS"),
        "{clone}"
    );
    assert_eq!(network.files("hosts/d/etc")["etcd.env"].0, 0o600);
    assert_eq!(
        network.sh("grep -rl sesame c | xargs stat -c %a | sort -u"),
        "600\n"
    );
}
