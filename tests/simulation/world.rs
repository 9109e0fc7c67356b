//! An operator's machine, the hosts and a clock, all in memory. A run can be killed before any of
//! its effects.

use std::cell::{Cell, RefCell, RefMut};
use std::collections::BTreeMap;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::{Id, Login};
use host::clock::Clock;
use host::files::{FileMode, WriteError};
use host::{Context, Memory, SshHosts, Stat};
use jiff::Timestamp;
use kubeadm_etcd::commands::consent::Consent;
use kubeadm_etcd::commands::members::change::{Change, Mode, Route};
use lab::Ledger;
use member_config::{ReadOptions, read_all};
use operations::cluster_dir::bootstrap::NewCluster;
use operations::cluster_dir::{
    Adoptee, ClusterDirectory, ClusterOptions, ClusterSpec, DirectoryHandle, Layout, PlainPath,
    Ports, UpgradeTarget, adopt, batch_of,
};
use operations::engine::{Env, Procedure};
use operations::procedures::Migrate;
use operations::procedures::{
    Add, CloseHttp, DropOldCa, EnableTls, Install, Recover, Remove, Renew, Replace, Restart,
    Restore, SnapshotFile, TrustNewCa, Upgrade,
};
use operations::runtime::{ByHand, Transport};
use report::{Finding, Format, Policy, Report};
use serde_json::Value;

use super::api_servers::ControlPlane;
use super::cluster::Etcd;
use super::data::Data;
use super::faults::Fault;
use super::machine::{ENV_FILE, Machine, NEWER_PROGRAM, NEWER_VERSION};
use super::writes::Promise;

pub const DIR: &str = "/directory";
pub const BACKUP: &str = "/backup.db";
const START: Timestamp = Timestamp::constant(1_900_000_000, 0);

