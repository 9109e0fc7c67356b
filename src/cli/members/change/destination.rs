//! The flags of the commands that make a cluster folder.

use std::path::PathBuf;

use jiff::Timestamp;
use serde_json::json;

use crate::codes::general;
use crate::etcd::Version;
use crate::members::folder::{Ca, CaFiles, Contents, Destination, ExtraSan, Layout, MemberName, Options, PlainPath};
use crate::pki::Algorithm;
use crate::report::{Finding, Report};
use crate::words;

#[derive(Debug, clap::Args)]
pub struct CaFlags {
    /// Use this CA instead of making one
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// That CA's key, which is copied to DIR/ca/ and nowhere else
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    ca_key: Option<PathBuf>,
}

impl CaFlags {
    pub fn read(&self) -> Result<Option<Ca>, Finding> {
        self.ca_cert
            .clone()
            .map(|certificate| Ca::given(&CaFiles { certificate, key: self.ca_key.clone() }))
            .transpose()
    }

    /// For a command that will sign with it.
    pub fn require_key(&self) -> Result<(), Finding> {
        if self.ca_cert.is_some() && self.ca_key.is_none() {
            return Err(general::USAGE.finding("--ca-cert needs --ca-key, to sign the certificates", "pass both"));
        }
        Ok(())
    }
}

#[derive(Debug, clap::Args)]
pub struct DestinationFlags {
    /// The cluster folder to write
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    pub ca: CaFlags,
    /// Point every path into DIR, to run everything on this machine
    #[arg(long, conflicts_with_all = ["install_dir", "data_dir", "certificates_dir"])]
    in_place: bool,
    /// Where a member's folder goes on its host
    #[arg(long, value_name = "PATH", default_value = "/etc/etcd")]
    install_dir: PlainPath,
    /// A new member keeps its data in PATH/NAME. The default is not /var/lib/etcd, which kubeadm reset erases
    #[arg(long, value_name = "PATH", default_value = "/var/lib/etcd-data")]
    data_dir: PlainPath,
    /// Where control-plane/pki goes on the control-plane nodes
    #[arg(long, value_name = "PATH", default_value = "/etc/kubernetes/pki")]
    certificates_dir: PlainPath,
    /// The program that the units start [default: /usr/local/bin/etcd]
    #[arg(long, value_name = "PATH")]
    etcd_binary: Option<PlainPath>,
    /// The user that the units run etcd as [default: root]
    #[arg(long, value_name = "USER")]
    service_user: Option<MemberName>,
    /// Another name or address for every member's certificates, such as a load balancer's. May be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    san: Vec<ExtraSan>,
    /// The type of new keys: RSA-2048, RSA-3072, RSA-4096, ECDSA-P256 or ECDSA-P384
    #[arg(long, value_name = "NAME", default_value_t)]
    algorithm: Algorithm,
    /// The lifetime of the members' and the client's certificates
    #[arg(long, value_name = "DURATION", default_value = "1y", value_parser = parse_lifetime)]
    validity: u32,
    /// The lifetime of a new CA
    #[arg(long, value_name = "DURATION", default_value = "10y", value_parser = parse_lifetime)]
    ca_validity: u32,
    /// The kubernetesVersion for control-plane/kubeadm.yaml, which also chooses its API version
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Version>,
    /// List what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
}

impl DestinationFlags {
    pub fn destination(&self, now: Timestamp) -> Result<Destination<'_>, Finding> {
        let options = Options {
            layout: self.layout()?,
            etcd_binary: self.etcd_binary.clone().unwrap_or_else(PlainPath::usual_etcd),
            service_user: self.service_user.clone(),
            algorithm: self.algorithm,
            validity_hours: self.validity,
            ca_validity_hours: self.ca_validity,
            extra_sans: self.san.clone(),
        };
        let (ca, kubernetes) = (self.ca.read()?, self.kubernetes_version);
        Ok(Destination { dir: &self.dir, options, ca, kubernetes, dry_run: self.dry_run, now })
    }

    fn layout(&self) -> Result<Layout, Finding> {
        if self.in_place {
            let absolute = std::path::absolute(&self.dir).unwrap_or_default().components().collect::<PathBuf>();
            let dir = absolute.to_str().unwrap_or_default().parse().map_err(|rule| {
                general::USAGE.finding(format!("--in-place cannot write {} into a unit", absolute.display()), rule)
            })?;
            return Ok(Layout::InPlace { dir });
        }
        let (install_dir, data_dir) = (self.install_dir.clone(), self.data_dir.clone());
        Ok(Layout::Installed { install_dir, data_dir, certificates_dir: self.certificates_dir.clone() })
    }
}

/// In whole hours.
pub fn parse_lifetime(text: &str) -> Result<u32, String> {
    let hours = u32::try_from(words::parse_duration(text)?.as_hours()).ok();
    hours.filter(|hours| (1..=100 * 365 * 24).contains(hours)).ok_or_else(|| "expected from 1h to 100y".to_owned())
}

/// Prints the members, and sets them in the JSON report.
pub fn list_members(contents: &Contents, report: &mut Report) {
    let rows = contents.members.iter().map(|member| {
        let (address, placement) = (&member.address, &member.placement);
        [
            placement.name.to_string(),
            address.client.to_string(),
            address.peer.to_string(),
            placement.install_dir.to_string(),
        ]
    });
    let rows: Vec<_> = rows.collect();
    report.say_all(crate::report::table(["MEMBER", "CLIENT URL", "PEER URL", "FILES GO TO"], &rows));
    let object = |row: [String; 4]| {
        let [name, client, peer, folder] = row;
        json!({"name": name, "clientURL": client, "peerURL": peer, "installDir": folder})
    };
    report.set("members", rows.into_iter().map(object).collect::<Vec<_>>());
}
