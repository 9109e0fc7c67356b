//! etcd's own programs, run on copies of the data: `etcdutl` builds a data directory, and `etcd`
//! replays a log.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use host::{Host, HostError, Tether};
use text::{Version, shell};

/// This is the first version that can raise the revision.
const LEAST_ETCDUTL: Version = Version::new(3, 5, 10);
const READY: &str = "ready to serve client requests";
/// With these flags etcd runs alone on the working directory, and listens only on sockets in it.
const ALONE: &str = "--data-dir=. --force-new-cluster --quota-backend-bytes=-1 \
             --listen-client-urls=unix://client:0 --advertise-client-urls=unix://client:0 \
             --listen-peer-urls=unix://peer:0";
/// No `ETCD_` variable of the user's may reach a program.
const CLEAN_ENVIRONMENT: &str = r#"env -i "PATH=$PATH""#;
/// A script gets this much more time than the program that it runs.
const SCRIPT_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ToolKind {
    Etcd,
    Etcdutl,
}

impl fmt::Display for ToolKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Etcd => "etcd",
            Self::Etcdutl => "etcdutl",
        })
    }
}

impl ToolKind {
    /// Returns the first version of the program that writes data which members of this version
    /// read.
    pub fn least_for(self, members: Version) -> Version {
        let first = Version::new(members.major, members.minor, 0);
        // 3.4 has no etcdutl, and takes what that of 3.5 builds.
        if self == Self::Etcdutl {
            first.max(LEAST_ETCDUTL)
        } else {
            first
        }
    }
}

/// A tool is one of the two programs, at a path on some host.
#[derive(Clone, Debug)]
pub struct Tool {
    kind: ToolKind,
    path: String,
    pub version: Version,
}

/// A seed member is the one member of a new cluster.
pub struct SeedMember {
    pub name: String,
    pub peer_urls: Vec<String>,
    pub token: String,
}

impl Tool {
    /// `program` is a path, or a name on the host's PATH. Returns None if that is no program that
    /// tells its version.
    pub fn find(host: &dyn Host, kind: ToolKind, program: &str) -> Result<Option<Self>, HostError> {
        let argument = if kind == ToolKind::Etcd {
            "--version"
        } else {
            "version"
        };
        let script = format!("{} {argument} 2>/dev/null || :", shell(program));
        let said = host.run_script(&format!("run {program}"), &script, SCRIPT_TIME)?;
        let version = said.split_whitespace().find_map(|word| word.parse().ok());
        Ok(version.map(|version| Self {
            kind,
            path: program.to_owned(),
            version,
        }))
    }

    /// Also returns None for a script. One that stands for etcd on a member's host usually starts a
    /// container on the member's real data.
    pub fn find_binary(
        host: &dyn Host,
        kind: ToolKind,
        program: &str,
    ) -> Result<Option<Self>, HostError> {
        let script = format!(
            r#"if path=$(command -v {}); then head -c 4 "$path" 2>/dev/null | tr -cd ELF; fi"#,
            shell(program)
        );
        if host.run_script(&format!("look for {program}"), &script, SCRIPT_TIME)? != "ELF" {
            return Ok(None);
        }
        Self::find(host, kind, program)
    }

    pub fn fits(&self, members: Version) -> bool {
        let least = self.kind.least_for(members);
        self.version >= least && self.version.minor == least.minor
    }

    /// Makes `data/member`, whose revision is higher by `bump` and has no history.
    pub fn restore(
        &self,
        host: &dyn Host,
        snapshot: &Path,
        seed: &SeedMember,
        bump: i64,
        data: &Path,
        timeout: Duration,
    ) -> Result<(), HostError> {
        let SeedMember {
            name,
            peer_urls,
            token,
        } = seed;
        let cluster: Vec<_> = peer_urls
            .iter()
            .map(|url| format!("{name}={url}"))
            .collect();
        let arguments = [
            format!("--data-dir={}", data.display()),
            format!("--name={name}"),
            format!("--initial-cluster={}", cluster.join(",")),
            format!("--initial-advertise-peer-urls={}", peer_urls.join(",")),
            format!("--initial-cluster-token={token}"),
            format!("--bump-revision={bump}"),
            // A checksum is verified wherever there is one. This only lets a file without one pass,
            // which the operator has allowed.
            format!("--skip-hash-check={}", !has_checksum(host, snapshot)?),
        ];
        let script = format!(
            "log={}\n{CLEAN_ENVIRONMENT} {} snapshot restore --mark-compacted {} -- {} \
             >\"$log\" 2>&1 || {{ {QUOTE_THE_LOG}; }}",
            shell(data.with_extension("log").display()),
            shell(&self.path),
            arguments.map(shell).join(" "),
            shell(snapshot.display()),
        );
        host.run_script("run etcdutl", &script, timeout + SCRIPT_TIME)
            .map(drop)
    }

    /// Applies the whole log of `data/member` to its database. It listens only on sockets in that
    /// directory, and ends by itself even if we are killed.
    pub fn replay(&self, host: &dyn Host, data: &Path, timeout: Duration) -> Result<(), HostError> {
        let script = format!(
            r#"cd {}; log=etcd.log; : >$log
{CLEAN_ENVIRONMENT} timeout {} {} {ALONE} >>$log 2>&1 &
while kill -0 $! 2>/dev/null && ! grep -q '{READY}' $log; do sleep 0.05; done
kill $! 2>/dev/null || :; wait $! 2>/dev/null || :
grep -q '{READY}' $log || {{ {QUOTE_THE_LOG}; }}"#,
            shell(data.display()),
            timeout.as_secs().max(1),
            shell(&self.path),
        );
        host.run_script("run etcd", &script, timeout + SCRIPT_TIME)
            .map(drop)
    }

    /// Serves `data/member` until the tether is dropped. Also returns the socket for clients.
    pub fn serve(&self, data: &Path) -> std::io::Result<(Tether, PathBuf)> {
        let start = format!(
            "cd {} || exit\n{CLEAN_ENVIRONMENT} {} {ALONE} >etcd.log 2>&1 &",
            shell(data.display()),
            shell(&self.path)
        );
        Ok((
            Tether::new(&start, "kill -9 $!; wait")?,
            data.join("client:0"),
        ))
    }
}

/// Ends a script with the telling line of `$log`. Go's panic ends in a stack, which says less than
/// its first line.
const QUOTE_THE_LOG: &str =
    r#"{ grep -m 1 '^panic: ' "$log" || grep . "$log" | tail -n 1; } | cut -c 1-400; exit 1"#;

fn has_checksum(host: &dyn Host, snapshot: &Path) -> Result<bool, HostError> {
    let files = host.list(&snapshot.with_file_name(""))?.unwrap_or_default();
    Ok(files
        .iter()
        .any(|file| snapshot.ends_with(&file.name) && crate::file::ends_in_checksum(file.length)))
}
