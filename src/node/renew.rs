//! `renew`: new certificates for the keys that a node already has.
//!
//! Keeping the key changes one file a certificate, so a running program never meets a pair that does not match.

use std::collections::BTreeSet;
use std::path::Path;

use super::holdings::{Holding, Kind};
use super::{Goal, apply, etcd};
use crate::checks::certificates::{PemFile, judge_file, load_pair, missing_sans};
use crate::checks::disk::Disk;
use crate::codes::{cert, cluster, general};
use crate::context::Context;
use crate::files::{Batch, Mode};
use crate::kubeadm::{Ca, Cluster, NodeFacts};
use crate::pki::{self, Authority, Certificate, PrivateKey, Profile, Usage};
use crate::report::{Finding, Report, Severity};
use crate::words::{self, shell};

/// Where the new certificate comes from.
#[derive(Clone, Copy)]
pub enum Method<'a> {
    /// Signed here. The etcd client certificate needs its CA's key, and its certificate unless `caFile` has it.
    Sign {
        etcd_ca_key: Option<&'a PemFile>,
        etcd_ca_certificate: Option<&'a PemFile>,
    },
    Request(&'a Path),
    Install(&'a PemFile),
}

pub struct Renewal<'a> {
    pub cluster: &'a Cluster,
    pub node: &'a NodeFacts,
    pub context: &'a Context,
    pub method: Method<'a>,
    pub goal: Goal,
}

/// A certificate as it is, and what its successor must say.
struct Current<'a> {
    holding: &'a Holding,
    chain: Vec<Certificate>,
    key: PrivateKey,
    profile: Profile,
}

