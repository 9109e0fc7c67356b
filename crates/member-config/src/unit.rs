//! A systemd service, with its drop-ins and its environment files.

use std::path::{Path, PathBuf};

use report::codes::member;
use report::{Finding, Located, Location};

use super::assignments::{Assignment, Loss, Word, is_invisible, is_name, placeholder};
use super::catalog::{TELLTALES, variable_name};
use super::command::{self};
use super::documents::{Document, Documents, Lookup};
use super::env_file::parse_environment_file;
use super::launch::{Launch, View};
use super::unit_syntax::{Line, parse_unit, split_value};
use super::unit_tree::UnitTree;
use super::{flatcar, quadlet};
use crate::companions::Files;
use crate::program_name::{file_name, is_etcd};

const NO_UNIT: &str = "the unit that this drop-in belongs to was not found";

const KEYS: [&str; 7] = [
    "ExecStart",
    "Environment",
    "EnvironmentFile",
    "User",
    "Group",
    "SupplementaryGroups",
    "WorkingDirectory",
];

/// This is what systemd puts into every service's environment, or into that of one which asks.
const PROVIDED: [&str; 10] = [
    "STATE_DIRECTORY",
    "RUNTIME_DIRECTORY",
    "CONFIGURATION_DIRECTORY",
    "CREDENTIALS_DIRECTORY",
    "LOGS_DIRECTORY",
    "CACHE_DIRECTORY",
    "HOME",
    "USER",
    "PATH",
    "INVOCATION_ID",
];

#[derive(Default)]
struct Service {
    commands: Vec<Vec<Word>>,
    environment: Vec<Assignment>,
    environment_files: Vec<Word>,
}

pub fn read(
    document: &Document,
    documents: &Documents,
    mut launch: Launch,
) -> Result<Vec<Launch>, Finding> {
    let tree = UnitTree::around(document, documents)?;
    launch.execution.working_directory = Some(PathBuf::from("/"));
    let mut service = Service::default();
    let mut container = Vec::new();
    for part in &tree.parts {
        let mut follows_command = false;
        for line in parse_unit(&part.text.source) {
            if line.section == "Container" {
                container.push(line);
                continue;
            }
            if line.section == "Service" {
                launch
                    .execution
                    .service
                    .push((line.key().to_owned(), line.value().to_owned()));
            }
            follows_command = service.take(&line, follows_command, &tree, &mut launch)?;
        }
    }
    service.commands.extend(
        quadlet::command(&container).map(|words| words.iter().map(|it| tree.specify(it)).collect()),
    );
    launch.assign("systemd", service.environment);
    for file in &service.environment_files {
        read_environment_file(file, &tree, documents, &mut launch);
    }
    let is_drop_in =
        !tree.has_unit || (!tree.is_installed() && has_shape_of_drop_in(document, &launch));
    let command = match service.commands.as_slice() {
        [] if is_drop_in && flatcar::is_its_drop_in(&launch, tree.name()) => &vec![
            Word::new(flatcar::WRAPPER, &launch.home),
            Word::new("$ETCD_OPTS", &launch.home),
        ],
        [] if is_drop_in => {
            launch.leave_unread(NO_UNIT);
            launch.take_flags_from_variables();
            return Ok(vec![launch]);
        }
        [] => {
            return Err(refused(
                "it has no ExecStart",
                "add ExecStart= with etcd's path",
                &launch.home,
            ));
        }
        [only] => only,
        [.., last] => {
            let fix = "put an empty ExecStart= line above this one, to clear the earlier command";
            let place = last.first().map_or(&launch.home, |word| &word.location);
            launch
                .findings
                .push(refused("it has more than one ExecStart", fix, place));
            last
        }
    };
    if is_drop_in {
        launch.leave_unread(NO_UNIT);
    }
    let command = expand_command(command, &mut launch);
    run(launch, &command, Files::beside(tree.path(), documents))
}

/// Recognises a drop-in under another name: it has no command or clears the unit's, and has nothing
/// that only a unit has.
fn has_shape_of_drop_in(document: &Document, launch: &Launch) -> bool {
    let first_command = launch
        .execution
        .service
        .iter()
        .find(|(key, _)| key == "ExecStart");
    let is_whole = ["[Install]", "[Container]"]
        .iter()
        .any(|section| document.text.source.text().contains(section));
    first_command.is_none_or(|(_, command)| command.is_empty()) && !is_whole
}

