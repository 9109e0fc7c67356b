//! To a new CA, in two halves. The API servers get both CAs and a new client certificate between
//! them.

use jiff::Timestamp;
use member_config::Side;
use net::Scheme;
use report::Finding;
use report::codes::change;

use super::abandon_rotation::AbandonRotation;
use super::new_ca::{check_dates, choose_ca};
use super::next_steps::{self, ControlPlaneTask};
use super::steps::{
    ApiServerUpdate, ClientFilesUpdate, MemberUpdate, Running, Update, calls_another_etcd,
    edit_members, expired_ca, lagging_api_servers, update_api_servers_and_config_map,
    update_each_member,
};
use crate::cluster_dir::{ClusterCa, ClusterDirectory, Journal, KeyPolicy, MemberFiles, StepKind};
use crate::engine::{ApiServer, Procedure, Run, Runbook, Scope, Situation};
use crate::runtime::SharedFile;

pub struct TrustNewCa {
    /// With None, a new CA is made.
    pub ca: Option<ClusterCa>,
    /// This counts only where the peer ports have a CA of their own.
    pub peer_ca: Option<ClusterCa>,
}

impl Procedure for TrustNewCa {
    fn command(&self) -> String {
        "rotate-ca".to_owned()
    }

    fn prepare(
        &self,
        cluster_dir: &mut ClusterDirectory,
        journal: &mut Journal,
        now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        if journal.replaces_expired_ca() {
            return Ok(Vec::new());
        }
        if self.peer_ca.is_some() && cluster_dir.peer_ca.is_none() {
            return Err(change::DIRECTORY_CONFLICT.finding(
                "the peer ports have no CA of their own",
                "leave out --peer-ca-cert",
            ));
        }
        cluster_dir.next_ca = Some(next_ca(
            Side::Client,
            cluster_dir.ca.as_ref(),
            self.ca.as_ref(),
            cluster_dir,
            now,
        )?);
        if cluster_dir.peer_ca.is_some() {
            cluster_dir.next_peer_ca = Some(next_ca(
                Side::Peer,
                cluster_dir.peer_ca.as_ref(),
                self.peer_ca.as_ref(),
                cluster_dir,
                now,
            )?);
        }
        let findings = [&cluster_dir.next_ca, &cluster_dir.next_peer_ca]
            .into_iter()
            .flat_map(|ca| check_dates(ca.as_ref(), now))
            .collect();

        if expired_ca::has_expired(cluster_dir, now) {
            // Nobody can use an expired CA, so there is nothing to keep until a --finish.
            cluster_dir.ca = cluster_dir.next_ca.take();
            cluster_dir.peer_ca = cluster_dir.next_peer_ca.take();
            expired_ca::begin(cluster_dir, journal, KeyPolicy::Replace, now)?;
        } else if cluster_dir
            .signatures
            .as_ref()
            .is_some_and(|signatures| signatures.are_stored)
        {
            // The certificates that --finish will need go into the same round of requests.
            edit_members(
                &Reissue,
                &cluster_dir.member_names(),
                &mut cluster_dir.clone(),
                journal,
                now,
            )?;
        }
        Ok(findings)
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        if situation.journal.replaces_expired_ca() {
            return Ok(expired_ca::runbook(situation, KeyPolicy::Replace));
        }
        let ports = || {
            situation
                .cluster_dir
                .members
                .iter()
                .flat_map(|member| Side::BOTH.map(|side| (member, side)))
        };
        if !ports().all(|(member, side)| member.schemes(side).contains(&Scheme::Https)) {
            return Err(next_steps::first_run(
                "enable-tls",
                "not every port has TLS, so there is no CA to rotate",
            ));
        }
        if !ports().all(|(member, side)| member.demands_certificates(side)) {
            let message = "not every port asks for a certificate, so there is no trust to rotate";
            return Err(next_steps::first_run("enable-tls --finish", message));
        }
        Ok(update_each_member(&TrustBothCas, situation)
            .step(ClientFilesUpdate::TrustBothCas)
            .then(update_api_servers_and_config_map(
                &ApiServerUpdate::Files,
                situation,
            ))
            .findings(
                situation
                    .api_servers
                    .iter()
                    .filter_map(|node| second_etcd(node, situation.cluster_dir)),
            ))
    }

