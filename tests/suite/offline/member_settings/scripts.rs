//! Scripts that start etcd or write its files, and files of flags.

use lab::Lab;

use super::{check, effective};

fn script(body: &str) -> String {
    format!("#!/bin/bash\n{body}\n")
}

#[test]
fn a_script_gives_etcd_the_name_that_it_gives_under_bash() {
    let lab = Lab::new();
    lab.write(
        "bin/etcd",
        "#!/bin/sh\nwhile [ $# -gt 0 ]; do [ \"$1\" = --name ] && printf %s \"$2\"; shift; done; \
         true\n",
    );
    lab.write("settings", "NAME=sourced\n");
    lab.sh("chmod +x bin/etcd");
    for body in [
        "A=(--name 'a b'); A+=(--max-wals 5); etcd \"${A[@]}\"",
        "N=(x y); I=1; etcd --name ${N[$I]}",
        "A='--max-wals 5'; A+=' --name a'; exec etcd $A",
        "run() { local n=$1; etcd --name \"$n\"; }\nrun a",
        "function run {\n  etcd \"$@\"\n}\nrun --name a",
        ": ${N:=a}; etcd --name ${M:-${N}-1}",
        "etcd --version >/dev/null; command -v etcd >/dev/null; nice -n 1 etcd --name a 2>&1 | cat",
        "cat >/dev/null <<-'END'\n\tit's $(not run\n\tEND\netcd --name a",
        "X=$(echo ')' \"'\"); [[ $X =~ ^(a|b) ]] && true; etcd --name a",
        "case x in etcd) true;; (*) true;; esac; if true; then N=a; etcd --name $N; fi",
        "for n in a; do env X=1 etcd --name $n; done",
        "set -- --name a; C='etcd'; eval $C \"$@\"",
        ". ./settings; bash -ec \"etcd --name $NAME\"",
        "A=\"--max-wals $((2 + 3)) --name a\"; if false; then A=\"$A --enable-pprof\"; fi; etcd $A",
    ] {
        lab.write("file", script(body));
        let expected = lab.sh("PATH=$PWD/bin:$PATH bash file");
        let run = lab
            .json("members check file --config-only --show-effective")
            .warns(&[]);
        assert_eq!(effective(&run, "name"), &expected, "{body}");
    }
}

#[test]
fn what_only_a_run_could_tell_stays_unknown() {
    for body in [
        "etcd --name $(hostname)",
        "etcd --name ${1:-a}",
        "N=a; [ -f x ] && N=b; etcd --name $N",
        "N=a; read -p 'name: ' N; etcd --name=$N",
        ". /nowhere/settings; etcd --name ${N:-a}",
        "if [ -d x ]; then exec etcd --name a; fi\nexec etcd --name b",
        "$PROGRAM --name $N --listen-peer-urls http://127.0.0.1:2380",
    ] {
        let run = check(script(body), "").warns(&[]);
        assert!(
            effective(&run, "name").is_null() && !run.has("member-form"),
            "{body}\n{run}"
        );
    }
}

#[test]
fn members_that_a_script_starts_side_by_side_are_checked_together() {
    let body = "for i in 1 2; do
  etcd --name m$i --data-dir /srv/m$i --listen-peer-urls http://127.0.0.1:2380$i \\
    --initial-advertise-peer-urls http://127.0.0.1:2380$i --initial-cluster m1=http://127.0.0.1:23801,m2=http://127.0.0.1:23802 \\
    --listen-client-urls http://127.0.0.1:2379$i --advertise-client-urls http://127.0.0.1:2379$i &
done";
    check(script(body), "").warns(&[]).says("m1, m2 agree");
    check(script(&body.replace("/srv/m$i", "/srv/m")), "").fails_only_with("member-duplicate");
}

#[test]
fn a_missing_backslash_loses_the_flags_after_it() {
    for end in ["", " \\ "] {
        let run = check(
            script(&format!(
                "etcd --max-wals 5{end}\n  --name a \\\n  --data-dir /srv/a"
            )),
            "",
        );
        assert_eq!(
            run.fails_only_with("member-line-dropped").findings()[0]["location"]["line"],
            3
        );
    }
}

