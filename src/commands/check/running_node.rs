//! The checks of a node that has the API server's manifest.

use std::path::Path;

use host::{Context, Depth};
use kubeadm_config::certs::{API_SERVER, Ca, Home, Leaf, PemFile};
use kubeadm_config::kubeadm::{ClusterConfig, NodeRole};
use kubeadm_config::pod::ApiServerPod;
use net::Endpoint;
use observe::api_clients::ApiClient;
use observe::api_server::{RunningApiServer, State, present_revision};
use observe::components::ComponentState;
use observe::external_etcd::ExternalEtcd;
use observe::identity::NodeIdentity;
use observe::node_certificates::NodeCertificate;
use observe::node_pki::NodePki;
use operations::pod_checks;
use report::codes::cert;
use report::{Finding, Findings, Severity};
use rules::api_server::{self, ApiServerRules};
use rules::{api_clients, kubeconfigs, node_pki, static_pods};

use crate::commands::this_node::{ThisNode, foreign_kubeconfigs, manifest_path};

pub(super) struct RunningNode<'a> {
    pub pod: &'a ApiServerPod,
    pub cluster: &'a ClusterConfig,
    pub context: &'a Context,
}

/// This is what the API server has said of itself, and how it has received the node's clients.
pub(super) struct Asked {
    server: RunningApiServer,
    of_clients: Findings,
}

impl RunningNode<'_> {
    /// The error says why it was not asked, or why its silence means nothing.
    pub async fn ask_api_server(&self) -> Result<Asked, Findings> {
        let Self {
            pod,
            cluster,
            context,
        } = self;
        if context.depth < Depth::Live {
            return Err(context.depth.skips(Depth::Live, api_server::CHECK));
        }
        let seen = RunningApiServer::observe(pod, cluster, context).await;
        let proves_its_key =
            matches!(&seen.state, State::Answers(answers) if answers.proves_its_key);
        if proves_its_key || (self.is_installed() && context.host.is_running()) {
            // While the API server is not ready, its clients fail for that reason alone.
            let of_clients = if seen.is_ready() && self.is_installed() {
                self.check_clients(&seen.url).await
            } else {
                Findings::default()
            };
            return Ok(Asked {
                server: seen,
                of_clients,
            });
        }
        let reason = format!(
            "it does not answer at {}, and these files may be a copy of another machine's",
            seen.url
        );
        Err(Findings::skipped(api_server::CHECK, reason))
    }

    /// The API server's own state comes last, since the other findings name its causes.
    pub async fn check(
        &self,
        api_server: Result<Asked, Findings>,
        etcd: Option<&ExternalEtcd>,
    ) -> Findings {
        let Self {
            pod,
            cluster,
            context,
        } = self;
        let mut found = Findings::default();
        if context.depth >= Depth::Offline && self.is_installed() {
            found.add(self.check_manifest_copies());
            found.add(self.check_kubeconfigs());
        }
        let has_ca =
            || !PemFile::in_pki(&*context.host, cluster, Ca::Kubernetes.stem(), "crt").is_missing();
        let of_identity = async {
            let etcd = etcd.filter(|_| has_ca())?;
            pod_checks::check_identity(cluster, pod, etcd, context).await
        };
        let revision =
            async { present_revision(etcd.filter(|_| api_server.is_ok())?, context.timeout).await };
        let (of_identity, etcd_revision) = tokio::join!(of_identity, revision);
        found.add(of_identity.unwrap_or_default());
        match api_server {
            Ok(Asked { server, of_clients }) => {
                let files = &NodeIdentity::read(cluster, pod, &*context.host);
                found.add(
                    ApiServerRules {
                        pod,
                        files,
                        etcd_revision,
                        now: context.now,
                    }
                    .check(&server),
                );
                found.add(of_clients);
            }
            Err(why_not) => found.add(why_not),
        }
        found
    }

    async fn check_clients(&self, url: &Endpoint) -> Findings {
        let clients = ApiClient::observe_all(url, self.pod, self.cluster, self.context).await;
        let mut found = api_clients::check(&clients);
        if !self.context.host.is_running() {
            return found;
        }
        for ApiClient { held, .. } in &clients {
            let Some(name) = held.leaf.component().filter(|name| *name != API_SERVER) else {
                continue;
            };
            match ComponentState::observe(name, held, &*self.context.host) {
                Ok(state) => found.add(
                    state.and_then(|state| api_clients::component(name, &state, held, self.pod)),
                ),
                Err(error) => found.add(Findings::skipped(
                    format!("whether {name} runs"),
                    error.to_string(),
                )),
            }
        }
        found
    }

    /// Tells whether the manifest is the one that the kubelet reads.
    fn is_installed(&self) -> bool {
        let real = |path: &Path| self.context.host.real_path(path).ok().flatten();
        let (named, usual) = (
            Path::new(self.pod.location.file()),
            manifest_path(self.context),
        );
        named == usual || real(named).is_some_and(|named| Some(named) == real(&usual))
    }

    fn check_manifest_copies(&self) -> Findings {
        let directory = manifest_path(self.context).with_file_name("");
        match observe::static_pods::list(&directory, &*self.context.host) {
            Ok(pods) => static_pods::copies(&pods)
                .into_iter()
                .map(|(_, finding)| finding)
                .collect(),
            Err(error) => error.prevents("the static Pods of this node"),
        }
    }

    fn check_kubeconfigs(&self) -> Findings {
        let Self {
            pod,
            cluster,
            context,
        } = self;
        let check = |leaf| match NodeCertificate::find(leaf, cluster, pod, &*context.host) {
            Ok(Some(held)) => kubeconfigs::client_certificate(&held, pod, context.now),
            Ok(None) => Vec::new(),
            Err(unreadable) => vec![unreadable],
        };
        Leaf::at(Home::Kubeconfig).map(check).collect()
    }
}

/// Checks `certificatesDir` of a node that was given no config.
pub(super) fn check_certificates(
    ThisNode {
        cluster,
        facts,
        pod,
        ..
    }: &ThisNode,
    context: &Context,
) -> Findings {
    let Context {
        host, depth, now, ..
    } = context;
    if *depth < Depth::Offline {
        return depth.skips(Depth::Offline, "the Kubernetes certificates");
    }
    let pki = match NodePki::read(&**host, cluster, None) {
        Ok(pki) => pki.used_by(pod, cluster, &**host),
        Err(error) => return Finding::from(error).fatal().into(),
    };
    let (mut findings, plan) =
        node_pki::examine(&pki, cluster, (NodeRole::Init, facts, pod), None, *now);
    // A name that we guessed is none that the node has to have, and kubeadm is done making
    // kubeconfigs.
    let is_moot = |finding: &Finding| finding.is(&cert::SAN_MISSING) && !finding.is_error();
    findings.retain(|finding| !is_moot(finding) && !finding.is(&cert::KUBECONFIG_MISSING));
    let mut found = Findings::from(findings);
    if !found.has_error() {
        found.add(
            foreign_kubeconfigs(cluster, &**host)
                .map(|finding| finding.with_severity(Severity::Warning)),
        );
        if !plan.reused.is_empty() {
            found.add(Findings::passed(format!(
                "{} has no fault",
                host.resolve(&cluster.certificates_dir).display()
            )));
        }
    }
    found
}
