//! What `prepare` does with the files that it finds in `certificatesDir`, and `renew`.

use lab::{Ca, Leaf, Run, Site};
use rcgen::{GeneralSubtree, NameConstraints};

const API_SERVER_SANS: [&str; 8] = [
    "kubernetes",
    "kubernetes.default",
    "kubernetes.default.svc",
    "kubernetes.default.svc.cluster.local",
    "node-1",
    "10.96.0.1",
    "203.0.113.10",
    "127.0.0.1",
];

trait Prepares: Sized {
    fn prepare(&self, flags: &str) -> Run;
    /// With a whole PKI whose two CAs the test holds.
    fn prepared() -> (Self, Ca, Ca);
}

impl Prepares for Site {
    fn prepare(&self, flags: &str) -> Run {
        self.on_config(&format!("prepare --offline {flags}"))
    }

    fn prepared() -> (Self, Ca, Ca) {
        let site = Self::new();
        let ca = Ca::new("kubernetes");
        let proxy_ca = Ca::new("front-proxy-ca");
        ca.pair.write(&site, "pki/ca");
        proxy_ca.pair.write(&site, "pki/front-proxy-ca");
        site.prepare("").warns(&[]);
        (site, ca, proxy_ca)
    }
}

#[test]
fn a_dry_run_lists_what_a_run_writes_and_a_second_run_changes_nothing() {
    let site = Site::new();
    let paths = |run: Run, action: &str| {
        let actions = run.succeeds().json["actions"].as_array().unwrap().clone();
        assert!(
            actions.iter().all(|done| done["action"] == action),
            "{actions:?}"
        );
        actions
            .iter()
            .map(|done| done["path"].to_string())
            .collect::<std::collections::BTreeSet<_>>()
    };
    let planned = paths(site.prepare("--dry-run"), "would-create");
    site.on_config("check --offline").warns(&[]);
    assert!(!site.path("pki").exists());
    assert_eq!(
        paths(site.prepare("").says("etcd is external"), "created"),
        planned
    );
    let files = site.files("pki");
    assert_eq!(paths(site.prepare(""), "reused"), planned);
    assert_eq!((site.files("pki"), planned.len()), (files, 12));
}

#[test]
fn nothing_is_written_beside_a_faulty_file() {
    let (site, ..) = Site::prepared();
    site.remove("pki/apiserver-kubelet-client.crt");
    site.write("pki/apiserver.key", site.read("pki/sa.key"));
    let before = site.files("pki");
    site.prepare("").fails_only_with("key-mismatch");
    assert_eq!(site.files("pki"), before);
}

#[test]
fn nothing_is_written_if_the_ca_may_not_sign_a_leaf() {
    let site = Site::new();
    let permitted_subtrees = vec![GeneralSubtree::DnsName("corp.test".into())];
    let constraints = NameConstraints {
        permitted_subtrees,
        excluded_subtrees: Vec::new(),
    };
    Leaf::authority("narrow")
        .with(|it| it.name_constraints = Some(constraints))
        .signed_by(None)
        .pair
        .write(&site, "pki/ca");
    site.prepare("").fails_only_with("cert-issue-failed");
    assert_eq!(site.files("pki").len(), 2);
}

#[test]
fn a_missing_half_is_made_for_the_key_that_is_there() {
    let (site, ..) = Site::prepared();
    let before = site.files("pki");
    ["pki/sa.pub", "pki/apiserver.crt"]
        .iter()
        .for_each(|file| site.remove(file));
    site.prepare("").warns(&[]);
    let changed: Vec<_> = site
        .files("pki")
        .into_iter()
        .filter(|(name, file)| before[name] != *file)
        .map(|(name, _)| name)
        .collect();
    assert_eq!(changed, ["apiserver.crt"]);
    site.prepare("").warns(&[]);
}

#[test]
fn each_ca_may_be_keyless_on_its_own() {
    for (stem, leaf) in [
        ("front-proxy-ca", "front-proxy-client"),
        ("ca", "apiserver"),
    ] {
        let (site, ..) = Site::prepared();
        site.set("certificatesDir", "/pki");
        let prepare = |flags: &str| site.prepare(&format!("--rootfs . {flags}"));
        site.edit(Site::CONFIG, &site.at("tls"), "/tls");
        site.remove(&format!("pki/{stem}.key"));
        if stem == "ca" {
            prepare("").fails_only_with("ca-keyless-kubeconfig");
        } else {
            assert!(prepare("").warns(&[]).json["next"].is_string());
        }
        ["crt", "key"]
            .iter()
            .for_each(|kind| site.remove(&format!("pki/{leaf}.{kind}")));
        prepare("")
            .fails_with("ca-keyless")
            .says(&format!("{leaf}.crt"))
            .says("--csr-dir");
        assert!(
            !prepare("--csr-dir requests")
                .succeeds()
                .stdout
                .contains("kubeadm init")
        );
        let requests = site.files("requests");
        assert_eq!(requests[&format!("{leaf}.key")].0, 0o600);
        prepare("--csr-dir requests").succeeds();
        assert_eq!(
            (site.files("requests"), requests.len()),
            (requests, if stem == "ca" { 12 } else { 2 })
        );
    }
}

