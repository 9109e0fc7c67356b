//! A set-up in the making, and the four ways in which an operator changes the API server's Pod.

use aws_lc_rs::digest::{SHA256, digest};
use lab::{ApiServer, Run, Site};
use serde_json::{Value, json};

use super::Hazard;

/// A name for loopback that Go does not keep from a proxy, and one that no certificate has.
pub const NAMES: [&str; 2] = ["etcd.store.test", "other.store.test"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Config,
    StrategicPatch,
    MergePatch,
    JsonPatch,
}

/// What one route adds to the Pod.
#[derive(Default)]
pub struct Additions {
    pub flags: Vec<(String, String)>,
    /// In the form of kubeadm's `extraVolumes`.
    pub volumes: Vec<Value>,
    pub variables: Vec<Value>,
}

pub struct SetUp {
    pub seed: u64,
    pub site: Site,
    /// Every choice that was made.
    pub story: Vec<String>,
    pub hazard: Option<Hazard>,
    /// The codes that name one of its faults.
    pub causes: Vec<&'static str>,
    /// kubeadm's preflight refuses this etcd, which counts against the config and not against the
    /// manifest.
    pub fails_preflight: bool,
    pub endpoints: Vec<String>,
    /// The host's paths in `caFile`, `certFile` and `keyFile`.
    pub files: Vec<String>,
    pub prefix: &'static str,
    /// False once etcdctl can store nothing more.
    pub takes_writes: bool,
    /// That of kubeadm and of `check`.
    pub environment: Vec<(String, String)>,
    /// By [`Route`].
    pub additions: [Additions; 4],
    pub is_v1beta3: bool,
    /// Made to the config's text, last of all.
    pub edits: Vec<(&'static str, &'static str)>,
}

impl SetUp {
    pub fn new(seed: u64) -> Self {
        let site = Site::new();
        site.kubeadm("1.34", "init phase certs all --config kubeadm.yaml")
            .succeeds();
        site.write(
            "hosts",
            format!("127.0.0.1 localhost {}\n", NAMES.join(" ")),
        );
        Self {
            seed,
            story: Vec::new(),
            hazard: None,
            causes: Vec::new(),
            fails_preflight: false,
            endpoints: Vec::new(),
            files: ["ca.crt", "client.crt", "client.key"]
                .map(|name| site.at(&format!("tls/{name}")))
                .to_vec(),
            prefix: "/registry",
            takes_writes: true,
            environment: Vec::new(),
            additions: Default::default(),
            is_v1beta3: false,
            edits: Vec::new(),
            site,
        }
    }

    /// Depends on the seed and the question alone, so that a new choice leaves the others of each
    /// seed as they were.
    pub fn roll(&self, question: &str) -> usize {
        let hash = digest(&SHA256, format!("{} {question}", self.seed).as_bytes());
        u32::from_be_bytes(*hash.as_ref().first_chunk().unwrap()) as usize
    }

    pub fn pick<T: Copy>(&self, question: &str, choices: &[T]) -> T {
        choices[self.roll(question) % choices.len()]
    }

    pub fn has_tls(&self) -> bool {
        self.site.etcd().clients[0].starts_with("https")
    }

    pub fn has_pair(&self) -> bool {
        self.files.len() == 3
    }

    pub fn by(&mut self, route: Route) -> &mut Additions {
        self.story.push(format!("by {route:?}"));
        &mut self.additions[route as usize]
    }

    pub fn by_any_route(&mut self) -> &mut Additions {
        let routes = [
            Route::Config,
            Route::Config,
            Route::StrategicPatch,
            Route::MergePatch,
            Route::JsonPatch,
        ];
        self.by(self.pick(&format!("route {}", self.story.len()), &routes))
    }

    pub fn by_any_patch(&mut self) -> &mut Additions {
        self.by(self.pick(
            "patch type",
            &[Route::StrategicPatch, Route::MergePatch, Route::JsonPatch],
        ))
    }

    pub fn flag(&mut self, name: &str, value: &str) {
        self.by_any_route().flag(name, value);
    }

    /// Mounts a path of the lab.
    pub fn mount(&mut self, source: &str, target: &str, kind: &str) {
        let name = format!("extra-{}", self.story.len());
        let source = self.site.at(source);
        let volume = json!({"name": name, "hostPath": source, "mountPath": target, "pathType": kind, "readOnly": true});
        self.by_any_route().volumes.push(volume);
    }

    pub fn patch(&self, name: &str, content: &Value) {
        self.site
            .write(&format!("patches/{name}"), format!("{content:#}"));
    }

    pub fn write_config(&self) {
        let [own, strategic, merge, json] = &self.additions;
        let mut text = self.config_text(own);
        if !merge.is_empty() {
            // A merge patch replaces whole lists, so its writer starts from the manifest.
            self.site.write(Site::CONFIG, &text);
            let manifest =
                ApiServer::manifest_in(&self.site, "1.34", Site::CONFIG, &self.environment)
                    .unwrap();
            self.patch(
                "kube-apiserver0+merge.json",
                &merge.merge_patch(&serde_saphyr::from_str(&manifest).unwrap()),
            );
        }
        if !json.is_empty() {
            self.patch("kube-apiserver1+json.json", &json.json_patch());
        }
        if !strategic.is_empty() {
            let name = self.pick(
                "patch name",
                &["kube-apiserver2+strategic.yaml", "kube-apiserver2.yaml"],
            );
            self.patch(name, &strategic.strategic_patch());
        }
        if self.site.path("patches").exists() {
            let patches = format!(
                "patches:\n  directory: {}\nnodeRegistration:",
                self.site.at("patches")
            );
            text = text.replace("nodeRegistration:", &patches);
        }
        for (from, to) in &self.edits {
            assert!(text.contains(from), "the config lacks {from:?}");
            text = text.replace(from, to);
        }
        self.site.write(Site::CONFIG, text);
    }

