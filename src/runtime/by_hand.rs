//! The user does each step, from what we print.

use super::{Activation, Deployment, Runtime, Task};
use crate::report::Finding;

pub struct ByHand;

impl Runtime for ByHand {
    fn is_automatic(&self) -> bool {
        false
    }

    fn interrupts(&self, activation: Activation) -> bool {
        activation == Activation::Restart
    }

    fn install(&self, member: &Deployment, activation: Activation) -> Result<Option<Task>, Finding> {
        let (folder, unit) = (member.folder.display(), &member.unit);
        let verb = if activation == Activation::Start { "start" } else { "restart" };
        let copy = format!("copy what is in {folder}/ to {}/", member.install_dir.display());
        let instructions = match activation {
            _ if member.folder == member.install_dir => vec![format!("{verb} it with {folder}/etcd.env")],
            Activation::Reload => {
                vec![copy, "restart it only if it is down, or was adopted and still runs from its old files".to_owned()]
            }
            Activation::Start | Activation::Restart => vec![
                copy,
                format!("install etcd.service as /etc/systemd/system/{unit}.service"),
                format!("systemctl daemon-reload && systemctl enable {unit} && systemctl {verb} {unit}"),
            ],
        };
        Ok(Some(Task { member: member.clone(), instructions }))
    }

    fn stop(&self, member: &Deployment) -> Result<Option<Task>, Finding> {
        Ok(Some(Task {
            member: member.clone(),
            instructions: vec![format!("systemctl disable --now {}", member.unit)],
        }))
    }
}
