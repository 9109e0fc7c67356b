//! Finds etcd's systemd units on a host.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use host::{Host, HostError};

use crate::documents::UNIT_DIRECTORIES;

pub(super) fn name_of(path: &Path) -> String {
    path.file_name()
        .map_or(String::new(), |name| name.to_string_lossy().into_owned())
}

/// Each path is resolved, since under `--rootfs` a link must not lead out to this machine's own
/// files.
pub(super) fn entries(
    host: &dyn Host,
    directory: &Path,
) -> Result<BTreeMap<String, PathBuf>, HostError> {
    let names = host
        .paths_in(&host.resolve(directory))?
        .into_iter()
        .map(|path| name_of(&path));
    Ok(names
        .map(|name| (name.clone(), host.resolve(&directory.join(name))))
        .collect())
}

/// Returns the units with etcd in their name, less the overridden, the masked and the aliases.
pub(super) fn units(host: &dyn Host) -> Result<Vec<PathBuf>, HostError> {
    let mut by_name = BTreeMap::new();
    for directory in UNIT_DIRECTORIES.iter().rev() {
        by_name.extend(entries(host, Path::new(directory))?);
    }
    by_name.retain(|name, _| name.contains("etcd") && name.ends_with(".service"));
    let mut units = Vec::new();
    for (name, path) in &by_name {
        let real_name = host.real_path(path)?.map(|real| name_of(&real));
        let is_alias = real_name.is_some_and(|real| real != *name && by_name.contains_key(&real));
        if !is_alias && host.is_file(path)? {
            units.push(path.clone());
        }
    }
    Ok(units)
}

/// A template is enabled through any of its instances.
pub(super) fn is_enabled(unit: &str, host: &dyn Host) -> Result<bool, HostError> {
    let template = unit
        .strip_suffix(".service")
        .filter(|stem| stem.ends_with('@'));
    let is_this_unit =
        |name: String| name == unit || template.is_some_and(|stem| name.starts_with(stem));
    for directory in UNIT_DIRECTORIES {
        for list in host.paths_in(&host.resolve(Path::new(directory)))? {
            if list
                .extension()
                .is_some_and(|end| end == "wants" || end == "requires")
                && host
                    .paths_in(&list)?
                    .iter()
                    .any(|link| is_this_unit(name_of(link)))
            {
                return Ok(true);
            }
        }
    }
    Ok(false)
}
