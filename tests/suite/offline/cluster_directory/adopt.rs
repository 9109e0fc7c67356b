//! `members adopt`

use lab::{Ca, Lab, Leaf, Run, project_file};
use serde_json::json;

/// The environment file of one member of three.
fn env(number: u8, scheme: &str) -> String {
    let url = |number: u8, port| format!("{scheme}://203.0.113.{number}:{port}");
    let client = url(number, 2379);
    let peer = url(number, 2380);
    let list = [1, 2, 3]
        .map(|number| format!("m{number}={}", url(number, 2380)))
        .join(",");
    let tls = ["", "PEER_"].map(|side| {
        format!(
            "ETCD_{side}CERT_FILE=/nowhere/etcd.crt\nETCD_{side}KEY_FILE=/nowhere/etcd.key\n\
             ETCD_{side}TRUSTED_CA_FILE=/nowhere/ca.crt\n"
        )
    });
    format!(
        "ETCD_NAME=m{number}\nETCD_DATA_DIR='/srv/etcd data'\nETCD_QUOTA_BACKEND_BYTES=4000000000\n\
         ETCD_INITIAL_CLUSTER={list}\n\
         ETCD_LISTEN_CLIENT_URLS={client}\nETCD_ADVERTISE_CLIENT_URLS={client}\n\
         ETCD_LISTEN_PEER_URLS={peer}\nETCD_INITIAL_ADVERTISE_PEER_URLS={peer}\n{}",
        if scheme == "https" {
            tls.concat()
        } else {
            String::new()
        }
    )
}

fn lab_with_members(scheme: &str) -> Lab {
    let lab = Lab::new();
    for number in [1, 2, 3] {
        lab.write(&format!("{number}/etcd.env"), env(number, scheme));
    }
    lab
}

fn adopt(lab: &Lab, arguments: &str) -> Run {
    lab.json(&format!(
        "members adopt --dir c --algorithm ECDSA-P256 {arguments}"
    ))
}

const ALL: &str = "1/etcd.env 2/etcd.env 3/etcd.env";

#[test]
fn data_and_settings_are_kept_whatever_the_form() {
    let lab = lab_with_members("http");
    let flags = |number| {
        let flag = |line: &str| {
            line.split_once('=').map(|(name, value)| {
                format!("--{}={value}", name[5..].to_lowercase().replace('_', "-"))
            })
        };
        env(number, "http")
            .replace("'/srv/etcd data'", "/data/member")
            .lines()
            .filter_map(flag)
            .collect::<Vec<_>>()
    };
    lab.write(
        "2.service",
        format!(
            "[Service]\nUser=etcd\nExecStart=/usr/bin/etcd {} --force-new-cluster\n",
            flags(2).join(" ")
        ),
    );
    let mounts = json!([{"name": "d", "mountPath": "/data"}]);
    let volumes = json!([{"name": "d", "hostPath": {"path": "/mnt/fast"}}]);
    let container =
        json!({"name": "etcd", "command": ["etcd"], "args": flags(3), "volumeMounts": mounts});
    let spec = json!({"hostNetwork": true, "containers": [container], "volumes": volumes});
    lab.write(
        "3.yaml",
        format!("apiVersion: v1\nkind: Pod\nspec: {spec}\n"),
    );

    let run = adopt(&lab, "1/etcd.env 2.service 3.yaml")
        .warns(&["adopt-unsupported"])
        .says("m2 has force-new-cluster on");
    assert!(run.has("adopt-handover"));

    // Each member is its own files, byte for byte, and there is no other copy of its settings.
    for (name, original, on_host) in [
        ("m1", "1/etcd.env", "etc/etcd/etcd.env"),
        ("m2", "2.service", "etc/systemd/system/2.service"),
        ("m3", "3.yaml", "etc/kubernetes/manifests/etcd.yaml"),
    ] {
        assert_eq!(
            lab.read(&format!("c/members/{name}/host/{on_host}")),
            lab.read(original)
        );
        assert_eq!(
            Vec::from_iter(lab.files(&format!("c/members/{name}")).into_keys()),
            [&format!("host/{on_host}"), "layout.json"]
        );
    }
    assert!(
        lab.read("c/control-plane/kubeadm.yaml")
            .contains("\"http://203.0.113.3:2379\"")
            && !lab.path("c/ca").exists()
    );

    let before = lab.files("c");
    adopt(&lab, "1/etcd.env 2.service 3.yaml").warns(&[]);
    assert!(lab.files("c") == before);
}

