//! What an API server and the ConfigMap are to have after a change.

use jiff::{SignedDuration, Timestamp};
use kubeadm_config::kubeadm::parse_endpoint;
use kubeadm_config::pod::OverrideLists;
use member_config::Side;
use net::{Endpoint, Scheme};
use pki::Identity;
use report::Finding;

use crate::cluster_dir::{ClusterDirectory, FileSet, Issuer, KeyPolicy, Membership};
use crate::engine::{ApiServer, ClientSettings, Run, Situation};

/// This is what an API server gets from the cluster directory. The rest of its settings stay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ApiServerUpdate {
    Endpoints,
    /// This is the endpoints without a member that is about to leave.
    AwayFrom(Leaving),
    /// This is the endpoints without the members that a repair leaves out.
    Without(Leaving),
    /// These are the CAs besides those that it has, and a client certificate as new as the cluster
    /// directory's.
    Files,
    EndpointsAndFiles,
    /// These are the same files, and no other CA.
    OnlyOurCa,
    /// A migration moves it to the external members.
    OffStacked,
    /// The rollback of a migration gives it the endpoints that it had.
    OntoStacked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leaving {
    /// This names one member, or lists several.
    pub name: String,
    /// These are its client URLs, by the cluster directory and by the cluster's own list.
    urls: Vec<Endpoint>,
}

impl Leaving {
    pub fn of(
        name: &str,
        Situation {
            cluster_dir, state, ..
        }: &Situation,
    ) -> Self {
        let mut urls = cluster_dir
            .member(name)
            .map_or_else(Vec::new, |member| member.advertised(Side::Client));
        urls.extend(
            state
                .find(name, cluster_dir)
                .iter()
                .flat_map(|listed| listed.client_endpoints()),
        );
        urls.retain(|url| {
            !url.host.is_loopback()
                || cluster_dir
                    .member(name)
                    .is_some_and(|member| member.address.client.host.is_loopback())
        });
        Self {
            name: name.to_owned(),
            urls,
        }
    }

    pub fn of_several(names: &[String], situation: &Situation) -> Self {
        let mut urls: Vec<_> = names
            .iter()
            .flat_map(|name| Self::of(name, situation).urls)
            .collect();
        for stranger in situation
            .strangers()
            .iter()
            .filter(|listed| names.contains(&listed.label()))
        {
            urls.extend(
                stranger
                    .client_endpoints()
                    .filter(|url| observe::leads_to(url, stranger)),
            );
        }
        Self {
            name: text::list(names),
            urls,
        }
    }

    pub fn addresses(&self) -> String {
        let addresses = text::distinct(self.urls.iter().map(Endpoint::authority));
        if addresses.is_empty() {
            self.name.clone()
        } else {
            text::list(addresses)
        }
    }

    pub fn is_called_by(&self, node: &ApiServer) -> bool {
        node.settings
            .lists()
            .flatten()
            .any(|url| self.is_at(url, Some(node)))
    }

    /// Returns false if the node calls the cluster through something else, behind which these
    /// members may stand.
    pub fn can_be_told_in(&self, node: &ApiServer, cluster_dir: &ClusterDirectory) -> bool {
        let is_a_member = |url: &Endpoint| {
            cluster_dir
                .members
                .iter()
                .any(|member| is_address(url, &member.address.client, Some(node)))
        };
        self.is_called_by(node)
            || node
                .settings
                .lists()
                .any(|list| !list.is_empty() && list.iter().all(is_a_member))
    }

    fn is_at(&self, url: &Endpoint, node: Option<&ApiServer>) -> bool {
        self.urls.iter().any(|own| is_address(url, own, node))
    }

    pub fn is_only_endpoint_of(&self, node: &ApiServer) -> bool {
        node.settings
            .lists()
            .any(|list| !list.is_empty() && list.iter().all(|url| self.is_at(url, Some(node))))
    }
}

/// An API server on the member's own host may call it on loopback.
fn is_address(url: &Endpoint, own: &Endpoint, node: Option<&ApiServer>) -> bool {
    let is_beside = url.host.is_loopback() && node.is_some_and(|node| node.is_on(&own.host));
    own.authority() == url.authority() || (is_beside && own.dial_port() == url.dial_port())
}

