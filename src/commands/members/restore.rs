//! `members restore`: the snapshot is read to its end before the cluster is looked at.

use std::path::Path;

use etcd_data::{Identities, KUBERNETES_PREFIX, Snapshot};
use host::files;
use operations::cluster_dir;
use operations::procedures::{Restore, SnapshotFile};
use report::{Failure, Report};

use crate::commands::snapshot::inspect::Inspected;

pub fn of(
    file: &Path,
    identities: Identities,
    without: Vec<String>,
    report: &mut Report,
) -> Result<Restore, Failure> {
    let Inspected {
        checksum,
        contents,
        metadata,
        verdict,
        ..
    } = Inspected::read(file, &identities, KUBERNETES_PREFIX, report)?;
    verdict.require()?;
    let written = || {
        file.metadata()?
            .modified()?
            .try_into()
            .map_err(std::io::Error::other)
    };
    let saved = metadata
        .as_ref()
        .map_or_else(written, |metadata| Ok(metadata.time));
    let saved = saved.map_err(|error| files::unreadable(file, &error.into()))?;
    let bytes = Snapshot::open(file, &identities)?.length;
    let source = SnapshotFile {
        path: cluster_dir::absolute(file)?,
        identities,
        checksum,
        cluster_id: metadata.map(|it| it.cluster_id),
    };
    Ok(Restore {
        source,
        contents,
        saved,
        bytes,
        without,
    })
}
