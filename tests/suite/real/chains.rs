//! Generated certificate chains. Our verdict must equal real etcd's on a client's, and real
//! etcdctl's on a server's.
//!
//! KUBEADM_ETCD_CHAINS sets how many are tried.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use lab::{Ca, EtcdSpec, EtcdTls, Leaf, Pair, Run, Site};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rcgen::{
    BasicConstraints, CidrSubnet, CustomExtension, ExtendedKeyUsagePurpose as Usage,
    GeneralSubtree, IsCa, KeyUsagePurpose, NameConstraints, SanType,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

/// A server lists its CAs in the handshake, which has room for a few hundred.
const BATCH: usize = 100;
const NAME: &str = "a.store.test";

struct Dice(TestRng);

impl Dice {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.next_u32() as usize % choices.len()].clone()
    }

    fn one_in(&mut self, count: u32) -> bool {
        self.0.next_u32().is_multiple_of(count)
    }

    /// What any certificate may have wrong or unusual.
    fn vary(&mut self, mut leaf: Leaf) -> Leaf {
        let keys = [
            &rcgen::PKCS_ECDSA_P256_SHA256,
            &rcgen::PKCS_ECDSA_P384_SHA384,
            &rcgen::PKCS_ECDSA_P521_SHA512,
            &rcgen::PKCS_ED25519,
        ];
        leaf = leaf.key(if self.one_in(12) {
            self.pick(&[&rcgen::PKCS_RSA_SHA256, &rcgen::PKCS_RSA_SHA512])
        } else {
            self.pick(&keys)
        });
        if self.one_in(25) {
            let (from, until) = self.pick(&[(-9, -1), (1, 9)]);
            leaf = leaf.valid(from, until);
        }
        if self.one_in(6) {
            leaf = leaf.usages(self.pick(&[
                &[][..],
                &[Usage::Any],
                &[Usage::ClientAuth],
                &[Usage::ServerAuth],
                &[Usage::CodeSigning],
                &[Usage::Any, Usage::CodeSigning],
            ]));
        }
        if self.one_in(15) {
            let mut extension =
                CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 32_473, 1], vec![5, 0]);
            extension.set_criticality(self.one_in(2));
            leaf = leaf.with(|it| it.custom_extensions.push(extension));
        }
        leaf
    }

    fn subtrees(&mut self) -> Vec<GeneralSubtree> {
        let dns = |name: &str| GeneralSubtree::DnsName(name.to_owned());
        let network =
            |first| GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix([first, 0, 0, 0], 8));
        let mut choices = [
            "test",
            "store.test",
            ".store.test",
            "STORE.test",
            NAME,
            ".a.store.test",
            "b.store.test",
            "ore.test",
        ]
        .map(dns)
        .to_vec();
        choices.extend([
            network(127),
            network(10),
            GeneralSubtree::Rfc822Name("store.test".to_owned()),
        ]);
        (0..self.pick(&[0, 1, 1, 2]))
            .map(|_| self.pick(&choices))
            .collect()
    }

    fn authority(&mut self, name: &str) -> Leaf {
        self.vary(Leaf::authority(name)).with(|it| {
            if self.one_in(6) {
                it.is_ca = self.pick(
                    &[0, 0, 1, 2].map(|length| IsCa::Ca(BasicConstraints::Constrained(length))),
                );
            } else if self.one_in(30) {
                it.is_ca = self.pick(&[IsCa::NoCa, IsCa::ExplicitNoCa]);
            }
            if self.one_in(15) {
                it.key_usages = self.pick(&[vec![], vec![KeyUsagePurpose::DigitalSignature]]);
            }
            if self.one_in(4) {
                let excluded_subtrees = if self.one_in(2) {
                    self.subtrees()
                } else {
                    Vec::new()
                };
                it.name_constraints = Some(NameConstraints {
                    permitted_subtrees: self.subtrees(),
                    excluded_subtrees,
                });
            }
        })
    }

    fn leaf(&mut self, host: &str) -> Leaf {
        let odd = [
            "A.Store.Test",
            "*.store.test",
            "*.test",
            "*.a.store.test",
            "a*.store.test",
            "b.store.test",
            "10.0.0.1",
            "::ffff:127.0.0.1",
            "::1",
        ];
        let mut sans: Vec<_> = (0..self.pick(&[0, 1, 2]))
            .map(|_| self.pick(&odd))
            .collect();
        sans.extend((!self.one_in(3)).then_some(host));
        self.vary(Leaf::server(&sans)).with(|it| {
            it.distinguished_name.push(rcgen::DnType::CommonName, host);
            if self.one_in(8) {
                it.subject_alt_names.push(SanType::Rfc822Name(
                    self.pick(&["ops@store.test", "ops@other.test"])
                        .try_into()
                        .unwrap(),
                ));
            }
            if self.one_in(10) {
                it.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            }
        })
    }

    fn chain(&mut self, index: usize) -> Chain {
        let mut issuers = vec![self.authority(&format!("root {index}")).signed_by(None)];
        for depth in 0..self.pick(&[0, 1, 1, 2, 3]) {
            issuers.push(
                self.authority(&format!("intermediate {index}.{depth}"))
                    .signed_by(issuers.last()),
            );
        }
        let host = self.pick(&[NAME, "127.0.0.1"]);
        let mut pair = self.leaf(host).signed_by(issuers.last()).pair;
        let trusted = if self.one_in(8) {
            issuers.last()
        } else {
            issuers.first()
        }
        .unwrap()
        .pem()
        .to_owned();
        let mut sent = issuers.split_off(usize::from(!self.one_in(6)));
        if self.one_in(2) {
            sent.reverse();
        }
        for issuer in &sent {
            pair = if self.one_in(20) {
                pair
            } else {
                pair.followed_by(issuer)
            };
        }
        Chain {
            trusted: if self.one_in(30) {
                Ca::new(&format!("root {index}")).pem().to_owned()
            } else {
                trusted
            },
            pair,
            host,
        }
    }
}

