//! Whether a file's documents fit the release of kubeadm that will read them, and each other.

use super::ClusterConfig;
use super::documents::Document;
use crate::codes::config;
use crate::report::{Finding, Findings};

pub(super) fn judge(documents: &[Document], _cluster: Option<&ClusterConfig>) -> Findings {
    documents.iter().min_by_key(|document| document.api).and_then(obsolete).into()
}

fn obsolete(document: &Document) -> Option<Finding> {
    let last = *document.api.read_by().end();
    (last != u32::MAX).then(|| {
        let message = format!("{} is obsolete: kubeadm 1.{last} was the last to read it", document.api.name());
        let location = &document.node.get("apiVersion").unwrap_or(&document.node).location;
        config::API_OBSOLETE
            .finding(message, "convert the file with kubeadm config migrate, one API version at a time")
            .at(location)
    })
}
