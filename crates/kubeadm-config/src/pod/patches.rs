//! kubeadm's directory of patches: which files count, and in what order.

use std::path::{Path, PathBuf};

use host::{Host, HostError, files};
use report::codes::{general, pod};
use report::{Finding, Findings, Located, Location, value_or_report};
use yaml::Node;

use super::tree::MAX_VALUES;
use super::{json_patch, merge_patch, tree};
use crate::pod::tree::refuse;

const TARGET: &str = "kube-apiserver";
const OTHER_TARGETS: [&str; 6] = [
    "etcd",
    "kube-controller-manager",
    "kube-scheduler",
    "kubeletconfiguration",
    "corednsdeployment",
    "kubeproxydaemonset",
];

/// A real directory has a handful.
const MAX_FILES: usize = 1000;
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy)]
enum PatchType {
    Strategic,
    Merge,
    Json,
}

/// Returns None if kubeadm would stop.
pub fn apply(
    pod: &Node,
    directory: &Located<PathBuf>,
    host: &dyn Host,
    found: &mut Findings,
) -> Option<Node> {
    let patched = apply_all(pod.clone(), directory, host, found);
    value_or_report(patched, &mut found.list)
}

fn apply_all(
    mut pod: Node,
    directory: &Located<PathBuf>,
    host: &dyn Host,
    found: &mut Findings,
) -> Result<Node, Finding> {
    let mut applied = 0;
    for path in files_in(directory, host)? {
        let name = path
            .file_name()
            .map_or_else(String::new, |name| name.to_string_lossy().into_owned());
        let place = Location::of_file(&path);
        let is_ours = name.starts_with(TARGET);
        let is_read = is_ours || OTHER_TARGETS.iter().any(|target| name.starts_with(target));
        if !is_read || !(name.ends_with(".yaml") || name.ends_with(".json")) {
            let message = format!("kubeadm ignores {name}, whose name is not that of a patch");
            let finding = pod::PATCH_IGNORED.finding(
                message,
                format!("rename it to {TARGET}[SUFFIX][+TYPE].yaml"),
            );
            found.add(
                (name.contains("apiserver")
                    && [".yml", ".yaml", ".json"]
                        .iter()
                        .any(|end| name.ends_with(end)))
                .then(|| finding.at(&place)),
            );
            continue;
        }
        // A fault in another target's file stops kubeadm too.
        let kind = patch_type(&name).ok_or_else(|| {
            refuse(
                format!("{name} has no type after its +"),
                "write +strategic, +merge or +json",
                &place,
            )
        })?;
        let bytes = host.read(&path).map_err(|error| {
            refuse(
                format!("{name} {error}"),
                "put the file itself there",
                &place,
            )
        })?;
        let stream = yaml::parse(&files::utf8(&path, &bytes)?)?;
        for patch in stream
            .documents
            .iter()
            .filter(|patch| is_ours && !patch.is_null())
        {
            let steps = match kind {
                PatchType::Json if tree::is_list(patch) => patch.items(),
                PatchType::Json => {
                    return Err(refuse(
                        "a +json patch is a list of operations",
                        "remove +json from the file's name",
                        &patch.location,
                    ));
                }
                _ if tree::is_map(patch) => std::slice::from_ref(patch),
                _ => {
                    return Err(refuse(
                        "it is not a map",
                        "for a list of operations, end the file's name in +json.yaml",
                        &patch.location,
                    ));
                }
            };
            for step in steps {
                applied += tree::measure(step, MAX_VALUES).values;
                within_limits(step, applied, &place)?;
                pod = match kind {
                    PatchType::Strategic => merge_patch::strategic(&pod, step)?,
                    PatchType::Merge => merge_patch::plain(Some(&pod), step),
                    PatchType::Json => json_patch::apply(&pod, step)?,
                };
                within_limits(&pod, applied, &place)?;
            }
        }
    }
    Ok(pod)
}

fn within_limits(node: &Node, applied: usize, place: &Location) -> Result<(), Finding> {
    let tree::Size { values, depth } = tree::measure(node, MAX_VALUES);
    if applied <= MAX_VALUES && values <= MAX_VALUES && depth <= MAX_DEPTH {
        return Ok(());
    }
    Err(past_limit(
        format!(
            "the patches, or the Pod that they make, have more than {MAX_VALUES} values or \
             {MAX_DEPTH} levels"
        ),
        place,
    ))
}

fn past_limit(message: String, place: &Location) -> Finding {
    general::INPUT_LIMIT
        .finding(
            message,
            "name the right directory: no real patches come near this limit",
        )
        .at(place)
}

/// The name is `TARGET[SUFFIX][+TYPE].EXTENSION`, and the suffix ends at the first dot or plus.
fn patch_type(name: &str) -> Option<PatchType> {
    let Some(rest) = name
        .find(['.', '+'])
        .and_then(|at| name[at..].strip_prefix('+'))
    else {
        return Some(PatchType::Strategic);
    };
    let types = [
        ("strategic", PatchType::Strategic),
        ("merge", PatchType::Merge),
        ("json", PatchType::Json),
    ];
    types
        .into_iter()
        .find(|(word, _)| rest.starts_with(word))
        .map(|(_, kind)| kind)
}

/// Returns the files of a directory of patches in the order in which kubeadm applies them: by name,
/// with the files of a subdirectory at that subdirectory's turn.
pub fn files_in(directory: &Located<PathBuf>, host: &dyn Host) -> Result<Vec<PathBuf>, Finding> {
    let is_directory = |path: &Path| -> Result<bool, HostError> {
        Ok(host.stat(path)?.is_some_and(|stat| !stat.is_file) && host.read_link(path)?.is_none())
    };
    let top = host.resolve(&directory.value);
    if !is_directory(&top)? {
        let state = if host.exists(&top)? {
            "is a file or a link"
        } else {
            "does not exist"
        };
        let message = format!(
            "the patches directory {} {state}, so kubeadm will not write the manifest",
            top.display()
        );
        return Err(pod::PATCH
            .finding(message, "name the directory itself, or remove patches")
            .at(&directory.location));
    }
    let mut files = Vec::new();
    let mut pending = vec![top];
    let mut seen = 0;
    while let Some(path) = pending.pop() {
        seen += 1;
        if seen > MAX_FILES {
            return Err(past_limit(
                format!("the patches directory holds more than {MAX_FILES} files"),
                &directory.location,
            ));
        }
        if is_directory(&path)? {
            pending.extend(host.paths_in(&path)?.into_iter().rev());
        } else {
            files.push(path);
        }
    }
    Ok(files)
}
