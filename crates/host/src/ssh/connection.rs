//! One host's connection, and the scripts that run over it.

use super::session::Sharing;
use net::ControlSocket;
use net::Gateway;
use std::fs::Permissions;
use std::io;
use std::net::IpAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::MutexGuard;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use tempfile::TempDir;

use text::shell;

use super::session::{self, Reply, Session, SshOptions};
use crate::HostError;

/// This is enough for a script that only reads or writes a few files.
pub(super) const SCRIPT_TIME: Duration = Duration::from_secs(60);

/// Clones share the connection.
#[derive(Clone, Debug)]
pub struct Ssh {
    connection: Arc<Connection>,
    /// This stands for the root directory in the paths that it gives out, as `--rootfs` does.
    pub(super) label: Option<String>,
}

struct Connection {
    destination: String,
    options: SshOptions,
    session: Mutex<Option<Session>>,
    /// This private directory holds the control socket. It is None if none could be made.
    socket_directory: Option<TempDir>,
}

impl Connection {
    fn socket(&self) -> Option<PathBuf> {
        Some(self.socket_directory.as_ref()?.path().join("ssh"))
    }

    fn log_in(&self) -> Result<Session, HostError> {
        let open = |sharing| Session::open(&self.destination, &self.options, sharing);
        let Some(socket) = self.socket() else {
            return open(Sharing::AsConfigured);
        };
        // An ssh that was killed leaves its socket behind, and the next one would then share
        // nothing.
        let _ = std::fs::remove_file(&socket);
        match open(Sharing::Master(&socket)) {
            Err(HostError::LoginRefused { .. })
                if session::has_users_master(&self.destination, &self.options) =>
            {
                open(Sharing::AsConfigured)
            }
            outcome => outcome,
        }
    }

    /// A connection that broke is made again by the next call.
    fn exchange(&self, script: &str, timeout: Duration) -> Result<Reply, HostError> {
        let mut slot = self.session();
        let open = slot.take().filter(|session| !session.has_ended());
        let mut session = open.map_or_else(|| self.log_in(), Ok)?;
        let reply = session.exchange(script, timeout)?;
        *slot = Some(session);
        Ok(reply)
    }

    fn session(&self) -> MutexGuard<'_, Option<Session>> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl std::fmt::Debug for Connection {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.destination)
    }
}

impl Gateway for Connection {
    fn name(&self) -> &str {
        &self.destination
    }

    /// A connection that has ended is made again once. A host that refused that is not tried at each
    /// call, since a dead one costs a timeout.
    fn control_socket(&self) -> Result<Arc<ControlSocket>, String> {
        let mut slot = self.session();
        if slot.take_if(|session| session.has_ended()).is_some() {
            *slot = Some(self.log_in().map_err(|error| error.to_string())?);
        }
        let socket = slot
            .as_ref()
            .and_then(|session| session.control_socket.clone());
        socket.ok_or_else(|| format!("there is no ssh connection to {}", self.destination))
    }

    fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, String> {
        // A host that we are not logged in to may be dead, and would cost a timeout.
        self.control_socket()?;
        let script = format!("getent ahosts -- {}", shell(name));
        let reply = self
            .exchange(&script, SCRIPT_TIME)
            .map_err(|error| error.to_string())?;
        if reply.status != 0 {
            return Err(format!("getent on {} does not find it", self.destination));
        }
        let addresses = reply
            .output
            .lines()
            .filter_map(|line| line.split_whitespace().next()?.parse().ok());
        Ok(text::distinct(addresses))
    }
}

impl Ssh {
    pub(super) fn new(destination: &str, options: &SshOptions) -> Self {
        let connection = Connection {
            destination: destination.to_owned(),
            options: options.clone(),
            session: Mutex::default(),
            // The path of a socket must be short, so TMPDIR is not used.
            socket_directory: tempfile::Builder::new()
                .prefix("kubeadm-etcd-ssh-")
                .permissions(Permissions::from_mode(0o700))
                .tempdir_in("/tmp")
                .ok(),
        };
        Self {
            connection: Arc::new(connection),
            label: None,
        }
    }

