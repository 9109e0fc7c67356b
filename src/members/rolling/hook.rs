//! The user's `--apply` program, which gets a member's folder onto its host.

use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::members::folder::{Contents, MemberFiles};
use crate::report::progress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// Also starts a member that is not running.
    Restart,
    Stop,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Restart => "restart",
            Self::Stop => "stop",
        })
    }
}

#[derive(Clone, Debug)]
pub struct Hook(PathBuf);

/// Finds the program at once, so that a typing mistake does not show in the middle of a step.
impl FromStr for Hook {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let can_run =
            |path: &PathBuf| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
        let search = std::env::var_os("PATH").filter(|_| !text.contains('/'));
        let on_path = search.iter().flat_map(std::env::split_paths).map(|folder| folder.join(text));
        on_path.chain([Path::new(".").join(text)]).find(can_run).map(Self).ok_or_else(|| {
            "no such executable file; name a program alone, as it is run without a shell or arguments".to_owned()
        })
    }
}

impl Hook {
    /// The error is a sentence about what went wrong.
    pub(super) async fn run(
        &self,
        action: Action,
        member: &MemberFiles,
        contents: &Contents,
        limit: Duration,
    ) -> Result<(), String> {
        const POLL: Duration = Duration::from_millis(20);
        let name = member.name();
        progress::step(format!("  running --apply to {action} {name}"));
        let failed =
            |what: &dyn fmt::Display| format!("{} failed to {action} member {name} ({what})", self.0.display());
        let mut child = Command::new(&self.0)
            .env("MEMBER_NAME", &**name)
            .env("MEMBER_HOST", member.address.peer.host.to_string())
            .env("MEMBER_DIR", contents.member_folder(name))
            .env("MEMBER_ACTION", action.to_string())
            .env("MEMBER_INSTALL_DIR", &*member.placement.install_dir)
            .env("MEMBER_UNIT", format!("{}.service", member.placement.unit))
            .stdin(Stdio::null())
            // Standard output is the report's.
            .stdout(std::io::stderr())
            .spawn()
            .map_err(|error| failed(&error))?;
        let deadline = Instant::now() + limit;
        while Instant::now() < deadline {
            match child.try_wait().map_err(|error| failed(&error))? {
                Some(status) if status.success() => return Ok(()),
                Some(status) => return Err(failed(&status)),
                None => sleep(POLL).await,
            }
        }
        let _ = child.kill().and_then(|()| child.wait());
        Err(failed(&"it did not end within --wait, and was killed"))
    }
}
