//! To a new CA, in two halves. The API servers get both CAs and a new client certificate between them.

use jiff::Timestamp;

use member_config::Side;
use net::Scheme;
use report::Finding;
use report::codes::change;

use super::steps::{self, Carry, ControlPlaneUpdate, MemberUpdate, Running, Update, expired_ca};
use crate::engine::{Procedure, Runbook, Situation};
use crate::runtime::Activation;
use crate::site::{Issuer, Journal, KeyPolicy, MemberFiles, Site, SiteCa};

pub struct TrustNewCa {
    /// In place of a new one.
    pub ca: Option<SiteCa>,
    /// The same where the peer ports have a CA of their own.
    pub peer_ca: Option<SiteCa>,
}

impl Procedure for TrustNewCa {
    fn command(&self) -> String {
        "rotate-ca".to_owned()
    }

    fn prepare(&self, site: &mut Site, journal: &mut Journal, now: Timestamp) -> Result<Vec<Finding>, Finding> {
        if journal.replaces_expired_ca {
            return Ok(Vec::new());
        }
        if self.peer_ca.is_some() && site.peer_ca.is_none() {
            return Err(
                change::FOLDER_CONFLICT.finding("the peer ports have no CA of their own", "leave out --peer-ca-cert")
            );
        }
        let Site { ca, next_ca, peer_ca, next_peer_ca, members, options, signatures, .. } = site;
        let own_peer_ca = peer_ca.is_some().then_some((Side::Peer, &self.peer_ca, peer_ca, next_peer_ca));
        let mut findings = Vec::new();
        for (side, given, current, next) in [(Side::Client, &self.ca, ca, next_ca)].into_iter().chain(own_peer_ca) {
            let is_current =
                |ca: &SiteCa| current.as_ref().is_some_and(|current| current.certificate == ca.certificate);
            if given.as_ref().is_some_and(is_current) {
                let fix = "name the new CA, or none to have one made";
                return Err(change::FOLDER_CONFLICT.finding("that is the CA that the cluster already has", fix));
            }
            // A run that was killed as it ended a rotation leaves a copy of the CA. And a new CA that no member trusts
            // yet may be exchanged for another.
            let is_unused =
                |next: &SiteCa| !members.iter().any(|member| member.trusted_on(side).contains(&next.certificate));
            next.take_if(|next| is_current(next) || (given.is_some() && is_unused(next)));
            findings.extend(steps::provide_ca(side, next, given.as_ref(), (options, signatures.is_some()), now)?);
        }
        // Nobody can use an expired CA, so there is nothing to keep until a --finish.
        if expired_ca::has_struck(site, now) {
            (site.ca, site.peer_ca) = (site.next_ca.take(), site.next_peer_ca.take());
            expired_ca::begin(site, journal, KeyPolicy::Replace, now)?;
        } else if site.signatures.as_ref().is_some_and(|signatures| signatures.are_stored) {
            // Those that --finish will need go into the same round of requests.
            for mut member in site.members.clone() {
                if !(REISSUE.is_in_files)(&member, site, journal) {
                    (REISSUE.make)(&mut member, site, now)?;
                }
            }
        }
        Ok(findings)
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        if situation.journal.replaces_expired_ca {
            return Ok(expired_ca::runbook(situation, KeyPolicy::Replace));
        }
        let ports = || situation.site.members.iter().flat_map(|member| Side::BOTH.map(|side| (member, side)));
        if !ports().all(|(member, side)| member.schemes(side).contains(&Scheme::Https)) {
            return Err(steps::first_run("enable-tls", "not every port has TLS, so there is no CA to rotate"));
        }
        if !ports().all(|(member, side)| member.demands_certificates(side)) {
            return Err(steps::first_run(
                "enable-tls --finish",
                "not every port asks for a certificate, so there is no trust to rotate",
            ));
        }
        Ok(TRUST_BOTH.on_each_member(situation).then(BOTH_CAS.once()).then(Carry::Files.to_api_servers(situation)))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        let mut lines = steps::on_each_control_plane(
            has_updated_api_servers,
            [steps::copy_client_files(dir), steps::RESTART_API_SERVER.to_owned()],
        );
        lines.push(format!("Then: kubeadm-etcd members rotate-ca --finish --dir {dir}"));
        lines
    }

    fn absentees(&self, journal: &Journal) -> Option<&[String]> {
        journal.replaces_expired_ca.then_some(&[])
    }
}

static TRUST_BOTH: MemberUpdate = MemberUpdate {
    kind: "trust-both-cas",
    purpose: "trust the new CA as well",
    activation: Activation::Restart,
    moves_to_tls: false,
    make: |member, site, now| {
        Side::BOTH
            .into_iter()
            .try_for_each(|side| new_issuer(side, site, now).map(|issuer| member.trust(side, &issuer.ca.certificate)))
    },
    is_in_files: |member, site, _| {
        Side::BOTH
            .into_iter()
            .all(|side| site.next_ca_of(side).is_some_and(|next| member.trusted_on(side).contains(&next.certificate)))
    },
    is_running: trusts_as_in_its_files,
};

