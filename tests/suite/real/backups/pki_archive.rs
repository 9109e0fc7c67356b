//! `snapshot save --with-pki` and `snapshot verify`, with real age and tar.

use lab::encryption::{Key, config};
use lab::{Ca, Run, Site, tool};

use super::{KEY, Plane};

impl Plane {
    /// Overwrites one byte in the middle of a file.
    fn damage(&self, file: &str) {
        let mut bytes = std::fs::read(self.path(file)).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        self.write(file, bytes);
    }

    /// Saves a copy of the backup `good` whose PKI archive was unpacked, edited and packed again.
    fn repack(&self, name: &str, edit: &str) {
        let age = tool("age", "age");
        self.sh(&format!(
            "cp good {name}; mkdir {name}.d; cd {name}.d; {0} -d -i ../key.txt ../good.pki.tar.age | tar -x
             pki=files{1}; {edit}; tar -c . | {0} -r {2} >../{name}.pki.tar.age",
            age.display(),
            self.at("pki"),
            self.recipient
        ));
    }
}

#[test]
fn the_archive_opens_with_age_and_tar_and_never_holds_the_key_of_etcds_ca() {
    let plane = Plane::start("");
    plane
        .on_config("snapshot save none --with-pki")
        .exits(2)
        .says("--encrypt-to");
    plane
        .run(&format!(
            "snapshot save - --with-pki --encrypt-to {} --config kubeadm.yaml",
            plane.recipient
        ))
        .exits(2);

    let officer = plane.age_key("officer.txt");
    let policy = plane.write("pki/audit.yaml", "kind: Policy\n");
    plane.edit(
        Site::CONFIG,
        "extraArgs: [",
        &format!("extraArgs: [{{name: audit-policy-file, value: {policy}}}, "),
    );
    plane.write(
        "patches/kube-scheduler.yaml",
        "metadata: {labels: {patched: 'yes'}}\n",
    );
    plane
        .save(&format!(
            "good --encrypt-pki-to {officer} --patches {}",
            plane.at("patches")
        ))
        .warns(&[]);
    plane.decrypt("good.pki.tar.age", "officer.txt", "pki.tar");
    let listed = plane.sh(&format!(
        "tar -tf pki.tar | sed 's,^files{},,' | LC_ALL=C sort | xargs",
        plane.at("pki")
    ));
    assert_eq!(
        listed.trim(),
        "/audit.yaml /ca.crt /ca.key /front-proxy-ca.crt /front-proxy-ca.key /providers.yaml /sa.key /sa.pub \
         backup.json kube-apiserver.yaml kubeadm.yaml patches/kube-scheduler.yaml"
    );
    assert!(
        plane
            .sh("tar -xOf pki.tar backup.json")
            .contains("\"formatVersion\": 1")
    );
    plane.decrypt("good", "key.txt", "plain.db");
    Run::of(&mut plane.command(
        lab::etcd_tool("etcdutl"),
        "snapshot restore plain.db --data-dir restored",
    ))
    .succeeds();
    plane
        .verify("good -i key.txt")
        .warns(&[])
        .lists_check("what the PKI archive holds");
    plane
        .verify("good -i officer.txt")
        .warns(&[])
        .lists_check("what the snapshot holds");
    plane
        .verify("good -i officer.txt -i key.txt")
        .warns(&[])
        .lists_check("open 1 encrypted value");

    // One CA serves both etcd and the front proxy here.
    plane.ca.pair.write(&plane.site, "pki/front-proxy-ca");
    plane
        .save("shared")
        .warns(&["backup-incomplete"])
        .says("also the key of etcd's CA");
    plane.decrypt("shared.pki.tar.age", "key.txt", "shared.tar");
    let key = plane.read("pki/front-proxy-ca.key");
    assert_eq!(
        plane.sh(&format!(
            "grep -cF -e '{}' shared.tar || true",
            key.lines().nth(2).unwrap()
        )),
        "0\n"
    );
}

