//! An external etcd as a control-plane node meets it: the client files, and the members' answers.

use net::Dialer;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use etcd_client::Answer;
use etcd_client::{CallError, Client, Probe, Read};
use etcd_client::{Credentials, Fault, Page};
use futures_util::future::join_all;
use host::{Context, Depth, Host, HostError};
use kubeadm_config::certs::{Ca, Leaf, PemFile, load_pair};
use kubeadm_config::kubeadm::{ClusterConfig, External, FileSetting, NodeConfig};
use kubeadm_config::pod::{ApiServerPod, MANIFEST_PATH, Override};
use net::Endpoint;
use pki::{Certificate, Identity, PrivateKey};
use report::{Command, Finding, Located, progress, value_or_report};
use tokio::sync::OnceCell;

use super::{ClusterState, Survey, Target, tunnel};

/// This is `caFile`, `certFile` and `keyFile`.
pub struct ClientFiles {
    /// They are in the order of [`FileSetting::ALL`].
    pub files: [Option<PemFile>; 3],
    pub chain: Option<Vec<Certificate>>,
    pub key: Option<PrivateKey>,
    /// These hold whatever loaded. The roots are empty if `caFile` did not.
    pub credentials: Rc<Credentials>,
    /// This says why files did not load.
    pub faults: Vec<Finding>,
}

impl ClientFiles {
    pub fn read(host: &dyn Host, external: &External) -> Self {
        Self::load(
            FileSetting::ALL.map(|setting| PemFile::of_external(host, external, setting)),
            host.dialer(),
        )
    }

    pub fn load(files: [Option<PemFile>; 3], dialer: Dialer) -> Self {
        let mut faults = Vec::new();
        let mut roots = None;
        if let Some(file) = &files[0] {
            roots = Some(value_or_report(file.ca_bundle(), &mut faults).unwrap_or_default());
        }
        let (chain, key) = match &files {
            [_, Some(certificate), Some(key)] => load_pair(certificate, key, &mut faults),
            _ => (None, None),
        };
        let identity = chain
            .as_ref()
            .zip(key.clone().filter(PrivateKey::can_sign))
            .and_then(|(chain, key)| Identity::new(chain, key));
        Self {
            files,
            chain,
            key,
            credentials: Rc::new(Credentials {
                roots,
                identity,
                pinned: None,
                login: None,
                dialer,
            }),
            faults,
        }
    }

    pub fn roots(&self) -> &[Certificate] {
        self.credentials.roots.as_deref().unwrap_or(&[])
    }

    /// Returns false if a pair is configured and we cannot present it.
    pub fn has_usable_pair(&self) -> bool {
        self.credentials.identity.is_some() || matches!(self.files, [_, None, None])
    }

    pub fn has_usable_roots(&self) -> bool {
        self.credentials
            .roots
            .as_ref()
            .is_none_or(|roots| !roots.is_empty())
    }
}

pub struct LiveEtcd {
    /// It has one member for each of the endpoints.
    pub state: ClusterState,
    /// There is one for each of the `httpEndpoints`.
    pub version_pages: Vec<Result<Page, Fault>>,
    /// These are the endpoints that serve reads and did not take a write.
    pub failed_writes: Vec<(Endpoint, CallError)>,
    /// No key starts with this, and the API server may use it.
    pub unused_prefix: String,
}

impl LiveEtcd {
    pub async fn observe(
        pod: &ApiServerPod,
        external: &External,
        files: &ClientFiles,
        context: &Context,
    ) -> Self {
        let urls = || external.endpoints.iter().map(|url| &url.value);
        let _waiting = progress::waiting(format!("asking {}", text::list(urls())));
        let survey = Survey {
            prefix: &pod.etcd_prefix(),
            ..Survey::of(context)
        };
        let prober = survey.prober(&files.credentials);
        let pages = external
            .http_endpoints
            .iter()
            .map(|url| async { prober.get(&url.value, "/version").await.outcome });
        let (state, version_pages) = tokio::join!(
            survey.observe(urls().map(|url| Target::at(url, &files.credentials))),
            join_all(pages)
        );
        let unused_prefix = format!("{}kubeadm-etcd/", pod.etcd_prefix());
        let writes = state
            .probes()
            .map(|probe| failed_write(probe, &unused_prefix, &files.credentials, context));
        let failed_writes = join_all(writes).await.into_iter().flatten().collect();
        Self {
            state,
            version_pages,
            failed_writes,
            unused_prefix,
        }
    }
}

