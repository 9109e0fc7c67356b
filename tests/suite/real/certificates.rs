//! Our certificates against real kubeadm's, in both directions.

use std::collections::BTreeMap;

use lab::{ApiServer, Lab, Site};
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate, X509CertificationRequest};

/// Every field but the random ones, for each file of a directory.
fn describe(lab: &Lab, directory: &str) -> BTreeMap<String, (u32, Vec<String>)> {
    lab.files(directory)
        .into_iter()
        .map(|(name, (mode, content))| (name, (mode, describe_pem(&content))))
        .collect()
}

/// The same for one key, certificate or request. Ours also ask for their usages, which is left out.
pub(super) fn describe_pem(content: &[u8]) -> Vec<String> {
    let block = pem::parse(content).unwrap();
    let mut fields = vec![block.tag().to_owned()];
    if let Ok((_, request)) = X509CertificationRequest::from_der(block.contents()) {
        let info = &request.certification_request_info;
        let extensions = request.requested_extensions().into_iter().flatten();
        let sans = extensions
            .filter(|extension| matches!(extension, ParsedExtension::SubjectAlternativeName(_)));
        fields.push(format!(
            "{:?} {:?} {:?}",
            info.subject.as_raw(),
            info.subject_pki.algorithm,
            request.signature_algorithm
        ));
        fields.extend(sans.map(|sans| format!("{sans:?}")));
    }
    if let Ok((_, certificate)) = X509Certificate::from_der(block.contents()) {
        let validity = certificate.validity();
        fields.extend([
            format!(
                "{:?} {:?} {:?}",
                certificate.version(),
                certificate.subject().as_raw(),
                certificate.issuer().as_raw()
            ),
            format!(
                "{:?} {:?}",
                certificate.signature_algorithm,
                certificate.public_key().algorithm
            ),
            format!("a key of {} bytes", certificate.public_key().raw.len()),
            format!(
                "for {} minutes",
                (validity.not_after.timestamp() - validity.not_before.timestamp() + 150) / 300 * 5
            ),
        ]);
        let mut extensions = Vec::from_iter(certificate.extensions().iter().map(|extension| {
            let is_key_id =
                ["2.5.29.14", "2.5.29.35"].contains(&extension.oid.to_id_string().as_str());
            let value = if is_key_id {
                format!("{} bytes", extension.value.len())
            } else {
                format!("{:?}", extension.parsed_extension())
            };
            format!("{} critical={} {value}", extension.oid, extension.critical)
        }));
        extensions.sort();
        fields.extend(extensions);
    }
    fields
}

fn compare(site: &Site, release: &str, count: usize) {
    let certs_phase = || {
        site.kubeadm(release, "init phase certs all --config kubeadm.yaml")
            .succeeds()
    };
    certs_phase();
    let theirs = site.files("pki");
    site.on_config("prepare --offline").warns(&[]);
    assert_eq!(site.files("pki"), theirs, "we changed kubeadm's files");
    site.sh("mv pki theirs");
    site.on_config("prepare --offline").warns(&[]);
    let ours = site.files("pki");
    assert_eq!(ours.len(), count);
    for (ours, theirs) in describe(site, "pki")
        .into_iter()
        .zip(describe(site, "theirs"))
    {
        assert_eq!(ours, theirs);
    }
    assert!(!certs_phase().stdout.contains("Generating"));
    assert_eq!(site.files("pki"), ours, "kubeadm changed our files");
}

fn with_every_kind_of_san() -> Site {
    let site = Site::new();
    site.set(
        "  certSANs",
        "[Zeta.example.test, '*.apps.example.test', 'fd00::7', 203.0.113.10, node-1, 198.51.100.4]",
    );
    site.set("controlPlaneEndpoint", "'[fd00::9]:6443'");
    site.set(
        "networking",
        "{serviceSubnet: '10.32.7.9/16,fd01::/112', dnsDomain: inner.test}",
    );
    site
}

#[test]
fn external_etcd_matches_kubeadm_1_34_in_every_algorithm() {
    for algorithm in [
        "RSA-2048",
        "RSA-3072",
        "RSA-4096",
        "ECDSA-P256",
        "ECDSA-P384",
    ] {
        let site = with_every_kind_of_san();
        site.set("encryptionAlgorithm", algorithm);
        compare(&site, "1.34", 12);
    }
}

