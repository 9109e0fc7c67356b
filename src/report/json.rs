//! The report for programs.

use serde_json::{Value, json};

use super::{Finding, Report};

const SCHEMA_VERSION: u32 = 1;

pub(super) fn render(report: &Report) -> String {
    let mut object = json!({
        "schemaVersion": SCHEMA_VERSION,
        "ok": !report.failed(),
        "findings": report.findings.iter().map(finding).collect::<Vec<_>>(),
        "actions": report.actions,
        "skipped": report.skipped,
        "passed": report.passed,
    });
    if let Some(object) = object.as_object_mut() {
        object.extend(report.fields.clone());
    }
    format!("{object:#}\n")
}

fn finding(finding: &Finding) -> Value {
    let location = finding.location.as_ref().map(|location| match location.position() {
        Some(position) => json!({"file": location.file(), "line": position.line, "column": position.column}),
        None => json!({"file": location.file()}),
    });
    json!({
        "code": finding.code.name,
        "severity": finding.severity,
        "message": finding.message,
        "fix": finding.fix,
        "location": location,
        "allowed": finding.allowed,
    })
}
