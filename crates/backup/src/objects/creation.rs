//! Sends a plan's objects to the API server.

use std::time::Duration;

use kubernetes_client::{Api, Owner, Rejection, Write, fields};
use report::codes::snapshot;
use report::{Action, Finding, Findings, Verb, progress};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::plan::definition_of;
use super::{Plan, Step};

/// With several API servers, each takes five seconds to serve a new definition's resource.
const DEFINITION_TIME: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Outcome {
    pub actions: Vec<Action>,
    pub found: Findings,
    pub lines: Vec<String>,
}

impl Plan {
    /// An object that is refused does not stop the others. An API server that is lost does.
    pub async fn apply(&self, api: &Api) -> Outcome {
        let mut outcome = Outcome::default();
        if let Err(lost) = self.write_all(api, &mut outcome).await {
            outcome.found.add(
                lost.followed_by("run the same command again to create what is still missing")
                    .fatal(),
            );
        }
        outcome
    }

    async fn write_all(&self, api: &Api, outcome: &mut Outcome) -> Result<(), Finding> {
        let mut written = Vec::new();
        for step in &self.steps {
            let _waiting = progress::waiting(format!("restoring {}", step.name));
            match self.write(step, api, &mut outcome.lines).await? {
                Ok(()) => {
                    outcome.actions.push(step.action());
                    written.push(step);
                }
                Err(Rejection::Exists) => outcome.found.add(Findings::skipped(
                    step.name.to_string(),
                    "something else has created it since the plan; --overwrite replaces it",
                )),
                Err(rejection) => outcome.found.add(refused(format!(
                    "{} was not restored: {rejection}",
                    step.name
                ))),
            }
        }
        for step in written.into_iter().filter(|step| !step.owners.is_empty()) {
            set_owners(step, api, outcome).await?;
        }
        Ok(())
    }

    async fn write(
        &self,
        step: &Step,
        api: &Api,
        lines: &mut Vec<String>,
    ) -> Result<Result<(), Rejection>, Finding> {
        if let Some(volume) = &step.frees_volume {
            // The volume keeps the claim's name, so no other claim can take it meanwhile.
            let patch = json!({
                "metadata": {"resourceVersion": volume.resource_version},
                "spec": {"claimRef": {"uid": null, "resourceVersion": null}},
            });
            if let Err(rejection) = api.patch_object(volume.name.path("v1"), &patch).await? {
                return Ok(Err(Rejection::Other(format!(
                    "{} was not released for it: {rejection}",
                    volume.name
                ))));
            }
        }
        let has_new_definition =
            || definition_of(&step.name).is_some_and(|definition| self.creates(&definition));
        let deadline = Instant::now() + DEFINITION_TIME;
        let mut object = step.object.clone();
        loop {
            match api
                .write_object(step.write, step.path(), &object, false)
                .await?
            {
                Err(Rejection::NotServed) if Instant::now() < deadline && has_new_definition() => {
                    sleep(POLL).await
                }
                Err(Rejection::Other(message))
                    if message.contains("failed to allocate IP")
                        && object.has(fields::SERVICE_ADDRESS) =>
                {
                    let address = object.text(fields::SERVICE_ADDRESS).unwrap_or_default();
                    lines.push(format!(
                        "{} gets a new cluster IP, since {address} is not free.",
                        step.name
                    ));
                    object.remove(fields::SERVICE_ADDRESS);
                    object.remove(fields::SERVICE_ADDRESSES);
                }
                other => return Ok(other.map(drop)),
            }
        }
    }
}

impl Step {
    pub fn action(&self) -> Action {
        if self.write == Write::Create {
            Verb::Created
        } else {
            Verb::Replaced
        }
        .of(&self.name)
    }
}

async fn set_owners(step: &Step, api: &Api, outcome: &mut Outcome) -> Result<(), Finding> {
    let mut owners = Vec::new();
    for owner in &step.owners {
        match api.uid_of(owner, step.name.namespace.as_deref()).await? {
            Some(uid) => owners.push(Owner {
                uid,
                ..owner.clone()
            }),
            None => outcome.lines.push(format!(
                "{} has lost its owner, the {} {}, which does not exist.",
                step.name, owner.kind, owner.name
            )),
        }
    }
    if !owners.is_empty()
        && let Err(rejection) = api
            .patch_object(
                step.path(),
                &json!({"metadata": {"ownerReferences": owners}}),
            )
            .await?
    {
        let finding = refused(format!(
            "{} was restored without its owners: {rejection}",
            step.name
        ));
        outcome
            .found
            .add(finding.with_fix("fix that cause, and run the same command with --overwrite"));
    }
    Ok(())
}

fn refused(message: String) -> Finding {
    snapshot::OBJECT_FAILED.finding(message, "fix that cause, and run the same command again")
}
