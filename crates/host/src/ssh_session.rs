//! One shell on each host, over the system's `ssh`, so that the user's config, agent, jump hosts and known hosts apply.
//!
//! Scripts go to that shell's standard input. So a host costs one connection, nothing is left on either machine, and no
//! file's content is ever on a command line.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use report::codes::change;
use report::{Finding, progress};
use text::shell;

use super::Ssh;

/// For a jump host, a slow key exchange and sudo together.
const LOGIN_TIME: Duration = Duration::from_secs(60);
/// Room for the largest file that we read, in base64.
const MAX_OUTPUT_BYTES: usize = 8 << 20;
const END: &str = "kubeadm-etcd-status:";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SshOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// What to give `ssh` for a member's name or a host, where that is not the host itself.
    pub destinations: BTreeMap<String, String>,
    /// Whether to stay the user who logs in. Otherwise anyone but root goes through `sudo -n`.
    pub unprivileged: bool,
}

/// The hosts that a command has reached.
#[derive(Default)]
pub struct SshHosts {
    options: SshOptions,
    open: Mutex<BTreeMap<String, Ssh>>,
}

impl SshHosts {
    pub fn new(options: SshOptions) -> Self {
        Self { options, ..Self::default() }
    }

    pub fn options(&self) -> &SshOptions {
        &self.options
    }

    /// Logs in, unless that is done.
    pub fn reach(&self, name: &str, host: &str) -> Result<Ssh, Finding> {
        let destination =
            [name, host].iter().find_map(|key| self.options.destinations.get(*key)).map_or(host, String::as_str);
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let ssh = open.entry(destination.to_owned()).or_insert_with(|| Ssh::new(destination, &self.options)).clone();
        drop(open);
        ssh.sh("true").map(|_| ssh).map_err(|why| {
            let fix = format!("see that `ssh {} sudo -n true` works without a question; --ssh-user and --ssh-host NAME=DESTINATION say how to log in", shell(destination));
            change::SSH_FAILED.finding(format!("cannot get a shell on {destination}: {why}"), fix)
        })
    }

    /// Does the work for all at once, each on a thread of its own.
    pub fn each<Item: Sync, Outcome: Send>(items: &[Item], work: impl Fn(&Item) -> Outcome + Sync) -> Vec<Outcome> {
        thread::scope(|scope| {
            let started: Vec<_> =
                items.iter().map(|item| thread::Builder::new().spawn_scoped(scope, || work(item))).collect();
            let finished = started.into_iter().map(|worker| worker.ok()?.join().ok());
            finished.zip(items).map(|(outcome, item)| outcome.unwrap_or_else(|| work(item))).collect()
        })
    }
}

/// `shell_call` is run as root, unless the options say otherwise.
fn start(destination: &str, options: &SshOptions, shell_call: &str) -> Result<Child, String> {
    let as_root = match options.unprivileged {
        true => format!("exec {shell_call}"),
        false => format!(r#"[ "$(id -u)" = 0 ] && exec {shell_call}; exec sudo -n {shell_call}"#),
    };
    let mut command = Command::new("ssh");
    command.args(["-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20", "-o", "ServerAliveInterval=15"]);
    // A user in the destination itself wins.
    command.args(options.user.iter().filter(|_| !destination.contains('@')).flat_map(|user| ["-l", user]));
    command.args(["--", destination, &format!("sh -c {}", shell(as_root))]);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(failed)
}

fn failed(error: std::io::Error) -> String {
    format!("ssh cannot be run: {error}")
}

/// For a script that takes much input or gives much output, and not both.
pub(super) fn pipe(
    destination: &str,
    options: &SshOptions,
    script: &str,
    input: &mut dyn Read,
    output: &mut dyn Write,
) -> Result<(), String> {
    let mut ssh = start(destination, options, &format!("sh -euc {}", shell(script)))?;
    let sent = ssh.stdin.take().map(|mut pipe| std::io::copy(input, &mut pipe));
    let received = ssh.stdout.take().map(|mut pipe| std::io::copy(&mut pipe, output));
    let ended = ssh.wait_with_output().map_err(failed)?;
    received.transpose().map_err(|error| error.to_string())?;
    match String::from_utf8_lossy(&ended.stderr).lines().last() {
        said if !ended.status.success() => Err(said.unwrap_or("the copy was cut short").to_owned()),
        _ => sent.transpose().map(drop).map_err(|error| error.to_string()),
    }
}

pub(super) struct Session {
    ssh: Child,
    scripts: ChildStdin,
    lines: Receiver<String>,
    complaints: Option<JoinHandle<String>>,
}

impl Session {
    pub(super) fn open(destination: &str, options: &SshOptions) -> Result<Self, String> {
        progress::detail(format!("logging in to {destination}"));
        let mut ssh = start(destination, options, "sh")?;
        let (Some(scripts), Some(output), Some(errors)) = (ssh.stdin.take(), ssh.stdout.take(), ssh.stderr.take())
        else {
            return Err("ssh has no pipes".to_owned());
        };
        let (sender, lines) = mpsc::sync_channel(64);
        let relay = move || {
            let (mut output, mut line) = (BufReader::new(output), Vec::new());
            while (&mut output).take(1 << 16).read_until(b'\n', &mut line).is_ok_and(|length| length > 0)
                && sender.send(String::from_utf8_lossy(&line).into_owned()).is_ok()
            {
                line.clear();
            }
        };
        let last_words =
            move || BufReader::new(errors).lines().map_while(Result::ok).filter(|line| !line.trim().is_empty()).last();
        thread::Builder::new().spawn(relay).map_err(failed)?;
        let complaints =
            thread::Builder::new().spawn(move || last_words().unwrap_or("the connection closed".to_owned())).ok();
        let mut session = Self { ssh, scripts, lines, complaints };
        // This also reads past whatever a login prints.
        session.exchange(
            "LC_ALL=C; PATH=$PATH:/usr/local/bin:/usr/sbin:/sbin; export LC_ALL PATH; umask 022",
            LOGIN_TIME,
        )?;
        Ok(session)
    }

    /// The script's status and output. After an error the session is of no more use.
    pub(super) fn exchange(&mut self, script: &str, timeout: Duration) -> Result<(i32, String), String> {
        let deadline = Instant::now() + timeout;
        // If ssh has ended, its own last words say more than the broken pipe.
        let _ = writeln!(self.scripts, "{{ {script}\n}} </dev/null 2>&1; printf '\\n{END}%s\\n' $?");
        let mut output = String::new();
        while output.len() < MAX_OUTPUT_BYTES {
            match self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(line) => match line.strip_prefix(END).and_then(|status| status.trim().parse().ok()) {
                    Some(status) => return Ok((status, output.trim_end_matches('\n').to_owned())),
                    None => output += &line,
                },
                Err(RecvTimeoutError::Timeout) => return Err(format!("no answer within {} s", timeout.as_secs())),
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(self
                        .complaints
                        .take()
                        .and_then(|reader| reader.join().ok())
                        .unwrap_or("the connection closed".to_owned()));
                }
            }
        }
        Err(format!("its answer is longer than the limit of {} MiB", MAX_OUTPUT_BYTES >> 20))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.ssh.kill().and_then(|()| self.ssh.wait());
    }
}
