//! Rules for what a node's own API server says of itself.

use etcd_client::Fault;
use host::HostError;
use jiff::Timestamp;
use kubeadm_config::certs::KUBELET;
use kubeadm_config::pod::ApiServerPod;
use net::Endpoint;
use observe::api_server::{Answers, RunningApiServer, State};
use observe::identity::NodeIdentity;
use observe::pod_log::FatalLine;
use pki::Certificate;
use report::codes::{cert, control_plane, encryption, pod};
use report::{Code, Command, Finding, Findings, Fix, Severity};

use super::certificates::{EXPIRY_NOTICE, expiry};

pub const CHECK: &str = "the running API server";

/// Each has words of the API server's last line, their code, and a fix. The first match counts.
#[rustfmt::skip]
static CAUSES: [(&str, &Code, &str); 11] = [
    ("unknown flag", &pod::FLAG, "remove that flag from the manifest, and from apiServer.extraArgs"),
    ("invalid argument", &pod::FLAG, "correct that flag in the manifest, and in apiServer.extraArgs"),
    ("no such file or directory", &pod::FILE_MISSING,
        "put the file there, and make sure that a volume of the manifest mounts it"),
    ("permission denied", &cert::FILE_UNREADABLE,
        "let the Pod's user read the file, and check its SELinux label"),
    ("encryption provider", &encryption::CONFIG, "correct the provider config"),
    ("private key does not match", &cert::KEY_MISMATCH, "copy the certificate and its own key together"),
    ("address already in use", &control_plane::DOWN,
        "stop the other program on that port, which ss -tlnp names"),
    ("context deadline exceeded", &control_plane::DOWN,
        "it timed out waiting for etcd: fix etcd first, and the kubelet starts it again"),
    ("audit", &pod::FLAG, "correct the audit policy or the audit flag that the line names"),
    ("feature gate", &pod::FLAG, "remove that gate from --feature-gates"),
    ("--", &pod::FLAG, "correct the flag that the line names, in the manifest and in apiServer.extraArgs"),
];

pub fn restart(component: &str) -> Command {
    Command::Shell(if component == KUBELET {
        "systemctl restart kubelet".to_owned()
    } else {
        format!("crictl stop $(crictl ps -q --name '^{component}$')")
    })
}

pub struct ApiServerRules<'a> {
    pub pod: &'a ApiServerPod,
    pub files: &'a NodeIdentity,
    /// This was read after the API server had told its own.
    pub etcd_revision: Option<i64>,
    pub now: Timestamp,
}

