//! What a member advertises, against what it serves.

use super::{ENV, Member, SOUND};

const WRONG: [&str; 1] = ["error member-advertise-mismatch"];
const DOUBTFUL: [&str; 1] = ["warning member-advertise-mismatch"];
const ETCDCTL: [&str; 1] = ["error member-etcdctl-endpoints"];

table! { Member::new() => Member::check_settings;
    the_peer_port_for_clients: WRONG, "not the client port", |it| {
        it.set("ADVERTISE_CLIENT_URLS=https://198.51.100.1:2380")
    };
    another_port: WRONG, "listens on another port", |it| it.set("ADVERTISE_CLIENT_URLS=https://198.51.100.1:4001");
    another_scheme: WRONG, "serves https there", |it| it.set("ADVERTISE_CLIENT_URLS=http://198.51.100.1:2379");
    peers_on_loopback: WRONG, "listens only on", |it| it.set("LISTEN_PEER_URLS=https://127.0.0.1:2380");
    any_address: DOUBTFUL, "not an address that another machine can call", |it| {
        it.set("LISTEN_CLIENT_URLS=https://0.0.0.0:2379 ADVERTISE_CLIENT_URLS=https://0.0.0.0:2379")
    };
    loopback_beside_a_url_that_is_served: DOUBTFUL, "listens only on", |it| {
        it.set("ADVERTISE_CLIENT_URLS=https://127.0.0.1:2379,https://198.51.100.1:2379")
    };
    loopback_alone: WRONG, "listens only on", |it| it.set("ADVERTISE_CLIENT_URLS=https://127.0.0.1:2379");
    behind_nat: DOUBTFUL, "listens only on", |it| it.set("ADVERTISE_CLIENT_URLS=https://203.0.113.1:2379");
    behind_a_load_balancer: DOUBTFUL, "another port", |it| {
        it.set("ADVERTISE_CLIENT_URLS=https://etcd.example.test:443")
    };
    a_name_on_all_addresses: [], SOUND, |it| {
        it.set("LISTEN_CLIENT_URLS=https://0.0.0.0:2379 ADVERTISE_CLIENT_URLS=https://a.example.test:2379")
    };
    ipv6_and_a_socket: [], SOUND, |it| it.set("LISTEN_CLIENT_URLS=https://[::]:2379,unixs:///run/etcd.sock");

    etcdctl_on_a_peer_port: ETCDCTL, "names peer ports", |it| it.append(ENV, "ETCDCTL_ENDPOINTS=198.51.100.2:2380");
    etcdctl_in_plain: ETCDCTL, "does not serve http", |it| it.append(ENV, "ETCDCTL_ENDPOINTS=http://198.51.100.1:2379");
    etcdctl_without_a_scheme: [], SOUND, |it| it.append(ENV, "ETCDCTL_ENDPOINTS=198.51.100.1:2379");
}

table! { Member::new() => Member::check_settings;
    no_peer_url_for_one_that_joins: ["warning member-initial-cluster", "warning member-advertise-mismatch"], "is not set", |it| {
        it.edit(super::ENV, "ETCD_INITIAL_ADVERTISE_PEER_URLS=https://198.51.100.1:2380", "ETCD_INITIAL_CLUSTER_STATE=existing")
    };
}
