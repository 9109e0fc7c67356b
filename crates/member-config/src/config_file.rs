//! etcd's own YAML config file.

use report::codes::member;
use report::{Location, Severity};
use yaml::{Entry, Node, ScalarKind, Value};

use super::assignments::{Word, is_invisible};
use super::catalog::{Flag, ValueKind};
use super::documents::{Document, MAX_SETTINGS, past_limit};
use super::effective::Origin;
use super::keys::{self, PEER, key_of};
use super::{EtcdRelease, Form};
use crate::gatherer::Gatherer;

pub fn read(document: &Document, gatherer: &mut Gatherer) {
    let stream = match document
        .encoding_fault(Form::ConfigFile)
        .map_or_else(|| yaml::parse(&document.text.source), Err)
    {
        Ok(stream) => stream,
        Err(finding) => {
            gatherer
                .launch
                .unread
                .push(format!("{} cannot be read", document.text.source.name()));
            return gatherer.report(finding);
        }
    };
    let Some(top) = stream.documents.first().filter(|top| !top.is_null()) else {
        return;
    };
    if !matches!(top.value, Value::Map(_)) {
        let message = format!(
            "etcd refuses to start: its config file must be a YAML map, and is {}",
            top.describe()
        );
        gatherer.launch.unread.push(format!(
            "{} is not etcd's YAML",
            document.text.source.name()
        ));
        return gatherer.report(
            member::START_REFUSED
                .finding(message, "write key: value lines")
                .at(&top.location),
        );
    }
    if let Some(second) = stream
        .documents
        .iter()
        .skip(1)
        .find(|document| !document.is_null())
    {
        let finding = member::SETTING_IGNORED.finding(
            "etcd reads only the first YAML document",
            "remove the --- above",
        );
        gatherer.report(finding.at(&second.location));
    }
    if top
        .entries()
        .iter()
        .map(|entry| 1 + entry.node.entries().len())
        .sum::<usize>()
        > MAX_SETTINGS
    {
        return gatherer.report(past_limit(
            &format!("has more than {MAX_SETTINGS} keys"),
            &document.text.source.whole(),
        ));
    }
    let mut misplaced = Vec::new();
    for entry in top.entries() {
        // Go's JSON decoder takes keys in any case.
        let key = entry
            .key
            .value
            .to_lowercase()
            .replace(is_invisible, "\u{a0}");
        let section = text::closest(key.trim_matches(is_invisible), keys::TOP_SECTIONS);
        let name = keys::flag_name("", &key).unwrap_or(key.trim_matches(is_invisible));
        match (section, gatherer.release.flag(name)) {
            (Some(section), _) => {
                read_section(section, key == section, entry, gatherer, &mut misplaced)
            }
            (None, _) if entry.node.is_null() => {}
            (None, Some(flag)) if !keys::has_key(flag, gatherer.release) => {
                let message = format!("{key} exists only as a flag, so etcd ignores it here");
                let finding = member::SETTING_IGNORED.finding(
                    message,
                    "remove it, or use flags in place of the config file",
                );
                gatherer.report(
                    finding
                        .at(&entry.key.location)
                        .with_severity(Severity::Warning),
                );
            }
            (None, Some(flag)) if key_of(flag.name) == key => take(flag, &entry.node, gatherer),
            (None, Some(flag)) => misplaced.push((flag, entry)),
            (None, None) => gatherer.stray(
                &entry.key.value,
                Word::new(text_of(&entry.node), &entry.key.location),
                Origin::ConfigFile,
            ),
        }
    }
    for (flag, entry) in misplaced {
        let message = format!(
            "etcd ignores {} here: it reads that setting as {}",
            entry.key.value,
            key_of(flag.name)
        );
        let fix = match key_of(flag.name).rsplit_once('.') {
            Some((section, key)) => format!("write it as {key}, indented under {section}"),
            None => format!("write it as {}, without indentation", key_of(flag.name)),
        };
        let severity = if gatherer.has(flag) {
            Severity::Warning
        } else {
            Severity::Error
        };
        let place = place_of(&entry.key.location, flag.kind == ValueKind::Secret);
        gatherer.report(
            member::SETTING_IGNORED
                .finding(message, fix)
                .at(&place)
                .with_severity(severity),
        );
        if gatherer.is_fixed_view() && !gatherer.has(flag) {
            take(flag, &entry.node, gatherer);
        }
    }
}

