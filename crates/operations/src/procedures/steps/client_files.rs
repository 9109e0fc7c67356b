//! The step that changes what the control-plane nodes are given, in `control-plane/`.

use jiff::Timestamp;
use member_config::Side;
use net::Scheme;
use report::Finding;

use crate::cluster_dir::{ClusterDirectory, Journal, KeyPolicy, StepKind};
use crate::engine::{Description, Run, Situation, Step, Turn};
use crate::runtime::Task;

#[derive(Clone, Copy)]
pub enum ClientFilesUpdate {
    Endpoints,
    EnableTls,
    Renew,
    TrustBothCas,
    TrustOnlyNewCa,
    ForgetNewCa,
}

impl ClientFilesUpdate {
    pub fn is_in_files(self, cluster_dir: &ClusterDirectory, journal: &Journal) -> bool {
        let client = cluster_dir.control_plane.client.as_ref();
        match self {
            Self::Endpoints => cluster_dir.is_published(),
            Self::EnableTls => {
                client.is_some()
                    && cluster_dir.is_published()
                    && cluster_dir
                        .client_endpoints()
                        .iter()
                        .all(|url| url.scheme == Scheme::Https)
            }
            Self::Renew => client.is_some_and(|pair| !journal.is_superseded(pair)),
            Self::TrustBothCas => cluster_dir
                .next_ca
                .as_ref()
                .zip(client)
                .is_some_and(|(next, pair)| next.signed(pair)),
            Self::TrustOnlyNewCa | Self::ForgetNewCa => cluster_dir.next_ca.is_none(),
        }
    }
}

impl Step for ClientFilesUpdate {
    fn describe(&self, situation: &Situation) -> Description {
        let purpose = match self {
            Self::Endpoints => "list the members' endpoints",
            Self::EnableTls => "write the CA, a client certificate and the https endpoints",
            Self::Renew => "renew the client certificate",
            Self::TrustBothCas => "write both CAs, and a client certificate from the new one",
            Self::ForgetNewCa => "keep only the old CA, and delete the new one",
            Self::TrustOnlyNewCa => "keep only the new CA, which becomes ca/ca.crt",
        };
        let step = Description::of_cluster(
            StepKind::UpdateClientFiles,
            format!("control-plane/: {purpose}"),
        )
        .done_if(self.is_in_files(situation.cluster_dir, situation.journal));
        // The steps that add a member come first, and only they put the list out of date.
        if matches!(self, Self::Endpoints) {
            step.following_up()
        } else {
            step
        }
    }

    fn edit(
        &self,
        cluster_dir: &mut ClusterDirectory,
        _journal: &Journal,
        now: Timestamp,
    ) -> Result<(), Finding> {
        let before = cluster_dir.clone();
        match self {
            Self::Endpoints => cluster_dir.publish(),
            Self::EnableTls => {
                cluster_dir.control_plane.complete(&before.issuer_of(
                    Side::Client,
                    None,
                    now,
                )?)?;
                cluster_dir.publish();
            }
            Self::Renew => {
                let issuer =
                    before.issuer_of(Side::Client, before.control_plane.client.as_ref(), now)?;
                cluster_dir.control_plane.issue(&issuer, KeyPolicy::Keep)?;
            }
            Self::TrustBothCas => {
                cluster_dir.control_plane.trusted = before.trusted_cas();
                cluster_dir
                    .control_plane
                    .issue(&before.next_issuer(Side::Client, now)?, KeyPolicy::Replace)?;
            }
            Self::TrustOnlyNewCa => cluster_dir.end_rotation(),
            Self::ForgetNewCa => {
                cluster_dir.next_ca = None;
                cluster_dir.next_peer_ca = None;
            }
        }
        Ok(())
    }

    /// A write removes nothing, so the files of a rotation that has ended go here.
    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        if run.cluster_dir.next_ca.is_none() {
            for file in run.cluster_dir.next_ca_files() {
                let host = &run.env.host;
                // An abandoned CA has no other copy here, and may have signed certificates that we do not know of.
                if matches!(self, Self::ForgetNewCa) && host.exists(&file)? {
                    let mut kept = file.clone();
                    kept.as_mut_os_string()
                        .push(format!(".bak-{}", text::stamp(run.env.clock.now())));
                    host.rename(&file, &host.unused_path(&kept, "")?)?;
                } else {
                    host.remove(&file)?;
                }
            }
        }
        Ok(Vec::new())
    }
}