/// Tells whether a list has the address of one of the directory's members.
pub(super) fn names_a_member(list: &[Endpoint], cluster_dir: &ClusterDirectory) -> bool {
    let addresses = cluster_dir
        .members
        .iter()
        .filter(|member| !cluster_dir.is_stacked(member.name()))
        .map(|member| member.address.client.authority());
    addresses
        .into_iter()
        .any(|address| list.iter().any(|url| url.authority() == address))
}

/// Tells whether the node also calls another etcd, such as one for events. It shows the same
/// certificate to both.
pub fn calls_another_etcd(node: &ApiServer, cluster_dir: &ClusterDirectory) -> bool {
    !node.settings.overrides.is_empty()
        && node
            .settings
            .lists()
            .any(|list| !names_a_member(list, cluster_dir))
}

impl ApiServerUpdate {
    pub(super) fn moves_endpoints(&self) -> bool {
        matches!(
            self,
            Self::Endpoints | Self::AwayFrom(_) | Self::Without(_) | Self::EndpointsAndFiles
        )
    }

    pub(super) fn moves_files(&self) -> bool {
        matches!(
            self,
            Self::Files | Self::EndpointsAndFiles | Self::OnlyOurCa
        )
    }

    fn leaving(&self) -> Option<&Leaving> {
        if let Self::AwayFrom(leaving) | Self::Without(leaving) = self {
            Some(leaving)
        } else {
            None
        }
    }

    /// Returns false for a list that leads through something else, such as a load balancer, or that
    /// uses other names.
    pub(super) fn lists_members(
        &self,
        present: &[Endpoint],
        node: Option<&ApiServer>,
        cluster_dir: &ClusterDirectory,
    ) -> bool {
        names_a_member(present, cluster_dir)
            || self
                .leaving()
                .is_some_and(|leaving| present.iter().any(|url| leaving.is_at(url, node)))
    }

    /// Returns what takes the place of a list of endpoints. `node` is None for the ConfigMap's
    /// list.
    pub(super) fn new_endpoints(
        &self,
        present: &[Endpoint],
        node: Option<&ApiServer>,
        cluster_dir: &ClusterDirectory,
    ) -> Vec<Endpoint> {
        let mut members = cluster_dir.client_endpoints();
        members.retain(|url| {
            !self
                .leaving()
                .is_some_and(|leaving| leaving.is_at(url, None))
        });
        match members.first() {
            Some(_) if self.lists_members(present, node, cluster_dir) => members,
            Some(member) => present
                .iter()
                .map(|url| url.with_scheme(member.scheme))
                .collect(),
            None => present.to_vec(),
        }
    }

    /// Returns the overrides, with new endpoints for those that lead to this cluster.
    pub(super) fn new_overrides(
        &self,
        present: &OverrideLists,
        node: Option<&ApiServer>,
        cluster_dir: &ClusterDirectory,
    ) -> OverrideLists {
        let mut lists = present.clone();
        for list in lists
            .values_mut()
            .filter(|list| self.moves_endpoints() && self.lists_members(list, node, cluster_dir))
        {
            *list = self.new_endpoints(list, node, cluster_dir);
        }
        lists
    }

    /// Tells whether this cluster is only in the overrides, so that the main list is another
    /// etcd's.
    pub(super) fn is_for_override(
        &self,
        main: &[Endpoint],
        overrides: &OverrideLists,
        cluster_dir: &ClusterDirectory,
    ) -> bool {
        !self.lists_members(main, None, cluster_dir)
            && overrides
                .values()
                .any(|list| self.lists_members(list, None, cluster_dir))
    }

