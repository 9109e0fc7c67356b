//! The step that changes what the control-plane nodes are given, in `control-plane/`.

use jiff::Timestamp;

use member_config::Side;
use report::Finding;
use net::Scheme;

use crate::engine::{Description, Run, Situation, Step, Turn};
use crate::runtime::Task;
use crate::site::{Journal, Site, StepKind};
use crate::site::KeyPolicy;

#[derive(Clone, Copy)]
pub enum ClientFilesUpdate {
    Endpoints,
    EnableTls,
    Renew,
    TrustBothCas,
    TrustOnlyNewCa,
}

impl ClientFilesUpdate {
    pub fn is_in_files(self, site: &Site, journal: &Journal) -> bool {
        let client = site.control_plane.client.as_ref();
        match self {
            Self::Endpoints => site.is_published(),
            Self::EnableTls => client.is_some() && site.is_published() && site.client_endpoints().iter().all(|url| url.scheme == Scheme::Https),
            Self::Renew => client.is_some_and(|pair| !journal.is_superseded(pair)),
            Self::TrustBothCas => site.next_ca.as_ref().zip(client).is_some_and(|(next, pair)| next.signed(pair)),
            Self::TrustOnlyNewCa => site.next_ca.is_none(),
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
            Self::TrustOnlyNewCa => "keep only the new CA, which becomes ca/ca.crt",
        };
        let step = Description::of_cluster(StepKind::UpdateClientFiles, format!("control-plane/: {purpose}"))
            .done_if(self.is_in_files(situation.site, situation.journal));
        // The steps that add a member come first, and only they put the list out of date.
        if matches!(self, Self::Endpoints) { step.following_up() } else { step }
    }

    fn edit(&self, site: &mut Site, _journal: &Journal, now: Timestamp) -> Result<(), Finding> {
        let before = site.clone();
        match self {
            Self::Endpoints => site.publish(),
            Self::EnableTls => {
                site.control_plane.complete(&before.issuer_of(Side::Client, None, now)?)?;
                site.publish();
            }
            Self::Renew => {
                let issuer = before.issuer_of(Side::Client, before.control_plane.client.as_ref(), now)?;
                site.control_plane.issue(&issuer, KeyPolicy::Keep)?;
            }
            Self::TrustBothCas => {
                site.control_plane.trusted = before.trusted_cas();
                site.control_plane.issue(&before.next_issuer(Side::Client, now)?, KeyPolicy::Replace)?;
            }
            Self::TrustOnlyNewCa => site.end_rotation(),
        }
        Ok(())
    }

    /// A write removes nothing, so the files of a rotation that has ended go here.
    fn apply(&self, run: &mut Run, _turn: &Turn) -> Result<Vec<Task>, Finding> {
        if run.site.next_ca.is_none() {
            for file in run.site.next_ca_files() {
                run.with.host.remove(&file)?;
            }
        }
        Ok(Vec::new())
    }
}