async fn failed_write(
    probe: &Probe,
    key: &str,
    credentials: &Credentials,
    context: &Context,
) -> Option<(Endpoint, CallError)> {
    let answer = probe.outcome.as_ref().ok()?;
    // Any write to a database at its quota raises the alarm, and a check must change nothing.
    let is_near_quota = answer.metrics.as_ref().is_none_or(|metrics| {
        metrics
            .size_bytes
            .zip(metrics.quota_bytes)
            .is_some_and(|(size, quota)| size.saturating_add(1 << 20) >= quota)
    });
    if !matches!(answer.read, Read::Keys(_)) || !answer.alarms.is_empty() || is_near_quota {
        return None;
    }

    let write = async || {
        Client::connect(&probe.endpoint, credentials, context.timeout)
            .await?
            .try_write(key)
            .await
    };
    let outcome = match write().await {
        // An election loses the requests that are under way.
        Err(error) if error.is_transient() => write().await,
        outcome => outcome,
    };
    Some((probe.endpoint.clone(), outcome.err()?))
}

/// This is what the Pod's proxy said when it was asked for a way to an endpoint.
pub struct Tunnel {
    pub endpoint: Located<Endpoint>,
    pub outcome: Result<(), String>,
}

pub struct ExternalEtcd {
    pub files: ClientFiles,
    /// These are the files that may hold the key of etcd's CA, each with whether it is the
    /// Kubernetes CA's.
    pub key_files: Vec<(bool, PemFile)>,
    /// This is None if etcd was not asked.
    pub live: Option<LiveEtcd>,
    pub overrides: Vec<(Override, LiveEtcd)>,
    pub tunnels: Vec<Tunnel>,
    /// This tells whether the node has a static Pod of etcd under kubeadm's own file name, and no
    /// API server yet.
    pub has_manifest_in_the_way: Result<bool, HostError>,
    /// This renews the client certificate, once it is told how to sign.
    pub renewal: Command,
    reader: OnceCell<Client>,
}

impl ExternalEtcd {
    /// Looks as deep as the context allows. Returns None if it allows no file to be read.
    pub async fn observe(
        cluster: &ClusterConfig,
        pod: &ApiServerPod,
        context: &Context,
    ) -> Option<Self> {
        let host = (context.depth >= Depth::Offline).then_some(&*context.host)?;
        let external = pod.etcd_on(host)?;
        let files = ClientFiles::read(host, &external);
        let key_files = if cluster.has_local_etcd() {
            Vec::new()
        } else {
            key_files(cluster, &external, files.roots(), host)
        };
        let api_server = host.resolve(Path::new(MANIFEST_PATH));
        let has_manifest_in_the_way = if !cluster.has_local_etcd() && host.is_absent(&api_server) {
            host.exists(&api_server.with_file_name("etcd.yaml"))
        } else {
            Ok(false)
        };
        let unasked = Self {
            key_files,
            has_manifest_in_the_way,
            ..Self::of(files, pod)
        };
        if context.depth < Depth::Live || !external.files_are_valid || external.endpoints.is_empty()
        {
            return Some(unasked);
        }
        let files = &unasked.files;
        let others = pod
            .overrides
            .iter()
            .filter(|other| !other.etcd.endpoints.is_empty());
        let overrides = others.map(|other| async {
            (
                other.clone(),
                LiveEtcd::observe(pod, &other.etcd, files, context).await,
            )
        });
        let tunnels = pod
            .proxied_endpoints()
            .into_iter()
            .map(|(url, proxy)| async move {
                Tunnel {
                    endpoint: url.clone(),
                    outcome: tunnel::open(&host.dialer(), &proxy, &url.value, context.timeout)
                        .await,
                }
            });
        let (live, overrides, tunnels) = tokio::join!(
            LiveEtcd::observe(pod, &external, files, context),
            join_all(overrides),
            join_all(tunnels)
        );
        Some(Self {
            live: Some(live),
            overrides,
            tunnels,
            ..unasked
        })
    }

