//! The `kubeadm-certs` Secret, and the config that an upload follows.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;

use kubeadm_config::certs::PemFile;
use kubernetes_client::{CertificateKey, cipher};
use report::Findings;
use rules::secret;

use super::{CONFIG, Node, pki};
use crate::machine::Finds;
use crate::{Ca, Leaf, Run, reported};

const SHARED: [&str; 6] = [
    "ca.crt",
    "ca.key",
    "front-proxy-ca.crt",
    "front-proxy-ca.key",
    "sa.key",
    "sa.pub",
];
const EXTERNAL: [&str; 3] = [
    "external-etcd-ca.crt",
    "external-etcd.crt",
    "external-etcd.key",
];

fn key(digit: &str) -> CertificateKey {
    digit.repeat(64).parse().unwrap()
}

/// Each entry holds its own name.
struct Secret(RefCell<BTreeMap<String, Vec<u8>>>);

impl Secret {
    fn complete() -> Self {
        let secret = Self(RefCell::default());
        secret.seal(&[&SHARED[..], &EXTERNAL].concat(), "1");
        secret
    }

    fn seal(&self, entries: &[&str], digit: &str) {
        let sealed = |entry: &&str| {
            (
                entry.to_string(),
                cipher::encrypt(&key(digit), entry.as_bytes()).unwrap(),
            )
        };
        self.0.borrow_mut().extend(entries.iter().map(sealed));
    }

    fn remove(&self, entries: &[&str]) {
        self.0
            .borrow_mut()
            .retain(|entry, _| !entries.contains(&entry.as_str()));
    }

    fn cut(&self, entry: &str, length: usize) {
        self.0.borrow_mut().get_mut(entry).unwrap().truncate(length);
    }

    fn open(&self) -> Run {
        reported(
            match secret::open(&self.0.borrow(), &Node::new().cluster(), &key("1")) {
                Ok(files) => {
                    assert!(
                        files
                            .iter()
                            .all(|(file, content)| file.entry.as_bytes() == content)
                    );
                    Findings::passed(format!("{} files", files.len()))
                }
                Err(finding) => finding.into(),
            },
        )
    }
}

table! { Secret::complete() => Secret::open;
    complete: [], "9 files", |_| ();
    with_a_keyless_ca: [], "8 files", |secret| secret.cut("ca.key", 0);
    with_a_further_entry: [], "9 files", |secret| secret.seal(&["notes"], "2");
    uploaded_without_a_config: ["error secret-uploaded-without-config"], "a local etcd's entries", |secret| {
        secret.remove(&EXTERNAL);
        secret.seal(&["etcd-ca.crt", "etcd-ca.key"], "1")
    };
    without_an_entry: ["error secret-incomplete"], "lacks sa.pub", |secret| secret.remove(&["sa.pub"]);
    with_an_empty_entry: ["error secret-incomplete"], "external-etcd.key are empty", |secret| {
        secret.cut("external-etcd.key", 0)
    };
    with_a_damaged_entry: ["error secret-damaged"], "sa.key will not decrypt", |secret| secret.cut("sa.key", 20);
    of_another_upload: ["error certificate-key-wrong"], "another upload", |secret| {
        secret.seal(&[&SHARED[..], &EXTERNAL].concat(), "2")
    };
}

fn against_the_cluster(ours: &Node) -> Run {
    reported(secret::disagreement(
        &ours.cluster(),
        &Node::new().cluster(),
    ))
}

table! { Node::new() => against_the_cluster;
    a_config_for_a_local_etcd: ["error cluster-config-mismatch"], "etcd is local in this config", |node| {
        node.local_etcd()
    };
    a_config_without_the_files: ["error cluster-config-mismatch"], "sets caFile", |node| {
        node.write(CONFIG, node.read(CONFIG).split_once("    caFile").unwrap().0)
    };
}

#[test]
fn other_paths_and_endpoints_make_the_same_entries() {
    let node = Node::new();
    node.edit(CONFIG, "/etc/etcd-tls", "/srv");
    node.edit(CONFIG, ":2379", ":4001");
    against_the_cluster(&node).finds(&[]);
}

#[test]
fn a_join_needs_a_stable_endpoint() {
    let node = Node::new();
    reported(secret::no_stable_endpoint(&node.cluster())).finds(&["error cluster-no-endpoint"]);
    node.append(CONFIG, "controlPlaneEndpoint: api.example.test:6443");
    reported(secret::no_stable_endpoint(&node.cluster())).finds(&[]);
}

#[test]
fn the_nodes_ca_must_be_the_clusters_or_come_from_it() {
    let node = Node::prepared();
    let read = |path: &str| PemFile::read(&*node.context().host, Path::new(path));
    let roots = read(&pki("ca.crt")).certificates().unwrap();
    let check = |ca: &Ca| {
        reported(secret::foreign_ca(
            &read(&node.write("/own.crt", ca.pem())),
            "api",
            &roots,
        ))
    };
    check(&node.ca).finds(&[]);
    check(&Leaf::authority("issuing").signed_by(Some(&node.ca))).finds(&[]);
    check(&crate::new_ca("kubernetes"))
        .finds(&["error cluster-config-mismatch"])
        .says("not the CA of the cluster at api");
}
