//! Rules for the files in `certificatesDir`, and the plan for those that are missing.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use super::certificates::{ChainStory, PemFile, describe_sans, judge_file, load_pair, missing_sans};
use super::disk::Disk;
use crate::codes::cert;
use crate::kubeadm::{Ca, Cluster, DEFAULT_CERTIFICATES_DIR, KUBERNETES_DIR, Leaf, NodeFacts, Role};
use crate::pki::{Authority, Certificate, KeyKind, PrivateKey, Profile, PublicKey, San};
use crate::report::{Finding, Location, Severity};
use crate::words::{self, shell};

const RESTORE: &str = "restore it from a backup or from another control-plane node";
const DOWNLOAD: &str = "set controlPlane.certificateKey so that it is downloaded, or copy it from a control-plane node";

/// What `prepare` has to make.
#[derive(Default)]
pub struct Plan {
    pub reused: Vec<PathBuf>,
    pub families: Vec<Family>,
    pub service_account: ServiceAccount,
    /// Signed certificates and their keys, to be copied from the folder of signing requests.
    pub returned: Vec<(Leaf, [PemFile; 2])>,
}

/// A CA and its missing leaves.
pub struct Family {
    pub ca: Ca,
    pub signer: Signer,
    pub leaves: Vec<MissingLeaf>,
}

pub enum Signer {
    New,
    Present(Authority),
    /// The key is elsewhere.
    Keyless(Certificate),
}

pub struct MissingLeaf {
    pub leaf: Leaf,
    pub profile: Profile,
    /// A key that is already there, and is kept.
    pub key: Option<PrivateKey>,
}

#[derive(Default)]
pub enum ServiceAccount {
    #[default]
    Present,
    New,
    LacksPublicKey(PublicKey),
}

/// Examines `certificatesDir`, collecting findings and a plan. The plan is good only if no finding is an error.
pub struct Examiner<'a> {
    cluster: &'a Cluster,
    disk: Disk<'a>,
    role: Role,
    now: Timestamp,
    pub findings: Vec<Finding>,
    pub plan: Plan,
}

impl<'a> Examiner<'a> {
    pub fn new(cluster: &'a Cluster, disk: Disk<'a>, role: Role, now: Timestamp) -> Self {
        Self { cluster, disk, role, now, findings: Vec::new(), plan: Plan::default() }
    }

    /// Everything in the folder. `requests` is the folder of signing requests, if the user gave one.
    pub fn examine_all(&mut self, node: &NodeFacts, requests: Option<&Path>) {
        for &ca in Ca::all_of(self.cluster) {
            let Some(signer) = self.examine_ca(ca) else { continue };
            let requests = requests.filter(|_| matches!(signer, Signer::Keyless(_)));
            let leaves: Vec<_> =
                ca.leaves().iter().filter_map(|&leaf| self.examine_leaf((ca, &signer), leaf, node, requests)).collect();
            if matches!(signer, Signer::Keyless(_)) {
                self.note_keyless(ca, &leaves, requests);
            }
            self.plan.families.push(Family { ca, signer, leaves });
        }
        self.examine_service_account();
    }

    /// None if the CA is of no use.
    pub fn examine_ca(&mut self, ca: Ca) -> Option<Signer> {
        let [file, key_file] = self.pair(ca.stem());
        if file.is_missing() {
            let Some(reason) = self.reason_to_exist(ca, &key_file) else { return Some(Signer::New) };
            let fix = if self.role == Role::Join { DOWNLOAD } else { RESTORE };
            self.findings.push(file.finding(
                &cert::PAIR_INCOMPLETE,
                format!("does not exist, and no new CA is made, as {reason}"),
                fix,
            ));
            return None;
        }
        let (bundle, key) = match key_file.is_missing() {
            true => (file.certificates().map_err(|finding| self.findings.push(finding)).ok(), None),
            false => load_pair(&file, &key_file, &mut self.findings),
        };
        // kubeadm signs and verifies with the first certificate alone.
        let certificate = bundle?.into_iter().next()?;
        let anchor = std::slice::from_ref(&certificate);
        let story = ChainStory { holder: &file.title, trust: &file.title, roots: anchor, renewal: "", now: self.now };
        self.findings.extend(story.judge(anchor, &[]).into_iter().map(|finding| finding.at(&file.location)));
        if !certificate.can_be_root() {
            let predicate = format!("starts with {}, which lacks CA:TRUE or keyCertSign", certificate.subject);
            self.findings.push(file.finding(
                &cert::CHAIN_INVALID,
                predicate,
                "put the CA's own certificate first in the file",
            ));
            return None;
        }
        self.plan.reused.push(file.path);
        if key_file.is_missing() {
            return Some(Signer::Keyless(certificate));
        }
        self.check_key_kind(&key_file, key.as_ref()?);
        self.plan.reused.push(key_file.path);
        Some(Signer::Present(Authority { certificate, key: key? }))
    }

