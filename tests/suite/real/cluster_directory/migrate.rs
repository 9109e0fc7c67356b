//! `members migrate`, from the members and the API servers that real kubeadm has laid out on two
//! nodes.

use std::collections::HashSet;

use lab::Run;

use super::network::{Network, address};
use super::writer::under_writes;

const NODES: [&str; 2] = ["cp1", "cp2"];
const CONFIG: &str = "/etc/kubernetes/kubeadm.yaml";
const SYSTEM: &str = "/api/v1/namespaces/kube-system";
const OBJECTS: &str = "/api/v1/namespaces/kube-public/configmaps";

fn stacked_cluster() -> Network {
    let network = Network::new(&["a", "b", "c", "cp1", "cp2"]);
    // kubeadm chooses etcd's flags by the image's tag.
    let release = lab::etcd_release();
    for node in NODES {
        network.put(node, CONFIG, &format!(
            "apiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\nnodeRegistration: {{name: {node}, criSocket: 'unix:///none'}}\n\
             localAPIEndpoint: {{advertiseAddress: {{{node}}}}}\n---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n\
             kubernetesVersion: v1.34.3\nencryptionAlgorithm: ECDSA-P256\ncontrolPlaneEndpoint: {{cp1}}:6443\n\
             apiServer:\n  extraArgs:\n  - {{name: etcd-servers, value: 'https://127.0.0.1:2379'}}\n\
             etcd:\n  local:\n    imageTag: {release}.24-0\n    extraArgs:\n    - {{name: unsafe-no-fsync, value: 'true'}}\n    \
             - {{name: initial-cluster, value: 'cp1=https://{{cp1}}:2380,cp2=https://{{cp2}}:2380'}}\n"
        ));
        network.on(
            node,
            &format!(
                "kubeadm init phase certs all --config {CONFIG}; kubeadm init phase etcd local \
                 --config {CONFIG}; kubelet etcd"
            ),
        );
        network.sh("cd hosts/cp1; cp -n --parents \
                    etc/kubernetes/pki/{ca,sa,front-proxy-ca,etcd/ca}.* ../cp2/ || true");
    }
    NODES
        .into_iter()
        .for_each(|node| network.start_api_server(node));
    network.on(
        "cp1",
        &format!(
            "kubeadm init phase upload-config kubeadm --config {CONFIG}; kubeadm init phase \
             upload-certs --upload-certs --config {CONFIG}"
        ),
    );
    network
}

#[test]
fn out_of_stacked_etcd_under_writes_with_one_way_back_and_a_kill_at_every_step() {
    let network = stacked_cluster();
    let migrate = format!(
        "migrate a={} b={} c={}",
        address("a"),
        address("b"),
        address("c")
    );
    let manifest = |node| {
        let text = network.get(node, "/etc/kubernetes/manifests/kube-apiserver.yaml");
        text.lines()
            .filter(|line| !line.ends_with("# by kubeadm-etcd"))
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let stored = || {
        network
            .api("cp1", &format!("{SYSTEM}/configmaps/kubeadm-config"))
            .parse::<serde_json::Value>()
            .unwrap()["data"]
            .to_string()
    };
    let members = || {
        network
            .etcdctl("member list")
            .succeeds()
            .stdout
            .lines()
            .count()
    };
    let before = (NODES.map(manifest), stored());
    let ca_key = network.get("cp2", "/etc/kubernetes/pki/etcd/ca.key");
    network
        .product("members adopt --dir c --ssh {cp2} --algorithm ECDSA-P256")
        .succeeds();
    network
        .product(&format!("members {migrate} --dir c"))
        .exits(2)
        .says("--ssh");
    network
        .attempt(&format!("{migrate} --control-plane {{cp1}}"))
        .fails_only_with("host-unfit")
        .says("member cp2");
    let old = lab::tool("etcd-3.4", "etcd");
    network
        .attempt(&format!("{migrate} --etcd-binary {}", old.display()))
        .fails_only_with("host-unfit")
        .says("is etcd 3.4");

    let write = |number: usize| {
        let node = address(NODES[number % 2]);
        let body = format!(r#"{{"metadata": {{"name": "w{number}"}}}}"#);
        let call = format!(
            "-sfk -m 10 --cert writer.pem -H 'Content-Type: application/json' -d '{body}' https://{node}:6443{OBJECTS}"
        );
        Run::of(&mut network.command("curl", &call)).status == Some(0)
    };
    network.sh("cp admin.pem writer.pem");
    let acknowledged = under_writes(write, || {
        let first = format!("migrate a={}", address("a"));
        let has_moved_an_api_server = |_: &_| NODES.map(manifest) != before.0;
        let stopped = network.run_until(lab::program(), &first, has_moved_an_api_server);
        assert!(stopped.is_none(), "{}", stopped.unwrap());
        network.change("migrate --undo");
        assert_eq!(
            ((NODES.map(manifest), stored()), members()),
            (before.clone(), 2)
        );

        let mut seen = HashSet::new();
        // Each new state of the journal and of the API servers' manifests is a point to be killed
        // at.
        let mut is_new = |journal: &serde_json::Value| {
            seen.insert(format!(
                "{} {} {:?}",
                journal["pending"]["step"],
                journal["completed"],
                NODES.map(manifest)
            ))
        };
        let mut again = || network.run_until(lab::program(), &migrate, &mut is_new);
        let run = std::iter::repeat_with(&mut again)
            .flatten()
            .next()
            .unwrap()
            .succeeds();
        assert!(
            run.json["done"] == true && seen.len() > 12,
            "{run}\n{}",
            seen.len()
        );
    });

    let objects = network.api("cp2", OBJECTS);
    assert!(
        acknowledged
            .iter()
            .all(|number| objects.contains(&format!("\"w{number}\"")))
    );
    let config = stored();
    assert!(
        config.contains("external:")
            && config.contains(&address("c"))
            && !config.contains("127.0.0.1")
            && !config.contains("local:"),
        "{config}"
    );
    assert!(
        !network
            .api("cp1", &format!("{SYSTEM}/secrets"))
            .contains("\"kubeadm-certs\"")
    );
    assert_eq!((members(), network.read("c/ca/ca.key")), (3, ca_key));
    let backups: Vec<_> = network.files("c/backups").into_keys().collect();
    let has_copy = |name: &str| {
        backups
            .iter()
            .any(|path| path.ends_with(&format!("control-plane/{name}")))
    };
    assert!(has_copy("peer.key") && !has_copy("ca.key"), "{backups:?}");
    for (node, before) in NODES.into_iter().zip(&before.0) {
        let changed: Vec<_> = manifest(node)
            .into_iter()
            .filter(|line| !before.contains(line))
            .collect();
        assert!(
            matches!(&changed[..], [line] if line.matches("https://192.0.2.1").count() == 3),
            "{changed:?}"
        );
        let left = network.on(
            node,
            "cd /etc/kubernetes; ls manifests pki/etcd /var/lib/etcd | sed 's/-2.*//' | xargs",
        );
        assert_eq!(
            left.trim(),
            "/var/lib/etcd: kubeadm-etcd.keys member.removed manifests: kube-apiserver.yaml pki/etcd: ca.crt"
        );
        network
            .product(&format!("check --ssh {{{node}}}"))
            .succeeds();
    }
    network
        .attempt("migrate --undo")
        .fails_only_with("change-no-return");
    assert_eq!(network.change(&migrate).json["plan"], serde_json::json!([]));
}
