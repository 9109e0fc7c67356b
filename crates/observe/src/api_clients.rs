//! How the API server receives the node's client certificates, and whether each kubeconfig leads to
//! an API server.

use std::cell::RefCell;
use std::rc::Rc;

use etcd_client::{Credentials, Fault, Fetched, Page};
use futures_util::future::join_all;
use host::Context;
use http::StatusCode;
use jiff::Timestamp;
use kubeadm_config::certs::{Home, Leaf};
use kubeadm_config::kubeadm::ClusterConfig;
use kubeadm_config::pod::ApiServerPod;
use net::Endpoint;
use pki::Certificate;
use report::Located;
use tokio::sync::OnceCell;

use super::api_server_access::ApiServerAccess;
use super::kubeconfigs;
use super::node_certificates::NodeCertificate;

/// Each has a client, a right without which it cannot work, and a page that needs that right. The
/// object need not exist, since rights are checked first.
#[rustfmt::skip]
const NEEDS: [(Leaf, &str, &str); 5] = [
    (Leaf::ControllerManager, "read service accounts", "/api/v1/namespaces/kube-system/serviceaccounts/default"),
    (Leaf::Scheduler, "read its lease", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler"),
    (Leaf::Kubelet, "read Services", "/api/v1/namespaces/default/services/kubernetes"),
    (Leaf::KubeletClient, "call kubelets, as kubectl logs and exec need", "/api/v1/nodes/kubeadm-etcd.none/proxy/"),
    (Leaf::Admin, "read ClusterRoleBindings", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/cluster-admin"),
];

pub struct ApiClient {
    pub held: NodeCertificate,
    pub needed_right: &'static str,
    pub reception: Reception,
    /// This is set if the server in its kubeconfig could not be called.
    pub server_fault: Option<ServerFault>,
}

pub enum Reception {
    Accepted,
    Unauthorized,
    Forbidden,
    /// This says why the API server did not tell.
    Unknown(String),
}

pub struct ServerFault {
    pub url: Located<Endpoint>,
    pub fault: Fault,
    /// The server's certificate lacks the host of the URL.
    pub lacks_name: bool,
}

impl ApiClient {
    /// Calls the node's own API server at `url` with each certificate. One that its files already
    /// show to be unusable is left out.
    pub async fn observe_all(
        url: &Endpoint,
        pod: &ApiServerPod,
        cluster: &ClusterConfig,
        context: &Context,
    ) -> Vec<Self> {
        let access = ApiServerAccess::of(pod, cluster, &*context.host);
        let calls = Calls::default();
        let observe = async |(leaf, needed_right, page): (Leaf, &'static str, &str)| {
            let held = NodeCertificate::find(leaf, cluster, pod, &*context.host).ok()??;
            let identity = held.identity().filter(|identity| {
                identity.leaf.public_key == identity.key.public
                    && (identity.leaf.not_before..identity.leaf.not_after)
                        .contains(&Timestamp::now())
                    && !held.is_from_another_ca()
            })?;
            let mut own = access.clone();
            own.credentials.identity = Some(identity);
            let (fetched, server_fault) = tokio::join!(
                own.get(url, page, context.timeout),
                call_server(leaf, &access, &calls, context)
            );
            Some(Self {
                held,
                needed_right,
                reception: Reception::of(fetched.outcome),
                server_fault,
            })
        };
        join_all(NEEDS.map(observe))
            .await
            .into_iter()
            .flatten()
            .collect()
    }
}

impl Reception {
    fn of(outcome: Result<Page, Fault>) -> Self {
        match outcome.map(|page| page.status) {
            Ok(StatusCode::OK | StatusCode::NOT_FOUND) => Self::Accepted,
            Ok(StatusCode::UNAUTHORIZED) => Self::Unauthorized,
            Ok(StatusCode::FORBIDDEN) => Self::Forbidden,
            Ok(status) => Self::Unknown(format!("it answers {status}")),
            Err(fault) => Self::Unknown(fault.to_string()),
        }
    }
}

/// Most kubeconfigs name the same server and the same CA, and share one call.
#[derive(Default)]
struct Calls(RefCell<Vec<(Endpoint, Vec<Certificate>, Call)>>);

type Call = Rc<OnceCell<Fetched<Page>>>;

impl Calls {
    fn of(&self, url: &Endpoint, roots: &[Certificate]) -> Call {
        let mut calls = self.0.borrow_mut();
        if let Some((.., call)) = calls
            .iter()
            .find(|(known, trusted, _)| known == url && trusted == roots)
        {
            return call.clone();
        }
        calls
            .push_mut((url.clone(), roots.to_vec(), Call::default()))
            .2
            .clone()
    }
}

/// Calls the server of a kubeconfig, which is often a load balancer. No credential is sent.
async fn call_server(
    leaf: Leaf,
    access: &ApiServerAccess,
    calls: &Calls,
    context: &Context,
) -> Option<ServerFault> {
    if leaf.home() != Home::Kubeconfig {
        return None;
    }
    let host = &*context.host;
    let path = host.resolve(&leaf.kubeconfig_path());
    let url = kubeconfigs::server(host, &path)?;
    let roots = kubeconfigs::trusted_ca(host, &path)?.certificates().ok()?;
    let call = calls.of(&url.value, &roots);
    let credentials = Credentials {
        roots: Some(roots),
        dialer: host.dialer(),
        ..Credentials::default()
    };
    let anonymous = ApiServerAccess {
        credentials,
        ..access.clone()
    };
    let Fetched { handshake, outcome } = call
        .get_or_init(|| anonymous.get(&url.value, "/livez/ping", context.timeout))
        .await;
    Some(ServerFault {
        fault: outcome.as_ref().err()?.clone(),
        lacks_name: !handshake.served.is_empty() && !handshake.covers_host,
        url,
    })
}
