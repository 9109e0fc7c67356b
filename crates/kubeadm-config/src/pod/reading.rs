//! Reads the Pod from a manifest, or makes it from a config as kubeadm would.

use std::path::Path;
use std::sync::Arc;

use host::{Context, Depth, Host};
use report::codes::{cluster, general};
use report::{Finding, Findings, Location, Source};
use yaml::Node;

use super::tree::MAX_VALUES;
use super::{container, flags, generated, mounts, patches, storage, tree};
use crate::kubeadm::{ClusterConfig, KubernetesRelease, NodeConfig};
use crate::pod::{ApiServerPod, MANIFEST_PATH, Origin};

fn within_limit(document: &Node, place: &Location) -> Result<(), Finding> {
    if tree::measure(document, MAX_VALUES).values <= MAX_VALUES {
        return Ok(());
    }
    let message = format!("the API server's Pod has more than {MAX_VALUES} values");
    Err(general::INPUT_LIMIT
        .finding(
            message,
            "name the right file: no real Pod comes near this limit",
        )
        .at(place))
}

impl ApiServerPod {
    /// Returns the Pod as kubeadm would write it, if it ran on this host with our environment.
    pub fn of_config(cluster: &ClusterConfig, node: &NodeConfig, context: &Context) -> Self {
        let may_look = context.depth >= Depth::Offline;
        let inherited = if may_look {
            context.proxy_variables.clone()
        } else {
            Vec::new()
        };
        Self::generate(
            cluster,
            node,
            may_look.then_some(&*context.host),
            &inherited,
        )
    }

    /// Without a host, no file is looked at.
    pub fn generate(
        cluster: &ClusterConfig,
        node: &NodeConfig,
        host: Option<&dyn Host>,
        inherited: &[(String, String)],
    ) -> Self {
        let plain = generated::manifest(cluster, node, host, inherited);
        let mut faults = Findings::default();
        let patched = match (&node.patches_directory, host) {
            (None, _) => Some(plain.clone()),
            (Some(directory), Some(host)) => patches::apply(&plain, directory, host, &mut faults),
            (Some(directory), None) => {
                faults.add(Findings::skipped(
                    format!("the patches in {}", directory.value.display()),
                    "--config-only",
                ));
                None
            }
        };
        let origin = if patched.is_some() {
            Origin::Config
        } else {
            Origin::UnpatchedConfig
        };
        let document = patched.unwrap_or(plain);
        if let Err(finding) = within_limit(&document, &cluster.location) {
            let nothing = tree::null(&cluster.location);
            return Self::read(
                nothing.clone(),
                nothing,
                origin,
                cluster.release,
                &cluster.location,
                finding.fatal().into(),
            );
        }
        let container = container::find(&document)
            .cloned()
            .unwrap_or_else(|| tree::null(&cluster.location));
        let mut pod = Self::read(
            document,
            container,
            origin,
            cluster.release,
            &cluster.location,
            faults,
        );
        storage::read(&mut pod, Some(cluster));
        pod
    }

    pub fn parse(source: &Arc<Source>) -> Result<Self, Finding> {
        let stream = yaml::parse(source)?;
        let nothing = tree::null(&source.whole());
        Self::of_manifest(
            stream
                .documents
                .iter()
                .find(|document| !document.is_null())
                .unwrap_or(&nothing),
        )
    }

    pub(crate) fn of_manifest(document: &Node) -> Result<Self, Finding> {
        let file = document.location.source().whole();
        within_limit(document, &file)?;
        let container = container::find(document).ok_or_else(|| {
            let message = format!("{} has no container with --etcd-servers", file.file());
            cluster::MANIFEST
                .finding(
                    message,
                    "name the API server's manifest, as kubeadm writes it",
                )
                .at(&file)
        })?;
        let release = container::release(container);
        let mut pod = Self::read(
            document.clone(),
            container.clone(),
            Origin::Manifest,
            release,
            &file,
            Findings::default(),
        );
        storage::read(&mut pod, None);
        Ok(pod)
    }

    /// Returns the node's own manifest. Returns None if it has none.
    pub fn on_node(host: &dyn Host) -> Option<Result<Self, Finding>> {
        let source = host
            .text_if_present(&host.resolve(Path::new(MANIFEST_PATH)))
            .transpose()?;
        Some(source.and_then(|source| Self::parse(&source)))
    }

    fn read(
        document: Node,
        container: Node,
        origin: Origin,
        release: KubernetesRelease,
        location: &Location,
        mut faults: Findings,
    ) -> Self {
        faults.add(container::refusals(&document, &container));
        let environment = container::environment(&container);
        let flags = flags::parse(&container::arguments(&container, &environment), &mut faults);
        let mounts = mounts::read(&document, &container, &mut faults);
        let location = location.clone();
        let etcd = None;
        let overrides = Vec::new();
        Self {
            location,
            origin,
            release,
            flags,
            environment,
            mounts,
            etcd,
            overrides,
            faults,
            is_upgrade: false,
            is_join: false,
            document,
            container,
        }
    }
}
