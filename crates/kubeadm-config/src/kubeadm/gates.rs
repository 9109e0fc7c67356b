//! kubeadm's own feature gates. One that the binary does not know is an error.

use std::ops::RangeInclusive;

use report::codes::config;
use report::{Finding, Severity};
use yaml::{Entry, Node};

use super::release::{ApiVersion, KubernetesRelease, STILL};

/// Each gate comes with the minor releases that know it.
const GATES: [(&str, RangeInclusive<u32>); 10] = [
    ("ControlPlaneKubeletLocalMode", 31..=35),
    ("CoreDNS", 0..=17),
    ("EtcdLearnerMode", 27..=32),
    ("IPv6DualStack", 16..=23),
    ("NodeLocalCRISocket", 32..=36),
    ("PublicKeysECDSA", 18..=36),
    // Its removal was merged after 1.34, and may have been undone.
    ("RootlessControlPlane", 22..=STILL),
    ("UnversionedKubeletConfigMap", 22..=25),
    ("UpgradeAddonsBeforeControlPlane", 28..=30),
    ("WaitForAllControlPlaneComponents", 30..=34),
];

pub(super) fn listed(document: &Node, api: ApiVersion) -> &[Entry] {
    if api < ApiVersion::V1Beta1 {
        return &[];
    }
    document.get("featureGates").map_or(&[], Node::entries)
}

pub(super) fn check(gate: &Entry, release: KubernetesRelease, api: ApiVersion) -> Option<Finding> {
    let name = &*gate.key.value;
    let finding = match GATES.iter().find(|(known, _)| *known == name) {
        Some(_)
            if name == "RootlessControlPlane" && release.is_stated && release.is_at_least(35) =>
        {
            config::VALUE
                .finding(
                    format!(
                        "the feature gate {name} is deprecated, and kubeadm 1.35 or later may \
                         not have it"
                    ),
                    "remove it",
                )
                .with_severity(Severity::Warning)
        }
        Some((_, minors)) => release.lacks(&format!("the feature gate {name}"), minors, api)?,
        None => {
            let fix = match text::closest(name, GATES.iter().map(|(known, _)| *known)) {
                Some(meant) => format!("write {meant}"),
                None => {
                    "gates of the components go into their extraArgs, as feature-gates".to_owned()
                }
            };
            let finding = config::VALUE.finding(
                format!("{name} is not one of kubeadm's own feature gates"),
                fix,
            );
            if release.is_newer_than_known() {
                finding.with_severity(Severity::Warning)
            } else {
                finding
            }
        }
    };
    Some(finding.at(&gate.key.location))
}
