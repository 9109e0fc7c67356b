//! `members endpoints` from files.

use super::settings;
use crate::{Lab, Run};

const ALL: &str = "https://198.51.100.1:2379,https://198.51.100.2:2379,https://198.51.100.3:2379";

fn endpoints(files: &[&str], flags: &str) -> Run {
    let lab = Lab::default();
    let paths: Vec<_> = files
        .iter()
        .enumerate()
        .map(|(index, text)| lab.write(&format!("/{index}"), text))
        .collect();
    lab.run(&format!("members endpoints {} {flags}", paths.join(" ")))
}

#[track_caller]
fn prints(files: &[&str], expected: &str) {
    assert_eq!(
        endpoints(files, "").succeeds().stdout,
        format!("{expected}\n")
    );
}

fn on_one_host(name: &str, client: u16, peer: u16) -> String {
    format!(
        "etcd --name {name} --listen-client-urls http://[::1]:{client} --advertise-client-urls http://[::1]:{client} \
         --initial-advertise-peer-urls http://[::1]:{peer} --initial-cluster a=http://[::1]:2380,b=http://[::1]:2382"
    )
}

#[test]
fn scheme_and_port_come_from_the_client_settings() {
    prints(&[&settings('b')], ALL);
    prints(
        &[&settings('b').replace("https://198.51.100.2:2379", "http://198.51.100.2:4001")],
        &ALL.replace("https", "http").replace("2379", "4001"),
    );
    prints(
        &[&(settings('a')
            + "ETCD_ADVERTISE_CLIENT_URLS=http://127.0.0.1:2379,http://198.51.100.1:2379")],
        ALL,
    );
    let in_ipv6 = |text: &str| {
        (1..=3).fold(text.to_owned(), |text, host| {
            text.replace(
                &format!("198.51.100.{host}"),
                &format!("[2001:db8::{host}]"),
            )
        })
    };
    prints(&[&in_ipv6(&settings('a'))], &in_ipv6(ALL));
}

#[test]
fn members_on_one_host_need_all_their_files() {
    let a = on_one_host("a", 2379, 2380);
    let b = on_one_host("b", 2381, 2382);
    endpoints(&[&a], "-o json").fails_only_with("member-endpoints-ambiguous");
    assert_eq!(endpoints(&[&a], "").exits(1).stdout, "");
    prints(&[&b, &a], "http://[::1]:2379,http://[::1]:2381");
}

#[test]
fn a_second_network_is_followed_or_refused() {
    let apart = settings('a').replace("198.51.100.1:2379", "203.0.113.1:2379");
    endpoints(&[&apart], "-o json").fails_only_with("member-endpoints-ambiguous");
    let both = "ETCD_INITIAL_ADVERTISE_PEER_URLS=https://198.51.100.1:2380,https://203.0.113.1:2380\n\
        ETCD_INITIAL_CLUSTER=a=https://198.51.100.1:2380,a=https://203.0.113.1:2380,\
        b=https://198.51.100.2:2380,b=https://203.0.113.2:2380";
    prints(
        &[&(apart + both)],
        "https://203.0.113.1:2379,https://203.0.113.2:2379",
    );
}

#[test]
fn dropped_lines_are_named_in_place_of_a_wrong_answer() {
    endpoints(
        &[&settings('a').replace("CLUSTER=", "CLUSTER: ")],
        "-o json",
    )
    .fails_only_with("member-line-dropped");
}

#[test]
fn the_kubeadm_block_passes_our_own_check() {
    let lab = Lab::default();
    let block = endpoints(&[&settings('a')], "-o kubeadm").succeeds().stdout;
    assert!(
        block.contains("https://198.51.100.3:2379") && block.contains("keyFile"),
        "{block}"
    );
    lab.write(
        "/kubeadm.yaml",
        format!("apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n{block}"),
    );
    lab.json("check --config /kubeadm.yaml --config-only")
        .warns(&[]);
}
