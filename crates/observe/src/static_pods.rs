//! The files in the kubelet's directory of static Pods.

use std::path::{Path, PathBuf};

use host::{Host, HostError};
use report::Source;

pub struct StaticPod {
    pub path: PathBuf,
    /// This is `NAMESPACE/NAME`.
    pub name: String,
}

/// The kubelet reads every file but the hidden ones. One that holds no Pod is left out.
pub fn list(directory: &Path, host: &dyn Host) -> Result<Vec<StaticPod>, HostError> {
    let entries = host.list(directory)?.unwrap_or_default();
    let pod = |name: &str| {
        let path = directory.join(name);
        let bytes = host.read(&path).ok()?;
        let stream = yaml::parse(&Source::new(name, String::from_utf8_lossy(&bytes))).ok()?;
        let metadata = stream
            .documents
            .iter()
            .find_map(|document| document.get("metadata"))?;
        let namespace = metadata
            .get("namespace")
            .and_then(yaml::Node::text)
            .unwrap_or("default");
        Some(StaticPod {
            name: format!("{namespace}/{}", metadata.get("name")?.text()?),
            path,
        })
    };
    let files = entries
        .iter()
        .filter(|entry| !entry.is_directory && !entry.name.starts_with('.'));
    Ok(files.filter_map(|file| pod(&file.name)).collect())
}
