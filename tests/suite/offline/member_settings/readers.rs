//! Files of variables, units and etcd's config file, in the shapes that people save them in.

use lab::{Lab, Run};

use super::{check, effective, member};

const UNIT: &str =
    "[Service]\nEnvironment=ETCD_NAME=a\nExecStart=/usr/bin/etcd \\\n  --snapshot-count=5\n";
const CONFIG: &str = "name: a\nclient-transport-security:\n  auto-tls: false\n";
const POD: &str = "kind: Pod\nspec:\n  containers:\n  - command: [etcd, --name=a]\n    \
                   volumeMounts:\n    - {name: d, mountPath: /}\n";
const COMPOSE: &str = "services:\n  a:\n    command: etcd --name a\n    volumes: [d:/]\n";

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[track_caller]
fn reads_name(content: impl AsRef<[u8]>, flags: &str) {
    assert_eq!(effective(&check(content, flags).succeeds(), "name"), "a");
}

#[test]
fn windows_line_ends() {
    for text in [&member('a'), UNIT, CONFIG, POD, COMPOSE] {
        reads_name(text.replace('\n', "\r\n"), "");
        reads_name(text.replace('\n', "\r"), "");
    }
    check(member('a').replace('\n', "\r\n"), "--shell")
        .fails_only_with("member-value-mangled")
        .says("carriage return");
}

#[test]
fn byte_order_marks() {
    for text in [UNIT, CONFIG, POD, COMPOSE] {
        reads_name(format!("\u{feff}{text}"), "");
    }
    for flags in ["", "--shell"] {
        check(format!("\u{feff}{}", member('a')), flags)
            .fails_only_with("member-line-dropped")
            .says("byte order mark");
    }
    reads_name(format!("\u{feff}# a comment\n{}", member('a')), "");
}

#[test]
fn other_encodings() {
    for text in [&member('a'), UNIT, POD, COMPOSE] {
        check(utf16(text), "").fails_only_with("file-encoding");
    }
    reads_name(utf16(CONFIG), "");
    reads_name(b"# caf\xe9\nETCD_NAME=a\n", "");
    check(b"ETCD_NAME=caf\xe9\n", "").fails_only_with("file-encoding");
}

#[test]
fn tabs_and_non_breaking_spaces() {
    reads_name("\tETCD_NAME\t=\ta\t\n", "");
    reads_name(UNIT.replace("  --", "\t--"), "");
    check("\u{a0}ETCD_NAME=a\n", "").fails_only_with("member-line-dropped");
    check("ETCD_NAME=a\u{a0}\n", "").fails_only_with("member-value-mangled");
    check(UNIT.replace("  --", "\u{a0} --"), "").fails_only_with("member-argument");
    check(CONFIG.replace("  auto", "\tauto"), "").fails_only_with("yaml-syntax");
    check(
        CONFIG.replace("  auto-tls: false", "\u{a0}\u{a0}auto-tls: true"),
        "",
    )
    .fails_with("member-setting-ignored");
    for text in [POD, COMPOSE] {
        assert!(
            !check(text.replace("\n    ", "\n\u{a0}\u{a0}\u{a0}\u{a0}"), "")
                .exits(1)
                .codes("error")
                .is_empty()
        );
    }
}

#[test]
fn slips_in_an_environment_file_are_named_and_nothing_else() {
    let slips = [
        (
            "ETCD_NAME=a",
            "ETCD_NAME=a # the first",
            "member-value-mangled",
        ),
        (
            "ETCD_NAME=a",
            "ETCD_NAME=\"a\" #first",
            "member-value-mangled",
        ),
        (
            "ETCD_NAME=a",
            "ETCD_NAME=\"\\\r\na\"",
            "member-value-mangled",
        ),
        ("ETCD_NAME=a", "ETCD_NAME=$HOSTNAME", "member-value-mangled"),
        (
            "ETCD_NAME=a",
            "ETCD_NAME={{ name }}",
            "member-value-mangled",
        ),
        ("ETCD_NAME=a", "ETCD_NAME=“a”", "member-value-mangled"),
        ("ETCD_NAME=a", "ETCD_NAME=\"a", "member-line-dropped"),
        ("ETCD_NAME=a", "ETCD_NAME a", "member-line-dropped"),
        ("ETCD_NAME=a", "--name=a", "member-line-dropped"),
        ("ETCD_NAME=a", "etcd_name=a", "member-setting-unknown"),
        ("ETCD_KEY_FILE", "ETCD_KEYFILE", "member-setting-unknown"),
        (",b=", ", b=", "member-value-mangled"),
        (",b=", ",\nb=", "member-line-dropped"),
    ];
    for (right, wrong, code) in slips {
        check(member('a').replace(right, wrong), "").fails_only_with(code);
    }
    check(member('a') + "# the end \\\nETCD_SNAPSHOT_COUNT=5\n", "")
        .warns(&["member-line-dropped"]);
    check(
        member('a')
            + "ETCD_ROOT_PASSWORD=x\nETCD_INITIAL_CLUSTER_SIZE=3\nETCD_USER=etcd\nexport \
               ETCDCTL_API=3\n",
        "",
    )
    .warns(&[]);
}

