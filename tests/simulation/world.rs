//! An operator's machine, the hosts and a clock, all in memory. A run can be killed before any of
//! its effects.

use std::cell::{Cell, RefCell, RefMut};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use etcd_client::{CallError, KeyCall, Login, MemberChange, Metrics};
use host::clock::Clock;
use host::files::{FileMode, WriteError};
use host::{Context, Host, HostError, Memory, SshHosts, Stat};
use jiff::Timestamp;
use kubeadm_config::kubeadm::External;
use kubeadm_etcd::commands::members::change::{Change, Mode, Route};
use kubeadm_etcd::commands::members::consent::Consent;
use member_config::{ReadOptions, read_all};
use net::{Endpoint, Scheme};
use observe::{ClusterState, MemberState, PeerCall, Target};
use operations::cluster_dir::bootstrap::NewCluster;
use operations::cluster_dir::{
    Adoptee, ClusterDirectory, ClusterOptions, ClusterSpec, DirectoryHandle, FileSet, Layout,
    PlainPath, Ports, adopt, batch_of,
};
use operations::engine::{ApiServer, Cluster, ConfigEdit, ControlPlanes, Env, Procedure};
use operations::pod_checks::Trial;
use operations::procedures::{
    Add, CloseHttp, DropOldCa, EnableTls, Install, Recover, Remove, Renew, Replace, Restart,
    TrustNewCa,
};
use operations::runtime::{
    Activation, ByHand, Decommissioned, Deployment, HostOperation, RuntimeError, Task, Transport,
};
use report::{Action, Finding, Format, Policy, Report};
use serde_json::Value;

use super::cluster::{ENV_FILE, Etcd, Machine, refusal};

pub const DIR: &str = "/directory";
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
}

