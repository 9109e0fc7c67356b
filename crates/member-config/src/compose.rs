//! The etcd services of a Compose file.

use std::collections::BTreeMap;
use std::path::Path;

use report::{Finding, Located};
use yaml::{Entry, Node};

use super::assignments::{Assignment, Word, is_name, placeholder};
use super::documents::{Document, Documents, Lookup};
use super::dotenv::{Variables, interpolate, parse_dotenv};
use super::execution::{Container, Mount, Storage};
use super::launch::{Launch, View};
use super::pod::{items, text};
use super::{Form, container};
use crate::companions::Files;

struct Project<'a> {
    document: &'a Document,
    documents: &'a Documents<'a>,
    /// These come from `.env`.
    variables: Variables,
}

pub fn read(
    top: &Node,
    document: &Document,
    documents: &Documents,
    view: View,
) -> Result<Vec<Launch>, Finding> {
    let dotenv = document.path.with_file_name(".env");
    let assignments = if documents.host().is_file(&dotenv)? {
        parse_dotenv(
            &documents.open(&dotenv)?.text.source,
            &Variables::new(Vec::new()),
        )
    } else {
        Vec::new()
    };
    let variables = Variables::new(assignments);
    let project = Project {
        document,
        documents,
        variables,
    };
    // The first format had its services at the top.
    let services = top.get("services").unwrap_or(top).entries();
    Ok(services
        .iter()
        .flat_map(|service| project.launches(service, view))
        .collect())
}

