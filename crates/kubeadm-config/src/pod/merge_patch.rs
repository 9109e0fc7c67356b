//! Merge patches: the plain one (RFC 7386), and Kubernetes' strategic one, which merges some lists
//! by a key.

use report::Finding;
use yaml::Node;

use super::tree;
use crate::pod::tree::refuse;

pub fn plain(original: Option<&Node>, patch: &Node) -> Node {
    if !tree::is_map(patch) {
        return patch.clone();
    }
    let start = original
        .filter(|node| tree::is_map(node))
        .cloned()
        .unwrap_or_else(|| tree::map([], &patch.location));
    patch.entries().iter().fold(start, |merged, entry| {
        let value =
            (!entry.node.is_null()).then(|| plain(merged.get(&entry.key.value), &entry.node));
        tree::with(&merged, &entry.key.value, value)
    })
}

/// Returns the key by which a Pod's list is merged. Every other list is replaced, `command` and
/// `args` among them.
fn merge_key(list: &str) -> Option<&'static str> {
    match list {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" => Some("name"),
        "volumeMounts" => Some("mountPath"),
        "hostAliases" => Some("ip"),
        _ => None,
    }
}

fn directive(node: &Node) -> Option<&str> {
    tree::text_at(node, "$patch")
}

pub fn strategic(original: &Node, patch: &Node) -> Result<Node, Finding> {
    match directive(patch) {
        None => {}
        Some("replace") => return Ok(tree::with(patch, "$patch", None)),
        Some("delete") => return Ok(tree::map([], &patch.location)),
        Some(_) => {
            return Err(refuse(
                "its $patch is not known",
                "write replace or delete",
                &patch.location,
            ));
        }
    }
    let mut merged = original.clone();
    if let Some(kept) = patch.get("$retainKeys") {
        let entries = original
            .entries()
            .iter()
            .map(|entry| (&*entry.key.value, entry.node.clone()));
        let is_kept =
            |(key, _): &(&str, Node)| kept.items().iter().any(|name| name.text() == Some(key));
        merged = tree::map(entries.filter(is_kept), &original.location);
    }
    for entry in patch.entries() {
        let key = &*entry.key.value;
        let new = &entry.node;
        if let Some((name, old)) = key
            .strip_prefix("$deleteFromPrimitiveList/")
            .and_then(|name| Some((name, merged.get(name)?)))
        {
            let kept = old
                .items()
                .iter()
                .filter(|item| !new.items().iter().any(|gone| tree::is_equal(item, gone)));
            merged = tree::with(
                &merged,
                name,
                Some(tree::list(kept.cloned(), &old.location)),
            );
        } else if !key.starts_with('$') {
            let value = match (merged.get(key), merge_key(key)) {
                _ if new.is_null() => None,
                (Some(old), _) if tree::is_map(old) && tree::is_map(new) => {
                    Some(strategic(old, new)?)
                }
                (Some(old), Some(by)) if tree::is_list(old) && tree::is_list(new) => {
                    Some(merge_lists(old, new, by)?)
                }
                _ => without_directives(new),
            };
            merged = tree::with(&merged, key, value);
        }
    }
    Ok(merged)
}

/// Where there is nothing to merge with, whatever holds a `$patch` is dropped.
fn without_directives(node: &Node) -> Option<Node> {
    if tree::is_list(node) {
        return Some(tree::list(
            node.items().iter().filter_map(without_directives),
            &node.location,
        ));
    }
    let entries = node
        .entries()
        .iter()
        .filter_map(|entry| Some((&*entry.key.value, without_directives(&entry.node)?)));
    directive(node).is_none().then(|| {
        if tree::is_map(node) {
            tree::map(entries, &node.location)
        } else {
            node.clone()
        }
    })
}

fn merge_lists(original: &Node, patch: &Node, key: &str) -> Result<Node, Finding> {
    let (directives, items): (Vec<_>, Vec<_>) = patch
        .items()
        .iter()
        .partition(|item| directive(item).is_some());
    if directives
        .iter()
        .any(|item| directive(item) == Some("replace"))
    {
        return Ok(tree::list(items.into_iter().cloned(), &patch.location));
    }
    let position = |list: &[(Option<usize>, Node)], item: &Node| {
        let name = item.get(key).ok_or_else(|| {
            refuse(
                format!("this item has no {key}"),
                format!("add its {key}"),
                &item.location,
            )
        })?;
        Ok::<_, Finding>(list.iter().position(|(_, other)| {
            other
                .get(key)
                .is_some_and(|other| tree::is_equal(other, name))
        }))
    };
    // Each item goes with its place in the original.
    let mut untouched: Vec<_> = original
        .items()
        .iter()
        .cloned()
        .enumerate()
        .map(|(at, item)| (Some(at), item))
        .collect();
    for item in directives {
        if directive(item) != Some("delete") {
            return Err(refuse(
                "its $patch is not known",
                "write replace or delete",
                &item.location,
            ));
        }
        if let Some(at) = position(&untouched, item)? {
            untouched.remove(at);
        }
    }
    let mut patched: Vec<(Option<usize>, Node)> = Vec::new();
    for item in items {
        match (position(&patched, item)?, position(&untouched, item)?) {
            (Some(at), _) => patched[at].1 = strategic(&patched[at].1, item)?,
            (None, Some(at)) => {
                let (place, old) = untouched.remove(at);
                patched.push((place, strategic(&old, item)?));
            }
            (None, None) => patched.push((None, item.clone())),
        }
    }
    // The patch's items keep its order. Another item goes first only if the original had it first.
    let mut untouched = untouched.into_iter().peekable();
    let mut merged = Vec::new();
    for (place, item) in patched {
        merged.extend(
            std::iter::from_fn(|| untouched.next_if(|(other, _)| *other < place))
                .map(|(_, item)| item),
        );
        merged.push(item);
    }
    Ok(tree::list(
        merged.into_iter().chain(untouched.map(|(_, item)| item)),
        &original.location,
    ))
}
