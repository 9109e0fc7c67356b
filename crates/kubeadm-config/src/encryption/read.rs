//! Reads a provider config as the API server does. No message holds any of its text, which may be a
//! misplaced secret.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use kubernetes_client::at_rest::{Key, Provider};
use report::codes::encryption;
use report::{Finding, Located, Location, Source};
use text::parse_go_duration;
use yaml::{Node, ScalarKind, Value};

use super::{EncryptionConfig, Providers, Resource};

/// Each key is tried on each sampled value. A rotation needs two.
const MAX_KEYS: usize = 256;
const GO_BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
);
const PROVIDERS: [&str; 5] = ["aescbc", "aesgcm", "secretbox", "kms", "identity"];

/// This holds what differs between API servers.
#[derive(Clone, Copy)]
pub struct Reader {
    /// Refuses unknown and repeated fields.
    pub is_strict: bool,
    pub takes_kms_v1: bool,
}

/// Tells whether a file is meant as a provider config.
pub fn is_provider_config(source: &Arc<Source>) -> bool {
    let is_one = |top: &Node| {
        top.get("kind")
            .and_then(Node::text)
            .is_some_and(|kind| kind.starts_with("EncryptionConfig"))
    };
    source.text().contains("EncryptionConfig")
        && yaml::parse(source)
            .is_ok_and(|stream| matches!(&stream.documents[..], [only] if is_one(only)))
}

/// Stops at the first fault.
pub fn parse(source: &Arc<Source>, reader: Reader) -> Result<EncryptionConfig, Finding> {
    let stream = yaml::parse(&source.confidential())?;
    let Some(top) = stream.documents.first().filter(|top| !top.is_null()) else {
        let message = format!(
            "{} is empty, or starts with an empty document",
            source.name()
        );
        return Err(encryption::CONFIG
            .finding(message, COPY)
            .at(&Location::of_file(source.name())));
    };
    let header = ["apiVersion", "kind"].map(|key| top.get(key).and_then(Node::text).unwrap_or(""));
    if ![
        ["apiserver.config.k8s.io/v1", "EncryptionConfiguration"],
        ["v1", "EncryptionConfig"],
    ]
    .contains(&header)
    {
        let fix = "start it with apiVersion: apiserver.config.k8s.io/v1 and kind: \
                   EncryptionConfiguration";
        return Err(refuse(&top.location, "has another apiVersion or kind", fix));
    }
    let end = top.location.bytes().map(|bytes| bytes.end);
    let is_in_top =
        |key: &&Located<_>| reader.is_strict && key.location.bytes().map(|bytes| bytes.start) < end;
    if let Some(key) = stream.repeated_keys.iter().find(is_in_top) {
        return Err(refuse(
            &key.location,
            "has this field twice",
            "remove one, or start a new item with '- '",
        ));
    }
    reader.fields(top, &["apiVersion", "kind", "resources"])?;
    let mut config = EncryptionConfig::default();
    let mut key_count = 0;
    let mut plugin_names = Vec::new();
    for item in list(top, "resources")? {
        reader.fields(item, &["resources", "providers"])?;
        let resources = resources(item, &config)?;
        let providers = Arc::new(reader.providers(item)?);
        key_count += providers.keys.len();
        if key_count > MAX_KEYS {
            let message = format!(
                "the provider config has more than {MAX_KEYS} keys, which is the limit here"
            );
            return Err(report::codes::general::INPUT_LIMIT
                .finding(message, "remove unused keys")
                .at(&item.location));
        }
        let plugins = list(item, "providers")?
            .iter()
            .filter_map(|provider| provider.get("kms"));
        config.sockets.extend(plugins.filter_map(socket_of));
        refuse_repeated_plugin(&providers, &mut plugin_names)?;
        for resource in resources {
            config
                .resources
                .entry(resource)
                .or_default()
                .push(Arc::clone(&providers));
        }
    }
    Ok(config)
}

/// An abstract socket, whose name starts with `@`, is no file.
fn socket_of(plugin: &Node) -> Option<Located<PathBuf>> {
    let endpoint = plugin.get("endpoint")?;
    let path = endpoint
        .text()?
        .strip_prefix("unix://")
        .filter(|path| !path.starts_with("/@"))?;
    Some(Located::new(path.into(), &endpoint.location))
}

