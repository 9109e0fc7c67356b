//! One endpoint that leads to several members.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread::spawn;

use lab::{EtcdSpec, Site, wait_until};

use super::ask;

/// Passes each connection to the next of the backends. Returns its URL.
fn round_robin(backends: &[String]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let backends = backends.to_vec();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let pump = |from: &TcpStream, to: &TcpStream| {
        let mut from = from.try_clone().unwrap();
        let mut to = to.try_clone().unwrap();
        spawn(move || {
            drop((
                std::io::copy(&mut from, &mut to),
                to.shutdown(Shutdown::Write),
            ))
        });
    };
    spawn(move || {
        for (client, backend) in listener.incoming().flatten().zip(backends.iter().cycle()) {
            let Ok(server) = TcpStream::connect(backend.trim_start_matches("http://")) else {
                return;
            };
            pump(&client, &server);
            pump(&server, &client);
        }
    });
    url
}

/// The further connections are not waited for, so on a loaded machine a run may miss them.
#[test]
fn a_balancer_is_sound_before_one_cluster_and_not_before_two() {
    let mut site = Site::new();
    site.start(EtcdSpec::plain(2));
    site.without_files();
    let members = &site.etcd().clients;
    site.endpoints(&[round_robin(&members[..1])]);
    assert!(ask(&site, "check").succeeds().has("etcd-member-unlisted"));
    site.endpoints(&[round_robin(members)]);
    wait_until("both members are met", || {
        !ask(&site, "check").succeeds().has("etcd-member-unlisted")
    });

    let stranger = EtcdSpec::plain(1).start(&site);
    site.endpoints(&[round_robin(&[
        members[0].clone(),
        stranger.clients[0].clone(),
    ])]);
    wait_until("both clusters are met", || {
        ask(&site, "check")
            .codes("error")
            .contains(&"etcd-cluster-mismatch")
    });
}
