//! Entry points for the targets in `fuzz/`. Each runs a parser and what depends on it, with no
//! network.

use backup::PkiArchive;
use etcd_data::{Contents, KUBERNETES_PREFIX, Log};
use host::files;
use jiff::Timestamp;
use kubeadm_config::encryption::{self, Resource};
use kubeadm_config::kubeadm::{self, Input, rewrite};
use kubernetes_client::at_rest::Sealing;
use kubernetes_client::{CertificateKey, Pin, StoredObject, Token, fields, stored};
use member_config as settings;
use member_config::Form;
use operations::cluster_dir::{FlagValue, MemberSpec};
use pki::Usage;
use report::{Findings, Format, Report, Source};

/// Drawing a finding slices the text at its place, so a wrong place shows here.
fn render(report: Report, choice: usize) {
    let _ = report.render(
        [
            Format::Text { colour: false },
            Format::Sarif,
            Format::Text { colour: true },
        ][choice % 3],
    );
}

/// YAML, kubeadm configs, ConfigMap dumps and manifests, and their rewriting.
pub fn kubeadm_config(bytes: &[u8]) {
    const WANTED: &str = "apiVersion: kubeadm.k8s.io/v1beta4\nkind: ClusterConfiguration\netcd: \
                          {external: {endpoints: ['https://a:1'], caFile: /a/b, certFile: /c, \
                          keyFile: /d}}";
    let mut report = Report::default();
    let wanted = kubeadm::read_cluster(&Source::new("wanted", WANTED), &report.policy)
        .1
        .ok();
    let Some(wanted) = wanted.as_ref().and_then(|cluster| cluster.external()) else {
        return;
    };
    let Ok(source) = files::utf8("fuzz".as_ref(), bytes) else {
        return;
    };
    let (found, input) = kubeadm::read_input(&source, &report.policy);
    report.add(found);
    match input {
        Ok(Input::Config(config)) => drop(rewrite::cluster_configuration(
            config.location.source(),
            wanted,
        )),
        Ok(Input::Manifest(manifest)) => drop(rewrite::manifest(
            &manifest,
            wanted,
            &[kubeadm_config::pod::NewMount {
                on_host: "/a".into(),
                in_pod: "/a".into(),
            }],
        )),
        Err(finding) => report.add(finding),
    }
    render(report, bytes.len());
}

/// PEM, keys, certificates and chains. The bytes are also tried as DER.
pub fn certificates(bytes: &[u8]) {
    let _ = (
        pki::load_private_key(bytes),
        pki::load_public_keys(bytes),
        pki::load_ca_bundle(bytes),
    );
    let chain = pki::Certificate::from_der(bytes)
        .map(|only| vec![only])
        .or_else(|_| pki::load_certificates(bytes))
        .unwrap_or_default();
    pki::verify(
        &chain,
        chain.get(1..).unwrap_or_default(),
        &[Usage::Client],
        Timestamp::UNIX_EPOCH,
    );
}

/// etcd's database.
pub fn snapshot(bytes: &[u8]) {
    let read = Contents::read(
        &mut std::io::Cursor::new(bytes),
        bytes.len() as u64,
        KUBERNETES_PREFIX,
    );
    assert!(read.map_or(0, |contents| contents.keys()) <= bytes.len() as u64);
}

/// A member's write-ahead log, whole and as far as its damage allows.
pub fn write_ahead_log(bytes: &[u8]) {
    let directory = tempfile::tempdir().expect("a temporary directory");
    let segment = directory
        .path()
        .join("0000000000000000-0000000000000000.wal");
    std::fs::write(segment, bytes).expect("room for the log");
    Log::furthest_position(directory.path());
    if let Ok(log) = Log::read(directory.path()) {
        log.needs_snapshot();
        log.commit_all().expect("a writable log");
        let again = Log::read(directory.path()).expect("a log that still reads");
        assert_eq!(again.undecided(), 0);
    }
}

/// The API server's provider config, and a value that it is tried on.
pub fn provider_config(text: &str) {
    let source = Source::new("fuzz", text);
    encryption::is_provider_config(&source);
    for is_strict in [false, true] {
        let reader = encryption::Reader {
            is_strict,
            takes_kms_v1: !is_strict,
        };
        let mut report = Report::default();
        match encryption::parse(&source, reader) {
            Ok(config) => {
                let secrets = Resource::parse("secrets");
                for cipher in ["aescbc", "aesgcm", "secretbox"] {
                    let value = format!(
                        "k8s:enc:{cipher}:v1:a:{}",
                        text.lines().last().unwrap_or_default()
                    );
                    config.fit(&secrets, b"/registry/secrets/a/b", value.as_bytes());
                }
                assert!(config.uses_kms() || config.unreadable_with(&config).is_none());
            }
            Err(finding) => report.add(finding),
        }
        render(report, text.len());
    }
}

/// An object as etcd holds it, and the edits that a restore makes to it.
pub fn stored_object(bytes: &[u8]) {
    Sealing::of(bytes).key();
    stored::config_map_data(bytes);
    let Some(mut object) = StoredObject::parse(bytes) else {
        return;
    };
    object.owners();
    object.annotation("a");
    object.remove_annotation("a");
    object.set_flag(fields::JOB_MANUAL_SELECTOR);
    for field in [fields::UID, fields::VOLUME_CLAIM_UID] {
        object.set_text(field, "new");
        object.remove(field);
        assert_eq!(object.text(field), None);
    }
}

/// A backup's PKI archive, after its decryption.
pub fn pki_archive(bytes: &[u8]) {
    if let Ok(archive) = PkiArchive::from_tar(bytes, "fuzz".as_ref()) {
        let _ = (archive.providers(), archive.etcd_prefix(), archive.to_tar());
    }
}

/// Single values: URLs, durations, versions, tokens and the like.
pub fn values(text: &str) {
    if let Ok(endpoint) = text.parse::<net::Endpoint>() {
        assert_eq!(endpoint.to_string().parse(), Ok(endpoint));
    }
    let _ = (
        text::parse_duration(text),
        text.parse::<text::Version>(),
        settings::parse_cluster(text),
        settings::parse_number(text),
    );
    let _ = (
        text.parse::<Token>(),
        text.parse::<Pin>(),
        text.parse::<CertificateKey>(),
        text.parse::<MemberSpec>(),
        text.parse::<FlagValue>(),
    );
}

fn member_settings(text: &str, forms: &[Form]) {
    let _ = Form::detect(text, false);
    for &form in forms {
        let mut report = Report::default();
        match settings::read_text(text, form) {
            Ok(members) => report.add(
                members
                    .into_iter()
                    .map(|member| member.findings)
                    .collect::<Findings>(),
            ),
            Err(finding) => report.add(finding),
        }
        render(report, text.len());
    }
}

/// Files of variables, as systemd, a shell and Compose read them, files of flags, and shell scripts
/// with all that they start and write.
pub fn member_variables(text: &str) {
    settings::read_dotenv(text);
    settings::read_engine_env_file(text);
    member_settings(
        text,
        &[
            Form::EnvironmentFile,
            Form::Shell,
            Form::Script,
            Form::Flags,
        ],
    );
}

/// systemd units and Quadlet's files.
pub fn member_unit(text: &str) {
    member_settings(text, &[Form::Unit]);
}

/// etcd's config file, static Pods, Compose files, and the files in Butane's and cloud-init's.
pub fn member_yaml(text: &str) {
    member_settings(
        text,
        &[
            Form::ConfigFile,
            Form::Pod,
            Form::Compose,
            Form::Provisioning,
        ],
    );
}
