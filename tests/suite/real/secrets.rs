//! A password in a URL that etcd itself reports.

use lab::{EtcdSpec, Site, free_port};

#[test]
fn a_login_that_a_member_advertises_is_never_shown() {
    let mut site = Site::new();
    let flags = format!(
        "--advertise-client-urls http://me:hunter2@127.0.0.1:{}",
        free_port()
    );
    site.start(EtcdSpec {
        flags,
        ..EtcdSpec::plain(1)
    });
    site.without_files();
    site.etcd().etcdctl(&site, "member list").says("hunter2");
    for format in ["text", "json", "sarif", "junit", "github"] {
        for command in ["check", "members status"] {
            let run = site.run(&format!("{command} --config kubeadm.yaml -v -o {format}"));
            assert!(
                matches!(run.status, Some(0 | 1)) && !run.to_string().contains("hunter2"),
                "{run}"
            );
        }
    }
}
