//! Carries out a plan for `certificatesDir`: makes the keys and certificates, in memory.

use std::path::{Path, PathBuf};

use jiff::Timestamp;

use crate::checks::node_pki::{Family, MissingLeaf, Plan, ServiceAccount, Signer};
use crate::files::{Batch, Mode, Root};
use crate::kubeadm::Cluster;
use crate::pki::{self, Authority, IssueError, PrivateKey};
use crate::report::progress;
use crate::words;

pub struct Maker<'a> {
    pub cluster: &'a Cluster,
    pub root: &'a Root,
    /// The folder for signing requests.
    pub requests: Option<&'a Path>,
    pub now: Timestamp,
    /// A dry run writes nothing, so it makes the quickest kind of key.
    pub dry_run: bool,
}

struct Keys(Vec<PrivateKey>);

impl Keys {
    fn take(&mut self, path: PathBuf, batch: &mut Batch) -> Result<PrivateKey, IssueError> {
        let key = self.0.pop().ok_or(IssueError::Encoding)?;
        batch.write(path, key.pem(), Mode::Private);
        Ok(key)
    }

    /// The key that a leaf already has, or else a new one at `path`.
    fn for_leaf(&mut self, leaf: &MissingLeaf, path: PathBuf, batch: &mut Batch) -> Result<PrivateKey, IssueError> {
        leaf.key.clone().map_or_else(|| self.take(path, batch), Ok)
    }
}

impl Maker<'_> {
    pub fn make(&self, plan: &Plan, batch: &mut Batch) -> Result<(), IssueError> {
        let mut keys = self.generate(plan)?;
        for family in &plan.families {
            self.make_family(family, &mut keys, batch)?;
        }
        for (leaf, files) in &plan.returned {
            for (file, (extension, mode)) in files.iter().zip([("crt", Mode::Public), ("key", Mode::Private)]) {
                batch.write(self.path(leaf.stem(), extension), file.content.as_deref().unwrap_or_default(), mode);
            }
        }
        let public = match &plan.service_account {
            ServiceAccount::Present => return Ok(()),
            ServiceAccount::New => keys.take(self.path("sa", "key"), batch)?.public,
            ServiceAccount::LacksPublicKey(public) => public.clone(),
        };
        // kubeadm keeps this public key private too.
        batch.write(self.path("sa", "pub"), public.pem(), Mode::Private);
        Ok(())
    }

    fn path(&self, stem: &str, extension: &str) -> PathBuf {
        self.root.resolve(self.cluster.pki_path(stem, extension))
    }

    fn generate(&self, plan: &Plan) -> Result<Keys, IssueError> {
        let of_family = |family: &Family| {
            usize::from(matches!(family.signer, Signer::New))
                + family.leaves.iter().filter(|leaf| leaf.key.is_none()).count()
        };
        let count = plan.families.iter().map(of_family).sum::<usize>()
            + usize::from(matches!(plan.service_account, ServiceAccount::New));
        let algorithm = if self.dry_run { pki::Algorithm::EcdsaP256 } else { self.cluster.algorithm };
        let _waiting = (count > 0)
            .then(|| progress::waiting(format!("making {}", words::count(count, &format!("{algorithm} key")))));
        pki::generate_keys(algorithm, count).map(Keys)
    }

    fn make_family(
        &self,
        Family { ca, signer, leaves }: &Family,
        keys: &mut Keys,
        batch: &mut Batch,
    ) -> Result<(), IssueError> {
        let authority = match signer {
            Signer::Keyless(_) => return leaves.iter().try_for_each(|leaf| self.request(leaf, keys, batch)),
            Signer::Present(authority) => authority.clone(),
            Signer::New => {
                let key = keys.take(self.path(ca.stem(), "key"), batch)?;
                let authority = Authority::create(ca.common_name(), key, self.cluster.ca_validity(self.now))?;
                batch.write(self.path(ca.stem(), "crt"), authority.certificate.pem(), Mode::Public);
                authority
            }
        };
        for missing @ MissingLeaf { leaf, profile, .. } in leaves {
            let key = keys.for_leaf(missing, self.path(leaf.stem(), "key"), batch)?;
            let certificate =
                authority.issue(profile, &key.public, self.cluster.leaf_validity(&authority.certificate, self.now))?;
            batch.write(self.path(leaf.stem(), "crt"), certificate.pem(), Mode::Public);
        }
        Ok(())
    }

    fn request(
        &self,
        missing @ MissingLeaf { leaf, profile, .. }: &MissingLeaf,
        keys: &mut Keys,
        batch: &mut Batch,
    ) -> Result<(), IssueError> {
        let Some(folder) = self.requests else { return Ok(()) };
        let path = |extension| folder.join(format!("{}.{extension}", leaf.name()));
        let key = keys.for_leaf(missing, path("key"), batch)?;
        let present = crate::files::read(&path("csr")).ok();
        batch.write(path("csr"), pki::signing_request(profile, &key, present.as_deref())?, Mode::Public);
        Ok(())
    }
}
