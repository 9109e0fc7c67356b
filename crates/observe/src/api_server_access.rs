//! How to call one node's own API server. A kubeconfig would lead to a load balancer, and fails once
//! a certificate has expired.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use etcd_client::{Credentials, Fault, Fetched, Page, WebClient};
use host::Host;
use jiff::{SignedDuration, Timestamp};
use kubeadm_config::certs::{Ca, Leaf, PemFile};
use kubeadm_config::kubeadm::ClusterConfig;
use kubeadm_config::pod::ApiServerPod;
use net::{Endpoint, Scheme, UrlHost};
use pki::{
    Algorithm, Authority, Certificate, Identity, Name, PrivateKey, Profile, Usage, Validity,
};
use tokio::time::Instant;

use super::node_certificates::NodeCertificate;

#[derive(Clone)]
pub struct ApiServerAccess {
    /// This address leads to no other node, whatever a virtual IP does.
    pub own_url: Endpoint,
    /// The kubelet's probes and the cluster's Pods call this one.
    pub advertised_url: Option<Endpoint>,
    pub credentials: Credentials,
}

impl ApiServerAccess {
    pub fn of(pod: &ApiServerPod, cluster: &ClusterConfig, host: &dyn Host) -> Self {
        let port = pod.secure_port();
        let url = |address| Endpoint::new(Scheme::Https, UrlHost::Ip(address), port);
        let address = |flag| {
            let address: IpAddr = pod.flag(flag)?.value.parse().ok()?;
            (!address.is_unspecified()).then_some(address)
        };
        let certificates = |flag| {
            PemFile::read(host, &pod.file_of(pod.flag(flag)?, host)?)
                .certificates()
                .ok()
        };

        let ca = PemFile::in_pki(host, cluster, Ca::Kubernetes.stem(), "crt");
        let client_cas = certificates("client-ca-file").unwrap_or_default();
        let serving = certificates("tls-cert-file").and_then(|chain| chain.into_iter().next());
        Self {
            own_url: url(address("bind-address").unwrap_or(Ipv4Addr::LOCALHOST.into())),
            advertised_url: address("advertise-address").map(url),
            credentials: Credentials {
                roots: Some(ca.certificates().unwrap_or_default()),
                pinned: serving.map(|leaf| leaf.public_key.clone()),
                identity: administrator(pod, cluster, &client_cas, host)
                    .or_else(|| key_reader(&ca, cluster, &client_cas, host)),
                login: None,
                dialer: host.dialer(),
            },
        }
    }

    pub async fn get(&self, url: &Endpoint, path: &str, timeout: Duration) -> Fetched<Page> {
        self.client(url).get(path, Instant::now() + timeout).await
    }

    fn client<'a>(&'a self, url: &'a Endpoint) -> WebClient<'a> {
        WebClient::new(url, &self.credentials, Timestamp::now())
    }

    /// Also returns the client that has asked, for further pages. An sshd that forbids forwarding
    /// leaves no way to a host's loopback.
    pub async fn ask(&self, path: &str, timeout: Duration) -> (WebClient<'_>, Fetched<Page>) {
        let ask_at = async |url| {
            let mut client = self.client(url);
            let fetched = client.get(path, Instant::now() + timeout).await;
            (client, fetched)
        };
        let (client, fetched) = ask_at(&self.own_url).await;
        match (&fetched.outcome, &self.advertised_url) {
            (Err(Fault::NoWay(_)), Some(url)) => ask_at(url).await,
            _ => (client, fetched),
        }
    }

    pub async fn is_ready(&self, timeout: Duration) -> bool {
        let (_, Fetched { outcome, .. }) = self.ask("/readyz", timeout).await;
        outcome.is_ok_and(|page| page.status.is_success())
    }

    /// Returns the certificate that the API server made at its start, for its calls to itself.
    pub async fn loopback_certificate(&self, timeout: Duration) -> Option<Certificate> {
        let UrlHost::Ip(address) = self.own_url.host else {
            return None;
        };
        let name = UrlHost::Name("apiserver-loopback-client".to_owned());
        let url = Endpoint {
            host: name.clone(),
            ..self.own_url.clone()
        };
        let trusting_nobody = Self {
            credentials: Credentials {
                roots: Some(Vec::new()),
                dialer: self.credentials.dialer.at(address),
                ..Credentials::default()
            },
            ..self.clone()
        };
        let served = trusting_nobody
            .get(&url, "/", timeout)
            .await
            .handshake
            .served;
        served
            .into_iter()
            .next()
            .filter(|leaf| leaf.covers(&name.san()))
    }
}

/// A certificate that the API server does not accept would get even `/readyz` refused.
fn administrator(
    pod: &ApiServerPod,
    cluster: &ClusterConfig,
    client_cas: &[Certificate],
    host: &dyn Host,
) -> Option<Identity> {
    [Leaf::SuperAdmin, Leaf::Admin, Leaf::KubeletClient]
        .into_iter()
        .find_map(|leaf| {
            let held = NodeCertificate::find(leaf, cluster, pod, host).ok()??;
            let chain = held.certificate.certificates().ok()?;
            let key = held.key.private_key().ok().filter(PrivateKey::can_sign)?;
            let is_accepted =
                pki::verify(&chain, client_cas, &[Usage::Client], Timestamp::now()).is_valid();
            Identity::new(&chain, key)
                .filter(|identity| is_accepted && identity.leaf.public_key == identity.key.public)
        })
}

/// Returns an identity that may read the readiness and the public token keys. It lasts minutes, and
/// stays in memory.
fn key_reader(
    ca: &PemFile,
    cluster: &ClusterConfig,
    client_cas: &[Certificate],
    host: &dyn Host,
) -> Option<Identity> {
    let ca_key = PemFile::in_pki(host, cluster, Ca::Kubernetes.stem(), "key")
        .private_key()
        .ok()?;
    let certificate = ca
        .certificates()
        .ok()?
        .into_iter()
        .find(|ca| ca.public_key == ca_key.public)?;
    if !client_cas.is_empty() && !client_cas.contains(&certificate) {
        return None;
    }
    let profile = Profile {
        subject: Name::new(Some("system:serviceaccounts"), "kubeadm-etcd"),
        sans: Vec::new(),
        usages: vec![Usage::Client],
    };
    let key = PrivateKey::generate(Algorithm::EcdsaP256).ok()?;
    let validity = Validity::starting(Timestamp::now(), SignedDuration::from_mins(30));
    let leaf = Authority {
        certificate,
        key: ca_key,
    }
    .issue(&profile, &key.public, validity)
    .ok()?;
    Identity::new(&[leaf], key)
}
