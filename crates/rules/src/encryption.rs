//! Whether the API server can read what etcd holds.

use std::collections::{BTreeMap, BTreeSet};

use kubeadm_config::encryption::{EncryptionConfig, FLAG, Resource};
use kubernetes_client::at_rest::{Fit, Provider, Sealing};
use observe::encryption::{Sample, StoredValue};
use report::codes::encryption;
use report::{Finding, Findings, Location};

pub const STORED: &str = "whether the API server can read the stored objects";

pub fn plugins(config: &EncryptionConfig) -> Findings {
    if config.uses_kms() {
        Findings::skipped(
            "the KMS plugin, and what it has encrypted",
            "only the API server can ask it",
        )
    } else {
        Findings::default()
    }
}

/// `place` is that of the flag, or of the Pod if it has none.
pub fn check(config: &EncryptionConfig, samples: &[Sample], place: &Location) -> Findings {
    let mut unread = BTreeMap::<_, (&StoredValue, BTreeSet<_>, usize)>::new();
    let mut untried = false;
    for (resource, value) in samples
        .iter()
        .flat_map(|it| it.values.iter().map(|value| (&it.resource, value)))
    {
        untried |= value.fit == Fit::Untried
            && matches!(value.sealing, Sealing::By(Provider::Secretbox, _));
        if value.fit < Fit::Untried {
            // Each edit that is needed gets one finding.
            let list = config
                .providers(resource)
                .first()
                .map(|list| list.location.bytes().map(|bytes| bytes.start));
            let (_, resources, count) = unread
                .entry((&value.sealing, value.fit, list))
                .or_insert((value, BTreeSet::new(), 0));
            resources.insert(resource);
            *count += 1;
        }
    }
    let total: usize = samples.iter().map(|sample| sample.values.len()).sum();
    let mut found = Findings::default();
    for (value, resources, count) in unread.values() {
        let what = format!(
            "etcd holds {} that are {} ({count} of {total} sampled)",
            text::list(resources),
            value.sealing
        );
        found.add(
            resources
                .first()
                .map(|resource| unreadable(config, resource, value, &what, place)),
        );
    }
    if untried {
        found.add(Findings::skipped(
            "the secrets of secretbox keys",
            "only their names are compared",
        ));
    }
    if unread.is_empty() && total > 0 && !config.resources.is_empty() {
        found.add(Findings::passed(format!(
            "the provider config has a provider for {}",
            text::count(total, "sampled object")
        )));
    }
    found
}

fn unreadable(
    config: &EncryptionConfig,
    resource: &Resource,
    value: &StoredValue,
    what: &str,
    place: &Location,
) -> Finding {
    if let Some(key) = &value.key {
        let fix = "add the secret that wrote them, under the same name, from another \
                   control-plane node or a backup";
        return encryption::KEY_WRONG
            .finding(format!("{what}, and this secret does not open them"), fix)
            .at(key);
    }
    let list = config
        .providers(resource)
        .first()
        .map(|list| &list.location);
    let (lack, fix) = match (list, &value.sealing) {
        (None, _) if config.resources.is_empty() => (
            "the API server has no provider config",
            format!(
                "copy the provider config that wrote them to this node, mount it, and name it in \
                 --{FLAG}"
            ),
        ),
        (None, _) => (
            "the provider config does not cover them",
            "list them again, with that key; put identity: {} first if they are no longer to be \
             encrypted"
                .to_owned(),
        ),
        (_, Sealing::Plain) => (
            "their providers lack identity",
            "add '- identity: {}' as the last provider, until all are rewritten".to_owned(),
        ),
        _ => (
            "their providers lack it",
            "add it after the first, from another control-plane node or a backup, until all are \
             rewritten"
                .to_owned(),
        ),
    };
    encryption::KEY_MISSING
        .finding(format!("{what}, and {lack}"), fix)
        .at(list.unwrap_or(place))
}

#[cfg(test)]
mod tests {
    use kubeadm_config::encryption::{Reader, parse};
    use report::Source;

    use super::*;

    const SECRET: &str = "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";

