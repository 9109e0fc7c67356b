//! One HTTP/1.1 GET: etcd's `/version`, and a peer port's `/members`.

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use tokio::time::{Instant, timeout_at};

use super::client::MAX_RESPONSE_BYTES;
use super::connect::Socket;
use super::{Fault, Stage};
use crate::net::Endpoint;
use crate::text::Version;

#[derive(Clone, Debug)]
pub struct Page {
    pub headers: HeaderMap,
    pub body: Bytes,
    /// By our clock.
    pub received: Timestamp,
}

impl Page {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The server's clock, to the second.
    pub fn date(&self) -> Option<Timestamp> {
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(self.header("date")?).ok()
    }

    /// The version that a `/version` page gives.
    pub fn etcd_version(&self) -> Option<String> {
        let body: serde_json::Value = serde_json::from_slice(&self.body).ok()?;
        body.get("etcdserver")?.as_str().map(str::to_owned)
    }

    /// None until the members have agreed on one.
    pub fn cluster_version(&self) -> Option<Version> {
        let body: serde_json::Value = serde_json::from_slice(&self.body).ok()?;
        body.get("etcdcluster")?.as_str()?.parse().ok()
    }
}

/// What only `/metrics` tells.
#[derive(Clone, Debug, Default)]
pub struct Metrics {
    /// Differs once the member has restarted.
    pub process_start: Option<String>,
    /// None if there is no quota, too.
    pub quota_bytes: Option<u64>,
    pub size_bytes: Option<u64>,
    pub used_bytes: Option<u64>,
    /// Whose metrics these are. None for a proxy's own.
    pub member_id: Option<u64>,
    /// The members that it has a working Raft connection with.
    pub peers: Vec<u64>,
}

impl From<Page> for Metrics {
    fn from(page: Page) -> Self {
        let text = String::from_utf8_lossy(&page.body);
        let lines: Vec<_> =
            text.lines().filter(|line| line.starts_with("etcd_") || line.starts_with("process_")).collect();
        let value = |name: &str| lines.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        let whole = |name: &str| format!("{:.0}", value(name)?.parse::<f64>().ok()?).parse().ok();
        let ids = |name: &str, label: &str| -> Vec<u64> {
            let set = lines.iter().filter(|line| line.starts_with(name) && !line.ends_with(" 0"));
            set.filter_map(|line| u64::from_str_radix(line.split_once(label)?.1.split('"').nth(1)?, 16).ok()).collect()
        };
        Self {
            process_start: value("process_start_time_seconds").map(str::to_owned),
            quota_bytes: whole("etcd_server_quota_backend_bytes"),
            size_bytes: whole("etcd_mvcc_db_total_size_in_bytes"),
            used_bytes: whole("etcd_mvcc_db_total_size_in_use_in_bytes"),
            member_id: ids("etcd_server_id{", "server_id=").first().copied(),
            peers: ids("etcd_network_active_peers{", "Remote="),
        }
    }
}

pub(super) async fn get(
    stream: Box<dyn Socket>,
    endpoint: &Endpoint,
    path: &str,
    deadline: Instant,
) -> Result<Page, Fault> {
    let request = Request::get(path).header("host", endpoint.authority()).body(Empty::<Bytes>::new());
    let request = request.map_err(|error| Fault::NotEtcd(error.to_string()))?;
    let transport = |error: hyper::Error| Fault::from_transport(&error);
    let exchange = async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(transport)?;
        let connection = tokio::spawn(connection);
        let (head, body) = match sender.send_request(request).await {
            Ok(response) => response.into_parts(),
            // An alert that arrives before the request is sent is the connection's error, not the request's.
            Err(error) if error.is_canceled() => {
                return Err(transport(connection.await.ok().and_then(Result::err).unwrap_or(error)));
            }
            Err(error) => return Err(transport(error)),
        };
        let received = Timestamp::now();
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await.map_err(|error| match error.downcast() {
            Ok(error) => transport(*error),
            Err(_) => {
                Fault::NotEtcd(format!("its answer is longer than the limit of {} MiB", MAX_RESPONSE_BYTES >> 20))
            }
        })?;
        Ok(Page { headers: head.headers, body: body.to_bytes(), received })
    };
    timeout_at(deadline, exchange).await.unwrap_or(Err(Fault::TimedOut(Stage::Answer)))
}
