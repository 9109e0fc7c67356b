use etcd_client::{Read, Rights};
use net::Scheme;
use report::Route;
use rules::advice::Advice;

use super::built::{A, B, C, Cluster, listed, url};

/// A change to three healthy members, and a piece of the advice.
type Row = (fn(&mut Cluster), &'static str);

#[track_caller]
fn advises(advise: impl Fn(Advice) -> String, rows: &[Row]) {
    for (change, piece) in rows {
        let mut cluster = Cluster::of(3);
        change(&mut cluster);
        let said = cluster.advise(&advise);
        assert!(said.contains(piece), "no {piece:?} in: {said}");
    }
}

#[test]
fn a_command_carries_the_files_and_the_user() {
    let state = Cluster::of(1).state();
    let files = [Some("/my pki/ca.crt".into()), Some("c.crt".into()), None];
    let command = |scheme| {
        Advice {
            state: &state,
            files: &files,
        }
        .command(&url(A, 2379).with_scheme(scheme), "true")
        .line(&Route::default())
    };
    assert_eq!(
        command(Scheme::Https),
        "(export ETCDCTL_ENDPOINTS=https://192.0.2.1:2379 ETCDCTL_CACERT='/my pki/ca.crt' \
         ETCDCTL_CERT=c.crt; true)"
    );
    assert_eq!(
        command(Scheme::Http),
        "(export ETCDCTL_ENDPOINTS=http://192.0.2.1:2379; true)"
    );
    advises(
        |advice| {
            advice
                .command(&url(A, 2379), "true")
                .line(&Route::default())
        },
        &[
            (
                |it| it.answer(B).read = Read::Denied(String::new()),
                " ETCDCTL_USER=root;",
            ),
            (
                |it| {
                    it.answer(B).rights = Some(Rights {
                        writes_prefix: true,
                        has_compaction_key: true,
                    })
                },
                " ETCDCTL_USER=root;",
            ),
        ],
    );
}

#[test]
fn a_lost_quorum_is_rebuilt_only_if_a_majority_is_gone() {
    let two_of_five = |it: &mut Cluster| {
        *it = Cluster::of(5);
        it.stop(2)
            .stop(3)
            .stop(4)
            .cut_off(A)
            .cut_off(B)
            .status(B)
            .raft_term = 3;
        it.status(A).raft_index = 99;
    };
    advises(
        |advice| advice.lost_quorum().to_string(),
        &[
            (
                |it| _ = it.lose_quorum(),
                "start b at https://192.0.2.2:2380, c at https://192.0.2.3:2380.",
            ),
            (
                |it| _ = it.lose_quorum(),
                "kubeadm-etcd members recover --dir DIR",
            ),
            (
                |it| _ = it.lose_quorum(),
                "kubeadm-etcd snapshot save . --endpoints https://192.0.2.1:2379",
            ),
            (
                two_of_five,
                "restart b at https://192.0.2.2:2379, save its data",
            ),
            (
                |it| _ = it.stop(C).cut_off(A).cut_off(B),
                "enough members run",
            ),
            (
                |it| _ = it.cut_off(C),
                "a at https://192.0.2.1:2379 has a quorum",
            ),
        ],
    );
    assert_eq!(
        Cluster::of(3)
            .lose_quorum()
            .advise(|advice| advice.removal(&listed(C))),
        None
    );
}

#[test]
fn space_is_freed_after_a_snapshot_and_through_a_member_that_serves() {
    advises(
        |advice| advice.free_space().to_string(),
        &[
            (
                |_| (),
                "=https://192.0.2.1:2379; kubeadm-etcd snapshot save . && kubeadm-etcd members \
                 defrag --compact)",
            ),
            (
                |it| _ = it.stop(A),
                "=https://192.0.2.2:2379; kubeadm-etcd snapshot save",
            ),
            (|it| _ = it.lose_quorum(), "once there is a quorum"),
        ],
    );
}
