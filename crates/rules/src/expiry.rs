//! The rule of `check-expiration`.

use jiff::{SignedDuration, Timestamp};
use observe::expiry::{Holder, Row};
use report::Fix;
use report::{Command, Finding};

use super::certificates::{CA_RENEWAL, FaultSide, expiry};
use super::endpoint::as_served;

pub fn check(row: &Row, notice: SignedDuration, now: Timestamp) -> Option<Finding> {
    // The kubelet renews its certificate late, and that may have lasted only days.
    let notice = if matches!(row.holder, Holder::Kubelet(_)) {
        SignedDuration::ZERO
    } else {
        notice
    };
    let (code, predicate) = expiry(&row.certificate, notice, now)?;
    let fix: Fix = match (&row.holder, row.certificate.is_ca) {
        (Holder::ControlPlane(_) | Holder::Kubelet(_) | Holder::Operator, true) => {
            CA_RENEWAL.into()
        }
        (Holder::ControlPlane(renewal) | Holder::Kubelet(renewal), false) => renewal.clone().into(),
        (Holder::Operator, false) => "have its CA renew it".into(),
        (_, true) => {
            Fix::from(Command::change("rotate-ca"))
                + "; if nothing chains to this CA, take it out of the file"
        }
        (_, false) => Command::change("renew").into(),
    };
    let finding = code
        .finding(format!("{} ({}) {predicate}", row.name, row.source), fix)
        .at(&row.location);
    Some(if row.holder == Holder::Endpoint {
        as_served((FaultSide::Presented, finding))
    } else {
        finding
    })
}
