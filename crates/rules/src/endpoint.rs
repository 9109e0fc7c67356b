//! Rules for one probed etcd endpoint, whoever is calling it.

use etcd_client::{
    Alarm, Answer, CLIENT_PORT, Credentials, Fault, Member, MemberAlarm, OtherPort, PEER_PORT,
    Probe, Read, Stage,
};
use jiff::Timestamp;
use net::{Endpoint, Scheme};
use observe::MemberState;
use pki::Identity;
use report::codes::{cert, etcd};
use report::{Code, Finding, Severity};
use rustls::AlertDescription;
use text::shell;

use super::advice::{Advice, snapshot};
use super::certificates::{ChainDiagnostics, FaultSide, describe_sans};
use super::{membership, space, strain};

/// This is the end of a fix for a member that has a quorum, and a silent client port.
pub const CONNECTION_LIMIT: &str = "it is at its limit of connections: compare ss -tn on its host \
                                    with its LimitNOFILE, and stop the client that leaks them, or \
                                    raise the limit";

pub const LOST_PACKETS: &str = "unless etcd is overloaded, the network drops large packets: \
                                compare the MTUs of both hosts and of any tunnel between them, \
                                and try ping -M do -s 1472";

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
    fn corruption(&self) -> String {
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
                format!(
                    "no member's data differs now, so save a snapshot and disarm it: {}",
                    self.advice.command(to, &script)
                )
            }
            _ if state.inconsistency(None).is_some() => {
                "replace the member whose data differs, with kubeadm-etcd members replace NAME \
                 --dir DIR --ssh, which also disarms the alarm"
                    .to_owned()
            }
            _ => "remove no member on the alarm's word alone: run kubeadm-etcd members status \
                  --deep, which names the odd one for members replace"
                .to_owned(),
        }
    }

    fn has_quorum(&self, endpoint: &Endpoint) -> bool {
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
    fn silence(&self) -> String {
        let roots = self.credentials.roots.iter().flatten();
        match roots
            .max_by_key(|ca| ca.not_after)
            .filter(|newest| newest.not_after < self.now)
        {
            Some(ca) => format!(
                "the CA {} has expired, so no member can join another: run kubeadm-etcd members \
                 renew --dir DIR --ssh",
                ca.subject
            ),
            None => "the port is open and silent, as etcd's is until it has joined a quorum: \
                     kubeadm-etcd members check on its host names what keeps it from one, such as \
                     a blocked peer port or expired certificates, and members recover gets a lost \
                     one back. If etcd's log shows it serving, it is frozen, or at its limit of \
                     open files"
                .to_owned(),
        }
    }

    fn fault(&self, probe: &Probe, fault: &Fault) -> Finding {
        let endpoint = &probe.endpoint;
        let host = &probe.endpoint.host;
        if let Some(finding) = by_other_port(probe, fault) {
            return finding;
        }
        match fault {
            Fault::NoSuchHost(detail) => etcd::NO_SUCH_HOST.finding(
                format!("{endpoint}: the name {host} does not resolve ({detail})"),
                "correct the name, or add it to DNS or /etc/hosts on this machine",
            ),
            Fault::Refused => etcd::REFUSED.finding(
                format!(
                    "{endpoint} refuses connections: nothing listens on port {} there",
                    endpoint.dial_port()
                ),
                format!(
                    "start etcd on {host}, and see that its listen-client-urls has this address \
                     and port; if it does not start, kubeadm-etcd members check on that host says \
                     why"
                ),
            ),
            Fault::Unreachable(detail) => etcd::UNREACHABLE.finding(
                format!("{endpoint} cannot be reached: {detail}"),
                format!(
                    "a firewall that rejects the port answers so, as firewalld does. If the \
                     address is right and its host is up, {}",
                    opening(endpoint.dial_port())
                ),
            ),
            Fault::TimedOut(Stage::Tls) if probe.handshake.takes_small_packets => etcd::TIMEOUT
                .finding(
                    format!(
                        "{endpoint} timed out in the TLS handshake, and takes a small request: \
                         large packets seem to be lost"
                    ),
                    LOST_PACKETS,
                ),
            Fault::TimedOut(stage @ (Stage::Tls | Stage::Answer)) if self.has_quorum(endpoint) => {
                etcd::TIMEOUT.finding(
                    format!(
                        "{endpoint} timed out while {stage}; the member lacks no quorum, so it \
                         takes no more connections, or is frozen"
                    ),
                    format!("unless it has just started, {CONNECTION_LIMIT}"),
                )
            }
            Fault::TimedOut(stage) => {
                let fix = match stage {
                    Stage::Name => "check this machine's name servers".to_owned(),
                    Stage::Tcp => {
                        format!(
                            "see that {host} is up, and that no firewall drops port {}",
                            endpoint.dial_port()
                        )
                    }
                    Stage::Tls | Stage::Answer => self.silence(),
                };
                etcd::TIMEOUT.finding(format!("{endpoint} timed out while {stage}"), fix)
            }
            Fault::ServesPlain => etcd::SCHEME.finding(
                format!("{endpoint} speaks plain HTTP, not TLS"),
                format!(
                    "turn on TLS in etcd, or use {} and no certificate files",
                    endpoint.with_scheme(Scheme::Http)
                ),
            ),
            Fault::ServesTls => etcd::SCHEME.finding(
                format!("{endpoint} speaks TLS, not plain HTTP"),
                format!(
                    "use {}, with {}, {}",
                    endpoint.with_scheme(Scheme::Https),
                    self.ca_setting,
                    self.pair_settings
                ),
            ),
            Fault::ClientRefused(alert) => self.refusal(probe, Some(*alert)),
            Fault::PeerPort(_) => self.peer_port(probe),
            Fault::Closed
                if probe.handshake.asked_for.is_some() && self.may_fail_address_rule(endpoint) =>
            {
                self.peer_port(probe)
            }
            Fault::Closed if probe.handshake.asked_for.is_some() => self.refusal(probe, None),
            Fault::Closed => etcd::UNREACHABLE.finding(
                format!("{endpoint} accepts the connection and closes it without a word"),
                "if this is a load balancer, check its backends, and let it send no PROXY header; \
                 otherwise read etcd's log",
            ),
            Fault::Tls(detail) => match &probe.handshake.uncheckable {
                Some(what) => cert::UNCHECKABLE.finding(
                    format!("{endpoint} was not checked: it proves itself with {what}"),
                    "give etcd a key of 2048 bits or more",
                ),
                None => etcd::TLS.finding(
                    format!("the TLS handshake with {endpoint} failed: {detail}"),
                    "read etcd's log, and run kubeadm-etcd members check on its host",
                ),
            },
            Fault::PagesOnly { version, .. } if version.major < 3 => etcd::VERSION.finding(
                format!(
                    "{endpoint} runs etcd {version}, which lacks the v3 API that the API server \
                     speaks"
                ),
                "install a current etcd",
            ),
            Fault::PagesOnly { .. } => etcd::NOT_ETCD.finding(
                format!("{endpoint} is a proxy in HTTP mode, or etcd's HTTP-only port: {fault}"),
                "let the load balancer pass TCP through, as HAProxy's mode tcp and nginx's stream \
                 do, or list the members' advertise-client-urls: the API server balances by itself",
            ),
            Fault::NotEtcd(detail) => etcd::NOT_ETCD.finding(
                format!("{endpoint} is not etcd's client port: {detail}"),
                format!(
                    "use one of the member's advertise-client-urls, usually on port {CLIENT_PORT}"
                ),
            ),
            Fault::ServerUntrusted => etcd::SERVER_UNTRUSTED.finding(
                format!("{endpoint}: {fault}"),
                format!("set {} to the CA that signed it", self.ca_setting),
            ),
        }
    }

    /// etcd takes a certificate and then hangs up in two cases: it is revoked, or a peer port
    /// misses the caller's address among its SANs.
    fn may_fail_address_rule(&self, endpoint: &Endpoint) -> bool {
        let leaf = self
            .credentials
            .identity
            .as_ref()
            .map(|identity| &identity.leaf);
        let mut client_urls = self.members.iter().flat_map(|member| &member.client_urls);
        let is_client_port = endpoint.port == Some(CLIENT_PORT)
            || client_urls.any(|url| endpoint.is_address_of(url));
        !is_client_port && leaf.is_some_and(|leaf| !leaf.sans.is_empty())
    }

    fn peer_port(&self, probe: &Probe) -> Finding {
        let endpoint = &probe.endpoint;
        let peers = |same: &dyn Fn(&Endpoint) -> bool| -> Vec<_> {
            self.members
                .iter()
                .filter(|member| member.peer_endpoints().any(|peer| same(&peer)))
                .collect()
        };
        // The endpoint may reach the member under another name than the one that it advertises.
        let candidates = [
            peers(&|peer| (&peer.host, peer.port) == (&endpoint.host, endpoint.port)),
            peers(&|peer| peer.port == endpoint.port),
        ];
        let owner = candidates.iter().find_map(|found| {
            if let [only] = found.as_slice() {
                Some(*only)
            } else {
                None
            }
        });
        let best_url = |member: &Member| {
            member
                .client_endpoints()
                .max_by_key(|url| (url.host == endpoint.host, url.scheme))
        };
        let fix = match owner.and_then(|member| Some((member.label(), best_url(member)?))) {
            Some((name, url)) => format!("use {url}, the client URL that member {name} advertises"),
            None => format!(
                "use the member's client URL, usually {}",
                endpoint.with_port(CLIENT_PORT)
            ),
        };
        etcd::PEER_PORT.finding(
            format!("{endpoint} is etcd's peer port, which serves no clients"),
            fix,
        )
    }

    /// Without TLS, the peer port of etcd 3.4 and 3.5 answers gRPC calls too.
    fn serving_peer_port(&self, probe: &Probe, answer: &Answer) -> Option<Finding> {
        let endpoint = &probe.endpoint;
        let id = answer.header.as_ref()?.member_id;
        let member = answer.members.iter().find(|member| member.id == id)?;
        let has_port = |url: Endpoint| url.port == endpoint.port;
        let message = format!(
            "{endpoint} is etcd's peer port, which serves clients only by accident, and not once \
             it has TLS"
        );
        (member.peer_endpoints().any(has_port) && !member.client_endpoints().any(has_port)).then(
            || {
                Finding {
                    message,
                    ..self.peer_port(probe)
                }
                .with_severity(Severity::Warning)
            },
        )
    }

    fn refusal(&self, probe: &Probe, alert: Option<AlertDescription>) -> Finding {
        let endpoint = &probe.endpoint;
        let trusted = probe.handshake.asked_for.as_deref().unwrap_or(&[]);
        let cas = if trusted.is_empty() {
            "it names no CA".to_owned()
        } else {
            format!("it trusts {}", text::list(trusted))
        };
        let Some(identity @ Identity { leaf, .. }) = &self.credentials.identity else {
            let fix = format!("set {} to a pair signed by that CA", self.pair_settings);
            return etcd::CLIENT_REQUIRED.finding(
                format!("{endpoint} demands a client certificate; {cas}"),
                fix,
            );
        };
        let name_is_trusted = identity
            .chain()
            .iter()
            .any(|certificate| trusted.contains(&certificate.issuer));
        let (cause, fix) = match alert {
            Some(AlertDescription::CertificateExpired) => (
                "by etcd's clock it is expired or not yet valid",
                "compare date -u on both machines",
            ),
            None => (
                "it hangs up after the handshake, as it does for a revoked certificate",
                "use a certificate that is not in etcd's client-crl-file",
            ),
            _ if !name_is_trusted => (
                "its issuer is not among them",
                "use a certificate from that CA, with its intermediates; or add the issuer to \
                 etcd's trusted-ca-file and restart each member",
            ),
            Some(AlertDescription::UnknownCA) => (
                "that is another CA with the same name",
                "use a certificate from etcd's own CA; if its trusted-ca-file was replaced, \
                 restart each member",
            ),
            _ => (
                "the name fits, so it is another CA of that name, or etcd filters by name",
                "compare etcd's trusted-ca-file and client-cert-allowed-hostname with the \
                 certificate",
            ),
        };
        let peer_hint = if endpoint.port == Some(PEER_PORT) {
            "; note that 2380 is usually the peer port"
        } else {
            ""
        };
        let message = format!(
            "{endpoint} rejects the client certificate {}, signed by {}; {cas}, and {cause}",
            leaf.subject, leaf.issuer
        );
        etcd::CLIENT_REJECTED.finding(message, format!("{fix}{peer_hint}"))
    }

    fn server_certificate(&self, probe: &Probe) -> Vec<Finding> {
        let endpoint = &probe.endpoint;
        let handshake = &probe.handshake;
        let (Some(verdict), Some(leaf)) = (&handshake.verdict, handshake.served.first()) else {
            return Vec::new();
        };
        let system = format!("the system's roots, as {} is not set", self.ca_setting);
        let diagnostics = ChainDiagnostics {
            holder: &format!("the certificate that {endpoint} serves"),
            trust: if self.credentials.roots.is_some() {
                self.ca_setting
            } else {
                &system
            },
            roots: self.credentials.roots.as_deref().unwrap_or(&[]),
            renewal: "renew it on the etcd host: kubeadm-etcd members renew --dir DIR",
            now: self.now,
        };
        let mut findings: Vec<_> = diagnostics
            .findings(verdict)
            .into_iter()
            .map(as_served)
            .collect();
        for finding in findings
            .iter_mut()
            .filter(|finding| finding.is(&etcd::SERVER_UNTRUSTED))
        {
            let peer_hint = if endpoint.port == Some(PEER_PORT) {
                "; note that 2380 is usually the peer port"
            } else {
                ""
            };
            finding.fix = format!(
                "set {} to the CA that signed etcd's certificate; an intermediate belongs in \
                 etcd's cert-file{peer_hint}",
                self.ca_setting
            );
        }
        if leaf.is_self_issued() && leaf.subject.to_string().trim_matches('"') == "O=etcd" {
            for finding in findings
                .iter_mut()
                .filter(|finding| finding.is(&etcd::SERVER_UNTRUSTED))
            {
                finding.fix = "etcd made that one itself, as auto-tls and peer-auto-tls do: give \
                               the member a certificate from your CA instead"
                    .to_owned();
            }
        }
        if !handshake.covers_host {
            let message = format!(
                "{} is not valid for {}: {}",
                diagnostics.holder,
                endpoint.host,
                describe_sans(leaf)
            );
            let fix = format!(
                "issue it again with the SAN {}, or use a host that it has",
                endpoint.host.san()
            );
            findings.push(etcd::SERVER_NAME.finding(message, fix));
        }
        findings
    }

    fn read(&self, endpoint: &Endpoint, answer: &Answer) -> Option<Finding> {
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
                    "etcd's auth is on, and takes no user name from the client certificate",
                    "turn client-cert-auth on for every member and restart each in turn, and let \
                     no proxy end the TLS connection",
                )
            }
            Read::Denied(detail) => {
                self.denial(endpoint, &format!("may not read {prefix} ({detail})"))
            }
            Read::NoLeader if self.advice.state.leader().is_some() => etcd::NO_QUORUM.finding(
                format!(
                    "{endpoint} has no leader: it does not hear from {}, which leads the others",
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
                let fix = "take it out of the endpoints, or promote it through a voter once it \
                           has caught up";
                let fix =
                    self.advice
                        .healthy_member()
                        .zip(id)
                        .map_or(fix.to_owned(), |(to, id)| {
                            format!(
                                "{fix}: {}",
                                self.advice
                                    .command(to, &format!("etcdctl member promote {id:x}"))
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
                "let it catch up; if it does not, look at its disk, its CPU and its way to the \
                 leader",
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
        let fix = format!(
            "as etcd's root user, create it if it is missing, and grant it the root role: {}",
            self.advice.command(endpoint, &script)
        );
        etcd::AUTH_DENIED.finding(
            format!("etcd's auth is on, and the user {user} {predicate}"),
            fix,
        )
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
        "run kubeadm-etcd members status with the load balancer's backends as --endpoints, and \
         keep those of one cluster",
    ))
}

/// Returns what the host's other port of etcd tells about one that took no connection.
fn by_other_port(probe: &Probe, fault: &Fault) -> Option<Finding> {
    let endpoint = &probe.endpoint;
    let host = &probe.endpoint.host;
    let port = probe.endpoint.dial_port();
    let (code, other) = match (fault, probe.handshake.other_port?) {
        (Fault::Refused, OtherPort::Open(PEER_PORT)) => {
            return Some(etcd::REFUSED.finding(
                format!(
                    "{endpoint} refuses connections, and port {PEER_PORT} there is open: etcd \
                     runs, and listens for clients elsewhere"
                ),
                format!(
                    "add {endpoint} to listen-client-urls on {host}, which by default has only \
                     localhost, and restart it; if it is there, a firewall rejects the port"
                ),
            ));
        }
        (Fault::Unreachable(_), OtherPort::Open(other) | OtherPort::Closed(other)) => {
            (&etcd::UNREACHABLE, other)
        }
        (Fault::TimedOut(_), OtherPort::Open(other) | OtherPort::Closed(other)) => {
            (&etcd::TIMEOUT, other)
        }
        _ => return None,
    };
    let message =
        format!("a firewall blocks {endpoint}: {fault}, while the host answers on port {other}");
    Some(code.finding(message, opening(port)))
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
