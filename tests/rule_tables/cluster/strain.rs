use etcd_client::{Metrics, Timings};
use jiff::SignedDuration;
use report::Findings;
use rules::strain;

use super::built::{A, B, C, Cluster, id};
use super::table;

fn check(cluster: &Cluster) -> Findings {
    cluster.advise(strain::check).into()
}

fn after(cluster: &mut Cluster, index: usize, hours: i64) -> &mut Metrics {
    let metrics = cluster.answer(index).metrics.as_mut().unwrap();
    metrics.uptime = SignedDuration::from_hours(hours);
    metrics
}

/// `slow` of the times take `seconds`, and the others none. The buckets double, as etcd's do.
fn timings(quick: u64, slow: u64, seconds: f64) -> Timings {
    let bounds = (0..14)
        .map(|power| 0.001 * f64::from(1 << power))
        .chain([f64::INFINITY]);
    Timings {
        buckets: bounds
            .map(|bound| (bound, if bound < seconds { quick } else { quick + slow }))
            .collect(),
    }
}

#[test]
fn disks() {
    const SLOW: &[&str] = &["warning etcd-slow-disk"];
    let worse_on_c = |it: &mut Cluster| {
        after(it, A, 1).syncs = timings(1000, 4, 2.0);
        after(it, C, 1).syncs = timings(1000, 40, 2.0);
    };
    table(
        check,
        &[
            (|_| (), &[], ""),
            (
                |it| after(it, B, 5).syncs = timings(0, 1_000_000, 0.02),
                &[],
                "",
            ),
            (
                |it| after(it, B, 5).syncs = timings(1_000_000, 2, 3.0),
                &[],
                "",
            ),
            (
                |it| after(it, B, 5).syncs = timings(1_000_000, 3, 3.0),
                SLOW,
                "3 of 1000003 syncs of its log took over a second",
            ),
            (
                |it| after(it, B, 24 * 90).syncs = timings(90_000_000, 30, 3.0),
                &[],
                "",
            ),
            (
                |it| after(it, B, 5).syncs = timings(10_000, 50, 0.5),
                &[],
                "",
            ),
            (
                |it| after(it, B, 5).syncs = timings(10_000, 200, 0.5),
                SLOW,
                "over 250 ms in the 5 hours",
            ),
            (
                |it| after(it, B, 5).syncs = timings(100, 200, 0.1),
                SLOW,
                "over 60 ms",
            ),
            (
                |it| after(it, B, 0).syncs = timings(10, 10, 3.0),
                &["note etcd-slow-disk"],
                "the disk of b at",
            ),
            (worse_on_c, SLOW, "the disk of c at"),
        ],
    );
}

#[test]
fn links_and_leaders() {
    let stalling = |it: &mut Cluster| {
        after(it, A, 5).late_heartbeats = 40;
        after(it, B, 5).leader_changes = 20;
    };
    fn far(cluster: &mut Cluster) -> &mut Metrics {
        let metrics = after(cluster, B, 5);
        metrics.round_trips.insert(id(C), timings(10, 100, 0.5));
        metrics
    }
    table(
        check,
        &[
            (
                |it| {
                    _ = after(it, B, 5)
                        .round_trips
                        .insert(id(C), timings(100, 10, 0.5))
                },
                &[],
                "",
            ),
            (
                |it| _ = far(it),
                &["note etcd-slow-link"],
                "to member c take over 200 ms",
            ),
            (
                |it| far(it).leader_changes = 20,
                &["warning etcd-slow-link", "warning etcd-leader-changes"],
                "=> fix etcd-slow-link first",
            ),
            (
                stalling,
                &["warning etcd-leader-changes"],
                "sent 40 heartbeats late",
            ),
            (|it| after(it, B, 1).leader_changes = 7, &[], ""),
            (|it| after(it, B, 24 * 90).leader_changes = 40, &[], ""),
            (
                |it| after(it, B, 24 * 53).leader_changes = 284,
                &["warning etcd-leader-changes"],
                "284 leaders in the 53 days",
            ),
            (
                |it| after(it, B, 1).peers = vec![id(A)],
                &["warning etcd-link-down"],
                "no connection with member c",
            ),
            (
                |it| after(it, B, 0).peers = vec![id(A)],
                &["note etcd-link-down"],
                "has no connection with member c",
            ),
            (|it| _ = it.stop(C), &[], ""),
            (|it| _ = it.cut_off(C), &[], ""),
        ],
    );
}

#[test]
fn open_files() {
    fn open(cluster: &mut Cluster, files: u64) -> &mut Metrics {
        let metrics = after(cluster, A, 0);
        metrics.open_files = Some(files);
        metrics.max_open_files = Some(1024);
        metrics
    }
    table(
        check,
        &[
            (|it| _ = open(it, 690), &[], ""),
            (
                |it| _ = open(it, 700),
                &["warning etcd-open-files"],
                "raise LimitNOFILE",
            ),
            // A proxy's own metrics say nothing about the member behind it.
            (|it| open(it, 1000).member_id = None, &[], ""),
        ],
    );
}
