//! `members check`, `endpoints` and `status` against real etcd.

mod outages;
mod running;
mod status;
mod verdicts;

use crate::lab::hosts::{Hosts, from_file};
