//! Which of the places where a script starts etcd are members of their own.

use std::collections::{BTreeMap, HashSet};

use crate::assignments::Word;
use crate::launch::Launch;

pub struct Start {
    pub launch: Launch,
    /// This is false under a condition.
    pub is_certain: bool,
}

/// Processes that surely run side by side under their own names are several members. All else are
/// ways to start one.
pub fn members(starts: Vec<Start>) -> Vec<Launch> {
    let own_name = |start: &Start| {
        if start.is_certain {
            name_of(&start.launch)
        } else {
            None
        }
    };
    let names: BTreeMap<_, _> = starts
        .iter()
        .enumerate()
        .filter_map(|(index, start)| Some((own_name(start)?, index)))
        .collect();
    let launches = starts.into_iter().map(|start| start.launch);
    if names.len() < 2 {
        return Vec::from_iter(launches.reduce(common));
    }
    let at_its_command = |mut launch: Launch| {
        launch.home = launch
            .execution
            .program
            .as_ref()
            .map_or(launch.home, |program| program.location.clone());
        launch
    };
    let is_last_of_its_name = |index: &usize| names.values().any(|last| last == index);
    launches
        .enumerate()
        .filter(|(index, _)| is_last_of_its_name(index))
        .map(|(_, it)| at_its_command(it))
        .collect()
}

fn name_of(launch: &Launch) -> Option<String> {
    let by_flag = launch
        .arguments
        .iter()
        .enumerate()
        .find_map(|(index, word)| {
            match word
                .text
                .strip_prefix('-')?
                .trim_start_matches('-')
                .strip_prefix("name")?
            {
                "" => launch.arguments.get(index + 1).cloned(),
                rest => Some(word.with_text(rest.strip_prefix('=')?)),
            }
        });
    by_flag
        .or_else(|| launch.variables.get("ETCD_NAME").cloned())
        .filter(|name| name.is_known)
        .map(|name| name.text)
}

/// Returns the later launch, with what the earlier one does not share left unknown.
fn common(earlier: Launch, mut later: Launch) -> Launch {
    let texts = |words: &[Word]| {
        words
            .iter()
            .map(|word| word.text.clone())
            .collect::<HashSet<_>>()
    };
    let shared = texts(&earlier.arguments);
    if shared != texts(&later.arguments) {
        later.leave_unread(
            "the script has several ways to start etcd, and what differs between them is not \
             checked",
        );
    }
    for word in &mut later.arguments {
        word.is_known &= shared.contains(&word.text);
    }
    for (name, value) in &mut later.variables {
        value.is_known &= earlier
            .variables
            .get(name)
            .is_some_and(|other| other.text == value.text);
    }
    later
}
