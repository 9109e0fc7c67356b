//! Files that a shell sources, and scripts. Nothing is run: what only a run could tell stays
//! unknown.

mod built_ins;
mod output;
mod starts;
mod syntax;
mod variables;

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use report::{Location, Source};
use starts::Start;
use syntax::{Command, Node, Pipeline, Span};

use super::assignments::{Assignment, Loss, Word, is_name, losses, placeholder};
use super::catalog::Flag;
use super::documents::MAX_SETTINGS;
use super::env_file::caught_lines;
use super::launch::{Launch, View};
use super::written::WrittenFile;
use crate::companions::Files;

/// Lists, functions and sourced files may nest this deep.
const MAX_DEPTH: usize = 32;
/// A loop over more values is followed once, with its variable unknown.
const MAX_ROUNDS: usize = 9;

/// Returns the members that a command starts. A command can run another script, so the caller
/// provides this.
pub type FollowCommand = fn(&Launch, &[Word], Files) -> Vec<Launch>;

/// This is what a script does.
pub struct Outcome {
    pub launches: Vec<Launch>,
    pub written: Vec<WrittenFile>,
}

/// Takes every assignment as exported, as `set -a` does.
pub fn source(source: &Arc<Source>, launch: Launch, files: Files, follow: FollowCommand) -> Launch {
    let mut shell = Shell {
        exports_all: true,
        is_sourced: true,
        ..Shell::new(source, launch, files, follow)
    };
    shell.run_list(&syntax::parse(source.text()));
    shell
        .launch
        .findings
        .extend(losses("the shell", &shell.lost));
    shell
        .starts
        .pop()
        .map_or(shell.launch, |start| start.launch)
}

/// Without `arguments`, those that the script gets are unknown.
pub fn run_script(
    source: &Arc<Source>,
    arguments: Option<&[Word]>,
    launch: Launch,
    files: Files,
    follow: FollowCommand,
) -> Outcome {
    Shell::new(source, launch, files, follow).run(arguments)
}

/// Runs the argument of `sh -c`.
pub fn run_inline(
    script: &Word,
    arguments: &[Word],
    launch: Launch,
    files: Files,
    follow: FollowCommand,
) -> Vec<Launch> {
    let mut shell = Shell::new(
        &Source::new(script.location.file(), &script.text),
        launch,
        files,
        follow,
    );
    shell.text.outer = Some(script.location.clone());
    shell.run(Some(arguments)).launches
}

/// Returns the words of a file that a shell puts on a command line.
pub fn words(
    source: &Arc<Source>,
    launch: &Launch,
    files: Files,
    follow: FollowCommand,
) -> Vec<Word> {
    let mut shell = Shell::new(source, launch.clone(), files, follow);
    syntax::words(source.text())
        .iter()
        .flat_map(|span| shell.fields(span))
        .collect()
}

#[derive(Clone)]
struct Text {
    source: Arc<Source>,
    /// This is the word of another file that holds the script.
    outer: Option<Location>,
}

impl Text {
    fn locate(&self, span: Span) -> Location {
        match &self.outer {
            Some(outer) => outer.narrow(&self.source.text()[span]),
            None => self.source.locate(span),
        }
    }
}

#[derive(Clone)]
pub(super) struct Function {
    text: Text,
    body: Rc<[Node]>,
    was_called: bool,
}

struct Shell<'a> {
    text: Text,
    follow: FollowCommand,
    files: Files<'a>,
    /// This is what a command would be started with at this point.
    launch: Launch,
    arrays: BTreeMap<String, Vec<String>>,
    arguments: Option<Vec<String>>,
    functions: BTreeMap<String, Function>,
    exports_all: bool,
    /// This tells whether it is a file of settings, in which any command is a slip.
    is_sourced: bool,
    depth: usize,
    /// This is zero outside any condition.
    branch: usize,
    branches_seen: usize,
    is_over: bool,
    starts: Vec<Start>,
    /// Each comes with the branch that began it.
    written: Vec<(usize, WrittenFile)>,
    lost: Vec<Assignment>,
}

