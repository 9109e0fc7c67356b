//! Lays out the folder for a new cluster.

use jiff::Timestamp;

use member_config::Side;
use report::Finding;
use report::codes::general;

use super::{EnvFile, FlagValue, MemberSpec, Ports, Site, SiteCa, member};

pub struct NewCluster<'a> {
    pub members: &'a [MemberSpec],
    pub ports: Ports,
    /// For every member.
    pub settings: &'a [FlagValue],
}

impl NewCluster<'_> {
    pub fn lay_out(&self, site: &mut Site, now: Timestamp) -> Result<(), Finding> {
        let (options, token) = (&site.options.clone(), hex::encode(pki::random_bytes::<8>()?));
        for spec in self.members {
            let address = spec.address(self.ports, &site.addresses(), &options.layout)?;
            let mut env = EnvFile::new(&site.member_folder(&spec.name).join(member::ENV_FILE));
            member::set_identity(&mut env, &spec.name, &address, options);
            env.set("initial-cluster", "");
            env.set("initial-cluster-state", "new");
            env.set("initial-cluster-token", &format!("etcd-{token}"));
            let member = site.push_member(&spec.name, env)?;
            for side in Side::BOTH {
                member.use_pair(side);
                member.demand_certificates(side);
            }
        }
        site.align_cluster_lists();
        for member in &mut site.members {
            let ours = member.env.clone();
            for FlagValue { flag, value } in self.settings {
                if ours.get(flag).is_some() && flag != "initial-cluster-token" {
                    let fix = "use the options for members, ports and paths, which --help lists";
                    return Err(general::USAGE.finding(format!("--set cannot change {flag}"), fix));
                }
                member.env.set(flag, value);
            }
        }
        if site.ca.is_none() {
            site.ca = Some(SiteCa::create(Side::Client, options, now)?);
        }
        Ok(())
    }
}
