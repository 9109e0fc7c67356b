//! `members endpoints`

use super::Files;
use std::path::Path;

use crate::cli::common::{Common, Output, depth_of};
use crate::context::Context;
use crate::kubeadm::{DEFAULT_CERTIFICATES_DIR, rewrite};
use crate::members::checks::client_urls::{self, ClientUrl};
use crate::members::settings::{self, MemberConfig, Side};
use crate::report::{Finding, Report};

/// Print the cluster's client URLs, ready for etcdctl --endpoints
///
/// The hosts come from initial-cluster. The scheme and the port come from the member's client settings, never from a
/// peer URL. With -o kubeadm, the etcd.external block of a kubeadm config is printed.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  etcdctl --endpoints \"$(kubeadm-etcd members endpoints /etc/etcd/etcd.env)\" endpoint health
  kubeadm-etcd members endpoints /etc/etcd/etcd.env --live -o kubeadm")]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// Ask the running cluster, which also knows the members that were added or removed since
    #[arg(long)]
    live: bool,
}

pub async fn run(arguments: &Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    report.reserve_stdout();
    let context = Context { depth: depth_of(!arguments.live), ..common.context() };
    let (configs, refused) = settings::read_all(&arguments.files.paths, arguments.files.options(), &context);
    refused.into_iter().for_each(|finding| report.stop(finding));
    report.add_all(client_urls::obstacles(&configs, &context));
    if report.failed() {
        return Ok(());
    }
    let found = if arguments.live {
        client_urls::ask(&configs, &context, report).await
    } else {
        Some(client_urls::derive(&configs)?)
    };
    let Some(members) = found else { return Ok(()) };
    match common.output {
        Output::Kubeadm => report.say_all(kubeadm_block(&members, &configs)),
        _ => report.say(client_urls::joined(&members)),
    }
    report.set("endpoints", members.iter().map(|member| &member.url).collect::<Vec<_>>());
    report.set("members", members);
    Ok(())
}

/// With the paths of kubeadm's own guide, since a member's paths are not those of a control-plane node.
fn kubeadm_block(members: &[ClientUrl], configs: &[MemberConfig]) -> Vec<String> {
    let urls: Vec<_> = members.iter().map(|member| member.url.clone()).collect();
    let needs_pair = configs.iter().any(|config| config.intended.demands_certificate(Side::Client) != Some(false));
    rewrite::etcd_block(&urls, Path::new(DEFAULT_CERTIFICATES_DIR), needs_pair).lines().map(str::to_owned).collect()
}
