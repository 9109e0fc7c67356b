//! Holds the chosen objects against the cluster, and decides what to write. Nothing is changed.

use std::collections::{BTreeMap, BTreeSet};

use kubernetes_client::{Api, StoredObject, Write, fields};
use report::codes::{general, snapshot};
use report::{Finding, Findings, progress};
use serde_json::Value;

use super::definitions::DEFINITIONS;
use super::reading::{Objects, Unreadable};
use super::volumes::{self, Reunion};
use super::{ObjectName, Reader, Selection, Step, remade};

pub struct Planner<'a> {
    pub api: &'a Api,
    pub selection: &'a Selection,
    /// This tells whether a chosen object that exists is replaced.
    pub overwrites: bool,
}

#[derive(Default)]
pub struct Plan {
    /// They are in the order in which they are written.
    pub steps: Vec<Step>,
    /// These exist, and stay as they are.
    pub present: Vec<ObjectName>,
    /// These are by the reason.
    pub left_out: BTreeMap<&'static str, Vec<ObjectName>>,
    pub found: Findings,
}

impl Planner<'_> {
    pub async fn plan(&self, reader: &mut Reader<'_>) -> Result<Plan, Finding> {
        // Events alone can be most of a snapshot.
        let is_named = self.selection.names_an_object();
        let chosen =
            reader.read(|name| self.selection.holds(name) && (is_named || !name.is("events")))?;
        if chosen.is_empty() {
            return Err(self.selection.nothing_found(&reader.prefix));
        }
        if is_named && chosen.len() > 1 {
            let message = format!(
                "the snapshot has several objects of that name: {}",
                text::list(chosen.keys())
            );
            return Err(
                general::USAGE.finding(message, "add -n NAMESPACE, or the resource's group")
            );
        }
        self.api.require_access().await?;
        let _waiting = progress::waiting("looking for the objects in the cluster");

        let mut plan = Plan::default();
        let mut unreadable = BTreeMap::<&Unreadable, Vec<_>>::new();
        for (name, object) in &chosen {
            match object {
                _ if !is_named && remade::is_transient(name) => {
                    plan.leave_out(name, remade::BY_KUBERNETES)
                }
                Ok(object) => self.add_chosen(name, object, &chosen, &mut plan).await?,
                Err(cause) => unreadable.entry(cause).or_default().push(name.clone()),
            }
        }
        plan.found.add(Vec::from_iter(
            unreadable.iter().map(|(cause, names)| cause.finding(names)),
        ));

        // An object that exists is about to go too, if its namespace or its definition is being deleted.
        let needed: BTreeSet<_> = plan
            .steps
            .iter()
            .map(|step| &step.name)
            .chain(&plan.present)
            .flat_map(prerequisites)
            .collect();
        let claimed: BTreeSet<_> = plan
            .steps
            .iter()
            .filter_map(|step| volumes::volume_of(&step.name, &step.object))
            .collect();
        if !needed.is_empty() || !claimed.is_empty() {
            let saved = reader.read(|name| needed.contains(name) || claimed.contains(name))?;
            self.add_prerequisites(needed, &saved, &mut plan).await?;
            self.add_volumes(&saved, &mut plan).await?;
        }
        plan.renew_tokens();
        plan.steps.sort_by_key(Step::rank);
        Ok(plan)
    }

    async fn add_chosen(
        &self,
        name: &ObjectName,
        object: &StoredObject,
        chosen: &Objects,
        plan: &mut Plan,
    ) -> Result<(), Finding> {
        let reason = remade::reason_to_leave_out(name, object, chosen)
            .filter(|_| !self.selection.names_an_object());
        if let Some(reason) = reason {
            plan.leave_out(name, reason);
            return Ok(());
        }
        // A binding between a claim and its volume cannot be changed.
        let is_replaced =
            self.overwrites && !name.is("persistentvolumeclaims") && !name.is("persistentvolumes");
        match self.api.object(name.path(object.api_version())).await? {
            None => plan
                .steps
                .push(Step::new(name.clone(), object.clone(), None)),
            Some(present) if is_being_deleted(&present) => plan.found.add(being_deleted(name)),
            Some(present) if is_replaced => {
                plan.steps.push(Step::new(
                    name.clone(),
                    object.clone(),
                    present["metadata"]["resourceVersion"].as_str(),
                ));
            }
            Some(_) => plan.present.push(name.clone()),
        }
        Ok(())
    }

    /// These are created if they are missing, and never replaced.
    async fn add_prerequisites(
        &self,
        needed: BTreeSet<ObjectName>,
        saved: &Objects,
        plan: &mut Plan,
    ) -> Result<(), Finding> {
        for name in needed {
            let object = match saved.get(&name) {
                Some(Ok(object)) if !plan.writes(&name) => object,
                Some(Err(cause)) => {
                    plan.found.add(cause.finding(&[name]));
                    continue;
                }
                _ => continue,
            };
            match self.api.object(name.path(object.api_version())).await? {
                None => {
                    plan.take_back_in(&name);
                    plan.steps.push(Step::new(name, object.clone(), None));
                }
                Some(present) if is_being_deleted(&present) => plan.found.add(being_deleted(&name)),
                Some(_) => {}
            }
        }
        Ok(())
    }

    async fn add_volumes(&self, saved: &Objects, plan: &mut Plan) -> Result<(), Finding> {
        let mut recreated = Vec::new();
        for claim in &mut plan.steps {
            let Some(volume) = volumes::volume_of(&claim.name, &claim.object) else {
                continue;
            };
            let saved = saved.get(&volume).and_then(|volume| volume.as_ref().ok());
            match volumes::reunite(claim, volume, saved, self.api).await? {
                Reunion::Kept => {}
                Reunion::Recreated(volume) => recreated.push(*volume),
                Reunion::Impossible(finding) => plan.found.add(finding),
            }
        }
        for volume in recreated {
            plan.take_back_in(&volume.name);
            plan.steps.retain(|step| step.name != volume.name);
            plan.steps.push(volume);
        }
        Ok(())
    }
}

