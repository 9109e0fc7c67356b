//! `check-expiration`

use std::path::{Path, PathBuf};

use host::Context;
use jiff::{SignedDuration, Timestamp};
use kubeadm_config::certs::PemFile;
use member_config::{ReadOptions, Reading, read_all};
use observe::expiry::{Holder, Inventory, Row};
use operations::cluster_dir::DirectoryHandle;
use report::codes::{cert, general};
use report::{Failure, Findings, Gauge, Report, Sample, Verdict, table};
use serde_json::json;

use super::this_node::{ThisNode, manifest_path, say_what_was_read};

/// This says where packages, `members bootstrap` and kubeadm put a member's settings.
const MEMBER_FILES: [&str; 7] = [
    "/etc/systemd/system/etcd.service",
    "/etc/etcd/etcd.env",
    "/etc/etcd/etcd.conf",
    "/etc/etcd/etcd.conf.yml",
    "/etc/etcd.env",
    "/etc/default/etcd",
    "/etc/kubernetes/manifests/etcd.yaml",
];

const EXPIRY: Gauge = Gauge {
    name: "certificate_expiry_timestamp_seconds",
    help: "When the certificate expires, in Unix time.",
};

pub struct CheckExpiration {
    pub config: Option<PathBuf>,
    pub dir: Option<PathBuf>,
    pub members: Vec<PathBuf>,
    pub notice: SignedDuration,
    /// The control planes of `dir` were read over ssh, and have listed what the members serve.
    pub has_read_nodes: bool,
}

impl CheckExpiration {
    pub async fn run(&self, context: &Context, report: &mut Report) -> Result<(), Failure> {
        let host = &*context.host;
        let now = context.now;
        let mut inventory = Inventory::default();
        let mut verdict = Verdict::Accepted;
        let is_bare = self.config.is_none() && self.dir.is_none() && self.members.is_empty();
        let mut sources = Vec::new();
        if self.config.is_some() || (is_bare && host.exists(&manifest_path(context))?) {
            let node = ThisNode::read(self.config.as_deref(), context, report).await?;
            inventory.add_node(&node.cluster, &node.pod, context).await;
            sources = node.sources;
            verdict = node.verdict;
        }
        if let Some(path) = &self.dir {
            let directory = DirectoryHandle::open(host, path)?;
            for (name, file) in directory.certificate_files(host)? {
                inventory.add_file(&name, &PemFile::read(host, &file), Holder::Member);
            }
            if !self.has_read_nodes {
                inventory
                    .add_served(directory.endpoints(host)?.iter(), context)
                    .await;
                for name in directory.control_planes() {
                    let reason = "only --ssh reads a control plane's own files";
                    inventory.gaps.add(Findings::skipped(
                        format!("the certificates on {name}"),
                        reason,
                    ));
                }
            }
        }
        let usual = MEMBER_FILES
            .iter()
            .map(|path| host.resolve(Path::new(path)))
            .filter(|path| is_bare && !host.is_absent(path));
        for path in self.members.iter().cloned().chain(usual) {
            let Reading { members, refused } =
                read_all(std::slice::from_ref(&path), ReadOptions::default(), context);
            match refused.into_iter().next() {
                // A file that nobody named must not hide the certificates that the others lead to.
                Some(finding) if is_bare => inventory.gaps.add(Findings::skipped(
                    path.display().to_string(),
                    finding.message,
                )),
                Some(finding) => return Err(finding.into()),
                None => sources.extend(is_bare.then(|| path.display().to_string())),
            }
            for (flag, file) in members
                .iter()
                .flat_map(|member| member.certificate_files(host))
            {
                inventory.add_file(
                    flag,
                    &PemFile::read(host, &file.value).named_by(flag, &file.location),
                    Holder::Member,
                );
            }
        }
        let Inventory { rows, gaps } = inventory;
        say_what_was_read(&sources, report);
        let verdict = verdict.and(report.weigh(gaps));
        if rows.is_empty() && verdict == Verdict::Accepted {
            let fix = "name --config FILE, --dir DIR or a member's settings, on the machine that \
                       has the files";
            return Err(if is_bare {
                &general::USAGE
            } else {
                &cert::FILE_MISSING
            }
            .finding("no certificate was found on this machine", fix)
            .into());
        }
        report.add(rules::expiry::check(&rows, self.notice, now));
        report.set(
            "certificates",
            rows.iter().map(|row| entry(row, now)).collect::<Vec<_>>(),
        );
        report.say_all(expiry_table(&rows, now));
        report.measure(rows.iter().map(sample));
        Ok(())
    }
}

fn entry(row: &Row, now: Timestamp) -> serde_json::Value {
    json!({
        "name": row.name,
        "source": row.source,
        "subject": row.certificate.subject.text(),
        "issuer": row.certificate.issuer.text(),
        "isCA": row.certificate.is_ca,
        "notAfter": row.certificate.not_after.to_string(),
        "secondsLeft": row.left(now).as_secs(),
        "expired": row.left(now).is_negative(),
    })
}

fn expiry_table(rows: &[Row], now: Timestamp) -> Vec<String> {
    let cells = |row: &Row| {
        let left = if row.left(now).is_negative() {
            "EXPIRED".to_owned()
        } else {
            text::span(row.left(now))
        };
        let issuer = &row.certificate.issuer;
        [
            row.name.clone(),
            text::moment(row.certificate.not_after),
            left,
            issuer
                .common_name
                .as_deref()
                .unwrap_or(issuer.text())
                .to_owned(),
            row.source.clone(),
        ]
    };
    table(
        ["CERTIFICATE", "EXPIRES", "LEFT", "ISSUER", "WHERE"],
        &rows.iter().map(cells).collect::<Vec<_>>(),
    )
}

pub(super) fn sample(row: &Row) -> Sample {
    let labels = [
        ("name", row.name.as_str()),
        ("source", &row.source),
        ("subject", row.certificate.subject.text()),
    ];
    EXPIRY.sample(&labels, row.certificate.not_after.as_second())
}
