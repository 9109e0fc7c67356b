//! What `prepare --csr-dir` gets signed besides the certificates in `certificatesDir`.

use host::files::{Batch, Changes, FileMode};
use kubeadm_config::certs::{Ca, Leaf, PemFile, Request, RequestDirectory, kubeconfig_text};
use kubeadm_config::kubeadm::FileSetting;
use operations::round_trip::{RoundTrip, Signed, how_to_go_on};
use pki::{Certificate, Identity, PrivateKey, Profile};
use report::codes::cert;
use report::{Finding, Findings, Location, Severity};
use rules::signed;

use super::Preparation;
use super::preparation::PlannedNode;

/// This is a certificate to ask for.
struct Wanted {
    leaf: Leaf,
    profile: Profile,
    /// This is a key that the node has already.
    key: Option<PrivateKey>,
    /// Any of these may sign.
    cas: Vec<Certificate>,
}

impl Preparation<'_> {
    pub(super) fn request_directory(&self) -> Result<Option<RequestDirectory>, Finding> {
        self.requests
            .map(|path| RequestDirectory::read(&*self.context.host, path))
            .transpose()
    }

    /// Asks etcd's CA for the API server's first client certificate, if that is missing and
    /// `--csr-dir` is given. Returns false while the answer is awaited.
    pub(super) fn obtain_client_certificate(
        &self,
        node: &PlannedNode,
        batch: &mut Batch,
        found: &mut Findings,
    ) -> Result<bool, Finding> {
        let host = &*self.context.host;
        if !self.config.is_valid || node.cluster.has_local_etcd() {
            return Ok(true);
        }
        let Some(directory) = self.request_directory()? else {
            return Ok(true);
        };
        let Some(external) = node.pod.etcd_on(host) else {
            return Ok(true);
        };
        let files = FileSetting::ALL.map(|setting| PemFile::of_external(host, &external, setting));
        // Any other fault of these files is for the later checks to name.
        let [Some(ca), Some(certificate), Some(key)] = files else {
            return Ok(true);
        };
        let (true, Ok(cas)) = (certificate.is_missing(), ca.ca_bundle()) else {
            return Ok(true);
        };

        let own_key = if key.is_missing() {
            None
        } else {
            Some(key.private_key()?)
        };
        let wanted = Wanted {
            leaf: Leaf::EtcdClient,
            profile: Leaf::EtcdClient.bare_profile("", None),
            key: own_key,
            cas,
        };
        let Some(pair) = self.obtain(wanted, &directory, node, batch, found)? else {
            let message = format!(
                "{} does not exist, and needs a signature from etcd's CA",
                certificate.title
            );
            let awaited = cert::CA_KEYLESS
                .finding(message, how_to_go_on(&directory))
                .at(&certificate.location);
            found.add(awaited.with_severity(Severity::Warning));
            found.add(Findings::skipped(
                "the API server's Pod and its etcd",
                "the client certificate is not signed yet",
            ));
            return Ok(false);
        };

        let chain = pki::bundle(&pair.chain());
        if key.path == certificate.path {
            batch.write(&key.path, chain + &pair.key.pem(), FileMode::Private);
            return Ok(true);
        }
        batch.write(&certificate.path, chain, FileMode::Public);
        if key.is_missing() {
            batch.write(&key.path, pair.key.pem(), FileMode::Private);
        }
        Ok(true)
    }

    /// Asks `ca` for the certificates of the absent kubeconfigs. Returns false while a kubeconfig
    /// is still absent.
    pub(super) fn obtain_kubeconfigs(
        &self,
        node: &PlannedNode,
        ca: &Certificate,
        absent: &[Leaf],
        batch: &mut Batch,
        found: &mut Findings,
    ) -> Result<bool, Finding> {
        let Some(directory) = self.request_directory()? else {
            return Ok(absent.is_empty());
        };
        let host = &*self.context.host;
        let facts = node.config.on(host);
        let mut awaited = Vec::new();
        for &leaf in absent {
            if let Some(shortfall) = facts.shortfall(&node.cluster.location) {
                return Err(shortfall);
            }
            let wanted = Wanted {
                leaf,
                profile: leaf.profile(node.cluster, &facts),
                key: None,
                cas: vec![ca.clone()],
            };
            let Some(pair) = self.obtain(wanted, &directory, node, batch, found)? else {
                awaited.push(leaf.name());
                continue;
            };
            let user = (&pair.leaf.subject, &pair.key);
            let text = kubeconfig_text(
                leaf,
                user,
                Some((&pair.chain(), ca)),
                node.cluster,
                (&facts, node.config.port),
            );
            batch.write(
                host.resolve(&leaf.kubeconfig_path()),
                text,
                FileMode::Private,
            );
        }
        if !awaited.is_empty() {
            let message = format!(
                "kubeadm needs {}, and their certificates are not signed yet",
                text::list(&awaited)
            );
            let place = Location::of_file(
                host.resolve(&node.cluster.pki_path(Ca::Kubernetes.stem(), "key")),
            );
            found.add(
                cert::KUBECONFIG_MISSING
                    .finding(message, how_to_go_on(&directory))
                    .at(&place)
                    .with_severity(Severity::Warning),
            );
        }
        Ok(awaited.is_empty())
    }

    /// Checks the answer if there is one, and otherwise plans the request.
    fn obtain(
        &self,
        wanted: Wanted,
        directory: &RequestDirectory,
        node: &PlannedNode,
        batch: &mut Batch,
        found: &mut Findings,
    ) -> Result<Option<Identity>, Finding> {
        let Wanted {
            leaf,
            profile,
            key,
            cas,
        } = wanted;
        let host = &*self.context.host;
        let stored_key = PemFile::read(host, &directory.file(leaf, "key"));
        let has_new_key = key.is_none();
        let key = match key {
            Some(key) => key,
            None if stored_key.is_missing() => PrivateKey::generate(node.cluster.algorithm)?,
            None => stored_key.private_key()?,
        };
        let mut request = Request {
            name: leaf.name(),
            profile,
            key,
            has_new_key,
            cas,
            previous: None,
        };

        let trip = RoundTrip { host, directory };
        let Some(answer) = trip.answer(&request)? else {
            trip.send(&request, batch)?;
            return Ok(None);
        };
        request.cas = signed::likely_signer(request.cas, &answer);
        let Signed { identity, findings } =
            Signed::check(&answer, &request, &[], self.context.now)?;
        found.add(findings);
        Ok(Some(identity))
    }

    /// Ends the round trip of each answer that these changes have put in its place on the node.
    pub(super) fn clear_used_requests(&self, changes: &Changes) -> Result<(), Finding> {
        let Some(directory) = self.request_directory()? else {
            return Ok(());
        };
        let host = &*self.context.host;
        let installed: Vec<_> = changes
            .writes()
            .filter(|entry| !entry.path.starts_with(&directory.path))
            .collect();
        for name in directory.names() {
            let Ok(answer) = PemFile::read(host, &directory.named(&name, "crt")).certificates()
            else {
                continue;
            };
            let holds_answer = |content: &[u8]| {
                pki::load_certificates(content)
                    .is_ok_and(|held| held.iter().any(|leaf| !leaf.is_ca && answer.contains(leaf)))
            };
            // A kubeconfig has its request's name, and holds the certificate in base64.
            if installed
                .iter()
                .any(|entry| entry.path.ends_with(&name) || holds_answer(&entry.content))
            {
                RoundTrip {
                    host,
                    directory: &directory,
                }
                .clear(&name)?;
            }
        }
        Ok(())
    }
}
