//! What a node's own API server says of itself.

use std::collections::BTreeSet;
use std::time::Duration;

use etcd_client::{Fault, Fetched, Page, WebClient};
use futures_util::future::join_all;
use host::{Context, HostError};
use http::StatusCode;
use kubeadm_config::kubeadm::ClusterConfig;
use kubeadm_config::pod::ApiServerPod;
use net::Endpoint;
use pki::Certificate;
use serde_json::Value;
use tokio::time::Instant;

use super::api_server_access::ApiServerAccess;
use super::external_etcd::ExternalEtcd;
use super::pod_log::{self, FatalLine};

/// These are resources whose caches move often, each as an override names it and with its path.
const BUSY_RESOURCES: [(&str, &str); 2] = [
    (
        "coordination.k8s.io/leases",
        "/apis/coordination.k8s.io/v1/leases",
    ),
    ("/configmaps", "/api/v1/configmaps"),
];

pub struct RunningApiServer {
    pub url: Endpoint,
    pub state: State,
}

pub enum State {
    /// Nothing answers, or something that cannot prove the key of the API server's certificate.
    Down {
        fault: Fault,
        served: Option<Certificate>,
        last_words: Result<Option<FatalLine>, HostError>,
    },
    Answers(Box<Answers>),
}

/// Each error says why the API server did not tell.
pub struct Answers {
    /// These are the checks of `/readyz` that fail, each with its reason.
    pub failed_checks: Result<Vec<String>, StatusCode>,
    /// It serves the key of `--tls-cert-file`, so it is this node's and not another of the cluster.
    pub proves_its_key: bool,
    pub loopback_certificate: Option<Certificate>,
    /// This is set if the advertise address does not lead to an API server.
    pub advertised_fault: Option<(Endpoint, Fault)>,
    pub token_key_ids: Result<BTreeSet<String>, String>,
    /// This is the highest revision that its caches have reached.
    pub revision: Result<i64, String>,
}

impl RunningApiServer {
    pub fn is_ready(&self) -> bool {
        matches!(&self.state, State::Answers(answers) if answers.failed_checks.as_ref().is_ok_and(Vec::is_empty))
    }

    pub async fn observe(pod: &ApiServerPod, cluster: &ClusterConfig, context: &Context) -> Self {
        let access = ApiServerAccess::of(pod, cluster, &*context.host);
        let timeout = context.timeout;
        let (mut client, Fetched { handshake, outcome }) =
            access.ask("/readyz?verbose", timeout).await;
        let url = client.endpoint;
        let served = handshake.served.into_iter().next();
        let readiness = match outcome {
            Ok(page) => page,
            Err(fault) => {
                let last_words = pod_log::last_words(&*context.host, "kube-apiserver");
                return Self {
                    url: url.clone(),
                    state: State::Down {
                        fault,
                        served,
                        last_words,
                    },
                };
            }
        };

        let advertised_fault = async {
            let advertised = access
                .advertised_url
                .as_ref()
                .filter(|advertised| *advertised != url)?;
            let fault = access
                .get(advertised, "/livez/ping", timeout)
                .await
                .outcome
                .err()?;
            Some((advertised.clone(), fault))
        };
        let keys_and_revision = async {
            let keys = client.get(TOKEN_KEYS, Instant::now() + timeout).await;
            (
                token_key_ids(keys.outcome),
                cached_revision(pod, &mut client, timeout).await,
            )
        };
        let (failed_checks, loopback_certificate, advertised_fault, (token_key_ids, revision)) = tokio::join!(
            failed_checks(&readiness, &access, url, timeout),
            access.loopback_certificate(timeout),
            advertised_fault,
            keys_and_revision
        );
        let answers = Answers {
            failed_checks,
            proves_its_key: served
                .is_some_and(|leaf| access.credentials.pinned.as_ref() == Some(&leaf.public_key)),
            loopback_certificate,
            advertised_fault,
            token_key_ids,
            revision,
        };
        Self {
            url: url.clone(),
            state: State::Answers(Box::new(answers)),
        }
    }
}

