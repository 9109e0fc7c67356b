//! The extensions of a certificate that concern policies.

use x509_parser::prelude::ParsedExtension;

pub(super) const ANY: &str = "2.5.29.32.0";

#[derive(Debug, Default)]
pub(super) struct Policies {
    pub(super) asserted: Vec<String>,
    /// Each leads from the issuer's policy to the subject's.
    pub(super) mappings: Vec<(String, String)>,
    /// This says how many more certificates may follow before each rule takes hold.
    pub(super) explicit_after: Option<u32>,
    pub(super) no_mapping_after: Option<u32>,
    pub(super) no_any_after: Option<u32>,
}

impl Policies {
    pub fn take_in(&mut self, extension: &ParsedExtension) {
        match extension {
            ParsedExtension::CertificatePolicies(policies) => {
                self.asserted = policies
                    .iter()
                    .map(|policy| policy.policy_id.to_id_string())
                    .collect();
            }
            ParsedExtension::PolicyMappings(all) => {
                let pairs = all
                    .mappings
                    .iter()
                    .map(|pair| (&pair.issuer_domain_policy, &pair.subject_domain_policy));
                self.mappings = pairs
                    .map(|(from, to)| (from.to_id_string(), to.to_id_string()))
                    .collect();
            }
            ParsedExtension::PolicyConstraints(limits) => {
                self.explicit_after = limits.require_explicit_policy;
                self.no_mapping_after = limits.inhibit_policy_mapping;
            }
            ParsedExtension::InhibitAnyPolicy(limit) => self.no_any_after = Some(limit.skip_certs),
            _ => {}
        }
    }
}
