//! Compares the copies of the etcd settings: the config file, the ConfigMap and the API server's
//! manifest.

use std::path::{Path, PathBuf};

use kubeadm_config::kubeadm::{ClusterConfig, External, FileSetting};
use kubeadm_config::pod::{ApiServerPod, Origin, STORAGE_FLAGS, Unseen};
use report::codes::cluster;
use report::{Command, Finding, Findings, Fix, Location, Severity};

use super::secret;

const SYNC_FROM_DUMP: &str = "save the output of kubectl -n kube-system get configmap \
                              kubeadm-config -o yaml, put the right values into it, then on each \
                              control-plane node: kubeadm-etcd sync-endpoints --config FILE";

const REVERT: &str = "the next kubeadm upgrade will revert the manifest";

pub const CONFIG_MAP: &str = "the kubeadm-config ConfigMap";
pub const MANIFEST: &str = "the API server's manifest";

/// This is a config, and the Pod that kubeadm would write for it.
pub type Planned<'a> = (&'a ClusterConfig, &'a ApiServerPod);

pub fn check(
    config: Option<Planned>,
    stored: Option<Planned>,
    manifest: Option<&ApiServerPod>,
) -> Findings {
    let mut findings = Vec::new();
    if let (Some((own, own_pod)), Some((stored, _))) = (config, stored) {
        match own.external().zip(stored.external()) {
            Some((own, stored)) => findings.extend(compare(
                EtcdSettingsCopy {
                    name: "this config",
                    etcd: own,
                },
                EtcdSettingsCopy {
                    name: CONFIG_MAP,
                    etcd: stored,
                },
                "joins and upgrades follow the ConfigMap",
                &[sync_from(own_pod), sync_from(own_pod)],
            )),
            None => findings.extend(secret::disagreement(own, stored)),
        }
    }
    let Some((reference, next)) = stored.or(config) else {
        return Findings::default();
    };
    if let Some(manifest) = manifest {
        let name = if stored.is_some() {
            CONFIG_MAP
        } else {
            reference.location.file()
        };
        let fixes = &match config {
            Some((_, own)) => [sync_from(own), sync_from(own)],
            None => [
                Fix::by(
                    "on each control-plane node",
                    Command::own(["sync-endpoints"]),
                ),
                SYNC_FROM_DUMP.into(),
            ],
        };
        let publication = &secret::publication(config.map(|(own, _)| own));
        findings.extend(next_upgrade(
            manifest,
            name,
            (reference, next),
            fixes,
            publication,
        ));
        findings.extend(changed_mount(manifest, next, publication));
    }
    let others = manifest
        .map(|_| MANIFEST)
        .into_iter()
        .chain(stored.map(|_| CONFIG_MAP))
        .collect::<Vec<_>>();
    if findings.is_empty()
        && next.etcd.is_some()
        && others.len() + usize::from(config.is_some()) > 1
    {
        return Findings::passed(format!(
            "the same etcd settings are in {}",
            others.join(" and ")
        ));
    }
    findings.into()
}

fn sync_from(config: &ApiServerPod) -> Fix {
    Fix::by(
        "put the right values into the config file, then on each control-plane node",
        config.command(&["sync-endpoints"]),
    )
}

/// Returns what changes when kubeadm writes the manifest again.
fn next_upgrade(
    manifest: &ApiServerPod,
    name: &str,
    (reference, next): Planned,
    fixes: &[Fix; 2],
    publication: &str,
) -> Vec<Finding> {
    let Some(running) = &manifest.etcd else {
        return Vec::new();
    };
    let mut findings = match &next.etcd {
        Some(etcd) => compare(
            EtcdSettingsCopy {
                name: MANIFEST,
                etcd: running,
            },
            EtcdSettingsCopy { name, etcd },
            REVERT,
            fixes,
        ),
        None if reference.has_local_etcd() && !manifest.uses_etcd_of_its_node() => {
            let message = format!(
                "{MANIFEST} has the endpoints {}, and {name} says that etcd is local; the next \
                 kubeadm upgrade will point the API server at localhost",
                text::list(running.endpoint_set())
            );
            let fix = format!(
                "put etcd.external in the place of etcd.local in a config file, then: {publication}"
            );
            return vec![
                cluster::DRIFT
                    .finding(message, fix)
                    .at(&running.location)
                    .with_severity(Severity::Error),
            ];
        }
        None => Vec::new(),
    };
    if next.origin != Origin::UnpatchedConfig {
        findings.extend(
            STORAGE_FLAGS
                .iter()
                .filter_map(|flag| changed_flag(flag.name, manifest, name, next, publication)),
        );
    }
    findings
}

