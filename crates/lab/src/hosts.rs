//! Real etcd members that start from files of their own.

use super::{Etcd, Lab, Leaf, Process, Run, Site, free_port, tool, wait_until};

/// These are members on loopback that start from `NAME/etcd.env`, with mutual TLS.
pub struct Hosts {
    /// These are declared first, so that they end before their directory is removed.
    pub processes: Vec<Option<Process>>,
    /// Its config names all the members.
    pub lab: Site,
    pub clients: Vec<String>,
    pub peers: Vec<String>,
}

impl std::ops::Deref for Hosts {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.lab
    }
}

impl Hosts {
    pub fn new(size: usize) -> Self {
        Self::at(size, "127.0.0.1")
    }

    pub fn at(size: usize, address: &str) -> Self {
        let lab = Site::new();
        let urls = || {
            (0..size)
                .map(|_| format!("https://{address}:{}", free_port()))
                .collect::<Vec<_>>()
        };
        let clients = urls();
        let peers = urls();
        let cluster: Vec<_> = peers
            .iter()
            .enumerate()
            .map(|(index, peer)| format!("m{index}={peer}"))
            .collect();
        for (index, (client, peer)) in clients.iter().zip(&peers).enumerate() {
            let home = lab.at(&format!("m{index}"));
            let cluster = cluster.join(",");
            let settings = format!(
                "NAME=m{index} DATA_DIR={home}/data LISTEN_CLIENT_URLS={client} \
                 ADVERTISE_CLIENT_URLS={client} LISTEN_PEER_URLS={peer} \
                 INITIAL_ADVERTISE_PEER_URLS={peer} INITIAL_CLUSTER={cluster} \
                 CERT_FILE={home}/server.crt KEY_FILE={home}/server.key \
                 TRUSTED_CA_FILE={home}/ca.crt PEER_CERT_FILE={home}/peer.crt \
                 PEER_KEY_FILE={home}/peer.key PEER_TRUSTED_CA_FILE={home}/ca.crt"
            );
            lab.write(
                &Self::file(index),
                settings
                    .split(' ')
                    .map(|line| format!("ETCD_{line}\n"))
                    .collect::<String>()
                    + Etcd::QUICK_VARIABLES,
            );
            lab.write(&format!("m{index}/ca.crt"), lab.ca.pem());
            for stem in ["server", "peer"] {
                lab.ca
                    .issue(Leaf::server(&[address]))
                    .write(&lab, &format!("m{index}/{stem}"));
            }
        }
        lab.endpoints(&clients);
        Self {
            processes: (0..size).map(|_| None).collect(),
            lab,
            clients,
            peers,
        }
    }

    pub fn file(index: usize) -> String {
        format!("m{index}/etcd.env")
    }

    pub fn edit(&self, index: usize, from: &str, to: &str) {
        self.lab.edit(&Self::file(index), from, to);
    }

    /// Adds lines, which win over the earlier ones.
    pub fn append(&self, index: usize, lines: &str) {
        self.lab.write(
            &Self::file(index),
            format!("{}{lines}\n", self.lab.read(&Self::file(index))),
        );
    }

    pub fn stop(&mut self, index: usize) {
        self.processes[index] = None;
    }

    /// Starts a member, and returns once it serves.
    pub fn restart(&mut self, index: usize) {
        self.spawn(index);
        self.wait_for(index, "serving client traffic");
    }

    /// Starts or restarts a member, with a fresh log.
    pub fn spawn(&mut self, index: usize) {
        self.processes[index] = None;
        self.lab.write(&format!("m{index}.log"), "");
        self.processes[index] = Some(from_file(
            &self.lab,
            &Self::file(index),
            crate::etcd_release(),
            &format!("m{index}.log"),
        ));
    }

    pub fn spawn_all(&mut self) {
        (0..self.processes.len()).for_each(|index| self.spawn(index));
    }

    pub fn start(mut self) -> Self {
        self.spawn_all();
        (0..self.processes.len()).for_each(|index| self.wait_for(index, "serving client traffic"));
        self
    }

    pub fn wait_for(&self, index: usize, text: &str) {
        wait_until(text, || {
            self.processes[index].as_ref().unwrap().log().contains(text)
        });
    }

    pub fn check_all(&self, flags: &str) -> Run {
        let files: Vec<_> = (0..self.processes.len()).map(Self::file).collect();
        self.lab
            .json(&format!("members check {} {flags}", files.join(" ")))
    }

    pub fn check(&self, index: usize) -> Run {
        self.lab
            .json(&format!("members check {}", Self::file(index)))
    }

    pub fn etcdctl(&self, endpoints: &str, arguments: &str) -> Run {
        let files = "--cacert m0/ca.crt --cert m0/server.crt --key m0/server.key";
        Run::of(&mut Etcd::etcdctl_command(
            &self.lab,
            &format!("--endpoints {endpoints} {files} {arguments}"),
        ))
    }
}

/// Starts etcd with the variables of a file.
pub fn from_file(lab: &Lab, file: &str, release: &str, log: &str) -> Process {
    let mut command = lab.command("bash", r#"-c 'set -a; . "./$0"; exec "$1"'"#);
    Process::spawn(
        command
            .arg(file)
            .arg(tool(&format!("etcd-{release}"), "etcd")),
        lab.path(log),
    )
}
