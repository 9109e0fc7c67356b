//! The values that a command gives to Prometheus.

use jiff::Timestamp;

use super::printable;

pub struct Gauge {
    /// The name lacks the prefix `kubeadm_etcd_`.
    pub name: &'static str,
    pub help: &'static str,
}

#[derive(Debug)]
pub struct Sample {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    pub(super) labels: Vec<(&'static str, String)>,
    pub(super) value: i128,
}

/// This is a run whose verdict is a metric too. Its labels keep the series of two runs apart, which
/// one collector may gather.
#[derive(Debug)]
pub struct Watch {
    pub command: &'static str,
    /// This is what the call named. This is empty for the node itself.
    pub target: String,
    pub time: Timestamp,
}

impl Gauge {
    pub fn sample(&self, labels: &[(&'static str, &str)], value: impl Into<i128>) -> Sample {
        let labels = labels
            .iter()
            .map(|(name, value)| (*name, (*value).to_owned()))
            .collect();
        Sample {
            name: self.name,
            help: self.help,
            labels,
            value: value.into(),
        }
    }
}

pub(super) fn escaped(label: &str) -> String {
    printable(label).replace('\\', "\\\\").replace('"', "\\\"")
}
