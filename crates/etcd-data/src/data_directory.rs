//! A stopped member's data directory, read on its own host as far as etcd reads it before it
//! serves.

use std::io::{self, ErrorKind, Read};
use std::ops::ControlFlow::Continue;
use std::path::{Path, PathBuf};

use etcd_client::Member;
use host::{DirEntry, Host, HostError, Ranges};
use prost::Message;

use super::bolt::{Damage, Database};
use super::{Contents, Log};

pub(crate) const PAGE_BYTES: u64 = 4096;
const LOG_BLOCK_BYTES: u64 = 1 << 20;
/// A segment is cut at 64 MB, after the entries that took it past that.
const LOG_BLOCKS: u64 = 128;
/// It holds the members and what was written through etcd's v2 API, which for Kubernetes is
/// nothing.
const SNAPSHOT_BLOCKS: u64 = 16;
/// etcd keeps five.
const SNAPSHOTS: usize = 8;
/// This is enough for the small buckets.
const HEADER_BLOCKS: u64 = 64;
/// At most this many subdirectories are searched, where a directory has no data.
const SEARCHED: usize = 8;

/// This says how much is read of a directory of any size.
#[derive(Clone, Copy)]
pub struct Effort {
    segments: usize,
    database_block_bytes: u64,
    database_blocks: u64,
}

impl Effort {
    pub const LOCAL: Self = Self {
        segments: 8,
        database_block_bytes: PAGE_BYTES,
        database_blocks: 1 << 16,
    };
    /// Less is read over ssh, since each block costs a round trip.
    pub const REMOTE: Self = Self {
        segments: 2,
        database_block_bytes: 64 << 10,
        database_blocks: 128,
    };

    /// This finds every entry since the last Raft snapshot.
    pub const WHOLE_LOG: Self = Self {
        segments: usize::MAX,
        ..Self::REMOTE
    };
}

/// This says where a member's settings put its data.
#[derive(Clone, Debug)]
pub struct DataPaths {
    pub top: PathBuf,
    pub log: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Top {
    Absent,
    File,
    Directory { has_member: bool, has_proxy: bool },
}

/// This is one file of the write-ahead log.
#[derive(Clone, Debug)]
pub struct Segment {
    pub path: PathBuf,
    pub sequence: u64,
    pub first_index: u64,
    pub(crate) length: u64,
}

/// This is a `.snap` file, which stands for the log up to its index.
#[derive(Clone, Debug)]
pub struct RaftSnapshot {
    pub path: PathBuf,
    pub term: u64,
    pub index: u64,
    pub is_valid: bool,
    pub has_v2_keys: bool,
}

#[derive(Clone, Debug)]
pub enum Backend {
    Absent,
    /// It is empty, or as a failed first start leaves it.
    Blank,
    Sound(Contents),
    Damaged(String),
}

/// This is what etcd would meet of its v2 API at the next start. 3.6 refuses the clients' part, and
/// 3.7 all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct V2Content {
    /// The last Raft snapshot or the log after it holds a client's key.
    pub has_keys: bool,
    /// The log after that snapshot holds any entry in that form.
    pub has_entries: bool,
}

pub struct DataDirectory {
    pub paths: DataPaths,
    pub top: Top,
    /// The oldest comes first. With none, etcd starts as a new member.
    pub segments: Vec<Segment>,
    /// This is the log as far as it is valid.
    pub log: Log,
    /// This is the file, and what is wrong with it.
    pub log_damage: Option<(PathBuf, String)>,
    /// This is the index from which the log was read, if it starts earlier.
    pub read_from: Option<u64>,
    /// The newest comes first.
    pub snapshots: Vec<RaftSnapshot>,
    /// These are the indexes of databases that a leader sent, and that are not yet in place.
    pub received: Vec<u64>,
    pub backend: Backend,
    /// If the log is missing and one lies nearby, this is the setting and the value that would
    /// lead to it.
    pub nearby: Option<(&'static str, PathBuf)>,
    /// These are the parts that [`Effort`] did not reach.
    pub unread: Vec<String>,
}

impl DataPaths {
    pub fn new(top: PathBuf, log: Option<PathBuf>) -> Self {
        Self {
            log: log.unwrap_or_else(|| top.join("member/wal")),
            top,
        }
    }

    /// Returns the directory that etcd owns. The data directory above it may be a mount point, or
    /// hold other things.
    pub fn member_dir(&self) -> PathBuf {
        self.top.join("member")
    }

    pub fn snapshots(&self) -> PathBuf {
        self.top.join("member/snap")
    }

    pub fn database(&self) -> PathBuf {
        self.snapshots().join("db")
    }

    pub fn has_log(&self, host: &dyn Host) -> Result<bool, HostError> {
        Ok(!segments(&self.log, host)?.is_empty())
    }

