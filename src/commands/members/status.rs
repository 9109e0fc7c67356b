//! `members status`

use std::rc::Rc;

use host::Context;
use observe::Survey;
use report::{Report, progress, table};
use rules::gauges;
use rules::status::{self, MemberRole, Quorum, Row};
use text::size;

use crate::commands::etcd_access::EtcdAccess;

pub async fn run(access: &EtcdAccess, context: &Context, report: &mut Report) {
    let EtcdAccess {
        endpoints,
        credentials,
        ..
    } = access;
    let now = context.now;
    let waiting = progress::waiting(format!("asking {}", text::list(endpoints)));
    let state = Survey::of(context)
        .discover(endpoints, &Rc::new(credentials.clone()))
        .await;
    drop(waiting);
    let members = &status::members(&state);
    let rows = status::rows(&state, members, now);
    let quorum = status::quorum(&state, members);
    report.add(status::check(
        &state,
        &rows,
        &access.rules(&state, members, now),
    ));
    if !rows.is_empty() {
        let header = [
            "NAME",
            "ID",
            "CLIENT URLS",
            "PEER URLS",
            "VERSION",
            "ROLE",
            "SIZE",
            "ALARMS",
            "CERTIFICATE",
        ];
        report.say_all(table(header, &rows.iter().map(cells).collect::<Vec<_>>()));
    }
    report.say_all(
        quorum
            .iter()
            .flat_map(|quorum| [String::new(), verdict(quorum)]),
    );
    report.measure(gauges::of(&state));
    report.set("members", rows);
    report.set("quorum", quorum);
}

fn cells(row: &Row) -> [String; 9] {
    let role = match row.role {
        MemberRole::Leader => "leader",
        MemberRole::Follower => "follower",
        MemberRole::Learner => "learner",
        MemberRole::Leaderless => "no leader",
        MemberRole::Voter => "voter",
        MemberRole::Unstarted => "unstarted",
        MemberRole::Unreachable => "unreachable",
    };
    let against = row
        .quota_bytes
        .zip(row.percent_of_quota())
        .map(|(quota, percent)| format!(" of {} ({percent}%)", size(quota)));
    let cells = [
        row.name.clone(),
        row.id.clone(),
        row.client_urls.join(","),
        row.peer_urls.join(","),
        row.version.clone().unwrap_or("-".to_owned()),
        if row.is_learner && row.role != MemberRole::Learner {
            format!("{role} learner")
        } else {
            role.to_owned()
        },
        row.size_bytes.map_or("-".to_owned(), |bytes| {
            size(bytes) + against.as_deref().unwrap_or("")
        }),
        row.alarms
            .iter()
            .map(|alarm| alarm.name())
            .collect::<Vec<_>>()
            .join(","),
        row.certificate_days_left.map_or("-".to_owned(), |days| {
            usize::try_from(days).map_or("expired".to_owned(), |days| text::count(days, "day"))
        }),
    ];
    cells.map(|cell| {
        if cell.is_empty() {
            "-".to_owned()
        } else {
            cell
        }
    })
}

fn verdict(quorum: &Quorum) -> String {
    let outlook = match quorum.failures_tolerated {
        None => "too few for a quorum, as seen from here".to_owned(),
        Some(0) => "the cluster survives no further failure".to_owned(),
        Some(count) => format!(
            "the cluster survives {}",
            text::count(count, "more failure")
        ),
    };
    format!(
        "Healthy voters: {} of {}, with {} needed: {outlook}.",
        quorum.healthy, quorum.voters, quorum.needed
    )
}
