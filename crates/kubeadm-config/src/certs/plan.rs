//! What `certificatesDir` lacks, and the making of it in memory.

use std::path::PathBuf;

use host::Host;
use host::files::{Batch, FileMode};
use jiff::Timestamp;
use pki::{Authority, Certificate, IssueError, PrivateKey, Profile, PublicKey};
use report::progress;

use super::{Ca, Issued, Leaf, PemFile, RequestDirectory, Signer};
use crate::kubeadm::ClusterConfig;

/// This is what `prepare` has to make.
#[derive(Default)]
pub struct Plan {
    pub reused: Vec<PathBuf>,
    pub cas: Vec<CaPlan>,
    pub service_account: ServiceAccount,
    /// These are signed certificates and their keys, to be copied from the directory of signing
    /// requests.
    pub returned: Vec<(Leaf, [PemFile; 2])>,
}

/// A CA and its missing leaves.
pub struct CaPlan {
    pub ca: Ca,
    pub state: CaState,
    pub leaves: Vec<MissingLeaf>,
}

pub enum CaState {
    New,
    Present(Authority),
    /// The key is elsewhere.
    Keyless(Certificate),
}

pub struct MissingLeaf {
    pub leaf: Leaf,
    pub profile: Profile,
    /// This is a key that is already there, and is kept.
    pub key: Option<PrivateKey>,
}

#[derive(Default)]
pub enum ServiceAccount {
    #[default]
    Present,
    New,
    LacksPublicKey(PublicKey),
}

pub struct CertificateWriter<'a> {
    pub cluster: &'a ClusterConfig,
    pub host: &'a dyn Host,
    pub requests: Option<&'a RequestDirectory>,
    pub now: Timestamp,
    /// A dry run writes nothing, so it makes the quickest kind of key.
    pub dry_run: bool,
}

impl CertificateWriter<'_> {
    pub fn write(&self, plan: &Plan, batch: &mut Batch) -> Result<(), IssueError> {
        let mut keys = self.generate(plan)?;
        for ca in &plan.cas {
            self.write_ca(ca, &mut keys, batch)?;
        }
        for (leaf, files) in &plan.returned {
            for (file, (extension, mode)) in files
                .iter()
                .zip([("crt", FileMode::Public), ("key", FileMode::Private)])
            {
                batch.write(
                    self.path(leaf.stem(), extension),
                    file.content.clone().map_err(|_| IssueError::Encoding)?,
                    mode,
                );
            }
        }
        let public = match &plan.service_account {
            ServiceAccount::Present => return Ok(()),
            ServiceAccount::New => new_key(&mut keys, self.path("sa", "key"), batch)?.public,
            ServiceAccount::LacksPublicKey(public) => public.clone(),
        };
        // kubeadm keeps this public key private too.
        batch.write(self.path("sa", "pub"), public.pem(), FileMode::Private);
        Ok(())
    }

    fn path(&self, stem: &str, extension: &str) -> PathBuf {
        self.host.resolve(&self.cluster.pki_path(stem, extension))
    }

    fn generate(&self, plan: &Plan) -> Result<Vec<PrivateKey>, IssueError> {
        let of_ca = |ca: &CaPlan| {
            usize::from(matches!(ca.state, CaState::New))
                + ca.leaves.iter().filter(|leaf| leaf.key.is_none()).count()
        };
        let count = plan.cas.iter().map(of_ca).sum::<usize>()
            + usize::from(matches!(plan.service_account, ServiceAccount::New));
        let algorithm = if self.dry_run {
            pki::Algorithm::EcdsaP256
        } else {
            self.cluster.algorithm
        };
        let _waiting = (count > 0).then(|| {
            progress::waiting(format!(
                "making {}",
                text::count(count, &format!("{algorithm} key"))
            ))
        });
        pki::generate_keys(algorithm, count)
    }

    fn write_ca(
        &self,
        CaPlan { ca, state, leaves }: &CaPlan,
        keys: &mut Vec<PrivateKey>,
        batch: &mut Batch,
    ) -> Result<(), IssueError> {
        let by_key = |authority: Authority| {
            (
                authority.certificate.clone(),
                Signer::Key {
                    authority,
                    intermediates: Vec::new(),
                },
            )
        };
        let (issuer, signer) = match (state, self.requests) {
            (CaState::Keyless(_), None) => return Ok(()),
            (CaState::Keyless(issuer), Some(directory)) => {
                (issuer.clone(), Signer::Requests(directory.clone()))
            }
            (CaState::Present(authority), _) => by_key(authority.clone()),
            (CaState::New, _) => {
                let key = new_key(keys, self.path(ca.stem(), "key"), batch)?;
                let authority =
                    Authority::create(ca.common_name(), key, self.cluster.ca_validity(self.now))?;
                batch.write(
                    self.path(ca.stem(), "crt"),
                    authority.certificate.pem(),
                    FileMode::Public,
                );
                by_key(authority)
            }
        };
        for MissingLeaf { leaf, profile, key } in leaves {
            let key_path = match &signer {
                Signer::Requests(directory) => directory.file(*leaf, "key"),
                Signer::Key { .. } => self.path(leaf.stem(), "key"),
            };
            let key = key
                .clone()
                .map_or_else(|| new_key(keys, key_path, batch), Ok)?;
            match signer.issue(
                *leaf,
                profile,
                key,
                self.cluster.leaf_validity(&issuer, self.now),
            )? {
                Issued::Certificate(issued) => batch.write(
                    self.path(leaf.stem(), "crt"),
                    issued.leaf.pem(),
                    FileMode::Public,
                ),
                Issued::Request(path, request) => batch.write(path, request, FileMode::Public),
            };
        }
        Ok(())
    }
}

fn new_key(
    keys: &mut Vec<PrivateKey>,
    path: PathBuf,
    batch: &mut Batch,
) -> Result<PrivateKey, IssueError> {
    let key = keys.pop().ok_or(IssueError::Encoding)?;
    batch.write(path, key.pem(), FileMode::Private);
    Ok(key)
}
