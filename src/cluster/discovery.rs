//! How a new node comes to trust the cluster. The token is sent only after the signature and the pin have been checked.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::{Instant, sleep};

use super::{Api, Caller, kubeconfig};
use crate::codes::{cluster, general};
use crate::context::Context;
use crate::etcd::{Credentials, Endpoint, Prober};
use crate::input;
use crate::kubeadm::{Discovery, Pin, Token};
use crate::pki::{self, Certificate};
use crate::report::{Finding, Location, Source};
use crate::words;

const CLUSTER_INFO: &str = "/api/v1/namespaces/kube-public/configmaps/cluster-info";
const SIGNATURE_POLL: Duration = Duration::from_millis(200);
const NEW_TOKEN: &str = "on a control-plane node, run: kubeadm-etcd upload-certs --from-cluster --print-join-command";

pub async fn discover(discovery: &Discovery, context: &Context) -> Result<Api, Finding> {
    match discovery {
        Discovery::Token { server, token, pins } => {
            let roots = trusted_roots(server, token, pins, context)
                .await
                .map_err(|finding| finding.at(&Location::of_file(server.to_string())))?;
            client(server, Caller::BootstrapToken, context, |config| {
                config.root_cert = Some(roots.iter().map(|root| root.der.clone()).collect());
                config.auth_info.token = Some(token.expose_whole().into());
            })
        }
        Discovery::File { source, token } => {
            let source = match source.strip_prefix("https://") {
                Some(rest) => download(source, rest, context).await?,
                None => input::read_named(&context.root.find(Path::new(source)))?,
            };
            kubeconfig::from_source(&source, token.as_ref(), context).await
        }
    }
}

fn client(
    server: &Endpoint,
    caller: Caller,
    context: &Context,
    adjust: impl FnOnce(&mut kube::Config),
) -> Result<Api, Finding> {
    let unusable = |why: String| {
        cluster::UNREACHABLE.finding(format!("{server} cannot be called: {why}"), "check the address and HTTPS_PROXY")
    };
    let mut config = kube::Config::new(
        server.to_string().parse().map_err(|error: http::uri::InvalidUri| unusable(error.to_string()))?,
    );
    adjust(&mut config);
    Api::new(config, caller, None, context.timeout).map_err(unusable)
}

async fn trusted_roots(
    server: &Endpoint,
    token: &Token,
    pins: &[Pin],
    context: &Context,
) -> Result<Vec<Certificate>, Finding> {
    let anonymous = client(server, Caller::Anonymous, context, |config| {
        config.accept_invalid_certs = true;
        // Spares reading the system's roots, which go unused.
        config.root_cert = Some(Vec::new());
    })?;
    let deadline = Instant::now() + context.timeout;
    loop {
        let info: ConfigMap = anonymous.get(CLUSTER_INFO).await?.ok_or_else(|| bad_cluster_info("does not exist"))?;
        let data: BTreeMap<_, _> = info.data.unwrap_or_default();
        let text = data.get("kubeconfig").ok_or_else(|| bad_cluster_info("has no kubeconfig"))?;
        let roots = published_roots(text).ok_or_else(|| bad_cluster_info("holds no CA certificate"))?;
        if !pins.is_empty() && !roots.iter().any(|root| pins.contains(&Pin::of(root))) {
            let message = format!(
                "the cluster's CA has the hash {}, which is not the pinned one",
                words::list(roots.iter().map(Pin::of))
            );
            return Err(
                cluster::PIN_MISMATCH.finding(message, format!("check the address; for the right hash, {NEW_TOKEN}"))
            );
        }
        match data.get(&format!("jws-kubeconfig-{}", token.id)) {
            Some(signature) if is_signed(text, signature, token) => return Ok(roots),
            Some(_) => {
                let message = format!("the cluster knows the token {}, and the part after its dot is wrong", token.id);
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

/// Fetches a discovery file from a server that the system's roots vouch for.
async fn download(url: &str, after_scheme: &str, context: &Context) -> Result<Arc<Source>, Finding> {
    let (authority, path) = after_scheme.split_once('/').unwrap_or((after_scheme, ""));
    // The query may hold a secret.
    let name = url.split('?').next().unwrap_or(url);
    let failed = |why: String| {
        general::INPUT_UNREADABLE
            .finding(format!("{name} cannot be fetched: {why}"), "download the file, and give its path")
    };
    let server = format!("https://{authority}").parse::<Endpoint>().map_err(|error| failed(format!("it {error}")))?;
    let prober =
        Prober { credentials: &Credentials::default(), prefix: "", timeout: context.timeout, now: context.now };
    match prober.get(&server, &format!("/{path}")).await.1 {
        Ok(page) if page.status.is_success() => input::decode(name, page.body.to_vec()),
        Ok(page) => Err(failed(format!("HTTP {}", page.status))),
        Err(fault) => Err(failed(fault.to_string())),
    }
}

pub(super) fn bad_cluster_info(predicate: &str) -> Finding {
    let fix = "on a control-plane node, run: kubeadm init phase bootstrap-token --config FILE";
    cluster::CLUSTER_INFO.finding(format!("the ConfigMap kube-public/cluster-info {predicate}"), fix)
}

pub(super) fn token_expired(message: &str) -> Finding {
    cluster::TOKEN_EXPIRED.finding(message, NEW_TOKEN)
}
