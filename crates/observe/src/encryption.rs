//! The API server's provider config, and how it fits a sample of what etcd holds.

use std::path::PathBuf;

use etcd_client::{CallError, Client, Credentials, Probe, Read};
use futures_util::{StreamExt, TryStreamExt, stream};
use host::files::{self, ReadError};
use host::{Context, Depth};
use kubeadm_config::encryption as provider_config;
use kubeadm_config::encryption::{EncryptionConfig, FLAG, Reader, Resource};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::at_rest::{Fit, Sealing};
use net::Endpoint;
use report::codes::encryption;
use report::{Findings, Located, Location};

use super::external_etcd::ExternalEtcd;

const MAX_RESOURCES: usize = 24;
/// The values of this many resources are in memory together.
const AT_ONCE: usize = 2;

/// This is all that is kept of a stored value.
pub struct StoredValue {
    pub sealing: Sealing,
    pub fit: Fit,
    /// This is the key that fits best.
    pub key: Option<Location>,
}

pub struct Sample {
    pub resource: Resource,
    pub values: Vec<StoredValue>,
}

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
            let fix = "copy it from a control-plane node that works, or correct the path";
            encryption::CONFIG
                .finding(message, fix)
                .at(&file.location)
                .into()
        }
    })?;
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
    let text = files::Text::decode(&path, &bytes);
    Ok(provider_config::parse(&text.source, reader)?)
}

/// Returns an endpoint of the Pod's main etcd that let the API server's certificate read.
pub fn reader(facts: &ExternalEtcd) -> Option<(&Endpoint, &Credentials)> {
    let has_read = |probe: &&Probe| {
        probe
            .outcome
            .as_ref()
            .is_ok_and(|answer| matches!(answer.read, Read::Keys(_)))
    };
    Some((
        &facts.live.as_ref()?.state.probes().find(has_read)?.endpoint,
        &facts.files.credentials,
    ))
}

pub async fn sample(
    pod: &ApiServerPod,
    config: &EncryptionConfig,
    (endpoint, credentials): (&Endpoint, &Credentials),
    context: &Context,
) -> Result<Vec<Sample>, CallError> {
    let client = Client::connect(endpoint, credentials, context.timeout).await?;
    let prefix = pod.etcd_prefix();
    let built_in =
        Resource::built_in().filter(|it| it.is_usual() || !config.providers(it).is_empty());
    let named = config
        .resources
        .keys()
        .filter(|it| !Resource::built_in().any(|known| known == **it))
        .cloned();
    let is_here = |resource: &Resource| {
        let name = format!("{}/{}", resource.group, resource.name);
        !pod.overrides
            .iter()
            .any(|other| other.resources.contains(&name))
    };
    let directories = built_in
        .chain(named)
        .filter(is_here)
        .filter_map(|it| Some((format!("{prefix}{}", it.directory()?), it)));
    let read = async |(directory, resource): (String, Resource)| {
        let values = client.sample(&directory).await?.into_iter().map(|stored| {
            let (fit, key) = config.fit(&resource, &stored.key, &stored.value);
            StoredValue {
                sealing: Sealing::of(&stored.value),
                fit,
                key,
            }
        });
        Ok(Sample {
            values: values.collect(),
            resource,
        })
    };
    stream::iter(directories.take(MAX_RESOURCES))
        .map(read)
        .buffered(AT_ONCE)
        .try_collect()
        .await
}
