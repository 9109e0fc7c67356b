//! The steps and the words that several procedures share.

mod carry;
pub mod compare_data;
pub mod expired_ca;
pub mod found;
pub mod halt;
pub mod join;
mod rebuild;
mod store_config;
pub mod unstack;
mod update;
mod update_api_server;
mod update_control_plane;
mod update_member;

use jiff::Timestamp;

use member_config::Side;
use report::Finding;
use report::codes::{change, general};
use rules::certificates::judge_ca;

use crate::site::{SiteCa, SiteOptions};

pub use carry::{Carry, lagging_api_servers};
pub use compare_data::CompareData;
pub use found::{Found, Source};
pub use halt::Halt;
pub use join::Rejoin;
pub use rebuild::Rebuilding;
pub use update::{MemberUpdate, Running, Update};
pub use update_control_plane::{ControlPlaneUpdate, ENDPOINTS};

pub fn first_run(command: &str, message: &str) -> Finding {
    change::OUT_OF_ORDER.finding(message, format!("first run kubeadm-etcd members {command}"))
}

/// The refusal of a `--finish` whose first half is not in the files.
pub fn nothing_to_finish(command: &str) -> Finding {
    first_run(command, "there is nothing to finish: the first half has not run to its end")
}

pub fn judge_dates(ca: Option<&SiteCa>, now: Timestamp) -> Vec<Finding> {
    ca.map_or(Vec::new(), |ca| judge_ca(&ca.certificate, &ca.location, now))
}

/// Fills one of the folder's two places for a CA: with the one that is there, the one given, or a new one.
pub fn provide_ca(
    side: Side,
    place: &mut Option<SiteCa>,
    given: Option<&SiteCa>,
    (options, has_signer): (&SiteOptions, bool),
    now: Timestamp,
) -> Result<Vec<Finding>, Finding> {
    if has_signer && side == Side::Client && place.is_none() && given.is_none() {
        return Err(general::USAGE.finding("--csr-dir and --sign-with need the CA that will sign", "pass --ca-cert"));
    }
    if place.as_ref().zip(given).is_some_and(|(present, given)| present.certificate != given.certificate) {
        let message = "the folder already has another CA for this change, in ca/";
        return Err(change::FOLDER_CONFLICT.finding(message, "leave out --ca-cert to go on with that one"));
    }
    let ca = given.cloned().or(place.take()).map_or_else(|| SiteCa::create(side, options, now), Ok)?;
    Ok(judge_dates(Some(place.insert(ca)), now))
}

/// Nothing where the run has updated the API servers itself.
pub fn on_each_control_plane<const COUNT: usize>(is_done: bool, tasks: [String; COUNT]) -> Vec<String> {
    std::iter::once("Next, on each control-plane node in turn:".to_owned()).chain(tasks).filter(|_| !is_done).collect()
}

pub const RESTART_API_SERVER: &str = "  - restart the API server";

pub fn copy_client_files(dir: &str) -> String {
    format!("  - copy {dir}/control-plane/pki/ over its certificates folder")
}

pub fn sync_endpoints(dir: &str) -> String {
    format!(
        "  - put the etcd block of {dir}/control-plane/kubeadm.yaml into its config, and run kubeadm-etcd sync-endpoints"
    )
}
