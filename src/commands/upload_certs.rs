//! `upload-certs`: from this node's files to the Secret.

use std::collections::BTreeMap;

use host::Context;
use jiff::{SignedDuration, Timestamp};
use kubeadm_config::certs::{Ca, Content, PemFile, shared_files};
use kubeadm_config::kubeadm::NodeConfig;
use kubeadm_config::kubeadm::{ClusterConfig, NodeRole};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::{Api, CertificateKey, Pin, Token, Upload, cipher};
use observe::encryption;
use observe::external_etcd::ExternalEtcd;
use observe::node_pki::NodePki;
use pki::{Certificate, KeyKind};
use report::codes::{cert, cluster};
use report::value_or_report;
use report::{Failure, Finding, Findings, Report, Severity, Verb};
use rules::etcd_files::{self, holds_key_of};
use rules::{node_pki, secret};
use text::{DAY, shell};

use super::configs::stored_cluster;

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
    pub async fn run(
        &self,
        config: Option<&ClusterConfig>,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let (stored, verdict) = stored_cluster(self.api, report).await?;
        let cluster = config.unwrap_or(&stored);
        if let Some(finding) = secret::disagreement(cluster, &stored) {
            return Err(finding.into());
        }
        let mut found = Findings::from(
            secret::no_stable_endpoint(&stored)
                .map(|finding| finding.with_severity(Severity::Warning)),
        );
        let ca = PemFile::in_pki(&*self.context.host, cluster, Ca::Kubernetes.stem(), "crt");
        let etcd_cas = check_files(cluster, self.context, &mut found).await?;
        found.add(secret::foreign_ca(&ca, &self.api.server, &self.api.roots));
        let provider_config = self.provider_config(cluster, &mut found);
        verdict.and(report.weigh(found)).require()?;
        let mut data = self.seal(cluster, &etcd_cas)?;
        if let Some(content) = provider_config {
            data.insert(
                secret::PROVIDER_CONFIG_ENTRY.to_owned(),
                cipher::encrypt(self.key, &content)?,
            );
        }

        let from_now = |period| {
            self.context
                .now
                .checked_add(period)
                .unwrap_or(Timestamp::MAX)
        };
        let join_token = self.print_join_command.then(Token::generate).transpose()?;
        let upload = Upload {
            data,
            timer: Token::generate()?,
            expires: from_now(self.ttl),
            join_token: join_token.map(|token| (token, from_now(self.ttl.max(DAY)))),
        };
        if self.dry_run {
            let exists = self.api.stored_secret().await?.is_some();
            report.act(
                upload.actions(if exists {
                    Verb::Replaced
                } else {
                    Verb::Created
                }),
                true,
            );
        } else {
            report.act(upload.actions(self.api.upload(&upload).await?), false);
            self.announce(&upload, &stored, &ca.certificates()?, report);
        }
        report.set("entries", upload.data.keys().collect::<Vec<_>>());
        Ok(())
    }

    /// Returns the provider config that this node's API server reads, if it has a valid one.
    fn provider_config(&self, cluster: &ClusterConfig, found: &mut Findings) -> Option<Vec<u8>> {
        let host = &*self.context.host;
        let running = ApiServerPod::on_node(host)
            .and_then(Result::ok)
            .filter(|own| own.may_belong_to(cluster));
        let pod = running.unwrap_or_else(|| {
            ApiServerPod::of_config(cluster, &NodeConfig::default(), self.context)
        });
        if let Err(why_not) = encryption::providers(&pod, self.context) {
            found.add(why_not);
            return None;
        }
        let file = PemFile::read(host, &encryption::path_on_host(&pod, host)?);
        value_or_report(file.bytes(), &mut found.list).map(<[u8]>::to_vec)
    }

    fn seal(
        &self,
        cluster: &ClusterConfig,
        etcd_cas: &[Certificate],
    ) -> Result<BTreeMap<String, Vec<u8>>, Finding> {
        let mut data = BTreeMap::new();
        let host = &*self.context.host;
        for shared in shared_files(cluster) {
            let is_kept_elsewhere =
                |file: &PemFile| matches!(shared.content, Content::CaKey(_)) && file.is_missing();
            let Some(file) = shared
                .path
                .map(|path| PemFile::read(host, &host.resolve(&path)))
                .filter(|file| !is_kept_elsewhere(file))
            else {
                // kubeadm wants every entry, and passes over an empty one.
                data.insert(shared.entry, Vec::new());
                continue;
            };
            if file
                .bytes()
                .is_ok_and(|content| holds_key_of(content, etcd_cas))
            {
                let fix = "give etcd a CA of its own and the API server a client certificate from \
                           it; until then, copy the shared files by hand";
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
    fn announce(
        &self,
        upload: &Upload,
        stored: &ClusterConfig,
        cas: &[Certificate],
        report: &mut Report,
    ) {
        let key = self.print_key.then(|| self.key.expose_hex());
        if let Some((token, _)) = &upload.join_token {
            let server = stored
                .control_plane_address()
                .unwrap_or_else(|| self.api.server.trim_start_matches("https://").to_owned());
            let pins: String = cas
                .iter()
                .map(|ca| format!(" --discovery-token-ca-cert-hash {}", Pin::of(ca)))
                .collect();
            let token = token.expose_whole();
            let key = key.as_deref().unwrap_or("KEY");
            let command = format!(
                "kubeadm join {} --token {token}{pins} --control-plane --certificate-key {key}",
                shell(server)
            );
            report.say_all(["To join a control-plane node:", &command, ""]);
            report.set("joinCommand", command);
        }
        let expiry = format!(
            "The Secret expires in {}, at {}.",
            text::span(self.ttl),
            text::moment(upload.expires)
        );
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

/// Checks the shared files, and returns the external etcd's CAs.
async fn check_files(
    cluster: &ClusterConfig,
    context: &Context,
    found: &mut Findings,
) -> Result<Vec<Certificate>, Finding> {
    let host = &*context.host;
    let pki = NodePki::read(host, cluster, None)?;
    let (findings, keyless) = node_pki::examine_shared(&pki, cluster, NodeRole::Init, context.now);
    found.add(findings);
    for ca in keyless {
        let predicate = format!(
            "does not exist, so each joining node must be given its own {}",
            node_pki::files_instead_of(ca.ca, cluster)
        );
        let fix = "have those signed where the CA's key is (prepare --csr-dir helps), and add \
                   --allow upload-ca-keyless";
        found.add(ca.files[1].finding(&cluster::UPLOAD_KEYLESS, predicate, fix));
    }
    for file in pki
        .cas
        .iter()
        .map(|ca| &ca.files[0])
        .chain(pki.service_account.iter().rev())
        .filter(|file| file.is_missing())
    {
        let fix = "run this on a control-plane node, with the config that it was set up from";
        found.add(
            file.finding(&cert::FILE_MISSING, "does not exist", fix)
                .fatal(),
        );
    }
    let Some(external) = cluster.external() else {
        return Ok(Vec::new());
    };
    let etcd = ExternalEtcd::observe_files(cluster, external, context).await;
    found.add(etcd_files::check(&etcd, context.now));
    let is_ed25519 = |chain: Vec<Certificate>| {
        chain
            .iter()
            .any(|certificate| certificate.public_key.kind == KeyKind::Ed25519)
    };
    for file in etcd
        .files
        .files
        .iter()
        .take(2)
        .flatten()
        .filter(|file| file.certificates().is_ok_and(is_ed25519))
    {
        let fix = "on joining nodes run kubeadm-etcd prepare, then kubeadm join \
                   --skip-phases=control-plane-prepare/download-certs";
        found.add(file.finding(
            &cert::ALGORITHM,
            "has an Ed25519 key, which kubeadm's own download refuses",
            fix,
        ));
    }
    let intermediates = etcd
        .files
        .credentials
        .identity
        .iter()
        .flat_map(|identity| &identity.intermediates);
    Ok(etcd
        .files
        .roots()
        .iter()
        .chain(intermediates)
        .cloned()
        .collect())
}
