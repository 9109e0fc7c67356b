//! Whom a command that only talks to etcd asks, and with what.

use host::{Host, Local};
use std::path::Path;
use std::rc::Rc;

use etcd_client::{CLIENT_PORT, Client, Credentials, Member};
use etcd_data::KUBERNETES_PREFIX;
use host::Context;
use jiff::Timestamp;
use kubeadm_config::certs::PemFile;
use kubeadm_config::kubeadm::{self, External};
use kubeadm_config::pod::ApiServerPod;
use member_config::{Installed, ReadOptions, Reading, read_all, shown};
use net::Endpoint;
use observe::external_etcd::ClientFiles;
use observe::members::{MemberGroup, Members};
use observe::{ClusterState, HEALTH_PREFIX};
use operations::cluster_dir::{ClusterDirectory, DirectoryHandle};
use report::codes::general;
use report::{Failure, Finding, Findings, Report};
use rules::advice::{Advice, ClientPaths, paths_of};
use rules::endpoint::EndpointRules;
use rules::etcd_files;

use super::this_node::{say_what_was_read, sources};

/// This is etcdctl's default too.
const DEFAULT_ENDPOINT: &str = "127.0.0.1:2379";

const DIRECTORY_FILES: [&str; 3] = [
    "control-plane/pki/etcd/ca.crt",
    "control-plane/pki/apiserver-etcd-client.crt",
    "control-plane/pki/apiserver-etcd-client.key",
];

pub struct EtcdAccess {
    pub endpoints: Vec<Endpoint>,
    pub credentials: Credentials,
    pub files: ClientPaths,
    /// This says how the user names the CA, and the client's certificate and key.
    pub settings: [&'static str; 2],
}

impl EtcdAccess {
    /// What else is wrong with the config is for `check` to say.
    pub fn of_config(path: &Path, context: &Context, report: &mut Report) -> Result<Self, Failure> {
        let (found, config) = kubeadm::read(
            &context.host.named_text(&context.host.find(path))?,
            &report.policy,
        );
        let config = config?;
        let Some(external) =
            ApiServerPod::of_config(config.require_cluster()?, &config.node, context)
                .etcd_on(&*context.host)
                .filter(|external| !external.endpoints.is_empty())
        else {
            let own = general::USAGE.finding(
                "the config names no external etcd",
                "name the members with --endpoints",
            );
            return Err(found
                .errors()
                .into_iter()
                .next()
                .unwrap_or(own.at(&config.location))
                .into());
        };
        Self::of_api_server(
            external,
            ["caFile", "certFile and keyFile"],
            context,
            report,
        )
    }

    fn of_api_server(
        etcd: External,
        settings: [&'static str; 2],
        context: &Context,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let files = ClientFiles::read(&*context.host, &etcd);
        require_loaded(&files, report)?;
        let endpoints = etcd.endpoints.into_iter().map(|url| url.value).collect();
        Ok(Self {
            endpoints,
            credentials: (*files.credentials).clone(),
            files: paths_of(&files),
            settings,
        })
    }

    /// Calls etcd as this node's API server does, or else as this host's member would. Returns None
    /// if it runs neither.
    pub async fn of_node(context: &Context, report: &mut Report) -> Result<Option<Self>, Failure> {
        if let Some(pod) = ApiServerPod::on_node(&*context.host).transpose()?
            && let Some(etcd) = pod
                .etcd_on(&*context.host)
                .filter(|etcd| !etcd.endpoints.is_empty())
        {
            say_what_was_read(&sources(&pod, false), report);
            return Ok(Some(Self::of_api_server(
                etcd,
                ["--etcd-cafile", "--etcd-certfile and --etcd-keyfile"],
                context,
                report,
            )?));
        }
        let files = Installed::find(context)?.files;
        let Reading {
            members: configs,
            refused,
        } = read_all(&files, ReadOptions::default(), context);
        let members = Members::observe(&configs, context).await;
        let group = match members.groups.as_slice() {
            [] => return Ok(refused.into_iter().next().map_or(Ok(None), Err)?),
            [only] => only,
            several => {
                let main = main_cluster(several, context).await.ok_or_else(|| {
                    general::USAGE.finding(
                        "this host has members of several clusters",
                        "name one with --endpoints",
                    )
                })?;
                let others = several.iter().filter(|group| !std::ptr::eq(*group, main));
                for member in others.flat_map(|group| &group.members) {
                    report.add(Findings::skipped(
                        format!("the cluster of member {}", member.label),
                        "it is not the main one here; name it with --endpoints",
                    ));
                }
                main
            }
        };
        say_what_was_read(
            &Vec::from_iter(files.iter().map(|file| file.display().to_string())),
            report,
        );
        Ok(group.running().first().and_then(|own| {
            Some(Self {
                endpoints: vec![own.endpoint()?.clone()],
                credentials: (*own.credentials).clone(),
                files: group.client_paths(),
                settings: [
                    "the member's trusted-ca-file",
                    "the member's own certificate and key",
                ],
            })
        }))
    }

    pub fn advice<'a>(&'a self, state: &'a ClusterState) -> Advice<'a> {
        Advice {
            state,
            files: &self.files,
        }
    }

    pub fn rules<'a>(
        &'a self,
        state: &'a ClusterState,
        members: &'a [Member],
        now: Timestamp,
    ) -> EndpointRules<'a> {
        let credentials = &self.credentials;
        let [ca_setting, pair_settings] = self.settings;
        EndpointRules {
            credentials,
            ca_setting,
            pair_settings,
            prefix: HEALTH_PREFIX,
            members,
            advice: self.advice(state),
            now,
        }
    }

