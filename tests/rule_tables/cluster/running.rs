//! Running members against their files.

use std::path::PathBuf;

use etcd_client::{Fault, OtherPort, PeerView, Stage};
use host::files::FileMode;
use host::{Context, Depth, Memory};
use member_config::{DEFAULT_PEER_URL, ReadOptions, read_all};
use observe::members::{Members, Names};
use observe::{ClusterState, PeerCall};
use pki::Name;
use report::{Findings, Policy};
use rules::members;
use rustls::AlertDescription::BadCertificate;

use super::built::{A, B, C, CA, Cluster, NOW, PAIR, days, handshake, host, listed, pair, url};
use super::{assert_says, table};

fn settings(index: usize) -> String {
    let client = url(index, 2379);
    let peer = url(index, 2380);
    let cluster = [A, B, C]
        .map(|index| format!("{}={}", listed(index).name, url(index, 2380)))
        .join(",");
    let mut text = format!(
        "ETCD_NAME={}\nETCD_DATA_DIR=/srv/etcd\nETCD_INITIAL_CLUSTER={cluster}\n",
        listed(index).name
    );
    text += &format!("ETCD_LISTEN_CLIENT_URLS={client}\nETCD_ADVERTISE_CLIENT_URLS={client}\n");
    text += &format!("ETCD_LISTEN_PEER_URLS={peer}\nETCD_INITIAL_ADVERTISE_PEER_URLS={peer}\n");
    for side in ["ETCD", "ETCD_PEER"] {
        text += &format!(
            "{side}_CERT_FILE=/pki/own.crt\n{side}_KEY_FILE=/pki/own.key\n{side}_TRUSTED_CA_FILE=/\
             pki/ca.crt\n"
        );
    }
    text
}

/// On the host of `a`, with the files of the first `count` members.
fn check(cluster: &Cluster, count: usize) -> Findings {
    check_with(cluster, count, |_| "")
}

fn check_with(cluster: &Cluster, count: usize, lines: impl Fn(usize) -> &'static str) -> Findings {
    let machine = Memory {
        addresses: vec![host(A).parse().unwrap()],
        ..Memory::default()
    };
    for (name, content) in [
        ("ca.crt", CA.certificate.pem()),
        ("own.crt", PAIR.leaf.pem()),
        ("own.key", PAIR.key.pem()),
    ] {
        machine.put(format!("/pki/{name}"), content, FileMode::Private);
    }
    let paths: Vec<_> = (0..count)
        .map(|index| PathBuf::from(format!("/files/{index}.env")))
        .collect();
    paths.iter().enumerate().for_each(|(index, path)| {
        machine.put(path, settings(index) + lines(index), FileMode::Private)
    });
    let context = Context::in_memory(machine, NOW);
    let configs = read_all(&paths, ReadOptions::default(), &context).members;
    let mut facts = Members::read(&configs, Names::default(), &context);
    let mut states = cluster.members.clone();
    states
        .iter_mut()
        .enumerate()
        .for_each(|(index, state)| state.name = listed(index).name);
    facts.groups[0].state = Some(ClusterState::new(states));
    members::check(&facts, Depth::Live, &Policy::default(), NOW)
}

fn call_peer(
    cluster: &mut Cluster,
    index: usize,
    outcome: Result<PeerView, Fault>,
) -> &mut Cluster {
    cluster.members[index].peer = Some(PeerCall {
        url: url(index, 2380),
        handshake: handshake(&PAIR),
        outcome,
    });
    cluster
}

fn view() -> PeerView {
    PeerView {
        cluster_id: Some(0x100),
        members: [A, B, C].map(listed).into(),
        clock_lead: None,
    }
}

/// `a` has started, and waits for a quorum. Both its peers give this.
fn waiting_for(
    cluster: &mut Cluster,
    outcome: Result<PeerView, Fault>,
    other_port: Option<OtherPort>,
) -> &mut Cluster {
    call_peer(cluster.fail(A, Fault::TimedOut(Stage::Tls)), A, Ok(view()));
    for index in [B, C] {
        let call =
            &mut call_peer(cluster.leave_out(index), index, outcome.clone()).members[index].peer;
        call.as_mut().unwrap().handshake.other_port = other_port;
    }
    cluster
}

