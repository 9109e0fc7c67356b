//! Finds the directory's members in the cluster's own member list.

use etcd_client::Member;
use observe::ClusterState;

use super::{ClusterDirectory, MemberFiles};

pub trait Membership {
    /// Returns the cluster's entry for a member. A member that has never started has no name there.
    fn listed(&self, member: &MemberFiles) -> Option<&Member>;

    /// Finds a member by the name that the directory or the cluster gives it, or by its ID.
    fn find(&self, name: &str, cluster_dir: &ClusterDirectory) -> Option<&Member>;
}

impl Membership for ClusterState {
    fn listed(&self, member: &MemberFiles) -> Option<&Member> {
        let has_address = |listed: &Member| {
            listed
                .peer_urls
                .iter()
                .any(|url| member.address.peer.is_address_of(url))
        };
        self.list.iter().find(|listed| {
            listed.name == **member.name() || (listed.name.is_empty() && has_address(listed))
        })
    }

    fn find(&self, name: &str, cluster_dir: &ClusterDirectory) -> Option<&Member> {
        cluster_dir.member(name).map_or_else(
            || {
                self.list
                    .iter()
                    .find(|listed| listed.label() == name || format!("{:x}", listed.id) == name)
            },
            |member| self.listed(member),
        )
    }
}
