//! Says why a connection to an endpoint has failed.

use etcd_client::{Answer, CLIENT_PORT, Fault, Member, OtherPort, PEER_PORT, Probe, Stage};
use net::{Endpoint, Scheme};
use pki::Identity;
use report::codes::{cert, change, etcd};
use report::{Command, Finding, Fix, Severity};
use rustls::AlertDescription;

use super::certificates::{ChainDiagnostics, describe_sans};
use crate::endpoint::{CONNECTION_LIMIT, EndpointRules, as_served, opening};

pub const LOST_PACKETS: &str = "unless etcd is overloaded, the network drops large packets: \
                                compare the MTUs of both hosts and of any tunnel between them, \
                                and try ping -M do -s 1472";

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

impl EndpointRules<'_> {
    pub(super) fn fault(&self, probe: &Probe, fault: &Fault) -> Finding {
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
                    "start etcd on {host}, and make sure that its listen-client-urls has this \
                     address and port; if it does not start, kubeadm-etcd members check on that \
                     host says why"
                ),
            ),
            Fault::NoWay(reason) => change::NO_FORWARDING.finding(
                format!("{endpoint} cannot be called: {reason}"),
                "set AllowTcpForwarding to local in that host's sshd_config, or run this where \
                 the port can be reached",
            ),
            Fault::Unreachable(detail) => etcd::UNREACHABLE.finding(
                format!("{endpoint} cannot be reached: {detail}"),
                format!(
                    "a firewall that rejects the port, such as firewalld, causes this. If the \
                     address is right and its host is up, {}",
                    opening(endpoint.dial_port())
                ),
            ),
            Fault::TimedOut(Stage::Tls) if probe.handshake.takes_small_packets => etcd::TIMEOUT
                .finding(
                    format!(
                        "{endpoint} timed out in the TLS handshake, but answers a small request: \
                         large packets seem to be lost"
                    ),
                    LOST_PACKETS,
                ),
            Fault::TimedOut(stage @ (Stage::Tls | Stage::Answer)) if self.has_quorum(endpoint) => {
                etcd::TIMEOUT.finding(
                    format!(
                        "{endpoint} timed out while {stage}; the member has a quorum, so it \
                         accepts no more connections, or is frozen"
                    ),
                    format!("unless it has just started, {CONNECTION_LIMIT}"),
                )
            }
            Fault::TimedOut(stage) => {
                let fix = match stage {
                    Stage::Name => "check this machine's name servers".into(),
                    Stage::Tcp => format!(
                        "make sure that {host} is up, and that no firewall drops port {}",
                        endpoint.dial_port()
                    )
                    .into(),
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
                format!("{endpoint} accepts the connection and closes it without an answer"),
                "if this is a load balancer, check its backends, and turn off its PROXY header; \
                 otherwise read etcd's log",
            ),
            Fault::Tls(detail) => match &probe.handshake.uncheckable {
                Some(what) => cert::UNCHECKABLE.finding(
                    format!("{endpoint} was not checked: its handshake uses {what}"),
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

    pub(super) fn peer_port(&self, probe: &Probe) -> Finding {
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
    pub(super) fn serving_peer_port(&self, probe: &Probe, answer: &Answer) -> Option<Finding> {
        let endpoint = &probe.endpoint;
        let id = answer.header.as_ref()?.member_id;
        let member = answer.members.iter().find(|member| member.id == id)?;
        let has_port = |url: Endpoint| url.port == endpoint.port;
        let message = format!(
            "{endpoint} is etcd's peer port, which is not for clients, and stops serving them \
             when it gets TLS"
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
                "it closes the connection after the handshake, as it does for a revoked \
                 certificate",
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
                "the name matches, so it is another CA of that name, or etcd filters by name",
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

    pub(super) fn server_certificate(&self, probe: &Probe) -> Vec<Finding> {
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
            renewal: Fix::by("renew it on the etcd host", Command::change("renew")),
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
            )
            .into();
        }
        if leaf.is_self_issued() && leaf.subject.to_string().trim_matches('"') == "O=etcd" {
            for finding in findings
                .iter_mut()
                .filter(|finding| finding.is(&etcd::SERVER_UNTRUSTED))
            {
                finding.fix = "etcd made that one itself, as auto-tls and peer-auto-tls do: give \
                               the member a certificate from your CA instead"
                    .into();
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
}
