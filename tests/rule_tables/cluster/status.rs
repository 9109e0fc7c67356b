use etcd_client::{Alarm, MemberAlarm, Read};
use rules::status::MemberRole::{
    self, Follower, Leader, Leaderless, Learner, Unreachable, Unstarted, Voter,
};
use rules::status::{self, Row};

use super::built::{A, B, C, Cluster, NOW, id};
use super::table;

type Change = fn(&mut Cluster);

fn changed(change: Change) -> Cluster {
    let mut cluster = Cluster::of(3);
    change(&mut cluster);
    cluster
}

fn rows(cluster: &Cluster) -> Vec<Row> {
    let state = cluster.state();
    status::rows(&state, &status::members(&state), NOW)
}

/// As etcd's auth does for a user without the root role.
fn withhold(cluster: &mut Cluster, index: usize) {
    cluster.answer(index).status = None;
    cluster.answer(index).read = Read::Denied("permission denied".to_owned());
}

#[test]
fn roles_and_the_failures_that_are_survived() {
    type Case = (Change, &'static [MemberRole], Option<Option<usize>>);
    let cases: [Case; 8] = [
        (|_| (), &[Leader, Follower, Follower], Some(Some(1))),
        (
            |it| _ = it.stop(C),
            &[Leader, Follower, Unreachable],
            Some(Some(0)),
        ),
        (
            |it| _ = it.lose_quorum(),
            &[Leaderless, Unreachable, Unreachable],
            Some(None),
        ),
        (
            |it| _ = it.demote(C),
            &[Leader, Follower, Learner],
            Some(Some(0)),
        ),
        (
            |it| _ = it.add(false),
            &[Leader, Follower, Follower, Unstarted],
            Some(Some(0)),
        ),
        (
            |it| _ = it.add(true),
            &[Leader, Follower, Follower, Unstarted],
            Some(Some(1)),
        ),
        (
            |it| withhold(it, B),
            &[Leader, Voter, Follower],
            Some(Some(1)),
        ),
        (
            |it| _ = it.hashes(&[1, 1, 2]),
            &[Leader, Follower, Follower],
            None,
        ),
    ];
    for (change, roles, tolerated) in cases {
        let cluster = changed(change);
        assert_eq!(
            rows(&cluster)
                .iter()
                .map(|row| row.role)
                .collect::<Vec<_>>(),
            roles
        );
        let quorum = status::quorum(&cluster.state(), &status::members(&cluster.state()));
        assert_eq!(
            quorum.map(|quorum| quorum.failures_tolerated),
            tolerated,
            "{roles:?}"
        );
    }
    let first = &rows(&Cluster::of(1))[A];
    assert_eq!(
        (first.certificate_days_left, first.percent_of_quota()),
        (Some(300), Some(10))
    );
}

#[test]
fn the_alarms_column_has_what_any_member_told() {
    const FULL: &[Alarm] = &[Alarm::NoSpace];
    let cases: [(Change, [&[Alarm]; 3]); 4] = [
        (|it| _ = it.raise(id(B), Alarm::NoSpace), [&[], FULL, &[]]),
        (
            |it| withhold(it.raise(id(A), Alarm::NoSpace), A),
            [FULL, &[], &[]],
        ),
        (
            |it| {
                it.answer(C).alarms.push(MemberAlarm {
                    member_id: id(B),
                    alarm: Alarm::NoSpace,
                })
            },
            [&[], FULL, &[]],
        ),
        (|it| _ = it.raise(0, Alarm::Corrupt), [&[Alarm::Corrupt]; 3]),
    ];
    for (change, alarms) in cases {
        assert_eq!(
            rows(&changed(change))
                .into_iter()
                .map(|row| row.alarms)
                .collect::<Vec<_>>(),
            alarms
        );
    }
}

#[test]
fn findings() {
    let check = |cluster: &Cluster| {
        cluster.call(|rules| status::check(rules.advice.state, &rows(cluster), rules))
    };
    table(
        check,
        &[
            (|_| (), &[], ""),
            (|it| _ = it.demote(C), &[], ""),
            (
                |it| _ = it.demote(C).leave_out(A).leave_out(B),
                &[],
                "skipped the other members",
            ),
            (
                |it| _ = it.stop(C).seek(C),
                &["error etcd-refused"],
                "member remove c",
            ),
            (
                |it| _ = it.lose_quorum(),
                &[
                    "error etcd-refused",
                    "error etcd-refused",
                    "error etcd-no-quorum",
                ],
                "If that fails, run kubeadm-etcd members recover --dir DIR --ssh",
            ),
            (
                |it| _ = it.leave_out(C).seek(C),
                &["warning member-advertise-mismatch"],
                "member c runs, and was not asked",
            ),
            (
                |it| _ = it.stop(C).leave_out(C).seek(C),
                &["error etcd-member-down"],
                "member c is down",
            ),
            (
                |it| withhold(it, B),
                &["error etcd-auth-denied"],
                "withholds its status",
            ),
            (
                |it| it.answer(B).read = Read::Denied(String::new()),
                &[],
                "",
            ),
            (
                |it| _ = it.move_to_cluster(B, 0x200),
                &["error etcd-cluster-mismatch"],
                "2 different",
            ),
        ],
    );
}
