//! A machine at the other end of `ssh`. It needs a POSIX shell and coreutils.

use std::io;
use std::net::IpAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use net::KernelTables;
use report::Finding;
use report::codes::change;
use text::shell;

use super::ssh_session::{self, Session};
use super::{Host, JOURNAL_BYTES, JOURNAL_LINES, JOURNAL_TIME, Listed, Program, Room, SshOptions, Stat};
use crate::files::{self, Changes, FileMode, Lock, LockMode, MAX_FILE_BYTES, ReadError, WriteError};

/// For a script that only reads or writes a few files.
const SCRIPT_TIME: Duration = Duration::from_secs(60);

/// Cheap to clone; clones share the connection.
#[derive(Clone)]
pub struct Ssh {
    connection: Arc<(String, SshOptions, Mutex<Option<Session>>)>,
    /// Stands for the root folder in the paths that it gives out, as `--rootfs` does.
    label: Option<String>,
}

impl std::fmt::Debug for Ssh {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.destination())
    }
}

impl Ssh {
    pub(super) fn new(destination: &str, options: &SshOptions) -> Self {
        Self { connection: Arc::new((destination.to_owned(), options.clone(), Mutex::default())), label: None }
    }

    pub fn destination(&self) -> &str {
        &self.connection.0
    }

    /// The output of a script that stops at its first failure, or else its last line.
    pub fn sh(&self, script: &str) -> Result<String, String> {
        self.sh_within(script, SCRIPT_TIME)
    }

    pub fn sh_within(&self, script: &str, timeout: Duration) -> Result<String, String> {
        match self.exchange(&format!("(set -eu\n{script}\n)"), timeout)? {
            (0, output) => Ok(output),
            (status, output) => Err(output.lines().last().map_or(format!("exit status {status}"), str::to_owned)),
        }
    }

