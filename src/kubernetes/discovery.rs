//! How a new node comes to trust the cluster. The token is sent only after the signature and the pin have been checked.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::{Instant, sleep};

use super::{Api, Credential, Token, kubeconfig};
use crate::codes::cluster;
use crate::net::Endpoint;
use crate::pki::{self, Certificate};
use crate::report::{Finding, Location, Source};
use crate::text;

const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
const SIGNATURE_POLL: Duration = Duration::from_millis(200);
const NEW_TOKEN: &str = "on a control-plane node, run: kubeadm-etcd upload-certs --from-cluster --print-join-command";

/// The SHA-256 of a CA's public key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pin(String);

impl Pin {
    pub fn of(ca: &Certificate) -> Self {
        Self(pki::sha256_hex(&ca.public_key.info))
    }
}

impl FromStr for Pin {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let lower = text.to_ascii_lowercase();
        let digits = lower.strip_prefix("sha256:").filter(|digits| digits.len() == 64 && hex::decode(digits).is_ok());
        digits.map(|digits| Self(digits.to_owned())).ok_or("is not sha256: followed by 64 hex digits")
    }
}

impl std::fmt::Display for Pin {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

#[derive(Clone, Debug)]
pub struct TokenDiscovery {
    pub server: Endpoint,
    pub token: Token,
    /// None at all means that the user waived them.
    pub pins: Vec<Pin>,
}

impl TokenDiscovery {
    pub async fn connect(&self, request_timeout: Duration) -> Result<Api, Finding> {
        let roots = self.trusted_roots(request_timeout).await;
        let roots = roots.map_err(|finding| finding.at(&Location::of_file(self.server.to_string())))?;
        self.client(Credential::BootstrapToken, request_timeout, |config| {
            config.root_cert = Some(roots.iter().map(|root| root.der.clone()).collect());
            config.auth_info.token = Some(self.token.expose_whole().into());
        })
    }

    fn client(
        &self,
        credential: Credential,
        timeout: Duration,
        adjust: impl FnOnce(&mut kube::Config),
    ) -> Result<Api, Finding> {
        let unusable = |why: String| {
            cluster::UNREACHABLE
                .finding(format!("{} cannot be called: {why}", self.server), "check the address and HTTPS_PROXY")
        };
        let url =
            self.server.to_string().parse().map_err(|error: http::uri::InvalidUri| unusable(error.to_string()))?;
        let mut config = kube::Config::new(url);
        adjust(&mut config);
        Api::new(config, credential, None, timeout).map_err(unusable)
    }

    async fn trusted_roots(&self, request_timeout: Duration) -> Result<Vec<Certificate>, Finding> {
        let Self { token, pins, .. } = self;
        let anonymous = self.client(Credential::Anonymous, request_timeout, |config| {
            config.accept_invalid_certs = true;
            // Spares reading the system's roots, which go unused.
            config.root_cert = Some(Vec::new());
        })?;
        let deadline = Instant::now() + request_timeout;
        loop {
            let info: ConfigMap =
                anonymous.get(CLUSTER_INFO).await?.ok_or_else(|| bad_cluster_info("does not exist"))?;
            let data: BTreeMap<_, _> = info.data.into_iter().flatten().collect();
            let text = data.get("kubeconfig").ok_or_else(|| bad_cluster_info("has no kubeconfig"))?;
            let roots = published_roots(text).ok_or_else(|| bad_cluster_info("holds no CA certificate"))?;
            if !pins.is_empty() && !roots.iter().any(|root| pins.contains(&Pin::of(root))) {
                let message = format!(
                    "the cluster's CA has the hash {}, which is not the pinned one",
                    text::list(roots.iter().map(Pin::of))
                );
                return Err(cluster::PIN_MISMATCH
                    .finding(message, format!("check the address; for the right hash, {NEW_TOKEN}")));
            }
            match data.get(&format!("jws-kubeconfig-{}", token.id)) {
                Some(signature) if is_signed(text, signature, token) => return Ok(roots),
                Some(_) => {
                    let message =
                        format!("the cluster knows the token {}, and the part after its dot is wrong", token.id);
                    return Err(cluster::TOKEN_WRONG.finding(message, format!("copy it again; or, {NEW_TOKEN}")));
                }
                // The controller-manager signs a moment after a token is made.
                None if Instant::now() < deadline => sleep(SIGNATURE_POLL).await,
                None => {
                    let message = format!(
                        "the cluster has no signature for the token {}: it has expired, or the controller-manager is down",
                        token.id
                    );
                    return Err(token_expired(&message));
                }
            }
        }
    }
}

fn published_roots(text: &str) -> Option<Vec<Certificate>> {
    let cluster = kubeconfig::parse(&Source::new("cluster-info", text)).ok()?.clusters.into_iter().next()?.cluster?;
    pki::load_certificates(&STANDARD.decode(cluster.certificate_authority_data?).ok()?).ok()
}

/// Checks a detached JWS, `header..signature`. It is HS256 whatever its header claims.
fn is_signed(payload: &str, jws: &str, token: &Token) -> bool {
    let Some((header, signature)) = jws.split_once("..") else { return false };
    let key = hmac::Key::new(hmac::HMAC_SHA256, token.expose_secret().as_bytes());
    let signed = format!("{header}.{}", URL_SAFE_NO_PAD.encode(payload));
    URL_SAFE_NO_PAD.decode(signature).is_ok_and(|signature| hmac::verify(&key, signed.as_bytes(), &signature).is_ok())
}

pub(super) fn bad_cluster_info(predicate: &str) -> Finding {
    let fix = "on a control-plane node, run: kubeadm init phase bootstrap-token --config FILE";
    cluster::CLUSTER_INFO.finding(format!("the ConfigMap kube-public/cluster-info {predicate}"), fix)
}

pub(super) fn token_expired(message: &str) -> Finding {
    cluster::TOKEN_EXPIRED.finding(message, NEW_TOKEN)
}
