//! Reads single values of a document, and reports those that kubeadm would refuse.

use std::net::IpAddr;
use std::path::PathBuf;

use pki::San;
use report::codes::config;
use report::{Finding, Findings, Located, value_or_report};
use yaml::{Node, ScalarKind, Value};

use super::release::ApiVersion;

pub(super) struct Fields<'a> {
    pub node: &'a Node,
    pub api: ApiVersion,
    pub found: &'a mut Findings,
}

/// This is what is wrong with a value, as the end of a sentence, and the fix.
pub(super) type Objection = (String, String);

pub(super) fn object<T>(
    problem: impl Into<String>,
    fix: impl Into<String>,
) -> Result<T, Objection> {
    Err((problem.into(), fix.into()))
}

/// Other types are the survey's to report.
fn string(node: &Node) -> Option<Located<String>> {
    matches!(node.value, Value::Scalar(ScalarKind::Text, _))
        .then(|| node.located_text())
        .flatten()
}

impl Fields<'_> {
    /// To kubeadm, an empty string is an unset one.
    pub fn text(&self, path: &str) -> Option<Located<String>> {
        self.node
            .at(path)
            .and_then(string)
            .filter(|text| !text.value.is_empty())
    }

    pub fn texts(&self, path: &str) -> Vec<Located<String>> {
        let items = self.node.at(path).map_or(&[][..], Node::items);
        items
            .iter()
            .filter_map(|item| {
                if item.is_null() {
                    Some(Located::new(String::new(), &item.location))
                } else {
                    string(item)
                }
            })
            .collect()
    }

    pub fn parse<T>(
        &mut self,
        path: &str,
        parse: impl FnOnce(&str) -> Result<T, Objection>,
    ) -> Option<Located<T>> {
        let text = self.text(path)?;
        self.accept(path, &text, parse)
    }

    pub fn parse_all<T>(
        &mut self,
        path: &str,
        parse: impl Fn(&str) -> Result<T, Objection>,
    ) -> Vec<T> {
        self.texts(path)
            .iter()
            .filter_map(|text| Some(self.accept(path, text, &parse)?.value))
            .collect()
    }

    /// The message never repeats the value, which may be a secret.
    pub fn accept<T>(
        &mut self,
        name: &str,
        text: &Located<String>,
        parse: impl FnOnce(&str) -> Result<T, Objection>,
    ) -> Option<Located<T>> {
        let refuse = |(problem, fix): Objection| {
            config::VALUE
                .finding(format!("{name} {problem}"), fix)
                .at(&text.location)
        };
        let parsed = parse(&text.value).map_err(refuse);
        let value = value_or_report(parsed, &mut self.found.list)?;
        Some(Located::new(value, &text.location))
    }

    pub fn add(&mut self, finding: Finding) {
        self.found.add(finding);
    }

    /// Returns flags for a component, from a map or from v1beta4's list, in the file's order.
    pub fn arguments(&mut self, path: &str) -> Vec<(String, Located<String>)> {
        let Some(node) = self.node.at(path) else {
            return Vec::new();
        };
        let mut arguments: Vec<_> = node
            .entries()
            .iter()
            .filter_map(|entry| Some((entry.key.value.to_string(), entry.node.located_text()?)))
            .collect();
        for item in node
            .items()
            .iter()
            .filter(|item| !item.entries().is_empty())
        {
            match item
                .get("name")
                .and_then(Node::text)
                .filter(|name| !name.is_empty())
            {
                Some(name) => arguments.extend(
                    item.get("value")
                        .and_then(Node::located_text)
                        .map(|value| (name.to_owned(), value)),
                ),
                None => self.add(
                    config::VALUE
                        .finding(
                            format!("an item of {path} has no name"),
                            "give it name and value",
                        )
                        .at(&item.location),
                ),
            }
        }
        arguments
    }
}

pub(super) fn absolute_path(text: &str) -> Result<PathBuf, Objection> {
    if text.starts_with('/') {
        Ok(text.into())
    } else {
        object(
            "is not an absolute path",
            "write an absolute path; kubeadm expands neither ~ nor .",
        )
    }
}

/// Checks a name against RFC 1123, as Kubernetes reads it.
pub(super) fn dns_name(text: &str) -> Result<String, Objection> {
    let is_label = |label: &str| {
        let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
        !label.is_empty()
            && label.chars().all(is_allowed)
            && !label.starts_with('-')
            && !label.ends_with('-')
    };
    if text.len() <= 253 && text.split('.').all(is_label) {
        Ok(text.to_owned())
    } else {
        object(
            "is not a valid DNS name",
            "use lower-case letters, digits, - and ., with no scheme, port or space",
        )
    }
}

/// Checks a repository against the grammar of image references.
pub(super) fn image_repository(text: &str) -> Result<(), Objection> {
    let is_path_part = |part: &str| {
        let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        let is_joint =
            |joint: &str| [".", "_", "__"].contains(&joint) || joint.chars().all(|c| c == '-');
        part.starts_with(is_plain) && part.ends_with(is_plain) && part.split(is_plain).all(is_joint)
    };
    let mut parts = text.split('/');
    let has_start = parts.next().is_some_and(|first| {
        let host = first
            .rsplit_once(':')
            .filter(|(_, port)| port.parse::<u32>().is_ok())
            .map_or(first, |(host, _)| host);
        let is_ipv6 = host
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .is_some_and(|inside| inside.parse::<IpAddr>().is_ok());
        is_ipv6 || is_path_part(first) || dns_name(&host.to_ascii_lowercase()).is_ok()
    });
    if has_start && parts.all(is_path_part) {
        Ok(())
    } else {
        object(
            "is not an image repository",
            "write HOST/PATH, with no scheme, no capitals in the path and no slash at the end",
        )
    }
}

pub(super) fn san(text: &str) -> Result<San, Objection> {
    let lower = text.to_ascii_lowercase();
    if lower.parse::<IpAddr>().is_ok()
        || dns_name(lower.strip_prefix("*.").unwrap_or(&lower)).is_ok()
    {
        Ok(San::for_host(&lower))
    } else {
        object(
            "has an item that is not an IP address, a DNS name or a *.wildcard",
            "write one name or address in each item, with no port or mask",
        )
    }
}

/// Returns the host of `host` or `host:port`.
pub(super) fn host_and_port(text: &str) -> Result<(San, Option<u16>), Objection> {
    if text.contains("://") {
        return object("is a URL", "write HOST:PORT, without the scheme");
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if text.parse::<IpAddr>().is_err() => match port.parse() {
            Ok(port @ 1..) => (
                host.trim_start_matches('[').trim_end_matches(']'),
                Some(port),
            ),
            _ => {
                return object(
                    "has a port that is not a number from 1 to 65535",
                    "write HOST:PORT, or [ADDRESS]:PORT for IPv6",
                );
            }
        },
        _ => (text, None),
    };
    if host.parse::<IpAddr>().is_err() {
        dns_name(host)?;
    }
    Ok((San::for_host(host), port))
}