#[test]
fn why_a_member_has_no_quorum() {
    const DROPPED: Fault = Fault::TimedOut(Stage::Tcp);
    const TIMEOUTS: &[&str] = &[
        "warning etcd-timeout",
        "warning etcd-timeout",
        "error etcd-no-quorum",
    ];
    const REFUSALS: &[&str] = &[
        "warning etcd-refused",
        "warning etcd-refused",
        "error etcd-no-quorum",
    ];
    const NO_QUORUM: &[&str] = &["error etcd-no-quorum"];
    const OPEN: Option<OtherPort> = Some(OtherPort::Open(2379));
    fn unresolved(cluster: &mut Cluster) -> &mut Cluster {
        waiting_for(cluster, Err(Fault::NoSuchHost(String::new())), None)
    }
    fn silence(cluster: &mut Cluster) {
        call_peer(cluster, A, Err(Fault::TimedOut(Stage::Tls)));
    }
    let reaching = |it: &mut Cluster| _ = waiting_for(it, Ok(view()), None);
    table(
        |cluster| check(cluster, 1),
        &[
            (
                |it| _ = waiting_for(it, Err(DROPPED), OPEN),
                TIMEOUTS,
                "client port answers => open TCP port 2380",
            ),
            (
                |it| _ = waiting_for(it, Err(DROPPED), None),
                TIMEOUTS,
                "or the host is down",
            ),
            (
                |it| _ = waiting_for(it, Err(Fault::TimedOut(Stage::Tls)), None),
                TIMEOUTS,
                "frozen or still starting there",
            ),
            (
                |it| _ = waiting_for(it, Err(Fault::Refused), None),
                REFUSALS,
                ":2380 => start the other members",
            ),
            (
                |it| _ = waiting_for(it, Err(Fault::Refused), OPEN),
                REFUSALS,
                "listen-peer-urls there",
            ),
            (
                |it| silence(unresolved(it)),
                &["error etcd-timeout"],
                "this host cannot resolve",
            ),
            (
                |it| silence(waiting_for(it, Err(Fault::Refused), None)),
                &["error etcd-timeout"],
                "still starting",
            ),
            (
                |it| {
                    _ = call_peer(
                        waiting_for(it, Err(Fault::Refused), None),
                        A,
                        Err(Fault::NoSuchHost(String::new())),
                    )
                },
                &["error etcd-timeout"],
                "cannot resolve 192.0.2.1, which delays",
            ),
            (reaching, NO_QUORUM, "enough of its peers answer"),
        ],
    );
    let proxied = ["warning etcd-proxied", "error etcd-no-quorum"].as_slice();
    for (lines, codes, piece) in [
        (
            "ETCD_HEARTBEAT_INTERVAL=5000\nETCD_ELECTION_TIMEOUT=50000",
            NO_QUORUM,
            "up to 100 seconds",
        ),
        (
            "HTTPS_PROXY=http://proxy.test",
            proxied,
            "members; HTTPS_PROXY is set",
        ),
        (
            "https_proxy=proxy.test\nno_proxy=192.0.2.2",
            proxied,
            "peers 192.0.2.3 through the proxy => add them to no_proxy",
        ),
        (
            "HTTPS_PROXY=http://proxy.test\nNO_PROXY=192.0.2.0/24",
            NO_QUORUM,
            "enough of its peers answer",
        ),
        (
            "HTTP_PROXY=http://proxy.test",
            NO_QUORUM,
            "enough of its peers answer",
        ),
    ] {
        let mut cluster = Cluster::of(3);
        reaching(&mut cluster);
        assert_says(&check_with(&cluster, 1, |_| lines), codes, piece, lines);
    }
}

#[test]
fn members_with_no_version_of_tls_in_common() {
    let lines = |index: usize| {
        [
            "ETCD_TLS_MIN_VERSION=TLS1.3",
            "",
            "ETCD_TLS_MAX_VERSION=TLS1.2",
        ][index]
    };
    assert_says(&check_with(&Cluster::of(3), 2, lines), &[], "", "a and b");
    assert_says(
        &check_with(&Cluster::of(3), 3, lines),
        &["error member-peer-rejected"],
        "and c only TLS 1.2",
        "all",
    );
}

#[test]
fn a_peers_clock_is_read_from_its_peer_port() {
    let ahead = |it: &mut Cluster| {
        let view = PeerView {
            clock_lead: Some(jiff::SignedDuration::from_secs(12)),
            ..view()
        };
        call_peer(it.leave_out(B).leave_out(C), C, Ok(view));
    };
    table(
        |cluster| check(cluster, 1),
        &[(
            ahead,
            &["warning etcd-clock-skew"],
            "192.0.2.3:2380 is 12 seconds ahead",
        )],
    );
}

