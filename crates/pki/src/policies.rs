//! Certificate policies, as RFC 5280 has a chain carry them down from its CA.

use std::collections::HashSet;

use x509_parser::prelude::ParsedExtension;

use super::Certificate;

const ANY: &str = "2.5.29.32.0";

#[derive(Debug, Default)]
pub(super) struct Policies {
    asserted: Vec<String>,
    /// From the issuer's policy to the subject's.
    mappings: Vec<(String, String)>,
    /// How many more certificates may follow before each rule takes hold.
    explicit_after: Option<u32>,
    no_mapping_after: Option<u32>,
    no_any_after: Option<u32>,
}

impl Policies {
    pub fn take_in(&mut self, extension: &ParsedExtension) {
        match extension {
            ParsedExtension::CertificatePolicies(policies) => {
                self.asserted = policies.iter().map(|policy| policy.policy_id.to_id_string()).collect();
            }
            ParsedExtension::PolicyMappings(all) => {
                let pairs = all.mappings.iter().map(|pair| (&pair.issuer_domain_policy, &pair.subject_domain_policy));
                self.mappings = pairs.map(|(from, to)| (from.to_id_string(), to.to_id_string())).collect();
            }
            ParsedExtension::PolicyConstraints(limits) => {
                (self.explicit_after, self.no_mapping_after) =
                    (limits.require_explicit_policy, limits.inhibit_policy_mapping);
            }
            ParsedExtension::InhibitAnyPolicy(limit) => self.no_any_after = Some(limit.skip_certs),
            _ => {}
        }
    }
}

/// The chain runs from the leaf up. As in Go, what the trusted CA at its end says does not count.
pub(super) fn hold(chain: &[Certificate]) -> bool {
    let [leaf, intermediates @ .., _root] = chain else { return true };
    let (mut explicit, mut mapping, mut any) = (u32::MAX, u32::MAX, u32::MAX);
    let mut valid = HashSet::from([ANY]);
    for certificate in intermediates.iter().rev() {
        let own = &certificate.policies;
        valid = narrow(&valid, own, any > 0 || certificate.is_self_issued());
        if mapping > 0 && !valid.is_empty() && own.mappings.iter().any(|(from, to)| from == ANY || to == ANY) {
            return false;
        }
        let applies = |from: &str| mapping > 0 && (valid.contains(from) || valid.contains(ANY));
        let mapped: Vec<_> = own.mappings.iter().filter(|(from, _)| applies(from)).map(|(_, to)| to.as_str()).collect();
        for (from, _) in &own.mappings {
            valid.remove(from.as_str());
        }
        valid.extend(mapped);
        let step = |left: u32, limit: Option<u32>| {
            left.saturating_sub((!certificate.is_self_issued()).into()).min(limit.unwrap_or(u32::MAX))
        };
        (explicit, mapping, any) =
            (step(explicit, own.explicit_after), step(mapping, own.no_mapping_after), step(any, own.no_any_after));
    }
    let is_demanded = explicit <= 1 || leaf.policies.explicit_after == Some(0);
    !is_demanded || !narrow(&valid, &leaf.policies, any > 0).is_empty()
}

/// The policies that are still valid below a certificate.
fn narrow<'a>(valid: &HashSet<&'a str>, own: &'a Policies, any_counts: bool) -> HashSet<&'a str> {
    let named = own.asserted.iter().map(String::as_str).filter(|policy| *policy != ANY);
    let passes_all = any_counts && own.asserted.iter().any(|policy| policy == ANY);
    let inherited = valid.iter().copied().filter(|_| passes_all);
    named.filter(|policy| valid.contains(policy) || valid.contains(ANY)).chain(inherited).collect()
}
