//! The files that a script writes, by here-documents and `echo`.

use std::path::{Path, PathBuf};

use super::Shell;
use super::syntax::Pipeline;
use crate::arguments::without_wrappers;
use crate::assignments::Word;
use crate::excerpt::Excerpt;
use crate::program_name::file_name;
use crate::written::WrittenFile;

/// An installer writes a handful.
const MAX_FILES: usize = 200;
const EDITORS: [&str; 4] = ["sed", "envsubst", "perl", "awk"];

impl Shell<'_> {
    /// `commands` has the words of each command of the pipeline.
    pub(super) fn note_output(&mut self, pipeline: &Pipeline, commands: &[Vec<Word>]) {
        let commands: Vec<_> = commands
            .iter()
            .map(|words| without_wrappers(words).command)
            .collect();
        let runs = |words: &[Word], names: &[&str]| {
            words
                .first()
                .is_some_and(|it| names.contains(&file_name(&it.text)))
        };
        if let Some(editor) = commands.iter().find(|words| runs(words, &EDITORS)) {
            // What the file then holds cannot be told.
            for (_, file) in &mut self.written {
                file.is_edited |= editor
                    .iter()
                    .any(|word| Path::new(&word.text).file_name() == file.path.file_name());
            }
            return;
        }
        let (Some(first), Some(words), None) = (
            pipeline.commands.first(),
            commands.first(),
            &self.text.outer,
        ) else {
            return;
        };
        let target = self.target(pipeline, &commands);
        let text = match &first.input {
            Some(document) => self.here_document(document),
            None if runs(words, &["echo"]) && target.is_some() => self.echoed(&words[1..]),
            None => return,
        };
        let line = text.start().position().map_or(0, |position| position.line);
        let (path, appends) =
            target.unwrap_or_else(|| (format!("the text from line {line}").into(), false));
        self.launch.afford(
            16 * first
                .input
                .as_ref()
                .map_or(0, |document| document.body.len())
                + text.text().len(),
        );
        let branch = self.branch;
        let is_full = self.written.len() >= MAX_FILES;
        match self.written.iter_mut().find(|(_, file)| file.path == path) {
            Some((own, file)) if appends && *own == branch => file.text.append(text),
            Some((_, file)) if appends => file.is_whole = false,
            Some(earlier) => *earlier = (branch, WrittenFile::new(path, text)),
            None if is_full => {}
            None => self.written.push((
                branch,
                WrittenFile {
                    is_whole: !appends,
                    ..WrittenFile::new(path, text)
                },
            )),
        }
    }

    /// Returns the file, and whether it is appended to.
    fn target(&mut self, pipeline: &Pipeline, commands: &[&[Word]]) -> Option<(PathBuf, bool)> {
        let by_tee = commands
            .iter()
            .find(|words| words.first().is_some_and(|word| word.text == "tee"))
            .and_then(|words| {
                let path = words[1..].iter().find(|word| !word.text.starts_with('-'))?;
                Some((
                    path.text.clone(),
                    words
                        .iter()
                        .any(|word| word.text == "-a" || word.text == "--append"),
                ))
            });
        // This happens in `ssh HOST 'cat > FILE'`.
        let by_inner_cat = || {
            let (_, rest) = commands
                .last()?
                .last()?
                .text
                .strip_prefix("cat")?
                .split_once('>')?;
            Some((
                rest.trim_start_matches('>').trim().to_owned(),
                rest.starts_with('>'),
            ))
        };
        let (path, appends) = by_tee.or_else(by_inner_cat).or_else(|| {
            let output = pipeline.commands.last()?.output.as_ref()?;
            let source = self.text.source.clone();
            Some((
                self.unsplit(&source.text()[output.target.clone()]),
                output.appends,
            ))
        })?;
        let path = PathBuf::from(path.trim_start_matches("./"));
        (!path.starts_with("/dev") && path.file_name().is_some()).then_some((path, appends))
    }

    fn echoed(&self, words: &[Word]) -> Excerpt {
        let mut excerpt = Excerpt::new(&self.text.source);
        let escapes = words.first().is_some_and(|word| word.text == "-e");
        let words = &words[usize::from(escapes)..];
        for (index, word) in words.iter().enumerate() {
            let text = if escapes {
                word.text.replace("\\n", "\n")
            } else {
                word.text.clone()
            };
            let end = if index + 1 < words.len() { " " } else { "\n" };
            excerpt.push(&(text + end), word.location.bytes().unwrap_or_default());
        }
        excerpt
    }
}
