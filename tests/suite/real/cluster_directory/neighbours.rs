//! What else runs on the hosts: a second etcd, other API servers, and units that depend on etcd.

use lab::{Ca, Leaf, wait_until};

use super::network::{Network, address};

const SSL: &str = "/etc/ssl/etcd/ssl";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";
const CONFIG: &str = "/etc/kubernetes/kubeadm.yaml";

/// Starts a cluster on these hosts, as kubespray would.
fn start_cluster(network: &Network, hosts: &[&str], unit: &str, client_port: u16, peer_port: u16) {
    let url = |host: &str, port: u16| format!("https://{}:{port}", address(host));
    let list: Vec<_> = hosts
        .iter()
        .map(|host| format!("{host}={}", url(host, peer_port)))
        .collect();
    let list = list.join(",");

    for host in hosts {
        let client = url(host, client_port);
        let peer = url(host, peer_port);
        let mut settings = format!(
            "ETCD_NAME={host}\nETCD_DATA_DIR=/var/lib/{unit}\nETCD_INITIAL_CLUSTER={list}\n\
             ETCD_LISTEN_CLIENT_URLS={client}\nETCD_ADVERTISE_CLIENT_URLS={client}\n\
             ETCD_LISTEN_PEER_URLS={peer}\nETCD_INITIAL_ADVERTISE_PEER_URLS={peer}\n"
        );
        for port in ["ETCD_", "ETCD_PEER_"] {
            settings += &format!(
                "{port}CERT_FILE={SSL}/member-{host}.pem\n\
                 {port}KEY_FILE={SSL}/member-{host}-key.pem\n\
                 {port}TRUSTED_CA_FILE={SSL}/ca.pem\n{port}CLIENT_CERT_AUTH=true\n"
            );
        }

        network.put(
            host,
            &format!("/etc/{unit}.env"),
            &(settings + lab::Etcd::QUICK_VARIABLES),
        );
        let text =
            format!("[Service]\nEnvironmentFile=/etc/{unit}.env\nExecStart=/usr/local/bin/etcd\n");
        network.put(host, &format!("/etc/systemd/system/{unit}.service"), &text);
        network.on(
            host,
            &format!("systemctl enable {unit}.service; systemctl start {unit}.service"),
        );
    }
    for host in hosts {
        let log = format!("/var/lib/stand-ins/{unit}.service.log");
        wait_until("it serves", || {
            network.get(host, &log).contains("serving client traffic")
        });
    }
}

#[test]
fn a_bare_save_on_a_host_with_two_clusters_takes_the_main_one() {
    let network = Network::new(&["a"]);
    let ca = Ca::new("etcd-ca");
    ca.pair.write(&network, "ca");
    ca.issue(Leaf::server(&[&address("a")]))
        .write(&network, "member");
    network.sh(&format!("to=hosts/a{SSL}; mkdir -p $to; cp ca.crt $to/ca.pem; cp member.crt $to/member-a.pem; cp member.key $to/member-a-key.pem"));
    start_cluster(&network, &["a"], "etcd", 2379, 2380);
    start_cluster(&network, &["a"], "etcd-events", 2383, 2382);
    let saves_revision = |revision: i64| {
        let saved = network
            .product("snapshot save b/ --ssh {a}")
            .succeeds()
            .lists_check("it is not the main one here");
        assert_eq!(
            saved.json["snapshot"]["metadata"]["revision"], revision,
            "{saved}"
        );
    };
    let put = |port: u16, key: &str| {
        let call = format!(
            "--endpoints https://{}:{port} --cacert ca.crt --cert member.crt --key member.key put /registry/{key} x",
            address("a")
        );
        lab::Run::of(&mut network.command(lab::etcd_tool("etcdctl"), &call)).succeeds();
    };

    // Before Kubernetes has written anything, the port decides. From then on the data does.
    put(2383, "events/default/one");
    saves_revision(1);
    put(2383, "namespaces/default");
    saves_revision(3);
}

