//! Reaches the API server, by a kubeconfig or by a join's discovery.

use kubernetes_client::Reach;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use host::{Context, files};
use kubeadm_config::certs::Leaf;
use kubeadm_config::kubeadm::Discovery;
use kubernetes_client::{Api, Reader};
use report::codes::general;
use report::{Finding, Source};

/// Returns kubeadm's default.
pub fn admin_kubeconfig(context: &Context) -> PathBuf {
    context.host.resolve(&Leaf::Admin.kubeconfig_path())
}

/// Opens the kubeconfig that was named, or else kubeadm's default.
pub async fn connect(path: Option<&Path>, context: &Context) -> Result<Api, Finding> {
    let path = path.map_or_else(|| admin_kubeconfig(context), |path| context.host.find(path));
    let source = read_named(&path, context)
        .map_err(|finding| finding.with_fix("name a kubeconfig with --kubeconfig"))?;
    open(
        &source,
        Reader::ClientGo {
            directory: &path.with_file_name(""),
        },
        context,
    )
    .await
}

pub async fn discover(discovery: &Discovery, context: &Context) -> Result<Api, Finding> {
    match discovery {
        Discovery::Token(by_token) => by_token.connect(&reach(context)).await,
        Discovery::File { source: url, token } if url.starts_with("https://") => {
            // The query may hold a secret.
            let name = url.split_once('?').map_or(url.as_str(), |(name, _)| name);
            let bytes = net::download(url, context.timeout).map_err(|why| {
                general::INPUT_UNREADABLE.finding(
                    format!("{name} cannot be fetched: {why}"),
                    "download the file, and give its path",
                )
            })?;
            open(
                &decode(Path::new(name), &bytes)?,
                Reader::Discovery {
                    token: token.as_ref(),
                },
                context,
            )
            .await
        }
        Discovery::File {
            source: path,
            token,
        } => {
            open(
                &read_named(&context.host.find(Path::new(path)), context)?,
                Reader::Discovery {
                    token: token.as_ref(),
                },
                context,
            )
            .await
        }
    }
}

fn read_named(path: &Path, context: &Context) -> Result<Arc<Source>, Finding> {
    decode(
        path,
        &context
            .host
            .read_named(path)
            .map_err(|error| files::unreadable(path, &error))?,
    )
}

/// client-go also reads the UTF-16 that PowerShell writes.
fn decode(path: &Path, bytes: &[u8]) -> Result<Arc<Source>, Finding> {
    let text = files::Text::decode(path, bytes);
    text.refusal(files::Encoding::Utf8OrUtf16)
        .map_or(Ok(text.source), Err)
}

async fn open(source: &Arc<Source>, reader: Reader<'_>, context: &Context) -> Result<Api, Finding> {
    let read = |directory: &Path, path: &Path| {
        let path = if path.is_absolute() {
            context.host.resolve(path)
        } else {
            directory.join(path)
        };
        context
            .host
            .read(&path)
            .map_err(|error| format!("{} {error}", path.display()))
    };
    Api::from_kubeconfig(source, reader, read, &reach(context)).await
}

fn reach(context: &Context) -> Reach {
    Reach {
        dialer: context.host.dialer(),
        timeout: context.timeout,
    }
}
