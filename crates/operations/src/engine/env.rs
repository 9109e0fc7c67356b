//! All that a run touches. Tests put a cluster, a host and a clock in memory here.

use std::time::Duration;

use etcd_client::Login;
use host::Host;
use host::clock::Clock;
use report::Policy;

use super::{Cluster, ControlPlanes};
use crate::runtime::Transport;

#[derive(Clone, Copy)]
pub struct Env<'a> {
    /// This is the machine that has the cluster directory.
    pub host: &'a dyn Host,
    pub cluster: &'a dyn Cluster,
    pub transport: &'a dyn Transport,
    pub control_planes: &'a dyn ControlPlanes,
    pub clock: &'a dyn Clock,
    /// This machine and the directory's path, as other operators are told.
    pub operator: &'a str,
    pub policy: &'a Policy,
    pub login: Option<&'a Login>,
    /// This says how long the cluster may take to settle after an election or a slow answer.
    pub timeout: Duration,
    /// This says how long etcd may take to accept a call, and a member to catch up.
    pub wait: Duration,
}
