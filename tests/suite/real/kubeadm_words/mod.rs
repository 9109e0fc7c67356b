//! Scripts that were written for kubeadm, run with real kubeadm and with its name swapped for ours.

mod certs;
mod init;
mod join;

use std::collections::BTreeMap;
use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use lab::{Lab, Run, tool};

use super::certificates::describe_pem;

/// A machine whose `/etc` is a directory of a lab, with a name and a network of its own.
struct Machine<'a> {
    lab: &'a Lab,
    directory: &'a str,
    /// What `kubeadm` stands for in a script. `$real` is always real kubeadm.
    program: PathBuf,
    real: PathBuf,
}

const OWN_NETWORK: &str =
    "ip link set lo up; ip link add e0 type veth peer name e1; ip link set e0 up; ip link set e1 up
    ip addr add 203.0.113.5/24 dev e0; ip route add default via 203.0.113.1";

impl<'a> Machine<'a> {
    /// One with kubeadm of this release, and one with our program.
    fn pair(lab: &'a Lab, release: &str) -> [Self; 2] {
        let real = tool(&format!("kubernetes-{release}"), "kubeadm");
        [("theirs", real.clone()), ("ours", lab::program().into())].map(|(directory, program)| {
            lab.write(&format!("{directory}/nsswitch.conf"), "hosts: files\n");
            Self {
                lab,
                directory,
                program,
                real: real.clone(),
            }
        })
    }

    fn run(&self, script: &str) -> Run {
        self.enter("-rmun", &format!("{OWN_NETWORK}\n{script}"))
    }

    /// On the lab's network, where its servers are.
    fn run_in_cluster(&self, script: &str) -> Run {
        self.enter("-rmu", script)
    }

    fn enter(&self, namespaces: &str, script: &str) -> Run {
        let script = format!(
            r#"mount --bind {} /etc; mount -t tmpfs none /run; hostname Node-7
            real=$1; kubeadm() {{ "$0" "$@"; }}
            {script}"#,
            self.directory
        );
        let mut command = self
            .lab
            .command("unshare", &format!("{namespaces} bash -euo pipefail -c"));
        Run::of(command.arg(script).arg(&self.program).arg(&self.real))
    }

    /// What is in `/etc/kubernetes`, but for our backups.
    fn files(&self) -> BTreeMap<String, Vec<String>> {
        let mut files = describe(self.lab, &format!("{}/kubernetes", self.directory));
        files.retain(|name, _| !name.contains(".bak-"));
        files
    }
}

/// Every field but the random ones, for each certificate, key, request and kubeconfig of a
/// directory.
fn describe(lab: &Lab, directory: &str) -> BTreeMap<String, Vec<String>> {
    let describe_line = |line: &str| match line.split_once("-data: ") {
        Some((field, data)) => format!(
            "{field} {:?}",
            describe_pem(&STANDARD.decode(data).unwrap())
        ),
        None => line.replace('"', ""),
    };
    let describe_file = |(name, (mode, content)): (String, (u32, Vec<u8>))| {
        let mut fields = if content.starts_with(b"-----") {
            describe_pem(&content)
        } else {
            String::from_utf8(content)
                .unwrap()
                .lines()
                .map(describe_line)
                .collect()
        };
        fields.push(format!("mode {mode:o}"));
        (name, fields)
    };
    lab.files(directory)
        .into_iter()
        .map(describe_file)
        .collect()
}

#[track_caller]
fn assert_same(theirs: &BTreeMap<String, Vec<String>>, ours: &BTreeMap<String, Vec<String>>) {
    assert_eq!(Vec::from_iter(ours.keys()), Vec::from_iter(theirs.keys()));
    for (ours, theirs) in ours.iter().zip(theirs) {
        assert_eq!(ours, theirs);
    }
}

/// The script must succeed with both programs, and leave the same files, so many of them.
#[track_caller]
fn compare(lab: &Lab, release: &str, script: &str, count: usize) {
    let [theirs, ours] = Machine::pair(lab, release).map(|machine| {
        machine.run(script).succeeds();
        machine.files()
    });
    assert_same(&theirs, &ours);
    assert_eq!(ours.len(), count, "{:?}", ours.keys());
}

const EXTERNAL: &str = "{external: {endpoints: ['https://127.0.0.1:1'], caFile: /etc/tls/ca.crt, \
                        certFile: /etc/tls/client.crt, keyFile: /etc/tls/client.key}}";

/// With `local.yaml` and `external.yaml`, whose keys are quick to make.
fn lab_with_configs() -> Lab {
    let lab = Lab::new();
    for (name, etcd) in [
        ("local.yaml", "{local: {peerCertSANs: [peer.example.test]}}"),
        ("external.yaml", EXTERNAL),
    ] {
        let head = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: \
                    ClusterConfiguration\nkubernetesVersion: v1.34.3";
        let values = "encryptionAlgorithm: ECDSA-P256\ncontrolPlaneEndpoint: api.example.test";
        lab.write(name, format!("{head}\n{values}\netcd: {etcd}\n"));
    }
    lab
}
