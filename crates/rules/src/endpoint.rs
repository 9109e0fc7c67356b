//! Rules for one probed etcd endpoint, whoever is calling it.

use std::net::Ipv6Addr;

use etcd_client::{Alarm, Answer, Credentials, Fault, Member, MemberAlarm, Probe};
use jiff::Timestamp;
use net::Endpoint;
use observe::MemberState;
use report::codes::{cert, etcd};
use report::{Code, Command, Finding, Fix, Severity};

use super::advice::{Advice, snapshot};
use super::certificates::FaultSide;
use super::{membership, space};

/// This is the end of a fix for a member that has a quorum, and a silent client port.
pub const CONNECTION_LIMIT: &str = "it is at its limit of connections: compare ss -tn on its host \
                                    with its LimitNOFILE, and stop the client that leaks them, or \
                                    raise the limit";

/// Returns the fix for a port that a firewall blocks.
pub fn opening(port: u16) -> String {
    format!(
        "open TCP port {port} to this machine, in any security group and on the host: \
         firewall-cmd --permanent --add-port={port}/tcp && firewall-cmd --reload, or ufw allow \
         from ADDRESS to any port {port}"
    )
}

/// This says who called, and what the other endpoints said.
pub struct EndpointRules<'a> {
    pub credentials: &'a Credentials,
    /// This says how the user names the CA file, such as `caFile` or `--cacert`.
    pub ca_setting: &'a str,
    /// This says how the user names the client certificate, such as `certFile and keyFile`.
    pub pair_settings: &'a str,
    pub prefix: &'a str,
    /// These come from every endpoint that gave a list.
    pub members: &'a [Member],
    pub advice: Advice<'a>,
    pub now: Timestamp,
}

impl EndpointRules<'_> {
    /// Returns why the endpoint is of no use to this caller, and its certificate's coming expiry.
    /// The findings have no location.
    pub fn check(&self, probe: &Probe) -> Vec<Finding> {
        let endpoint = &probe.endpoint;
        let is_listed_peer = self
            .members
            .iter()
            .flat_map(|member| &member.peer_urls)
            .any(|url| endpoint.is_address_of(url));
        match &probe.outcome {
            Ok(answer) => self
                .read(endpoint, answer)
                .into_iter()
                .chain(two_clusters_behind(endpoint, answer))
                .chain(silent_addresses(endpoint, answer))
                .chain(grpc_proxy(endpoint, answer))
                .chain(self.serving_peer_port(probe, answer))
                .chain(self.server_certificate(probe))
                .collect(),
            Err(Fault::ServerUntrusted | Fault::ClientRefused(_) | Fault::ServesTls)
                if is_listed_peer =>
            {
                vec![self.peer_port(probe)]
            }
            Err(Fault::ServerUntrusted) => self.server_certificate(probe),
            Err(fault) => vec![self.fault(probe, fault)],
        }
    }

    /// Works as [`Self::check`] does, and adds what the cluster's list tells of the member.
    pub fn check_member(&self, member: &MemberState) -> Vec<Finding> {
        let findings = member.client.iter().flat_map(|probe| self.check(probe));
        findings
            .map(|finding| membership::explain(finding, member, self.advice))
            .collect()
    }

    /// Returns the cluster's alarms. Every member reports the same ones in the same words.
    pub fn alarms(&self, answer: &Answer) -> Vec<Finding> {
        let finding = |MemberAlarm {
                           member_id: id,
                           alarm,
                       }| {
            let member = self
                .members
                .iter()
                .find(|member| member.id == id)
                .map_or(format!("{id:x}"), Member::label);
            match alarm {
                Alarm::NoSpace => etcd::NO_SPACE.finding(
                    format!(
                        "member {member} has raised the NOSPACE alarm, so the cluster refuses \
                         every write{}",
                        space::cause(self.advice.state)
                    ),
                    self.advice.free_space(),
                ),
                Alarm::Corrupt => etcd::CORRUPT.finding(
                    // A periodic check that cannot tell whose data is wrong gives the ID zero.
                    format!(
                        "the CORRUPT alarm is raised{}, so the cluster refuses requests",
                        if id == 0 {
                            String::new()
                        } else {
                            format!(" for member {member}")
                        }
                    ),
                    self.corruption(),
                ),
            }
        };
        answer.alarms.iter().copied().map(finding).collect()
    }

    /// The alarm may blame a sound member, if the leader is the odd one.
    fn corruption(&self) -> Fix {
        let state = self.advice.state;
        let is_hashed = |listed: &Member| {
            listed.is_learner
                || state
                    .call_to(listed)
                    .and_then(MemberState::data_hash)
                    .is_some()
        };
        let hashes = state.members.iter().filter_map(MemberState::data_hash);
        let agree = hashes
            .clone()
            .zip(hashes.skip(1))
            .all(|(one, other)| one == other);
        match self.advice.healthy_member() {
            Some(to)
                if agree
                    && state.list.iter().all(is_hashed)
                    && state.inconsistency(None).is_none() =>
            {
                let script = format!("{} && etcdctl alarm disarm", snapshot(to));
                Fix::by(
                    "no member's data differs now, so save a snapshot and disarm it",
                    self.advice.command(to, &script),
                )
            }
            _ if state.inconsistency(None).is_some() => {
                Fix::from("replace the member whose data differs, with ")
                    + Command::ChangeToComplete("replace NAME".to_owned())
                    + ", which also disarms the alarm"
            }
            _ => "do not remove a member because of the alarm alone: run kubeadm-etcd members \
                  status --deep, which names the member for members replace"
                .into(),
        }
    }

    pub(super) fn has_quorum(&self, endpoint: &Endpoint) -> bool {
        let state = self.advice.state;
        let is_at = |listed: &&Member| {
            listed
                .client_urls
                .iter()
                .any(|url| endpoint.is_address_of(url))
        };
        self.members.iter().find(is_at).is_some_and(|listed| {
            self.members.len() == 1
                || (state.healthy_member().is_some() && state.is_connected(listed) == Some(true))
        })
    }

    /// etcd opens its client port at once, and serves on it only after it has joined a quorum.
    pub(super) fn silence(&self) -> Fix {
        let roots = self.credentials.roots.iter().flatten();
        match roots
            .max_by_key(|ca| ca.not_after)
            .filter(|newest| newest.not_after < self.now)
        {
            Some(ca) => {
                Fix::from(format!(
                    "the CA {} has expired, so no member can join another: run ",
                    ca.subject
                )) + Command::change("renew")
            }
            None => "run kubeadm-etcd members check on its host. etcd's port is open and silent \
                     until it joins a quorum, which a blocked peer port or expired certificates \
                     can prevent; members recover restores a lost quorum. If etcd's log shows \
                     that it serves, it is frozen, or at its limit of open files"
                .into(),
        }
    }
}

