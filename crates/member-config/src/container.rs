//! What Pods, Compose and `docker run` have in common: an image, a command, volumes and ports.

use std::ops::RangeInclusive;

use report::codes::member;
use report::{Finding, Located};

use super::assignments::Word;
use super::catalog::{TELLTALES, variable_name};
use super::command::{self};
use super::execution::{Execution, Mount, Storage};
use super::launch::Launch;
use super::{EtcdRelease, Settings};
use crate::companions::Files;
use crate::program_name::{file_name, image_version, is_etcd};
use crate::side::Side;

/// This is the working directory of some releases' images.
const USUAL_DATA: &str = "/var/lib/etcd";

/// Returns the members that a container starts. `name` is the container's or the service's.
pub fn start(
    mut launch: Launch,
    name: &str,
    image: &Word,
    mut command: Vec<Word>,
    files: Files,
) -> Vec<Launch> {
    let is_etcds = is_etcd(&image.text);
    if file_name(&image.text).contains("etcd") || !image.is_known {
        launch.release = image_version(&image.text)
            .map(EtcdRelease::of)
            .or(launch.release);
    }
    if image.text.contains("bitnami") {
        launch.leave_unread("the image's start script sets defaults of its own");
    }
    let execution = &mut launch.execution;
    if execution.working_directory.is_none() {
        let mut mounts = execution
            .container
            .iter()
            .flat_map(|container| &container.mounts);
        let is_mounted = mounts.any(|mount| mount.target.as_path() == USUAL_DATA);
        execution.working_directory = Some(if is_mounted { USUAL_DATA } else { "/" }.into());
    }
    let has_variables = TELLTALES
        .iter()
        .any(|flag| launch.variables.contains_key(&variable_name(flag)));
    let is_meant = name == "etcd" || has_variables || crate::arguments::has_telltale(&command);
    if command
        .first()
        .is_none_or(|word| word.text.starts_with('-'))
        && (is_etcds || is_meant)
    {
        if !is_etcds {
            launch.leave_unread("the image is not etcd's own, and may add settings");
        }
        command.insert(0, Word::new("etcd", &image.location));
    }
    let launches = command::follow(&launch, &command, files);
    // etcd's image also serves as a shell for etcdctl, and a start script mostly has etcd or .sh in
    // its name.
    let has_script = command
        .iter()
        .any(|word| word.text.contains("etcd") || word.text.ends_with(".sh"));
    let is_likely = (is_etcds && has_script)
        || (is_meant && (name.contains("etcd") || image.text.contains("etcd")));
    if launches.is_empty() && is_likely && (has_variables || !crate::arguments::runs_tool(&command))
    {
        return vec![command::unfollowed(launch, &command)];
    }
    launches
}

/// Reads `SOURCE:TARGET:OPTIONS`. Returns None if the place in the container cannot be told.
pub fn short_mount(volume: &Word, storage: impl Fn(&Word) -> Storage) -> Option<Mount> {
    let (source, rest) =
        volume
            .text
            .rsplit_once(":/")
            .map_or((None, volume.text.as_str()), |(source, _)| {
                (
                    Some(volume.with_text(source)),
                    &volume.text[source.len() + 1..],
                )
            });
    let (target, options) = rest.split_once(':').unwrap_or((rest, ""));
    mount(
        source,
        target,
        options.split(',').any(|option| option == "ro"),
        storage,
    )
}

/// A source that is no path is a named volume.
pub fn mount(
    source: Option<Word>,
    target: &str,
    is_read_only: bool,
    storage: impl Fn(&Word) -> Storage,
) -> Option<Mount> {
    let source = source.filter(|source| source.text.starts_with(['/', '.']));
    let is_known =
        target.starts_with('/') && !target.contains('$') && !Word::has_placeholder(target);
    is_known.then(|| Mount {
        target: target.into(),
        storage: source.as_ref().map_or(Storage::Opaque, storage),
        is_read_only,
    })
}

/// Returns the container's side of `ADDRESS:OUTER:INNER/tcp`, where each port may be a range.
pub fn published_ports(mapping: &Word) -> Option<Located<RangeInclusive<u16>>> {
    let inner = mapping.text.rsplit(':').next()?.trim_end_matches("/tcp");
    let (first, last) = inner.split_once('-').unwrap_or((inner, inner));
    Some(Located::new(
        first.parse().ok()?..=last.parse().ok()?,
        &mapping.location,
    ))
}

/// A published port leads to the container's own address, never to its loopback.
pub fn unreached_port(execution: &Execution, settings: &Settings) -> Option<Finding> {
    let container = execution
        .container
        .as_ref()
        .filter(|container| !container.shares_host_network)?;
    let listened = settings.listen(Side::Client)?;
    let port_of = |url: &net::Endpoint| {
        container
            .published
            .iter()
            .find(|ports| ports.value.contains(&url.dial_port()))
    };
    let (url, ports) = listened.iter().find_map(|url| Some((url, port_of(url)?)))?;
    listened.iter().all(|url| url.host.is_loopback()).then(|| {
        let port = url.dial_port();
        let listen = settings.spell(Side::Client.flags().listen);
        let message = format!(
            "port {port} is published, but nothing answers there: etcd listens only on {url} in \
             its container"
        );
        member::PORT_UNREACHED
            .finding(
                message,
                format!("write {}://0.0.0.0:{port} in {listen}", url.scheme),
            )
            .at(&ports.location)
    })
}
