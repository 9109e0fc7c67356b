//! `snapshot restore-objects`

use std::io::{self, Write};
use std::path::Path;

use backup::PkiArchive;
use backup::objects::{ObjectName, Plan, Planner, Reader, SecretData, Step};
use host::Context;
use host::files::WriteError;
use kubeadm_config::encryption::{self, EncryptionConfig};
use kubeadm_config::pod::ApiServerPod;
use observe::kubernetes;
use report::{Failure, Finding, Findings, Report, progress};
use serde_json::json;

use super::objects::Choice;
use crate::commands::consent::{Consent, describe};

#[derive(Clone, Copy)]
pub enum Manner {
    Write {
        is_confirmed: bool,
    },
    DryRun,
    /// This is a dry run that prints the objects as YAML.
    Print(SecretData),
}

pub struct RestoreObjects<'a> {
    pub choice: &'a Choice<'a>,
    pub kubeconfig: Option<&'a Path>,
    pub provider_config: Option<&'a Path>,
    pub overwrites: bool,
    pub manner: Manner,
    pub context: &'a Context,
}

impl RestoreObjects<'_> {
    pub async fn run(&self, report: &mut Report) -> Result<(), Failure> {
        let api = kubernetes::connect(self.kubeconfig, self.context).await?;
        let mut snapshot = self.choice.open()?;
        if snapshot.verify()?.is_none() {
            report.accept(snapshot.unverified())?;
        }
        let archive = self.choice.archive(report);
        let pod = ApiServerPod::on_node(&*self.context.host)
            .transpose()
            .unwrap_or_else(|unreadable| {
                report.add(Findings::skipped(
                    "this node's encryption keys",
                    unreadable.message,
                ));
                None
            });
        let known_prefix = archive
            .as_ref()
            .map(PkiArchive::etcd_prefix)
            .or(pod.as_ref().map(ApiServerPod::etcd_prefix));
        let providers = self.providers(archive.as_ref(), pod.as_ref(), report)?;
        let mut reader = Reader {
            snapshot,
            prefix: self.choice.prefix_or(known_prefix),
            providers: &providers,
        };
        let planner = Planner {
            api: &api,
            selection: &self.choice.selection,
            overwrites: self.overwrites,
        };
        let plan = planner.plan(&mut reader).await?;
        let shown = tell(&plan, &api.server, report);
        report.accept(plan.found.clone())?;

        match self.manner {
            Manner::Print(secret_data) => {
                shown.iter().for_each(progress::step);
                let (text, found) = plan.to_yaml(&api, secret_data).await?;
                report.add(found);
                // A report escapes characters and hides passwords, and this text must stay as it is.
                io::stdout()
                    .write_all(text.as_bytes())
                    .map_err(|error| WriteError::io(Path::new("-"), error))?;
            }
            Manner::Write { is_confirmed } if !plan.steps.is_empty() => {
                shown.iter().for_each(progress::step);
                Consent {
                    is_given: is_confirmed,
                    accepts_pause: false,
                }
                .confirm(None)?;
                let outcome = plan.apply(&api).await;
                report.say(format!(
                    "Restored {}.",
                    text::count(outcome.actions.len(), "object")
                ));
                report.say_all(outcome.lines);
                report.act(outcome.actions, false);
                report.add(outcome.found);
            }
            Manner::Write { .. } | Manner::DryRun => report.say_all(shown),
        }
        Ok(())
    }

    fn providers(
        &self,
        archive: Option<&PkiArchive>,
        pod: Option<&ApiServerPod>,
        report: &mut Report,
    ) -> Result<Vec<EncryptionConfig>, Finding> {
        let mut providers = Vec::from_iter(archive.map(PkiArchive::providers).transpose()?);
        match pod.map(|pod| observe::encryption::providers(pod, self.context)) {
            Some(Ok(config)) => providers.push(config),
            Some(Err(_)) => report.add(Findings::skipped(
                "this node's encryption keys",
                "they cannot be read; kubeadm-etcd check says why",
            )),
            None => {}
        }
        if let Some(path) = self.provider_config {
            let reader = encryption::Reader {
                is_strict: false,
                takes_kms_v1: true,
            };
            providers.push(encryption::parse(
                &self.context.host.named_text(path)?,
                reader,
            )?);
        }
        Ok(providers)
    }
}

/// Puts the plan into the JSON report, and returns its lines of text.
fn tell(plan: &Plan, server: &str, report: &mut Report) -> Vec<String> {
    let sentence = |step: &Step| {
        let verb = if step.write == kubernetes_client::Write::Create {
            "create"
        } else {
            "REPLACE"
        };
        let remark = step
            .remark
            .as_ref()
            .map_or(String::new(), |remark| format!(": {remark}"));
        format!("{verb} {}{remark}", step.name)
    };
    let names = |names: &[ObjectName]| Vec::from_iter(names.iter().map(ToString::to_string));
    let steps: Vec<_> = plan.steps.iter().map(sentence).collect();
    report.set("plan", &steps);
    report.set("present", names(&plan.present));
    let left_out = plan
        .left_out
        .iter()
        .map(|(reason, objects)| json!({"reason": reason, "objects": names(objects)}));
    report.set("leftOut", Vec::from_iter(left_out));

    let mut lines = describe(&format!("Plan, for {server}:"), &steps, &[], None);
    if !plan.present.is_empty() {
        lines.push(format!(
            "These exist, and stay as they are: {}.",
            text::list(&plan.present)
        ));
    }
    lines.extend(
        plan.left_out
            .iter()
            .map(|(reason, objects)| format!("Left out, since {reason}: {}.", text::list(objects))),
    );
    lines
}
