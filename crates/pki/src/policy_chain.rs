//! Carries certificate policies down a chain, as RFC 5280 says.

use std::collections::HashSet;

use super::Certificate;
use crate::policies::{ANY, Policies};

/// The chain runs from the leaf up. As in Go, what the trusted CA at its end says does not count.
pub(super) fn hold(chain: &[Certificate]) -> bool {
    let [leaf, intermediates @ .., _root] = chain else {
        return true;
    };
    let mut explicit = u32::MAX;
    let mut mapping = u32::MAX;
    let mut any = u32::MAX;
    let mut valid = HashSet::from([ANY]);
    for certificate in intermediates.iter().rev() {
        let own = &certificate.policies;
        valid = narrow(&valid, own, any > 0 || certificate.is_self_issued());
        if mapping > 0
            && !valid.is_empty()
            && own
                .mappings
                .iter()
                .any(|(from, to)| from == ANY || to == ANY)
        {
            return false;
        }
        let applies = |from: &str| mapping > 0 && (valid.contains(from) || valid.contains(ANY));
        let mapped: Vec<_> = own
            .mappings
            .iter()
            .filter(|(from, _)| applies(from))
            .map(|(_, to)| to.as_str())
            .collect();
        for (from, _) in &own.mappings {
            valid.remove(from.as_str());
        }
        valid.extend(mapped);
        let step = |left: u32, limit: Option<u32>| {
            left.saturating_sub((!certificate.is_self_issued()).into())
                .min(limit.unwrap_or(u32::MAX))
        };
        explicit = step(explicit, own.explicit_after);
        mapping = step(mapping, own.no_mapping_after);
        any = step(any, own.no_any_after);
    }
    let is_demanded = explicit <= 1 || leaf.policies.explicit_after == Some(0);
    !is_demanded || !narrow(&valid, &leaf.policies, any > 0).is_empty()
}

/// Returns the policies that are still valid below a certificate.
fn narrow<'a>(valid: &HashSet<&'a str>, own: &'a Policies, any_counts: bool) -> HashSet<&'a str> {
    let named = own
        .asserted
        .iter()
        .map(String::as_str)
        .filter(|policy| *policy != ANY);
    let passes_all = any_counts && own.asserted.iter().any(|policy| policy == ANY);
    let mut narrowed: HashSet<_> = named
        .filter(|policy| valid.contains(policy) || valid.contains(ANY))
        .collect();
    if passes_all {
        narrowed.extend(valid);
    }
    narrowed
}