    fn of(files: ClientFiles, pod: &ApiServerPod) -> Self {
        Self {
            files,
            renewal: pod.command(&["renew", &Leaf::EtcdClient.name()]),
            key_files: Vec::new(),
            live: None,
            overrides: Vec::new(),
            tunnels: Vec::new(),
            has_manifest_in_the_way: Ok(false),
            reader: OnceCell::new(),
        }
    }

    /// Returns a client of the Pod's main etcd, at an endpoint that let the API server's certificate
    /// read. All callers share its connection.
    pub async fn reader(&self, timeout: Duration) -> Option<Result<&Client, CallError>> {
        let (probe, _) = self.key_counts().next()?;
        let connect = || Client::connect(&probe.endpoint, &self.files.credentials, timeout);
        Some(self.reader.get_or_try_init(connect).await)
    }

    pub fn was_read(&self) -> bool {
        self.key_counts().next().is_some()
    }

    /// Tells whether any key was seen under the Pod's prefix.
    pub fn holds_keys(&self) -> bool {
        self.key_counts().any(|(_, count)| count > 0)
    }

    pub(super) fn unused_prefix(&self) -> Option<&str> {
        Some(&self.live.as_ref()?.unused_prefix)
    }

    fn key_counts(&self) -> impl Iterator<Item = (&Probe, i64)> {
        let probes = self.live.iter().flat_map(|live| live.state.probes());
        probes.filter_map(|probe| match probe.outcome {
            Ok(Answer {
                read: Read::Keys(count),
                ..
            }) => Some((probe, count)),
            _ => None,
        })
    }

    /// Looks at the files alone. etcd is asked only about a client certificate that does not chain
    /// to `caFile`.
    pub async fn observe_files(
        cluster: &ClusterConfig,
        external: &External,
        context: &Context,
    ) -> Self {
        let files = ClientFiles::read(&*context.host, external);
        let is_untrusted = |chain: &Vec<_>| {
            pki::verify(chain, files.roots(), &[], context.now)
                .untrusted_issuer()
                .is_some()
        };
        let asks = context.depth == Depth::Live
            && !files.roots().is_empty()
            && files.chain.as_ref().is_some_and(is_untrusted);
        let pod = ApiServerPod::generate(cluster, &NodeConfig::default(), None, &[]);
        let live = if asks {
            Some(LiveEtcd::observe(&pod, external, &files, context).await)
        } else {
            None
        };
        Self {
            live,
            ..Self::of(files, &pod)
        }
    }
}

/// Looks for a CA's key under the names that users of kubeadm, openssl and cfssl give it.
fn key_files(
    cluster: &ClusterConfig,
    external: &External,
    roots: &[Certificate],
    host: &dyn Host,
) -> Vec<(bool, PemFile)> {
    let Some(ca) = external.file(FileSetting::Ca).map(|path| &path.value) else {
        return Vec::new();
    };
    let shared = cluster.pki_path(Ca::Kubernetes.stem(), "key");
    let mut paths = std::collections::BTreeSet::from([
        ca.with_extension("key"),
        cluster.pki_path(Ca::Etcd.stem(), "key"),
    ]);
    paths.extend(["ca.key", "ca-key.pem"].map(|name| ca.with_file_name(name)));
    paths.extend(
        ca.file_stem()
            .map(|stem| ca.with_file_name(format!("{}-key.pem", stem.display()))),
    );
    let own = PemFile::in_pki(host, cluster, Ca::Kubernetes.stem(), "crt").certificates();
    paths.extend(
        own.is_ok_and(|own| own.iter().any(|own| roots.contains(own)))
            .then(|| shared.clone()),
    );
    paths
        .into_iter()
        .map(|path| (path == shared, PemFile::read(host, &host.resolve(&path))))
        .collect()
}
