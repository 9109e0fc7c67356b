//! `snapshot verify`

use std::path::{Path, PathBuf};

use backup::{Verification, Verified};
use etcd_data::Identities;
use jiff::Timestamp;
use report::codes::snapshot as codes;
use report::{Failure, Finding, Gauge, Location, Report, Verdict};

const VERIFIED: Gauge = Gauge {
    name: "snapshot_verified",
    help: "1 if snapshot verify has found no error in the backup.",
};
const LAST_RUN: Gauge = Gauge {
    name: "snapshot_verify_timestamp_seconds",
    help: "When snapshot verify last ran, in Unix time.",
};

pub struct Verify<'a> {
    /// This is a snapshot, or a directory of them.
    pub target: &'a Path,
    pub identities: &'a Identities,
    pub prefix: Option<&'a str>,
    pub now: Timestamp,
}

impl Verify<'_> {
    pub async fn run(&self, report: &mut Report) -> Result<(), Failure> {
        let outcome = self.verify(report).await;
        let is_verified = report.conclude(outcome) == Verdict::Accepted;
        let target = self.target.display().to_string();
        let labels = [("path", target.as_str())];
        report.measure([
            VERIFIED.sample(&labels, u64::from(is_verified)),
            LAST_RUN.sample(&labels, self.now.as_second()),
        ]);
        Ok(())
    }

    async fn verify(&self, report: &mut Report) -> Result<(), Failure> {
        let path = self.file()?;
        report.set("path", path.display().to_string());
        let verification = Verification {
            path: &path,
            identities: self.identities,
            prefix: self.prefix,
        };
        let Verified {
            found,
            restores,
            lacks,
            is_opened,
        } = verification.run().await?;
        let verdict = report.weigh(found);
        if !is_opened && verdict == Verdict::Accepted {
            report.say("The files are as they were saved. Pass --identity to see what they can bring back.");
        }
        for (heading, items) in [
            ("This backup can bring back:", &restores),
            ("It lacks:", &lacks),
        ] {
            if !items.is_empty() {
                report.say(heading);
                report.say_all(items.iter().map(|item| format!("  - {item}")));
            }
        }
        report.set("opened", is_opened);
        report.set("restores", restores);
        report.set("lacks", lacks);
        verdict.require()
    }

    fn file(&self) -> Result<PathBuf, Finding> {
        if !self.target.is_dir() {
            return Ok(self.target.to_owned());
        }
        let newest = etcd_data::snapshot_store(self.target)?
            .into_iter()
            .find(|file| !file.is_from_the_future(self.now));
        newest.map(|file| file.path).ok_or_else(|| {
            codes::STALE
                .finding(
                    format!("{} has no snapshot", self.target.display()),
                    "read the log of the job that saves them",
                )
                .at(&Location::of_file(self.target))
        })
    }
}
