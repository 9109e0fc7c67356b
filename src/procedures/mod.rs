//! One file a procedure: its steps, top to bottom, as its runbook reads.

mod add;
mod enable_tls;
mod install;
mod remove;
mod renew;
mod rotate_ca;
mod steps;

pub use add::Add;
pub use enable_tls::{CloseHttp, EnableTls};
pub use install::Install;
pub use remove::Remove;
pub use renew::Renew;
pub use rotate_ca::{DropOldCa, TrustNewCa};
