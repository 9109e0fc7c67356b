//! One operation of a JSON patch (RFC 6902), as kubeadm's library applies it.

use report::Finding;
use yaml::Node;

use super::tree;
use crate::pod::tree::refuse;

enum Change {
    Add(Node),
    Replace(Node),
    Remove,
}

pub fn apply(pod: &Node, operation: &Node) -> Result<Node, Finding> {
    let malformed = |problem: &str| {
        refuse(
            problem,
            "give each operation an op, and a path that starts with /",
            &operation.location,
        )
    };
    let pointer = |field: &str| {
        let text = operation
            .get(field)
            .and_then(Node::text)
            .and_then(|text| text.split_once('/'));
        let (_, parts) =
            text.ok_or_else(|| malformed(&format!("the operation has no usable {field}")))?;
        Ok::<Vec<_>, Finding>(
            parts
                .split('/')
                .map(|part| part.replace("~1", "/").replace("~0", "~"))
                .collect(),
        )
    };
    let path = pointer("path")?;
    let value = operation
        .get("value")
        .cloned()
        .unwrap_or_else(|| tree::null(&operation.location));
    let (outcome, from) = match operation.get("op").and_then(Node::text) {
        Some("add") => (change(pod, &path, Change::Add(value)), None),
        Some("replace") => (change(pod, &path, Change::Replace(value)), None),
        Some("remove") => (change(pod, &path, Change::Remove), None),
        Some("test") => {
            let holds =
                find(pod, &path).map_or(value.is_null(), |found| tree::is_equal(found, &value));
            if !holds && is_known(pod, &path) && find(pod, &path).is_none_or(is_exact) {
                return Err(refuse(
                    "its test fails",
                    "correct the path or the value",
                    &operation.location,
                ));
            }
            (Some(pod.clone()), None)
        }
        Some(verb @ ("move" | "copy")) => {
            let from = pointer("from")?;
            let rest = if verb == "move" {
                change(pod, &from, Change::Remove)
            } else {
                Some(pod.clone())
            };
            let moved = find(pod, &from).cloned().zip(rest);
            (
                moved.and_then(|(value, rest)| change(&rest, &path, Change::Add(value))),
                Some(from),
            )
        }
        _ => {
            return Err(malformed(
                "its op is not add, remove, replace, move, copy or test",
            ));
        }
    };
    match outcome {
        Some(patched) => Ok(patched),
        None if !is_known(pod, &path) || from.is_some_and(|from| !is_known(pod, &from)) => {
            Ok(pod.clone())
        }
        None => {
            let fix =
                "correct the path; to add to a list that the manifest lacks, add the whole list";
            Err(refuse(
                "the manifest has nothing at its path",
                fix,
                &operation.get("path").unwrap_or(operation).location,
            ))
        }
    }
}

/// Returns false for the parts of kubeadm's manifest that ours leaves out, where a path may well
/// exist.
fn is_known(pod: &Node, path: &[String]) -> bool {
    const OF_CONTAINER: [&str; 7] = [
        "imagePullPolicy",
        "livenessProbe",
        "ports",
        "readinessProbe",
        "resources",
        "securityContext",
        "startupProbe",
    ];
    match path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["apiVersion" | "metadata" | "status", ..]
        | [
            "spec",
            "priority" | "priorityClassName" | "securityContext",
            ..,
        ] => false,
        ["spec", "containers", _, "volumeMounts", _, "readOnly"] => find(pod, &path[..5]).is_none(),
        ["spec", "containers", _, field, ..] if OF_CONTAINER.contains(&field) => {
            find(pod, &path[..3]).is_none()
        }
        _ => true,
    }
}

/// Returns false for a value that may differ from kubeadm's.
fn is_exact(node: &Node) -> bool {
    let guesses = ["--advertise-address=", "--secure-port=", "kube-apiserver:"];
    node.text()
        .is_some_and(|text| !guesses.iter().any(|start| text.starts_with(start)))
}

/// A negative index counts from the end.
fn index(part: &str, length: usize) -> Option<usize> {
    let number: isize = part.parse().ok()?;
    usize::try_from(number)
        .ok()
        .or_else(|| length.checked_add_signed(number))
        .filter(|index| *index < length)
}

fn find<'a>(node: &'a Node, path: &[String]) -> Option<&'a Node> {
    path.iter().try_fold(node, |node, part| {
        node.get(part)
            .or_else(|| node.items().get(index(part, node.items().len())?))
    })
}

fn change(node: &Node, path: &[String], wanted: Change) -> Option<Node> {
    let (part, rest) = path.split_first()?;
    let wanted = if rest.is_empty() {
        wanted
    } else {
        Change::Replace(change(find(node, &path[..1])?, rest, wanted)?)
    };
    if tree::is_map(node) {
        return match wanted {
            Change::Add(value) | Change::Replace(value) => {
                Some(tree::with(node, part, Some(value)))
            }
            Change::Remove => node.entry(part).map(|_| tree::with(node, part, None)),
        };
    }
    let mut items = tree::is_list(node).then(|| node.items().to_vec())?;
    let length = items.len();
    match wanted {
        Change::Add(value) => items.insert(
            if part == "-" {
                length
            } else {
                index(part, length + 1)?
            },
            value,
        ),
        Change::Replace(value) => items[index(part, length)?] = value,
        Change::Remove => drop(items.remove(index(part, length)?)),
    }
    Some(tree::list(items, &node.location))
}
