//! Adds and removes members, and keeps their `initial-cluster` lists in step.

use std::path::Path;

use jiff::Timestamp;
use member_config::Side;
use net::UrlHost;
use pki::{Algorithm, San};
use report::codes::change;
use report::{Command, Finding, Fix};

use super::address::same_machine;
use super::adopted_layout::{AdoptedLayout, Renaming};
use super::authority::Issuer;
use super::cluster_file::ClusterOptions;
use super::member::MemberLayout;
use super::standard_layout::{self, FIRST_START_ONLY, SettingList, Unconvertible};
use super::{
    ClusterDirectory, DirectoryError, ExtraSan, KeyPolicy, MemberFiles, MemberName, MemberSettings,
    MemberSpec, MemberUrls, Placement,
};

/// These belong to one host, so a new member does not take them from its model.
const NOT_SHARED: [&str; 3] = ["wal-dir", "listen-metrics-urls", "listen-client-http-urls"];

impl ClusterDirectory {
    pub fn addresses(&self) -> Vec<MemberUrls> {
        self.members
            .iter()
            .map(|member| member.address.clone())
            .collect()
    }

    pub(super) fn place(&self, name: &MemberName, host: &UrlHost) -> Placement {
        let layout = &self.options.layout;
        layout.place(
            name,
            self.members
                .iter()
                .any(|other| same_machine(&other.address.peer.host, host, layout)),
        )
    }

    /// Returns a member in the standard layout that has no certificates yet.
    pub(super) fn standard_member(
        &self,
        placement: Placement,
        env: String,
    ) -> Result<MemberFiles, DirectoryError> {
        let unit = standard_layout::unit_text(&placement, &self.options);
        let settings = standard_layout::settings(&placement, env, Some(unit))?;
        MemberFiles::new(placement, MemberLayout::Standard, settings)
    }

    /// Adds a member with the settings, the schemes and the CAs of the first one.
    pub fn add_member(&mut self, spec: &MemberSpec, now: Timestamp) -> Result<(), Finding> {
        let Some(model) = self.members.first() else {
            return Ok(());
        };
        let address = spec.address(
            model.address.ports(),
            &self.addresses(),
            &self.options.layout,
        )?;
        let placement = self.place(&spec.name, &spec.host);
        let mut identity = standard_layout::identity(&spec.name, &address, &self.options);

        // A second member on a host cannot have the first one's paths, and the hosts of a migration
        // have no kubelet.
        let can_have_same_layout = &*placement.unit == "etcd" && !self.is_stacked(model.name());
        let mut member = match model.adopted() {
            Some(layout) if can_have_same_layout => {
                identity.retain(|(flag, _)| flag != "data-dir");
                adopted_like(
                    model,
                    layout,
                    placement,
                    &spec.host,
                    self.host_names.get(&*spec.name),
                )?
            }
            _ => self.standard_member(placement, standard_env_of(model)?)?,
        };
        for flag in NOT_SHARED {
            member.settings.unset(flag)?;
        }
        for (flag, value) in &identity {
            member.settings.set(flag, value)?;
        }

        member.trusted.clone_from(&model.trusted);
        member.peer_trusted.clone_from(&model.peer_trusted);
        member.address = address;
        for side in Side::BOTH {
            member.set_schemes(side, &model.schemes(side))?;
            if model.has_tls(side) {
                member.use_pair(side)?;
                let options = self.options_like_the_others(side);
                let issuer = Issuer {
                    options: &options,
                    ..self.issuer_of(side, model.pair(side), now)?
                };
                member.issue(side, &issuer, KeyPolicy::Replace)?;
            }
            if model.demands_certificates(side) {
                member.demand_certificates(side)?;
            }
        }
        member.address = member.settings.address()?;
        self.members.push(member);
        Ok(self.note_new_membership()?)
    }

    /// An adopted cluster's certificates were made by another tool. A new member gets the same type
    /// of key, and the names that all the others have.
    fn options_like_the_others(&self, side: Side) -> ClusterOptions {
        let mut options = self.options.clone();
        let adopted = self
            .members
            .iter()
            .filter(|member| member.adopted().is_some());
        let leaves: Vec<_> = adopted
            .filter_map(|member| Some(&member.pair(side)?.leaf))
            .collect();
        let [model, others @ ..] = leaves.as_slice() else {
            return options;
        };
        let same_kind = Algorithm::ALL
            .into_iter()
            .find(|algorithm| algorithm.kind() == model.public_key.kind);
        options.algorithm = same_kind.unwrap_or(options.algorithm);
        let is_shared =
            |san: &&San| !others.is_empty() && others.iter().all(|leaf| leaf.sans.contains(san));
        options
            .extra_sans
            .extend(model.sans.iter().filter(is_shared).filter_map(ExtraSan::of));
        options
    }