    fn examine(&self, run: &Run, situation: &Situation) -> Vec<Finding> {
        if situation.journal.replaces_expired_ca() {
            return Vec::new();
        }
        let shared = |member: &MemberFiles| match run
            .env
            .transport
            .shared_files(&run.cluster_dir.deployment(member))
        {
            Ok(files) => shared_on_host(member, &files),
            Err(error) => Some(error.into()),
        };
        run.cluster_dir.members.iter().filter_map(shared).collect()
    }

    fn reversal(&self) -> Option<&dyn Procedure> {
        Some(&AbandonRotation)
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        let tasks = [
            ControlPlaneTask::CopyClientFiles,
            ControlPlaneTask::RestartApiServer,
        ];
        let mut lines = next_steps::on_each_control_plane(dir, has_updated_api_servers, &tasks);
        lines.push(format!(
            "Then: kubeadm-etcd members rotate-ca --finish --dir {dir}"
        ));
        lines
    }
}

/// An API server shows one client certificate to every etcd, and would get one from the new CA.
fn second_etcd(node: &ApiServer, cluster_dir: &ClusterDirectory) -> Option<Finding> {
    let message = format!(
        "the API server on {} calls another etcd with the same client certificate, and that one \
         would refuse a certificate from the new CA",
        node.host
    );
    let fix = format!(
        "make the new CA yourself, add it to the other etcd's trusted-ca-file, and restart that \
         etcd; then pass --ca-cert, --ca-key and --allow {}",
        change::SHARED_FILE.name
    );
    calls_another_etcd(node, cluster_dir).then(|| change::SHARED_FILE.finding(message, fix))
}

fn shared_on_host(member: &MemberFiles, files: &[SharedFile]) -> Option<Finding> {
    let other = files.first()?.other_etcd.display();
    let paths = text::list(files.iter().map(|file| file.path.display()));
    let message = format!(
        "on the host of {}, the etcd of {other} uses {paths} too, and would lose its CA",
        member.name()
    );
    Some(
        change::SHARED_FILE
            .finding(
                message,
                "copy those files to separate paths, point that etcd's settings at the copies, \
                 and restart it",
            )
            .fatal(),
    )
}

/// Returns the CA that a port moves to from `current`.
fn next_ca(
    side: Side,
    current: Option<&ClusterCa>,
    given: Option<&ClusterCa>,
    cluster_dir: &ClusterDirectory,
    now: Timestamp,
) -> Result<ClusterCa, Finding> {
    let is_current =
        |ca: &ClusterCa| current.is_some_and(|current| current.certificate == ca.certificate);
    if given.is_some_and(is_current) {
        let fix = "name the new CA, or leave it out to create one";
        return Err(
            change::DIRECTORY_CONFLICT.finding("that is the CA that the cluster already has", fix)
        );
    }
    let is_trusted = |ca: &ClusterCa| {
        cluster_dir
            .members
            .iter()
            .any(|member| member.trusted_on(side).contains(&ca.certificate))
    };
    // A run that was killed as it ended a rotation leaves a copy of the current CA. And a new CA
    // that no member trusts yet may be exchanged for another.
    let stored = cluster_dir
        .next_ca_of(side)
        .filter(|stored| !is_current(stored) && (given.is_none() || is_trusted(stored)));
    choose_ca(side, stored.cloned(), given, cluster_dir, now)
}

pub struct DropOldCa;

impl Procedure for DropOldCa {
    fn command(&self) -> String {
        "rotate-ca --finish".to_owned()
    }

