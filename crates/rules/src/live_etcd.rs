//! Rules for what the endpoints of an external etcd answered.

use etcd_client::{Answer, COMPACTION_KEY, Member, Probe, Read};
use etcd_client::{CallError, Refusal};
use jiff::Timestamp;
use kubeadm_config::kubeadm::{External, FileSetting};
use kubeadm_config::pod::ApiServerPod;
use net::{Endpoint, Scheme};
use observe::external_etcd::{ClientFiles, LiveEtcd};
use observe::{MemberState, leads_to};
use report::codes::{cert, etcd};
use report::{Finding, Findings, Fix, Located};
use text::Version;

use super::advice::{Advice, paths_of};
use super::endpoint::EndpointRules;
use super::{membership, one_cluster, space, strain};
use crate::clocks::clock_skew;

pub struct LiveRules<'a> {
    pub pod: &'a ApiServerPod,
    pub external: &'a External,
    pub live: &'a LiveEtcd,
}

impl LiveRules<'_> {
    pub(super) fn answers(&self) -> impl Iterator<Item = (&Located<Endpoint>, &Answer)> {
        self.external
            .endpoints
            .iter()
            .zip(&self.live.state.members)
            .filter_map(|(url, member)| Some((url, member.answer()?)))
    }

    /// Returns the files' findings and the endpoints', causes first.
    pub fn check(
        &self,
        files: &ClientFiles,
        mut findings: Vec<Finding>,
        now: Timestamp,
    ) -> Findings {
        let members = self.live.state.known_members();
        let prefix = self.pod.etcd_prefix();
        let paths = paths_of(files);
        let advice = Advice {
            state: &self.live.state,
            files: &paths,
        };
        let [ca_setting, certificate, key] =
            FileSetting::ALL.map(|setting| self.external.name_of(setting));
        let caller = EndpointRules {
            credentials: &files.credentials,
            ca_setting: &ca_setting,
            pair_settings: &format!("{certificate} and {key}"),
            prefix: &prefix,
            members: &members,
            advice,
            now,
        };
        let Findings {
            list: of_endpoints,
            passed,
            skipped,
        } = self.check_endpoints(&caller, files, &findings);
        let distrusts_server = of_endpoints
            .iter()
            .any(|finding| finding.is(&etcd::SERVER_UNTRUSTED));
        findings.extend(self.at_section(membership::unstarted(advice)));
        findings.extend(of_endpoints);
        findings.extend(self.at_section(membership::down(advice)));
        // A lost quorum is the effect of the members that are down. And if neither side's
        // certificate chains to caFile, that file is wrong, and the client certificate may be fine.
        findings.sort_by_key(|finding| {
            finding.is(&etcd::NO_QUORUM) || (distrusts_server && finding.is(&cert::UNTRUSTED))
        });
        findings.extend(self.inconsistency(advice));
        findings.extend(self.failed_writes());
        for (url, answer) in self.answers() {
            findings.extend(
                caller
                    .alarms(answer)
                    .into_iter()
                    .map(|finding| finding.at(&self.external.location)),
            );
            let of_member = [
                self.too_old(&url.value, answer),
                clock_skew(&url.value, answer),
            ];
            findings.extend(
                of_member
                    .into_iter()
                    .flatten()
                    .map(|finding| finding.at(&url.location)),
            );
        }
        let Findings {
            list: of_space,
            skipped: unmeasured,
            ..
        } = space::check(advice);
        findings.extend(self.at_section(of_space.into_iter().chain(self.cannot_compact(&caller))));
        findings.extend(self.at_section(strain::check(advice)));
        findings.extend(
            self.missing_version_pages()
                .into_iter()
                .chain(self.only_first_is_verified()),
        );
        findings.extend(self.unlisted(advice).into_iter().chain(self.open_to_all()));
        let mut found = Findings {
            list: findings,
            passed,
            skipped: [skipped, unmeasured].concat(),
        };
        found.add(one_cluster::coverage(advice));
        found
    }

    /// Returns one member for each of the endpoints.
    pub(super) fn asked(&self) -> impl Iterator<Item = &MemberState> {
        self.live
            .state
            .members
            .iter()
            .filter(|member| member.sought.is_none())
    }

    fn at_section(
        &self,
        findings: impl IntoIterator<Item = Finding>,
    ) -> impl Iterator<Item = Finding> {
        findings
            .into_iter()
            .map(|finding| finding.at(&self.external.location))
    }

    fn cannot_compact(&self, caller: &EndpointRules) -> Option<Finding> {
        let is_zero =
            |interval: &Located<String>| !interval.value.contains(|c| matches!(c, '1'..='9'));
        if self
            .pod
            .flag("etcd-compaction-interval")
            .is_some_and(is_zero)
        {
            return None;
        }
        let (url, cause) = self.answers().find_map(|(url, answer)| {
            let rights = answer.rights.filter(|rights| rights.writes_prefix)?;
            let version = version_of(answer).and_then(|version| version.parse().ok());
            Some(match version {
                Some(version) if compaction_needs_root(version) => {
                    (url, format!("which etcd {version} requires for compaction"))
                }
                None => (
                    url,
                    "which etcd's current releases require for compaction".to_owned(),
                ),
                _ if !rights.has_compaction_key => (
                    url,
                    format!("and may not read and write the key {COMPACTION_KEY}"),
                ),
                _ => return None,
            })
        })?;
        let user = caller
            .credentials
            .identity
            .as_ref()?
            .leaf
            .subject
            .common_name
            .as_ref()?;
        let message = format!(
            "the etcd user {user} lacks the root role, {cause}, so the API server cannot compact, \
             and the database grows until it is full"
        );
        let command = caller.advice.command(
            &url.value,
            &format!("etcdctl user grant-role {} root", text::shell(user)),
        );
        let fix = Fix::by(
            "set auto-compaction-retention on every member; or, as etcd's root user, grant the role",
            command,
        );
        Some(etcd::AUTH_LIMITED.finding(message, fix))
    }

    /// Lists each endpoint as passed or skipped, and returns its findings.
    fn check_endpoints(
        &self,
        caller: &EndpointRules,
        files: &ClientFiles,
        of_files: &[Finding],
    ) -> Findings {
        let mut found = Findings::default();
        for (url, member) in self.external.endpoints.iter().zip(self.asked()) {
            let Some(probe) = &member.client else {
                continue;
            };
            let checked = caller
                .check_member(member)
                .into_iter()
                .chain(self.no_alpn(probe));
            let (follows, own): (Vec<_>, Vec<_>) =
                checked.partition(|finding| follows_from(finding, files, of_files));
            match &probe.outcome {
                Ok(answer) if !own.iter().any(Finding::is_error) => {
                    found.add(Findings::passed(describe(&url.value, answer)))
                }
                Err(_) if !follows.is_empty() => {
                    found.add(Findings::skipped(
                        format!("the etcd at {}", url.value),
                        "it needs working client files",
                    ));
                }
                _ => {}
            }
            found.list.extend(own.into_iter().map(|finding| {
                // A cause that all endpoints share is reported once, at the section.
                let is_shared = finding.is(&etcd::AUTH_DENIED) || is_about_dates_of_ca(&finding);
                finding.at(if is_shared {
                    &self.external.location
                } else {
                    &url.location
                })
            }));
        }
        found
    }

    /// Reports keys under the prefix that are of no cluster that can be recognised.
    pub fn leftover_data(&self) -> Option<Finding> {
        let keys = self.answers().find_map(|(_, answer)| match answer.read {
            Read::Keys(keys @ 1..) => Some(keys),
            _ => None,
        })?;
        let message = format!(
            "etcd already holds {keys} keys under {}, which a new cluster would treat as its own",
            self.pod.etcd_prefix()
        );
        let fix = "nothing, if they are this cluster's; otherwise set another etcd-prefix in apiServer.extraArgs";
        Some(
            etcd::DATA_PRESENT
                .finding(message, fix)
                .at(&self.external.location),
        )
    }

    fn failed_writes(&self) -> Vec<Finding> {
        let finding = |(url, error): &(Endpoint, CallError)| {
            let fix = if error.is(Refusal::TooManyOperations) {
                "unset max-txn-ops on that member, and restart it"
            } else if error.is(Refusal::TooLarge) {
                "unset max-request-bytes on that member, and restart it"
            } else {
                "read etcd's log on that member and on the leader, and look for slow syncs"
            };
            let written = self
                .external
                .endpoints
                .iter()
                .find(|written| written.value == *url);
            etcd::WRITE_REFUSED
                .finding(
                    format!("{url} serves reads, and accepts no writes: {error}"),
                    fix,
                )
                .at(written.map_or(&self.external.location, |url| &url.location))
        };
        self.live.failed_writes.iter().map(finding).collect()
    }

    fn inconsistency(&self, advice: Advice) -> Option<Finding> {
        let finding = one_cluster::check(advice, None)?;
        let state = advice.state;
        let odd = state
            .outvoted()
            .or_else(|| state.inconsistency(None)?.odd_member());
        let url = self
            .external
            .endpoints
            .iter()
            .find(|url| Some(&url.value) == odd.and_then(MemberState::endpoint));
        Some(finding.at(url.map_or(&self.external.location, |url| &url.location)))
    }

    fn unlisted(&self, advice: Advice) -> Option<Finding> {
        let state = &self.live.state;
        let is_in_front =
            |answer: &Answer| !answer.others_behind.is_empty() || answer.is_grpc_proxy;
        if self.answers().any(|(_, answer)| is_in_front(answer)) {
            return None;
        }
        let reached: Vec<_> = self
            .answers()
            .filter_map(|(_, answer)| Some(answer.header.as_ref()?.member_id))
            .collect();
        let is_listed = |member: &Member| {
            let is_named = |url: Endpoint| {
                self.asked()
                    .filter_map(MemberState::endpoint)
                    .any(|own| (&own.host, own.port) == (&url.host, url.port))
            };
            reached.contains(&member.id)
                || member
                    .client_endpoints()
                    .filter(|url| leads_to(url, member))
                    .chain(member.peer_endpoints())
                    .any(is_named)
        };
        let absent: Vec<_> = state
            .list
            .iter()
            .filter(|member| {
                !member.is_learner && !member.client_urls.is_empty() && !is_listed(member)
            })
            .filter(|member| !membership::is_down(member, state))
            .collect();
        // An endpoint that did not answer may be any of them, under another name.
        let silent = self.external.written.len().saturating_sub(reached.len());
        (absent.len() > silent
            && state.healthy_member().is_some()
            && state.inconsistency(None).is_none())
        .then(|| {
            let message = format!(
                "the endpoints leave out the members {}",
                text::list(absent.iter().map(|member| member.label()))
            );
            let urls: Vec<_> = absent
                .iter()
                .filter_map(|member| advice.serving_url(member))
                .collect();
            let fix = if urls.len() == absent.len() {
                format!("add {}", text::list(urls))
            } else {
                "give each a client URL that this machine reaches, and add those".to_owned()
            };
            etcd::MEMBER_UNLISTED
                .finding(message, fix)
                .at(&self.external.location)
        })
    }

    fn open_to_all(&self) -> Option<Finding> {
        let is_open = |probe: &&Probe| {
            probe.endpoint.scheme == Scheme::Https
                && probe.outcome.is_ok()
                && probe.handshake.asked_for.is_none()
        };
        let open: Vec<_> = self
            .asked()
            .filter_map(|member| member.client.as_ref())
            .filter(is_open)
            .map(|probe| &probe.endpoint)
            .collect();
        let message = format!(
            "etcd asks for no client certificate at {}, so anyone who reaches it has full access",
            text::list(&open)
        );
        let fix = "set trusted-ca-file and client-cert-auth on each member";
        (!open.is_empty()).then(|| {
            etcd::NO_CLIENT_AUTH
                .finding(message, fix)
                .at(&self.external.location)
        })
    }
}

