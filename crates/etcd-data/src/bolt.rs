//! Reads a bbolt database row by row. Whatever the file says, memory stays constant and time linear
//! in its size.

use std::borrow::Cow;
use std::io;

use crate::source::Source;

const MAGIC: u32 = 0xED0C_DAED;
const FORMAT: u32 = 2;
const PAGE_HEADER: u64 = 16;
const ELEMENT: u64 = 16;
const BUCKET_HEADER: u64 = 16;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
/// A page has at least two children, and in practice a hundred.
const MAX_DEPTH: usize = 32;
/// etcd's longest row key is a user's name, which is never read.
const KEY_BYTES: u64 = 256;
/// This much of a value is read. A Kubernetes key and the name of its encryption key take less.
const HEAD_BYTES: u64 = 1024;

#[derive(Debug, thiserror::Error)]
pub enum Damage {
    #[error("{0}")]
    Layout(&'static str),
    #[error("it is not an etcd database")]
    NoKeys,
    #[error("{0}")]
    Io(#[from] io::Error),
}

pub struct Database<'a> {
    source: &'a mut dyn Source,
    page_size: u64,
    pages: u64,
    root: u64,
    /// This much of each value is read.
    value_bytes: u64,
}

/// Long keys and values are cut short.
pub struct Row<'a> {
    pub key: &'a [u8],
    pub head: &'a [u8],
    value: Span,
}

impl Row<'_> {
    /// In the bucket `key`, a row's key starts with the revision that wrote it.
    pub fn revision(&self) -> i64 {
        self.key
            .first_chunk()
            .copied()
            .map_or(0, i64::from_be_bytes)
    }

    /// In the bucket `key`, a mark after the revision says so.
    pub fn is_deletion(&self) -> bool {
        self.key.get(17) == Some(&b't')
    }
}

#[derive(Clone, Copy)]
struct Span {
    start: u64,
    length: u64,
}

/// This is a page with its overflow, or a small bucket inside its parent's value.
struct Node {
    span: Span,
    first_bytes: Vec<u8>,
}

type Visitor<'v> = &'v mut dyn FnMut(&Row) -> std::ops::ControlFlow<()>;

impl<'a> Database<'a> {
    /// `length` is that of the database, without a checksum after it.
    pub fn open(source: &'a mut dyn Source, length: u64) -> Result<Self, Damage> {
        let first = Meta::read(source, 0)?;
        let second = Meta::read(source, first.as_ref().map_or(4096, |meta| meta.page_size))?;
        let newest = first
            .into_iter()
            .chain(second)
            .max_by_key(|meta| meta.transaction);
        let Meta {
            page_size,
            pages,
            root,
            ..
        } = newest.ok_or(Damage::Layout("it has no database header"))?;
        if pages
            .checked_mul(page_size)
            .is_none_or(|needed| needed > length)
        {
            return Err(Damage::Layout("it is shorter than its own header says"));
        }
        Ok(Self {
            source,
            page_size,
            pages,
            root,
            value_bytes: HEAD_BYTES,
        })
    }

    /// Memory is then bounded by the largest request that etcd can be set to take.
    pub fn with_whole_values(self) -> Self {
        Self {
            value_bytes: 100 << 20,
            ..self
        }
    }

    /// Visits a bucket's rows from the last to the first. Returns false if there is no such bucket.
    pub fn walk_back(&mut self, bucket: &str, visit: Visitor) -> Result<bool, Damage> {
        let mut found = None;
        let root = self.page(self.root)?;
        let mut find = |row: &Row| {
            found =
                found
                    .or((row.key == bucket.as_bytes())
                        .then_some((row.value, number::<8>(row.head, 0))));
            std::ops::ControlFlow::Continue(())
        };
        self.descend(&root, 0, &mut self.pages.clone(), &mut find)?;
        let top = match found {
            None => return Ok(false),
            Some((value, Some(0))) => {
                self.node(value.part(BUCKET_HEADER, value.length.saturating_sub(BUCKET_HEADER))?)?
            }
            Some((_, page)) => self.page(page.ok_or(Damage::Layout("a bucket has no root"))?)?,
        };
        self.descend(&top, 0, &mut self.pages.clone(), visit)
            .map(|_| true)
    }

