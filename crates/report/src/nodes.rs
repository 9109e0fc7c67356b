//! One report for several nodes.

use serde_json::{Value, json};

use super::{Action, Finding, Findings, Report, Skipped};

/// Returns each item once, with the names of the nodes that have it.
fn grouped<'a, Item>(
    items: impl Iterator<Item = (&'a str, Item)>,
    is_same: impl Fn(&Item, &Item) -> bool,
) -> impl Iterator<Item = (String, Item)> {
    let mut groups: Vec<(Vec<&str>, Item)> = Vec::new();
    for (node, item) in items {
        match groups.iter_mut().find(|(_, first)| is_same(first, &item)) {
            Some((nodes, _)) => nodes.push(node),
            None => groups.push((vec![node], item)),
        }
    }
    groups
        .into_iter()
        .map(|(nodes, item)| (text::distinct(nodes).join(", "), item))
}

impl Report {
    /// Takes in the report of each node. What several nodes say alike is said once.
    pub fn merge(&mut self, reports: Vec<(String, Report)>) {
        let each = || reports.iter().map(|(node, report)| (node.as_str(), report));
        let findings =
            each().flat_map(|(node, report)| report.findings.iter().map(move |it| (node, it)));
        let passed =
            each().flat_map(|(node, report)| report.passed.iter().map(move |it| (node, it)));
        let skipped =
            each().flat_map(|(node, report)| report.skipped.iter().map(move |it| (node, it)));
        let is_same = |one: &&Finding, other: &&Finding| {
            one.is(other.code) && one.message == other.message && one.fix == other.fix
        };

        self.add(Findings {
            list: grouped(findings, is_same)
                .map(|(nodes, finding)| Finding {
                    message: format!("{nodes}: {}", finding.message),
                    cause: None,
                    ..finding.clone()
                })
                .collect(),
            passed: grouped(passed, PartialEq::eq)
                .map(|(nodes, passed)| format!("{nodes}: {passed}"))
                .collect(),
            skipped: grouped(skipped, PartialEq::eq)
                .map(|(nodes, skipped)| Skipped {
                    check: format!("{nodes}: {}", skipped.check),
                    ..skipped.clone()
                })
                .collect(),
        });

        let mut results = Vec::new();
        for (node, report) in reports {
            let is_ok = !report.failed();
            let has_changed = report.has_changed();
            self.has_acted |= has_changed;
            let mut result = report.fields;
            result.extend([
                ("host".to_owned(), json!(node)),
                ("ok".to_owned(), json!(is_ok)),
                ("changed".to_owned(), json!(has_changed)),
            ]);
            results.push(Value::Object(result));

            let on_node = |Action { action, path }| action.of(format!("{node}:{path}"));
            self.actions.extend(report.actions.into_iter().map(on_node));
            if !report.lines.is_empty() {
                self.say(format!("{node}:"));
                self.say_all(report.lines.iter().map(|line| format!("  {line}")));
            }
            for mut sample in report.samples {
                sample.labels.push(("node", node.clone()));
                self.samples.push(sample);
            }
        }
        self.set("nodes", results);
    }
}
