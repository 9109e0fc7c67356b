//! etcd's gRPC calls, over one HTTP/2 connection to one member.

use std::path::Path;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use jiff::Timestamp;
use net::{Endpoint, Socket};
use net::{Scheme, UrlHost};
use prost::Message;
use secrecy::{ExposeSecret, SecretString};
use text::Version;
use tokio::time::{self, Instant};

use super::connect::connect;
use super::messages::{Alarm, MemberList, Nothing, Status};
use super::{Credentials, Fault, Protocol, Stage, messages as wire};
use crate::credentials::Login;
use crate::error::{CallError, Refusal};
use crate::messages::MemberAlarm;

/// This is gRPC's own default. A list of a hundred members takes 10 KiB.
pub(super) const MAX_RESPONSE_BYTES: usize = 4 << 20;
const FRAME_HEADER_BYTES: usize = 5;

/// This is a change to the membership, to who leads, to the alarms, or to the cluster's version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MemberChange {
    AddLearner(Vec<Endpoint>),
    SetPeerUrls(u64, Vec<Endpoint>),
    Promote(u64),
    Remove(u64),
    /// Only the leader takes this one.
    MoveLeader(u64),
    /// The member's ID must be the one under which the alarm was raised.
    Disarm(MemberAlarm),
    /// Lowers the cluster's version, so that members of that release can read the data.
    EnableDowngrade(Version),
    CancelDowngrade,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataHash {
    /// These are the revision of the last compaction, and the last one hashed. Only hashes of the
    /// same history can be compared.
    pub history: (i64, i64),
    pub value: u32,
}

/// A client is cheap to clone, and its clones share the connection.
#[derive(Clone, Debug)]
pub struct Client {
    sender: SendRequest<Full<Bytes>>,
    endpoint: Endpoint,
    token: Option<SecretString>,
    /// This is for each call, and for each piece of a snapshot.
    timeout: Duration,
}

