//! Rules for the programs and the people that call a node's API server.

use etcd_client::Fault;
use kubeadm_config::certs::Leaf;
use kubeadm_config::pod::ApiServerPod;
use observe::api_clients::{ApiClient, Reception, ServerFault};
use observe::components::ComponentState;
use observe::node_certificates::NodeCertificate;
use report::codes::{cert, control_plane};
use report::{Command, Finding, Findings, Fix, Severity};

const ADMINS: &str = "kubeadm:cluster-admins";

pub fn check(clients: &[ApiClient]) -> Findings {
    let mut found: Findings = clients.iter().map(reception).collect();
    let accepted: Vec<_> = clients
        .iter()
        .filter(|client| matches!(client.reception, Reception::Accepted))
        .map(|client| client.held.leaf.name())
        .collect();
    if !accepted.is_empty() {
        found.add(Findings::passed(format!(
            "the API server accepts {}",
            text::list(accepted)
        )));
    }

    // Kubeconfigs that call the same server share one finding.
    let faults: Vec<_> = clients
        .iter()
        .filter_map(|client| Some((client.held.leaf, client.server_fault.as_ref()?)))
        .collect();
    for (index, (_, fault)) in faults.iter().enumerate() {
        let is_same = |(_, other): &&(Leaf, &ServerFault)| other.url.value == fault.url.value;
        if !faults.iter().take(index).any(|earlier| is_same(&earlier)) {
            let callers: Vec<_> = faults
                .iter()
                .filter(is_same)
                .map(|(leaf, _)| *leaf)
                .collect();
            found.add(server(&callers, fault));
        }
    }
    found
}

/// The node itself works without an administrator, and without calls to kubelets.
fn severity_for(leaf: Leaf) -> Severity {
    match leaf {
        Leaf::Admin | Leaf::KubeletClient => Severity::Warning,
        _ => Severity::Error,
    }
}

fn reception(
    ApiClient {
        held,
        needed_right,
        reception,
        ..
    }: &ApiClient,
) -> Findings {
    let name = held.leaf.name();
    let subject = held.leaf_certificate().map(|leaf| leaf.subject.clone());
    let (predicate, fix) = match reception {
        Reception::Accepted => return Findings::default(),
        Reception::Unknown(reason) => {
            return Findings::skipped(format!("whether the API server accepts {name}"), reason);
        }
        Reception::Unauthorized => (
            "does not accept it".to_owned(),
            Fix::from(
                "make sure that the file of --client-ca-file has the CA that signed it, and that it allows clientAuth",
            ),
        ),
        Reception::Forbidden => {
            let is_admin = subject
                .iter()
                .flat_map(|subject| &subject.organizations)
                .any(|group| group == ADMINS);
            (
                format!("does not let it {needed_right}"),
                if is_admin {
                    bind_admins()
                } else {
                    remake(held.leaf)
                },
            )
        }
    };
    let message = format!(
        "the certificate of {name} is for {}, and the API server {predicate}",
        text::list(subject)
    );
    control_plane::CLIENT_REFUSED
        .finding(message, fix)
        .at(&held.certificate.location)
        .with_severity(severity_for(held.leaf))
        .into()
}

fn bind_admins() -> Fix {
    let script = format!(
        "kubectl --kubeconfig /etc/kubernetes/super-admin.conf create clusterrolebinding {ADMINS} \
         --clusterrole cluster-admin --group {ADMINS}"
    );
    Fix::by(
        "bind its group, on the node that has super-admin.conf",
        Command::Shell(script),
    )
}

fn remake(leaf: Leaf) -> Fix {
    let name = leaf.name();
    let phase = match name.strip_suffix(".conf") {
        Some(holder) => format!("kubeconfig {holder}"),
        None => format!("certs {name}"),
    };
    format!(
        "if that is not kubeadm's subject, move it away and run kubeadm init phase {phase} with \
         the node's config; otherwise make sure that --authorization-mode has Node and RBAC"
    )
    .into()
}

/// A server that is not trusted for another reason has a finding about its certificate already.
fn server(
    callers: &[Leaf],
    ServerFault {
        url,
        fault,
        lacks_name,
    }: &ServerFault,
) -> Findings {
    let names = text::list(callers.iter().map(|leaf| leaf.name()));
    let place = format!("{}, the server in {names}", url.value);
    if let Fault::NoWay(reason) = fault {
        return Findings::skipped(place, reason);
    }
    let finding = if *lacks_name {
        let severity = callers.iter().copied().map(severity_for).min();
        let fix = "correct the server there; or add its host to apiServer.certSANs, and renew apiserver with that config";
        cert::SAN_MISSING
            .finding(
                format!("the certificate of {place}, lacks {}", url.value.host),
                fix,
            )
            .with_severity(severity.unwrap_or(Severity::Error))
    } else if matches!(fault, Fault::ServerUntrusted) {
        return Findings::default();
    } else {
        let fix = "if the address has changed, correct it there, and restart the program that reads the file; \
                   if it is a load balancer, fix that";
        control_plane::NO_SERVER.finding(format!("{place}, does not answer ({fault})"), fix)
    };
    finding.at(&url.location).into()
}

pub fn component(
    name: &str,
    state: &ComponentState,
    held: &NodeCertificate,
    pod: &ApiServerPod,
) -> Option<Finding> {
    let kubeconfig = held.leaf.name();
    Some(match state {
        ComponentState::Runs => return None,
        ComponentState::RunsWithOldKubeconfig => {
            let message = format!(
                "{name} started before {kubeconfig} was last changed, so it still uses the earlier certificate"
            );
            let restart = pod.command(&[
                "renew",
                &kubeconfig,
                "--restart",
                "--if-expires-within",
                "1d",
            ]);
            control_plane::COMPONENT_STALE
                .finding(message, Fix::by("restart it", restart))
                .at(&held.certificate.location)
        }
        ComponentState::Ended(Some(line)) => control_plane::COMPONENT_DOWN
            .finding(
                format!("{name} does not run, and exited with: {}", line.text),
                "fix what that line names, and the kubelet starts it again",
            )
            .at(&line.location),
        ComponentState::Ended(None) => {
            let fix = "if the node has only just started, run this again; otherwise read journalctl -u kubelet";
            control_plane::COMPONENT_DOWN
                .finding(format!("{name} has a manifest, and does not run"), fix)
                .at(&held.certificate.location)
                .with_severity(Severity::Warning)
        }
    })
}
