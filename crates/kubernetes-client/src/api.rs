//! Requests to the API server, each bounded in time and size.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, StatusCode, Uri};
use http_body_util::{BodyExt, Limited};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Status;
use net::proxy;
use pki::Certificate;
use report::codes::cluster;
use report::{Finding, Location, progress};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::transport::Reach;

/// The API server stores no object over 3 MiB.
const MAX_RESPONSE_BYTES: usize = 4 << 20;
/// This is the pause after a 429 that names none.
const THROTTLED_PAUSE: Duration = Duration::from_secs(1);

/// This says whose credentials the requests carry, which decides what a refusal means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credential {
    Anonymous,
    BootstrapToken,
    Kubeconfig,
}

pub struct Api {
    client: kube::Client,
    credential: Credential,
    timeout: Duration,
    /// This is the URL, without a slash at the end.
    pub server: String,
    /// These are the CAs that the server was verified against.
    pub roots: Vec<Certificate>,
}

pub(super) struct Refusal {
    /// This is None if no answer came.
    pub status: Option<StatusCode>,
    pub finding: Finding,
}

impl From<Refusal> for Finding {
    fn from(refusal: Refusal) -> Self {
        refusal.finding
    }
}

impl Api {
    /// `stated_proxy` is a kubeconfig's `proxy-url`.
    pub(super) fn new(
        mut config: kube::Config,
        credential: Credential,
        stated_proxy: Option<&str>,
        reach: &Reach,
    ) -> Result<Self, String> {
        let server = config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_owned();
        // kube reads the environment by rules of its own, and would send loopback through the
        // proxy.
        let proxy = stated_proxy
            .map(str::to_owned)
            .or_else(|| proxy::for_uri(&config.cluster_url).filter(|_| reach.dialer.is_direct()));
        // This is checked here, since kube's refusal would print the URL with its password.
        let parse = |url: String| {
            url.parse()
                .ok()
                .filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")))
        };
        config.proxy_url = proxy
            .map(|url| parse(url).ok_or("its proxy is not an http or https URL"))
            .transpose()?;
        // kube would also repeat a 503 until the time is up, and so hide it.
        config.default_retry = false;
        let roots = config
            .root_cert
            .iter()
            .flatten()
            .flat_map(|der| Certificate::from_der(der))
            .collect();
        let client = reach.client(config).map_err(|error| innermost(&error))?;
        Ok(Self {
            client,
            credential,
            timeout: reach.timeout,
            server,
            roots,
        })
    }

