//! Chooses the CA that a change moves to.

use jiff::Timestamp;
use member_config::Side;
use report::Finding;
use report::codes::{change, general};
use rules::certificates::check_ca;

use crate::cluster_dir::{ClusterCa, ClusterDirectory};

/// Returns the CA that an earlier run has stored, or else the given one, or else a new one.
pub fn choose_ca(
    side: Side,
    stored: Option<ClusterCa>,
    given: Option<&ClusterCa>,
    cluster_dir: &ClusterDirectory,
    now: Timestamp,
) -> Result<ClusterCa, Finding> {
    match (stored, given) {
        (Some(stored), Some(given)) if stored.certificate != given.certificate => {
            Err(change::DIRECTORY_CONFLICT.finding(
                "the directory already has another CA for this change, in ca/",
                "leave out --ca-cert to continue with that one",
            ))
        }
        (_, Some(given)) => Ok(given.clone()),
        (Some(stored), None) => Ok(stored),
        (None, None) if side == Side::Client && cluster_dir.signatures.is_some() => {
            Err(general::USAGE.finding(
                "--csr-dir and --sign-with need the CA that will sign",
                "pass --ca-cert",
            ))
        }
        (None, None) => ClusterCa::create(side, &cluster_dir.options, now),
    }
}

pub fn check_dates(ca: Option<&ClusterCa>, now: Timestamp) -> Vec<Finding> {
    ca.map_or_else(Vec::new, |ca| check_ca(&ca.certificate, &ca.location, now))
}
