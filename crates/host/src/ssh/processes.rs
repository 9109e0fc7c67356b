//! The processes that run on a host, from its `/proc`.

use std::path::PathBuf;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use text::shell;

use super::Ssh;
use crate::HostError;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    /// These are its PID and its start in clock ticks, which no other process shares.
    pub id: String,
    /// This is in seconds since 1970, by the host's clock.
    pub started: i64,
    pub arguments: Vec<String>,
}

impl Ssh {
    /// Returns the running processes of a program that use the host's own network. A Pod with a
    /// network of its own may run the same program for another cluster.
    pub fn processes(&self, program: &str) -> Result<Vec<Process>, HostError> {
        let script = format!(
            r#"while read -r key value; do [ "$key" != btime ] || boot=$value; done </proc/stat
own_network=$(readlink /proc/self/ns/net)
for p in /proc/[0-9]*; do
  {{ read -r name <"$p/comm" && [ "$name" = {} ] && read -r stat <"$p/stat"; }} 2>/dev/null || continue
  network=$(readlink "$p/ns/net" 2>/dev/null) || network=$own_network
[ "$network" = "$own_network" ] || continue
set -- ${{stat##*) }}
  [ "$1" = Z ] || echo "${{p#/proc/}}:${{20}} $((boot + ${{20}} / 100)) $(base64 -w0 "$p/cmdline" 2>/dev/null)"
done"#,
            shell(program)
        );
        let parse = |line: &str| {
            let mut fields = line.split(' ');
            let id = fields.next()?.to_owned();
            let started = fields.next()?.parse().ok()?;
            let words = STANDARD.decode(fields.next()?).ok()?;
            let arguments = String::from_utf8_lossy(&words)
                .split_terminator('\0')
                .map(str::to_owned)
                .collect();
            Some(Process {
                id,
                started,
                arguments,
            })
        };
        let output = self.sh("list the processes", &script)?;
        output
            .lines()
            .map(|line| parse(line).ok_or_else(|| self.unexpected(line)))
            .collect()
    }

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
}
