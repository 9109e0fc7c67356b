//! How a new node comes to trust the cluster. The token goes only to a server that its signature or
//! a pin has verified.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::StatusCode;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::ConfigMap;
use net::Endpoint;
use pki::Certificate;
use report::codes::cluster;
use report::{Finding, Location, Source, progress};
use tokio::time::{Instant, sleep};

use super::{Api, Credential, Token, kubeconfig};
use crate::join_findings::{NEW_TOKEN, bad_cluster_info};
use crate::transport::Reach;

const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
/// A running controller manager signs a moment after a token is made.
const FIRST_POLLS: Duration = Duration::from_millis(200);
const LATER_POLLS: Duration = Duration::from_secs(1);
const SIGNER_FIX: &str = "on a control-plane node, make sure that kube-controller-manager runs, \
                          with bootstrapsigner among its --controllers, and that kubeadm token \
                          list shows the token with the usage signing";
/// This is the SHA-256 of a CA's public key.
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
        let digits = lower
            .strip_prefix("sha256:")
            .filter(|digits| digits.len() == 64 && hex::decode(digits).is_ok());
        digits
            .map(|digits| Self(digits.to_owned()))
            .ok_or("is not sha256: followed by 64 hex digits")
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
    /// This is `tlsBootstrapToken`, which takes the token's place once the server is verified.
    pub later_token: Option<Token>,
    /// If there is none, the user has chosen to do without.
    pub pins: Vec<Pin>,
    /// This says how long the controller manager may take to sign for the token.
    pub timeout: Duration,
}

/// This is what `cluster-info` publishes, once it has passed the pins.
enum Roots {
    Signed(Vec<Certificate>),
    /// Only the CAs with a pinned hash count. Nothing vouches for the others, and anyone can
    /// publish a CA beside a pinned one.
    Pinned(Vec<Certificate>),
    Unverified,
}

impl TokenDiscovery {
    /// This is kubeadm's default too.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

    pub async fn connect(&self, reach: &Reach) -> Result<Api, Finding> {
        let roots = self.signed_roots(reach).await;
        let roots =
            roots.map_err(|finding| finding.at(&Location::of_file(self.server.to_string())))?;
        let token = self.later_token.as_ref().unwrap_or(&self.token).clone();
        Self {
            token,
            ..self.clone()
        }
        .token_client(&roots, reach)
    }

    fn token_client(&self, verified_roots: &[Certificate], reach: &Reach) -> Result<Api, Finding> {
        self.client(Credential::BootstrapToken, reach, |config| {
            config.root_cert = Some(verified_roots.iter().map(|root| root.der.clone()).collect());
            config.auth_info.token = Some(self.token.expose_whole().into());
        })
    }

    fn client(
        &self,
        credential: Credential,
        reach: &Reach,
        adjust: impl FnOnce(&mut kube::Config),
    ) -> Result<Api, Finding> {
        let unusable = |why: String| {
            cluster::UNREACHABLE.finding(
                format!("{} cannot be called: {why}", self.server),
                "check the address and HTTPS_PROXY",
            )
        };
        let url = self
            .server
            .to_string()
            .parse()
            .map_err(|error: http::uri::InvalidUri| unusable(error.to_string()))?;
        let mut config = kube::Config::new(url);
        adjust(&mut config);
        Api::new(config, credential, None, reach).map_err(unusable)
    }

    /// Waits for the signature as kubeadm does, unless the API server shows that none will come.
    async fn signed_roots(&self, reach: &Reach) -> Result<Vec<Certificate>, Finding> {
        let anonymous = self.client(Credential::Anonymous, reach, |config| {
            config.accept_invalid_certs = true;
            // This spares reading the system's roots, which go unused.
            config.root_cert = Some(Vec::new());
        })?;
        let start = Instant::now();
        let timeout = self.timeout.max(reach.timeout);
        let mut waiting = None;
        loop {
            let unsigned = match anonymous.get(CLUSTER_INFO).await {
                Ok(info) => match self.verify(info)? {
                    Roots::Signed(roots) => return Ok(roots),
                    Roots::Pinned(roots) => {
                        let api = self.token_client(&roots, reach)?;
                        api.authenticate()
                            .await
                            .map(|()| self.accepted_but_unsigned(timeout))
                    }
                    Roots::Unverified => Ok(self.unsigned_or_unknown(timeout)),
                },
                Err(refusal) if waiting.is_none() => return Err(refusal.into()),
                Err(refusal) => Err(refusal),
            };
            let (finding, limit) = match unsigned {
                Ok(finding) => {
                    waiting.get_or_insert_with(|| self.announce(timeout));
                    (finding, timeout)
                }
                // An API server that restarts does not end a wait.
                Err(refusal)
                    if waiting.is_some() && refusal.status != Some(StatusCode::UNAUTHORIZED) =>
                {
                    (refusal.finding, timeout)
                }
                // A new token takes a moment to reach the API server's cache.
                Err(refusal) => (refusal.finding, reach.timeout),
            };
            if start.elapsed() >= limit {
                return Err(finding);
            }
            sleep(if start.elapsed() < reach.timeout {
                FIRST_POLLS
            } else {
                LATER_POLLS
            })
            .await;
        }
    }

