//! The counterpart of the suite's lab: files, addresses and a clock in memory, and the command line
//! run on them.

use std::cell::{Cell, RefCell};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitStatus, Output};
use std::rc::Rc;
use std::sync::Arc;

use host::files::FileMode;
use host::{Context, Host, Memory, Stat};
use jiff::Timestamp;
use report::{Findings, Format, Rendered, Report, Source};
use text::DAY;
use time::OffsetDateTime;

use super::Run;

/// 2030-01-01T00:00:00Z
const START: Timestamp = Timestamp::constant(1_893_456_000, 0);

#[derive(Default)]
pub struct Lab {
    host: Rc<Memory>,
    days_passed: Cell<i32>,
    proxy_variables: RefCell<Vec<(String, String)>>,
}

impl Lab {
    /// A running machine. The default is a copy of a machine's files.
    pub fn at(address: &str) -> Self {
        Self {
            host: Rc::new(Memory {
                addresses: vec![address.parse().unwrap()],
                ..Memory::default()
            }),
            ..Self::default()
        }
    }

    /// What certificates' dates are counted from.
    pub fn now() -> OffsetDateTime {
        OffsetDateTime::from_unix_timestamp(START.as_second()).unwrap()
    }

    pub fn wait_days(&self, days: i32) {
        self.days_passed.set(self.days_passed.get() + days);
    }

    pub fn export(&self, proxy_variable: &str, value: &str) {
        self.proxy_variables
            .borrow_mut()
            .push((proxy_variable.to_owned(), value.to_owned()));
    }

    /// Writes a file of root's with mode 0600, and returns its path.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        self.host.put(path, content.as_ref(), FileMode::Private);
        path.to_owned()
    }

    pub fn source(&self, path: &str) -> Arc<Source> {
        (&*self.host as &dyn Host)
            .named_text(Path::new(path))
            .unwrap()
    }

    pub fn read(&self, path: &str) -> String {
        self.source(path).text().to_owned()
    }

    pub fn append(&self, path: &str, text: &str) {
        self.write(path, self.read(path) + text + "\n");
    }

    /// Replaces text that must be there.
    #[track_caller]
    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = self.read(path);
        assert!(text.contains(from), "{path} lacks {from:?}:\n{text}");
        self.write(path, text.replace(from, to));
    }

    /// Removes the files whose paths start so. There must be one.
    #[track_caller]
    pub fn remove(&self, start: &str) {
        let mut files = self.host.files.borrow_mut();
        let before = files.len();
        files.retain(|path, _| !path.to_string_lossy().starts_with(start));
        assert!(files.len() < before, "there is no {start}");
    }

    /// Changes the mode or the owner of a file, or of a directory that holds one.
    pub fn change(&self, path: &str, change: impl FnOnce(&mut Stat)) {
        let present = self.host.stat(Path::new(path)).unwrap().unwrap();
        change(
            &mut self
                .host
                .files
                .borrow_mut()
                .entry(path.into())
                .or_insert((Vec::new(), present))
                .1,
        );
    }

    pub fn context(&self) -> Context {
        let offline = Context::in_memory(Memory::default(), START + DAY * self.days_passed.get());
        Context {
            host: self.host.clone(),
            proxy_variables: self.proxy_variables.borrow().clone(),
            ..offline
        }
    }

    /// Runs kubeadm-etcd. The arguments are split as a shell would.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Run {
        let stays_in_memory = ["--offline", "--config-only", "explain"]
            .iter()
            .any(|word| arguments.contains(word))
            || (arguments.starts_with("renew") && arguments.contains("--dry-run"))
            || (arguments.starts_with("members endpoints") && !arguments.contains("--live"));
        let takes_a_lock = arguments.starts_with("prepare") && !arguments.contains("--dry-run");
        assert!(
            stays_in_memory && !takes_a_lock,
            "this would reach the real network or disk: {arguments}"
        );
        let words = shlex::split(&format!("kubeadm-etcd {arguments}")).unwrap();
        let (status, rendered) = kubeadm_etcd::run_on(self.context(), &words).unwrap();
        finished(status, rendered)
    }

    /// Runs kubeadm-etcd with `-o json`.
    #[track_caller]
    pub fn json(&self, arguments: &str) -> Run {
        self.run(&format!("{arguments} -o json"))
    }
}

impl lab::Files for Lab {
    fn put(&self, path: &str, content: &str) -> String {
        self.write(path, content)
    }
}

/// Makes a CA whose dates, and those of its certificates, count from the start of the lab's clock.
pub fn new_ca(common_name: &str) -> lab::Ca {
    lab::Leaf::authority(common_name).self_signed_at(Lab::now())
}

/// For a rule whose facts only a server gives.
pub fn reported(found: impl Into<Findings>) -> Run {
    let mut report = Report::default();
    report.add(found);
    finished(report.failed().into(), report.render(Format::Json).unwrap())
}

fn finished(status: u8, Rendered { stdout, stderr }: Rendered) -> Run {
    Output {
        status: ExitStatus::from_raw(i32::from(status) << 8),
        stdout: stdout.into(),
        stderr: stderr.into(),
    }
    .into()
}

pub trait Finds {
    fn finds(self, expected: &[&str]) -> Self;
}

impl Finds for Run {
    /// Exactly these findings as `severity code`, each with a place and a fix, and the exit status
    /// that goes with them.
    #[track_caller]
    fn finds(self, expected: &[&str]) -> Self {
        let found = self
            .fields("findings", "severity")
            .into_iter()
            .zip(self.fields("findings", "code"));
        assert_eq!(
            found
                .map(|(severity, code)| format!("{severity} {code}"))
                .collect::<Vec<_>>(),
            expected,
            "{self}"
        );
        lab::record_codes(self.fields("findings", "code").into_iter());
        for line in self.fields("findings", "command") {
            let words = shlex::split(line).unwrap();
            if words[0] == "kubeadm-etcd" {
                kubeadm_etcd::check_syntax(&words)
                    .unwrap_or_else(|error| panic!("{line}: {error}"));
            }
        }
        assert!(
            self.findings()
                .iter()
                .all(|it| it["location"].is_object() && it["fix"] != ""),
            "{self}"
        );
        self.exits(
            expected
                .iter()
                .any(|finding| finding.starts_with("error"))
                .into(),
        )
    }
}