    /// With `--ssh` the directory is this machine's, unless only the node has it.
    pub fn of_directory(path: &Path, context: &Context) -> Result<Self, Finding> {
        let now = &context.now;
        let dialer = context.host.dialer();
        let is_here = !dialer.is_direct()
            && DirectoryHandle::open_if_present(&Local::default(), path)?.is_some();
        let host: &Rc<dyn Host> = &if is_here {
            Rc::new(Local::default())
        } else {
            context.host.clone()
        };
        let directory = DirectoryHandle::open(&**host, path)?;
        let endpoints = directory.endpoints(&**host)?;
        let (cluster_dir, faults) = ClusterDirectory::salvage(&**host, &directory);
        match (cluster_dir.credentials(*now), faults.into_iter().next()) {
            (Credentials { identity: None, .. }, Some(fault)) => Err(fault.into()),
            (credentials, _) => Ok(Self {
                endpoints,
                credentials: Credentials {
                    dialer,
                    ..credentials
                },
                files: DIRECTORY_FILES
                    .map(|file| Some(path.join(file)).filter(|file| host.may_be_file(file))),
                settings: [
                    "the directory's CA",
                    "the directory's client certificate and key",
                ],
            }),
        }
    }

    /// Takes etcdctl's `--endpoints`, and its `--cacert`, `--cert` and `--key`.
    pub fn of_flags(
        endpoints: Option<&str>,
        files: [Option<PemFile>; 3],
        context: &Context,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        if files[1].is_some() != files[2].is_some() {
            return Err(general::USAGE
                .finding("--cert and --key go together", "pass both, or neither")
                .into());
        }
        let scheme = if files.iter().any(Option::is_some) {
            "https"
        } else {
            "http"
        };
        let files = ClientFiles::load(files, context.host.dialer());
        require_loaded(&files, report)?;
        let parse = |text: &str| {
            let url = if text.contains("://") {
                text.to_owned()
            } else {
                format!("{scheme}://{text}")
            };
            url.parse().map_err(|error| {
                general::USAGE.finding(
                    format!("the endpoint {} {error}", shown(&url)),
                    "write https://HOST:2379",
                )
            })
        };
        let endpoints = endpoints
            .unwrap_or(DEFAULT_ENDPOINT)
            .split(',')
            .map(str::trim)
            .map(parse)
            .collect::<Result<_, _>>()?;
        Ok(Self {
            endpoints,
            credentials: (*files.credentials).clone(),
            files: paths_of(&files),
            settings: ["--cacert", "--cert and --key"],
        })
    }
}

/// Returns the one cluster that holds Kubernetes' namespaces, as a cluster for events does not. If
/// none is seen to, it is the one on etcd's usual port.
async fn main_cluster<'a>(groups: &'a [MemberGroup], context: &Context) -> Option<&'a MemberGroup> {
    let (mut with_namespaces, mut on_usual_port) = (Vec::new(), Vec::new());
    for group in groups {
        let running = group.running();
        let Some((own, url)) = running.first().and_then(|own| Some((own, own.endpoint()?))) else {
            continue;
        };
        let namespaces = async {
            let client = Client::connect(url, &own.credentials, context.timeout).await?;
            client
                .count_keys(&format!("{KUBERNETES_PREFIX}/namespaces/"))
                .await
        };
        with_namespaces.extend(
            namespaces
                .await
                .is_ok_and(|keys| keys.count > 0)
                .then_some(group),
        );
        on_usual_port.extend((url.dial_port() == CLIENT_PORT).then_some(group));
    }
    match (with_namespaces.as_slice(), on_usual_port.as_slice()) {
        ([only], _) | ([], [only]) => Some(only),
        _ => None,
    }
}

/// A warning about the files leaves a way to call etcd, even under `--strict`.
fn require_loaded(files: &ClientFiles, report: &mut Report) -> Result<(), Failure> {
    let found = Findings::from_iter([etcd_files::of_loading(files)]);
    let is_unusable = report.policy.upholds_error(&found.list);
    report.add(found);
    if is_unusable {
        Err(Failure::Refused)
    } else {
        Ok(())
    }
}
