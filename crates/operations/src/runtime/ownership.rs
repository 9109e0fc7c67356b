//! Who owns a file on a member's host. A new host has other user IDs, so the names are kept.

use std::path::Path;

use host::{Host, HostError, Ssh};
use serde::{Deserialize, Serialize};
use text::shell;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    user: String,
    group: String,
    /// These are the permission bits.
    mode: u32,
}

impl Ownership {
    /// Returns None for a file with an ACL, whose owner and mode do not say who may read it.
    pub fn read(host: &dyn Host, file: &Path) -> Result<Option<Self>, HostError> {
        let Some(stat) = host.stat(file)?.filter(|stat| !stat.has_acl) else {
            return Ok(None);
        };
        Ok(Some(Self {
            user: name_in(host, "/etc/passwd", stat.owner)?,
            group: name_in(host, "/etc/group", stat.group)?,
            mode: stat.mode,
        }))
    }

    /// On a host that lacks the user or the group, the file stays as it is.
    pub(super) fn apply(&self, ssh: &Ssh, file: &Path) -> Result<(), HostError> {
        let owner = shell(format!("{}:{}", self.user, self.group));
        let path = shell(file.display());
        let script = format!(
            "if chown -- {owner} {path} 2>/dev/null; then chmod {:o} -- {path}; fi",
            self.mode & 0o777
        );
        ssh.sh(&format!("set the owner of {}", file.display()), &script)?;
        Ok(())
    }
}

/// An ID without a name stays a number, as that of a container's user does.
fn name_in(host: &dyn Host, table: &str, id: u32) -> Result<String, HostError> {
    let id = id.to_string();
    let lines = host.system_table(table)?;
    let name = lines.iter().find_map(|line| {
        let mut fields = line.split(':');
        let name = fields.next()?;
        (fields.nth(1)? == id).then(|| name.to_owned())
    });
    Ok(name.unwrap_or(id))
}

#[cfg(test)]
mod tests {
    use host::Memory;
    use host::files::FileMode;

    use super::*;

    #[test]
    fn an_id_is_kept_by_its_name_if_it_has_one() {
        let host = Memory::default();
        host.put(
            "/etc/passwd",
            "root:x:0:0::/:\netcd:x:997:0::/:\n",
            FileMode::Public,
        );
        host.put("/key", "", FileMode::Private);
        if let Some((_, stat)) = host.files.borrow_mut().get_mut(Path::new("/key")) {
            stat.owner = 997;
            stat.group = 1001;
        }

        let expected = Ownership {
            user: "etcd".to_owned(),
            group: "1001".to_owned(),
            mode: 0o600,
        };
        assert_eq!(
            Ownership::read(&host, Path::new("/key")).unwrap(),
            Some(expected)
        );
    }
}
