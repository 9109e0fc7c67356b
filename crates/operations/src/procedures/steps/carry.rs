//! Carrying a change to the folder's API servers: what each is to get, and in which order.

use jiff::Timestamp;

use kubeadm_config::kubeadm::parse_endpoint;
use member_config::Side;
use net::{Endpoint, Scheme};
use pki::Certificate;
use report::Finding;

use super::store_config::StoreConfig;
use super::update_api_server::UpdateApiServer;
use crate::engine::{ApiServer, ClientSettings, Runbook, Situation};
use crate::site::{KeyPolicy, Site, SiteCa};

/// What of the folder's `control-plane/` an API server gets. The rest of its settings stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Carry {
    Endpoints,
    /// The CAs besides those that it has, and a client certificate as new as the folder's.
    Files,
    EndpointsAndFiles,
    /// The same files, and no other CA.
    OnlyOurCa,
    /// During a migration: the new members' endpoints, or those from before it.
    OffStacked,
    OntoStacked,
}

impl Carry {
    pub fn to_api_servers(self, situation: &Situation) -> Runbook {
        let running = situation.api_servers.iter().filter(|node| situation.changes_api_servers && node.pod.is_some());
        let store =
            running.max_by_key(|node| node.is_ready).map(|node| StoreConfig { carry: self, host: node.host.clone() });
        self.to_each_api_server(situation).then(Runbook::stage(store))
    }

    /// Those that are not ready go first, so that the last working one is not risked for nothing.
    pub fn to_each_api_server(self, situation: &Situation) -> Runbook {
        let mut nodes: Vec<_> = situation.api_servers.iter().filter(|_| situation.changes_api_servers).collect();
        nodes.sort_by_key(|node| node.is_ready);
        let update =
            |node: &&ApiServer| UpdateApiServer { carry: self, host: node.host.clone(), before: (*node).clone() };
        let runbook = Runbook::stage(nodes.iter().map(update));
        if nodes.iter().filter(|node| node.pod.is_some()).count() == 1 {
            runbook.caution("The Kubernetes API pauses while its only server restarts.")
        } else {
            runbook
        }
    }

    pub(super) fn moves_endpoints(self) -> bool {
        matches!(self, Self::Endpoints | Self::EndpointsAndFiles)
    }

    fn endpoints(self, node: &ApiServer, site: &Site) -> Vec<Endpoint> {
        let (present, members) = (&node.settings.endpoints, site.client_endpoints());
        let before = site.known.migration.as_ref().and_then(|record| record.endpoints.get(&node.host));
        match (self, before) {
            (Self::OffStacked, _) => return members,
            (Self::OntoStacked, Some(urls)) => return urls.iter().flat_map(|url| parse_endpoint(url)).collect(),
            _ => {}
        }
        let is_direct = present.iter().any(|url| members.iter().any(|member| member.authority() == url.authority()));
        match members.first().filter(|_| self.moves_endpoints() && node.pod.is_some()) {
            Some(_) if is_direct => members,
            // It calls through something else, such as a load balancer.
            Some(member) => present.iter().map(|url| url.with_scheme(member.scheme)).collect(),
            None => present.clone(),
        }
    }

    /// The settings that a node is to have. Its client certificate keeps its subject, which etcd's auth takes for the user.
    pub(super) fn wanted(self, node: &ApiServer, site: &Site, now: Timestamp) -> Result<ClientSettings, Finding> {
        let (mut wanted, ours) =
            (ClientSettings { endpoints: self.endpoints(node, site), ..node.settings.clone() }, &site.control_plane);
        let stays_on_http = node.pod.is_some() && wanted.endpoints.iter().all(|url| url.scheme == Scheme::Http);
        if matches!(self, Self::Endpoints | Self::OffStacked | Self::OntoStacked) || stays_on_http {
            return Ok(wanted);
        }
        wanted.trusted.retain(|ca| self != Self::OnlyOurCa || ours.trusted.contains(ca));
        wanted.trusted.extend(ours.trusted.iter().filter(|ca| !node.settings.trusted.contains(ca)).cloned());
        let Some(model) = &ours.client else { return Ok(wanted) };
        let issuer = site.issuer_of(Side::Client, Some(model), now)?;
        // Someone else's CA adds to a subject as it likes.
        let is_its_own = |own: &Certificate| match issuer.ca.has_key() {
            true => own.subject != model.leaf.subject || own.sans != model.leaf.sans,
            false => own.subject.common_name != model.leaf.subject.common_name,
        };
        wanted.client = match &node.settings.client {
            Some(own) if is_its_own(&own.leaf) => {
                let keys = if issuer.ca.signed(own) { KeyPolicy::Keep } else { KeyPolicy::Replace };
                let is_as_new = keys == KeyPolicy::Keep && own.leaf.not_before >= model.leaf.not_before;
                Some(if is_as_new { own.clone() } else { issuer.reissue_client(&node.host, own, keys)? })
            }
            _ => Some(model.clone()),
        };
        Ok(wanted)
    }

    pub(super) fn has_reached(self, node: &ApiServer, site: &Site, now: Timestamp) -> bool {
        let runs = node.pod.is_none() || (node.is_current && node.is_ready);
        runs && self.wanted(node, site, now).is_ok_and(|wanted| wanted == node.settings)
    }
}

/// The API servers that a cluster with only https and only this CA would cut off.
pub fn lagging_api_servers(
    Situation { site, journal, api_servers, .. }: &Situation,
    ca: Option<&SiteCa>,
) -> Vec<Finding> {
    // On a member's host, the change's own steps rewrite a file of CAs that the API server may share.
    let has_begun = journal.snapshot.is_some();
    let nodes = api_servers
        .iter()
        .filter(|node| node.pod.is_some())
        .map(|node| ApiServer { is_current: node.is_current || has_begun, ..node.clone() });
    nodes.filter_map(|node| node.lacks_for(ca?, &site.client_endpoints())).collect()
}
