//! `adopt --refresh`: the members as they are now, with what only the directory has.

use member_config::Side;

use super::member::MemberFiles;
use super::{ClusterCa, ClusterDirectory};

impl ClusterDirectory {
    /// Tells whether two directories describe one cluster. A restore changes its ID, and
    /// replacements change its addresses.
    pub fn is_same_cluster(&self, other: &Self) -> bool {
        let has_address = |member: &MemberFiles| {
            other
                .members
                .iter()
                .any(|theirs| theirs.address.peer.authority() == member.address.peer.authority())
        };
        let has_same_id =
            self.known.cluster_id.is_some() && self.known.cluster_id == other.known.cluster_id;
        has_same_id || self.members.iter().any(has_address)
    }

    /// `self` has just been laid out from the members' own files.
    pub fn inherit(&mut self, old: &Self) {
        let held: Vec<_> = [&old.ca, &old.next_ca, &old.peer_ca, &old.next_peer_ca]
            .into_iter()
            .flatten()
            .collect();
        let Self {
            ca,
            next_ca,
            peer_ca,
            next_peer_ca,
            members,
            ..
        } = self;
        let ports = [
            (Side::Client, ca, next_ca, &old.ca, &old.next_ca),
            (
                Side::Peer,
                peer_ca,
                next_peer_ca,
                &old.peer_ca,
                &old.next_peer_ca,
            ),
        ];
        for (side, current, next, old_current, old_next) in ports {
            let Some(found) = current.take() else {
                continue;
            };
            let is_trusted = |ca: &&ClusterCa| {
                members
                    .iter()
                    .any(|member| member.trusted_on(side).contains(&ca.certificate))
            };
            // A rotation that is under way goes on.
            let rotation = old_current
                .as_ref()
                .filter(is_trusted)
                .zip(old_next.as_ref().filter(is_trusted));
            let with_key = held
                .iter()
                .find(|ca| ca.certificate == found.certificate && ca.has_key_file());
            *current = Some(
                rotation
                    .map(|(current, _)| current)
                    .or(with_key.copied())
                    .cloned()
                    .unwrap_or(found),
            );
            *next = rotation.map(|(_, next)| next.clone());
        }
        let cas = || self.ca.iter().chain(&self.next_ca);
        self.control_plane.client = old
            .control_plane
            .client
            .clone()
            .filter(|pair| cas().any(|ca| ca.signed(pair)));
        self.control_plane
            .config
            .clone_from(&old.control_plane.config);
        if self.control_plane.config.is_some() {
            self.publish();
        }
        if self.control_planes.is_empty() {
            self.control_planes.clone_from(&old.control_planes);
        }
        self.ssh = self.ssh.take().or_else(|| old.ssh.clone());
        if self.recipients.is_empty() {
            self.recipients = old.recipients.clone();
        }
        // While the cluster is down, nothing shows that its ID has changed.
        let replaced = old
            .known
            .cluster_id
            .filter(|_| self.known.cluster_id.is_some());
        for id in old.known.former_cluster_ids.iter().chain(&replaced) {
            self.known.note_former(Some(*id));
        }
        self.known.upgrade.clone_from(&old.known.upgrade);
        self.known.last_upgrade.clone_from(&old.known.last_upgrade);
        self.known.left_out.clone_from(&old.known.left_out);
        self.known.migration.clone_from(&old.known.migration);
    }
}
