//! The processes that run on a host, from its `/proc`.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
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

/// Returns a script that prints a line for each process of a program.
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
        // The kernel keeps only this much of a program's name.
        shell(program.get(..15).unwrap_or(program))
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
    let words = |field: &str| {
        let bytes = STANDARD.decode(field).ok()?;
        Some(
            String::from_utf8_lossy(&bytes)
                .split_terminator('\0')
                .map(str::to_owned)
                .collect(),
        )
    };
    let mut fields = line.split(',');
    Some(Process {
        id: fields.next()?.to_owned(),
        started: fields.next()?.parse().ok()?,
        arguments: words(fields.next()?)?,
        etcd_variables: words(fields.next()?),
    })
}
