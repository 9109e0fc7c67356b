//! What a restore and a recovery share: one member founds the cluster anew, and the others join it empty.

use etcd_data::Tool;
use report::codes::change;
use report::{Finding, Severity};
use text::shell;

use super::compare_data::CompareData;
use super::found::{Build, Found, Source, TakeOver};
use super::halt::Halt;
use super::join::Rejoin;
use crate::engine::{Runbook, Situation};

pub struct Rebuilding {
    pub halt: Halt,
    founder: String,
    etcdutl: Tool,
}

impl Rebuilding {
    pub fn of(
        situation @ Situation { journal, hosts, .. }: &Situation,
        etcdutl: &Result<Tool, Finding>,
    ) -> Result<Self, Finding> {
        let chosen = journal.rebuild.as_ref().map(|rebuild| &rebuild.founder);
        // A host that still has its data has a disk that works.
        let best = hosts.iter().filter(|host| host.absence.is_none()).min_by_key(|host| host.has_data == Some(false));
        let founder = hosts.iter().find(|host| Some(&host.name) == chosen).or(best).or(hosts.first());
        let Some(founder) = founder.filter(|founder| founder.absence.is_none()) else {
            let causes =
                text::list(hosts.iter().filter_map(|host| Some(format!("{}: {}", host.name, host.absence.as_ref()?))));
            let fix = match chosen {
                Some(name) => format!("bring that host back, or begin anew with --without {}", shell(name)),
                None => {
                    "bring a host back; or make a new cluster with members bootstrap, and restore into that".to_owned()
                }
            };
            return Err(
                change::SSH_FAILED.finding(format!("no host can be reached to put the data on ({causes})"), fix)
            );
        };
        Ok(Self { halt: Halt::of(situation), founder: founder.name.clone(), etcdutl: etcdutl.clone()? })
    }

    pub fn build(&self, source: Option<Source>) -> Runbook {
        Runbook::stage([Build {
            founder: self.founder.clone(),
            source,
            etcdutl: self.etcdutl,
            halt: self.halt.clone(),
        }])
    }

    pub fn stop_all(&self) -> Runbook {
        Runbook::stage([self.halt.clone()])
    }

    pub fn start_anew(&self, situation @ Situation { site, .. }: &Situation) -> Runbook {
        let others = self.halt.members.iter().filter(|name| **name != self.founder);
        let mut runbook = Runbook::stage([Found { founder: self.founder.clone(), halt: self.halt.clone() }])
            .then(Runbook::stage([TakeOver(self.founder.clone())]))
            .then(Runbook::stage(others.map(|name| Rejoin::in_place(name))))
            .then(Runbook::stage([CompareData]));
        for (name, place, why) in left_out(situation) {
            let told =
                format!("etcd on {place} MUST STAY OFF: member {name} has the old data, and is left out ({why})");
            let fix = match site.member(&name) {
                Some(_) => format!(
                    "run kubeadm-etcd members replace {0} once its host is back, or members replace {0}=HOST",
                    shell(&name)
                ),
                None => format!(
                    "move its data aside, or take another host, and run kubeadm-etcd members add {}=HOST",
                    shell(&name)
                ),
            };
            runbook = runbook
                .caution(format!("{told}."))
                .finding([change::MEMBER_DOWN.finding(told, fix).with_severity(Severity::Warning)]);
        }
        runbook
    }
}

/// Each member's name and host, and why.
fn left_out(Situation { site, state, hosts, .. }: &Situation) -> Vec<(String, String, String)> {
    let absent = hosts.iter().filter_map(|host| {
        Some((host.name.clone(), site.member(&host.name)?.address.peer.host.to_string(), host.absence.clone()?))
    });
    let unknown = state.stored_list().iter().filter(|listed| site.member(&listed.name).is_none());
    let unknown = unknown.map(|listed| {
        (listed.label(), text::list(listed.peer_endpoints().map(|url| url.host)), "it is not in the folder".to_owned())
    });
    absent.chain(unknown).collect()
}
