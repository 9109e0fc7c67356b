//! Changes to encryption at rest: the providers, and what etcd holds already.

use lab::encryption::{Key, config, identity, store};
use serde_json::{Value, json};

use super::Aspect;
use super::setup::SetUp;

const OLD: Key = Key {
    provider: "aescbc",
    name: "old",
    secret: &[1; 32],
};
const NEW: Key = Key {
    provider: "aescbc",
    name: "new",
    secret: &[2; 16],
};
const GCM: Key = Key {
    provider: "aesgcm",
    name: "gcm",
    secret: &[3; 32],
};
const BOX: Key = Key {
    provider: "secretbox",
    name: "box",
    secret: &[4; 32],
};

pub const AT_REST: Aspect = Aspect {
    name: "encryption",
    share: 35,
    sound: changes! { s;
        "plain values, and none" if s.takes_writes => s.stored("secrets", &[None]);
        "secretbox on a new etcd" => s.encrypt(&["secrets"], &[BOX.provider()]);
        "plain values, with identity" if s.takes_writes => s.stored("secrets", &[None]).encrypt(&["secrets"], &[NEW.provider(), identity()]);
        "in the middle of a rotation" if s.takes_writes => {
            s.stored("secrets", &[Some(OLD), Some(NEW)]).encrypt(&["secrets"], &[NEW.provider(), OLD.provider()]);
        };
        "being turned off" if s.takes_writes => s.stored("secrets", &[Some(GCM), None]).encrypt(&["secrets"], &[identity(), GCM.provider()]);
        "a wildcard" if s.takes_writes => s.stored("configmaps", &[Some(GCM)]).encrypt(&["*."], &[GCM.provider()]);
        "plain ConfigMaps beside encrypted Secrets" if s.takes_writes => {
            s.stored("configmaps", &[None]).stored("secrets", &[Some(OLD)]).encrypt(&["secrets"], &[OLD.provider()]);
        };
        "two keys of one name" if s.takes_writes => {
            s.stored("secrets", &[Some(GCM)]).encrypt(&["secrets"], &[Key { secret: &[9; 32], ..GCM }.provider(), GCM.provider()]);
        };
        "the file in a volume" if s.takes_writes => {
            s.stored("secrets", &[Some(OLD)]).site.write("enc/enc.yaml", config(&["secrets"], &[OLD.provider()]));
            s.mount("enc", "/etc/kubernetes/enc", "DirectoryOrCreate");
            s.flag(FLAG, "/etc/kubernetes/enc/enc.yaml");
        };
        "encrypted values under another prefix" if s.takes_writes => store(&s.site, "/elsewhere", "secrets", &[Some(OLD)]);
    },
    suspect: changes! { s;
        "the file is missing" ["encryption-config"] => s.flag(FLAG, &s.site.at("pki/enc.yaml"));
        "the file is not mounted" ["pod-file-unseen"] => s.flag(FLAG, &s.site.write("enc/enc.yaml", config(&["secrets"], &[OLD.provider()])));
        "a key of 20 bytes" ["encryption-config"] => s.encrypt(&["secrets"], &[Key { secret: &[1; 20], ..OLD }.provider()]);
        "two providers in one item" ["encryption-config"] => s.encrypt(&["secrets"], &[json!({"identity": {}, "aescbc": OLD.provider()["aescbc"]})]);
        "encrypted values, and none" ["encryption-key-missing"] if s.takes_writes => s.stored("secrets", &[None, Some(OLD)]);
        "the old key dropped too soon" ["encryption-key-missing"] if s.takes_writes => {
            s.stored("secrets", &[Some(NEW), Some(OLD), Some(NEW)]).encrypt(&["secrets"], &[NEW.provider(), identity()]);
        };
        "plain values without identity" ["encryption-key-missing"] if s.takes_writes => s.stored("secrets", &[None, Some(GCM)]).encrypt(&["secrets"], &[GCM.provider()]);
        "another secret for aescbc" ["encryption-key-wrong"] if s.takes_writes => {
            s.stored("secrets", &[Some(OLD)]).encrypt(&["secrets"], &[Key { secret: &[9; 32], ..OLD }.provider()]);
        };
        "another secret for aesgcm" ["encryption-key-wrong"] if s.takes_writes => {
            s.stored("secrets", &[Some(GCM)]).encrypt(&["secrets"], &[Key { secret: &[9; 32], ..GCM }.provider()]);
        };
        "the key under another provider" ["encryption-key-missing"] if s.takes_writes => {
            s.stored("secrets", &[Some(OLD)]).encrypt(&["secrets"], &[Key { provider: "aesgcm", ..OLD }.provider()]);
        };
        "ConfigMaps no longer listed" ["encryption-key-missing"] if s.takes_writes => s.stored("configmaps", &[Some(OLD)]).encrypt(&["secrets"], &[OLD.provider()]);
    },
};

const FLAG: &str = "encryption-provider-config";

impl SetUp {
    fn stored(&mut self, resource: &str, keys: &[Option<Key>]) -> &mut Self {
        store(&self.site, self.prefix, resource, keys);
        self
    }

    fn encrypt(&mut self, resources: &[&str], providers: &[Value]) {
        self.flag(
            FLAG,
            &self
                .site
                .write("pki/enc.yaml", config(resources, providers)),
        );
    }
}
