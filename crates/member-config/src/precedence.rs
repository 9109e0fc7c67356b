//! From arguments and variables to settings, by etcd's own rules.

use std::collections::BTreeMap;

use report::Severity;
use report::codes::member;

use super::assignments::Word;
use super::catalog::{Flag, ValueKind, variable_name};
use super::documents::{Document, Documents, Lookup};
use super::effective::{Origin, Settings, shown};
use super::launch::Launch;
use super::{EtcdRelease, Form, catalog, config_file};
use crate::gatherer::Gatherer;
use crate::unknown_settings::{flag_name, may_be_new};
use crate::values::parse_bool;

/// These are close enough to a flag to look misspelt. etcd reads them outside its flags, or a
/// common image or installer does.
const FOREIGN: [&str; 4] = [
    "ETCD_UNSUPPORTED_ARCH",
    "ETCD_CONF_FILE",
    "ETCD_CA_CERT_FILE",
    "ETCD_VERSION",
];

pub fn resolve(
    launch: &mut Launch,
    release: EtcdRelease,
    document: &Document,
    documents: &Documents,
) -> Settings {
    let mut style = if launch.arguments.is_empty() {
        Origin::Variable
    } else {
        Origin::Flag
    };
    let mut gatherer = Gatherer {
        launch,
        release,
        given: BTreeMap::new(),
        strays: Vec::new(),
    };
    if gatherer.launch.form == Form::ConfigFile {
        style = Origin::ConfigFile;
        config_file::read(document, &mut gatherer);
    } else {
        gatherer.take_arguments();
        let variable = gatherer
            .launch
            .variables
            .get("ETCD_CONFIG_FILE")
            .filter(|word| !word.text.is_empty())
            .cloned();
        let flag = gatherer
            .given
            .remove("config-file")
            .filter(|setting| !setting.text.is_empty());
        match flag
            .map(|flag| Word {
                text: flag.text,
                is_known: flag.is_known,
                location: flag.location,
            })
            .or(variable)
        {
            Some(path) => {
                style = Origin::ConfigFile;
                gatherer.take_config_file(&path, document, documents);
            }
            None => gatherer.take_variables(),
        }
    }
    let has_unknown_flag = gatherer
        .strays
        .iter()
        .any(|(name, _, origin)| *origin == Origin::Flag && !may_be_new(name, release));
    let foreign = gatherer.check_strays();
    let Gatherer { launch, given, .. } = gatherer;
    Settings {
        release,
        is_release_stated: launch.release.is_some(),
        foreign,
        has_unknown_flag,
        given,
        is_complete: launch.unread.is_empty(),
        style,
        home: launch.home.clone(),
    }
}

