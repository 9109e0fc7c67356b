use etcd_client::{Fault, Stage};
use report::Findings;
use rules::membership;

use super::built::{A, B, C, Cluster, D, url};
use super::table;

const DOWN: &[&str] = &["error etcd-member-down"];
const REFUSED: &[&str] = &["error etcd-refused"];

fn without_metrics(cluster: &mut Cluster) -> &mut Cluster {
    cluster.each(|answer| answer.metrics = None)
}

#[test]
fn members_that_no_endpoint_leads_to() {
    let check = |cluster: &Cluster| {
        cluster.advise(|it| {
            [membership::unstarted(it), membership::down(it)]
                .concat()
                .into()
        })
    };
    table(
        check,
        &[
            (
                |it| _ = it.add(true),
                &["warning member-unstarted"],
                "etcdctl member remove d)",
            ),
            (
                |it| _ = it.add(false),
                &["error member-unstarted"],
                "etcdctl member remove d)",
            ),
            (
                |it| {
                    _ = it
                        .add(false)
                        .each(|answer| answer.members[D].peer_urls = vec![url(D, 2379).to_string()])
                },
                &["error member-unstarted"],
                "member update d --peer-urls=https://192.0.2.4:2380)",
            ),
            (
                |it| _ = it.add(false).lose_quorum(),
                &["error member-unstarted"],
                "members recover",
            ),
            (
                |it| _ = it.add(true).lose_quorum(),
                &["warning member-unstarted"],
                "once there is a quorum",
            ),
            (
                |it| _ = it.stop(C).seek(C),
                DOWN,
                "member c is down (https://192.0.2.3:2379: connection refused)",
            ),
            (
                |it| _ = it.cut_off(C).seek(C),
                DOWN,
                "have no connection with https://192.0.2.3:2380",
            ),
            (
                |it| _ = it.demote(C).stop(C).seek(C),
                DOWN,
                "member remove c",
            ),
            (|it| _ = it.demote(C).seek(C), &[], ""),
            (|it| _ = it.fail(C, Fault::Refused).seek(C), &[], ""),
            (
                |it| _ = without_metrics(it).stop(C).seek(C),
                DOWN,
                "connection refused",
            ),
            (
                |it| {
                    _ = without_metrics(it)
                        .fail(C, Fault::TimedOut(Stage::Tcp))
                        .seek(C)
                },
                &[],
                "",
            ),
            (|it| _ = it.lose_quorum().seek(B).seek(C), &[], ""),
        ],
    );
}

#[test]
fn what_the_list_tells_of_an_endpoint_that_does_not_serve() {
    let check = |cluster: &Cluster| -> Findings {
        cluster
            .call(|rules| rules.check_member(&rules.advice.state.members[C]))
            .into()
    };
    table(
        check,
        &[
            (
                |it| _ = it.stop(C),
                REFUSED,
                "permanently lost, run kubeadm-etcd members replace c --dir DIR --ssh; or save a \
                 snapshot and remove it",
            ),
            (
                |it| _ = it.fail(C, Fault::Refused),
                REFUSED,
                "the other members do reach c",
            ),
            (
                |it| _ = it.stop(C).remove(C),
                REFUSED,
                "not a member of the cluster, or no longer",
            ),
            (
                |it| _ = it.cut_off(C).remove(C),
                &["error etcd-not-a-member"],
                "member c, which the cluster has removed",
            ),
            (
                |it| _ = it.cut_off(C),
                &["error etcd-no-quorum"],
                "this member is cut off",
            ),
            (
                |it| it.fail(C, Fault::Refused).probe(C).endpoint = url(D, 2379),
                REFUSED,
                "not a member",
            ),
        ],
    );
}

#[test]
fn no_fix_sends_the_user_to_a_dead_voter() {
    let mut cluster = Cluster::of(4);
    cluster.stop(D).remove(D).stop(A);
    let found = cluster.call(|rules| rules.check_member(&cluster.state().members[D]));
    assert!(
        found[0]
            .fix
            .to_string()
            .ends_with(&format!("are at {}, {}", url(B, 2379), url(C, 2379))),
        "{}",
        found[0].fix
    );
    let found = cluster.call(|rules| rules.check_member(&rules.advice.state.members[A]));
    assert!(
        found[0]
            .fix
            .to_string()
            .contains(&format!("ETCDCTL_ENDPOINTS={};", url(B, 2379))),
        "{}",
        found[0].fix
    );
}
