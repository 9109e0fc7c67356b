//! `upload-certs`: from this node's files to the Secret.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::{etcd, stored_cluster};
use crate::checks::disk::Disk;
use crate::checks::etcd_files::holds_key_of;
use crate::checks::node_pki::{Examiner, Signer};
use crate::checks::secret;
use crate::cluster::{Api, Upload, cipher};
use crate::codes::{cert, cluster};
use crate::context::Context;
use crate::kubeadm::{Ca, CertificateKey, Cluster, Content, FileSetting, Pin, Role, Token, shared_files};
use crate::pki::{Certificate, KeyKind};
use crate::report::{Finding, Report, Severity, Verb};
use crate::words::{self, DAY, shell};

pub struct Uploader<'a> {
    pub api: &'a Api,
    pub context: &'a Context,
    pub key: &'a CertificateKey,
    pub ttl: SignedDuration,
    pub print_key: bool,
    pub print_join_command: bool,
    pub dry_run: bool,
}

impl Uploader<'_> {
    /// Without a config, follows the cluster's own.
    pub async fn run(&self, config: Option<&Cluster>, report: &mut Report) -> Result<(), Finding> {
        let (_, stored) = stored_cluster(self.api, report).await?;
        let cluster = config.unwrap_or(&stored);
        if let Some(finding) = secret::disagreement(cluster, &stored) {
            return Err(finding);
        }
        report.add_all(secret::no_stable_endpoint(&stored).map(|finding| finding.with_severity(Severity::Warning)));
        let disk = Disk::new(&self.context.root);
        let etcd_cas = check_files(cluster, disk, self.context, report).await;
        report.add_all(foreign_ca(self.api, cluster, disk));
        if report.failed() {
            return Ok(());
        }
        let from_now = |period| self.context.now.checked_add(period).unwrap_or(Timestamp::MAX);
        let join_token = self.print_join_command.then(Token::generate).transpose()?;
        let upload = Upload {
            data: self.seal(cluster, &etcd_cas, disk)?,
            timer: Token::generate()?,
            expires: from_now(self.ttl),
            join_token: join_token.map(|token| (token, from_now(self.ttl.max(DAY)))),
        };
        if self.dry_run {
            let exists = self.api.stored_secret().await?.is_some();
            upload.record(if exists { Verb::Replaced } else { Verb::Created }, true, report);
        } else {
            upload.record(self.api.upload(&upload).await?, false, report);
            self.announce(&upload, &stored, &disk.pki(cluster, Ca::Kubernetes.stem(), "crt").certificates()?, report);
        }
        report.set("entries", upload.data.keys().collect::<Vec<_>>());
        Ok(())
    }

    fn seal(
        &self,
        cluster: &Cluster,
        etcd_cas: &[Certificate],
        disk: Disk,
    ) -> Result<BTreeMap<String, Vec<u8>>, Finding> {
        let mut data = BTreeMap::new();
        for shared in shared_files(cluster) {
            let is_kept_elsewhere = |file: &_| {
                matches!(shared.content, Content::CaKey(_)) && crate::checks::certificates::PemFile::is_missing(file)
            };
            let Some(file) = shared.path.map(|path| disk.pem(&path)).filter(|file| !is_kept_elsewhere(file)) else {
                // kubeadm wants every entry, and passes over an empty one.
                data.insert(shared.entry, Vec::new());
                continue;
            };
            if holds_key_of(&file, etcd_cas) {
                let fix = "give etcd a CA of its own and the API server a client pair from it; until then, copy the shared files by hand";
                return Err(file.finding(
                    &cluster::UPLOAD_ETCD_CA_KEY,
                    "holds the key of etcd's CA, which is never uploaded",
                    fix,
                ));
            }
            data.insert(shared.entry, cipher::encrypt(self.key, file.bytes()?)?);
        }
        Ok(data)
    }

    /// The key goes on the last line, where scripts written for kubeadm look for it.
    fn announce(&self, upload: &Upload, stored: &Cluster, cas: &[Certificate], report: &mut Report) {
        let key = self.print_key.then(|| self.key.expose_hex());
        if let Some((token, _)) = &upload.join_token {
            let server = stored
                .control_plane_address()
                .unwrap_or_else(|| self.api.server.trim_start_matches("https://").to_owned());
            let pins: String =
                cas.iter().map(|ca| format!(" --discovery-token-ca-cert-hash {}", Pin::of(ca))).collect();
            let (token, key) = (token.expose_whole(), key.as_deref().unwrap_or("KEY"));
            let command =
                format!("kubeadm join {} --token {token}{pins} --control-plane --certificate-key {key}", shell(server));
            report.say_all(["To join a control-plane node:", &command, ""]);
            report.set("joinCommand", command);
        }
        let expiry = format!("The Secret expires in {}, at {}.", words::span(self.ttl), words::moment(upload.expires));
        report.set("expires", format!("{:.0}", upload.expires));
        match key {
            Some(key) => {
                report.say_all([&format!("{expiry} Its certificate key:"), &key]);
                report.set("certificateKey", key);
            }
            None => report.say(expiry),
        }
    }
}

