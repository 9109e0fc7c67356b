//! Collects the settings of one launch, from whatever source.

use std::collections::BTreeMap;

use report::Finding;

use super::assignments::Word;
use super::catalog::Flag;
use super::effective::{Origin, Setting};
use super::launch::{Launch, View};
use super::{EtcdRelease, mangling};

/// Gathers the settings of one launch.
pub struct Gatherer<'a> {
    pub launch: &'a mut Launch,
    pub release: EtcdRelease,
    pub(super) given: BTreeMap<&'static str, Setting>,
    /// These are names that etcd does not know. They are checked once all that it does know are
    /// in.
    pub(super) strays: Vec<(String, Word, Origin)>,
}

impl Gatherer<'_> {
    pub fn is_fixed_view(&self) -> bool {
        self.launch.view == View::Fixed
    }

    pub fn report(&mut self, finding: Finding) {
        self.launch.findings.push(finding);
    }

    pub fn has(&self, flag: &Flag) -> bool {
        self.given.contains_key(flag.name)
    }

    pub fn set(&mut self, flag: &'static Flag, mut value: Word, origin: Origin) {
        if self.is_fixed_view() {
            while let Some((finding, fixed)) =
                mangling::detect(flag, &value, origin, self.launch.form)
            {
                self.report(finding);
                value = fixed;
            }
        }
        let Word {
            text,
            is_known,
            location,
        } = value;
        self.given.insert(
            flag.name,
            Setting {
                flag,
                text,
                is_known,
                origin,
                location,
            },
        );
    }

    pub fn stray(&mut self, name: &str, value: Word, origin: Origin) {
        self.strays.push((name.to_owned(), value, origin));
    }
}
