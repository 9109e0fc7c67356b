//! IDs in stored files.

use serde::{Deserialize, Serialize};

/// This identifies a member or a cluster. It is written in hexadecimal, as etcd does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Id(pub u64);

impl TryFrom<String> for Id {
    type Error = std::num::ParseIntError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&digits, 16).map(Self)
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        format!("{:x}", id.0)
    }
}
