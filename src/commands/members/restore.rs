//! `members restore`: the snapshot is read to its end before the cluster is looked at.

use std::path::Path;

use etcd_data::{Identities, KUBERNETES_PREFIX, Tool};
use host::files;
use operations::procedures::{Restore, Source};
use operations::site;
use report::{Finding, Report};

use crate::commands::snapshot::inspect::Inspected;

/// None if the report has an error about the file.
pub fn of(
    file: &Path,
    identities: Identities,
    without: Vec<String>,
    report: &mut Report,
) -> Result<Option<Restore>, Finding> {
    let Inspected { checksum, contents, metadata, .. } = Inspected::read(file, &identities, KUBERNETES_PREFIX, report)?;
    let written = || file.metadata()?.modified()?.try_into().map_err(std::io::Error::other);
    let saved = metadata.as_ref().map_or_else(written, |metadata| Ok(metadata.time));
    let saved = saved.map_err(|error| files::unreadable(file, &error.into()))?;
    let source =
        Source { path: site::absolute(file)?, identities, checksum, cluster_id: metadata.map(|it| it.cluster_id) };
    Ok((!report.failed()).then(|| Restore { source, contents, saved, etcdutl: Tool::etcdutl(), without }))
}