    pub fn examine_service_account(&mut self) {
        let [key_file, public_file] = ["key", "pub"].map(|extension| self.disk.pki(self.cluster, "sa", extension));
        if key_file.is_missing() {
            let (reason, fix) = match (self.role, self.running_cluster()) {
                (Role::Join, _) => ("a joining node must have the cluster's".to_owned(), DOWNLOAD),
                _ if !public_file.is_missing() => ("sa.pub exists".to_owned(), RESTORE),
                (_, Some(reason)) => (reason, RESTORE),
                _ => return self.plan.service_account = ServiceAccount::New,
            };
            let predicate = format!("does not exist, and a new one would void every service account token: {reason}");
            return self.findings.push(key_file.finding(&cert::PAIR_INCOMPLETE, predicate, fix));
        }
        let key = match key_file.private_key() {
            Ok(key) => key,
            Err(finding) => return self.findings.push(finding),
        };
        self.check_key_kind(&key_file, &key);
        self.findings.extend(key_file.loose_mode());
        self.plan.reused.push(key_file.path.clone());
        match public_file.public_keys() {
            _ if public_file.is_missing() => self.plan.service_account = ServiceAccount::LacksPublicKey(key.public),
            Ok(keys) if keys.contains(&key.public) => self.plan.reused.push(public_file.path),
            Ok(_) => self.findings.push(public_file.finding(
                &cert::KEY_MISMATCH,
                "does not belong to sa.key, so the API server would refuse the tokens that it signs",
                "copy both from another control-plane node; or move sa.pub away, and prepare derives it from sa.key",
            )),
            Err(finding) => self.findings.push(finding),
        }
    }

    fn pair(&self, stem: &str) -> [PemFile; 2] {
        ["crt", "key"].map(|extension| self.disk.pki(self.cluster, stem, extension))
    }

    /// Why a missing CA should have been there.
    fn reason_to_exist(&self, ca: Ca, key_file: &PemFile) -> Option<String> {
        if self.role == Role::Join {
            return Some("a joining node must have the cluster's".to_owned());
        }
        if !key_file.is_missing() {
            return Some("its key exists".to_owned());
        }
        let signed = ca.leaves().iter().find(|leaf| !self.disk.pki(self.cluster, leaf.stem(), "crt").is_missing());
        signed.map(|leaf| format!("{}.crt, which it signed, exists", leaf.stem())).or_else(|| self.running_cluster())
    }

    fn running_cluster(&self) -> Option<String> {
        let kubelet = self.disk.resolve(Path::new(KUBERNETES_DIR).join("kubelet.conf"));
        let is_its_folder = self.cluster.certificates_dir == Path::new(DEFAULT_CERTIFICATES_DIR);
        (is_its_folder && kubelet.exists())
            .then(|| format!("{} shows that this node is already in a cluster", kubelet.display()))
    }