impl Client {
    pub async fn connect(
        endpoint: &Endpoint,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Self, CallError> {
        let connection = connect(
            endpoint,
            credentials,
            Protocol::Http2,
            Timestamp::now(),
            Instant::now() + timeout,
        )
        .await;
        Self::over(connection.stream?, endpoint, credentials, timeout).await
    }

    pub(super) async fn over(
        stream: Box<dyn Socket>,
        endpoint: &Endpoint,
        credentials: &Credentials,
        timeout: Duration,
    ) -> Result<Self, CallError> {
        let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream))
            .await
            .map_err(transport)?;
        tokio::spawn(connection);
        let mut client = Self {
            sender,
            endpoint: endpoint.clone(),
            token: None,
            timeout,
        };
        if let Some(Login { user, password }) = &credentials.login {
            let request = wire::AuthenticateRequest {
                name: user.clone(),
                password: password.expose_secret().to_owned(),
            };
            match client
                .call::<wire::AuthenticateResponse>("Auth/Authenticate", request)
                .await
            {
                Ok(response) => client.token = Some(response.token.into()),
                Err(error) if error.is(Refusal::AuthNotEnabled) => {}
                // A learner takes no login, and may still tell its status.
                Err(error) if error.is(Refusal::Learner) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(client)
    }

    /// Connects to an etcd that listens on a Unix socket, without TLS.
    pub async fn on_socket(path: &Path, timeout: Duration) -> Result<Self, CallError> {
        let stream = tokio::net::UnixStream::connect(path)
            .await
            .map_err(|_| Fault::Refused)?;
        let name = Endpoint::new(
            Scheme::Http,
            UrlHost::Name("localhost".to_owned()),
            crate::CLIENT_PORT,
        );
        Self::over(Box::new(stream), &name, &Credentials::default(), timeout).await
    }

    /// etcd 3.4 tells only by the way in which it refuses a login.
    pub async fn has_auth(&self) -> bool {
        let nobody = wire::AuthenticateRequest {
            name: String::new(),
            password: String::new(),
        };
        let answer = self
            .call::<wire::AuthenticateResponse>("Auth/Authenticate", nobody)
            .await;
        answer.is_err_and(|error| error.is(Refusal::LoginFailed))
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    pub async fn status(&self) -> Result<Status, CallError> {
        self.call("Maintenance/Status", Nothing {}).await
    }

    /// Unlike the status, which has them too, this needs a quorum and no root role.
    pub async fn alarms(&self) -> Result<Vec<MemberAlarm>, CallError> {
        let raised = self
            .call::<wire::AlarmList>("Maintenance/Alarm", Nothing {})
            .await?
            .alarms;
        Ok(raised.into_iter().map(Into::into).collect())
    }

    /// This member's own view, which needs no quorum.
    pub async fn members(&self) -> Result<MemberList, CallError> {
        self.call("Cluster/MemberList", Nothing {}).await
    }

    /// Counts keys by a linearizable read, which succeeds only with a quorum.
    pub async fn count_keys(&self, prefix: &str) -> Result<wire::RangeResponse, CallError> {
        let request = wire::RangeRequest {
            key: prefix.into(),
            range_end: end_of_prefix(prefix),
            count_only: true,
        };
        self.call("KV/Range", request).await
    }

    /// Counts every key, whatever it starts with.
    pub async fn count_all_keys(&self) -> Result<wire::RangeResponse, CallError> {
        let request = wire::RangeRequest {
            key: vec![0],
            range_end: vec![0],
            count_only: true,
        };
        self.call("KV/Range", request).await
    }

    /// Hashes all keys and their history up to a revision, or else up to the current one. The
    /// member reads its whole store.
    pub async fn hash(&self, revision: Option<i64>) -> Result<DataHash, CallError> {
        let request = wire::HashRequest {
            revision: revision.unwrap_or(0),
        };
        let wire::HashResponse {
            header,
            hash,
            compact_revision,
        } = self.call("Maintenance/HashKV", request).await?;
        Ok(DataHash {
            history: (compact_revision, revision.unwrap_or(header.revision)),
            value: hash,
        })
    }

    pub async fn change(&self, change: &MemberChange) -> Result<(), CallError> {
        let texts = |urls: &[Endpoint]| urls.iter().map(Endpoint::to_string).collect();
        let (method, id, peer_urls) = match change {
            MemberChange::AddLearner(urls) => {
                let request = wire::MemberAddRequest {
                    peer_urls: texts(urls),
                    is_learner: true,
                };
                return self
                    .call("Cluster/MemberAdd", request)
                    .await
                    .map(|Nothing {}| ());
            }
            MemberChange::Disarm(MemberAlarm { member_id, alarm }) => {
                let kind = if *alarm == Alarm::NoSpace { 1 } else { 2 };
                let request = wire::AlarmRequest {
                    action: 2,
                    member_id: *member_id,
                    kind,
                };
                return self
                    .call("Maintenance/Alarm", request)
                    .await
                    .map(|Nothing {}| ());
            }
            MemberChange::EnableDowngrade(to) => {
                return self
                    .downgrade(1, format!("{}.{}", to.major, to.minor))
                    .await;
            }
            MemberChange::CancelDowngrade => return self.downgrade(2, String::new()).await,
            MemberChange::SetPeerUrls(id, urls) => ("Cluster/MemberUpdate", *id, texts(urls)),
            MemberChange::Promote(id) => ("Cluster/MemberPromote", *id, Vec::new()),
            MemberChange::Remove(id) => ("Cluster/MemberRemove", *id, Vec::new()),
            MemberChange::MoveLeader(id) => ("Maintenance/MoveLeader", *id, Vec::new()),
        };
        self.call(method, wire::MemberRequest { id, peer_urls })
            .await
            .map(|Nothing {}| ())
    }

    async fn downgrade(&self, action: i32, version: String) -> Result<(), CallError> {
        self.call(
            "Maintenance/Downgrade",
            wire::DowngradeRequest { action, version },
        )
        .await
        .map(|Nothing {}| ())
    }

    /// Drops the history before a revision, on every member.
    pub async fn compact(&self, revision: i64) -> Result<(), CallError> {
        self.call(
            "KV/Compact",
            wire::CompactionRequest {
                revision,
                physical: true,
            },
        )
        .await
        .map(|Nothing {}| ())
    }

    /// Rewrites this member's database without its free pages. It serves nothing meanwhile.
    pub async fn defragment(&self) -> Result<(), CallError> {
        self.call("Maintenance/Defragment", Nothing {})
            .await
            .map(|Nothing {}| ())
    }

    pub(super) async fn call<Reply: Message + Default>(
        &self,
        method: &str,
        request: impl Message,
    ) -> Result<Reply, CallError> {
        let mut reply = None;
        let keep = |message| {
            reply = Some(message);
            Ok::<_, CallError>(())
        };
        time::timeout(self.timeout, self.stream(method, request, keep))
            .await
            .map_err(late)??;
        reply.ok_or_else(|| not_grpc("its gRPC answer is empty"))
    }

    pub(super) async fn stream<Reply: Message + Default, Error: From<CallError>>(
        &self,
        method: &str,
        message: impl Message,
        mut receive: impl FnMut(Reply) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let sent = time::timeout(
            self.timeout,
            self.sender
                .clone()
                .send_request(self.request(method, &message)?),
        )
        .await;
        let (head, mut body) = sent.map_err(late)?.map_err(transport)?.into_parts();
        if !head
            .headers
            .get("content-type")
            .is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
        {
            return Err(
                not_grpc(&format!("it answers a gRPC call with HTTP {}", head.status)).into(),
            );
        }
        let mut pending = BytesMut::new();
        let mut outcome = grpc_status(&head.headers);
        while let Some(frame) = time::timeout(self.timeout, body.frame())
            .await
            .map_err(late)?
        {
            let frame = frame.map_err(transport)?;
            outcome = frame.trailers_ref().and_then(grpc_status).or(outcome);
            pending.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            while let Some(message) = next_message(&mut pending)? {
                receive(
                    Reply::decode(message)
                        .map_err(|_| not_grpc("its gRPC answer is not etcd's"))?,
                )?;
            }
        }
        Ok(outcome.unwrap_or_else(|| Err(not_grpc("its gRPC answer has no status")))?)
    }

    fn request(
        &self,
        method: &str,
        message: &impl Message,
    ) -> Result<Request<Full<Bytes>>, CallError> {
        let encoded = message.encode_to_vec();
        let mut frame = vec![0];
        frame.put_u32(u32::try_from(encoded.len()).unwrap_or(u32::MAX));
        frame.extend(encoded);
        let mut request = Request::post(format!("{}/etcdserverpb.{method}", self.endpoint))
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        if let Some(token) = &self.token {
            request = request.header("token", token.expose_secret());
        }
        request
            .body(Full::from(frame))
            .map_err(|error| not_grpc(&error.to_string()))
    }
}

/// Takes one whole message off the front, if one has arrived.
fn next_message(pending: &mut BytesMut) -> Result<Option<Bytes>, CallError> {
    let Some(length) = pending
        .get(1..FRAME_HEADER_BYTES)
        .map(|mut bytes| bytes.get_u32() as usize)
    else {
        return Ok(None);
    };
    if length > MAX_RESPONSE_BYTES {
        return Err(CallError::Refused {
            refusal: Refusal::AnswerTooLong,
            message: format!(
                "its answer is longer than the limit of {} MiB",
                MAX_RESPONSE_BYTES >> 20
            ),
        });
    }
    let whole = FRAME_HEADER_BYTES + length;
    Ok((pending.len() >= whole).then(|| {
        pending
            .split_to(whole)
            .split_off(FRAME_HEADER_BYTES)
            .freeze()
    }))
}

fn grpc_status(headers: &HeaderMap) -> Option<Result<(), CallError>> {
    let text = |name: &str| {
        headers.get(name).map(|value| {
            percent_encoding::percent_decode(value.as_bytes())
                .decode_utf8_lossy()
                .into_owned()
        })
    };
    let code = text("grpc-status")?.parse().ok()?;
    let message = text("grpc-message").unwrap_or_else(|| format!("gRPC status {code}"));
    Some(if code == 0 {
        Ok(())
    } else {
        Err(CallError::from_status(code, message))
    })
}

/// Returns the first key after all that start with the prefix.
pub fn end_of_prefix(prefix: &str) -> Vec<u8> {
    let mut end = prefix.as_bytes().to_vec();
    // UTF-8 has no byte 0xff, so the last byte can always be raised.
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

fn transport(error: hyper::Error) -> CallError {
    Fault::from_transport(&error).into()
}

fn late(_: tokio::time::error::Elapsed) -> CallError {
    Fault::TimedOut(Stage::Answer).into()
}

fn not_grpc(what: &str) -> CallError {
    Fault::NotEtcd(what.to_owned()).into()
}
