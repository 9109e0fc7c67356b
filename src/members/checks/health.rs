//! Every member of a running cluster, and how many more failures the cluster survives.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures_util::future::join_all;
use jiff::Timestamp;
use serde::Serialize;

use super::client_urls::best;
use super::live::PREFIX;
use crate::checks::endpoint::{Caller, known_members};
use crate::codes::{etcd, member};
use crate::context::Context;
use crate::etcd::{Alarm, Answer, Credentials, Endpoint, Member, Page, Probe, Prober, Read, Scheme, Status};
use crate::report::{Finding, Report, progress};
use crate::words;

const QUOTA_METRIC: &str = "etcd_server_quota_backend_bytes ";

/// Whom to ask, and how the user names the files to ask with.
pub struct Target {
    pub endpoints: Vec<Endpoint>,
    pub credentials: Credentials,
    pub ca_setting: &'static str,
    pub pair_settings: &'static str,
}

pub struct Health {
    /// The given endpoints, then the members that none of them led to.
    probes: Vec<Probe>,
    members: Vec<Member>,
    quotas: HashMap<u64, u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    Learner,
    /// A voter that runs, and knows no leader.
    Leaderless,
    Unstarted,
    Unreachable,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub name: String,
    pub id: String,
    pub client_urls: Vec<String>,
    pub peer_urls: Vec<String>,
    pub version: Option<String>,
    pub role: Role,
    pub is_learner: bool,
    pub size_bytes: Option<u64>,
    pub quota_bytes: Option<u64>,
    pub alarms: Vec<Alarm>,
    /// Until the first certificate of the served chain ends.
    pub certificate_days_left: Option<i64>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Quorum {
    pub voters: usize,
    /// The voters that answer and know a leader.
    pub healthy: usize,
    pub needed: usize,
    /// None if there is no quorum.
    pub failures_tolerated: Option<usize>,
}

fn status_of(probe: &Probe) -> Option<&Status> {
    probe.outcome.as_ref().ok()?.status.as_ref()
}

impl Health {
    pub async fn observe(target: &Target, context: &Context) -> Self {
        let _waiting = progress::waiting(format!("asking {}", words::list(&target.endpoints)));
        let prober =
            Prober { credentials: &target.credentials, prefix: PREFIX, timeout: context.timeout, now: context.now };
        let mut probes = prober.probe_all(&target.endpoints).await;
        let reached: HashSet<_> = probes.iter().filter_map(status_of).map(|status| status.header.member_id).collect();
        let tried: HashSet<_> = target.endpoints.iter().collect();
        let is_tried =
            |member: &Member| reached.contains(&member.id) || member.client_endpoints().any(|url| tried.contains(&url));
        // A password that was given for TLS does not go out in the clear.
        let needs_tls =
            target.credentials.login.is_some() && target.endpoints.iter().all(|url| url.scheme == Scheme::Https);
        let url_of =
            |member: &Member| best(member.client_endpoints().filter(|url| !needs_tls || url.scheme == Scheme::Https));
        let rest: Vec<_> =
            known_members(&probes).iter().filter(|member| !is_tried(member)).filter_map(url_of).collect();
        probes.extend(prober.probe_all(&rest).await);
        let quota = |probe| async move {
            let id = status_of(probe)?.header.member_id;
            Some((id, quota_in(&prober.get(&probe.endpoint, "/metrics").await.1.ok()?)?))
        };
        let quotas = join_all(probes.iter().map(quota)).await.into_iter().flatten().collect();
        let mut members = known_members(&probes);
        // A learner gives no list, so one that was asked alone stands for itself.
        let listed: HashSet<_> = members.iter().map(|member| member.id).collect();
        for (probe, status) in probes.iter().filter_map(|probe| Some((probe, status_of(probe)?))) {
            let (id, client_urls) = (status.header.member_id, vec![probe.endpoint.to_string()]);
            members.extend((!listed.contains(&id)).then(|| Member {
                id,
                client_urls,
                is_learner: status.is_learner,
                ..Member::default()
            }));
        }
        members.sort_by_key(|member| (member.name.is_empty(), member.label()));
        Self { probes, members, quotas }
    }

    pub fn rows(&self, now: Timestamp) -> Vec<Row> {
        let by_id: HashMap<_, _> =
            self.probes.iter().filter_map(|probe| Some((status_of(probe)?.header.member_id, probe))).collect();
        let alarms = self.probes.iter().find_map(status_of).map(Status::alarms).unwrap_or_default();
        let row = |member: &Member| {
            let by_url = || {
                self.probes
                    .iter()
                    .find(|probe| probe.outcome.is_err() && member.client_endpoints().any(|url| url == probe.endpoint))
            };
            let probe = by_id.get(&member.id).copied().or_else(by_url);
            let status = probe.and_then(status_of);
            let chain =
                probe.and_then(|probe| probe.handshake.verdict.as_ref()).map_or(&[][..], |verdict| &verdict.chain);
            let end = chain.iter().map(|certificate| certificate.not_after).min();
            Row {
                name: member.name.clone(),
                id: format!("{:x}", member.id),
                client_urls: member.client_urls.clone(),
                peer_urls: member.peer_urls.clone(),
                version: status.map(|status| status.version.clone()),
                role: match status {
                    None if member.name.is_empty() => Role::Unstarted,
                    None => Role::Unreachable,
                    Some(status) if status.is_learner => Role::Learner,
                    Some(status) if status.leader == member.id => Role::Leader,
                    Some(status) if status.leader == 0 => Role::Leaderless,
                    Some(_) => Role::Follower,
                },
                is_learner: member.is_learner,
                size_bytes: status.and_then(|status| status.db_size.try_into().ok()),
                quota_bytes: self.quotas.get(&member.id).copied(),
                alarms: alarms.iter().filter(|(id, _)| *id == member.id).map(|(_, alarm)| *alarm).collect(),
                certificate_days_left: end
                    .map(|end| end.duration_since(now).as_secs().div_euclid(words::DAY.as_secs())),
            }
        };
        self.members.iter().map(row).collect()
    }

