//! Tables for the rules, and snapshots of the text that users read. All run on a machine and a clock in memory.

/// One test a row: its name, its findings as `severity code`, a piece of what the report says, and its set-up.
///
/// The head gives what each row starts from, and the function that judges it.
macro_rules! table {
    ($start:expr => $judge:expr; $($name:ident: $findings:expr, $says:expr, |$it:pat_param| $setup:expr;)+) => {$(
        #[test]
        #[allow(clippy::no_effect, reason = "a sound row has no set-up")]
        fn $name() {
            let subject = $start;
            let $it = &subject;
            $setup;
            $judge(&subject).finds(&$findings).says($says);
        }
    )+};
}

mod cluster;
mod machine;
mod members;
mod node;
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../tests/suite/lab/pki.rs"]
mod pki;
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../../tests/suite/lab/run.rs"]
mod run;
mod text;

use machine::{Lab, reported};
use pki::{Ca, Leaf, Pair};
use run::Run;
