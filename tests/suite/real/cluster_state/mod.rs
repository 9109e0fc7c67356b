//! The state of a real etcd cluster as `check`, `prepare` and `members status` judge it. Each fix
//! is followed as printed.

mod auth;
mod balancer;
mod data;
mod healthy;
mod membership;
mod metrics;
mod network;
mod preflight;
mod snapshots;
mod space;
mod strain;

use lab::hosts::Hosts;
use lab::{EtcdSpec, Lab, Run, Site, path_with_etcd, wait_until};

/// Of etcd's root user.
const PASSWORD: &str = "sesame";
const COMMANDS: [&str; 3] = ["check", "prepare", "members status"];

/// With time enough for a loaded machine.
fn ask(site: &Site, command: &str) -> Run {
    site.on_config(&format!("{command} --timeout 60s"))
}

/// Runs the command in the fix of a finding.
#[track_caller]
fn try_fix(lab: &Lab, run: &Run, code: &str) -> Run {
    let finding = run.finding(code);
    let command = finding["command"]
        .as_str()
        .unwrap_or_else(|| panic!("no command in {finding}"));
    let mut shell = lab.command("bash", "-c");
    Run::with_input(
        shell
            .arg(command)
            .env("PATH", path_with_etcd(lab::etcd_release()))
            .env("ETCDCTL_PASSWORD", PASSWORD),
        b"y\n",
    )
}

/// etcd refuses a change of members for some seconds after a start or an election.
#[track_caller]
fn follow_fix(lab: &Lab, run: &Run, code: &str) {
    wait_until("etcd takes the fix", || {
        let outcome = try_fix(lab, run, code);
        let is_early = ["unhealthy cluster", "in sync with leader"]
            .iter()
            .any(|text| outcome.stderr.contains(text));
        !is_early && outcome.succeeds().status.is_some()
    });
}

/// Counts the members that fixes have saved a snapshot of.
fn saved_snapshots(lab: &Lab) -> usize {
    let member_of = |name: String| match std::fs::read(lab.path(format!("{name}.json"))) {
        Ok(metadata) => serde_json::from_slice::<serde_json::Value>(&metadata).unwrap()["member"]
            .as_str()
            .unwrap()
            .to_owned(),
        // etcdctl saves no metadata, so a fix puts the endpoint into the file's name.
        Err(_) => name.rsplit_once('-').unwrap().0.to_owned(),
    };
    std::fs::read_dir(lab.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .filter(|name| name.starts_with("etcd-") && name.ends_with(".db"))
        .map(member_of)
        .collect::<std::collections::HashSet<_>>()
        .len()
}

/// Saves `0.db` after a first write, `1.db` after a second, and so on.
fn snapshots_of_writes(lab: &Lab, values: &[&str]) {
    let etcd = EtcdSpec::plain(1).start(lab);
    for (index, value) in values.iter().enumerate() {
        etcd.etcdctl(lab, &format!("put /key {value}")).succeeds();
        etcd.etcdctl(lab, &format!("snapshot save {index}.db"))
            .succeeds();
    }
}

trait DataFaults: Sized {
    /// Starts one cluster, each member from its own snapshot.
    fn restored_from(self, snapshots: &[&str]) -> Self;
    fn restore(&self, index: usize, arguments: &str);
    /// Adds a member again, empty, through the first.
    fn rejoin(&mut self, index: usize);
    /// What each member serves for `/key`.
    fn values(&self) -> Vec<String>;
    fn id(&self, index: usize) -> String;
    #[track_caller]
    fn assert_sound(&self);
}

impl DataFaults for Hosts {
    fn restored_from(self, snapshots: &[&str]) -> Self {
        let cluster: Vec<_> = self
            .peers
            .iter()
            .enumerate()
            .map(|(index, peer)| format!("m{index}={peer}"))
            .collect();
        for (index, (snapshot, peer)) in snapshots.iter().zip(&self.peers).enumerate() {
            let list = cluster.join(",");
            self.restore(
                index,
                &format!(
                    "{snapshot} --name m{index} --initial-cluster {list} \
                     --initial-advertise-peer-urls {peer}"
                ),
            );
        }
        self.start()
    }

    fn restore(&self, index: usize, arguments: &str) {
        let restore =
            format!("snapshot restore {arguments} --skip-hash-check --data-dir m{index}/data");
        Run::of(&mut self.lab.command(lab::etcd_tool("etcdutl"), &restore)).succeeds();
    }

    fn rejoin(&mut self, index: usize) {
        self.stop(index);
        self.remove(&format!("m{index}/data"));
        let add = format!("member add m{index} --peer-urls {}", self.peers[index]);
        wait_until("etcd takes the member", || {
            let added = self.etcdctl(&self.clients[0], &add).stdout;
            let list = added
                .lines()
                .find(|line| line.starts_with("ETCD_INITIAL_CLUSTER="));
            list.map(|list| {
                self.append(
                    index,
                    &format!("{list}\nETCD_INITIAL_CLUSTER_STATE=existing"),
                )
            })
            .is_some()
        });
        self.restart(index);
    }

    fn values(&self) -> Vec<String> {
        let get = |url: &String| {
            self.etcdctl(url, "get /key --print-value-only --command-timeout 60s")
                .succeeds()
        };
        self.clients
            .iter()
            .map(|url| get(url).stdout.trim().to_owned())
            .collect()
    }

    fn id(&self, index: usize) -> String {
        let status = self
            .etcdctl(&self.clients[index], "endpoint status -w json")
            .succeeds();
        format!(
            "{:x}",
            status.json[0]["Status"]["header"]["member_id"]
                .as_u64()
                .unwrap()
        )
    }

    #[track_caller]
    fn assert_sound(&self) {
        ask(self, "check --deep").warns(&[]);
        ask(self, "members status").warns(&[]);
    }
}
