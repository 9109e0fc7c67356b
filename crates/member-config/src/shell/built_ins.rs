//! The commands that the shell runs itself.

use report::Source;

use super::syntax::{self, Command};
use super::{Shell, Text};
use crate::assignments::{Word, is_name, placeholder};
use crate::shell::Function;

impl Shell<'_> {
    /// Returns whether the command is the shell's own.
    pub(super) fn run_built_in(&mut self, command: &Command, words: &[Word]) -> bool {
        let (assignments, spans) = self.split(command);
        let Some((name, arguments)) = words.split_first() else {
            assignments.iter().for_each(|span| self.assign(span, false));
            return true;
        };
        let has_option = |letter| {
            arguments
                .iter()
                .any(|word| word.text.starts_with('-') && word.text.contains(letter))
        };
        let texts = || arguments.iter().map(|word| word.marked(""));
        match name.text.as_str() {
            "export" | "declare" | "typeset" | "local" | "readonly" => {
                let exports = name.text == "export" || has_option('x');
                spans
                    .iter()
                    .skip(1)
                    .for_each(|span| self.assign(span, exports));
                // `export KEY = value` and `export KEY: value` set nothing.
                if let [_, first, _, ..] = spans
                    && !self.is_assignment(first)
                    && !words.iter().all(|word| is_name(&word.text))
                {
                    self.lose_command(spans);
                }
            }
            "set" if arguments.first().is_some_and(|word| word.text == "--") => {
                self.arguments = Some(texts().skip(1).collect());
            }
            "set" if arguments.iter().any(|word| word.text == "+a") => {
                self.exports_all = self.is_sourced
            }
            "set" => {
                self.exports_all |=
                    has_option('a') || arguments.iter().any(|word| word.text == "allexport")
            }
            "shift" => self.arguments = None,
            "unset" => {
                for word in arguments {
                    self.launch.variables.remove(&word.text);
                    self.launch.unexported.remove(&word.text);
                }
            }
            "read" | "getopts" => {
                for word in arguments.iter().filter(|word| is_name(&word.text)) {
                    self.set(&word.text, word.with_text(placeholder(&word.text)), false);
                }
            }
            "cd" => self.launch.execution.working_directory = None,
            "exit" => self.is_over |= self.branch == 0,
            "." | "source" => match arguments
                .first()
                .and_then(|path| self.files.sourced(path, &self.launch))
            {
                Some(source) => self.run_text(Text {
                    source,
                    outer: None,
                }),
                None => self.launch.leave_unread("the shell sources another file"),
            },
            "eval" => {
                let source =
                    Source::new(name.location.file(), texts().collect::<Vec<_>>().join(" "));
                self.run_text(Text {
                    source,
                    outer: arguments.first().map(|word| word.location.clone()),
                });
            }
            other => {
                let Some(function) = self.functions.get_mut(other) else {
                    return false;
                };
                function.was_called = true;
                let Function { text, body, .. } = function.clone();
                self.run_in(&text, &body, Some(texts().collect()));
            }
        }
        true
    }

    fn run_text(&mut self, text: Text) {
        if self.launch.afford(text.source.text().len()) {
            self.run_in(
                &text,
                &syntax::parse(text.source.text()),
                self.arguments.clone(),
            );
        }
    }
}
