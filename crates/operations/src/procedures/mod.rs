//! One file a procedure: its steps, top to bottom, as its runbook reads.

mod add;
mod defrag;
mod enable_tls;
mod install;
mod migrate;
mod recover;
mod remove;
mod renew;
mod replace;
mod restart;
mod restore;
mod rotate_ca;
mod steps;
mod upgrade;

pub use add::Add;
pub use defrag::Defrag;
pub use enable_tls::{CloseHttp, EnableTls};
pub use install::Install;
pub use migrate::Migrate;
pub use recover::Recover;
pub use remove::Remove;
pub use renew::Renew;
pub use replace::Replace;
pub use restart::Restart;
pub use restore::Restore;
pub use rotate_ca::{DropOldCa, TrustNewCa};
pub use steps::Source;
pub use upgrade::Upgrade;

/// As the journal stores it.
fn without_flag(names: &[String]) -> String {
    if names.is_empty() { String::new() } else { format!(" --without {}", text::shell(names.join(","))) }
}
