//! One shell on each host, over the system's `ssh`, so that the user's config, agent, jump hosts
//! and known hosts apply.
//!
//! Scripts go to that shell's standard input. So a host costs one connection, nothing is left on
//! the host, and no file's content is ever on a command line.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use net::ControlSocket;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::TryRecvError;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use report::progress;
use serde::{Deserialize, Serialize};
use text::shell;

use crate::error::HostError;

/// This is enough for a jump host, a slow key exchange and sudo together.
const LOGIN_TIME: Duration = Duration::from_secs(60);
/// This is room for the largest file that we read, in base64.
const MAX_OUTPUT_BYTES: usize = 8 << 20;
const START: &str = "kubeadm-etcd-output:";
const END: &str = "kubeadm-etcd-status:";
/// `[ -e ]` is false also where the user may not look. `absent` is true only for a proven absence,
/// and ends the script if it cannot tell. The last line fails without coreutils.
const PRELUDE: &str = r#"LC_ALL=C; PATH=$PATH:/usr/local/bin:/usr/sbin:/sbin; export LC_ALL PATH; umask 022
absent() {
  [ ! -e "$1" ] || return 1
  why=$(stat -L -- "$1" 2>&1 >/dev/null) && return 1
  case $why in *"No such file or directory"* | *[Nn]"ot a directory"*) return 0 ;; esac
  echo "${why##*: }"; exit 1
}
readlink -e / >/dev/null"#;

/// This says how a script ended.
pub(super) struct Reply {
    pub status: i32,
    /// These are its standard output and standard error, together.
    pub output: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SshOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// This says what to give `ssh` for a member's name or a host, where that is not the host
    /// itself.
    pub destinations: BTreeMap<String, String>,
    /// This tells whether to stay the user who logs in. Otherwise anyone but root goes through
    /// `sudo -n`.
    pub unprivileged: bool,
}

