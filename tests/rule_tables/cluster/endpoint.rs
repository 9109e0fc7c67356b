use std::rc::Rc;

use etcd_client::{Alarm, Credentials, Fault, Header, OtherPort, Read, Stage};
use pki::{Authority, Name, Validity};
use report::Findings;
use rustls::AlertDescription::{
    BadCertificate, CertificateExpired, CertificateRequired, UnknownCA,
};

use super::built::{A, B, C, CA, Cluster, authority, days, handshake, id, pair, url};
use super::table;

/// Of `c`.
fn check(cluster: &Cluster) -> Findings {
    cluster.call(|rules| {
        let alarms = cluster.members[C]
            .answer()
            .into_iter()
            .flat_map(|answer| rules.alarms(answer));
        rules
            .check(cluster.members[C].client.as_ref().unwrap())
            .into_iter()
            .chain(alarms)
            .collect()
    })
}

fn anonymous(cluster: &mut Cluster) -> &mut Cluster {
    cluster.members[A].credentials = Rc::new(Credentials::default());
    cluster
}

fn serve<'a>(cluster: &'a mut Cluster, ca: &Authority, validity: Validity) -> &'a mut Cluster {
    cluster.probe(C).handshake = handshake(&pair(ca, validity));
    cluster
}

#[test]
fn each_fault_has_its_code() {
    const REJECTED: &[&str] = &["error etcd-client-cert-rejected"];
    let foreign_member = |it: &mut Cluster| {
        it.fail(C, Fault::ClientRefused(UnknownCA))
            .probe(C)
            .handshake
            .asked_for = Some(vec![Name::new(None, "other")]);
    };
    table(
        check,
        &[
            (|_| (), &[], ""),
            (
                |it| _ = it.fail(C, Fault::NoSuchHost("no name".to_owned())),
                &["error etcd-no-such-host"],
                "(no name)",
            ),
            (
                |it| _ = it.stop(C),
                &["error etcd-refused"],
                "start etcd on 192.0.2.3",
            ),
            (
                |it| _ = it.fail(C, Fault::Unreachable("no route".to_owned())),
                &["error etcd-unreachable"],
                "no route",
            ),
            (
                |it| _ = it.fail(C, Fault::TimedOut(Stage::Tcp)),
                &["error etcd-timeout"],
                "drops port 2379",
            ),
            (
                |it| _ = it.stop(C).fail(C, Fault::TimedOut(Stage::Tls)),
                &["error etcd-timeout"],
                "open and silent",
            ),
            (
                |it| _ = it.fail(C, Fault::ServesPlain),
                &["error etcd-scheme-mismatch"],
                "use http://192.0.2.3:2379",
            ),
            (
                |it| _ = it.fail(C, Fault::ServesTls),
                &["error etcd-scheme-mismatch"],
                "with caFile",
            ),
            (
                |it| _ = it.fail(C, Fault::Tls("alert".to_owned())),
                &["error etcd-tls-handshake"],
                "failed: alert",
            ),
            (
                |it| _ = it.fail(C, Fault::NotEtcd("it is ssh".to_owned())),
                &["error etcd-not-etcd"],
                "it is ssh",
            ),
            (
                |it| _ = it.stop(C).fail(C, Fault::Closed),
                &["error etcd-unreachable"],
                "without an answer",
            ),
            (|it| _ = it.fail(C, Fault::Closed), REJECTED, "revoked"),
            (
                |it| _ = it.fail(C, Fault::ClientRefused(CertificateExpired)),
                REJECTED,
                "by etcd's clock",
            ),
            (
                |it| _ = it.fail(C, Fault::ClientRefused(UnknownCA)),
                REJECTED,
                "another CA with the same name",
            ),
            (
                |it| _ = it.fail(C, Fault::ClientRefused(BadCertificate)),
                REJECTED,
                "filters by name",
            ),
            (foreign_member, REJECTED, "its issuer is not among them"),
            (
                |it| _ = anonymous(it).fail(C, Fault::ClientRefused(CertificateRequired)),
                &["error etcd-client-cert-required"],
                "CN=etcd-ca",
            ),
            (
                |it| it.fail(C, Fault::Closed).probe(C).endpoint = url(C, 2380),
                &["error etcd-peer-port"],
                "that member c advertises",
            ),
            (
                |it| it.probe(C).endpoint = url(C, 2380),
                &["warning etcd-peer-port"],
                "use https://192.0.2.3:2379",
            ),
        ],
    );
}

