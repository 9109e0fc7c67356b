//! How a step looks at a control plane, and reaches the Kubernetes API through one.

use std::time::Duration;

use host::clock::poll;
use kubeadm_config::kubeadm::{self, ClusterConfig};
use kubernetes_client::StoredConfig;
use report::codes::{change, cluster};
use report::{Finding, Fix, Policy, Source};
use rules::advice;

use crate::engine::{ApiServer, Run};

/// Each look costs a few round trips over ssh.
pub const POLL_INTERVAL: Duration = Duration::from_secs(1);

pub fn look(run: &Run, host: &str) -> Result<ApiServer, Finding> {
    let looked = run.env.control_planes.look(
        &[host.to_owned()],
        run.cluster_dir.options.layout.certificates_dir().as_path(),
    );
    looked
        .into_iter()
        .next()
        .unwrap_or_else(|| Err(api_server_lost(host, "cannot be checked")))
}

/// Makes a call through the first control plane that leads to an API server.
pub(super) fn through_api<T>(
    run: &Run,
    call: impl Fn(&str) -> Result<T, Finding>,
) -> Result<T, Finding> {
    through_any(run, &run.cluster_dir.control_planes, call)
}

/// A load balancer takes a while to notice an API server that is back, so this keeps trying.
pub(super) fn through_any<T>(
    run: &Run,
    hosts: &[String],
    call: impl Fn(&str) -> Result<T, Finding>,
) -> Result<T, Finding> {
    let Some((last, others)) = hosts.split_last() else {
        return Err(change::HOST_UNFIT.finding(
            "the directory lists no control plane",
            "pass --control-plane",
        ));
    };
    let try_host = |host: &str| match call(host) {
        Err(failure) if failure.is(&cluster::UNREACHABLE) => Err(failure),
        answered => Ok(answered),
    };
    let try_each = || {
        others
            .iter()
            .find_map(|host| try_host(host).ok())
            .map_or_else(|| try_host(last), Ok)
    };
    poll(run.env.clock, run.env.wait, POLL_INTERVAL, try_each)?
}

/// `predicate` continues "the API server on HOST".
pub fn api_server_lost(host: &str, predicate: &str) -> Finding {
    let fix = Fix::run(advice::check_of(host)) + ", fix the cause, and run the same command again";
    change::API_SERVER_LOST.finding(format!("the API server on {host} {predicate}"), fix)
}

pub(super) fn parse_config_map(text: &str) -> Result<ClusterConfig, Finding> {
    kubeadm::read_cluster(&Source::new(StoredConfig::NAME, text), &Policy::default()).1
}
