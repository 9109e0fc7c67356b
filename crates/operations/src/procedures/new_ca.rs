//! Chooses the CA that a change moves to.

use jiff::Timestamp;

use member_config::Side;
use report::Finding;
use report::codes::{change, general};
use rules::certificates::judge_ca;

use crate::site::{Site, SiteCa};

/// Returns the CA that an earlier run has stored, or else the given one, or else a new one.
pub fn choose_ca(side: Side, stored: Option<SiteCa>, given: Option<&SiteCa>, site: &Site, now: Timestamp) -> Result<SiteCa, Finding> {
    match (stored, given) {
        (Some(stored), Some(given)) if stored.certificate != given.certificate => Err(change::FOLDER_CONFLICT
            .finding("the folder already has another CA for this change, in ca/", "leave out --ca-cert to go on with that one")),
        (_, Some(given)) => Ok(given.clone()),
        (Some(stored), None) => Ok(stored),
        (None, None) if side == Side::Client && site.signatures.is_some() => {
            Err(general::USAGE.finding("--csr-dir and --sign-with need the CA that will sign", "pass --ca-cert"))
        }
        (None, None) => SiteCa::create(side, &site.options, now),
    }
}

pub fn judge_dates(ca: Option<&SiteCa>, now: Timestamp) -> Vec<Finding> {
    ca.map_or_else(Vec::new, |ca| judge_ca(&ca.certificate, &ca.location, now))
}
