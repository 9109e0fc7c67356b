//! What a command did to a file or an object.

use std::fmt::Display;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verb {
    Created,
    Reused,
    Replaced,
    Removed,
    BackedUp,
    WouldCreate,
    WouldReplace,
    WouldRemove,
    WouldBackUp,
}

impl Verb {
    pub fn of(self, path: impl Display) -> Action {
        Action {
            action: self,
            path: path.to_string(),
        }
    }

    pub(super) fn planned(self) -> Self {
        match self {
            Self::Created => Self::WouldCreate,
            Self::Replaced => Self::WouldReplace,
            Self::Removed => Self::WouldRemove,
            Self::BackedUp => Self::WouldBackUp,
            other => other,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Action {
    pub(super) action: Verb,
    /// This is a file, or an object in a cluster.
    pub(super) path: String,
}
