//! What etcd's database holds. Of a value, only its size and how it is encrypted are kept.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow::{Break, Continue};

use etcd_client::{Member, MemberAlarm, RaisedAlarm, agreed_version};
use kubernetes_client::at_rest::Sealing;
use prost::Message;
use text::Version;

use crate::bolt::{Damage, Database, Row};
use crate::live_keys::{self, KEYS_AT_ONCE};
use crate::source::Source;

pub const KUBERNETES_PREFIX: &str = "/registry";

/// Beyond that, further resources are counted together.
const MAX_KINDS: usize = 4096;
const MAX_SMALL_ROWS: usize = 1024;
const LONGEST_NAME: usize = 253;

#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub revision: i64,
    /// This is the revision of its last row, from which `etcdutl` counts. It is lower if nothing
    /// was ever written, or if a compaction has dropped a last deletion.
    pub last_row: i64,
    /// No earlier revision can be read.
    pub compacted: i64,
    /// The rows up to this revision have been thinned out already.
    pub finished_compaction: i64,
    /// This is the last entry of the Raft log that is in it.
    pub applied_index: Option<u64>,
    /// This is None until the members have agreed on one.
    pub cluster_version: Option<Version>,
    pub members: Vec<Member>,
    /// These are the IDs that the cluster will never take again.
    pub removed: Vec<u64>,
    /// These are the alarms that were raised when it was saved.
    pub alarms: Vec<MemberAlarm>,
    pub has_auth: bool,
    /// These are the keys that exist at that revision, by Kubernetes resource.
    pub resources: Resources,
}

type Resources = BTreeMap<(String, Sealing), Tally>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub keys: u64,
    pub bytes: u64,
}

impl Contents {
    /// `prefix` is the API server's.
    pub fn read(source: &mut dyn Source, length: u64, prefix: &str) -> Result<Self, Damage> {
        let header = Self::read_header(source, length)?;
        let mut database = Database::open(source, length)?;
        Ok(Self {
            resources: tally(
                &mut database,
                header.finished_compaction,
                prefix,
                KEYS_AT_ONCE,
            )?,
            ..header
        })
    }

    /// Reads all but the resources, which takes a few pages only.
    pub fn read_header(source: &mut dyn Source, length: u64) -> Result<Self, Damage> {
        let mut database = Database::open(source, length)?;
        let mut small = |bucket| {
            let mut rows = BTreeMap::new();
            let mut keep = |row: &Row| {
                rows.insert(row.key.to_vec(), row.head.to_vec());
                if rows.len() < MAX_SMALL_ROWS {
                    Continue(())
                } else {
                    Break(())
                }
            };
            database.walk_back(bucket, &mut keep).map(|_| rows)
        };
        let meta = small("meta")?;
        let cluster = small("cluster")?;
        let members = small("members")?;
        let alarms = small("alarm")?;
        let auth = small("auth")?;
        let removed = small("members_removed")?;
        let leading = |bytes: &[u8]| bytes.first_chunk().copied().map(u64::from_be_bytes);
        let compacted = meta
            .get(&b"finishedCompactRev"[..])
            .and_then(|value| leading(value));
        let scheduled = meta
            .get(&b"scheduledCompactRev"[..])
            .and_then(|value| leading(value));
        let mut last_row = None;
        let mut last = |row: &Row| {
            last_row = leading(row.key);
            Break(())
        };
        if !database.walk_back("key", &mut last)? {
            return Err(Damage::NoKeys);
        }
        Ok(Self {
            revision: compacted.max(last_row).unwrap_or(1).cast_signed().max(1),
            last_row: last_row.unwrap_or(0).cast_signed().max(0),
            compacted: compacted.max(scheduled).unwrap_or(0).cast_signed(),
            finished_compaction: compacted.unwrap_or(0).cast_signed(),
            applied_index: meta
                .get(&b"consistent_index"[..])
                .and_then(|value| leading(value)),
            cluster_version: cluster
                .get(&b"clusterVersion"[..])
                .and_then(|text| agreed_version(str::from_utf8(text).ok()?)),
            members: members
                .values()
                .flat_map(|json| serde_json::from_slice(json))
                .collect(),
            removed: removed
                .keys()
                .filter_map(|id| u64::from_str_radix(str::from_utf8(id).ok()?, 16).ok())
                .collect(),
            alarms: alarms
                .keys()
                .flat_map(|key| RaisedAlarm::decode(key.as_slice()))
                .map(Into::into)
                .collect(),
            has_auth: auth
                .get(&b"authEnabled"[..])
                .is_some_and(|value| value == &[1]),
            resources: Resources::new(),
        })
    }

