//! Files that a shell sources, and scripts that start etcd. Nothing is run: what only a run could tell stays unknown.

use std::ops::Range;
use std::sync::Arc;

use super::assignments::{Assignment, Loss, Word, is_name, is_name_character, losses};
use super::env_file::caught_lines;
use super::launch::{Launch, View};
use crate::report::{Location, Source};

/// Takes every assignment as exported, as `set -a` does.
pub fn source(source: &Arc<Source>, launch: &mut Launch) {
    Shell::new(source, None, true, launch).run();
}

/// Returns whether the script starts etcd.
pub fn run_script(source: &Arc<Source>, launch: &mut Launch) -> bool {
    Shell::new(source, None, false, launch).run()
}

/// The same for the argument of `sh -c`.
pub fn run_inline(script: &Word, launch: &mut Launch) -> bool {
    Shell::new(&Source::new(script.location.file(), &script.text), Some(script), false, launch).run()
}

struct Shell<'a> {
    source: &'a Arc<Source>,
    /// The word of another file that holds the script.
    outer: Option<&'a Word>,
    at: usize,
    launch: &'a mut Launch,
    exports_all: bool,
    /// How many `if`, `case`, loops and functions are open.
    depth: usize,
    lost: Vec<Assignment>,
}

struct Token {
    word: Word,
    span: Range<usize>,
    /// An unquoted expansion, which the shell splits at spaces.
    splits: bool,
}

impl<'a> Shell<'a> {
    fn new(source: &'a Arc<Source>, outer: Option<&'a Word>, exports_all: bool, launch: &'a mut Launch) -> Self {
        Self { source, outer, at: 0, launch, exports_all, depth: 0, lost: Vec::new() }
    }

    fn run(mut self) -> bool {
        let (mut is_started, mut is_conditional) = (false, false);
        while !self.rest().is_empty() && !is_started {
            let start = self.at;
            let Some(tokens) = self.read_command() else {
                self.lose_rest(start, Loss::OpenQuote);
                break;
            };
            let begins_line = self.source.text()[..start].ends_with('\n') || start == 0;
            if tokens.is_empty() && begins_line && self.rest().starts_with(';') && self.depth == 0 {
                self.lose_rest(start, Loss::AfterSyntaxError);
                break;
            }
            is_started = self.execute(&tokens, is_conditional);
            is_conditional = self.take_prefix("&&") || self.take_prefix("||");
            if !is_conditional {
                self.next();
            }
        }
        self.launch.findings.extend(losses("the shell", &self.lost));
        is_started
    }

    fn execute(&mut self, tokens: &[Token], is_conditional: bool) -> bool {
        let mut tokens = tokens;
        while let [first, rest @ ..] = tokens {
            match first.word.text.as_str() {
                "if" | "case" | "for" | "while" | "until" | "{" => self.depth += 1,
                "fi" | "esac" | "done" | "}" => self.depth = self.depth.saturating_sub(1),
                "then" | "else" | "elif" | "do" => {}
                _ => break,
            }
            tokens = rest;
        }
        let is_certain = self.depth == 0 && !is_conditional;
        let (prefix, command) =
            tokens.split_at(tokens.iter().take_while(|token| self.name_of(token).is_some()).count());
        let words: Vec<_> = command.iter().flat_map(Token::fields).collect();
        match words.first().map(|word| word.text.as_str()) {
            None => prefix.iter().for_each(|token| self.assign(token, false, is_certain)),
            Some("export" | "declare") => command[1..].iter().for_each(|token| self.assign(token, true, is_certain)),
            Some("set") => self.exports_all |= words.iter().any(|word| enables_export(&word.text)),
            Some("unset") => words.iter().for_each(|word| drop(self.launch.variables.remove(&word.text))),
            Some("." | "source") => self.launch.unread.push("the shell sources another file".to_owned()),
            Some(_) if self.launch.take_arguments(&words) => {
                prefix.iter().for_each(|token| self.assign(token, true, true));
                if !is_certain {
                    self.launch.arguments.clear();
                    self.launch.unread.push("the script starts etcd under a condition".to_owned());
                }
                return true;
            }
            Some(_) => self.lose_command(tokens),
        }
        // `export KEY = value` and `export KEY: value` set nothing.
        if let [export, first, _, ..] = command
            && export.word.text == "export"
            && self.name_of(first).is_none()
            && !command.iter().all(|token| is_name(&token.word.text))
        {
            self.lose_command(tokens);
        }
        false
    }

