//! Runs the checks of an external etcd, as deep as they may go.

use crate::checks::disk::Disk;
use crate::checks::etcd_files::{EtcdFiles, ca_keys_on_node};
use crate::checks::etcd_live::{LiveEtcd, plain_http};
use crate::context::{Context, Depth};
use crate::kubeadm::{Cluster, External, FileSetting};
use crate::report::{Finding, Report};
use crate::words;

const FILES: &str = "the etcd client files";
const LIVE: &str = "the running etcd";

/// Returns what was seen of the running etcd, if it was asked.
pub async fn check<'a>(
    cluster: &'a Cluster,
    external: &'a External,
    disk: Disk<'_>,
    context: &Context,
    report: &mut Report,
) -> Option<LiveEtcd<'a>> {
    report.add_all(plain_http(external));
    let (may_read, may_call) =
        (context.allows(Depth::Offline, FILES, report), context.allows(Depth::Live, LIVE, report));
    if !may_read {
        return None;
    }
    let files = EtcdFiles::examine(external, disk, context.now);
    report.add_all(ca_keys_on_node(cluster, external, files.credentials.roots.as_deref().unwrap_or_default(), disk));
    if let (Some(identity), true) =
        (&files.credentials.identity, files.findings(&[]).iter().all(|finding| !finding.is_error()))
    {
        let path = external.file(FileSetting::Certificate).map(|path| path.value.display());
        let until = identity.chain.first().map(|leaf| words::moment(leaf.not_after));
        path.zip(until)
            .into_iter()
            .for_each(|(path, until)| report.pass(format!("{path} fits its key and caFile, until {until}")));
    }
    let can_call = external.files_are_valid && !external.endpoints.is_empty();
    if may_call && !can_call {
        report.skip(LIVE, "etcd.external gives no way to call it");
    }
    if !may_call || !can_call {
        report.add_all(files.findings(&[]));
        return None;
    }
    let live = LiveEtcd::observe(cluster, external, &files, context).await;
    live.judge(&files, context, report);
    Some(live)
}

/// Checks the files alone. etcd is asked only about a client certificate that does not chain to `caFile`.
pub async fn check_files(
    cluster: &Cluster,
    external: &External,
    disk: Disk<'_>,
    context: &Context,
) -> (EtcdFiles, Vec<Finding>) {
    let files = EtcdFiles::examine(external, disk, context.now);
    let probes = match files.needs_etcd() && context.depth == Depth::Live {
        true => LiveEtcd::observe(cluster, external, &files, context).await.probes,
        false => Vec::new(),
    };
    let findings = files.findings(&probes);
    (files, findings)
}
