//! Rules for the files in `certificatesDir`, and the plan for those that are missing.

use std::path::Path;

use jiff::Timestamp;
use kubeadm_config::certs::{
    Ca, CaPlan, CaState, Leaf, MissingLeaf, Part, PemFile, Plan, ServiceAccount, load_pair,
};
use kubeadm_config::kubeadm::{
    ClusterConfig, DEFAULT_CERTIFICATES_DIR, KUBERNETES_DIR, NodeFacts, NodeRole,
};
use kubeadm_config::pod::ApiServerPod;
use observe::node_pki::{CaFiles, NodePki};
use pki::{Authority, KeyKind, PrivateKey};
use report::codes::cert;
use report::{Finding, Severity, value_or_report};

use super::certificates::check_ca;

const RESTORE: &str = "restore it from a backup or from another control-plane node";
const DOWNLOAD: &str = "set controlPlane.certificateKey so that it is downloaded, or copy it from \
                        a control-plane node";

/// Everything in the directory. The plan is good only if no finding is an error.
///
/// `requests` is the directory of signing requests, if the user gave one.
pub fn examine(
    pki: &NodePki,
    cluster: &ClusterConfig,
    (role, node, pod): (NodeRole, &NodeFacts, &ApiServerPod),
    requests: Option<&Path>,
    now: Timestamp,
) -> (Vec<Finding>, Plan) {
    let mut examiner = Examiner {
        cluster,
        pki,
        role,
        now,
        findings: Vec::new(),
        plan: Plan::default(),
    };
    for ca in &pki.cas {
        let Some(state) = examiner.examine_ca(ca) else {
            continue;
        };
        let leaves: Vec<_> = ca
            .leaves
            .iter()
            .filter_map(|leaf| examiner.examine_leaf((ca, &state), leaf, (node, pod)))
            .collect();
        if matches!(state, CaState::Keyless(_)) {
            examiner.note_keyless(ca, &leaves, requests);
            if ca.ca == Ca::Kubernetes && requests.is_none() {
                examiner.note_absent_kubeconfigs(&ca.files[1]);
            }
        }
        examiner.plan.cas.push(CaPlan {
            ca: ca.ca,
            state,
            leaves,
        });
    }
    examiner.examine_service_account();
    (examiner.findings, examiner.plan)
}

/// Examines one part of a first node's directory, with the CA that signs it.
pub fn examine_part(
    pki: &NodePki,
    cluster: &ClusterConfig,
    part: Part,
    node: (&NodeFacts, &ApiServerPod),
    now: Timestamp,
) -> (Vec<Finding>, Plan) {
    let role = NodeRole::Init;
    let mut examiner = Examiner {
        cluster,
        pki,
        role,
        now,
        findings: Vec::new(),
        plan: Plan::default(),
    };
    if part == Part::ServiceAccount {
        examiner.examine_service_account();
    }
    for ca in pki.cas.iter().filter(|ca| Some(ca.ca) == part.ca()) {
        let Some(state) = examiner.examine_ca(ca) else {
            continue;
        };
        if matches!((part, &state), (Part::Leaf(_), CaState::New)) {
            let fix = format!(
                "copy it there, or for a new CA run kubeadm-etcd init phase certs {} first",
                ca.ca.name()
            );
            let predicate = format!("does not exist, so nothing can sign {}", part.name());
            examiner.findings.push(
                ca.files[0]
                    .finding(&cert::PAIR_INCOMPLETE, predicate, fix)
                    .fatal(),
            );
            continue;
        }
        let named = ca
            .leaves
            .iter()
            .filter(|leaf| part == Part::Leaf(leaf.leaf));
        let leaves: Vec<_> = named
            .filter_map(|leaf| examiner.examine_leaf((ca, &state), leaf, node))
            .collect();
        if matches!(state, CaState::Keyless(_)) {
            examiner.note_keyless(ca, &leaves, None);
        }
        examiner.plan.cas.push(CaPlan {
            ca: ca.ca,
            state,
            leaves,
        });
    }
    (examiner.findings, examiner.plan)
}

