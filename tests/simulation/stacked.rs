//! A cluster as kubeadm lays it out, with a member and an API server on each control plane.

use std::path::PathBuf;

use host::clock::Clock;
use host::files::FileMode;
use host::{Context, Memory};
use member_config::{ReadOptions, Side, read_all};
use operations::cluster_dir::{Adoptee, ClusterDirectory, adopt};
use report::{Finding, Policy};

use super::api_servers::ControlPlane;
use super::machine::{POD_FILE, USUAL_VERSION};
use super::world::{DIR, World, address, cluster_spec};

const NAMES: [&str; 3] = ["a", "b", "c"];
const PKI: &str = "/etc/kubernetes/pki/etcd";
const CONFIG: &str = "\
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v1.34.3
etcd:
  local:
    dataDir: /data
";

fn manifest(name: &str) -> String {
    let host = address(name);
    let list = NAMES
        .map(|name| format!("{name}=https://{}:2380", address(name)))
        .join(",");
    format!(
        "\
apiVersion: v1
kind: Pod
metadata:
  name: etcd
  namespace: kube-system
spec:
  containers:
  - command:
    - etcd
    - --name={name}
    - --data-dir=/data
    - --initial-cluster={list}
    - --listen-client-urls=https://127.0.0.1:2379,https://{host}:2379
    - --advertise-client-urls=https://{host}:2379
    - --listen-peer-urls=https://{host}:2380
    - --initial-advertise-peer-urls=https://{host}:2380
    - --cert-file={PKI}/server.crt
    - --key-file={PKI}/server.key
    - --trusted-ca-file={PKI}/ca.crt
    - --client-cert-auth=true
    - --peer-cert-file={PKI}/peer.crt
    - --peer-key-file={PKI}/peer.key
    - --peer-trusted-ca-file={PKI}/ca.crt
    - --peer-client-cert-auth=true
    image: registry.k8s.io/etcd:{USUAL_VERSION}-0
    name: etcd
    volumeMounts:
    - mountPath: /data
      name: etcd-data
    - mountPath: {PKI}
      name: etcd-certs
  hostNetwork: true
  volumes:
  - hostPath:
      path: /data
    name: etcd-data
  - hostPath:
      path: {PKI}
    name: etcd-certs
"
    )
}

/// The certificates come from a cluster that was bootstrapped at the same addresses.
fn files_of(name: &str, model: &ClusterDirectory, ca_key: &str) -> Vec<(PathBuf, String)> {
    let member = model.member(name).unwrap();
    let mut files = vec![
        (POD_FILE.into(), manifest(name)),
        (format!("{PKI}/ca.crt").into(), pki::bundle(&member.trusted)),
        (format!("{PKI}/ca.key").into(), ca_key.to_owned()),
    ];
    for (side, stem) in [(Side::Client, "server"), (Side::Peer, "peer")] {
        let pair = member.pair(side).unwrap();
        files.push((
            format!("{PKI}/{stem}.crt").into(),
            pki::bundle(&pair.chain()),
        ));
        files.push((format!("{PKI}/{stem}.key").into(), pair.key.pem()));
    }
    files
}

impl World {
    /// Returns a stacked cluster that has been adopted.
    pub fn stacked() -> Self {
        let bootstrapped = Self::with_tls("abc");
        let model = bootstrapped.cluster_dir(DIR);
        let ca_key = bootstrapped.disk.files.borrow()[&PathBuf::from(DIR).join("ca/ca.key")]
            .0
            .clone();
        let ca_key = String::from_utf8(ca_key).unwrap();

        let world = Self::default();
        let options = ReadOptions::default();
        let mut members = Vec::new();
        for name in NAMES {
            let disk = Memory::default();
            for (path, text) in files_of(name, &model, &ca_key) {
                disk.put(&path, text.clone(), FileMode::Private);
                world.machine(name).files.insert(path, text);
            }
            world.start(name);

            let context = Context::in_memory(disk, world.now());
            let config = read_all(&[POD_FILE.into()], options, &context)
                .members
                .remove(0);
            members.push(Adoptee::read(config, options, true, &context));
            let node = ControlPlane::calling(
                &address(name),
                &["https://127.0.0.1:2379".to_owned()],
                &model,
            );
            world.control_planes.borrow_mut().push(node);
        }
        world.config_map.replace(CONFIG.to_owned());

        let mut cluster_dir = cluster_spec().empty_cluster_dir(world.now()).unwrap();
        let findings = adopt::lay_out(&mut cluster_dir, &members, &Policy::default());
        assert!(!findings.iter().any(Finding::is_error));
        world.store(cluster_dir);
        world
    }
}
