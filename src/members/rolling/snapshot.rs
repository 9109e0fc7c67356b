//! The snapshot that is saved before a change.

use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use super::live::{Observer, Seen};
use crate::codes::change;
use crate::etcd::CallError;
use crate::files::{Lock, Stream};
use crate::report::Finding;

/// Saves it as `etcdctl snapshot save` would, so that `etcdutl snapshot restore` takes it.
pub async fn save(observer: &Observer, source: &Seen, lock: &Lock, target: &Path) -> Result<(), Finding> {
    let failed = |what: &dyn std::fmt::Display, fix: &str| {
        change::SNAPSHOT_FAILED.finding(format!("member {} gave no snapshot: {what}", source.name), fix)
    };
    let (mut file, mut checksum) = (Stream::start(lock)?, Checksum::new());
    let receive = |piece: &[u8]| {
        file.write(piece);
        checksum.update(piece);
    };
    let received = async { observer.connect(source).await?.snapshot(receive).await }.await;
    received.map_err(|error| failed(&error, fix_for(&error)))?;
    if !checksum.matches() {
        return Err(failed(
            &"what it sent does not match its checksum",
            "check its disk and the network, and try again",
        ));
    }
    Ok(file.finish(lock, target)?)
}

pub fn fix_for(error: &CallError) -> &'static str {
    if error.is_denied() {
        "etcd's auth is on: pass --user root, with its password in ETCDCTL_PASSWORD"
    } else {
        "read etcd's log on the leader, then run the same command again"
    }
}

/// Checks a stream whose last bytes are the SHA-256 of all before them.
struct Checksum {
    digest: Context,
    tail: Vec<u8>,
}

impl Checksum {
    fn new() -> Self {
        Self { digest: Context::new(&SHA256), tail: Vec::new() }
    }

    fn update(&mut self, piece: &[u8]) {
        self.tail.extend_from_slice(piece);
        let body_length = self.tail.len().saturating_sub(SHA256_OUTPUT_LEN);
        self.digest.update(self.tail.drain(..body_length).as_slice());
    }

    fn matches(self) -> bool {
        self.digest.finish().as_ref() == self.tail
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_accepted(stream: &[u8], piece_length: usize) -> bool {
        let mut checksum = Checksum::new();
        stream.chunks(piece_length).for_each(|piece| checksum.update(piece));
        checksum.matches()
    }

    #[test]
    fn only_a_whole_snapshot_is_accepted() {
        let mut stream = vec![7; 1000];
        stream.extend(aws_lc_rs::digest::digest(&SHA256, &stream).as_ref());
        assert!([1, 31, 1010, 2000].iter().all(|&length| is_accepted(&stream, length)));
        assert!(!is_accepted(&stream[..1000], 100) && !is_accepted(&[], 100));
        stream[500] ^= 1;
        assert!(!is_accepted(&stream, 100));
    }
}