/// Returns etcd's revision now. Only one that is read after the API server's can be compared with
/// it.
pub async fn present_revision(etcd: &ExternalEtcd, timeout: Duration) -> Option<i64> {
    let client = etcd.reader(timeout).await?.ok()?;
    Some(
        client
            .count_keys(etcd.unused_prefix()?)
            .await
            .ok()?
            .header
            .revision,
    )
}

async fn failed_checks(
    readiness: &Page,
    access: &ApiServerAccess,
    url: &Endpoint,
    timeout: Duration,
) -> Result<Vec<String>, StatusCode> {
    /// One cause often fails a dozen checks, and each reason costs a request.
    const MOST_REASONS: usize = 3;
    let text = String::from_utf8_lossy(&readiness.body);
    let names: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix("[-]")?.split(' ').next())
        .collect();
    if names.is_empty() && !readiness.status.is_success() {
        return Err(readiness.status);
    }

    // The list withholds the reasons. Each check's own page has one.
    let describe = async |(index, name): (usize, &&str)| {
        if index >= MOST_REASONS {
            return (*name).to_owned();
        }
        match access
            .get(url, &format!("/readyz/{name}"), timeout)
            .await
            .outcome
        {
            Ok(page) if page.status.is_server_error() => {
                let reason = String::from_utf8_lossy(&page.body);
                format!(
                    "{name} ({})",
                    pod_log::shortened(reason.trim().trim_start_matches("internal server error: "))
                )
            }
            _ => (*name).to_owned(),
        }
    };
    Ok(join_all(names.iter().enumerate().map(describe)).await)
}

fn json_of(outcome: Result<Page, Fault>) -> Result<Value, String> {
    let page = outcome.map_err(|fault| fault.to_string())?;
    if !page.status.is_success() {
        return Err(format!("it answers {}", page.status));
    }
    serde_json::from_slice(&page.body).map_err(|_| "its answer is not JSON".to_owned())
}

pub(super) const TOKEN_KEYS: &str = "/openid/v1/jwks";

/// Returns the IDs of the keys with which an API server verifies service account tokens.
pub(super) fn token_key_ids(outcome: Result<Page, Fault>) -> Result<BTreeSet<String>, String> {
    let json = json_of(outcome)?;
    let keys = json["keys"].as_array().ok_or("its answer lists no keys")?;
    Ok(keys
        .iter()
        .filter_map(|key| Some(key["kid"].as_str()?.to_owned()))
        .collect())
}

async fn cached_revision(
    pod: &ApiServerPod,
    client: &mut WebClient<'_>,
    timeout: Duration,
) -> Result<i64, String> {
    let elsewhere = pod.override_lists();
    let here = BUSY_RESOURCES
        .iter()
        .filter(|(name, _)| !elsewhere.contains_key(*name));
    let revision_of = |list: Value| {
        let revision = list["metadata"]["resourceVersion"]
            .as_str()
            .and_then(|text| text.parse().ok());
        revision.ok_or_else(|| "its answer has no resourceVersion".to_owned())
    };
    let mut answers = Vec::new();
    for (_, path) in here {
        // The selector keeps the list empty, and the list still has its cache's revision.
        let path =
            format!("{path}?resourceVersion=0&fieldSelector=metadata.name%3Dkubeadm-etcd.none");
        let outcome = client.get(&path, Instant::now() + timeout).await.outcome;
        let is_silent = outcome.is_err();
        answers.push(json_of(outcome).and_then(revision_of));
        if is_silent {
            break;
        }
    }
    let best = answers
        .into_iter()
        .max_by_key(|answer| answer.as_ref().ok().copied());
    best.unwrap_or_else(|| Err("its busy resources are in another etcd".to_owned()))
}
