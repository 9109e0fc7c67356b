//! `members encrypt`

use std::path::PathBuf;

use host::files::{Lock, LockMode};
use operations::cluster_dir::{DirectoryHandle, Encryption, History, Journal, Outcome};
use report::codes::change;
use report::{Failure, Report};
use secrecy::SecretString;

use crate::cli::age_keys::{IdentityFlags, recipients};
use crate::cli::common::Common;

/// Encrypt a cluster directory's CA keys and plain snapshots with age
///
/// Later keys and snapshots are encrypted to the same recipients. A change that signs then takes
/// --identity. To move to other recipients, run it again with an identity of the present ones.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members encrypt --dir etcd-cluster --encrypt-to \"$RECIPIENT\"")]
pub struct Arguments {
    /// The cluster directory
    #[arg(long)]
    dir: PathBuf,
    /// An age recipient, age1... May be repeated
    #[arg(long, required = true, value_name = "RECIPIENT", value_delimiter = ',')]
    encrypt_to: Vec<SecretString>,
    #[command(flatten)]
    identities: IdentityFlags,
    /// List what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Failure> {
    let host = &*common.context().host;
    let directory = DirectoryHandle::open(host, &arguments.dir)?.path;
    let _lock = (!arguments.dry_run)
        .then(|| Lock::acquire(&directory, LockMode::Refuse))
        .transpose()?;
    // A recovery goes on from a snapshot that its journal names.
    if let Some(journal) = Journal::read(host, &directory)?
        .filter(|last| !last.finished && last.has_begun() && last.rebuild_phase().is_some())
    {
        let fix = format!("finish it first: kubeadm-etcd members {}", journal.command);
        return Err(change::OUT_OF_ORDER
            .finding("a repair is half done", fix)
            .into());
    }
    let encryption = Encryption {
        directory: &directory,
        recipients: &recipients(&arguments.encrypt_to, "--encrypt-to")?,
        identities: &arguments.identities.read()?,
    };
    let actions = encryption.run(!arguments.dry_run)?;
    report.say(match (actions.is_empty(), arguments.dry_run) {
        (true, _) => "Nothing to do.",
        (_, true) => "Nothing was changed.",
        _ => "Done. Keep the identity somewhere else: without it, no certificate can be renewed.",
    });
    if !actions.is_empty() && !arguments.dry_run {
        History::of(&directory, host)?.record("encrypt", Outcome::Done, &[])?;
    }
    report.act(actions, arguments.dry_run);
    Ok(())
}
