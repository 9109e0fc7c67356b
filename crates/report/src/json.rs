//! The report for programs.

use serde::Serialize;

use super::{Action, Finding, Report, Severity, Skipped};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Document<'a> {
    schema_version: u32,
    ok: bool,
    changed: bool,
    findings: Vec<Entry<'a>>,
    actions: &'a [Action],
    skipped: &'a [Skipped],
    passed: &'a [String],
    #[serde(flatten)]
    fields: &'a serde_json::Map<String, serde_json::Value>,
}

#[derive(Serialize)]
struct Entry<'a> {
    code: &'a str,
    severity: Severity,
    message: &'a str,
    fix: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    command: Option<&'a str>,
    location: Option<Place<'a>>,
    allowed: bool,
}

#[derive(Serialize)]
struct Place<'a> {
    file: &'a str,
    #[serde(flatten)]
    position: Option<super::location::Position>,
}

pub(super) fn render(report: &Report) -> serde_json::Result<String> {
    let document = Document {
        schema_version: 1,
        ok: !report.failed(),
        changed: report.has_changed(),
        findings: report.findings.iter().map(entry).collect(),
        actions: &report.actions,
        skipped: &report.skipped,
        passed: &report.passed,
        fields: &report.fields,
    };
    Ok(serde_json::to_string_pretty(&document)? + "\n")
}

fn entry(finding: &Finding) -> Entry<'_> {
    let Finding {
        code,
        severity,
        message,
        fix,
        location,
        ..
    } = finding;
    let location = location.as_ref().map(|location| Place {
        file: location.file(),
        position: location.position(),
    });
    Entry {
        code: code.name,
        severity: *severity,
        message,
        fix: fix.to_string(),
        command: fix.line(),
        location,
        allowed: finding.is_allowed(),
    }
}
