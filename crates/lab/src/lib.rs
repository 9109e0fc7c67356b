//! Support for the tests and benchmarks: a temporary directory, and the real programs that run in
//! it on loopback.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod api_server;
pub mod control_plane;
mod dice;
pub mod encryption;
mod etcd;
pub mod faults;
pub mod hosts;
pub mod judge;
mod ledger;
mod paths;
mod pki;
mod process;
mod run;
pub mod sample;
mod site;
mod static_pod;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use api_server::ApiServer;
pub use dice::{Dice, seeds};
pub use etcd::{Etcd, EtcdSpec, EtcdTls};
pub use ledger::Ledger;
pub use paths::{program, project_file};
pub use pki::{Ca, Files, Leaf, Pair};
pub use process::{Process, etcd_release, etcd_tool, free_port, path_with_etcd, tool, wait_until};
pub use run::{Run, record_codes};
pub use site::Site;

pub struct Lab {
    directory: tempfile::TempDir,
}

impl Lab {
    #[expect(clippy::new_without_default, reason = "it creates a directory")]
    pub fn new() -> Self {
        Self {
            directory: tempfile::Builder::new()
                .prefix("kubeadm-etcd-")
                .tempdir()
                .unwrap(),
        }
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(relative).components().collect()
    }

    /// Returns the absolute path as text.
    pub fn at(&self, relative: &str) -> String {
        self.path(relative).display().to_string()
    }

    /// Writes a file with mode 0600, and returns its absolute path.
    pub fn write(&self, relative: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        self.chmod(relative, 0o600);
        self.at(relative)
    }

    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative))
            .unwrap_or_else(|error| panic!("{relative}: {error}"))
    }

    /// Replaces text that must be there.
    pub fn edit(&self, relative: &str, from: &str, to: &str) {
        let text = self.read(relative);
        assert!(text.contains(from), "{relative} lacks {from:?}:\n{text}");
        fs::write(self.path(relative), text.replace(from, to)).unwrap();
    }

    pub fn remove(&self, relative: &str) {
        let path = self.path(relative);
        if path.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }
        .unwrap();
    }

    pub fn chmod(&self, relative: &str, mode: u32) {
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(mode)).unwrap();
    }

    /// Returns the mode and content of every file under a directory, by relative path.
    pub fn files(&self, relative: &str) -> BTreeMap<String, (u32, Vec<u8>)> {
        let top = self.path(relative);
        let mut found = BTreeMap::new();
        let mut pending = vec![top.clone()];
        while let Some(directory) = pending.pop() {
            for path in fs::read_dir(directory)
                .into_iter()
                .flatten()
                .map(|entry| entry.unwrap().path())
            {
                if path.is_dir() {
                    pending.push(path);
                } else if path.is_file() {
                    let mode = fs::metadata(&path).unwrap().permissions().mode() & 0o777;
                    found.insert(
                        path.strip_prefix(&top).unwrap().display().to_string(),
                        (mode, fs::read(&path).unwrap()),
                    );
                }
            }
        }
        found
    }

    /// Returns a certificate's SANs, each as `DNS:name` or `IP:address`.
    pub fn sans(&self, relative: &str) -> Vec<String> {
        use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};
        let der = pem::parse(self.read(relative)).unwrap().into_contents();
        let (_, certificate) = X509Certificate::from_der(&der).unwrap();
        let show = |name: &GeneralName| match name {
            GeneralName::DNSName(name) => format!("DNS:{name}"),
            GeneralName::IPAddress([a, b, c, d]) => format!("IP:{a}.{b}.{c}.{d}"),
            other => other.to_string(),
        };
        certificate
            .subject_alternative_name()
            .unwrap()
            .unwrap()
            .value
            .general_names
            .iter()
            .map(show)
            .collect()
    }

    /// Prepares any program to run in the lab's directory, with a bare environment in which no name
    /// lookup leaves the machine.
    pub fn command(&self, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(shlex::split(arguments).unwrap())
            .current_dir(self.path(""))
            .env_clear();
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("HOME", self.path(""))
            .env("RES_OPTIONS", "attempts:0");
        command
    }

    /// Runs kubeadm-etcd. The arguments are split as a shell would.
    pub fn run(&self, arguments: &str) -> Run {
        Run::of(&mut self.command(crate::program(), arguments))
    }

    /// Runs kubeadm-etcd with `-o json`.
    pub fn json(&self, arguments: &str) -> Run {
        self.run(&format!("{arguments} -o json"))
    }

    /// Runs real kubeadm of a release such as `1.34`.
    pub fn kubeadm(&self, release: &str, arguments: &str) -> Run {
        Run::of(&mut self.command(tool(&format!("kubernetes-{release}"), "kubeadm"), arguments))
    }

    /// Has real age-keygen write an identity file, and returns its recipient.
    pub fn age_key(&self, file: &str) -> String {
        let keygen = tool("age", "age-keygen");
        Run::of(&mut self.command(&keygen, &format!("-o {file}"))).succeeds();
        Run::of(&mut self.command(&keygen, &format!("-y {file}")))
            .succeeds()
            .stdout
            .trim()
            .to_owned()
    }

    /// Has real age decrypt a file.
    pub fn decrypt(&self, file: &str, identity: &str, target: &str) {
        Run::of(&mut self.command(
            tool("age", "age"),
            &format!("-d -i {identity} -o {target} {file}"),
        ))
        .succeeds();
    }

    /// Runs a shell script that must succeed, and returns its output.
    pub fn sh(&self, script: &str) -> String {
        Run::of(self.command("bash", "-euo pipefail -c").arg(script))
            .succeeds()
            .stdout
    }
}

impl Files for Lab {
    fn put(&self, path: &str, content: &str) -> String {
        self.write(path, content)
    }
}
