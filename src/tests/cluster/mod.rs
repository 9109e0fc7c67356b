//! Tables over built states of a running cluster, at a fixed time.

mod advice;
mod built;
mod endpoint;
mod live_etcd;
mod membership;
mod one_cluster;
mod running;
mod space;
mod status;

use built::Cluster;

use crate::report::Findings;

/// A change to three healthy members; the findings, each as `SEVERITY CODE`; and a piece of what the rule says.
type Row = (fn(&mut Cluster), &'static [&'static str], &'static str);

#[track_caller]
fn table(rule: impl Fn(&Cluster) -> Findings, rows: &[Row]) {
    for (index, (change, expected, piece)) in rows.iter().enumerate() {
        let mut cluster = Cluster::of(3);
        change(&mut cluster);
        let Findings { list, passed, skipped } = rule(&cluster);
        let codes: Vec<_> = list.iter().map(|it| format!("{} {}", it.severity.name(), it.code.name)).collect();
        let findings = list.iter().map(|finding| format!("{} => {}", finding.message, finding.fix));
        let skipped = skipped.iter().map(|skipped| format!("skipped {}: {}", skipped.check, skipped.reason));
        let said = findings.chain(passed).chain(skipped).collect::<Vec<_>>().join("\n");
        assert_eq!(codes, *expected, "row {index}:\n{said}");
        assert!(said.contains(piece), "row {index} lacks {piece:?}:\n{said}");
    }
}
