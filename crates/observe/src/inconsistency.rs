//! The one meaning of "one cluster". Each kind of discord is a proof: no healthy cluster shows it
//! at any moment.

use std::collections::{BTreeMap, HashSet};

use etcd_client::Read;

use super::comparison::{ROUNDS, membership};
use super::{ClusterState, MemberState};
use crate::cluster_state::Standing;

/// Of two members, the second is the odd one, as far as that can be told.
type Pair<'a, T> = [(&'a MemberState, T); 2];

pub enum Inconsistency<'a> {
    /// The members are grouped by cluster ID, the largest group first.
    Ids(Vec<(u64, Vec<&'a MemberState>)>),
    /// Two processes, each with a quorum, answer under one member ID.
    Twins(Pair<'a, u64>),
    Lists(Pair<'a, &'a Standing>),
    Leaders(Pair<'a, u64>),
    /// The members are grouped by hash, the largest group first.
    Hashes {
        revision: i64,
        groups: Vec<(u32, Vec<&'a MemberState>)>,
    },
    /// The second was read after the first, and had a lower revision.
    Revisions(Pair<'a, i64>),
    KeyCounts {
        revision: i64,
        counts: Pair<'a, i64>,
    },
}

impl ClusterState {
    /// Returns why the members that answered are not one cluster with the same data. `apart_from`
    /// names one that does not count.
    pub fn inconsistency(&self, apart_from: Option<&str>) -> Option<Inconsistency<'_>> {
        self.inconsistency_among(&|member| Some(member.name.as_str()) != apart_from)
    }

    /// Returns the one member whose data differs from that on which the others, a majority, agree
    /// by their hashes.
    pub fn outvoted(&self) -> Option<&MemberState> {
        self.inconsistency(None)
            .filter(Inconsistency::is_about_data)?;
        let is_odd = |odd: &&MemberState| {
            let others: Vec<_> = self
                .healthy()
                .filter(|other| other.id() != odd.id())
                .collect();
            let by_hash = grouped(
                others
                    .iter()
                    .filter_map(|other| Some((other.data_hash()?, *other))),
            );
            matches!(by_hash.as_slice(), [(_, alike)] if distinct(alike) > self.voters() / 2)
                && self
                    .inconsistency_among(&|other| other.id() != odd.id())
                    .is_none()
        };
        let odd: Vec<_> = self.healthy().filter(is_odd).collect();
        if distinct(&odd) == 1 {
            odd.first().copied()
        } else {
            None
        }
    }

    fn inconsistency_among(
        &self,
        counts: &dyn Fn(&&MemberState) -> bool,
    ) -> Option<Inconsistency<'_>> {
        let ids = grouped(
            self.members
                .iter()
                .filter(counts)
                .filter_map(|member| Some((member.cluster_id()?, member))),
        );
        if ids.len() > 1 {
            return Some(Inconsistency::Ids(ids));
        }
        let healthy: Vec<_> = self.healthy().filter(counts).collect();
        split(&healthy)
            .or_else(|| hashes(&healthy))
            .or_else(|| revisions(&healthy))
            .or_else(|| key_counts(&healthy))
    }
}

impl<'a> Inconsistency<'a> {
    /// Otherwise the members are separate clusters.
    pub fn is_about_data(&self) -> bool {
        matches!(
            self,
            Self::Hashes { .. } | Self::Revisions(_) | Self::KeyCounts { .. }
        )
    }

    pub fn odd_member(&self) -> Option<&'a MemberState> {
        match self {
            Self::Ids(groups) => groups.last()?.1.first().copied(),
            Self::Hashes { groups, .. } => groups.last()?.1.first().copied(),
            Self::Twins([_, (odd, _)])
            | Self::Lists([_, (odd, _)])
            | Self::Leaders([_, (odd, _)])
            | Self::Revisions([_, (odd, _)])
            | Self::KeyCounts {
                counts: [_, (odd, _)],
                ..
            } => Some(odd),
        }
    }
}

/// Groups members by a key, the largest group first. A member that answers at several endpoints
/// counts once.
fn grouped<'a, Key: Ord>(
    members: impl Iterator<Item = (Key, &'a MemberState)>,
) -> Vec<(Key, Vec<&'a MemberState>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (key, member) in members {
        groups.entry(key).or_default().push(member);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(_, group)| std::cmp::Reverse(distinct(group)));
    groups
}

/// Returns how many members these endpoints lead to.
pub fn distinct(members: &[&MemberState]) -> usize {
    members
        .iter()
        .map(|member| member.id().ok_or(&member.name))
        .collect::<HashSet<_>>()
        .len()
}

/// Goes only by members whose standing held through all rounds, so that no election or change of
/// members is taken for it.
fn split<'a>(healthy: &[&'a MemberState]) -> Option<Inconsistency<'a>> {
    let steady = |member: &&'a MemberState| {
        let standing = &member.views.get(ROUNDS - 1)?.standing;
        member
            .views
            .iter()
            .all(|view| view.standing == *standing)
            .then_some((*member, standing))
    };
    let steady: Vec<_> = healthy.iter().filter_map(steady).collect();
    let pair = |differ: &dyn Fn(&Standing, &Standing) -> bool| {
        steady
            .iter()
            .find_map(|one| Some([*one, *steady.iter().find(|other| differ(one.1, other.1))?]))
    };
    let twins = pair(&|one, other| {
        let starts = one.process_start.as_ref().zip(other.process_start.as_ref());
        one.member_id == other.member_id
            && (one.members != other.members || starts.is_some_and(|(a, b)| a != b))
    });
    if let Some(twins) = twins {
        return Some(Inconsistency::Twins(
            twins.map(|(member, standing)| (member, standing.member_id)),
        ));
    }
    if let Some(lists) = pair(&|one, other| membership(&one.members) != membership(&other.members))
    {
        return Some(Inconsistency::Lists(lists));
    }
    let [(one, first), (other, second)] = pair(&|one, other| {
        one.leader
            .zip(other.leader)
            .is_some_and(|(a, b)| a.0 != b.0)
    })?;
    Some(Inconsistency::Leaders([
        (one, first.leader?.0),
        (other, second.leader?.0),
    ]))
}