/// Examines the files that all control-plane nodes share. It also returns the CAs whose key is
/// elsewhere.
pub fn examine_shared<'a>(
    pki: &'a NodePki,
    cluster: &ClusterConfig,
    role: NodeRole,
    now: Timestamp,
) -> (Vec<Finding>, Vec<&'a CaFiles>) {
    let mut examiner = Examiner {
        cluster,
        pki,
        role,
        now,
        findings: Vec::new(),
        plan: Plan::default(),
    };
    let keyless = pki
        .cas
        .iter()
        .filter(|ca| matches!(examiner.examine_ca(ca), Some(CaState::Keyless(_))))
        .collect();
    examiner.examine_service_account();
    (examiner.findings, keyless)
}

/// Returns what a node needs from a CA whose key it does not get.
pub fn files_instead_of(ca: Ca, cluster: &ClusterConfig) -> String {
    let pairs = ca
        .leaves()
        .map(|leaf| format!("{0}.crt, {0}.key", leaf.stem()));
    text::list(
        pairs.chain(
            Leaf::kubeconfigs_for(NodeRole::Join, cluster)
                .filter(|leaf| leaf.ca() == ca)
                .map(Leaf::name),
        ),
    )
}

pub(super) struct Examiner<'a> {
    pub(super) cluster: &'a ClusterConfig,
    pub(super) pki: &'a NodePki,
    pub(super) role: NodeRole,
    pub(super) now: Timestamp,
    pub(super) findings: Vec<Finding>,
    pub(super) plan: Plan,
}

