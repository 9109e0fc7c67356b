//! `snapshot list`

use std::path::Path;

use etcd_data::{Metadata, Shelved, integrity};
use jiff::{SignedDuration, Timestamp};
use report::codes::snapshot as codes;
use report::{
    Command, Failure, Finding, Findings, Fix, Gauge, Location, Report, Sample, Severity, table,
};
use serde_json::{Value, json};

const COUNT: Gauge = Gauge {
    name: "snapshots",
    help: "How many snapshots the directory holds.",
};
const SAVED: Gauge = Gauge {
    name: "snapshot_timestamp_seconds",
    help: "When the newest was saved, in Unix time.",
};
const SIZE: Gauge = Gauge {
    name: "snapshot_size_bytes",
    help: "The size of the newest.",
};

const SETBACK: Gauge = Gauge {
    name: "snapshot_setback",
    help: "1 if the cluster has lost data between two snapshots, and nobody has accepted that.",
};

pub struct List<'a> {
    pub directory: &'a Path,
    pub max_age: Option<SignedDuration>,
}

impl List<'_> {
    pub fn run(&self, now: Timestamp, report: &mut Report) -> Result<(), Failure> {
        let snapshot_store = etcd_data::snapshot_store(self.directory)?;
        report.add(
            snapshot_store
                .iter()
                .filter_map(|file| file.metadata.clone().err().or_else(|| changed(file)))
                .collect::<Vec<_>>(),
        );
        let usable: Vec<_> = snapshot_store
            .iter()
            .filter(|file| changed(file).is_none())
            // One from the future would hide a job that has stopped.
            .filter(|file| !file.is_from_the_future(now))
            .collect();
        // After a restore, the newest is of a new cluster, which has had no setback.
        let setback = usable
            .iter()
            .find_map(|file| file.intact())
            .and_then(|newest| newest.setback.as_ref());
        let severity = if self.max_age.is_some() {
            Severity::Error
        } else {
            Severity::Warning
        };
        report.add(setback.map(|setback| setback.finding(self.directory).with_severity(severity)));
        if let Some(limit) = self.max_age {
            let mut found = Findings::default();
            // Only as many are read as it takes to find one that is whole.
            let whole = usable.iter().position(|file| {
                now.duration_since(file.time) > limit || is_whole(file, &mut found)
            });
            report.add(found);
            report.add(self.stale(whole.map(|index| usable[index]), limit, now));
        }
        let entries = snapshot_store
            .iter()
            .map(|file| entry(&file.path, file.bytes, file.time, file.intact()));
        report.set("snapshots", entries.collect::<Vec<_>>());
        let rows: Vec<_> = snapshot_store.iter().map(|file| cells(file, now)).collect();
        report.say_all(table(
            [
                "FILE", "SAVED", "AGE", "SIZE", "CLUSTER", "REVISION", "NEEDS",
            ],
            &rows,
        ));
        report.measure(self.samples(&usable, setback.is_some()));
        Ok(())
    }

    fn stale(
        &self,
        newest: Option<&Shelved>,
        limit: SignedDuration,
        now: Timestamp,
    ) -> Option<Finding> {
        let message = match newest.map(|file| now.duration_since(file.time)) {
            Some(age) if age <= limit => return None,
            Some(age) => format!(
                "the newest snapshot in {} is {} old",
                self.directory.display(),
                text::span(age)
            ),
            None => format!("{} has no usable snapshot", self.directory.display()),
        };
        let fix = Fix::from("read the log of the job that saves them, and run ")
            + Command::own(["snapshot", "save", &self.directory.to_string_lossy()]);
        Some(
            codes::STALE
                .finding(message, fix)
                .at(&Location::of_file(self.directory)),
        )
    }

    /// An empty directory gives zeros, so that an alert on the age fires.
    fn samples(&self, usable: &[&Shelved], has_setback: bool) -> [Sample; 4] {
        let directory = self.directory.display().to_string();
        let newest = usable.first();
        let labels = [("folder", directory.as_str())];
        [
            COUNT.sample(&labels, usable.len() as u64),
            SAVED.sample(&labels, newest.map_or(0, |file| file.time.as_second())),
            SIZE.sample(&labels, newest.map_or(0, |file| file.bytes)),
            SETBACK.sample(&labels, u64::from(has_setback)),
        ]
    }
}

/// A file without a checksum on its outside counts, and is listed as skipped.
fn is_whole(file: &Shelved, found: &mut Findings) -> bool {
    let checked = integrity::check_snapshot(&file.path, file.intact()).and_then(|passed| {
        let unchecked = || {
            Findings::skipped(
                file.path.display().to_string(),
                "it has no checksum that can be read without a key",
            )
        };
        Ok(Findings::from_iter([
            passed.unwrap_or_else(unchecked),
            integrity::check_pki_archive(&file.path, file.intact())?,
        ]))
    });
    let is_whole = checked.is_ok();
    found.add(checked.unwrap_or_else(|damage| damage.with_severity(Severity::Warning).into()));
    is_whole
}

/// Returns a file that is plainly no longer what was saved.
fn changed(file: &Shelved) -> Option<Finding> {
    let saved = file
        .metadata
        .as_ref()
        .ok()
        .and_then(|metadata| Some(metadata.as_ref()?.bytes));
    let predicate = match saved {
        Some(saved) if saved != file.bytes => {
            format!("has {} bytes, and was saved with {saved}", file.bytes)
        }
        None if file.bytes == 0 => "is empty".to_owned(),
        _ => return None,
    };
    let finding = codes::DAMAGED.finding(
        format!("{} {predicate}", file.path.display()),
        "fetch it again, or remove it",
    );
    Some(
        finding
            .at(&Location::of_file(&file.path))
            .with_severity(Severity::Warning),
    )
}

pub(super) fn entry(
    path: &Path,
    bytes: u64,
    time: Timestamp,
    metadata: Option<&Metadata>,
) -> Value {
    json!({"path": path.display().to_string(), "bytes": bytes, "time": time, "metadata": metadata})
}

fn cells(file: &Shelved, now: Timestamp) -> [String; 7] {
    let told = |cell: fn(&Metadata) -> String| {
        file.intact()
            .map(cell)
            .filter(|text| !text.is_empty())
            .unwrap_or("-".to_owned())
    };
    [
        file.path
            .file_name()
            .map_or(String::new(), |name| name.display().to_string()),
        text::moment(file.time),
        text::span(now.duration_since(file.time)),
        text::size(file.bytes),
        told(|metadata| metadata.cluster_id.into()),
        told(|metadata| metadata.revision.to_string()),
        told(|metadata| metadata.encryption_keys.join(",")),
    ]
}
