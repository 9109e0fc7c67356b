//! Who turns a key and a profile into a certificate.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use host::Host;
use pki::{Authority, Certificate, Identity, IssueError, PrivateKey, Profile, Validity};
use report::Finding;

use super::{Leaf, PemFile};

#[derive(Clone, Debug)]
pub enum Signer {
    /// The intermediates travel with each leaf.
    Key {
        authority: Authority,
        intermediates: Vec<Certificate>,
    },
    /// The CA's key is elsewhere.
    Requests(RequestDirectory),
}

pub enum Issued {
    Certificate(Identity),
    /// The request is to be written at this path, for someone else to sign.
    Request(PathBuf, Vec<u8>),
}

impl Signer {
    pub fn issue(
        &self,
        leaf: Leaf,
        profile: &Profile,
        key: PrivateKey,
        validity: Validity,
    ) -> Result<Issued, IssueError> {
        Ok(match self {
            Self::Key {
                authority,
                intermediates,
            } => {
                let leaf = authority.issue(profile, &key.public, validity)?;
                Issued::Certificate(Identity {
                    leaf,
                    intermediates: intermediates.clone(),
                    key,
                })
            }
            Self::Requests(directory) => {
                let (path, request) = directory.request(&leaf.name(), profile, &key)?;
                Issued::Request(path, request)
            }
        })
    }
}

/// Holds `NAME.csr` for each request, and `NAME.crt` once it is signed.
#[derive(Clone, Debug)]
pub struct RequestDirectory {
    pub path: PathBuf,
    earlier: HashMap<PathBuf, Vec<u8>>,
}

impl RequestDirectory {
    pub fn read(host: &dyn Host, path: &Path) -> Result<Self, Finding> {
        let mut earlier = HashMap::new();
        for file in host.paths_in(path)? {
            if file.extension().is_some_and(|end| end == "csr") {
                let request = host
                    .read(&file)
                    .map_err(|error| host::files::unreadable(&file, &error))?;
                earlier.insert(file, request);
            }
        }
        Ok(Self {
            path: path.to_owned(),
            earlier,
        })
    }

    pub fn file(&self, leaf: Leaf, extension: &str) -> PathBuf {
        self.named(&leaf.name(), extension)
    }

    pub fn named(&self, name: &str, extension: &str) -> PathBuf {
        self.path.join(format!("{name}.{extension}"))
    }

    /// Returns the names of the requests that it holds.
    pub fn names(&self) -> Vec<String> {
        self.earlier
            .keys()
            .filter_map(|file| Some(file.file_stem()?.to_str()?.to_owned()))
            .collect()
    }

    /// Returns the keys that stand beside them.
    pub fn keys(&self, host: &dyn Host) -> Result<BTreeMap<String, PrivateKey>, Finding> {
        let files = self
            .names()
            .into_iter()
            .map(|name| (PemFile::read(host, &self.named(&name, "key")), name));
        files
            .filter(|(file, _)| !file.is_missing())
            .map(|(file, name)| Ok((name, file.private_key()?)))
            .collect()
    }

    /// Returns the request's path and its text, which is the earlier one if that asks for the same.
    pub fn request(
        &self,
        name: &str,
        profile: &Profile,
        key: &PrivateKey,
    ) -> Result<(PathBuf, Vec<u8>), IssueError> {
        let path = self.named(name, "csr");
        pki::signing_request(profile, key, self.earlier.get(&path).map(Vec::as_slice))
            .map(|text| (path, text))
    }
}