#[test]
fn certificates_are_found_beside_the_files_and_never_made_up() {
    let lab = lab_with_members("https");
    let ca = Ca::new("theirs");
    adopt(&lab, ALL)
        .fails_only_with("file-missing")
        .says("--ssh");
    ca.pair.write(&lab, "1/ca");
    let first = ca.issue(Leaf::server(&["203.0.113.1"]));
    first.write(&lab, "1/etcd");
    // Not this member's, and so not taken.
    first.write(&lab, "2/etcd");
    let with_key = format!("{ALL} --ca-cert 1/ca.crt --ca-key 1/ca.key");
    adopt(&lab, &with_key)
        .fails_only_with("file-missing")
        .says("member m2");
    // The copy that repeats more of the path is the one.
    let second = ca.issue(Leaf::server(&["203.0.113.2", "lb.example"]));
    ca.issue(Leaf::server(&["203.0.113.2"]))
        .write(&lab, "2/etcd");
    second.write(&lab, "2/nowhere/etcd");
    ca.issue(Leaf::server(&["203.0.113.3"]))
        .write(&lab, "3/pki/etcd");
    Ca::new("another").pair.write(&lab, "another");
    adopt(
        &lab,
        &format!("{ALL} --ca-cert another.crt --ca-key another.key"),
    )
    .fails_only_with("cert-untrusted");
    assert!(!lab.path("c").exists());

    adopt(&lab, &with_key).warns(&[]);
    assert_eq!(
        ["m1", "m2"].map(|name| lab.read(&format!("c/members/{name}/host/nowhere/etcd.crt"))),
        [first.certificate, second.certificate]
    );
    let listed = lab.json("check-expiration --dir c --offline").succeeds();
    let copy = lab.at("c/members/m2/host/nowhere/etcd.crt");
    assert!(
        listed
            .fields("certificates", "name")
            .contains(&"members/m2/pki/server"),
        "{listed}"
    );
    assert!(
        listed
            .fields("certificates", "source")
            .contains(&copy.as_str()),
        "{listed}"
    );
}

#[test]
fn what_a_directory_cannot_hold_is_refused() {
    let lab = lab_with_members("http");
    let colons = project_file("tests/cases/e14-colons/store-a.env");
    adopt(&lab, &shlex::try_quote(colons.to_str().unwrap()).unwrap())
        .fails_with("member-line-dropped");
    adopt(&lab, "1/etcd.env missing.env").exits(2);
    adopt(&lab, "1/etcd.env 2/etcd.env --dry-run")
        .warns(&["adopt-unsupported"])
        .says("also names m3");
    for (from, to) in [
        ("ETCD_NAME=m2", "ETCD_NAME=m1"),
        ("ETCD_NAME=m2", "ETCD_NAME=../m2"),
        ("'/srv/etcd data'", "relative"),
        (
            "ETCD_LISTEN_PEER_URLS=http:",
            "ETCD_PEER_AUTO_TLS=true\nETCD_LISTEN_PEER_URLS=https:",
        ),
    ] {
        lab.write("2/etcd.env", env(2, "http").replace(from, to));
        adopt(&lab, ALL).fails_only_with("adopt-unsupported");
    }
    assert!(!lab.path("c").exists());
}

#[test]
fn a_member_behind_a_container_engine_is_not_edited_in_place() {
    let lab = lab_with_members("http");
    lab.write(
        "1/etcd.env",
        env(1, "http").replace("'/srv/etcd data'", "/data"),
    );
    let run = "/usr/bin/docker run --net=host --env-file /etc/etcd/etcd.env -v /mnt/fast:/data \
               etcd:v3.5.30";
    lab.write("1/etcd.service", format!("[Service]\nExecStart={run}\n"));
    adopt(&lab, "1/etcd.service 2/etcd.env 3/etcd.env")
        .succeeds()
        .says("m1 will move to the directory's unit");
    assert!(lab.read("c/members/m1/etcd.env").contains("/mnt/fast"));
    assert!(
        !lab.path("c/members/m1/layout.json").exists()
            && lab.path("c/members/m2/layout.json").exists()
    );

    lab.write(
        "1/etcd.service",
        "[Service]\nEnvironmentFile=/etc/etcd/etcd.env\nExecStart=/opt/run-etcd\n",
    );
    lab.json("members adopt --dir d 1/etcd.service 2/etcd.env 3/etcd.env")
        .exits(1)
        .says("cannot be determined");
}

#[test]
fn a_slip_in_the_cluster_file_is_pointed_at() {
    let lab = lab_with_members("http");
    adopt(&lab, ALL).succeeds();
    lab.edit("c/cluster.json", "{\n", "{\n  // three members\n");
    let run = lab
        .json("members renew --dir c --dry-run")
        .fails_only_with("folder-invalid");
    assert_eq!(run.findings()[0]["location"]["line"], 2);
}