impl Renewal<'_> {
    /// `name` is a certificate's, or `all`.
    pub async fn run(&self, name: &str, report: &mut Report) -> Result<(), Finding> {
        let (root, is_all) = (&self.context.root, name == "all");
        let known = Kind::all_of(self.cluster);
        let kinds: Vec<_> = known.iter().filter(|kind| is_all || kind.name() == name).collect();
        if kinds.is_empty() {
            let fix = format!("name all, or one of {}", words::list(known.iter().map(|kind| kind.name())));
            return Err(general::USAGE.finding(format!("this config has no certificate named {name}"), fix));
        }
        let lock = self.goal.lock(&root.resolve(&self.cluster.certificates_dir), report);
        let (mut batch, mut renewed) = (Batch::default(), Vec::new());
        for kind in kinds {
            match kind.find(self.cluster, Disk::new(root)).transpose() {
                None => report.skip(kind.name(), "this node has none for this config"),
                Some(found) => match found.and_then(|holding| self.plan(&holding, is_all, &mut batch, report)) {
                    Ok(is_renewed) => renewed.extend(is_renewed.then_some(*kind)),
                    Err(finding) => report.stop(finding),
                },
            }
        }
        if let Some(external) =
            self.cluster.effective_external().filter(|_| renewed.contains(&Kind::ExternalEtcdClient))
        {
            report.add_all(etcd::check_files(self.cluster, &external, Disk::after(root, &batch), self.context).await.1);
        }
        if report.failed() {
            return Ok(());
        }
        if batch.effects().next().is_none() {
            return Err(cert::FILE_MISSING.finding(
                format!("this node has nothing to renew for {name}"),
                "run this on the node that has the certificate, or make it with prepare",
            ));
        }
        apply(&batch, lock.as_ref(), report)?;
        self.say_next(&renewed, report);
        Ok(())
    }

    /// Returns whether the batch now has a new certificate for the holding.
    fn plan(
        &self,
        holding: &Holding,
        is_one_of_all: bool,
        batch: &mut Batch,
        report: &mut Report,
    ) -> Result<bool, Finding> {
        let mut findings = Vec::new();
        let loaded = load_pair(&holding.certificate, &holding.key, &mut findings);
        report.add_all(findings);
        let (Some(chain), Some(key)) = loaded else { return Ok(false) };
        let Some(profile) = chain.first().map(|leaf| self.profile(holding.kind, leaf)) else { return Ok(false) };
        let current = Current { holding, chain, key, profile };
        let chain = match self.method {
            Method::Request(folder) => {
                let path = folder.join(format!("{}.csr", holding.kind.name()));
                let earlier = crate::files::read(&path).ok();
                batch.write(
                    path,
                    pki::signing_request(&current.profile, &current.key, earlier.as_deref())?,
                    Mode::Public,
                );
                return Ok(false);
            }
            Method::Install(file) => self.returned(&current, file, report)?,
            Method::Sign { etcd_ca_key, etcd_ca_certificate } => {
                match self.authority(&current, etcd_ca_key, etcd_ca_certificate)? {
                    Some(authority) => self.sign(&current, &authority, report)?,
                    None => {
                        report.add(self.needs_ca(&current, is_one_of_all));
                        return Ok(false);
                    }
                }
            }
        };
        let path = &holding.certificate.path;
        if batch.write(path, holding.file_with(&pki::bundle(&chain)), Mode::Kept) == crate::files::Effect::Replace {
            batch.back_up(path, None, self.context.now)?;
        }
        Ok(true)
    }

    /// What the old certificate said, and the SANs that the config has gained.
    fn profile(&self, kind: Kind, old: &Certificate) -> Profile {
        let mut profile = Profile::of(old);
        if let Kind::Own(_, leaf) = kind {
            let configured = leaf.profile(self.cluster, self.node).sans;
            profile.add_sans(
                configured
                    .into_iter()
                    .filter(|san| !self.node.guessed.contains(san) || !old.covers(san) && self.context.root.is_host()),
            );
        }
        if kind == Kind::ExternalEtcdClient && !old.allows(Usage::Client) {
            profile.usages.push(Usage::Client);
        }
        profile
    }

    /// None if the CA's key is not at hand.
    fn authority(
        &self,
        current: &Current,
        etcd_key: Option<&PemFile>,
        etcd_certificate: Option<&PemFile>,
    ) -> Result<Option<Authority>, Finding> {
        let own = |ca: Ca| {
            Some(Disk::new(&self.context.root).pki(self.cluster, ca.stem(), "key")).filter(|file| !file.is_missing())
        };
        let (own_key, ca_file) = match current.holding.kind {
            Kind::Own(ca, _) => (own(ca), &current.holding.ca),
            Kind::Kubeconfig(_) => (own(Ca::Kubernetes), &current.holding.ca),
            Kind::ExternalEtcdClient => (None, etcd_certificate.unwrap_or(&current.holding.ca)),
        };
        let Some(key_file) = own_key.as_ref().or(etcd_key.filter(|_| current.holding.kind == Kind::ExternalEtcdClient))
        else {
            return Ok(None);
        };
        let key = key_file.private_key()?;
        let candidates = ca_file.certificates()?.into_iter().chain(current.chain.iter().skip(1).cloned());
        let certificate =
            candidates.filter(|ca| ca.public_key == key.public).max_by_key(|ca| ca.not_after).ok_or_else(|| {
                let fix = "give that CA's own key; if etcd has a separate CA for clients, add --etcd-ca-cert";
                key_file.finding(&cert::KEY_MISMATCH, format!("is not the key of a CA in {}", ca_file.title), fix)
            })?;
        Ok(Some(Authority { certificate, key }))
    }

    fn sign(&self, current: &Current, authority: &Authority, report: &mut Report) -> Result<Vec<Certificate>, Finding> {
        let (ca, now) = (&authority.certificate, self.context.now);
        let leaf = authority.issue(&current.profile, &current.key.public, self.cluster.leaf_validity(ca, now))?;
        let files = (
            (&current.holding.certificate, std::slice::from_ref(&leaf)),
            (&current.holding.ca, std::slice::from_ref(ca)),
        );
        report.add_all(judge_file(
            files.0,
            files.1,
            &current.profile.usages,
            "set a longer certificateValidityPeriod",
            now,
        ));
        // An intermediate that the trusted file lacks has to travel with the leaf.
        let is_trusted = current.holding.ca.certificates().is_ok_and(|trusted| trusted.contains(ca));
        let above =
            std::iter::once(ca).chain(current.chain.iter().skip(1).filter(|old| old.public_key != ca.public_key));
        Ok(std::iter::once(leaf).chain(above.filter(|_| !is_trusted && !ca.is_self_issued()).cloned()).collect())
    }

    /// Judges a certificate that was signed elsewhere.
    fn returned(
        &self,
        Current { holding, key, profile, .. }: &Current,
        file: &PemFile,
        report: &mut Report,
    ) -> Result<Vec<Certificate>, Finding> {
        let chain = file.certificates()?;
        let again = "have the request from --csr-dir signed as it is, with its extensions";
        let Some(leaf) = chain.first().filter(|leaf| leaf.public_key == key.public) else {
            return Err(file.finding(
                &cert::KEY_MISMATCH,
                format!("is not a certificate for {}", holding.key.title),
                again,
            ));
        };
        // The etcd client's chain is judged with the other etcd files, where etcd has the last word.
        if holding.kind != Kind::ExternalEtcdClient {
            report.add_all(judge_file(
                (file, &chain),
                (&holding.ca, &holding.ca.certificates()?),
                &profile.usages,
                again,
                self.context.now,
            ));
        }
        let missing = missing_sans(leaf, &profile.sans);
        report.add_all(
            (!missing.is_empty())
                .then(|| file.finding(&cert::SAN_MISSING, format!("lacks {}", words::list(missing)), again)),
        );
        let (new, old) = (&leaf.subject, &profile.subject);
        if (&new.common_name, &new.organizations) != (&old.common_name, &old.organizations) {
            report.add(file.finding(
                &cert::SUBJECT,
                format!("has the subject {new}, and rights were granted to {old}"),
                again,
            ));
        }
        Ok(chain)
    }

    /// `renew all` may leave a certificate out only while it is still valid.
    fn needs_ca(&self, current: &Current, is_one_of_all: bool) -> Finding {
        let name = current.holding.kind.name();
        let end = current.chain.first().map_or(self.context.now, |leaf| leaf.not_after);
        let by_request = format!(
            "run kubeadm-etcd renew {name} with --csr-dir DIR, have the request signed, then run it with --signed FILE"
        );
        let fix = if current.holding.kind == Kind::ExternalEtcdClient {
            format!("add --etcd-ca-key PATH; or {by_request}")
        } else {
            by_request
        };
        let predicate = format!(
            "cannot be renewed without its CA's key; it {} at {}",
            if end < self.context.now { "expired" } else { "ends" },
            words::moment(end)
        );
        let severity = if is_one_of_all && end >= self.context.now { Severity::Warning } else { Severity::Error };
        current.holding.certificate.finding(&cluster::RENEW_NEEDS_CA, predicate, fix).with_severity(severity)
    }

    fn say_next(&self, renewed: &[Kind], report: &mut Report) {
        let components: BTreeSet<_> = renewed.iter().filter_map(|kind| kind.component()).collect();
        report.set("restart", &components);
        if self.goal != Goal::Write {
            return;
        }
        if let Method::Request(folder) = self.method {
            report.say(format!(
                "Have each request in {} signed, then run: kubeadm-etcd renew NAME --config FILE --signed CERTIFICATE",
                shell(folder.display())
            ));
        }
        if !components.is_empty() {
            report.say(format!(
                "Restart {} on this node, as each reads its certificate at start:",
                words::list(&components)
            ));
            report.say_all(components.iter().map(|name| format!("  crictl stop $(crictl ps -q --name '^{name}$')")));
        }
        if renewed.contains(&Kind::Kubeconfig("admin.conf")) {
            report.say("Copy admin.conf again to wherever it is used, such as ~/.kube/config.");
        }
    }
}
