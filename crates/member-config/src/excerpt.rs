//! A text that is made from pieces of a file, and the way back from it to the file.

use std::ops::Range;
use std::sync::Arc;

use report::{Location, Source};
use yaml::Node;

#[derive(Clone)]
pub struct Excerpt {
    text: String,
    /// Each has a piece's offset in the text, and the place that it was made from.
    pieces: Vec<(usize, Location)>,
    source: Arc<Source>,
}

impl Excerpt {
    pub fn new(source: &Arc<Source>) -> Self {
        Self {
            text: String::new(),
            pieces: Vec::new(),
            source: source.clone(),
        }
    }

    /// Takes a YAML string. `fill_in` changes each line as the program that takes it would.
    pub fn of_scalar(node: &Node, fill_in: impl Fn(&str) -> String) -> Self {
        let source = node.location.source();
        let whole = node.location.bytes().unwrap_or_default();
        let mut excerpt = Self::new(source);
        let mut cursor = Some(whole.start);
        for line in node.text().unwrap_or_default().split_inclusive('\n') {
            // In a block scalar each line stands verbatim, after some indentation.
            let start = cursor
                .and_then(|at| Some(at + source.text().get(at..whole.end)?.find(line.trim_end())?));
            cursor = start.map(|start| start + line.trim_end().len());
            excerpt.push(
                &fill_in(line),
                start
                    .zip(cursor)
                    .map_or(whole.clone(), |(start, end)| start..end),
            );
        }
        excerpt
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn is_at_line_start(&self) -> bool {
        self.text.is_empty() || self.text.ends_with('\n')
    }

    pub fn push(&mut self, piece: &str, from: Range<usize>) {
        let length = self.text.len();
        let earlier = self
            .pieces
            .last()
            .and_then(|(offset, place)| Some((length - offset, place.bytes()?)));
        match earlier.filter(|(size, bytes)| {
            *size == bytes.len() && bytes.end == from.start && piece.len() == from.len()
        }) {
            Some((size, bytes)) => {
                self.pieces.pop();
                self.pieces
                    .push((length - size, self.source.locate(bytes.start..from.end)));
            }
            None if piece.is_empty() => {}
            None => self.pieces.push((length, self.source.locate(from))),
        }
        self.text.push_str(piece);
    }

    pub fn append(&mut self, other: Self) {
        self.pieces.extend(
            other
                .pieces
                .into_iter()
                .map(|(offset, place)| (self.text.len() + offset, place)),
        );
        self.text.push_str(&other.text);
    }

    pub fn start(&self) -> Location {
        self.locate(0..1)
    }

    pub fn locate(&self, span: Range<usize>) -> Location {
        let piece = |offset: usize| {
            self.pieces[..self.pieces.partition_point(|(start, _)| *start <= offset)].last()
        };
        let in_file = |(start, place): &(usize, Location), offset: usize| {
            place
                .bytes()
                .map_or(0, |bytes| (bytes.start + offset - start).min(bytes.end))
        };
        match piece(span.start).zip(piece(span.end.saturating_sub(1).max(span.start))) {
            Some((first, last)) => first
                .1
                .source()
                .locate(in_file(first, span.start)..in_file(last, span.end)),
            None => self.source.whole(),
        }
    }
}
