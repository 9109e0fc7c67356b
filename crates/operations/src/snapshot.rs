//! Saves a member's snapshot: verified, read back, and with its metadata beside it.

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use etcd_client::{CallError, Client, Fault, Id, SnapshotError};
use etcd_data::{Contents, Identities, KUBERNETES_PREFIX, Metadata, Recipients, Snapshot, Writer};
use host::files::{PartialFile, WriteError};
use host::{Host, Local};
use jiff::Timestamp;
use observe::MemberState;
use report::codes::snapshot;
use report::{Finding, progress};

/// A member that commits or hashes gigabytes may send nothing for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum SaveError {
    #[error("{member} gave no snapshot: {source}")]
    Transfer {
        member: String,
        source: SnapshotError,
    },
    #[error(transparent)]
    Write(#[from] WriteError),
    /// The file that was written does not read back as a snapshot.
    #[error("{}", .0.message)]
    Unreadable(Box<Finding>),
}

impl From<SaveError> for Finding {
    fn from(error: SaveError) -> Self {
        let message = error.to_string();
        match error {
            SaveError::Transfer {
                source: SnapshotError::Call(call),
                ..
            } if call.is_denied() => snapshot::NOT_SAVED.finding(
                message,
                "pass --user root, with its password in ETCDCTL_PASSWORD",
            ),
            SaveError::Transfer { .. } => snapshot::NOT_SAVED
                .finding(message, "read etcd's log on that member, and try again"),
            SaveError::Write(error) => error.into(),
            SaveError::Unreadable(finding) => *finding,
        }
    }
}

pub struct Download<'a> {
    pub source: &'a MemberState,
    /// With none, the snapshot is not encrypted.
    pub recipients: &'a Recipients,
    pub timeout: Duration,
}

/// This is a whole snapshot that has no name yet. It is removed unless it is stored.
pub struct Fetched {
    file: PartialFile,
    /// These open the file, and exist only during this run.
    identities: Identities,
    pub metadata: Metadata,
}

pub struct Checksums {
    /// This is the checksum at the end of the database.
    pub sha256: String,
    /// This is the checksum of the file, if that is encrypted.
    pub file_sha256: Option<String>,
}

impl Download<'_> {
    pub async fn to_directory(
        &self,
        directory: &Path,
        now: Timestamp,
    ) -> Result<Fetched, SaveError> {
        Local::default().create_private_dir(directory)?;
        let mut file = PartialFile::start(directory)?;
        // A key of this run's own lets us read the encrypted file back.
        let (recipients, identities) = self.recipients.and_this_run();
        let Checksums {
            sha256,
            file_sha256,
        } = Download {
            recipients: &recipients,
            ..*self
        }
        .to_writer(&mut file, directory)
        .await?;
        let contents = Snapshot::open(file.path(), &identities)
            .and_then(|mut snapshot| snapshot.contents(KUBERNETES_PREFIX))
            .map_err(|finding| SaveError::Unreadable(Box::new(finding)))?;

        let source = self.source;
        let metadata = Metadata {
            format_version: Metadata::FORMAT_VERSION,
            time: now,
            cluster_id: Id(source.cluster_id().unwrap_or(0)),
            member: source
                .own_entry()
                .map_or(source.name.clone(), |own| own.label()),
            etcd_version: source
                .status()
                .map_or("unknown".to_owned(), |status| status.version.clone()),
            revision: contents.revision,
            bytes: file
                .path()
                .metadata()
                .map_err(|error| WriteError::io(directory, error))?
                .len(),
            sha256,
            encrypted: !self.recipients.is_empty(),
            encryption_keys: contents.encryption_keys(),
            keys: Some(lasting_keys(&contents)),
            setback: None,
            file_sha256,
            pki_sha256: None,
        };
        Ok(Fetched {
            file,
            identities,
            metadata,
        })
    }

    /// `place` names the target in the error of a failed write.
    pub async fn to_writer(
        &self,
        target: impl Write,
        place: &Path,
    ) -> Result<Checksums, SaveError> {
        progress::step(format!("saving a snapshot from {}", self.source.name));
        self.receive(target).await.map_err(|error| match error {
            SnapshotError::Receiver(error) => WriteError::io(place, error).into(),
            source => SaveError::Transfer {
                member: self.source.name.clone(),
                source,
            },
        })
    }

    async fn receive(&self, target: impl Write) -> Result<Checksums, SnapshotError> {
        let url = self
            .source
            .endpoint()
            .ok_or(CallError::from(Fault::Refused))?;
        let client = Client::connect(
            url,
            &self.source.credentials,
            self.timeout.max(LONGEST_SILENCE),
        )
        .await?;
        let mut writer = Writer::new(target, self.recipients).map_err(SnapshotError::Receiver)?;
        let mut shown = progress::Transfer::start();
        let write = |piece: &[u8], remaining| {
            shown.advance(piece.len(), remaining);
            writer.write_all(piece)
        };
        let sha256 = client.snapshot(write).await?;
        Ok(Checksums {
            sha256,
            file_sha256: writer.finish().map_err(SnapshotError::Receiver)?,
        })
    }
}

/// Events come and go by the thousand, so they are left out.
fn lasting_keys(contents: &Contents) -> i64 {
    let lasting = contents
        .resources
        .iter()
        .filter(|((resource, _), _)| resource != "events");
    lasting
        .map(|(_, tally)| tally.keys)
        .sum::<u64>()
        .cast_signed()
}

impl Fetched {
    pub fn open(&self) -> Result<Snapshot, Finding> {
        Snapshot::open(self.file.path(), &self.identities)
    }

    /// `path` must be in the directory that the snapshot was fetched into.
    pub fn store(self, path: &Path) -> Result<(), SaveError> {
        self.file.finish(path)?;
        let directory = Path::new(".").join(path).with_file_name("");
        let mut beside = PartialFile::start(&directory)?;
        writeln!(beside, "{:#}", serde_json::json!(self.metadata))
            .map_err(|error| WriteError::io(&directory, error))?;
        Ok(beside.finish(&Metadata::path(path))?)
    }
}
