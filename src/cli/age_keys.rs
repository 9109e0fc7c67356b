//! The flags that name age's keys.

use std::path::PathBuf;

use etcd_data::{Identities, Recipients};
use host::{Host, Local};
use report::Finding;
use secrecy::{ExposeSecret, SecretString};

#[derive(Debug, clap::Args)]
pub struct IdentityFlags {
    /// An age identity file on this machine, which opens what was encrypted with --encrypt-to; - for
    /// standard input. May be repeated
    #[arg(short, long, value_name = "FILE")]
    identity: Vec<PathBuf>,
}

impl IdentityFlags {
    pub fn files(&self) -> &[PathBuf] {
        &self.identity
    }

    pub fn read(&self) -> Result<Identities, Finding> {
        let this_machine: &dyn Host = &Local::default();
        let mut identities = Identities::default();
        for path in &self.identity {
            identities.add(&*this_machine.named_text(path)?)?;
        }
        Ok(identities)
    }
}

/// The values are secrets, since a user may paste the identity in the recipient's place.
pub fn recipients(values: &[SecretString], flag: &str) -> Result<Recipients, Finding> {
    Recipients::parse(
        &Vec::from_iter(values.iter().map(ExposeSecret::expose_secret)),
        flag,
    )
}