/// Judges the shared files, and returns the external etcd's CAs.
async fn check_files(cluster: &Cluster, disk: Disk<'_>, context: &Context, report: &mut Report) -> Vec<Certificate> {
    let mut examiner = Examiner::new(cluster, disk, Role::Init, context.now);
    for &ca in Ca::all_of(cluster) {
        if let Some(Signer::Keyless(_)) = examiner.examine_ca(ca) {
            let predicate =
                format!("does not exist, so each joining node must be given its own {}", files_instead_of(ca));
            let fix =
                "have those signed where the CA's key is (prepare --csr-dir helps), and add --allow upload-ca-keyless";
            examiner.findings.push(disk.pki(cluster, ca.stem(), "key").finding(
                &cluster::UPLOAD_KEYLESS,
                predicate,
                fix,
            ));
        }
    }
    examiner.examine_service_account();
    report.add_all(examiner.findings);
    let own = shared_files(cluster)
        .into_iter()
        .filter(|file| !matches!(file.content, Content::CaKey(_) | Content::External(_)));
    for file in own.filter_map(|file| Some(disk.pem(&file.path?))).filter(|file| file.is_missing()) {
        report.stop(file.finding(
            &cert::FILE_MISSING,
            "does not exist",
            "run this on a control-plane node, with the config that it was set up from",
        ));
    }
    let Some(external) = cluster.external() else { return Vec::new() };
    let (files, findings) = etcd::check_files(cluster, external, disk, context).await;
    report.add_all(findings);
    let is_ed25519 =
        |chain: Vec<Certificate>| chain.iter().any(|certificate| certificate.public_key.kind == KeyKind::Ed25519);
    for file in
        [FileSetting::Ca, FileSetting::Certificate].into_iter().filter_map(|setting| disk.external(external, setting))
    {
        if file.certificates().is_ok_and(is_ed25519) {
            let fix = "on joining nodes run kubeadm-etcd prepare, then kubeadm join --skip-phases=control-plane-prepare/download-certs";
            report.add(file.finding(&cert::ALGORITHM, "has an Ed25519 key, which kubeadm's own download refuses", fix));
        }
    }
    let intermediates = files.credentials.identity.into_iter().flat_map(|identity| identity.chain).skip(1);
    files.credentials.roots.into_iter().flatten().chain(intermediates).collect()
}

/// What a node needs from a CA whose key it does not get.
pub fn files_instead_of(ca: Ca) -> String {
    let pairs = ca.leaves().iter().map(|leaf| format!("{0}.crt, {0}.key", leaf.stem()));
    let kubeconfigs =
        ["admin.conf", "controller-manager.conf", "scheduler.conf"].into_iter().filter(|_| ca == Ca::Kubernetes);
    words::list(pairs.chain(kubeconfigs.map(str::to_owned)))
}

/// Whether this node's CA is another than the one that the API server was verified against.
pub fn foreign_ca(api: &Api, cluster: &Cluster, disk: Disk) -> Option<Finding> {
    let file = disk.pki(cluster, Ca::Kubernetes.stem(), "crt");
    let is_known = |own: &Certificate| {
        let chain = std::slice::from_ref(own);
        api.roots.iter().any(|root| root.public_key == own.public_key)
            || crate::pki::verify(chain, &api.roots, &[], own.not_before).untrusted_issuer().is_none()
    };
    let is_foreign = !api.roots.is_empty() && !file.certificates().ok()?.iter().any(is_known);
    let fix = "use the files and the kubeconfig of one cluster";
    is_foreign.then(|| {
        file.finding(&cluster::CONFIG_MISMATCH, format!("is not the CA of the cluster at {}", api.server), fix)
    })
}