#[test]
fn periods_and_the_machines_own_name_match_kubeadm_1_34() {
    let site = Site::new();
    site.unset(&["name"]);
    site.set("certificateValidityPeriod", "1000h");
    site.set("caCertificateValidityPeriod", "20000h30m");
    compare(&site, "1.34", 12);
}

#[test]
fn local_etcd_matches_kubeadm_1_34_and_1_30() {
    for release in ["1.34", "1.30"] {
        let site = with_every_kind_of_san();
        site.local_etcd();
        site.set(
            "etcd",
            "{local: {serverCertSANs: [store.example.test, 198.51.100.5], peerCertSANs: \
             [peer.example.test]}}",
        );
        site.for_release(release);
        compare(&site, release, 22);
    }
}

#[test]
fn external_etcd_matches_kubeadm_1_30_and_1_24() {
    for (release, gates) in [
        ("1.30", "{}"),
        ("1.30", "{PublicKeysECDSA: true}"),
        ("1.24", "{}"),
    ] {
        let site = with_every_kind_of_san();
        site.for_release(release);
        site.set("featureGates", gates);
        compare(&site, release, 12);
    }
}

#[test]
fn the_files_of_kubeadm_1_18_are_reused_and_its_serial_0_ca_signs() {
    let site = Site::new();
    site.for_release("1.18");
    site.kubeadm("1.18", "init phase certs all --config kubeadm.yaml")
        .succeeds();
    assert_eq!(site.x509("pki/ca.crt", "-serial").trim(), "serial=00");
    site.sh("rm pki/apiserver.crt pki/apiserver.key");
    site.on_config("prepare --offline").warns(&[]);
    site.kubeadm("1.18", "init phase certs all --config kubeadm.yaml")
        .succeeds()
        .says("Using existing apiserver certificate");
}

