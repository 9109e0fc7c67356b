//! The command lines of `docker run`, `podman run`, `nerdctl run` and `ctr run`.

use std::collections::BTreeMap;
use std::sync::Arc;

use report::codes::member;
use report::{Located, Source};

use super::assignments::{Assignment, Loss, Word, is_name, placeholder};
use super::documents::Lookup;
use super::execution::{Container, Mount, Storage};
use super::launch::Launch;
use super::{Form, Starter, container, shown};
use crate::arguments::flag_of;
use crate::companions::Files;
use crate::program_name::{file_name, is_etcd};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Docker,
    Podman,
    Ctr,
}

/// These are the options that take no value. All others take one.
const SWITCHES: &str = "rm detach interactive tty quiet privileged init read-only publish-all \
                        no-healthcheck oom-kill-disable sig-proxy disable-content-trust \
                        use-api-socket replace rmi env-host no-hosts no-hostname http-proxy \
                        read-only-tmpfs tls-verify rootfs passwd unsetenv-all net-host null-io \
                        no-pivot seccomp cni local allow-new-privs remap-labels \
                        privileged-without-host-devices";

const LETTERS: [(char, &str); 11] = [
    ('d', "detach"),
    ('i', "interactive"),
    ('t', "tty"),
    ('q', "quiet"),
    ('P', "publish-all"),
    ('e', "env"),
    ('v', "volume"),
    ('p', "publish"),
    ('u', "user"),
    ('w', "workdir"),
    ('h', "hostname"),
];

impl Engine {
    fn name(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
            Self::Ctr => "ctr",
        }
    }
}

/// Returns the engine and what follows `run`, if the command starts a container.
pub fn split<'a>(program: &Word, arguments: &'a [Word]) -> Option<(Engine, &'a [Word])> {
    let engine = match file_name(&program.text) {
        "docker" | "docker-current" | "nerdctl" => Engine::Docker,
        "podman" => Engine::Podman,
        "ctr" => Engine::Ctr,
        name if Word::is_placeholder(name) => Engine::Docker,
        _ => return None,
    };
    let verb = arguments
        .iter()
        .position(|word| word.text == "run" || word.text == "create")?;
    let is_option = |index: usize| arguments[index].text.starts_with('-');
    let is_global = |index| {
        is_option(index)
            || arguments[index].text == "container"
            || (index > 0 && is_option(index - 1))
    };
    (0..verb)
        .all(is_global)
        .then(|| (engine, &arguments[verb + 1..]))
}

pub fn read(engine: Engine, words: &[Word], launch: Launch, files: Files) -> Vec<Launch> {
    let mut run = Run::new(engine, launch, files);
    let Some((image, command)) = run.take_options(words) else {
        return Vec::new();
    };
    let command = command
        .get(usize::from(engine == Engine::Ctr)..)
        .unwrap_or_default();
    run.start(image, command)
}

/// Returns the names and values that `--env-file` gives Docker.
pub fn read_engine_env_file(text: &str) -> Vec<(String, String)> {
    let source = Source::new("text", text);
    let files = Files {
        documents: None,
        referrer: "".as_ref(),
    };
    let mut run = Run::new(
        Engine::Docker,
        Launch::new(super::launch::View::Real, Form::Unit, &source.whole()),
        files,
    );
    run.take_lines(&source);
    run.launch
        .variables
        .into_iter()
        .map(|(name, value)| (name, value.text))
        .collect()
}

struct Run<'a> {
    engine: Engine,
    files: Files<'a>,
    launch: Launch,
    /// These are the caller's variables.
    outer: BTreeMap<String, Word>,
    /// This tells whether the caller may have more.
    is_open: bool,
    container: Container,
    /// They are kept under their long names.
    options: Vec<(String, Word)>,
}

impl<'a> Run<'a> {
    /// The container gets nothing of the caller's but what the options hand over.
    fn new(engine: Engine, mut launch: Launch, files: Files<'a>) -> Self {
        let outer = std::mem::take(&mut launch.variables);
        let outer_unread = std::mem::take(&mut launch.unread);
        let is_open = !outer_unread.is_empty() || launch.form == Form::Script;
        Self {
            engine,
            files,
            launch,
            outer,
            is_open,
            container: Container::default(),
            options: Vec::new(),
        }
    }

