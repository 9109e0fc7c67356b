//! The flags of the commands that make a cluster directory.

use std::path::PathBuf;

use host::{Context, SshHosts};
use operations::cluster_dir;
use operations::cluster_dir::{
    ClusterOptions, ClusterSpec, ExtraSan, Layout, MemberName, PlainPath,
};
use pki::Algorithm;
use report::Finding;
use report::codes::general;
use secrecy::SecretString;
use text::Version;

use crate::cli::age_keys::recipients;
use crate::cli::members::signer_flags::{CaFlags, SignerFlags, parse_lifetime};
use crate::cli::ssh::SshFlags;
use crate::commands::members::new_directory::NewDirectory;

#[derive(Debug, clap::Args)]
pub struct DirectoryFlags {
    /// The cluster directory to write
    #[arg(long)]
    pub dir: PathBuf,
    #[command(flatten)]
    pub ca: CaFlags,
    #[command(flatten)]
    pub signer: SignerFlags,
    /// Store the CA's key encrypted to this age recipient, age1... Changes that sign then take --identity.
    /// May be repeated
    #[arg(long, value_name = "RECIPIENT", value_delimiter = ',')]
    encrypt_to: Vec<SecretString>,
    /// The host of an API server that uses the cluster, which changes with --ssh then update too.
    /// May be repeated
    #[arg(
        long,
        value_name = "HOST",
        value_delimiter = ',',
        conflicts_with = "in_place"
    )]
    pub control_plane: Vec<String>,
    #[command(flatten)]
    login: SshFlags,
    /// Point every path into DIR, to run everything on this machine
    #[arg(long, conflicts_with_all = ["install_dir", "data_dir", "certificates_dir"])]
    in_place: bool,
    /// Where a member's directory goes on its host
    #[arg(long, value_name = "PATH", default_value = "/etc/etcd")]
    install_dir: PlainPath,
    /// A new member keeps its data in PATH/NAME. The default is not /var/lib/etcd, which kubeadm
    /// reset erases
    #[arg(long, value_name = "PATH", default_value = "/var/lib/etcd-data")]
    data_dir: PlainPath,
    /// Where control-plane/pki goes on the control-plane nodes
    #[arg(long, value_name = "PATH", default_value = "/etc/kubernetes/pki")]
    certificates_dir: PlainPath,
    /// The program that the units start [default: with --ssh the first host's etcd, else
    /// /usr/local/bin/etcd]
    #[arg(long, value_name = "PATH", value_parser = PlainPath::of_program)]
    pub etcd_binary: Option<PlainPath>,
    /// The user that the units run etcd as [default: root]
    #[arg(long, value_name = "USER")]
    service_user: Option<MemberName>,
    /// Another name or address for every member's certificates, such as a load balancer's. May be
    /// repeated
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

impl DirectoryFlags {
    pub fn new_directory(&self, context: Context) -> Result<(NewDirectory, SshHosts), Finding> {
        let hosts = self.login.hosts(Some((&*context.host, &self.dir)))?;
        let options = ClusterOptions {
            layout: self.layout()?,
            etcd_binary: self
                .etcd_binary
                .clone()
                .unwrap_or_else(PlainPath::usual_etcd),
            service_user: self.service_user.clone(),
            algorithm: self.algorithm,
            validity_hours: self.validity,
            ca_validity_hours: self.ca_validity,
            extra_sans: self.san.clone(),
        };
        let cluster_spec = ClusterSpec {
            dir: self.dir.clone(),
            options,
            ca: self.ca.read(&context)?,
            peer_ca: None,
            kubernetes: self.kubernetes_version,
            control_planes: self.control_plane.clone(),
            ssh: Some(hosts.options().clone()),
            recipients: recipients(&self.encrypt_to, "--encrypt-to")?,
        };
        Ok((
            NewDirectory {
                cluster_spec,
                dry_run: self.dry_run,
                signing: self.signer.signing(),
                context,
            },
            hosts,
        ))
    }

    fn layout(&self) -> Result<Layout, Finding> {
        if self.in_place {
            let absolute = cluster_dir::absolute(&self.dir)?;
            let dir = absolute
                .to_str()
                .ok_or_else(|| "use a path that is valid UTF-8".to_owned())
                .and_then(str::parse)
                .map_err(|rule| {
                    general::USAGE.finding(
                        format!("--in-place cannot write {} into a unit", absolute.display()),
                        rule,
                    )
                })?;
            return Ok(Layout::Local { dir });
        }
        let install_dir = self.install_dir.clone();
        let data_dir = self.data_dir.clone();
        Ok(Layout::Installed {
            install_dir,
            data_dir,
            certificates_dir: self.certificates_dir.clone(),
        })
    }
}
