//! `members restart`, `upgrade` and `migrate`

use member_config::{image_version, is_etcd};
use net::Executor;
use operations::cluster_dir::{FlagName, FlagValue, MemberSpec, PlainPath, UpgradeTarget};
use operations::engine::Procedure;
use operations::procedures::{Migrate, Restart, Upgrade};
use report::codes::general;
use report::{Failure, Finding, Report};
use text::Version;

use super::rolling::Flags;
use crate::cli::common::Common;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Restart the members one at a time, the leader last, and change settings on the way
    #[command(after_help = "\
Examples:
  kubeadm-etcd members restart --dir etcd-cluster --ssh
  kubeadm-etcd members restart --dir etcd-cluster --ssh \\
    --set quota-backend-bytes=8589934592")]
    Restart {
        /// One of etcd's settings, for every member. May be repeated
        #[arg(long, value_name = "SETTING=VALUE")]
        set: Vec<FlagValue>,
        /// Leave a setting to etcd's default. May be repeated
        #[arg(long, value_name = "SETTING")]
        unset: Vec<FlagName>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Move the members to another etcd program or image, which must be on their hosts already
    #[command(after_help = "\
Examples:
  kubeadm-etcd members upgrade --dir etcd-cluster --ssh --to 3.5.30 \\
    --etcd-binary /opt/3.5.30/etcd
  kubeadm-etcd members upgrade --dir etcd-cluster --ssh \\
    --image registry.example/etcd:3.5.30-0
  kubeadm-etcd members upgrade --dir etcd-cluster --ssh --finish")]
    Upgrade {
        /// The new program's path on the hosts, for members that a unit runs
        #[arg(long, value_name = "PATH", value_parser = parse_program)]
        etcd_binary: Option<PlainPath>,
        /// The new image, for static Pods
        #[arg(long, value_parser = parse_image)]
        image: Option<String>,
        /// The version of that program or image, such as 3.5.30 [default: the image's tag]
        #[arg(long, value_name = "VERSION", value_parser = parse_version)]
        to: Option<Version>,
        /// Upgrade the last member too, which raises the cluster's version
        #[arg(long)]
        finish: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Move a stacked etcd off the control planes, onto hosts of its own
    #[command(after_help = "\
Examples:
  kubeadm-etcd members adopt --dir etcd-cluster --ssh 10.0.0.21
  kubeadm-etcd members migrate --dir etcd-cluster \\
    --ssh a=10.0.0.11 b=10.0.0.12 c=10.0.0.13
  kubeadm-etcd members migrate --dir etcd-cluster --ssh --undo")]
    Migrate {
        /// The new members, as for members add
        #[arg(value_name = "NAME=HOST")]
        members: Vec<MemberSpec>,
        /// The program on the new hosts [default: the directory's, usually /usr/local/bin/etcd]
        #[arg(long, value_name = "PATH", value_parser = parse_program)]
        etcd_binary: Option<PlainPath>,
        #[command(flatten)]
        flags: Flags,
    },
}

impl Command {
    pub fn run(
        self,
        executor: &Executor,
        common: &Common,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let (flags, procedure): (_, Box<dyn Procedure>) = match self {
            Self::Restart { set, unset, flags } => (flags, Box::new(Restart { set, unset })),
            Self::Upgrade {
                etcd_binary,
                image,
                to,
                finish,
                flags,
            } => (
                flags,
                Box::new(Upgrade {
                    target: target(etcd_binary, image, to)?,
                    finishes: finish,
                }),
            ),
            Self::Migrate { flags, .. } if !flags.ssh => {
                return Err(general::USAGE
                    .finding("a migration changes the control planes too", "pass --ssh")
                    .into());
            }
            Self::Migrate {
                members,
                etcd_binary,
                flags,
            } => (
                flags,
                Box::new(Migrate {
                    newcomers: members,
                    program: etcd_binary,
                }),
            ),
        };
        flags.run(&*procedure, executor, &common.context(), report)
    }
}

fn target(
    program: Option<PlainPath>,
    image: Option<String>,
    to: Option<Version>,
) -> Result<Option<UpgradeTarget>, Finding> {
    let tagged = image.as_deref().and_then(image_version);
    match (to.or(tagged), program.is_some() || image.is_some()) {
        (None, false) => Ok(None),
        (Some(version), true) if tagged.is_none_or(|tagged| tagged == version) => {
            Ok(Some(UpgradeTarget {
                version,
                program,
                image,
            }))
        }
        (Some(_), true) => Err(general::USAGE.finding(
            "--to is not the version in the image's tag",
            "leave out --to",
        )),
        (Some(_), false) => Err(general::USAGE.finding(
            "nothing is downloaded, so --to alone is not enough",
            "pass --etcd-binary or --image",
        )),
        (None, true) => {
            Err(general::USAGE.finding("the new version is not known", "pass it with --to"))
        }
    }
}

fn parse_program(text: &str) -> Result<PlainPath, String> {
    let path = PlainPath::of_program(text)?;
    if is_etcd(text) {
        Ok(path)
    } else {
        Err("expected a program named etcd, or like etcd-3.5.30".to_owned())
    }
}

fn parse_image(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty()
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "/-_.:@".contains(c));
    is_plain
        .then(|| text.to_owned())
        .ok_or("expected an image, such as registry.example/etcd:3.5.30-0")
}

/// Each member must then show exactly this one.
fn parse_version(text: &str) -> Result<Version, String> {
    if text.matches('.').count() < 2 {
        Err("expected all three numbers, such as 3.5.30".to_owned())
    } else {
        text.parse()
    }
}
