//! From the members that kubeadm runs on the control planes to members on hosts of their own.

use std::collections::BTreeMap;

use jiff::Timestamp;
use member_config::EtcdRelease;
use report::Finding;
use report::codes::{change, general};
use rules::upgrade;

use super::add::AddMember;
use super::new_ca::check_dates;
use super::next_steps;
use super::remove::RemoveMember;
use super::steps::unstack::{self, DeleteSecret, MoveLeadership, RemoveEtcdKeys, SwitchConfig};
use super::steps::{ApiServerUpdate, ClientFilesUpdate, update_api_servers};
use crate::cluster_dir::{
    ClusterDirectory, Journal, MemberFiles, MemberSpec, Membership, MigrationRecord, PlainPath,
};
use crate::engine::{Procedure, Run, Runbook, Scope, Situation};
use crate::procedures::steps::{EndMigration, NoteMigration};

pub struct Migrate {
    /// This is empty to continue the migration that is under way.
    pub newcomers: Vec<MemberSpec>,
    /// This takes the place of the cluster directory's program.
    pub program: Option<PlainPath>,
}

impl Procedure for Migrate {
    fn command(&self) -> String {
        "migrate".to_owned()
    }

    fn scope(&self) -> Scope<'_> {
        Scope::AddsMembers
    }

    fn prepare(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &mut Journal,
        now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        MemberSpec::check_distinct(&self.newcomers)?;
        cluster_dir.options.etcd_binary = self
            .program
            .clone()
            .unwrap_or(cluster_dir.options.etcd_binary.clone());
        let has_ended = !cluster_dir.members.iter().any(MemberFiles::is_static_pod)
            && self
                .newcomers
                .iter()
                .all(|spec| cluster_dir.member(&spec.name).is_some());
        match &cluster_dir.known.migration {
            Some(record) if !self.newcomers.is_empty() && record.newcomers != self.newcomers => {
                let message = format!(
                    "a migration to {} is in progress",
                    text::list(&record.newcomers)
                );
                return Err(next_steps::first_run(
                    "migrate with no members named, or with --undo",
                    &message,
                ));
            }
            None if !has_ended => self.begin(cluster_dir)?,
            _ => {}
        }
        Ok(check_dates(cluster_dir.ca.as_ref(), now))
    }

    fn runbook(
        &self,
        situation @ Situation {
            cluster_dir,
            api_servers,
            ..
        }: &Situation,
    ) -> Result<Runbook, Finding> {
        let Some(record) = &cluster_dir.known.migration else {
            return Ok(Runbook::new());
        };
        let left_out = record
            .stacked
            .iter()
            .filter_map(|name| cluster_dir.member(name))
            .find(|member| {
                !api_servers
                    .iter()
                    .any(|node| node.is_on(&member.address.peer.host))
            });
        let left_out = left_out.map(|member| {
            let message = format!(
                "no API server is seen on {}, the host of member {}",
                member.address.peer.host,
                member.name()
            );
            change::HOST_UNFIT
                .finding(
                    message,
                    "name every control plane with --control-plane; only a stacked etcd is \
                     migrated",
                )
                .fatal()
        });
        Ok(Runbook::new()
            .step(NoteMigration(api_servers.to_vec()))
            .steps(record.newcomers.iter().cloned().map(AddMember))
            .step(ClientFilesUpdate::Endpoints)
            .step(SwitchConfig::ToExternal)
            .then(update_api_servers(&ApiServerUpdate::OffStacked, situation))
            .step(MoveLeadership)
            .steps(record.stacked.iter().cloned().map(RemoveMember))
            .steps(
                api_servers
                    .iter()
                    .map(|node| RemoveEtcdKeys(node.host.clone())),
            )
            .step(DeleteSecret)
            .step(EndMigration { is_undone: false })
            .findings(left_out)
            .caution("You can roll back with --undo until the first stacked member is removed."))
    }

    fn examine(&self, run: &Run, situation: &Situation) -> Vec<Finding> {
        let Some(record) = &run.cluster_dir.known.migration else {
            return Vec::new();
        };
        let mut obstacles = Vec::new();
        if record.config.is_none() {
            obstacles.extend(unstack::stacked_config(run).err());
        }
        let newcomers = record
            .newcomers
            .iter()
            .filter(|spec| run.cluster_dir.member(&spec.name).is_none());
        obstacles.extend(newcomers.filter_map(|spec| unfit_program(run, spec, situation)));
        obstacles
    }

    fn reversal(&self) -> Option<&dyn Procedure> {
        Some(&Restack)
    }

    fn afterwards(&self, dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec![
            format!(
                "etcd is external, and its CA's key is now only in {dir}/ca/. Keep that \
                 directory safe."
            ),
            format!(
                "  - That key was on every control plane. To replace it: kubeadm-etcd members \
                 rotate-ca --dir {dir} --ssh"
            ),
            format!(
                "  - kubeadm no longer renews etcd's certificates. Once a year: kubeadm-etcd \
                 members renew --dir {dir} --ssh"
            ),
            format!(
                "  - Put the etcd block of {dir}/control-plane/kubeadm.yaml into any kubeadm \
                 config that you keep."
            ),
            "  - Before a control plane joins, run kubeadm-etcd upload-certs --from-cluster on \
             one."
                .to_owned(),
            "  - kubeadm reset empties /var/lib/etcd even with an external etcd. The stacked \
             members' last data is there."
                .to_owned(),
        ]
    }
}

