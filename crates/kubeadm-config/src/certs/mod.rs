//! Every certificate that the product knows: the table of them, their files, and who signs them.

mod kubeconfig;
mod pem_file;
mod plan;
mod signatures;
mod signer;
mod table;

pub use kubeconfig::kubeconfig_text;
pub use pem_file::{PemFile, load_pair};
pub use plan::{CaPlan, CaState, CertificateWriter, MissingLeaf, Plan, ServiceAccount};
pub use signatures::{Request, Signatures};
pub use signer::{Issued, RequestDirectory, Signer};
pub use table::{API_SERVER, Ca, Content, Home, KUBELET, Leaf, Part, SharedFile, shared_files};
