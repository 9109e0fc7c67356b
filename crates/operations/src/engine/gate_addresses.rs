//! Checks that no other server is at an address that a member needs.

use etcd_client::Fault;
use member_config::Side;
use net::Endpoint;
use observe::ClusterState;
use report::Finding;
use report::codes::change;

use super::gate::Gate;
use crate::cluster_dir::Membership;

fn occupied(url: &Endpoint, name: &str, what: &str) -> Finding {
    let fix = "check the address; if what runs there is not needed, stop it and move its data \
               directory away";
    change::HOST_OCCUPIED.finding(
        format!(
            "what answers at {} is not member {name}, but {what}",
            url.authority()
        ),
        fix,
    )
}

impl Gate<'_> {
    /// Refuses a server at this member's address that is not the member.
    pub fn foreign_member_at(&self, name: &str) -> Option<Finding> {
        let asked = self.state.member(name)?;
        let own_id = self.cluster_dir.known.member_ids.get(name).map(|id| id.0);
        let own_id = own_id.or(self
            .state
            .find(name, self.cluster_dir)
            .map(|listed| listed.id));
        let served = asked
            .handshake(Side::Client)
            .and_then(|handshake| handshake.served.first());
        let what = match (asked.id(), served) {
            (Some(id), _) if own_id != Some(id) || asked.is_foreign => {
                format!("the member {id:x} of the cluster {:x}", asked.cluster_id()?)
            }
            (None, Some(leaf)) if !self.cluster_dir.known.has_held(leaf) => {
                format!("a server with a certificate from {}", leaf.issuer)
            }
            _ => return None,
        };
        Some(occupied(asked.endpoint()?, name, &what))
    }

    /// Does the same for a repair, in which the member may have come back under any ID.
    pub fn other_server_at(&self, name: &str) -> Option<Finding> {
        let asked = self.state.member(name)?;
        let what = match asked
            .handshake(Side::Client)
            .and_then(|handshake| handshake.served.first())
        {
            Some(leaf) if self.cluster_dir.known.has_held(leaf) => return None,
            Some(leaf) => format!("a server with a certificate from {}", leaf.issuer),
            None => {
                format!(
                    "the member {}",
                    asked
                        .own_entry()
                        .filter(|own| !own.name.is_empty() && own.name != name)?
                        .name
                )
            }
        };
        Some(occupied(asked.endpoint()?, name, &what))
    }

    /// Requires that nothing answers where a new member is to listen. `probed` is a look at those
    /// addresses.
    pub fn is_free(&self, name: &str, probed: &ClusterState) -> Option<Finding> {
        if self.is_resumed || self.state.find(name, self.cluster_dir).is_some() {
            return self.foreign_member_at(name);
        }
        let is_silent =
            |fault: &Fault| fault.is_unconnected() || matches!(fault, Fault::TimedOut(_));
        let asked = probed.member(name)?;
        if let Some(Fault::NoWay(_)) = asked.fault() {
            return Some(self.cause(asked));
        }
        let client = asked
            .client
            .iter()
            .map(|probe| (&probe.endpoint, probe.outcome.as_ref().err()));
        let peer = asked
            .peer
            .iter()
            .map(|call| (&call.url, call.outcome.as_ref().err()));
        let (url, _) = client
            .chain(peer)
            .find(|(_, fault)| !fault.is_some_and(is_silent))?;
        Some(occupied(
            url,
            name,
            &asked.id().map_or("another server".to_owned(), |id| {
                format!("the etcd member {id:x}")
            }),
        ))
    }
}
