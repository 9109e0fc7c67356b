//! Saving and reading snapshots, against etcd's own programs.

use lab::{EtcdSpec, Lab, Run, tool};

use super::{Measure, measure};

const VALUE_BYTES: usize = 4000;
const KEYS_A_CALL: usize = 450;
const MOST_MIB: f64 = 32.0;

pub fn print() {
    let mut reading = Vec::new();
    println!(
        "\n| Members | MB | Keys | `save`, s | MiB | etcdctl, s | MiB |\n|---|---|---|---|---|---|---|"
    );
    for (size, megabytes, runs) in [(1, 300, 5), (3, 300, 5), (1, 3000, 3)] {
        let lab = Lab::new();
        let flags = "--quota-backend-bytes 8000000000 --max-txn-ops 500 --max-request-bytes \
                     2000000 --snapshot-count 100 --heartbeat-interval 500 --election-timeout 5000";
        let etcd = EtcdSpec {
            flags: flags.to_owned(),
            ..EtcdSpec::mutual(&super::Ca::new("etcd"), size)
        }
        .start(&lab);
        let calls = megabytes * 1_000_000 / 4096 / KEYS_A_CALL;
        let value = "v".repeat(VALUE_BYTES);
        for call in 0..calls {
            let puts: String = (0..KEYS_A_CALL)
                .map(|key| format!("put /registry/pods/{call}/{key} {value}\n"))
                .collect();
            Run::with_input(
                &mut etcd.etcdctl_for(&lab, "txn --command-timeout 60s"),
                format!("\n{puts}\n\n").as_bytes(),
            )
            .succeeds();
        }
        let theirs = etcd.etcdctl_for(&lab, "snapshot save saved.db");
        let mut ours = lab.command(lab::program(), "snapshot save saved.db");
        ours.args(theirs.get_args().take_while(|word| *word != "snapshot"));
        let [save, etcdctl] = measure(&lab, [ours, theirs], 0, runs, "rm -f saved.db*; sync");
        let megabytes = lab.path("saved.db").metadata().unwrap().len() / 1_000_000;
        println!(
            "| {size} | {megabytes} | {} | {} |",
            calls * KEYS_A_CALL,
            cells(&[&save, &etcdctl])
        );
        assert!(save.peak_mib < MOST_MIB);
        drop(etcd);
        if size == 1 {
            reading.push(format!("| {megabytes} | {} |", read(&lab)));
        }
    }
    println!(
        "\n| MB | SHA-256, s | MiB | `inspect`, s | MiB | `verify`, s | MiB | `objects`, s | MiB | `etcdutl snapshot status`, s | MiB |"
    );
    println!(
        "|---|---|---|---|---|---|---|---|---|---|---|\n{}",
        reading.join("\n")
    );
}

/// PATH is empty for `verify`, since a trial restore would measure etcd.
fn read(lab: &Lab) -> String {
    let ours = |command: &str| {
        lab.command(
            "env",
            &format!("PATH= {} snapshot {command} saved.db", lab::program()),
        )
    };
    let readers = [
        lab.command("openssl", "dgst -sha256 saved.db"),
        ours("inspect"),
        ours("verify"),
        ours("objects"),
        lab.command(tool("etcd-3.5", "etcdutl"), "snapshot status saved.db"),
    ];
    let [sha256, inspect, verify, objects, status] = measure(lab, readers, 0, 5, ":");
    assert!(
        [&inspect, &verify, &objects]
            .iter()
            .all(|it| it.peak_mib < MOST_MIB)
    );
    cells(&[&sha256, &inspect, &verify, &objects, &status])
}

fn cells(results: &[&Measure]) -> String {
    let cell = |it: &&Measure| format!("{:.2} | {:.0}", it.milliseconds / 1e3, it.peak_mib);
    results.iter().map(cell).collect::<Vec<_>>().join(" | ")
}