    /// Items are `RESOURCES: PROVIDERS`, and a provider other than identity has one key, `a`.
    fn config(items: &[&str]) -> EncryptionConfig {
        let provider = |name: &str| match name {
            "identity" => "{identity: {}}".to_owned(),
            "kms" => "{kms: {apiVersion: v2, name: a, endpoint: 'unix:///kms'}}".to_owned(),
            _ => format!("{{{name}: {{keys: [{{name: a, secret: {SECRET}}}]}}}}"),
        };
        let item = |item: &&str| {
            let (resources, providers) = item.split_once(": ").unwrap();
            format!(
                "- {{resources: [{resources}], providers: [{}]}}\n",
                text::list(providers.split(' ').map(provider))
            )
        };
        let text = format!(
            "apiVersion: v1\nkind: EncryptionConfig\nresources:\n{}",
            items.iter().map(item).collect::<String>()
        );
        let reader = Reader {
            is_strict: true,
            takes_kms_v1: false,
        };
        if items.is_empty() {
            EncryptionConfig::default()
        } else {
            parse(&Source::new("enc", text), reader).unwrap()
        }
    }

    fn checked(items: &[&str], value: &str) -> Findings {
        let config = config(items);
        let sample = |resource: Resource| {
            let (fit, key) = config.fit(&resource, b"/path", value.as_bytes());
            Sample {
                resource,
                values: vec![StoredValue {
                    sealing: Sealing::of(value.as_bytes()),
                    fit,
                    key,
                }],
            }
        };
        let samples = ["secrets", "configmaps"].map(Resource::parse).map(sample);
        Findings::from_iter([
            plugins(&config),
            check(&config, &samples, &Location::of_file("pod")),
        ])
    }

    #[test]
    fn each_lack_is_named_once_at_its_place() {
        let sealed = "k8s:enc:secretbox:v1:a:";
        for (items, value, expected) in [
            (&[][..], "{}", None),
            (
                &[],
                sealed,
                Some((
                    "configmaps, secrets that are encrypted with the secretbox key \"a\" (2 of 2",
                    "pod",
                )),
            ),
            (&["secrets: aescbc identity"], "{}", None),
            (
                &["secrets: aescbc"],
                "{}",
                Some(("lack identity", "enc:4:26")),
            ),
            (&["secrets: aescbc", "secrets: identity"], "{}", None),
            (
                &["secrets: secretbox"],
                sealed,
                Some(("holds configmaps that", "pod")),
            ),
            (&["'*.apps': aescbc"], "{}", None),
            (&["'*.': secretbox"], sealed, None),
            (
                &["secrets: identity", "'*.*': secretbox"],
                sealed,
                Some(("holds secrets that", "enc:4:26")),
            ),
            (
                &["'*.*': secretbox"],
                "k8s:enc:secretbox:v1:ab:",
                Some(("providers lack it", "enc:4:24")),
            ),
            (&["'*.*': kms"], "k8s:enc:kms:v2:a:", None),
            (
                &["'*.*': kms"],
                "k8s:enc:kms:v1:a:",
                Some(("KMS v1 plugin", "enc:4:24")),
            ),
            (
                &["'*.*': aesgcm"],
                "k8s:enc:aesgcm:v1:a:garbage",
                Some(("does not open", "enc:4:71")),
            ),
        ] {
            let found = checked(items, value).list;
            assert_eq!(
                found.len(),
                usize::from(expected.is_some()),
                "{items:?} {value}: {found:?}"
            );
            for (finding, (words, place)) in found.iter().zip(expected) {
                assert!(finding.message.contains(words), "{finding:?}");
                assert_eq!(
                    finding.location.as_ref().unwrap().to_string(),
                    place,
                    "{finding:?}"
                );
            }
        }
    }

    #[test]
    fn what_cannot_be_tried_is_skipped() {
        let skipped = |items, value| {
            checked(items, value)
                .skipped
                .into_iter()
                .map(|it| it.check)
                .collect::<Vec<_>>()
        };
        assert_eq!(
            skipped(&["'*.*': kms identity"], "{}"),
            ["the KMS plugin, and what it has encrypted"]
        );
        assert_eq!(
            skipped(&["'*.*': secretbox"], "k8s:enc:secretbox:v1:a:"),
            ["the secrets of secretbox keys"]
        );
        assert!(skipped(&["'*.*': secretbox identity"], "{}").is_empty());
    }
}
