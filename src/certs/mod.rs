//! Every certificate that the product knows: the table of them, their files, and who signs them.

mod pem_file;
mod plan;
mod signer;
mod table;

pub use pem_file::{PemFile, load_pair};
pub use plan::{CaPlan, CaState, CertificateWriter, MissingLeaf, Plan, ServiceAccount};
pub use signer::{Issued, RequestFolder, Signer};
pub use table::{Ca, Content, Home, Leaf, SharedFile, shared_files};
