//! Servers that end with their test.

use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::thread::{panicking, sleep};
use std::time::{Duration, Instant};

/// Returns a real program, such as `tool("cfssl", "cfssljson")`. A missing one fails the test.
pub fn tool(name: &str, program: &str) -> PathBuf {
    let tools = std::env::var_os("KUBEADM_ETCD_TOOLS")
        .map_or_else(|| super::project_file(".tools"), PathBuf::from);
    let path = tools.join(name).join(program);
    assert!(
        path.exists(),
        "{} is missing: run scripts/fetch-tools {name}",
        path.display()
    );
    path
}

/// Returns the release of etcd that a test runs unless it is about a certain one. It is 3.5, or
/// what `KUBEADM_ETCD_RELEASE` says.
pub fn etcd_release() -> &'static str {
    static RELEASE: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        std::env::var("KUBEADM_ETCD_RELEASE").unwrap_or_else(|_| "3.5".to_owned())
    });
    &RELEASE
}

/// Returns etcd, etcdctl or etcdutl of [`etcd_release`].
pub fn etcd_tool(program: &str) -> PathBuf {
    tool(&format!("etcd-{}", etcd_release()), program)
}

/// Returns a `PATH` that has the product, etcd of this release, and etcdutl. That is 3.5's for
/// 3.4, which came without one.
pub fn path_with_etcd(release: &str) -> std::ffi::OsString {
    let programs = [
        crate::program().into(),
        tool(&format!("etcd-{release}"), "etcd"),
        tool(&format!("etcd-{}", release.max("3.5")), "etcdutl"),
    ];
    let directories = programs.map(|program: PathBuf| program.with_file_name(""));
    std::env::join_paths(
        directories
            .into_iter()
            .chain(std::env::split_paths(&std::env::var_os("PATH").unwrap())),
    )
    .unwrap()
}

/// Returns a loopback port below the range that the kernel hands to callers, and that no other test
/// will take.
pub fn free_port() -> u16 {
    // The UDP port of the same number is the reservation, which other test processes see too.
    static RESERVED: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    let mut reserved = RESERVED.lock().unwrap();
    let after = reserved
        .last()
        .map_or(12_000, |socket| socket.local_addr().unwrap().port() + 1);
    let reserve = |port| {
        Some((
            port,
            UdpSocket::bind(("127.0.0.1", port)).ok()?,
            TcpListener::bind(("127.0.0.1", port)).ok()?,
        ))
    };
    let (port, socket, _) = (after..32_000).find_map(reserve).expect("no free port");
    reserved.push(socket);
    port
}

/// The limit only keeps a broken test from hanging; it measures nothing.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(
            start.elapsed() < Duration::from_secs(180),
            "gave up waiting until {what}"
        );
        sleep(Duration::from_millis(100));
    }
}

/// The process is killed when this is dropped. A failing test prints the end of its log.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Self {
        let file = File::options()
            .append(true)
            .create(true)
            .open(&log)
            .unwrap();
        let child = command
            .stdin(Stdio::null())
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        Self { child, log }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if panicking() {
            let log = self.log();
            let lines: Vec<_> = log
                .lines()
                .map(|line| line.chars().take(400).collect::<String>())
                .collect();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(4)..].join("\n")
            );
        }
    }
}
