//! A protobuf message without its schema. A field that is not touched keeps its bytes.

use prost::encoding::{self, DecodeContext, WireType};

#[derive(Clone, Default)]
pub struct Message(Vec<Item>);

#[derive(Clone)]
struct Item {
    number: u32,
    wire_type: WireType,
    /// A text or a message is here without its length.
    content: Vec<u8>,
}

impl Message {
    pub fn parse(mut bytes: &[u8]) -> Option<Self> {
        let mut items = Vec::new();
        while !bytes.is_empty() {
            let (number, wire_type) = encoding::decode_key(&mut bytes).ok()?;
            let length = if wire_type == WireType::LengthDelimited {
                prost::decode_length_delimiter(&mut bytes).ok()?
            } else {
                let mut rest = bytes;
                encoding::skip_field(wire_type, number, &mut rest, DecodeContext::default())
                    .ok()?;
                bytes.len() - rest.len()
            };
            let (content, rest) = bytes.split_at_checked(length)?;
            items.push(Item {
                number,
                wire_type,
                content: content.to_vec(),
            });
            bytes = rest;
        }
        Some(Self(items))
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for item in &self.0 {
            encoding::encode_key(item.number, item.wire_type, &mut bytes);
            if item.wire_type == WireType::LengthDelimited {
                encoding::encode_varint(item.content.len() as u64, &mut bytes);
            }
            bytes.extend(&item.content);
        }
        bytes
    }

    /// Returns each value of a field, which may be repeated.
    pub fn values(&self, number: u32) -> impl Iterator<Item = &[u8]> {
        self.0
            .iter()
            .filter(move |item| item.number == number)
            .map(|item| item.content.as_slice())
    }

    /// Kubernetes writes a text that is not set as an empty one.
    pub fn text(&self, number: u32) -> Option<String> {
        let bytes = self
            .values(number)
            .last()
            .filter(|bytes| !bytes.is_empty())?;
        String::from_utf8(bytes.to_vec()).ok()
    }

    pub fn flag(&self, number: u32) -> bool {
        self.values(number).last() == Some(&[1])
    }

    pub fn child(&self, number: u32) -> Option<Self> {
        Self::parse(self.values(number).last()?)
    }

    /// Removes the values of a field that pass the test.
    pub fn remove_if(&mut self, number: u32, test: impl Fn(&[u8]) -> bool) {
        self.0
            .retain(|item| item.number != number || !test(&item.content));
    }

    pub fn set_bytes(&mut self, number: u32, content: Vec<u8>) {
        self.set(Item {
            number,
            wire_type: WireType::LengthDelimited,
            content,
        });
    }

    pub fn set_flag(&mut self, number: u32) {
        self.set(Item {
            number,
            wire_type: WireType::Varint,
            content: vec![1],
        });
    }

    fn set(&mut self, item: Item) {
        self.remove_if(item.number, |_| true);
        self.0.push(item);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn what_parses_is_written_back_with_the_same_fields(bytes in prop::collection::vec(0..40_u8, 0..12)) {
            if let Some(message) = Message::parse(&bytes) {
                prop_assert_eq!(message.encode(), bytes);
            }
        }
    }
}
