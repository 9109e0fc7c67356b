//! `members check`, `endpoints` and `status` against real etcd.

mod live;
mod outages;
mod running;
mod starts;
mod status;
mod stopped;
mod verdicts;

use lab::hosts::{Hosts, from_file};
