//! Small reads on a member's host that tell one copy of the data from another.

use std::io::{self, ErrorKind};
use std::path::Path;

use host::{Host, Ranges};
use text::Version;

use crate::bolt::Damage;
use crate::data_directory::{DataPaths, PAGE_BYTES, segments};
use crate::{Contents, Log};

/// This is enough for the small buckets, and for the way to the last key.
const HEADER_BLOCKS: u64 = 256;
const HEADER_BLOCK_BYTES: u64 = 16 * PAGE_BYTES;

/// This is what a few pages tell about a member's data. A part that is damaged is None.
#[derive(Clone, Debug, Default)]
pub struct StoredData {
    pub cluster_id: Option<u64>,
    /// The member may have applied more than its database holds yet.
    pub database: Option<Contents>,
    pub database_bytes: u64,
    pub log_bytes: u64,
}

impl StoredData {
    /// Returns None if there is no log. A member that has never joined leaves a database and no
    /// log.
    pub fn read(host: &dyn Host, paths: &DataPaths) -> io::Result<Option<Self>> {
        let log = segments(&paths.log, host)?;
        if log.is_empty() {
            return Ok(None);
        }
        let (database, database_bytes) = header(host, &paths.snapshots())?;
        Ok(Some(Self {
            cluster_id: logged_cluster_id(host, &paths.log)?,
            database,
            database_bytes,
            log_bytes: log.iter().map(|segment| segment.length).sum(),
        }))
    }

    pub fn revision(&self) -> Option<i64> {
        Some(self.database.as_ref()?.revision)
    }

    pub fn cluster_version(&self) -> Option<Version> {
        self.database.as_ref()?.cluster_version
    }
}

/// Returns the revision of the database in a `snap` directory, or None if there is no valid
/// database.
pub fn stored_revision(host: &dyn Host, snap_dir: &Path) -> io::Result<Option<i64>> {
    Ok(header(host, snap_dir)?.0.map(|contents| contents.revision))
}

/// Returns the small buckets of the database, and its length.
fn header(host: &dyn Host, snap_dir: &Path) -> io::Result<(Option<Contents>, u64)> {
    let files = host.list(snap_dir)?.unwrap_or_default();
    let Some(file) = files.iter().find(|file| file.name == "db") else {
        return Ok((None, 0));
    };
    let path = snap_dir.join("db");
    match Contents::read_header(
        &mut Ranges::new(host, &path, HEADER_BLOCK_BYTES, HEADER_BLOCKS),
        file.length,
    ) {
        Ok(contents) => Ok((Some(contents), file.length)),
        Err(Damage::NoKeys | Damage::Layout(_)) => Ok((None, file.length)),
        Err(Damage::Io(error)) => Err(error),
    }
}

/// Returns the ID of the cluster that wrote a write-ahead log, or None if there is no valid log.
pub fn logged_cluster_id(host: &dyn Host, wal_dir: &Path) -> io::Result<Option<u64>> {
    let Some(segment) = segments(wal_dir, host)?.pop() else {
        return Ok(None);
    };
    let mut log = Log::default();
    let mut first_page = Ranges::new(host, &segment.path, PAGE_BYTES, 1);
    // The IDs come first, so the read may stop at the end of that page.
    match log.take_file(&segment.path, &mut first_page, segment.length) {
        _ if log.cluster_id != 0 => Ok(Some(log.cluster_id)),
        Err(error) if error.kind() != ErrorKind::InvalidData => Err(error),
        _ => Ok(None),
    }
}