impl Migrate {
    /// Records the migration in memory. The first step writes the record.
    fn begin(&self, cluster_dir: &mut ClusterDirectory) -> Result<(), Finding> {
        if self.newcomers.is_empty() {
            return Err(general::USAGE.finding(
                "no migration is in progress, and no new member is named",
                "name each as NAME=HOST",
            ));
        }
        if let Some(other) = cluster_dir
            .members
            .iter()
            .find(|member| !member.is_static_pod())
        {
            let message = format!(
                "member {} is not a static Pod, so this is not a stacked etcd",
                other.name()
            );
            return Err(change::DIRECTORY_CONFLICT.finding(
                message,
                "to move it, use kubeadm-etcd members add and remove",
            ));
        }
        if let Some(spec) = self
            .newcomers
            .iter()
            .find(|spec| cluster_dir.member(&spec.name).is_some())
        {
            return Err(change::DIRECTORY_CONFLICT.finding(
                format!("a stacked member is named {}", spec.name),
                "choose another name",
            ));
        }
        cluster_dir.known.migration = Some(MigrationRecord {
            stacked: cluster_dir
                .members
                .iter()
                .map(|member| member.name().to_string())
                .collect(),
            newcomers: self.newcomers.clone(),
            control_planes: cluster_dir.control_planes.clone(),
            endpoints: BTreeMap::new(),
            config: None,
        });
        if cluster_dir.control_planes.is_empty() {
            let login = |member: &MemberFiles| {
                let named = cluster_dir
                    .ssh
                    .as_ref()
                    .and_then(|ssh| ssh.destinations.get(&**member.name()))
                    .cloned();
                named.unwrap_or_else(|| member.address.peer.host.to_string())
            };
            cluster_dir.control_planes = cluster_dir.members.iter().map(login).collect();
        }
        Ok(())
    }
}

/// An older minor release cannot join, and a newer one would upgrade the cluster unasked.
fn unfit_program(run: &Run, spec: &MemberSpec, situation: &Situation) -> Option<Finding> {
    let program = &run.cluster_dir.options.etcd_binary;
    let running = situation.state.releases().min()?;
    let found = match run
        .env
        .transport
        .version_on(&spec.name, &spec.host, program)
    {
        Ok(found) => found?,
        Err(failure) => return Some(failure.into()),
    };
    if EtcdRelease::of(found) == running {
        return upgrade::check_floor(found, situation.kubernetes()?);
    }
    let message = format!(
        "{program} on {} is etcd {found}, and the stacked members run {running}",
        spec.host
    );
    Some(
        change::HOST_UNFIT
            .finding(
                message,
                format!("install etcd {running} there, and name it with --etcd-binary"),
            )
            .fatal(),
    )
}

/// This is `migrate --undo`.
struct Restack;

impl Procedure for Restack {
    fn command(&self) -> String {
        "migrate --undo".to_owned()
    }

    fn runbook(
        &self,
        situation @ Situation {
            cluster_dir,
            state,
            is_repeat,
            ..
        }: &Situation,
    ) -> Result<Runbook, Finding> {
        let Some(record) = &cluster_dir.known.migration else {
            let refusal = change::NO_RETURN.finding(
                "no migration is in progress",
                "a finished migration cannot be rolled back",
            );
            return if *is_repeat {
                Ok(Runbook::new())
            } else {
                Err(refusal)
            };
        };
        let is_gone = |name: &&String| {
            cluster_dir.member(name).is_none()
                || (!state.list.is_empty() && state.find(name, cluster_dir).is_none())
        };
        if let Some(name) = record.stacked.iter().find(is_gone) {
            let message = format!(
                "the stacked member {name} has been removed, so a rollback is not possible"
            );
            return Err(
                change::NO_RETURN.finding(message, "finish it with kubeadm-etcd members migrate")
            );
        }
        Ok(update_api_servers(&ApiServerUpdate::OntoStacked, situation)
            .step(SwitchConfig::ToLocal)
            .steps(
                record
                    .newcomers
                    .iter()
                    .rev()
                    .map(|spec| RemoveMember(spec.name.to_string())),
            )
            .step(EndMigration { is_undone: true }))
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["etcd is stacked, as it was before.".to_owned()]
    }
}
