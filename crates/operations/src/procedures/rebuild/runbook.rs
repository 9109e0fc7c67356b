//! The steps of a rebuild, in order.

use etcd_data::Tool;
use report::codes::change;
use report::{Finding, Severity};
use text::shell;

use super::build_seed_data::{BuildSeedData, SnapshotFile};
use super::open_cluster::OpenCluster;
use super::save_survivor::SaveSurvivor;
use super::start_seed::StartSeed;
use crate::cluster_dir::RebuildPhase;
use crate::engine::{HostState, HostSurvey, Runbook, Situation};
use crate::procedures::steps::{CompareData, Rejoin, StopMembers};

pub enum DataSource {
    Snapshot(SnapshotFile),
    /// These are the longest log among these members, which `etcd` replays on this machine.
    Survivors {
        among: Vec<String>,
        etcd: Tool,
    },
}

pub fn runbook(
    situation: &Situation,
    source: DataSource,
    etcdutl: &Result<Tool, Finding>,
) -> Result<Runbook, Finding> {
    require_every_host(situation)?;
    let seed = choose_seed(situation)?;
    let etcdutl = etcdutl.clone()?;
    let stop = StopMembers::of(situation);
    let build = |file| BuildSeedData {
        seed: seed.clone(),
        file,
        etcdutl,
        stop: stop.clone(),
    };

    let runbook = match source {
        // Everything that can fail or take long comes before any member is stopped.
        DataSource::Snapshot(file) => Runbook::new().step(build(Some(file))).step(stop.clone()),
        // A survivor's data can be copied only once it is stopped.
        DataSource::Survivors { among, etcd } => Runbook::new()
            .step(stop.clone())
            .step(SaveSurvivor { among, etcd })
            .step(build(None)),
    };
    let others = stop.members.iter().filter(|name| **name != seed);
    Ok(runbook
        .step(StartSeed {
            seed: seed.clone(),
            stopped: stop.members.clone(),
        })
        .step(OpenCluster { seed: seed.clone() })
        .steps(others.map(|name| Rejoin {
            name: name.clone(),
            place: None,
        }))
        .step(CompareData)
        .then(left_out_members(situation)))
}

/// A host that we cannot reach may run its member all the same, or start it at its next boot. With
/// the old data it would form a second cluster, so only the operator can leave it out.
fn require_every_host(Situation { journal, hosts, .. }: &Situation) -> Result<(), Finding> {
    let has_passed_the_stop = journal
        .rebuild_phase()
        .is_some_and(|phase| phase.is_replacing_data() || phase.has_served());
    let is_unaccounted =
        |host: &&HostSurvey| matches!(host.state, HostState::Unseen(_)) && !has_passed_the_stop;
    let unseen: Vec<_> = hosts.iter().filter(is_unaccounted).collect();
    if unseen.is_empty() {
        return Ok(());
    }
    let left_out = hosts
        .iter()
        .filter(|host| !host.is_reached())
        .map(|host| host.member.as_str());
    let fix = format!(
        "make ssh reach it; or, if that host is lost and will stay off, add --without {}",
        shell(Vec::from_iter(left_out).join(","))
    );
    let message = format!(
        "a member may still run with the old data, on a host that was not seen ({})",
        causes(unseen)
    );
    Err(change::SSH_FAILED.finding(message, fix))
}

/// A host that still has its data has a disk that works, so it is preferred.
fn choose_seed(Situation { journal, hosts, .. }: &Situation) -> Result<String, Finding> {
    let reached = || hosts.iter().filter(|host| host.is_reached());
    let chosen = journal
        .rebuild_phase()
        .and_then(RebuildPhase::seed)
        .map(|seed| &seed.member);
    let host = match chosen {
        Some(name) => reached().find(|host| host.member == *name),
        None => reached().min_by_key(|host| !host.may_have_data()),
    };
    host.map(|host| host.member.clone()).ok_or_else(|| {
        let fix = match chosen {
            Some(name) => format!(
                "bring that host back, or begin anew with members restore --without {}",
                shell(name)
            ),
            None => "bring a host back; or make a new cluster with members bootstrap, and restore \
                     into that"
                .to_owned(),
        };
        change::SSH_FAILED.finding(
            format!(
                "no host can be reached to put the data on ({})",
                causes(*hosts)
            ),
            fix,
        )
    })
}

fn causes<'a>(hosts: impl IntoIterator<Item = &'a HostSurvey>) -> String {
    text::list(
        hosts
            .into_iter()
            .filter_map(|host| Some(format!("{}: {}", host.member, host.why_absent()?))),
    )
}

/// Warns of each member that keeps the old data.
fn left_out_members(
    Situation {
        cluster_dir,
        state,
        hosts,
        ..
    }: &Situation,
) -> Runbook {
    let warning = |name: &str, place: String, why: &str, fix: String| {
        let message = format!(
            "etcd on {place} MUST STAY OFF: member {name} has the old data, and is left out \
             ({why})"
        );
        Runbook::new()
            .caution(format!("{message}."))
            .findings([change::MEMBER_DOWN
                .finding(message, fix)
                .with_severity(Severity::Warning)])
    };
    let mut runbook = Runbook::new();
    for host in *hosts {
        let (Some(why), Some(member)) = (host.why_absent(), cluster_dir.member(&host.member))
        else {
            continue;
        };
        let fix = format!(
            "run kubeadm-etcd members replace {0} once its host is back, or members replace \
             {0}=HOST",
            shell(&host.member)
        );
        runbook = runbook.then(warning(
            &host.member,
            member.address.peer.host.to_string(),
            why,
            fix,
        ));
    }
    for listed in state
        .stored_list()
        .iter()
        .filter(|listed| cluster_dir.member(&listed.name).is_none())
    {
        let name = listed.label();
        let fix = format!(
            "move its data aside, or take another host, and run kubeadm-etcd members add {}=HOST",
            shell(&name)
        );
        let place = text::list(listed.peer_endpoints().map(|url| url.host));
        runbook = runbook.then(warning(&name, place, "it is not in the directory", fix));
    }
    runbook
}

/// Returns the flag as the journal stores it with the command.
pub fn without_flag(names: &[String]) -> String {
    if names.is_empty() {
        String::new()
    } else {
        format!(" --without {}", shell(names.join(",")))
    }
}
