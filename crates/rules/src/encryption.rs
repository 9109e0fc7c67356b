//! Whether the API server can read what etcd holds.

use std::collections::BTreeMap;

use kubeadm_config::encryption::{EncryptionConfig, FLAG, Resource};
use kubeadm_config::pod::ApiServerPod;
use kubernetes_client::at_rest::{Fit, Sealing};
use observe::stored_values::{AT_EACH_END, Alike, BUDGET_BYTES, StoredValues};
use report::codes::encryption;
use report::{Finding, Findings, Location};

pub const STORED: &str = "whether the API server can read the stored objects";

/// A KMS plugin is not called. Its socket must be in a mount all the same.
pub fn plugins(config: &EncryptionConfig, pod: &ApiServerPod) -> Findings {
    if !config.uses_kms() {
        return Findings::default();
    }
    let mut found = Findings::skipped(
        "the KMS plugin, and what it has encrypted",
        "only the API server can ask it",
    );
    for socket in &config.sockets {
        if let Err(unseen) = pod.host_path(None, &socket.value) {
            found.add(unseen.explain(pod, "the KMS plugin's socket", socket));
        }
    }
    found
}

/// `place` is that of the flag, or of the Pod if it has none.
pub fn check(config: &EncryptionConfig, values: &StoredValues, place: &Location) -> Findings {
    // Each edit that is needed gets one finding.
    let mut unreadable_by_edit = BTreeMap::<_, (&Alike, Vec<_>, usize)>::new();
    for ((resource, sealing, fit), alike) in values
        .read
        .iter()
        .filter(|((.., fit), _)| *fit < Fit::Untried)
    {
        let list = config
            .providers(resource)
            .first()
            .map(|list| list.location.bytes().map(|bytes| bytes.start));
        let (_, resources, count) =
            unreadable_by_edit
                .entry((sealing, fit, list))
                .or_insert((alike, Vec::new(), 0));
        resources.push(resource);
        *count += alike.count;
    }

    let total: usize = values.read.values().map(|alike| alike.count).sum();
    let mut found = Findings::default();
    for ((sealing, ..), (alike, resources, count)) in &unreadable_by_edit {
        let what = format!(
            "etcd holds {} that are {sealing} ({count} of the {total} objects read)",
            text::list(resources)
        );
        found.add(
            resources
                .first()
                .map(|resource| unreadable(config, resource, sealing, alike, &what, place)),
        );
    }
    if values.unread > 0 {
        let reason = format!(
            "beyond {}, only the {AT_EACH_END} newest and oldest of each resource are read; --deep reads all",
            text::size(BUDGET_BYTES as u64)
        );
        found.add(Findings::skipped(
            format!(
                "the encryption of {} more",
                text::count(values.unread, "stored object")
            ),
            reason,
        ));
    }
    if unreadable_by_edit.is_empty() && total > 0 && !config.resources.is_empty() {
        found.add(Findings::passed(format!(
            "the provider config has a provider for {}",
            text::count(total, "stored object")
        )));
    }
    found
}

fn unreadable(
    config: &EncryptionConfig,
    resource: &Resource,
    sealing: &Sealing,
    alike: &Alike,
    what: &str,
    place: &Location,
) -> Finding {
    if let Some(key) = &alike.key {
        let fix = "add the secret that wrote them, under the same name, from another \
                   control-plane node or a backup";
        return encryption::KEY_WRONG
            .finding(format!("{what}, and this secret cannot decrypt them"), fix)
            .at(key);
    }
    let list = config
        .providers(resource)
        .first()
        .map(|list| &list.location);
    let (lack, fix) = match (list, sealing) {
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
        let stored = |resource: Resource| {
            let (fit, key) = config.fit(&resource, b"/path", value.as_bytes());
            (
                (resource, Sealing::of(value.as_bytes()), fit),
                Alike { count: 1, key },
            )
        };
        let values = StoredValues {
            read: ["secrets", "configmaps"]
                .map(Resource::parse)
                .map(stored)
                .into(),
            unread: 0,
        };
        check(&config, &values, &Location::of_file("pod"))
    }

    #[test]
    fn each_lack_is_named_once_at_its_place() {
        let sealed = "k8s:enc:kms:v2:a:";
        for (items, value, expected) in [
            (&[][..], "{}", None),
            (
                &[],
                sealed,
                Some((
                    "configmaps, secrets that are encrypted by the KMS v2 plugin",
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
                &["secrets: kms"],
                sealed,
                Some(("holds configmaps that", "pod")),
            ),
            (&["'*.apps': aescbc"], "{}", None),
            (&["'*.': kms"], sealed, None),
            (
                &["secrets: identity", "'*.*': kms"],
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
                Some(("cannot decrypt", "enc:4:71")),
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
}
