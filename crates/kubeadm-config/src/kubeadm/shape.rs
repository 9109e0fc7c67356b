//! Walks a document against its schema: wrong types, and keys that kubeadm would pass over.

use report::codes::config;
use report::{Finding, Location};
use text::closest;
use yaml::{Entry, Node, ScalarKind, Value};

use super::release::ApiVersion;
use super::schema::{EXTERNAL, Field, Shape};

#[derive(Default)]
pub(super) struct Survey {
    pub findings: Vec<Finding>,
    /// These are values in which a template was left unrendered.
    pub templates: Vec<Location>,
    /// kubeadm would not read the etcd section as it was meant.
    pub etcd_is_misread: bool,
    /// A value outside the etcd section has the wrong type.
    pub other_is_misread: bool,
}

impl Survey {
    pub fn walk(&mut self, node: &Node, shape: Shape, path: &str, api: ApiVersion) {
        let child = |name: &str| {
            if path.is_empty() {
                name.to_owned()
            } else {
                format!("{path}.{name}")
            }
        };
        match (shape, &node.value) {
            (Shape::Any, _) | (_, Value::Null) => {}
            (Shape::Argument, Value::Scalar(ScalarKind::Text, text))
                if !text.contains("{{") && !text.contains("${") => {}
            (_, Value::Scalar(_, text)) if is_template(text) => {
                self.templates.push(node.location.clone())
            }
            (Shape::Text, Value::Scalar(ScalarKind::Text, _))
            | (Shape::Bool, Value::Scalar(ScalarKind::Bool(_), _)) => {}
            (Shape::Integer, Value::Scalar(ScalarKind::Number, text))
                if text.parse::<i32>().is_ok() => {}
            (Shape::Duration, Value::Scalar(ScalarKind::Text, text))
                if text::parse_go_duration(text).is_some() => {}
            (Shape::List(shape), Value::List(items)) => items
                .iter()
                .for_each(|item| self.walk(item, *shape, path, api)),
            (Shape::Dictionary(shape), Value::Map(entries)) => {
                entries.iter().for_each(|entry| {
                    self.walk(&entry.node, *shape, &child(&entry.key.value), api)
                });
            }
            (Shape::Object(fields), Value::Map(entries)) => {
                for entry in entries.iter() {
                    match fields
                        .iter()
                        .find(|field| field.name == &*entry.key.value && field.is_in(api))
                    {
                        Some(field) => self.walk(&entry.node, field.shape, &child(field.name), api),
                        None => self.unknown_key(entry, fields, path, api),
                    }
                }
            }
            _ => self.wrong_type(node, shape, path, api),
        }
    }

    fn wrong_type(&mut self, node: &Node, shape: Shape, path: &str, api: ApiVersion) {
        let (wanted, fix) = match shape {
            Shape::Text | Shape::Argument if node.text().is_some() => {
                ("a string", "put the value in quotes")
            }
            Shape::Text | Shape::Argument | Shape::Any => (
                "a string",
                "write one value; quote it if it holds ': ' or starts with a bracket",
            ),
            Shape::Bool => ("a boolean", "write true or false, without quotes"),
            Shape::Integer => ("a whole number", "write the number without quotes"),
            Shape::Duration => (
                "a Go duration",
                "write a number with h, m or s, such as 8760h",
            ),
            Shape::List(Shape::Object(_)) if path.ends_with("xtraArgs") => (
                "a list",
                "write each flag as - name: FLAG, with value: VALUE below it",
            ),
            Shape::List(_) => ("a list", "write each item on a line of its own, after '- '"),
            Shape::Dictionary(_) | Shape::Object(_) => (
                "a map",
                "write its keys below it, indented, each as key: value",
            ),
        };
        let is_about_etcd = path.split('.').next() == Some("etcd");
        *(if is_about_etcd {
            &mut self.etcd_is_misread
        } else {
            &mut self.other_is_misread
        }) = true;
        let message = format!(
            "{path} must be {wanted} in {}, and is {}",
            api.name(),
            node.describe()
        );
        self.findings
            .push(config::TYPE.finding(message, fix).at(&node.location));
    }

    fn unknown_key(&mut self, entry: &Entry, fields: &[Field], path: &str, api: ApiVersion) {
        let key = &*entry.key.value;
        let place = if path.is_empty() {
            "at the top level".to_owned()
        } else {
            format!("under {path}")
        };
        let spelt = key.trim_matches(char::is_whitespace);
        let sibling = closest(
            spelt,
            fields
                .iter()
                .filter(|field| field.is_in(api))
                .map(|field| field.name),
        );
        let home = if sibling.is_none() {
            etcd_key(spelt, api)
        } else {
            None
        };
        let in_etcd = matches!(path, "etcd" | "etcd.external");
        let fix = match (sibling, &home) {
            _ if key.contains('\u{a0}') => {
                "retype the non-breaking spaces before the key as plain spaces".to_owned()
            }
            (Some(meant), _) => format!("write {meant}"),
            (None, Some(home)) => {
                format!("move it to {home} of the ClusterConfiguration; check the indentation")
            }
            (None, None) => match fields.iter().find(|field| field.name == key) {
                Some(field) => format!(
                    "it exists from {} to {}; change apiVersion, or remove it",
                    field.first.name(),
                    field.last.name()
                ),
                None => "remove it, or correct its name or indentation".to_owned(),
            },
        };
        let is_misread =
            home.is_some() || sibling == Some("etcd") || (in_etcd && sibling.is_some());
        let finding = if is_misread || in_etcd {
            // Keys that slid out together are one mistake.
            if self.etcd_is_misread && home.is_some() {
                return;
            }
            self.etcd_is_misread |= is_misread;
            let meant = home
                .as_deref()
                .and_then(|home| home.rsplit('.').next())
                .or(sibling);
            let effect = if matches!(meant, Some("etcd" | "external")) {
                ", and would set up a local etcd"
            } else {
                ""
            };
            config::ETCD_KEY.finding(
                format!("kubeadm ignores the key {key} {place}{effect}"),
                fix,
            )
        } else if api < ApiVersion::V1Beta1 {
            return;
        } else {
            config::UNKNOWN_KEY.finding(
                format!(
                    "{} has no key {key} {place}, so kubeadm ignores it",
                    api.name()
                ),
                fix,
            )
        };
        self.findings.push(finding.at(&entry.key.location));
    }
}

/// Returns the full path of the external etcd setting that a stray key resembles.
fn etcd_key(key: &str, api: ApiVersion) -> Option<String> {
    let names = EXTERNAL
        .iter()
        .filter(|field| field.is_in(api))
        .map(|field| field.name);
    let last_part = key.rsplit('.').next().unwrap_or(key);
    Some(
        match closest(last_part, names.chain(["etcd", "external"]))? {
            "etcd" => "etcd".to_owned(),
            "external" if api == ApiVersion::V1Alpha1 => "etcd, without external,".to_owned(),
            "external" => "etcd.external".to_owned(),
            name if api == ApiVersion::V1Alpha1 => format!("etcd.{name}"),
            name => format!("etcd.external.{name}"),
        },
    )
}

/// Jinja, Go and ERB templates, shell variables, and `<placeholders>`.
fn is_template(text: &str) -> bool {
    let after = |mark: char| text.split(mark).skip(1);
    ["{{", "{%", "<%"].iter().any(|mark| text.contains(mark))
        || after('$')
            .any(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic() || "{(".contains(c)))
        || (!text.contains(' ') && after('<').any(|rest| rest.contains('>')))
}
