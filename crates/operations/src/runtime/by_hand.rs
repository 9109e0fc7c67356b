//! The operator does each step, from what we print.

use super::{Activation, Deployment, FileRole, RuntimeError, Service, Task, TaskKind, Transport};

pub struct ByHand;

impl Transport for ByHand {
    fn is_automatic(&self) -> bool {
        false
    }

    fn interrupts(&self, activation: Activation) -> bool {
        activation == Activation::Restart
    }

    fn install(
        &self,
        member: &Deployment,
        activation: Activation,
    ) -> Result<Option<Task>, RuntimeError> {
        let mut instructions = Vec::new();
        if member.runs_in_place() {
            let verb = if activation == Activation::Start {
                "start"
            } else {
                "restart"
            };
            instructions.push(format!(
                "{verb} it with {}/etcd.env",
                member.directory.display()
            ));
        } else {
            instructions.extend(copy_instructions(member, activation));
            instructions.push(match activation {
                Activation::Reload => "restart it only if it is down".to_owned(),
                Activation::Start | Activation::Restart => {
                    member.service_manager().start_by_hand(activation)
                }
            });
        }
        Ok(Some(Task {
            member: member.clone(),
            kind: TaskKind::Restart,
            instructions,
        }))
    }

    fn stop(&self, members: &[Deployment]) -> Result<Vec<Task>, RuntimeError> {
        let task = |member: &Deployment| {
            let instruction = if member.runs_in_place() {
                "stop it".to_owned()
            } else {
                member.service_manager().stop_by_hand()
            };
            Task {
                member: member.clone(),
                kind: TaskKind::Stop,
                instructions: vec![instruction],
            }
        };
        Ok(members.iter().map(task).collect())
    }
}

fn copy_instructions(member: &Deployment, activation: Activation) -> Vec<String> {
    let directory = member.directory.display();
    let is_reload = activation == Activation::Reload;
    if member.is_adopted {
        let files = member
            .files
            .iter()
            .filter(|file| !is_reload || file.role == FileRole::CertificateOrKey);
        return files
            .map(|file| {
                format!(
                    "copy {directory}/host{0} to {0}, keeping its owner and mode",
                    file.path.display()
                )
            })
            .collect();
    }
    let mut instructions = vec![format!(
        "copy what is in {directory}/ to {}/",
        member.install_dir.display()
    )];
    if let Service::Unit(unit) = &member.service
        && !is_reload
    {
        instructions.push(format!(
            "install etcd.service as /etc/systemd/system/{unit}"
        ));
    }
    instructions
}