fn read_section<'a>(
    section: &str,
    is_spelt_right: bool,
    entry: &'a Entry,
    gatherer: &mut Gatherer,
    misplaced: &mut Vec<(&'static Flag, &'a Entry)>,
) {
    if !is_spelt_right {
        let message = format!(
            "{} does not exist in etcd {}, and is ignored",
            entry.key.value, gatherer.release
        );
        gatherer.report(
            member::SETTING_UNKNOWN
                .finding(message, format!("write {section}"))
                .at(&entry.key.location),
        );
        if !gatherer.is_fixed_view() {
            return;
        }
    }
    let release = gatherer.release;
    let is_secret = section == keys::DISCOVERY_LOGIN;
    let may_be_empty = section != PEER || release < EtcdRelease::V3_6;
    if !(matches!(entry.node.value, Value::Map(_)) || (entry.node.is_null() && may_be_empty)) {
        let message = format!(
            "{section} is {}, so etcd refuses to start",
            entry.node.describe()
        );
        let place = place_of(
            if entry.node.is_null() {
                &entry.key.location
            } else {
                &entry.node.location
            },
            is_secret,
        );
        gatherer.report(
            member::VALUE_INVALID
                .finding(message, "write key: value lines under it, or remove it")
                .at(&place),
        );
    }
    let usable = |name: &str| {
        release
            .flag(name)
            .filter(|flag| keys::has_key(flag, release))
    };
    for inner in entry
        .node
        .entries()
        .iter()
        .filter(|inner| !inner.node.is_null())
    {
        let key = inner.key.value.to_lowercase();
        if let Some(section) = keys::inner_section(section, &key) {
            read_section(section, true, inner, gatherer, misplaced);
            continue;
        }
        let meant = || {
            let bare = key.trim_matches(is_invisible).trim_start_matches("peer-");
            let near = if bare == "ca-file" {
                "trusted-ca-file"
            } else {
                text::closest(bare, keys::keys_under(section).map(|(key, _)| key))?
            };
            usable(keys::keys_under(section).find(|(key, _)| *key == near)?.1)
        };
        match (
            keys::flag_name(section, &key).and_then(usable),
            meant().or_else(|| usable(&key)),
        ) {
            (Some(flag), _) => take(flag, &inner.node, gatherer),
            _ if keys::has_no_flag(section, &key) => {}
            (None, Some(flag)) => misplaced.push((flag, inner)),
            (None, None) => {
                let message =
                    format!("{section} has no key {key} in etcd {release}, so it is ignored");
                let finding = member::SETTING_UNKNOWN.finding(message, "remove it");
                gatherer.report(
                    finding
                        .at(&place_of(&inner.key.location, is_secret))
                        .with_severity(Severity::Warning),
                );
            }
        }
    }
}

/// A report shows the line of a place.
fn place_of(location: &Location, is_secret: bool) -> Location {
    if is_secret {
        location.source().whole()
    } else {
        location.clone()
    }
}

/// etcd decodes the file as JSON, which converts nothing.
fn take(flag: &'static Flag, node: &Node, gatherer: &mut Gatherer) {
    if node.text().is_some_and(Word::has_placeholder) {
        return gatherer.set(
            flag,
            Word::new(text_of(node), &node.location),
            Origin::ConfigFile,
        );
    }
    let is = |wanted: fn(ScalarKind) -> bool| matches!(node.value, Value::Scalar(kind, _) if wanted(kind));
    let (fits, wanted) = match flag.kind {
        ValueKind::Bool => (node.bool().is_some(), "true or false, without quotes"),
        // The YAML library of 3.4 takes 8e9 for a string.
        ValueKind::Number
            if gatherer.release <= EtcdRelease::V3_4
                && text_of(node).contains('e')
                && !text_of(node).contains(['.', 'x']) =>
        {
            (false, "the digits out")
        }
        ValueKind::Number => (
            is(|kind| kind == ScalarKind::Number),
            "a number, without quotes",
        ),
        ValueKind::Duration => (
            is(|kind| kind == ScalarKind::Number),
            "a number of nanoseconds",
        ),
        ValueKind::List => (
            matches!(node.value, Value::List(_)),
            "a list, such as [a, b]",
        ),
        ValueKind::Urls | ValueKind::Cluster => (
            is(|kind| kind == ScalarKind::Text),
            "one string, with commas",
        ),
        _ => (is(|kind| kind == ScalarKind::Text), "a string, in quotes"),
    };
    if !fits {
        let message = format!(
            "{} is {}, so etcd refuses to start: cannot unmarshal",
            key_of(flag.name),
            node.describe()
        );
        let place = place_of(&node.location, flag.kind == ValueKind::Secret);
        gatherer.report(
            member::VALUE_INVALID
                .finding(message, format!("write {wanted}"))
                .at(&place),
        );
    }
    let text = match (flag.kind, text_of(node)) {
        (ValueKind::Duration, nanoseconds) if fits => format!("{nanoseconds}ns"),
        // YAML's 8e9 reaches the decoder as a whole number.
        (ValueKind::Number, text) if text.contains(['e', '.']) => text
            .parse::<f64>()
            .map_or(text, |number| number.to_string()),
        (_, text) => text,
    };
    // Elsewhere an empty value leaves the default.
    if !text.is_empty() || flag.name == "auto-compaction-mode" {
        let is_known = fits || matches!(flag.kind, ValueKind::Urls | ValueKind::Cluster);
        gatherer.set(
            flag,
            Word {
                is_known,
                ..Word::new(text, &node.location)
            }
            .settled(),
            Origin::ConfigFile,
        );
    }
}

fn text_of(node: &Node) -> String {
    match (node.bool(), node.text()) {
        (Some(value), _) => value.to_string(),
        (None, Some(text)) => text.to_owned(),
        (None, None) => node
            .items()
            .iter()
            .filter_map(Node::text)
            .collect::<Vec<_>>()
            .join(","),
    }
}
