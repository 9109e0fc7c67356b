//! The proxy that the API server will dial etcd through.

use std::collections::BTreeSet;

use kubeadm_config::pod::{ApiServerPod, Origin};
use observe::external_etcd::Tunnel;
use report::codes::etcd;
use report::{Finding, Findings, Severity};

/// `tunnels` is empty unless the proxy was asked.
pub fn check(pod: &ApiServerPod, tunnels: &[Tunnel]) -> Findings {
    let Some(variable) = pod.proxy_variable("HTTPS_PROXY") else {
        return Findings::default();
    };
    if variable.value.is_none()
        || pod
            .proxy_variable("NO_PROXY")
            .is_some_and(|exempt| exempt.value.is_none())
    {
        return Findings::skipped(
            "the API server's proxy",
            "the kubelet fills in its variables",
        );
    }
    let proxied: Vec<_> = pod
        .proxied_endpoints()
        .into_iter()
        .map(|(url, _)| url)
        .collect();
    let Some(first) = proxied.first() else {
        return Findings::default();
    };
    let hosts = text::list(
        proxied
            .iter()
            .map(|url| &url.value.host)
            .collect::<BTreeSet<_>>(),
    );
    let exempt = pod.proxy_variable("NO_PROXY").unwrap_or(variable);
    let (cause, place) = if variable.is_inherited() {
        (
            "is set here, and kubeadm copies it into the manifest",
            &first.location,
        )
    } else {
        ("is set in the Pod", &variable.location)
    };
    let home = match pod.origin {
        _ if exempt.is_inherited() => "before you run kubeadm",
        Origin::Manifest => "in the manifest's env",
        _ => "in apiServer.extraEnvs, or in the patch that sets it",
    };
    let mut message = format!(
        "{} {cause}, so the API server reaches etcd through the proxy",
        variable.name
    );
    let refused: BTreeSet<_> = tunnels
        .iter()
        .filter(|tunnel| tunnel.outcome.is_err())
        .map(|tunnel| &tunnel.endpoint.value)
        .collect();
    if let Some(why) = tunnels
        .iter()
        .find_map(|tunnel| tunnel.outcome.as_ref().err())
    {
        message += &format!("; the proxy {why}");
    }
    let is_cut_off = pod.all_etcds().any(|etcd| {
        !etcd.endpoints.is_empty()
            && etcd
                .endpoints
                .iter()
                .all(|url| refused.contains(&url.value))
    });
    let fix = match pod
        .all_etcds()
        .find_map(|etcd| pod.spoiler_of_exemptions(etcd))
    {
        Some(url) => {
            format!(
                "end {} at its port, or NO_PROXY has no effect; then have {hosts} in NO_PROXY \
                 {home}",
                url.value
            )
        }
        None => format!("add {hosts} to NO_PROXY {home}"),
    };
    let finding = etcd::PROXIED.finding(message, fix).at(place);
    finding
        .with_severity(if is_cut_off {
            Severity::Error
        } else {
            Severity::Warning
        })
        .into()
}

/// Drops the errors about an endpoint that only the proxy reaches, since it is not down.
pub fn excuse_direct_calls(mut found: Findings, tunnels: &[Tunnel]) -> Findings {
    for Tunnel { endpoint, .. } in tunnels.iter().filter(|tunnel| tunnel.outcome.is_ok()) {
        let is_excused = |finding: &Finding| {
            [&etcd::NO_SUCH_HOST, &etcd::REFUSED, &etcd::UNREACHABLE]
                .iter()
                .any(|code| finding.is(code))
                && finding
                    .location
                    .as_ref()
                    .is_some_and(|place| place.bytes() == endpoint.location.bytes())
        };
        if found.list.iter().any(is_excused) {
            found.list.retain(|finding| !is_excused(finding));
            found.add(Findings::skipped(
                format!("the etcd at {}", endpoint.value),
                "only the proxy reaches it",
            ));
        }
    }
    found
}
