//! One host of a member: its files, its data, and the etcd process that runs from them.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use etcd_client::{Credentials, Fault, Handshake, Stage};
use jiff::Timestamp;
use member_config::{Side, variable_name};
use net::{Endpoint, Scheme};
use pki::Certificate;
use text::Version;

use super::data::Data;

pub const ENV_FILE: &str = "/etc/etcd/etcd.env";
pub const POD_FILE: &str = "/etc/kubernetes/manifests/etcd.yaml";

/// A unit that names this program runs 3.6, whatever else its host has.
pub const NEWER_PROGRAM: &str = "/opt/etcd-3.6/etcd";
pub const USUAL_VERSION: Version = Version {
    major: 3,
    minor: 5,
    patch: 32,
};
pub const NEWER_VERSION: Version = Version {
    major: 3,
    minor: 6,
    patch: 5,
};

thread_local! {
    static PARSED: RefCell<BTreeMap<String, Rc<[Certificate]>>> = RefCell::default();
}

#[derive(Clone, Default)]
pub struct Machine {
    pub files: BTreeMap<PathBuf, String>,
    pub process: Option<Process>,
    /// The unit starts at the next boot.
    pub is_enabled: bool,
    /// This is the version of the host's own etcd, if it is not the usual one.
    pub version: Option<Version>,

    pub data: Option<Data>,
    pub staged: Option<Data>,
    /// Each copy that was moved aside has the extension of its new name.
    pub aside: Vec<(String, Data)>,
    /// This is the operator who holds the lock of a repair.
    pub lock: Option<String>,

    pub is_off: bool,
    /// The operator cannot reach it. Members and API servers can.
    pub is_cut_off: bool,
    /// The other members cannot reach it.
    pub is_isolated: bool,
    pub hides_peer_port: bool,
}

/// This is what etcd reads only at its start.
#[derive(Clone)]
pub struct Process {
    pub settings: Settings,
    pub version: Version,
    pub start: Duration,
    ports: Rc<[Port; 2]>,
}

struct Port {
    urls: Vec<Endpoint>,
    trusted: Rc<[Certificate]>,
    certificate_file: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Settings(Rc<str>);

impl Settings {
    fn of_pod(manifest: &str) -> Self {
        let variable = |line: &str| {
            let (flag, value) = line.trim().strip_prefix("- --")?.split_once('=')?;
            Some(format!("{}={value}\n", variable_name(flag)))
        };
        Self(
            manifest
                .lines()
                .filter_map(variable)
                .collect::<String>()
                .into(),
        )
    }

    pub fn get(&self, flag: &str) -> Option<&str> {
        let variable = variable_name(flag);
        self.0
            .lines()
            .rev()
            .find_map(|line| line.strip_prefix(&variable)?.strip_prefix('='))
    }

    pub fn list(&self, flag: &str) -> Vec<String> {
        self.get(flag)
            .unwrap()
            .split(',')
            .map(str::to_owned)
            .collect()
    }
}

impl Process {
    fn port(&self, side: Side) -> &Port {
        &self.ports[usize::from(side == Side::Peer)]
    }
}

pub fn trusts(roots: &[Certificate], chain: &[Certificate], now: Timestamp) -> bool {
    let is_issuer = |root: &Certificate| {
        chain
            .first()
            .is_some_and(|leaf| root.subject == leaf.issuer && leaf.not_after > now)
    };
    roots.iter().any(is_issuer)
}

impl Machine {
    pub fn member_id(&self) -> Option<u64> {
        self.data.as_ref().map(|data| data.member_id)
    }

    /// Returns the data of a member that runs.
    pub fn live_data(&self) -> Option<&Data> {
        self.data.as_ref().filter(|_| self.process.is_some())
    }

    /// Returns the present data, and all that was moved aside.
    pub fn copies(&self) -> impl Iterator<Item = &Data> {
        self.data
            .iter()
            .chain(self.aside.iter().map(|(_, data)| data))
    }

    pub fn version_of(&self, program: &str) -> Version {
        if program.contains(NEWER_PROGRAM) {
            NEWER_VERSION
        } else {
            self.version.unwrap_or(USUAL_VERSION)
        }
    }

    /// Returns the version that its unit would start.
    pub fn installed_version(&self) -> Version {
        let unit = self.files.iter().find(|(path, _)| {
            path.extension()
                .is_some_and(|extension| extension == "service")
        });
        self.version_of(unit.map_or("", |(_, text)| text))
    }

