//! `members enable-tls`, `add`, `remove`, `renew` and `rotate-ca`

use std::path::PathBuf;
use std::time::Duration;

use host::Context;
use kubeadm_config::certs::PemFile;
use net::Executor;
use operations::cluster_dir::{CaKeys, ExtraSan, History, MemberSpec};
use operations::engine::Procedure;
use operations::procedures::{Add, CloseHttp, DropOldCa, EnableTls, Remove, Renew, TrustNewCa};
use report::{Failure, Report};
use secrecy::SecretString;

use crate::cli::access::login;
use crate::cli::age_keys::IdentityFlags;
use crate::cli::common::{Common, find_program, parse_timeout};
use crate::cli::members::signer_flags::{CaFlags, PeerCaFlags, SignerFlags, parse_lifetime};
use crate::cli::ssh::SshFlags;
use crate::commands::consent::Consent;
use crate::commands::members::change::{Change, Mode, Route};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Move a running cluster from HTTP to mutual TLS
    #[command(after_help = "\
Examples:
  kubeadm-etcd members enable-tls --dir etcd-cluster --ssh
  kubeadm-etcd members enable-tls --dir etcd-cluster --ssh --finish")]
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
  kubeadm-etcd members add --dir etcd-cluster d=10.0.0.14 e=10.0.0.15 --ssh
  kubeadm-etcd members add --dir etcd-cluster d=d.example.com:4379:4380 \\
    --dry-run")]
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
  kubeadm-etcd members remove --dir etcd-cluster e --ssh")]
    Remove {
        /// The member's name, or the ID of one that has never started
        name: String,
        #[command(flatten)]
        flags: Flags,
    },
    /// Give the members new certificates for the keys that they have, also after expiry
    #[command(after_help = "\
Examples:
  kubeadm-etcd members renew --dir etcd-cluster --ssh
  kubeadm-etcd members renew --dir etcd-cluster --san etcd.example.com \\
    --validity 90d")]
    Renew {
        #[command(flatten)]
        flags: Flags,
        /// The lifetime of these and later certificates [default: the directory's]
        #[arg(long, value_name = "DURATION", value_parser = parse_lifetime)]
        validity: Option<u32>,
        /// Another name or address for these and later certificates. May be repeated
        #[arg(long, value_name = "HOST", value_delimiter = ',')]
        san: Vec<ExtraSan>,
        /// Renew only what expires within this time, such as 30d. It is no error if nothing does
        #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
        if_expires_within: Option<jiff::SignedDuration>,
    },
    /// Move a running cluster to a new CA
    #[command(after_help = "\
Examples:
  kubeadm-etcd members rotate-ca --dir etcd-cluster --ssh
  kubeadm-etcd members rotate-ca --dir etcd-cluster --ssh --finish")]
    RotateCa {
        #[command(flatten)]
        flags: Flags,
        /// Reissue the members and drop the old CA, once the control planes have the bundle and
        /// the new client certificate
        #[arg(long, conflicts_with_all = ["ca_cert", "peer_ca_cert"])]
        finish: bool,
        #[command(flatten)]
        ca: CaFlags,
        #[command(flatten)]
        peer_ca: PeerCaFlags,
    },
}

#[derive(Debug, clap::Args)]
pub struct Flags {
    /// The cluster directory, from members bootstrap or adopt
    #[arg(long)]
    dir: PathBuf,
    /// Change the members' hosts and the control planes through ssh. Without it or --apply, each
    /// run prints the one next step
    #[arg(long, conflicts_with = "apply")]
    pub ssh: bool,
    #[command(flatten)]
    login: SshFlags,
    /// The hosts of the API servers, in place of the directory's list. May be repeated
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    control_plane: Vec<String>,
    /// Puts a member's files on its host. It gets MEMBER_NAME, MEMBER_HOST, MEMBER_DIR and
    /// MEMBER_ACTION (restart or stop) in its environment
    #[arg(long, value_name = "PROGRAM", value_parser = find_program)]
    apply: Option<PathBuf>,
    #[command(flatten)]
    signer: SignerFlags,
    #[command(flatten)]
    identities: IdentityFlags,
    /// The key of the directory's CA, for this run only. It is read and never copied. May be repeated
    #[arg(long, value_name = "FILE")]
    etcd_ca_key: Vec<PathBuf>,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Let a cluster of one or two members stop serving during each restart
    #[arg(long)]
    accept_pause: bool,
    /// Roll back the step that an earlier run left half done; for upgrade, migrate and rotate-ca,
    /// all steps so far
    #[arg(long, conflicts_with = "dry_run")]
    undo: bool,
    /// How long a restart may take, and a member or an API server to get ready [default: 2m, and
    /// 10m where a member copies data]
    #[arg(long, value_name = "DURATION", value_parser = parse_timeout)]
    wait: Option<Duration>,
    /// An etcd user with the root role, if etcd's auth is on. The password may be in
    /// ETCDCTL_PASSWORD
    #[arg(
        long,
        value_name = "NAME[:PASSWORD]",
        env = "ETCDCTL_USER",
        hide_env_values = true
    )]
    user: Option<SecretString>,
}