impl ApiServerRules<'_> {
    pub fn check(&self, RunningApiServer { url, state }: &RunningApiServer) -> Findings {
        match state {
            State::Down {
                fault: Fault::NoWay(reason),
                ..
            } => Findings::skipped(CHECK, reason),
            State::Down {
                served: Some(leaf),
                fault: Fault::ServerUntrusted,
                ..
            } => self.other_server(url, leaf),
            State::Down {
                fault, last_words, ..
            } => self.down(url, fault, last_words).into(),
            State::Answers(answers) => Findings::from_iter([
                self.readiness(url, answers),
                self.certificates(answers).into(),
                self.token_keys(answers),
                self.revision(answers),
            ]),
        }
    }

    fn other_server(&self, url: &Endpoint, leaf: &Certificate) -> Findings {
        let Some(flag) = self.pod.flag("tls-cert-file") else {
            return Findings::skipped(CHECK, "without --tls-cert-file it cannot be verified");
        };
        let message = format!(
            "{url} serves a certificate for {}, which is not the one of --tls-cert-file",
            leaf.subject
        );
        let fix = Fix::by(
            "if another program has that port, stop it. Otherwise restart the API server",
            restart("kube-apiserver"),
        );
        control_plane::DOWN
            .finding(message, fix)
            .at(&flag.location)
            .into()
    }

    fn down(
        &self,
        url: &Endpoint,
        fault: &Fault,
        last_words: &Result<Option<FatalLine>, HostError>,
    ) -> Finding {
        const READ_THE_LOGS: &str = "make sure that the kubelet and the container runtime run, and read journalctl -u kubelet";
        let down = format!("the API server does not answer at {url} ({fault})");
        let line = match last_words {
            Ok(Some(line)) => line,
            Ok(None) => {
                return control_plane::DOWN
                    .finding(
                        format!("{down}, and no log has a fatal line"),
                        READ_THE_LOGS,
                    )
                    .at(&self.pod.location);
            }
            Err(error) => {
                return control_plane::DOWN
                    .finding(
                        format!("{down}, and its log was not read: {error}"),
                        READ_THE_LOGS,
                    )
                    .at(&self.pod.location);
            }
        };
        let finding = if line.is_kubelets {
            control_plane::DOWN.finding(
                format!("{down}, and the kubelet exited with: {}", line.text),
                "fix what that line names, and restart the kubelet",
            )
        } else {
            let known = CAUSES.iter().find(|(words, ..)| line.text.contains(words));
            let (code, fix) = known.map_or(
                (&control_plane::DOWN, "fix what that line names"),
                |(_, code, fix)| (*code, *fix),
            );
            code.finding(format!("{down}, and ended with: {}", line.text), fix)
                .with_severity(Severity::Error)
        };
        finding.at(&line.location)
    }

    fn readiness(&self, url: &Endpoint, answers: &Answers) -> Findings {
        let unready = |what: String| {
            let fix = "fix any other error first; if it has only just started, run this again";
            control_plane::UNREADY
                .finding(format!("the API server at {url} is not ready: {what}"), fix)
                .at(&self.pod.location)
        };
        let mut found = match &answers.failed_checks {
            Ok(failed) if failed.is_empty() => {
                Findings::passed(format!("the API server at {url} is ready"))
            }
            Ok(failed) => unready(format!("it fails {}", text::list(failed))).into(),
            // Only an API server without anonymous callers refuses this page.
            Err(status)
                if self.pod.flag("anonymous-auth").is_some()
                    || self.pod.flag("authentication-config").is_some() =>
            {
                Findings::skipped(
                    "whether the API server is ready",
                    format!("it answers {status}"),
                )
            }
            Err(status) if matches!(status.as_u16(), 401 | 403) => {
                let message = format!(
                    "the API server at {url} answers {status} even at /readyz, which the kubelet probes"
                );
                let fix = "make sure that --authorization-mode has Node and RBAC, and that the file of --client-ca-file has the cluster's CA";
                control_plane::CLIENT_REFUSED
                    .finding(message, fix)
                    .at(&self.pod.location)
                    .into()
            }
            Err(status) => unready(format!("it answers {status}")).into(),
        };
        if let Some((advertised, fault)) = answers
            .advertised_fault
            .as_ref()
            .filter(|(_, fault)| fault.is_unconnected() && !matches!(fault, Fault::NoWay(_)))
        {
            let message = format!(
                "the API server does not answer at its advertise address, {advertised} ({fault}), where the kubelet probes it"
            );
            let fix = "give the node that address again, or open the port; for a new address, change it in the manifest and renew the apiserver certificate";
            let place = self
                .pod
                .flag("advertise-address")
                .map_or(&self.pod.location, |flag| &flag.location);
            found.add(control_plane::DOWN.finding(message, fix).at(place));
        }
        found
    }

    fn stale(&self, message: String) -> Finding {
        control_plane::STALE
            .finding(message, Fix::by("restart it", restart("kube-apiserver")))
            .at(&self.pod.location)
    }

    /// The certificate's file is checked elsewhere, and the API server follows it within a minute.
    fn certificates(&self, answers: &Answers) -> Option<Finding> {
        let loopback = answers.loopback_certificate.as_ref()?;
        let (code, predicate) = expiry(loopback, EXPIRY_NOTICE, self.now)?;
        let message =
            format!("the certificate that the API server made for itself at its start {predicate}");
        Some(self.stale(message).with_severity(code.severity))
    }

    fn token_keys(&self, answers: &Answers) -> Findings {
        match (&answers.token_key_ids, self.files.signing_key_id()) {
            (Err(reason), _) => Findings::skipped("the API server's token keys", reason),
            (Ok(served), Some(own))
                if !served.contains(&own)
                    && self
                        .files
                        .verifying_key_ids()
                        .is_some_and(|ids| ids.contains(&own)) =>
            {
                self.stale(format!(
                    "the API server runs with other token keys than {} has now",
                    self.files.signing_key.path.display()
                ))
                .into()
            }
            _ => Findings::default(),
        }
    }

    fn revision(&self, answers: &Answers) -> Findings {
        const CHECK: &str = "the API server's revision against etcd's";
        match (&answers.revision, self.etcd_revision) {
            (Err(reason), _) => Findings::skipped(CHECK, reason),
            (_, None) => Findings::skipped(CHECK, "etcd was not read"),
            (Ok(cached), Some(stored)) if *cached > stored => self.stale(format!(
                "the API server's cache is at revision {cached}, and etcd only at {stored}: etcd was restored or replaced while it ran, so its lists are stale"
            )).into(),
            _ => Findings::default(),
        }
    }
}