    fn check_key_kind(&mut self, file: &PemFile, key: &PrivateKey) {
        let (kind, wanted) = (key.public.kind, self.cluster.algorithm);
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
                "nothing, to go on using it; otherwise replace the pair",
            ));
        }
    }

    /// Returns the leaf if it has to be made.
    fn examine_leaf(
        &mut self,
        (ca, signer): (Ca, &Signer),
        leaf: Leaf,
        node: &NodeFacts,
        requests: Option<&Path>,
    ) -> Option<MissingLeaf> {
        let profile = leaf.profile(self.cluster, node);
        let [mut file, mut key_file] = self.pair(leaf.stem());
        let is_in_place = !file.is_missing();
        if let Some(folder) = requests.filter(|_| !is_in_place) {
            let request_file = |extension| PemFile::read(&folder.join(format!("{}.{extension}", leaf.name())));
            file = request_file("crt");
            key_file = if key_file.is_missing() { request_file("key") } else { key_file };
        }
        let (Signer::Present(Authority { certificate: issuer, .. }) | Signer::Keyless(issuer), false) =
            (signer, file.is_missing())
        else {
            let key = (!key_file.is_missing()).then(|| key_file.private_key()).transpose();
            return key
                .map(|key| MissingLeaf { leaf, profile, key })
                .map_err(|finding| self.findings.push(finding))
                .ok();
        };
        let remake = format!("move {} and its key away, and run prepare again", shell(file.path.display()));
        if key_file.is_missing() {
            self.findings.push(key_file.finding(
                &cert::PAIR_INCOMPLETE,
                "does not exist, and its certificate does",
                format!("restore it; or {remake}"),
            ));
            return None;
        }
        let (chain, key) = load_pair(&file, &key_file, &mut self.findings);
        key.iter().for_each(|key| self.check_key_kind(&key_file, key));
        let chain = chain?;
        let renewal = format!("kubeadm-etcd renew {} --config FILE", leaf.name());
        let ca_file = self.disk.pki(self.cluster, ca.stem(), "crt");
        for finding in
            judge_file((&file, &chain), (&ca_file, std::slice::from_ref(issuer)), &profile.usages, &renewal, self.now)
        {
            let is_foreign = finding.is(&cert::UNTRUSTED) && matches!(signer, Signer::Present(_));
            self.findings.push(if is_foreign { Finding { fix: remake.clone(), ..finding } } else { finding });
        }
        self.check_sans(&file, chain.first()?, &profile, node, &renewal);
        self.findings.extend(self.check_subject(leaf, chain.first()?, &profile).map(|(predicate, severity)| {
            file.finding(&cert::SUBJECT, predicate, remake.as_str()).with_severity(severity)
        }));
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
        renewal: &str,
    ) {
        let missing = missing_sans(certificate, &profile.sans);
        // The node may have got its name and address from kubeadm's flags. A join gets them as we do, and checks.
        let is_guess = self.role == Role::Init && missing.iter().all(|san: &&San| node.guessed.contains(san));
        let source = if is_guess { ", which this machine has and the config does not state" } else { "" };
        let predicate = format!("lacks {}{source}; {}", words::list(&missing), describe_sans(certificate));
        let severity = if is_guess { Severity::Warning } else { Severity::Error };
        self.findings.extend(
            (!missing.is_empty()).then(|| file.finding(&cert::SAN_MISSING, predicate, renewal).with_severity(severity)),
        );
    }

    fn check_subject(&self, leaf: Leaf, certificate: &Certificate, profile: &Profile) -> Option<(String, Severity)> {
        let (subject, wanted) = (&certificate.subject, &profile.subject);
        let name = subject.common_name.as_deref().unwrap_or_default();
        let (fits, severity) = match (leaf, self.cluster.api_server_flags.get("requestheader-allowed-names")) {
            (Leaf::FrontProxyClient, Some(names)) => {
                (names.value.is_empty() || names.value.split(',').any(|allowed| allowed == name), Severity::Error)
            }
            (Leaf::FrontProxyClient, None) => (subject.common_name == wanted.common_name, Severity::Error),
            // A cluster may have its own binding for another subject.
            (Leaf::KubeletClient, _) => {
                let is_admin = |group: &String| group == "system:masters" || wanted.organizations.contains(group);
                (subject.organizations.iter().any(is_admin), Severity::Warning)
            }
            _ => return None,
        };
        (!fits).then(|| (format!("has the subject {subject}, and Kubernetes grants its rights to {wanted}"), severity))
    }

    fn note_keyless(&mut self, ca: Ca, missing: &[MissingLeaf], requests: Option<&Path>) {
        let key_path = self.disk.resolve(self.cluster.pki_path(ca.stem(), "key"));
        let (key, place) = (key_path.display(), Location::of_file(&key_path));
        let names = words::list(missing.iter().map(|missing| format!("{}.crt", missing.leaf.stem())));
        let message = format!("{names} cannot be made here, as {key} does not exist");
        self.findings.extend((!missing.is_empty()).then(|| match requests {
            None => cert::CA_KEYLESS.finding(message, "run prepare with --csr-dir DIR to get keys and signing requests for that CA").at(&place),
            Some(folder) => {
                let fix = format!("have each NAME.csr in {} signed, save the result beside it as NAME.crt, and run this command again", folder.display());
                cert::CA_KEYLESS.finding(message, fix).at(&place).with_severity(Severity::Warning)
            }
        }));
        let kubelet = (self.role == Role::Init).then_some("kubelet.conf");
        let kubeconfigs = ["admin.conf", "controller-manager.conf", "scheduler.conf"].into_iter().chain(kubelet);
        let absent: Vec<_> =
            kubeconfigs.filter(|name| !self.disk.resolve(Path::new(KUBERNETES_DIR).join(name)).exists()).collect();
        if ca == Ca::Kubernetes && !absent.is_empty() {
            let message = format!("without {key}, kubeadm cannot make {} in {KUBERNETES_DIR}", words::list(absent));
            self.findings.push(
                cert::KUBECONFIG_MISSING
                    .finding(message, "make them with kubeadm certs generate-csr, or where the CA's key is")
                    .at(&place),
            );
        }
    }
}
