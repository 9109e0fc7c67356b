//! Pages over HTTP/1.1, such as etcd's `/version` and an API server's `/readyz`.

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Empty, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use net::{Endpoint, Socket};
use text::Version;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::client::MAX_RESPONSE_BYTES;
use super::connect::{Protocol, connect};
use super::{Credentials, Fault, Handshake, Stage};

#[derive(Clone, Debug)]
pub struct Page {
    pub status: http::StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// By our clock, the server wrote its date between these two.
    pub asked: Timestamp,
    pub received: Timestamp,
}

impl Page {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Returns the server's clock, to the second.
    pub fn date(&self) -> Option<Timestamp> {
        jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(self.header("date")?)
            .ok()
    }

    /// Returns how far the server's clock is ahead of ours at least, or if negative, behind. A slow
    /// answer only makes it less.
    pub fn clock_lead(&self) -> Option<SignedDuration> {
        let date = self.date()?;
        let least = date.duration_since(self.received);
        let most = date.duration_since(self.asked) + SignedDuration::from_secs(1);
        Some(least.max(most.min(SignedDuration::ZERO)))
    }

    /// Returns the version that a `/version` page gives.
    pub fn etcd_version(&self) -> Option<String> {
        let body: serde_json::Value = serde_json::from_slice(&self.body).ok()?;
        body.get("etcdserver")?.as_str().map(str::to_owned)
    }

    /// Returns None until the members have agreed on one.
    pub fn cluster_version(&self) -> Option<Version> {
        let body: serde_json::Value = serde_json::from_slice(&self.body).ok()?;
        crate::agreed_version(body.get("etcdcluster")?.as_str()?)
    }
}

/// This is the outcome of one HTTP request, and what the TLS handshake showed on the way.
pub struct Fetched<T> {
    pub handshake: Handshake,
    pub outcome: Result<T, Fault>,
}

/// Fetches one endpoint's pages in turn, over one connection for as long as the server keeps that
/// open.
pub struct WebClient<'a> {
    pub endpoint: &'a Endpoint,
    credentials: &'a Credentials,
    now: Timestamp,
    open: Option<OpenConnection>,
    handshake: Handshake,
}

struct OpenConnection {
    sender: SendRequest<Empty<Bytes>>,
    driver: JoinHandle<hyper::Result<()>>,
}

impl<'a> WebClient<'a> {
    /// Certificates are checked as of `now`.
    pub fn new(endpoint: &'a Endpoint, credentials: &'a Credentials, now: Timestamp) -> Self {
        Self {
            endpoint,
            credentials,
            now,
            open: None,
            handshake: Handshake::default(),
        }
    }

    pub async fn get(&mut self, path: &str, deadline: Instant) -> Fetched<Page> {
        let outcome = self.page(path, deadline).await;
        Fetched {
            handshake: self.handshake.clone(),
            outcome,
        }
    }

    async fn page(&mut self, path: &str, deadline: Instant) -> Result<Page, Fault> {
        if let Some(open) = self.open.take() {
            let outcome = self.exchange(open, path, deadline).await;
            // A server may close an idle connection at any moment, and that is no fault.
            if matches!(outcome, Ok(_) | Err(Fault::TimedOut(_))) {
                return outcome;
            }
        }
        let connection = connect(
            self.endpoint,
            self.credentials,
            Protocol::Http1,
            self.now,
            deadline,
        )
        .await;
        self.handshake = connection.handshake;
        let open = OpenConnection::over(connection.stream?).await?;
        self.exchange(open, path, deadline).await
    }

    /// Keeps the connection only if a whole page has come over it.
    async fn exchange(
        &mut self,
        mut open: OpenConnection,
        path: &str,
        deadline: Instant,
    ) -> Result<Page, Fault> {
        let request = Request::get(path)
            .header("host", self.endpoint.authority())
            .body(Empty::new())
            .map_err(|error| Fault::NotEtcd(error.to_string()))?;
        let page = timeout_at(deadline, open.send(request))
            .await
            .unwrap_or(Err(Fault::TimedOut(Stage::Answer)))?;
        self.open = Some(open);
        Ok(page)
    }
}

impl OpenConnection {
    async fn over(stream: Box<dyn Socket>) -> Result<Self, Fault> {
        let (sender, connection) = http1::handshake(TokioIo::new(stream))
            .await
            .map_err(transport)?;
        Ok(Self {
            sender,
            driver: tokio::spawn(connection),
        })
    }

    async fn send(&mut self, request: Request<Empty<Bytes>>) -> Result<Page, Fault> {
        let asked = Timestamp::now();
        let response = async {
            self.sender.ready().await?;
            self.sender.send_request(request).await
        };
        let (head, body) = match response.await {
            Ok(response) => response.into_parts(),
            // An alert that arrives before the request is sent is the connection's error, not the
            // request's.
            Err(error) if error.is_canceled() || error.is_closed() => {
                let cause = (&mut self.driver).await.ok().and_then(Result::err);
                return Err(transport(cause.unwrap_or(error)));
            }
            Err(error) => return Err(transport(error)),
        };
        let received = Timestamp::now();
        let body = Limited::new(body, MAX_RESPONSE_BYTES)
            .collect()
            .await
            .map_err(|error| match error.downcast() {
                Ok(error) => transport(*error),
                Err(_) => Fault::NotEtcd(format!(
                    "its answer is longer than the limit of {} MiB",
                    MAX_RESPONSE_BYTES >> 20
                )),
            })?;
        Ok(Page {
            status: head.status,
            headers: head.headers,
            body: body.to_bytes(),
            asked,
            received,
        })
    }
}

fn transport(error: hyper::Error) -> Fault {
    Fault::from_transport(&error)
}