    /// Each running process of this program: what tells it from any other, when it started, and its arguments.
    pub fn processes(&self, program: &str) -> Result<Vec<(String, i64, Vec<String>)>, String> {
        let script = format!(
            r#"while read -r key value; do [ "$key" != btime ] || boot=$value; done </proc/stat
            for p in /proc/[0-9]*; do
              {{ read -r name <"$p/comm" && [ "$name" = {} ] && read -r stat <"$p/stat"; }} 2>/dev/null || continue
              set -- ${{stat##*) }}
              [ "$1" = Z ] || echo "${{p#/proc/}}:${{20}} $((boot + ${{20}} / 100)) $(base64 -w0 "$p/cmdline" 2>/dev/null)"
            done"#,
            shell(program)
        );
        let parse = |line: &str| {
            let mut fields = line.split(' ');
            let (name, started, words) =
                (fields.next()?, fields.next()?.parse().ok()?, STANDARD.decode(fields.next()?).ok()?);
            Some((
                name.to_owned(),
                started,
                String::from_utf8_lossy(&words).split_terminator('\0').map(str::to_owned).collect(),
            ))
        };
        Ok(self.sh(&script)?.lines().filter_map(parse).collect())
    }

    /// When the newest of these files was written, in seconds since 1970 by the host's clock. Zero for none.
    pub fn latest_change<'p>(&self, files: impl Iterator<Item = &'p PathBuf>) -> Result<i64, String> {
        let script: String = files.map(|file| format!("stat -L -c %Y {}\n", self.quoted(file))).collect();
        Ok(self.sh(&(script + ":"))?.lines().flat_map(str::parse).max().unwrap_or(0))
    }

    /// `purpose` continues "cannot".
    pub fn failure(&self, purpose: &str, why: &str) -> Finding {
        change::SSH_FAILED.finding(
            format!("cannot {purpose} on {}: {why}", self.destination()),
            "fix that on the host, and run the same command again",
        )
    }

    /// The same host, with its paths shown as `HOST:PATH`, for a report on several.
    pub fn labelled(&self) -> Self {
        Self { label: Some(format!("{}:", self.destination().replace('/', "_"))), ..self.clone() }
    }

    pub(super) fn quoted(&self, path: &Path) -> String {
        let mut parts = path.iter();
        let is_labelled = self.label.as_ref().is_some_and(|label| parts.any(|part| part == label.as_str()));
        // A relative path must not be taken for an option.
        shell(if is_labelled { Path::new("/").join(parts.as_path()) } else { Path::new(".").join(path) }.display())
    }

    fn network(&self) -> Result<KernelTables, String> {
        KernelTables::read(|name| self.sh(&format!("[ ! -e /proc/net/{name} ] || cat /proc/net/{name}")))
    }

    /// A connection that broke is made anew by the next call.
    fn exchange(&self, script: &str, timeout: Duration) -> Result<(i32, String), String> {
        let (destination, options, slot) = &*self.connection;
        let mut slot = slot.lock().unwrap_or_else(PoisonError::into_inner);
        let mut session = slot.take().map_or_else(|| Session::open(destination, options), Ok)?;
        let answer = session.exchange(script, timeout)?;
        *slot = Some(session);
        Ok(answer)
    }

    /// Runs a script on a connection of its own, since the shell's input carries only scripts.
    pub(super) fn pipe(
        &self,
        script: &str,
        input: &mut dyn io::Read,
        output: &mut dyn io::Write,
    ) -> Result<(), String> {
        let (destination, options, _) = &*self.connection;
        ssh_session::pipe(destination, options, script, input, output)
    }

    /// What a command prints, whatever bytes those are.
    fn bytes(&self, preamble: &str, command: &str) -> io::Result<Vec<u8>> {
        let encoded = self.sh(&format!("{preamble}\n{command} | base64 -w 32768")).map_err(io::Error::other)?;
        STANDARD.decode(encoded.replace('\n', "")).map_err(|_| io::Error::other("it was not sent whole"))
    }

    pub(super) fn write_error(&self, path: &Path, why: &str) -> WriteError {
        WriteError::io(path, io::Error::other(format!("on {}: {why}", self.destination())))
    }

    fn change(&self, path: &Path, script: &str) -> Result<(), WriteError> {
        self.sh(script).map(drop).map_err(|why| self.write_error(path, &why))
    }
}

impl Host for Ssh {
    fn resolve(&self, path: &Path) -> PathBuf {
        self.label
            .as_ref()
            .map_or_else(|| path.to_owned(), |label| Path::new(label).join(path.strip_prefix("/").unwrap_or(path)))
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        let script = format!(
            r#"f={}
            if [ -f "$f" ]; then : <"$f"; echo file; head -c {} "$f" | base64
            elif [ -d "$f" ]; then echo directory
            elif [ -e "$f" ]; then echo other
            elif [ -L "$f" ]; then echo link; readlink "$f"
            else echo missing; fi"#,
            self.quoted(path),
            MAX_FILE_BYTES + 1
        );
        let output = self.sh(&script).map_err(ReadError::Io)?;
        match output.split_once('\n').unwrap_or((&output, "")) {
            ("file", encoded) => match STANDARD.decode(encoded.replace('\n', "")) {
                Ok(content) if content.len() as u64 > MAX_FILE_BYTES => Err(ReadError::TooLarge),
                other => other.map_err(|_| ReadError::Io(format!("{} did not send it whole", self.destination()))),
            },
            ("directory", _) => Err(ReadError::NotAFile("a directory")),
            ("link", target) => Err(ReadError::DanglingLink(target.into())),
            ("missing", _) => Err(ReadError::Missing),
            _ => Err(ReadError::NotAFile("a device, a pipe or a socket")),
        }
    }

    /// On the command line, a relative path and standard input are this machine's.
    fn read_named(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        if self.label.is_none() && (path.is_relative() || path.starts_with("/dev")) {
            files::read_named(path)
        } else {
            self.read(path)
        }
    }