impl Gatherer<'_> {
    /// Reads the arguments as Go's `flag` package does, but continues after a fault.
    fn take_arguments(&mut self) {
        let mut arguments = std::mem::take(&mut self.launch.arguments)
            .into_iter()
            .peekable();
        while let Some(word) = arguments.next() {
            let Some(body) = word
                .text
                .strip_prefix('-')
                .map(|rest| rest.strip_prefix('-').unwrap_or(rest))
            else {
                self.refuse_word(&word);
                continue;
            };
            if Word::has_placeholder(body.split('=').next().unwrap_or_default()) {
                self.refuse_word(&word);
                arguments.next_if(|next| !next.text.starts_with('-'));
                continue;
            }
            let (name, inline) = body
                .split_once('=')
                .map_or((body, None), |(name, value)| (name, Some(value)));
            if let Some((name, value)) = body
                .split_once([' ', '\t', '\u{a0}'])
                .filter(|(head, _)| head.len() < name.len())
            {
                let message = format!(
                    "--{name} and its value are one argument, so etcd refuses to start: flag \
                     provided but not defined"
                );
                self.report(
                    member::ARGUMENT
                        .finding(message, format!("write --{name}=VALUE"))
                        .at(&word.location),
                );
                if let Some(flag) = self.release.flag(name) {
                    self.set(flag, word.with_text(value.trim()), Origin::Flag);
                }
                continue;
            }
            let flag = self.release.flag(name);
            let value = match (inline, flag.map(|flag| flag.kind)) {
                _ if body.is_empty() => continue,
                (Some(value), _) => Some(word.with_text(value)),
                (None, Some(ValueKind::Bool)) => {
                    match arguments.next_if(|next| parse_bool(&next.text).is_some()) {
                        Some(next) => {
                            let message = format!(
                                "--{name} takes no separate value, so etcd refuses to start: '{}' \
                                 is not a valid flag",
                                next.text
                            );
                            self.report(
                                member::ARGUMENT
                                    .finding(message, format!("write --{name}={}", next.text))
                                    .at(&next.location),
                            );
                            Some(next)
                        }
                        None => Some(word.with_text("true")),
                    }
                }
                (None, _) => arguments.next_if(|next| !next.text.starts_with("--")),
            };
            match (flag, value) {
                (Some(flag), Some(value)) => self.set(flag, value, Origin::Flag),
                (Some(_), None) => {
                    let message = format!(
                        "--{name} has no value: etcd uses the next flag as its value, or refuses \
                         to start"
                    );
                    self.report(
                        member::ARGUMENT
                            .finding(message, format!("write --{name}=VALUE"))
                            .at(&word.location),
                    );
                }
                (None, _) if catalog::is_ignored(name) => {
                    let message = format!("etcd accepts --{name} and ignores it");
                    let fix = if name == "config" {
                        "write --config-file"
                    } else {
                        "remove it"
                    };
                    let finding = member::SETTING_IGNORED
                        .finding(message, fix)
                        .at(&word.location);
                    self.report(if name == "config" {
                        finding
                    } else {
                        finding.with_severity(Severity::Warning)
                    });
                }
                (None, value) => self.stray(
                    name,
                    Word {
                        location: word.location.clone(),
                        ..value.unwrap_or_else(|| word.with_text("true"))
                    },
                    Origin::Flag,
                ),
            }
        }
    }

    fn refuse_word(&mut self, word: &Word) {
        if !word.is_known {
            return self
                .launch
                .leave_unread(format!("{} may hold more flags", shown(&word.text)));
        }
        let fix = match word.text.chars().next() {
            Some('–' | '—') => "retype the dash as --",
            Some('\\') => "remove the backslash, or the space after it",
            Some('#') => "put the comment on a line of its own",
            Some(character) if super::assignments::is_invisible(character) => {
                "retype the spaces in front of it"
            }
            _ => "remove it, or join it to its flag with no space",
        };
        let text = shown(word.text.split('=').next().unwrap_or_default());
        let message = format!("the argument '{text}' is not a flag, so etcd refuses to start");
        self.report(member::ARGUMENT.finding(message, fix).at(&word.location));
    }

    fn take_variables(&mut self) {
        for (name, value) in self.launch.variables.clone() {
            if name == "ETCD_VERSION" {
                self.check_version(&value);
            }
            if !name.to_ascii_uppercase().starts_with("ETCD_") || FOREIGN.contains(&name.as_str()) {
                continue;
            }
            let flag = self
                .release
                .flag(&flag_name(&name))
                .filter(|flag| variable_name(flag.name) == name);
            match flag {
                // Before 3.4 the flag just wins.
                Some(flag) if self.has(flag) && self.release < EtcdRelease::V3_4 => {}
                Some(flag) if self.has(flag) => {
                    let message = format!(
                        "{name} is set and so is --{}, so etcd refuses to start, even if they \
                         agree",
                        flag.name
                    );
                    let fix = format!(
                        "remove --{} from the command line, or the variable",
                        flag.name
                    );
                    self.report(
                        member::FLAG_AND_VARIABLE
                            .finding(message, fix)
                            .at(&value.location),
                    );
                }
                _ if value.text.is_empty() => {}
                Some(flag) => self.set(flag, value, Origin::Variable),
                None if self.launch.referenced.contains(&name) => {}
                None => self.stray(&name, value, Origin::Variable),
            }
        }
    }

    /// Up to 3.4 etcd takes this for its switch `--version`. A file given alone may be meant for an
    /// installer.
    fn check_version(&mut self, value: &Word) {
        let arrives = self.launch.execution.program.is_some() && self.launch.unread.is_empty();
        let is_refused =
            value.is_known && !value.text.is_empty() && parse_bool(&value.text).is_none();
        if arrives && is_refused && self.release <= EtcdRelease::V3_4 {
            let message = format!(
                "etcd {} refuses to start: it reads ETCD_VERSION as its flag --version",
                self.release
            );
            self.report(
                member::VALUE_INVALID
                    .finding(message, "give the variable another name")
                    .at(&value.location),
            );
        }
    }

    fn take_config_file(&mut self, path: &Word, document: &Document, documents: &Documents) {
        let flags = std::mem::take(&mut self.given)
            .into_values()
            .map(|setting| (Origin::Flag, setting.flag, setting.text, setting.location));
        let variables = self
            .launch
            .variables
            .iter()
            .filter(|(name, _)| name.starts_with("ETCD_"))
            .filter_map(|(name, word)| {
                let flag = self
                    .release
                    .flag(&flag_name(name))
                    .filter(|flag| flag.name != "config-file")?;
                Some((
                    Origin::Variable,
                    flag,
                    word.text.clone(),
                    word.location.clone(),
                ))
            });
        let others: Vec<_> = flags.chain(variables).collect();
        // Whatever else was not read is ignored too.
        self.launch.unread.clear();
        match documents.companion(
            &path.text,
            &self.launch.execution.storage(&path.text),
            &document.path,
        ) {
            _ if !path.has_known_file_name() => Lookup::NotRead(
                "its path is filled in at the start",
            )
            .report("the config file", path, self.launch),
            Lookup::Found(file) => {
                self.launch.home = file.text.source.whole();
                config_file::read(&file, self);
            }
            other => other.report("the config file", path, self.launch),
        }
        let differs = |flag: &Flag, text: &str| {
            self.given
                .get(flag.name)
                .is_none_or(|setting| setting.text != text)
        };
        let ignored: Vec<_> = others
            .iter()
            .filter(|(_, flag, text, _)| !text.is_empty() && differs(flag, text))
            .collect();
        if let Some((.., place)) = ignored.first() {
            let names = text::list(
                ignored
                    .iter()
                    .map(|(origin, flag, ..)| origin.spell(flag.name)),
            );
            let message = format!(
                "etcd reads only its config file {}, and ignores {names}",
                shown(&path.text)
            );
            let finding = member::SETTING_IGNORED.finding(
                message,
                "move what you need into the config file, and remove the rest",
            );
            // The file may say the same.
            let severity = if self.launch.unread.is_empty() {
                Severity::Warning
            } else {
                Severity::Note
            };
            self.report(finding.at(place).with_severity(severity));
        }
    }
}
