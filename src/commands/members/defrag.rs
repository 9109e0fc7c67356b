//! `members defrag`

use observe::ClusterState;
use operations::procedures::{Defrag, Shrinkage};
use report::{Failure, Report, progress};
use rules::defrag::{self, Candidate};
use serde_json::json;

use crate::commands::consent::{Consent, describe};
use crate::commands::etcd_access::EtcdAccess;

/// Without `consent` it only shows the plan.
pub fn run(
    procedure: &Defrag<'_>,
    access: &EtcdAccess,
    consent: Option<Consent>,
    report: &mut Report,
) -> Result<(), Failure> {
    let state = procedure.cluster.observe();
    let policy = report.policy.clone();
    let obstacles = |state: &ClusterState| {
        defrag::obstacles(&access.rules(state, &state.list, procedure.clock.now()))
    };
    report.set("done", false);
    report.accept(obstacles(&state))?;

    let steps = procedure.plan(&state);
    let due = procedure.due(&state);
    let serving = defrag::candidates(&state).len();
    let stall = due.iter().map(Candidate::stall).max().map(|stall| {
        format!(
            "Writes may stall for about {} at each member, and longer on a slow disk.",
            text::count(stall.as_secs() as usize, "second")
        )
    });
    let history = procedure
        .compacts
        .then(|| "No earlier revision can be read afterwards. The present keys stay.".to_owned());
    let pause = (!due.is_empty() && serving <= state.voters() / 2 + 1).then(|| {
        format!(
            "with {} serving, the cluster stops while one is defragmented",
            text::count(serving, "voter")
        )
    });
    let cautions: Vec<_> = stall.into_iter().chain(history).collect();
    let shown = describe("Plan:", &steps, &cautions, pause.as_deref());
    report.set("plan", &steps);
    report.set("cautions", cautions);
    let (Some(consent), false) = (consent, steps.is_empty()) else {
        report.set("done", steps.is_empty());
        report.say_all(shown);
        return Ok(());
    };
    shown.iter().for_each(progress::step);
    consent.confirm(pause)?;
    report.note_change();
    let sizes = procedure.run(&state, |state| {
        obstacles(state)
            .into_iter()
            .find(|finding| policy.fails(finding))
    })?;
    report.say_all(sizes.iter().map(
        |Shrinkage {
             member,
             before,
             after,
         }| {
            format!(
                "{member}: from {} to {}",
                text::size(*before),
                text::size(*after)
            )
        },
    ));
    report.say("Done.");
    report.set(
        "members",
        Vec::from_iter(sizes.iter().map(
            |Shrinkage {
                 member,
                 before,
                 after,
             }| json!({"name": member, "bytesBefore": before, "bytesAfter": after}),
        )),
    );
    report.set("done", true);
    Ok(())
}
