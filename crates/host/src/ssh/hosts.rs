//! The hosts that a command has reached, each over one connection.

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
        let named = [name, host]
            .iter()
            .find_map(|key| self.options.destinations.get(*key));
        let destination = named.map_or(host, String::as_str);
        let mut open = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        let ssh = open
            .entry(destination.to_owned())
            .or_insert_with(|| Ssh::new(destination, &self.options))
            .clone();
        drop(open);
        ssh.sh("log in", "true")?;
        Ok(ssh)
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
