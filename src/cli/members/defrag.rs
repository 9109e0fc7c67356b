//! `members defrag`

use std::rc::Rc;
use std::time::Duration;

use host::clock::SystemClock;
use net::Executor;
use observe::Survey;
use operations::procedures::Defrag;
use operations::procedures::LiveMaintenance;
use report::{Failure, Report};

use crate::cli::access::AccessFlags;
use crate::cli::common::{Common, parse_timeout};
use crate::commands::consent::Consent;
use crate::commands::members::defrag;

/// Give back the members' free space, one at a time, and end a NOSPACE alarm
///
/// Without --config, --dir and etcdctl's flags, it calls the etcd of this node's API server, or
/// this host's member.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members defrag --dir etcd-cluster
  kubeadm-etcd snapshot save . && kubeadm-etcd members defrag --compact")]
pub struct Arguments {
    /// First drop the history of all keys, which is what usually fills a database
    #[arg(long)]
    compact: bool,
    /// Skip a member that would shrink by less than this, unless it is full or has just been
    /// compacted
    #[arg(
        long,
        value_name = "PERCENT",
        default_value_t = 10,
        value_parser = clap::value_parser!(u8).range(..=100)
    )]
    min_gain: u8,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Let a cluster of one or two members stop serving during each member's turn
    #[arg(long)]
    accept_pause: bool,
    /// How long the compaction may take, and each member
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = parse_timeout)]
    wait: Duration,
    #[command(flatten)]
    access: AccessFlags,
}

pub fn run(
    arguments: &Arguments,
    executor: &Executor,
    common: &Common,
    report: &mut Report,
) -> Result<(), Failure> {
    let context = common.context();
    let access = executor.wait(arguments.access.open(&context, report))?;
    let cluster = LiveMaintenance {
        executor,
        endpoints: &access.endpoints,
        credentials: Rc::new(access.credentials.clone()),
        survey: Survey::of(&context),
        wait: arguments.wait,
    };
    let procedure = Defrag {
        cluster: &cluster,
        clock: &SystemClock::default(),
        catch_up: arguments.wait.min(cluster.survey.timeout * 12),
        compacts: arguments.compact,
        least_gain: arguments.min_gain,
        wait: arguments.wait,
    };
    let consent = Consent {
        is_given: arguments.yes,
        accepts_pause: arguments.accept_pause,
    };
    defrag::run(
        &procedure,
        &access,
        (!arguments.dry_run).then_some(consent),
        report,
    )
}