const BOTH_CAS: ControlPlaneUpdate = ControlPlaneUpdate {
    purpose: "write both CAs, and a client certificate from the new one",
    make: |site, now| {
        let before = site.clone();
        site.control_plane.trusted = before.trusted_cas();
        site.control_plane.issue(&new_issuer(Side::Client, &before, now)?, KeyPolicy::Replace)
    },
    is_in_files: |site, _| {
        site.next_ca.as_ref().zip(site.control_plane.client.as_ref()).is_some_and(|(next, pair)| next.signed(pair))
    },
};

pub struct DropOldCa;

impl Procedure for DropOldCa {
    fn command(&self) -> String {
        "rotate-ca --finish".to_owned()
    }

    fn prepare(&self, site: &mut Site, _journal: &mut Journal, now: Timestamp) -> Result<Vec<Finding>, Finding> {
        Ok(steps::judge_dates(site.next_ca.as_ref(), now))
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
        if situation.site.next_ca.is_none() && situation.is_repeat {
            return Ok(Carry::OnlyOurCa.to_api_servers(situation));
        }
        if !TRUST_BOTH.is_in_all_files(situation) || !(BOTH_CAS.is_in_files)(situation.site, situation.journal) {
            return Err(steps::nothing_to_finish("rotate-ca"));
        }
        Ok(REISSUE
            .on_each_member(situation)
            .then(TRUST_ONLY_NEW.on_each_member(situation))
            .then(ONLY_NEW_CA.once())
            .then(Carry::OnlyOurCa.to_api_servers(situation))
            .finding(steps::lagging_api_servers(situation, situation.site.next_ca.as_ref()))
            .caution("Any client without the new CA and a certificate from it will be cut off."))
    }

    fn afterwards(&self, dir: &str, has_updated_api_servers: bool) -> Vec<String> {
        let tasks = [steps::copy_client_files(dir), steps::RESTART_API_SERVER.to_owned()];
        [
            vec!["The members trust only the new CA.".to_owned()],
            steps::on_each_control_plane(has_updated_api_servers, tasks),
        ]
        .concat()
    }

    fn cuts_off_clients(&self) -> bool {
        true
    }
}

static REISSUE: MemberUpdate = MemberUpdate {
    kind: "reissue",
    purpose: "give it keys and certificates from the new CA",
    activation: Activation::Reload,
    moves_to_tls: false,
    // A CA is often replaced because the folder leaked, and the members' keys with it.
    make: |member, site, now| {
        member
            .tls_sides()
            .into_iter()
            .try_for_each(|side| member.issue(side, &new_issuer(side, site, now)?, KeyPolicy::Replace))
    },
    is_in_files: |member, site, _| {
        member
            .tls_sides()
            .into_iter()
            .all(|side| site.next_ca_of(side).zip(member.pair(side)).is_some_and(|(next, pair)| next.signed(pair)))
    },
    is_running: |member, running| running.serves_certificates_of(member),
};

static TRUST_ONLY_NEW: MemberUpdate = MemberUpdate {
    kind: "trust-only-new-ca",
    purpose: "trust only the new CA",
    activation: Activation::Restart,
    moves_to_tls: false,
    make: |member, site, now| {
        let trust = |side| {
            new_issuer(side, site, now).map(|issuer| member.set_trusted(side, vec![issuer.ca.certificate.clone()]))
        };
        Side::BOTH.into_iter().try_for_each(trust)
    },
    is_in_files: |member, site, _| {
        Side::BOTH
            .into_iter()
            .all(|side| site.next_ca_of(side).is_some_and(|next| member.trusted_on(side) == [next.certificate.clone()]))
    },
    is_running: trusts_as_in_its_files,
};

const ONLY_NEW_CA: ControlPlaneUpdate = ControlPlaneUpdate {
    purpose: "keep only the new CA, which becomes ca/ca.crt",
    make: |site, _| {
        if let Some(next) = &site.next_ca {
            site.control_plane.trusted = vec![next.certificate.clone()];
        }
        for (current, next) in [(&mut site.ca, &mut site.next_ca), (&mut site.peer_ca, &mut site.next_peer_ca)] {
            if let Some(next) = next.take() {
                // A killed run may have removed the next CA's key already, after it had been copied.
                *current = current.take().filter(|ca| ca.certificate == next.certificate).or(Some(next));
            }
        }
        Ok(())
    },
    is_in_files: |site, _| site.next_ca.is_none(),
};

fn new_issuer(side: Side, site: &Site, now: Timestamp) -> Result<Issuer<'_>, Finding> {
    let ca = site.next_ca_of(side).ok_or_else(|| steps::nothing_to_finish("rotate-ca"))?;
    Ok(site.issuer(ca, now))
}

/// A port names the CAs that it trusts when it asks for a certificate. Two may have the same name, so they are counted.
fn trusts_as_in_its_files(member: &MemberFiles, running: &Running) -> bool {
    running.on_each_port(member, |side, handshake| {
        let trusted = member.trusted_on(side);
        handshake
            .asked_for
            .as_ref()
            .is_some_and(|names| names.len() == trusted.len() && trusted.iter().all(|ca| names.contains(&ca.subject)))
    })
}