    /// Returns the member whose data it is, from a few pages.
    pub fn owner(&self, host: &dyn Host) -> Option<Member> {
        let segment = segments(&self.log, host).ok()?.pop()?;
        let mut log = Log::default();
        // The IDs come first, so the rest may stay unread.
        let _ = log.take_file(
            &segment.path,
            &mut Ranges::new(host, &segment.path, PAGE_BYTES, 1),
            segment.length,
        );
        let file = listing(&self.snapshots(), host)
            .ok()?
            .into_iter()
            .find(|file| file.name == "db")?;
        let path = self.database();
        let contents = Contents::read_header(
            &mut Ranges::new(host, &path, PAGE_BYTES, HEADER_BLOCKS),
            file.length,
        );
        contents
            .ok()?
            .members
            .into_iter()
            .find(|member| member.id == log.member_id)
    }
}

impl DataDirectory {
    /// Fails only if we cannot look. What is wrong with the data is in the result.
    pub fn read(paths: DataPaths, effort: Effort, host: &dyn Host) -> io::Result<Self> {
        let listed = host.list(&paths.top)?;
        let top = match &listed {
            Some(inside) => {
                let has = |name: &str| inside.iter().any(|entry| entry.name == name);
                Top::Directory {
                    has_member: has("member"),
                    has_proxy: has("proxy"),
                }
            }
            None if host.stat(&paths.top)?.is_some() => Top::File,
            None => Top::Absent,
        };
        let inside = listed.unwrap_or_default();
        let mut directory = Self {
            segments: segments(&paths.log, host)?,
            paths,
            top,
            log: Log::default(),
            log_damage: None,
            read_from: None,
            snapshots: Vec::new(),
            received: Vec::new(),
            backend: Backend::Absent,
            nearby: None,
            unread: Vec::new(),
        };
        let files = listing(&directory.paths.snapshots(), host)?;
        directory.read_log(effort, host)?;
        directory.read_snapshots(&files, host)?;
        if let Some(file) = files.iter().find(|file| file.name == "db") {
            directory.backend = directory.read_database(file, effort, host)?;
        }
        if !directory.has_log() {
            directory.nearby = directory.search(&inside, host);
        }
        Ok(directory)
    }

    pub fn has_log(&self) -> bool {
        !self.segments.is_empty()
    }

    pub fn contents(&self) -> Option<&Contents> {
        if let Backend::Sound(contents) = &self.backend {
            Some(contents)
        } else {
            None
        }
    }

    /// Returns the index of the last Raft snapshot that the log records and has committed.
    pub fn last_recorded_snapshot(&self) -> u64 {
        let recorded = self.log.snapshots.iter().map(|(_, index)| *index);
        recorded
            .filter(|index| *index <= self.log.committed())
            .max()
            .unwrap_or(0)
    }

    pub fn v2_content(&self) -> V2Content {
        let start = self.last_recorded_snapshot();
        let is_in_snapshot = self
            .snapshots
            .iter()
            .any(|file| file.index == start && file.has_v2_keys);
        V2Content {
            has_keys: is_in_snapshot || self.log.last_v2_write > start,
            has_entries: self.log.last_v2_entry > start,
        }
    }

    /// Returns the cluster as this member last stored it.
    pub fn members(&self) -> &[Member] {
        self.contents().map_or(&[], |contents| &contents.members)
    }

    fn read_log(&mut self, effort: Effort, host: &dyn Host) -> io::Result<()> {
        let (older, newer) = self
            .segments
            .split_at(self.segments.len().saturating_sub(effort.segments));
        if !older.is_empty() {
            self.read_from = newer.first().map(|segment| segment.first_index);
            self.unread.push(format!(
                "the oldest {} of the log",
                text::count(older.len(), "file")
            ));
        }
        for Segment { path, length, .. } in newer {
            let mut reader = Ranges::new(host, path, LOG_BLOCK_BYTES, LOG_BLOCKS);
            match self.log.take_file(path, &mut reader, *length) {
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    self.log_damage = Some((path.clone(), error.to_string()));
                    break;
                }
                other => other?,
            }
        }
        Ok(())
    }

    fn read_snapshots(&mut self, files: &[DirEntry], host: &dyn Host) -> io::Result<()> {
        let hex = |digits| u64::from_str_radix(digits, 16).ok();
        self.received = files
            .iter()
            .filter_map(|file| hex(file.name.strip_suffix(".snap.db")?))
            .collect();
        let named = files
            .iter()
            .rev()
            .filter_map(|file| Some((file, numbers(&file.name, ".snap")?)));
        for (file, (term, index)) in named.take(SNAPSHOTS) {
            let path = self.paths.snapshots().join(&file.name);
            let mut bytes = Vec::new();
            let read =
                Ranges::new(host, &path, LOG_BLOCK_BYTES, SNAPSHOT_BLOCKS).read_to_end(&mut bytes);
            let has_v2_keys = match read {
                Err(error) if error.kind() == ErrorKind::QuotaExceeded => {
                    self.unread.push(path.display().to_string());
                    Some(false)
                }
                other => other.map(|_| has_v2_keys(&bytes))?,
            };
            let is_valid = has_v2_keys.is_some();
            let has_v2_keys = has_v2_keys == Some(true);
            self.snapshots.push(RaftSnapshot {
                path,
                term,
                index,
                is_valid,
                has_v2_keys,
            });
        }
        Ok(())
    }