/// This says how a run of `ssh` takes part in the sharing of a connection.
#[derive(Clone, Copy)]
pub(super) enum Sharing<'a> {
    /// It logs in, and offers its connection at this control socket.
    Master(&'a Path),
    /// It uses the connection at this socket, and logs in by itself if the host takes no more
    /// sessions there.
    Client(&'a Path),
    /// The user's own ssh config decides.
    AsConfigured,
}

fn ssh_command(destination: &str, options: &SshOptions) -> Command {
    let mut command = Command::new("ssh");
    command.args([
        "-T",
        "-o",
        "BatchMode=yes",
        "-o",
        "ConnectTimeout=20",
        "-o",
        "ServerAliveInterval=15",
    ]);
    // Options do not reach the ssh for a jump host, but these variables do. They answer each of its
    // questions with no.
    command
        .env("SSH_ASKPASS", "false")
        .env("SSH_ASKPASS_REQUIRE", "force");
    // A user in the destination itself wins.
    if let Some(user) = &options.user
        && !destination.contains('@')
    {
        command.args(["-l", user]);
    }
    command
}

/// Tells whether the user has a shared connection open already, as people do for a host that asks
/// for a second factor.
pub(super) fn has_users_master(destination: &str, options: &SshOptions) -> bool {
    let checked = ssh_command(destination, options)
        .args(["-O", "check", "--", destination])
        .output();
    checked.is_ok_and(|output| output.status.success())
}

/// Runs `shell_call` as root, unless the options say otherwise. It must be one line, since csh as a
/// login shell takes no other.
fn start(
    destination: &str,
    options: &SshOptions,
    sharing: Sharing,
    shell_call: &str,
) -> Result<Child, HostError> {
    let as_root = if options.unprivileged {
        format!("exec {shell_call}")
    } else {
        format!(r#"[ "$(id -u)" = 0 ] && exec {shell_call}; exec sudo -n {shell_call}"#)
    };
    let mut command = ssh_command(destination, options);
    match sharing {
        Sharing::Master(socket) => command
            .args(["-o", "ControlMaster=yes", "-o", "ControlPersist=no", "-S"])
            .arg(socket),
        // The master holds the ports of any forwarding in the user's config.
        Sharing::Client(socket) => command
            .args([
                "-o",
                "ControlMaster=no",
                "-o",
                "ClearAllForwardings=yes",
                "-S",
            ])
            .arg(socket),
        Sharing::AsConfigured => &mut command,
    };
    command.args(["--", destination, &format!("sh -c {}", shell(as_root))]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| cannot_run_ssh(destination, &error))
}

fn cannot_run_ssh(destination: &str, error: &std::io::Error) -> HostError {
    unreachable(destination, format!("ssh cannot be run: {error}"))
}

fn unreachable(destination: &str, reason: impl Into<String>) -> HostError {
    HostError::Unreachable {
        host: destination.to_owned(),
        reason: reason.into(),
    }
}

/// ssh has one exit status for every failure of its own, so only its last line tells them apart.
fn disconnected(destination: &str, last_line: Option<String>) -> HostError {
    const REFUSALS: [&str; 4] = [
        "Permission denied",
        "Host key verification failed",
        "Too many authentication failures",
        "sudo",
    ];
    match last_line {
        Some(reason) if REFUSALS.iter().any(|refusal| reason.contains(refusal)) => {
            HostError::LoginRefused {
                host: destination.to_owned(),
                reason,
            }
        }
        other => unreachable(
            destination,
            other.unwrap_or("the connection closed".to_owned()),
        ),
    }
}

/// Sessions run in the C locale, so the C library's messages are always these.
pub(super) fn script_failed(destination: &str, action: &str, reason: String) -> HostError {
    let action = format!("{action} on {destination}");
    if ["Permission denied", "Operation not permitted"]
        .iter()
        .any(|denial| reason.contains(denial))
    {
        HostError::Denied { action, reason }
    } else {
        HostError::Failed { action, reason }
    }
}

/// Runs a script that takes much input or gives much output, but not both. `action` continues
/// "cannot".
pub(super) fn pipe(
    destination: &str,
    options: &SshOptions,
    sharing: Sharing,
    action: &str,
    script: &str,
    input: &mut dyn Read,
    output: &mut dyn Write,
) -> Result<(), HostError> {
    const SSH_FAILED: i32 = 255;
    // The script comes as the first line of the input. `read` takes no byte beyond that line.
    const READS_ITS_SCRIPT: &str =
        r#"sh -euc 'read -r script; eval "$(echo "$script" | base64 -d)"'"#;
    let script =
        STANDARD.encode(format!("export LC_ALL=C; printf '\\n{START}\\n'; {script}")) + "\n";
    let input = &mut script.as_bytes().chain(input);
    let mut ssh = start(destination, options, sharing, READS_ITS_SCRIPT)?;
    let sent = ssh
        .stdin
        .take()
        .map_or(Ok(0), |mut pipe| std::io::copy(input, &mut pipe));
    let received = ssh.stdout.take().map_or(Ok(0), |pipe| {
        copy_after_marker(BufReader::new(pipe), output)
    });
    let ended = ssh
        .wait_with_output()
        .map_err(|error| cannot_run_ssh(destination, &error))?;
    received.map_err(|error| HostError::from_io(action, &error))?;
    let last_line = String::from_utf8_lossy(&ended.stderr)
        .lines()
        .last()
        .map(str::to_owned);
    match ended.status.code() {
        Some(0) => sent
            .map(drop)
            .map_err(|error| HostError::from_io(action, &error)),
        Some(SSH_FAILED) | None => Err(disconnected(destination, last_line)),
        Some(_) => Err(script_failed(
            destination,
            action,
            last_line.unwrap_or("the copy is incomplete".to_owned()),
        )),
    }
}

/// A login may print anything before the script runs.
fn copy_after_marker(mut source: impl BufRead, target: &mut dyn Write) -> std::io::Result<u64> {
    for line in source.by_ref().split(b'\n') {
        if line? == START.as_bytes() {
            break;
        }
    }
    std::io::copy(&mut source, target)
}

pub(super) struct Session {
    destination: String,
    ssh: Child,
    scripts: ChildStdin,
    lines: Receiver<String>,
    complaints: Option<JoinHandle<Option<String>>>,
    /// This is None unless this run of ssh is the master of its connection.
    pub control_socket: Option<Arc<ControlSocket>>,
}

impl Session {
    pub(super) fn open(
        destination: &str,
        options: &SshOptions,
        sharing: Sharing,
    ) -> Result<Self, HostError> {
        progress::detail(format!("logging in to {destination}"));
        let mut ssh = start(destination, options, sharing, "sh")?;
        let (Some(scripts), Some(output), Some(errors)) =
            (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take())
        else {
            return Err(unreachable(destination, "ssh has no pipes"));
        };
        let (sender, lines) = mpsc::sync_channel(64);
        let relay = move || {
            let mut output = BufReader::new(output);
            let mut line = Vec::new();
            while (&mut output)
                .take(1 << 16)
                .read_until(b'\n', &mut line)
                .is_ok_and(|length| length > 0)
                && sender
                    .send(String::from_utf8_lossy(&line).into_owned())
                    .is_ok()
            {
                line.clear();
            }
        };
        let fatal_log_line = move || {
            BufReader::new(errors)
                .lines()
                .map_while(Result::ok)
                .filter(|line| !line.trim().is_empty())
                .last()
        };
        thread::Builder::new()
            .spawn(relay)
            .map_err(|error| cannot_run_ssh(destination, &error))?;
        let complaints = thread::Builder::new().spawn(fatal_log_line).ok();
        let mut session = Self {
            destination: destination.to_owned(),
            ssh,
            scripts,
            lines,
            complaints,
            control_socket: match sharing {
                Sharing::Master(path) => Some(Arc::new(ControlSocket::new(path.to_owned()))),
                Sharing::Client(_) | Sharing::AsConfigured => None,
            },
        };
        // This also reads past whatever a login prints.
        if session.exchange(PRELUDE, LOGIN_TIME)?.status != 0 {
            return Err(HostError::failed(
                format!("work on {destination}"),
                "it has no GNU coreutils, and BusyBox cannot replace them",
            ));
        }
        Ok(session)
    }

    /// Tells whether the shell has ended, as it does when sshd closes an idle session.
    pub(super) fn has_ended(&self) -> bool {
        // Between two scripts, a line can only be the shell's farewell.
        self.lines.try_iter().for_each(drop);
        self.lines.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Runs a script. After an error the session is of no more use.
    pub(super) fn exchange(&mut self, script: &str, timeout: Duration) -> Result<Reply, HostError> {
        let deadline = Instant::now() + timeout;
        // If ssh has ended, its own last words say more than the broken pipe.
        let _ = writeln!(
            self.scripts,
            "{{ {script}\n}} </dev/null 2>&1; printf '\\n{END}%s\\n' $?"
        );
        let mut output = String::new();
        while output.len() < MAX_OUTPUT_BYTES {
            match self
                .lines
                .recv_timeout(deadline.saturating_duration_since(Instant::now()))
            {
                Ok(line) => match line
                    .strip_prefix(END)
                    .and_then(|status| status.trim().parse().ok())
                {
                    Some(status) => {
                        return Ok(Reply {
                            status,
                            output: output.trim_end_matches('\n').to_owned(),
                        });
                    }
                    None => output += &line,
                },
                Err(RecvTimeoutError::Timeout) => {
                    return Err(unreachable(
                        &self.destination,
                        format!("no answer within {} s", timeout.as_secs()),
                    ));
                }
                Err(RecvTimeoutError::Disconnected) => {
                    let last_line = self
                        .complaints
                        .take()
                        .and_then(|reader| reader.join().ok()?);
                    return Err(disconnected(&self.destination, last_line));
                }
            }
        }
        Err(script_failed(
            &self.destination,
            "run a script",
            format!(
                "its answer is longer than the limit of {} MiB",
                MAX_OUTPUT_BYTES >> 20
            ),
        ))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.ssh.kill().and_then(|()| self.ssh.wait());
    }
}
