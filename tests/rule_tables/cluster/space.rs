use etcd_client::Alarm;
use rules::space;

use super::built::{A, B, Cluster, QUOTA, id};
use super::table;

fn fill(cluster: &mut Cluster, size: i64, used: i64) -> &mut Cluster {
    cluster.status(B).db_size = size;
    cluster.status(B).db_size_in_use = used;
    cluster
}

fn state_quota(cluster: &mut Cluster, version: &str) {
    cluster.status(A).version = version.to_owned();
    cluster.status(A).db_size_quota = 100_000;
}

#[test]
fn the_fullest_member_against_its_quota() {
    const FULL: &[&str] = &["error etcd-nospace"];
    let uncompacted = |it: &mut Cluster| {
        fill(it, 990_000, 990_000)
            .answer(B)
            .metrics
            .as_mut()
            .unwrap()
            .uncompacted_revisions = Some(5000);
    };
    let hidden = |it: &mut Cluster| {
        it.answer(B).status = None;
        it.answer(B).metrics.as_mut().unwrap().size_bytes = Some(QUOTA);
    };
    table(
        |cluster| cluster.advise(space::check),
        &[
            (|it| _ = fill(it, 799_999, 700_000), &[], ""),
            (
                |it| _ = fill(it, 800_000, 700_000),
                &["warning member-quota"],
                "b at https://192.0.2.2:2379 takes 80%",
            ),
            (
                |it| _ = fill(it, 990_000, 500_000),
                &["warning member-quota"],
                "99%",
            ),
            (|it| _ = fill(it, 990_000, 990_000), FULL, "99%"),
            (
                |it| _ = fill(it, 996_000, 10_000),
                FULL,
                "the next writes raise the NOSPACE alarm",
            ),
            (
                |it| _ = fill(it, 2_000_000, 10_000).raise(id(B), Alarm::NoSpace),
                &[],
                "",
            ),
            (
                |it| _ = fill(it, 2_000_000, 10_000).move_to_cluster(B, 0x200),
                &[],
                "",
            ),
            (
                uncompacted,
                FULL,
                "never compacted, and keeps all its 5000 revisions",
            ),
            (hidden, FULL, "100%"),
            (
                |it| it.answer(A).metrics = None,
                &[],
                "skipped the size against the quota",
            ),
            (
                |it| state_quota(it, "3.6.6"),
                &["warning member-disagreement", "error etcd-nospace"],
                "a at",
            ),
            (|it| state_quota(it, "3.6.5"), &[], ""),
        ],
    );
}