/// Only `a` has a file, so the others are known by their peer ports.
fn calling_c(cluster: &mut Cluster, fault: Fault) -> &mut Cluster {
    call_peer(cluster.leave_out(B).leave_out(C), C, Err(fault))
}

#[test]
fn the_members_together() {
    let alone = |it: &mut Cluster| {
        it.answer(C).members = vec![etcd_client::Member {
            peer_urls: vec![DEFAULT_PEER_URL.to_owned()],
            ..listed(C)
        }];
    };
    let waiting = |it: &mut Cluster| {
        call_peer(it.fail(C, Fault::TimedOut(Stage::Answer)), C, Ok(view()));
    };
    table(
        |cluster| check(cluster, 3),
        &[
            (
                |_| (),
                &[],
                "c runs at https://192.0.2.3:2379, one of 3 members",
            ),
            (
                |it| _ = it.stop(C),
                &["error etcd-refused"],
                "c does not run with these settings",
            ),
            (
                |it| _ = it.stop(C).remove(C),
                &["error etcd-not-a-member"],
                "the other members do not list it",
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
                |it| _ = it.move_to_cluster(C, 0x200),
                &["error etcd-cluster-mismatch"],
                "200 (c)",
            ),
            (
                |it| _ = it.hashes(&[1, 2, 1]),
                &["error etcd-data-differs"],
                "ETCDCTL_KEY=/pki/own.key;",
            ),
            (
                |it| _ = it.add(true),
                &["warning member-unstarted"],
                "member d",
            ),
            (
                |it| it.status(B).db_size = 900_000,
                &["warning member-quota"],
                "the database of b",
            ),
            (alone, &["error member-running-alone"], "on etcd's defaults"),
            (
                waiting,
                &["error etcd-no-quorum"],
                "kubeadm-etcd members recover",
            ),
        ],
    );
}

#[test]
fn calls_from_this_host_to_a_peer() {
    table(
        |cluster| check(cluster, 1),
        &[
            (
                |it| _ = calling_c(it, Fault::ClientRefused(BadCertificate)),
                &["error member-peer-rejected"],
                "c at https://192.0.2.3:2380",
            ),
            (
                |it| _ = calling_c(it, Fault::Closed),
                &["error member-source-address"],
                "closes the connection",
            ),
            (
                |it| _ = calling_c(it, Fault::ServesPlain),
                &["error member-stored-peer-url"],
                "speaks plain HTTP",
            ),
            (
                |it| _ = calling_c(it, Fault::TimedOut(Stage::Tcp)),
                &["warning etcd-timeout"],
                "a cannot reach its peer c",
            ),
        ],
    );
}

#[test]
fn a_member_that_differs_from_its_files() {
    const STALE: &[&str] = &["warning member-stale"];
    fn store(cluster: &mut Cluster, peer_url: &str) {
        cluster.each(|answer| answer.members[A].peer_urls = vec![peer_url.to_owned()]);
    }
    table(
        |cluster| check(cluster, 1),
        &[
            (
                |it| it.probe(A).handshake = handshake(&pair(&CA, days(-50, 100))),
                STALE,
                "serves an older certificate",
            ),
            (
                |it| it.probe(A).handshake.asked_for = None,
                STALE,
                "asks for no certificate",
            ),
            (
                |it| it.probe(A).handshake.asked_for = Some(vec![Name::new(None, "old")]),
                STALE,
                "reads it only at start",
            ),
            (
                |it| _ = it.fail(A, Fault::ClientRefused(BadCertificate)),
                STALE,
                "another CA of the same name",
            ),
            (
                |it| it.answer(A).members[A].name = "old".to_owned(),
                STALE,
                "restart a while all other members are healthy",
            ),
            (
                |it| it.answer(A).members[A].client_urls = listed(B).client_urls,
                STALE,
                "ETCD_ADVERTISE_CLIENT_URLS",
            ),
            (
                |it| _ = it.fail(A, Fault::ServesPlain),
                &["error member-stale"],
                "speaks plain HTTP",
            ),
            (
                |it| it.status(A).version = "3.6.5".to_owned(),
                &["note member-release"],
                "--etcd-version 3.6",
            ),
            (
                |it| store(it, "https://192.0.2.9:2380"),
                &["warning member-stored-peer-url"],
                "etcdctl member update a",
            ),
            (
                |it| store(it, "http://192.0.2.1:2380"),
                &["error member-stored-peer-url"],
                "etcdctl member update a",
            ),
            (
                |it| store(it.lose_quorum(), "http://192.0.2.1:2380"),
                &["error member-stored-peer-url"],
                "needs a quorum",
            ),
        ],
    );
}
