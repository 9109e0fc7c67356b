//! Every certificate that a control-plane node has, wherever it is kept.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use host::{Host, files};
use jiff::Timestamp;
use kubeadm_config::certs::{Home, Leaf, PemFile};
use kubeadm_config::kubeadm::{ClusterConfig, FileSetting, KUBERNETES_DIR};
use kubeadm_config::pod::ApiServerPod;
use report::{Finding, Located};

use super::kubeconfigs::trusted_ca;
use super::pod_pairs::OwnPair;

pub struct NodeCertificate {
    pub leaf: Leaf,
    /// This tells whether `etcd.external` names its files. Its CA's key is then not on the node.
    pub is_external: bool,
    pub certificate: PemFile,
    pub key: PemFile,
    pub ca: PemFile,
    /// These are the certificate's base64 and its place, if it stands inside a kubeconfig.
    embedded: Option<Located<String>>,
}

impl NodeCertificate {
    /// Returns None if the node does not have it.
    pub fn find(
        leaf: Leaf,
        cluster: &ClusterConfig,
        pod: &ApiServerPod,
        host: &dyn Host,
    ) -> Result<Option<Self>, Finding> {
        if let Some(external) = pod.etcd_on(host)
            && leaf == Leaf::EtcdClient
            && !cluster.has_local_etcd()
        {
            let [Some(ca), Some(certificate), Some(key)] =
                FileSetting::ALL.map(|setting| PemFile::of_external(host, &external, setting))
            else {
                return Ok(None);
            };
            return Ok(Some(Self {
                leaf,
                is_external: true,
                certificate,
                key,
                ca,
                embedded: None,
            }));
        }
        let ca = PemFile::in_pki(host, cluster, leaf.ca().stem(), "crt");
        let found = |certificate, key, embedded| Self {
            leaf,
            is_external: false,
            certificate,
            key,
            ca: ca.clone(),
            embedded,
        };
        // One that a public CA has signed is not ours to renew.
        let own =
            OwnPair::of(leaf, cluster, pod, host).map(|own| found(own.certificate, own.key, None));
        if let Some(own) =
            own.filter(|own| own.certificate.content.is_ok() && !own.is_from_another_ca())
        {
            return Ok(Some(own));
        }
        if leaf.home() != Home::Kubeconfig {
            let [certificate, key] = ["crt", "key"]
                .map(|extension| PemFile::in_pki(host, cluster, leaf.stem(), extension));
            return Ok((!certificate.is_missing()).then(|| found(certificate, key, None)));
        }
        let file = PemFile::read(host, &host.resolve(&leaf.kubeconfig_path()));
        if file.is_missing() {
            return Ok(None);
        }
        let stream = yaml::parse(&files::utf8(&file.path, file.bytes()?)?)?;
        let users = stream
            .documents
            .iter()
            .filter_map(|document| document.get("users"))
            .flat_map(yaml::Node::items);
        Ok(users
            .filter_map(|named| named.get("user"))
            .find_map(|user| {
                let part = |field: &str| match user
                    .get(&format!("{field}-data"))
                    .and_then(yaml::Node::located_text)
                {
                    // Text that is no base64 is named as not being PEM.
                    Some(data) => Some((
                        PemFile::in_memory(
                            &file.path,
                            STANDARD
                                .decode(&data.value)
                                .unwrap_or_else(|_| data.value.clone().into()),
                        ),
                        Some(data),
                    )),
                    None => Some((
                        PemFile::read(
                            host,
                            &host
                                .resolve(&Path::new(KUBERNETES_DIR).join(user.get(field)?.text()?)),
                        ),
                        None,
                    )),
                };
                let (certificate, embedded) = part("client-certificate")?;
                let (key, _) = part("client-key")?;

                Some(found(certificate, key, embedded))
                    .filter(|found| found.is_of_this_cluster(&file.path, pod, host))
            }))
    }

    /// The directory is the same for every config, so a kubeconfig there may be another cluster's. One
    /// that trusts our CA is ours, unless a separate CA for clients has signed its certificate.
    fn is_of_this_cluster(&self, kubeconfig: &Path, pod: &ApiServerPod, host: &dyn Host) -> bool {
        let is_stranded = || {
            let trusted = trusted_ca(host, kubeconfig)?.certificates().ok()?;
            let own = self.ca.certificates().ok()?;
            let client_cas = PemFile::read(host, &pod.file_of(pod.flag("client-ca-file")?, host)?);
            Some(own.iter().any(|ca| trusted.contains(ca)) && self.is_unknown_to(&client_cas))
        };
        !self.is_from_another_ca() || is_stranded() == Some(true)
    }

    pub fn is_from_another_ca(&self) -> bool {
        self.is_unknown_to(&self.ca)
    }

    fn is_unknown_to(&self, cas: &PemFile) -> bool {
        let (Ok(chain), Ok(roots)) = (self.certificate.certificates(), cas.certificates()) else {
            return false;
        };
        pki::verify(&chain, &roots, &[], Timestamp::UNIX_EPOCH)
            .untrusted_issuer()
            .is_some()
    }

    /// Returns None if the file holds none.
    pub fn leaf_certificate(&self) -> Option<pki::Certificate> {
        self.certificate.certificates().ok()?.into_iter().next()
    }

    pub fn identity(&self) -> Option<pki::Identity> {
        let key = self
            .key
            .private_key()
            .ok()
            .filter(pki::PrivateKey::can_sign)?;
        pki::Identity::new(&self.certificate.certificates().ok()?, key)
    }

    /// The kubelet renews the file that its kubeconfig names, for as long as that is valid.
    pub fn renews_itself(&self) -> bool {
        self.leaf == Leaf::Kubelet && self.embedded.is_none()
    }

    /// Returns the whole content that the certificate's file had.
    pub fn file_as_read(&self) -> Result<Vec<u8>, Finding> {
        Ok(match &self.embedded {
            Some(data) => data.location.source().text().into(),
            None => self.certificate.bytes()?.to_vec(),
        })
    }

    /// Returns the content of the certificate's file with `pem` in the certificate's place.
    pub fn file_with(&self, pem: &str) -> String {
        match &self.embedded {
            Some(data) => data
                .location
                .source()
                .text()
                .replace(&data.value, &STANDARD.encode(pem)),
            None => {
                pem.to_owned()
                    + &self
                        .certificate
                        .private_key()
                        .map_or(String::new(), |key| key.pem())
            }
        }
    }
}
