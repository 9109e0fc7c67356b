//! `.gitignore`: it lets git take only the files that are known to hold no secret.

use std::path::{Path, PathBuf};

use host::Host;
use host::files::{self, FileMode};
use report::{Finding, without_secrets};

use super::{ClusterDirectory, file_set, history};

pub(super) const FILE: &str = ".gitignore";
const HEADING: &str =
    "# kubeadm-etcd writes this file. Git takes only what is listed, which holds no secret.\n";

impl ClusterDirectory {
    /// A `.gitignore` of the user's own stays.
    pub fn write_git_ignore(&self, host: &dyn Host) -> Result<(), Finding> {
        let path = self.path.join(FILE);
        if host
            .text_if_present(&path)?
            .is_some_and(|present| !present.text().starts_with(HEADING))
        {
            return Ok(());
        }
        let private = self.private_member_files();
        let is_public = |(path, text): &(PathBuf, String)| {
            let is_certificate = text.starts_with("-----BEGIN CERTIFICATE");
            let is_our_json = path.extension().is_some_and(|end| end == "json")
                && !text.to_lowercase().contains("password");
            !private.contains(path)
                && !file_set::is_key(text.as_bytes())
                && (is_certificate || is_our_json || without_secrets(text) == *text)
        };
        let public = self
            .files()?
            .into_iter()
            .filter(is_public)
            .map(|(path, _)| path);
        let listed = [path.clone(), self.path.join(history::FILE)]
            .into_iter()
            .chain(public);
        let lines: String = listed
            .filter_map(|file| {
                Some(format!(
                    "!/{}\n",
                    pattern(file.strip_prefix(&self.path).ok()?)?
                ))
            })
            .collect();
        Ok(files::replace(
            &path,
            format!("{HEADING}*\n!*/\n{lines}").as_bytes(),
            FileMode::Public,
        )?)
    }
}

/// Returns None for a name that no pattern can hold.
fn pattern(path: &Path) -> Option<String> {
    let name = path
        .to_str()
        .filter(|name| !name.contains(char::is_control))?;
    Some(
        name.chars()
            .flat_map(|c| "\\*?[ ".contains(c).then_some('\\').into_iter().chain([c]))
            .collect(),
    )
}
