//! What comes of lines that do not reach etcd.

use super::{ENV, Member};

const DROPPED: &str = "error member-line-dropped";

table! { Member::new() => Member::check_settings;
    all_lines: [DROPPED], "starts alone with its defaults", |it| it.edit(ENV, "ETCD_", "export ETCD_");
    the_list_of_members: [DROPPED], "starts alone, as a new cluster", |it| it.edit(ENV, "CLUSTER=", "CLUSTER: ");
    the_clients_ca: [DROPPED], "client certificate auth off", |it| it.edit(ENV, "ETCD_TRUSTED", "export ETCD_TRUSTED");
    a_key: [DROPPED], "with the file as it is, etcd refuses to start", |it| it.edit(ENV, "ETCD_KEY", "export ETCD_KEY");
    the_quota: [DROPPED], "etcd gets no ETCD_QUOTA", |it| it.append(ENV, "export ETCD_QUOTA_BACKEND_BYTES=8000000000");
    only_tuning: ["warning member-line-dropped"], "etcd gets no ETCD_LOG_LEVEL", |it| {
        it.append(ENV, "export ETCD_LOG_LEVEL=debug")
    };
    tuning_that_etcd_then_refuses: [DROPPED], "less than five heartbeats", |it| {
        it.append(ENV, "ETCD_ELECTION_TIMEOUT=200\nexport ETCD_HEARTBEAT_INTERVAL=20")
    };
    a_switch_that_the_ca_implies: ["warning member-setting-unknown"], "ETCD_PEER_CLIENT_CERT_AUTH", |it| {
        it.append(ENV, "ETCD_PEER_CERT_AUTH=true")
    };
    a_line_that_changes_nothing: ["warning member-line-dropped"], "export", |it| it.append(ENV, "export ETCD_NAME=a");
    a_line_that_hides_a_fault: [DROPPED, "error member-value-invalid"], "once the lines above are fixed", |it| {
        it.append(ENV, "export ETCD_QUOTA_BACKEND_BYTES=8GB")
    };
}

table! { Member::new() => Member::check_settings;
    a_doubled_backslash: [DROPPED], "the backslash in the line above is doubled", |it| {
        it.write(ENV, "[Service]\nExecStart=/usr/bin/etcd \\\\\n  --name a\n")
    };
    a_config_file_with_only_comments: ["note member-partial"], "starts alone with its defaults", |it| {
        it.write(ENV, "# data-dir: /var/lib/a\n")
    };
    a_v2_proxy: [], "it is a v2 proxy", |it| it.write(ENV, "ETCD_PROXY=on\nETCD_INITIAL_CLUSTER=b=http://198.51.100.2:2380\n");
}

#[test]
fn a_backup_of_a_manifest_is_no_second_member() {
    let lab = crate::Lab::at(super::OWN);
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: etcd}\nspec: {hostNetwork: true, containers: [{name: etcd, image: 'etcd:3.5.21', command: [etcd, --name=a]}]}";
    for name in ["etcd.yaml", "etcd.yaml.backup"] {
        lab.write(&format!("/etc/kubernetes/manifests/{name}"), pod);
    }
    let run = lab
        .json("members check --offline")
        .fails_with("pod-manifest-copy")
        .says("etcd.yaml.backup");
    assert_eq!(
        run.fields("members", "file"),
        ["/etc/kubernetes/manifests/etcd.yaml"]
    );
}