    /// `unvisited` counts pages down, since no sound tree reaches one twice. Returns false once the
    /// visitor has had enough.
    fn descend(
        &mut self,
        node: &Node,
        depth: usize,
        unvisited: &mut u64,
        visit: Visitor,
    ) -> Result<bool, Damage> {
        let left = if depth < MAX_DEPTH {
            unvisited.checked_sub(node.span.length.div_ceil(self.page_size))
        } else {
            None
        };
        *unvisited = left.ok_or(Damage::Layout("its pages form a loop"))?;
        let header =
            |at| number::<2>(&node.first_bytes, at).ok_or(Damage::Layout("a page has no header"));
        let kind = header(8)?;
        let count = header(10)?;
        for at in (0..count).rev().map(|index| PAGE_HEADER + index * ELEMENT) {
            let element = self.bytes(node, node.span.part(at, ELEMENT)?)?;
            let field = |at| number::<4>(&element, at).unwrap_or(0);
            let goes_on = match kind {
                BRANCH => {
                    let child = self.page(field(8) | field(12) << 32)?;
                    self.descend(&child, depth + 1, unvisited, visit)?
                }
                LEAF => {
                    let key = node.span.part(at + field(4), field(8))?;
                    let value = node.span.part(at + field(4) + field(8), field(12))?;
                    // The value follows the key, so one read gets both.
                    let (key_length, head_length) = match key.length {
                        0..=KEY_BYTES => (key.length, value.length.min(self.value_bytes)),
                        _ => (KEY_BYTES, 0),
                    };
                    let both = self.bytes(
                        node,
                        Span {
                            length: key_length + head_length,
                            ..key
                        },
                    )?;
                    let (key, head) = both
                        .split_at_checked(key_length as usize)
                        .unwrap_or_default();
                    visit(&Row { key, head, value }).is_continue()
                }
                _ => return Err(Damage::Layout("a page is neither a branch nor a leaf")),
            };
            if !goes_on {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn page(&mut self, id: u64) -> Result<Node, Damage> {
        let whole = Span {
            start: 0,
            length: self.pages * self.page_size,
        };
        let start = id.saturating_mul(self.page_size);
        let mut node = self.node(whole.part(start, self.page_size)?)?;
        if number::<8>(&node.first_bytes, 0) != Some(id) {
            return Err(Damage::Layout("a page is not where it belongs"));
        }
        let overflow = number::<4>(&node.first_bytes, 12).unwrap_or(0);
        node.span = whole.part(start, (1 + overflow) * self.page_size)?;
        Ok(node)
    }

    fn node(&mut self, span: Span) -> Result<Node, Damage> {
        Ok(Node {
            span,
            first_bytes: read(self.source, span.first(self.page_size))?,
        })
    }

    fn bytes<'n>(&mut self, node: &'n Node, part: Span) -> Result<Cow<'n, [u8]>, Damage> {
        let offset = (part.start - node.span.start) as usize;
        match node.first_bytes.get(offset..offset + part.length as usize) {
            Some(known) => Ok(known.into()),
            None => Ok(read(self.source, part)?.into()),
        }
    }
}

impl Span {
    fn part(self, offset: u64, length: u64) -> Result<Self, Damage> {
        if offset
            .checked_add(length)
            .is_some_and(|end| end <= self.length)
        {
            Ok(Self {
                start: self.start + offset,
                length,
            })
        } else {
            Err(Damage::Layout("a row or a page is out of bounds"))
        }
    }

    fn first(self, most: u64) -> Self {
        Self {
            length: self.length.min(most),
            ..self
        }
    }
}

struct Meta {
    page_size: u64,
    root: u64,
    pages: u64,
    transaction: u64,
}

impl Meta {
    /// A file that cannot be read is not thereby damaged.
    fn read(source: &mut dyn Source, page_start: u64) -> io::Result<Option<Self>> {
        match read(
            source,
            Span {
                start: page_start + PAGE_HEADER,
                length: 64,
            },
        ) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(None),
            other => other.map(|bytes| Self::parse(&bytes)),
        }
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let fnv = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
        let narrow = |at| number::<4>(bytes, at);
        let wide = |at| number::<8>(bytes, at);
        // A fuzzer would get no further than this checksum.
        let is_whole =
            cfg!(fuzzing) || bytes.get(..56)?.iter().fold(0xcbf2_9ce4_8422_2325, fnv) == wide(56)?;
        let meta = Self {
            page_size: narrow(8)?,
            root: wide(16)?,
            pages: wide(40)?,
            transaction: wide(48)?,
        };
        let is_bolt = narrow(0)? == u64::from(MAGIC) && narrow(4)? == u64::from(FORMAT);
        (is_bolt && is_whole && (512..=65_536).contains(&meta.page_size)).then_some(meta)
    }
}

fn read(source: &mut dyn Source, Span { start, length }: Span) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    source.read_at(start, &mut bytes).map(|()| bytes)
}

/// Reads a little-endian number of `WIDTH` bytes.
fn number<const WIDTH: usize>(bytes: &[u8], at: usize) -> Option<u64> {
    Some(
        bytes
            .get(at..at + WIDTH)?
            .iter()
            .rev()
            .fold(0, |number, byte| number << 8 | u64::from(*byte)),
    )
}