#[test]
fn verify_finds_damage_without_a_key_and_a_misfit_with_one() {
    let plane = Plane::start("");
    plane.save("good").warns(&[]);
    plane
        .verify("good")
        .warns(&[])
        .lists_check("good.pki.tar.age matches");
    let whole = plane
        .verify("good -i key.txt")
        .warns(&[])
        .lists_check("has restored it, and serves");
    assert!(
        whole.json["restores"]
            .to_string()
            .contains("prepare --from-backup")
            && whole.json["lacks"][0].is_null(),
        "{whole}"
    );
    assert_eq!(plane.sh("ls -A tmp"), "");
    plane.age_key("other.txt");
    plane
        .verify("good -i other.txt")
        .fails_only_with("snapshot-encrypted");

    let faults: [&dyn Fn(); 4] = [
        &|| plane.damage("b/x.db.age"),
        &|| drop(plane.sh("truncate -s -65552 b/x.db.age")),
        &|| plane.damage("b/x.db.age.pki.tar.age"),
        &|| plane.remove("b/x.db.age.pki.tar.age"),
    ];
    for fault in faults {
        plane.sh(
            "mkdir -p b; for end in '' .json .pki.tar.age; do cp good$end b/x.db.age$end; done",
        );
        plane.json("snapshot list b --max-age 1h").warns(&[]);
        fault();
        for call in ["b", "b -i key.txt"] {
            plane.verify(call).fails_only_with("snapshot-damaged");
        }
        plane
            .json("snapshot list b --max-age 1h")
            .fails_only_with("snapshot-stale");
        plane
            .run("snapshot verify b -o prometheus")
            .exits(1)
            .says("snapshot_verified{path=\"b\"} 0\n");
    }

    plane.sh("cp good alone");
    plane.verify("alone").fails_only_with("snapshot-unverified");
    let lacks = plane.verify("alone -i key.txt").warns(&[]).json["lacks"].to_string();
    assert!(
        lacks.contains("aesgcm:first") && lacks.contains("--with-pki"),
        "{lacks}"
    );
    plane
        .on_config("prepare --from-backup alone -i key.txt")
        .fails_only_with("backup-no-pki");

    plane.repack("same", ":");
    plane.verify("same -i key.txt").warns(&[]);
    Ca::new("kubernetes").pair.write(&plane.site, "other-ca");
    plane.write(
        "other.yaml",
        config(
            &["secrets"],
            &[Key {
                secret: &[8; 32],
                ..KEY
            }
            .provider()],
        ),
    );
    for (name, edit, cause) in [
        (
            "ca",
            "cp ../other-ca.crt $pki/ca.crt; cp ../other-ca.key $pki/ca.key",
            "is not that of the cluster",
        ),
        (
            "keys",
            "cp ../other.yaml $pki/providers.yaml",
            "secrets/shop/db",
        ),
        (
            "pair",
            "cp ../other-ca.key $pki/sa.key",
            "does not belong to the backup's sa.pub",
        ),
    ] {
        plane.repack(name, edit);
        let run = plane
            .verify(&format!("{name} -i key.txt"))
            .fails_only_with("backup-mismatch")
            .says(cause);
        assert!(!run.json["restores"].to_string().contains("from-backup"));
    }
    plane.repack(
        "later",
        "sed -i 's/\"formatVersion\": 1/\"formatVersion\": 2/' backup.json",
    );
    plane
        .verify("later -i key.txt")
        .fails_only_with("backup-no-pki")
        .says("format 2");
}

#[test]
fn the_last_backup_with_a_pki_is_not_pruned() {
    let plane = Plane::start("");
    let archives = || plane.sh("ls b | grep -c pki.tar.age").trim().to_owned();
    let snapshots = || plane.sh("ls b | grep -c 'db.age$'").trim().to_owned();
    for _ in 0..2 {
        plane.save("b/ --keep 1").warns(&[]);
    }
    assert_eq!([snapshots(), archives()], ["1", "1"]);

    // The node has another cluster's CA: the data is saved, and nothing is pruned for it.
    plane.sh("cp -r pki other");
    plane.edit(Site::CONFIG, &plane.at("pki"), &plane.at("other"));
    Ca::new("kubernetes").pair.write(&plane.site, "other/ca");
    plane.save("b/ --keep 1").fails_only_with("backup-mismatch");
    assert_eq!([snapshots(), archives()], ["2", "1"]);
    plane
        .on_config(&format!(
            "snapshot save b/ --keep 1 --encrypt-to {}",
            plane.recipient
        ))
        .succeeds();
    assert_eq!([snapshots(), archives()], ["2", "1"]);
}
