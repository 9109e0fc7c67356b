//! What a playbook relies on, and what a person reads at 80 and at 120 columns.

use lab::Run;

use super::cluster::{Cluster, spec};
use super::network::Network;

const QUOTA: &str = "restart --set quota-backend-bytes=8589934592";

#[test]
fn a_command_that_is_run_again_changes_nothing() {
    let network = Network::new(&["a", "b", "c", "d"]);
    assert_eq!(
        network.bootstrap(&["a", "b", "c"], "").json["changed"],
        true
    );
    let state = || (network.files("c"), network.on("a", "pgrep -x etcd"));
    let changes_nothing = |again: &dyn Fn() -> Run| {
        let before = state();
        let run = again().succeeds();
        assert!(run.json["changed"] == false && state() == before, "{run}");
    };
    changes_nothing(&|| network.bootstrap(&["a", "b", "c"], ""));
    changes_nothing(&|| network.change("renew --if-expires-within 30d"));
    changes_nothing(&|| network.change("restart --set election-timeout=500"));
    for command in [QUOTA, "add d={d}", "remove d"] {
        assert_eq!(network.change(command).json["changed"], true);
        changes_nothing(&|| network.change(command));
    }
    assert_eq!(
        network.change("renew --if-expires-within 2y").json["changed"],
        true
    );
    changes_nothing(&|| network.change("remove d").says("there is no member d"));

    // The directory has the value, and the member does not run with it.
    network.edit("c/members/b/etcd.env", "8589934592", "4294967296");
    network
        .product("members check --ssh --dir c")
        .warns(&[
            "member-disagreement",
            "member-unsafe-setting",
            "member-unsafe-setting",
            "member-unsafe-setting",
        ])
        .says("quota-backend-bytes");
    let plan = network
        .attempt("restart --set quota-backend-bytes=4294967296 --dry-run")
        .succeeds();
    assert_eq!(plan.fields("steps", "summary").len(), 3);

    let history = network.json("members history --dir c").succeeds();
    assert_eq!(
        history.fields("history", "command")[3..7],
        [QUOTA, QUOTA, "add d=192.0.2.14", "add d=192.0.2.14"],
        "{history}"
    );
    assert_eq!(
        history.fields("history", "outcome")[3..5],
        ["started", "done"]
    );

    // What git takes holds no key, and is enough to see the settings.
    network.sh("cd c; git init -q; git add -A");
    let taken = network.sh("cd c; git ls-files");
    assert!(
        [
            "cluster.json",
            "members/a/etcd.env",
            "ca/ca.crt",
            "history.jsonl"
        ]
        .iter()
        .all(|file| taken.contains(file)),
        "{taken}"
    );
    assert!(
        !taken.contains("snapshots/") && !taken.contains("backups/"),
        "{taken}"
    );
    assert_eq!(
        network.sh("cd c; git grep -l --cached 'PRIVATE KEY' || true"),
        ""
    );
}

#[test]
fn a_plan_has_each_hosts_diff_and_a_refresh_shows_what_changed() {
    let network = Network::new(&["a", "b"]);
    network.bootstrap(&["a"], "");
    let plan = network.attempt(&format!("{QUOTA} --dry-run")).succeeds();
    let step = &plan.json["steps"][0];
    assert_eq!(
        (&step["kind"], &step["hosts"][0], &plan.json["changed"]),
        (&"restart".into(), &"192.0.2.11".into(), &false.into())
    );
    assert_eq!(step["files"][0]["path"], "/etc/etcd/etcd.env");
    assert_eq!(
        step["files"][0]["diff"],
        serde_json::json!(["+ETCD_QUOTA_BACKEND_BYTES=8589934592"])
    );
    let text = Run::of(&mut network.command(
        lab::program(),
        "members add b=192.0.2.12 --dir c --ssh --dry-run",
    ))
    .succeeds();
    let text = text
        .says("192.0.2.12:/etc/etcd/pki/peer.key\n         +a private key\n")
        .says("+ETCD_NAME=b");
    assert!(!text.stdout.contains("BEGIN"), "{text}");

    let refresh = || {
        network
            .product("members adopt --refresh --dir c --ssh {a}")
            .succeeds()
    };
    refresh();
    assert_eq!(refresh().json["changed"], false);
    network.on("a", "echo ETCD_MAX_WALS=9 >>/etc/etcd/etcd.env");
    assert_eq!(
        refresh().json["files"][0]["diff"],
        serde_json::json!(["+ETCD_MAX_WALS=9"])
    );
}

#[test]
fn a_terminal_gets_lines_that_fit_and_commands_that_are_whole() {
    let cluster = Cluster::new(lab::etcd_release());
    let lab = &cluster.lab;
    // script(1) gives the program a real terminal.
    let in_terminal = |columns: usize, arguments: &str| {
        let mut script = lab.command("script", "-qec");
        let call = format!(
            "stty cols {columns} rows 50; NO_COLOR=1 {} {arguments}",
            lab::program()
        );
        let text = Run::of(script.args([&call, "/dev/null"]))
            .stdout
            .replace("\r\n", "\n");
        for line in text
            .lines()
            .map(|line| line.rsplit(['\r', 'K']).next().unwrap_or(line))
        {
            let is_unbreakable =
                line.contains("kubeadm-etcd") || line.contains("https://127.0.0.1");
            assert!(
                line.chars().count() <= columns || is_unbreakable,
                "{line}\n{text}"
            );
        }
        text
    };
    let members = ["a", "b", "c"].map(spec).join(",");
    let made = in_terminal(
        80,
        &format!(
            "members bootstrap --dir c --in-place --algorithm ECDSA-P256 --member {members} {}",
            lab::Etcd::QUICK_SETTINGS
        ),
    );
    assert!(
        made.matches("created").count() == 1 && made.contains("more; -v lists them"),
        "{made}"
    );
    for (name, gibibytes) in [("a", 2_u64), ("b", 8), ("c", 8)] {
        let file = format!("c/members/{name}/etcd.env");
        lab.write(
            &file,
            format!(
                "{}ETCD_QUOTA_BACKEND_BYTES={}\n",
                lab.read(&file),
                gibibytes << 30
            ),
        );
    }
    cluster.start("c");

    for columns in [80, 120] {
        let status = in_terminal(columns, "members status --dir c");
        assert!(
            status.contains(
                "kubeadm-etcd members restart --set quota-backend-bytes=8589934592 --dir c --ssh\n"
            ),
            "{status}"
        );
        assert!(
            status
                .lines()
                .filter(|line| line.contains("leader"))
                .all(|line| line.len() <= columns),
            "{status}"
        );
        in_terminal(columns, "members restart --dir c --apply ./apply --dry-run");
    }
    lab.json("members status --dir c --strict")
        .exits(1)
        .says("quotas differ");
    let expiring = lab
        .json("check-expiration --dir c --offline --at 350d")
        .warns(&["cert-expiring"]);
    expiring.says("members/c/pki/peer");

    let call = "members status --user=root --config /root/absent.yaml";
    Run::of(
        lab.command(lab::program(), call)
            .env("ETCDCTL_PASSWORD", "x"),
    )
    .exits(2)
    .says("/root/absent.yaml");
}
