//! A member that the kubelet runs as a static Pod.

use std::path::{Path, PathBuf};
use std::time::Duration;

use host::clock::{Clock, SystemClock, wait_until};
use host::{Host, HostError, Ssh};
use jiff::Timestamp;
use text::shell;

use super::service_manager::ServiceManager;
use super::{Activation, RuntimeError, restart_mark};

/// A removed member ends by itself, so the kubelet may be starting it again just as its manifest
/// goes. That process would make the data directory again.
const LATE_START: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct StaticPod<'a> {
    pub manifest: &'a Path,
    pub member: &'a str,
    pub database: Option<PathBuf>,
}

impl ServiceManager for StaticPod<'_> {
    fn sign_of_use(&self, ssh: &Ssh) -> Result<Option<String>, HostError> {
        let host: &dyn Host = ssh;
        Ok(host
            .exists(self.manifest)?
            .then(|| format!("{} exists", self.manifest.display())))
    }

    fn text_to_install(&self, path: &Path, content: &str) -> Option<String> {
        if path == self.manifest {
            restart_mark::with_restart_mark(content, Timestamp::now())
        } else {
            Some(content.to_owned())
        }
    }

    fn activate(
        &self,
        ssh: &Ssh,
        activation: Activation,
        timeout: Duration,
        write_files: &dyn Fn() -> Result<(), RuntimeError>,
    ) -> Result<(), RuntimeError> {
        let old_processes = self.processes(ssh)?;
        write_files()?;
        if activation != Activation::Restart {
            return Ok(());
        }
        self.wait_for_end(ssh, timeout, || {
            Ok(!self
                .processes(ssh)?
                .iter()
                .any(|id| old_processes.contains(id)))
        })
    }

    fn stop(&self, ssh: &Ssh, timeout: Duration) -> Result<(), RuntimeError> {
        let host: &dyn Host = ssh;
        let aside = host.unused_path(
            &self.aside(),
            &format!("-{}", text::stamp(Timestamp::now())),
        )?;
        host.rename_if_present(self.manifest, &aside)?;

        let clock = SystemClock::default();
        let mut last_seen = clock.elapsed();
        self.wait_for_end(ssh, timeout + LATE_START, || {
            let asked = clock.elapsed();
            if self.runs(ssh)? {
                last_seen = clock.elapsed();
            }
            Ok(asked >= last_seen + LATE_START)
        })
    }

    fn start_by_hand(&self, _activation: Activation) -> String {
        "unless the manifest changed, which restarts it: crictl stop $(crictl ps -q --name \
         '^etcd$')"
            .to_owned()
    }

    fn stop_by_hand(&self) -> String {
        format!(
            "mv {} {}",
            shell(self.manifest.display()),
            shell(self.aside().display())
        )
    }
}

impl StaticPod<'_> {
    /// Returns where the manifest goes when the kubelet is no longer to run it.
    fn aside(&self) -> PathBuf {
        let outside = self
            .manifest
            .parent()
            .and_then(Path::parent)
            .unwrap_or(Path::new("/"));
        outside
            .iter()
            .chain(self.manifest.with_extension("removed").file_name())
            .collect()
    }

    /// The member's name may come from a variable or a config file. Its lock on the database shows
    /// it all the same.
    fn runs(&self, ssh: &Ssh) -> Result<bool, HostError> {
        let holds_database = match &self.database {
            Some(database) => ssh.is_locked(database)? == Some(true),
            None => false,
        };
        Ok(holds_database || !self.processes(ssh)?.is_empty())
    }

    /// Returns the IDs of the processes that have the member's name among their arguments.
    fn processes(&self, ssh: &Ssh) -> Result<Vec<String>, HostError> {
        let is_name = |word: &String| {
            word.trim_start_matches('-')
                .strip_prefix("name=")
                .unwrap_or(word)
                == self.member
        };
        let named = ssh
            .processes("etcd")?
            .into_iter()
            .filter(|process| process.arguments.iter().any(is_name));
        Ok(named.map(|process| process.id).collect())
    }

    /// A kubelet takes its time to notice a manifest.
    fn wait_for_end(
        &self,
        ssh: &Ssh,
        timeout: Duration,
        has_ended: impl FnMut() -> Result<bool, HostError>,
    ) -> Result<(), RuntimeError> {
        if wait_until(&SystemClock::default(), timeout, POLL_INTERVAL, has_ended)? {
            return Ok(());
        }
        Err(RuntimeError::PodStillRuns {
            host: ssh.destination().to_owned(),
            member: self.member.to_owned(),
        })
    }
}