    fn config_text(&self, own: &Additions) -> String {
        let base = self.site.read(Site::CONFIG);
        let mut text = base[..base.find("etcd:\n").unwrap()].to_owned();
        let flags = own.flags.iter();
        let arguments: Value = if self.is_v1beta3 {
            text = text.replace("v1beta4", "v1beta3");
            text = text.replace(
                "encryptionAlgorithm: ECDSA-P256",
                "featureGates: {PublicKeysECDSA: true}",
            );
            flags.cloned().collect()
        } else {
            flags
                .map(|(name, value)| json!({"name": name, "value": value}))
                .collect()
        };
        text += &format!(
            "  extraArgs: {arguments}\n  extraVolumes: {}\n",
            json!(own.volumes)
        );
        if !own.variables.is_empty() {
            text += &format!("  extraEnvs: {}\n", json!(own.variables));
        }
        text += "etcd:\n  external:\n    endpoints:\n";
        text.extend(self.endpoints.iter().map(|url| format!("    - {url}\n")));
        let keys = ["caFile", "certFile", "keyFile"];
        text.extend(
            keys.iter()
                .zip(&self.files)
                .map(|(key, path)| format!("    {key}: {path}\n")),
        );
        text
    }

    /// Runs `check` on the config, and on the manifest alone if kubeadm writes one.
    pub fn checks(&self) -> Vec<Run> {
        let manifest =
            ApiServer::manifest_in(&self.site, "1.34", Site::CONFIG, &self.environment).ok();
        let manifest = manifest
            .map(|text| self.check("--manifest", &self.site.write("kube-apiserver.yaml", text)));
        [self.check("--config", Site::CONFIG)]
            .into_iter()
            .chain(manifest)
            .collect()
    }

    /// With the names that the Pod has.
    fn check(&self, flag: &str, file: &str) -> Run {
        let mut command = self.site.command(
            "unshare",
            "-rm sh -c 'mount --bind hosts /etc/hosts && exec \"$@\"' sh",
        );
        command.envs(self.environment.clone());
        Run::of(command.args([lab::program(), "check", flag, file, "-o", "json"]))
    }
}

impl Additions {
    pub fn flag(&mut self, name: &str, value: &str) -> &mut Self {
        self.flags.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn variable(&mut self, name: &str, value: &str) -> &mut Self {
        self.variables.push(json!({"name": name, "value": value}));
        self
    }

    fn is_empty(&self) -> bool {
        self.flags.is_empty() && self.volumes.is_empty() && self.variables.is_empty()
    }

    /// The container's new words and mounts, and the Pod's new volumes.
    fn parts(&self) -> [Vec<Value>; 3] {
        let mount = |it: &Value| json!({"name": it["name"], "mountPath": it["mountPath"], "readOnly": true});
        let volume = |it: &Value| json!({"name": it["name"], "hostPath": {"path": it["hostPath"], "type": it["pathType"]}});
        [
            self.flags
                .iter()
                .map(|(name, value)| json!(format!("--{name}={value}")))
                .collect(),
            self.volumes.iter().map(mount).collect(),
            self.volumes.iter().map(volume).collect(),
        ]
    }

    fn strategic_patch(&self) -> Value {
        let [words, mounts, volumes] = self.parts();
        let container = json!({"name": "kube-apiserver", "args": words, "volumeMounts": mounts, "env": self.variables});
        json!({"spec": {"containers": [container], "volumes": volumes}})
    }

    fn merge_patch(&self, manifest: &Value) -> Value {
        let [words, mounts, volumes] = self.parts();
        let joined = |list: &Value, more: &[Value]| {
            json!([list.as_array().map_or(&[][..], Vec::as_slice), more].concat())
        };
        let mut container = manifest["spec"]["containers"][0].clone();
        for (key, more) in [
            ("command", &words),
            ("volumeMounts", &mounts),
            ("env", &self.variables),
        ] {
            container[key] = joined(&container[key], more);
        }
        json!({"spec": {"containers": [container], "volumes": joined(&manifest["spec"]["volumes"], &volumes)}})
    }

    fn json_patch(&self) -> Value {
        let lists = [
            "containers/0/command/-",
            "containers/0/volumeMounts/-",
            "volumes/-",
        ];
        let add =
            |path, value| json!({"op": "add", "path": format!("/spec/{path}"), "value": value});
        let items = lists
            .into_iter()
            .zip(self.parts())
            .flat_map(|(path, list)| list.into_iter().map(move |it| (path, it)));
        let variables =
            (!self.variables.is_empty()).then(|| ("containers/0/env", json!(self.variables)));
        items
            .chain(variables)
            .map(|(path, value)| add(path, value))
            .collect()
    }
}