fn run(launch: Launch, command: &[Word], files: Files) -> Result<Vec<Launch>, Finding> {
    let Some((program, arguments)) = command.split_first() else {
        return Ok(Vec::new());
    };
    let has_engine = |(_, value): &(String, String)| {
        ["docker", "podman"]
            .iter()
            .any(|engine| value.contains(engine))
    };
    // kubespray's script that starts the container has etcd's own name.
    let is_disguised = is_etcd(&program.text) && launch.execution.service.iter().any(has_engine);
    let as_script = || command::through_script(launch.clone(), program, arguments, files);
    let mut launches = if is_disguised {
        as_script()
    } else {
        Vec::new()
    };
    if launches.is_empty() {
        launches = command::follow(&launch, command, files);
    }
    if launches.is_empty() && !is_etcd(&program.text) {
        launches = as_script();
    }
    if !launches.is_empty() {
        return Ok(launches);
    }
    let is_likely = crate::arguments::has_telltale(command)
        || command
            .iter()
            .take_while(|word| !word.text.starts_with('-'))
            .any(|word| file_name(&word.text).contains("etcd"))
        || TELLTALES
            .iter()
            .any(|flag| launch.variables.contains_key(&variable_name(flag)));
    if is_likely && !crate::arguments::runs_tool(command) {
        return Ok(vec![command::unfollowed(launch, command)]);
    }
    let message = format!(
        "this starts {}, not an etcd member",
        super::shown(file_name(&program.text))
    );
    let fix = "name the member's own unit, environment file, config file or start script";
    Err(member::FORM.finding(message, fix).at(&program.location))
}

impl Service {
    /// Returns whether a next line of flags would have been meant for the command.
    fn take(
        &mut self,
        line: &Line,
        follows_command: bool,
        tree: &UnitTree,
        launch: &mut Launch,
    ) -> Result<bool, Finding> {
        let place = line.location();
        let written = line.key();
        let specified = |words: Vec<Word>| {
            words
                .iter()
                .map(|word| tree.specify(word))
                .collect::<Vec<_>>()
        };
        if let Some(command) = self.commands.last_mut()
            && follows_command
            && written.starts_with('-')
        {
            self.environment
                .push(Assignment::lost_flag(place, Loss::of_unjoined(place)));
            if launch.view == View::Fixed {
                command.pop_if(|word| word.text == "\\");
                command.extend(specified(line.words_from(0).words));
            }
            return Ok(true);
        }
        let Some(key) = text::closest(written.trim_matches(is_invisible), KEYS)
            .filter(|key| is_meant(written, key))
        else {
            let meant = Assignment::meant_by(&line.text, place, Some(Loss::OutsideEnvironment));
            self.environment
                .extend(meant.filter(|meant| meant.name.starts_with("ETCD_")));
            return Ok(false);
        };
        if key != written {
            let message = format!("systemd ignores this line: it has no key {written}");
            launch.findings.push(
                member::LINE_DROPPED
                    .finding(message, format!("write {key}="))
                    .at(place),
            );
        } else if line.section != "Service" {
            self.environment
                .push(Assignment::lost_flag(place, Loss::WrongSection));
        }
        if (key != written || line.section != "Service") && launch.view == View::Real {
            return Ok(false);
        }
        let value = tree.specify(&Word::new(line.value(), &place.narrow(line.value())));
        let known = Some(value.text.clone()).filter(|text| value.is_known && !text.is_empty());
        match key {
            "ExecStart" if value.text.is_empty() => self.commands.clear(),
            "ExecStart" => {
                let words = line.value_words();
                if let Some(place) = &words.open_quote {
                    return Err(refused(
                        "a quote in ExecStart is not closed",
                        "close the quote",
                        place,
                    ));
                }
                self.commands.push(specified(words.words));
            }
            "Environment" if value.text.is_empty() => self
                .environment
                .retain(|assignment| assignment.name.is_empty()),
            "Environment" => self.take_environment(line, tree),
            "EnvironmentFile" if value.text.is_empty() => self.environment_files.clear(),
            "EnvironmentFile" => self.environment_files.push(value),
            "User" => launch.execution.user = known.map(|user| Located::new(user, &value.location)),
            "WorkingDirectory" => {
                let directory =
                    known.map(|directory| PathBuf::from(directory.trim_start_matches('-')));
                launch.execution.working_directory =
                    directory.filter(|directory| directory.is_absolute());
            }
            _ => launch
                .execution
                .groups
                .extend(value.text.split_whitespace().map(str::to_owned)),
        }
        Ok(key == "ExecStart")
    }

    fn take_environment(&mut self, line: &Line, tree: &UnitTree) {
        let found = line.value_words();
        for (index, word) in found
            .words
            .iter()
            .map(|word| tree.specify(word))
            .enumerate()
        {
            let is_read = found.first_odd_escape.is_none_or(|first| index < first);
            match word
                .text
                .split_once('=')
                .filter(|(name, _)| is_read && is_name(name))
            {
                Some((name, value)) => self
                    .environment
                    .push(Assignment::kept(name, word.with_text(value))),
                // The words of an unquoted `KEY: value` make sense only together.
                None if word.text.ends_with(':') => {
                    self.environment.extend(Assignment::meant_by(
                        line.value(),
                        &word.location,
                        None,
                    ));
                }
                None => {
                    self.environment
                        .extend(Assignment::meant_by(&word.text, &word.location, None))
                }
            }
        }
        if let Some(place) = &found.open_quote {
            let rest = place
                .bytes()
                .and_then(|bytes| place.source().text().get(bytes))
                .unwrap_or_default();
            self.environment
                .extend(Assignment::meant_by(rest, place, Some(Loss::OpenQuote)));
        }
    }
}

