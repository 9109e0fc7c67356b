//! Real etcd clusters on loopback.

use std::process::Command;

use super::{Ca, Lab, Leaf, Pair, Process, Run, free_port, tool, wait_until};

/// This is what the members serve on both ports, and whom they trust.
#[derive(Clone)]
pub struct EtcdTls {
    pub server: Pair,
    /// This is None for an etcd that asks for no client certificate.
    pub trusted: Option<String>,
}

impl EtcdTls {
    pub fn mutual(ca: &Ca) -> Self {
        Self {
            server: ca.issue(Leaf::server(&["127.0.0.1", "localhost"])),
            trusted: Some(ca.pem().to_owned()),
        }
    }
}

#[derive(Clone)]
pub struct EtcdSpec {
    pub size: usize,
    pub release: &'static str,
    pub tls: Option<EtcdTls>,
    /// This is more flags for every member.
    pub flags: String,
}

impl EtcdSpec {
    pub fn plain(size: usize) -> Self {
        Self {
            size,
            release: crate::etcd_release(),
            tls: None,
            flags: String::new(),
        }
    }

    pub fn mutual(ca: &Ca, size: usize) -> Self {
        Self {
            tls: Some(EtcdTls::mutual(ca)),
            ..Self::plain(size)
        }
    }

    /// Returns once every member serves.
    pub fn start(self, lab: &Lab) -> Etcd {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let urls = || {
            (0..self.size)
                .map(|_| format!("{scheme}://127.0.0.1:{}", free_port()))
                .collect::<Vec<_>>()
        };
        let mut etcd = Etcd {
            clients: urls(),
            peers: urls(),
            processes: Vec::new(),
            spec: self,
        };
        etcd.processes = (0..etcd.spec.size)
            .map(|index| Some(etcd.spawn(lab, index, "new")))
            .collect();
        (0..etcd.spec.size).for_each(|index| etcd.wait_for(index));
        etcd
    }
}

pub struct Etcd {
    pub clients: Vec<String>,
    pub peers: Vec<String>,
    processes: Vec<Option<Process>>,
    spec: EtcdSpec,
}

impl Etcd {
    /// These are flags that make a test's etcd quick to start.
    pub const QUICK: &str = "--heartbeat-interval=50 --election-timeout=500";

    /// These are the same flags for `members bootstrap`.
    pub const QUICK_SETTINGS: &str = "--set heartbeat-interval=50 --set election-timeout=500";
    /// These are the same flags for an environment file.
    pub const QUICK_VARIABLES: &str = "ETCD_HEARTBEAT_INTERVAL=50\nETCD_ELECTION_TIMEOUT=500\n";

    fn directory(&self) -> String {
        format!("etcd-{}", self.clients[0].rsplit(':').next().unwrap())
    }

    fn spawn(&self, lab: &Lab, index: usize, state: &str) -> Process {
        let directory = self.directory();
        let client = &self.clients[index];
        let peer = &self.peers[index];
        let cluster: Vec<_> = self
            .peers
            .iter()
            .enumerate()
            .map(|(index, peer)| format!("m{index}={peer}"))
            .collect();
        let mut flags = format!(
            "--name m{index} --data-dir {directory}/m{index} --listen-client-urls {client} \
             --advertise-client-urls {client} --listen-peer-urls {peer} \
             --initial-advertise-peer-urls {peer} --initial-cluster {} --initial-cluster-state \
             {state} {} {}",
            cluster.join(","),
            Self::QUICK,
            self.spec.flags,
        );
        if self.spec.release != "3.4" {
            flags += " --unsafe-no-fsync";
        }
        if let Some(tls) = &self.spec.tls {
            // Each member has its own directory, so that no file is rewritten under a running one.
            let (certificate, key) = tls
                .server
                .write(lab, &format!("{directory}/tls{index}/server"));
            flags += &format!(
                " --cert-file {certificate} --key-file {key} --peer-cert-file {certificate} \
                 --peer-key-file {key}"
            );
            if let Some(trusted) = &tls.trusted {
                let file = lab.write(&format!("{directory}/tls{index}/ca.crt"), trusted);
                flags += &format!(
                    " --client-cert-auth --trusted-ca-file {file} --peer-client-cert-auth \
                     --peer-trusted-ca-file {file}"
                );
            }
        }
        let mut command = lab.command(tool(&format!("etcd-{}", self.spec.release), "etcd"), &flags);
        Process::spawn(&mut command, lab.path(format!("{directory}-m{index}.log")))
    }

    fn wait_for(&mut self, index: usize) {
        let process = self.processes[index].as_mut().unwrap();
        wait_until("etcd serves", || {
            assert!(!process.has_exited(), "etcd ended");
            process.log().contains("serving client traffic")
                || process.log().contains("client requests on")
        });
    }

    pub fn stop(&mut self, index: usize) {
        self.processes[index] = None;
    }

    /// Adds and starts a learner, and returns its client URL.
    pub fn add_learner(&mut self, lab: &Lab) -> String {
        let scheme = self.clients[0].split(':').next().unwrap().to_owned();
        let index = self.peers.len();
        let url = || format!("{scheme}://127.0.0.1:{}", free_port());
        let add = format!("member add m{index} --learner --peer-urls {}", {
            self.peers.push(url());
            &self.peers[index]
        });
        wait_until("etcd takes a learner", || {
            self.etcdctl(lab, &add).status == Some(0)
        });
        self.clients.push(url());
        self.processes
            .push(Some(self.spawn(lab, index, "existing")));
        self.wait_for(index);
        self.clients[index].clone()
    }

    /// Runs real etcdctl against the first member, with the members' own certificate.
    pub fn etcdctl(&self, lab: &Lab, arguments: &str) -> Run {
        Run::of(&mut self.etcdctl_for(lab, arguments))
    }

    pub fn etcdctl_for(&self, lab: &Lab, arguments: &str) -> Command {
        let tls = format!("{}/tls0", self.directory());
        let files = format!("--cacert {tls}/ca.crt --cert {tls}/server.crt --key {tls}/server.key");
        let files = if self.spec.tls.is_some() { &files } else { "" };
        Self::etcdctl_command(
            lab,
            &format!("--endpoints {} {files} {arguments}", self.clients[0]),
        )
    }

    pub fn etcdctl_command(lab: &Lab, arguments: &str) -> Command {
        lab.command(crate::etcd_tool("etcdctl"), arguments)
    }
}
