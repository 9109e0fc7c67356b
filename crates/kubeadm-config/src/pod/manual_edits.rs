//! What a manifest has beyond its config. kubeadm would drop that when it writes the manifest again.

use serde_json::{Value, json};
use yaml::Node;

use super::{ApiServerPod, tree};

/// Tells whether a flag names this node or its etcd, so that it does not hold for other hosts.
pub fn is_tied_to_hosts(flag: &str) -> bool {
    const FLAGS: [&str; 8] = [
        "advertise-address",
        "bind-address",
        "secure-port",
        "etcd-servers",
        "etcd-servers-overrides",
        "etcd-cafile",
        "etcd-certfile",
        "etcd-keyfile",
    ];
    FLAGS.contains(&flag)
}

impl ApiServerPod {
    pub fn to_yaml(&self) -> String {
        yaml::write(&[self.document.to_json()])
    }

    /// Adds to a ClusterConfiguration the flags, volumes and variables that this Pod has, and
    /// `generated` lacks. Returns their names.
    pub fn add_manual_edits(&self, generated: &Self, config: &mut Value) -> Vec<String> {
        let has_lists = config["apiVersion"]
            .as_str()
            .is_some_and(|version| version >= "kubeadm.k8s.io/v1beta4");
        let mut section = config["apiServer"].as_object().cloned().unwrap_or_default();
        let mut added = Vec::new();
        let mut append = |list: &str, items: Vec<Value>, replaced: Option<&str>| {
            let mut all = section
                .get(list)
                .and_then(Value::as_array)
                .cloned()
                .unwrap_or_default();
            all.retain(|item| item["name"].as_str() != replaced);
            all.extend(items);
            section.insert(list.to_owned(), all.into());
        };

        let mut flags = serde_json::Map::new();
        for name in text::distinct(self.flags.iter().map(|flag| flag.name.as_str())) {
            let [own, theirs] = [self, generated]
                .map(|pod| Vec::from_iter(pod.values(name).map(|value| value.value.as_str())));
            if is_tied_to_hosts(name) || own == theirs {
                continue;
            }
            added.push(format!("--{name}"));
            if has_lists {
                append(
                    "extraArgs",
                    own.iter()
                        .map(|value| json!({"name": name, "value": value}))
                        .collect(),
                    Some(name),
                );
            } else {
                flags.insert(name.to_owned(), json!(own.last()));
            }
        }
        for mount in self.items_beyond(generated, "volumeMounts", "mountPath") {
            if let Some(volume) = self.extra_volume(mount) {
                added.push(format!(
                    "the volume {}",
                    tree::text_at(mount, "mountPath").unwrap_or_default()
                ));
                append("extraVolumes", vec![volume], tree::text_at(mount, "name"));
            }
        }
        for variable in self
            .items_beyond(generated, "env", "name")
            .filter(|_| has_lists)
        {
            let name = tree::text_at(variable, "name");
            added.push(format!("the variable {}", name.unwrap_or_default()));
            append("extraEnvs", vec![variable.to_json()], name);
        }
        if !flags.is_empty() {
            let mut all = section
                .get("extraArgs")
                .and_then(Value::as_object)
                .cloned()
                .unwrap_or_default();
            all.extend(flags);
            section.insert("extraArgs".to_owned(), all.into());
        }
        if let Some(config) = config.as_object_mut().filter(|_| !added.is_empty()) {
            config.insert("apiServer".to_owned(), section.into());
        }
        added
    }

    fn items_beyond<'a>(
        &'a self,
        generated: &'a Self,
        list: &'a str,
        key: &'a str,
    ) -> impl Iterator<Item = &'a Node> {
        let theirs = tree::items(&generated.container, list);
        tree::items(&self.container, list)
            .iter()
            .filter(move |item| {
                theirs
                    .iter()
                    .all(|other| tree::text_at(other, key) != tree::text_at(item, key))
            })
    }

    /// kubeadm mounts etcd's files by itself, and takes no other volume than a `hostPath`.
    fn extra_volume(&self, mount: &Node) -> Option<Value> {
        let name = tree::text_at(mount, "name").filter(|name| !name.starts_with("etcd-certs"))?;
        let volumes = tree::items(&self.document, "spec.volumes");
        let volume = volumes
            .iter()
            .find(|volume| tree::text_at(volume, "name") == Some(name))?;
        let top = tree::text_at(volume, "hostPath.path")?;
        let (host_path, path_type) =
            match tree::text_at(mount, "subPath").filter(|inside| !inside.is_empty()) {
                Some(inside) => (format!("{top}/{inside}"), None),
                None => (top.to_owned(), tree::text_at(volume, "hostPath.type")),
            };
        Some(json!({
            "name": name,
            "hostPath": host_path,
            "mountPath": tree::text_at(mount, "mountPath")?,
            "readOnly": mount.get("readOnly").and_then(Node::bool) == Some(true),
            "pathType": path_type.unwrap_or_default(),
        }))
    }
}