#[derive(Default)]
pub struct World {
    pub disk: Memory,
    etcd: RefCell<Etcd>,
    elapsed: Cell<Duration>,
    pub way: Cell<Way>,
    pub mishaps: Cell<Mishaps>,
    is_disk_full: Cell<bool>,
    /// How many more effects the run may have.
    pub kill_after: Cell<Option<usize>>,
    /// What runs have done to the hosts and to the membership.
    pub deeds: RefCell<Vec<String>>,
    /// The deeds that cost a quorum, and the passwords that went out in the clear.
    pub harms: RefCell<Vec<String>>,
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

fn cluster_spec() -> ClusterSpec {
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
                "# ours\nETCD_NAME={name}\nETCD_DATA_DIR=/data\nETCD_INITIAL_CLUSTER={list}\nETCD_LISTEN_CLIENT_URLS=http://{host}:2379\n\
                 ETCD_ADVERTISE_CLIENT_URLS=http://{host}:2379\nETCD_LISTEN_PEER_URLS=http://{host}:2380\nETCD_INITIAL_ADVERTISE_PEER_URLS=http://{host}:2380\n"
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

    fn store(&self, mut cluster_dir: ClusterDirectory) {
        cluster_spec().complete(&mut cluster_dir, START).unwrap();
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
        self.etcd().start(&address(name), self.elapsed());
    }

    pub fn stop(&self, name: &str) {
        self.machine(name).process = None;
    }

    pub fn has_quorum(&self) -> bool {
        self.etcd().elect(self.now())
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

    pub fn report(&self, command: &str) -> (Report, bool) {
        let words: Vec<_> = command.split(' ').collect();
        let has = |flag| words.contains(&flag);
        let value = |flag| words.iter().skip_while(|word| **word != flag).nth(1);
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
            // No etcd runs here to rebuild with.
            ("recover", _) => {
                let missing =
                    report::codes::snapshot::PROGRAM.finding("there is no etcd here", "none");
                Box::new(Recover {
                    rebuilds: false,
                    without: Vec::new(),
                    etcdutl: Err(missing.clone()),
                    etcd: Err(missing),
                })
            }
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
            wait,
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

    fn before_effect(&self) {
        match self.kill_after.get() {
            Some(0) => resume_unwind(Box::new(Killed)),
            left => self.kill_after.set(left.map(|left| left - 1)),
        }
    }

    fn deed<T>(&self, what: String, act: impl FnOnce(&mut Etcd) -> T) -> T {
        self.before_effect();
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

    fn reach(&self, member: &Deployment) -> Result<(), HostError> {
        if self.machine(&member.name).is_cut_off {
            return Err(HostError::Unreachable {
                host: member.host.to_string(),
                reason: "no route".to_owned(),
            });
        }
        Ok(())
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

struct Killed;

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

impl Cluster for World {
    fn observe(&self, targets: Vec<Target>) -> ClusterState {
        self.has_quorum();
        let etcd = self.etcd();
        let now = self.now();
        let ask = |Target {
                       name,
                       client,
                       credentials,
                       peer,
                       peer_credentials,
                   }: Target| {
            let probe = |url: &Endpoint| {
                let probe = etcd.probe(url, &credentials, now);
                if url.scheme == Scheme::Http
                    && credentials.login.is_some()
                    && probe.outcome.is_ok()
                    && client.len() > 1
                {
                    self.harms
                        .borrow_mut()
                        .push(format!("the password went to {url}"));
                }
                probe
            };
            let call = |url: &Endpoint| {
                let (handshake, outcome) = etcd.call_peer(url, &peer_credentials, now);
                PeerCall {
                    url: url.clone(),
                    handshake,
                    outcome,
                }
            };
            let answered = client
                .iter()
                .map(probe)
                .find(|probe| probe.outcome.is_ok() || !probe.handshake.served.is_empty());
            let called = peer
                .iter()
                .map(call)
                .find(|call| call.outcome.is_ok() || !call.handshake.served.is_empty());
            let client = answered.or_else(|| client.first().map(probe));
            let peer = called.or_else(|| peer.first().map(call));
            MemberState {
                name,
                credentials: credentials.clone(),
                client,
                peer,
                ..MemberState::default()
            }
        };
        ClusterState::new(targets.into_iter().map(ask).collect())
    }

    /// Its members give no hash.
    fn observe_data(&self, targets: Vec<Target>) -> ClusterState {
        self.observe(targets)
    }

    fn metrics(&self, member: &MemberState) -> Option<Metrics> {
        if self.mishaps.get().metrics_end
            && self
                .deeds
                .borrow()
                .contains(&format!("stop {}", member.name))
        {
            return None;
        }
        let start = member
            .answer()
            .and(self.machine(&member.name).process.as_ref())?
            .start;
        Some(Metrics {
            process_start: Some(format!("{start:?}")),
            ..Metrics::default()
        })
    }

    fn has_auth(&self, _member: &MemberState) -> bool {
        false
    }

    fn call(&self, _member: &MemberState, change: &MemberChange) -> Result<(), CallError> {
        if self.mishaps.get().etcd_refuses {
            return Err(refusal("not capable"));
        }
        if self.mishaps.get().etcd_ignores {
            return Ok(());
        }
        self.deed(format!("{change:?}"), |etcd| etcd.change(change))
    }

    fn key(
        &self,
        _member: &MemberState,
        key: &str,
        call: KeyCall,
    ) -> Result<Option<Vec<u8>>, CallError> {
        if !matches!(call, KeyCall::Get) {
            self.before_effect();
        }
        let mut etcd = self.etcd();
        let time = self.elapsed();
        let held = etcd
            .keys
            .get(key)
            .filter(|(_, end)| end.is_none_or(|end| end > time))
            .map(|(value, _)| value.clone());
        let (value, end) = match call {
            KeyCall::Get => return Ok(held),
            KeyCall::Claim(value, _) | KeyCall::Release(value)
                if held.as_ref().is_some_and(|held| held != value) =>
            {
                return Ok(held);
            }
            KeyCall::Put(value) => (value, None),
            KeyCall::Claim(value, lease) => (value, Some(time + lease)),
            KeyCall::Release(value) => (value, Some(time)),
        };
        etcd.keys.insert(key.to_owned(), (value.to_vec(), end));
        etcd.revision += 1;
        Ok(None)
    }

    fn save_snapshot(&self, _member: &MemberState, target: &Path) -> Result<(), Finding> {
        self.before_write()?;
        self.disk.put(target, "snapshot", FileMode::Private);
        Ok(())
    }
}

impl Transport for World {
    fn is_automatic(&self) -> bool {
        true
    }

    fn interrupts(&self, activation: Activation) -> bool {
        activation == Activation::Restart || self.way.get() == Way::Apply
    }

    fn install(
        &self,
        member: &Deployment,
        activation: Activation,
    ) -> Result<Option<Task>, RuntimeError> {
        self.reach(member)?;
        let name = &member.name;
        let host = &member.host.to_string();
        let mishaps = self.mishaps.get();
        let files = member
            .files
            .iter()
            .map(|file| (file.path.clone(), file.content.clone()));
        self.deed(format!("write {name}"), |etcd| {
            etcd.machine(host).files.extend(files)
        });
        if self.interrupts(activation) {
            self.deed(format!("stop {name}"), |etcd| {
                etcd.machine(host).process = None
            });
            self.machine(name).data.take_if(|_| mishaps.disk_is_wiped);
            self.is_disk_full.set(mishaps.disk_fills);
        }
        if self.machine(name).process.is_none() && !mishaps.start_fails {
            self.before_effect();
            self.start(name);
        }
        Ok(None)
    }

    fn stop(&self, members: &[Deployment]) -> Result<Vec<Task>, RuntimeError> {
        for member in members {
            self.reach(member)?;
            self.deed(format!("stop {}", member.name), |etcd| {
                etcd.machine(&member.host.to_string()).process = None
            });
        }
        Ok(Vec::new())
    }

    fn decommission(&self, member: &Deployment) -> Result<Decommissioned, RuntimeError> {
        self.reach(member)?;
        self.deed(format!("stop {}", member.name), |etcd| {
            *etcd.machine(&member.host.to_string()) = Machine::default()
        });
        Ok(Decommissioned::DataMoved("/data/aside".into()))
    }

    fn inspect(&self, operations: &[(Deployment, HostOperation)]) -> Vec<RuntimeError> {
        let obstacle = |member: &Deployment| {
            self.reach(member)?;
            let files = self.machine(&member.name).files.clone();
            match member.files.iter().find(|file| {
                files
                    .get(&file.path)
                    .is_some_and(|present| !file.may_replace(present))
            }) {
                Some(file) => Err(RuntimeError::FileChanged {
                    host: member.host.to_string(),
                    path: file.path.clone(),
                }),
                None => Ok(()),
            }
        };
        let inspected = operations.iter().filter(|(_, operation)| {
            *operation != HostOperation::Remove && self.way.get() == Way::Ssh
        });
        inspected
            .filter_map(|(member, _)| obstacle(member).err())
            .collect()
    }
}

/// The directories here list none.
impl ControlPlanes for World {
    fn may_change(&self) -> bool {
        false
    }

    fn look(&self, hosts: &[String], _certificates_dir: &Path) -> Vec<Result<ApiServer, Finding>> {
        assert!(hosts.is_empty());
        Vec::new()
    }

    fn host(&self, _name: &str) -> Result<Rc<dyn Host>, Finding> {
        unreachable!()
    }

    fn install(&self, _node: &ApiServer, _files: &FileSet) -> Result<(), Finding> {
        unreachable!()
    }

    fn edit_config(&self, _host: &str, _edit: &ConfigEdit) -> Result<String, Finding> {
        unreachable!()
    }

    fn delete_secret(&self, _host: &str) -> Result<Option<Action>, Finding> {
        unreachable!()
    }

    fn has_secret(&self, _host: &str) -> Result<bool, Finding> {
        unreachable!()
    }

    fn try_out(
        &self,
        _node: &ApiServer,
        _files: &FileSet,
        _etcd: &External,
    ) -> Result<Option<Trial>, Finding> {
        unreachable!()
    }
}
