//! From a kubeconfig to a client.

use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::config as file;
use kube::config::{KubeConfigOptions, Kubeconfig};
use report::codes::cluster;
use report::{Finding, Source};
use secrecy::{ExposeSecret, SecretString};

use super::{Api, Credential, Token};
use crate::transport::Reach;

/// This says who would read a kubeconfig. The two differ in where relative paths start, and in how
/// they read a `tokenFile`.
#[derive(Clone, Copy)]
pub enum Reader<'a> {
    ClientGo {
        directory: &'a Path,
    },
    /// The reader is `kubeadm join`, with the token that takes the place of the file's credentials.
    Discovery {
        token: Option<&'a Token>,
    },
}

impl Api {
    /// `read` gives a file that the kubeconfig names, from the directory that relative paths start
    /// in.
    pub async fn from_kubeconfig(
        source: &Arc<Source>,
        reader: Reader<'_>,
        read: impl Fn(&Path, &Path) -> Result<Vec<u8>, String>,
        reach: &Reach,
    ) -> Result<Self, Finding> {
        let invalid = |why: &str| {
            let fix = "use /etc/kubernetes/admin.conf from a control-plane node, or a discovery \
                       file together with a token";
            cluster::KUBECONFIG
                .finding(format!("{} cannot be used: {why}", source.name()), fix)
                .at(&source.whole())
        };
        let (directory, token) = match reader {
            Reader::ClientGo { directory } => (directory, None),
            Reader::Discovery { token } => (Path::new(""), token),
        };
        let kubeconfig = parse(source)?;
        let current = kubeconfig
            .contexts
            .iter()
            .find(|named| Some(&named.name) == kubeconfig.current_context.as_ref());
        let sole = if let [only] = &kubeconfig.contexts[..] {
            Some(only)
        } else {
            None
        };
        let current = current.or(sole).and_then(|named| named.context.as_ref());
        let is_only = kubeconfig.clusters.len() == 1;
        let cluster = kubeconfig
            .clusters
            .iter()
            .find(|named| current.map_or(is_only, |current| current.cluster == named.name));
        let no_cluster = || match (current, &kubeconfig.current_context) {
            _ if kubeconfig.clusters.is_empty() => invalid("it lists no cluster"),
            (Some(context), _) => invalid(&format!(
                "its context names the cluster {:?}, which it does not list",
                context.cluster
            )),
            (None, Some(name)) => invalid(&format!(
                "its current-context is {name:?}, which it does not list"
            )),
            (None, None) => invalid("it has several clusters, and no current-context"),
        };
        let mut cluster = cluster
            .and_then(|named| named.cluster.clone())
            .ok_or_else(no_cluster)?;
        let user = kubeconfig
            .auth_infos
            .iter()
            .find(|named| current.and_then(|current| current.user.as_ref()) == Some(&named.name));
        let user = user.and_then(|named| named.auth_info.clone());
        // The file is read here, since kube would hang on a pipe, and knows nothing of --rootfs.
        let read = |path: String| read(directory, Path::new(&path)).map_err(|why| invalid(&why));
        // Token or not, kubeadm asks for cluster-info as the file's user.
        let token_file = user
            .as_ref()
            .filter(|user| user.token.is_none())
            .and_then(|user| user.token_file.clone());
        let is_broken =
            |path| read(path).is_ok_and(|bytes| bytes.iter().any(|byte| b"\r\n".contains(byte)));
        if matches!(reader, Reader::Discovery { .. }) && token_file.is_some_and(is_broken) {
            let finding = invalid(
                "its tokenFile holds a line break, which kubeadm sends as a part of the token",
            );
            return Err(finding.with_fix("write the token with printf, not echo"));
        }
        let by_token = |token: &Token| file::AuthInfo {
            token: Some(token.expose_whole().into()),
            ..Default::default()
        };
        let no_user = || match current
            .and_then(|current| current.user.as_ref())
            .filter(|name| !name.is_empty())
        {
            Some(name) => invalid(&format!(
                "its context names the user {name:?}, which it does not list"
            )),
            None => invalid("it has no current user"),
        };
        let mut user = token.map(by_token).or(user).ok_or_else(no_user)?;
        // Go's base64 passes over line breaks, and an empty value is an unset one.
        let embed = |key: &str, path: &mut Option<String>, data: Option<&str>| {
            let path = path.take().filter(|path| !path.is_empty());
            let data = data
                .map(|data| data.replace(['\r', '\n'], ""))
                .filter(|data| !data.is_empty());
            if data
                .as_ref()
                .is_some_and(|data| STANDARD.decode(data).is_err())
            {
                return Err(invalid(&format!("its {key}-data is not base64")));
            }
            data.map(Ok)
                .or_else(|| path.map(|path| read(path).map(|bytes| STANDARD.encode(bytes))))
                .transpose()
        };
        cluster.certificate_authority_data = embed(
            "certificate-authority",
            &mut cluster.certificate_authority,
            cluster.certificate_authority_data.as_deref(),
        )?;
        user.client_certificate_data = embed(
            "client-certificate",
            &mut user.client_certificate,
            user.client_certificate_data.as_deref(),
        )?;
        user.client_key_data = embed(
            "client-key",
            &mut user.client_key,
            user.client_key_data
                .as_ref()
                .map(ExposeSecret::expose_secret),
        )?
        .map(Into::into);
        user.token.take_if(|token| token.expose_secret().is_empty());
        // The file wins over a token that is written out, if it can be read.
        match user
            .token_file
            .take()
            .filter(|path| !path.is_empty())
            .map(read)
        {
            Some(Ok(bytes)) => user.token = Some(String::from_utf8_lossy(&bytes).trim().into()),
            Some(Err(unreadable)) if user.token.is_none() => return Err(unreadable),
            _ => {}
        }
        if let Some(command) = user
            .exec
            .as_mut()
            .and_then(|exec| exec.command.as_mut())
            .filter(|name| name.contains('/'))
        {
            *command = directory.join(&*command).display().to_string();
        }
        let certificate = user
            .client_certificate_data
            .as_ref()
            .and_then(|data| pki::load_certificates(&STANDARD.decode(data).ok()?).ok());
        if certificate.is_some_and(|chain| chain.first().is_some_and(|leaf| !leaf.is_version_3)) {
            return Err(invalid(
                "its client certificate is X.509 version 1, which our Kubernetes client cannot \
                 present; issue it with an extension",
            ));
        }
        let is_bootstrap = |token: &SecretString| token.expose_secret().parse::<Token>().is_ok();
        let credential = if user.token.as_ref().is_some_and(is_bootstrap) {
            Credential::BootstrapToken
        } else {
            Credential::Kubeconfig
        };
        // A stand-in keeps kube from reading HTTPS_PROXY, which it would refuse in forms that Go
        // accepts.
        let proxy = cluster
            .proxy_url
            .replace("http://unused".to_owned())
            .filter(|url| !url.is_empty());
        let config = kube::Config::from_custom_kubeconfig(
            only(cluster, user),
            &KubeConfigOptions::default(),
        )
        .await;
        Api::new(
            config.map_err(|error| invalid(&error.to_string()))?,
            credential,
            proxy.as_deref(),
            reach,
        )
        .map_err(|why| invalid(&why))
    }
}

pub(super) fn parse(source: &Arc<Source>) -> Result<Kubeconfig, Finding> {
    // Our parser goes first: it has limits, and its errors quote no secret.
    yaml::parse(source)?;
    Kubeconfig::from_yaml(source.text()).map_err(|_| {
        let message = format!("{} is YAML, and not a kubeconfig", source.name());
        cluster::KUBECONFIG
            .finding(message, "name a file with clusters, users and contexts")
            .at(&source.whole())
    })
}

fn only(cluster: file::Cluster, user: file::AuthInfo) -> Kubeconfig {
    let name = || "current".to_owned();
    let context = file::Context {
        cluster: name(),
        user: Some(name()),
        ..Default::default()
    };
    Kubeconfig {
        clusters: vec![file::NamedCluster {
            name: name(),
            cluster: Some(cluster),
            ..Default::default()
        }],
        auth_infos: vec![file::NamedAuthInfo {
            name: name(),
            auth_info: Some(user),
            ..Default::default()
        }],
        contexts: vec![file::NamedContext {
            name: name(),
            context: Some(context),
            ..Default::default()
        }],
        current_context: Some(name()),
        ..Default::default()
    }
}
