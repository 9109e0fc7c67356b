//! `--rootfs`: another machine's files, mounted or copied under one folder.

use std::ffi::OsString;
use std::fs;
use std::path::{Component, Path, PathBuf};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

#[derive(Clone, Debug, Default)]
pub struct Root(Option<PathBuf>);

impl Root {
    pub fn new(folder: Option<PathBuf>) -> Self {
        Self(folder)
    }

    /// Whether paths mean this machine's own files.
    pub fn is_host(&self) -> bool {
        self.0.is_none()
    }

    /// Where a path from a config really is. As under `chroot`, neither `..` nor a link leads outside.
    pub fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        let Some(root) = &self.0 else { return path.as_ref().to_owned() };
        let mut pending = reversed_parts(path.as_ref());
        let (mut inside, mut links) = (PathBuf::new(), 0);
        while let Some(part) = pending.pop() {
            if part == ".." {
                inside.pop();
                continue;
            }
            match fs::read_link(root.join(&inside).join(&part)) {
                Ok(target) if links < MAX_LINKS => {
                    links += 1;
                    if target.is_absolute() {
                        inside.clear();
                    }
                    pending.extend(reversed_parts(&target));
                }
                _ => inside.push(part),
            }
        }
        root.join(inside)
    }

    /// Where a file named on the command line is: as given if it exists, otherwise inside the root, as for kubeadm.
    pub fn find(&self, path: &Path) -> PathBuf {
        let inside = self.resolve(path);
        if !path.exists() && inside.exists() { inside } else { path.to_owned() }
    }
}

fn reversed_parts(path: &Path) -> Vec<OsString> {
    let named = |part: &Component| matches!(part, Component::Normal(_) | Component::ParentDir);
    path.components().filter(named).rev().map(|part| part.as_os_str().to_owned()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_leads_outside() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink("/etc/real", folder.path().join("link")).unwrap();
        let root = Root::new(Some(folder.path().to_owned()));
        assert_eq!(root.resolve("/link/ca.crt"), folder.path().join("etc/real/ca.crt"));
        assert_eq!(root.resolve("/../../ca.crt"), folder.path().join("ca.crt"));
    }
}
