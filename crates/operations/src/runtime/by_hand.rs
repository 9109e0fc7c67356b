//! The user does each step, from what we print.

use report::Finding;
use text::shell;

use super::{Activation, Deployment, FileRole, HostFile, Runtime, Service, Stopped, Task, TaskKind, static_pod};

pub struct ByHand;

impl Runtime for ByHand {
    fn is_automatic(&self) -> bool {
        false
    }

    fn interrupts(&self, activation: Activation) -> bool {
        activation == Activation::Restart
    }

    fn install(&self, member: &Deployment, activation: Activation) -> Result<Option<Task>, Finding> {
        let (folder, service) = (member.folder.display(), member.service());
        let verb = if activation == Activation::Start { "start" } else { "restart" };
        let copy = format!("copy what is in {folder}/ to {}/", member.install_dir.display());
        let own = |file: &HostFile| format!("{folder}/host{0} to {0}", file.path.display());
        let files = member
            .files
            .iter()
            .filter(|file| activation != Activation::Reload || file.role == FileRole::CertificateOrKey);
        let mut instructions = match &member.own_service {
            _ if member.folder == member.install_dir => {
                return task(member, vec![format!("{verb} it with {folder}/etcd.env")]);
            }
            Some(_) => files.map(|file| format!("copy {}, keeping its owner and mode", own(file))).collect(),
            None if activation == Activation::Reload => vec![copy],
            None => vec![copy, format!("install etcd.service as /etc/systemd/system/{}.service", member.unit)],
        };
        instructions.push(match (activation, service) {
            (Activation::Reload, _) => "restart it only if it is down".to_owned(),
            (_, Service::Unit(unit)) => {
                format!("systemctl daemon-reload && systemctl enable {0} && systemctl {verb} {0}", shell(unit))
            }
            (_, Service::StaticPod(_)) => {
                "unless the manifest changed, which restarts it: crictl stop $(crictl ps -q --name '^etcd$')".to_owned()
            }
        });
        task(member, instructions)
    }

    fn stop(&self, member: &Deployment) -> Result<Stopped, Finding> {
        let instruction = match member.service() {
            _ if member.folder == member.install_dir => "stop it".to_owned(),
            Service::Unit(unit) => format!("systemctl disable --now {}", shell(unit)),
            Service::StaticPod(manifest) => {
                format!("mv {} {}", shell(manifest.display()), shell(static_pod::aside(&manifest).display()))
            }
        };
        Ok(Stopped::ByHand(Box::new(Task {
            member: member.clone(),
            kind: TaskKind::Stop,
            instructions: vec![instruction],
        })))
    }
}

fn task(member: &Deployment, instructions: Vec<String>) -> Result<Option<Task>, Finding> {
    Ok(Some(Task { member: member.clone(), kind: TaskKind::Restart, instructions }))
}
