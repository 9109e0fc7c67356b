//! Rules for the etcd of the API server's Pod, as the API server and kubeadm's preflight will meet
//! it.

use etcd_client::{CLIENT_PORT, PEER_PORT};
use host::Depth;
use jiff::Timestamp;
use kubeadm_config::kubeadm::{External, FileSetting};
use kubeadm_config::pod::ApiServerPod;
use kubeadm_config::pod::Origin;
use net::Scheme;
use observe::external_etcd::ExternalEtcd;
use report::codes::{etcd, pod};
use report::{Finding, Findings, Severity};

use super::live_etcd::LiveRules;
use super::{etcd_files, proxied};

const LIVE: &str = "the running etcd";

/// `facts` is None where the depth allows no file to be read.
pub fn check(
    pod: &ApiServerPod,
    external: &External,
    facts: Option<&ExternalEtcd>,
    depth: Depth,
    now: Timestamp,
) -> Findings {
    let mut found = Findings::from(plain_http(pod));
    found.add(proxied::check(
        pod,
        facts.map_or(&[], |facts| &facts.tunnels),
    ));
    if depth < Depth::Live {
        found.add(peer_ports(pod));
    }
    found.add(depth.skips(Depth::Offline, "the etcd client files"));
    found.add(depth.skips(Depth::Live, LIVE));
    let Some(facts @ ExternalEtcd { files, live, .. }) = facts else {
        return found;
    };
    found.add(etcd_files::ca_keys_on_node(facts));
    if pod.origin != Origin::Manifest {
        match &facts.has_manifest_in_the_way {
            Ok(is_in_the_way) => found.add(is_in_the_way.then(|| etcd_manifest(external))),
            Err(error) => found.add(error.prevents("the static Pods of this node")),
        }
    }
    let is_valid = !files
        .faults
        .iter()
        .chain(&etcd_files::of_chain(facts, now))
        .any(Finding::is_error);
    if let (Some(identity), Some(path), true) = (
        &files.credentials.identity,
        external.file(FileSetting::Certificate),
        is_valid,
    ) {
        let path = path.value.display();
        let until = text::moment(identity.leaf.not_after);
        let ca = external.name_of(FileSetting::Ca);
        found.add(Findings::passed(format!(
            "{path} fits its key and {ca}, until {until}"
        )));
    }
    let of_files = etcd_files::check(facts, now);
    let Some(live) = live else {
        found.add(of_files);
        if depth == Depth::Live {
            found.add(Findings::skipped(
                LIVE,
                "the API server's flags give no way to call it",
            ));
        }
        return found;
    };
    let of_main = LiveRules {
        pod,
        external,
        live,
    }
    .check(files, of_files.clone(), now);
    found.add(if pod.faces_preflight() {
        of_main
    } else {
        past_preflight(of_main)
    });
    for (other, live) in &facts.overrides {
        let mut of_other = LiveRules {
            pod,
            external: &other.etcd,
            live,
        }
        .check(files, of_files.clone(), now);
        let is_of_files =
            |finding: &Finding| of_files.iter().any(|own| own.message == finding.message);
        of_other
            .list
            .retain(|finding| !is_of_files(finding) && !is_of_preflight(finding));
        for finding in &mut of_other.list {
            finding.message += &format!(" (the etcd for {})", text::list(&other.resources));
        }
        found.add(of_other);
    }
    proxied::excuse_direct_calls(found, &facts.tunnels)
}

fn etcd_manifest(external: &External) -> Finding {
    let message = "this node has /etc/kubernetes/manifests/etcd.yaml, at which kubeadm's \
                   preflight stops even with an external etcd";
    let fix = "if that member should run here, pass \
               --ignore-preflight-errors=FileAvailable--etc-kubernetes-manifests-etcd.yaml,Port-10250 \
               to kubeadm, and never run kubeadm reset here, which erases its data. Otherwise \
               move the file away";
    pod::ETCD_MANIFEST
        .finding(message, fix)
        .at(&external.location)
}

fn is_of_preflight(finding: &Finding) -> bool {
    finding.is(&etcd::VERSION) || finding.is(&etcd::VERSION_PAGE)
}

/// What only kubeadm demands does not stop an API server whose manifest is written.
fn past_preflight(mut found: Findings) -> Findings {
    found
        .list
        .retain(|finding| !finding.is(&etcd::VERSION_PAGE));
    found
        .list
        .iter_mut()
        .filter(|finding| is_of_preflight(finding))
        .for_each(|old| old.severity = Severity::Warning);
    found
}

fn plain_http(pod: &ApiServerPod) -> Option<Finding> {
    let location = &pod
        .all_endpoints()
        .find(|url| url.value.scheme == Scheme::Http)?
        .location;
    let message = "etcd is reached over plain HTTP, so anyone on the network can read and change \
                   every Secret";
    Some(
        etcd::PLAIN_HTTP
            .finding(
                message,
                "move it to TLS: kubeadm-etcd members adopt, then members enable-tls",
            )
            .at(location),
    )
}

/// Recognises peer ports by their number alone, where etcd is not asked.
fn peer_ports(pod: &ApiServerPod) -> Vec<Finding> {
    let suspects = pod
        .all_endpoints()
        .filter(|url| url.value.port == Some(PEER_PORT));
    suspects
        .map(|url| {
            let message = format!(
                "{} has the port on which etcd usually serves its peers, and no clients",
                url.value
            );
            let fix = format!(
                "write {}, unless etcd does serve clients there",
                url.value.with_port(CLIENT_PORT)
            );
            etcd::PEER_PORT
                .finding(message, fix)
                .at(&url.location)
                .with_severity(Severity::Warning)
        })
        .collect()
}
