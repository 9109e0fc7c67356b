//! Whether a backup is whole, and what it can bring back.

use std::path::Path;

use etcd_data::{Identities, KUBERNETES_PREFIX, Metadata, Snapshot, integrity};
use kubeadm_config::encryption::EncryptionConfig;
use report::codes::snapshot;
use report::{Finding, Findings, Location, progress};

use crate::survey::Survey;
use crate::{PkiArchive, trial_restore};

const CONTROL_PLANE: &str = "the CAs and keys that a new control plane needs; save with --with-pki";

pub struct Verification<'a> {
    pub path: &'a Path,
    pub identities: &'a Identities,
    /// This takes the place of the prefix that the backup's API server had.
    pub prefix: Option<&'a str>,
}

#[derive(Default)]
pub struct Verified {
    pub found: Findings,
    /// Each of these was seen to work.
    pub restores: Vec<String>,
    pub lacks: Vec<String>,
    /// This is false if only the outside of the snapshot was seen.
    pub is_opened: bool,
}

/// This is the PKI archive beside a snapshot.
enum Pki {
    Absent,
    Closed,
    Open(Box<PkiArchive>),
}

impl Verification<'_> {
    /// Damage to the snapshot itself is the error, since nothing more can then be said.
    pub async fn run(&self) -> Result<Verified, Finding> {
        let _waiting = progress::waiting(format!("reading {}", self.path.display()));
        let mut verified = Verified::default();
        let metadata = Metadata::beside(self.path).unwrap_or_else(|unusable| {
            verified.found.add(unusable);
            None
        });
        let pki = self.open_archive(metadata.as_ref(), &mut verified.found);
        match Snapshot::open(self.path, self.identities) {
            Ok(snapshot) => self.look_inside(snapshot, &pki, &mut verified).await?,
            // An identity that was given has to open something.
            Err(closed)
                if closed.is(&snapshot::ENCRYPTED)
                    && (self.identities.is_empty() || matches!(pki, Pki::Open(_))) =>
            {
                self.look_from_outside(metadata.as_ref(), &mut verified)?;
            }
            // Damage to its header can make a file look as if it were for another key.
            Err(closed) => {
                return Err(integrity::check_encrypted(self.path, metadata.as_ref())
                    .err()
                    .unwrap_or(closed));
            }
        }
        match pki {
            Pki::Absent => verified.lacks.push(CONTROL_PLANE.to_owned()),
            Pki::Closed => {}
            Pki::Open(archive) => verified.lacks.extend(archive.description.lacks),
        }
        Ok(verified)
    }

    fn open_archive(&self, metadata: Option<&Metadata>, found: &mut Findings) -> Pki {
        let opened = integrity::check_pki_archive(self.path, metadata).and_then(|passed| {
            found.add(passed);
            PkiArchive::open(&Metadata::pki_path(self.path), self.identities)
        });
        match opened {
            Ok(None) => Pki::Absent,
            Ok(Some(archive)) => Pki::Open(Box::new(archive)),
            Err(closed) if closed.is(&snapshot::ENCRYPTED) => {
                found.add(Findings::skipped(
                    "what the PKI archive holds",
                    "no --identity opens it",
                ));
                Pki::Closed
            }
            Err(damage) => {
                found.add(damage);
                Pki::Closed
            }
        }
    }

    fn look_from_outside(
        &self,
        metadata: Option<&Metadata>,
        verified: &mut Verified,
    ) -> Result<(), Finding> {
        let name = self.path.display();
        verified.found.add(
            integrity::check_snapshot(self.path, metadata)?.unwrap_or_else(|| {
                let message =
                    format!("{name} is encrypted, and no metadata beside it has its checksum");
                let fix = "pass --identity FILE, or fetch the .json file that was saved with it";
                snapshot::UNVERIFIED
                    .finding(message, fix)
                    .at(&Location::of_file(self.path))
                    .into()
            }),
        );
        verified.found.add(Findings::skipped(
            "what the snapshot holds",
            "no --identity opens it",
        ));
        Ok(())
    }

    async fn look_inside(
        &self,
        mut snapshot: Snapshot,
        pki: &Pki,
        verified: &mut Verified,
    ) -> Result<(), Finding> {
        let archive = if let Pki::Open(archive) = pki {
            Some(&**archive)
        } else {
            None
        };
        let providers =
            archive.map_or_else(|| Ok(EncryptionConfig::default()), PkiArchive::providers)?;
        let prefix = match (self.prefix, archive) {
            (None, Some(archive)) => archive.etcd_prefix(),
            (stated, _) => etcd_data::with_slash(stated.unwrap_or(KUBERNETES_PREFIX)),
        };
        let (checksum, survey) =
            snapshot.verify_during(|snapshot| Survey::of(snapshot, &prefix, &providers))?;
        let found = &mut verified.found;
        found.add(match &checksum {
            Some(_) => Findings::passed(format!("{} matches its SHA-256", self.path.display())),
            None => snapshot.unverified().into(),
        });
        found.add(Metadata::of(self.path, checksum.as_ref()).err());
        found.add(Findings::passed(format!(
            "its database reads to the end, with {}",
            text::count(survey.keys as usize, "key")
        )));
        found.add(trial_restore::run(&mut snapshot, survey.keys).await?);
        verified.is_opened = true;
        verified.restores.push(format!(
            "etcd at revision {}, with members restore",
            snapshot.header()?.revision
        ));
        if survey.objects == 0 {
            verified
                .lacks
                .push(format!("any Kubernetes object under {prefix}"));
        } else {
            verified
                .restores
                .push("single objects, with snapshot restore-objects".to_owned());
        }

        match pki {
            Pki::Open(archive) => {
                let of_ca = survey.check_ca(archive);
                let is_seen = of_ca.skipped.is_empty();
                let of_archive =
                    Findings::from_iter([of_ca, survey.check_keys(archive), check_pairs(archive)]);
                if is_seen && !of_archive.has_error() {
                    let with = if archive.description.lacks.is_empty() {
                        ""
                    } else {
                        " and what it lacks"
                    };
                    verified
                        .restores
                        .push(format!("a control plane, with prepare --from-backup{with}"));
                }
                found.add(of_archive);
            }
            _ if survey.closed.is_empty() => {}
            Pki::Closed => found.add(Findings::skipped(
                "the encrypted values",
                "their keys are in the PKI archive",
            )),
            Pki::Absent => {
                let names = text::list(survey.closed.keys().filter_map(|sealing| sealing.key()));
                verified
                    .lacks
                    .push(format!("the keys that open its encrypted values: {names}"));
            }
        }
        Ok(())
    }
}

/// Checks that each key of the archive belongs to its certificate, or to `sa.pub`.
fn check_pairs(archive: &PkiArchive) -> Findings {
    let check = |[public, private]: [&str; 2]| {
        let (Some(public), Some(private)) = (archive.pki_file(public), archive.pki_file(private))
        else {
            return Ok(());
        };
        if public
            .public_keys()?
            .contains(&private.private_key()?.public)
        {
            return Ok(());
        }
        let fix = "run kubeadm-etcd check on that node, and save a new backup";
        Err(private.finding(
            &snapshot::MISMATCH,
            format!("does not belong to {}", public.title),
            fix,
        ))
    };
    let pairs = [
        ["ca.crt", "ca.key"],
        ["front-proxy-ca.crt", "front-proxy-ca.key"],
        ["sa.pub", "sa.key"],
    ];
    Vec::from_iter(pairs.into_iter().filter_map(|pair| check(pair).err())).into()
}
