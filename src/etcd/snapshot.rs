//! The checksum at the end of a snapshot.

use aws_lc_rs::digest::{Context, SHA256, SHA256_OUTPUT_LEN};

/// Checks a stream whose last bytes are the SHA-256 of all before them.
pub struct Checksum {
    digest: Context,
    tail: Vec<u8>,
}

impl Checksum {
    pub fn new() -> Self {
        Self { digest: Context::new(&SHA256), tail: Vec::new() }
    }

    pub fn update(&mut self, piece: &[u8]) {
        self.tail.extend_from_slice(piece);
        let body_length = self.tail.len().saturating_sub(SHA256_OUTPUT_LEN);
        self.digest.update(self.tail.drain(..body_length).as_slice());
    }

    pub fn matches(self) -> bool {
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
