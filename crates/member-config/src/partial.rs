//! Files that hold only a part of a member's settings.

use report::Finding;
use report::codes::member;

use super::{Settings, Side};

/// Notes a file that a unit seems to add flags to. A whole group of settings is seldom forgotten,
/// and often kept in the unit.
pub fn missing_group(settings: &Settings) -> Option<Finding> {
    let lacks_tls = |side: &Side| {
        let flags = side.flags();
        settings.serves_tls(*side) == Some(true)
            && flags
                .files()
                .into_iter()
                .chain([flags.auto_tls])
                .all(|flag| settings.get(flag).is_none())
    };
    let is_nameless = settings.get("name").is_none()
        && !settings.is_v2_proxy()
        && settings.has("initial-cluster")
        && settings
            .initial_cluster()
            .is_some_and(|peers| peers.iter().all(|peer| peer.name != "default"));
    let (flag, lack) = match Side::BOTH.into_iter().find(lacks_tls) {
        Some(side) => (
            side.flags().listen,
            "has an https URL, and the file names no certificate",
        ),
        None if is_nameless => (
            "initial-cluster",
            "is set, and the file gives this member no name",
        ),
        None => return None,
    };
    let message = format!(
        "{} {lack}; a unit may hold the rest, and otherwise etcd refuses to start",
        settings.spell(flag)
    );
    Some(
        member::PARTIAL
            .finding(message, "check the file together with its unit")
            .at(settings.place(flag)),
    )
}