    fn endpoints_of(&self, node: &ApiServer, cluster_dir: &ClusterDirectory) -> Vec<Endpoint> {
        let present = &node.settings.endpoints;
        let before_migration = cluster_dir
            .known
            .migration
            .as_ref()
            .and_then(|record| record.endpoints.get(&node.host));
        match (self, before_migration) {
            (Self::OffStacked, _) => cluster_dir.client_endpoints(),
            (Self::OntoStacked, Some(urls)) => {
                urls.iter().flat_map(|url| parse_endpoint(url)).collect()
            }
            _ if self.is_for_override(present, &node.settings.overrides, cluster_dir) => {
                present.clone()
            }
            _ if self.moves_endpoints() && node.pod.is_some() => {
                self.new_endpoints(present, Some(node), cluster_dir)
            }
            _ => present.clone(),
        }
    }

    /// Returns the settings that a node is to have.
    pub fn wanted(
        &self,
        node: &ApiServer,
        cluster_dir: &ClusterDirectory,
        now: Timestamp,
    ) -> Result<ClientSettings, Finding> {
        let mut wanted = ClientSettings {
            endpoints: self.endpoints_of(node, cluster_dir),
            overrides: self.new_overrides(&node.settings.overrides, Some(node), cluster_dir),
            ..node.settings.clone()
        };
        let stays_on_http = node.pod.is_some()
            && wanted
                .endpoints
                .iter()
                .all(|url| url.scheme == Scheme::Http);
        if !self.moves_files() || stays_on_http {
            return Ok(wanted);
        }
        let ours = &cluster_dir.control_plane;
        if *self == Self::OnlyOurCa && !calls_another_etcd(node, cluster_dir) {
            wanted.trusted.retain(|ca| ours.trusted.contains(ca));
        }
        wanted.trusted.extend(
            ours.trusted
                .iter()
                .filter(|ca| !node.settings.trusted.contains(ca))
                .cloned(),
        );
        if let Some(model) = &ours.client {
            wanted.client = Some(client_certificate(
                node,
                model,
                &cluster_dir.issuer_of(Side::Client, Some(model), now)?,
            )?);
        }
        Ok(wanted)
    }

    /// Returns the files that a node is to get from this directory.
    pub fn files(
        &self,
        node: &ApiServer,
        run: &Run,
        cluster_dir: &ClusterDirectory,
    ) -> Result<FileSet, Finding> {
        let wanted = self.wanted(node, cluster_dir, run.env.clock.now())?;
        node.files_for(&wanted, &*run.env.control_planes.host(&node.host)?)
    }

    pub(super) fn has_reached(
        &self,
        node: &ApiServer,
        cluster_dir: &ClusterDirectory,
        now: Timestamp,
    ) -> bool {
        let runs_as_written = node.pod.is_none() || (node.is_current && node.is_ready);
        runs_as_written
            && self
                .wanted(node, cluster_dir, now)
                .is_ok_and(|wanted| wanted == node.settings)
    }
}

/// A node with a certificate of its own keeps its subject, which etcd's auth takes for the user.
fn client_certificate(
    node: &ApiServer,
    model: &Identity,
    issuer: &Issuer,
) -> Result<Identity, Finding> {
    let Some(own) = &node.settings.client else {
        return Ok(model.clone());
    };
    // Someone else's CA adds to a subject as it likes.
    let is_its_own = if issuer.ca.has_key() {
        own.leaf.subject != model.leaf.subject || own.leaf.sans != model.leaf.sans
    } else {
        own.leaf.subject.common_name != model.leaf.subject.common_name
    };
    // Ours are dated five minutes back, so a younger one of another maker shows only by its end.
    let renewed_end = model
        .leaf
        .not_before
        .saturating_add(SignedDuration::from_hours(
            issuer.options.validity_hours.into(),
        ))
        .unwrap_or(Timestamp::MAX);
    let ends_sooner = issuer.ca.has_key()
        && own.leaf.not_after
            < model
                .leaf
                .not_after
                .min(renewed_end)
                .min(issuer.ca.certificate.not_after);
    if !is_its_own {
        Ok(model.clone())
    } else if !issuer.ca.signed(own) {
        issuer.reissue_client(&node.host, own, KeyPolicy::Replace)
    } else if own.leaf.not_before < model.leaf.not_before || ends_sooner {
        issuer.reissue_client(&node.host, own, KeyPolicy::Keep)
    } else {
        Ok(own.clone())
    }
}
