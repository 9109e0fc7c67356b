//! etcd's own programs, run on this machine and on copies: `etcdutl` builds a data directory, and
//! `etcd` replays a log.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use report::Finding;
use report::codes::snapshot;
use text::Version;

/// This is the first version that can raise the revision.
const LEAST_ETCDUTL: Version = Version::new(3, 5, 10);
const READY: &str = "ready to serve client requests";
/// etcd ends in order when its standard input closes, which a kill of this process does too.
const TIED_TO_INPUT: &str = r#"exec 3<&0; (read -r _ <&3; kill $$) 2>/dev/null & exec "$@""#;

/// This is a program on PATH.
#[derive(Clone, Copy, Debug)]
pub struct Tool {
    name: &'static str,
    version: Version,
}

/// This is the one member of a new cluster.
pub struct SeedMember<'a> {
    pub name: &'a str,
    pub peer_urls: Vec<String>,
    pub token: &'a str,
}

impl Tool {
    pub fn etcdutl() -> Result<Self, Finding> {
        let tool = Self::find("etcdutl", "version")?;
        if tool.version < LEAST_ETCDUTL {
            Err(tool.unfit(&format!("{LEAST_ETCDUTL} or later")))
        } else {
            Ok(tool)
        }
    }

    pub fn etcd() -> Result<Self, Finding> {
        Self::find("etcd", "--version")
    }

    fn find(name: &'static str, argument: &str) -> Result<Self, Finding> {
        let said = command(name)
            .arg(argument)
            .output()
            .map(|output| String::from_utf8_lossy(&output.stdout).into_owned());
        let version = said
            .iter()
            .flat_map(|text| text.split_whitespace())
            .find_map(|word| word.parse().ok());
        version
            .map(|version| Self { name, version })
            .ok_or_else(|| {
                let fix = "put it there, from the release of etcd that the members run; the hosts \
                           need nothing new";
                snapshot::PROGRAM.finding(
                    format!("this needs {name}, which is not on this machine's PATH"),
                    fix,
                )
            })
    }

    /// Tells whether it writes data that members of this release read.
    pub fn fits(self, members: Version) -> Result<(), Finding> {
        // 3.4 has no etcdutl, and takes what that of 3.5 builds.
        let minor = if self.name == "etcdutl" {
            members.minor.max(LEAST_ETCDUTL.minor)
        } else {
            members.minor
        };
        if self.version.minor == minor {
            Ok(())
        } else {
            Err(self.unfit(&format!("3.{minor}")))
        }
    }

    fn unfit(self, wanted: &str) -> Finding {
        let Self { name, version } = self;
        let message =
            format!("this machine's {name} is {version}, and this cluster needs {wanted}");
        snapshot::PROGRAM.finding(message, format!("put {name} {wanted} first on PATH"))
    }

    /// Makes `data/member`, whose revision is higher by `bump` and has no history.
    pub fn restore(
        self,
        snapshot: &Path,
        is_verified: bool,
        seed: &SeedMember,
        bump: i64,
        data: &Path,
    ) -> Result<(), Finding> {
        let SeedMember {
            name,
            peer_urls,
            token,
        } = seed;
        let cluster: Vec<_> = peer_urls
            .iter()
            .map(|url| format!("{name}={url}"))
            .collect();
        let mut restore = command(self.name);
        restore
            .args(["snapshot", "restore", "--mark-compacted", "--data-dir"])
            .arg(data)
            .args([
                format!("--name={name}"),
                format!("--initial-cluster={}", cluster.join(",")),
                format!("--initial-advertise-peer-urls={}", peer_urls.join(",")),
                format!("--initial-cluster-token={token}"),
                format!("--bump-revision={bump}"),
                format!("--skip-hash-check={}", !is_verified),
            ]);
        match restore.arg("--").arg(snapshot).output() {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => {
                Err(self.failure(&fatal_log_line(&String::from_utf8_lossy(&output.stderr))))
            }
            Err(error) => Err(self.failure(&error.to_string())),
        }
    }

    /// Applies the whole log of `data/member` to its database. It listens only on sockets in that
    /// directory.
    pub fn replay(self, data: &Path, timeout: Duration) -> Result<(), Finding> {
        let log = data.join("etcd.log");
        let run = || -> io::Result<bool> {
            let mut etcd = command("sh");
            etcd.args([
                "-c",
                TIED_TO_INPUT,
                "sh",
                self.name,
                "--data-dir=.",
                "--force-new-cluster",
            ])
            .args([
                "--listen-client-urls=unix://client:0",
                "--advertise-client-urls=unix://client:0",
                "--listen-peer-urls=unix://peer:0",
                "--quota-backend-bytes=-1",
            ]);
            etcd.current_dir(data)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(File::create(&log)?);
            let mut child = etcd.spawn()?;
            let deadline = Instant::now() + timeout;
            let mut is_ready = false;
            while !is_ready && child.try_wait()?.is_none() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(50));
                is_ready = fs::read_to_string(&log)?.contains(READY);
            }
            // Waiting closes its input.
            child.wait().map(|_| is_ready)
        };
        match run() {
            Ok(true) => Ok(()),
            Ok(false) => Err(self.failure(
                &fs::read_to_string(&log)
                    .map_or_else(|error| error.to_string(), |text| fatal_log_line(&text)),
            )),
            Err(error) => Err(self.failure(&error.to_string())),
        }
    }

    fn failure(self, why: &str) -> Finding {
        let fix = "see that the cluster directory's disk has room for two copies of the data, or \
                   restore an older snapshot";
        snapshot::PROGRAM.finding(
            format!("{} failed on a copy of the data: {why}", self.name),
            fix,
        )
    }
}

/// No `ETCD_` variable of the user's may reach it.
fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .stdin(Stdio::null());
    command
}

/// Go's panic ends in a stack, which says less than its first line.
fn fatal_log_line(log: &str) -> String {
    let line = log
        .lines()
        .find(|line| line.starts_with("panic: "))
        .or_else(|| log.lines().rfind(|line| !line.is_empty()));
    line.unwrap_or("it said nothing")
        .chars()
        .take(400)
        .collect()
}
