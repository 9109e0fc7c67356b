//! Compares a member's clock with ours.

use etcd_client::Answer;
use jiff::SignedDuration;
use net::Endpoint;
use report::codes::etcd;
use report::{Finding, Severity};

/// etcd logs a difference from here on.
const CLOCK_NOTICED: SignedDuration = SignedDuration::from_secs(1);

const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(5);

pub fn clock_skew(endpoint: &Endpoint, answer: &Answer) -> Option<Finding> {
    clock_finding(endpoint, answer.version_page.as_ref().ok()?.clock_lead()?)
}

pub fn clock_finding(endpoint: &Endpoint, lead: SignedDuration) -> Option<Finding> {
    let direction = if lead.is_negative() {
        "behind"
    } else {
        "ahead of"
    };
    let message = format!(
        "the clock at {endpoint} is {} {direction} this machine's",
        text::span(lead)
    );
    let severity = if lead.abs() > CLOCK_TOLERANCE {
        Severity::Warning
    } else {
        Severity::Note
    };
    (lead.abs() > CLOCK_NOTICED).then(|| {
        etcd::CLOCK
            .finding(message, "synchronise both machines with NTP")
            .with_severity(severity)
    })
}