#[test]
fn an_installer_is_judged_by_what_it_writes() {
    let body = "ETCD_VER=v3.4.30
ETCD_NAME=$(hostname -s)
ADDRESS=$1
sudo mv etcd /usr/local/bin
cat <<END | sudo tee $PREFIX/etcd.env >/dev/null
ETCD_NAME=$ETCD_NAME
ETCD_LISTEN_PEER_URLS=http://$ADDRESS:2380
ETCD_MAX_WALS=5
END
cat >etcd.service <<END
[Service]
EnvironmentFile=$PREFIX/etcd.env
ExecStart=/usr/local/bin/etcd \\
  --debug \\\\
  --max-snapshots=\\${ETCD_MAX_WALS}
END
systemctl start etcd";
    for text in [script(body), body.to_owned(), format!("{{\n{body}\n}}")] {
        let run = check(&text, "").warns(&[]);
        assert_eq!(effective(&run, "max-snapshots"), "5");
        assert!(
            effective(&run, "name").is_null() && run.json["members"][0]["etcdVersion"] == "3.4",
            "{run}"
        );
    }
    let run = check(script(&body.replace("--debug", "--debgu")), "")
        .fails_only_with("member-setting-unknown");
    assert_eq!(
        run.findings()[0]["location"],
        serde_json::json!({"file": "file", "line": 15, "column": 3})
    );
    check(script(&body.replace("--debug", "--name=a")), "")
        .fails_only_with("member-flag-and-variable");
}

#[test]
fn other_ways_to_write_a_file() {
    const PEERS: &str = "http://127.0.0.1:2380";
    for body in [
        format!(
            "cat >/tmp/c.yml <<END\nname: a\nmax-wals: $N\nlisten-peer-urls: {PEERS}\nEND\netcd \
             --config-file /tmp/c.yml"
        ),
        format!(
            "echo ETCD_NAME=a >/etc/etcd.env\necho \"ETCD_LISTEN_PEER_URLS={PEERS}\" | tee -a \
             /etc/etcd.env"
        ),
        format!(
            "ssh host 'cat > /etc/etcd.env' \
             <<END\nETCD_NAME=a\n$MORE\nETCD_LISTEN_PEER_URLS={PEERS}\nEND"
        ),
        "kubectl apply -f - <<END\nkind: Pod\nspec:\n  containers:\n  - command: [etcd, --name=a, \
         --data-dir=$D]\nEND"
            .to_owned(),
    ] {
        let run = check(script(&body), "").warns(&[]);
        assert_eq!(effective(&run, "name"), "a", "{body}");
        assert_eq!(run.json["members"].as_array().unwrap().len(), 1, "{body}");
    }
}

#[test]
fn a_script_is_never_read_as_a_file_of_variables() {
    for body in [
        "ETCD_NAME=$(hostname)\nyum install -y etcd\nsed -i \
         \"s/^ETCD_NAME=.*/ETCD_NAME=$ETCD_NAME/\" /etc/etcd/etcd.conf",
        "cat >/etc/etcd.env <<END\nETCD_LISTEN_PEER_URLS=@URL@\nEND\nsed -i \"s|@URL@|$1|\" \
         /etc/etcd.env",
    ] {
        for text in [script(body), body.to_owned()] {
            check(text, "").warns(&["member-form"]).says("is a script");
        }
    }
    check(script("mkdir /x\necho done"), "").fails_only_with("member-form");
}

#[test]
fn scripts_without_an_end_are_cut_short() {
    let rounds = "for i in 1 2 3 4 5 6 7 8 9; do ".repeat(20);
    for body in [
        "f() { f; f; f; }; f",
        "A='eval $A; eval $A'; eval $A",
        &rounds,
        &"if a; then ( ".repeat(9_000),
        &"f() ".repeat(9_000),
    ] {
        check(script(&format!("{body}\n# etcd")), "").succeeds();
    }
}

#[test]
fn a_file_of_flags_is_split_as_a_shell_would() {
    for text in [
        "# a comment\n--name a\n--data-dir=${STATE}/etcd\n",
        "- --name=a\n- --max-wals=5\n",
        "-name 'a' \\\n -max-wals 5",
    ] {
        let run = check(text, "").warns(&[]);
        assert!(
            effective(&run, "name") == "a" && run.json["members"][0]["form"] == "flags",
            "{run}"
        );
    }
    check("--name=a\n--max-wals=many\n", "").fails_only_with("member-value-invalid");
}

#[test]
fn a_script_that_cannot_start_says_why() {
    check(script("etcd --name a").replace('\n', "\r\n"), "")
        .fails_only_with("file-encoding")
        .says("carriage return");
    check(script("C='etcd --name a'\nexec \"$C\""), "")
        .fails_only_with("member-start-refused")
        .says("one word");
    check(
        "kind: Pod\nspec: {containers: [{name: etcd, command: [etcd --name a]}]}",
        "",
    )
    .fails_with("member-start-refused");
}
