//! The endpoints that an API server should have, by the cluster's own voters.

use etcd_client::Member;
use net::Endpoint;

/// This is an endpoint, and the voter that serves reads there. This is None if no voter of the API
/// server's cluster does.
pub type Answered = (Endpoint, Option<u64>);

#[derive(Debug, PartialEq, Eq)]
pub struct EndpointPlan {
    pub working: Vec<Endpoint>,
    /// These endpoints do not work now, and may be a member that is down.
    pub kept: Vec<Endpoint>,
}

/// Starts from the ConfigMap's endpoints if they all work, so that every node comes to the same
/// list, and otherwise from the manifest's. Only an endpoint that works is added, and only one that
/// can be no member's is dropped.
///
/// `answers` is in the order of preference.
pub fn plan(
    current: &[Endpoint],
    stored: &[Endpoint],
    answers: &[Answered],
    members: &[Member],
) -> EndpointPlan {
    let voter_at = |url: &Endpoint| {
        answers
            .iter()
            .find(|(asked, _)| asked == url)
            .and_then(|(_, voter)| *voter)
    };
    let is_valid = !stored.is_empty() && stored.iter().all(|url| voter_at(url).is_some());
    let mut working: Vec<_> = if is_valid { stored } else { current }.to_vec();
    working.retain(|url| voter_at(url).is_some());
    let mut out_of_reach = Vec::new();
    for voter in members.iter().filter(|member| !member.is_learner) {
        if !working.iter().any(|url| voter_at(url) == Some(voter.id)) {
            match answers.iter().find(|(_, id)| *id == Some(voter.id)) {
                Some((url, _)) => working.push(url.clone()),
                None => out_of_reach.push(voter),
            }
        }
    }
    let is_address_of = |url: &Endpoint, member: &Member| {
        member.client_urls.iter().any(|own| url.is_address_of(own))
    };
    let silent = || current.iter().filter(|url| voter_at(url).is_none());
    // Any silent endpoint may be another name of a voter that none of them names.
    let has_unnamed = out_of_reach
        .iter()
        .any(|voter| !silent().any(|url| is_address_of(url, voter)));
    let kept = silent()
        .filter(|url| has_unnamed || out_of_reach.iter().any(|voter| is_address_of(url, voter)));
    EndpointPlan {
        working,
        kept: kept.cloned().collect(),
    }
}

/// Tells whether these endpoints may take the place of those in the ConfigMap. Every joining node
/// takes its endpoints from there, and one node's loopback address leads nowhere on a host without
/// etcd.
pub fn fits_config_map(stored: &[Endpoint], wanted: &[Endpoint]) -> bool {
    let has_loopback = |urls: &[Endpoint]| urls.iter().any(|url| url.host.is_loopback());
    has_loopback(stored) || !has_loopback(wanted)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A letter is a host. The members are a, b, c and the learner l, and z is another name of a.
    #[test]
    fn only_what_works_is_added_and_only_what_is_gone_is_dropped() {
        let urls = |hosts: &str| {
            hosts
                .chars()
                .map(|host| format!("http://{host}:2379").parse().unwrap())
                .collect::<Vec<Endpoint>>()
        };
        let member = |host: char| Member {
            id: host.into(),
            client_urls: vec![format!("http://{host}:2379")],
            is_learner: host == 'l',
            ..Member::default()
        };
        let members: Vec<_> = "abcl".chars().map(member).collect();
        for (current, stored, answering, working, kept) in [
            ("abc", "abc", "abc", "abc", ""),
            ("abx", "abx", "abc", "abc", ""),
            ("abc", "abx", "abc", "abc", ""),
            ("a", "", "abc", "abc", ""),
            ("abl", "", "abc", "abc", ""),
            ("zbc", "", "zabc", "zbc", ""),
            ("abc", "zbc", "zabc", "zbc", ""),
            ("abcx", "ab", "ab", "ab", "c"),
            ("abx", "", "ab", "ab", "x"),
            ("ab", "", "ab", "ab", ""),
        ] {
            let ids = answering
                .chars()
                .map(|host| Some(if host == 'z' { 'a' } else { host }.into()));
            let answers: Vec<_> = urls(answering).into_iter().zip(ids).collect();
            let wanted = EndpointPlan {
                working: urls(working),
                kept: urls(kept),
            };
            assert_eq!(
                plan(&urls(current), &urls(stored), &answers, &members),
                wanted,
                "{current} {stored}"
            );
        }
    }
}
