//! The report for Prometheus, in the format of node_exporter's textfile collector.

use std::collections::{BTreeMap, HashSet};

use super::Report;
use crate::gauge::{Gauge, Sample, Watch, escaped};

const OK: Gauge = Gauge {
    name: "ok",
    help: "1 if the run passed, and 0 if it failed.",
};
const LAST_RUN: Gauge = Gauge {
    name: "last_run_timestamp_seconds",
    help: "When the run began, in Unix time.",
};
const FINDINGS: Gauge = Gauge {
    name: "findings",
    help: "How many findings have this code and severity.",
};

/// A collector drops a file that has a series twice, or a gauge in two places.
pub(super) fn lines(report: &Report) -> Vec<String> {
    let watch = report.watch.as_ref();
    let of_run = watch.map_or(Vec::new(), |watch| verdict(report, watch));
    let shared = watch.map_or(Vec::new(), |watch| {
        vec![("command", watch.command), ("target", &watch.target)]
    });
    let mut gauges = Vec::<(&str, Vec<String>)>::new();
    let mut seen = HashSet::new();
    for Sample {
        name,
        help,
        labels,
        value,
    } in of_run.iter().chain(&report.samples)
    {
        let labels = shared
            .iter()
            .copied()
            .chain(labels.iter().map(|(name, value)| (*name, value.as_str())));
        let labels: Vec<_> = labels
            .map(|(name, value)| format!("{name}=\"{}\"", escaped(value)))
            .collect();
        let series = format!("kubeadm_etcd_{name}{{{}}}", labels.join(","));
        let line = format!("{series} {value}");
        match gauges.iter_mut().find(|(known, _)| known == name) {
            _ if !seen.insert(series) => {}
            Some((_, lines)) => lines.push(line),
            None => {
                let head = [
                    format!("# HELP kubeadm_etcd_{name} {help}"),
                    format!("# TYPE kubeadm_etcd_{name} gauge"),
                ];
                gauges.push((name, head.into_iter().chain([line]).collect()));
            }
        }
    }
    gauges.into_iter().flat_map(|(_, lines)| lines).collect()
}

fn verdict(report: &Report, watch: &Watch) -> Vec<Sample> {
    let mut counts = BTreeMap::<_, u64>::new();
    for finding in &report.findings {
        *counts
            .entry((finding.severity, finding.code.name))
            .or_default() += 1;
    }
    let by_code = counts.into_iter().map(|((severity, code), count)| {
        FINDINGS.sample(&[("code", code), ("severity", severity.name())], count)
    });
    [
        OK.sample(&[], !report.failed()),
        LAST_RUN.sample(&[], watch.time.as_second()),
    ]
    .into_iter()
    .chain(by_code)
    .collect()
}
