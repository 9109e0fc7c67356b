//! Makes one certificate's successor, or the request for it.

use host::Context;
use host::files::{Backup, Batch, FileMode};
use kubeadm_config::certs::{Home, Issued, PemFile, Request, RequestDirectory, Signer, load_pair};
use kubeadm_config::pod::Origin;
use observe::node_certificates::NodeCertificate;
use operations::round_trip::Signed;
use pki::{Authority, Identity, Profile, Usage, Validity};
use report::codes::cert;
use report::{Finding, Findings};
use rules::certificates::check_file;
use rules::{renewal, signed};

use crate::commands::this_node::ThisNode;

/// This says where the new certificate comes from.
pub enum Method {
    /// It is signed here. The etcd client certificate needs its CA's key, and its certificate
    /// unless `caFile` has it.
    Sign {
        etcd_ca_key: Option<PemFile>,
        etcd_ca_certificate: Option<PemFile>,
    },
    Request(RequestDirectory),
    Install(PemFile),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Manner {
    Ours,
    /// No SAN is added. A certificate that the node lacks, or that is valid and cannot be signed
    /// here, fails no run.
    Kubeadms,
}

pub(super) struct Issuer<'a> {
    pub node: &'a ThisNode,
    pub context: &'a Context,
    pub method: &'a Method,
    pub manner: Manner,
}

impl Issuer<'_> {
    /// Returns whether the batch now has a new certificate in the old one's place.
    pub fn issue(
        &self,
        held: &NodeCertificate,
        is_one_of_all: bool,
        batch: &mut Batch,
        found: &mut Findings,
    ) -> Result<bool, Finding> {
        let now = self.context.now;
        let mut findings = Vec::new();
        let (chain, key) = load_pair(&held.certificate, &held.key, &mut findings);
        found.add(findings);
        let Some(old) = chain
            .zip(key)
            .and_then(|(chain, key)| Identity::new(&chain, key))
        else {
            return Ok(false);
        };
        let profile = self.profile(held, &old);
        let mut install = |chain: &[pki::Certificate]| {
            batch
                .write(
                    &held.certificate.path,
                    held.file_with(&pki::bundle(chain)),
                    FileMode::Kept,
                )
                .backup = Backup::Beside;
            Ok(true)
        };
        let signer = match &self.method {
            Method::Install(file) => {
                // The etcd client's chain is checked with the other etcd files, where etcd has the
                // last word.
                let cas = if held.is_external {
                    Vec::new()
                } else {
                    signed::likely_signer(held.ca.certificates()?, file)
                };
                let request = Request {
                    name: held.leaf.name(),
                    profile,
                    key: old.key,
                    has_new_key: false,
                    cas,
                    previous: None,
                };
                let Signed { identity, findings } = Signed::check(file, &request, &[], now)?;
                found.add(findings);
                return install(&identity.chain());
            }
            Method::Request(directory) => Some(Signer::Requests(directory.clone())),
            Method::Sign {
                etcd_ca_key,
                etcd_ca_certificate,
            } => self.signer(
                held,
                &old,
                etcd_ca_key.as_ref(),
                etcd_ca_certificate.as_ref(),
            )?,
        };
        let Some(signer) = signer else {
            found.add(renewal::needs_ca(held, &old.leaf, is_one_of_all, now));
            return Ok(false);
        };
        let ca = if let Signer::Key { authority, .. } = &signer {
            &authority.certificate
        } else {
            &old.leaf
        };
        match signer.issue(
            held.leaf,
            &profile,
            old.key.clone(),
            self.validity(&old.leaf, ca),
        )? {
            Issued::Certificate(new) => {
                let chain = new.chain();
                let roots = std::slice::from_ref(ca);
                let fix = "set a longer certificateValidityPeriod";
                found.add(check_file(
                    (&held.certificate, &chain[..1]),
                    (&held.ca, roots),
                    &profile.usages,
                    fix,
                    now,
                ));
                install(&chain)
            }
            Issued::Request(path, request) => {
                batch.write(path, request, FileMode::Public);
                Ok(false)
            }
        }
    }

    /// Where the config's period is not known, the new certificate ends no sooner than the old one.
    fn validity(&self, old: &pki::Certificate, ca: &pki::Certificate) -> Validity {
        let usual = self.node.cluster.leaf_validity(ca, self.context.now);
        if self.node.cluster.is_implied {
            Validity {
                not_after: usual.not_after.max(old.not_after),
                ..usual
            }
        } else {
            usual
        }
    }

    /// Returns what the old certificate said, and the SANs that the config has gained.
    fn profile(&self, held: &NodeCertificate, Identity { leaf: old, .. }: &Identity) -> Profile {
        let mut profile = Profile::of(old);
        if held.leaf.home() == Home::CertificatesDir && self.manner == Manner::Ours {
            let may_guess =
                self.context.host.is_running() && self.node.pod.origin != Origin::Manifest;
            let is_wanted = |san: &pki::San| {
                !self.node.facts.guessed.contains(san) || (!old.covers(san) && may_guess)
            };
            profile.add_sans(
                held.leaf
                    .profile(&self.node.cluster, &self.node.facts)
                    .sans
                    .into_iter()
                    .filter(is_wanted),
            );
        }
        if held.is_external && !old.allows(Usage::Client) {
            profile.usages.push(Usage::Client);
        }
        profile
    }

    /// Returns None if the CA's key is not at hand.
    fn signer(
        &self,
        held: &NodeCertificate,
        old: &Identity,
        etcd_key: Option<&PemFile>,
        etcd_certificate: Option<&PemFile>,
    ) -> Result<Option<Signer>, Finding> {
        let own_key = Some(PemFile::in_pki(
            &*self.context.host,
            &self.node.cluster,
            held.leaf.ca().stem(),
            "key",
        ))
        .filter(|file| !file.is_missing());
        let (key_file, ca_file) = if held.is_external {
            (etcd_key, etcd_certificate.unwrap_or(&held.ca))
        } else {
            (own_key.as_ref(), &held.ca)
        };
        let Some(key_file) = key_file else {
            return Ok(None);
        };
        let key = key_file.private_key()?;
        let candidates = ca_file
            .certificates()?
            .into_iter()
            .chain(old.intermediates.clone());
        let certificate = candidates
            .filter(|ca| ca.public_key == key.public)
            .max_by_key(|ca| ca.not_after)
            .ok_or_else(|| {
                let fix = "give that CA's own key; if etcd has a separate CA for clients, add \
                           --etcd-ca-cert";
                key_file.finding(
                    &cert::KEY_MISMATCH,
                    format!("is not the key of a CA in {}", ca_file.title),
                    fix,
                )
            })?;
        // An intermediate that the trusted file lacks has to travel with the leaf.
        let travels = !certificate.is_self_issued()
            && !held
                .ca
                .certificates()
                .is_ok_and(|trusted| trusted.contains(&certificate));
        let above = std::iter::once(&certificate).chain(
            old.intermediates
                .iter()
                .filter(|other| other.public_key != key.public),
        );
        Ok(Some(Signer::Key {
            intermediates: if travels {
                above.cloned().collect()
            } else {
                Vec::new()
            },
            authority: Authority { certificate, key },
        }))
    }
}
