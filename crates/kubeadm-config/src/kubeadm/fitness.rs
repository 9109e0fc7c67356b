//! Whether a file's documents fit the release of kubeadm that will read them, and each other.

use report::codes::config;
use report::{Finding, Findings, Location, Severity};

use super::ClusterConfig;
use super::documents::{Document, DocumentKind};
use super::release::{ApiVersion, KubernetesRelease, STILL};

pub(super) fn check(documents: &[Document], cluster: Option<&ClusterConfig>) -> Findings {
    // An embedded config has no apiVersion: the program that holds it chooses one.
    let own = documents
        .iter()
        .filter_map(|document| Some((document.api, &document.node.get("apiVersion")?.location)));
    let mut versions: Vec<_> = own.collect();
    versions.sort_by_key(|(api, _)| *api);
    versions.dedup_by_key(|(api, _)| *api);
    let release = |api| cluster.map_or(KubernetesRelease::assumed(api), |cluster| cluster.release);
    let mut found: Findings = versions
        .iter()
        .map(|(api, place)| unread(*api, release(*api)).map(|finding| finding.at(place)))
        .collect();
    if !found.has_error() {
        found.add(
            versions
                .first()
                .and_then(|(api, place)| obsolete(*api, release(*api), place)),
        );
    }
    let means_several = |document: &Document| match document.kind {
        DocumentKind::Init => document
            .node
            .get("certificateKey")
            .is_some_and(|key| key.text() != Some("")),
        DocumentKind::Join => document.node.get("controlPlane").is_some(),
        DocumentKind::Cluster => false,
    };
    if documents.iter().any(means_several) {
        found.add(cluster.and_then(ClusterConfig::unfit_for_several));
    }
    found
}

fn unread(api: ApiVersion, release: KubernetesRelease) -> Option<Finding> {
    let name = api.name();
    let minor = release.version.minor;
    let readers = api.read_by();
    let Some(readers) = readers else {
        let finding = config::API_VERSION.finding(
            format!("no known release of kubeadm reads {name}, which is still a draft"),
            "write v1beta4",
        );
        return Some(if release.is_newer_than_known() {
            finding.with_severity(Severity::Warning)
        } else {
            finding
        });
    };
    let message = format!("no kubeadm that can set up {release} reads {name}");
    match release.is_stated {
        true if minor > *readers.end() => {
            Some(config::API_VERSION.finding(message, migration(*readers.end())))
        }
        // kubeadm also sets up the release before its own.
        true if minor.saturating_add(1) < *readers.start() => Some(
            config::API_VERSION
                .finding(message, "use an older apiVersion")
                .with_severity(Severity::Warning),
        ),
        _ => None,
    }
}

pub(super) fn migration(last_reader: u32) -> String {
    format!("convert the file with kubeadm config migrate, using kubeadm 1.{last_reader}")
}

fn obsolete(api: ApiVersion, release: KubernetesRelease, place: &Location) -> Option<Finding> {
    // v1beta4 came with 1.31, so an earlier release has nothing to move to.
    if api == ApiVersion::V1Beta3 && release.is_stated && !release.is_at_least(31) {
        return None;
    }
    let last = *api.read_by()?.end();
    let message = format!(
        "{} is obsolete: kubeadm 1.{last} was the last to read it",
        api.name()
    );
    let fix = "convert the file with kubeadm config migrate, one API version at a time";
    (last != STILL).then(|| config::API_OBSOLETE.finding(message, fix).at(place))
}

impl ClusterConfig {
    /// Reports what keeps this config's cluster from getting more control-plane nodes.
    pub fn unfit_for_several(&self) -> Option<Finding> {
        let message = "the config expects more control-plane nodes, and kubeadm refuses to join \
                       them without controlPlaneEndpoint";
        let fix = "set controlPlaneEndpoint to a name or address that leads to every API server, \
                   before kubeadm init";
        let is_own = self.document.get("apiVersion").is_some();
        (is_own && self.control_plane_endpoint.is_none())
            .then(|| config::NO_ENDPOINT.finding(message, fix).at(&self.location))
    }
}
