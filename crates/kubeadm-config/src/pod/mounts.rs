//! What the Pod sees of the host's files.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use host::{Host, HostError};
use report::codes::pod;
use report::{Finding, Findings, Located, Location};
use yaml::Node;

use super::generated::clean;
use super::tree::{items, text_at};
use super::{ApiServerPod, Origin};
use crate::kubeadm::{External, FileSetting};

/// This is Linux's own limit.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug)]
pub struct Mount {
    /// This is the path inside the Pod.
    pub path: PathBuf,
    /// This is None unless it is a `hostPath`.
    pub volume: Option<Volume>,
    pub sub_path: PathBuf,
    /// This tells whether it is an `emptyDir`, in a Pod with no other container to fill it.
    pub stays_empty: bool,
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub host_path: Located<PathBuf>,
    /// This is None if the kubelet does not know it.
    pub path_type: Option<PathType>,
}

/// This is what the kubelet demands of a volume's path on the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathType {
    Any,
    Directory,
    DirectoryOrCreate,
    File,
    FileOrCreate,
    /// This is a socket or a device.
    Special,
}

impl PathType {
    fn named(name: Option<&str>) -> Option<Self> {
        Some(match name {
            None => Self::Any,
            Some("Directory") => Self::Directory,
            Some("DirectoryOrCreate") => Self::DirectoryOrCreate,
            Some("File") => Self::File,
            Some("FileOrCreate") => Self::FileOrCreate,
            Some("Socket" | "CharDevice" | "BlockDevice") => Self::Special,
            Some(_) => return None,
        })
    }
}

/// This says why a path inside the Pod is not a file of the host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unseen {
    /// No mount holds it.
    Unmounted,
    /// A link leads to this path, which no mount holds.
    LinksOut(PathBuf),
    /// The `emptyDir` that is mounted at this path holds it.
    InEmptyVolume(PathBuf),
    /// Nothing here can tell, for this reason.
    Unknown(&'static str),
    /// A directory on the way to it could not be looked at.
    Unreadable(HostError),
}

pub fn read(pod: &Node, container: &Node, found: &mut Findings) -> Vec<Mount> {
    let mut refuse = |problem: String, fix: &str, node: &Node| {
        found.add(
            pod::INVALID
                .finding(format!("{problem}, so the kubelet refuses the Pod"), fix)
                .at(&node.location),
        );
    };
    let mut volumes = HashMap::new();
    let mut mounts = Vec::new();
    let mut taken = HashSet::new();
    let is_alone =
        items(pod, "spec.containers").len() + items(pod, "spec.initContainers").len() == 1;
    let stays_empty = |node: &&Node| is_alone && node.get("emptyDir").is_some();
    let empty: HashSet<_> = items(pod, "spec.volumes")
        .iter()
        .filter(stays_empty)
        .filter_map(|node| text_at(node, "name"))
        .collect();
    for node in items(pod, "spec.volumes") {
        let name = text_at(node, "name").unwrap_or("");
        let volume = node.get("hostPath").map(|section| Volume {
            host_path: Located::new(
                text_at(section, "path").unwrap_or("").into(),
                &section.get("path").unwrap_or(node).location,
            ),
            path_type: PathType::named(text_at(section, "type")),
        });
        if let Some((problem, fix)) = objection(name, volume.as_ref()) {
            refuse(format!("the volume {name:?} {problem}"), fix, node);
        }
        if volumes.insert(name, volume).is_some() {
            refuse(format!("two volumes are named {name}"), "rename one", node);
        }
    }
    for node in items(container, "volumeMounts") {
        let name = text_at(node, "name").unwrap_or("");
        let path = text_at(node, "mountPath");
        match (volumes.get(name), path) {
            (None, _) => refuse(
                format!("no volume is named {name:?}"),
                "add it under volumes, or correct the name",
                node,
            ),
            (_, None) => refuse(format!("the mount {name} has no mountPath"), "add it", node),
            (_, Some(path)) if !taken.insert(path) => {
                let fix = "remove one; kubeadm itself mounts certificatesDir and the directories \
                           of etcd.external's files";
                refuse(format!("two volumes are mounted at {path}"), fix, node);
            }
            (Some(volume), Some(path)) => {
                let sub_path = text_at(node, "subPath").unwrap_or("").into();
                mounts.push(Mount {
                    path: clean(path).into(),
                    volume: volume.clone(),
                    sub_path,
                    stays_empty: empty.contains(name),
                });
            }
        }
    }
    mounts
}

