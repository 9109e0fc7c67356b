//! Reads parts of a large file on any host, and no more of them than it is allowed to.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use super::Host;

/// Fails with [`ErrorKind::QuotaExceeded`] once it has fetched all the blocks that it may.
pub struct Ranges<'a> {
    host: &'a dyn Host,
    path: &'a Path,
    block_bytes: u64,
    blocks_left: u64,
    position: u64,
    /// This is the last block that was fetched, with its start.
    block: Option<(u64, Vec<u8>)>,
}

impl<'a> Ranges<'a> {
    pub fn new(host: &'a dyn Host, path: &'a Path, block_bytes: u64, most_blocks: u64) -> Self {
        Self {
            host,
            path,
            block_bytes,
            blocks_left: most_blocks,
            position: 0,
            block: None,
        }
    }
}

impl Read for Ranges<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let start = self.position - self.position % self.block_bytes;
        let (_, bytes) = match &mut self.block {
            Some(block) if block.0 == start => block,
            slot => {
                self.blocks_left = self
                    .blocks_left
                    .checked_sub(1)
                    .ok_or(ErrorKind::QuotaExceeded)?;
                slot.insert((
                    start,
                    self.host.read_range(self.path, start, self.block_bytes)?,
                ))
            }
        };
        let count = bytes
            .get((self.position - start) as usize..)
            .unwrap_or_default()
            .read(buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Ranges<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(position) = to else {
            return Err(ErrorKind::Unsupported.into());
        };
        self.position = position;
        Ok(position)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Memory;
    use crate::files::FileMode;

    #[test]
    fn it_reads_across_blocks_until_its_allowance_is_spent() {
        let host = Memory::default();
        host.put("/file", "0123456789", FileMode::Private);
        let mut ranges = Ranges::new(&host, Path::new("/file"), 4, 2);
        let mut bytes = [0; 5];
        ranges
            .seek(SeekFrom::Start(2))
            .and_then(|_| ranges.read_exact(&mut bytes))
            .unwrap();
        assert_eq!(&bytes, b"23456");
        assert_eq!(
            ranges.read_exact(&mut bytes).unwrap_err().kind(),
            ErrorKind::QuotaExceeded
        );
    }
}