impl Examiner<'_> {
    /// Returns None if the CA is of no use.
    fn examine_ca(&mut self, ca: &CaFiles) -> Option<CaState> {
        let [file, key_file] = ca.files.clone();
        if file.is_missing() {
            let Some(reason) = self.reason_to_exist(ca, &key_file) else {
                return Some(CaState::New);
            };
            let fix = if self.role == NodeRole::Join {
                DOWNLOAD
            } else {
                RESTORE
            };
            self.findings.push(file.finding(
                &cert::PAIR_INCOMPLETE,
                format!("does not exist, and no new CA is made, as {reason}"),
                fix,
            ));
            return None;
        }
        let file = if self.pki.is_in_use {
            with_signer_first(file, &key_file)
        } else {
            file
        };
        let (bundle, key) = if key_file.is_missing() {
            (
                value_or_report(file.certificates(), &mut self.findings),
                None,
            )
        } else {
            load_pair(&file, &key_file, &mut self.findings)
        };
        // kubeadm signs and verifies with the first certificate alone.
        let certificate = bundle?.into_iter().next()?;
        self.findings
            .extend(check_ca(&certificate, &file.location, self.now));
        if !certificate.can_be_root() {
            let predicate = format!(
                "starts with {}, which lacks CA:TRUE or keyCertSign",
                certificate.subject
            );
            self.findings.push(file.finding(
                &cert::CHAIN_INVALID,
                predicate,
                "put the CA's own certificate first in the file",
            ));
            return None;
        }
        self.plan.reused.push(file.path);
        if key_file.is_missing() {
            return Some(CaState::Keyless(certificate));
        }
        self.check_key_kind(&key_file, key.as_ref()?);
        self.plan.reused.push(key_file.path);
        Some(CaState::Present(Authority {
            certificate,
            key: key?,
        }))
    }

    fn examine_service_account(&mut self) {
        let [public_file, key_file] = self.pki.service_account.clone();
        if key_file.is_missing() {
            let (reason, fix) = match (self.role, self.running_cluster()) {
                (NodeRole::Join, _) => (
                    "a joining node must have the cluster's".to_owned(),
                    DOWNLOAD,
                ),
                _ if !public_file.is_missing() => ("sa.pub exists".to_owned(), RESTORE),
                (_, Some(reason)) => (reason, RESTORE),
                _ => return self.plan.service_account = ServiceAccount::New,
            };
            let predicate = format!(
                "does not exist, and a new one would invalidate every service account token: {reason}"
            );
            return self
                .findings
                .push(key_file.finding(&cert::PAIR_INCOMPLETE, predicate, fix));
        }
        let key = match key_file.private_key() {
            Ok(key) => key,
            Err(finding) => return self.findings.push(finding),
        };
        self.check_key_kind(&key_file, &key);
        self.findings.extend(key_file.loose_mode());
        self.plan.reused.push(key_file.path.clone());
        match public_file.public_keys() {
            _ if public_file.is_missing() => {
                self.plan.service_account = ServiceAccount::LacksPublicKey(key.public)
            }
            Ok(keys) if keys.contains(&key.public) => self.plan.reused.push(public_file.path),
            Ok(_) => self.findings.push(public_file.finding(
                &cert::KEY_MISMATCH,
                "does not belong to sa.key, so the API server would refuse the tokens that it \
                 signs",
                "copy both from another control-plane node; or move sa.pub away, and prepare \
                 derives it from sa.key",
            )),
            Err(finding) => self.findings.push(finding),
        }
    }

    /// Returns why a missing CA should have been there.
    fn reason_to_exist(&self, ca: &CaFiles, key_file: &PemFile) -> Option<String> {
        if self.role == NodeRole::Join {
            return Some("a joining node must have the cluster's".to_owned());
        }
        if !key_file.is_missing() {
            return Some("its key exists".to_owned());
        }
        let signed = ca
            .leaves
            .iter()
            .find(|leaf| !leaf.files[0].is_missing())
            .map(|signed| signed.leaf);
        signed
            .map(|leaf| format!("{}.crt, which it signed, exists", leaf.stem()))
            .or_else(|| self.running_cluster())
    }

    fn running_cluster(&self) -> Option<String> {
        let kubelet = self.pki.sign_of_cluster.as_ref()?;
        let is_its_directory = self.cluster.certificates_dir == Path::new(DEFAULT_CERTIFICATES_DIR);
        is_its_directory.then(|| {
            format!(
                "{} shows that this node is already in a cluster",
                kubelet.display()
            )
        })
    }

    pub(super) fn check_key_kind(&mut self, file: &PemFile, key: &PrivateKey) {
        let kind = key.public.kind;
        let wanted = self.cluster.algorithm;
        if kind == KeyKind::Ed25519 {
            let finding = file.finding(
                &cert::ALGORITHM,
                "is an Ed25519 key, which Kubernetes cannot use here",
                "use an RSA or ECDSA key",
            );
            self.findings.push(finding.with_severity(Severity::Error));
        } else if kind != wanted.kind() && self.cluster.algorithm_is_stated {
            let predicate = format!("is an {kind} key, and the config asks for {wanted}");
            self.findings.push(file.finding(
                &cert::ALGORITHM,
                predicate,
                "nothing, to keep using it; otherwise replace the pair",
            ));
        }
    }

    fn note_keyless(&mut self, ca: &CaFiles, missing: &[MissingLeaf], requests: Option<&Path>) {
        let key = ca.files[1].path.display();
        let place = &ca.files[1].location;
        let names = text::list(
            missing
                .iter()
                .map(|missing| format!("{}.crt", missing.leaf.stem())),
        );
        let message = format!("{names} cannot be made here, as {key} does not exist");
        self.findings.extend((!missing.is_empty()).then(|| {
            match requests {
                None => cert::CA_KEYLESS
                    .finding(
                        message,
                        "run prepare with --csr-dir DIR to get keys and signing requests for that \
                         CA",
                    )
                    .at(place),
                Some(directory) => {
                    let fix = format!(
                        "have each NAME.csr in {} signed, save the result beside it as NAME.crt, \
                         and run this command again",
                        directory.display()
                    );
                    cert::CA_KEYLESS
                        .finding(message, fix)
                        .at(place)
                        .with_severity(Severity::Warning)
                }
            }
        }));
    }

    fn note_absent_kubeconfigs(&mut self, key: &PemFile) {
        let absent = self.pki.absent_kubeconfigs(self.role, self.cluster);
        let names = text::list(absent.iter().map(|leaf| leaf.name()));
        let message = format!(
            "without {}, kubeadm cannot make {names} in {KUBERNETES_DIR}",
            key.path.display()
        );
        let fix = "run prepare with --csr-dir DIR, or make them where the CA's key is";
        self.findings.extend((!absent.is_empty()).then(|| {
            cert::KUBECONFIG_MISSING
                .finding(message, fix)
                .at(&key.location)
        }));
    }
}

/// In the middle of a rotation `ca.crt` holds the old CA and the new one, in either order.
fn with_signer_first(mut file: PemFile, key_file: &PemFile) -> PemFile {
    if let (Ok(mut bundle), Ok(key)) = (file.certificates(), key_file.private_key()) {
        bundle.sort_by_key(|ca| ca.public_key != key.public);
        file.content = Ok(pki::bundle(&bundle).into_bytes());
    }
    file
}
