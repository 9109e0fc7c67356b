//! Small reads on a member's host that tell one copy of the data from another.

use std::io::{self, ErrorKind};
use std::path::Path;

use host::{Host, Ranges};

use crate::bolt::Damage;
use crate::data_directory::{PAGE_BYTES, segments};
use crate::{Contents, Log};

/// This is enough for the small buckets, and for the way to the last key.
const HEADER_PAGES: u64 = 1024;

/// Returns the revision of the database in a `snap` directory, or None if there is no valid
/// database.
pub fn stored_revision(host: &dyn Host, snap_dir: &Path) -> io::Result<Option<i64>> {
    let files = host.list(snap_dir)?.unwrap_or_default();
    let Some(file) = files.iter().find(|file| file.name == "db") else {
        return Ok(None);
    };
    let path = snap_dir.join("db");
    match Contents::read_header(
        &mut Ranges::new(host, &path, PAGE_BYTES, HEADER_PAGES),
        file.length,
    ) {
        Ok(contents) => Ok(Some(contents.revision)),
        Err(Damage::NoKeys | Damage::Layout(_)) => Ok(None),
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
