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
mod strain;

use built::Cluster;
use report::Findings;

/// A change to three healthy members; the findings, each as `SEVERITY CODE`; and a piece of what
/// the rule says.
type Row = (fn(&mut Cluster), &'static [&'static str], &'static str);

#[track_caller]
fn table(rule: impl Fn(&Cluster) -> Findings, rows: &[Row]) {
    for (index, (change, expected, piece)) in rows.iter().enumerate() {
        let mut cluster = Cluster::of(3);
        change(&mut cluster);
        assert_says(&rule(&cluster), expected, piece, &format!("row {index}"));
    }
}

#[track_caller]
fn assert_says(
    Findings {
        list,
        passed,
        skipped,
    }: &Findings,
    expected: &[&str],
    piece: &str,
    row: &str,
) {
    let codes: Vec<_> = list
        .iter()
        .map(|it| format!("{} {}", it.severity.name(), it.code.name))
        .collect();
    let findings = list
        .iter()
        .map(|finding| format!("{} => {}", finding.message, finding.fix));
    let skipped = skipped
        .iter()
        .map(|skipped| format!("skipped {}: {}", skipped.check, skipped.reason));
    let said = findings
        .chain(passed.iter().cloned())
        .chain(skipped)
        .collect::<Vec<_>>()
        .join("\n");
    assert_eq!(codes, expected, "{row}:\n{said}");
    assert!(
        list.is_empty() || !piece.is_empty(),
        "{row} must name a piece of what is said:\n{said}"
    );
    assert!(said.contains(piece), "{row} lacks {piece:?}:\n{said}");
    lab::record_codes(list.iter().map(|finding| finding.code.name));
}