#[test]
fn an_events_cluster_is_changed_beside_the_main_one() {
    let network = Network::new(&["a", "b", "c", "d", "cp1"]);
    let ca = Ca::new("etcd-ca");
    ca.pair.write(&network, "ca");
    for host in ["a", "b"] {
        ca.issue(Leaf::server(&[&address(host), "etcd.kube-system.svc"]))
            .write(&network, "member");
        network.sh(&format!(
            "to=hosts/{host}{SSL}; mkdir -p $to; cp ca.crt $to/ca.pem; cp ca.key $to/ca-key.pem
             mv member.crt $to/member-{host}.pem; mv member.key $to/member-{host}-key.pem
             chmod 640 $to/*"
        ));
    }
    ca.issue(Leaf::client("node")).write(&network, "node");
    network.sh(&format!(
        "mkdir -p hosts/cp1{SSL}; cp ca.crt node.crt node.key hosts/cp1{SSL}/"
    ));
    start_cluster(&network, &["a"], "etcd", 2379, 2380);
    start_cluster(&network, &["a", "b"], "etcd-events", 2383, 2382);

    let config = format!(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
         kubernetesVersion: v1.34.3\nencryptionAlgorithm: ECDSA-P256\n\
         etcd:\n  external:\n    endpoints: ['https://{{a}}:2379']\n    caFile: {SSL}/ca.crt\n    \
         certFile: {SSL}/node.crt\n    keyFile: {SSL}/node.key\n\
         apiServer:\n  extraArgs:\n  - name: etcd-servers-overrides\n    \
         value: /events#https://{{a}}:2383;https://{{b}}:2383\n"
    );
    network.put("cp1", CONFIG, &config);
    network.start_api_server("cp1");
    network.on(
        "cp1",
        &format!("kubeadm init phase upload-config kubeadm --config {CONFIG}"),
    );

    let adopt = |dir: &str, unit: &str| {
        format!(
            "members adopt --dir {dir} --ssh {{a}} /etc/systemd/system/{unit} \
                 --control-plane {{cp1}}"
        )
    };
    network.product(&adopt("main", "etcd.service")).succeeds();
    network
        .product(&adopt("c", "etcd-events.service"))
        .succeeds();
    network
        .product("members adopt --refresh --dir c --ssh {a}")
        .succeeds();
    assert!(
        network
            .path("c/members/a/host/etc/etcd-events.env")
            .exists()
    );
    network
        .product("members adopt --refresh --dir c --ssh {a} /etc/systemd/system/etcd.service")
        .fails_only_with("folder-conflict");

    let files = network.files("hosts/a/etc");
    network
        .product("members rotate-ca --dir main --ssh --yes --accept-pause")
        .fails_with("change-shared-file");
    assert!(network.files("hosts/a/etc") == files);

    let flag = |name: &str| {
        network
            .get("cp1", MANIFEST)
            .lines()
            .find(|line| line.contains(&format!("--{name}=")))
            .unwrap()
            .to_owned()
    };
    let main_list = flag("etcd-servers");
    network.change("add d={d}");
    assert!(flag("etcd-servers-overrides").contains(&format!("{}:2383", address("d"))));
    assert!(
        network
            .sans(&format!("hosts/d{SSL}/member-d.pem"))
            .contains(&"DNS:etcd.kube-system.svc".to_owned())
    );

    assert_eq!(
        network.files("hosts/d/etc")["ssl/etcd/ssl/member-d-key.pem"].0,
        0o640
    );
    network.cut_power("b");
    network.change("replace b={c}");
    let overrides = flag("etcd-servers-overrides");
    assert!(
        !overrides.contains(&address("b")) && overrides.contains(&address("c")),
        "{overrides}"
    );
    network.change("remove b");
    assert!(!flag("etcd-servers-overrides").contains(&address("c")));
    assert_eq!(flag("etcd-servers"), main_list);
    let stored = network.api(
        "cp1",
        "/api/v1/namespaces/kube-system/configmaps/kubeadm-config",
    );
    assert!(
        stored.contains(&format!(";https://{}:2383", address("d"))),
        "{stored}"
    );

    // A node that no change has reached follows by itself.
    let current = flag("etcd-servers-overrides");
    network.on(
        "cp1",
        &format!("sed -i s/{{d}}:2383/{{b}}:2383/ {MANIFEST}"),
    );
    network
        .product("sync-endpoints --ssh {cp1} --manifest-only")
        .succeeds();
    assert_eq!(flag("etcd-servers-overrides"), current);
}

#[test]
fn a_file_that_the_api_server_also_uses_for_kubernetes_is_not_replaced() {
    let network = Network::new(&["a", "cp1"]);
    network.bootstrap(&["a"], "--control-plane {cp1}");
    network.on(
        "cp1",
        &format!(
            "sed -i s,pki/etcd/ca.crt,pki/ca.crt, {CONFIG}
         kubeadm init phase control-plane apiserver --config {CONFIG}
         cd /etc/kubernetes/pki; mv etcd/ca.crt ca.crt"
        ),
    );

    let files = network.files("hosts/cp1/etc");
    network
        .attempt("rotate-ca --accept-pause")
        .fails_only_with("change-shared-file")
        .says("--client-ca-file");
    assert!(network.files("hosts/cp1/etc") == files && !network.path("c/ca/next.crt").exists());
}

#[test]
fn an_api_server_without_anonymous_callers_and_beside_another_one_gets_ready() {
    let network = Network::new(&["a", "cp1"]);
    network.bootstrap(&["a"], "--control-plane {cp1}");
    network.start_api_server("cp1");
    network.on(
        "cp1",
        &format!("kubeadm init phase upload-config kubeadm --config {CONFIG}"),
    );
    network.on(
        "cp1",
        &format!(
            "sed -i 's/^    - kube-apiserver$/&\\n    - --anonymous-auth=false/' {MANIFEST}
         cp /bin/sleep /var/lib/kube-apiserver
         setsid /var/lib/kube-apiserver 600 </dev/null >/dev/null 2>&1 &"
        ),
    );

    let certificate = || network.get("cp1", "/etc/kubernetes/pki/apiserver-etcd-client.crt");
    let before = certificate();
    network.change("renew");
    assert_ne!(certificate(), before);
    assert!(
        network
            .get("cp1", MANIFEST)
            .contains("--anonymous-auth=false")
    );
}

#[test]
fn a_change_keeps_a_files_acl_and_starts_the_units_that_depend_on_etcd() {
    let network = Network::new(&["a"]);
    network.bootstrap(&["a"], "");
    network.put(
        "a",
        "/etc/systemd/system/flannel.service",
        "[Unit]\nRequires=etcd.service\n[Service]\nExecStart=/bin/sleep 600\n",
    );
    network.on(
        "a",
        "systemctl enable flannel.service; systemctl start flannel.service",
    );

    let key = network.path("hosts/a/etc/etcd/pki/server.key");
    rustix::fs::setxattr(
        &key,
        ACL,
        &acl_for_own_user(),
        rustix::fs::XattrFlags::empty(),
    )
    .unwrap();
    let before = network.get("a", "/etc/etcd/pki/server.key");
    network.change("rotate-ca --accept-pause");
    network.change("rotate-ca --finish --accept-pause");
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    network.change("restore backup.db");

    assert_ne!(network.get("a", "/etc/etcd/pki/server.key"), before);
    let mut acl = vec![0; 256];
    let length = rustix::fs::getxattr(&key, ACL, &mut acl[..]).unwrap();
    assert_eq!(acl[..length], acl_for_own_user());
    network.on("a", "systemctl is-active flannel.service");
}

const ACL: &str = "system.posix_acl_access";

/// Returns what `setfacl -m u:$UID:r` stores for a file of mode 0600. The hosts have no other user.
fn acl_for_own_user() -> Vec<u8> {
    const NOBODY: u32 = u32::MAX;
    let own = rustix::process::getuid().as_raw();
    let entries: [(u16, u16, u32); 5] = [
        (0x01, 6, NOBODY),
        (0x02, 4, own),
        (0x04, 0, NOBODY),
        (0x10, 4, NOBODY),
        (0x20, 0, NOBODY),
    ];

    let mut bytes = 2u32.to_le_bytes().to_vec();
    for (tag, rights, id) in entries {
        bytes.extend([tag.to_le_bytes(), rights.to_le_bytes()].concat());
        bytes.extend(id.to_le_bytes());
    }
    bytes
}
