//! Tables for the rules, and snapshots of the text that users read. All run on a machine and a
//! clock in memory.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

/// One test a row: its name, its findings as `severity code`, a piece of what the report says, and
/// its set-up.
///
/// The head gives what each row starts from, and the function that checks it.
macro_rules! table {
    ($start:expr => $judge:expr; $($name:ident: $findings:expr, $says:expr, |$it:pat_param| $setup:expr;)+) => {$(
        #[test]
        #[allow(clippy::no_effect, reason = "a sound row has no set-up")]
        fn $name() {
            let subject = $start;
            let $it = &subject;
            $setup;
            crate::machine::Finds::finds($judge(&subject), &$findings).says($says);
        }
    )+};
}

mod cluster;
mod machine;
mod members;
mod node;
mod text;

use lab::{Ca, Leaf, Pair, Run};
use machine::{Lab, new_ca, reported};