fn two_clusters_behind(endpoint: &Endpoint, answer: &Answer) -> Option<Finding> {
    let own = answer.header.as_ref()?.cluster_id;
    let other = answer
        .others_behind
        .iter()
        .find(|other| other.cluster_id != own)?
        .cluster_id;
    Some(etcd::CLUSTER_MISMATCH.finding(
        format!(
            "{endpoint} leads to different etcd clusters from one connection to the next: {own:x} \
             and {other:x}"
        ),
        "run kubeadm-etcd members status with the name's addresses or the load balancer's \
         backends as --endpoints, and keep those of one cluster",
    ))
}

/// `localhost` often has `::1` too, where etcd does not listen, and a refusal there costs nothing.
fn silent_addresses(endpoint: &Endpoint, answer: &Answer) -> Option<Finding> {
    let silent: Vec<_> = answer
        .silent_addresses
        .iter()
        .filter(|address| **address != Ipv6Addr::LOCALHOST)
        .collect();
    let message = format!(
        "{} also has the address {}, where etcd does not answer",
        endpoint.host,
        text::list(&silent)
    );
    let fix = "remove it from DNS or /etc/hosts, or start the member there";
    (!silent.is_empty()).then(|| {
        etcd::UNREACHABLE
            .finding(message, fix)
            .with_severity(Severity::Warning)
    })
}

fn grpc_proxy(endpoint: &Endpoint, answer: &Answer) -> Option<Finding> {
    let message = format!("{endpoint} is etcd's gRPC proxy, which hides the members");
    answer
        .is_grpc_proxy
        .then(|| etcd::GRPC_PROXY.finding(message, "list the members' own client URLs"))
}

/// Returns the same finding under the code for a certificate that a server showed.
pub(super) fn as_served((side, finding): (FaultSide, Finding)) -> Finding {
    let pairs: [(&Code, &'static Code); 5] = [
        (&cert::UNTRUSTED, &etcd::SERVER_UNTRUSTED),
        (&cert::EXPIRED, &etcd::SERVER_EXPIRED),
        (&cert::EXPIRING, &etcd::SERVER_EXPIRING),
        (&cert::NOT_YET_VALID, &etcd::SERVER_NOT_YET_VALID),
        (&cert::USAGE, &etcd::SERVER_USAGE),
    ];
    match pairs.into_iter().find(|(file, _)| finding.is(file)) {
        _ if side == FaultSide::TrustedCa => finding,
        Some((_, code)) => Finding { code, ..finding },
        None if finding.severity == Severity::Error => Finding {
            code: &etcd::SERVER_INVALID,
            ..finding
        },
        None => finding,
    }
}