    fn scope(&self) -> Scope<'_> {
        Scope::ClosesAccess
    }

    fn prepare(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &mut Journal,
        now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        Ok(check_dates(cluster_dir.next_ca.as_ref(), now))
    }

    fn runbook(
        &self,
        situation @ Situation {
            cluster_dir,
            journal,
            ..
        }: &Situation,
    ) -> Result<Runbook, Finding> {
        let update_api_servers =
            update_api_servers_and_config_map(&ApiServerUpdate::OnlyOurCa, situation);
        if cluster_dir.next_ca.is_none() && situation.is_repeat {
            return Ok(update_api_servers);
        }
        let members_trust_both = cluster_dir
            .members
            .iter()
            .all(|member| TrustBothCas.is_in_files(member, cluster_dir, journal));
        if !members_trust_both || !ClientFilesUpdate::TrustBothCas.is_in_files(cluster_dir, journal)
        {
            return Err(next_steps::nothing_to_finish("rotate-ca"));
        }
        Ok(update_each_member(&Reissue, situation)
            .then(update_each_member(&TrustOnlyNewCa, situation))
            .step(ClientFilesUpdate::TrustOnlyNewCa)
            .then(update_api_servers)
            .findings(lagging_api_servers(situation, cluster_dir.next_ca.as_ref()))
            .caution("Any client without the new CA and a certificate from it will lose access."))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        next_steps::after_new_certificates(
            "The members trust only the new CA.",
            dir,
            has_updated_api_servers,
        )
    }
}

#[derive(Clone)]
struct TrustBothCas;

impl MemberUpdate for TrustBothCas {
    fn describe(&self, _member: &str) -> Update {
        Update::by_restart(StepKind::TrustBothCas, "trust the new CA as well")
    }

    fn edit(
        &self,
        member: &mut MemberFiles,
        cluster_dir: &ClusterDirectory,
        now: Timestamp,
    ) -> Result<(), Finding> {
        for side in Side::BOTH {
            member.trust(side, &cluster_dir.next_issuer(side, now)?.ca.certificate);
        }
        Ok(())
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        cluster_dir: &ClusterDirectory,
        _journal: &Journal,
    ) -> bool {
        Side::BOTH.into_iter().all(|side| {
            cluster_dir
                .next_ca_of(side)
                .is_some_and(|next| member.trusted_on(side).contains(&next.certificate))
        })
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        running.trusts_cas_of(member)
    }
}

#[derive(Clone)]
struct Reissue;

impl MemberUpdate for Reissue {
    fn describe(&self, _member: &str) -> Update {
        Update::by_reload(
            StepKind::Reissue,
            "give it keys and certificates from the new CA",
        )
    }

    /// A CA is often replaced because the cluster directory leaked, and the members' keys with it.
    fn edit(
        &self,
        member: &mut MemberFiles,
        cluster_dir: &ClusterDirectory,
        now: Timestamp,
    ) -> Result<(), Finding> {
        for side in member.tls_sides() {
            member.issue(
                side,
                &cluster_dir.next_issuer(side, now)?,
                KeyPolicy::Replace,
            )?;
        }
        Ok(())
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        cluster_dir: &ClusterDirectory,
        _journal: &Journal,
    ) -> bool {
        member
            .tls_sides()
            .into_iter()
            .all(|side| cluster_dir.is_from_next_ca(member, side))
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        running.serves_certificates_of(member)
    }
}

#[derive(Clone)]
struct TrustOnlyNewCa;

impl MemberUpdate for TrustOnlyNewCa {
    fn describe(&self, _member: &str) -> Update {
        Update::by_restart(StepKind::TrustOnlyNewCa, "trust only the new CA")
    }

    fn edit(
        &self,
        member: &mut MemberFiles,
        cluster_dir: &ClusterDirectory,
        now: Timestamp,
    ) -> Result<(), Finding> {
        for side in Side::BOTH {
            member.set_trusted(
                side,
                vec![cluster_dir.next_issuer(side, now)?.ca.certificate.clone()],
            );
        }
        Ok(())
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        cluster_dir: &ClusterDirectory,
        _journal: &Journal,
    ) -> bool {
        Side::BOTH.into_iter().all(|side| {
            cluster_dir
                .next_ca_of(side)
                .is_some_and(|next| member.trusted_on(side) == [next.certificate.clone()])
        })
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        running.trusts_cas_of(member)
    }
}