/// Member a is on 192.0.2.1, b on 192.0.2.2, and so on.
pub fn address(name: &str) -> String {
    format!("192.0.2.{}", name.as_bytes()[0] - b'a' + 1)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Way {
    #[default]
    Ssh,
    Apply,
    ByHand,
}

/// Faults that strike in the middle of a run.
#[derive(Clone, Copy, Default)]
pub struct Mishaps {
    pub etcd_refuses: bool,
    /// etcd says yes, and does nothing.
    pub etcd_ignores: bool,
    /// A member that has been restarted serves no metrics.
    pub metrics_end: bool,
    /// A member that is restarted stays down.
    pub start_fails: bool,
    /// A member that is restarted has lost its data.
    pub disk_is_wiped: bool,
    /// The operator's disk fills up once a member has been restarted.
    pub disk_fills: bool,
    pub gives_no_hash: bool,
}

#[derive(Default)]
pub struct World {
    pub disk: Memory,
    etcd: RefCell<Etcd>,
    elapsed: Cell<Duration>,
    pub way: Cell<Way>,
    pub mishaps: Cell<Mishaps>,
    pub is_disk_full: Cell<bool>,
    /// How many more effects the run may have.
    pub kill_after: Cell<Option<usize>>,
    /// What runs have done to the hosts and to the membership.
    pub deeds: RefCell<Vec<String>>,
    /// The deeds that cost a quorum, and the passwords that went out in the clear.
    pub harms: RefCell<Vec<String>>,

    pub control_planes: RefCell<Vec<ControlPlane>>,
    pub config_map: RefCell<String>,

    /// Each of these faults strikes after so many effects of the next run.
    pub strikes: RefCell<Vec<(usize, Fault)>>,
    /// This counts the faults so far.
    pub faults: Cell<usize>,
    pub drops_ssh: Cell<bool>,
    /// This is what has happened, for a failing test to show.
    pub story: RefCell<Vec<String>>,

    pub ledger: RefCell<Ledger>,
    /// This counts the clients' writes.
    pub writes: Cell<usize>,
    pub snapshots: RefCell<Vec<Data>>,
    /// This is the promise of the run under way, and these are the copies that it has replayed.
    pub promise: RefCell<Promise>,
    pub replayed: RefCell<Vec<Data>>,
    /// Each new cluster's promise is here until that cluster takes a write.
    pub promises: RefCell<BTreeMap<u64, Promise>>,
}

pub struct Outcome {
    pub json: Value,
    pub is_killed: bool,
}

impl Outcome {
    pub fn is_done(&self) -> bool {
        self.json["done"] == true
    }

    pub fn errors(&self) -> Vec<(&str, &str)> {
        let errors = self.json["findings"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|finding| finding["severity"] == "error");
        errors
            .map(|finding| {
                (
                    finding["code"].as_str().unwrap(),
                    finding["message"].as_str().unwrap(),
                )
            })
            .collect()
    }

    pub fn plan(&self) -> Vec<&str> {
        self.json["plan"]
            .as_array()
            .unwrap_or_else(|| panic!("{}", self.json))
            .iter()
            .map(|step| step.as_str().unwrap())
            .collect()
    }
}

pub fn cluster_spec() -> ClusterSpec {
    let path = |text: &str| text.parse::<PlainPath>().unwrap();
    let layout = Layout::Installed {
        install_dir: path("/etc/etcd"),
        data_dir: path("/data"),
        certificates_dir: path("/etc/kubernetes/pki"),
    };
    let options = ClusterOptions {
        layout,
        etcd_binary: PlainPath::usual_etcd(),
        service_user: None,
        algorithm: "ECDSA-P256".parse().unwrap(),
        validity_hours: 365 * 24,
        ca_validity_hours: 3650 * 24,
        extra_sans: Vec::new(),
    };
    ClusterSpec {
        dir: DIR.into(),
        options,
        ca: None,
        peer_ca: None,
        kubernetes: None,
        control_planes: Vec::new(),
        ssh: None,
        recipients: Default::default(),
    }
}

impl World {
    /// Bootstrapped and started, with one member for each letter.
    pub fn with_tls(names: &str) -> Self {
        let world = Self::default();
        let mut cluster_dir = cluster_spec().empty_cluster_dir(START).unwrap();
        let members: Vec<_> = names
            .chars()
            .map(|name| {
                format!("{name}={}", address(&name.to_string()))
                    .parse()
                    .unwrap()
            })
            .collect();
        NewCluster {
            members: &members,
            ports: Ports {
                client: 2379,
                peer: 2380,
            },
            settings: &[],
        }
        .lay_out(&mut cluster_dir, START)
        .unwrap();
        world.store(cluster_dir);
        world.does("bootstrap");
        world
    }

    /// As [`Self::with_tls`], and with API servers that write at each of a run's effects.
    pub fn with_control_planes(names: &str, hosts: &[&str]) -> Self {
        let world = Self::with_tls(names);
        let mut cluster_dir = world.cluster_dir(DIR);
        cluster_dir.control_planes = hosts.iter().map(|host| (*host).to_owned()).collect();
        world.control_planes.replace(
            hosts
                .iter()
                .map(|host| ControlPlane::new(host, &cluster_dir))
                .collect(),
        );
        world
            .config_map
            .replace(cluster_dir.control_plane.config.clone().unwrap());
        world.put_files(&cluster_dir);
        world
    }

    /// Started from files of their own, and adopted.
    pub fn with_http(names: &str) -> Self {
        let world = Self::default();
        let copies = Memory::default();
        let names: Vec<_> = names.chars().map(String::from).collect();
        let list: Vec<_> = names
            .iter()
            .map(|name| format!("{name}=http://{}:2380", address(name)))
            .collect();
        for name in &names {
            let host = address(name);
            let list = list.join(",");
            let text = format!(
                "# ours\nETCD_NAME={name}\nETCD_DATA_DIR=/data\nETCD_INITIAL_CLUSTER={list}\n\
                 ETCD_LISTEN_CLIENT_URLS=http://{host}:2379\n\
                 ETCD_ADVERTISE_CLIENT_URLS=http://{host}:2379\n\
                 ETCD_LISTEN_PEER_URLS=http://{host}:2380\n\
                 ETCD_INITIAL_ADVERTISE_PEER_URLS=http://{host}:2380\n"
            );
            copies.put(format!("/{name}{ENV_FILE}"), text.clone(), FileMode::Public);
            world.machine(name).files.insert(ENV_FILE.into(), text);
            world.start(name);
        }
        let context = Context::in_memory(copies, START);
        let options = ReadOptions::default();
        let files: Vec<PathBuf> = names
            .iter()
            .map(|name| format!("/{name}{ENV_FILE}").into())
            .collect();
        let members: Vec<_> = read_all(&files, options, &context)
            .members
            .into_iter()
            .map(|config| Adoptee::read(config, options, false, &context))
            .collect();
        let mut cluster_dir = cluster_spec().empty_cluster_dir(START).unwrap();
        assert!(
            !adopt::lay_out(&mut cluster_dir, &members, &Policy::default())
                .iter()
                .any(Finding::is_error)
        );
        world.store(cluster_dir);
        world
    }

    pub fn store(&self, mut cluster_dir: ClusterDirectory) {
        cluster_spec().complete(&mut cluster_dir, START).unwrap();
        self.put_files(&cluster_dir);
    }

    fn put_files(&self, cluster_dir: &ClusterDirectory) {
        for entry in batch_of(cluster_dir.files().unwrap()).0 {
            self.disk.put(entry.path, entry.content, entry.mode);
        }
    }

    pub fn cluster_dir(&self, dir: &str) -> ClusterDirectory {
        ClusterDirectory::read(
            &self.disk,
            &DirectoryHandle::open(&self.disk, Path::new(dir)).unwrap(),
        )
        .unwrap()
    }

    pub fn copy_directory(&self, from: &str, to: &str) {
        let mut files = self.disk.files.borrow_mut();
        let copy = |(path, file): (&PathBuf, &(Vec<u8>, Stat))| {
            Some((
                Path::new(to).join(path.strip_prefix(from).ok()?),
                file.clone(),
            ))
        };
        let copies: Vec<_> = files.iter().filter_map(copy).collect();
        files.retain(|path, _| !path.starts_with(to));
        files.extend(copies);
    }

    pub fn etcd(&self) -> RefMut<'_, Etcd> {
        self.etcd.borrow_mut()
    }

    pub fn machine(&self, name: &str) -> RefMut<'_, Machine> {
        RefMut::map(self.etcd(), |etcd| etcd.machine(&address(name)))
    }

    /// As an operator would, without the product.
    pub fn start(&self, name: &str) {
        self.sleep(Duration::from_secs(1));
        self.machine(name).is_enabled = true;
        self.stop(name);
        self.etcd().start(&address(name), self.elapsed());
    }

    pub fn stop(&self, name: &str) {
        self.machine(name).process = None;
    }

    pub fn has_quorum(&self) -> bool {
        self.etcd().settle(self.now())
    }

    /// A command that must reach its goal.
    #[track_caller]
    pub fn does(&self, command: &str) -> Outcome {
        let outcome = self.run(command);
        assert!(outcome.is_done(), "{command}: {:#}", outcome.json);
        outcome
    }

    /// The words after `members`, with a member's name alone for `add`. It is told to go ahead.
    pub fn run(&self, command: &str) -> Outcome {
        let (report, is_killed) = self.report(command);
        Outcome {
            json: serde_json::from_str(&report.render(Format::Json).unwrap().stdout).unwrap(),
            is_killed,
        }
    }

    /// Runs a command in the middle of another, whose faults and promise stay its own.
    pub fn run_meanwhile(&self, command: &str) {
        let strikes = self.strikes.take();
        let kill_after = self.kill_after.take();
        let promise = self.promise.take();
        let replayed = self.replayed.take();
        let deeds = self.deeds.take();

        let outcome = self.run(command);
        self.note(format!(
            "  meanwhile {:?} {:?}",
            self.deeds.replace(deeds),
            outcome.errors()
        ));

        self.strikes.replace(strikes);
        self.kill_after.set(kill_after);
        self.promise.replace(promise);
        self.replayed.replace(replayed);
    }

    pub fn report(&self, command: &str) -> (Report, bool) {
        let words: Vec<_> = command.split(' ').collect();
        let has = |flag| words.contains(&flag);
        let value = |flag| words.iter().skip_while(|word| **word != flag).nth(1);
        let without: Vec<_> = value("--without")
            .iter()
            .flat_map(|names| names.split(','))
            .map(str::to_owned)
            .collect();
        self.promise.replace(Promise {
            names_source: words[0] == "restore" || has("--from"),
            without: without.clone(),
        });
        self.replayed.take();

        let procedure: Box<dyn Procedure> = match (words[0], has("--finish")) {
            ("bootstrap", _) => Box::new(Install {
                first_control_plane: None,
            }),
            ("enable-tls", false) => Box::new(EnableTls { ca: None }),
            ("enable-tls", true) => Box::new(CloseHttp),
            ("add", _) => Box::new(Add(vec![
                format!("{}={}", words[1], address(words[1]))
                    .parse()
                    .unwrap(),
            ])),
            ("remove", _) => Box::new(Remove(words[1].to_owned())),
            ("renew", _) => Box::new(Renew {
                if_expires_within: None,
                validity_hours: None,
                extra_sans: Vec::from_iter(value("--san").map(|san| san.parse().unwrap())),
            }),
            ("rotate-ca", false) => Box::new(TrustNewCa {
                ca: None,
                peer_ca: None,
            }),
            ("rotate-ca", true) => Box::new(DropOldCa),
            ("restart", _) => Box::new(Restart {
                set: Vec::from_iter(value("--set").map(|setting| setting.parse().unwrap())),
                unset: Vec::from_iter(value("--unset").map(|flag| flag.parse().unwrap())),
            }),
            ("replace", _) => Box::new(words[1].parse::<Replace>().unwrap()),
            ("upgrade", finishes) => {
                let target = UpgradeTarget {
                    version: NEWER_VERSION,
                    program: NEWER_PROGRAM.parse().ok(),
                    image: None,
                };
                Box::new(Upgrade {
                    target: (!finishes).then_some(target),
                    finishes,
                })
            }
            ("recover", _) => Box::new(Recover {
                rebuilds: has("--rebuild"),
                without,
                from: value("--from").map(|name| (*name).to_owned()),
            }),
            ("migrate", _) => Box::new(Migrate {
                newcomers: words[1..]
                    .iter()
                    .take_while(|word| !word.starts_with('-'))
                    .map(|name| format!("{name}={}", address(name)).parse().unwrap())
                    .collect(),
                program: None,
            }),
            ("restore", _) => Box::new(self.restore(without)),
            _ => panic!("{command}"),
        };
        let modes = [
            (has("--undo"), Mode::Undo),
            (has("--dry-run"), Mode::DryRun),
            (true, Mode::Run),
        ];
        let dir = *value("--dir").unwrap_or(&DIR);
        let timeout = Duration::from_secs(1);
        let wait = Duration::from_secs(2);
        let login = has("--user").then(|| Login {
            user: "root".to_owned(),
            password: "sesame".into(),
        });
        let change = Change {
            dir: Path::new(dir),
            mode: modes.into_iter().find(|(is_meant, _)| *is_meant).unwrap().1,
            consent: Consent {
                is_given: true,
                accepts_pause: has("--accept-pause"),
            },
            route: Route::ByHand,
            hosts: &SshHosts::default(),
            control_planes: &[],
            login: None,
            wait: Some(wait),
            keys: Default::default(),
            history: None,
            signing: &Default::default(),
        };
        let transport: &dyn Transport = if self.way.get() == Way::ByHand {
            &ByHand
        } else {
            self
        };
        let policy = &Policy::default();
        let login = login.as_ref();
        let env = Env {
            host: self,
            cluster: self,
            transport,
            control_planes: self,
            clock: self,
            operator: dir,
            policy,
            login,
            timeout,
            wait,
        };
        let mut report = Report::default();
        self.sleep(Duration::from_secs(2));
        let ended = catch_unwind(AssertUnwindSafe(|| {
            change.run_in(&*procedure, env, &mut report)
        }));
        self.kill_after.set(None);
        self.strikes.take();
        self.drops_ssh.set(false);
        self.is_disk_full.set(false);
        match ended {
            Err(panic) if !panic.is::<Killed>() => resume_unwind(panic),
            Err(_) => (report, true),
            Ok(result) => {
                let _ = report.conclude(result);
                (report, false)
            }
        }
    }

    fn restore(&self, without: Vec<String>) -> Restore {
        let data = self.snapshot_at(BACKUP.as_ref());
        let source = SnapshotFile {
            path: BACKUP.into(),
            identities: Default::default(),
            checksum: Some("backup".to_owned()),
            cluster_id: Some(Id(data.cluster_id)),
        };
        Restore {
            source,
            contents: data.contents().unwrap(),
            saved: START,
            bytes: 1 << 20,
            without,
        }
    }

    pub fn note(&self, line: String) {
        self.story.borrow_mut().push(line);
    }

    /// Between any two effects of a run, faults strike, clients write, and the run may be killed.
    pub fn before_effect(&self) {
        for (effects, fault) in self.strikes.take() {
            match effects.checked_sub(1) {
                Some(left) => self.strikes.borrow_mut().push((left, fault)),
                None => {
                    self.note(format!("  after {:?}:", self.deeds.borrow().last()));
                    self.strike(fault);
                }
            }
        }
        self.clients_write();

        match self.kill_after.get() {
            Some(0) => resume_unwind(Box::new(Killed)),
            left => self.kill_after.set(left.map(|left| left - 1)),
        }
    }

    pub fn deed<T>(&self, what: String, act: impl FnOnce(&mut Etcd) -> T) -> T {
        let had_quorum = self.has_quorum();
        let result = act(&mut self.etcd());
        if had_quorum && !self.has_quorum() {
            self.harms
                .borrow_mut()
                .push(format!("{what} cost the quorum"));
        }
        self.deeds.borrow_mut().push(what);
        result
    }

    pub fn before_write(&self) -> Result<(), WriteError> {
        self.before_effect();
        if self.is_disk_full.get() {
            Err(WriteError::io(
                Path::new(DIR),
                io::ErrorKind::StorageFull.into(),
            ))
        } else {
            Ok(())
        }
    }
}

pub struct Killed;

impl Clock for World {
    fn now(&self) -> Timestamp {
        START + self.elapsed.get()
    }

    fn elapsed(&self) -> Duration {
        self.elapsed.get()
    }

    fn sleep(&self, duration: Duration) {
        // Longer than asked, so that a wait in vain takes few looks.
        self.elapsed
            .set(self.elapsed.get() + duration.max(Duration::from_secs(1)));
    }
}
