//! The member `m`, stopped or not yet started, and the running members `a` and `b` where it has
//! any.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use lab::{Etcd, Lab, Process, Run, free_port, tool, wait_until};

/// etcd runs on after these, and never gets in.
const DEAD_ENDS: [&str; 5] = [
    "cluster ID mismatch",
    "flocked by another process",
    "another etcd process is using",
    "proxy: listening",
    "v2 proxy started",
];
/// For an etcd that neither ends, serves nor says why. It is spent only where we expect a failure.
const PATIENCE: Duration = Duration::from_secs(20);
const WRITES: usize = 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// It has run as a cluster of one.
    Alone,
    /// It has run as one of three.
    Follower,
    /// The others have added it, and it has never run.
    Added,
    /// The others have founded the cluster of three without it.
    LateFounder,
    /// It is to found a cluster of one.
    Fresh,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Truth {
    /// It takes its first write, as itself, and the others have it.
    Works,
    Exits,
    StaysOut,
    DropsWrites,
    NeverServes,
}

type Flags = BTreeMap<&'static str, String>;

pub struct Scene {
    /// Declared first, so that they end before their directory is removed.
    others: Vec<(Flags, Process)>,
    process: Option<Process>,
    /// Ports and locks that are in the member's way.
    pub held: Vec<Box<dyn Any>>,
    pub lab: Lab,
    pub release: &'static str,
    pub flags: Flags,
    /// Whether it and the product run as a user other than root, who owns all files.
    pub is_unprivileged: bool,
    /// Under which the cluster lists it, in hexadecimal.
    pub id: Option<String>,
    other_ids: Vec<Option<u64>>,
    term: Option<u64>,
}

pub fn url() -> String {
    format!("http://127.0.0.1:{}", free_port())
}

impl Scene {
    /// A member that has run leaves `early.db`, its database from before the writes.
    pub fn new(kind: Kind, release: &'static str, has_snapshots: bool) -> Self {
        let lab = Lab::new();
        let [mut a, mut b, mut m] = ["a", "b", "m"].map(|name| alone(&lab, name, has_snapshots));
        let list = |members: &[&Flags]| {
            members
                .iter()
                .map(|it| it["initial-cluster"].clone())
                .collect::<Vec<_>>()
                .join(",")
        };
        let pair = list(&[&a, &b]);
        let all = list(&[&a, &b, &m]);
        let mut scene = Self {
            others: Vec::new(),
            process: None,
            held: Vec::new(),
            lab,
            release,
            flags: m.clone(),
            is_unprivileged: false,
            id: None,
            other_ids: Vec::new(),
            term: None,
        };
        if !matches!(kind, Kind::Alone | Kind::Fresh) {
            for other in [&mut a, &mut b] {
                other.insert(
                    "initial-cluster",
                    if kind == Kind::Added {
                        pair.clone()
                    } else {
                        all.clone()
                    },
                );
                scene.others.push((other.clone(), scene.spawn(other)));
            }
            scene
                .others
                .iter_mut()
                .for_each(|(_, process)| wait_for_service(process));
            m.insert("initial-cluster", all);
            scene.flags = m;
        }
        match kind {
            Kind::Alone | Kind::Follower => scene.run_for_a_while(),
            Kind::Added => {
                scene.add();
                scene.set("initial-cluster-state", "existing");
            }
            Kind::LateFounder | Kind::Fresh => {}
        }
        if scene.has_others() {
            let list = scene.at_a("member list").stdout;
            let own = list.lines().find(|line| {
                line.contains(&format!("{},", scene.flags["initial-advertise-peer-urls"]))
            });
            scene.id = Some(own.unwrap().split(',').next().unwrap().to_owned());
        }
        let id_of = |(other, _): &(Flags, Process)| {
            scene.insist(other, "get any -w json").json["header"]["member_id"].as_u64()
        };
        scene.other_ids = scene.others.iter().map(id_of).collect();
        scene.term = scene.term_at_a();
        scene
    }

    pub fn has_others(&self) -> bool {
        !self.others.is_empty()
    }

    pub fn set(&mut self, flag: &'static str, value: impl Into<String>) {
        self.flags.insert(flag, value.into());
    }

    pub fn add(&self) {
        self.at_a(&format!(
            "member add m --peer-urls {}",
            self.flags["initial-advertise-peer-urls"]
        ));
    }

    /// Tries until it succeeds.
    pub fn at_a(&self, arguments: &str) -> Run {
        self.insist(&self.others[0].0, arguments)
    }

    /// Leaves the data of an unrelated cluster of one in `x.data`.
    pub fn run_a_stranger(&self) {
        let mut process = self.spawn(&alone(&self.lab, "x", false));
        wait_for_service(&mut process);
        self.stop(process);
    }

    /// Makes its data again from `early.db`, with its own settings or with etcdutl's defaults.
    pub fn restore(&self, as_itself: bool) {
        let own = ["name", "initial-cluster", "initial-advertise-peer-urls"]
            .map(|flag| (flag, self.flags[flag].clone()));
        let flags = if as_itself {
            arguments(&own.into())
        } else {
            String::new()
        };
        let etcdutl = tool("etcd-3.5", "etcdutl");
        let restore = format!(
            "{} snapshot restore early.db --skip-hash-check --data-dir m.data",
            etcdutl.display()
        );
        // It refuses settings that do not fit together, which leaves no data.
        self.lab
            .sh(&format!("rm -rf m.data; {restore} {flags} || true"));
    }