#[test]
fn the_other_port_and_the_other_members_tell_the_cause() {
    fn knock(cluster: &mut Cluster, fault: Fault, other: OtherPort) {
        cluster.stop(C).fail(C, fault).probe(C).handshake.other_port = Some(other);
    }
    fn pages(cluster: &mut Cluster, version: &str) {
        cluster.fail(
            C,
            Fault::PagesOnly {
                version: version.parse().unwrap(),
                server: String::new(),
            },
        );
    }
    const TIMEOUT: &[&str] = &["error etcd-timeout"];
    const NO_QUORUM: &[&str] = &["error etcd-no-quorum"];
    table(
        check,
        &[
            (
                |it| knock(it, Fault::Refused, OtherPort::Open(2380)),
                &["error etcd-refused"],
                "listens for clients elsewhere",
            ),
            (
                |it| knock(it, Fault::Refused, OtherPort::Closed(2380)),
                &["error etcd-refused"],
                "start etcd on",
            ),
            (
                |it| knock(it, Fault::TimedOut(Stage::Tcp), OtherPort::Closed(2380)),
                TIMEOUT,
                "a firewall blocks",
            ),
            (
                |it| {
                    knock(
                        it,
                        Fault::Unreachable("no route".to_owned()),
                        OtherPort::Open(2380),
                    )
                },
                &["error etcd-unreachable"],
                "answers on port 2380 => open TCP port 2379",
            ),
            (
                |it| _ = it.fail(C, Fault::TimedOut(Stage::Tls)),
                TIMEOUT,
                "the member has a quorum",
            ),
            (
                |it| {
                    it.stop(C)
                        .fail(C, Fault::TimedOut(Stage::Tls))
                        .probe(C)
                        .handshake
                        .takes_small_packets = true
                },
                TIMEOUT,
                "MTUs",
            ),
            (
                |it| _ = it.stop(A).remove(B).leave_out(B).cut_off(C),
                NO_QUORUM,
                "two voters needs both",
            ),
            (
                |it| _ = it.cut_off(C),
                NO_QUORUM,
                "has no contact with a at",
            ),
            (
                |it| {
                    it.answer(C).others_behind = vec![Header {
                        cluster_id: 0x100,
                        member_id: id(A),
                        revision: 7,
                    }]
                },
                &[],
                "",
            ),
            (
                |it| it.answer(C).others_behind = vec![Header::default()],
                &["error etcd-cluster-mismatch"],
                "100 and 0",
            ),
            (
                |it| pages(it, "3.5.30"),
                &["error etcd-not-etcd"],
                "pass TCP through",
            ),
            (
                |it| pages(it, "2.3.8"),
                &["error etcd-version-too-old"],
                "lacks the v3 API",
            ),
            (
                |it| it.answer(C).read = Read::Stalled,
                NO_QUORUM,
                "this member lags behind",
            ),
            (
                |it| _ = it.each(|answer| answer.read = Read::Stalled),
                NO_QUORUM,
                "no member is missing",
            ),
            (
                |it| it.stop(A).stop(B).answer(C).read = Read::Stalled,
                NO_QUORUM,
                "quorum is lost",
            ),
        ],
    );
}

#[test]
fn the_served_certificate_as_of_the_given_time() {
    const DISTRUST: Fault = Fault::ServerUntrusted;
    table(
        check,
        &[
            (|it| _ = serve(it, &CA, days(-9, 31)), &[], ""),
            (
                |it| _ = serve(it, &CA, days(-9, 9)),
                &["warning etcd-server-expiring"],
                "9 days",
            ),
            (
                |it| _ = serve(it, &CA, days(-9, -2)).fail(C, DISTRUST),
                &["error etcd-server-expired"],
                "2 days ago",
            ),
            (
                |it| _ = serve(it, &CA, days(3, 90)).fail(C, DISTRUST),
                &["error etcd-server-not-yet-valid"],
                "3 days",
            ),
            (
                |it| _ = serve(it, &authority("other"), days(-9, 90)).fail(C, DISTRUST),
                &["error etcd-server-untrusted"],
                "CN=other",
            ),
            (
                |it| it.fail(C, DISTRUST).probe(C).handshake.covers_host = false,
                &["error etcd-server-name"],
                "SAN IP:192.0.2.3",
            ),
        ],
    );
}

#[test]
fn the_read_and_the_alarms() {
    const DENIED: &[&str] = &["error etcd-auth-denied"];
    const CORRUPT: &[&str] = &["error etcd-corrupt"];
    fn nameless(cluster: &mut Cluster) {
        cluster.answer(C).read = Read::Denied("etcdserver: user name is empty".to_owned());
    }
    table(
        check,
        &[
            (
                |it| it.answer(C).read = Read::WriteDenied,
                DENIED,
                "etcdctl user grant-role caller root",
            ),
            (nameless, DENIED, "turn client-cert-auth on"),
            (
                |it| nameless(anonymous(it)),
                DENIED,
                "a caller with no user name",
            ),
            (
                |it| _ = it.stop(A).stop(B).cut_off(C),
                &["error etcd-no-quorum"],
                "cannot reach 2 of the 3 voters",
            ),
            (
                |it| it.answer(C).read = Read::Stalled,
                &["error etcd-no-quorum"],
                "longer --timeout",
            ),
            (
                |it| _ = it.demote(C),
                &["error etcd-learner"],
                "192.0.2.1:2379; etcdctl member promote c)",
            ),
            (
                |it| it.answer(C).read = Read::Failed("too large".to_owned()),
                &["error etcd-read-failed"],
                "too large",
            ),
            (
                |it| _ = it.raise(id(B), Alarm::NoSpace),
                &["error etcd-nospace"],
                "member b has raised",
            ),
            (
                |it| it.raise(id(B), Alarm::Corrupt).answer(C).read = Read::Failed(String::new()),
                CORRUPT,
                "do not remove a member",
            ),
            (
                |it| _ = it.raise(0, Alarm::Corrupt).hashes(&[1, 1]),
                CORRUPT,
                "do not remove a member",
            ),
            (
                |it| _ = it.raise(0, Alarm::Corrupt).hashes(&[1, 1, 1]),
                CORRUPT,
                "etcdctl alarm disarm",
            ),
            (
                |it| _ = it.raise(0, Alarm::Corrupt).hashes(&[1, 1, 2]),
                CORRUPT,
                "replace the member whose data differs",
            ),
        ],
    );
}