    /// The name, if the token is an assignment.
    fn name_of(&self, token: &Token) -> Option<&'a str> {
        self.source.text()[token.span.clone()].split_once('=').map(|(name, _)| name).filter(|name| is_name(name))
    }

    fn assign(&mut self, token: &Token, exports: bool, is_certain: bool) {
        let assignment = token.word.text.split_once('=').filter(|(name, _)| is_name(name));
        let Some((name, text)) = assignment else {
            self.launch.variables.extend(self.launch.unexported.remove_entry(&token.word.text));
            return;
        };
        let value = Word { is_known: token.word.is_known && is_certain, ..token.word.with_text(text) };
        if exports || self.exports_all || self.launch.variables.contains_key(name) {
            self.launch.unexported.remove(name);
            self.launch.variables.insert(name.to_owned(), value);
        } else {
            self.launch.unexported.insert(name.to_owned(), value);
        }
    }

    fn lose_command(&mut self, tokens: &[Token]) {
        let Some(span) = tokens.first().zip(tokens.last()).map(|(first, last)| first.span.start..last.span.end) else {
            return;
        };
        let meant = Assignment::meant_by(&self.source.text()[span.clone()], &self.locate(span), Some(Loss::Spaces));
        self.lose(meant.filter(|meant| meant.name.starts_with("ETCD_")));
    }

    fn lose_rest(&mut self, start: usize, loss: Loss) {
        let caught = caught_lines(self.source, start..self.source.text().len());
        self.lose(caught.into_iter().map(|assignment| Assignment { loss: Some(loss), ..assignment }));
    }

    fn lose(&mut self, assignments: impl IntoIterator<Item = Assignment>) {
        for assignment in assignments {
            if self.launch.view == View::Fixed {
                self.launch.variables.insert(assignment.name.clone(), assignment.value.clone());
            }
            self.lost.push(assignment);
        }
    }

    /// Stops in front of what ends the command. None if a quote is never closed.
    fn read_command(&mut self) -> Option<Vec<Token>> {
        let (mut tokens, mut is_redirected) = (Vec::new(), false);
        loop {
            while self.take_prefix(" ") || self.take_prefix("\t") || self.take_prefix("\\\n") {}
            let operator = self.rest().strip_prefix(['1', '2', '&']).unwrap_or(self.rest());
            if operator.starts_with(['<', '>']) {
                self.at = self.source.text().len() - operator.trim_start_matches(['<', '>', '&']).len();
                is_redirected = true;
                continue;
            }
            match self.rest().chars().next() {
                None | Some('\n' | ';' | '&' | '|' | '(' | ')') => return Some(tokens),
                Some('#') => self.at += self.rest().find('\n').unwrap_or(self.rest().len()),
                Some(_) => {
                    let token = self.read_token()?;
                    tokens.extend((!std::mem::take(&mut is_redirected)).then_some(token));
                }
            }
        }
    }

    fn read_token(&mut self) -> Option<Token> {
        let (start, mut splits, mut quote) = (self.at, false, None);
        let mut word = Word::new("", &self.source.whole());
        while quote.is_some() || self.rest().starts_with(|c| !" \t\n;&|()<>".contains(c)) {
            match (quote, self.next()?) {
                (None, opening @ ('"' | '\'')) => quote = Some(opening),
                (Some(opening), closing) if opening == closing => quote = None,
                (Some('\''), character) => word.text.push(character),
                (_, '\\') => match self.next() {
                    Some('\n') | None => {}
                    Some(other) if quote.is_some() && !"\"\\`$".contains(other) => word.text.extend(['\\', other]),
                    Some(escaped) => word.text.push(escaped),
                },
                (_, '`') => {
                    self.at += self.rest().find('`')? + 1;
                    word.append(None, "`...`");
                }
                (_, '$') => {
                    splits |= quote.is_none();
                    self.read_expansion(&mut word)?;
                }
                (_, character) => word.text.push(character),
            }
        }
        word.location = self.locate(start..self.at);
        Some(Token { word, span: start..self.at, splits })
    }

    fn read_expansion(&mut self, word: &mut Word) -> Option<()> {
        let rest = self.rest();
        let length = match rest.chars().next() {
            Some('(') => closing(rest, '(', ')')? + 1,
            Some('{') => closing(rest, '{', '}')? + 1,
            Some('@' | '*' | '?' | '$' | '!' | '#') => 1,
            _ => rest.find(|c| !is_name_character(c)).unwrap_or(rest.len()),
        };
        self.at += length;
        let inside =
            rest[..length].strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).unwrap_or(&rest[..length]);
        let (name, fallback) = inside.split_once(":-").map_or((inside, None), |(name, text)| (name, Some(text)));
        let fallback = fallback
            .filter(|text| !text.contains(['$', '`']))
            .map(|text| Word::new(text.trim_matches('"'), &word.location));
        let value = self.launch.expand(name);
        let value = if length == 0 { Some(Word::new("$", &word.location)) } else { value };
        let value = value.filter(|value| fallback.is_none() || !value.text.is_empty()).or(fallback);
        word.append(value.as_ref(), &format!("${}", &rest[..length]));
        Some(())
    }

    fn locate(&self, span: Range<usize>) -> Location {
        match self.outer {
            Some(outer) => outer.location.narrow(&self.source.text()[span]),
            None => self.source.locate(span),
        }
    }

    fn rest(&self) -> &'a str {
        &self.source.text()[self.at..]
    }

    fn next(&mut self) -> Option<char> {
        self.rest().chars().next().inspect(|character| self.at += character.len_utf8())
    }

    fn take_prefix(&mut self, prefix: &str) -> bool {
        let is_there = self.rest().starts_with(prefix);
        self.at += if is_there { prefix.len() } else { 0 };
        is_there
    }
}

impl Token {
    fn fields(&self) -> Vec<Word> {
        if self.splits && self.word.is_known {
            self.word.text.split_ascii_whitespace().map(|field| self.word.with_text(field)).collect()
        } else {
            vec![self.word.clone()]
        }
    }
}

fn enables_export(option: &str) -> bool {
    option == "allexport" || (option.starts_with('-') && option.contains('a'))
}

/// The offset of the bracket that closes the one at the start.
pub(super) fn closing(text: &str, open: char, close: char) -> Option<usize> {
    let mut depth = 0;
    text.find(|character| {
        depth += i64::from(character == open) - i64::from(character == close);
        depth == 0
    })
}
