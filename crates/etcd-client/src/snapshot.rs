//! A member's database as a stream, and the checksum at its end.

use std::io;

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

use super::messages::{Nothing, SnapshotChunk};
use super::{CallError, Client};

#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("what it sent does not match its checksum")]
    Checksum,
    #[error(transparent)]
    Receiver(io::Error),
}

impl Client {
    /// Hands over each piece with the number of bytes still to come, and gives the checksum in
    /// hexadecimal.
    pub async fn snapshot(
        &self,
        mut receive: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> Result<String, SnapshotError> {
        let mut checksum = Checksum::new();
        let pass_on = |chunk: SnapshotChunk| {
            checksum.update(&chunk.blob);
            receive(&chunk.blob, chunk.remaining_bytes).map_err(SnapshotError::Receiver)
        };
        self.stream("Maintenance/Snapshot", Nothing {}, pass_on)
            .await?;
        checksum.verified().ok_or(SnapshotError::Checksum)
    }
}

/// Checks a stream whose last bytes are the SHA-256 of all before them.
struct Checksum {
    digest: Context,
    tail: Vec<u8>,
}

impl Checksum {
    fn new() -> Self {
        Self {
            digest: Context::new(&SHA256),
            tail: Vec::new(),
        }
    }

    fn update(&mut self, piece: &[u8]) {
        self.tail.extend_from_slice(piece);
        let body_length = self.tail.len().saturating_sub(SHA256_OUTPUT_LEN);
        self.digest
            .update(self.tail.drain(..body_length).as_slice());
    }

    /// Returns the checksum in hexadecimal, or None if it does not match.
    fn verified(self) -> Option<String> {
        (self.digest.finish().as_ref() == self.tail).then(|| hex::encode(self.tail))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_accepted(stream: &[u8], piece_length: usize) -> bool {
        let mut checksum = Checksum::new();
        stream
            .chunks(piece_length)
            .for_each(|piece| checksum.update(piece));
        checksum.verified().is_some()
    }

    #[test]
    fn only_a_whole_snapshot_is_accepted() {
        let mut stream = vec![7; 1000];
        stream.extend(aws_lc_rs::digest::digest(&SHA256, &stream).as_ref());
        assert!(
            [1, 31, 1010, 2000]
                .iter()
                .all(|&length| is_accepted(&stream, length))
        );
        assert!(!is_accepted(&stream[..1000], 100) && !is_accepted(&[], 100));
        stream[500] ^= 1;
        assert!(!is_accepted(&stream, 100));
    }
}
