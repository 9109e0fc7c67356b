//! What a member's peer port tells about its cluster.

use jiff::SignedDuration;

use super::Member;
use super::web::Page;

/// This is what a peer port tells a caller that it accepts.
#[derive(Clone, Debug, Default)]
pub struct PeerView {
    pub cluster_id: Option<u64>,
    pub members: Vec<Member>,
    /// See [`Page::clock_lead`].
    pub clock_lead: Option<SignedDuration>,
}

impl PeerView {
    pub(super) fn from_page(page: &Page) -> Option<Self> {
        let cluster_id = u64::from_str_radix(page.header("x-etcd-cluster-id")?, 16).ok();
        Some(Self {
            cluster_id,
            members: serde_json::from_slice(&page.body).ok()?,
            clock_lead: page.clock_lead(),
        })
    }
}
