//! `members enable-tls`, `add`, `remove`, `renew` and `rotate-ca`

use std::path::PathBuf;
use std::time::Duration;

use super::destination::{CaFlags, parse_lifetime};
use crate::cli::common::{Common, parse_timeout};
use crate::codes::general;
use crate::etcd::Login;
use crate::members::folder::{ExtraSan, MemberSpec};
use crate::members::rolling::{self, Consent, Goal, Hook, Request};
use crate::report::{Finding, Report};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Move a running cluster from HTTP to mutual TLS
    #[command(after_help = "\
Examples:
  kubeadm-etcd members enable-tls --dir etcd-cluster --apply scripts/apply-over-ssh
  kubeadm-etcd members enable-tls --dir etcd-cluster --apply scripts/apply-over-ssh --finish")]
    EnableTls {
        #[command(flatten)]
        flags: Flags,
        /// Close HTTP, once the API servers use the https endpoints
        #[arg(long, conflicts_with = "ca_cert")]
        finish: bool,
        #[command(flatten)]
        ca: CaFlags,
    },
    /// Add members to a running cluster, each as a learner first
    #[command(after_help = "\
Examples:
  kubeadm-etcd members add --dir etcd-cluster d=10.0.0.14 e=10.0.0.15 --apply scripts/apply-over-ssh
  kubeadm-etcd members add --dir etcd-cluster d=d.example.com:4379:4380 --dry-run")]
    Add {
        /// As NAME=HOST, with the ports of the first member, or as NAME=HOST:CLIENT_PORT:PEER_PORT
        #[arg(required = true, value_name = "NAME=HOST")]
        members: Vec<MemberSpec>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Remove a member from a running cluster, also one that has failed
    #[command(after_help = "\
Examples:
  kubeadm-etcd members remove --dir etcd-cluster e --apply scripts/apply-over-ssh")]
    Remove {
        /// The member's name, or the ID of one that has never started
        name: String,
        #[command(flatten)]
        flags: Flags,
    },
    /// Give the members new certificates for the keys that they have, also after expiry
    #[command(after_help = "\
Examples:
  kubeadm-etcd members renew --dir etcd-cluster --apply scripts/apply-over-ssh
  kubeadm-etcd members renew --dir etcd-cluster --san etcd.example.com --validity 90d")]
    Renew {
        #[command(flatten)]
        flags: Flags,
        /// The lifetime of these and later certificates [default: the folder's]
        #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
        validity: Option<u32>,
        /// Another name or address for these and later certificates. May be repeated
        #[arg(long, value_name = "HOST", value_delimiter = ',')]
        san: Vec<ExtraSan>,
    },
    /// Move a running cluster to a new CA
    #[command(after_help = "\
Examples:
  kubeadm-etcd members rotate-ca --dir etcd-cluster --apply scripts/apply-over-ssh
  kubeadm-etcd members rotate-ca --dir etcd-cluster --apply scripts/apply-over-ssh --finish")]
    RotateCa {
        #[command(flatten)]
        flags: Flags,
        /// Reissue the members and drop the old CA, once the control planes have the bundle and the new client pair
        #[arg(long, conflicts_with = "ca_cert")]
        finish: bool,
        #[command(flatten)]
        ca: CaFlags,
    },
}

#[derive(clap::Args)]
pub struct Flags {
    /// The cluster folder, from members bootstrap or adopt
    #[arg(long)]
    dir: PathBuf,
    /// Puts a member's folder on its host. It gets MEMBER_NAME, MEMBER_HOST, MEMBER_DIR and MEMBER_ACTION (restart or
    /// stop) in its environment. Without it, each run prints the one next step
    #[arg(long, value_name = "PROGRAM")]
    apply: Option<Hook>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Let a cluster of one or two members stop serving during each restart
    #[arg(long)]
    accept_pause: bool,
    /// Take back the step that an earlier run left half done
    #[arg(long, conflicts_with = "dry_run")]
    undo: bool,
    /// How long --apply may take, and a member to catch up
    #[arg(long, value_name = "DURATION", default_value = "2m", value_parser = parse_timeout)]
    wait: Duration,
    /// An etcd user with the root role, if etcd's auth is on. The password may be in ETCDCTL_PASSWORD
    #[arg(long, value_name = "NAME[:PASSWORD]", env = "ETCDCTL_USER", hide_env_values = true)]
    user: Option<String>,
}

/// Leaves out the password.
impl std::fmt::Debug for Flags {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Flags").field("dir", &self.dir).finish_non_exhaustive()
    }
}

impl Command {
    pub async fn run(self, common: &Common, report: &mut Report) -> Result<(), Finding> {
        let with_ca = |request, ca: &CaFlags| ca.require_key().and_then(|()| Ok(Request { ca: ca.read()?, ..request }));
        let request = match &self {
            Self::EnableTls { flags, finish: true, .. } => flags.request(Goal::CloseHttp, common)?,
            Self::EnableTls { flags, ca, .. } => with_ca(flags.request(Goal::EnableTls, common)?, ca)?,
            Self::Add { flags, members } => flags.request(Goal::Add(members.clone()), common)?,
            Self::Remove { flags, name } => flags.request(Goal::Remove(name.clone()), common)?,
            Self::Renew { flags, validity, san } => {
                Request { validity_hours: *validity, extra_sans: san, ..flags.request(Goal::Renew, common)? }
            }
            Self::RotateCa { flags, finish: true, .. } => flags.request(Goal::DropOldCa, common)?,
            Self::RotateCa { flags, ca, .. } => with_ca(flags.request(Goal::TrustNewCa, common)?, ca)?,
        };
        rolling::run(request, report).await
    }
}

impl Flags {
    fn request(&self, goal: Goal, common: &Common) -> Result<Request<'_>, Finding> {
        let consent = match self {
            Self { dry_run: true, .. } => Consent::DryRun,
            Self { undo: true, .. } => Consent::Undo,
            Self { yes: true, .. } => Consent::Given,
            _ => Consent::Ask,
        };
        Ok(Request {
            dir: &self.dir,
            goal,
            consent,
            accepts_pause: self.accept_pause,
            hook: self.apply.as_ref(),
            login: self.user.as_deref().filter(|user| !user.is_empty()).map(login).transpose()?,
            ca: None,
            validity_hours: None,
            extra_sans: &[],
            timeout: common.context().timeout,
            wait: self.wait,
        })
    }
}

fn login(user: &str) -> Result<Login, Finding> {
    let apart = std::env::var("ETCDCTL_PASSWORD").ok().filter(|password| !password.is_empty());
    let (user, password) =
        apart.as_deref().map(|password| (user, password)).or(user.split_once(':')).ok_or_else(|| {
            general::USAGE.finding("--user has no password", "set ETCDCTL_PASSWORD, or pass --user NAME:PASSWORD")
        })?;
    Ok(Login { user: user.to_owned(), password: password.into() })
}
