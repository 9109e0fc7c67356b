//! The processes that run on a host, from its `/proc`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use procfs::ProcResult;
use text::shell;

use crate::HostError;

pub(crate) const LISTING_TIME: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// These are its PID and its start in clock ticks, which no other process shares.
    pub id: String,
    /// This is in seconds since 1970, by the host's clock.
    pub started: i64,
    pub arguments: Vec<String>,
    /// These are its `ETCD_` variables, each as `NAME=VALUE`. Only root and the process's own user
    /// can read them.
    pub etcd_variables: Option<Vec<String>>,
}

impl Process {
    /// The kernel gives the time of its boot in whole seconds, so a start may be dated this many
    /// seconds too early.
    pub const START_ROUNDING: i64 = 1;

    /// Takes seconds since 1970, by the host's clock.
    pub fn started_before(&self, moment: i64) -> bool {
        self.started + Self::START_ROUNDING < moment
    }
}

/// The kernel keeps only the start of a program's name.
fn kernel_name(program: &str) -> &str {
    program.get(..15).unwrap_or(program)
}

/// Lists the processes of a program on this machine. One that ends meanwhile is left out.
pub(crate) fn list_here(program: &str) -> ProcResult<Vec<Process>> {
    let (boot, ticks) = (procfs::boot_time_secs()?, procfs::ticks_per_second());
    let own_network = fs::read_link("/proc/self/ns/net")?;
    let describe = |process: procfs::process::Process| {
        let stat = process.stat().ok()?;
        if stat.comm != kernel_name(program) || stat.state == 'Z' {
            return None;
        }
        let directory = PathBuf::from(format!("/proc/{}", stat.pid));
        if fs::read_link(directory.join("ns/net")).is_ok_and(|network| network != own_network) {
            return None;
        }
        let variables = fs::read(directory.join("environ"))
            .ok()
            .map(|bytes| words(&bytes));
        Some(Process {
            id: format!("{}:{}", stat.pid, stat.starttime),
            started: (boot + stat.starttime / ticks).try_into().ok()?,
            arguments: words(&fs::read(directory.join("cmdline")).ok()?),
            etcd_variables: variables.map(|all| {
                all.into_iter()
                    .filter(|variable| variable.starts_with("ETCD_"))
                    .collect()
            }),
        })
    };
    Ok(procfs::process::all_processes()?
        .flatten()
        .filter_map(describe)
        .collect())
}

fn words(bytes: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(bytes)
        .split_terminator('\0')
        .map(str::to_owned)
        .collect()
}

/// Returns a script that prints a line for each process of a program, for a host behind ssh.
pub(crate) fn listing_script(program: &str) -> String {
    format!(
        r#"while read -r key value; do [ "$key" != btime ] || boot=$value; done </proc/stat
own_network=$(readlink /proc/self/ns/net)
for name in $(grep -slxF -e {} /proc/[0-9]*/comm || :); do
  p=${{name%/comm}}
  {{ read -r stat <"$p/stat"; }} 2>/dev/null || continue
  network=$(readlink "$p/ns/net" 2>/dev/null) || network=$own_network
  [ "$network" = "$own_network" ] || continue
  set -- ${{stat##*) }}
  [ "$1" != Z ] || continue
  arguments=$(base64 -w0 "$p/cmdline" 2>/dev/null) || continue
  variables=-
  if cat "$p/environ" >/dev/null 2>&1; then variables=$(grep -z ^ETCD_ "$p/environ" 2>/dev/null | base64 -w0); fi
  echo "${{p#/proc/}}:${{20}},$((boot + ${{20}} / 100)),$arguments,$variables"
done"#,
        shell(kernel_name(program))
    )
}

pub(crate) fn parse_listing(output: &str) -> Result<Vec<Process>, HostError> {
    let unexpected = || HostError::failed("list the processes", "the list has an unknown form");
    output
        .lines()
        .map(|line| parse_line(line).ok_or_else(unexpected))
        .collect()
}

fn parse_line(line: &str) -> Option<Process> {
    let words = |field: &str| Some(words(&STANDARD.decode(field).ok()?));
    let mut fields = line.split(',');
    Some(Process {
        id: fields.next()?.to_owned(),
        started: fields.next()?.parse().ok()?,
        arguments: words(fields.next()?)?,
        etcd_variables: words(fields.next()?),
    })
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::process::{Command, Stdio};

    use super::*;
    use crate::{Host, Local};

    #[test]
    fn this_machine_and_a_host_behind_ssh_list_a_process_alike() {
        let directory = tempfile::tempdir().unwrap();
        let name = format!("{}-has-a-long-name", std::process::id());
        let program = directory.path().join(&name);
        std::os::unix::fs::symlink("/bin/sh", &program).unwrap();
        let arguments = ["-c", "echo; read -r line", "two words", "", "a,b"];
        let mut child = Command::new(&program)
            .args(arguments)
            .env_clear()
            .envs([("ETCD_NAME", "a b"), ("OTHER", "ETCD_NOT=1")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();

        let here = list_here(&name).unwrap();
        let printed = Local::default().run_script("list", &listing_script(&name), LISTING_TIME);
        child.wait().unwrap();
        assert_eq!(parse_listing(&printed.unwrap()).unwrap(), here);
        let [process] = here.as_slice() else {
            panic!("{here:?}")
        };
        assert_eq!(process.arguments[1..], arguments);
        assert_eq!(
            process.etcd_variables,
            Some(vec!["ETCD_NAME=a b".to_owned()])
        );
        assert_eq!(list_here(&name).unwrap(), []);
    }
}
