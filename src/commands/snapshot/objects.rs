//! `snapshot objects`

use std::path::Path;

use backup::PkiArchive;
use backup::objects::{Listing, MOST_NAMES, Selection};
use etcd_data::{Identities, KUBERNETES_PREFIX, Snapshot};
use report::{Failure, Finding, Findings, Report, progress};
use serde_json::json;

/// These are the objects of a snapshot that the user means.
pub struct Choice<'a> {
    pub file: &'a Path,
    pub identities: Identities,
    pub prefix: Option<&'a str>,
    pub selection: Selection,
}

impl Choice<'_> {
    /// The archive only helps, so one that does not open is no error.
    pub(super) fn archive(&self, report: &mut Report) -> Option<PkiArchive> {
        PkiArchive::open(&PkiArchive::path_for(self.file), &self.identities).unwrap_or_else(
            |closed| {
                report.add(Findings::skipped("the PKI archive", closed.message));
                None
            },
        )
    }

    /// Returns the prefix with a slash at its end. `known` is that of the backup's or the node's API
    /// server.
    pub(super) fn prefix_or(&self, known: Option<String>) -> String {
        let prefix = self
            .prefix
            .or(known.as_deref())
            .unwrap_or(KUBERNETES_PREFIX);
        etcd_data::with_slash(prefix)
    }

    pub(super) fn open(&self) -> Result<Snapshot, Finding> {
        Snapshot::open(self.file, &self.identities)
    }
}

pub fn list(choice: &Choice, report: &mut Report) -> Result<(), Failure> {
    let _waiting = progress::waiting(format!("reading {}", choice.file.display()));
    let mut snapshot = choice.open()?;
    let prefix = choice.prefix_or(choice.archive(report).map(|archive| archive.etcd_prefix()));
    let (_, listing) =
        snapshot.verify_during(|snapshot| Listing::read(snapshot, &prefix, &choice.selection))?;
    if listing.total == 0 {
        return Err(choice.selection.nothing_found(&prefix).into());
    }

    let mut groups = Vec::new();
    for ((resource, namespace), names) in listing.names {
        report.say(
            namespace
                .as_ref()
                .map_or(format!("{resource}:"), |namespace| {
                    format!("{resource} in {namespace}:")
                }),
        );
        report.say_all(names.iter().map(|name| format!("  {name}")));
        groups.push(
            json!({"resource": resource.to_string(), "namespace": namespace, "names": names}),
        );
    }
    if listing.total > MOST_NAMES {
        let reason = format!(
            "only {MOST_NAMES} names are listed; choose a resource, or a namespace with -n"
        );
        report.add(Findings::skipped(
            text::count(listing.total - MOST_NAMES, "more object"),
            reason,
        ));
    }
    report.set("objects", groups);
    report.set("total", listing.total);
    Ok(())
}
