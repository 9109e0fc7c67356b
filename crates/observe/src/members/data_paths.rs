//! Where a member's data is on its host.

use etcd_data::DataPaths;
use host::Host;
use member_config::{MemberConfig, Starter};

/// Returns None where the data is not on the host's disk, or the files do not tell.
pub(super) fn data_paths(config: &MemberConfig, host: &dyn Host) -> Option<DataPaths> {
    if config.execution.starter == Starter::Unknown {
        return None;
    }
    let log = if config.intended.lacks("wal-dir") {
        None
    } else {
        Some(config.host_path("wal-dir", host)?.value)
    };
    Some(DataPaths::new(
        config.host_path("data-dir", host)?.value,
        log,
    ))
}
