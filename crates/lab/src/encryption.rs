//! Provider configs, and objects in etcd as an API server with such a config leaves them.

use aws_lc_rs::{aead, cipher};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Site;

#[derive(Clone, Copy)]
pub struct Key {
    pub provider: &'static str,
    pub name: &'static str,
    pub secret: &'static [u8],
}

impl Key {
    pub fn provider(self) -> Value {
        json!({self.provider: {"keys": [{"name": self.name, "secret": BASE64_STANDARD.encode(self.secret)}]}})
    }

    fn seal(self, path: &str, mut value: Vec<u8>) -> Vec<u8> {
        let is_short = self.secret.len() == 16;
        let start = if self.provider == "aesgcm" {
            let key = aead::UnboundKey::new(
                if is_short {
                    &aead::AES_128_GCM
                } else {
                    &aead::AES_256_GCM
                },
                self.secret,
            );
            let key = aead::LessSafeKey::new(key.unwrap());
            let nonce = [7; 12];
            key.seal_in_place_append_tag(
                aead::Nonce::assume_unique_for_key(nonce),
                aead::Aad::from(path),
                &mut value,
            )
            .unwrap();
            nonce.to_vec()
        } else {
            let key = cipher::UnboundCipherKey::new(
                if is_short {
                    &cipher::AES_128
                } else {
                    &cipher::AES_256
                },
                self.secret,
            );
            let context = cipher::PaddedBlockEncryptingKey::cbc_pkcs7(key.unwrap())
                .unwrap()
                .encrypt(&mut value)
                .unwrap();
            <&[u8]>::try_from(&context).unwrap().to_vec()
        };
        [
            format!("k8s:enc:{}:v1:{}:", self.provider, self.name).into_bytes(),
            start,
            value,
        ]
        .concat()
    }
}

pub fn identity() -> Value {
    json!({"identity": {}})
}

pub fn config(resources: &[&str], providers: &[Value]) -> String {
    let resources = json!(resources);
    let providers = providers
        .iter()
        .map(|it| format!("  - {it}\n"))
        .collect::<String>();
    format!(
        "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n- \
         resources: {resources}\n  providers:\n{providers}"
    )
}

/// Puts one Secret or ConfigMap into the first etcd for each key, or a plain one for None.
pub fn store(site: &Site, prefix: &str, resource: &str, keys: &[Option<Key>]) {
    for (index, key) in keys.iter().enumerate() {
        let path = format!("{prefix}/{resource}/default/stored-{index}");
        let name = format!("stored-{index}");
        let kind = if resource == "secrets" {
            "Secret"
        } else {
            "ConfigMap"
        };
        let object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}});
        let plain = object.to_string().into_bytes();
        let value = key.map_or(plain.clone(), |key| key.seal(&path, plain));
        super::Run::with_input(
            &mut site.etcd().etcdctl_for(site, &format!("put {path}")),
            &value,
        )
        .succeeds();
    }
}