    /// Returns None if there is no such object.
    pub(super) async fn get<Object: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<Option<Object>, Refusal> {
        match self.exchange(Method::GET, path, Vec::new()).await {
            Err(Refusal {
                status: Some(StatusCode::NOT_FOUND),
                ..
            }) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Returns false if there was no such object.
    pub(super) async fn delete(&self, path: &str) -> Result<bool, Refusal> {
        match self
            .exchange::<IgnoredAny>(Method::DELETE, path, Vec::new())
            .await
        {
            Err(Refusal {
                status: Some(StatusCode::NOT_FOUND),
                ..
            }) => Ok(false),
            other => other.map(|_| true),
        }
    }

    /// Tells whether the server knows the credentials. It does if it gets as far as forbidding the
    /// request.
    pub(super) async fn authenticate(&self) -> Result<(), Refusal> {
        match self.get::<IgnoredAny>("/version").await {
            Ok(_)
            | Err(Refusal {
                status: Some(StatusCode::FORBIDDEN),
                ..
            }) => Ok(()),
            Err(refusal) => Err(refusal),
        }
    }

    pub(super) async fn send<Object: Serialize + DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        object: &Object,
    ) -> Result<Object, Refusal> {
        self.exchange(method, path, serde_json::json!(object).to_string().into())
            .await
    }

    /// Returns whatever the server answers, once it is no longer overloaded.
    pub(super) async fn request(
        &self,
        method: &Method,
        path: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> Result<(StatusCode, Bytes), Refusal> {
        let _waiting = progress::waiting(format!("{method} {}{path}", self.server));
        let deadline = tokio::time::Instant::now() + self.timeout;
        let answer = async {
            let (head, body) = loop {
                let request = Request::builder()
                    .method(method)
                    .uri(path)
                    .header("content-type", content_type);
                let request = request
                    .body(body.clone().into())
                    .map_err(|error| error.to_string())?;
                let response = self
                    .client
                    .send(request)
                    .await
                    .map_err(|error| innermost(&error))?;
                let asked = response
                    .headers()
                    .get("retry-after")
                    .and_then(|value| value.to_str().ok()?.parse::<u16>().ok());
                let pause = asked.map_or(THROTTLED_PAUSE, |seconds| {
                    Duration::from_secs(seconds.max(1).into())
                });
                if response.status() != StatusCode::TOO_MANY_REQUESTS
                    || tokio::time::Instant::now() + pause >= deadline
                {
                    break response.into_parts();
                }
                tokio::time::sleep(pause).await;
            };
            let body = Limited::new(body, MAX_RESPONSE_BYTES)
                .collect()
                .await
                .map_err(|error| innermost(&*error))?;
            Ok::<_, String>((head.status, body.to_bytes()))
        };
        let late = |_| format!("no answer within {:?}", self.timeout);
        tokio::time::timeout(self.timeout, answer)
            .await
            .map_err(late)
            .flatten()
            .map_err(|cause| {
                let fix = "make sure that the API server runs and that this is its address; \
                           kubeadm-etcd check on its node says whether etcd is the cause";
                self.refusal(
                    None,
                    cluster::UNREACHABLE.finding(
                        format!("{method} {}{path} failed: {cause}", self.server),
                        fix,
                    ),
                )
            })
    }

    async fn exchange<Object: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
    ) -> Result<Object, Refusal> {
        let (status, body) = self
            .request(&method, path, "application/json", body)
            .await?;
        self.interpret(status, &body, path)
    }

    pub(super) fn interpret<Object: DeserializeOwned>(
        &self,
        status: StatusCode,
        body: &[u8],
        path: &str,
    ) -> Result<Object, Refusal> {
        let foreign = || {
            let message = format!(
                "{} answered HTTP {status} with something that is not the Kubernetes API",
                self.server
            );
            self.refusal(
                None,
                cluster::API_FAILED.finding(
                    message,
                    "check the address, and any load balancer or proxy on the way",
                ),
            )
        };
        if status == StatusCode::TOO_MANY_REQUESTS {
            let message = format!("{} is overloaded, and rejects requests", self.server);
            let finding =
                cluster::API_FAILED.finding(message, "run this again with a longer --timeout");
            return Err(self.refusal(Some(status), finding));
        }
        if status.is_success() {
            return serde_json::from_slice(body).map_err(|_| foreign());
        }
        let detail = serde_json::from_slice::<Status>(body)
            .ok()
            .and_then(|status| status.message)
            .ok_or_else(foreign)?;
        Err(self.refusal(Some(status), self.explain(status, &detail, path)))
    }

    fn refusal(&self, status: Option<StatusCode>, finding: Finding) -> Refusal {
        Refusal {
            status,
            finding: finding.at(&Location::of_file(&self.server)),
        }
    }

    fn explain(&self, status: StatusCode, detail: &str, path: &str) -> Finding {
        match (self.credential, status) {
            (Credential::Anonymous, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                crate::join_findings::bad_cluster_info(&format!(
                    "is closed to anonymous callers ({detail})"
                ))
            }
            (Credential::BootstrapToken, StatusCode::UNAUTHORIZED) => {
                crate::join_findings::token_expired(
                    "the API server does not accept the token: it has expired, was deleted or is \
                     mistyped",
                )
            }
            (Credential::BootstrapToken, StatusCode::FORBIDDEN) => {
                crate::join_findings::rbac_missing(path, detail)
            }
            (_, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => cluster::DENIED.finding(
                format!("the API server refuses the kubeconfig's user: {detail}"),
                "pass --kubeconfig /etc/kubernetes/super-admin.conf; kubeadm-etcd \
                 check-expiration shows whether its certificate has expired",
            ),
            _ => cluster::API_FAILED.finding(
                format!("the API server answered {status} for {path}: {detail}"),
                "read its log, and run this again",
            ),
        }
    }
}

/// The outer layers of a network error say only "client error".
fn innermost(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}
