//! A running cluster as metrics. What is not known has no sample.

use etcd_client::{Alarm, Member};
use observe::{ClusterState, MemberState};
use report::{Gauge, Sample};

use super::space::Space;
use super::status;

const ENDPOINT_HEALTHY: Gauge = Gauge {
    name: "endpoint_healthy",
    help: "1 if a linearizable read through this endpoint returned.",
};
const HAS_LEADER: Gauge = Gauge {
    name: "has_leader",
    help: "1 if a member that answered knows a leader.",
};
const VOTERS: Gauge = Gauge {
    name: "voters",
    help: "How many members vote.",
};
const HEALTHY_VOTERS: Gauge = Gauge {
    name: "healthy_voters",
    help: "How many of them are healthy.",
};
const ALARM: Gauge = Gauge {
    name: "alarm",
    help: "1 while etcd has this alarm raised.",
};
const HEALTHY: Gauge = Gauge {
    name: "member_healthy",
    help: "1 if the member is up, and with a quorum.",
};
const IS_LEADER: Gauge = Gauge {
    name: "member_is_leader",
    help: "1 for the leader.",
};
const SIZE: Gauge = Gauge {
    name: "member_db_size_bytes",
    help: "The database's size, which the quota limits.",
};
const USED: Gauge = Gauge {
    name: "member_db_used_bytes",
    help: "The database's size after a defragmentation.",
};
const QUOTA: Gauge = Gauge {
    name: "member_quota_bytes",
    help: "The size at which etcd refuses writes.",
};

pub fn of(state: &ClusterState) -> Vec<Sample> {
    let of_endpoint = |asked: &MemberState| {
        if asked.sought.is_some() {
            return None;
        }
        let url = asked.endpoint()?.to_string();
        Some(ENDPOINT_HEALTHY.sample(&[("endpoint", &url)], asked.is_healthy()))
    };
    let mut samples: Vec<_> = state.members.iter().filter_map(of_endpoint).collect();
    let ours = || state.members.iter().filter(|asked| !asked.is_foreign);
    let Some(cluster) = ours()
        .find_map(MemberState::cluster_id)
        .map(|id| format!("{id:x}"))
    else {
        return samples;
    };
    // The latest term's leader counts, since a member that is cut off may still name the last one.
    let leader = ours()
        .filter_map(MemberState::status)
        .max_by_key(|status| (status.leader != 0, status.raft_term));
    let leader = leader.map(|status| status.leader);
    let of_cluster = [("cluster_id", cluster.as_str())];
    samples.extend(leader.map(|leader| HAS_LEADER.sample(&of_cluster, leader != 0)));
    if !state.list.is_empty() {
        let voters = || state.list.iter().filter(|listed| !listed.is_learner);
        let healthy = voters().filter(|listed| is_healthy(listed, state)).count();
        samples.push(VOTERS.sample(&of_cluster, voters().count() as u64));
        samples.push(HEALTHY_VOTERS.sample(&of_cluster, healthy as u64));
    }
    if state.healthy_member().is_some() {
        let raised = state.alarms();
        samples.extend([Alarm::NoSpace, Alarm::Corrupt].map(|kind| {
            ALARM.sample(
                &[of_cluster[0], ("alarm", kind.name())],
                raised.iter().any(|raised| raised.alarm == kind),
            )
        }));
    }
    for listed in status::members(state) {
        let name = listed.label();
        let id = format!("{:x}", listed.id);
        let labels = [of_cluster[0], ("member", &name), ("member_id", &id)];
        samples.push(HEALTHY.sample(&labels, is_healthy(&listed, state)));
        samples.extend(leader.map(|leader| IS_LEADER.sample(&labels, leader == listed.id)));
        if let Some(space) = answer_of(&listed, state).and_then(Space::of) {
            samples.push(SIZE.sample(&labels, space.size));
            samples.extend(space.used.map(|bytes| USED.sample(&labels, bytes)));
            samples.extend(space.quota.map(|bytes| QUOTA.sample(&labels, bytes)));
        }
    }
    samples
}

fn answer_of<'s>(listed: &Member, state: &'s ClusterState) -> Option<&'s MemberState> {
    state
        .members
        .iter()
        .find(|asked| asked.id() == Some(listed.id))
}

/// A learner serves no linearizable read. One that gave no answer here is checked by those that it
/// talks Raft with.
fn is_healthy(listed: &Member, state: &ClusterState) -> bool {
    match answer_of(listed, state) {
        Some(asked) if asked.is_learner() => {
            asked.status().is_some_and(|status| status.leader != 0)
        }
        Some(asked) => asked.is_healthy(),
        None => state.healthy_member().is_some() && state.is_connected(listed) == Some(true),
    }
}
