//! Which CA and service account keys a node has, and which ones its cluster has.

use std::collections::BTreeSet;
use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use etcd_client::{CallError, Fault, KeyCall, Pages, end_of_prefix};
use futures_util::future::join_all;
use host::{Context, Host};
use kubeadm_config::certs::{Ca, PemFile};
use kubeadm_config::encryption::{EncryptionConfig, Resource};
use kubeadm_config::kubeadm::ClusterConfig;
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::stored::config_map_data;
use net::{Endpoint, UrlHost};
use pki::{Certificate, PublicKey};
use report::Source;

use super::api_server::{TOKEN_KEYS, token_key_ids};
use super::api_server_access::ApiServerAccess;
use super::encryption::providers;
use super::external_etcd::ExternalEtcd;

/// kubeadm publishes the cluster's CA in the first, and every API server its client CAs in the
/// second.
pub const CLUSTER_INFO: &str = "configmaps/kube-public/cluster-info";
pub const AUTHENTICATION: &str = "configmaps/kube-system/extension-apiserver-authentication";
/// Each running API server keeps a key here, which is named by its address and lasts 15 seconds.
const LEASES: &str = "masterleases/";
const MOST_API_SERVERS: usize = 16;

pub struct NodeIdentity {
    pub ca: PemFile,
    pub front_proxy_ca: PemFile,
    pub signing_key: PemFile,
    /// The API server accepts the tokens of each key in these files.
    pub verifying_keys: Vec<PemFile>,
}

/// Returns the ID that a token and `/openid/v1/jwks` have for a key.
pub fn key_id(key: &PublicKey) -> String {
    URL_SAFE_NO_PAD.encode(pki::sha256(&key.info))
}

impl NodeIdentity {
    pub fn read(cluster: &ClusterConfig, pod: &ApiServerPod, host: &dyn Host) -> Self {
        let named = |flag: &str| {
            let files = pod.values(flag).filter_map(|value| {
                Some(
                    PemFile::read(host, &pod.file_of(value, host)?)
                        .named_by(&format!("--{flag}"), &value.location),
                )
            });
            files.collect::<Vec<_>>()
        };
        Self {
            ca: PemFile::in_pki(host, cluster, Ca::Kubernetes.stem(), "crt"),
            front_proxy_ca: PemFile::in_pki(host, cluster, Ca::FrontProxy.stem(), "crt"),
            signing_key: named("service-account-signing-key-file")
                .pop()
                .unwrap_or_else(|| PemFile::in_pki(host, cluster, "sa", "key")),
            verifying_keys: named("service-account-key-file"),
        }
    }

    pub fn signing_key_id(&self) -> Option<String> {
        Some(key_id(&self.signing_key.private_key().ok()?.public))
    }

    /// Returns None unless every file could be read.
    pub fn verifying_key_ids(&self) -> Option<BTreeSet<String>> {
        let mut ids = BTreeSet::new();
        for file in &self.verifying_keys {
            ids.extend(file.public_keys().ok()?.iter().map(key_id));
        }
        (!ids.is_empty()).then_some(ids)
    }
}

/// This is what etcd holds of a Kubernetes cluster under the Pod's prefix.
pub struct StoredCluster {
    /// This is empty if the objects that name the CA cannot be opened here.
    pub cas: Vec<Certificate>,
    pub api_servers: Vec<OtherApiServer>,
}

/// This is an API server that runs on the same keys. The node's own may be among them.
pub struct OtherApiServer {
    pub url: Endpoint,
    /// It serves kubeadm's certificate from a CA that this node does not have.
    pub has_other_ca: bool,
    pub token_key_ids: Result<BTreeSet<String>, String>,
}

