//! The calls of a [`Host`], each as a shell script.

use net::Dialer;
use std::fs::File;
use std::io;
use std::io::Read;
use std::net::IpAddr;
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use net::KernelTables;
use text::{Version, shell};

use super::connection::{SCRIPT_TIME, Ssh};
use crate::files::{
    self, Changes, FileMode, Lock, LockMode, MAX_FILE_BYTES, ReadError, WriteError,
};
use crate::host::{JOURNAL_BYTES, JOURNAL_LINES, JOURNAL_TIME, version_in};
use crate::{DirEntry, Host, HostError, Program, Room, Stat};

/// Removing gigabytes from a slow disk takes minutes.
const LONG_SCRIPT_TIME: Duration = Duration::from_secs(600);

impl Ssh {
    /// Returns when the newest of these files was written, in seconds since 1970 by the host's
    /// clock. Zero means none.
    pub fn latest_change<'p>(
        &self,
        files: impl Iterator<Item = &'p PathBuf>,
    ) -> Result<i64, HostError> {
        let script: String = files
            .map(|file| format!("stat -L -c %Y {}\n", self.quoted(file)))
            .collect();
        let output = self.sh("read the times of files", &(script + ":"))?;
        Ok(output.lines().flat_map(str::parse).max().unwrap_or(0))
    }

    /// Runs a script with the path in `$f`. Returns None, without running it, if the path does not
    /// exist.
    fn look(&self, path: &Path, script: &str) -> Result<Option<String>, HostError> {
        let script = format!(
            "f={}; if ! absent \"$f\"; then echo present\n{script}\nfi",
            self.quoted(path)
        );
        let output = self.sh(
            &format!("look at {}", self.on_host(path).display()),
            &script,
        )?;
        Ok(output
            .strip_prefix("present")
            .map(|rest| rest.trim_start_matches('\n').to_owned()))
    }

    fn change(&self, path: &Path, script: &str) -> Result<(), WriteError> {
        self.change_within(path, script, SCRIPT_TIME)
    }

    fn change_within(
        &self,
        path: &Path,
        script: &str,
        timeout: Duration,
    ) -> Result<(), WriteError> {
        self.sh_within("write", script, timeout)
            .map(drop)
            .map_err(|error| write_failed(path, error))
    }

    fn decode(&self, encoded: &str) -> Result<Vec<u8>, HostError> {
        STANDARD
            .decode(encoded.replace('\n', ""))
            .map_err(|_| self.unexpected("a file was only partly sent"))
    }

    fn network(&self) -> Result<KernelTables, HostError> {
        KernelTables::read(|name| {
            Ok(self
                .look(&Path::new("/proc/net").join(name), r#"cat "$f""#)?
                .unwrap_or_default())
        })
    }
}

/// A write that the host refused has the same finding as one on this machine.
fn write_failed(path: &Path, error: HostError) -> WriteError {
    match error {
        HostError::Denied { .. } | HostError::Failed { .. } => WriteError::io(path, error.into()),
        lost => lost.into(),
    }
}

