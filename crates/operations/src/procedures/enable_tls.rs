//! From HTTP to mutual TLS, in two halves. The API servers move to https between them.

use jiff::Timestamp;

use member_config::Side;
use net::Scheme::{Http, Https};
use report::Finding;

use super::steps::{self, Carry, ControlPlaneUpdate, MemberUpdate, Update};
use crate::engine::{Procedure, Runbook, Situation};
use crate::runtime::Activation;
use crate::site::{Journal, Site, SiteCa};

pub struct EnableTls {
    /// In place of a new one.
    pub ca: Option<SiteCa>,
}

impl Procedure for EnableTls {
    fn command(&self) -> String {
        "enable-tls".to_owned()
    }

    fn prepare(&self, site: &mut Site, _journal: &mut Journal, now: Timestamp) -> Result<Vec<Finding>, Finding> {
        steps::provide_ca(Side::Client, &mut site.ca, self.ca.as_ref(), (&site.options, site.signatures.is_some()), now)
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        Ok(SERVE_HTTPS
            .on_each_member(situation)
            .then(PEER_HTTPS.on_each_member(situation))
            .then(CLIENT_FILES.once())
            .then(Carry::EndpointsAndFiles.to_api_servers(situation)))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        let mut lines = steps::on_each_control_plane(
            has_updated_api_servers,
            [steps::copy_client_files(dir), steps::sync_endpoints(dir)],
        );
        lines.push(format!("Then: kubeadm-etcd members enable-tls --finish --dir {dir}"));
        lines
    }
}

/// Every member needs its peer certificate before any has an https peer URL, so this brings both.
static SERVE_HTTPS: MemberUpdate = MemberUpdate {
    kind: "serve-https",
    purpose: "give it certificates, and serve https to clients as well",
    activation: Activation::Restart,
    moves_to_tls: true,
    make: |member, site, now| {
        for side in Side::BOTH {
            if !member.has_tls(side) {
                member.prepare_tls(side, &site.issuer_of(side, None, now)?)?;
            }
        }
        if !member.schemes(Side::Client).contains(&Https) {
            member.set_schemes(Side::Client, &[Http, Https]);
        }
        Ok(())
    },
    is_in_files: |member, _, _| member.tls_sides() == Side::BOTH && member.schemes(Side::Client).contains(&Https),
    is_running: |_, running| {
        running.listed.client_endpoints().any(|url| url.scheme == Https)
            && running.asked.endpoint().is_some_and(|url| url.scheme == Https)
    },
};

static PEER_HTTPS: MemberUpdate = MemberUpdate {
    kind: "peer-https",
    purpose: "move its peer URL to https",
    activation: Activation::Restart,
    moves_to_tls: true,
    make: |member, _, _| {
        member.set_schemes(Side::Peer, &[Https]);
        Ok(())
    },
    is_in_files: |member, _, _| member.schemes(Side::Peer) == [Https],
    is_running: |member, running| {
        running.listed.peer_endpoints().all(|url| url.scheme == Https) && running.serves_certificates_of(member)
    },
};

const CLIENT_FILES: ControlPlaneUpdate = ControlPlaneUpdate {
    purpose: "write the CA, a client certificate and the https endpoints",
    make: |site, now| {
        let before = site.clone();
        site.control_plane.complete(&before.issuer_of(Side::Client, None, now)?)?;
        site.publish();
        Ok(())
    },
    is_in_files: |site, _| {
        site.client_endpoints().iter().all(|url| url.scheme == Https)
            && site.control_plane.client.is_some()
            && site.is_published()
    },
};

pub struct CloseHttp;

impl Procedure for CloseHttp {
    fn command(&self) -> String {
        "enable-tls --finish".to_owned()
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        if !SERVE_HTTPS.is_in_all_files(situation) || !PEER_HTTPS.is_in_all_files(situation) {
            return Err(steps::nothing_to_finish("enable-tls"));
        }
        Ok(ONLY_HTTPS
            .on_each_member(situation)
            .finding(steps::lagging_api_servers(situation, situation.site.ca.as_ref()))
            .caution("Any client that still calls etcd over http will be cut off."))
    }

    fn afterwards(&self, _dir: &str, _has_updated_api_servers: bool) -> Vec<String> {
        vec!["The members take only https, and only with a client certificate.".to_owned()]
    }

    fn cuts_off_clients(&self) -> bool {
        true
    }
}

static ONLY_HTTPS: MemberUpdate = MemberUpdate {
    kind: "close-http",
    purpose: "serve only https to clients",
    activation: Activation::Restart,
    moves_to_tls: false,
    make: |member, _, _| {
        member.set_schemes(Side::Client, &[Https]);
        member.env.set_schemes("listen-client-http-urls", &[Https]);
        member.demand_certificates(Side::Client);
        member.demand_certificates(Side::Peer);
        Ok(())
    },
    is_in_files: |member, _, _| {
        member.schemes(Side::Client) == [Https] && Side::BOTH.iter().all(|&side| member.demands_certificates(side))
    },
    is_running: |member, running| {
        running.listed.client_endpoints().all(|url| url.scheme == Https)
            && running.on_each_port(member, |_, handshake| handshake.asked_for.is_some())
    },
};