/// The name of a KMS v2 plugin must be unique among all plugins.
fn refuse_repeated_plugin(providers: &Providers, earlier: &mut Vec<String>) -> Result<(), Finding> {
    for Located {
        value: key,
        location,
    } in providers
        .keys
        .iter()
        .filter(|key| key.value.provider.is_kms())
    {
        if key.provider == Provider::KmsV2 && earlier.contains(&key.name) {
            return Err(refuse(
                location,
                "has two KMS plugins of one name",
                "list the resources together in one item, with the plugin once",
            ));
        }
        earlier.push(key.name.clone());
    }
    Ok(())
}

const COPY: &str = "copy the file from a control-plane node that works";

fn refuse(place: &Location, problem: &str, fix: impl Into<report::Fix>) -> Finding {
    encryption::CONFIG
        .finding(
            format!("the provider config {problem}, so the API server stops"),
            fix,
        )
        .at(place)
}

/// Reads a list that may not be empty.
fn list<'a>(parent: &'a Node, key: &str) -> Result<&'a [Node], Finding> {
    let found = parent.get(key);
    found
        .map(Node::items)
        .filter(|items| !items.is_empty())
        .ok_or_else(|| {
            let fix = format!("write {key}: with at least one item, and check the indentation");
            refuse(
                &found.unwrap_or(parent).location,
                &format!("has no list of {key} here"),
                fix,
            )
        })
}

fn string(node: &Node) -> Result<&str, Finding> {
    match &node.value {
        Value::Scalar(ScalarKind::Text, text) => Ok(text),
        _ => Err(refuse(
            &node.location,
            &format!("has {} where a string must be", node.describe()),
            "put it in quotes",
        )),
    }
}

/// Reads a string that may not be empty.
fn required<'a>(parent: &'a Node, key: &str) -> Result<(&'a str, &'a Location), Finding> {
    let found = parent
        .get(key)
        .map(|node| string(node).map(|text| (text, &node.location)))
        .transpose()?;
    found
        .filter(|(text, _)| !text.is_empty())
        .ok_or_else(|| refuse(&parent.location, &format!("lacks the {key} here"), "add it"))
}

fn resources(item: &Node, earlier: &EncryptionConfig) -> Result<BTreeSet<Resource>, Finding> {
    let nodes = list(item, "resources")?;
    let mut named = BTreeSet::new();
    for node in nodes {
        let text = string(node)?;
        if let Some((problem, fix)) = Resource::objection(text) {
            return Err(refuse(
                &node.location,
                &format!("names a resource that {problem}"),
                fix,
            ));
        }
        if !named.insert(Resource::parse(text)) {
            return Err(refuse(
                &node.location,
                "names a resource twice in one list",
                "remove one",
            ));
        }
    }
    for node in nodes {
        let resource = Resource::parse(string(node)?);
        let masks = |other: &Resource| {
            earlier.resources.contains_key(other) || (*other != resource && named.contains(other))
        };
        if resource.wildcards().iter().any(masks) {
            let problem = "names a resource that a wildcard already covers";
            return Err(refuse(
                &node.location,
                problem,
                "remove it, or give it an item of its own above the wildcard's",
            ));
        }
    }
    Ok(named)
}

impl Reader {
    fn fields(self, node: &Node, known: &[&str]) -> Result<(), Finding> {
        let fix = match known {
            [] => "write identity: {}".to_owned(),
            _ => format!(
                "check the spelling and the indentation; the fields here are {}",
                known.join(", ")
            ),
        };
        if !matches!(node.value, Value::Map(_)) {
            return Err(refuse(
                &node.location,
                &format!("has {} where a map must be", node.describe()),
                fix,
            ));
        }
        match node
            .entries()
            .iter()
            .find(|entry| self.is_strict && !known.contains(&&*entry.key.value))
        {
            Some(entry) => Err(refuse(
                &entry.key.location,
                "has a field that is not known",
                fix,
            )),
            None => Ok(()),
        }
    }

