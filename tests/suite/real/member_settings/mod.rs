//! `members check`, `endpoints` and `status` against real etcd.

mod outages;
mod running;
mod status;
mod verdicts;

use crate::lab::{Ca, Etcd, Lab, Leaf, Process, Run, free_port, tool, wait_until};

/// Members on loopback that start from `NAME/etcd.env`, with mutual TLS.
struct Hosts {
    /// Declared first, so that they end before their folder is removed.
    processes: Vec<Option<Process>>,
    lab: Lab,
    ca: Ca,
    clients: Vec<String>,
    peers: Vec<String>,
}

impl Hosts {
    fn new(size: usize) -> Self {
        Self::at(size, "127.0.0.1")
    }

    fn at(size: usize, address: &str) -> Self {
        let (lab, ca) = (Lab::new(), Ca::new("etcd"));
        let urls = || (0..size).map(|_| format!("https://{address}:{}", free_port())).collect::<Vec<_>>();
        let (clients, peers) = (urls(), urls());
        let cluster: Vec<_> = peers.iter().enumerate().map(|(index, peer)| format!("m{index}={peer}")).collect();
        for (index, (client, peer)) in clients.iter().zip(&peers).enumerate() {
            let (home, cluster) = (lab.at(&format!("m{index}")), cluster.join(","));
            let settings = format!(
                "NAME=m{index} DATA_DIR={home}/data LISTEN_CLIENT_URLS={client} ADVERTISE_CLIENT_URLS={client} \
                 LISTEN_PEER_URLS={peer} INITIAL_ADVERTISE_PEER_URLS={peer} INITIAL_CLUSTER={cluster} \
                 CERT_FILE={home}/server.crt KEY_FILE={home}/server.key TRUSTED_CA_FILE={home}/ca.crt \
                 PEER_CERT_FILE={home}/peer.crt PEER_KEY_FILE={home}/peer.key PEER_TRUSTED_CA_FILE={home}/ca.crt"
            );
            lab.write(&Self::file(index), settings.split(' ').map(|line| format!("ETCD_{line}\n")).collect::<String>());
            lab.write(&format!("m{index}/ca.crt"), ca.pem());
            for stem in ["server", "peer"] {
                ca.issue(Leaf::server(&[address])).write(&lab, &format!("m{index}/{stem}"));
            }
        }
        Self { processes: (0..size).map(|_| None).collect(), lab, ca, clients, peers }
    }

    fn file(index: usize) -> String {
        format!("m{index}/etcd.env")
    }

    fn edit(&self, index: usize, from: &str, to: &str) {
        self.lab.edit(&Self::file(index), from, to);
    }

    /// Starts or restarts a member, with a fresh log.
    fn spawn(&mut self, index: usize) {
        self.processes[index] = None;
        self.lab.write(&format!("m{index}.log"), "");
        self.processes[index] = Some(from_file(&self.lab, &Self::file(index), "3.5", &format!("m{index}.log")));
    }

    fn spawn_all(&mut self) {
        (0..self.processes.len()).for_each(|index| self.spawn(index));
    }

    fn start(mut self) -> Self {
        self.spawn_all();
        (0..self.processes.len()).for_each(|index| self.wait_for(index, "serving client traffic"));
        self
    }

    fn wait_for(&self, index: usize, text: &str) {
        wait_until(text, || self.processes[index].as_ref().unwrap().log().contains(text));
    }

    fn check_all(&self, flags: &str) -> Run {
        let files: Vec<_> = (0..self.processes.len()).map(Self::file).collect();
        self.lab.json(&format!("members check {} {flags}", files.join(" ")))
    }

    fn check(&self, index: usize) -> Run {
        self.lab.json(&format!("members check {}", Self::file(index)))
    }

    fn etcdctl(&self, endpoints: &str, arguments: &str) -> Run {
        let files = "--cacert m0/ca.crt --cert m0/server.crt --key m0/server.key";
        Run::of(&mut Etcd::etcdctl_command(&self.lab, &format!("--endpoints {endpoints} {files} {arguments}")))
    }
}

/// Starts etcd with the variables of a file.
fn from_file(lab: &Lab, file: &str, release: &str, log: &str) -> Process {
    let mut command = lab.command("bash", r#"-c 'set -a; . "./$0"; exec "$1"'"#);
    Process::spawn(command.arg(file).arg(tool(&format!("etcd-{release}"), "etcd")), lab.path(log))
}