fn objection(name: &str, volume: Option<&Volume>) -> Option<(&'static str, &'static str)> {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    if !(1..=63).contains(&name.len())
        || !name.chars().all(is_allowed)
        || name.starts_with('-')
        || name.ends_with('-')
    {
        return Some((
            "has a name that is not valid",
            "use up to 63 lower-case letters, digits and -",
        ));
    }
    let Volume {
        host_path: Located { value: path, .. },
        path_type,
    } = volume?;
    if path.as_os_str().is_empty() || path.components().any(|part| part == Component::ParentDir) {
        return Some((
            "has a host path that is empty or holds ..",
            "write an absolute path",
        ));
    }
    path_type.is_none().then_some((
        "has a type that is not known",
        "write DirectoryOrCreate, Directory or File",
    ))
}

impl ApiServerPod {
    /// Returns the path on the host of what the Pod opens at `path`, whether or not a file is
    /// there. Links are followed as inside the Pod, and not at all without a host. The result is
    /// for [`Host::resolve`].
    pub fn host_path(&self, host: Option<&dyn Host>, path: &Path) -> Result<PathBuf, Unseen> {
        if self.origin == Origin::UnpatchedConfig {
            return Err(Unseen::Unknown(
                "the patches, which were not applied, may change the mounts",
            ));
        }
        if self.is_filled_in_later(&path.to_string_lossy()) {
            return Err(Unseen::Unknown("the kubelet fills in a part of its path"));
        }
        // The image's working directory is its root.
        let mut inside = PathBuf::from("/");
        let mut pending = reversed_parts(path);
        let mut links = 0;
        while let Some(part) = pending.pop() {
            if part == ".." {
                inside.pop();
                continue;
            }
            // The runtime follows the links of a mount's own path on the host.
            let is_mount = self
                .mounts
                .iter()
                .any(|mount| mount.path == inside.join(&part));
            let directory = if !is_mount && links < MAX_LINKS {
                self.behind_mount(&inside).ok()
            } else {
                None
            };
            let link = match host.zip(directory) {
                Some((host, directory)) => host
                    .read_link(&host.resolve(&directory).join(&part))
                    .map_err(Unseen::Unreadable)?,
                None => None,
            };
            match link {
                Some(target) => {
                    links += 1;
                    if target.is_absolute() {
                        inside = PathBuf::from("/");
                    }
                    pending.extend(reversed_parts(&target));
                }
                None => inside.push(part),
            }
        }
        match self.behind_mount(&inside) {
            Err(Unseen::Unmounted) if links > 0 => Err(Unseen::LinksOut(inside)),
            other => other,
        }
    }

    /// Works as [`Self::host_path`] does, but a link that leads the host to the same end stands for
    /// that end, as it does for the user.
    pub fn host_file(&self, host: Option<&dyn Host>, path: &Path) -> Result<PathBuf, Unseen> {
        let end = self.host_path(host, path)?;
        let (Some(host), Ok(link)) = (host, self.host_path(None, path)) else {
            return Ok(end);
        };
        let real = |path: &Path| {
            host.real_path(&host.resolve(path))
                .map_err(Unseen::Unreadable)
        };
        Ok(if link == end || real(&link)? == real(&end)? {
            link
        } else {
            end
        })
    }

    /// Returns the mounts that it needs to see etcd's files as `model` does.
    pub fn mounts_lacking(&self, etcd: &External, model: &Self, host: &dyn Host) -> Vec<NewMount> {
        let mut pod = self.clone();
        let mut added = Vec::new();
        for file in FileSetting::ALL
            .into_iter()
            .filter_map(|setting| etcd.file(setting))
        {
            // Each round follows one more link.
            for _ in 0..MAX_LINKS {
                let end = match pod.host_path(Some(host), &file.value) {
                    Err(Unseen::Unmounted) => file.value.clone(),
                    Err(Unseen::LinksOut(target)) => target,
                    _ => break,
                };
                let Some(inside) = end
                    .parent()
                    .filter(|directory| directory.is_absolute() && directory.parent().is_some())
                else {
                    break;
                };
                let directory = model
                    .behind_mount(inside)
                    .unwrap_or_else(|_| inside.to_owned());
                let volume = Volume {
                    host_path: Located::new(directory.clone(), &file.location),
                    path_type: Some(PathType::DirectoryOrCreate),
                };
                pod.mounts.push(Mount {
                    path: inside.to_owned(),
                    volume: Some(volume),
                    sub_path: PathBuf::new(),
                    stays_empty: false,
                });
                added.push(NewMount {
                    on_host: directory,
                    in_pod: inside.to_owned(),
                });
            }
        }
        added
    }

