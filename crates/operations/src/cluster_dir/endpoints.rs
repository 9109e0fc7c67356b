//! The endpoints that the API servers should call, and the `kubeadm.yaml` that lists them.

use member_config::Side;
use net::{Endpoint, Scheme};

use super::ClusterDirectory;

impl ClusterDirectory {
    /// Returns what the API servers should call: https once every member serves it and they have
    /// the files for it.
    pub fn client_endpoints(&self) -> Vec<Endpoint> {
        let all_serve = |scheme| {
            self.members
                .iter()
                .all(|member| member.schemes(Side::Client).contains(&scheme))
        };
        let is_ready = all_serve(Scheme::Https) && !self.control_plane.trusted.is_empty();
        let scheme = if is_ready || !all_serve(Scheme::Http) {
            Scheme::Https
        } else {
            Scheme::Http
        };
        let has_external = self
            .members
            .iter()
            .any(|member| !self.is_stacked(member.name()));
        let called = self
            .members
            .iter()
            .filter(|member| !has_external || !self.is_stacked(member.name()));
        called
            .filter(|member| !self.known.is_left_out(member.name()))
            .map(|member| member.address.client.with_scheme(scheme))
            .collect()
    }

    /// Tells whether a migration is taking this member out.
    pub fn is_stacked(&self, name: &str) -> bool {
        self.known
            .migration
            .as_ref()
            .is_some_and(|record| record.stacked.iter().any(|stacked| stacked == name))
    }

    /// Tells whether `kubeadm.yaml` lists the members as they are now.
    pub fn is_published(&self) -> bool {
        self.control_plane.config
            == Some(
                self.control_plane
                    .config_for(&self.client_endpoints(), &self.options.layout),
            )
    }

    pub fn publish(&mut self) {
        self.control_plane.config = Some(
            self.control_plane
                .config_for(&self.client_endpoints(), &self.options.layout),
        );
    }
}
