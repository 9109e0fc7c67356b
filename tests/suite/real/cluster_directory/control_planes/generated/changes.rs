//! What can be done to the second node before its API server starts. Whether a change is listed as
//! sound or as a fault only steers the mix: the API servers give the verdict.

pub struct Change {
    pub name: &'static str,
    /// These are the codes that may name it: in an error if the node fails, and else in a warning.
    pub causes: &'static [&'static str],
    /// It runs in `/etc/kubernetes`, with the functions of `prelude.sh`.
    pub script: &'static str,
}

const fn change(
    name: &'static str,
    causes: &'static [&'static str],
    script: &'static str,
) -> Change {
    Change {
        name,
        causes,
        script,
    }
}

#[rustfmt::skip]
pub static SOUND: &[Change] = &[
    change("none", &[], ""),
    change("none", &[], ""),
    change("a further public key for tokens", &[], "other_cluster; cat other/sa.pub >>pki/sa.pub"),
    change("a further client CA", &[], "other_cluster; cat pki/ca.crt other/ca.crt >pki/clients.crt; flag client-ca-file $PWD/pki/clients.crt"),
    change("a further issuer of tokens", &[], r#"sed -i "s|^    - --service-account-issuer=.*|&\n    - --service-account-issuer=https://old.test|" $manifest"#),
    change("a provider config with CRLF", &[], r#"[ ! -e pki/encryption.yaml ] || sed -i "s/$/\r/" pki/encryption.yaml"#),
    change("a key that only reads", &[], r#"[ ! -e pki/encryption.yaml ] || echo "  - $(later_key aesgcm next)" >>pki/encryption.yaml"#),
    change("the serving pair under other names", &[], "for end in crt key; do mv pki/apiserver.$end pki/serving.$end; done; flag tls-cert-file $PWD/pki/serving.crt; flag tls-private-key-file $PWD/pki/serving.key"),
    change("a kubeconfig that names a file", &[], "pair_of scheduler.conf >scheduler.pem; chmod 600 scheduler.pem; use_file scheduler.conf $PWD/scheduler.pem"),
    change("a hidden copy of the manifest", &[], "cp $manifest manifests/.kube-apiserver.yaml.swp"),
    change("one bind address", &[], "flag bind-address {cp2}"),
    change("no profiling, and TLS 1.3 only", &[], "flag profiling false; flag tls-min-version VersionTLS13"),
];

#[rustfmt::skip]
pub static FAULTS: &[Change] = &[
    change("its own service account keys", &["cluster-identity", "nodes-differ"], "rm pki/sa.*; kubeadm init phase certs sa"),
    change("another public key for tokens", &["key-mismatch", "nodes-differ"], "other_cluster; cp other/sa.pub pki"),
    change("another issuer of tokens", &["nodes-differ"], "flag service-account-issuer https://other.test"),
    change("other audiences", &["nodes-differ"], "flag api-audiences other"),
    change("its own front proxy CA", &["nodes-differ"], "other_cluster; cp other/front-proxy-* pki"),
    change("a front proxy client of another CA", &["cert-untrusted"], "other_cluster; cp other/front-proxy-client.* pki"),
    change("a front proxy client that is not allowed", &["cert-subject"], "flag requestheader-allowed-names aggregator"),
    change("a front proxy client for servers", &["cert-usage"], "sign pki/front-proxy-client /CN=front-proxy-client pki/front-proxy-ca extendedKeyUsage=serverAuth"),
    change("a serving certificate without its address", &["cert-san-missing"], "sign pki/apiserver /CN=kube-apiserver pki/ca subjectAltName=IP:{cp1}"),
    change("a serving certificate of another CA", &["cert-untrusted", "etcd-prefix-in-use"], "other_cluster; cp other/apiserver.* pki"),
    change("a serving certificate with another key", &["key-mismatch"], "cp pki/sa.key pki/apiserver.key"),
    change("an expired serving certificate", &["cert-expired"], "expiring certs renew apiserver"),
    change("an expired kubelet client certificate", &["cert-expired"], "expiring certs renew apiserver-kubelet-client"),
    change("a misspelt group for the kubelet client", &["cert-subject", "api-client-refused"], "sign pki/apiserver-kubelet-client /O=system:masters,/CN=kube-apiserver-kubelet-client pki/ca extendedKeyUsage=clientAuth"),
    change("an expired controller-manager.conf", &["cert-expired"], "expiring certs renew controller-manager.conf"),
    change("everything expired", &["cert-expired"], "expiring certs renew all"),
    change("an expired certificate inside kubelet.conf", &["cert-expired"], "expiring init phase kubeconfig kubelet"),
    change("a kubelet that missed its rotation", &["cert-expired"], "expiring init phase kubeconfig kubelet; pair_of kubelet.conf >current.pem; chmod 600 current.pem; use_file kubelet.conf $PWD/current.pem"),
    change("a kubelet certificate of a former CA", &["cert-untrusted"], "other_cluster; phase kubeconfig kubelet; cat other/apiserver-kubelet-client.* >current.pem; chmod 600 current.pem; use_file kubelet.conf $PWD/current.pem"),
    change("a controller manager certificate of another CA", &["cert-untrusted"], "other_cluster; cat other/apiserver-kubelet-client.* >own.pem; chmod 600 own.pem; use_file controller-manager.conf $PWD/own.pem"),
    change("the certificate of the kubelet in admin.conf", &["api-client-refused"], "phase kubeconfig kubelet; mv kubelet.conf admin.conf"),
    change("the kubeconfig of the scheduler for the controller manager", &["api-client-refused"], "cp scheduler.conf controller-manager.conf"),
    change("an old address in admin.conf", &["kubeconfig-server-down"], "sed -i s/{cp1}:6443/{a}:6443/ admin.conf"),
    change("no RBAC", &["api-client-refused"], "flag authorization-mode Node"),
    change("another CA for clients", &["api-client-refused", "api-server-down"], "other_cluster; cp other/ca.crt pki/clients.crt; flag client-ca-file $PWD/pki/clients.crt"),
    change("no provider config", &["encryption-config"], "rm pki/encryption.yaml"),
    change("no encryption", &["encryption-key-missing", "encryption-key-wrong", "nodes-differ"], "unflag encryption-provider-config"),
    change("another secret under the same name", &["encryption-key-missing", "encryption-key-wrong", "nodes-differ"], r#"providers secrets "$(later_key secretbox first)""#),
    change("a new key that only this node has", &["encryption-key-missing", "encryption-key-wrong", "nodes-differ"], r#"providers secrets "$(later_key aescbc next)" "$(first_key)""#),
    change("more resources, and no identity provider", &["encryption-key-missing", "encryption-key-wrong", "nodes-differ"], r#"providers "secrets, serviceaccounts" "$(first_key)""#),
    change("another prefix", &["nodes-differ"], "flag etcd-prefix /other-$$"),
    change("a flag that does not exist", &["pod-flag"], "flag oidc-client-secret none"),
    change("a CA for OIDC that is not there", &["pod-file-missing"], "flag oidc-issuer-url https://dex.test; flag oidc-client-id login; flag oidc-ca-file $PWD/pki/dex.crt"),
    change("an audit policy that is not there", &["pod-file-missing"], "flag audit-policy-file $PWD/pki/audit.yaml; flag audit-log-path -"),
];
