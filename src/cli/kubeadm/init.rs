//! `init phase certs` and `init phase upload-certs`

use std::path::PathBuf;
use std::sync::LazyLock;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use kubeadm_config::certs::Part;
use kubeadm_config::kubeadm::{Flags, NodeRole};
use report::{Failure, Report};

use crate::cli::common::Common;
use crate::cli::upload_certs;
use crate::commands::prepare::{Extent, Preparation};
use crate::commands::{CheckedConfig, Mode};

pub const EXAMPLES: &str = "\
Examples:
  kubeadm-etcd init phase certs all --config kubeadm.yaml
  kubeadm-etcd init phase certs apiserver \\
    --apiserver-cert-extra-sans api.example.com
  kubeadm-etcd init phase upload-certs --upload-certs | tail -1";

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Run one phase. The others, and the whole of init, are kubeadm's
    #[command(subcommand, after_help = EXAMPLES)]
    Phase(Phase),
}

#[derive(Debug, clap::Subcommand)]
pub enum Phase {
    /// Make the certificates that are missing, all or one
    ///
    /// With all, this is prepare without asking etcd. Without --config, etcd is local.
    #[command(args_override_self = true, after_help = EXAMPLES)]
    Certs(Certs),
    /// Put the shared certificates into the kubeadm-certs Secret
    ///
    /// This is upload-certs. Without --config, it follows the cluster's kubeadm-config ConfigMap.
    #[command(args_override_self = true, after_help = EXAMPLES)]
    #[command(mut_arg("upload_certs", |flag| flag.hide(false).help("Without this, nothing is done")))]
    #[command(mut_arg("certificate_key", |flag| flag.conflicts_with("config")))]
    UploadCerts(upload_certs::Arguments),
}

#[derive(Debug, clap::Args)]
#[command(group = clap::ArgGroup::new("values").multiple(true).conflicts_with("config"))]
pub struct Certs {
    /// What to make
    #[arg(value_name = "NAME", value_parser = extents())]
    extent: Extent,
    /// The kubeadm config, in place of the flags for its values
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the certificates are kept [default: /etc/kubernetes/pki]
    #[arg(long, value_name = "DIR", group = "values")]
    cert_dir: Option<String>,
    /// The release whose certificates to make [default: the newest that is known here]
    #[arg(long, value_name = "VERSION", group = "values")]
    kubernetes_version: Option<String>,
    /// This node's address [default: that of its default route]
    #[arg(long, value_name = "ADDRESS", group = "values")]
    apiserver_advertise_address: Option<String>,
    /// More names and addresses for the API server, with commas between them. May be repeated
    #[arg(long, value_name = "NAMES", group = "values")]
    apiserver_cert_extra_sans: Vec<String>,
    /// The name or address that leads to every API server
    #[arg(long, value_name = "HOST[:PORT]", group = "values")]
    control_plane_endpoint: Option<String>,
    /// The Services' addresses [default: 10.96.0.0/12]
    #[arg(long, value_name = "CIDR", group = "values")]
    service_cidr: Option<String>,
    /// The Services' domain [default: cluster.local]
    #[arg(long, value_name = "DOMAIN", group = "values")]
    service_dns_domain: Option<String>,
    /// List what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// A flag of some releases of kubeadm, which has no effect here
    #[arg(long, hide = true)]
    kubeconfig: Option<String>,
}

fn extents() -> impl TypedValueParser<Value = Extent> {
    // clap takes only names that live as long as the program.
    static NAMES: LazyLock<Vec<String>> = LazyLock::new(|| Part::all().map(Part::name).collect());
    PossibleValuesParser::new(std::iter::once("all").chain(NAMES.iter().map(String::as_str))).map(
        |name| {
            Part::all()
                .find(|part| part.name() == name)
                .map_or(Extent::CertsPhase, Extent::Part)
        },
    )
}

impl Command {
    pub async fn run(self, common: &Common, report: &mut Report) -> Result<(), Failure> {
        match self {
            Self::Phase(Phase::Certs(arguments)) => arguments.run(common, report).await,
            Self::Phase(Phase::UploadCerts(arguments)) => {
                upload_certs::run_as_phase(arguments, common, report).await
            }
        }
    }
}

impl Certs {
    async fn run(self, common: &Common, report: &mut Report) -> Result<(), Failure> {
        let context = common.context();
        let flags = Flags {
            certificates_dir: self.cert_dir,
            kubernetes_version: self.kubernetes_version,
            control_plane_endpoint: self.control_plane_endpoint,
            service_cidr: self.service_cidr,
            dns_domain: self.service_dns_domain,
            extra_sans: self.apiserver_cert_extra_sans,
            advertise_address: self.apiserver_advertise_address,
            ..Flags::default()
        };
        let config = match &self.config {
            Some(path) => CheckedConfig::read(path, &context, report)?,
            None => CheckedConfig::of_flags(&flags, report)?,
        };
        Preparation {
            extent: self.extent,
            ..Preparation::new(&config, &context, Mode::of(self.dry_run))
        }
        .run(NodeRole::Init, report)
        .await
    }
}