    /// Returns the image, and what follows it.
    fn take_options<'w>(&mut self, mut words: &'w [Word]) -> Option<(&'w Word, &'w [Word])> {
        loop {
            let (word, rest) = words.split_first()?;
            words = rest;
            let Some((name, inline)) = self.option(word) else {
                if word.is_known || is_image(word, rest, self.engine) {
                    return Some((word, rest));
                }
                self.launch.leave_unread(format!(
                    "{} may hold more options of the container",
                    shown(&word.text)
                ));
                self.container.has_unread_mounts = true;
                continue;
            };
            let value = match inline {
                Some(value) => word.with_text(value),
                None if is_switch(name) => word.with_text("true"),
                None => words.split_off_first()?.clone(),
            };
            self.options.push((name.to_owned(), value));
        }
    }

    /// Returns the long name, and a value in the same word. Of several letters, all but the last
    /// are taken here.
    fn option<'w>(&mut self, word: &'w Word) -> Option<(&'w str, Option<&'w str>)> {
        let letters = word.text.strip_prefix('-')?;
        let is_long =
            letters.starts_with('-') || letters.starts_with("name") || letters.starts_with("net");
        if is_long || is_switch(letters) || (self.engine == Engine::Ctr && letters.len() > 2) {
            let long = letters.trim_start_matches('-');
            return Some(
                long.split_once('=')
                    .map_or((long, None), |(name, value)| (name, Some(value))),
            );
        }
        for (at, letter) in letters.char_indices() {
            let name = LETTERS
                .iter()
                .find(|(short, _)| *short == letter)
                .map_or("", |(_, name)| name);
            let rest = &letters[at + letter.len_utf8()..];
            if !is_switch(name) || rest.is_empty() || rest.starts_with('=') {
                return Some((
                    name,
                    Some(rest.trim_start_matches('=')).filter(|rest| !rest.is_empty()),
                ));
            }
            self.options.push((name.to_owned(), word.with_text("true")));
        }
        None
    }

    fn start(mut self, image: &Word, arguments: &[Word]) -> Vec<Launch> {
        let mut options = std::mem::take(&mut self.options);
        // Single variables win over files, wherever they stand.
        options.sort_by_key(|(name, _)| name == "env");
        let mut command = Vec::new();
        let mut name = String::new();
        let mut user = None;
        let mut directory = None;
        for (option, value) in options {
            if !self.launch.afford(32 * self.outer.len()) {
                return Vec::new();
            }
            match option.as_str() {
                "env" => self.set(&value),
                "env-file" => self.read_env_file(&value),
                "env-host" => self.launch.variables.extend(self.outer.clone()),
                "volume" => self.mount(container::short_mount(&value, host_storage)),
                "mount" => self.mount(long_mount(&value)),
                "tmpfs" => self.mount(container::short_mount(&value, host_storage).map(scratch)),
                "volumes-from" | "secret" => self.container.has_unread_mounts = true,
                "publish" => self
                    .container
                    .published
                    .extend(container::published_ports(&value)),
                "net" | "network" => self.container.shares_host_network = value.text == "host",
                "net-host" => self.container.shares_host_network = value.text != "false",
                "entrypoint" => command = entrypoint(&value),
                "detach" => self.launch.is_detached = value.text != "false",
                "name" => name = value.text,
                // podman may map users to others on the host.
                "user" => {
                    user = Some(value).filter(|user| user.is_known && self.engine != Engine::Podman)
                }
                "workdir" | "cwd" => directory = Some(value.text.into()),
                _ => {}
            }
        }
        command.extend_from_slice(arguments);
        let execution = &mut self.launch.execution;
        execution.user = None;
        execution.groups = Vec::new();
        if let Some(user) = user {
            let (name, group) = user.text.split_once(':').unwrap_or((&user.text, "0"));
            execution.user = Some(Located::new(name.to_owned(), &user.location));
            execution.groups = vec![group.to_owned()];
        }
        execution.working_directory = directory;
        execution.container = Some(self.container);
        execution.starter = Starter::Wrapper;
        container::start(self.launch, &name, image, command, self.files)
    }

    fn mount(&mut self, mount: Option<Mount>) {
        self.container.has_unread_mounts |= mount.is_none();
        self.container.mounts.extend(mount);
    }

    /// Takes `NAME=value`, or `NAME` for the caller's own value.
    fn set(&mut self, word: &Word) {
        let assignment = match word.text.split_once('=') {
            Some((name, value)) if is_name(name) => {
                Some(Assignment::kept(name, word.with_text(value)))
            }
            None if is_name(&word.text) => {
                let unknown = self
                    .is_open
                    .then(|| word.with_text(placeholder(&word.text)));
                self.outer
                    .get(&word.text)
                    .cloned()
                    .or(unknown)
                    .map(|value| Assignment::kept(&word.text, value))
            }
            None if word.text.ends_with('*') => {
                let prefix = word.text.trim_end_matches('*');
                let passed = self
                    .outer
                    .iter()
                    .filter(|(name, _)| name.starts_with(prefix));
                return self
                    .launch
                    .variables
                    .extend(passed.map(|(name, value)| (name.clone(), value.clone())));
            }
            _ if !word.is_known => {
                return self
                    .launch
                    .leave_unread(format!("{} may set anything", shown(&word.text)));
            }
            _ => Assignment::meant_by(&word.text, &word.location, None),
        };
        self.launch
            .assign(self.engine.name(), Vec::from_iter(assignment));
    }

    fn read_env_file(&mut self, path: &Word) {
        match self.files.look_up(path, &self.launch) {
            Lookup::Found(file) => match file.encoding_fault(Form::EnvironmentFile) {
                None if self.engine == Engine::Docker => self.take_lines(&file.text.source),
                None => self.take_lines(&file.text.with_mark()),
                Some(finding) => {
                    Lookup::Failed(finding).report("--env-file", path, &mut self.launch)
                }
            },
            other => other.report("--env-file", path, &mut self.launch),
        }
    }

    /// Each line is taken as it stands: with its quotes, and with no `export` and no continuation.
    fn take_lines(&mut self, source: &Arc<Source>) {
        let mut assignments = Vec::new();
        let mut next = 0;
        for raw in source.text().split_inclusive('\n') {
            let line = raw.trim_end_matches(['\n', '\r']);
            let start = next;
            next += raw.len();
            let bare = line.trim_start();
            let place = source.locate(start..start + line.len());
            let (name, value) = bare.split_once('=').unwrap_or((bare, ""));
            if bare.is_empty() || bare.starts_with('#') {
            } else if is_name(bare) {
                self.set(&Word::new(bare, &place))
            } else if is_name(name) {
                let end = start + line.len();
                assignments.push(Assignment::kept(
                    name,
                    Word::new(value, &source.locate(end - value.len()..end)),
                ));
            } else if self.engine == Engine::Docker && name.contains([' ', '\t']) {
                let message =
                    "docker refuses this --env-file: the name of a variable holds a space";
                let fix = "write KEY=value, with no export and no space around =";
                if !self
                    .launch
                    .findings
                    .iter()
                    .any(|finding| finding.message == message)
                {
                    self.launch
                        .findings
                        .push(member::START_REFUSED.finding(message, fix).at(&place));
                }
                assignments.extend(
                    Assignment::meant_by(bare, &place, None)
                        .map(|it| Assignment { loss: None, ..it }),
                );
            } else {
                assignments.extend(Assignment::meant_by(bare, &place, Some(Loss::NoAssignment)))
            }
        }
        self.launch.assign(self.engine.name(), assignments);
    }
}