/// Tells whether an endpoint's fault is only the effect of a fault in our own files.
fn follows_from(finding: &Finding, files: &ClientFiles, of_files: &[Finding]) -> bool {
    let is_about_our_pair = [
        &etcd::CLIENT_REQUIRED,
        &etcd::CLIENT_REJECTED,
        &etcd::AUTH_DENIED,
    ]
    .iter()
    .any(|code| finding.is(code));
    let explains_refusal = |own: &Finding| own.is_error() && !own.is(&cert::UNTRUSTED);
    (finding.is(&etcd::SERVER_UNTRUSTED) && !files.has_usable_roots())
        || (is_about_our_pair && !files.has_usable_pair())
        || (finding.is(&etcd::CLIENT_REJECTED) && of_files.iter().any(explains_refusal))
        // caFile's CA signed both certificates, so its dates are reported for ours already.
        || (is_about_dates_of_ca(finding) && of_files.iter().any(|own| own.is(finding.code)))
}

/// Of an endpoint's findings, only those about a CA in `caFile` have a file's code.
fn is_about_dates_of_ca(finding: &Finding) -> bool {
    [&cert::EXPIRED, &cert::EXPIRING, &cert::NOT_YET_VALID]
        .iter()
        .any(|code| finding.is(code))
}

/// Earlier patch releases let any user compact.
fn compaction_needs_root(version: Version) -> bool {
    match (version.major, version.minor) {
        (3, 4) => version.patch >= 42,
        (3, 5) => version.patch >= 28,
        (3, 6) => version.patch >= 9,
        release => release > (3, 6),
    }
}

fn describe(endpoint: &Endpoint, answer: &Answer) -> String {
    let id = answer.header.as_ref().map(|header| header.member_id);
    let member = answer.members.iter().find(|member| Some(member.id) == id);
    let member = member.map_or(String::new(), |member| {
        format!(", member {} of {}", member.label(), answer.members.len())
    });
    format!(
        "{endpoint} answers: etcd{}{member}",
        version_of(answer).map_or(String::new(), |version| format!(" {version}"))
    )
}

pub(super) fn version_of(answer: &Answer) -> Option<String> {
    answer
        .status
        .as_ref()
        .map(|status| status.version.clone())
        .or_else(|| answer.version_page.as_ref().ok()?.etcd_version())
}