/// Tells whether a key that is near one of ours is that one, and not another of systemd's such as
/// `ExecStop`.
fn is_meant(written: &str, key: &str) -> bool {
    strsim::osa_distance(
        &written.trim_matches(is_invisible).to_lowercase(),
        &key.to_lowercase(),
    ) <= 1
}

fn read_environment_file(
    setting: &Word,
    tree: &UnitTree,
    documents: &Documents,
    launch: &mut Launch,
) {
    let (path, is_optional) = setting
        .text
        .strip_prefix('-')
        .map_or((&*setting.text, false), |path| (path, true));
    if !setting.has_known_file_name() || path.contains(['*', '?']) {
        return launch
            .unread
            .push(format!("only systemd knows which file {path} means"));
    }
    if setting.is_known && !Path::new(path).is_absolute() {
        let message =
            format!("systemd ignores EnvironmentFile={path}, which is not an absolute path");
        launch.findings.push(
            member::LINE_DROPPED
                .finding(message, "write an absolute path, without quotes")
                .at(&setting.location),
        );
        return launch.unread.push(format!("systemd does not read {path}"));
    }
    match documents.companion(path, &launch.execution.storage(path), tree.path()) {
        Lookup::Found(file) => match file.encoding_fault(super::Form::EnvironmentFile) {
            None => launch.assign("systemd", parse_environment_file(&file.text.with_mark())),
            Some(finding) => Lookup::Failed(finding).report("EnvironmentFile", setting, launch),
        },
        // A copy of a unit has left its file behind, without which it sets nothing.
        Lookup::Missing
            if is_optional
                && !tree.is_installed()
                && launch.variables.is_empty()
                && needs_variables(launch) =>
        {
            Lookup::NotRead("it is not on this machine").report("EnvironmentFile", setting, launch);
        }
        Lookup::Missing if is_optional => {}
        other => other.report("EnvironmentFile", setting, launch),
    }
}

fn needs_variables(launch: &Launch) -> bool {
    launch
        .execution
        .service
        .iter()
        .any(|(key, value)| key == "ExecStart" && value.contains("${"))
}

/// Strips the prefixes of the program, and fills in `$WORDS` and `${WORD}`.
fn expand_command(command: &[Word], launch: &mut Launch) -> Vec<Word> {
    let Some((first, arguments)) = command.split_first() else {
        return Vec::new();
    };
    let program = first.text.trim_start_matches(['-', '@', ':', '+', '!']);
    let prefixes = &first.text[..first.text.len() - program.len()];
    if prefixes.contains(['+', '!']) {
        launch.execution.user = None;
    }
    let mut expanded = vec![first.with_text(program)];
    for word in arguments.iter().skip(usize::from(prefixes.contains('@'))) {
        match word
            .text
            .strip_prefix('$')
            .filter(|rest| !rest.starts_with(['{', '$']))
        {
            _ if prefixes.contains(':') => expanded.push(word.clone()),
            Some(name) => match launch.expand(name) {
                Some(value) => expanded.extend(split_value(&value)),
                None if launch.unread.is_empty() => {}
                None => expanded.push(word.with_text(placeholder(name))),
            },
            None => expanded.push(expand_braces(word, launch)),
        }
    }
    expanded
}

fn expand_braces(word: &Word, launch: &mut Launch) -> Word {
    let mut expanded = word.with_text("");
    let mut rest = word.text.as_str();
    while let Some((before, after)) = rest.split_once('$') {
        expanded.text.push_str(before);
        let braced = after
            .strip_prefix('{')
            .map(|inside| inside.split_at(inside.find(['}', ':', '$']).unwrap_or(inside.len())));
        let Some((name, tail)) =
            braced.and_then(|(name, tail)| Some((name, tail.strip_prefix('}')?)))
        else {
            expanded.text.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
            continue;
        };
        rest = tail;
        let value = launch.expand(name);
        if value.is_some() || !launch.unread.is_empty() || PROVIDED.contains(&name) {
            expanded
                .text
                .push_str(&value.map_or_else(|| placeholder(name), |value| value.marked(name)));
        } else {
            let message = format!("{name} is not set, so systemd replaces it with nothing");
            let fix = format!(
                "set {name} with Environment= or in an EnvironmentFile, or write the value here"
            );
            launch.findings.push(
                member::VARIABLE_UNSET
                    .finding(message, fix)
                    .at(&word.location),
            );
        }
    }
    expanded.text.push_str(rest);
    expanded.settled()
}

fn refused(why: &str, fix: &str, place: &Location) -> Finding {
    member::START_REFUSED
        .finding(format!("systemd refuses the unit: {why}"), fix)
        .at(place)
}
