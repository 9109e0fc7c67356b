//! Says why a read has failed at an endpoint that answers.

use etcd_client::{Answer, Member, Read};
use net::{Endpoint, Scheme};
use report::codes::etcd;
use report::{Finding, Fix};
use text::shell;

use super::strain;
use crate::endpoint::EndpointRules;

impl EndpointRules<'_> {
    pub(super) fn read(&self, endpoint: &Endpoint, answer: &Answer) -> Option<Finding> {
        let prefix = self.prefix;
        let voters = answer
            .members
            .iter()
            .filter(|member| !member.is_learner)
            .count();
        Some(match &answer.read {
            Read::Keys(_) => return None,
            Read::Failed(_) if !self.alarms(answer).is_empty() => return None,
            Read::WriteDenied => {
                self.denial(endpoint, &format!("may read {prefix} and not write it"))
            }
            Read::Denied(detail)
                if detail.contains("user name is empty") && self.user_at(endpoint).is_some() =>
            {
                etcd::AUTH_DENIED.finding(
                    "etcd's auth is on, and does not read the user name from the client \
                     certificate",
                    "turn client-cert-auth on for every member and restart each in turn, and do \
                     not let a proxy terminate TLS",
                )
            }
            Read::Denied(detail) => {
                self.denial(endpoint, &format!("may not read {prefix} ({detail})"))
            }
            Read::NoLeader if self.advice.state.leader().is_some() => etcd::NO_QUORUM.finding(
                format!(
                    "{endpoint} has no leader: it has no contact with {}, which leads the others",
                    text::list(
                        self.advice
                            .state
                            .leader()
                            .map(|leader| self.advice.title(leader))
                    )
                ),
                self.advice.lost_quorum(),
            ),
            Read::NoLeader if voters == 2 => etcd::NO_QUORUM.finding(
                format!(
                    "{endpoint} has no leader: a cluster of two voters needs both, so it survives \
                     no failure"
                ),
                self.advice.lost_quorum(),
            ),
            Read::NoLeader => etcd::NO_QUORUM.finding(
                format!(
                    "{endpoint} has no leader: it cannot reach {} of the {voters} voters",
                    voters / 2 + 1
                ),
                self.advice.lost_quorum(),
            ),
            Read::Stalled => self.stall(endpoint, answer),
            Read::Learner => {
                let is_at = |listed: &&Member| {
                    listed
                        .client_urls
                        .iter()
                        .any(|url| endpoint.is_address_of(url))
                };
                let id = answer.header.as_ref().map(|it| it.member_id).or(self
                    .members
                    .iter()
                    .find(is_at)
                    .map(|it| it.id));
                let fix = "remove it from the endpoints, or promote it through a voter once it \
                           has caught up";
                let fix = self
                    .advice
                    .healthy_member()
                    .zip(id)
                    .map_or(fix.into(), |(to, id)| {
                        Fix::by(
                            fix,
                            self.advice
                                .command(to, &format!("etcdctl member promote {id:x}")),
                        )
                    });
                etcd::LEARNER.finding(
                    format!(
                        "{endpoint} is a learner, which serves neither writes nor consistent reads"
                    ),
                    fix,
                )
            }
            Read::Failed(detail) => etcd::READ_FAILED.finding(
                format!("{endpoint} failed a read of {prefix}: {detail}"),
                "read etcd's log on that member",
            ),
        })
    }

    fn stall(&self, endpoint: &Endpoint, answer: &Answer) -> Finding {
        let own = answer.header.as_ref().map(|header| header.member_id);
        let is_linked = |it: &Member| {
            Some(it.id) == own
                || answer
                    .metrics
                    .iter()
                    .any(|seen| seen.peers.contains(&it.id))
        };
        let (cause, fix) = match self.advice.state.healthy_member() {
            Some(healthy_member) => (
                format!(
                    "{} has a quorum, so this member lags behind it",
                    self.advice.title(healthy_member)
                ),
                "wait for it to catch up; if it does not, check its disk, its CPU and its \
                 network to the leader",
            ),
            None if !answer.members.is_empty() && answer.members.iter().all(is_linked) => (
                "no member is missing, so a disk hangs, or etcd is overloaded".to_owned(),
                "look for slow syncs in the leader's log, and at its CPU and memory",
            ),
            None => (
                "quorum is lost, or etcd is overloaded".to_owned(),
                "start any stopped member, look for slow disks in etcd's log",
            ),
        };
        let shown = strain::causes(self.advice)
            .first()
            .map_or(String::new(), |it| format!("; {}", it.message));
        etcd::NO_QUORUM.finding(
            format!("{endpoint} answers, and no majority confirmed a read in time: {cause}{shown}"),
            format!("{fix}, and run this again with a longer --timeout"),
        )
    }

    fn user_at(&self, endpoint: &Endpoint) -> Option<&String> {
        let leaf = self
            .credentials
            .identity
            .as_ref()
            .map(|identity| &identity.leaf);
        let from_certificate = if endpoint.scheme == Scheme::Https {
            leaf.and_then(|leaf| leaf.subject.common_name.as_ref())
        } else {
            None
        };
        self.credentials
            .login
            .as_ref()
            .map(|login| &login.user)
            .or(from_certificate)
    }

    fn denial(&self, endpoint: &Endpoint, predicate: &str) -> Finding {
        let Some(user) = self.user_at(endpoint) else {
            let fix = "call over TLS, with a client certificate whose common name is an etcd user";
            return etcd::AUTH_DENIED.finding(
                format!("etcd's auth is on, and a caller with no user name {predicate}"),
                fix,
            );
        };
        // A lesser role would do for the prefix, and could not compact.
        let script = format!(
            "etcdctl user add {0} --no-password; etcdctl user grant-role {0} root",
            shell(user)
        );
        let fix = Fix::by(
            "as etcd's root user, create it if it is missing, and grant it the root role",
            self.advice.command(endpoint, &script),
        );
        etcd::AUTH_DENIED.finding(
            format!("etcd's auth is on, and the user {user} {predicate}"),
            fix,
        )
    }
}
