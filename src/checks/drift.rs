//! Compares the copies of the etcd settings: the config file, the ConfigMap and the API server's manifest.

use crate::codes::cluster;
use crate::kubeadm::{External, FileSetting};
use crate::report::{Finding, Location};
use crate::words;

const SYNC: &str = "put the right values into the config file, then on each control-plane node: kubeadm-etcd sync-endpoints --config FILE";

/// One copy of the settings.
#[derive(Clone, Copy)]
pub struct Edition<'a> {
    pub name: &'a str,
    pub etcd: &'a External,
}

/// Findings at the places in `copy` that differ from `reference`.
pub fn compare(copy: Edition, reference: Edition, consequence: &str) -> Vec<Finding> {
    let finding = |difference: String, location: &Location| {
        cluster::DRIFT.finding(format!("{difference}; {consequence}"), SYNC).at(location)
    };
    let (ours, theirs) = (copy.etcd.endpoint_set(), reference.etcd.endpoint_set());
    let endpoints = (ours != theirs).then(|| {
        let difference = format!(
            "{} has the endpoints {}, and {} has {}",
            copy.name,
            words::list(&ours),
            reference.name,
            words::list(&theirs)
        );
        finding(difference, &copy.etcd.location)
    });
    let files = FileSetting::ALL.into_iter().filter_map(|setting| {
        let [ours, theirs] = [copy, reference].map(|side| side.etcd.file(setting).map(|path| &path.value));
        let show =
            |path: Option<&std::path::PathBuf>| path.map_or("none".to_owned(), |path| path.display().to_string());
        let difference = format!(
            "{} has the {} {}, and {} has {}",
            copy.name,
            setting.key(),
            show(ours),
            reference.name,
            show(theirs)
        );
        (ours != theirs)
            .then(|| finding(difference, copy.etcd.file(setting).map_or(&copy.etcd.location, |path| &path.location)))
    });
    endpoints.into_iter().chain(files).collect()
}
