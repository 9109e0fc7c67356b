//! The certificates that a change needs from a CA whose key is elsewhere.
//!
//! The change first runs in memory. Each certificate that it asks for is noted as a
//! request, and a placeholder takes its place. So all requests are known in one round, before
//! anything is changed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use pki::{Algorithm, Authority, Certificate, Identity, IssueError, PrivateKey, Profile, Validity};

#[derive(Clone, Debug)]
pub struct Request {
    /// This is the name of its files, less the extension.
    pub name: String,
    pub profile: Profile,
    pub key: PrivateKey,
    /// This is false for the key of a certificate that is being renewed, which is stored already.
    pub has_new_key: bool,
    /// This is the CA that is to sign, then those above it.
    pub cas: Vec<Certificate>,
    /// This is the certificate that it replaces, which is no answer.
    pub previous: Option<Certificate>,
}

#[derive(Debug, Default)]
pub struct Signatures {
    /// This tells whether an answer outlasts this run.
    pub are_stored: bool,
    /// Each new key is kept under the name of its request.
    new_keys: RefCell<BTreeMap<String, PrivateKey>>,
    open: RefCell<BTreeMap<String, Request>>,
    accepted: RefCell<BTreeMap<String, Identity>>,
    is_sealed: Cell<bool>,
}

impl Signatures {
    /// Takes over the keys that earlier runs have made, if there is a directory for them.
    pub fn new(stored_keys: Option<BTreeMap<String, PrivateKey>>) -> Self {
        let are_stored = stored_keys.is_some();
        Self {
            are_stored,
            new_keys: RefCell::new(stored_keys.into_iter().flatten().collect()),
            ..Self::default()
        }
    }

    /// Returns the same key for a name each time.
    pub fn new_key(&self, name: &str, algorithm: Algorithm) -> Result<PrivateKey, IssueError> {
        let known = self.new_keys.borrow().get(name).cloned();
        let key = known.map_or_else(|| PrivateKey::generate(algorithm), Ok)?;
        self.new_keys
            .borrow_mut()
            .insert(name.to_owned(), key.clone());
        Ok(key)
    }

    /// Returns the answer, or else a placeholder. Returns None once [`Self::seal`] has been called.
    pub fn ask(
        &self,
        mut request: Request,
        validity: Validity,
    ) -> Result<Option<Identity>, IssueError> {
        let answer = self.answer(&request.name);
        if answer.is_some() || self.is_sealed.get() {
            return Ok(answer);
        }
        let Some(ca) = request.cas.first() else {
            return Ok(None);
        };
        let authority = Authority::create(
            &placeholder_name(ca),
            PrivateKey::generate(Algorithm::EcdsaP256)?,
            validity,
        )?;
        let leaf = authority.issue(&request.profile, &request.key.public, validity)?;
        let key = request.key.clone();
        let mut open = self.open.borrow_mut();
        // One certificate that serves two ports is asked for twice.
        if let Some(earlier) = open.remove(&request.name) {
            request.previous = earlier.previous;
        }
        open.insert(request.name.clone(), request);
        Ok(Some(Identity {
            leaf,
            intermediates: Vec::new(),
            key,
        }))
    }

    pub fn answer(&self, name: &str) -> Option<Identity> {
        self.accepted.borrow().get(name).cloned()
    }

    pub fn open_requests(&self) -> Vec<Request> {
        self.open.borrow().values().cloned().collect()
    }

    /// Tells whether a placeholder may be about.
    pub fn are_awaited(&self) -> bool {
        !self.open.borrow().is_empty()
    }

    pub fn accept(&self, name: &str, answer: Identity) {
        self.open.borrow_mut().remove(name);
        self.accepted.borrow_mut().insert(name.to_owned(), answer);
    }

    /// Ends the dry run, so that no placeholder is ever written.
    pub fn seal(&self) {
        self.is_sealed.set(true);
    }

    pub fn stands_in_for(ca: &Certificate, leaf: &Certificate) -> bool {
        leaf.issuer.common_name == Some(placeholder_name(ca))
    }
}

fn placeholder_name(ca: &Certificate) -> String {
    format!("stand-in-{:.32}", pki::sha256_hex(&ca.der))
}
