//! One HTTP/1.1 GET: etcd's `/version`, and a peer port's `/members`.

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use jiff::{SignedDuration, Timestamp};
use net::Endpoint;
use net::Socket;
use text::Version;
use tokio::time::{Instant, timeout_at};

use super::client::MAX_RESPONSE_BYTES;
use super::{Fault, Stage};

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
        body.get("etcdcluster")?.as_str()?.parse().ok()
    }
}

pub(super) async fn get(
    stream: Box<dyn Socket>,
    endpoint: &Endpoint,
    path: &str,
    deadline: Instant,
) -> Result<Page, Fault> {
    let request = Request::get(path)
        .header("host", endpoint.authority())
        .body(Empty::<Bytes>::new());
    let request = request.map_err(|error| Fault::NotEtcd(error.to_string()))?;
    let transport = |error: hyper::Error| Fault::from_transport(&error);
    let exchange = async {
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream))
            .await
            .map_err(transport)?;
        let connection = tokio::spawn(connection);
        let asked = Timestamp::now();
        let (head, body) = match sender.send_request(request).await {
            Ok(response) => response.into_parts(),
            // An alert that arrives before the request is sent is the connection's error, not the
            // request's.
            Err(error) if error.is_canceled() => {
                return Err(transport(
                    connection.await.ok().and_then(Result::err).unwrap_or(error),
                ));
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
    };
    timeout_at(deadline, exchange)
        .await
        .unwrap_or(Err(Fault::TimedOut(Stage::Answer)))
}
