//! From arguments and variables to settings, by etcd's own rules.

use std::collections::BTreeMap;

use report::codes::member;
use report::{Finding, Severity};

use super::assignments::Word;
use super::catalog::{self, Flag, Successor, ValueKind, variable_name};
use super::documents::{Document, Documents, Lookup};
use super::effective::{Origin, Setting, Settings, parse_bool, shown};
use super::launch::{Launch, View};
use super::{EtcdRelease, Form, config_file, mangling};
use crate::effective::ForeignSetting;

/// Read by etcd outside its flags, or by a common image or installer, and close enough to a flag to look misspelt.
const FOREIGN: [&str; 4] = ["ETCD_UNSUPPORTED_ARCH", "ETCD_CONF_FILE", "ETCD_CA_CERT_FILE", "ETCD_VERSION"];

/// Gathers the settings of one launch.
pub struct Gatherer<'a> {
    pub launch: &'a mut Launch,
    pub release: EtcdRelease,
    given: BTreeMap<&'static str, Setting>,
    /// Names that etcd does not know. They are judged once all that it does know are in.
    strays: Vec<(String, Word, Origin)>,
}

pub fn resolve(launch: &mut Launch, release: EtcdRelease, document: &Document, documents: &Documents) -> Settings {
    let mut style = if launch.arguments.is_empty() { Origin::Variable } else { Origin::Flag };
    let mut gatherer = Gatherer { launch, release, given: BTreeMap::new(), strays: Vec::new() };
    if gatherer.launch.form == Form::ConfigFile {
        style = Origin::ConfigFile;
        config_file::read(document, &mut gatherer);
    } else {
        gatherer.take_arguments();
        let variable = gatherer.launch.variables.get("ETCD_CONFIG_FILE").filter(|word| !word.text.is_empty()).cloned();
        let flag = gatherer.given.remove("config-file").filter(|setting| !setting.text.is_empty());
        match flag.map(|flag| Word { text: flag.text, is_known: flag.is_known, location: flag.location }).or(variable) {
            Some(path) => {
                style = Origin::ConfigFile;
                gatherer.take_config_file(&path, document, documents);
            }
            None => gatherer.take_variables(),
        }
    }
    let has_unknown_flag =
        gatherer.strays.iter().any(|(name, _, origin)| *origin == Origin::Flag && !may_be_new(name, release));
    let foreign = gatherer.judge_strays();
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
    pub fn is_mended(&self) -> bool {
        self.launch.view == View::Fixed
    }

    pub fn report(&mut self, finding: Finding) {
        self.launch.findings.push(finding);
    }

    pub fn has(&self, flag: &Flag) -> bool {
        self.given.contains_key(flag.name)
    }

    pub fn set(&mut self, flag: &'static Flag, mut value: Word, origin: Origin) {
        if self.is_mended() {
            while let Some((finding, fixed)) = mangling::detect(flag, &value, origin, self.launch.form) {
                self.report(finding);
                value = fixed;
            }
        }
        let Word { text, is_known, location } = value;
        self.given.insert(flag.name, Setting { flag, text, is_known, origin, location });
    }

    pub fn stray(&mut self, name: &str, value: Word, origin: Origin) {
        self.strays.push((name.to_owned(), value, origin));
    }

    /// As Go's `flag` package does, but going on after a fault.
    fn take_arguments(&mut self) {
        let mut arguments = std::mem::take(&mut self.launch.arguments).into_iter().peekable();
        while let Some(word) = arguments.next() {
            let Some(body) = word.text.strip_prefix('-').map(|rest| rest.strip_prefix('-').unwrap_or(rest)) else {
                self.refuse_word(&word);
                continue;
            };
            if Word::has_stand_in(body.split('=').next().unwrap_or_default()) {
                self.refuse_word(&word);
                arguments.next_if(|next| !next.text.starts_with('-'));
                continue;
            }
            let (name, inline) = body.split_once('=').map_or((body, None), |(name, value)| (name, Some(value)));
            if let Some((name, value)) =
                body.split_once([' ', '\t', '\u{a0}']).filter(|(head, _)| head.len() < name.len())
            {
                let message = format!(
                    "--{name} and its value are one argument, so etcd refuses to start: flag provided but not defined"
                );
                self.report(member::ARGUMENT.finding(message, format!("write --{name}=VALUE")).at(&word.location));
                if let Some(flag) = self.release.flag(name) {
                    self.set(flag, word.with_text(value.trim()), Origin::Flag);
                }
                continue;
            }
            let flag = self.release.flag(name);
            let value = match (inline, flag.map(|flag| flag.kind)) {
                _ if body.is_empty() => continue,
                (Some(value), _) => Some(word.with_text(value)),
                (None, Some(ValueKind::Bool)) => match arguments.next_if(|next| parse_bool(&next.text).is_some()) {
                    Some(next) => {
                        let message = format!(
                            "--{name} takes no separate value, so etcd refuses to start: '{}' is not a valid flag",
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
                },
                (None, _) => arguments.next_if(|next| !next.text.starts_with("--")),
            };
            match (flag, value) {
                (Some(flag), Some(value)) => self.set(flag, value, Origin::Flag),
                (Some(_), None) => {
                    let message =
                        format!("--{name} has no value: etcd takes the next flag for it, or refuses to start");
                    self.report(member::ARGUMENT.finding(message, format!("write --{name}=VALUE")).at(&word.location));
                }
                (None, _) if catalog::is_ignored(name) => {
                    let message = format!("etcd accepts --{name} and ignores it");
                    let fix = if name == "config" { "write --config-file" } else { "remove it" };
                    let finding = member::SETTING_IGNORED.finding(message, fix).at(&word.location);
                    self.report(if name == "config" { finding } else { finding.with_severity(Severity::Warning) });
                }
                (None, value) => self.stray(
                    name,
                    Word { location: word.location.clone(), ..value.unwrap_or_else(|| word.with_text("true")) },
                    Origin::Flag,
                ),
            }
        }
    }

    fn refuse_word(&mut self, word: &Word) {
        if !word.is_known {
            return self.launch.leave_unread(format!("{} may hold more flags", shown(&word.text)));
        }
        let fix = match word.text.chars().next() {
            Some('–' | '—') => "retype the dash as --",
            Some('\\') => "remove the backslash, or the space after it",
            Some('#') => "put the comment on a line of its own",
            Some(character) if super::assignments::is_invisible(character) => "retype the spaces in front of it",
            _ => "remove it, or join it to its flag with no space",
        };
        let text = shown(word.text.split('=').next().unwrap_or_default());
        let message = format!("the argument '{text}' is not a flag, so etcd refuses to start");
        self.report(member::ARGUMENT.finding(message, fix).at(&word.location));
    }

    fn take_variables(&mut self) {
        for (name, value) in self.launch.variables.clone() {
            if name == "ETCD_VERSION" {
                self.judge_version(&value);
            }
            if !name.to_ascii_uppercase().starts_with("ETCD_") || FOREIGN.contains(&name.as_str()) {
                continue;
            }
            let flag = self.release.flag(&flag_name(&name)).filter(|flag| variable_name(flag.name) == name);
            match flag {
                // Before 3.4 the flag just wins.
                Some(flag) if self.has(flag) && self.release < EtcdRelease::V3_4 => {}
                Some(flag) if self.has(flag) => {
                    let message = format!(
                        "{name} is set and so is --{}, so etcd refuses to start, even if they agree",
                        flag.name
                    );
                    let fix = format!("remove --{} from the command line, or the variable", flag.name);
                    self.report(member::FLAG_AND_VARIABLE.finding(message, fix).at(&value.location));
                }
                _ if value.text.is_empty() => {}
                Some(flag) => self.set(flag, value, Origin::Variable),
                None if self.launch.referenced.contains(&name) => {}
                None => self.stray(&name, value, Origin::Variable),
            }
        }
    }

    /// Up to 3.4 etcd takes this for its switch `--version`. A file given alone may be meant for an installer.
    fn judge_version(&mut self, value: &Word) {
        let arrives = self.launch.execution.program.is_some() && self.launch.unread.is_empty();
        let is_refused = value.is_known && !value.text.is_empty() && parse_bool(&value.text).is_none();
        if arrives && is_refused && self.release <= EtcdRelease::V3_4 {
            let message =
                format!("etcd {} refuses to start: it takes ETCD_VERSION for its switch --version", self.release);
            self.report(member::VALUE_INVALID.finding(message, "give the variable another name").at(&value.location));
        }
    }

    fn take_config_file(&mut self, path: &Word, document: &Document, documents: &Documents) {
        let flags = std::mem::take(&mut self.given)
            .into_values()
            .map(|setting| (Origin::Flag, setting.flag, setting.text, setting.location));
        let variables =
            self.launch.variables.iter().filter(|(name, _)| name.starts_with("ETCD_")).filter_map(|(name, word)| {
                let flag = self.release.flag(&flag_name(name)).filter(|flag| flag.name != "config-file")?;
                Some((Origin::Variable, flag, word.text.clone(), word.location.clone()))
            });
        let others: Vec<_> = flags.chain(variables).collect();
        // Whatever else was not read is ignored too.
        self.launch.unread.clear();
        match documents.companion(&path.text, &self.launch.execution.storage(&path.text), &document.path) {
            _ if !path.has_known_file_name() => {
                Lookup::NotRead("its path is filled in at the start").report("the config file", path, self.launch)
            }
            Lookup::Found(file) => {
                self.launch.home = file.text.source.whole();
                config_file::read(&file, self);
            }
            other => other.report("the config file", path, self.launch),
        }
        let differs = |flag: &Flag, text: &str| self.given.get(flag.name).is_none_or(|setting| setting.text != text);
        let ignored: Vec<_> =
            others.iter().filter(|(_, flag, text, _)| !text.is_empty() && differs(flag, text)).collect();
        if let Some((.., place)) = ignored.first() {
            let names = text::list(ignored.iter().map(|(origin, flag, ..)| origin.spell(flag.name)));
            let message = format!("etcd reads only its config file {}, and ignores {names}", shown(&path.text));
            let finding = member::SETTING_IGNORED
                .finding(message, "move what you need into the config file, and remove the rest");
            // The file may say the same.
            let severity = if self.launch.unread.is_empty() { Severity::Warning } else { Severity::Note };
            self.report(finding.at(place).with_severity(severity));
        }
    }

    /// Returns those that another release has.
fn judge_strays(&mut self) -> Vec<ForeignSetting> {
 let mut foreign = Vec::new();
        for (written, value, origin) in std::mem::take(&mut self.strays) {
            let name = if origin == Origin::Variable { flag_name(&written) } else { written.clone() };
            let (release, meant) = (self.release, self.release.meant_by(&name));
            let other_release = Flag::named(&name).filter(|flag| !flag.is_in(release));
            if origin == Origin::Variable && meant.is_none() && other_release.is_none() {
                continue;
            }
            if may_be_new(&name, release) {
                let message = format!(
                    "{} does not exist in etcd {}, and may be new in {release}",
                    shown(&written),
                    release.nearest_known()
                );
                let finding = member::SETTING_UNKNOWN.finding(message, "look for it in etcd --help");
                self.report(finding.at(&value.location).with_severity(Severity::Warning));
                continue;
            }
            let (code, predicate) = match other_release {
                Some(flag) if flag.last < release => {
                    (&member::SETTING_REMOVED, format!("was removed after etcd {}", flag.last))
                }
                Some(flag) => {
                    (&member::SETTING_UNKNOWN, format!("is not in etcd {release}: it came with {}", flag.first))
                }
                None => (&member::SETTING_UNKNOWN, format!("does not exist in etcd {release}")),
            };
            let is_needed = meant.is_some_and(|flag| !self.has(flag));
            let fix = match (meant, release.successor(&name)) {
                (_, Some(Successor::Gate(gate))) => {
                    format!("set the gate {gate} in {} instead", origin.spell("feature-gates"))
                }
                (Some(flag), _) if is_needed => format!("write {}", origin.spell(flag.name)),
                (Some(flag), _) => format!("remove it; the setting that etcd reads is {}", origin.spell(flag.name)),
                _ if name == "debug" => format!("set {} to debug", origin.spell("log-level")),
                _ => "remove it, or name the release that you run with --etcd-version".to_owned(),
            };
            let message = match origin {
                Origin::Flag => format!("--{} {predicate}, so etcd refuses to start", shown(&written)),
                _ => format!("{} {predicate}, and is ignored", shown(&written)),
            };
            // Where the release is a guess, the member may well run the one that reads this setting.
            let may_be_read = other_release.is_some() && self.launch.release.is_none();
            let severity = if origin == Origin::Flag || (is_needed && !may_be_read) {
                Severity::Error
            } else if other_release.is_some() && ["false", "off"].contains(&value.text.as_str()) {
                // The sample files of earlier releases have such switches, and off is what etcd does without them.
                Severity::Note
            } else {
                Severity::Warning
            };
            let is_secret = other_release.or(meant).is_some_and(|flag| flag.kind == ValueKind::Secret);
            let place = if is_secret { value.location.source().whole() } else { value.location.clone() };
            self.report(code.finding(message, fix).at(&place).with_severity(severity));
            if let Some(flag) = meant.filter(|_| is_needed && self.is_mended()) {
                self.set(flag, value, origin); } 
 foreign.extend(other_release.map(|flag| ForeignSetting { flag, origin, location: place })); } foreign } }

fn may_be_new(name: &str, release: EtcdRelease) -> bool {
    release.is_newer_than_known() && Flag::named(name).is_none()
}

fn flag_name(variable: &str) -> String {
    variable.get("ETCD_".len()..).unwrap_or_default().to_ascii_lowercase().replace('_', "-")
}