impl Command {
    pub fn run(
        self,
        executor: &Executor,
        common: &Common,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let context = common.context();
        let signing = |ca: CaFlags, flags: &Flags| {
            ca.require_signer(&flags.signer)
                .and_then(|()| ca.read(&context))
        };
        let (flags, procedure): (_, Box<dyn Procedure>) = match self {
            Self::EnableTls {
                flags,
                finish: true,
                ..
            } => (flags, Box::new(CloseHttp)),
            Self::EnableTls { flags, ca, .. } => {
                let ca = signing(ca, &flags)?;
                (flags, Box::new(EnableTls { ca }))
            }
            Self::Add { flags, members } => (flags, Box::new(Add(members))),
            Self::Remove { flags, name } => (flags, Box::new(Remove(name))),
            Self::Renew {
                flags,
                validity,
                san,
                if_expires_within,
            } => (
                flags,
                Box::new(Renew {
                    validity_hours: validity,
                    extra_sans: san,
                    if_expires_within,
                }),
            ),
            Self::RotateCa {
                flags,
                finish: true,
                ..
            } => (flags, Box::new(DropOldCa)),
            Self::RotateCa {
                flags, ca, peer_ca, ..
            } => {
                let ca = signing(ca, &flags)?;
                let peer_ca = signing(peer_ca.flags(), &flags)?;
                (flags, Box::new(TrustNewCa { ca, peer_ca }))
            }
        };
        flags.run(&*procedure, executor, &context, report)
    }
}

impl Flags {
    /// Returns the flags with which the command of a fix reaches the same cluster.
    fn way_to_the_cluster(&self) -> Vec<String> {
        if self.ssh {
            self.login.with_directory(&self.dir)
        } else {
            vec!["--dir".to_owned(), self.dir.display().to_string()]
        }
    }

    /// Returns the further flags that a change in a fix needs as this one does.
    fn change_flags(&self) -> Vec<String> {
        let mut flags = Vec::new();
        if let Some(program) = &self.apply {
            flags.extend(["--apply".to_owned(), program.display().to_string()]);
        }
        if !self.control_plane.is_empty() {
            flags.extend(["--control-plane".to_owned(), self.control_plane.join(",")]);
        }
        let keys = [
            ("--identity", self.identities.files()),
            ("--etcd-ca-key", &self.etcd_ca_key[..]),
        ];
        for (flag, files) in keys {
            // A pipe gives its content only once.
            for file in files.iter().filter(|file| file.is_file()) {
                flags.extend([flag.to_owned(), file.display().to_string()]);
            }
        }
        flags
    }

    pub fn run(
        self,
        procedure: &dyn Procedure,
        executor: &Executor,
        context: &Context,
        report: &mut Report,
    ) -> Result<(), Failure> {
        self.with_change(context, report, |change, report| {
            change.run(procedure, executor, context, report)
        })
    }

    pub fn with_change(
        self,
        context: &Context,
        report: &mut Report,
        act: impl FnOnce(&Change, &mut Report) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        report.route.directory = Some(self.way_to_the_cluster());
        report.route.change_flags = self.change_flags();
        let host = &*context.host;
        let lent = self
            .etcd_ca_key
            .iter()
            .map(|path| PemFile::named(host, path))
            .collect::<Result<_, _>>()?;
        let mode = match (self.dry_run, self.undo) {
            (true, _) => Mode::DryRun,
            (_, true) => Mode::Undo,
            _ => Mode::Run,
        };
        let change = Change {
            dir: &self.dir,
            hosts: &self.login.hosts(Some((host, &self.dir)))?,
            control_planes: &self.control_plane,
            signing: &self.signer.signing(),
            keys: CaKeys {
                identities: self.identities.read()?,
                lent,
            },
            mode,
            consent: Consent {
                is_given: self.yes,
                accepts_pause: self.accept_pause,
            },
            route: self.apply.map_or(
                if self.ssh { Route::Ssh } else { Route::ByHand },
                Route::Apply,
            ),
            login: login(self.user.as_ref(), None)?,
            wait: self.wait,
            history: Some(History::of(&self.dir, host)?),
        };
        act(&change, report)
    }
}
