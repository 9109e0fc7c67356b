//! Rules for an external etcd, as the API server and kubeadm's preflight will meet it.

use jiff::Timestamp;

use super::etcd_files;
use super::live_etcd::LiveRules;
use crate::codes::etcd;
use crate::config::kubeadm::{ClusterConfig, External, FileSetting};
use crate::host::Depth;
use crate::net::Scheme;
use crate::observe::external_etcd::{ExternalEtcd, LiveEtcd};
use crate::report::{Finding, Findings, Location};
use crate::text;

const LIVE: &str = "the running etcd";

/// `facts` is None where the depth allows no file to be read.
pub fn judge(
    cluster: &ClusterConfig,
    external: &External,
    facts: Option<&ExternalEtcd>,
    depth: Depth,
    now: Timestamp,
) -> Findings {
    let mut found = Findings::from(plain_http(external));
    found.add(depth.skips(Depth::Offline, "the etcd client files"));
    found.add(depth.skips(Depth::Live, LIVE));
    let Some(facts @ ExternalEtcd { files, live, .. }) = facts else { return found };
    found.add(etcd_files::ca_keys_on_node(facts));
    let is_sound = !files.faults.iter().chain(&etcd_files::of_chain(files, now)).any(Finding::is_error);
    if let (Some(identity), Some(path), true) =
        (&files.credentials.identity, external.file(FileSetting::Certificate), is_sound)
    {
        let (path, until) = (path.value.display(), text::moment(identity.leaf.not_after));
        found.add(Findings::passed(format!("{path} fits its key and caFile, until {until}")));
    }
    let of_files = etcd_files::judge(facts, now);
    match live {
        Some(live) => {
            found.add(LiveRules { cluster, external, live }.judge(files, of_files, now));
            found.add(proxied(external, live));
        }
        None if depth == Depth::Live => {
            found.add(Findings { list: of_files, ..Findings::skipped(LIVE, "etcd.external gives no way to call it") })
        }
        None => found.add(of_files),
    }
    found
}

/// Needs no network.
fn plain_http(external: &External) -> Option<Finding> {
    let location: &Location = &external.endpoints.iter().find(|url| url.value.scheme == Scheme::Http)?.location;
    let message = "etcd is reached over plain HTTP, so anyone on the network can read and change every Secret";
    Some(
        etcd::PLAIN_HTTP
            .finding(message, "move it to TLS: kubeadm-etcd members adopt, then members enable-tls")
            .at(location),
    )
}

fn proxied(external: &External, live: &LiveEtcd) -> Option<Finding> {
    let hosts = &live.proxied;
    let message = "HTTPS_PROXY is set; kubeadm copies it into the API server's manifest, which would then reach etcd through the proxy";
    (!hosts.is_empty()).then(|| {
        etcd::PROXIED.finding(message, format!("add {} to NO_PROXY", text::list(hosts))).at(&external.location)
    })
}