    fn stat(&self, path: &Path) -> Option<Stat> {
        let output = self.sh(&format!("stat -L -c '%a %u %g' {0}; ls -dlL {0}", self.quoted(path))).ok()?;
        let mut fields = output.split_whitespace();
        let mut number = |radix| u32::from_str_radix(fields.next()?, radix).ok();
        let (mode, owner, group, listed) = (number(8)? & 0o777, number(10)?, number(10)?, fields.next()?);
        Some(Stat { is_file: listed.starts_with('-'), mode, owner, group, has_acl: listed.ends_with('+') })
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        self.sh(&format!("readlink -e {}", self.quoted(path))).ok().map(|real| self.resolve(Path::new(&real)))
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        self.sh(&format!("readlink {}", self.quoted(path))).ok().map(PathBuf::from)
    }

    fn list(&self, folder: &Path) -> Vec<PathBuf> {
        self.sh(&format!("ls -A {}", self.quoted(folder)))
            .iter()
            .flat_map(|names| names.lines())
            .map(|name| folder.join(name))
            .collect()
    }

    fn entries(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        let script = format!(
            r#"if why=$(ls -A {0}/ 2>&1); then cd {0}; stat -L -c '%A %s %Y %n' -- * 2>/dev/null || :
            else echo "${{why##*: }}"; false; fi"#,
            self.quoted(folder)
        );
        let listed = self.sh(&script).map_err(|why| match why.as_str() {
            "No such file or directory" => io::ErrorKind::NotFound.into(),
            "Not a directory" => io::ErrorKind::NotADirectory.into(),
            _ => io::Error::other(why),
        })?;
        let parse = |line: &str| {
            let mut fields = line.splitn(4, ' ');
            let is_folder = fields.next()?.starts_with('d');
            let (length, modified) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
            Some(Listed { name: fields.next()?.to_owned(), is_folder, length, modified })
        };
        Ok(listed.lines().filter_map(parse).collect())
    }

