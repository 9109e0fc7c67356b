//! Cluster directories as commit 26b6d23 left them. tests/stored/README.md describes each.

use lab::{Ca, Lab, Leaf, Run, project_file, tool, wait_until};

use super::network::{Network, address};

const MEMBERS: [&str; 3] = ["a", "b", "c"];

/// Copies a stored directory to `c`, and gives it the keys that are not stored.
fn open_stored(name: &str, members: &[&str]) -> Network {
    let network = Network::with_etcd("3.5", members);
    let stored = project_file(&format!("tests/stored/format-2/{name}"));
    network.sh(&format!("cp -r {} c", text_of(&stored)));
    replace_everywhere(
        &network,
        "/stored/",
        &format!("{}/", network.at("").trim_end_matches('/')),
    );

    let lab: &Lab = &network;
    let ca = Ca::new("etcd-ca");
    ca.pair.write(lab, "c/ca/ca");
    ca.issue(Leaf::client("kube-apiserver-etcd-client"))
        .write(lab, "c/control-plane/pki/apiserver-etcd-client");
    lab.write("c/control-plane/pki/etcd/ca.crt", ca.pem());
    for member in members {
        lab.write(&format!("c/members/{member}/pki/ca.crt"), ca.pem());
        let pair = ca.issue(Leaf::server(&[
            &address(member),
            "127.0.0.1",
            "localhost",
            member,
        ]));
        pair.write(lab, &format!("c/members/{member}/pki/server"));
        pair.write(lab, &format!("c/members/{member}/pki/peer"));
    }
    lab.sh(
        "for copy in c/backups/*/*/; do [ ! -d $copy ] || cp -r c/members/$(basename $copy)/pki \
         $copy; done",
    );
    network
}

fn text_of(path: &std::path::Path) -> String {
    shlex::try_quote(path.to_str().unwrap())
        .unwrap()
        .into_owned()
}

fn replace_everywhere(network: &Network, from: &str, to: &str) {
    for (file, (_, content)) in network.files("c") {
        let text = String::from_utf8(content).unwrap();
        if text.contains(from) {
            network.write(&format!("c/{file}"), text.replace(from, to));
        }
    }
}

/// Starts the members from the oldest backup, which holds the files that `members bootstrap`
/// installed.
fn start_as_bootstrapped(network: &Network) {
    for member in MEMBERS {
        network.sh(&format!(
            "first=$(ls -d c/backups/*/{member} | head -n 1); host=hosts/{member}/etc
             mkdir -p $host/etcd $host/systemd/system
             cp -r $first/etcd.env $first/pki $host/etcd; cp $first/etcd.service $host/systemd/system"
        ));
        network.on(
            member,
            "systemctl daemon-reload; systemctl enable etcd.service; systemctl start --no-block \
             etcd.service",
        );
    }
    wait_until("the members serve", || {
        network.etcdctl("endpoint health").status == Some(0)
    });
    // The directories have seen a revision up to this one.
    for _ in 0..8 {
        network.etcdctl("put key saved").succeeds();
    }
}

fn version_of(release: &str) -> String {
    let printed =
        Run::of(std::process::Command::new(tool(release, "etcd")).arg("--version")).stdout;
    printed.split_whitespace().nth(2).unwrap().to_owned()
}

fn plan_of(run: &Run) -> Vec<&str> {
    run.json["plan"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| step.as_str().unwrap())
        .collect()
}

#[test]
fn an_adopted_member_is_changed_in_its_own_files() {
    let network = open_stored("adopted", &["a"]);
    network.sh(
        "cd c/members/a; mkdir -p host/etc/ssl/etcd; cp pki/ca.crt host/etc/ssl/etcd
         cp pki/server.crt host/etc/ssl/etcd/member.crt; cp pki/server.key host/etc/ssl/etcd/member.key
         cp -r host/etc ../../../hosts/a",
    );
    network.on(
        "a",
        "systemctl daemon-reload; systemctl enable etcd.service; systemctl start etcd.service",
    );
    network.wait_for_members(&["a"]);
    network.etcdctl("put key saved").succeeds();
    network.product("members status --dir c").succeeds();
    let old_settings = network.get("a", "/etc/etcd.env");
    let old_copy = network.read("c/members/a/etcd.env");
    let old_certificate = network.served("a", 2379);

    network.change("restart --set snapshot-count=5000 --accept-pause");
    network.change("renew --accept-pause");

    assert_eq!(
        network.get("a", "/etc/etcd.env"),
        old_settings + "ETCD_SNAPSHOT_COUNT=5000\n"
    );
    assert_ne!(network.served("a", 2379), old_certificate);
    assert_eq!(network.value_of("key"), "saved");
    // That release kept a second copy of the settings, which is now set aside.
    assert!(!network.path("c/members/a/etcd.env").exists());
    assert_eq!(
        network.sh("cat $(find c/backups/shadow-copies -name etcd.env)"),
        old_copy
    );
}