    fn providers(self, item: &Node) -> Result<Providers, Finding> {
        let nodes = list(item, "providers")?;
        let location = item
            .entry("providers")
            .map_or(&item.location, |entry| &entry.key.location)
            .clone();
        let mut providers = Providers {
            has_identity: false,
            writes_plain: nodes
                .first()
                .is_some_and(|first| first.get("identity").is_some()),
            keys: Vec::new(),
            location,
        };
        for node in nodes {
            self.fields(node, &PROVIDERS)?;
            let given: Vec<_> = PROVIDERS
                .into_iter()
                .filter_map(|name| Some((name, node.get(name)?)))
                .collect();
            match given[..] {
                [] => {
                    return Err(refuse(
                        &node.location,
                        "has an item without a provider",
                        "for no encryption, write identity: {}",
                    ));
                }
                [("identity", body)] => {
                    providers.has_identity = self.fields(body, &[]).map(|()| true)?
                }
                [("kms", body)] => providers.keys.push(self.plugin(body)?),
                [("aescbc", body)] => providers.keys.extend(self.keys(Provider::AesCbc, body)?),
                [("aesgcm", body)] => providers.keys.extend(self.keys(Provider::AesGcm, body)?),
                [(_, body)] => providers.keys.extend(self.keys(Provider::Secretbox, body)?),
                _ => {
                    return Err(refuse(
                        &node.location,
                        "has two providers in one item",
                        "start each with '- '",
                    ));
                }
            }
        }
        Ok(providers)
    }

    fn keys(self, provider: Provider, body: &Node) -> Result<Vec<Located<Key>>, Finding> {
        const FIX: &str = "copy the key again; for a cluster without data, make one: head -c 32 \
                           /dev/urandom | base64";
        let (sizes, in_words) = if provider == Provider::Secretbox {
            (&[32][..], "32")
        } else {
            (&[16, 24, 32][..], "16, 24 or 32")
        };
        self.fields(body, &["keys"])?;
        let key = |node| {
            self.fields(node, &["name", "secret"])?;
            let (name, _) = required(node, "name")?;
            let (text, place) = required(node, "secret")?;
            if text.contains("${") || text.contains("{{") || text.starts_with(['<', '$']) {
                return Err(refuse(
                    place,
                    "has a placeholder where a secret must be",
                    FIX,
                ));
            }
            let secret = GO_BASE64.decode(text.replace(['\r', '\n'], ""));
            let secret =
                secret.map_err(|_| refuse(place, "has a secret that is not base64", FIX))?;
            if !sizes.contains(&secret.len()) {
                let problem = format!(
                    "has a secret of {} bytes, and {} takes {in_words}",
                    secret.len(),
                    provider.name()
                );
                return Err(refuse(place, &problem, FIX));
            }
            Ok(Located::new(
                Key {
                    provider,
                    name: name.to_owned(),
                    secret: secret.into(),
                },
                place,
            ))
        };
        list(body, "keys")?.iter().map(key).collect()
    }

    fn plugin(self, body: &Node) -> Result<Located<Key>, Finding> {
        self.fields(
            body,
            &["apiVersion", "name", "endpoint", "timeout", "cachesize"],
        )?;
        let (name, place) = required(body, "name")?;
        let (endpoint, endpoint_place) = required(body, "endpoint")?;
        if !endpoint.starts_with("unix:") {
            return Err(refuse(
                endpoint_place,
                "has a KMS endpoint that is not a Unix socket",
                "write unix:///PATH",
            ));
        }
        let is_positive = |text| parse_go_duration(text).is_some_and(|length| length.is_positive());
        if let Some(timeout) = body
            .get("timeout")
            .filter(|timeout| !timeout.text().is_some_and(is_positive))
        {
            return Err(refuse(
                &timeout.location,
                "has a timeout that is not a duration",
                "write a duration such as 3s",
            ));
        }
        let provider = match body.get("apiVersion").map(string).transpose()? {
            Some("v2") if name.contains(':') => {
                return Err(refuse(place, "has a KMS v2 name with a colon", "rename it"));
            }
            Some("v2") if body.get("cachesize").is_some() => {
                return Err(refuse(
                    &body.location,
                    "has a cachesize for KMS v2",
                    "remove it",
                ));
            }
            Some("v2") => Provider::KmsV2,
            None | Some("" | "v1") if self.takes_kms_v1 => Provider::KmsV1,
            None | Some("" | "v1") => {
                let fix = "give the API server the feature gate KMSv1=true until all is rewritten \
                           with apiVersion: v2";
                return Err(refuse(
                    &body.location,
                    "uses KMS v1, which is off from Kubernetes 1.29",
                    fix,
                ));
            }
            Some(_) => {
                return Err(refuse(
                    &body.location,
                    "has a KMS apiVersion that is not known",
                    "write v2",
                ));
            }
        };
        Ok(Located::new(
            Key {
                provider,
                name: name.to_owned(),
                secret: Vec::new().into(),
            },
            place,
        ))
    }
}
