//! Where a database's bytes come from. A walk reads them in no order.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Cursor, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use host::Ranges;

/// age decrypts a file in chunks of this size.
const CHUNK_BYTES: u64 = 64 << 10;
/// A walk returns to a few branch pages between its leaves.
const CHUNKS_KEPT: usize = 16;

pub trait Source {
    /// Fills the buffer, or fails.
    fn read_at(&mut self, start: u64, buffer: &mut [u8]) -> io::Result<()>;
}

impl Source for File {
    fn read_at(&mut self, start: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, start)
    }
}

impl<Bytes: AsRef<[u8]>> Source for Cursor<Bytes> {
    fn read_at(&mut self, start: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.set_position(start);
        self.read_exact(buffer)
    }
}

impl Source for Ranges<'_> {
    fn read_at(&mut self, start: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.seek(SeekFrom::Start(start))?;
        self.read_exact(buffer)
    }
}

/// Keeps the last chunks of a decrypted stream, since each seek in it decrypts a whole chunk again.
pub struct CachedChunks<Stream> {
    stream: Stream,
    /// Each has its start, and the one that was used last comes first.
    chunks: VecDeque<(u64, Vec<u8>)>,
}

impl<Stream: Read + Seek> CachedChunks<Stream> {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            chunks: VecDeque::new(),
        }
    }

    fn chunk(&mut self, start: u64) -> io::Result<&[u8]> {
        let known = self.chunks.iter().position(|chunk| chunk.0 == start);
        let chunk = match known.and_then(|index| self.chunks.remove(index)) {
            Some(chunk) => chunk,
            None => {
                let mut bytes = Vec::with_capacity(CHUNK_BYTES as usize);
                self.stream.seek(SeekFrom::Start(start))?;
                (&mut self.stream)
                    .take(CHUNK_BYTES)
                    .read_to_end(&mut bytes)?;
                (start, bytes)
            }
        };
        self.chunks.truncate(CHUNKS_KEPT - 1);
        Ok(&self.chunks.push_front_mut(chunk).1)
    }
}

impl<Stream: Read + Seek> Source for CachedChunks<Stream> {
    fn read_at(&mut self, mut start: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let offset = start % CHUNK_BYTES;
            let mut rest = self
                .chunk(start - offset)?
                .get(offset as usize..)
                .unwrap_or_default();
            let count = rest.read(buffer)?;
            if count == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
            buffer = &mut buffer[count..];
            start += count as u64;
        }
        Ok(())
    }
}
