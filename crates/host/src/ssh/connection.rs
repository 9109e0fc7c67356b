//! One host's connection, and the scripts that run over it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use text::shell;

use super::session::{self, Reply, Session, SshOptions};
use crate::HostError;

/// This is enough for a script that only reads or writes a few files.
pub(super) const SCRIPT_TIME: Duration = Duration::from_secs(60);

/// Clones share the connection.
#[derive(Clone)]
pub struct Ssh {
    connection: Arc<Connection>,
    /// This stands for the root directory in the paths that it gives out, as `--rootfs` does.
    pub(super) label: Option<String>,
}

struct Connection {
    destination: String,
    options: SshOptions,
    session: Mutex<Option<Session>>,
}

impl std::fmt::Debug for Ssh {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.destination())
    }
}

impl Ssh {
    pub(super) fn new(destination: &str, options: &SshOptions) -> Self {
        let connection = Connection {
            destination: destination.to_owned(),
            options: options.clone(),
            session: Mutex::default(),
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

    /// A connection that broke is made anew by the next call.
    pub(super) fn exchange(&self, script: &str, timeout: Duration) -> Result<Reply, HostError> {
        let Connection {
            destination,
            options,
            session,
        } = &*self.connection;
        let mut slot = session.lock().unwrap_or_else(PoisonError::into_inner);
        let mut session = slot
            .take()
            .map_or_else(|| Session::open(destination, options), Ok)?;
        let reply = session.exchange(script, timeout)?;
        *slot = Some(session);
        Ok(reply)
    }

    /// Runs a script on a connection of its own, since the shell's input carries only scripts.
    pub(super) fn pipe(
        &self,
        action: &str,
        script: &str,
        input: &mut dyn io::Read,
        output: &mut dyn io::Write,
    ) -> Result<(), HostError> {
        session::pipe(
            self.destination(),
            &self.connection.options,
            action,
            script,
            input,
            output,
        )
    }
}
