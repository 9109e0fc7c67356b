//! Checks that this release of Kubernetes, and its kubeadm, can work with the etcd that answered.

use etcd_client::{Answer, Fault, Page, Probe};
use net::{Endpoint, Scheme};
use report::codes::etcd;
use report::{Finding, Located, Severity};
use text::Version;

use crate::live_etcd::{LiveRules, version_of};

impl LiveRules<'_> {
    /// gRPC for Go demands the agreement from 1.67, which Kubernetes has from 1.33.
    pub(super) fn no_alpn(&self, probe: &Probe) -> Option<Finding> {
        let is_lacking = probe.outcome.is_ok()
            && probe.endpoint.scheme == Scheme::Https
            && !probe.handshake.agreed_on_protocol;
        let message = format!(
            "{} does not agree on h2 in its TLS handshake (ALPN), which the API server requires \
             from 1.33",
            probe.endpoint
        );
        let finding = etcd::TLS.finding(
            message,
            "let the proxy in front of etcd pass TCP through, or offer h2 by ALPN",
        );
        is_lacking.then(|| {
            if self.pod.release.is_at_least(33) {
                finding
            } else {
                finding.with_severity(Severity::Warning)
            }
        })
    }

    /// The etcd client of these releases checks every member's certificate against the first
    /// endpoint's host.
    pub(super) fn only_first_is_verified(&self) -> Option<Finding> {
        let release = self.pod.release;
        let first = self.external.endpoints.first()?;
        let lacks_first = |probe: &&Probe| {
            probe.outcome.is_ok()
                && probe
                    .handshake
                    .served
                    .first()
                    .is_some_and(|it| !it.covers(&first.value.host.san()))
        };
        let lacking: Vec<_> = self
            .asked()
            .filter_map(|it| it.client.as_ref())
            .filter(lacks_first)
            .collect();
        let message = format!(
            "the API server of {release} cannot fall back on {}: it expects the first endpoint's \
             host, {}, in every certificate",
            text::list(lacking.iter().map(|probe| &probe.endpoint)),
            first.value.host
        );
        let fix =
            "upgrade Kubernetes, or issue every member's certificate with all the members' hosts";
        (release.is_stated && !release.is_at_least(16) && !lacking.is_empty()).then(|| {
            etcd::SERVER_NAME
                .finding(message, fix)
                .at(&first.location)
                .with_severity(Severity::Warning)
        })
    }

    pub(super) fn too_old(&self, endpoint: &Endpoint, answer: &Answer) -> Option<Finding> {
        let release = self.pod.release;
        let version = version_of(answer)?.parse::<Version>().ok()?;
        let least = release.least_etcd();
        let message = format!(
            "{endpoint} runs etcd {version}, and kubeadm supports {least} or later for {release}"
        );
        let finding = etcd::VERSION.finding(
            message,
            format!(
                "upgrade etcd to {least} or later, one minor release at a time; members upgrade \
                 saves a snapshot and does that"
            ),
        );
        (version < least).then(|| {
            if release.is_stated {
                finding
            } else {
                finding.with_severity(Severity::Warning)
            }
        })
    }

    pub(super) fn missing_version_pages(&self) -> Vec<Finding> {
        let has_version = |page: &Page| page.etcd_version().is_some();
        let lacking: Vec<_> = if self.live.version_pages.is_empty() {
            self.answers()
                .filter(|(_, answer)| {
                    answer.version_page.as_ref().map_or_else(
                        |fault| !matches!(fault, Fault::TimedOut(_)),
                        |page| !has_version(page),
                    )
                })
                .map(|(url, _)| url)
                .collect()
        } else {
            let pages = self
                .external
                .http_endpoints
                .iter()
                .zip(&self.live.version_pages);
            pages
                .filter(|(_, page)| !page.as_ref().is_ok_and(has_version))
                .map(|(url, _)| url)
                .collect()
        };
        let fix = "list etcd's listen-client-http-urls as httpEndpoints, or pass \
                   --ignore-preflight-errors=ExternalEtcdVersion to kubeadm";
        let finding = |url: &Located<Endpoint>| {
            etcd::VERSION_PAGE
                .finding(
                    format!(
                        "{} does not serve /version, so kubeadm's preflight will fail",
                        url.value
                    ),
                    fix,
                )
                .at(&url.location)
        };
        lacking.into_iter().map(finding).collect()
    }
}
