//! Checks the certificates that a node's CAs have signed.

use kubeadm_config::certs::{CaState, Leaf, MissingLeaf, PemFile, load_pair};
use kubeadm_config::kubeadm::{NodeFacts, NodeRole};
use kubeadm_config::pod::{ApiServerPod, Origin};
use observe::node_pki::{CaFiles, LeafFiles};
use pki::{Authority, Certificate, Profile, San};
use report::codes::cert;
use report::{Command, Fix};
use report::{Severity, value_or_report};
use text::shell;

use super::certificates::{check_file, describe_sans, missing_sans};
use crate::node_pki::Examiner;

impl Examiner<'_> {
    /// Returns the leaf if it has to be made.
    pub(super) fn examine_leaf(
        &mut self,
        (ca, state): (&CaFiles, &CaState),
        &LeafFiles {
            leaf,
            ref files,
            ref requested,
        }: &LeafFiles,
        (node, pod): (&NodeFacts, &ApiServerPod),
    ) -> Option<MissingLeaf> {
        let profile = leaf.profile(self.cluster, node);
        let [mut file, mut key_file] = files.clone();
        let is_in_place = !file.is_missing();
        if let (Some([returned, key]), CaState::Keyless(_), false) =
            (requested.clone(), state, is_in_place)
        {
            file = returned;
            key_file = if key_file.is_missing() { key } else { key_file };
        }
        let (
            CaState::Present(Authority {
                certificate: issuer,
                ..
            })
            | CaState::Keyless(issuer),
            false,
        ) = (state, file.is_missing())
        else {
            let key = (!key_file.is_missing())
                .then(|| key_file.private_key())
                .transpose();
            let key = value_or_report(key, &mut self.findings)?;
            return Some(MissingLeaf { leaf, profile, key });
        };
        // Neither prepare nor renew would know what kubeadm's flags said.
        let is_of_flags = self.cluster.is_implied && pod.origin != Origin::Manifest;
        let command = if is_of_flags {
            "this command"
        } else {
            "prepare"
        };
        let aside = [&file, &key_file]
            .into_iter()
            .filter(|file| !file.is_missing())
            .map(|file| {
                format!(
                    "mv --backup=numbered {0} {0}.old",
                    shell(file.path.display())
                )
            });
        let remake = Fix::by(
            format!("move it and its key away, and then run {command} again"),
            Command::Shell(aside.collect::<Vec<_>>().join(" && ")),
        );
        if key_file.is_missing() {
            self.findings.push(key_file.finding(
                &cert::PAIR_INCOMPLETE,
                "does not exist, and its certificate does",
                Fix::from("restore it; or ") + remake,
            ));
            return None;
        }
        let (chain, key) = load_pair(&file, &key_file, &mut self.findings);
        if let Some(key) = &key {
            self.check_key_kind(&key_file, key);
        }
        let chain = chain?;
        // Nor does renew take a join's config.
        let renewal = if is_of_flags || self.role == NodeRole::Join {
            remake.clone()
        } else {
            pod.command(&["renew", &leaf.name()]).into()
        };
        let roots = match ca.files[0].certificates() {
            Ok(bundle) if self.pki.is_in_use => bundle,
            _ => vec![issuer.clone()],
        };
        for finding in check_file(
            (&file, &chain),
            (&ca.files[0], &roots),
            &profile.usages,
            renewal.clone(),
            self.now,
        ) {
            let is_foreign = finding.is(&cert::UNTRUSTED) && matches!(state, CaState::Present(_));
            self.findings.push(if is_foreign {
                finding.with_fix(remake.clone())
            } else {
                finding
            });
        }
        self.check_sans(&file, chain.first()?, &profile, node, &renewal);
        self.findings.extend(
            Self::check_subject(leaf, chain.first()?, &profile, pod).map(
                |(predicate, severity)| {
                    file.finding(&cert::SUBJECT, predicate, remake.clone())
                        .with_severity(severity)
                },
            ),
        );
        if is_in_place {
            self.plan.reused.extend([file.path, key_file.path]);
        } else {
            self.plan.returned.push((leaf, [file, key_file]));
        }
        None
    }

    fn check_sans(
        &mut self,
        file: &PemFile,
        certificate: &Certificate,
        profile: &Profile,
        node: &NodeFacts,
        renewal: &Fix,
    ) {
        let missing = missing_sans(certificate, &profile.sans);
        // The node may have got its name and address from kubeadm's flags. A join gets them as we
        // do, and checks.
        let is_guess = self.role == NodeRole::Init
            && missing.iter().all(|san: &&San| node.guessed.contains(san));
        let source = if is_guess {
            ", which is a default that the config does not state"
        } else {
            ""
        };
        let predicate = format!(
            "lacks {}{source}; {}",
            text::list(&missing),
            describe_sans(certificate)
        );
        let severity = if is_guess {
            Severity::Warning
        } else {
            Severity::Error
        };
        self.findings.extend((!missing.is_empty()).then(|| {
            file.finding(&cert::SAN_MISSING, predicate, renewal.clone())
                .with_severity(severity)
        }));
    }

    fn check_subject(
        leaf: Leaf,
        certificate: &Certificate,
        profile: &Profile,
        pod: &ApiServerPod,
    ) -> Option<(String, Severity)> {
        let subject = &certificate.subject;
        let wanted = &profile.subject;
        let name = subject.common_name.as_deref().unwrap_or_default();
        let (fits, severity) = match leaf {
            Leaf::FrontProxyClient => {
                let lists = pod
                    .values("requestheader-allowed-names")
                    .filter(|names| !names.value.is_empty());
                let allowed: Vec<_> = lists.flat_map(|names| names.value.split(',')).collect();
                (
                    allowed.is_empty() || allowed.contains(&name),
                    Severity::Error,
                )
            }
            // A cluster may have its own binding for another subject.
            Leaf::KubeletClient => {
                // Where kubeadm binds the name, its older group is cluster-admin still.
                let by_name = wanted.organizations.is_empty();
                let is_admin = |group: &String| {
                    group == "system:masters"
                        || wanted.organizations.contains(group)
                        || (by_name && group == "kubeadm:cluster-admins")
                };
                (
                    subject.organizations.iter().any(is_admin)
                        || (by_name && subject.common_name == wanted.common_name),
                    Severity::Warning,
                )
            }
            _ => return None,
        };
        (!fits).then(|| {
            (
                format!("has the subject {subject}, and Kubernetes grants its rights to {wanted}"),
                severity,
            )
        })
    }
}