impl<'a> Shell<'a> {
    fn new(source: &Arc<Source>, launch: Launch, files: Files<'a>, follow: FollowCommand) -> Self {
        Self {
            follow,
            text: Text {
                source: source.clone(),
                outer: None,
            },
            files,
            launch,
            arrays: BTreeMap::new(),
            arguments: None,
            functions: BTreeMap::new(),
            exports_all: false,
            is_sourced: false,
            depth: 0,
            branch: 0,
            branches_seen: 0,
            is_over: false,
            starts: Vec::new(),
            written: Vec::new(),
            lost: Vec::new(),
        }
    }

    fn run(mut self, arguments: Option<&[Word]>) -> Outcome {
        self.arguments = arguments.map(|words| words.iter().map(|word| word.marked("")).collect());
        self.run_list(&syntax::parse(self.text.source.text()));
        if self.starts.is_empty() {
            // The script's argument may name one of these.
            let uncalled: Vec<_> = self
                .functions
                .values()
                .filter(|function| !function.was_called)
                .cloned()
                .collect();
            self.is_over = false;
            self.run_branches(&uncalled, |shell, function| {
                shell.run_in(&function.text, &function.body, None)
            });
        }
        Outcome {
            launches: starts::members(self.starts),
            written: self.written.into_iter().map(|it| it.1).collect(),
        }
    }

    fn run_list(&mut self, nodes: &[Node]) {
        self.depth += 1;
        let mut rest = nodes;
        while let [node, later @ ..] = rest
            && !self.is_over
            && self.depth <= MAX_DEPTH
            && self.launch.afford(64)
        {
            rest = later;
            match node {
                Node::Pipeline(pipeline) => rest = &later[self.run_pipeline(pipeline, later)..],
                Node::Group(nodes) => self.run_list(nodes),
                Node::Branches(branches) => {
                    self.run_branches(branches, |shell, nodes| shell.run_list(nodes))
                }
                Node::For { name, values, body } => self.run_loop(name, values, body),
                Node::Function { name, body } => {
                    let function = Function {
                        text: self.text.clone(),
                        body: body.clone(),
                        was_called: false,
                    };
                    self.functions
                        .insert(self.written_at(name).to_owned(), function);
                }
                Node::Broken(start, loss) => {
                    let caught =
                        caught_lines(&self.text.source, *start..self.text.source.text().len());
                    self.lose(caught.into_iter().map(|assignment| Assignment {
                        loss: Some(*loss),
                        ..assignment
                    }));
                }
            }
        }
        self.depth -= 1;
    }

    /// Within a branch its own assignments hold. After it, they leave their variables unknown.
    fn run_branches<T>(&mut self, branches: &[T], run: impl Fn(&mut Self, &T)) {
        let before = self.snapshot();
        let outer = self.branch;
        let mut merged = before.clone();
        for branch in branches {
            if !self.launch.afford(64) {
                break;
            }
            self.branches_seen += 1;
            self.branch = self.branches_seen;
            run(self, branch);
            merged.merge(self.snapshot());
            self.restore(before.clone());
        }
        self.branch = outer;
        self.restore(merged);
    }

    fn run_loop(&mut self, name: &Span, values: &[Span], body: &[Node]) {
        let values: Vec<_> = values.iter().flat_map(|value| self.fields(value)).collect();
        let place = self.text.locate(name.clone());
        let name = self.written_at(name).to_owned();
        let round = |shell: &mut Self, value: &Word| {
            shell.set(&name, value.clone(), false);
            shell.run_list(body);
        };
        let is_plain = |value: &Word| value.is_known && !value.text.contains(['{', '*']);
        if (1..=MAX_ROUNDS).contains(&values.len()) && values.iter().all(is_plain) {
            values.iter().for_each(|value| round(self, value));
        } else {
            self.run_branches(&[Word::new(placeholder(&name), &place)], round);
        }
    }

    /// Runs a function's body, or a sourced file.
    fn run_in(&mut self, text: &Text, nodes: &[Node], arguments: Option<Vec<String>>) {
        let text = std::mem::replace(&mut self.text, text.clone());
        let arguments = std::mem::replace(&mut self.arguments, arguments);
        self.run_list(nodes);
        self.text = text;
        self.arguments = arguments;
    }