impl Host for Ssh {
    fn resolve(&self, path: &Path) -> PathBuf {
        self.label.as_ref().map_or_else(
            || path.to_owned(),
            |label| Path::new(label).join(path.strip_prefix("/").unwrap_or(path)),
        )
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, ReadError> {
        let script = format!(
            r#"f={}
            if [ -f "$f" ]; then : <"$f"; echo file; head -c {} "$f" | base64
            elif [ -d "$f" ]; then echo directory
            elif ! absent "$f"; then echo other
            elif [ -L "$f" ]; then echo link; readlink "$f"
            else echo missing; fi"#,
            self.quoted(path),
            MAX_FILE_BYTES + 1
        );
        let output = self.sh(&format!("read {}", self.on_host(path).display()), &script)?;
        match output.split_once('\n').unwrap_or((&output, "")) {
            ("file", encoded) => match self.decode(encoded)? {
                content if content.len() as u64 > MAX_FILE_BYTES => Err(ReadError::TooLarge),
                content => Ok(content),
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

    fn stat(&self, path: &Path) -> Result<Option<Stat>, HostError> {
        let parse = |output: &str| {
            let mut fields = output.split_whitespace();
            let mode = u32::from_str_radix(fields.next()?, 8).ok()? & 0o777;
            let owner = fields.next()?.parse().ok()?;
            let group = fields.next()?.parse().ok()?;
            let listed = fields.next()?;
            Some(Stat {
                is_file: listed.starts_with('-'),
                mode,
                owner,
                group,
                has_acl: listed.ends_with('+'),
            })
        };
        let Some(output) = self.look(path, r#"stat -L -c '%a %u %g' "$f"; ls -dlL "$f""#)? else {
            return Ok(None);
        };
        parse(&output)
            .map(Some)
            .ok_or_else(|| self.unexpected(&output))
    }

    fn real_path(&self, path: &Path) -> Result<Option<PathBuf>, HostError> {
        Ok(self
            .look(path, r#"readlink -e "$f""#)?
            .map(|real| self.resolve(Path::new(&real))))
    }

    fn read_link(&self, path: &Path) -> Result<Option<PathBuf>, HostError> {
        // The last test only fails the script where the path may not be looked at.
        let script = format!(
            r#"f={}; if [ -L "$f" ]; then readlink "$f"; else absent "$f" || :; fi"#,
            self.quoted(path)
        );
        let target = self.sh(
            &format!("look at {}", self.on_host(path).display()),
            &script,
        )?;
        Ok((!target.is_empty()).then(|| target.into()))
    }

    fn list(&self, directory: &Path) -> Result<Option<Vec<DirEntry>>, HostError> {
        // A pattern that matches nothing makes stat fail. The second call follows links, and wins
        // where it can.
        let script = r#"if [ -d "$f" ]; then
ls -A "$f/." >/dev/null; cd "$f"; echo directory
for follow in '' -L; do stat $follow -c '%A %s %Y %n' -- * .[!.]* ..?* 2>/dev/null || :; done
fi"#;
        let output = self.look(directory, script)?;
        let Some(lines) = output
            .as_deref()
            .and_then(|output| output.strip_prefix("directory"))
        else {
            return Ok(None);
        };
        let parse = |line: &str| {
            let mut fields = line.splitn(4, ' ');
            let is_directory = fields.next()?.starts_with('d');
            let length = fields.next()?.parse().ok()?;
            let modified = fields.next()?.parse().ok()?;
            Some(DirEntry {
                name: fields.next()?.to_owned(),
                is_directory,
                length,
                modified,
            })
        };
        let mut by_name = std::collections::BTreeMap::new();
        for entry in lines.lines().filter_map(parse) {
            by_name.insert(entry.name.clone(), entry);
        }
        Ok(Some(by_name.into_values().collect()))
    }

    fn read_range(&self, path: &Path, start: u64, length: u64) -> Result<Vec<u8>, HostError> {
        let script = format!(
            r#"f={}; [ ! -p "$f" ]; head -c 1 <"$f" >/dev/null; tail -c +{} "$f" 2>/dev/null | head -c {length} | base64 -w 32768"#,
            self.quoted(path),
            start + 1
        );
        self.decode(&self.sh(&format!("read {}", self.on_host(path).display()), &script)?)
    }

    fn is_locked(&self, file: &Path) -> Result<Option<bool>, HostError> {
        let script = r#"[ -f "$f" ]; exec 8<"$f"; flock -n -s 8 || { [ $? = 1 ]; echo locked; }"#;
        Ok(self.look(file, script)?.map(|output| output == "locked"))
    }

    /// Only a read-only file system keeps root from writing.
    fn room(&self, directory: &Path) -> Result<Option<Room>, HostError> {
        let script = r#"if [ -d "$f" ] && [ ! -w "$f" ] && [ "$(id -u)" = 0 ]; then :; else stat -f -c '%b %S %f %a' "$f"; fi"#;
        let Some(output) = self.look(directory, script)? else {
            return Ok(None);
        };
        let numbers: Result<Vec<u64>, _> = output.split_whitespace().map(str::parse).collect();
        match numbers.as_deref() {
            Ok([]) => Ok(Some(Room::ReadOnly)),
            Ok([0, ..]) => Ok(None),
            Ok(&[_, size, free, open]) => Ok(Some(Room::Free {
                for_root: free.saturating_mul(size),
                for_others: open.saturating_mul(size),
            })),
            _ => Err(self.unexpected(&output)),
        }
    }

    fn journal(&self, units: &str) -> Result<Option<String>, HostError> {
        if self.which("journalctl")?.is_none() {
            return Ok(None);
        }
        let script = format!(
            "timeout {} journalctl --quiet --no-pager --output=cat {JOURNAL_LINES} --unit={} 2>/dev/null |
tail -c {JOURNAL_BYTES} | base64 -w 32768",
            JOURNAL_TIME.as_secs(),
            shell(units)
        );
        let bytes = self.decode(&self.sh("read the journal", &script)?)?;
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// The host's shell holds it until the connection ends. A host without flock(1) is not locked.
    fn lock(&self, directory: &Path, mode: LockMode) -> Result<Lock, WriteError> {
        self.change(
            directory,
            &format!("mkdir -p {0}; : <{0}", self.quoted(directory)),
        )?;
        let wait = if mode == LockMode::Wait {
            "-w 50"
        } else {
            "-n"
        };
        let script = format!(
            "exec 9<{}; ! command -v flock || flock {wait} 9",
            self.quoted(directory)
        );
        match self.exchange(&script, SCRIPT_TIME)?.status {
            0 => Ok(Lock::held_elsewhere(directory)),
            _ => Err(WriteError::Locked(directory.to_owned())),
        }
    }

    /// Every file is staged beside its target and synced before the first is renamed. A link is
    /// written through.
    fn write(&self, changes: &Changes, directory: &Path) -> Result<(), WriteError> {
        let mut stage = String::new();
        let mut staged = String::new();
        let mut rename = String::new();
        for (index, entry) in changes.writes().enumerate() {
            let target = format!("\"$target{index}\"");
            let new = format!("\"$new{index}\"");
            let mode = if entry.mode == FileMode::Public {
                "644"
            } else {
                "600"
            };
            let keep_mode = if entry.mode == FileMode::Kept {
                // This also carries over an ACL and an SELinux label. With a label that cannot be
                // set, cp only warns.
                format!("cp --attributes-only --preserve=all {target} {new}; touch {new}")
            } else {
                ":".to_owned()
            };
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
            self.change(
                directory,
                &format!("trap '' HUP PIPE\n{stage}sync{staged}\n{rename}"),
            )
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<(), WriteError> {
        let script = format!(
            r#"to={}; mkdir -p "${{to%/*}}/"; mv -T {} "$to""#,
            self.quoted(to),
            self.quoted(from)
        );
        self.change(to, &script)
    }

    fn remove(&self, file: &Path) -> Result<(), WriteError> {
        self.change(file, &format!("rm -f {}", self.quoted(file)))
    }

    fn remove_tree(&self, directory: &Path) -> Result<(), WriteError> {
        self.change_within(
            directory,
            &format!("rm -rf {}", self.quoted(directory)),
            LONG_SCRIPT_TIME,
        )
    }

    fn create_private_dir(&self, directory: &Path) -> Result<(), WriteError> {
        self.change(
            directory,
            &format!("mkdir -p -m 700 {}", self.quoted(directory)),
        )
    }

    fn set_owner(&self, directory: &Path, user: Option<&str>) -> Result<(), WriteError> {
        let owner = match user {
            Some(user) => format!("-- {}", shell(user)),
            None => format!("--reference={}", self.quoted(&directory.with_file_name(""))),
        };
        self.change(
            directory,
            &format!("chown -R {owner} {}", self.quoted(directory)),
        )
    }

    fn upload(&self, local: &Path, to: &Path) -> Result<(), WriteError> {
        let unreadable = |error| WriteError::io(local, error);
        let source = File::open(local).map_err(unreadable)?;
        let length = source.metadata().map_err(unreadable)?.len();
        let used = length_without_padding(&source, length).map_err(unreadable)?;
        let script = format!(
            r#"f={}; umask 077; rm -f "$f"; cat >"$f"; [ "$(wc -c <"$f")" = {used} ]
truncate -s {length} "$f"; sync "$f" "${{f%/*}}""#,
            self.quoted(to)
        );
        self.pipe("write", &script, &mut source.take(used), &mut io::sink())
            .map_err(|error| write_failed(to, error))
    }

    fn download(&self, file: &Path, local: &Path) -> Result<(), WriteError> {
        let action = format!("copy {}", self.on_host(file).display());
        let mut target =
            files::create_private(local).map_err(|error| WriteError::io(local, error))?;
        let length = self.sh(&action, &format!("wc -c <{}", self.quoted(file)))?;
        self.pipe(
            &action,
            &format!("cat {}", self.quoted(file)),
            &mut io::empty(),
            &mut target,
        )?;
        let copied = target
            .metadata()
            .map_err(|error| WriteError::io(local, error))?
            .len();
        if copied.to_string() != length.trim() {
            return Err(self.unexpected("the copy has another size").into());
        }
        Ok(())
    }

    fn run(
        &self,
        Program {
            path,
            environment,
            timeout,
        }: &Program,
    ) -> Result<Option<ExitStatus>, HostError> {
        const TIMED_OUT: i32 = 124;
        let variables: String = environment
            .iter()
            .map(|(name, value)| format!("{name}={} ", shell(value.display())))
            .collect();
        let script = format!(
            "{variables}timeout {} {}",
            timeout.as_secs_f64(),
            shell(path.display())
        );
        let status = self.exchange(&script, *timeout + SCRIPT_TIME)?.status;
        Ok((status != TIMED_OUT).then(|| ExitStatus::from_raw(status << 8)))
    }

    fn run_script(
        &self,
        action: &str,
        script: &str,
        timeout: Duration,
    ) -> Result<String, HostError> {
        self.sh_within(action, script, timeout)
    }

    fn dialer(&self) -> Dialer {
        Dialer::through(vec![self.gateway()])
    }

    fn is_running(&self) -> bool {
        true
    }

    fn version_of(&self, program: &str) -> Result<Version, HostError> {
        version_in(
            program,
            &self.sh(
                &format!("run {program}"),
                &format!("{} --version 2>&1", shell(program)),
            )?,
        )
    }

    fn name(&self) -> Result<String, HostError> {
        self.sh("read the host name", "uname -n")
    }

    fn has_address(&self, address: IpAddr) -> Result<bool, HostError> {
        Ok(address.is_loopback() || self.network()?.addresses().any(|own| own == address))
    }

    fn default_route_addresses(&self) -> Result<Vec<IpAddr>, HostError> {
        Ok(self.network()?.default_route_addresses())
    }

    fn source_for(&self, destination: IpAddr) -> Result<Option<IpAddr>, HostError> {
        // ip(8) ends with status 2 where the kernel has no route.
        let route = self.sh(
            "run ip route",
            &format!("ip route get {destination} || [ $? = 2 ]"),
        )?;
        let source = route
            .split_whitespace()
            .skip_while(|word| *word != "src")
            .nth(1);
        Ok(source.and_then(|address| address.parse().ok()))
    }
}

/// Returns how much of a file comes before the zeros at its end. A new log is 64 MB of almost
/// nothing else.
fn length_without_padding(file: &File, length: u64) -> io::Result<u64> {
    const ZEROS: [u8; 1 << 14] = [0; 1 << 14];
    let mut block = ZEROS;
    let mut used = length;
    while let Some(start) = used.checked_sub(ZEROS.len() as u64) {
        file.read_exact_at(&mut block, start)?;
        if block != ZEROS {
            break;
        }
        used = start;
    }
    Ok(used)
}