    fn verify(&self, info: Option<ConfigMap>) -> Result<Roots, Finding> {
        let Self { token, pins, .. } = self;
        let info = info.ok_or_else(|| bad_cluster_info("does not exist"))?;
        let data: BTreeMap<_, _> = info.data.into_iter().flatten().collect();
        let text = data
            .get("kubeconfig")
            .ok_or_else(|| bad_cluster_info("has no kubeconfig"))?;
        let roots =
            published_roots(text).ok_or_else(|| bad_cluster_info("holds no CA certificate"))?;
        let pinned: Vec<_> = roots
            .iter()
            .filter(|root| pins.contains(&Pin::of(root)))
            .cloned()
            .collect();
        if pinned.is_empty() && !pins.is_empty() {
            let hashes = text::list(roots.iter().map(Pin::of));
            return Err(cluster::PIN_MISMATCH.finding(
                format!("the cluster's CA has the hash {hashes}, which is not the pinned one"),
                format!("check the address; for the right hash, {NEW_TOKEN}"),
            ));
        }
        match data.get(&format!("jws-kubeconfig-{}", token.id)) {
            Some(signature) if is_signed(text, signature, token) => Ok(Roots::Signed(roots)),
            Some(_) => {
                let message = format!(
                    "the cluster knows the token {}, and the part after its dot is wrong",
                    token.id
                );
                Err(cluster::TOKEN_WRONG
                    .finding(message, format!("copy it again; or, {NEW_TOKEN}")))
            }
            None if pinned.is_empty() => Ok(Roots::Unverified),
            None => Ok(Roots::Pinned(pinned)),
        }
    }

    fn announce(&self, timeout: Duration) -> progress::Waiting {
        let limit = span(timeout);
        let id = &self.token.id;
        progress::step(format!(
            "waiting up to {limit} for the controller manager to sign for the token {id}"
        ));
        progress::waiting("  waiting")
    }

    fn accepted_but_unsigned(&self, waited: Duration) -> Finding {
        let waited = span(waited);
        let id = &self.token.id;
        cluster::TOKEN_UNSIGNED.finding(
            format!(
                "the token {id} is valid, but the controller manager has not signed for it within \
                 {waited}"
            ),
            SIGNER_FIX,
        )
    }

    fn unsigned_or_unknown(&self, waited: Duration) -> Finding {
        let waited = span(waited);
        let id = &self.token.id;
        cluster::TOKEN_UNSIGNED.finding(
            format!(
                "the cluster has no signature for the token {id} after {waited}; without a CA \
                 hash the server cannot safely be asked whether the token has expired"
            ),
            format!("give the CA hash; or, {SIGNER_FIX}"),
        )
    }
}

fn span(duration: Duration) -> String {
    text::span(duration.try_into().unwrap_or(SignedDuration::MAX))
}

fn published_roots(text: &str) -> Option<Vec<Certificate>> {
    let cluster = kubeconfig::parse(&Source::new("cluster-info", text))
        .ok()?
        .clusters
        .into_iter()
        .next()?
        .cluster?;
    pki::load_certificates(&STANDARD.decode(cluster.certificate_authority_data?).ok()?).ok()
}

/// Checks a detached JWS, `header..signature`. It is HS256 whatever its header claims.
fn is_signed(payload: &str, jws: &str, token: &Token) -> bool {
    let Some((header, signature)) = jws.split_once("..") else {
        return false;
    };
    let key = hmac::Key::new(hmac::HMAC_SHA256, token.expose_secret().as_bytes());
    let signed = format!("{header}.{}", URL_SAFE_NO_PAD.encode(payload));
    URL_SAFE_NO_PAD
        .decode(signature)
        .is_ok_and(|signature| hmac::verify(&key, signed.as_bytes(), &signature).is_ok())
}