    pub fn check(&self, flags: &str) -> Run {
        let head = if self.is_unprivileged {
            "[Service]\nUser=1000\nExecStart="
        } else {
            "exec "
        };
        self.lab
            .write("start", format!("{head}etcd {}\n", arguments(&self.flags)));
        let check = format!(
            "members check start --etcd-version {} {flags} -o json",
            self.release
        );
        Run::of(&mut self.command(Path::new(lab::program()), &check))
    }

    pub fn start(&mut self, should_work: bool) -> Truth {
        let mut process = self.spawn(&self.flags);
        let began = Instant::now();
        let mut truth = None;
        wait_until("etcd serves or fails", || {
            let log = process.log();
            truth = if process.has_exited() {
                Some(Truth::Exits)
            } else if serves(&log) {
                Some(self.try_a_write()).map(|it| {
                    if process.has_exited() {
                        Truth::Exits
                    } else {
                        it
                    }
                })
            } else if DEAD_ENDS.iter().any(|mark| log.contains(mark)) {
                Some(Truth::StaysOut)
            } else {
                (began.elapsed() > PATIENCE * if should_work { 6 } else { 1 })
                    .then_some(Truth::NeverServes)
            };
            truth.is_some()
        });
        self.process = Some(process);
        truth.unwrap()
    }

    pub fn has_had_an_election(&mut self) -> bool {
        self.process = None;
        // A member with another's data can bring the whole cluster down.
        self.others
            .iter_mut()
            .all(|(_, process)| !process.has_exited())
            && self.term != self.term_at_a()
    }

    pub fn end_of_log(&self) -> String {
        self.lab
            .sh("grep -v '^\\s\\|^go\\|^$' m.log | tail -n 6 | cut -c 1-500")
    }

    fn try_a_write(&self) -> Truth {
        let put = self.etcdctl(&self.flags, "put proof written -w json");
        let writer = put.json["header"]["member_id"].as_u64();
        let is_shared = |(other, _): &(Flags, Process)| {
            self.insist(other, "get proof -w json").json["count"] == 1
        };
        match put.status {
            Some(0) if !self.other_ids.contains(&writer) && self.others.iter().all(is_shared) => {
                Truth::Works
            }
            Some(0) => Truth::StaysOut,
            _ if put.stderr.contains("leader") => self.try_a_write(),
            _ => Truth::DropsWrites,
        }
    }

    fn run_for_a_while(&mut self) {
        for is_early in [true, false] {
            let mut process = self.spawn(&self.flags);
            wait_for_service(&mut process);
            for index in 0..if is_early { 1 } else { WRITES } {
                self.insist(&self.flags, &format!("put key{index} {}", "v".repeat(300)));
            }
            self.stop(process);
            if is_early {
                self.lab.sh("cp m.data/member/snap/db early.db");
            }
        }
    }

    fn stop(&self, mut process: Process) {
        self.lab.sh(&format!("kill {}", process.id()));
        wait_until("etcd ends", || process.has_exited());
    }

    fn spawn(&self, flags: &Flags) -> Process {
        // A renamed member keeps its log's name.
        let log = format!(
            "{}.log",
            Some(flags["name"].as_str())
                .filter(|name| name.len() == 1)
                .unwrap_or("m")
        );
        self.lab.write(&log, "");
        let etcd = tool(&format!("etcd-{}", self.release), "etcd");
        Process::spawn(
            &mut self.command(&etcd, &arguments(flags)),
            self.lab.path(log),
        )
    }

    fn command(&self, program: &Path, arguments: &str) -> Command {
        if self.is_unprivileged {
            self.lab.command(
                "unshare",
                &format!(
                    "--map-user=1000 --map-group=1000 '{}' {arguments}",
                    program.display()
                ),
            )
        } else {
            self.lab.command(program, arguments)
        }
    }

    fn term_at_a(&self) -> Option<u64> {
        self.has_others().then(|| {
            self.at_a("get any -w json").json["header"]["raft_term"]
                .as_u64()
                .unwrap()
        })
    }

    fn insist(&self, member: &Flags, arguments: &str) -> Run {
        let mut run = None;
        wait_until(arguments, || {
            run.insert(self.etcdctl(member, arguments)).status == Some(0)
        });
        run.unwrap()
    }

    fn etcdctl(&self, member: &Flags, arguments: &str) -> Run {
        let endpoint = &member["advertise-client-urls"];
        Run::of(&mut Etcd::etcdctl_command(
            &self.lab,
            &format!("--endpoints {endpoint} --command-timeout 10s {arguments}"),
        ))
    }
}

fn alone(lab: &Lab, name: &str, has_snapshots: bool) -> Flags {
    let client = url();
    let peer = url();
    Flags::from([
        ("name", name.to_owned()),
        ("data-dir", lab.at(&format!("{name}.data"))),
        ("initial-cluster", format!("{name}={peer}")),
        ("listen-client-urls", client.clone()),
        ("advertise-client-urls", client),
        ("listen-peer-urls", peer.clone()),
        ("initial-advertise-peer-urls", peer),
        (
            "snapshot-count",
            if has_snapshots { "10" } else { "10000" }.to_owned(),
        ),
        ("heartbeat-interval", "50".to_owned()),
        ("election-timeout", "500".to_owned()),
        ("pre-vote", "true".to_owned()),
        ("strict-reconfig-check", "false".to_owned()),
    ])
}

fn arguments(flags: &Flags) -> String {
    flags
        .iter()
        .map(|(flag, value)| format!("--{flag}={value} "))
        .collect()
}

fn serves(log: &str) -> bool {
    log.contains("serving client traffic") || log.contains("serving insecure client requests")
}

fn wait_for_service(process: &mut Process) {
    wait_until("etcd serves", || {
        assert!(!process.has_exited(), "etcd ended");
        serves(&process.log())
    });
}
