//! Whether the real API server works: it gets ready, lists Secrets and ConfigMaps, and stores and
//! reads back an object.

use std::thread::sleep;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api_server::Environment;
use super::static_pod::{NO_SANDBOX, StaticPod};
use super::{ApiServer, Lab, free_port};

const RELEASE: &str = "1.34";
/// The second is for the try that must confirm a "no", which may be the doing of a busy machine.
const PATIENCE: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(75)];
/// This says how often each etcd server must have turned the API server away before the rest of its
/// 20 seconds are not waited for.
const REFUSALS: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    Works,
    /// It holds the words of kubeadm or the API server.
    Fails(String),
}

enum Failure {
    Certain(String),
    TimedOut(String),
}

/// Judges the Pod that real kubeadm writes for a config. The certificates must be in place.
pub fn config(lab: &Lab, config: &str, environment: &Environment) -> Verdict {
    match ApiServer::manifest_in(lab, RELEASE, config, environment) {
        Ok(text) => manifest(lab, &text),
        Err(refusal) => Verdict::Fails(format!("kubeadm: {}", error_in(&refusal))),
    }
}

pub fn manifest(lab: &Lab, manifest: &str) -> Verdict {
    let pod = StaticPod::parse(manifest);
    let outcome = match attempt(lab, &pod, PATIENCE[0]) {
        Err(Failure::TimedOut(_)) => attempt(lab, &pod, PATIENCE[1]),
        first => first,
    };
    match outcome {
        Ok(()) => Verdict::Works,
        Err(Failure::Certain(why)) => Verdict::Fails(why),
        Err(Failure::TimedOut(why)) => Verdict::Fails(format!("timed out twice: {why}")),
    }
}

fn attempt(lab: &Lab, pod: &StaticPod, patience: Duration) -> Result<(), Failure> {
    let mut server = ApiServer::of_pod(lab, RELEASE, pod, free_port()).map_err(Failure::Certain)?;
    let start = Instant::now();
    let etcd_servers = pod.values("etcd-servers").join(",");
    let mut last = "it does not serve".to_owned();
    while start.elapsed() < patience {
        sleep(Duration::from_millis(250));
        if server.process.has_exited() {
            let log = server.process.log();
            assert!(
                !log.contains(NO_SANDBOX) && !log.starts_with("unshare:"),
                "{log}"
            );
            let why = error_in(&log);
            let was_refused = log.lines().filter(|line| is_refusal(line)).count() >= REFUSALS;
            return Err(if is_about_time(&why) && !was_refused {
                Failure::TimedOut(why)
            } else {
                Failure::Certain(why)
            });
        }
        let log = server.process.log();
        if !log.contains("Serving securely on") {
            match refusal_by_all(&log, &etcd_servers) {
                Some(why) => return Err(Failure::Certain(why)),
                None => continue,
            }
        }
        match exercise(lab, &server) {
            Err(Failure::TimedOut(why)) => last = why,
            decided => return decided,
        }
    }
    Err(Failure::TimedOut(last))
}

/// Readiness is asked last, because the other answers tell at once why it will never come.
fn exercise(lab: &Lab, server: &ApiServer) -> Result<(), Failure> {
    let ask = |method, path: &str, body: Value| match server.request(lab, method, path, &body) {
        (200..300 | 409, _) => Ok(()),
        (status, answer) => {
            let message = answer["message"].as_str().unwrap_or("");
            let is_lasting = status == 500 && !message.is_empty() && !is_about_time(message);
            let why = format!("{method} {path}: {status} {message}");
            Err(if is_lasting {
                Failure::Certain(why)
            } else {
                Failure::TimedOut(why)
            })
        }
    };
    // With a limit, a list is read from etcd while the cache is not ready.
    ask("GET", "/api/v1/secrets?limit=500", Value::Null)?;
    ask("GET", "/api/v1/configmaps?limit=500", Value::Null)?;
    ask(
        "POST",
        "/api/v1/namespaces",
        json!({"metadata": {"name": "proof"}}),
    )?;
    ask("GET", "/readyz", Value::Null)?;
    ask(
        "POST",
        "/api/v1/namespaces/proof/secrets",
        json!({"metadata": {"name": "proof"}}),
    )?;
    ask("GET", "/api/v1/namespaces/proof/secrets/proof", Value::Null)
}

fn is_about_time(message: &str) -> bool {
    let words = [
        "timeout",
        "timed out",
        "deadline",
        "cancel",
        "leader",
        "within",
    ];
    words
        .iter()
        .any(|word| message.to_lowercase().contains(word))
}

fn is_refusal(line: &str) -> bool {
    line.contains("createTransport failed to connect")
        && !is_about_time(line)
        && !line.contains("closed network")
}

fn refusal_by_all(log: &str, servers: &str) -> Option<String> {
    let refusal = |url: &str| {
        let address = format!("Addr: \"{}\"", url.split('/').nth(2)?);
        let line = log
            .lines()
            .filter(|line| line.contains(&address) && is_refusal(line))
            .nth(REFUSALS - 1)?;
        Some(line.split_once("Err: ")?.1.to_owned())
    };
    servers
        .split(',')
        .map(refusal)
        .collect::<Option<Vec<_>>>()?
        .pop()
}

/// Returns the line with which a Go program gave up.
fn error_in(log: &str) -> String {
    let is_fatal = |line: &&str| {
        ["F", "error", "Error", "panic"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    log.lines()
        .find(is_fatal)
        .or(log.lines().next_back())
        .unwrap_or("")
        .chars()
        .take(400)
        .collect()
}
