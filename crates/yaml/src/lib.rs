//! YAML as Go programs read it, as a tree that keeps every position.

mod parse;

use std::sync::Arc;

pub use parse::{parse, parse_embedded};
use report::{Located, Location};

#[derive(Clone, Debug)]
pub struct Node {
    pub value: Value,
    pub location: Location,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Scalar(ScalarKind, Arc<str>),
    List(Arc<[Node]>),
    /// The entries are in the file's order, with `<<` merged in. Of two equal keys only the last is
    /// here.
    Map(Arc<[Entry]>),
}

/// The kinds are those of YAML 1.1, in which a bare `no` is a boolean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScalarKind {
    Text,
    Bool(bool),
    Number,
}

#[derive(Clone, Debug)]
pub struct Entry {
    pub key: Located<Arc<str>>,
    pub node: Node,
}

#[derive(Debug, Default)]
pub struct Stream {
    /// An empty document is a null node.
    pub documents: Vec<Node>,
    /// These are keys that stand a second time in their map, at the later place, which wins.
    pub repeated_keys: Vec<Located<Arc<str>>>,
}

impl Node {
    /// Returns the value under a key, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key)
            .map(|entry| &entry.node)
            .filter(|node| !node.is_null())
    }

    /// Follows a dotted path of keys.
    pub fn at(&self, path: &str) -> Option<&Node> {
        path.split('.').try_fold(self, Node::get)
    }

    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().find(|entry| &*entry.key.value == key)
    }

    /// Returns nothing unless this is a map.
    pub fn entries(&self) -> &[Entry] {
        if let Value::Map(entries) = &self.value {
            entries
        } else {
            &[]
        }
    }

    /// Returns nothing unless this is a list.
    pub fn items(&self) -> &[Node] {
        if let Value::List(items) = &self.value {
            items
        } else {
            &[]
        }
    }

    /// Returns any scalar's text.
    pub fn text(&self) -> Option<&str> {
        if let Value::Scalar(_, text) = &self.value {
            Some(text)
        } else {
            None
        }
    }

    pub fn located_text(&self) -> Option<Located<String>> {
        self.text()
            .map(|text| Located::new(text.to_owned(), &self.location))
    }

    pub fn bool(&self) -> Option<bool> {
        if let Value::Scalar(ScalarKind::Bool(value), _) = self.value {
            Some(value)
        } else {
            None
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// A number that JSON does not know, such as `0x1F`, stays text.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Null => serde_json::Value::Null,
            Value::Scalar(ScalarKind::Bool(value), _) => (*value).into(),
            Value::Scalar(ScalarKind::Number, text) => text
                .parse::<serde_json::Number>()
                .map_or_else(|_| (**text).into(), Into::into),
            Value::Scalar(ScalarKind::Text, text) => (**text).into(),
            Value::List(items) => items.iter().map(Self::to_json).collect(),
            Value::Map(entries) => entries
                .iter()
                .map(|entry| (&*entry.key.value, entry.node.to_json()))
                .collect(),
        }
    }

    /// Returns what this is, for a message.
    pub fn describe(&self) -> &'static str {
        match self.value {
            Value::Null => "empty",
            Value::Scalar(ScalarKind::Text, _) => "a string",
            Value::Scalar(ScalarKind::Bool(_), _) => "a boolean",
            Value::Scalar(ScalarKind::Number, _) => "a number",
            Value::List(_) => "a list",
            Value::Map(_) => "a map",
        }
    }
}

/// Returns a string as YAML that every reader takes for that string.
pub fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Returns documents as one YAML stream. JSON is YAML too, so it stands in for one that cannot be
/// written in block style.
pub fn write(documents: &[serde_json::Value]) -> String {
    let block =
        |document| serde_saphyr::to_string(document).unwrap_or_else(|_| format!("{document}\n"));
    documents
        .iter()
        .map(block)
        .collect::<Vec<_>>()
        .join("---\n")
}

#[cfg(test)]
mod tests {
    use report::Source;
    use serde_json::json;

    #[test]
    fn text_that_go_would_read_as_another_type_stays_text() {
        let texts = [
            "y",
            "N",
            "on",
            "Off",
            "true",
            "null",
            "~",
            "",
            "0755",
            "0x1F",
            "1_000",
            "1e3",
            ".inf",
            "<<",
            "a: b",
            "# x",
            " x",
            "two\nlines\n",
            " indented\nlines",
            "\t",
            "---",
            "é\u{85}\u{2028}",
        ];
        let document = json!({"texts": texts, "on": 1, "long": "word  ".repeat(40), "empty": {}, "none": [], "yes": true});
        let written = super::write(&[document.clone(), document.clone()]);
        let read = super::parse(&Source::new("written", &written)).unwrap();
        assert_eq!(
            Vec::from_iter(read.documents.iter().map(super::Node::to_json)),
            [document.clone(), document],
            "{written}"
        );
    }
}
