//! The playbooks in integrations/ansible, run by real ansible-core.

use lab::{Run, path_with_etcd, project_file, tool};

use super::network::Network;

#[test]
fn the_second_run_of_each_playbook_changes_nothing() {
    let network = Network::new(&["a", "b", "c", "cp1"]);
    network.sh(&format!(
        "cp '{}'/* .",
        project_file("integrations/ansible").display()
    ));
    let plays = |arguments: &str, recap: &str| {
        let mut command = network.command(
            tool("ansible", "bin/ansible-playbook"),
            &format!("-i inventory {arguments}"),
        );
        command
            .env("PATH", path_with_etcd(lab::etcd_release()))
            .env("LC_ALL", "C.UTF-8");
        command.env("ANSIBLE_REMOTE_TEMP", network.path("ansible"));
        Run::of(&mut command).succeeds().says(recap);
    };

    plays("day-one.yml", "changed=3");
    plays("day-one.yml", "changed=0");
    network.start_api_server("cp1");
    plays("day-one.yml", "changed=0");

    // Only certificates that were made for ten days are due.
    network
        .product("members renew --dir etcd-cluster --ssh --yes --validity 10d")
        .succeeds();
    network.edit(
        "etcd-cluster/cluster.json",
        "\"validityHours\": 240",
        "\"validityHours\": 8760",
    );
    plays("renewal.yml", "changed=1");
    plays("renewal.yml", "changed=0");
}