    /// Returns the process that its files would start, or None if it has none.
    pub fn new_process(&self, start: Duration) -> Option<Process> {
        let settings = match self.files.get(Path::new(POD_FILE)) {
            Some(manifest) => Settings::of_pod(manifest),
            None => Settings(self.files.get(Path::new(ENV_FILE))?.as_str().into()),
        };
        let port = |side: Side| Port {
            urls: settings
                .list(side.flags().listen)
                .iter()
                .map(|url| url.parse().unwrap())
                .collect(),
            trusted: self.certificates(settings.get(side.flags().ca).map(Path::new)),
            certificate_file: settings.get(side.flags().certificate).map(PathBuf::from),
        };
        Some(Process {
            ports: Rc::new([Side::Client, Side::Peer].map(port)),
            settings,
            version: self.installed_version(),
            start,
        })
    }

    fn certificates(&self, file: Option<&Path>) -> Rc<[Certificate]> {
        let Some(text) = file.and_then(|file| self.files.get(file)) else {
            return Rc::default();
        };
        let parse = |text: &String| pki::load_certificates(text.as_bytes()).unwrap().into();
        PARSED
            .with_borrow_mut(|parsed| parsed.entry(text.clone()).or_insert_with_key(parse).clone())
    }

    /// etcd reads its certificate again at each handshake.
    pub fn served(&self, side: Side) -> Rc<[Certificate]> {
        self.certificates(
            self.process
                .as_ref()
                .and_then(|process| process.port(side).certificate_file.as_deref()),
        )
    }

    pub fn trusted(&self, side: Side) -> &[Certificate] {
        self.process
            .as_ref()
            .map_or(&[], |process| &process.port(side).trusted)
    }

    fn urls(&self, side: Side) -> impl Iterator<Item = &Endpoint> {
        self.process
            .iter()
            .flat_map(move |process| &process.port(side).urls)
    }

    pub fn listens(&self, side: Side, scheme: Scheme) -> bool {
        self.urls(side).any(|url| url.scheme == scheme)
    }

    fn has_port(&self, side: Side, url: &Endpoint) -> bool {
        self.urls(side)
            .any(|own| own.dial_port() == url.dial_port())
    }

    /// Tells whether a call from inside the cluster's network gets through.
    pub fn takes_call(
        &self,
        side: Side,
        url: &Endpoint,
        roots: &[Certificate],
        chain: &[Certificate],
        now: Timestamp,
    ) -> bool {
        let trust_each_other =
            || trusts(roots, &self.served(side), now) && trusts(self.trusted(side), chain, now);
        self.has_port(side, url)
            && self.listens(side, url.scheme)
            && (url.scheme == Scheme::Http || trust_each_other())
    }

    /// Answers a call from the operator.
    pub fn shake_hands(
        &self,
        side: Side,
        url: &Endpoint,
        caller: &Credentials,
        now: Timestamp,
    ) -> (Handshake, Result<(), Fault>) {
        let fault = match url.scheme {
            _ if self.is_off || self.is_cut_off || (side == Side::Peer && self.hides_peer_port) => {
                Fault::TimedOut(Stage::Tcp)
            }
            _ if !self.has_port(side, url) => Fault::Refused,
            Scheme::Http if self.listens(side, Scheme::Http) => {
                return (Handshake::default(), Ok(()));
            }
            Scheme::Http => Fault::ServesTls,
            Scheme::Https if !self.listens(side, Scheme::Https) => Fault::ServesPlain,
            Scheme::Https => return self.shake_hands_over_tls(side, caller, now),
        };
        (Handshake::default(), Err(fault))
    }

    fn shake_hands_over_tls(
        &self,
        side: Side,
        caller: &Credentials,
        now: Timestamp,
    ) -> (Handshake, Result<(), Fault>) {
        let served = self.served(side).to_vec();
        let trusted = self.trusted(side);
        let outcome = match &caller.identity {
            _ if !trusts(caller.roots.as_ref().unwrap(), &served, now) => {
                Err(Fault::ServerUntrusted)
            }
            Some(pair) if trusts(trusted, &pair.chain(), now) => Ok(()),
            _ => Err(Fault::Closed),
        };

        // A caller that refuses the server hangs up before it is asked for its own certificate.
        let asked_for = (!matches!(outcome, Err(Fault::ServerUntrusted)))
            .then(|| trusted.iter().map(|ca| ca.subject.clone()).collect());
        (
            Handshake {
                served,
                asked_for,
                covers_host: true,
                ..Handshake::default()
            },
            outcome,
        )
    }
}