    fn read_range(&self, path: &Path, start: u64, length: u64) -> io::Result<Vec<u8>> {
        let preamble = format!(r#"f={}; [ -f "$f" ]; : <"$f""#, self.quoted(path));
        self.bytes(&preamble, &format!(r#"tail -c +{} "$f" 2>/dev/null | head -c {length}"#, start + 1))
    }

    /// None also where the host lacks flock(1).
    fn is_locked(&self, file: &Path) -> Option<bool> {
        let script = format!("[ -f {0} ]; exec 8<{0}; flock -n -s 8 && echo 0 || echo $?", self.quoted(file));
        match self.sh(&script).ok()?.as_str() {
            "0" => Some(false),
            "1" => Some(true),
            _ => None,
        }
    }

    /// Only a read-only file system keeps root from writing.
    fn room(&self, folder: &Path) -> Option<Room> {
        let script = format!(
            r#"if [ -d {0} ] && [ ! -w {0} ] && [ "$(id -u)" = 0 ]; then echo; else stat -f -c '%b %S %f %a' {0}; fi"#,
            self.quoted(folder)
        );
        match self.sh(&script).ok()?.split_whitespace().map(str::parse).collect::<Result<Vec<u64>, _>>().ok()?[..] {
            [] => Some(Room::ReadOnly),
            [blocks, size, free, open] if blocks > 0 => {
                Some(Room::Free { for_root: free.saturating_mul(size), for_others: open.saturating_mul(size) })
            }
            _ => None,
        }
    }

    fn journal(&self, units: &str) -> Option<String> {
        let command = format!(
            "timeout {} journalctl --quiet --no-pager --output=cat {JOURNAL_LINES} --unit={} 2>/dev/null | tail -c {JOURNAL_BYTES}",
            JOURNAL_TIME.as_secs(),
            shell(units)
        );
        Some(String::from_utf8_lossy(&self.bytes("command -v journalctl >/dev/null", &command).ok()?).into_owned())
    }

    /// The host's shell holds it until the connection ends. A host without flock(1) is not locked.
    fn lock(&self, folder: &Path, mode: LockMode) -> Result<Lock, WriteError> {
        self.change(folder, &format!("mkdir -p {0}; : <{0}", self.quoted(folder)))?;
        let wait = if mode == LockMode::Wait { "-w 50" } else { "-n" };
        match self
            .exchange(&format!("exec 9<{}; ! command -v flock || flock {wait} 9", self.quoted(folder)), SCRIPT_TIME)
        {
            Ok((0, _)) => Ok(Lock::held_elsewhere(folder)),
            Ok(_) => Err(WriteError::Locked(folder.to_owned())),
            Err(why) => Err(WriteError::io(folder, io::Error::other(why))),
        }
    }

    /// Every file is staged beside its target and synced before the first is renamed. A link is written through.
    fn write(&self, changes: &Changes, folder: &Path) -> Result<(), WriteError> {
        let (mut stage, mut staged, mut rename) = (String::new(), String::new(), String::new());
        for (index, entry) in changes.writes().enumerate() {
            let (target, new) = (format!("\"$target{index}\""), format!("\"$new{index}\""));
            let mode = if entry.mode == FileMode::Public { "644" } else { "600" };
            let keep_mode =
                if entry.mode == FileMode::Kept { format!("chmod --reference={target} {new}") } else { ":".to_owned() };
            staged += &format!(" {new}");
            stage += &format!(
                r#"target{index}=$(readlink -m {}); new{index}=${{target{index}%/*}}/.${{target{index}##*/}}.kubeadm-etcd-new
                trap 'rm -f{staged}' EXIT
                mkdir -p "${{target{index}%/*}}/"; rm -f {new}; (umask 077; printf %s '{}' | base64 -d >{new}); chmod {mode} {new}
                if [ -e {target} ]; then chown --reference={target} {new}; {keep_mode}; fi
                "#,
                self.quoted(&entry.path),
                STANDARD.encode(&entry.content)
            );
            rename += &format!("mv -f {new} {target}\n");
        }
        if staged.is_empty() {
            Ok(())
        } else {
            self.change(folder, &format!("trap '' HUP PIPE\n{stage}sync{staged}\n{rename}"))
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError> {
        let (source, target) = (self.quoted(from), self.quoted(to));
        self.change(
            to,
            &format!(r#"if [ -e {source} ]; then mkdir -p "$(dirname {target})"; mv -T {source} {target}; fi"#),
        )
    }

    fn remove(&self, file: &Path) -> Result<(), WriteError> {
        self.change(file, &format!("rm -f {}", self.quoted(file)))
    }

    fn run(&self, Program { path, environment, timeout }: &Program) -> io::Result<Option<ExitStatus>> {
        const TIMED_OUT: i32 = 124;
        let variables: String =
            environment.iter().map(|(name, value)| format!("{name}={} ", shell(value.display()))).collect();
        let script = format!("{variables}timeout {} {}", timeout.as_secs_f64(), shell(path.display()));
        let (status, _) = self.exchange(&script, *timeout + SCRIPT_TIME).map_err(io::Error::other)?;
        Ok((status != TIMED_OUT).then(|| ExitStatus::from_raw(status << 8)))
    }

    fn is_running(&self) -> bool {
        true
    }

    fn name(&self) -> String {
        self.sh("uname -n").unwrap_or_else(|_| self.destination().to_owned())
    }

    fn has_address(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.network().is_ok_and(|tables| tables.addresses().any(|own| own == address))
    }

    fn default_route_addresses(&self) -> Vec<IpAddr> {
        self.network().iter().flat_map(KernelTables::default_route_addresses).collect()
    }

    /// None also where the host lacks ip(8).
    fn source_for(&self, destination: IpAddr) -> Option<IpAddr> {
        self.sh(&format!("ip route get {destination}"))
            .ok()?
            .split_whitespace()
            .skip_while(|word| *word != "src")
            .nth(1)?
            .parse()
            .ok()
    }
}
