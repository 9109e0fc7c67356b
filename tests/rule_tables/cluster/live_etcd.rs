use etcd_client::{Alarm, Fault, Header, Read, Rights, Stage};
use kubeadm_config::pod::ApiServerPod;
use observe::external_etcd::{ClientFiles, LiveEtcd};
use report::{Findings, Source};
use rules::live_etcd::LiveRules;

use super::built::{A, B, C, CA, Cluster, NOW, credentials, id};
use super::table;

/// For an API server whose endpoints are the members that were not sought.
fn check_with(cluster: &Cluster, flags: &str) -> Findings {
    check_as(cluster, "v1.34.3", flags)
}

fn check_as(cluster: &Cluster, release: &str, flags: &str) -> Findings {
    let live = LiveEtcd {
        failed_writes: Vec::new(),
        unused_prefix: String::new(),
        state: cluster.state(),
        version_pages: Vec::new(),
    };
    let urls: Vec<_> = live
        .state
        .members
        .iter()
        .filter(|it| it.sought.is_none())
        .map(|it| it.name.as_str())
        .collect();
    let manifest = format!(
        "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: kube-apiserver\n    image: \
         kube-apiserver:{release}\n    command: [kube-apiserver, '--etcd-servers={}', {flags}]\n",
        urls.join(",")
    );
    let pod = ApiServerPod::parse(&Source::new("manifest", manifest)).unwrap();
    let files = ClientFiles {
        credentials: credentials(),
        ..ClientFiles::load([None, None, None], net::Dialer::default())
    };
    let rules = LiveRules {
        pod: &pod,
        external: pod.etcd.as_ref().unwrap(),
        live: &live,
    };
    Findings::from_iter([
        rules.check(&files, Vec::new(), NOW),
        rules.leftover_data().into(),
    ])
}

fn check(cluster: &Cluster) -> Findings {
    check_with(cluster, "")
}

#[test]
fn the_endpoints_against_the_members() {
    const UNLISTED: &[&str] = &["warning etcd-member-unlisted"];
    table(
        check,
        &[
            (
                |_| (),
                &[],
                "https://192.0.2.3:2379 answers: etcd 3.5.30, member c of 3",
            ),
            (
                |it| _ = it.leave_out(C),
                UNLISTED,
                "=> add https://192.0.2.3:2379",
            ),
            (
                |it| _ = it.fail(C, Fault::TimedOut(Stage::Tcp)).seek(C),
                UNLISTED,
                "a client URL that this machine reaches",
            ),
            (|it| _ = it.demote(C).leave_out(C), &[], ""),
            (
                |it| {
                    it.leave_out(B).leave_out(C).answer(A).others_behind = vec![Header {
                        cluster_id: 0x100,
                        member_id: id(B),
                        revision: 7,
                    }]
                },
                &[],
                "",
            ),
            (
                |it| {
                    it.fail(C, Fault::TimedOut(Stage::Tcp)).seek(C).members[A].unheard = vec![id(C)]
                },
                &["error etcd-member-down"],
                "c is down",
            ),
            (
                |it| _ = it.stop(C).seek(C),
                &["error etcd-member-down"],
                "start it",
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
                |it| _ = it.lose_quorum().seek(B).seek(C),
                &["error etcd-no-quorum"],
                "start b at",
            ),
            (
                |it| _ = it.hashes(&[1, 1, 2]).seek(C),
                &["error etcd-data-differs"],
                "c at",
            ),
            (
                |it| it.status(B).db_size = 999_999,
                &["error etcd-nospace"],
                "b at",
            ),
            (
                |it| _ = it.leave_out(B).leave_out(C).raise(id(C), Alarm::NoSpace),
                &["error etcd-nospace", "warning etcd-member-unlisted"],
                "member c",
            ),
        ],
    );
}

#[test]
fn old_api_servers_want_the_first_host_in_every_certificate() {
    let renamed = |it: &mut Cluster| it.probe(C).handshake.served = vec![CA.certificate.clone()];
    table(
        |cluster| check_as(cluster, "v1.14.3", ""),
        &[
            (|_| (), &[], ""),
            (
                renamed,
                &["warning etcd-server-name"],
                "cannot fall back on https://192.0.2.3:2379",
            ),
        ],
    );
    table(check, &[(renamed, &[], "")]);
}

fn set_clock(cluster: &mut Cluster, time: &str) {
    let date = format!("Sun, 17 Mar 2030 {time} GMT").parse().unwrap();
    cluster
        .answer(A)
        .version_page
        .as_mut()
        .unwrap()
        .headers
        .insert("date", date);
}

#[test]
fn what_each_member_shows() {
    let slow_answer = |it: &mut Cluster| {
        set_clock(it, "17:46:10");
        it.answer(A).version_page.as_mut().unwrap().asked -= jiff::SignedDuration::from_secs(30);
    };
    table(
        check,
        &[
            (
                |it| it.status(A).version = "3.4.16".to_owned(),
                &["error etcd-version-too-old"],
                "runs etcd 3.4.16",
            ),
            (
                |it| it.probe(A).handshake.agreed_on_protocol = false,
                &["error etcd-tls-handshake"],
                "ALPN",
            ),
            (
                |it| it.probe(B).handshake.asked_for = None,
                &["warning etcd-no-client-auth"],
                "at https://192.0.2.2:2379,",
            ),
            (
                |it| it.answer(A).version_page = Err(Fault::Closed),
                &["warning etcd-version-page"],
                "httpEndpoints",
            ),
            (
                |it| it.answer(A).version_page = Err(Fault::TimedOut(Stage::Answer)),
                &[],
                "",
            ),
            (|it| set_clock(it, "17:46:41"), &[], ""),
            (|it| set_clock(it, "17:46:38"), &[], ""),
            (
                |it| set_clock(it, "17:46:45"),
                &["note etcd-clock-skew"],
                "5 seconds ahead",
            ),
            (slow_answer, &[], ""),
            (
                |it| set_clock(it, "17:36:40"),
                &["warning etcd-clock-skew"],
                "10 minutes behind",
            ),
            (
                |it| _ = it.each(|answer| answer.read = Read::Keys(9)),
                &["warning etcd-data-present"],
                "set another etcd-prefix",
            ),
        ],
    );
}

#[test]
fn who_may_compact() {
    let limited = |version: &str, has_compaction_key| {
        let mut cluster = Cluster::of(1);
        cluster.answer(A).rights = Some(Rights {
            writes_prefix: true,
            has_compaction_key,
        });
        cluster.status(A).version = version.to_owned();
        cluster
    };
    let warns = |found: Findings| {
        found
            .list
            .iter()
            .any(|finding| finding.code.name == "etcd-auth-limited")
    };
    for version in [
        "3.4.42", "3.5.28", "3.5.32", "3.6.9", "3.6.12", "3.7.0", "4.0.0",
    ] {
        assert!(warns(check(&limited(version, true))), "{version}");
    }
    for version in ["3.3.27", "3.4.41", "3.5.27", "3.6.0", "3.6.8"] {
        assert!(
            !warns(check(&limited(version, true))) && warns(check(&limited(version, false))),
            "{version}"
        );
    }
    for (interval, compacts) in [("0", false), ("0s", false), ("10m", true)] {
        let found = check_with(
            &limited("3.5.30", false),
            &format!("--etcd-compaction-interval={interval}"),
        );
        assert_eq!(warns(found), compacts, "{interval}");
    }
}
