//! The directories that a member's data is made of.

use std::path::{Path, PathBuf};

use etcd_data::DataPaths;
use text::shell;

#[derive(Clone)]
pub struct DataLayout(pub(super) DataPaths);

/// This is one of etcd's two directories on the host, and the same in a copy on this machine.
pub(super) struct CopiedDir {
    pub on_host: PathBuf,
    pub in_copy: PathBuf,
}

impl DataLayout {
    /// Returns the directories that are moved as a whole: `member`, and the log's if that is kept
    /// apart.
    pub(super) fn roots(&self) -> Vec<PathBuf> {
        let member = self.0.member_dir();
        if self.0.log.starts_with(&member) {
            vec![member]
        } else {
            vec![member, self.0.log.clone()]
        }
    }

    /// Returns where one of etcd's directories is while its root has this extension.
    pub(super) fn moved(&self, dir: &Path, extension: &str) -> PathBuf {
        let member = self.0.member_dir();
        match dir.strip_prefix(&member) {
            Ok(inside) => member.with_added_extension(extension).join(inside),
            Err(_) => dir.with_added_extension(extension),
        }
    }

    /// `copy` stands for `member`, and has etcd's usual layout.
    pub(super) fn copied_to(&self, copy: &Path) -> [CopiedDir; 2] {
        [
            CopiedDir {
                on_host: self.0.snapshots(),
                in_copy: copy.join("snap"),
            },
            CopiedDir {
                on_host: self.0.log.clone(),
                in_copy: copy.join("wal"),
            },
        ]
    }

    /// Returns the commands with which the operator moves the data aside.
    pub fn commands_to_set_aside(&self, extension: &str) -> Vec<String> {
        let command = |root: &PathBuf| {
            let aside = root.with_added_extension(extension);
            format!(
                "[ ! -e {0} ] || mv -T {0} {1}",
                shell(root.display()),
                shell(aside.display())
            )
        };
        self.roots().iter().map(command).collect()
    }
}
