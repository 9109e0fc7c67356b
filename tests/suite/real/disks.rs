//! Real full and read-only file systems, in a mount namespace; a killed download; signing requests
//! that openssl signs.

use lab::control_plane::ControlPlane;
use lab::{Ca, Site, faults};

#[test]
fn a_full_or_read_only_disk_loses_nothing() {
    let program = lab::program();
    let site = Site::new();
    site.ca.pair.write(&site, "seed/ca");
    site.write(
        "script",
        format!(
            "set -eu; mkdir pki; mount -t tmpfs -o size=24k none pki; cp -a seed/. pki
         prepare() {{ {program} prepare --offline --config kubeadm.yaml; }}
         prepare > full && exit 1; diff -r seed pki
         mount --options-mode ignore -o remount,ro,size=1m pki; prepare > read-only && exit 1; diff -r seed pki
         mount --options-mode ignore -o remount,rw pki; prepare; cmp seed/ca.key pki/ca.key
         mount --options-mode ignore -o remount,ro pki; prepare"
        ),
    );
    assert_eq!(
        site.sh("unshare -rm bash script").matches("reused").count(),
        2 + 12
    );
    assert!(
        site.read("full").contains("error[write-failed]")
            && site.read("full").contains("No space left")
    );
    assert!(site.read("read-only").contains("Read-only file system"));
}

#[test]
fn a_download_survives_a_kill_or_a_failure_at_every_write() {
    let plane = ControlPlane::start("1.34");
    plane.upload_with_key().succeeds();
    plane.write("second/pki/ca.key", "an earlier cluster's");
    faults::at_every_write(
        &plane,
        "second",
        "download-certs --config join.yaml --force",
        |stage| {
            if stage == faults::Stage::Finished {
                assert_eq!(
                    plane
                        .download("")
                        .succeeds()
                        .stdout
                        .matches("reused")
                        .count(),
                    9
                );
            }
        },
    );
}

fn sign(site: &Site, request: &str, extensions: &str) {
    site.sh(&format!(
        "openssl x509 -req -in {request}.csr -CA signer.crt -CAkey signer.key -days 90 \
         -copy_extensions {extensions} -out {request}.crt 2>&1"
    ));
}

#[test]
fn requests_that_openssl_signs_complete_a_keyless_ca() {
    let site = Site::new();
    let ca = Ca::new("kubernetes");
    ca.pair.write(&site, "signer");
    site.write("pki/ca.crt", ca.pem());
    let prepare = || site.on_config("prepare --offline --csr-dir requests");
    prepare().succeeds();
    sign(&site, "requests/apiserver-kubelet-client", "copy");
    sign(&site, "requests/apiserver", "none");
    prepare().fails_only_with("cert-san-missing");
    sign(&site, "requests/apiserver", "copy");
    assert!(!prepare().succeeds().has("ca-keyless"));
    assert_eq!(site.files("pki").len(), 11);
    site.sh(
        "openssl verify -purpose sslserver -verify_hostname node-1 -CAfile pki/ca.crt \
         pki/apiserver.crt",
    );
}

#[test]
fn the_etcd_client_is_renewed_by_a_ca_that_is_elsewhere() {
    let site = Site::with_etcd(1);
    site.ca.pair.write(&site, "signer");
    site.sh(
        "openssl req -new -key tls/client.key -subj /O=one/O=two/CN=client |
             openssl x509 -req -CA signer.crt -CAkey signer.key -days 1 -out tls/client.crt 2>&1",
    );
    let renew = |flags: &str| site.on_config(&format!("renew apiserver-etcd-client {flags}"));
    let old = site.read("tls/client.crt");
    renew("--csr-dir requests").succeeds();
    renew("--signed signer.crt").fails_only_with("key-mismatch");
    assert_eq!(site.read("tls/client.crt"), old);
    sign(&site, "requests/apiserver-etcd-client", "copy");
    renew("--signed requests/apiserver-etcd-client.crt").warns(&[]);
    site.on_config("check").warns(&[]);
    renew("--etcd-ca-key signer.key").warns(&[]);
    assert_eq!(
        site.x509("tls/client.crt", "-subject -nameopt compat")
            .trim(),
        "subject=/O=one/O=two/CN=client"
    );
}
