//! How etcd is started: the arguments and variables that every form comes down to.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use super::assignments::{Assignment, Budget, Word, losses};
use super::catalog::Flag;
use super::execution::Execution;
use super::unit_syntax::split_words;
use super::{EtcdRelease, Form, shell};
use crate::codes::member;
use crate::report::{Finding, Located, Location};
use crate::text::Version;

/// Each file is read twice, so that one run can say what etcd does now and what is left once the typing is fixed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum View {
    Real,
    Fixed,
}

#[derive(Debug)]
pub struct Launch {
    pub view: View,
    pub form: Form,
    pub home: Location,
    pub variables: BTreeMap<String, Word>,
    /// A shell's own variables, which etcd does not get.
    pub unexported: BTreeMap<String, Word>,
    /// Without the program.
    pub arguments: Vec<Word>,
    /// Variables that the file itself expands, and that therefore need not be etcd's.
    pub referenced: HashSet<String>,
    /// The sources that may give more settings, each with the reason why it was not read.
    pub unread: Vec<String>,
    pub findings: Vec<Finding>,
    pub execution: Execution,
    /// From an image's tag.
    pub release: Option<EtcdRelease>,
    budget: Budget,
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
            budget: Budget::new(Budget::EXPANSION),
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
        let value = self.variables.get(name).or_else(|| self.unexported.get(name))?;
        Some(if self.budget.spend(value.text.len()) { value.clone() } else { Word::unknown(name, &value.location) })
    }

    /// Takes etcd's arguments from a command line, which may go through a shell or a program such as `nice`.
    pub fn run(&mut self, command: &[Word]) -> Result<(), Finding> {
        let program = command.first().map_or("", |word| file_name(&word.text));
        let is_script_flag = |word: &Word| word.text.starts_with('-') && word.text.ends_with('c');
        let script = command.iter().skip_while(|word| !is_script_flag(word)).nth(1);
        let is_started = match script.filter(|_| ["sh", "bash", "dash", "ash"].contains(&program)) {
            Some(script) => shell::run_inline(script, self),
            None => self.take_arguments(command),
        };
        if is_started {
            return Ok(());
        }
        let message = format!("this starts {}, and what that passes to etcd cannot be told", super::shown(program));
        let fix = "name the file that holds etcd's own settings: its environment file, config file or start script";
        Err(member::FORM.finding(message, fix).at(command.first().map_or(&self.home, |word| &word.location)))
    }

    /// Returns whether the command starts etcd.
    pub fn take_arguments(&mut self, command: &[Word]) -> bool {
        const WRAPPERS: [&str; 9] = ["exec", "env", "nice", "ionice", "chrt", "taskset", "nohup", "sudo", "numactl"];
        let is_wrapped = command.first().is_some_and(|word| WRAPPERS.contains(&file_name(&word.text)));
        let searched = if is_wrapped { command } else { command.get(..1).unwrap_or_default() };
        // From the end, since `sudo -u etcd etcd` names it twice; but not among etcd's own flags.
        let flags = searched.iter().position(|word| word.text.starts_with("--")).unwrap_or(searched.len());
        let is_program = |word: &Word| is_etcd(&word.text) && !word.text.contains('=');
        let found = searched[..flags].iter().rposition(is_program).or_else(|| searched.iter().position(is_program));
        let Some((before, [program, arguments @ ..])) = found.map(|position| command.split_at(position)) else {
            return false;
        };
        for word in before {
            if let Some((name, value)) = word.text.split_once('=').filter(|_| !word.text.starts_with('-')) {
                self.variables.insert(name.to_owned(), word.with_text(value));
            }
        }
        self.execution.program = Some(Located::new(program.text.clone(), &program.location));
        self.arguments = arguments.to_vec();
        true
    }

    /// A file of variables may hold flags too, such as `DAEMON_ARGS`, which a unit then puts on the command line.
    pub fn take_flags_from_variables(&mut self) {
        let first_flag = |text: &str| Flag::named(text.strip_prefix("--")?.split(['=', ' ']).next()?);
        for value in self.variables.values().filter(|value| first_flag(value.text.trim_start()).is_some()) {
            let words = split_words(&value.text, &|span| value.location.narrow(&value.text[span])).words;
            self.arguments.extend(words.into_iter().map(|word| Word { is_known: value.is_known, ..word }));
        }
    }

    /// Notes what an image says about the etcd in it.
    pub fn take_image(&mut self, image: &str) {
        self.release = image_version(image).map(EtcdRelease::of);
        if image.contains("bitnami") {
            self.unread.push("the image's start script sets defaults of its own".to_owned());
        }
    }
}

pub fn image_version(image: &str) -> Option<Version> {
    let (_, tag) = file_name(image).split('@').next()?.split_once(':')?;
    // A larger first number is a date or a build's number.
    tag.parse::<Version>().ok().filter(|version| (2..10).contains(&version.major))
}

/// Takes a program or an image, such as `/usr/bin/etcd`, `etcd-v3.5.9` or `registry.k8s.io/etcd:3.5.16-0`.
pub fn is_etcd(path: &str) -> bool {
    let name = file_name(path).split([':', '@']).next().unwrap_or_default();
    name.strip_prefix("etcd").is_some_and(|rest| {
        let rest = rest.trim_start_matches(['-', '_', 'v']);
        ["", "amd64", "arm64"].contains(&rest) || rest.starts_with(|c: char| c.is_ascii_digit())
    })
}

pub fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or_default()
}
