//! The version that a cluster's members have agreed on.

use text::Version;

/// The first leader records this if a member does not answer yet. It stays until all members
/// answer at once, so it says nothing about their release.
const PLACEHOLDER: Version = Version::new(3, 0, 0);

/// Reads a cluster version as etcd stores and serves it. Returns None until the members have
/// agreed on one.
pub fn agreed_version(text: &str) -> Option<Version> {
    text.parse().ok().filter(|version| *version != PLACEHOLDER)
}
