//! From a kubeconfig to a client.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config::{self as file, KubeConfigOptions, Kubeconfig};

use super::{Api, Caller};
use crate::codes::cluster;
use crate::context::Context;
use crate::files::Root;
use crate::input::{self, BYTE_ORDER_MARK};
use crate::kubeadm::{KUBERNETES_DIR, Token};
use crate::report::{Finding, Source};
use crate::{pki, yaml};

/// kubeadm's default.
pub fn admin_kubeconfig(root: &Root) -> PathBuf {
    root.resolve(Path::new(KUBERNETES_DIR).join("admin.conf"))
}

/// Opens the kubeconfig that was named, or else kubeadm's default.
pub async fn connect(path: Option<&Path>, context: &Context) -> Result<Api, Finding> {
    let path = path.map_or_else(|| admin_kubeconfig(&context.root), |path| context.root.find(path));
    let source = input::read_named(&path)
        .map_err(|finding| Finding { fix: "name a kubeconfig with --kubeconfig".to_owned(), ..finding })?;
    from_source(&source, None, context).await
}

/// `fallback` is for a discovery file that has no credentials of its own.
pub(super) async fn from_source(
    source: &Arc<Source>,
    fallback: Option<&Token>,
    context: &Context,
) -> Result<Api, Finding> {
    let invalid = |why: &str| {
        let fix = "use /etc/kubernetes/admin.conf from a control-plane node, or a discovery file together with a token";
        cluster::KUBECONFIG.finding(format!("{} cannot be used: {why}", source.name()), fix).at(&source.whole())
    };
    let kubeconfig = parse(source)?;
    let current = kubeconfig.contexts.iter().find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
    let current = current
        .or(kubeconfig.contexts.first().filter(|_| kubeconfig.contexts.len() == 1))
        .and_then(|named| named.context.as_ref());
    let is_only = kubeconfig.clusters.len() == 1;
    let cluster =
        kubeconfig.clusters.iter().find(|named| current.map_or(is_only, |current| current.cluster == named.name));
    let mut cluster =
        cluster.and_then(|named| named.cluster.clone()).ok_or_else(|| invalid("it has no current cluster"))?;
    let user = kubeconfig
        .auth_infos
        .iter()
        .find(|named| current.and_then(|current| current.user.as_ref()) == Some(&named.name));
    let mut user = match (user.and_then(|named| named.auth_info.clone()), fallback) {
        (Some(user), _) => user,
        (None, Some(token)) => file::AuthInfo { token: Some(token.expose_whole().into()), ..Default::default() },
        (None, None) => return Err(invalid("it has no current user")),
    };
    let folder = Path::new(source.name()).parent().unwrap_or(Path::new(""));
    // Read here, since kube would hang on a pipe, and knows nothing of --rootfs.
    for (path, data) in [
        (&mut cluster.certificate_authority, &mut cluster.certificate_authority_data),
        (&mut user.client_certificate, &mut user.client_certificate_data),
    ] {
        *data = data
            .take()
            .map(Ok)
            .or_else(|| Some(embed(&path.take()?, folder, &context.root)))
            .transpose()
            .map_err(|why| invalid(&why))?;
    }
    if let (Some(path), None) = (user.client_key.take(), &user.client_key_data) {
        user.client_key_data = Some(embed(&path, folder, &context.root).map_err(|why| invalid(&why))?.into());
    }
    let certificate = user
        .client_certificate_data
        .as_ref()
        .and_then(|data| pki::load_certificates(&STANDARD.decode(data).ok()?).ok());
    if certificate.is_some_and(|chain| chain.first().is_some_and(|leaf| !leaf.is_version_3)) {
        return Err(invalid(
            "its client certificate is X.509 version 1, which our Kubernetes client cannot present; issue it with an extension",
        ));
    }
    let is_bootstrap =
        |token: &secrecy::SecretString| secrecy::ExposeSecret::expose_secret(token).parse::<Token>().is_ok();
    let caller =
        if user.token.as_ref().is_some_and(is_bootstrap) { Caller::BootstrapToken } else { Caller::Kubeconfig };
    // A stand-in keeps kube from reading HTTPS_PROXY, which it would refuse in forms that Go accepts.
    let proxy = cluster.proxy_url.replace("http://unused".to_owned()).filter(|url| !url.is_empty());
    let config = kube::Config::from_custom_kubeconfig(only(cluster, user), &KubeConfigOptions::default()).await;
    Api::new(config.map_err(|error| invalid(&error.to_string()))?, caller, proxy.as_deref(), context.timeout)
        .map_err(|why| invalid(&why))
}

pub(super) fn parse(source: &Arc<Source>) -> Result<Kubeconfig, Finding> {
    // Our parser goes first: it has limits, and its errors quote no secret.
    yaml::parse(source)?;
    Kubeconfig::from_yaml(source.text().trim_start_matches(BYTE_ORDER_MARK)).map_err(|_| {
        let message = format!("{} is YAML, and not a kubeconfig", source.name());
        cluster::KUBECONFIG.finding(message, "name a file with clusters, users and contexts").at(&source.whole())
    })
}

/// A file's content in base64, as the `-data` fields hold it.
fn embed(path: &str, folder: &Path, root: &Root) -> Result<String, String> {
    let path = if path.starts_with('/') { root.resolve(path) } else { folder.join(path) };
    crate::files::read(&path).map(|bytes| STANDARD.encode(bytes)).map_err(|error| format!("{} {error}", path.display()))
}

fn only(cluster: file::Cluster, user: file::AuthInfo) -> Kubeconfig {
    let name = || "current".to_owned();
    let context = file::Context { cluster: name(), user: Some(name()), ..Default::default() };
    Kubeconfig {
        clusters: vec![file::NamedCluster { name: name(), cluster: Some(cluster), ..Default::default() }],
        auth_infos: vec![file::NamedAuthInfo { name: name(), auth_info: Some(user), ..Default::default() }],
        contexts: vec![file::NamedContext { name: name(), context: Some(context), ..Default::default() }],
        current_context: Some(name()),
        ..Default::default()
    }
}
