//! We say that etcd starts exactly when it does.

use lab::{Lab, Process, Run, free_port, tool, wait_until};

/// Each follows a sound command line. CLIENT and PEER stand for its two ports.
const FLAGS: [&str; 32] = [
    "",
    "-snapshot-count 0x10 --enable-pprof=T",
    "--snapshot-count=10k",
    "--enable-pprof true",
    "--enable-pprof=yes",
    "--heartbeat-interval=300",
    "--election-timeout=60000",
    "--grpc-keepalive-timeout=5",
    "--auto-compaction-retention=1d",
    "--auto-compaction-mode=daily",
    "--log-level=INFO",
    "--logger=capnslog",
    "--debug",
    "--socket-reuse-address",
    "--ca-file=ca.crt",
    "--snapshot=x",
    "--name=b",
    "--initial-cluster-state=exists",
    "--initial-cluster=a=http://127.0.0.1:PEER,",
    "--initial-cluster=a=http://localhost:PEER",
    "--initial-cluster=a=https://127.0.0.1:PEER",
    "--initial-cluster=a=http://127.0.0.1:PEER,b=http://127.0.0.1:PEER",
    "--initial-cluster=http://127.0.0.1:PEER",
    "--listen-client-urls=http://127.0.0.1:CLIENT/",
    "--listen-client-urls=http://127.0.0.1:CLIENT,",
    "--listen-client-urls=http://a.example.test:CLIENT",
    "--listen-client-urls=http://127.0.0.1:CLIENT,http://localhost:CLIENT",
    "--listen-metrics-urls=http://127.0.0.1:PEER",
    "--listen-peer-urls=https://127.0.0.1:PEER",
    "--cert-file=/absent --key-file=/absent",
    "--peer-trusted-ca-file=/absent",
    "stray",
];

const KEYS: [&str; 11] = [
    "",
    "Heartbeat-Interval: 900",
    "heartbeat-interval: '100'",
    "enable-pprof: 'true'",
    "enable-pprof: no",
    "auto-compaction-retention: 1",
    "grpc-keepalive-timeout: 5s",
    "quota-backend-bytes: 8e9",
    "log-outputs: stderr",
    "listen-metrics-urls: [http://127.0.0.1:PEER]",
    "wal-dir:\nsome-key: 1",
];

const SOUND: &str = "name=a data-dir=data listen-client-urls=http://127.0.0.1:CLIENT advertise-client-urls=http://127.0.0.1:CLIENT \
    listen-peer-urls=http://127.0.0.1:PEER initial-advertise-peer-urls=http://127.0.0.1:PEER initial-cluster=a=http://127.0.0.1:PEER";

/// `file` is a script in which `etcd` is the real one, or else its config file.
fn disagreement(release: &str, text: &str, start: &str) -> Option<String> {
    let lab = Lab::new();
    let etcd = tool(&format!("etcd-{release}"), "etcd");
    lab.write(
        "file",
        text.replace("CLIENT", &free_port().to_string())
            .replace("PEER", &free_port().to_string()),
    );
    let ours = lab.json(&format!(
        "members check file --offline --etcd-version {release}"
    ));
    let mut command = lab.command("bash", "-c");
    command
        .arg(format!("PATH=$0:$PATH; {start}"))
        .arg(etcd.parent().unwrap());
    let mut process = Process::spawn(&mut command, lab.path("log"));
    wait_until("etcd serves or ends", || {
        process.has_exited() || process.log().contains("ready to serve client requests")
    });
    (process.has_exited() == (ours.status == Some(0))).then(|| format!("{release}: {text}\n{ours}"))
}

#[test]
fn on_flags() {
    let sound = SOUND
        .split(' ')
        .map(|flag| format!("--{flag} "))
        .collect::<String>();
    let tries = ["3.4", "3.5"]
        .into_iter()
        .flat_map(|release| FLAGS.map(|flags| (release, flags)));
    let found: String = tries
        .filter_map(|(release, flags)| {
            disagreement(release, &format!("exec etcd {sound} {flags}"), ". ./file")
        })
        .collect();
    assert_eq!(found, "");
}

#[test]
fn on_the_config_file() {
    let sound = SOUND
        .split(' ')
        .map(|flag| flag.replacen('=', ": ", 1) + "\n")
        .collect::<String>();
    let tries = ["3.4", "3.5"]
        .into_iter()
        .flat_map(|release| KEYS.map(|keys| (release, keys)));
    let found: String = tries
        .filter_map(|(release, keys)| {
            disagreement(
                release,
                &(sound.clone() + keys),
                "exec etcd --config-file file",
            )
        })
        .collect();
    assert_eq!(found, "");
}

#[test]
fn on_a_flag_next_to_its_variable() {
    let sound = SOUND
        .split(' ')
        .map(|flag| format!("--{flag} "))
        .collect::<String>();
    for variable in [
        "export ETCD_NAME=a",
        "export ETCD_NAME=",
        "ETCD_NAME=a",
        "export ETCD_MAX_WALS= ETCD_VENDOR=x",
    ] {
        assert_eq!(
            disagreement("3.5", &format!("{variable}\nexec etcd {sound}"), ". ./file"),
            None
        );
    }
}

#[test]
fn every_flag_in_etcds_help_is_known() {
    for release in ["3.4", "3.5"] {
        let lab = Lab::new();
        let help =
            Run::of(&mut lab.command(tool(&format!("etcd-{release}"), "etcd"), "--help")).stdout;
        let flags: Vec<_> = help
            .lines()
            .filter_map(|line| line.strip_prefix("  --")?.split(' ').next())
            .collect();
        assert!(flags.len() > 60, "{help}");
        lab.write(
            "file",
            format!(
                "etcd {}",
                flags
                    .iter()
                    .map(|flag| format!("--{flag}=1 "))
                    .collect::<String>()
            ),
        );
        let run = lab.json(&format!(
            "members check file --config-only --etcd-version {release}"
        ));
        assert!(
            !run.has("member-setting-unknown") && !run.has("member-setting-removed"),
            "{run}"
        );
    }
}
