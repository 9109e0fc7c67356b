//! The rule of `check-expiration`.

use jiff::{SignedDuration, Timestamp};
use observe::expiry::{Holder, Row};
use report::Finding;

use super::certificates::{CA_RENEWAL, FaultSide, expiry};
use super::endpoint::as_served;

pub fn check(row: &Row, notice: SignedDuration, now: Timestamp) -> Option<Finding> {
    let (code, predicate) = expiry(&row.certificate, notice, now)?;
    let fix = match (row.holder, row.certificate.is_ca) {
        (Holder::ControlPlane(_), true) => CA_RENEWAL.to_owned(),
        (Holder::ControlPlane(origin), false) => {
            format!("kubeadm-etcd renew {}{}", row.name, origin.arguments())
        }
        (_, true) => "kubeadm-etcd members rotate-ca --dir DIR; if nothing chains to this CA, \
                      take it out of the file"
            .to_owned(),
        (_, false) => "kubeadm-etcd members renew --dir DIR".to_owned(),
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