    fn behind_mount(&self, inside: &Path) -> Result<PathBuf, Unseen> {
        let holders = self
            .mounts
            .iter()
            .filter_map(|mount| Some((mount, inside.strip_prefix(&mount.path).ok()?)));
        let (mount, rest) = holders
            .min_by_key(|(_, rest)| rest.as_os_str().len())
            .ok_or(Unseen::Unmounted)?;
        if mount.stays_empty {
            return Err(Unseen::InEmptyVolume(mount.path.clone()));
        }
        let volume = mount
            .volume
            .as_ref()
            .ok_or(Unseen::Unknown("it is in a volume that is not a hostPath"))?;
        Ok(volume
            .host_path
            .value
            .iter()
            .chain(&mount.sub_path)
            .chain(rest)
            .collect())
    }

    /// Tells whether a value uses a variable that only the kubelet knows.
    pub fn is_filled_in_later(&self, value: &str) -> bool {
        let is_open = |rest: &str| {
            rest.split_once(')')
                .and_then(|(name, _)| self.variable(name))
                .is_some_and(|variable| variable.value.is_none())
        };
        value.split("$(").skip(1).any(is_open)
    }
}

impl Unseen {
    /// Returns an error, or a skipped check. `setting` is how the user names the file, such as
    /// `--etcd-cafile`.
    pub fn explain(&self, pod: &ApiServerPod, setting: &str, file: &Located<PathBuf>) -> Findings {
        let title = format!("{setting} {}", file.value.display());
        match self {
            Self::Unknown(reason) => Findings::skipped(
                format!("whether the API server's Pod sees {title}"),
                *reason,
            ),
            Self::Unreadable(error) => {
                error.prevents(format!("whether the API server's Pod sees {title}"))
            }
            Self::Unmounted => unmounted(pod, &title, &file.value, &file.location).into(),
            Self::InEmptyVolume(directory) => {
                let message = format!(
                    "{title} is in the emptyDir at {}, which nothing fills",
                    directory.display()
                );
                let fix = "mount a hostPath volume there in its place";
                pod::FILE_UNSEEN
                    .finding(message, fix)
                    .at(&file.location)
                    .into()
            }
            Self::LinksOut(target) => {
                let message = format!(
                    "{title} is a link to {}, which is not mounted in the API server's Pod",
                    target.display()
                );
                let fix = format!(
                    "replace the link with the file itself, or {}",
                    how_to_mount(pod, target)
                );
                pod::FILE_UNSEEN
                    .finding(message, fix)
                    .at(&file.location)
                    .into()
            }
        }
    }
}

fn unmounted(pod: &ApiServerPod, title: &str, path: &Path, place: &Location) -> Finding {
    if path.is_relative() {
        let message =
            format!("{title} is not an absolute path, and the API server's Pod has no such file");
        return pod::FILE_UNSEEN
            .finding(message, "write an absolute path")
            .at(place);
    }
    let starts_alike = |mount: &&Mount| {
        path.to_string_lossy()
            .starts_with(&*mount.path.to_string_lossy())
    };
    let cause = match pod.mounts.iter().find(starts_alike) {
        Some(mount) if pod.origin != Origin::Manifest => {
            format!(
                ": kubeadm treats its directory as a part of {}, and does not mount it",
                mount.path.display()
            )
        }
        _ => String::new(),
    };
    pod::FILE_UNSEEN
        .finding(
            format!("{title} is in no mount of the API server's Pod{cause}"),
            how_to_mount(pod, path),
        )
        .at(place)
}

fn how_to_mount(pod: &ApiServerPod, file: &Path) -> String {
    let directory = file
        .parent()
        .filter(|directory| directory.parent().is_some())
        .unwrap_or(file)
        .display();
    match pod.origin {
        Origin::Manifest => {
            format!(
                "add a hostPath volume for {directory} to the manifest, and mount it at the same \
                 path"
            )
        }
        _ => format!(
            "add an item to apiServer.extraVolumes with a name, and with {directory} as its \
             hostPath and mountPath"
        ),
    }
}

fn reversed_parts(path: &Path) -> Vec<OsString> {
    let named = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components()
        .filter(named)
        .rev()
        .map(|part| part.as_os_str().to_owned())
        .collect()
}

/// This is a directory of the host that a Pod is to be given.
pub struct NewMount {
    pub on_host: PathBuf,
    pub in_pod: PathBuf,
}