struct Chain {
    trusted: String,
    pair: Pair,
    host: &'static str,
}

/// Presents a client certificate to etcd, without any code of the product.
fn etcd_accepts(url: &str, server_ca: &Ca, client: &Pair) -> bool {
    let mut roots = rustls::RootCertStore::empty();
    roots
        .add(CertificateDer::from_pem_slice(server_ca.pem().as_bytes()).unwrap())
        .unwrap();
    let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(
        &PrivateKeyDer::from_pem_slice(client.key.as_bytes()).unwrap(),
    );
    let identity = CertifiedKey::new(
        CertificateDer::pem_slice_iter(client.certificate.as_bytes())
            .flatten()
            .collect(),
        key.unwrap(),
    );
    let config = rustls::ClientConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ))
    .with_safe_default_protocol_versions()
    .unwrap()
    .with_root_certificates(roots)
    .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    let connection =
        rustls::ClientConnection::new(Arc::new(config), "127.0.0.1".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(
        connection,
        TcpStream::connect(url.trim_start_matches("https://")).unwrap(),
    );
    stream
        .write_all(b"GET /version HTTP/1.0\r\n\r\n")
        .and_then(|()| stream.read_exact(&mut [0; 4]))
        .is_ok()
}

/// Runs a program in a mount namespace in which [`NAME`] is loopback.
fn with_hosts(site: &Site, program: impl AsRef<std::ffi::OsStr>, arguments: &str) -> Run {
    let mut command = site.command(
        "unshare",
        "-rm sh -c 'mount --bind hosts /etc/hosts && exec \"$@\"' sh",
    );
    Run::of(command.arg(program).args(arguments.split(' ')))
}

fn etcdctl_accepts(site: &Site, url: &str) -> bool {
    // etcdctl tells why it failed only when its time is up, so it gets ever more until it has a
    // verdict.
    let verdict = |milliseconds| {
        let arguments = format!(
            "--endpoints {url} --cacert tls/ca.crt --command-timeout {milliseconds}ms get key"
        );
        let run = with_hosts(site, lab::etcd_tool("etcdctl"), &arguments);
        (run.status == Some(0) || run.stderr.contains("x509: ")).then_some(run.status == Some(0))
    };
    [100, 400, 2_000, 20_000]
        .into_iter()
        .find_map(verdict)
        .expect("etcdctl gave no verdict")
}

#[test]
fn our_verdicts_are_those_of_etcd_and_etcdctl() {
    let count: usize =
        std::env::var("KUBEADM_ETCD_CHAINS").map_or(60, |count| count.parse().unwrap());
    let mut dice = Dice(TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]));
    let chains: Vec<_> = (0..count).map(|index| dice.chain(index)).collect();
    let mut accepted = [0, 0];
    let mut disagreements = Vec::new();
    for batch in chains.chunks(BATCH) {
        let site = Site::new();
        site.write("hosts", format!("127.0.0.1 localhost {NAME}\n"));
        let start = |trusted| {
            let tls = EtcdTls {
                trusted,
                ..EtcdTls::mutual(&site.ca)
            };
            EtcdSpec {
                tls: Some(tls),
                flags: "--enable-grpc-gateway=false".to_owned(),
                ..EtcdSpec::plain(1)
            }
            .start(&site)
        };
        let judge = start(Some(
            batch.iter().map(|chain| chain.trusted.as_str()).collect(),
        ));
        let server = start(None);
        let port = server.clients[0].rsplit(':').next().unwrap();
        site.write("client.yaml", site.read(Site::CONFIG));
        site.unset(&["certFile", "keyFile"]);
        for Chain {
            trusted,
            pair,
            host,
        } in batch
        {
            let url = format!("https://{host}:{port}");
            site.write("tls/ca.crt", trusted);
            site.client_pair(pair);
            // etcd reads its pair again for each handshake.
            pair.write(&site, &format!("etcd-{port}/tls0/server"));
            site.endpoints(&[&url]);
            let ours = [
                site.run("check --offline client.yaml"),
                with_hosts(&site, lab::program(), "check --timeout 60s kubeadm.yaml"),
            ];
            let theirs = [
                etcd_accepts(&judge.clients[0], &site.ca, pair),
                etcdctl_accepts(&site, &url),
            ];
            for (side, (ours, theirs)) in ours.into_iter().zip(theirs).enumerate() {
                accepted[side] += usize::from(theirs);
                if ours.status != Some(i32::from(!theirs)) {
                    disagreements.push(format!(
                        "as a {}, Go says {theirs} at {host}\n{ours}\n{}{trusted}",
                        ["client", "server"][side],
                        pair.certificate
                    ));
                }
            }
        }
    }
    println!(
        "of {count} chains, etcd accepted {} as a client's and etcdctl {} as a server's",
        accepted[0], accepted[1]
    );
    assert!(
        disagreements.is_empty(),
        "{} disagreements:\n{}",
        disagreements.len(),
        disagreements.join("\n")
    );
    assert!(
        accepted
            .iter()
            .all(|accepted| (count / 5..count * 4 / 5).contains(accepted)),
        "the sample is one-sided"
    );
}
