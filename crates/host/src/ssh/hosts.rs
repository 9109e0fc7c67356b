//! The hosts that a command has reached, each over one connection.

use net::Dialer;
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::{panic, thread};

use super::{Ssh, SshOptions};
use crate::HostError;

#[derive(Default)]
pub struct SshHosts {
    options: SshOptions,
    open: Mutex<BTreeMap<String, Ssh>>,
}

impl SshHosts {
    pub fn new(options: SshOptions) -> Self {
        Self {
            options,
            ..Self::default()
        }
    }

    pub fn options(&self) -> &SshOptions {
        &self.options
    }

    /// Logs in to the host of a member, unless that is done.
    pub fn reach(&self, name: &str, host: &str) -> Result<Ssh, HostError> {
        let ssh = self.connection(name, host);
        let was_connected = ssh.is_connected();
        match ssh.sh("log in", "true") {
            // A connection can break unnoticed while it is idle, which says nothing about the host.
            Err(HostError::Unreachable { .. }) if was_connected => ssh.sh("log in", "true"),
            outcome => outcome,
        }?;
        Ok(ssh)
    }

    /// Returns a way to call a member: through its own host, or else through any other that we are
    /// logged in to.
    pub fn dialer(&self, name: &str, host: &str) -> Dialer {
        let own = self.connection(name, host);
        let open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let others = open
            .values()
            .filter(|other| other.destination() != own.destination());
        Dialer::through(
            std::iter::once(&own)
                .chain(others)
                .map(Ssh::gateway)
                .collect(),
        )
    }

    fn connection(&self, name: &str, host: &str) -> Ssh {
        let named = [name, host]
            .iter()
            .find_map(|key| self.options.destinations.get(*key));
        let destination = named.map_or(host, String::as_str);
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        open.entry(destination.to_owned())
            .or_insert_with(|| Ssh::new(destination, &self.options))
            .clone()
    }

    /// Does the work for all items at once, and exactly once for each.
    pub fn each<Item: Sync, Outcome: Send>(
        items: &[Item],
        work: impl Fn(&Item) -> Outcome + Sync,
    ) -> Vec<Outcome> {
        thread::scope(|scope| {
            let work = &work;
            let start = |item| thread::Builder::new().spawn_scoped(scope, move || work(item));
            let workers: Vec<_> = items.iter().map(start).collect();
            let mut outcomes = Vec::new();
            for (worker, item) in workers.into_iter().zip(items) {
                outcomes.push(match worker {
                    Ok(worker) => worker
                        .join()
                        .unwrap_or_else(|cause| panic::resume_unwind(cause)),
                    // The system had no thread to spare, so this work has not begun.
                    Err(_) => work(item),
                });
            }
            outcomes
        })
    }
}
