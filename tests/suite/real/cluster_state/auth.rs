//! etcd's own auth.

use lab::hosts::Hosts;
use lab::{Etcd, EtcdSpec, Run, Site, wait_until};
use serde_json::json;

use super::{DataFaults, PASSWORD, ask, follow_fix};

const USER: &str = "kube-apiserver-etcd-client";

fn as_root(site: &Site, command: &str) -> Run {
    site.etcd()
        .etcdctl(site, &format!("--user root:{PASSWORD} {command}"))
}

fn as_api_server(site: &Site, command: &str) -> Run {
    let files = "--cacert tls/ca.crt --cert tls/client.crt --key tls/client.key";
    Run::of(&mut Etcd::etcdctl_command(
        site,
        &format!("--endpoints {} {files} {command}", site.etcd().clients[0]),
    ))
}

fn enable_auth(etcdctl: impl Fn(&str) -> Run) {
    for command in [
        &format!("user add root:{PASSWORD}"),
        "user grant-role root root",
        "auth enable",
    ] {
        etcdctl(command).succeeds();
    }
}

/// With auth on, and no user for the API server.
fn site_with(release: &'static str, flags: &str) -> Site {
    let mut site = Site::new();
    site.start(EtcdSpec {
        release,
        flags: format!("--bcrypt-cost 4 {flags}"),
        ..EtcdSpec::mutual(&site.ca, 1)
    });
    site.for_release("1.30");
    enable_auth(|command| site.etcd().etcdctl(&site, command));
    site
}

/// Gives the API server's user one more role.
fn grant(site: &Site, role: &str, permission: &str) {
    as_root(site, &format!("user add {USER} --no-password"));
    as_root(site, &format!("role add {role}")).succeeds();
    as_root(site, &format!("role grant-permission {role} {permission}")).succeeds();
    as_root(site, &format!("user grant-role {USER} {role}")).succeeds();
}

#[test]
fn the_grants_of_all_roles_count_together_and_the_compaction_key_counts_too() {
    let site = site_with("3.4", "");
    let can_write = |key: &str| as_api_server(&site, &format!("del {key}")).status == Some(0);
    grant(&site, "reader", "read /registry/ --prefix");
    grant(&site, "first-half", "write /registry/ /registry/n");
    assert!(can_write("/registry/minions/x") && !can_write("/registry/pods/x"));
    ask(&site, "check")
        .fails_only_with("etcd-auth-denied")
        .says("not write it");

    grant(&site, "second-half", "write /registry/n /registry0");
    assert!(can_write("/registry/pods/x") && !can_write("compact_rev_key"));
    ask(&site, "check")
        .warns(&["etcd-auth-limited"])
        .says("compact_rev_key");

    grant(&site, "compactor", "readwrite compact_rev_key");
    as_api_server(&site, "compact 1").succeeds();
    ask(&site, "check").warns(&[]);
}

#[test]
fn the_fix_creates_a_missing_user() {
    let site = site_with(lab::etcd_release(), "");
    follow_fix(
        &site,
        &ask(&site, "check").fails_only_with("etcd-auth-denied"),
        "etcd-auth-denied",
    );
    as_api_server(&site, "del /registry/x").succeeds();
    ask(&site, "check --deep").warns(&[]);
}

#[test]
fn a_recent_release_lets_only_root_compact_and_hides_no_alarm() {
    // The 3.5 that the tests fetch is recent enough, and a given 3.6 may not be.
    let site = site_with("3.5", "--quota-backend-bytes 300000");
    grant(&site, "everything", "readwrite '' --prefix");
    assert!(
        as_api_server(&site, "compact 1")
            .exits(1)
            .stderr
            .contains("permission denied")
    );
    let limited = ask(&site, "check --deep")
        .warns(&["etcd-auth-limited"])
        .says("only to the root role");

    as_root(&site, "role revoke-permission everything '' --prefix").succeeds();
    grant(&site, "prefix", "readwrite /registry/ --prefix");
    let put = format!("put /key {}", "x".repeat(60_000));
    wait_until("the quota is hit", || {
        as_root(&site, &put).status != Some(0)
    });
    let status = ask(&site, "members status").says("has raised the NOSPACE alarm");
    assert_eq!(
        status.json["members"][0]["alarms"],
        json!(["NOSPACE"]),
        "{status}"
    );
    site.run("members status --config kubeadm.yaml")
        .says("  NOSPACE  ");

    follow_fix(
        &site,
        &ask(&site, "check").fails_only_with("etcd-nospace"),
        "etcd-nospace",
    );
    follow_fix(&site, &limited, "etcd-auth-limited");
    as_api_server(&site, "put /key small").succeeds();
    ask(&site, "check").warns(&[]);
}

#[test]
fn without_client_cert_auth_a_certificate_names_no_user() {
    let mut hosts = Hosts::new(1).start();
    enable_auth(|command| hosts.etcdctl(&hosts.clients[0], command));
    ask(&hosts, "check")
        .fails_only_with("etcd-auth-denied")
        .says("turn client-cert-auth on");
    hosts.append(0, "ETCD_CLIENT_CERT_AUTH=true");
    hosts.restart(0);
    follow_fix(&hosts, &ask(&hosts, "check"), "etcd-auth-denied");
    hosts.assert_sound();
}
