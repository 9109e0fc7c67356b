//! The API server's provider config.

use std::path::Path;
use std::path::PathBuf;

use host::Host;
use host::files::{self, ReadError};
use host::{Context, Depth};
use kubeadm_config::encryption as provider_config;
use kubeadm_config::encryption::{EncryptionConfig, FLAG, Reader};
use kubeadm_config::pod::ApiServerPod;
use report::Finding;
use report::codes::encryption;
use report::{Findings, Located};

/// Returns the flag, unless it is absent or empty.
pub fn flag(pod: &ApiServerPod) -> Option<&Located<String>> {
    pod.flag(FLAG).filter(|path| !path.value.is_empty())
}

/// Returns the providers that the Pod's API server will have, or why they are not known.
pub fn providers(pod: &ApiServerPod, context: &Context) -> Result<EncryptionConfig, Findings> {
    const CHECK: &str = "the encryption provider config";
    let Some(file) = flag(pod).map(|path| path.clone().map(PathBuf::from)) else {
        return Ok(Default::default());
    };
    let host = (context.depth >= Depth::Offline).then_some(&*context.host);
    let path = pod
        .host_path(host, &file.value)
        .map_err(|unseen| unseen.explain(pod, &format!("--{FLAG}"), &file))?;
    let host = host.ok_or_else(|| context.depth.skips(Depth::Offline, CHECK))?;
    let path = host.resolve(&path);
    let bytes = host.read(&path).map_err(|error| match error {
        // The API server runs as root.
        ReadError::Unreadable(_) => Findings::skipped(CHECK, format!("{} {error}", path.display())),
        _ => {
            let message = format!(
                "the provider config {} {error}, so the API server stops",
                path.display()
            );
            let fix = if pod.is_join {
                "upload with kubeadm-etcd upload-certs, which carries it, and join with the new key"
            } else {
                "copy it from a control-plane node that works, or correct the path"
            };
            encryption::CONFIG
                .finding(message, fix)
                .at(&file.location)
                .into()
        }
    })?;
    Ok(parse(pod, &path, &bytes)?)
}

/// Returns where the host has the provider config, if the Pod names one and sees it.
pub fn path_on_host(pod: &ApiServerPod, host: &dyn Host) -> Option<PathBuf> {
    pod.file_of(flag(pod)?, host)
}

/// Reads a provider config as the Pod's API server would.
pub fn parse(pod: &ApiServerPod, path: &Path, bytes: &[u8]) -> Result<EncryptionConfig, Finding> {
    let gates = pod
        .values("feature-gates")
        .flat_map(|gates| gates.value.split(','));
    let kms_v1 = gates
        .filter_map(|gate| gate.split_once('='))
        .filter(|(name, _)| name.trim() == "KMSv1")
        .last();
    let is_on =
        |(_, value): (_, &str)| ["true", "t", "1"].contains(&value.trim().to_lowercase().as_str());
    let reader = Reader {
        is_strict: pod.release.is_at_least(31),
        takes_kms_v1: kms_v1.map_or(!pod.release.is_at_least(29), is_on),
    };
    let text = files::Text::decode(path, bytes);
    provider_config::parse(&text.source, reader)
}