impl StoredCluster {
    /// Returns None if etcd holds no cluster, or was not read.
    pub async fn observe(
        cluster: &ClusterConfig,
        pod: &ApiServerPod,
        etcd: &ExternalEtcd,
        context: &Context,
    ) -> Result<Option<Self>, CallError> {
        if !etcd.holds_keys() {
            return Ok(None);
        }
        let Some(client) = etcd.reader(context.timeout).await.transpose()? else {
            return Ok(None);
        };
        let prefix = pod.etcd_prefix();
        let [info_key, authentication_key, leases] =
            [CLUSTER_INFO, AUTHENTICATION, LEASES].map(|name| format!("{prefix}{name}"));
        let mut lease_pages = Pages::new(client, leases.clone().into(), end_of_prefix(&leases));
        let (info, authentication, lease_keys) = tokio::try_join!(
            client.key(&info_key, KeyCall::Get),
            client.key(&authentication_key, KeyCall::Get),
            lease_pages.next_keys()
        )?;
        let address_of = |key: &[u8]| {
            str::from_utf8(key)
                .ok()?
                .strip_prefix(&leases)?
                .parse::<IpAddr>()
                .ok()
        };
        let addresses: Vec<_> = lease_keys
            .iter()
            .flatten()
            .filter_map(|lease| address_of(&lease.key))
            .take(MOST_API_SERVERS)
            .collect();
        if info.is_none() && authentication.is_none() && addresses.is_empty() {
            return Ok(None);
        }

        let config = providers(pod, context).unwrap_or_default();
        let published = info.and_then(|value| field(&config, &info_key, &value, "kubeconfig"));
        let trusted = authentication
            .and_then(|value| field(&config, &authentication_key, &value, "client-ca-file"));

        Ok(Some(Self {
            cas: cluster_cas(published.as_deref(), trusted.as_deref()),
            api_servers: ask_api_servers(&addresses, cluster, pod, context).await,
        }))
    }
}

/// Takes the `kubeconfig` of [`CLUSTER_INFO`], and the `client-ca-file` of [`AUTHENTICATION`].
pub fn cluster_cas(kubeconfig: Option<&str>, client_cas: Option<&str>) -> Vec<Certificate> {
    let bundles = kubeconfig
        .and_then(ca_in_kubeconfig)
        .into_iter()
        .chain(client_cas.map(Vec::from));
    bundles
        .flat_map(|pem| pki::load_certificates(&pem))
        .flatten()
        .collect()
}

fn field(config: &EncryptionConfig, key: &str, value: &[u8], name: &str) -> Option<String> {
    let object = config.open(&Resource::parse("configmaps"), key.as_bytes(), value)?;
    config_map_data(&object)?.remove(name)
}

fn ca_in_kubeconfig(text: &str) -> Option<Vec<u8>> {
    let stream = yaml::parse(&Source::new(CLUSTER_INFO, text)).ok()?;
    let cluster = stream.documents.first()?.get("clusters")?.items().first()?;
    STANDARD
        .decode(cluster.at("cluster.certificate-authority-data")?.text()?)
        .ok()
}

/// A lease has no port, so each is asked at this node's.
async fn ask_api_servers(
    addresses: &[IpAddr],
    cluster: &ClusterConfig,
    pod: &ApiServerPod,
    context: &Context,
) -> Vec<OtherApiServer> {
    if addresses.is_empty() {
        return Vec::new();
    }
    let access = ApiServerAccess::of(pod, cluster, &*context.host);
    let ask = async |address: &IpAddr| {
        let url = Endpoint {
            host: UrlHost::Ip(*address),
            ..access.own_url.clone()
        };
        let fetched = access.get(&url, TOKEN_KEYS, context.timeout).await;
        let handshake = fetched.handshake;
        let is_kubeadms = handshake
            .served
            .first()
            .is_some_and(|leaf| leaf.subject.common_name.as_deref() == Some("kube-apiserver"));
        let is_untrusted = matches!(fetched.outcome, Err(Fault::ServerUntrusted))
            && handshake
                .verdict
                .is_some_and(|verdict| verdict.untrusted_issuer().is_some());
        OtherApiServer {
            url,
            has_other_ca: is_kubeadms && is_untrusted,
            token_key_ids: token_key_ids(fetched.outcome),
        }
    };
    join_all(addresses.iter().map(ask)).await
}