#[test]
fn a_sourced_file_gives_what_bash_gives() {
    let lab = Lab::new();
    let lines = [
        "H=a; export ETCD_NAME=${H}-1 # the first",
        "ETCD_NAME='a'\"b\"\\ c",
        "ETCD_NAME=${UNSET:-fallback}",
        "ETCD_NAME=a\\\nb",
        "ETCD_NAME=a\nETCD_NAME=b true",
        "ETCD_NAME=a\n[Member]\nETCD_NAME = b",
        "ETCD_NAME=a\n; comment\nETCD_NAME=b",
        "ETCD_NAME=a#b",
    ];
    for text in lines {
        lab.write("file", text);
        let expected = lab.sh("set +eu; . ./file 2>/dev/null; printf %s \"$ETCD_NAME\"");
        assert_eq!(
            effective(&check(text, "--shell"), "name"),
            &expected,
            "{text}"
        );
    }
    assert!(
        effective(
            &check("ETCD_NAME=$(hostname)", "--shell").succeeds(),
            "name"
        )
        .is_null()
    );
}

#[test]
fn slips_in_a_unit() {
    let slips = [
        (" \\\n", "\n  --data-dir=/srv/a \\\n", "member-line-dropped"),
        (" \\\n", " \\ \n", "member-line-dropped"),
        ("ExecStart=", "[Unit]\nExecStart=", "member-line-dropped"),
        ("Environment=", "", "member-line-dropped"),
        ("Environment=", "Enviroment=", "member-line-dropped"),
        ("ETCD_NAME=a", "ETCD_NAME: a", "member-line-dropped"),
        (
            "Environment=ETCD_NAME=a",
            "ExecStart=/usr/bin/etcd",
            "member-start-refused",
        ),
        ("=5", "=\"5", "member-start-refused"),
        ("=5", "=$COUNT", "member-value-mangled"),
        ("=5", "=5 --enable-pprof true", "member-argument"),
        ("=5", "=5 --snapshot-cuont=5", "member-setting-unknown"),
        ("/usr/bin/etcd", "/usr/bin/docker run nginx", "member-form"),
    ];
    for (right, wrong, code) in slips {
        check(UNIT.replace(right, wrong), "").fails_only_with(code);
    }
    check(UNIT.replace("=5", "=5 $DAEMON_ARGS --wal-dir=${WAL}"), "")
        .warns(&["member-variable-unset"]);
}

#[test]
fn a_unit_may_go_through_a_shell() {
    let unit = "[Service]\nEnvironment=ETCD_NAME=a\nExecStart=/bin/bash -c \"GOMAXPROCS=$(nproc) \
                /usr/bin/etcd --name=\\\"${ETCD_NAME}\\\"\"\n";
    check(unit, "").fails_only_with("member-flag-and-variable");
    reads_name(
        "#!/bin/sh\nNAME=a\nexec /usr/bin/etcd --name $NAME \\\n  --snapshot-count 5 >log 2>&1\n",
        "",
    );
}

#[test]
fn an_installed_unit_brings_its_drop_ins_and_its_host_name() {
    let lab = Lab::new();
    let unit = "[Service]\nEnvironment=ETCD_NAME=%H\nEnvironmentFile=/etc/default/%p\nExecStart=/\
                usr/bin/etcd $DAEMON_ARGS\n";
    lab.write("root/usr/lib/systemd/system/etcd.service", unit);
    lab.write(
        "root/etc/systemd/system/etcd.service.d/10-more.conf",
        "[Service]\nEnvironment=ETCD_MAX_WALS=7 ETCD_MAX_SNAPSHOTS=7\n",
    );
    lab.write("root/etc/hostname", "a\n");
    lab.json("members check /usr/lib/systemd/system/etcd.service --rootfs root --offline")
        .fails_only_with("member-start-refused");
    lab.write(
        "root/etc/default/etcd",
        "ETCD_MAX_SNAPSHOTS=9\nDAEMON_ARGS=--snapshot-count 5\n",
    );
    for file in [
        "/usr/lib/systemd/system/etcd.service",
        "root/etc/default/etcd",
    ] {
        let run = lab
            .json(&format!(
                "members check {file} --rootfs root --offline --show-effective"
            ))
            .warns(&[]);
        assert_eq!(
            ["name", "max-wals", "max-snapshots", "snapshot-count"]
                .map(|flag| effective(&run, flag)),
            ["a", "7", "9", "5"]
        );
    }
}