#[test]
fn a_restore_goes_on_with_the_data_that_it_had_staged() {
    let network = open_stored("restoring", &MEMBERS);
    start_as_bootstrapped(&network);
    let files =
        "--cacert c/ca/ca.crt --cert c/members/a/pki/peer.crt --key c/members/a/pki/peer.key";
    let save = format!(
        "--endpoints https://{}:2379 {files} snapshot save backup.db",
        address("a")
    );
    Run::of(&mut network.command(tool("etcd-3.5", "etcdctl"), &save)).succeeds();
    network.etcdctl("put key later").succeeds();
    for member in MEMBERS {
        network.on(member, "systemctl disable --now etcd.service");
    }

    let journal: serde_json::Value = network.read("c/change.json").parse().unwrap();
    let etcdutl = text_of(&tool("etcd-3.5", "etcdutl"));
    let status: serde_json::Value = network
        .sh(&format!("{etcdutl} snapshot status backup.db -w json"))
        .parse()
        .unwrap();
    let bump =
        journal["rebuild"]["revision"].as_i64().unwrap() - status["revision"].as_i64().unwrap();
    let url = format!("https://{}:2380", address("a"));
    network.sh(&format!(
        "{etcdutl} snapshot restore backup.db --data-dir built --name a --initial-cluster a={url} \
           --initial-advertise-peer-urls {url} --initial-cluster-token new --bump-revision {bump} --mark-compacted 2>&1
         mv built/member hosts/a/var/lib/etcd-data/a/member.restored"
    ));
    let checksum = network.sh("tail -c 32 backup.db | od -An -tx1 | tr -d ' \\n'");
    replace_everywhere(
        &network,
        journal["rebuild"]["checksum"].as_str().unwrap(),
        &checksum,
    );

    network
        .attempt("renew")
        .fails_with("change-out-of-order")
        .says("members restore");
    let resumed = network.change("restore backup.db");
    assert!(
        plan_of(&resumed)
            .iter()
            .all(|step| !step.contains("build new data")),
        "{resumed}"
    );
    assert_eq!(network.value_of("key"), "saved");
    assert_eq!(
        network.product("members status --dir c").succeeds().json["quorum"]["healthy"],
        3
    );
    let header = &network.etcdctl("get key -w json").succeeds().json["header"];
    assert!(header["revision"].as_i64() >= journal["rebuild"]["revision"].as_i64());
}

#[test]
fn an_upgrade_goes_on_and_still_holds_back_its_last_member() {
    let network = open_stored("upgrading", &MEMBERS);
    let new_version = version_of("etcd-3.5");
    replace_everywhere(&network, "3.5.30", &new_version);
    replace_everywhere(&network, "3.4.16", &version_of("etcd-3.4"));
    for member in MEMBERS {
        let program = tool("etcd-3.4", "etcd").canonicalize().unwrap();
        std::os::unix::fs::symlink(
            program,
            network.path(format!("hosts/{member}/usr/local/bin/etcd-3.4")),
        )
        .unwrap();
    }
    start_as_bootstrapped(&network);
    network.sh(
        "cp c/members/b/etcd.service hosts/b/etc/systemd/system; cp c/members/b/etcd.env \
         hosts/b/etc/etcd",
    );
    network.on(
        "b",
        "systemctl daemon-reload; systemctl stop etcd.service; systemctl start etcd.service",
    );
    let upgraded = || {
        let status = network.product("members status --dir c");
        let members = status.json["members"].as_array().unwrap().iter();
        let is_new = |member: &&serde_json::Value| member["version"] == *new_version;
        let mut names: Vec<_> = members
            .filter(is_new)
            .map(|member| member["name"].as_str().unwrap().to_owned())
            .collect();
        names.sort();
        names
    };
    wait_until("b runs the new release", || upgraded() == ["b"]);
    let upgrade = format!("upgrade --to {new_version} --etcd-binary /usr/local/bin/etcd");

    // A member that does not answer may come back by its turn, so it must not be planned.
    network.on("a", "systemctl stop etcd.service");
    let preview = network.attempt(&format!("{upgrade} --dry-run --timeout 2s"));
    assert!(
        !plan_of(&preview).is_empty()
            && plan_of(&preview).iter().all(|step| !step.starts_with("a:")),
        "{preview}"
    );
    network.on("a", "systemctl start etcd.service");
    wait_until("a is back", || {
        network.product("members status --dir c").json["quorum"]["healthy"] == 3
    });

    network.change(&upgrade).says("stops before a");
    assert_eq!(upgraded(), ["b", "c"]);
    network.change("upgrade --finish");
    assert_eq!(upgraded(), MEMBERS);
    assert_eq!(network.value_of("key"), "saved");
}
