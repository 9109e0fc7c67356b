//! How etcd is started: the arguments and variables that every form comes down to.

use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

use report::{Finding, Location};

use super::assignments::{Assignment, Budget, Word, losses};
use super::execution::{Execution, Starter};
use super::form::starts_with_flag;
use super::unit_syntax::split_value;
use super::{EtcdRelease, Form};

/// This many programs may start each other, such as a unit's shell, a script, a container, its
/// shell, and etcd.
const MAX_DEPTH: usize = 8;
/// Following a file's scripts may copy this many bytes. Loops and functions would otherwise have no
/// end.
const MAX_WORK: usize = 32 << 20;

/// One reason is enough to leave the settings open.
const MAX_REASONS: usize = 20;

/// Each file is read twice, so that one run can say what etcd does now and what is left once the
/// typing is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Real,
    Fixed,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub view: View,
    pub form: Form,
    pub home: Location,
    pub variables: BTreeMap<String, Word>,
    /// These are a shell's own variables, which etcd does not get.
    pub unexported: BTreeMap<String, Word>,
    /// The program's own name is not among them.
    pub arguments: Vec<Word>,
    /// These are variables that the file itself expands, and that therefore need not be etcd's.
    pub referenced: HashSet<String>,
    /// These are the sources that may give more settings, each with the reason why it was not
    /// read.
    pub unread: Vec<String>,
    pub findings: Vec<Finding>,
    pub execution: Execution,
    /// This comes from an image's tag, or the program's path.
    pub release: Option<EtcdRelease>,
    /// This tells whether the script that starts it goes on meanwhile.
    pub is_detached: bool,
    pub(super) budget: Budget,
    pub(super) work: Rc<Budget>,
    pub(super) depth: usize,
}

impl Launch {
    pub fn new(view: View, form: Form, home: &Location) -> Self {
        Self {
            view,
            form,
            home: home.clone(),
            variables: BTreeMap::new(),
            arguments: Vec::new(),
            referenced: HashSet::new(),
            unread: Vec::new(),
            findings: Vec::new(),
            execution: Execution::default(),
            release: None,
            unexported: BTreeMap::new(),
            is_detached: false,
            budget: Budget::new(Budget::EXPANSION),
            work: Rc::new(Budget::new(MAX_WORK)),
            depth: 0,
        }
    }

    /// Makes the assignments that count in this view, and reports those that `reader` drops.
    pub fn assign(&mut self, reader: &str, assignments: Vec<Assignment>) {
        self.findings.extend(losses(reader, &assignments));
        for Assignment { name, value, loss } in assignments {
            if loss.is_none() || (self.view == View::Fixed && !name.is_empty()) {
                self.variables.insert(name, value);
            }
        }
    }

    /// A variable's value, for use in another or in an argument.
    pub fn expand(&mut self, name: &str) -> Option<Word> {
        self.referenced.insert(name.to_owned());
        let value = self
            .variables
            .get(name)
            .or_else(|| self.unexported.get(name))?;
        Some(if self.budget.spend(value.text.len()) {
            value.clone()
        } else {
            Word::unknown(name, &value.location)
        })
    }

    pub fn leave_unread(&mut self, reason: impl Into<String>) {
        let reason = reason.into();
        if self.unread.len() < MAX_REASONS && !self.unread.contains(&reason) {
            self.unread.push(reason);
        }
    }

    /// Notes that the start cannot be followed to etcd.
    pub fn give_up(&mut self, reason: String) {
        self.unread.push(reason);
        self.execution.starter = Starter::Unknown;
    }

    /// Returns the launch of a program that this one starts, or None past the limits.
    pub fn child(&self) -> Option<Self> {
        let child = || Self {
            unexported: BTreeMap::new(),
            depth: self.depth + 1,
            ..self.clone()
        };
        (self.depth < MAX_DEPTH && self.afford(self.weight())).then(child)
    }

    /// Returns roughly the bytes that a copy takes.
    pub fn weight(&self) -> usize {
        let variables = self
            .variables
            .iter()
            .chain(&self.unexported)
            .map(|(name, value)| name.len() + value.text.len());
        let names = self.referenced.iter().chain(&self.unread).map(String::len);
        let findings = self.findings.iter().map(|finding| finding.message.len());
        let service = self
            .execution
            .service
            .iter()
            .map(|(key, value)| key.len() + value.len());
        variables
            .chain(names)
            .chain(findings)
            .chain(service)
            .map(|bytes| bytes + 32)
            .sum::<usize>()
            + 256
    }

    /// Counts work against the limit of the whole file, and returns whether it is within that.
    pub fn afford(&self, bytes: usize) -> bool {
        self.work.spend(bytes)
    }

    /// A file of variables may hold flags too, such as `DAEMON_ARGS`, which a unit then puts on the
    /// command line.
    pub fn take_flags_from_variables(&mut self) {
        self.arguments.extend(
            self.variables
                .values()
                .filter(|value| starts_with_flag(&value.text))
                .flat_map(split_value),
        );
    }
}