    pub fn destination(&self) -> &str {
        &self.connection.destination
    }

    /// Returns the same host with its paths shown as `HOST:PATH`, for a report on several hosts.
    pub fn labelled(&self) -> Self {
        Self {
            label: Some(format!("{}:", self.destination().replace('/', "_"))),
            ..self.clone()
        }
    }

    /// Returns the words with which a user runs a command on the host as we do.
    pub fn login_words(&self) -> Result<Vec<String>, HostError> {
        let mut words = vec!["ssh"];
        if let Some(user) = &self.connection.options.user {
            words.extend(["-l", user]);
        }
        words.push(self.destination());
        if self.test("look for sudo", r#"[ -n "${SUDO_USER:-}" ]"#)? {
            words.push("sudo");
        }
        Ok(words.into_iter().map(str::to_owned).collect())
    }

    /// Runs a script that stops at its first failure, and returns its output. `action` continues
    /// "cannot".
    pub fn sh(&self, action: &str, script: &str) -> Result<String, HostError> {
        self.sh_within(action, script, SCRIPT_TIME)
    }

    pub fn sh_within(
        &self,
        action: &str,
        script: &str,
        timeout: Duration,
    ) -> Result<String, HostError> {
        let Reply { status, output } = self.exchange(&format!("(set -eu\n{script}\n)"), timeout)?;
        if status == 0 {
            return Ok(output);
        }
        let reason = output
            .lines()
            .last()
            .map_or(format!("exit status {status}"), str::to_owned);
        Err(session::script_failed(self.destination(), action, reason))
    }

    /// Runs a shell condition. A program that is missing or cannot be run is an error, and not a
    /// no.
    pub fn test(&self, action: &str, condition: &str) -> Result<bool, HostError> {
        let script =
            format!("if {condition}; then echo yes; else case $? in 126 | 127) false ;; esac; fi");
        Ok(self.sh(action, &script)?.ends_with("yes"))
    }

    /// Looks for a program on the host's PATH.
    pub fn which(&self, program: &str) -> Result<Option<String>, HostError> {
        let path = self.sh(
            &format!("look for {program}"),
            &format!("command -v {} || :", shell(program)),
        )?;
        Ok((!path.is_empty()).then_some(path))
    }

    /// Takes the label off a path.
    pub(super) fn on_host(&self, path: &Path) -> PathBuf {
        let mut parts = path.iter();
        let is_labelled = self
            .label
            .as_ref()
            .is_some_and(|label| parts.any(|part| part == label.as_str()));
        if is_labelled {
            Path::new("/").join(parts.as_path())
        } else {
            path.to_owned()
        }
    }

    /// A relative path gets a leading `./`, so that no program takes it for an option.
    pub(super) fn quoted(&self, path: &Path) -> String {
        shell(Path::new(".").join(self.on_host(path)).display())
    }

    pub(super) fn unexpected(&self, output: &str) -> HostError {
        HostError::failed(
            format!("understand the answer of {}", self.destination()),
            output,
        )
    }

    pub(super) fn exchange(&self, script: &str, timeout: Duration) -> Result<Reply, HostError> {
        self.connection.exchange(script, timeout)
    }

    pub(super) fn is_connected(&self) -> bool {
        self.connection.session().is_some()
    }

    pub(super) fn gateway(&self) -> Arc<dyn Gateway> {
        self.connection.clone()
    }

    /// Runs a script on a connection of its own, since the shell's input carries only scripts.
    pub(super) fn pipe(
        &self,
        action: &str,
        script: &str,
        input: &mut dyn io::Read,
        output: &mut dyn io::Write,
    ) -> Result<(), HostError> {
        let socket = self.connection.socket().filter(|socket| socket.exists());
        let sharing = socket
            .as_deref()
            .map_or(Sharing::AsConfigured, Sharing::Client);
        session::pipe(
            self.destination(),
            &self.connection.options,
            sharing,
            action,
            script,
            input,
            output,
        )
    }
}
