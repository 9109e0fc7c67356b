//! The API server's container, as the kubelet reads it.

use std::collections::HashMap;

use report::codes::pod;
use report::{Finding, Located, Location};
use yaml::{Node, ScalarKind, Value};

use super::tree::{self, items, text_at};
use crate::kubeadm::{ApiVersion, KubernetesRelease};

/// This names the place of the variables that kubeadm copies from its own environment.
pub const OUR_ENVIRONMENT: &str = "<environment>";

/// Linux refuses a longer argument or variable.
pub(super) const LONGEST_WORD: usize = 128 << 10;

#[derive(Clone)]
pub struct Variable {
    pub name: String,
    /// This is None if the kubelet fills it in, by `valueFrom`.
    pub value: Option<String>,
    pub location: Location,
}

impl Variable {
    /// Tells whether kubeadm would copy it from the shell that it runs in.
    pub fn is_inherited(&self) -> bool {
        self.location.file() == OUR_ENVIRONMENT
    }
}

fn words(container: &Node) -> impl Iterator<Item = &Node> {
    items(container, "command")
        .iter()
        .chain(items(container, "args"))
}

pub fn find(pod: &Node) -> Option<&Node> {
    let has_word = |container: &Node, test: fn(&str) -> bool| {
        words(container).filter_map(Node::text).any(test)
    };
    let containers = || items(pod, "spec.containers").iter();
    // A shell's script is not read.
    let is_named = |container: &&Node| {
        text_at(container, "name") == Some("kube-apiserver")
            && !has_word(container, |word| word == "-c")
    };
    containers()
        .find(|container| has_word(container, |word| word.starts_with("--etcd-servers")))
        .or_else(|| containers().find(is_named))
}

/// Returns the release that the image's tag names.
pub fn release(container: &Node) -> KubernetesRelease {
    let tag = text_at(container, "image")
        .and_then(|image| image.split('@').next()?.rsplit_once(':'))
        .map(|(_, tag)| tag);
    let stated = tag
        .filter(|tag| tag.starts_with("v1."))
        .and_then(|tag| tag.split(['-', '_']).next()?.parse().ok());
    stated.map_or(KubernetesRelease::assumed(ApiVersion::V1Beta4), |version| {
        KubernetesRelease {
            version,
            is_stated: true,
        }
    })
}

pub fn environment(container: &Node) -> Vec<Variable> {
    let mut known = Known::default();
    let variable = |item: &Node| {
        let name = text_at(item, "name")?.to_owned();
        let value = item
            .get("valueFrom")
            .is_none()
            .then(|| known.expand(text_at(item, "value").unwrap_or("")));
        known
            .values
            .extend(value.clone().map(|value| (name.clone(), value)));
        Some(Variable {
            name,
            value,
            location: item.get("value").unwrap_or(item).location.clone(),
        })
    };
    items(container, "env")
        .iter()
        .filter_map(variable)
        .collect()
}

/// Returns the words after the program's name, with `$(NAME)` filled in.
pub fn arguments(container: &Node, environment: &[Variable]) -> Vec<Located<String>> {
    let values = environment
        .iter()
        .filter_map(|variable| Some((variable.name.clone(), variable.value.clone()?)));
    let mut known = Known {
        values: values.collect(),
        added: 0,
    };
    let all = words(container)
        .filter_map(Node::located_text)
        .map(|word| word.map(|text| known.expand(&text)));
    all.skip_while(|word| !word.value.starts_with('-'))
        .collect()
}

#[derive(Default)]
struct Known {
    values: HashMap<String, String>,
    /// This counts the bytes filled in so far, since variables can double each other without end.
    added: usize,
}

impl Known {
    /// `$$` is one `$`, and a name that is not known stays as it is written.
    fn expand(&mut self, text: &str) -> String {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once('$') {
            expanded += before;
            let reference = after.strip_prefix('(').map(|inside| inside.split_once(')'));
            rest = match reference {
                Some(None) => return expanded + "$" + after,
                Some(Some((name, after))) => {
                    let value = if self.added <= LONGEST_WORD {
                        self.values.get(name)
                    } else {
                        None
                    };
                    self.added += value.map_or(0, String::len);
                    expanded += &value.cloned().unwrap_or_else(|| format!("$({name})"));
                    after
                }
                None => {
                    expanded.push('$');
                    after.strip_prefix('$').unwrap_or(after)
                }
            };
        }
        expanded + rest
    }
}

/// Returns what keeps the Pod from being read or started at all.
pub fn refusals(pod: &Node, container: &Node) -> Vec<Finding> {
    let refuse = |message: String, fix: &str, node: &Node| {
        pod::INVALID.finding(message, fix).at(&node.location)
    };
    let lists = ["command", "args", "env", "volumeMounts"]
        .into_iter()
        .filter_map(|name| Some((name, container.get(name)?)));
    let mut findings: Vec<_> = lists
        .filter(|(_, node)| !tree::is_list(node))
        .map(|(name, node)| {
            refuse(
                format!("{name} is {}, not a list", node.describe()),
                "write each item after '- '",
                node,
            )
        })
        .collect();
    let strings = words(container).chain(
        items(container, "env")
            .iter()
            .filter_map(|item| item.get("value")),
    );
    let others = strings
        .filter(|node| !matches!(node.value, Value::Null | Value::Scalar(ScalarKind::Text, _)));
    findings.extend(others.map(|node| {
        refuse(
            format!("this is {}, where a Pod needs a string", node.describe()),
            "put it in quotes",
            node,
        )
    }));
    for other in items(pod, "spec.containers")
        .iter()
        .filter(|other| text_at(other, "image").is_none())
    {
        let message = format!(
            "the container {} has no image",
            text_at(other, "name").unwrap_or("without a name")
        );
        let fix = "to change the API server's own container, use a strategic patch with name: \
                   kube-apiserver";
        findings.push(refuse(message, fix, other));
    }
    findings
}
