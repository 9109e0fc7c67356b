//! What `bootstrap` and `adopt` share: a first run fills the directory, and a second keeps what
//! exists.

use std::path::PathBuf;

use etcd_data::Recipients;
use host::SshOptions;
use jiff::Timestamp;
use member_config::Side;
use report::codes::change;
use report::{Finding, Location, Severity};
use text::{Version, shell};

use super::{ClusterCa, ClusterDirectory, ClusterOptions, Issuer, control_plane};

pub struct ClusterSpec {
    pub dir: PathBuf,
    pub options: ClusterOptions,
    pub ca: Option<ClusterCa>,
    pub peer_ca: Option<ClusterCa>,
    pub kubernetes: Option<Version>,
    pub control_planes: Vec<String>,
    pub ssh: Option<SshOptions>,
    pub recipients: Recipients,
}

impl ClusterSpec {
    pub fn empty_cluster_dir(&self, now: Timestamp) -> Result<ClusterDirectory, Finding> {
        let mut cluster_dir = ClusterDirectory::empty(&self.dir, self.options.clone())?;
        cluster_dir.ca.clone_from(&self.ca);
        cluster_dir.peer_ca.clone_from(&self.peer_ca);
        cluster_dir.recipients = self.recipients.clone();
        cluster_dir.known.since = Some(now.as_millisecond());
        cluster_dir.take_choices(&self.control_planes, self.ssh.as_ref());
        Ok(cluster_dir)
    }

    /// Goes on with a directory that exists, unless it lacks a member that was asked for. Warns if
    /// its options differ.
    pub fn reuse(
        &self,
        present: &mut ClusterDirectory,
        missing_member: Option<String>,
    ) -> Result<Option<Finding>, Finding> {
        let dir = shell(self.dir.display());
        let conflict = |message: String, fix: String| {
            change::DIRECTORY_CONFLICT
                .finding(message, fix)
                .at(&Location::of_file(&self.dir))
        };
        if let Some(member) = missing_member {
            let members = present
                .members
                .iter()
                .map(|member| format!("{} at {}", member.name(), member.address.client));
            return Err(conflict(
                format!(
                    "the directory holds a cluster without the member {member}; it has {}",
                    text::list(members)
                ),
                format!(
                    "to grow that cluster, run kubeadm-etcd members add --dir {dir}; for another, \
                     name an empty directory"
                ),
            ));
        }
        if self.ca.as_ref().is_some_and(|given| {
            present
                .ca
                .as_ref()
                .is_none_or(|ca| ca.certificate != given.certificate)
        }) {
            return Err(conflict(
                "the directory does not have the CA in --ca-cert".to_owned(),
                format!(
                    "to move to that CA, run kubeadm-etcd members rotate-ca --dir {dir} with \
                     --ca-cert and --ca-key"
                ),
            ));
        }
        if !self.recipients.is_empty() && self.recipients.text() != present.recipients.text() {
            return Err(conflict(
                "the directory exists, and is not encrypted to the recipients in --encrypt-to"
                    .to_owned(),
                format!("run kubeadm-etcd members encrypt --dir {dir} with --encrypt-to"),
            ));
        }
        present.take_choices(&self.control_planes, self.ssh.as_ref());
        if !present.ca.as_ref().is_some_and(ClusterCa::has_key_file) {
            present.ca = self
                .ca
                .clone()
                .filter(ClusterCa::has_key)
                .or(present.ca.take());
        }
        let message =
            "the directory was made with other paths, SANs, algorithm or lifetime, and keeps those";
        let fix =
            "repeat the options that cluster.json records; members renew changes SANs and lifetime";
        Ok((present.options != self.options)
            .then(|| conflict(message.to_owned(), fix.to_owned()).with_severity(Severity::Warning)))
    }

    /// Makes whatever file the directory lacks.
    pub fn complete(
        &self,
        cluster_dir: &mut ClusterDirectory,
        now: Timestamp,
    ) -> Result<(), Finding> {
        let ClusterDirectory {
            ca,
            options,
            members,
            control_plane,
            signatures,
            ..
        } = cluster_dir;
        if let Some(ca) = ca
            .as_ref()
            .filter(|ca| ca.has_key() || signatures.is_some())
        {
            let issuer = Issuer {
                ca,
                options,
                signatures: signatures.as_deref(),
                now,
            };
            members
                .iter_mut()
                .try_for_each(|member| member.complete(&issuer))?;
            if members.iter().all(|member| member.has_tls(Side::Client)) {
                control_plane.complete(&issuer)?;
            }
        }
        if control_plane.config.is_none() {
            control_plane.config =
                Some(control_plane::new_config(&options.layout, self.kubernetes));
            cluster_dir.publish();
        }
        cluster_dir.record_contents();
        cluster_dir.encrypt_new_keys()
    }
}