    /// None unless the members of exactly one cluster are known.
    pub fn quorum(&self, rows: &[Row]) -> Option<Quorum> {
        let voters = rows.iter().filter(|row| !row.is_learner).count();
        let healthy = rows.iter().filter(|row| matches!(row.role, Role::Leader | Role::Follower)).count();
        let needed = voters / 2 + 1;
        (voters > 0 && self.cluster_ids().len() == 1).then(|| Quorum {
            voters,
            healthy,
            needed,
            failures_tolerated: healthy.checked_sub(needed),
        })
    }

    pub fn cluster_ids(&self) -> BTreeSet<u64> {
        self.probes.iter().filter_map(status_of).map(|status| status.header.cluster_id).collect()
    }

    pub fn judge(&self, target: &Target, rows: &[Row], context: &Context, report: &mut Report) {
        let Target { credentials, ca_setting, pair_settings, .. } = target;
        let caller =
            Caller { credentials, ca_setting, pair_settings, prefix: PREFIX, members: &self.members, now: context.now };
        let ids: Vec<_> = self.cluster_ids().iter().map(|id| format!("{id:x}")).collect();
        if ids.len() > 1 {
            let message =
                format!("the endpoints belong to {} different etcd clusters: {}", ids.len(), words::list(&ids));
            report.add(
                etcd::CLUSTER_MISMATCH
                    .finding(message, "if they should be one, run kubeadm-etcd members check on each host"),
            );
        }
        // This command reads no keys of the user's, and a learner is no fault here.
        let matters = |finding: &Finding| !finding.is(&etcd::AUTH_DENIED) && !finding.is(&etcd::LEARNER);
        let mut findings: Vec<_> = self.probes.iter().flat_map(|probe| caller.judge(probe)).filter(matters).collect();
        findings.sort_by_key(|finding| finding.is(&etcd::NO_QUORUM));
        report.add_all(findings);
        for (probe, answer) in self.probes.iter().filter_map(|probe| Some((probe, probe.outcome.as_ref().ok()?))) {
            report.add_all(caller.alarms(answer).into_iter().chain(withheld(&probe.endpoint, answer)));
        }
        report.add_all(rows.iter().filter_map(judge_row));
        if rows.iter().any(|row| row.size_bytes.is_some() && row.quota_bytes.is_none()) {
            report.skip("the size against the quota", "the client port does not serve /metrics");
        }
        if !rows.is_empty() && rows.iter().all(|row| row.is_learner) {
            report.skip("the other members", "a learner gives no member list; name a voter among the endpoints");
        }
    }
}

fn withheld(endpoint: &Endpoint, answer: &Answer) -> Option<Finding> {
    let Read::Denied(detail) = &answer.read else { return None };
    let message = format!("etcd's auth is on, and {endpoint} withholds its status: {detail}");
    answer.status.is_none().then(|| {
        etcd::AUTH_DENIED.finding(
            message,
            "pass --user NAME:PASSWORD, or a certificate whose common name is an etcd user with the root role",
        )
    })
}

fn judge_row(row: &Row) -> Option<Finding> {
    if row.role == Role::Unstarted {
        let message = format!("member {} at {} was added, and has never started", row.id, words::list(&row.peer_urls));
        return Some(member::UNSTARTED.finding(message, format!("start it, or run etcdctl member remove {}", row.id)));
    }
    let percent = Some(row.percent_of_quota()?).filter(|percent| *percent >= 80 && row.alarms.is_empty())?;
    let message = format!("the database of {} takes {percent}% of its quota", row.name);
    Some(
        member::QUOTA.finding(
            message,
            "run etcdctl compact REVISION and etcdctl defrag --cluster, or raise quota-backend-bytes",
        ),
    )
}

impl Row {
    pub fn percent_of_quota(&self) -> Option<u64> {
        self.size_bytes?.saturating_mul(100).checked_div(self.quota_bytes?)
    }
}

fn quota_in(metrics: &Page) -> Option<u64> {
    let value = str::from_utf8(&metrics.body).ok()?.lines().find_map(|line| line.strip_prefix(QUOTA_METRIC))?;
    format!("{:.0}", value.parse::<f64>().ok()?).parse().ok()
}
