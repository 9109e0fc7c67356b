//! What `prepare --csr-dir` gets signed besides the leaves in `certificatesDir`.

use host::Context;
use host::files::{Batch, FileMode};
use kubeadm_config::certs::{Ca, Leaf, PemFile, Request, RequestFolder, kubeconfig_text};
use kubeadm_config::kubeadm::{ClusterConfig, FileSetting, NodeConfig};
use kubeadm_config::pod::ApiServerPod;
use pki::{Certificate, Identity, PrivateKey, Profile};
use report::codes::cert;
use report::{Finding, Location, Report, Severity};
use rules::signed;
use text::shell;

pub struct Requests<'a> {
    pub folder: RequestFolder,
    pub cluster: &'a ClusterConfig,
    pub context: &'a Context,
}

impl Requests<'_> {
    /// The API server's first certificate for an external etcd. False while it is not there.
    pub fn etcd_client(&self, pod: &ApiServerPod, batch: &mut Batch, report: &mut Report) -> Result<bool, Finding> {
        let host = &*self.context.host;
        let Some(external) = pod.etcd_on(host).filter(|_| !self.cluster.has_local_etcd()) else { return Ok(true) };
        let files = FileSetting::ALL.map(|setting| PemFile::of_external(host, &external, setting));
        let [Some(ca), Some(certificate), Some(key)] = files else { return Ok(true) };
        let (true, Ok(cas)) = (certificate.is_missing(), ca.ca_bundle()) else { return Ok(true) };
        let own_key = (!key.is_missing()).then(|| key.private_key()).transpose()?;
        let (profile, has_key) = (Leaf::EtcdClient.bare_profile("", None), own_key.is_some());
        let Some(pair) = self.obtain(Leaf::EtcdClient, profile, own_key, cas, batch, report)? else {
            let message = format!("{} does not exist, and awaits a signature from etcd's CA", certificate.title);
            let awaited = cert::CA_KEYLESS.finding(message, self.how_to_go_on()).at(&certificate.location);
            report.add(awaited.with_severity(Severity::Warning));
            return Ok(false);
        };
        let chain = pki::bundle(&pair.chain());
        if key.path == certificate.path {
            batch.write(&key.path, chain + &pair.key.pem(), FileMode::Private);
            return Ok(true);
        }
        batch.write(&certificate.path, chain, FileMode::Public);
        if !has_key {
            batch.write(&key.path, pair.key.pem(), FileMode::Private);
        }
        Ok(true)
    }

    /// Those that kubeadm cannot make without the key of this CA. False while one is not there.
    pub fn kubeconfigs(
        &self,
        ca: &Certificate,
        (absent, node): (&[Leaf], &NodeConfig),
        batch: &mut Batch,
        report: &mut Report,
    ) -> Result<bool, Finding> {
        let (host, cluster, mut awaited) = (&*self.context.host, self.cluster, Vec::new());
        let facts = node.on(host);
        for &leaf in absent {
            facts.shortfall(&cluster.location).map_or(Ok(()), Err)?;
            match self.obtain(leaf, leaf.profile(cluster, &facts), None, vec![ca.clone()], batch, report)? {
                Some(pair) => {
                    let (user, chain) = ((&pair.leaf.subject, &pair.key), pair.chain());
                    let text = kubeconfig_text(leaf, user, Some((&chain, ca)), cluster, (&facts, node.port));
                    batch.write(host.resolve(&leaf.kubeconfig_path()), text, FileMode::Private);
                }
                None => awaited.push(leaf.name()),
            }
        }
        let message = format!("kubeadm needs {}, and their certificates await a signature", text::list(&awaited));
        let place = Location::of_file(host.resolve(&cluster.pki_path(Ca::Kubernetes.stem(), "key")));
        let finding = cert::KUBECONFIG_MISSING.finding(message, self.how_to_go_on()).at(&place);
        report.add((!awaited.is_empty()).then_some(finding));
        Ok(awaited.is_empty())
    }

    /// Judges the answer if there is one, and otherwise plans the request. Any of the `cas` may sign.
    fn obtain(
        &self,
        leaf: Leaf,
        profile: Profile,
        own_key: Option<PrivateKey>,
        mut cas: Vec<Certificate>,
        batch: &mut Batch,
        report: &mut Report,
    ) -> Result<Option<Identity>, Finding> {
        let (host, name) = (&*self.context.host, leaf.name());
        let [answer, stored_key] = ["crt", "key"].map(|end| PemFile::read(host, &self.folder.named(&name, end)));
        let key = match own_key {
            Some(key) => key,
            None if !stored_key.is_missing() => stored_key.private_key()?,
            None => {
                let key = PrivateKey::generate(self.cluster.algorithm)?;
                batch.write(&stored_key.path, key.pem(), FileMode::Private);
                key
            }
        };
        if answer.is_missing() {
            let (path, text) = self.folder.request(&name, &profile, &key)?;
            batch.write(path, text, FileMode::Public);
            return Ok(None);
        }
        let chain = answer.certificates()?;
        cas.sort_by_key(|ca| !chain.iter().any(|certificate| certificate.issuer == ca.subject));
        cas.truncate(1);
        let request = Request { name, profile, key, has_new_key: false, cas, previous: None };
        let (identity, findings) = signed::judge(&answer, &request, &[], self.context.now)?;
        report.add(findings);
        Ok(Some(identity))
    }

    fn how_to_go_on(&self) -> String {
        let folder = shell(self.folder.path.display());
        format!(
            "have each NAME.csr in {folder} signed, save the result beside it as NAME.crt, and run this command again"
        )
    }
}
