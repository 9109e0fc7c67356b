//! Gathers certificates from every place, for `check-expiration`.

use etcd_client::{Credentials, Protocol, connect};
use host::{Context, Depth};
use jiff::{SignedDuration, Timestamp};
use kubeadm_config::certs::{Ca, Leaf, PemFile};
use kubeadm_config::kubeadm::{ClusterConfig, FileSetting};
use kubeadm_config::pod::ApiServerPod;
use net::{Endpoint, Scheme};
use pki::Certificate;
use report::Command;
use report::{Findings, Location};

use super::node_certificates::NodeCertificate;
use super::pod_pairs::OwnPair;

/// This says how a certificate is renewed, which decides what is said about it.
#[derive(Clone, PartialEq, Eq)]
pub enum Holder {
    /// One command renews it, and the other all certificates of its node.
    ControlPlane {
        renewal: Command,
        renewal_of_all: Command,
    },
    /// It is one of kubeadm's CAs, or the operator has put it in the place of one of kubeadm's
    /// certificates.
    Operator,
    /// The kubelet renews it by itself. The command is for when it has failed to.
    Kubelet(Command),
    Member,
    Endpoint,
}

pub struct Row {
    pub name: String,
    /// This is a path or a URL.
    pub source: String,
    pub location: Location,
    pub holder: Holder,
    pub certificate: Certificate,
}

#[derive(Default)]
pub struct Inventory {
    pub rows: Vec<Row>,
    /// This is what could not be listed, and why.
    pub gaps: Findings,
}

impl Inventory {
    pub async fn add_node(
        &mut self,
        cluster: &ClusterConfig,
        pod: &ApiServerPod,
        context: &Context,
    ) {
        let host = &*context.host;
        for leaf in Leaf::of_node(cluster, pod)
            .into_iter()
            .chain([Leaf::Kubelet])
        {
            let renewal = pod.command(&["renew", &leaf.name()]);
            match NodeCertificate::find(leaf, cluster, pod, host) {
                Ok(Some(found)) if found.renews_itself() => {
                    self.add_file(&leaf.name(), &found.certificate, Holder::Kubelet(renewal))
                }
                Ok(Some(found)) => self.add_file(
                    &leaf.name(),
                    &found.certificate,
                    Holder::ControlPlane {
                        renewal,
                        renewal_of_all: pod.command(&["renew"]),
                    },
                ),
                Ok(None) if leaf == Leaf::Kubelet => {}
                Ok(None) => self.gaps.add(Findings::skipped(
                    leaf.name(),
                    "this node has none for this config",
                )),
                Err(finding) => self.gaps.add(finding),
            }
        }
        for own in OwnPair::all(cluster, pod, host) {
            self.add_file(&own.leaf.name(), &own.certificate, Holder::Operator);
        }
        for ca in Ca::all_of(cluster) {
            match PemFile::in_pki(host, cluster, ca.stem(), "crt") {
                file if file.is_missing() => self
                    .gaps
                    .add(Findings::skipped(ca.name(), "this node does not have it")),
                file => self.add_file(ca.name(), &file, Holder::Operator),
            }
        }
        let Some(external) = pod.etcd_on(host) else {
            return;
        };
        if let Some(file) = PemFile::of_external(host, &external, FileSetting::Ca) {
            self.add_file("external-etcd-ca", &file, Holder::Member);
        }
        self.add_served(pod.all_endpoints().map(|url| &url.value), context)
            .await;
    }

    /// Adds the certificates that endpoints serve. With no roots to trust, each handshake ends once
    /// it has shown them.
    pub async fn add_served(
        &mut self,
        endpoints: impl Iterator<Item = &Endpoint>,
        context: &Context,
    ) {
        let secure: Vec<_> = endpoints
            .filter(|endpoint| endpoint.scheme == Scheme::Https)
            .collect();
        if !secure.is_empty() && context.depth < Depth::Live {
            return self.gaps.add(
                context
                    .depth
                    .skips(Depth::Live, "the certificates that etcd serves"),
            );
        }
        let trust_nobody = Credentials {
            roots: Some(Vec::new()),
            dialer: context.host.dialer(),
            ..Credentials::default()
        };
        let deadline = tokio::time::Instant::now() + context.timeout;
        let calls = secure.iter().map(|endpoint| {
            connect(
                endpoint,
                &trust_nobody,
                Protocol::Http2,
                context.now,
                deadline,
            )
        });
        for (endpoint, connection) in secure
            .iter()
            .zip(futures_util::future::join_all(calls).await)
        {
            let source = endpoint.to_string();
            let served = connection.handshake.served;
            if let (Err(fault), []) = (connection.stream, served.as_slice()) {
                self.gaps.add(Findings::skipped(
                    format!("the certificate that {source} serves"),
                    fault.to_string(),
                ));
            }
            self.add_chain(
                "etcd-endpoint",
                &source,
                &Location::of_file(&source),
                Holder::Endpoint,
                served,
            );
        }
    }

    pub fn add_file(&mut self, name: &str, file: &PemFile, holder: Holder) {
        match file.certificates() {
            Ok(chain) => self.add_chain(
                name,
                &file.path.display().to_string(),
                &file.location,
                holder,
                chain,
            ),
            Err(finding) => self.gaps.add(finding),
        }
    }

    /// A file that several settings name is listed once.
    fn add_chain(
        &mut self,
        name: &str,
        source: &str,
        location: &Location,
        holder: Holder,
        chain: Vec<Certificate>,
    ) {
        if self.rows.iter().any(|row| row.source == source) {
            return;
        }
        self.rows.extend(
            chain
                .into_iter()
                .enumerate()
                .map(|(index, certificate)| Row {
                    name: if index == 0 {
                        name.to_owned()
                    } else {
                        format!("{name}#{}", index + 1)
                    },
                    source: source.to_owned(),
                    location: location.clone(),
                    holder: holder.clone(),
                    certificate,
                }),
        );
    }
}

impl Row {
    pub fn left(&self, now: Timestamp) -> SignedDuration {
        self.certificate.not_after.duration_since(now)
    }
}
