//! To a new CA, in two halves. The API servers get both CAs and a new client certificate between them.

use jiff::Timestamp;

use super::steps::{self, ControlPlaneUpdate, MemberUpdate, Running};
use crate::codes::change;
use crate::config::member::Side;
use crate::engine::{Procedure, Runbook, Situation};
use crate::net::Scheme;
use crate::report::Finding;
use crate::runtime::Activation;
use crate::site::{Issuer, Journal, KeyPolicy, MemberFiles, Site, SiteCa};

pub struct TrustNewCa {
    /// In place of a new one.
    pub ca: Option<SiteCa>,
}

impl Procedure for TrustNewCa {
    fn command(&self) -> String {
        "rotate-ca".to_owned()
    }

    fn prepare(&self, site: &mut Site, _journal: &mut Journal, now: Timestamp) -> Result<Vec<Finding>, Finding> {
        let is_current = |ca: &SiteCa| site.ca.as_ref().is_some_and(|current| current.certificate == ca.certificate);
        if self.ca.as_ref().is_some_and(is_current) {
            let fix = "name the new CA, or none to have one made";
            return Err(change::FOLDER_CONFLICT.finding("--ca-cert is the CA that the cluster already has", fix));
        }
        // A run that was killed as it ended a rotation leaves a copy of the CA. And a new CA that no member trusts yet
        // may be exchanged for another.
        let is_unused = |next: &SiteCa| !site.members.iter().any(|member| member.trusted.contains(&next.certificate));
        site.next_ca.take_if(|next| is_current(next) || (self.ca.is_some() && is_unused(next)));
        steps::provide_ca(&mut site.next_ca, self.ca.as_ref(), &site.options, now)
    }

    fn runbook(&self, situation: &Situation) -> Result<Runbook, Finding> {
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
        Ok(TRUST_BOTH.on_each_member(situation).then(BOTH_CAS.once()))
    }

    fn afterwards(&self, dir: &str) -> Vec<String> {
        let finish = format!("Then: kubeadm-etcd members rotate-ca --finish --dir {dir}");
        vec![
            steps::ON_EACH_CONTROL_PLANE.to_owned(),
            steps::copy_client_files(dir),
            steps::RESTART_API_SERVER.to_owned(),
            finish,
        ]
    }
}

static TRUST_BOTH: MemberUpdate = MemberUpdate {
    kind: "trust-both-cas",
    purpose: "trust the new CA as well",
    activation: Activation::Restart,
    moves_to_tls: false,
    make: |member, site, now| new_issuer(site, now).map(|issuer| member.trust(&issuer.ca.certificate)),
    is_in_files: |member, site, _| site.next_ca.as_ref().is_some_and(|next| member.trusted.contains(&next.certificate)),
    is_running: |member, running| trusted_count(member, running).is_some_and(|count| count >= member.trusted.len()),
};

const BOTH_CAS: ControlPlaneUpdate = ControlPlaneUpdate {
    purpose: "write both CAs, and a client certificate from the new one",
    make: |site, now| {
        let before = site.clone();
        site.control_plane.trusted = before.trusted_cas();
        site.control_plane.issue(&new_issuer(&before, now)?, KeyPolicy::Replace)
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
            return Ok(Runbook::default());
        }
        if !TRUST_BOTH.is_in_all_files(situation) || !(BOTH_CAS.is_in_files)(situation.site, situation.journal) {
            return Err(steps::nothing_to_finish("rotate-ca"));
        }
        let runbook =
            REISSUE.on_each_member(situation).then(TRUST_ONLY_NEW.on_each_member(situation)).then(ONLY_NEW_CA.once());
        Ok(runbook.caution("An API server without the new CA bundle and client certificate will be cut off."))
    }

    fn afterwards(&self, dir: &str) -> Vec<String> {
        let done = format!("The members trust only the new CA. {}", steps::ON_EACH_CONTROL_PLANE);
        vec![done, steps::copy_client_files(dir), steps::RESTART_API_SERVER.to_owned()]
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
            .try_for_each(|side| member.issue(side, &new_issuer(site, now)?, KeyPolicy::Replace))
    },
    is_in_files: |member, site, _| {
        member
            .tls_sides()
            .into_iter()
            .all(|side| site.next_ca.as_ref().zip(member.pair(side)).is_some_and(|(next, pair)| next.signed(pair)))
    },
    is_running: |member, running| running.serves_certificate_of(member),
};

static TRUST_ONLY_NEW: MemberUpdate = MemberUpdate {
    kind: "trust-only-new-ca",
    purpose: "trust only the new CA",
    activation: Activation::Restart,
    moves_to_tls: false,
    make: |member, site, now| new_issuer(site, now).map(|issuer| member.trusted = vec![issuer.ca.certificate.clone()]),
    is_in_files: |member, site, _| {
        site.next_ca.as_ref().is_some_and(|next| member.trusted == [next.certificate.clone()])
    },
    is_running: |member, running| trusted_count(member, running) == Some(1),
};

const ONLY_NEW_CA: ControlPlaneUpdate = ControlPlaneUpdate {
    purpose: "keep only the new CA, which becomes ca/ca.crt",
    make: |site, _| {
        if let Some(next) = site.next_ca.take() {
            site.control_plane.trusted = vec![next.certificate.clone()];
            // A killed run may have removed next.key already, after it had been copied.
            site.ca = site.ca.take().filter(|ca| ca.certificate == next.certificate).or(Some(next));
        }
        Ok(())
    },
    is_in_files: |site, _| site.next_ca.is_none(),
};

fn new_issuer(site: &Site, now: Timestamp) -> Result<Issuer<'_>, Finding> {
    Ok(Issuer {
        ca: site.next_ca.as_ref().ok_or_else(|| steps::nothing_to_finish("rotate-ca"))?,
        options: &site.options,
        now,
    })
}

/// How many CAs the running member trusts, if those of its files are among them. Two may have the same name.
fn trusted_count(member: &MemberFiles, running: &Running) -> Option<usize> {
    let names = running.client.handshake.asked_for.as_ref()?;
    member.trusted.iter().all(|ca| names.contains(&ca.subject)).then_some(names.len())
}
