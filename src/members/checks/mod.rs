//! The rules of `members check`.

use std::path::PathBuf;

use super::settings::{self, MemberConfig, Options};
use crate::context::Context;
use crate::report::Report;

/// Judges the members of these files, as deep as the context allows, and returns them.
pub async fn check(paths: &[PathBuf], options: Options, context: &Context, report: &mut Report) -> Vec<MemberConfig> {
    let (members, refused) = settings::read_all(paths, options, context);
    refused.into_iter().for_each(|finding| report.stop(finding));
    report.add_all(members.iter().flat_map(|member| member.findings.clone()));
    members
}
