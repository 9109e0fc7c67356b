//! `check-expiration`: gathers certificates from every place, and says how long each has left.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::holdings::Kind;
use crate::checks::certificates::PemFile;
use crate::checks::disk::Disk;
use crate::codes::{cert, etcd};
use crate::context::{Context, Depth};
use crate::etcd::{Credentials, Endpoint, Protocol, connect};
use crate::kubeadm::{Ca, Cluster, FileSetting};
use crate::pki::Certificate;
use crate::report::{Finding, Location, Report, table};
use crate::words;

/// How a certificate is renewed, which decides what is said about it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Holder {
    ControlPlane,
    Member,
    Endpoint,
}

struct Row {
    name: String,
    /// A path or a URL.
    source: String,
    location: Location,
    holder: Holder,
    certificate: Certificate,
}

#[derive(Default)]
pub struct Inventory {
    rows: Vec<Row>,
}

impl Inventory {
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub async fn add_node(&mut self, cluster: &Cluster, context: &Context, report: &mut Report) {
        let disk = Disk::new(&context.root);
        for kind in Kind::all_of(cluster) {
            match kind.find(cluster, disk) {
                Ok(Some(holding)) => self.add_file(&kind.name(), &holding.certificate, Holder::ControlPlane, report),
                Ok(None) => report.skip(kind.name(), "this node has none for this config"),
                Err(finding) => report.add(finding),
            }
        }
        for ca in Ca::all_of(cluster) {
            match disk.pki(cluster, ca.stem(), "crt") {
                file if file.is_missing() => report.skip(ca.name(), "this node does not have it"),
                file => self.add_file(ca.name(), &file, Holder::ControlPlane, report),
            }
        }
        let Some(external) = cluster.effective_external() else { return };
        if let Some(file) = disk.external(&external, FileSetting::Ca) {
            self.add_file("external-etcd-ca", &file, Holder::Member, report);
        }
        self.add_served(external.endpoints.iter().map(|url| &url.value), context, report).await;
    }

    pub fn add_member_file(&mut self, name: &str, file: &PemFile, report: &mut Report) {
        self.add_file(name, file, Holder::Member, report);
    }

    /// The certificates that endpoints serve. With no roots to trust, each handshake ends once it has shown them.
    pub async fn add_served(
        &mut self,
        endpoints: impl Iterator<Item = &Endpoint>,
        context: &Context,
        report: &mut Report,
    ) {
        const CHECK: &str = "the certificates that etcd serves";
        let secure: Vec<_> = endpoints.filter(|endpoint| endpoint.scheme == crate::etcd::Scheme::Https).collect();
        if secure.is_empty() || !context.allows(Depth::Live, CHECK, report) {
            return;
        }
        let (trust_nobody, deadline) = (
            Credentials { roots: Some(Vec::new()), ..Credentials::default() },
            tokio::time::Instant::now() + context.timeout,
        );
        let calls =
            secure.iter().map(|endpoint| connect(endpoint, &trust_nobody, Protocol::Http2, context.now, deadline));
        for (endpoint, connection) in secure.iter().zip(futures_util::future::join_all(calls).await) {
            let source = endpoint.to_string();
            if let (Err(fault), []) = (connection.stream, connection.handshake.served.as_slice()) {
                report.skip(format!("the certificate that {source} serves"), fault.to_string());
            }
            self.add_chain(
                "etcd-endpoint",
                &source,
                &Location::of_file(&source),
                Holder::Endpoint,
                connection.handshake.served,
            );
        }
    }

    fn add_file(&mut self, name: &str, file: &PemFile, holder: Holder, report: &mut Report) {
        match file.certificates() {
            Ok(chain) => self.add_chain(name, &file.path.display().to_string(), &file.location, holder, chain),
            Err(finding) => report.add(finding),
        }
    }

    /// A file that several settings name is listed once.
    fn add_chain(&mut self, name: &str, source: &str, location: &Location, holder: Holder, chain: Vec<Certificate>) {
        if self.rows.iter().any(|row| row.source == source) {
            return;
        }
        self.rows.extend(chain.into_iter().enumerate().map(|(index, certificate)| Row {
            name: if index == 0 { name.to_owned() } else { format!("{name}#{}", index + 1) },
            source: source.to_owned(),
            location: location.clone(),
            holder,
            certificate,
        }));
    }

    pub fn judge(&self, notice: SignedDuration, now: Timestamp, report: &mut Report) {
        report.add_all(self.rows.iter().filter_map(|row| row.finding(notice, now)));
        let entry = |row: &Row| {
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
        };
        report.set("certificates", self.rows.iter().map(entry).collect::<Vec<_>>());
    }

    pub fn table(&self, now: Timestamp) -> Vec<String> {
        let cells = |row: &Row| {
            let left = if row.left(now).is_negative() { "EXPIRED".to_owned() } else { words::span(row.left(now)) };
            let issuer = &row.certificate.issuer;
            [
                row.name.clone(),
                words::moment(row.certificate.not_after),
                left,
                issuer.common_name.as_deref().unwrap_or(issuer.text()).to_owned(),
                row.source.clone(),
            ]
        };
        table(["CERTIFICATE", "EXPIRES", "LEFT", "ISSUER", "WHERE"], &self.rows.iter().map(cells).collect::<Vec<_>>())
    }

    /// In the format of node_exporter's textfile collector.
    pub fn metrics(&self) -> Vec<String> {
        const METRIC: &str = "kubeadm_etcd_certificate_expiry_timestamp_seconds";
        let label = |text: &str| crate::report::printable(text).replace('\\', "\\\\").replace('"', "\\\"");
        let sample = |row: &Row| {
            let labels = [&row.name, &row.source, row.certificate.subject.text()].map(label);
            format!(
                "{METRIC}{{name=\"{}\",source=\"{}\",subject=\"{}\"}} {}",
                labels[0],
                labels[1],
                labels[2],
                row.certificate.not_after.as_second()
            )
        };
        let head =
            [format!("# HELP {METRIC} When the certificate ends, in Unix time."), format!("# TYPE {METRIC} gauge")];
        head.into_iter().chain(self.rows.iter().map(sample)).collect()
    }
}

impl Row {
    fn left(&self, now: Timestamp) -> SignedDuration {
        self.certificate.not_after.duration_since(now)
    }

    fn finding(&self, notice: SignedDuration, now: Timestamp) -> Option<Finding> {
        let (left, end) = (self.left(now), words::moment(self.certificate.not_after));
        let (codes, predicate) = match left {
            _ if left.is_negative() => {
                ([&cert::EXPIRED, &etcd::SERVER_EXPIRED], format!("expired {} ago, at {end}", words::span(left)))
            }
            _ if left < notice => {
                ([&cert::EXPIRING, &etcd::SERVER_EXPIRING], format!("expires in {}, at {end}", words::span(left)))
            }
            _ => return None,
        };
        let fix = match self.holder {
            Holder::ControlPlane if self.certificate.is_ca => {
                "have the CA's certificate renewed with the same key, or move to a new CA".to_owned()
            }
            Holder::ControlPlane => format!("kubeadm-etcd renew {} --config FILE", self.name),
            _ if self.certificate.is_ca => {
                "kubeadm-etcd members rotate-ca --dir DIR; if nothing chains to this CA, take it out of the file"
                    .to_owned()
            }
            _ => "kubeadm-etcd members renew --dir DIR".to_owned(),
        };
        let code = codes[usize::from(self.holder == Holder::Endpoint)];
        Some(code.finding(format!("{} ({}) {predicate}", self.name, self.source), fix).at(&self.location))
    }
}
