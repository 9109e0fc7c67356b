//! Makes the folder for a new cluster.

use super::{Ca, Contents, Destination, EnvFile, MemberSpec, Ports, Setting, member, vetting};
use crate::codes::general;
use crate::members::settings::Side;
use crate::pki::{self, IssueError};
use crate::report::{Finding, Report};

pub struct NewCluster<'a> {
    pub members: &'a [MemberSpec],
    pub ports: Ports,
    /// For every member.
    pub settings: &'a [Setting],
}

/// Returns what the folder then holds, or nothing if a finding stopped the run.
pub async fn run(
    destination: &Destination<'_>,
    cluster: &NewCluster<'_>,
    report: &mut Report,
) -> Result<Option<Contents>, Finding> {
    MemberSpec::check_distinct(cluster.members)?;
    let same_members = |present: &Contents| {
        let is_there =
            |spec: &&MemberSpec| present.member(&spec.name).is_some_and(|member| spec.describes(&member.address));
        cluster.members.iter().find(|spec| !is_there(spec)).map(ToString::to_string)
    };
    let draft = destination.draft(same_members, |contents, _| cluster.lay_out(contents, destination), report)?;
    if let Some(draft) = draft.as_ref().filter(|draft| draft.before.is_empty()) {
        report.add_all(vetting::errors(&draft.contents, |_| true, None).await?);
    }
    destination.write(draft, report)
}

impl NewCluster<'_> {
    fn lay_out(&self, contents: &mut Contents, destination: &Destination) -> Result<(), Finding> {
        let (options, now) = (&destination.options, destination.now);
        let token = hex::encode(pki::random_bytes::<8>().map_err(IssueError::from)?);
        for spec in self.members {
            let address = spec.address(self.ports, &contents.addresses(), &options.layout)?;
            let mut env = EnvFile::new(&contents.member_folder(&spec.name).join(member::ENV_FILE));
            member::set_identity(&mut env, &spec.name, &address, options);
            env.set("initial-cluster", "");
            env.set("initial-cluster-state", "new");
            env.set("initial-cluster-token", &format!("etcd-{token}"));
            let member = contents.push_member(&spec.name, env)?;
            for side in Side::BOTH {
                member.use_pair(side);
                member.demand_certificates(side);
            }
        }
        contents.align_cluster_lists();
        for member in &mut contents.members {
            let ours = member.env.clone();
            for Setting { flag, value } in self.settings {
                if ours.get(flag).is_some() && flag != "initial-cluster-token" {
                    let fix = "use the options for members, ports and paths, which --help lists";
                    return Err(general::USAGE.finding(format!("--set cannot change {flag}"), fix));
                }
                member.env.set(flag, value);
            }
        }
        if contents.ca.is_none() {
            contents.ca = Some(Ca::create(options, now)?);
        }
        Ok(())
    }
}
