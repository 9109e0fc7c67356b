//! What the flags of a running node name, and what is given to `check` besides configs.

use super::{CONFIG, MANIFEST, Node, api_server, pki};
use crate::{Lab, Leaf, Run};

impl Node {
    fn serves(&self, leaf: Leaf) {
        crate::new_ca("public")
            .issue(leaf)
            .write(self, &pki("public"));
        self.edit(MANIFEST, "pki/apiserver.crt", "pki/public.crt");
        self.manifest_flag(&format!("--tls-private-key-file={}", pki("public.key")));
        self.manifest_flag(&format!("--client-ca-file={}", pki("ca.crt")));
    }

    fn has_kubeconfig(&self, name: &str, leaf: Leaf) {
        self.ca
            .issue(leaf)
            .write(self, "/var/lib/kubelet/pki/client");
        let user = "client-certificate: /var/lib/kubelet/pki/client.crt, client-key: /var/lib/kubelet/pki/client.key";
        self.write(
            &format!("/etc/kubernetes/{name}"),
            format!("users: [{{name: one, user: {{{user}}}}}]"),
        );
    }
}

const SOUND: &str = "pki has no fault";
const EXPIRED: [&str; 1] = ["error cert-expired"];

table! { Node::running() => Node::check_as_it_runs;
    another_serving_certificate_that_has_expired: EXPIRED, "--tls-cert-file", |node| node.serves(api_server().valid(-9, -1));
    an_unused_default_that_has_expired: [], SOUND, |node| {
        node.serves(api_server());
        node.issue("apiserver", api_server().valid(-9, -1))
    };
    an_expired_kubelet: EXPIRED, "kubeadm-etcd renew kubelet.conf --restart", |node| {
        node.has_kubeconfig("kubelet.conf", Leaf::client("system:node:node-1").valid(-9, -1))
    };
    a_kubelet_that_will_renew_its_own: [], SOUND, |node| {
        node.has_kubeconfig("kubelet.conf", Leaf::client("system:node:node-1").valid(-9, 2))
    };
    an_expired_scheduler: EXPIRED, "scheduler.conf", |node| node.has_kubeconfig("scheduler.conf", Leaf::client("s").valid(-9, -1));
    an_expired_administrator: ["warning cert-expired"], "admin.conf", |node| node.has_kubeconfig("admin.conf", Leaf::client("a").valid(-9, -1));
    a_new_ca_before_the_one_that_signs: [], SOUND, |node| {
        node.write(&pki("ca.crt"), format!("{}{}", crate::new_ca("next").pem(), node.ca.pem()))
    };
    a_signing_key_that_no_file_verifies: ["error key-mismatch"], "matches no --service-account-key-file", |node| {
        node.manifest_flag(&format!("--service-account-signing-key-file={}", pki("apiserver.key")));
        node.manifest_flag(&format!("--service-account-key-file={}", pki("sa.pub")))
    };
    a_backup_beside_the_manifest: ["error pod-manifest-copy"], "mv --backup=numbered", |node| node.copy(MANIFEST, &format!("{MANIFEST}.orig"));
    a_hidden_backup: [], SOUND, |node| node.copy(MANIFEST, "/etc/kubernetes/manifests/.kube-apiserver.yaml");
    a_key_that_the_pods_user_cannot_read: ["error file-unreadable"; 4], "1000", |node| {
        node.edit(MANIFEST, "  hostNetwork", "  securityContext: {runAsUser: 1000}\n  hostNetwork")
    };
}

table! { Node::prepared() => Node::check;
    an_ipv6_node_with_ipv4_services: ["error pod-flag"], "networking.serviceSubnet", |node| {
        node.remove(&pki("apiserver."));
        node.edit(CONFIG, "203.0.113.10", "'2001:db8::10'")
    };
    settings_that_only_the_api_server_can_check: [], "the API server's --cloud-provider, --audit-log-maxage", |node| {
        node.extra_args("cloud-provider=external etcd-prefix=/a audit-log-maxage=3")
    };
    the_newest_api_of_its_release: [], "fits its key", |node| {
        node.edit(CONFIG, "v1beta4", "v1beta3");
        node.edit(CONFIG, "v1.34.3\nencryptionAlgorithm: ECDSA-P256", "v1.29.3\nfeatureGates: {PublicKeysECDSA: true}")
    };
    a_clock_that_was_set_back: ["error cert-not-yet-valid"], "wait until", |node| node.wait_days(-400);
    one_plugin_name_in_two_items: ["error encryption-config"], "two KMS plugins of one name", |node| {
        node.encrypts_by_plugins(&[("secrets", &pki("kms.sock")), ("configmaps", &pki("kms.sock"))])
    };
    a_plugin_socket_in_no_mount: ["error pod-file-unseen"], "/run/kms", |node| node.encrypts_by_plugins(&[("secrets", "/run/kms/kms.sock")]);
    a_plugin_that_is_not_called: [], "only the API server can ask it", |node| node.encrypts_by_plugins(&[("secrets", &pki("kms.sock"))]);
}

const PROVIDERS: &str =
    "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n";

impl Node {
    fn encrypts_by_plugins(&self, items: &[(&str, &str)]) {
        let item = |(resource, socket): &(&str, &str)| {
            format!(
                "- {{resources: [{resource}], providers: [{{kms: {{apiVersion: v2, name: vault, endpoint: 'unix://{socket}'}}}}]}}\n"
            )
        };
        self.write(
            &pki("enc.yaml"),
            PROVIDERS.to_owned() + &items.iter().map(item).collect::<String>(),
        );
        self.extra_args(&format!("encryption-provider-config={}", pki("enc.yaml")));
    }
}

fn has_secret(lab: &Lab, secret: &str) {
    let item = format!(
        "- resources: [secrets]\n  providers:\n  - aescbc:\n      keys:\n      - name: one\n        secret: {secret}\n"
    );
    lab.write("/encryption.yaml", PROVIDERS.to_owned() + &item);
}

fn check_alone(lab: &Lab) -> Run {
    lab.json("check --config-only /encryption.yaml")
}

table! { Lab::default() => check_alone;
    a_provider_config: [], "/encryption.yaml is a valid provider config", |lab| has_secret(lab, "AQEBAQEBAQEBAQEBAQEBAQ==");
    a_placeholder_for_a_secret: ["error encryption-config"], "placeholder", |lab| has_secret(lab, "${ENCRYPTION_KEY}");
}

#[test]
fn a_secret_that_shares_a_word_with_the_name_of_its_file_does_not_hide_that_name() {
    let lab = Lab::default();
    lab.write(
        "/encryption.yaml",
        "kind: Other\napiVersion: v1\nsecret: ${ENCRYPTION_KEY}\n",
    );
    check_alone(&lab).says("/encryption.yaml holds no");
}
