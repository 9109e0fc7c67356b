//! Backups of a whole control plane, and objects out of them, on a real API server.

mod objects;
mod pki_archive;

use std::ops::Deref;

use lab::encryption::{Key, config, identity};
use lab::{ApiServer, Run, Site, path_with_etcd};
use serde_json::{Value, json};

const KEY: Key = Key {
    provider: "aesgcm",
    name: "first",
    secret: &[7; 32],
};
const SHOP: &str = "/api/v1/namespaces/shop";

/// This is an API server that encrypts its Secrets, and an age key in `key.txt`.
struct Plane {
    api: ApiServer,
    site: Site,
    recipient: String,
}

impl Deref for Plane {
    type Target = Site;

    fn deref(&self) -> &Site {
        &self.site
    }
}

impl Plane {
    /// `arguments` are more items for the API server's `extraArgs`, each with a comma before it.
    fn start(arguments: &str) -> Self {
        let site = Site::with_etcd(1);
        let providers = site.write(
            "pki/providers.yaml",
            config(&["secrets"], &[KEY.provider(), identity()]),
        );
        let flags = format!(
            "apiServer:\n  extraArgs: [{{name: encryption-provider-config, value: {providers}}}{arguments}]"
        );
        site.edit(Site::CONFIG, "apiServer:", &flags);
        site.on_config("prepare").succeeds();
        let plane = Self {
            api: ApiServer::start(&site, "1.34", Site::CONFIG),
            recipient: site.age_key("key.txt"),
            site,
        };
        plane.create("/api/v1/namespaces", json!({"metadata": {"name": "shop"}}));
        plane.create(
            &format!("{SHOP}/secrets"),
            json!({"metadata": {"name": "db"}, "stringData": {"password": "hunter2"}}),
        );
        lab::wait_until("the API server has published its CA", || {
            plane.exists(
                "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication",
            )
        });
        plane
    }

    #[track_caller]
    fn create(&self, path: &str, object: Value) -> Value {
        self.api.call(self, "POST", path, &object)
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.api.call(self, "GET", path, &Value::Null)
    }

    #[track_caller]
    fn delete(&self, path: &str) {
        self.api.call(self, "DELETE", path, &Value::Null);
    }

    fn exists(&self, path: &str) -> bool {
        self.api.request(self, "GET", path, &Value::Null).0 == 200
    }

    fn save(&self, target: &str) -> Run {
        self.on_config(&format!(
            "snapshot save {target} --with-pki --encrypt-to {}",
            self.recipient
        ))
    }

    /// Runs `snapshot verify` on a machine that has etcd's programs, with `tmp` for its scratch files.
    fn verify(&self, arguments: &str) -> Run {
        self.sh("mkdir -p tmp");
        let mut command = self.command(
            lab::program(),
            &format!("snapshot verify {arguments} -o json"),
        );
        Run::of(
            command
                .env("PATH", path_with_etcd(lab::etcd_release()))
                .env("TMPDIR", self.path("tmp")),
        )
    }
}
