//! `snapshot save` and `inspect` against etcd's own programs.

use lab::{EtcdSpec, Lab, Run, tool};

use super::measure;

const VALUE_BYTES: usize = 4000;
const KEYS_A_CALL: usize = 450;
const MOST_MIB: f64 = 32.0;

pub fn print() {
    println!(
        "\n| Members | MB | Keys | `save`, s | MiB | etcdctl, s | MiB | `inspect`, s | MiB | \
         `etcdutl snapshot status`, s | MiB |"
    );
    println!("|---|---|---|---|---|---|---|---|---|---|---|");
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
        let readers = [
            lab.command(lab::program(), "snapshot inspect saved.db"),
            lab.command(tool("etcd-3.5", "etcdutl"), "snapshot status saved.db"),
        ];
        let [inspect, status] = measure(&lab, readers, 0, runs, ":");
        let cells = [&save, &etcdctl, &inspect, &status]
            .map(|it| format!("{:.2} | {:.0}", it.milliseconds / 1e3, it.peak_mib));
        let bytes = lab.path("saved.db").metadata().unwrap().len();
        println!(
            "| {size} | {} | {} | {} |",
            bytes / 1_000_000,
            calls * KEYS_A_CALL,
            cells.join(" | ")
        );
        assert!(save.peak_mib.max(inspect.peak_mib) < MOST_MIB);
    }
}
