//! Seeded set-ups of a control-plane node and its etcd. The exit status of `check`, on the config
//! and on the manifest, must agree with the real API server, and a no must name the fault that the
//! set-up was given.
//!
//! KUBEADM_ETCD_SETUPS sets how many are tried, and KUBEADM_ETCD_SEED the first seed.
//! KUBEADM_ETCD_VERDICTS names a directory that keeps the API server's verdicts for a later run.

/// Each row: what it is, the codes that may name it as a cause, which set-ups it fits if not all,
/// and how it is made.
macro_rules! changes {
    ($setup:ident; $($name:literal $([$($cause:literal),+])? $(if $fits:expr)? => $apply:expr;)*) => {
        &[$(super::Change {
            name: $name,
            causes: &[$($($cause),+)?],
            fits: |#[allow(unused_variables)] $setup| [$($fits)?].into_iter().all(|fits: bool| fits),
            apply: |#[allow(unused_variables)] $setup| { $apply; },
        }),*]
    };
}

mod config;
mod encryption;
mod etcd;
mod files;
mod pod;
mod setup;

use std::path::PathBuf;

use lab::judge::{self, Verdict};
use lab::{Run, Site};
use setup::SetUp;

const SAMPLE: u64 = 12;
/// The seeds are dealt to this many tests, so that they run side by side.
const SHARES: u64 = 3;

struct Change {
    name: &'static str,
    causes: &'static [&'static str],
    fits: fn(&SetUp) -> bool,
    apply: fn(&mut SetUp),
}

/// One side of a set-up, of which a seed changes at most one thing. Whether a change is sound or
/// suspect only steers the mix: the API server gives the verdict.
struct Aspect {
    name: &'static str,
    /// How often in a hundred a set-up has one of the sound changes.
    share: usize,
    sound: &'static [Change],
    suspect: &'static [Change],
}

/// In the order in which they are applied.
const ASPECTS: [Aspect; 11] = [
    etcd::CLUSTER,
    etcd::ENDPOINTS,
    files::CONTENTS,
    files::PLACES,
    pod::FLAGS,
    pod::PATCHES,
    pod::PROXY,
    encryption::AT_REST,
    etcd::STATE,
    etcd::CERTIFICATE,
    config::FORM,
];

/// Why `check` must say no whether or not the API server serves for the moment. Only the making of
/// a set-up sets one.
#[derive(Clone, Copy, Debug)]
enum Hazard {
    /// Among good endpoints, one cannot serve the API server.
    BadEndpoint,
    MemberDown,
    /// The endpoints hold different data.
    SeveralClusters,
}

fn build(seed: u64) -> SetUp {
    let mut setup = SetUp::new(seed);
    // Half have no suspect change, and one in ten has two. An aspect's turn comes by how many it
    // offers.
    let turns: Vec<_> = ASPECTS
        .iter()
        .flat_map(|aspect| aspect.suspect.iter().map(|_| aspect.name))
        .collect();
    let count = setup.pick("suspects", &[0, 0, 0, 0, 0, 1, 1, 1, 1, 2]);
    let suspects: Vec<_> = (0..count)
        .map(|index| setup.pick(&format!("suspect {index}"), &turns))
        .collect();
    for aspect in &ASPECTS {
        let is_varied = setup.roll(&format!("{} varies", aspect.name)) % 100 < aspect.share;
        let offered = if suspects.contains(&aspect.name) {
            aspect.suspect
        } else if is_varied {
            aspect.sound
        } else {
            continue;
        };
        let fitting: Vec<_> = offered
            .iter()
            .filter(|change| (change.fits)(&setup))
            .collect();
        if !fitting.is_empty() {
            let change = setup.pick(aspect.name, &fitting);
            setup
                .story
                .push(format!("{}: {}", aspect.name, change.name));
            setup.causes.extend(change.causes);
            (change.apply)(&mut setup);
        }
    }
    setup.write_config();
    setup
}

fn judged(setup: &SetUp) -> Verdict {
    let kept = std::env::var_os("KUBEADM_ETCD_VERDICTS")
        .map(|directory| PathBuf::from(directory).join(setup.seed.to_string()));
    let earlier = kept.as_ref().and_then(|file| std::fs::read(file).ok());
    match earlier.map(|bytes| serde_json::from_slice::<(Vec<String>, Verdict)>(&bytes).unwrap()) {
        Some((story, verdict)) if story == setup.story => verdict,
        _ => {
            let verdict = judge::config(&setup.site, Site::CONFIG, &setup.environment);
            if let Some(file) = kept {
                std::fs::write(file, serde_json::to_vec(&(&setup.story, &verdict)).unwrap())
                    .unwrap();
            }
            verdict
        }
    }
}

fn errors(run: &Run) -> String {
    let errors = run
        .findings()
        .iter()
        .filter(|finding| finding["severity"] == "error");
    errors
        .map(|finding| format!("\n    error[{}]: {}", finding["code"], finding["message"]))
        .collect()
}

/// Returns the API server's verdict, or the story of a disagreement.
fn compare(seed: u64) -> Result<Verdict, String> {
    let setup = build(seed);
    // Ours comes first, because the API server writes to etcd.
    let ours = setup.checks();
    let truth = setup.hazard.map_or_else(
        || judged(&setup),
        |hazard| Verdict::Fails(format!("{hazard:?}")),
    );
    let works = truth == Verdict::Works;
    let agrees = |(run, may_pass): (&Run, bool)| {
        if may_pass {
            return run.status == Some(0);
        }
        run.status == Some(1)
            && run
                .codes("error")
                .iter()
                .any(|code| setup.causes.contains(code))
    };
    let story = format!(
        "seed {seed}: {truth:?}, for one of {:?}\n    {}{}",
        setup.causes,
        setup.story.join("; "),
        ours.iter().map(errors).collect::<String>(),
    );
    println!("{story}");
    // kubeadm's preflight is run on the config alone.
    let may_pass = [works && !setup.fails_preflight, works];
    if ours.iter().zip(may_pass).all(agrees) {
        Ok(truth)
    } else {
        Err(story)
    }
}

fn compare_share(share: u64) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("KUBEADM_ETCD_SEED", 0);
    let seeds = (first..first + number("KUBEADM_ETCD_SETUPS", SAMPLE))
        .filter(|seed| seed % SHARES == share);
    let outcomes: Vec<_> = seeds.map(compare).collect();
    let working = outcomes
        .iter()
        .flatten()
        .filter(|verdict| **verdict == Verdict::Works)
        .count();
    println!("of {} set-ups {working} work", outcomes.len());
    let disagreements: Vec<_> = outcomes.into_iter().filter_map(Result::err).collect();
    assert!(disagreements.is_empty(), "{}", disagreements.join("\n"));
}

#[test]
fn check_agrees_with_the_api_server_on_the_first_share() {
    compare_share(0);
}

#[test]
fn check_agrees_with_the_api_server_on_the_second_share() {
    compare_share(1);
}

#[test]
fn check_agrees_with_the_api_server_on_the_third_share() {
    compare_share(2);
}
