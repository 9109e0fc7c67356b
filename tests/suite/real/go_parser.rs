//! Keys and certificates that our libraries and Go see differently. Real etcdctl and kubeadm
//! decide.

use lab::{EtcdSpec, EtcdTls, Run, Site};

/// `ca NAME [OPTIONS]` makes a root, and `issue NAME ISSUER EXTENSIONS` a certificate; either keeps
/// a key that is there.
const OPENSSL: &str = r#"
key() { [ -e $1.key ] || openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out $1.key; }
ca() { key $1; openssl req -x509 -key $1.key -subj /CN=$1 -days 90 -out $1.crt "${@:2}"; }
issue() {
  key $1; openssl req -new -key $1.key -subj /CN=$1 |
    openssl x509 -req -CA $2.crt -CAkey $2.key -days 90 -out $1.crt -extfile <(printf "basicConstraints=CA:${4:-FALSE}\n$3")
}
below() { issue middle root "$1" TRUE; issue client middle "$2"; cat middle.crt >> client.crt; }
relabel() { sed -i "s/\(BEGIN\|END\) .*KEY/\1 $2/" $1; }
"#;

/// Each runs where `root.crt` is trusted, and leaves `client.crt` and `client.key`.
const CLIENTS: [(&str, bool); 28] = [
    ("issue client root ''", true),
    (
        "issue client root subjectKeyIdentifier=critical,hash",
        false,
    ),
    (
        "issue client root authorityKeyIdentifier=critical,keyid",
        false,
    ),
    (
        "issue client root 'authorityInfoAccess=critical,OCSP;URI:http://a.test'",
        false,
    ),
    (
        "issue client root 'authorityInfoAccess=OCSP;URI:http://a.test'",
        true,
    ),
    ("issue client root subjectAltName=DNS:bücher.test", false),
    (
        "issue client root subjectAltName=URI:spiffe://a..test/x",
        false,
    ),
    (
        "issue client root subjectAltName=URI:spiffe://a.test/x,DNS:a..test",
        true,
    ),
    ("issue client root subjectAltName=DER:30058703010203", false),
    ("issue client root certificatePolicies=1.2.3,1.2.3", false),
    ("below 'nameConstraints=permitted;DNS:a.test.' ''", false),
    (
        "below 'nameConstraints=permitted;IP:10.0.0.0/255.0.0.0' subjectAltName=DNS:a..test",
        false,
    ),
    (
        "below 'nameConstraints=permitted;DNS:a.test' subjectAltName=URI:urn:a",
        false,
    ),
    (
        "below 'nameConstraints=permitted;DNS:a.test' subjectAltName=DNS:b.a.test",
        true,
    ),
    ("below policyConstraints=requireExplicitPolicy:0 ''", false),
    (
        r"below 'policyConstraints=requireExplicitPolicy:0\ncertificatePolicies=1.2.3' certificatePolicies=1.2.3",
        true,
    ),
    (
        r"below 'policyConstraints=requireExplicitPolicy:1\ncertificatePolicies=1.2.3' certificatePolicies=1.2.4",
        false,
    ),
    (
        r"below 'policyConstraints=requireExplicitPolicy:2\ncertificatePolicies=1.2.3' certificatePolicies=1.2.4",
        true,
    ),
    (
        r"below 'policyConstraints=requireExplicitPolicy:0\ncertificatePolicies=1.2.3\npolicyMappings=1.2.3:1.2.4' certificatePolicies=1.2.4",
        true,
    ),
    (
        "issue client root ''; openssl ec -in client.key -param_enc explicit -out client.key",
        false,
    ),
    (
        "issue client root ''; openssl pkey -in client.key -ec_param_enc explicit -out new; mv \
         new client.key",
        false,
    ),
    (
        "issue client root ''; openssl ec -in client.key -no_public -out client.key",
        true,
    ),
    (
        "issue client root ''; relabel client.key 'RSA PRIVATE KEY'",
        true,
    ),
    (
        "issue client root ''; relabel client.key 'ECPRIVATE KEY'",
        false,
    ),
    (
        r"issue client root ''; sed -i '1a Comment: ours\n' client.key",
        true,
    ),
    (
        "openssl genpkey -algorithm RSA-PSS -out client.key; issue client root ''",
        false,
    ),
    ("issue client p224 ''", true),
    (
        "issue client root ''; openssl ecparam -name prime256v1 -param_enc explicit -genkey -noout -out odd.key; ca odd
         cat odd.crt >> tls/ca.crt",
        false,
    ),
];

#[test]
fn we_take_the_client_files_that_etcdctl_takes() {
    let mut site = Site::new();
    let openssl = |site: &Site, script: &str| site.sh(&format!("{OPENSSL}\n{script}"));
    openssl(
        &site,
        "ca root; openssl ecparam -name secp224r1 -genkey -noout -out p224.key; ca p224",
    );
    let trusted = format!(
        "{}{}{}",
        site.ca.pem(),
        site.read("root.crt"),
        site.read("p224.crt")
    );
    let tls = EtcdTls {
        trusted: Some(trusted.clone()),
        ..EtcdTls::mutual(&site.ca)
    };
    site.start(EtcdSpec {
        tls: Some(tls),
        ..EtcdSpec::plain(1)
    });
    let files = "--cacert tls/ca.crt --cert tls/client.crt --key tls/client.key";
    for (script, works) in CLIENTS {
        site.write("tls/ca.crt", &trusted);
        openssl(
            &site,
            &format!("rm -f client.*; {script}; cp client.crt client.key tls"),
        );
        // A refusal shows only when the time is up.
        let time = if works { "60s" } else { "500ms" };
        let read = format!(
            "--endpoints {} {files} --dial-timeout {time} --command-timeout {time} get key",
            site.etcd().clients[0]
        );
        let theirs = Run::of(&mut site.command(lab::etcd_tool("etcdctl"), &read));
        assert_eq!(theirs.status == Some(0), works, "{script}\n{theirs}");
        let ours = site.on_config("check --offline");
        assert_eq!(ours.status, Some(i32::from(!works)), "{script}\n{ours}");
    }
}

#[test]
fn we_take_the_signing_keys_that_kubeadm_takes() {
    for (script, works) in [
        ("openssl pkey -in old -out pki/ca.key", true),
        ("relabel pki/ca.key 'PRIVATE KEY'", false),
        ("relabel pki/ca.key 'RSA PRIVATE KEY'", false),
        (
            "relabel pki/ca.key 'PRIVATE KEY'; cat old >> pki/ca.key",
            true,
        ),
        (
            "openssl ec -in old -param_enc explicit -out pki/ca.key",
            false,
        ),
    ] {
        let site = Site::new();
        site.on_config("prepare --offline").succeeds();
        site.sh(&format!(
            "{OPENSSL}\ncp pki/ca.key old; rm pki/apiserver.*; {script}"
        ));
        let ours = site.on_config("check --offline");
        let theirs = site.kubeadm("1.34", "init phase certs apiserver --config kubeadm.yaml");
        assert_eq!(
            [ours.status == Some(0), theirs.status == Some(0)],
            [works; 2],
            "{script}\n{ours}\n{theirs}"
        );
    }
}
