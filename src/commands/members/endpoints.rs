//! `members endpoints`

use std::path::{Path, PathBuf};

use host::{Context, Depth};
use kubeadm_config::kubeadm::{DEFAULT_CERTIFICATES_DIR, rewrite};
use member_config::{MemberConfig, ReadOptions, Reading, Side, read_all};
use observe::members::Members;
use report::{Failure, Findings, Report};
use rules::members::client_urls::{self, ClientUrl};

/// A live context asks the cluster. Any other goes by the files.
pub async fn run(
    paths: &[PathBuf],
    options: ReadOptions,
    as_kubeadm: bool,
    context: &Context,
    report: &mut Report,
) -> Result<(), Failure> {
    report.reserve_stdout();
    let Reading {
        members: configs,
        refused,
    } = read_all(paths, options, context);
    let observed = Members::observe(&configs, context).await;
    let mut found = Findings::from(refused);
    found.add(
        observed
            .all()
            .map(client_urls::obstacles)
            .collect::<Findings>(),
    );
    report.accept(found)?;

    let (found, members) = match context.depth {
        Depth::Live => client_urls::of_cluster(&observed, context.now),
        _ => (Findings::default(), Some(client_urls::derive(&configs)?)),
    };
    report.add(found);
    let Some(members) = members else {
        return Ok(());
    };
    report.say_all(if as_kubeadm {
        kubeadm_block(&members, &configs)
    } else {
        vec![client_urls::joined(&members)]
    });
    report.set(
        "endpoints",
        members.iter().map(|member| &member.url).collect::<Vec<_>>(),
    );
    report.set("members", members);
    Ok(())
}

/// Uses the paths of kubeadm's own guide, since a member's paths are not those of a control-plane
/// node.
fn kubeadm_block(members: &[ClientUrl], configs: &[MemberConfig]) -> Vec<String> {
    let urls: Vec<_> = members.iter().map(|member| member.url.clone()).collect();
    let needs_pair = configs
        .iter()
        .any(|config| config.intended.demands_certificate(Side::Client) != Some(false));
    rewrite::etcd_block(&urls, Path::new(DEFAULT_CERTIFICATES_DIR), needs_pair)
        .lines()
        .map(str::to_owned)
        .collect()
}
