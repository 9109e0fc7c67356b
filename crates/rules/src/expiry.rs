//! The rule of `check-expiration`.

use jiff::{SignedDuration, Timestamp};
use observe::expiry::{Holder, Row};
use report::Fix;
use report::{Command, Finding};

use super::certificates::{CA_RENEWAL, FaultSide, expiry};
use super::endpoint::as_served;

/// Certificates that expire on the same day, and that one command renews, make one finding.
pub fn check(rows: &[Row], notice: SignedDuration, now: Timestamp) -> Vec<Finding> {
    let mut groups: Vec<(_, Finding, Vec<&Row>)> = Vec::new();
    for row in rows {
        let Some(finding) = check_one(row, notice, now) else {
            continue;
        };
        let day = row
            .certificate
            .not_after
            .as_second()
            .div_euclid(text::DAY.as_secs());
        let cause = (
            finding.code.name,
            day,
            renewal_of_all(row).unwrap_or_else(|| finding.fix.clone()),
        );
        match groups.iter_mut().find(|(known, ..)| *known == cause) {
            Some((.., members)) => members.push(row),
            None => groups.push((cause, finding, vec![row])),
        }
    }
    let merge =
        |((.., fix), finding, members): ((_, _, Fix), Finding, Vec<&Row>)| match members.get(1..) {
            Some(others @ [_, ..]) => {
                let names = Vec::from_iter(others.iter().map(|row| row.name.as_str())).join(", ");
                finding
                    .followed_by(&format!("these also expire on that day: {names}"))
                    .with_fix(fix)
            }
            _ => finding,
        };
    groups.into_iter().map(merge).collect()
}

fn renewal_of_all(row: &Row) -> Option<Fix> {
    match &row.holder {
        Holder::ControlPlane { renewal_of_all, .. } if !row.certificate.is_ca => {
            Some(renewal_of_all.clone().into())
        }
        _ => None,
    }
}

fn check_one(row: &Row, notice: SignedDuration, now: Timestamp) -> Option<Finding> {
    // The kubelet renews its certificate late, and that may have lasted only days.
    let notice = if matches!(row.holder, Holder::Kubelet(_)) {
        SignedDuration::ZERO
    } else {
        notice
    };
    let (code, predicate) = expiry(&row.certificate, notice, now)?;
    let fix: Fix = match (&row.holder, row.certificate.is_ca) {
        (Holder::ControlPlane { .. } | Holder::Kubelet(_) | Holder::Operator, true) => {
            CA_RENEWAL.into()
        }
        (Holder::ControlPlane { renewal, .. } | Holder::Kubelet(renewal), false) => {
            renewal.clone().into()
        }
        (Holder::Operator, false) => "renew it with its CA".into(),
        (_, true) => {
            Fix::from(Command::change("rotate-ca"))
                + "; if nothing chains to this CA, remove it from the file"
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