    pub fn keys(&self) -> u64 {
        self.resources.values().map(|tally| tally.keys).sum()
    }

    /// Returns the keys that an API server needs to read it all, each as `PROVIDER:NAME`.
    pub fn encryption_keys(&self) -> Vec<String> {
        Vec::from_iter(
            self.resources
                .keys()
                .filter_map(|(_, sealing)| sealing.key())
                .collect::<BTreeSet<_>>(),
        )
    }
}

fn tally(
    database: &mut Database,
    compacted: i64,
    prefix: &str,
    keys_at_once: usize,
) -> Result<Resources, Damage> {
    let prefix = with_slash(prefix);
    let mut resources = Resources::new();
    live_keys::walk(database, compacted, keys_at_once, &mut |entry| {
        let mut kind = (resource(entry.key, &prefix), Sealing::of(entry.value));
        if resources.len() >= MAX_KINDS && !resources.contains_key(&kind) {
            kind.0 = "(more)".to_owned();
            if resources.len() >= 2 * MAX_KINDS {
                kind.1 = Sealing::Unknown;
            }
        }
        let tally = resources.entry(kind).or_default();
        tally.keys += 1;
        tally.bytes = tally.bytes.saturating_add(entry.value_length);
        Continue(())
    })?;
    Ok(resources)
}

/// Returns the resource as kubectl names it, though without the group for most of Kubernetes' own.
fn resource(key: &[u8], prefix: &str) -> String {
    let Some(path) = key.strip_prefix(prefix.as_bytes()) else {
        return "(outside the prefix)".to_owned();
    };
    let short = |part: &[u8]| {
        String::from_utf8_lossy(part.get(..LONGEST_NAME).unwrap_or(part)).into_owned()
    };
    let mut parts = path.split(|byte| *byte == b'/').map(short);
    match (
        parts.next().as_deref().unwrap_or(""),
        parts.next().as_deref(),
    ) {
        (group, Some(name)) if group.contains('.') => format!("{name}.{group}"),
        ("services", Some("endpoints")) => "endpoints".to_owned(),
        ("minions", _) => "nodes".to_owned(),
        ("controllers", _) => "replicationcontrollers".to_owned(),
        ("ingress", _) => "ingresses".to_owned(),
        (name, _) => name.to_owned(),
    }
}

