//! Every host is lost, and the cluster comes back on others from a backup and its key.

use lab::Run;
use lab::encryption::{config, identity};
use serde_json::Value;

use super::super::network::{Network, address};
use super::{CONFIG, KEY, MANIFEST};

const RESTORED: &str = "/etc/kubernetes/kubeadm-restored.yaml";
const SECRET: &str = "/api/v1/namespaces/kube-system/secrets/kept";

/// Starts `cp1` with encryption as Kubernetes' own guide sets it up: by hand, in the manifest.
fn start_the_old_cluster(network: &Network) {
    network.bootstrap(&["a"], "--control-plane {cp1}");
    let own = "controlPlaneEndpoint: '{cp1}:6443'\nencryptionAlgorithm: ECDSA-P256\nnetworking: {serviceSubnet: 10.77.0.0/16}\n\
               ---\napiVersion: kubeadm.k8s.io/v1beta4\nkind: InitConfiguration\npatches: {directory: /etc/patches}\n";
    network.put("cp1", CONFIG, &(network.get("cp1", CONFIG) + own));
    network.put(
        "cp1",
        "/etc/patches/kube-apiserver.yaml",
        "metadata: {labels: {patched: by-us}}\n",
    );
    network
        .product(&format!("prepare --ssh {{cp1}} --config {CONFIG}"))
        .succeeds();
    network.start_api_server("cp1");
    network.on("cp1", &format!("kubeadm init phase upload-config kubeadm --config {CONFIG} --kubeconfig /etc/kubernetes/super-admin.conf"));

    network.put(
        "cp1",
        "/etc/enc/providers.yaml",
        &config(&["secrets"], &[KEY.provider(), identity()]),
    );
    let edited = network
        .get("cp1", MANIFEST)
        .replace(
            "    - --etcd-cafile",
            "    - --encryption-provider-config=/etc/enc/providers.yaml\n    - --etcd-cafile",
        )
        .replace(
            "    volumeMounts:\n",
            "    volumeMounts:\n    - mountPath: /etc/enc\n      name: enc\n",
        )
        .replace(
            "  volumes:\n",
            "  volumes:\n  - hostPath:\n      path: /etc/enc\n    name: enc\n",
        );
    network.put("cp1", MANIFEST, &edited);
    let url = format!("-sfk https://{}:6443/readyz", address("cp1"));
    lab::wait_until("the API server runs with its keys", || {
        network
            .on("cp1", "pgrep -af '[e]ncryption-provider-config' || true")
            .contains("kube-apiserver")
            && Run::of(&mut network.command("curl", &url)).status == Some(0)
    });
}

#[test]
fn three_commands_bring_a_cluster_back_on_bare_hosts_at_new_addresses() {
    let network = Network::new(&["a", "b", "cp1", "cp2"]);
    start_the_old_cluster(&network);
    let create = |path: &str, body: &str| {
        network
            .request("cp1", &format!("--json '{body}'"), path)
            .parse::<Value>()
            .unwrap()
    };
    create(
        SECRET.trim_end_matches("/kept"),
        r#"{"metadata": {"name": "kept"}, "stringData": {"word": "sesame"}}"#,
    );
    let accounts = "/api/v1/namespaces/kube-system/serviceaccounts";
    create(accounts, r#"{"metadata": {"name": "robot"}}"#);
    let token = create(
        &format!("{accounts}/robot/token"),
        r#"{"spec": {"expirationSeconds": 86400}}"#,
    )["status"]["token"]
        .clone();
    network.sh(
        "cd hosts/cp1/etc/kubernetes; data() { sed -n \"s/.*$1-data: //p\" admin.conf | base64 -d; }
         data certificate-authority >$HOME/old-ca.crt; { data client-certificate; data client-key; } >$HOME/old-admin.pem",
    );
    let recipient = network.age_key("key.txt");
    network
        .product(&format!(
            "snapshot save backup --dir c --with-pki --encrypt-to {recipient}"
        ))
        .warns(&[])
        .lists_check("--encryption-provider-config, the volume /etc/enc");

    network.cut_power("a");
    network.cut_power("cp1");
    network.remove("c");

    network.bootstrap(&["b"], "--control-plane {cp2}");
    let prepare = "prepare --from-backup backup --identity key.txt --ssh {cp2}";
    let before = network.files("hosts/cp2/etc/kubernetes");
    network
        .product(&format!("{prepare} --dry-run"))
        .warns(&["backup-etcd-empty"]);
    assert!(network.files("hosts/cp2/etc/kubernetes") == before);
    network
        .change("restore backup --identity key.txt")
        .warns(&[]);
    let prepared = network.product(prepare).warns(&[]);
    assert_eq!(
        prepared.json["next"],
        format!("kubeadm init --config {RESTORED}")
    );
    let after = network.files("hosts/cp2/etc/kubernetes");
    assert!(
        before.iter().all(|(name, file)| after[name] == *file),
        "the new etcd's files stay"
    );
    assert_eq!(
        network.on(
            "cp2",
            "stat -c %a /etc/enc/providers.yaml /etc/kubernetes/pki/ca.key | xargs"
        ),
        "600 600\n"
    );
    assert!(
        network
            .product(prepare)
            .succeeds()
            .fields("actions", "action")
            .iter()
            .all(|action| *action == "reused")
    );
    network.start_api_server_from("cp2", RESTORED);

    let call = |credentials: &str, path: &str| {
        let arguments = format!(
            "-sS --fail-with-body --cacert old-ca.crt {credentials} https://{}:6443{path}",
            address("cp2")
        );
        Run::of(&mut network.command("curl", &arguments))
            .succeeds()
            .json
    };
    assert_eq!(
        call("--cert old-admin.pem", SECRET)["data"]["word"],
        "c2VzYW1l"
    );
    let bearer = format!(
        "-H 'Authorization: Bearer {}' --json '{{}}'",
        token.as_str().unwrap()
    );
    let user = &call(&bearer, "/apis/authentication.k8s.io/v1/selfsubjectreviews")["status"]["userInfo"]
        ["username"];
    assert_eq!(user, "system:serviceaccount:kube-system:robot");
    let manifest = network.get("cp2", MANIFEST);
    assert!(
        manifest.contains("patched: by-us") && manifest.contains("10.77.0.0/16"),
        "{manifest}"
    );
    assert!(
        network
            .get("cp2", "/etc/kubernetes/admin.conf")
            .contains(&address("cp2"))
    );

    // Another CA on the node is never replaced unasked.
    network.on(
        "cp2",
        "cp /etc/kubernetes/pki/front-proxy-ca.key /etc/kubernetes/pki/ca.key",
    );
    network.product(prepare).fails_with("file-differs");
    network
        .product(&format!("{prepare} --force"))
        .succeeds()
        .acts("backed-up");
}
