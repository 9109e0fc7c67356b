//! `certs generate-csr`: every key and signing request of a first node, where kubeadm keeps them.

use std::path::Path;

use host::Context;
use host::files::{Batch, FileMode};
use kubeadm_config::certs::{Home, Leaf, kubeconfig_text};
use kubeadm_config::kubeadm::{ClusterConfig, NodeConfig, NodeRole};
use report::codes::general;
use report::{Failure, Findings, Location, Report, progress};

use super::{Mode, apply};

pub fn run(
    cluster: &ClusterConfig,
    node: &NodeConfig,
    kubeconfig_dir: &Path,
    context: &Context,
    report: &mut Report,
) -> Result<(), Failure> {
    let host = &*context.host;
    let facts = node.on(host);
    report.accept(facts.shortfall(&cluster.location))?;
    let mut found = Findings::default();
    let lock = Mode::Write.lock(
        &host.resolve(&cluster.certificates_dir),
        context,
        &mut found,
    );
    report.accept(found)?;

    // kubeadm asks for the etcd certificates even where etcd is external.
    let leaves: Vec<_> = Leaf::at(Home::CertificatesDir)
        .chain(Leaf::kubeconfigs_for(NodeRole::Init, cluster))
        .collect();
    let paths = |leaf: &Leaf| {
        match leaf.home() {
            Home::Kubeconfig => ["", ".csr"].map(|end| kubeconfig_dir.join(leaf.name() + end)),
            _ => ["key", "csr"].map(|extension| cluster.pki_path(leaf.stem(), extension)),
        }
        .map(|path| host.resolve(&path))
    };
    for path in leaves.iter().flat_map(paths) {
        if host.exists(&path)? {
            let message = format!(
                "{} exists, and no key or request is replaced",
                path.display()
            );
            let fix = "name empty directories with --cert-dir and --kubeconfig-dir; or use \
                       prepare --csr-dir DIR, which keeps what is there";
            return Err(general::FILE_EXISTS
                .finding(message, fix)
                .at(&Location::of_file(path))
                .into());
        }
    }
    let _waiting = progress::waiting(format!(
        "making {}",
        text::count(leaves.len(), &format!("{} key", cluster.algorithm))
    ));
    let mut batch = Batch::default();
    for (leaf, key) in leaves
        .iter()
        .zip(pki::generate_keys(cluster.algorithm, leaves.len())?)
    {
        let [key_path, request_path] = paths(leaf);
        let profile = leaf.profile(cluster, &facts);
        let key_text = match leaf.home() {
            Home::Kubeconfig => kubeconfig_text(
                *leaf,
                (&profile.subject, &key),
                None,
                cluster,
                (&facts, node.port),
            ),
            _ => key.pem(),
        };
        batch.write(key_path, key_text, FileMode::Private);
        // kubeadm keeps the requests private too.
        batch.write(
            request_path,
            pki::signing_request(&profile, &key, None)?,
            FileMode::Private,
        );
    }
    apply(
        &host.compare(&batch, context.now)?,
        lock.as_ref(),
        context,
        report,
    )
}