/// Returns an API server's prefix as its keys start, however it was written.
pub fn with_slash(prefix: &str) -> String {
    format!("{}/", prefix.trim_end_matches('/'))
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use proptest::prelude::*;

    use super::*;

    const PAGE: usize = 512;

    fn leaf(id: u64, rows: &[(Vec<u8>, Vec<u8>)]) -> Vec<u8> {
        let mut page = [
            &id.to_le_bytes()[..],
            &[2, 0, rows.len() as u8, 0, 0, 0, 0, 0],
        ]
        .concat();
        let mut offset = 16 * rows.len();
        for (key, value) in rows {
            page.extend(
                [0, offset, key.len(), value.len()]
                    .iter()
                    .flat_map(|field| (*field as u32).to_le_bytes()),
            );
            offset += key.len() + value.len() - 16;
        }
        page.extend(rows.iter().flat_map(|(key, value)| key.iter().chain(value)));
        page
    }

    /// Builds a branch over one leaf for each change. None stands for a deletion.
    fn database(changes: &[(&str, Option<&str>)]) -> Vec<u8> {
        let count = changes.len() as u64;
        let mut meta = [0xED0C_DAED_u32, 2, PAGE as u32, 0]
            .map(u32::to_le_bytes)
            .concat();
        meta.extend(
            [2, 0, u64::MAX, 4 + count, 1]
                .map(u64::to_le_bytes)
                .concat(),
        );
        let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
        meta.extend(meta.iter().fold(0xcbf2_9ce4_8422_2325, fnv).to_le_bytes());
        let root = leaf(
            2,
            &[(b"key".to_vec(), [3, 0].map(u64::to_le_bytes).concat())],
        );
        let mut branch = [3_u64.to_le_bytes(), [1, 0, count as u8, 0, 0, 0, 0, 0]].concat();
        branch.extend((4..4 + count).flat_map(|child| [0, child].map(u64::to_le_bytes).concat()));
        let leaves = changes.iter().zip(4_u64..).map(|((key, value), id)| {
            let mark = if value.is_some() { "" } else { "t" };
            let revision = [&id.to_be_bytes()[..], b"_", &[0; 8], mark.as_bytes()].concat();
            let value = value.unwrap_or("").as_bytes();
            let message = [
                &[10, key.len() as u8],
                key.as_bytes(),
                &[16, 42, 42, value.len() as u8],
                value,
            ]
            .concat();
            leaf(id, &[(revision, message)])
        });
        let pages = [[vec![0; 16], meta].concat(), Vec::new(), root, branch]
            .into_iter()
            .chain(leaves);
        pages
            .flat_map(|page| page.into_iter().chain([0; PAGE]).take(PAGE))
            .collect()
    }

    fn read(file: &[u8]) -> Result<Contents, Damage> {
        Contents::read(&mut Cursor::new(file), file.len() as u64, KUBERNETES_PREFIX)
    }

    const HISTORY: [(&str, Option<&str>); 9] = [
        ("/registry/secrets/ns/a", Some("plain at first")),
        ("/registry/minions/gone", Some("x")),
        ("/registry/secrets/ns/a", Some("k8s:enc:aescbc:v1:new:x")),
        ("/registry/minions/back", Some("x")),
        ("/registry/minions/back", None),
        ("/registry/minions/back", Some("xyz")),
        ("/registry/example.test/widgets/w", Some("{}")),
        ("/other", Some("")),
        ("/registry/minions/gone", None),
    ];

    #[test]
    fn only_the_present_state_is_counted_in_however_many_passes() {
        let file = database(&HISTORY);
        let contents = read(&file).unwrap();
        let rows = contents
            .resources
            .iter()
            .map(|((name, _), tally)| (name.as_str(), tally.keys, tally.bytes));
        let expected = [
            ("(outside the prefix)", 1, 0),
            ("nodes", 1, 3),
            ("secrets", 1, 23),
            ("widgets.example.test", 1, 2),
        ];
        assert_eq!(Vec::from_iter(rows), expected);
        assert_eq!(
            (contents.revision, contents.encryption_keys()),
            (12, vec!["aescbc:new".to_owned()])
        );
        let mut source = Cursor::new(&file);
        let header = Contents::read_header(&mut source, file.len() as u64).unwrap();
        assert_eq!((header.revision, header.keys()), (12, 0));
        let mut opened = Database::open(&mut source, file.len() as u64).unwrap();
        // The keys fall into other passes each time.
        for keys_at_once in [1, 2, 3].repeat(20) {
            assert_eq!(
                tally(&mut opened, 0, "/registry/", keys_at_once).unwrap(),
                contents.resources
            );
        }
    }

    #[test]
    fn a_cut_file_and_a_page_that_is_its_own_child_are_refused() {
        let mut file = database(&HISTORY);
        assert!(
            read(&file[..file.len() - PAGE])
                .unwrap_err()
                .to_string()
                .contains("shorter")
        );
        file[3 * PAGE + 24] = 3;
        assert!(read(&file).unwrap_err().to_string().contains("loop"));
    }

    proptest! {
        #[test]
        fn no_damage_makes_more_keys_than_the_file_has_room_for(
            edits in prop::collection::vec((2..13_usize, 0..96_usize, any::<u8>()), 1..6),
        ) {
            let mut file = database(&HISTORY);
            edits.into_iter().for_each(|(page, at, byte)| file[page * PAGE + at] = byte);
            prop_assert!(read(&file).map_or(0, |contents| contents.keys()) <= file.len() as u64 / 16);
        }
    }
}