    pub fn remove_member(&mut self, name: &str) -> Result<(), DirectoryError> {
        self.members.retain(|member| &**member.name() != name);
        self.known.member_ids.remove(name);
        self.known.left_out.remove(name);
        self.publish();
        self.note_new_membership()
    }

    /// From now on, a member that starts without data joins this cluster and never starts one of
    /// its own.
    pub fn note_new_membership(&mut self) -> Result<(), DirectoryError> {
        for member in &mut self.members {
            for flag in FIRST_START_ONLY {
                member.settings.unset(flag)?;
            }
            member.settings.set("initial-cluster-state", "existing")?;
        }
        self.align_cluster_lists()
    }

    /// Gives every member the same `initial-cluster`, if a peer URL differs from what it was in
    /// `before`.
    pub fn follow_peer_urls(&mut self, before: &Self) -> Result<(), DirectoryError> {
        if self.cluster_list(&[]) == before.cluster_list(&[]) {
            Ok(())
        } else {
            self.align_cluster_lists()
        }
    }

    /// An adoption leaves a member's own files as they are, and gives only a converted member the
    /// list as it is now.
    pub(super) fn align_standard_cluster_lists(&mut self) -> Result<(), DirectoryError> {
        let list = self.cluster_list(&[]);
        for member in self
            .members
            .iter_mut()
            .filter(|member| member.adopted().is_none())
        {
            member.settings.set("initial-cluster", &list)?;
        }
        Ok(())
    }

    /// etcd refuses a list together with discovery, so a member that uses discovery gets none.
    fn align_cluster_lists(&mut self) -> Result<(), DirectoryError> {
        let list = self.cluster_list(&[]);
        for member in self
            .members
            .iter_mut()
            .filter(|member| !member.settings.config().effective.uses_discovery())
        {
            member.settings.set("initial-cluster", &list)?;
        }
        Ok(())
    }

    /// etcd joins only with exactly the cluster's list, so this leaves out the members that join
    /// later.
    pub fn shorten_cluster_list(
        &mut self,
        name: &str,
        absent: &[MemberName],
    ) -> Result<(), DirectoryError> {
        let list = self.cluster_list(absent);
        match self
            .members
            .iter_mut()
            .find(|member| &**member.name() == name)
        {
            Some(member) => member.settings.set("initial-cluster", &list),
            None => Ok(()),
        }
    }

    fn cluster_list(&self, absent: &[MemberName]) -> String {
        let mut entries = Vec::new();
        for member in self
            .members
            .iter()
            .filter(|member| !absent.contains(member.name()))
        {
            entries.extend(
                member
                    .advertised(Side::Peer)
                    .iter()
                    .map(|url| format!("{}={url}", member.name())),
            );
        }
        entries.join(",")
    }
}

/// Returns the model's own files, with the new member's name and host wherever the model's stood in
/// a path.
fn adopted_like(
    model: &MemberFiles,
    layout: &AdoptedLayout,
    placement: Placement,
    host: &UrlHost,
    host_name: Option<&String>,
) -> Result<MemberFiles, DirectoryError> {
    let mut names = vec![Renaming {
        from: model.name(),
        to: &placement.name,
    }];
    // kubespray names a member's certificates after its host.
    if let (Some(from), Some(to)) = (&model.settings.files().host_name, host_name)
        && *from != **model.name()
    {
        names.push(Renaming { from, to });
    }
    let (layout, mut files) = layout.for_another(
        model.settings.files(),
        &names,
        Renaming {
            from: &model.address.peer.host.to_string(),
            to: &host.to_string(),
        },
    );
    files.host_name = host_name.cloned().or(files.host_name);
    let mut settings = MemberSettings::new(&placement.name, files)?;
    if let Some(data_dir) = model.settings.get("data-dir").map(Path::new)
        && data_dir.ends_with(&**model.name())
    {
        settings.set(
            "data-dir",
            &data_dir
                .with_file_name(&*placement.name)
                .display()
                .to_string(),
        )?;
    }
    MemberFiles::new(placement, MemberLayout::Adopted(layout), settings)
}

/// A model in the standard layout passes on its own file, with the operator's comments.
fn standard_env_of(model: &MemberFiles) -> Result<String, Finding> {
    let own_env = model
        .settings
        .files()
        .texts
        .get(&standard_layout::env_path(&model.placement));
    if let Some(env) = own_env
        && model.adopted().is_none()
    {
        return Ok(env.clone());
    }
    let converted: Result<SettingList, _> =
        standard_layout::converted(model.settings.config(), |side| model.has_tls(side));
    match converted {
        Ok(settings) => Ok(standard_layout::env_text(&settings)),
        Err(Unconvertible::UnknownValue(flag) | Unconvertible::UnknownPlace(flag)) => {
            Err(change::HOST_UNFIT.finding(
                format!(
                    "the files of member {} do not give its {flag}, which a new member copies",
                    model.name()
                ),
                Fix::from("write the value itself on its host, then run ") + Command::Refresh,
            ))
        }
    }
}
