//! Encryption at rest: our verdict on provider configs and on stored objects, against the real API
//! server's.

use base64::prelude::{BASE64_STANDARD, Engine};
use lab::encryption::{Key, config, identity, store};
use lab::judge::{self, Verdict};
use lab::{ApiServer, Run, Site, free_port, wait_until};
use serde_json::{Value, json};

const CBC: Key = Key {
    provider: "aescbc",
    name: "first",
    secret: b"twenty-four bytes of key",
};
const GCM: Key = Key {
    provider: "aesgcm",
    name: "second",
    secret: b"sixteen of a key",
};
const BOX: Key = Key {
    provider: "secretbox",
    name: "third",
    secret: b"thirty-two bytes make up the key",
};
const FILE: &str = "pki/enc.yaml";

fn encrypting(site: Site) -> Site {
    site.kubeadm("1.34", "init phase certs all --config kubeadm.yaml")
        .succeeds();
    let flag = format!(
        "apiServer:\n  extraArgs: [{{name: encryption-provider-config, value: {}}}]",
        site.at(FILE)
    );
    site.edit(Site::CONFIG, "apiServer:", &flag);
    site
}

fn check_with(site: &Site, resources: &[&str], providers: &[Value]) -> Run {
    site.write(FILE, config(resources, providers));
    site.on_config("check --allow etcd-data-present")
}

