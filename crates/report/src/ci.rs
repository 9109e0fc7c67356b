//! Reports for CI systems: JUnit XML, SARIF 2.1.0 and GitHub's workflow commands.

use std::collections::{BTreeMap, HashSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Finding, Location, Report, Severity, printable};

const TOOL: &str = "kubeadm-etcd";

fn with_fix(finding: &Finding) -> String {
    let allowance = if finding.is_allowed() {
        "\nignored by --allow"
    } else {
        ""
    };
    format!(
        "{}\nfix: {}{allowance}",
        printable(&finding.message),
        printable(&finding.fix.to_string())
    )
}

fn xml(text: &str) -> String {
    let lines: Vec<_> = text.split('\n').map(printable).collect();
    let escapes = [
        ('&', "&amp;"),
        ('<', "&lt;"),
        ('>', "&gt;"),
        ('"', "&quot;"),
        ('\n', "&#10;"),
    ];
    escapes
        .iter()
        .fold(lines.join("\n"), |text, (raw, escaped)| {
            text.replace(*raw, escaped)
        })
}

pub(super) fn junit(report: &Report) -> String {
    let case = |class: &str, name: &str, body: &str| {
        format!(
            "    <testcase classname=\"{}\" name=\"{}\" time=\"0\">{body}</testcase>\n",
            xml(class),
            xml(name)
        )
    };
    let mut cases = Vec::new();
    for finding in &report.findings {
        let code = finding.code.name;
        let text = xml(&with_fix(finding));
        let body = if report.policy.fails(finding) {
            format!(
                "<failure type=\"{code}\" message=\"{}\">{text}</failure>",
                xml(&finding.message)
            )
        } else {
            format!(
                "<system-out>{}: {text}</system-out>",
                finding.severity.name()
            )
        };
        cases.push(match &finding.location {
            Some(location) => case(location.file(), &format!("{code} at {location}"), &body),
            None => case(TOOL, code, &body),
        });
    }
    let with_findings: HashSet<_> = report
        .findings
        .iter()
        .flat_map(|it| &it.location)
        .map(Location::file)
        .collect();
    let clean = report
        .inputs
        .iter()
        .filter(|input| !with_findings.contains(input.as_str()));
    cases.extend(clean.map(|input| case(input, "no findings", "")));
    cases.extend(report.passed.iter().map(|passed| case(TOOL, passed, "")));
    for skipped in &report.skipped {
        cases.push(case(
            TOOL,
            &skipped.check,
            &format!("<skipped message=\"{}\"/>", xml(&skipped.reason)),
        ));
    }
    let failures = report
        .findings
        .iter()
        .filter(|finding| report.policy.fails(finding))
        .count();
    let counts = format!(
        "tests=\"{}\" failures=\"{failures}\" errors=\"0\"",
        cases.len()
    );
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {counts}>\n  <testsuite \
         name=\"{TOOL}\" {counts} skipped=\"{}\" time=\"0\">\n{}  </testsuite>\n</testsuites>\n",
        report.skipped.len(),
        cases.concat()
    )
}

#[derive(Serialize)]
struct SarifLog<'a> {
    #[serde(rename = "$schema")]
    schema: &'a str,
    version: &'a str,
    runs: [SarifRun<'a>; 1],
}

#[derive(Serialize)]
struct SarifRun<'a> {
    #[serde(flatten)]
    about: Value,
    #[serde(serialize_with = "sarif_results")]
    results: &'a [Finding],
}

/// Gives one result at a time, since a result takes kilobytes as a tree.
fn sarif_results<S: Serializer>(findings: &[Finding], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(findings.iter().map(sarif_result))
}

pub(super) fn sarif(report: &Report) -> serde_json::Result<String> {
    let codes: BTreeMap<_, _> = report
        .findings
        .iter()
        .map(|finding| (finding.code.name, finding.code))
        .collect();
    let rules: Vec<_> = codes
        .values()
        .map(|code| {
            json!({
                "id": code.name,
                "fullDescription": {"text": code.meaning},
                "help": {"text": code.remedy},
                "defaultConfiguration": {"level": code.severity},
            })
        })
        .collect();
    let skipped: Vec<_> = report
        .skipped
        .iter()
        .map(|skip| json!({"level": "note", "message": sarif_message(&format!("skipped {}: {}", skip.check, skip.reason))}))
        .collect();
    let about = json!({
        "tool": {"driver": {"name": TOOL, "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
        "invocations": [{"executionSuccessful": true, "toolExecutionNotifications": skipped}],
        "columnKind": "unicodeCodePoints",
    });
    let schema = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";
    let log = SarifLog {
        schema,
        version: "2.1.0",
        runs: [SarifRun {
            about,
            results: &report.findings,
        }],
    };
    Ok(serde_json::to_string_pretty(&log)? + "\n")
}

fn sarif_result(finding: &Finding) -> Value {
    let own = finding.location.as_ref().map(|location| {
        let mut physical = json!({"artifactLocation": {"uri": uri(location.file())}});
        if let Some(position) = location.position() {
            physical["region"] =
                json!({"startLine": position.line, "startColumn": position.column});
        }
        json!({"physicalLocation": physical})
    });
    // GitHub rejects a whole upload for one result that has no location.
    let location =
        own.unwrap_or_else(|| json!({"physicalLocation": {"artifactLocation": {"uri": "."}}}));
    json!({
        "ruleId": finding.code.name,
        "level": finding.severity,
        "message": sarif_message(&with_fix(finding)),
        "locations": [location],
    })
}

/// Square brackets would start a link, and braces a placeholder.
fn sarif_message(text: &str) -> Value {
    json!({"text": text.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}")})
}

fn uri(path: &str) -> String {
    const ENCODED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    let scheme = if path.starts_with('/') { "file://" } else { "" };
    format!(
        "{scheme}{}",
        utf8_percent_encode(path.trim_start_matches("./"), ENCODED)
    )
}

pub(super) fn github(report: &Report) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\n', "%0A");
    let property = |text: &str| {
        data(&printable(text))
            .replace(':', "%3A")
            .replace(',', "%2C")
    };
    let mut output = String::new();
    for finding in &report.findings {
        let level = if finding.severity == Severity::Note {
            "notice"
        } else {
            finding.severity.name()
        };
        let mut properties = Vec::new();
        if let Some(location) = &finding.location {
            properties.push(format!("file={}", property(location.file())));
            properties.extend(
                location
                    .position()
                    .map(|at| format!("line={},col={}", at.line, at.column)),
            );
        }
        properties.push(format!("title={}", finding.code.name));
        output += &format!(
            "::{level} {}::{}\n",
            properties.join(","),
            data(&with_fix(finding))
        );
    }
    for skipped in &report.skipped {
        output += &format!(
            "::debug::skipped {}\n",
            data(&printable(&format!(
                "{}: {}",
                skipped.check, skipped.reason
            )))
        );
    }
    output
}