#[test]
fn renewal_keeps_key_subject_and_sans_and_adds_the_new_ones() {
    let (site, ca, _) = Site::prepared();
    let by_hand = [&API_SERVER_SANS[..], &["by-hand.test"]].concat();
    let old = ca.issue(Leaf::server(&by_hand).valid(-400, -1));
    old.write(&site, "pki/apiserver");
    site.set("  certSANs", "[127.0.0.1, new.test]");
    site.on_config("renew apiserver --dry-run")
        .succeeds()
        .acts("would-replace");
    assert_eq!(site.read("pki/apiserver.crt"), old.certificate);

    site.run("renew apiserver --config kubeadm.yaml")
        .succeeds()
        .says("Restart kube-apiserver");
    site.prepare("").warns(&[]);
    let sans = site.sans("pki/apiserver.crt");
    assert!(
        sans.len() == 10
            && sans.contains(&"DNS:by-hand.test".to_owned())
            && sans.contains(&"DNS:new.test".to_owned()),
        "{sans:?}"
    );
    assert_eq!(site.read("pki/apiserver.key"), old.key);
    let backups: Vec<_> = site
        .files("pki")
        .into_iter()
        .filter(|(name, _)| name.contains(".bak-"))
        .map(|(_, (_, content))| content)
        .collect();
    assert_eq!(backups, [old.certificate.into_bytes()]);
    site.on_config("renew etcd-peer")
        .exits(2)
        .says("apiserver-etcd-client");
}

#[test]
fn another_clusters_kubeconfig_and_manifest_on_the_node_are_left_alone() {
    let site = Site::new();
    site.local_etcd();
    site.set("certificatesDir", "/lab");
    site.sh("mkdir root");
    site.prepare("--rootfs root").succeeds();
    Ca::new("kubernetes")
        .issue(Leaf::client("admin"))
        .write(&site, "root/etc/kubernetes/admin");
    site.write(
        "root/etc/kubernetes/admin.conf",
        "users: [{user: {client-certificate: admin.crt, client-key: admin.key}}]",
    );
    let command =
        "[--etcd-servers=https://127.0.0.1:1, --tls-cert-file=/etc/kubernetes/pki/apiserver.crt]";
    site.write(
        "root/etc/kubernetes/manifests/kube-apiserver.yaml",
        format!("spec: {{containers: [{{command: {command}}}]}}"),
    );
    let before = site.files("root/etc");
    site.on_config("renew all --rootfs root").succeeds();
    site.on_config("check --rootfs root")
        .warns(&[])
        .says("another certificatesDir");
    assert_eq!(site.files("root/etc"), before);
}

#[test]
fn the_etcd_client_is_renewed_from_an_intermediate_and_in_a_file_that_holds_its_key() {
    let site = Site::new();
    let issuing = Leaf::authority("issuing").signed_by(Some(&site.ca));
    let pair = issuing
        .issue(Leaf::client("client").valid(-9, -1))
        .followed_by(&issuing);
    site.write("tls/client.crt", pair.certificate + &pair.key);
    site.set("    keyFile", &site.at("tls/client.crt"));
    site.write("issuing.key", &issuing.pair.key);
    site.write("other.key", Ca::new("other").pair.key);
    site.on_config("renew apiserver-etcd-client")
        .fails_only_with("renew-needs-ca-key");
    site.on_config("renew apiserver-etcd-client --etcd-ca-key other.key")
        .fails_only_with("key-mismatch");
    site.on_config("renew apiserver-etcd-client --etcd-ca-key issuing.key")
        .warns(&[]);
    site.on_config("check --offline").warns(&[]);
}

#[test]
fn expiry_is_listed_for_people_and_for_prometheus() {
    let (site, ..) = Site::prepared();
    site.client(Leaf::client("a \"quoted\\\" name\n").valid(-9, 20));
    let listing = |flags: &str| {
        site.run(&format!(
            "check-expiration --config kubeadm.yaml --offline {flags}"
        ))
    };
    listing("")
        .succeeds()
        .says("warning[cert-expiring]")
        .says("20 days");
    assert!(
        !listing("--warn-within 10d")
            .succeeds()
            .stdout
            .contains("warning")
    );
    let metrics = listing("-o prometheus --at 21d").exits(1).stdout;
    let samples: Vec<_> = metrics
        .lines()
        .filter(|line| !line.starts_with('#'))
        .collect();
    assert_eq!(samples.len(), 7, "{metrics}");
    assert!(samples.iter().all(|line| line.starts_with("kubeadm_etcd_")
        && line.rsplit_once("\"} ").unwrap().1.parse::<u64>().is_ok()));
    assert!(
        metrics.contains(r#"subject="CN=a \"quoted\\\" name\\n""#),
        "{metrics}"
    );
}

#[test]
fn expiry_is_listed_on_an_etcd_host_and_for_a_cluster_directory() {
    let site = Site::new();
    site.json("check-expiration --rootfs .").exits(2);
    site.ca
        .issue(Leaf::server(&["127.0.0.1"]).valid(-9, -1))
        .write(&site, "tls/server");
    site.write(
        "etc/etcd/etcd.env",
        "ETCD_CERT_FILE=/tls/server.crt\nETCD_KEY_FILE=/tls/server.key\nETCD_TRUSTED_CA_FILE=/tls/\
         ca.crt\n",
    );
    let count = |run: Run| run.json["certificates"].as_array().unwrap().len();
    assert_eq!(
        count(
            site.json("check-expiration --rootfs .")
                .fails_only_with("cert-expired")
        ),
        2
    );
    site.json("members bootstrap --dir cluster --member a=127.0.0.1 --algorithm ECDSA-P256")
        .succeeds();
    assert_eq!(
        count(
            site.json("check-expiration --dir cluster --offline")
                .warns(&[])
        ),
        4
    );
}
