//! A repair locks each member's host, since the lock in etcd is gone while etcd is down.
//!
//! This lock does not expire. After a kill the members' data may belong to two clusters, and only
//! the journal of the same directory knows which is which.

use super::host_survey::HostSurvey;
use super::run::Run;
use crate::runtime::MemberData;
use crate::runtime::{Deployment, HostLock, RuntimeError};

impl Run<'_> {
    pub(super) fn refuse_if_locked(&self, member: &Deployment) -> Result<(), RuntimeError> {
        if member.data.is_none() {
            return Ok(());
        }
        match self.env.transport.data(member)? {
            Some(data) => {
                self.clear_void_lock(member, &*data)?;
                self.refuse_others_lock(member, data.lock()?)
            }
            None => Ok(()),
        }
    }

    pub(super) fn refuse_locked_hosts(&self, hosts: &[HostSurvey]) -> Result<(), RuntimeError> {
        for host in hosts {
            if let (Some(member), Some(seen)) = (self.deployment(&host.member), host.seen())
                && !self.cluster_dir.known.is_left_out(&host.member)
            {
                self.refuse_others_lock(&member, seen.lock.clone())?;
            }
        }
        Ok(())
    }

    pub(super) fn lock_hosts(&self, hosts: &[HostSurvey]) -> Result<(), RuntimeError> {
        for member in hosts
            .iter()
            .filter(|host| host.seen().is_some())
            .filter_map(|host| self.deployment(&host.member))
        {
            if let Some(data) = self.env.transport.data(&member)? {
                self.clear_void_lock(&member, &*data)?;
                self.refuse_others_lock(&member, Some(data.claim(self.env.operator)?))?;
            }
        }
        Ok(())
    }

    /// Takes the lock again if the host has lost it, as one does whose disk is wiped.
    pub fn keep_lock(&self, name: &str) -> Result<(), RuntimeError> {
        let data = self.required_data(name)?;
        let lock = match data.lock()? {
            Some(lock) => lock,
            None => data.claim(self.env.operator)?,
        };
        match self.deployment(name) {
            Some(member) => self.refuse_others_lock(&member, Some(lock)),
            None => Ok(()),
        }
    }

    /// A lock that cannot be given back names this directory, so the next repair from here takes it
    /// over.
    pub(super) fn unlock_hosts(&self, hosts: &[HostSurvey]) {
        if self.journal.is_replacing_data() {
            return;
        }
        for host in hosts.iter().filter(|host| host.seen().is_some()) {
            if let Ok(Some(data)) = self.data(&host.member)
                && data
                    .lock()
                    .is_ok_and(|lock| lock.is_some_and(|lock| lock.operator == self.env.operator))
            {
                let _ = data.release();
            }
        }
    }

    /// A member that was left out is no part of this cluster, so another repair's lock on it guards
    /// nothing.
    fn clear_void_lock(
        &self,
        member: &Deployment,
        data: &dyn MemberData,
    ) -> Result<(), RuntimeError> {
        if self.cluster_dir.known.is_left_out(&member.name)
            && data
                .lock()?
                .is_some_and(|lock| lock.operator != self.env.operator)
        {
            data.release()?;
        }
        Ok(())
    }

    fn refuse_others_lock(
        &self,
        member: &Deployment,
        lock: Option<HostLock>,
    ) -> Result<(), RuntimeError> {
        match lock {
            Some(lock) if lock.operator != self.env.operator => Err(RuntimeError::Locked {
                host: member.host.to_string(),
                lock,
            }),
            _ => Ok(()),
        }
    }
}
