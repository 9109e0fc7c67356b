//! Seeded changes to a stopped member's settings and data: we name a cause exactly when real etcd
//! does not come up or join.

mod changes;
pub mod scene;

use lab::Dice;
use scene::{Kind, Scene, Truth};

/// These say that the member is down, and not why.
const SYMPTOMS: [&str; 4] = [
    "etcd-refused",
    "etcd-member-down",
    "etcd-no-quorum",
    "member-unstarted",
];

/// What differs, if anything. None if an election came between: a new leader takes in a member that
/// has lost entries.
fn compare(seed: u64) -> Option<Result<(), String>> {
    let mut dice = Dice(seed);
    let kind = dice.pick(&[
        Kind::Alone,
        Kind::Alone,
        Kind::Follower,
        Kind::Follower,
        Kind::Added,
        Kind::LateFounder,
        Kind::Fresh,
    ]);
    let release = dice.pick(&["3.5", "3.5", "3.4"]);
    let has_snapshots = dice.below(3) > 0;
    let mut scene = Scene::new(kind, release, has_snapshots);
    let made: Vec<_> = (0..dice.pick(&[1, 1, 2, 2, 3]))
        .map(|_| changes::make_one(&mut scene, &mut dice))
        .collect();
    let ours = scene.check("");
    let causes: Vec<_> = ours
        .codes("error")
        .into_iter()
        .filter(|code| !SYMPTOMS.contains(code))
        .collect();
    let truth = scene.start(causes.is_empty());
    let story = format!(
        "seed {seed}: {kind:?} {release}, snapshots {has_snapshots}, {made:?}: {truth:?}, \
         {causes:?}"
    );
    println!("{story}");
    if (truth == Truth::Works) != causes.is_empty() {
        return (!scene.has_had_an_election())
            .then(|| Err(format!("{story}\n{ours}\n{}\n", scene.end_of_log())));
    }
    let first = ours.codes("error").first().copied();
    let is_quoted = || {
        scene
            .check("--log m.log --offline")
            .stdout
            .contains("ended with this")
    };
    Some(if !causes.is_empty() && first != causes.first().copied() {
        Err(format!("{story}: a symptom is first\n{ours}"))
    } else if truth == Truth::Exits && !is_quoted() {
        Err(format!("{story}: not quoted\n{}\n", scene.end_of_log()))
    } else {
        Ok(())
    })
}

#[test]
fn we_name_a_cause_exactly_when_etcd_does_not_come_up_or_join() {
    let number =
        |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let first = number("KUBEADM_ETCD_SEED", 0);
    let count = number("KUBEADM_ETCD_STARTS", 6);
    let verdict = |seed| {
        (0..5)
            .find_map(|_| compare(seed))
            .unwrap_or(Err(format!("seed {seed} always has an election\n")))
    };
    let differences: String = (first..first + count)
        .filter_map(|seed| verdict(seed).err())
        .collect();
    assert!(differences.is_empty(), "{differences}");
}
