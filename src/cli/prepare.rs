//! `prepare`

use std::path::{Path, PathBuf};

use host::Context;
use kubeadm_config::kubeadm::USUAL_CONFIG_PATH;
use report::codes::general;
use report::{Failure, Report};

use super::age_keys::IdentityFlags;
use super::common::{Common, KeySource, RoleName, comparison_of, depth_of};
use super::kubeadm::JoinLine;
use crate::commands::Mode;
use crate::commands::prepare::{FromBackup, Preparation};

/// Check etcd and this node's certificates, then create what is missing
///
/// Takes the place of kubeadm's certs phase. With a JoinConfiguration or the arguments of a kubeadm
/// join line, downloads the shared files first and never creates a CA. If any check fails, nothing
/// is written.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd prepare --config kubeadm.yaml
  kubeadm-etcd prepare --config kubeadm.yaml --offline --dry-run
  kubeadm-etcd prepare --config kubeadm.yaml --csr-dir requests
  kubeadm-etcd prepare --config join.yaml
  kubeadm-etcd prepare --from-backup etcd.db.age --identity key.txt \\
    --ssh cp-1
  kubeadm-etcd prepare api.example.com:6443 --token TOKEN --control-plane \\
    --certificate-key KEY --discovery-token-ca-cert-hash sha256:HASH")]
pub struct Arguments {
    /// The kubeadm config; - is standard input
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with = "server",
        required_unless_present_any = ["server", "discovery_file", "from_backup"]
    )]
    config: Option<PathBuf>,
    /// Bring a cluster back: take its CAs, keys and config from this snapshot on this machine, which was
    /// saved --with-pki. --config then names the new etcd [default: /etc/kubernetes/kubeadm.yaml]
    #[arg(
    long,
    value_name = "FILE",
    requires = "identity",
    conflicts_with_all = ["server", "discovery_file", "role", "kubeconfig", "node_name", "apiserver_advertise_address", "apiserver_bind_port", "patches"]
)]
    from_backup: Option<PathBuf>,
    #[command(flatten)]
    identities: IdentityFlags,
    /// Do not ask the running etcd
    #[arg(long)]
    offline: bool,
    /// Also compare the etcd members' data by a hash, and try the encryption keys on every value
    #[arg(long, conflicts_with = "offline")]
    deep: bool,
    /// List what would be written, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// For a CA whose key is elsewhere: write keys and signing requests here, and take signed
    /// certificates from here
    #[arg(long, value_name = "DIR")]
    csr_dir: Option<PathBuf>,
    /// What to prepare for, if the file has documents for both
    #[arg(long = "as", value_name = "ROLE")]
    role: Option<RoleName>,
    /// On a join: reach the cluster with this kubeconfig, in place of the config's discovery
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    key: KeySource,
    /// On a join, or with --from-backup: replace files that differ from the cluster's, keeping a backup
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    line: JoinLine,
}

pub async fn run(
    arguments: &Arguments,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let context = Context {
        depth: depth_of(arguments.offline),
        comparison: comparison_of(arguments.deep),
        ..common.context()
    };
    if let Some(file) = &arguments.from_backup {
        let restoration = FromBackup {
            file,
            identities: &arguments.identities.read()?,
            config: arguments
                .config
                .as_deref()
                .unwrap_or(Path::new(USUAL_CONFIG_PATH)),
            requests: arguments.csr_dir.as_deref(),
            force: arguments.force,
            mode: Mode::of(arguments.dry_run),
            context: &context,
        };
        return restoration.run(report).await;
    }
    let checked = arguments
        .line
        .config(arguments.config.as_deref(), common, &context, report)?;
    let config = &checked.config;
    let role = config
        .role(arguments.role.map(Into::into))?
        .ok_or_else(|| {
            let message = "the file has documents for both kubeadm init and kubeadm join, and \
                           only the first node may create CAs";
            general::USAGE
                .finding(message, "add --as init or --as join")
                .at(&config.location)
        })?;
    let key = arguments.key.read(&context)?;
    let preparation = Preparation {
        requests: arguments.csr_dir.as_deref(),
        kubeconfig: arguments.kubeconfig.as_deref(),
        certificate_key: key.as_ref(),
        force: arguments.force,
        ..Preparation::new(&checked, &context, Mode::of(arguments.dry_run))
    };
    preparation.run(role, report).await
}
