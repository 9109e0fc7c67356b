//! Builds and changes YAML trees, keeping each value's place.

use report::codes::pod;
use report::{Finding, Located, Location};
use yaml::{Entry, Node, ScalarKind, Value};

pub fn null(location: &Location) -> Node {
    Node {
        value: Value::Null,
        location: location.clone(),
    }
}

pub fn text(text: impl AsRef<str>, location: &Location) -> Node {
    Node {
        value: Value::Scalar(ScalarKind::Text, text.as_ref().into()),
        location: location.clone(),
    }
}

pub fn yes(location: &Location) -> Node {
    Node {
        value: Value::Scalar(ScalarKind::Bool(true), "true".into()),
        location: location.clone(),
    }
}

pub fn list(items: impl IntoIterator<Item = Node>, location: &Location) -> Node {
    Node {
        value: Value::List(items.into_iter().collect()),
        location: location.clone(),
    }
}

pub fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Node)>, location: &Location) -> Node {
    let entry = |(key, node): (&str, Node)| Entry {
        key: Located::new(key.into(), &node.location),
        node,
    };
    Node {
        value: Value::Map(entries.into_iter().map(entry).collect()),
        location: location.clone(),
    }
}

pub fn is_map(node: &Node) -> bool {
    matches!(node.value, Value::Map(_))
}

pub fn is_list(node: &Node) -> bool {
    matches!(node.value, Value::List(_))
}

/// Returns the items of the list at a dotted path.
pub fn items<'a>(node: &'a Node, path: &str) -> &'a [Node] {
    node.at(path).map_or(&[], Node::items)
}

/// Returns the scalar at a dotted path, unless it is empty.
pub fn text_at<'a>(node: &'a Node, path: &str) -> Option<&'a str> {
    node.at(path)?.text().filter(|text| !text.is_empty())
}

/// Returns the map with a key set, or without it.
pub fn with(node: &Node, key: &str, value: Option<Node>) -> Node {
    let others = node
        .entries()
        .iter()
        .filter(|entry| &*entry.key.value != key);
    map(
        others
            .map(|entry| (&*entry.key.value, entry.node.clone()))
            .chain(value.map(|value| (key, value))),
        &node.location,
    )
}

/// Compares two nodes as JSON values, so the order of keys does not count.
pub fn is_equal(one: &Node, other: &Node) -> bool {
    match (&one.value, &other.value) {
        (Value::Null, Value::Null) => true,
        (Value::Scalar(ScalarKind::Bool(one), _), Value::Scalar(ScalarKind::Bool(other), _)) => {
            one == other
        }
        (Value::Scalar(kind, text), Value::Scalar(other_kind, other_text)) => {
            (kind, text) == (other_kind, other_text)
        }
        (Value::List(ours), Value::List(theirs)) => {
            ours.len() == theirs.len()
                && ours
                    .iter()
                    .zip(theirs.iter())
                    .all(|(one, other)| is_equal(one, other))
        }
        (Value::Map(ours), Value::Map(theirs)) => {
            let is_shared = |own: &Entry| {
                other
                    .entry(&own.key.value)
                    .is_some_and(|it| is_equal(&own.node, &it.node))
            };
            ours.len() == theirs.len() && ours.iter().all(is_shared)
        }
        _ => false,
    }
}

pub struct Size {
    pub values: usize,
    pub depth: usize,
}

/// Counts the values in a node, and how deep they nest. Counting stops past `limit` values.
pub fn measure(node: &Node, limit: usize) -> Size {
    let mut count = 0;
    let mut deepest = 0;
    let mut pending = vec![(node, 1)];
    while let Some((node, depth)) = pending.pop()
        && count <= limit
    {
        count += 1;
        deepest = deepest.max(depth);
        let children = node
            .items()
            .iter()
            .chain(node.entries().iter().map(|entry| &entry.node));
        pending.extend(children.map(|child| (child, depth + 1)));
    }
    Size {
        values: count,
        depth: deepest,
    }
}

pub fn refuse(
    problem: impl std::fmt::Display,
    fix: impl Into<report::Fix>,
    place: &Location,
) -> Finding {
    pod::PATCH
        .finding(format!("kubeadm cannot apply this patch: {problem}"), fix)
        .at(place)
}

/// A real Pod has about 200.
pub(super) const MAX_VALUES: usize = 5000;
