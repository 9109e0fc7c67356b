//! A finished program, and assertions on what it printed.

use std::fmt;
use std::io::Write;
use std::process::{Command, Output, Stdio};

use serde_json::Value;

pub struct Run {
    /// This is None if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// This is null unless standard output is JSON.
    pub json: Value,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        Self::from(
            command
                .output()
                .unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")),
        )
    }

    pub fn with_input(command: &mut Command, input: &[u8]) -> Self {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        // The program may rightly stop reading early.
        let _ = child.stdin.take().unwrap().write_all(input);
        Self::from(child.wait_with_output().unwrap())
    }

    pub fn findings(&self) -> &[Value] {
        self.json["findings"]
            .as_array()
            .unwrap_or_else(|| panic!("no JSON report:\n{self}"))
    }

    /// Returns the codes of one severity, in the report's order.
    pub fn codes(&self, severity: &str) -> Vec<&str> {
        let of_severity = self
            .findings()
            .iter()
            .filter(|finding| finding["severity"] == severity);
        of_severity
            .map(|finding| finding["code"].as_str().unwrap())
            .collect()
    }

    pub fn has(&self, code: &str) -> bool {
        let is_raised = self
            .findings()
            .iter()
            .any(|finding| finding["code"] == code);
        record_codes(is_raised.then_some(code).into_iter());
        is_raised
    }

    #[track_caller]
    pub fn finding(&self, code: &str) -> &Value {
        record_codes([code].into_iter());
        self.findings()
            .iter()
            .find(|finding| finding["code"] == code)
            .unwrap_or_else(|| panic!("no {code}:\n{self}"))
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{self}");
        self
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        self.exits(0)
    }

    /// Asserts exit status 0, and exactly these warnings.
    #[track_caller]
    pub fn warns(self, codes: &[&str]) -> Self {
        assert_eq!(self.codes("warning"), codes, "{self}");
        record_codes(codes.iter().copied());
        self.succeeds()
    }

    /// Asserts exit status 1, with this error first.
    #[track_caller]
    pub fn fails_with(self, code: &str) -> Self {
        assert_eq!(self.codes("error").first(), Some(&code), "{self}");
        record_codes([code].into_iter());
        self.exits(1)
    }

    /// Asserts exit status 1, with no error but this one.
    #[track_caller]
    pub fn fails_only_with(self, code: &str) -> Self {
        assert!(
            self.codes("error").iter().all(|found| *found == code),
            "expected only {code}:\n{self}"
        );
        self.fails_with(code)
    }

    /// Standard output has this text. In a JSON report, a finding's message or fix must have it; if
    /// there is no error, a passed or skipped check will do.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        if !self.json["findings"].is_array() {
            return self.expect("standard output", text, |run| vec![&run.stdout]);
        }
        self.expect("the findings", text, |run| {
            let checks = if run.codes("error").is_empty() {
                run.checks()
            } else {
                Vec::new()
            };
            [
                run.fields("findings", "message"),
                run.fields("findings", "fix"),
                checks,
            ]
            .concat()
        })
    }

    /// A passed or skipped check of a JSON report has this text.
    #[track_caller]
    pub fn lists_check(self, text: &str) -> Self {
        self.expect("the passed and skipped checks", text, Self::checks)
    }

    /// A JSON report has an action of this kind, such as `would-create`.
    #[track_caller]
    pub fn acts(self, action: &str) -> Self {
        assert!(
            self.fields("actions", "action").contains(&action),
            "expected the action {action}:\n{self}"
        );
        self
    }

    /// Standard error has this text.
    #[track_caller]
    pub fn logs(self, text: &str) -> Self {
        self.expect("standard error", text, |run| vec![&run.stderr])
    }

    /// Returns one field of each object in a list of the JSON report.
    pub fn fields(&self, list: &str, field: &str) -> Vec<&str> {
        let items = self.json[list]
            .as_array()
            .unwrap_or_else(|| panic!("no list {list}:\n{self}"));
        items
            .iter()
            .filter_map(|item| item[field].as_str())
            .collect()
    }

    fn checks(&self) -> Vec<&str> {
        let passed = self.json["passed"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        passed
            .chain(self.fields("skipped", "check"))
            .chain(self.fields("skipped", "reason"))
            .collect()
    }

    #[track_caller]
    fn expect(self, place: &str, text: &str, texts: impl Fn(&Self) -> Vec<&str>) -> Self {
        assert!(!text.is_empty(), "any output has the empty text");
        assert!(
            texts(&self).iter().any(|said| said.contains(text)),
            "expected {text:?} in {place}:\n{self}"
        );
        self
    }
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let json: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();

        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
            json,
        }
    }
}

/// Notes codes that a test has demanded by name. scripts/test reads the file, to see that every
/// code is among them.
pub fn record_codes<'a>(codes: impl Iterator<Item = &'a str>) {
    let Some(path) = std::env::var_os("KUBEADM_ETCD_RAISED") else {
        return;
    };
    let lines: String = codes.map(|code| format!("{code}\n")).collect();
    std::fs::File::options()
        .append(true)
        .create(true)
        .open(path)
        .unwrap()
        .write_all(lines.as_bytes())
        .unwrap();
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "exit {:?}\n--- stdout\n{}--- stderr\n{}",
            self.status, self.stdout, self.stderr
        )
    }
}