fn hashes<'a>(healthy: &[&'a MemberState]) -> Option<Inconsistency<'a>> {
    let by_history = grouped(
        healthy
            .iter()
            .filter_map(|member| Some((member.data_hash()?.history, *member))),
    );
    by_history.into_iter().find_map(|((_, revision), members)| {
        let groups = grouped(
            members
                .into_iter()
                .filter_map(|member| Some((member.data_hash()?.value, member))),
        );
        (groups.len() > 1).then_some(Inconsistency::Hashes { revision, groups })
    })
}

/// A linearizable read sees at least the revision of every read that ended before it began.
fn revisions<'a>(healthy: &[&'a MemberState]) -> Option<Inconsistency<'a>> {
    let of_round = |round: usize| {
        healthy
            .iter()
            .filter_map(move |member| Some((*member, member.views.get(round)?.revision?)))
    };
    (1..ROUNDS).find_map(|round| {
        let ahead = of_round(round - 1).max_by_key(|it| it.1)?;
        let behind = of_round(round).min_by_key(|it| it.1)?;
        (behind.1 < ahead.1).then_some(Inconsistency::Revisions([ahead, behind]))
    })
}

fn key_counts<'a>(healthy: &[&'a MemberState]) -> Option<Inconsistency<'a>> {
    let keys = |member: &MemberState| {
        if let Read::Keys(keys) = member.answer()?.read {
            Some(keys)
        } else {
            None
        }
    };
    let by_revision = grouped(
        healthy
            .iter()
            .filter_map(|member| Some((member.answer()?.revision?, *member))),
    );
    by_revision.into_iter().find_map(|(revision, members)| {
        let groups = grouped(
            members
                .into_iter()
                .filter_map(|member| Some((keys(member)?, member))),
        );
        let [(usual, most), .., (odd, fewest)] = groups.as_slice() else {
            return None;
        };
        Some(Inconsistency::KeyCounts {
            revision,
            counts: [(*most.first()?, *usual), (*fewest.first()?, *odd)],
        })
    })
}
