//! A signing request's way to a CA whose key is elsewhere, and back: `NAME.key`, `NAME.csr`, and
//! then `NAME.crt`.

use host::Host;
use host::files::{Batch, FileMode, WriteError};
use jiff::Timestamp;
use kubeadm_config::certs::{PemFile, Request, RequestDirectory};
use pki::{Certificate, Identity};
use report::Finding;
use rules::signed;

pub struct RoundTrip<'a> {
    pub host: &'a dyn Host,
    pub directory: &'a RequestDirectory,
}

/// This is an answer that was checked against its request. The identity is valid unless a finding
/// is an error.
pub struct Signed {
    pub identity: Identity,
    pub findings: Vec<Finding>,
}

impl Signed {
    /// `round` has all requests that went out together, so that a mix-up of two answers can be
    /// named.
    pub fn check(
        answer: &PemFile,
        request: &Request,
        round: &[Request],
        now: Timestamp,
    ) -> Result<Self, Finding> {
        let (identity, findings) = signed::check(answer, request, round, now)?;
        Ok(Self { identity, findings })
    }
}

impl RoundTrip<'_> {
    /// Plans the request's files, and returns its text.
    pub fn send(&self, request: &Request, batch: &mut Batch) -> Result<Vec<u8>, Finding> {
        let (path, text) = self
            .directory
            .request(&request.name, &request.profile, &request.key)?;
        if request.has_new_key {
            batch.write(
                self.directory.named(&request.name, "key"),
                request.key.pem(),
                FileMode::Private,
            );
        }
        batch.write(path, text.clone(), FileMode::Public);
        Ok(text)
    }

    /// Returns the answer that lies beside a request. One to an earlier request of the same name
    /// does not count.
    pub fn answer(&self, request: &Request) -> Result<Option<PemFile>, Finding> {
        let file = PemFile::read(self.host, &self.directory.named(&request.name, "crt"));
        let holds = |test: &dyn Fn(&Certificate) -> bool| {
            file.certificates()
                .is_ok_and(|chain| chain.iter().any(test))
        };
        if file.is_missing() || holds(&|certificate| Some(certificate) == request.previous.as_ref())
        {
            return Ok(None);
        }
        let (path, text) = self
            .directory
            .request(&request.name, &request.profile, &request.key)?;
        let is_current = if self.host.exists(&path)? {
            self.host.read(&path).is_ok_and(|sent| sent == text)
        } else {
            holds(&|certificate| certificate.public_key == request.key.public)
        };
        Ok(is_current.then_some(file))
    }

    /// Ends a round trip whose key and certificate are in place. The directory goes to the signer,
    /// so no key stays in it.
    pub fn clear(&self, name: &str) -> Result<(), WriteError> {
        for extension in ["key", "csr"] {
            self.host.remove(&self.directory.named(name, extension))?;
        }
        let used = self
            .host
            .unused_path(&self.directory.path.join("used").join(name), ".crt")?;
        self.host
            .rename_if_present(&self.directory.named(name, "crt"), &used)?;
        Ok(())
    }
}

/// Returns the fix of a finding about requests that await their answers.
pub fn how_to_go_on(directory: &RequestDirectory) -> String {
    let directory = text::shell(directory.path.display());
    format!(
        "have each NAME.csr in {directory} signed, save the result beside it as NAME.crt, and run \
         this command again"
    )
}