impl Project<'_> {
    fn launches(&self, Entry { key, node: service }: &Entry, view: View) -> Vec<Launch> {
        let mut launch = Launch::new(view, Form::Compose, &key.location);
        if service.get("extends").is_some() {
            launch.unread.push("the service extends another".to_owned());
        }
        let files = service.get("env_file").into_iter().flat_map(|node| {
            if node.text().is_some() {
                std::slice::from_ref(node)
            } else {
                node.items()
            }
        });
        files.for_each(|file| self.read_env_file(file, &mut launch));
        if let Some(environment) = service.get("environment") {
            let filled = |it: Assignment| Assignment {
                value: without_swarm_templates(&it.value),
                ..it
            };
            launch.assign(
                "Compose",
                self.assignments(environment)
                    .into_iter()
                    .map(filled)
                    .collect(),
            );
        }
        if let Some(user) = service
            .get("user")
            .map(|user| self.word(user))
            .filter(|user| user.is_known)
        {
            let (name, group) = user.text.split_once(':').unwrap_or((&user.text, "0"));
            launch.execution.user = Some(Located::new(name.to_owned(), &user.location));
            launch.execution.groups = vec![group.to_owned()];
        }
        launch.execution.working_directory = text(service, "working_dir").map(Into::into);
        let volumes = items(service, "volumes")
            .iter()
            .map(|volume| self.mount(volume))
            .collect::<Vec<_>>();
        let ports = items(service, "ports")
            .iter()
            .map(|port| port.get("target").unwrap_or(port));
        launch.execution.container = Some(Container {
            has_unread_mounts: volumes.iter().any(Option::is_none)
                || ["volumes_from", "extends", "secrets", "configs"]
                    .iter()
                    .any(|key| service.get(key).is_some()),
            mounts: volumes.into_iter().flatten().collect(),
            shares_host_network: text(service, "network_mode").or(text(service, "net"))
                == Some("host"),
            published: ports
                .filter_map(|port| container::published_ports(&self.word(port)))
                .collect(),
        });

        let command: Vec<_> = ["entrypoint", "command"]
            .iter()
            .filter_map(|key| service.get(key))
            .flat_map(|node| self.words(node))
            .collect();
        let image = service
            .get("image")
            .map_or(Word::new("", &key.location), |image| self.word(image));
        let image = Word {
            location: key.location.clone(),
            ..image
        };
        container::start(
            launch,
            &key.value,
            &image,
            command,
            Files::beside(&self.document.path, self.documents),
        )
    }

    fn word(&self, node: &Node) -> Word {
        interpolate(
            &Word::new(node.text().unwrap_or_default(), &node.location),
            &self.variables,
            &BTreeMap::new(),
        )
    }

    /// Splits a string as Compose does: as a shell would, but with nothing more expanded.
    fn words(&self, node: &Node) -> Vec<Word> {
        if node.text().is_none() {
            return node.items().iter().map(|item| self.word(item)).collect();
        }
        let whole = self.word(node);
        let word = |text: String| Word {
            location: whole.location.narrow(&text),
            ..whole.with_text(text)
        };
        shlex::split(&whole.text).map_or_else(
            || vec![whole.clone()],
            |words| words.into_iter().map(word).collect(),
        )
    }

    fn assignments(&self, environment: &Node) -> Vec<Assignment> {
        let passed_on = |name: &str, node: &Node| {
            let word = Word::new(format!("${{{name}}}"), &node.location);
            Assignment::kept(name, interpolate(&word, &self.variables, &BTreeMap::new()))
        };
        let from_map = environment.entries().iter().map(|Entry { key, node }| {
            if node.is_null() {
                passed_on(&key.value, node)
            } else {
                Assignment::kept(&*key.value, self.word(node))
            }
        });
        let from_list = environment.items().iter().filter_map(|item| {
            let word = match item.entries() {
                [Entry { key, node }] => Word::new(
                    format!("{}: {}", key.value, self.word(node).text),
                    &key.location,
                ),
                _ => self.word(item),
            };
            match word.text.split_once('=') {
                Some((name, value)) if is_name(name) => {
                    Some(Assignment::kept(name, word.with_text(value)))
                }
                None if is_name(&word.text) => Some(passed_on(&word.text, item)),
                _ => Assignment::meant_by(&word.text, &word.location, None),
            }
        });
        from_map.chain(from_list).collect()
    }

    fn read_env_file(&self, file: &Node, launch: &mut Launch) {
        let path = self.word(file.get("path").unwrap_or(file));
        match self
            .documents
            .companion(&path.text, &self.storage(&path), &self.document.path)
        {
            Lookup::Found(found) => match found.encoding_fault(Form::EnvironmentFile) {
                None => launch.assign("Compose", parse_dotenv(&found.text.source, &self.variables)),
                Some(finding) => Lookup::Failed(finding).report("env_file", &path, launch),
            },
            Lookup::Missing if file.get("required").and_then(Node::bool) == Some(false) => {}
            other => other.report("env_file", &path, launch),
        }
    }

    fn storage(&self, path: &Word) -> Storage {
        match &path.text {
            text if !path.is_known || text.starts_with('~') => Storage::Opaque,
            text if text.starts_with('/') => Storage::Host(text.into()),
            text => Storage::Local(
                self.document
                    .path
                    .parent()
                    .unwrap_or(Path::new(""))
                    .join(text),
            ),
        }
    }

    /// Returns None if the place in the container cannot be told.
    fn mount(&self, volume: &Node) -> Option<Mount> {
        let storage = |source: &Word| self.storage(source);
        let Some(target) = volume.get("target") else {
            return container::short_mount(&self.word(volume), storage);
        };
        let source = volume.get("source").map(|source| self.word(source));
        let is_read_only = volume.get("read_only").and_then(Node::bool) == Some(true);
        let mount = container::mount(source, &self.word(target).text, is_read_only, storage)?;
        Some(if text(volume, "type") == Some("tmpfs") {
            Mount {
                storage: Storage::Scratch,
                ..mount
            }
        } else {
            mount
        })
    }
}

/// Marks `{{.Task.Slot}}` and the like as unknown, since Swarm fills them in.
fn without_swarm_templates(value: &Word) -> Word {
    let is_swarms = |inside: &str| {
        [".Task.", ".Service.", ".Node."]
            .iter()
            .any(|start| inside.trim().starts_with(start))
    };
    let mut parts = value.text.split("{{");
    let first = parts.next().unwrap_or_default().to_owned();
    let text = parts.fold(first, |text, part| {
        match part
            .split_once("}}")
            .filter(|(inside, _)| is_swarms(inside))
        {
            Some((inside, rest)) => text + &placeholder(inside) + rest,
            None => text + "{{" + part,
        }
    });
    Word {
        text,
        ..value.clone()
    }
    .settled()
}