fn changed_flag(
    flag: &str,
    manifest: &ApiServerPod,
    name: &str,
    next: &ApiServerPod,
    publication: &str,
) -> Option<Finding> {
    let effect = match flag {
        "etcd-servers" | "etcd-cafile" | "etcd-certfile" | "etcd-keyfile" => return None,
        "etcd-prefix" if manifest.etcd_prefix() == next.etcd_prefix() => return None,
        "etcd-prefix" => ", and the API server will find none of its data",
        "etcd-servers-overrides" => {
            ", and the API server will look for those resources in another etcd"
        }
        "encryption-provider-config" => {
            ", and the API server may then be unable to decrypt what is stored"
        }
        _ => "",
    };
    let [ours, theirs] = [manifest, next].map(|pod| {
        pod.values(flag)
            .map(|value| &value.value)
            .collect::<Vec<_>>()
    });
    let change = match (ours.is_empty(), theirs.is_empty()) {
        _ if ours == theirs => return None,
        (_, true) => format!(
            "{MANIFEST} has --{flag}, and {name} does not; the next kubeadm upgrade will drop it"
        ),
        (true, _) => format!(
            "{name} has --{flag}, and {MANIFEST} does not; the next kubeadm upgrade will add it"
        ),
        _ => format!("--{flag} differs between {MANIFEST} and {name}; {REVERT}"),
    };
    let fix = format!(
        "make apiServer.extraArgs agree, then: {publication}; or, if every upgrade gets patches, \
         check with --patches DIR"
    );
    let place = &manifest.flag(flag).or_else(|| next.flag(flag))?.location;
    let severity = if next.is_upgrade && !effect.is_empty() {
        Severity::Error
    } else {
        Severity::Warning
    };
    Some(
        cluster::DRIFT
            .finding(format!("{change}{effect}"), fix)
            .at(place)
            .with_severity(severity),
    )
}

/// Returns a mount that was added to the manifest by hand, or pointed at another directory.
fn changed_mount(
    manifest: &ApiServerPod,
    next: &ApiServerPod,
    publication: &str,
) -> Option<Finding> {
    let flags = FileSetting::ALL
        .map(FileSetting::flag)
        .into_iter()
        .chain(["encryption-provider-config"]);
    flags
        .filter_map(|flag| next.flag(flag))
        .filter(|file| !file.value.is_empty())
        .find_map(|file| {
            let path = Path::new(&file.value);
            let now = manifest.host_path(None, path).ok()?;
            let name = path.display();
            let message = match next.host_path(None, path) {
                Err(Unseen::Unmounted) => format!(
                    "only {MANIFEST} mounts {name}; the next kubeadm upgrade will drop that \
                     mount, and the API server will not start"
                ),
                Ok(then) if then != now => format!(
                    "{MANIFEST} takes {name} from {} on the host; the next kubeadm upgrade will \
                     take it from {}",
                    now.display(),
                    then.display()
                ),
                _ => return None,
            };
            let fix =
                format!("mount its directory with apiServer.extraVolumes, then: {publication}");
            Some(cluster::DRIFT.finding(message, fix).at(&file.location))
        })
}

/// This is one copy of the settings.
#[derive(Clone, Copy)]
struct EtcdSettingsCopy<'a> {
    name: &'a str,
    etcd: &'a External,
}

/// Findings at the places in `copy` that differ from `reference`.
fn compare(
    copy: EtcdSettingsCopy,
    reference: EtcdSettingsCopy,
    consequence: &str,
    [for_endpoints, for_files]: &[Fix; 2],
) -> Vec<Finding> {
    let finding = |difference: String, fix: &Fix, location: &Location| {
        cluster::DRIFT
            .finding(format!("{difference}; {consequence}"), fix.clone())
            .at(location)
    };
    let ours = copy.etcd.endpoint_set();
    let theirs = reference.etcd.endpoint_set();
    let endpoints = (ours != theirs).then(|| {
        let difference = format!(
            "{} has the endpoints {}, and {} has {}",
            copy.name,
            text::list(&ours),
            reference.name,
            text::list(&theirs)
        );
        finding(difference, for_endpoints, &copy.etcd.location)
    });
    let files = FileSetting::ALL.into_iter().filter_map(|setting| {
        let [ours, theirs] =
            [copy, reference].map(|side| side.etcd.file(setting).map(|path| &path.value));
        let show = |path: Option<&PathBuf>| {
            path.map_or("none".to_owned(), |path| path.display().to_string())
        };
        let difference = format!(
            "{} has the {} {}, and {} has {}",
            copy.name,
            setting.key(),
            show(ours),
            reference.name,
            show(theirs)
        );
        (ours != theirs).then(|| {
            finding(
                difference,
                for_files,
                copy.etcd
                    .file(setting)
                    .map_or(&copy.etcd.location, |path| &path.location),
            )
        })
    });
    endpoints.into_iter().chain(files).collect()
}
