//! Lays out the directory for a new cluster.

use jiff::Timestamp;
use member_config::Side;
use report::Finding;
use report::codes::general;

use super::standard_layout::{self, SettingList};
use super::{
    ClusterCa, ClusterDirectory, FlagValue, MemberSpec, MemberUrls, Placement, Ports, member,
};

const TOKEN: &str = "initial-cluster-token";

pub struct NewCluster<'a> {
    pub members: &'a [MemberSpec],
    pub ports: Ports,
    /// These are for every member.
    pub settings: &'a [FlagValue],
}

impl NewCluster<'_> {
    pub fn lay_out(
        &self,
        cluster_dir: &mut ClusterDirectory,
        now: Timestamp,
    ) -> Result<(), Finding> {
        let mut addresses = Vec::new();
        for spec in self.members {
            addresses.push(spec.address(self.ports, &addresses, &cluster_dir.options.layout)?);
        }
        let entry =
            |(spec, address): (&MemberSpec, &MemberUrls)| format!("{}={}", spec.name, address.peer);
        let entries: Vec<_> = self.members.iter().zip(&addresses).map(entry).collect();
        let shared = [
            ("initial-cluster", entries.join(",")),
            ("initial-cluster-state", "new".to_owned()),
            (
                TOKEN,
                format!("etcd-{}", hex::encode(pki::random_bytes::<8>()?)),
            ),
        ];

        for (spec, address) in self.members.iter().zip(&addresses) {
            let placement = cluster_dir.place(&spec.name, &spec.host);
            let mut settings = standard_layout::identity(&spec.name, address, &cluster_dir.options);
            settings.extend(
                shared
                    .iter()
                    .cloned()
                    .chain(mutual_tls(&placement))
                    .map(|(flag, value)| (flag.to_owned(), value)),
            );
            self.add_own_settings(&mut settings)?;
            cluster_dir.members.push(
                cluster_dir.standard_member(placement, standard_layout::env_text(&settings))?,
            );
        }
        if cluster_dir.ca.is_none() {
            cluster_dir.ca = Some(ClusterCa::create(Side::Client, &cluster_dir.options, now)?);
        }
        Ok(())
    }

    /// A setting that is named twice takes its last value.
    fn add_own_settings(&self, settings: &mut SettingList) -> Result<(), Finding> {
        let is_ours =
            |flag: &String| flag != TOKEN && settings.iter().any(|(ours, _)| ours == flag);
        if let Some(FlagValue { flag, .. }) =
            self.settings.iter().find(|setting| is_ours(&setting.flag))
        {
            let fix = "use the options for members, ports and paths, which --help lists";
            return Err(general::USAGE.finding(format!("--set cannot change {flag}"), fix));
        }
        for setting @ FlagValue { flag, value } in self.settings {
            setting.require_known(&[])?;
            settings.retain(|(earlier, _)| earlier != flag);
            settings.push((flag.clone(), value.clone()));
        }
        Ok(())
    }
}

fn mutual_tls(placement: &Placement) -> Vec<(&'static str, String)> {
    let installed = |file: &str| placement.install_dir.join(file).to_string();
    let of_port = |side: Side| {
        let stem = member::leaf(side).stem();
        [
            (side.flags().certificate, installed(&format!("{stem}.crt"))),
            (side.flags().key, installed(&format!("{stem}.key"))),
            (side.flags().ca, installed(standard_layout::TRUSTED_FILE)),
            (side.flags().demands_certificate, "true".to_owned()),
        ]
    };
    Side::BOTH.into_iter().flat_map(of_port).collect()
}
