//! Finds the files that a command names.

use std::path::Path;
use std::sync::Arc;

use report::Source;

use super::assignments::Word;
use super::documents::{Document, Documents, Lookup};
use super::launch::Launch;

/// This says where the files that a command names are looked for.
#[derive(Clone, Copy)]
pub struct Files<'a> {
    /// This is None where no file is read.
    pub documents: Option<&'a Documents<'a>>,
    /// This is the file that holds the command.
    pub referrer: &'a Path,
}

impl<'a> Files<'a> {
    pub fn beside(referrer: &'a Path, documents: &'a Documents<'a>) -> Self {
        Self {
            documents: Some(documents),
            referrer,
        }
    }

    pub fn look_up(&self, path: &Word, launch: &Launch) -> Lookup {
        match self.documents {
            Some(documents) if path.has_known_file_name() => documents.companion(
                &path.text,
                &launch.execution.storage(&path.text),
                self.referrer,
            ),
            _ => Lookup::NotRead("its path is filled in at the start"),
        }
    }

    pub fn sourced(&self, path: &Word, launch: &Launch) -> Option<Arc<Source>> {
        if let Lookup::Found(file) = self.look_up(path, launch) {
            Some(file.text.with_mark())
        } else {
            None
        }
    }

    pub(super) fn script(&self, path: &Word, launch: &Launch) -> Option<Document> {
        if !path.has_known_file_name() {
            return None;
        }
        let documents = self.documents?;
        documents.script(
            &path.text,
            &launch.execution.storage(&path.text),
            self.referrer,
        )
    }
}
