use etcd_client::{Alarm, CallError, DataHash, Read};
use report::Findings;
use rules::one_cluster;

use super::built::{A, B, C, Cluster, IDLE, id};
use super::table;

const SPLIT: &[&str] = &["error etcd-cluster-mismatch"];
const DIFFERS: &[&str] = &["error etcd-data-differs"];

fn check(cluster: &Cluster) -> Findings {
    cluster.advise(|advice| {
        Findings::from_iter([
            one_cluster::check(advice, None).into(),
            one_cluster::coverage(advice),
        ])
    })
}

/// `a` answers at the second endpoint too, from a process that started at this time.
fn twice(cluster: &mut Cluster, start: &str) {
    *cluster.answer(B) = cluster.answer(A).clone();
    for (member, start) in cluster
        .look_again(IDLE)
        .members
        .iter_mut()
        .zip(["1", start])
    {
        member
            .views
            .iter_mut()
            .for_each(|view| view.standing.process_start = Some(start.to_owned()));
    }
}

#[test]
fn separate_clusters() {
    table(
        check,
        &[
            (
                |it| _ = it.move_to_cluster(C, 0x200),
                SPLIT,
                "200 (c at https://192.0.2.3:2379)",
            ),
            (
                |it| _ = it.move_to_cluster(C, 0x200),
                SPLIT,
                "2379 lists the others, so it was created separately",
            ),
            (
                |it| twice(it, "2"),
                SPLIT,
                "two processes that both answer as member a",
            ),
            (
                |it| _ = it.remove(C).look_again(IDLE),
                SPLIT,
                "https://192.0.2.3:2379 lists a=",
            ),
            (
                |it| {
                    it.status(C).leader = id(C);
                    it.look_again(IDLE);
                },
                SPLIT,
                "follows the leader a, and c at",
            ),
        ],
    );
}

#[test]
fn different_data() {
    const C_BEHIND: [[i64; 3]; 3] = [[7; 3], [7; 3], [6; 3]];
    const C_AHEAD: [[i64; 3]; 3] = [[7; 3], [7; 3], [9; 3]];
    table(
        check,
        &[
            (
                |it| _ = it.look_again(C_BEHIND),
                DIFFERS,
                "is at revision 6 after",
            ),
            (|it| _ = it.look_again(C_BEHIND), DIFFERS, "--deep names it"),
            (
                |it| _ = it.look_again(C_AHEAD).hashes(&[1, 1, 1]),
                DIFFERS,
                "member remove c)",
            ),
            (
                |it| it.answer(B).read = Read::Keys(3),
                DIFFERS,
                "at revision 7, b at https://192.0.2.2:2379 has 3",
            ),
            (
                |it| _ = it.hashes(&[2, 1, 1]),
                DIFFERS,
                "a at https://192.0.2.1:2379 holds other data",
            ),
            (
                |it| _ = it.hashes(&[2, 1, 1]),
                DIFFERS,
                "(export ETCDCTL_ENDPOINTS=https://192.0.2.2:2379; etcdctl snapshot",
            ),
            (
                |it| _ = it.hashes(&[1, 1, 2]).raise(0, Alarm::Corrupt),
                DIFFERS,
                "remove c && { etcdctl alarm disarm",
            ),
            (
                |it| _ = it.hashes(&[1, 2, 3]),
                DIFFERS,
                "=> stop the API servers, choose",
            ),
            (
                |it| _ = it.hashes(&[1, 2]).stop(C),
                DIFFERS,
                "=> stop the API servers, choose",
            ),
            (
                |it| {
                    *it = Cluster::of(5);
                    it.hashes(&[1, 1, 1, 2, 2]);
                },
                DIFFERS,
                "=> stop the API servers, choose",
            ),
        ],
    );
}

#[test]
fn what_a_healthy_cluster_may_show() {
    let compacted = |it: &mut Cluster| {
        it.hashes(&[1, 1]).members[C].hash = Some(Ok(DataHash {
            history: (5, 7),
            value: 2,
        }))
    };
    let denied = |it: &mut Cluster| {
        it.members[A].hash = Some(Err(CallError::from_status(
            7,
            "permission denied".to_owned(),
        )));
    };
    table(
        check,
        &[
            (|it| twice(it, "1"), &[], ""),
            (
                |it| _ = it.look_again([[7, 9, 12], [8, 11, 11], [9, 9, 15]]),
                &[],
                "",
            ),
            (
                |it| (it.answer(B).read, it.answer(B).revision) = (Read::Keys(3), Some(8)),
                &[],
                "",
            ),
            (
                |it| it.look_again(IDLE).members[C].views[2].standing.leader = Some((id(C), 3)),
                &[],
                "",
            ),
            (
                |it| {
                    _ = it.look_again(IDLE).members[C].views[2]
                        .standing
                        .members
                        .pop()
                },
                &[],
                "",
            ),
            (
                |it| _ = it.hashes(&[1, 1, 1]),
                &[],
                "3 members hold the same data up to revision 7",
            ),
            (
                compacted,
                &[],
                "skipped the hash of the data of c: its last compaction",
            ),
            (denied, &[], "only to the root role"),
        ],
    );
}

#[test]
fn the_member_that_is_being_replaced_does_not_count() {
    let mut cluster = Cluster::of(3);
    cluster.move_to_cluster(C, 0x200);
    let fails_apart_from = |index: usize| {
        cluster.advise(|it| one_cluster::check(it, Some(&cluster.members[index].name)))
    };
    assert!(fails_apart_from(C).is_none() && fails_apart_from(B).is_some());
}
