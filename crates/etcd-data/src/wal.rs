//! How far a member's write-ahead log goes.
//!
//! A member learns that an entry is committed only after the client has, so its log can end in
//! acknowledged writes that `--force-new-cluster` would drop. [`Log::commit_all`] keeps them.

use std::collections::VecDeque;
use std::fs::{File, OpenOptions};
use std::io::{self, BufReader, ErrorKind, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use prost::Message;
use serde::{Deserialize, Serialize};

const METADATA: i64 = 1;
const ENTRY: i64 = 2;
const STATE: i64 = 3;
const CHECKSUM: i64 = 4;
const SNAPSHOT: i64 = 5;
/// The other kinds of entry change the membership.
const NORMAL_ENTRY: i32 = 0;
/// The top byte of a frame's length tells its padding.
const LENGTH_BITS: u32 = 56;
const SECTOR: u64 = 512;
/// This is ten times the largest request that etcd advises to allow.
const LONGEST_RECORD: u64 = 100 << 20;
/// Far more than there are files for.
const SNAPSHOTS_KEPT: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Log {
    pub member_id: u64,
    pub cluster_id: u64,
    /// This is the position of its last entry.
    pub last: LogPosition,
    /// These are the term and the index of each Raft snapshot that it records, the oldest first.
    pub snapshots: VecDeque<(u64, u64)>,
    /// This is the index of the last entry that it holds itself, and of the last that it jumps
    /// over.
    last_entry: Option<u64>,
    last_gap: u64,
    /// These are the indexes of the last entry in the v2 API's form, which etcd wrote for itself up
    /// to 3.5, and of the last one that a client made.
    pub last_v2_entry: u64,
    pub last_v2_write: u64,
    /// While damage is being skipped, this counts the records skipped since the last valid entry.
    skipped: Option<u64>,
    /// This tells whether the last file ends in the zeros that it was made with.
    ends_cleanly: bool,
    state: State,
    last_file: PathBuf,
    /// This says where the next record goes, and the checksum of all before it.
    end: u64,
    checksum: u32,
}

impl Log {
    pub fn read(directory: &Path) -> io::Result<Self> {
        Self::default().take_directory(directory)
    }

    /// Returns the furthest that a damaged log can reach, or None if the damage hides that.
    pub fn furthest_position(directory: &Path) -> Option<LogPosition> {
        let log = Self {
            skipped: Some(0),
            ..Self::default()
        }
        .take_directory(directory)
        .ok()?;
        let index = log.last.index.saturating_add(log.skipped?);
        log.ends_cleanly
            .then_some(LogPosition { index, ..log.last })
    }

    fn take_directory(self, directory: &Path) -> io::Result<Self> {
        let mut files = directory
            .read_dir()?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?;
        files.retain(|path| path.extension().is_some_and(|extension| extension == "wal"));
        files.sort();
        let mut log = self;
        for path in files {
            let file = File::open(&path)?;
            log.take_file(&path, &mut BufReader::new(&file), file.metadata()?.len())?;
        }
        if log.end == 0 {
            Err(io::Error::other("it has no log"))
        } else {
            Ok(log)
        }
    }

    /// Goes on with the next file. Damage is [`ErrorKind::InvalidData`].
    pub(super) fn take_file(
        &mut self,
        path: &Path,
        reader: &mut impl Read,
        length: u64,
    ) -> io::Result<()> {
        self.last_file = path.to_owned();
        self.end = 0;
        while self.take_record(reader, length)? {}
        Ok(())
    }

    /// Returns the file that [`Self::commit_all`] changes.
    pub fn last_file(&self) -> &Path {
        &self.last_file
    }

    pub fn committed(&self) -> u64 {
        self.state.commit
    }

    /// Returns the index up to which a snapshot must stand for entries that are not in the log, or
    /// zero if there are none.
    pub fn needs_snapshot(&self) -> u64 {
        if self.state.commit > self.last_entry.unwrap_or(0) {
            self.state.commit
        } else {
            self.last_gap
        }
    }

    /// Returns the entries that the member holds, and did not yet know to be committed.
    pub fn undecided(&self) -> u64 {
        self.last.index.saturating_sub(self.state.commit)
    }

    /// Commits every entry, as any leader with this log would have. It is only for a copy whose
    /// cluster is then given up.
    pub fn commit_all(&self) -> io::Result<()> {
        let term = self.state.term.max(self.last.term);
        let commit = self.state.commit.max(self.last.index);
        let data = State {
            term,
            commit,
            ..self.state
        }
        .encode_to_vec();
        let mut frame = Record {
            kind: STATE,
            checksum: crc32c::crc32c_append(self.checksum, &data),
            data,
        }
        .encode_to_vec();
        let length = frame.len() as u64;
        let padding = frame.len().wrapping_neg() % 8;
        let padding_mark = if padding == 0 {
            0
        } else {
            (0x80 | padding as u64) << LENGTH_BITS
        };
        frame.splice(0..0, (length | padding_mark).to_le_bytes());
        frame.resize(frame.len() + padding, 0);
        let file = OpenOptions::new().write(true).open(&self.last_file)?;
        file.set_len(self.end)?;
        file.write_all_at(&frame, self.end)
    }

    /// Returns false at the end of the file, or at a record whose writing was cut short.
    fn take_record(&mut self, reader: &mut impl Read, file_length: u64) -> io::Result<bool> {
        let start = self.end + 8;
        let mut header = [0; 8];
        self.ends_cleanly = start > file_length;
        if self.ends_cleanly {
            return Ok(false);
        }
        reader.read_exact(&mut header)?;
        let header = u64::from_le_bytes(header);
        let length = header & ((1 << LENGTH_BITS) - 1);
        let padding = header >> LENGTH_BITS & 7;
        self.ends_cleanly = header == 0;
        if length == 0 || start + length + padding > file_length {
            return Ok(false);
        }
        if length > LONGEST_RECORD {
            return Err(self.damage(start));
        }
        let mut frame = vec![0; (length + padding) as usize];
        reader.read_exact(&mut frame)?;
        // A file starts with the checksum of those before it, which may be gone.
        let is_valid = |record: &Record| {
            (record.kind == CHECKSUM && self.checksum == 0)
                || record.checksum == crc32c::crc32c_append(self.checksum, &record.data)
        };
        let Some(Record {
            kind,
            checksum,
            data,
        }) = Record::decode(&frame[..length as usize])
            .ok()
            .filter(is_valid)
        else {
            let (first, rest) = frame.split_at(frame.len().min((SECTOR - start % SECTOR) as usize));
            let is_torn = rest
                .chunks(SECTOR as usize)
                .chain([first])
                .any(|sector| sector.iter().all(|byte| *byte == 0));
            return match self.skipped {
                _ if is_torn => Ok(false),
                None => Err(self.damage(start)),
                Some(count) => {
                    // The next record's checksum continues from the one that this record states.
                    self.checksum = Record::decode(&frame[..length as usize])
                        .map_or(0, |record| record.checksum);
                    self.skipped = Some(count + 1);
                    self.end = start + length + padding;
                    Ok(true)
                }
            };
        };
        self.end = start + length + padding;
        self.checksum = checksum;
        match kind {
            METADATA => {
                Pair {
                    first: self.member_id,
                    second: self.cluster_id,
                } = Pair::decode(data.as_slice())?
            }
            STATE => self.state = State::decode(data.as_slice())?,
            // A later entry replaces those from its index on.
            ENTRY => {
                let Entry {
                    term,
                    index,
                    kind,
                    data,
                } = Entry::decode(data.as_slice())?;
                if kind == NORMAL_ENTRY {
                    self.note_v2_request(index, &data);
                }
                self.skipped = self.skipped.and(Some(0));
                if index.saturating_sub(1) > self.last_entry.unwrap_or(0) {
                    self.last_gap = index - 1;
                }
                self.last = LogPosition { term, index };
                self.last_entry = Some(index);
            }
            SNAPSHOT => {
                let Pair {
                    first: index,
                    second: term,
                } = Pair::decode(data.as_slice())?;
                self.last = self.last.max(LogPosition { term, index });
                self.snapshots.push_back((term, index));
                self.snapshots
                    .drain(..self.snapshots.len().saturating_sub(SNAPSHOTS_KEPT));
            }
            CHECKSUM => {}
            _ => return Err(self.damage(start)),
        }
        Ok(true)
    }

    /// A v3 request does not have these two fields as text.
    fn note_v2_request(&mut self, index: u64, data: &[u8]) {
        let Ok(V2Request { method, path }) = V2Request::decode(data) else {
            return;
        };
        if ["PUT", "POST", "DELETE", "QGET", "SYNC"].contains(&method.as_str()) {
            self.last_v2_entry = index;
            // etcd keeps its own records under /0, and the clients' keys under /1.
            if path.starts_with("/1") {
                self.last_v2_write = index;
            }
        }
    }

    fn damage(&self, at: u64) -> io::Error {
        io::Error::new(
            ErrorKind::InvalidData,
            format!(
                "its log is damaged at byte {at} of {}",
                self.last_file.display()
            ),
        )
    }
}

#[derive(Clone, PartialEq, Message)]
struct Record {
    #[prost(int64, tag = "1")]
    kind: i64,
    #[prost(uint32, tag = "2")]
    checksum: u32,
    #[prost(bytes, tag = "3")]
    data: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Message)]
struct State {
    #[prost(uint64, tag = "1")]
    term: u64,
    #[prost(uint64, tag = "2")]
    vote: u64,
    #[prost(uint64, tag = "3")]
    commit: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Entry {
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint64, tag = "2")]
    term: u64,
    #[prost(uint64, tag = "3")]
    index: u64,
    #[prost(bytes, tag = "4")]
    data: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct V2Request {
    #[prost(string, tag = "2")]
    method: String,
    #[prost(string, tag = "3")]
    path: String,
}

/// These are the member's and the cluster's ID, or a Raft snapshot's index and term.
#[derive(Clone, PartialEq, Message)]
struct Pair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
}

/// This is the last entry of a Raft log. Raft prefers the log whose position is greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPosition {
    pub term: u64,
    pub index: u64,
}
