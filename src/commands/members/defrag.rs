//! `members defrag`

use serde_json::json;

use observe::ClusterState;
use operations::procedures::Defrag;
use report::{Finding, Report, progress};
use rules::defrag::{self, Candidate};

use super::consent::{Consent, describe};
use crate::commands::etcd_access::EtcdAccess;

/// Without `consent` it only shows the plan.
pub async fn run(
    procedure: &Defrag<'_>,
    access: &EtcdAccess,
    consent: Option<Consent>,
    report: &mut Report,
) -> Result<(), Finding> {
    let (state, policy) = (procedure.observe().await, report.policy.clone());
    let obstacles = |state: &ClusterState| defrag::obstacles(&access.rules(state, &state.list, procedure.survey.now));
    report.add(obstacles(&state));
    report.set("done", false);
    if report.failed() {
        return Ok(());
    }
    let (steps, due, serving) = (procedure.plan(&state), procedure.due(&state), defrag::candidates(&state).len());
    let stall = due.iter().map(Candidate::stall).max().map(|stall| {
        format!(
            "Writes may stall for about {} at each member, and longer on a slow disk.",
            text::count(stall.as_secs() as usize, "second")
        )
    });
    let history =
        procedure.compacts.then(|| "No earlier revision can be read afterwards. The present keys stay.".to_owned());
    let pause = (!due.is_empty() && serving <= state.voters() / 2 + 1).then(|| {
        format!("with {} serving, the cluster stops while one is defragmented", text::count(serving, "voter"))
    });
    let cautions: Vec<_> = stall.into_iter().chain(history).collect();
    let shown = describe("Plan:", &steps, &cautions, pause.as_deref());
    report.set("plan", &steps);
    report.set("cautions", cautions);
    let Some(consent) = consent.filter(|_| !steps.is_empty()) else {
        report.set("done", steps.is_empty());
        report.say_all(shown);
        return Ok(());
    };
    shown.iter().for_each(progress::step);
    consent.confirm(pause)?;
    let sizes =
        procedure.run(&state, |state| obstacles(state).into_iter().find(|finding| policy.fails(finding))).await?;
    report.say_all(
        sizes
            .iter()
            .map(|(name, before, after)| format!("{name}: from {} to {}", text::size(*before), text::size(*after))),
    );
    report.say("Done.");
    report.set(
        "members",
        Vec::from_iter(
            sizes.iter().map(|(name, before, after)| json!({"name": name, "bytesBefore": before, "bytesAfter": after})),
        ),
    );
    report.set("done", true);
    Ok(())
}