#[test]
fn what_the_api_server_wrote_is_opened_by_its_keys_alone() {
    let site = encrypting(Site::with_etcd(1));
    let write_config = |keys: [Key; 3]| {
        let items = ["secrets", "configmaps", "namespaces"]
            .into_iter()
            .zip(keys);
        let items: Vec<_> = items
            .map(|(name, key)| json!({"resources": [name], "providers": [key.provider()]}))
            .collect();
        site.write(
            FILE,
            json!({"apiVersion": "v1", "kind": "EncryptionConfig", "resources": items}).to_string(),
        );
    };
    write_config([CBC, GCM, BOX]);
    assert_eq!(judge::config(&site, Site::CONFIG, &[]), Verdict::Works);
    site.on_config("check")
        .succeeds()
        .says("the provider config has a provider for");

    write_config([
        CBC,
        GCM,
        Key {
            secret: &[9; 32],
            ..BOX
        },
    ]);
    site.on_config("check")
        .fails_only_with("encryption-key-wrong")
        .says("namespaces");
    write_config([
        Key {
            secret: &[9; 24],
            ..CBC
        },
        Key {
            secret: &[9; 16],
            ..GCM
        },
        Key { name: "new", ..BOX },
    ]);
    let run = site
        .on_config("check")
        .says(r#"namespaces that are encrypted with the secretbox key "third""#);
    assert_eq!(
        run.codes("error"),
        [
            "encryption-key-wrong",
            "encryption-key-wrong",
            "encryption-key-missing"
        ],
        "{run}"
    );
    assert_ne!(judge::config(&site, Site::CONFIG, &[]), Verdict::Works);

    site.unset(&["extraArgs"]);
    site.on_config("check")
        .fails_only_with("encryption-key-missing")
        .says("has no provider config");
    site.on_config("prepare")
        .fails_only_with("encryption-key-missing");
    site.on_config("check --offline").succeeds();
}

#[test]
fn one_odd_object_among_many_is_found_and_the_fix_works() {
    let site = encrypting(Site::with_etcd(1));
    let mut keys = [Some(GCM); 40];
    keys[20] = None;
    store(&site, "/registry", "secrets", &keys);
    check_with(&site, &["secrets"], &[GCM.provider()])
        .fails_only_with("encryption-key-missing")
        .says("not encrypted (1 of the 40 objects read)")
        .says("add '- identity: {}'");
    check_with(&site, &["secrets"], &[GCM.provider(), identity()]).succeeds();

    // The provider config does not name this resource.
    site.etcd()
        .etcdctl(
            &site,
            "put /registry/example.test/widgets/one k8s:enc:kms:v2:vault:sealed",
        )
        .succeeds();
    check_with(&site, &["secrets"], &[GCM.provider(), identity()])
        .fails_only_with("encryption-key-missing")
        .says("widgets.example.test that are encrypted by the KMS v2 plugin");
}

#[test]
fn beyond_the_budget_the_newest_and_oldest_are_read_and_deep_reads_all() {
    let site = encrypting(Site::with_etcd(1));
    let put = |name: &str, value: &[u8]| {
        let mut put = site
            .etcd()
            .etcdctl_for(&site, &format!("put /registry/secrets/default/{name}"));
        Run::with_input(&mut put, value).succeeds();
    };
    let sealed = b"k8s:enc:kms:v2:vault:sealed";
    for index in 0..80 {
        put(&format!("a-{index}"), &vec![b'{'; 1 << 20]);
        if index == 70 {
            put("z-in-the-middle", sealed);
        }
    }
    for index in 0..6 {
        put(&format!("z-{index}"), b"{}");
    }
    check_with(&site, &["secrets"], &[identity()])
        .succeeds()
        .says("--deep reads all");
    site.on_config("check --deep")
        .fails_only_with("encryption-key-missing");
    put("m-newest", sealed);
    site.on_config("check")
        .fails_only_with("encryption-key-missing");
}

#[test]
fn a_provider_config_must_be_there_and_in_the_pods_reach() {
    let site = encrypting(Site::new());
    site.on_config("check --offline")
        .fails_only_with("encryption-config")
        .says("does not exist");
    site.on_config("check --config-only")
        .succeeds()
        .says("the encryption provider config");
    site.write(FILE, config(&["secrets"], &[CBC.provider()]));
    site.on_config("check --offline")
        .succeeds()
        .says("whether the API server can read the stored objects");
    site.sh("mkdir vault; mv pki/enc.yaml vault; ln -s ../vault/enc.yaml pki");
    site.on_config("check --offline")
        .fails_only_with("pod-file-unseen");
    assert_ne!(judge::config(&site, Site::CONFIG, &[]), Verdict::Works);
}

/// It reads the file before it calls etcd.
fn api_server_takes_the_file(site: &Site, release: &str, manifest: &str) -> bool {
    let port = free_port();
    let mut takes = false;
    let mut server = ApiServer::spawn(site, release, manifest, port);
    wait_until("the API server has read its provider config", || {
        takes = site
            .read(&format!("apiserver-{port}.log"))
            .contains("Using reconciler");
        takes || server.has_exited()
    });
    takes
}

#[test]
fn we_refuse_the_provider_configs_that_the_api_server_refuses_and_show_no_secret() {
    let secret = BASE64_STANDARD.encode(GCM.secret);
    let good = config(&["secrets"], &[GCM.provider(), identity()]);
    let with = |from: &str, to: &str| good.replacen(from, to, 1);
    let naming = |resources: &[&str]| config(resources, &[identity()]);
    let plugin = |more: Value| {
        let mut kms = json!({"apiVersion": "v2", "name": "vault", "endpoint": "unix:///etc/ssl/certs/no-such.sock"});
        kms.as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        config(&["secrets"], &[identity(), json!({"kms": kms})])
    };
    let again = "- {resources: [secrets], providers: [{identity: {}}]}\n";
    let taken = [
        format!("\u{feff}# keys\n---\n{good}---\nignored: 1\nignored: 2\n").replace('\n', "\r\n"),
        with(&secret, &format!("{}\\n{}", &secret[..8], &secret[8..])),
        good.clone() + again,
        plugin(json!({"timeout": "3s"})),
    ];
    let refused = [
        String::new(),
        with("k8s.io/v1", "k8s.io/v1beta1"),
        with("{}", ""),
        with("{}", "null"),
        with("\"second\"", "2"),
        with("\"secret\"", &format!("\"{secret}\"")),
        with("\"secret\":", "\"secret\" "),
        with(&secret, secret.trim_end_matches('=')),
        with("aesgcm", "secretbox"),
        with("  providers:", "providers:"),
        good.clone() + "kind: EncryptionConfiguration\n",
        naming(&["Secrets"]),
        naming(&["*"]),
        naming(&["secrets.*"]),
        naming(&["events.events.k8s.io"]),
        naming(&["secrets", "secrets"]),
        naming(&["secrets", "*."]),
        naming(&["*.*"]) + again,
        plugin(json!({"apiVersion": "v1"})),
        plugin(json!({"cachesize": 9})),
        plugin(json!({"timeout": "0s"})),
        plugin(json!({"name": "a:b"})),
        plugin(json!({"endpoint": "tcp://127.0.0.1:1"})),
    ];
    let site = encrypting(Site::new());
    site.endpoints(&[format!("https://127.0.0.1:{}", free_port())]);
    let compare = |release, manifest: &str, text: &str, is_taken: bool| {
        site.write(FILE, text);
        assert_eq!(
            api_server_takes_the_file(&site, release, manifest),
            is_taken,
            "{text}"
        );
        for format in ["text", "json", "sarif"] {
            let run = site
                .run(&format!(
                    "check --config kubeadm.yaml --offline -o {format}"
                ))
                .exits(i32::from(!is_taken));
            assert!(!run.to_string().contains(&secret[..12]), "{run}");
        }
    };
    let manifest = ApiServer::manifest(&site, "1.34", Site::CONFIG);
    taken
        .iter()
        .for_each(|text| compare("1.34", &manifest, text, true));
    refused
        .iter()
        .for_each(|text| compare("1.34", &manifest, text, false));

    let unknown_field = good.clone() + "metadata: {name: keys}\n";
    compare("1.34", &manifest, &unknown_field, false);
    site.set("kubernetesVersion", "v1.30.3");
    site.edit(Site::CONFIG, "v1beta4", "v1beta3");
    site.unset(&["encryptionAlgorithm"]);
    site.set(
        "  extraArgs",
        &format!("{{encryption-provider-config: {}}}", site.at(FILE)),
    );
    compare(
        "1.30",
        &ApiServer::manifest(&site, "1.30", Site::CONFIG),
        &unknown_field,
        true,
    );
}
