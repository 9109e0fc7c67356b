//! Turns a finished report into output.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use super::{ci, metrics, terminal};
use crate::finding::Finding;
use crate::location::Location;
use crate::secrets::{hide_logins, hide_logins_in_json};
use crate::terminal::Rendered;
use crate::{Report, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text { colour: bool },
    Json,
    Junit,
    Sarif,
    Github,
    Prometheus,
}

fn drop_repeats<T: Clone + Eq + Hash>(items: &mut Vec<T>) {
    let mut seen = HashSet::new();
    items.retain(|item| seen.insert(item.clone()));
}

impl Report {
    pub fn render(mut self, format: Format) -> serde_json::Result<Rendered> {
        if !self.failed() {
            self.lines.extend(self.closing_line.map(str::to_owned));
        }
        // The sort is stable: within a severity, checks report causes before what depends on them.
        self.findings.sort_by_key(|finding| finding.severity);
        drop_repeats(&mut self.passed);
        drop_repeats(&mut self.skipped);
        self.seen = HashSet::new();
        if format == Format::Prometheus {
            self.lines = metrics::lines(&self);
            self.stdout_reserved = true;
        }
        self.hide_secrets();
        let stdout = match format {
            Format::Text { colour } => return Ok(terminal::render(&self, colour)),
            Format::Prometheus => return Ok(terminal::render(&self, false)),
            Format::Json => json::render(&self)?,
            Format::Junit => ci::junit(&self),
            Format::Sarif => ci::sarif(&self)?,
            Format::Github => ci::github(&self),
        };
        Ok(Rendered {
            stdout,
            stderr: String::new(),
        })
    }

    fn hide_secrets(&mut self) {
        let secrets = &mut self.secrets;
        let mut read = HashSet::new();
        let mut names = Vec::new();
        let sources = self
            .findings
            .iter()
            .flat_map(|finding| &finding.location)
            .map(Location::source);
        for source in sources.filter(|source| read.insert(Arc::as_ptr(source))) {
            secrets.extend(&source.secrets().1);
            // The finding's place shows this name anyway.
            if !source.text().is_empty() {
                names.push(source.name());
            }
        }
        for name in names {
            secrets.reveal_words_of(name);
        }
        for Finding {
            message,
            fix,
            location,
            ..
        } in &mut self.findings
        {
            secrets.hide(message);
            fix.texts_mut().for_each(|text| secrets.hide(text));
            // What could not be read may be no file's name at all.
            if let Some(location) = location
                .as_mut()
                .filter(|location| location.source().text().is_empty())
            {
                let mut name = location.file().to_owned();
                secrets.hide(&mut name);
                *location = Location::of_file(name);
            }
        }
        let skipped = self
            .skipped
            .iter_mut()
            .flat_map(|skip| [&mut skip.check, &mut skip.reason]);
        skipped
            .chain(&mut self.passed)
            .for_each(|text| secrets.hide(text));
        // Programs read the result, so no word of it is changed for being like a password.
        self.lines.iter_mut().for_each(hide_logins);
        self.fields.values_mut().for_each(hide_logins_in_json);
    }
}