impl Plan {
    pub(super) fn creates(&self, name: &ObjectName) -> bool {
        self.steps
            .iter()
            .any(|step| step.name == *name && step.write == Write::Create)
    }

    fn writes(&self, name: &ObjectName) -> bool {
        self.steps.iter().any(|step| step.name == *name)
    }

    fn leave_out(&mut self, name: &ObjectName, reason: &'static str) {
        self.left_out.entry(reason).or_default().push(name.clone());
    }

    fn take_back_in(&mut self, name: &ObjectName) {
        self.left_out.retain(|_, names| {
            names.retain(|other| other != name);
            !names.is_empty()
        });
    }

    /// A token holds its account's UID, and the controller deletes one whose account is a new object.
    fn renew_tokens(&mut self) {
        let accounts: BTreeSet<_> = self
            .steps
            .iter()
            .filter(|step| step.write == Write::Create && step.name.is("serviceaccounts"))
            .map(|step| step.name.clone())
            .collect();
        for step in self.steps.iter_mut().filter(|step| step.name.is("secrets")) {
            let account = step.object.annotation("kubernetes.io/service-account.name");
            let account = account.map(|name| {
                ObjectName::new("serviceaccounts", step.name.namespace.as_deref(), &name)
            });
            if account.is_some_and(|account| accounts.contains(&account)) {
                step.object
                    .remove_annotation("kubernetes.io/service-account.uid");
                step.object.remove(fields::SECRET_DATA);
                step.remark = Some("it gets a new token, since its account is new".to_owned());
            }
        }
    }
}

/// Returns its namespace, and the definition that its resource would have as a custom one.
fn prerequisites(name: &ObjectName) -> impl Iterator<Item = ObjectName> {
    let namespace = name
        .namespace
        .as_ref()
        .map(|name| ObjectName::new("namespaces", None, name));
    namespace.into_iter().chain(definition_of(name))
}

pub(super) fn definition_of(name: &ObjectName) -> Option<ObjectName> {
    name.resource
        .group
        .contains('.')
        .then(|| ObjectName::new(DEFINITIONS, None, &name.resource.to_string()))
}

fn is_being_deleted(present: &Value) -> bool {
    !present["metadata"]["deletionTimestamp"].is_null()
}

fn being_deleted(name: &ObjectName) -> Finding {
    snapshot::OBJECT_FAILED.finding(
        format!("{name} is still being deleted"),
        "wait until it is gone, and run this again",
    )
}
