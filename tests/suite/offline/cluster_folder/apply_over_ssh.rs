//! scripts/apply-over-ssh, with stand-ins for the programs that would leave the test's folder.

use crate::lab::{Lab, Run, project_file};

const STAND_INS: &str = r#"
mkdir bin units
program() { printf '#!/bin/sh\n%s\n' "$2" >"bin/$1"; chmod +x "bin/$1"; }
program ssh 'for line; do :; done; exec sh -c "$line"'
program sudo 'shift; exec "$@"'
program systemctl 'echo "$*" >>calls'
program install 'if [ "$1" = -d ]; then for last; do :; done; mkdir "$last"; else cp "$3" "units/${4##*/}"; fi'
program etcd ''
"#;

#[test]
fn the_files_arrive_between_a_stop_and_a_start() {
    let lab = Lab::new();
    lab.sh(STAND_INS);
    let target = lab.at("host/it's $HOME");
    let paths = format!(
        "--install-dir {} --data-dir {} --etcd-binary {}",
        shlex::try_quote(&target).unwrap(),
        lab.at("host/data"),
        lab.at("bin/etcd")
    );
    lab.run(&format!(
        "members bootstrap --dir c --algorithm ECDSA-P256 --member a=127.0.0.1 {paths} --allow member-value-mangled"
    ))
    .succeeds();
    let apply = |action| {
        let mut script = lab.command(project_file("scripts/apply-over-ssh"), "");
        script.env("PATH", format!("{}:{}", lab.at("bin"), std::env::var("PATH").unwrap()));
        script.envs([("MEMBER_ACTION", action), ("MEMBER_HOST", "127.0.0.1"), ("MEMBER_DIR", "c/members/a")]);
        Run::of(script.envs([("MEMBER_INSTALL_DIR", target.as_str()), ("MEMBER_UNIT", "etcd.service")]))
    };

    apply("restart").succeeds();
    let mut expected = lab.files("c/members/a");
    assert_eq!(expected.remove("etcd.service").unwrap().1, lab.read("units/etcd.service").into_bytes());
    assert!(lab.files(&target) == expected && lab.path("host/data/a").is_dir());
    let calls = || lab.sh("grep -v ^cat calls | cut -d' ' -f1 | xargs || true; : >calls");
    assert_eq!(calls(), "stop daemon-reload enable start\n");

    apply("stop").succeeds();
    assert_eq!(calls(), "disable\n");
    lab.remove("bin/etcd");
    apply("restart").exits(1).logs("is not installed here");
    assert_eq!(calls(), "\n", "the member was stopped for nothing");
}