#[test]
fn a_config_file_silences_flags_and_variables() {
    let lab = Lab::new();
    lab.write("etcd.yml", CONFIG);
    lab.write(
        "etcd.service",
        "[Service]\nEnvironment=ETCD_NAME=b\nExecStart=/bin/etcd --name=c --config-file \
         /etc/etcd/etcd.yml\n",
    );
    let run = lab
        .json("members check etcd.yml etcd.service --config-only --show-effective")
        .warns(&["member-setting-ignored"]);
    assert_eq!(effective(&run, "name"), "a");
}

#[test]
fn files_that_hold_no_member() {
    check("name: {{ host }}\n", "")
        .fails_only_with("member-value-mangled")
        .says("template");
    check("", "")
        .fails_only_with("member-form")
        .says("is empty");
    check(
        "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\n",
        "",
    )
    .fails_only_with("member-form")
    .says("check --config");
    check("ETCD_NAME=a\n".repeat(30_000), "").fails_only_with("input-limit");
    check(format!("etcd {}", "-x ".repeat(5_000)), "").fails_only_with("input-limit");
    let lab = Lab::new();
    lab.write("sound", member('a'));
    let run = lab
        .json("members check absent sound --config-only")
        .exits(2)
        .lists_check("the settings of a");
    assert_eq!(run.codes("error"), ["input-unreadable"]);
}

#[test]
fn variables_that_double_each_other_end() {
    let text = format!("A=aaaaaaaa\n{}ETCD_NAME=$A\n", "A=$A$A\n".repeat(100));
    assert!(effective(&check(text, "--shell").succeeds(), "name").is_null());
}

#[test]
fn flags_in_a_variable_count() {
    reads_name("ETCD_OPTS=\"--name a --snapshot-count=5\"\n", "");
}

#[test]
fn standard_input_is_read() {
    let lab = Lab::new();
    let run = Run::with_input(
        &mut lab.command(
            lab::program(),
            "members check - --config-only --show-effective",
        ),
        UNIT.as_bytes(),
    );
    run.succeeds().says("--snapshot-count at <stdin>:4:3");
}

#[test]
fn no_password_is_printed() {
    let lab = Lab::new();
    let files = [
        "ETCD_NAME=\"a\nETCDCTL_USER=root:sesame\nETCD_ROOT_PASSWORD=sesame\n",
        "ETCD_NAME=a\nexport ETCD_ROOT_PASSWORD=sesame\nETCD_DISCOVERY_PASSWORD=sesame\n",
        "ETCD_ADVERTISE_CLIENT_URLS=https://root:sesame@a:2379\n",
        "etcd --discovery-user=root:sesame\n",
    ];
    for (text, flags) in files
        .into_iter()
        .flat_map(|text| ["", "-o json", "--etcd-version 3.6"].map(|flags| (text, flags)))
    {
        lab.write("file", text);
        let run = lab.run(&format!(
            "members check file --config-only --show-effective {flags}"
        ));
        assert!(!run.to_string().contains("sesame"), "{run}");
    }
}

#[test]
fn a_copy_of_a_unit_or_a_drop_in_is_not_blamed_for_what_stayed_behind() {
    let lab = Lab::new();
    lab.write(
        "copy",
        "[Service]\nEnvironmentFile=-/etc/etcd.conf\nExecStart=/bin/etcd --listen-peer-urls=http://${IP}:2380\n",
    );
    lab.json("members check copy --offline --rootfs .")
        .warns(&[])
        .says("not on this machine");
    reads_name("[Service]\nEnvironment=ETCD_NAME=a\n", "");
    check(
        "[Service]\nExecStart=\nExecStart=/bin/etcd --name=${NAME}\n",
        "",
    )
    .warns(&[]);
    check("[Service]\nEnvironment=ETCD_NAME=a\n[Install]\n", "")
        .fails_only_with("member-start-refused");
    check(member('a') + "ETCD_DEBUG=false\n", "").warns(&[]);
}