#[test]
fn a_corporate_intermediate_signs_leaves_that_kubeadm_and_the_api_server_accept() {
    let site = Site::with_etcd(1);
    site.sh("mkdir pki
        openssl req -x509 -newkey rsa:2048 -nodes -keyout root.key -out root.crt -subj /CN=Root -days 4000 2>/dev/null
        openssl req -new -newkey rsa:2048 -nodes -keyout pki/ca.key -multivalue-rdn \
          -subj '/DC=test/DC=example/OU=Platform/OU=Clusters+L=Here/CN=Issuing' 2>/dev/null |
          openssl x509 -req -CA root.crt -CAkey root.key -set_serial 0 -days 3000 -out pki/ca.crt \
          -extfile <(echo basicConstraints=critical,CA:TRUE,pathlen:0) 2>/dev/null
        cat root.crt >> pki/ca.crt");
    site.unset(&["encryptionAlgorithm"]);
    site.on_config("prepare").warns(&[]);
    site.sh("openssl verify -CAfile pki/ca.crt pki/apiserver.crt pki/apiserver-kubelet-client.crt");
    assert!(
        !site
            .kubeadm("1.34", "init phase certs all --config kubeadm.yaml")
            .succeeds()
            .stdout
            .contains("Generating")
    );
    assert!(ApiServer::start(&site, "1.34", Site::CONFIG).stores(&site, "proof"));
}

/// `kubeadm init` cannot run whole without a kubelet, so this runs each phase that reads or writes
/// certificates.
#[test]
fn kubeadms_later_phases_work_with_and_without_its_certs_phase() {
    for certs_phase in [false, true] {
        let site = Site::new();
        assert_eq!(
            site.on_config("prepare --offline").succeeds().json["next"],
            "kubeadm init --config kubeadm.yaml"
        );
        if certs_phase {
            site.kubeadm("1.34", "init phase certs all --config kubeadm.yaml")
                .succeeds();
        }
        site.kubeadm(
            "1.34",
            &format!(
                "init phase kubeconfig all --config kubeadm.yaml --kubeconfig-dir {}",
                site.at("conf")
            ),
        )
        .succeeds();
        assert!(
            ApiServer::manifest(&site, "1.34", Site::CONFIG).contains(&site.at("tls/client.crt"))
        );
    }
}

/// Each row is added to a sound ClusterConfiguration, or replaces its key.
#[test]
fn we_refuse_the_values_that_kubeadm_refuses() {
    for line in [
        "kubernetesVersion: 1.34",
        "kubernetesVersion: '1.34'",
        "kubernetesVersion: 1.34.0",
        "certificatesDir: pki",
        "clusterName: 12",
        "clusterName: no",
        "encryptionAlgorithm: RSA-1024",
        "certificateValidityPeriod: 365d",
        "certificateValidityPeriod: 1h30m",
        "featureGates: {Unheard: true}",
        "featureGates: {RootlessControlPlane: false}",
        "controlPlaneEndpoint: https://api.example.test:6443",
        "controlPlaneEndpoint: API.example.test",
        "controlPlaneEndpoint: 'fd00::1'",
        "controlPlaneEndpoint: api.example.test:0",
        "imageRepository: 'two words'",
        "imageRepository: registry.example.test:5000/k8s",
        "networking: {dnsDomain: Inner_Test}",
        "networking: {serviceSubnet: 10.0.0.0/11}",
        "networking: {serviceSubnet: 10.0.0.0/28}",
        "networking: {serviceSubnet: 10.0.0.0/29}",
        "networking: {serviceSubnet: 'fd00::/64'}",
        "networking: {serviceSubnet: '10.0.0.0/16,10.1.0.0/16'}",
        "networking: {serviceSubnet: '10.0.0.0/16, fd00::/112'}",
        "networking: {podSubnet: 10.0.0.0/28}",
        "networking: {podSubnet: '10.244.0.0/16,fd02::/56'}",
        "scheduler: {extraArgs: {v: '2'}}",
        "scheduler: {extraArgs: [{name: v, value: 2}]}",
        "scheduler: {extraArgs: [{value: '2'}]}",
        "scheduler: {extraArgs: [{name: v, value: $(LEVEL)}]}",
        "  certSANs: [under_score]",
        "  certSANs: [Upper.test, '*.wild.test']",
        "  advertiseAddress: 127.0.0.1",
        "  advertiseAddress: node.example.test",
        "  name: Node-1",
        "  name: node_1",
        "    caFile: ca.crt",
        "    keyFile: ''",
        "    endpoints: [http://127.0.0.1:2379]",
        "    endpoints: ['10.0.0.1:2379']",
        "  local: {}",
    ] {
        let site = Site::new();
        let (key, value) = line.split_once(": ").unwrap();
        site.set(key, value);
        let theirs = site.kubeadm("1.34", "config validate --config kubeadm.yaml");
        let ours = site.on_config("check --config-only");
        assert_eq!(
            ours.status == Some(0),
            theirs.status == Some(0),
            "{line}\n{ours}\n{theirs}"
        );
    }
}

#[test]
fn we_cut_documents_where_kubeadm_does() {
    let site = Site::new();
    let plain = site.read(Site::CONFIG);
    for (before, after) in [
        ("---\n", "---\n"),
        ("\u{feff}", ""),
        ("\u{feff}---\n", ""),
        ("# note\n", "# note\n"),
        ("# note\n---\n", ""),
        ("", "---\n# note\n"),
        ("", "---\n\n"),
        ("---\n---\n", ""),
    ] {
        for line_end in ["\n", "\r\n"] {
            site.write(
                Site::CONFIG,
                format!("{before}{plain}{after}").replace('\n', line_end),
            );
            let theirs = site.kubeadm("1.34", "config validate --config kubeadm.yaml");
            let ours = site.on_config("check --config-only");
            assert_eq!(
                ours.status == Some(0),
                theirs.status == Some(0),
                "{before:?} {after:?}\n{ours}\n{theirs}"
            );
        }
    }
}

#[test]
fn kubeadms_own_defaults_raise_nothing() {
    for release in ["1.34", "1.30", "1.24", "1.18"] {
        for kind in ["init", "join"] {
            let lab = Lab::new();
            lab.write(
                "defaults.yaml",
                lab.kubeadm(release, &format!("config print {kind}-defaults"))
                    .succeeds()
                    .stdout,
            );
            lab.json("check --config-only defaults.yaml").warns(&[]);
        }
    }
}
