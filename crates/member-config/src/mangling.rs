//! Values that reach etcd with something in them that their writer took for syntax.

use report::codes::member;
use report::{Finding, Severity};

use super::Form;
use super::assignments::{Word, is_invisible, unquoted};
use super::catalog::{Flag, ValueKind};
use super::effective::Origin;

/// Returns the first fault, and the value without it, which is shorter or unknown.
pub fn detect(flag: &Flag, value: &Word, origin: Origin, form: Form) -> Option<(Finding, Word)> {
    if !value.is_known || flag.kind == ValueKind::Secret {
        return None;
    }
    let text = value.text.as_str();
    let unknown = || Word::unknown(text, &value.location);
    // After a closing quote systemd drops the space, so only the file shows it.
    let written = value
        .location
        .bytes()
        .and_then(|bytes| value.location.source().text().get(bytes))
        .unwrap_or_default();
    let comment = if [" #", "\t#"]
        .iter()
        .any(|mark| text.contains(mark) || written.contains(mark))
    {
        text.split_once('#')
    } else {
        None
    };
    let is_token = flag.name == "initial-cluster-token";
    let (what, fix, fixed) = if text.contains("{{") || text.contains("<%") {
        (
            "holds a template that was never rendered",
            "check the rendered file",
            unknown(),
        )
    } else if text.contains("${") || text.contains("$(") || (!is_token && has_bare_variable(text)) {
        (
            "holds a variable that nothing expands",
            expansion_fix(form, origin),
            unknown(),
        )
    } else if text.contains("\\\r") {
        let joined = text.replace("\\\r", "").replace('\n', "");
        (
            "has a backslash in front of a carriage return, which joins no lines",
            "save the file with Unix line endings",
            value.with_text(joined),
        )
    } else if text.ends_with('\r') {
        (
            "ends in a carriage return",
            "save the file with Unix line endings",
            value.with_text(text.trim_end_matches('\r')),
        )
    } else if let Some((before, _)) = comment {
        (
            "continues into the comment after it",
            "put the comment on a line of its own",
            value.with_text(before.trim_end()),
        )
    } else if text.ends_with('\\') {
        (
            "ends in a backslash",
            "remove it: only a shell or a unit joins lines that way",
            value.with_text(text.trim_end_matches(['\\', ' '])),
        )
    } else if unquoted(text).is_some() {
        let fix = if text.is_ascii() {
            "remove the quotes"
        } else {
            "retype the curly quotes as plain ones"
        };
        (
            "keeps its quotes",
            fix,
            value.with_text(text.trim_matches(['"', '\'', '“', '”', '‘', '’'])),
        )
    } else if text.contains(" --") {
        (
            "continues into the next flag",
            "give each flag an argument of its own",
            unknown(),
        )
    } else if text.contains(is_invisible) && !matches!(flag.kind, ValueKind::Urls) {
        (
            "holds a non-breaking or invisible space",
            "retype the value",
            value.with_text(text.replace(is_invisible, "")),
        )
    } else if flag.kind == ValueKind::Cluster && has_spaced_name(text) {
        let joined = text.replace(char::is_whitespace, "");
        (
            "has a space or a line break that becomes part of a member's name",
            "write the list without spaces",
            value.with_text(joined),
        )
    } else if matches!(flag.kind, ValueKind::Path | ValueKind::Text)
        && text.trim() != text
        && !text.trim().is_empty()
    {
        (
            "starts or ends with a space or a line break",
            "remove it",
            value.with_text(text.trim()),
        )
    } else {
        return None;
    };
    let finding = member::VALUE_MANGLED
        .finding(format!("{} {what}", origin.spell(flag.name)), fix)
        .at(&value.location);
    // Any text does as a token, as long as every member has the same.
    Some(if is_token {
        (finding.with_severity(Severity::Warning), unknown())
    } else {
        (finding, fixed)
    })
}

fn has_bare_variable(text: &str) -> bool {
    text.split('$')
        .skip(1)
        .any(|rest| rest.starts_with(|c: char| c.is_ascii_alphabetic()))
}

fn has_spaced_name(cluster: &str) -> bool {
    cluster
        .split(',')
        .filter_map(|entry| entry.split_once('='))
        .any(|(name, _)| name.trim() != name)
}

fn expansion_fix(form: Form, origin: Origin) -> &'static str {
    match (form, origin) {
        (_, Origin::ConfigFile) => {
            "write the value itself: etcd expands nothing in its config file"
        }
        (Form::Pod, _) => "write $(NAME), and define NAME under env: no shell reads this",
        (Form::Unit, Origin::Flag) => {
            "write ${NAME}: systemd expands $NAME only as a whole word, and runs no command"
        }
        (Form::Unit | Form::EnvironmentFile, _) => {
            "write the value itself, since systemd expands nothing here; if a shell sources the \
             file, pass --shell"
        }
        _ => "write the value itself",
    }
}
