//! From HTTP to mutual TLS, in two halves. The API servers move to https between them.

use jiff::Timestamp;
use member_config::Side;
use net::Scheme::{Http, Https};
use report::Finding;

use super::new_ca::{check_dates, choose_ca};
use super::next_steps::{self, ControlPlaneTask};
use super::steps::{
    ApiServerUpdate, ClientFilesUpdate, MemberUpdate, Running, Update, lagging_api_servers,
    update_api_servers_and_config_map, update_each_member,
};
use crate::cluster_dir::{ClusterCa, ClusterDirectory, Journal, MemberFiles, StepKind};
use crate::engine::{Procedure, Runbook, Scope, Situation};

pub struct EnableTls {
    /// With None, a new CA is made.
    pub ca: Option<ClusterCa>,
}

impl Procedure for EnableTls {
    fn command(&self) -> String {
        "enable-tls".to_owned()
    }

    fn prepare(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &mut Journal,
        now: Timestamp,
    ) -> Result<Vec<Finding>, Finding> {
        cluster_dir.ca = Some(choose_ca(
            Side::Client,
            cluster_dir.ca.clone(),
            self.ca.as_ref(),
            cluster_dir,
            now,
        )?);
        Ok(check_dates(cluster_dir.ca.as_ref(), now))
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        Ok(update_each_member(&ServeHttps, situation)
            .then(update_each_member(&PeerHttps, situation))
            .step(ClientFilesUpdate::EnableTls)
            .then(update_api_servers_and_config_map(
                &ApiServerUpdate::EndpointsAndFiles,
                situation,
            )))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        let tasks = [
            ControlPlaneTask::CopyClientFiles,
            ControlPlaneTask::SyncEndpoints,
        ];
        let mut lines = next_steps::on_each_control_plane(dir, has_updated_api_servers, &tasks);
        lines.push(format!(
            "Then: kubeadm-etcd members enable-tls --finish --dir {dir}"
        ));
        lines
    }
}

pub struct CloseHttp;

impl Procedure for CloseHttp {
    fn command(&self) -> String {
        "enable-tls --finish".to_owned()
    }

    fn scope(&self) -> Scope<'_> {
        Scope::ClosesAccess
    }

    fn runbook(
        &self,
        situation @ Situation {
            cluster_dir,
            journal,
            ..
        }: &Situation,
    ) -> Result<Runbook, Finding> {
        let has_first_half = |member| {
            ServeHttps.is_in_files(member, cluster_dir, journal)
                && PeerHttps.is_in_files(member, cluster_dir, journal)
        };
        if !cluster_dir.members.iter().all(has_first_half) {
            return Err(next_steps::nothing_to_finish("enable-tls"));
        }
        Ok(update_each_member(&OnlyHttps, situation)
            .findings(lagging_api_servers(situation, cluster_dir.ca.as_ref()))
            .caution("Any client that still calls etcd over http will lose access."))
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["The members accept only https, and only with a client certificate.".to_owned()]
    }
}

/// Every member needs its peer certificate before any has an https peer URL, so this brings both
/// certificates.
#[derive(Clone)]
struct ServeHttps;

impl MemberUpdate for ServeHttps {
    fn describe(&self, _member: &str) -> Update {
        let purpose = "give it certificates, and serve https to clients as well";
        Update {
            moves_to_tls: true,
            ..Update::by_restart(StepKind::ServeHttps, purpose)
        }
    }

    fn edit(
        &self,
        member: &mut MemberFiles,
        cluster_dir: &ClusterDirectory,
        now: Timestamp,
    ) -> Result<(), Finding> {
        for side in Side::BOTH {
            if !member.has_tls(side) {
                member.prepare_tls(side, &cluster_dir.issuer_of(side, None, now)?)?;
            }
        }
        if !member.schemes(Side::Client).contains(&Https) {
            member.set_schemes(Side::Client, &[Http, Https])?;
        }
        Ok(())
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        _cluster_dir: &ClusterDirectory,
        _journal: &Journal,
    ) -> bool {
        member.tls_sides() == Side::BOTH && member.schemes(Side::Client).contains(&Https)
    }

    fn is_running(&self, _member: &MemberFiles, running: &Running) -> bool {
        running
            .listed
            .client_endpoints()
            .any(|url| url.scheme == Https)
            && running
                .asked
                .endpoint()
                .is_some_and(|url| url.scheme == Https)
    }
}

#[derive(Clone)]
struct PeerHttps;

impl MemberUpdate for PeerHttps {
    fn describe(&self, _member: &str) -> Update {
        Update {
            moves_to_tls: true,
            ..Update::by_restart(StepKind::PeerHttps, "move its peer URL to https")
        }
    }

    fn edit(
        &self,
        member: &mut MemberFiles,
        _cluster_dir: &ClusterDirectory,
        _now: Timestamp,
    ) -> Result<(), Finding> {
        Ok(member.set_schemes(Side::Peer, &[Https])?)
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        _cluster_dir: &ClusterDirectory,
        _journal: &Journal,
    ) -> bool {
        member.schemes(Side::Peer) == [Https]
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        running
            .listed
            .peer_endpoints()
            .all(|url| url.scheme == Https)
            && running.serves_certificates_of(member)
    }
}

#[derive(Clone)]
struct OnlyHttps;

impl MemberUpdate for OnlyHttps {
    fn describe(&self, _member: &str) -> Update {
        Update::by_restart(StepKind::CloseHttp, "serve only https to clients")
    }

    fn edit(
        &self,
        member: &mut MemberFiles,
        cluster_dir: &ClusterDirectory,
        now: Timestamp,
    ) -> Result<(), Finding> {
        member.set_schemes(Side::Client, &[Https])?;
        member
            .settings
            .set_schemes("listen-client-http-urls", &[Https])?;
        for side in Side::BOTH {
            // An adopted member that has asked for no certificates so far has no file of CAs.
            if member.trusted_on(side).is_empty() {
                member.trust(
                    side,
                    &cluster_dir.issuer_of(side, None, now)?.ca.certificate,
                );
            }
            member.demand_certificates(side)?;
        }
        Ok(())
    }

    fn is_in_files(
        &self,
        member: &MemberFiles,
        _cluster_dir: &ClusterDirectory,
        _journal: &Journal,
    ) -> bool {
        member.schemes(Side::Client) == [Https]
            && Side::BOTH
                .iter()
                .all(|&side| member.demands_certificates(side))
    }

    fn is_running(&self, member: &MemberFiles, running: &Running) -> bool {
        running
            .listed
            .client_endpoints()
            .all(|url| url.scheme == Https)
            && running.on_each_port(member, |_, handshake| handshake.asked_for.is_some())
    }
}