fn is_switch(name: &str) -> bool {
    SWITCHES.split_whitespace().any(|switch| switch == name)
}

/// Tells whether an unknown word is the image, and not more options.
fn is_image(word: &Word, rest: &[Word], engine: Engine) -> bool {
    let is_command = |next: &Word| {
        flag_of(next).is_some_and(|flag| flag.name != "name")
            || (is_etcd(&next.text) && !next.text.contains(':'))
    };
    word.text.contains([':', '/'])
        || word.text.to_ascii_lowercase().contains("image")
        || rest
            .get(usize::from(engine == Engine::Ctr))
            .is_none_or(is_command)
}

/// podman also takes a JSON list.
fn entrypoint(value: &Word) -> Vec<Word> {
    let words = serde_json::from_str::<Vec<String>>(&value.text)
        .unwrap_or_else(|_| vec![value.text.clone()]);
    words
        .into_iter()
        .filter(|word| !word.is_empty())
        .map(|word| value.with_text(word))
        .collect()
}

fn host_storage(source: &Word) -> Storage {
    if source.is_known && source.text.starts_with('/') {
        Storage::Host(source.text.clone().into())
    } else {
        Storage::Opaque
    }
}

fn scratch(mount: Mount) -> Mount {
    Mount {
        storage: Storage::Scratch,
        ..mount
    }
}

/// Reads a mount of the form `type=bind,src=SOURCE,dst=TARGET,readonly`.
fn long_mount(value: &Word) -> Option<Mount> {
    let fields = || {
        value
            .text
            .split(',')
            .map(|field| field.split_once('=').unwrap_or((field, "true")))
    };
    let field = |keys: &[&str]| {
        fields()
            .find(|(key, _)| keys.contains(key))
            .map(|(_, value)| value)
    };
    let is_read_only = field(&["readonly", "ro"])
        .is_some_and(|value| value == "true" || value == "1")
        || field(&["options"])
            .is_some_and(|options| options.split(':').any(|option| option == "ro"));
    let source = field(&["source", "src"]).map(|source| value.with_text(source));
    let mount = container::mount(
        source,
        field(&["target", "destination", "dst"])?,
        is_read_only,
        host_storage,
    )?;
    Some(if field(&["type"]) == Some("tmpfs") {
        scratch(mount)
    } else {
        mount
    })
}
