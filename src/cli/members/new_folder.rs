//! The flags of the commands that make a cluster folder.

use std::path::PathBuf;

use host::{Context, SshHosts};
use kubeadm_config::certs::PemFile;
use operations::site;
use operations::site::{Blueprint, ExtraSan, Layout, MemberName, PlainPath, SiteCa, SiteOptions};
use pki::Algorithm;
use report::Finding;
use report::codes::general;
use text::Version;

use super::rolling::find_program;
use crate::cli::ssh::SshFlags;
use crate::commands::members::new_folder::NewFolder;
use crate::commands::members::signing::Signing;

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
    pub fn read(&self, context: &Context) -> Result<Option<SiteCa>, Finding> {
        let read = |path: &Option<PathBuf>| path.as_ref().map(|path| PemFile::named(&*context.host, path)).transpose();
        read(&self.ca_cert)?
            .map(|certificate| SiteCa::from_files(&certificate, read(&self.ca_key)?.as_ref()))
            .transpose()
    }

    /// For a command that will sign with it.
    pub fn require_signer(&self, signer: &SignerFlags) -> Result<(), Finding> {
        if self.ca_cert.is_some() && self.ca_key.is_none() && !signer.is_given() {
            return Err(general::USAGE.finding(
                "a CA's certificate needs its key, to sign the certificates",
                "pass --ca-key with --ca-cert; if the key is elsewhere, pass --csr-dir DIR or --sign-with PROGRAM",
            ));
        }
        Ok(())
    }

    /// For a command that would otherwise make a CA of its own.
    pub fn require_certificate(&self, signer: &SignerFlags) -> Result<(), Finding> {
        let refusal = general::USAGE.finding("--csr-dir and --sign-with need the CA that will sign", "pass --ca-cert");
        if self.ca_cert.is_none() && signer.is_given() { Err(refusal) } else { self.require_signer(signer) }
    }
}

#[derive(Debug, clap::Args)]
pub struct SignerFlags {
    /// For a CA whose key is elsewhere: write keys and signing requests here, and take NAME.crt from beside NAME.csr
    #[arg(long, value_name = "DIR")]
    csr_dir: Option<PathBuf>,
    /// For a CA whose key is elsewhere: gets each request on standard input, and prints the certificate and its issuers
    #[arg(long, value_name = "PROGRAM", value_parser = find_program)]
    sign_with: Option<PathBuf>,
}

impl SignerFlags {
    fn is_given(&self) -> bool {
        self.csr_dir.is_some() || self.sign_with.is_some()
    }

    pub fn signing(&self) -> Signing {
        Signing { folder: self.csr_dir.clone(), program: self.sign_with.clone() }
    }
}

#[derive(Debug, clap::Args)]
pub struct PeerCaFlags {
    /// The same for the peer ports, where they have a CA of their own
    #[arg(long, value_name = "FILE")]
    peer_ca_cert: Option<PathBuf>,
    /// That CA's key
    #[arg(long, value_name = "FILE", requires = "peer_ca_cert")]
    peer_ca_key: Option<PathBuf>,
}

impl PeerCaFlags {
    pub fn flags(&self) -> CaFlags {
        CaFlags { ca_cert: self.peer_ca_cert.clone(), ca_key: self.peer_ca_key.clone() }
    }
}

#[derive(Debug, clap::Args)]
pub struct FolderFlags {
    /// The cluster folder to write
    #[arg(long)]
    pub dir: PathBuf,
    #[command(flatten)]
    pub ca: CaFlags,
    #[command(flatten)]
    pub signer: SignerFlags,
    /// The host of an API server that uses the cluster, which changes with --ssh then update too. May be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',', conflicts_with = "in_place")]
    pub control_plane: Vec<String>,
    #[command(flatten)]
    login: SshFlags,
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
    /// The program that the units start [default: with --ssh the first host's etcd, else /usr/local/bin/etcd]
    #[arg(long, value_name = "PATH")]
    pub etcd_binary: Option<PlainPath>,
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

impl FolderFlags {
    pub fn new_folder(&self, context: Context) -> Result<(NewFolder, SshHosts), Finding> {
        let hosts = self.login.hosts(Some((&*context.host, &self.dir)))?;
        let options = SiteOptions {
            layout: self.layout()?,
            etcd_binary: self.etcd_binary.clone().unwrap_or_else(PlainPath::usual_etcd),
            service_user: self.service_user.clone(),
            algorithm: self.algorithm,
            validity_hours: self.validity,
            ca_validity_hours: self.ca_validity,
            extra_sans: self.san.clone(),
        };
        let blueprint = Blueprint {
            dir: self.dir.clone(),
            options,
            ca: self.ca.read(&context)?,
            peer_ca: None,
            kubernetes: self.kubernetes_version,
            control_planes: self.control_plane.clone(),
            ssh: Some(hosts.options().clone()),
        };
        Ok((NewFolder { blueprint, dry_run: self.dry_run, signing: self.signer.signing(), context }, hosts))
    }

    fn layout(&self) -> Result<Layout, Finding> {
        if self.in_place {
            let absolute = site::absolute(&self.dir)?;
            let dir = absolute
                .to_str()
                .ok_or_else(|| "use a path that is valid UTF-8".to_owned())
                .and_then(str::parse)
                .map_err(|rule| {
                    general::USAGE.finding(format!("--in-place cannot write {} into a unit", absolute.display()), rule)
                })?;
            return Ok(Layout::Local { dir });
        }
        let (install_dir, data_dir) = (self.install_dir.clone(), self.data_dir.clone());
        Ok(Layout::Installed {
            install_dir,
            data_dir,
            certificates_dir: self.certificates_dir.clone(),
            
        })
    }
}

/// In whole hours.
pub fn parse_lifetime(text: &str) -> Result<u32, String> {
    let hours = u32::try_from(text::parse_duration(text)?.as_hours()).ok();
    hours.filter(|hours| (1..=100 * 365 * 24).contains(hours)).ok_or_else(|| "expected from 1h to 100y".to_owned())
}