    /// Walks every page, as etcd does at its start to find the free ones.
    fn read_database(
        &mut self,
        file: &DirEntry,
        effort: Effort,
        host: &dyn Host,
    ) -> io::Result<Backend> {
        if file.is_directory {
            return Ok(Backend::Damaged("it is a directory".to_owned()));
        } else if file.length == 0 {
            return Ok(Backend::Blank);
        }
        let path = self.paths.database();
        let mut source = Ranges::new(
            host,
            &path,
            effort.database_block_bytes,
            effort.database_blocks,
        );
        let read = Contents::read_header(&mut source, file.length).and_then(|contents| {
            let walked = Database::open(&mut source, file.length).and_then(|mut database| {
                ["lease", "key"]
                    .into_iter()
                    .try_for_each(|it| database.walk_back(it, &mut |_| Continue(())).map(drop))
            });
            match walked {
                Err(Damage::Io(error)) if error.kind() == ErrorKind::QuotaExceeded => {
                    self.unread.push(format!(
                        "the older keys in the database of {}",
                        text::size(file.length)
                    ));
                    Ok(contents)
                }
                other => other.map(|()| contents),
            }
        });
        match read {
            Ok(contents) => Ok(Backend::Sound(contents)),
            Err(Damage::NoKeys) => Ok(Backend::Blank),
            Err(Damage::Layout(why)) => Ok(Backend::Damaged(why.to_owned())),
            Err(Damage::Io(error)) => Err(error),
        }
    }

    /// Looks where a changed setting, a restore or a copy tends to leave the data.
    fn search(&self, inside: &[DirEntry], host: &dyn Host) -> Option<(&'static str, PathBuf)> {
        let top = &self.paths.top;
        let has_log = |path: PathBuf| segments(&path, host).is_ok_and(|it| !it.is_empty());
        if has_log(top.join("member/wal")) {
            return Some(("wal-dir", top.join("member/wal")));
        }
        let below = inside
            .iter()
            .filter(|entry| entry.is_directory)
            .take(SEARCHED)
            .map(|entry| top.join(&entry.name));
        let mut tops = below.chain(top.parent().map(Path::to_owned));
        tops.find(|other| has_log(other.join("member/wal")))
            .map(|other| ("data-dir", other))
    }
}

/// A directory that does not exist is empty.
fn listing(directory: &Path, host: &dyn Host) -> Result<Vec<DirEntry>, HostError> {
    Ok(host.list(directory)?.unwrap_or_default())
}

pub(crate) fn segments(directory: &Path, host: &dyn Host) -> Result<Vec<Segment>, HostError> {
    let segment = |file: DirEntry| {
        let (sequence, first_index) = numbers(&file.name, ".wal")?;
        Some(Segment {
            path: directory.join(file.name),
            sequence,
            first_index,
            length: file.length,
        })
    };
    Ok(listing(directory, host)?
        .into_iter()
        .filter_map(segment)
        .collect())
}

/// Returns the two numbers that etcd names a file by.
fn numbers(name: &str, ending: &str) -> Option<(u64, u64)> {
    let (first, second) = name.strip_suffix(ending)?.split_once('-')?;
    Some((
        u64::from_str_radix(first, 16).ok()?,
        u64::from_str_radix(second, 16).ok()?,
    ))
}

/// Returns None if etcd would set the file aside as broken.
fn has_v2_keys(file: &[u8]) -> Option<bool> {
    let is_valid = |sealed: &Sealed| {
        !sealed.data.is_empty() && sealed.checksum == crc32c::crc32c(&sealed.data)
    };
    let sealed = Sealed::decode(file).ok().filter(is_valid)?;
    let store: serde_json::Value =
        serde_json::from_slice(&Payload::decode(sealed.data.as_slice()).ok()?.data).ok()?;
    Some(
        store
            .pointer("/Root/Children/1/Children")
            .and_then(|keys| keys.as_object())
            .is_some_and(|it| !it.is_empty()),
    )
}

#[derive(Clone, PartialEq, Message)]
struct Sealed {
    #[prost(uint32, tag = "1")]
    checksum: u32,
    #[prost(bytes, tag = "2")]
    data: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
struct Payload {
    #[prost(bytes, tag = "1")]
    data: Vec<u8>,
}