    /// Returns how many of the later commands were lines of flags that this one has lost.
    fn run_pipeline(&mut self, pipeline: &Pipeline, later: &[Node]) -> usize {
        let commands: Vec<_> = pipeline
            .commands
            .iter()
            .map(|command| self.words_of(command))
            .collect();
        self.note_output(pipeline, &commands);
        let (Some(command), Some(words)) = (pipeline.commands.first(), commands.into_iter().next())
        else {
            return 0;
        };
        if self.run_built_in(command, &words) {
            return 0;
        }
        let strays: Vec<_> = later
            .iter()
            .map_while(|node| self.line_of_flags(node))
            .collect();
        let launches = self.start(command, words, &strays);
        if launches.is_empty() {
            self.lose_command(&command.words);
            return 0;
        }
        for mut launch in launches {
            launch.is_detached |= pipeline.is_in_background;
            self.is_over |=
                (self.branch == 0 && !launch.is_detached) || self.starts.len() > MAX_SETTINGS;
            self.starts.push(Start {
                launch,
                is_certain: self.branch == 0,
            });
        }
        strays.len()
    }

    /// Returns a command's words, without the assignments in front.
    fn words_of(&mut self, command: &Command) -> Vec<Word> {
        self.launch
            .afford(command.words.iter().map(|word| word.len() + 32).sum());
        let (_, words) = self.split(command);
        words.iter().flat_map(|span| self.fields(span)).collect()
    }

    fn split<'c>(&self, command: &'c Command) -> (&'c [Span], &'c [Span]) {
        command.words.split_at(
            command
                .words
                .iter()
                .take_while(|span| self.is_assignment(span))
                .count(),
        )
    }

    fn is_assignment(&self, span: &Span) -> bool {
        self.written_at(span)
            .split_once('=')
            .is_some_and(|(name, _)| is_name(name.trim_end_matches('+')))
    }

    fn written_at(&self, span: &Span) -> &str {
        &self.text.source.text()[span.clone()]
    }

    fn line_of_flags<'n>(&self, node: &'n Node) -> Option<&'n [Span]> {
        let Node::Pipeline(pipeline) = node else {
            return None;
        };
        let words = &pipeline.commands.first()?.words;
        (self.written_at(words.first()?).starts_with('-') && self.launch.afford(64))
            .then_some(words)
    }

    fn start(
        &mut self,
        command: &Command,
        mut words: Vec<Word>,
        strays: &[&[Span]],
    ) -> Vec<Launch> {
        let mut lost = self.lost.clone();
        self.launch.afford(lost.len() * 64);
        for line in strays {
            lost.extend(
                line.first()
                    .map(|it| self.text.locate(it.clone()))
                    .map(|place| Assignment::lost_flag(&place, Loss::of_unjoined(&place))),
            );
            if self.launch.view == View::Fixed {
                // A backslash with a space after it gave this.
                words.pop_if(|word| word.text.trim().is_empty() && !word.text.is_empty());
                words.extend(line.iter().flat_map(|span| self.fields(span)));
            }
        }
        let (assignments, _) = self.split(command);
        let before = (!assignments.is_empty()).then(|| self.snapshot());
        assignments.iter().for_each(|span| self.assign(span, true));
        let mut launches = (self.follow)(&self.launch, &words, self.files);
        before.into_iter().for_each(|before| self.restore(before));
        launches
            .iter_mut()
            .for_each(|launch| launch.findings.extend(losses("the shell", &lost)));
        launches
    }

    fn lose_command(&mut self, words: &[Span]) {
        let Some(span) = words
            .first()
            .zip(words.last())
            .map(|(first, last)| first.start..last.end)
        else {
            return;
        };
        let line = self.written_at(&span);
        let meant = Assignment::meant_by(line, &self.text.locate(span.clone()), Some(Loss::Spaces));
        let is_slip = self.is_sourced
            || (!line.starts_with('-') && !words.first().is_some_and(|it| self.is_assignment(it)));
        self.lose(meant.filter(|meant| is_slip && meant.name.starts_with("ETCD_")));
    }

    fn lose(&mut self, assignments: impl IntoIterator<Item = Assignment>) {
        let is_sourced = self.is_sourced;
        for assignment in assignments
            .into_iter()
            .filter(|it| is_sourced || Flag::of_variable(&it.name).is_some())
        {
            if self.launch.view == View::Fixed {
                self.launch
                    .variables
                    .insert(assignment.name.clone(), assignment.value.clone());
            }
            self.lost.push(assignment);
        }
    }
}
