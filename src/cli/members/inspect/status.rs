//! `members status`

use std::path::{Path, PathBuf};

use secrecy::{ExposeSecret, SecretString};

use crate::checks::certificates::{PemFile, load_pair};
use crate::checks::disk::Disk;
use crate::checks::etcd_files::EtcdFiles;
use crate::cli::common::Common;
use crate::codes::general;
use crate::context::Context;
use crate::etcd::{Credentials, Endpoint, Identity, Login};
use crate::kubeadm;
use crate::members::checks::health::{Health, Quorum, Role, Row, Target};
use crate::members::folder::Folder;
use crate::members::settings::shown;
use crate::report::{Finding, Report, table};
use crate::words;

/// As for etcdctl.
const DEFAULT_ENDPOINT: &str = "127.0.0.1:2379";

/// Show each member of a running cluster, and how many more failures it survives
///
/// One endpoint is enough: the others come from the cluster's member list. Without --config and --dir, etcdctl's flags
/// and its ETCDCTL_ variables say where to connect.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  kubeadm-etcd members status --config kubeadm.yaml
  kubeadm-etcd members status --dir etcd-cluster
  kubeadm-etcd members status --endpoints https://10.0.0.11:2379 \\
    --cacert ca.crt --cert client.crt --key client.key")]
pub struct Arguments {
    /// A kubeadm config, whose etcd.external is used
    #[arg(long, value_name = "FILE", conflicts_with_all = ["dir", "endpoints", "cacert", "cert", "key"])]
    config: Option<PathBuf>,
    /// A cluster folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["endpoints", "cacert", "cert", "key"])]
    dir: Option<PathBuf>,
    /// Client URLs, with commas between them [env: ETCDCTL_ENDPOINTS] [default: 127.0.0.1:2379]
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    endpoints: Vec<String>,
    /// The CA that signed etcd's certificates [env: ETCDCTL_CACERT]
    #[arg(long, value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// A client certificate [env: ETCDCTL_CERT]
    #[arg(long, value_name = "FILE")]
    cert: Option<PathBuf>,
    /// Its key [env: ETCDCTL_KEY]
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// A user of etcd's own auth [env: ETCDCTL_USER]
    #[arg(long, value_name = "NAME[:PASSWORD]")]
    user: Option<SecretString>,
    /// That user's password [env: ETCDCTL_PASSWORD]
    #[arg(long, value_name = "PASSWORD")]
    password: Option<SecretString>,
}

pub async fn run(arguments: Arguments, common: &Common, report: &mut Report) -> Result<(), Finding> {
    let (context, login) = (common.context(), arguments.login()?);
    let mut target = match (&arguments.config, &arguments.dir) {
        (Some(config), _) => from_config(config, &context, report)?,
        (None, Some(folder)) => from_folder(folder)?,
        (None, None) => arguments.target(&context, report)?,
    };
    if report.findings().iter().any(Finding::is_error) {
        return Ok(());
    }
    target.credentials.login = login;
    let health = Health::observe(&target, &context).await;
    let rows = health.rows(context.now);
    let quorum = health.quorum(&rows);
    health.judge(&target, &rows, &context, report);
    if !rows.is_empty() {
        let header = ["NAME", "ID", "CLIENT URLS", "PEER URLS", "VERSION", "ROLE", "SIZE", "ALARMS", "CERTIFICATE"];
        report.say_all(table(header, &rows.iter().map(cells).collect::<Vec<_>>()));
    }
    report.say_all(quorum.iter().flat_map(|quorum| [String::new(), verdict(quorum)]));
    report.set("members", rows);
    report.set("quorum", quorum);
    Ok(())
}

fn from_config(path: &Path, context: &Context, report: &mut Report) -> Result<Target, Finding> {
    // What else is wrong with the config is for `check` to say.
    let mut reading = report.fork();
    let config = kubeadm::read(path, &context.root, &mut reading)?;
    let external = config.require_cluster()?.effective_external().filter(|external| !external.endpoints.is_empty());
    let Some(external) = external else {
        let own = general::USAGE.finding("the config names no external etcd", "name the members with --endpoints");
        return Err(reading
            .findings()
            .iter()
            .find(|finding| finding.is_error())
            .cloned()
            .unwrap_or(own.at(&config.location)));
    };
    let files = EtcdFiles::examine(&external, Disk::new(&context.root), context.now);
    report.add_all(files.other_findings);
    let endpoints = external.endpoints.into_iter().map(|url| url.value).collect();
    Ok(Target {
        endpoints,
        credentials: files.credentials,
        ca_setting: "caFile",
        pair_settings: "certFile and keyFile",
    })
}

fn from_folder(path: &Path) -> Result<Target, Finding> {
    let folder = Folder::open(path)?;
    Ok(Target {
        endpoints: folder.endpoints()?,
        credentials: folder.credentials()?,
        ca_setting: "the folder's CA",
        pair_settings: "the folder's client pair",
    })
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("ETCDCTL_{name}")).ok().filter(|value| !value.is_empty())
}

impl Arguments {
    fn login(&self) -> Result<Option<Login>, Finding> {
        let secret =
            |flag: &Option<SecretString>, name| flag.clone().or_else(|| variable(name).map(SecretString::from));
        let Some(user) = secret(&self.user, "USER") else { return Ok(None) };
        let (user, password) = match (secret(&self.password, "PASSWORD"), user.expose_secret().split_once(':')) {
            (_, Some((name, password))) => (name, password.into()),
            (Some(password), None) => (user.expose_secret(), password),
            (None, None) => {
                return Err(
                    general::USAGE.finding("the user has no password", "set ETCDCTL_PASSWORD, or pass --password")
                );
            }
        };
        Ok(Some(Login { user: user.to_owned(), password }))
    }

    fn target(&self, context: &Context, report: &mut Report) -> Result<Target, Finding> {
        let file = |flag: &Option<PathBuf>, name: &str| {
            let path = flag.clone().or_else(|| variable(name).map(PathBuf::from))?;
            Some(PemFile::read(&context.root.find(&path)))
        };
        let mut findings = Vec::new();
        let roots = file(&self.cacert, "CACERT").map(|ca| ca.ca_bundle()).transpose()?;
        let identity = match (file(&self.cert, "CERT"), file(&self.key, "KEY")) {
            (Some(certificate), Some(key)) => {
                let (chain, key) = load_pair(&certificate, &key, &mut findings);
                chain.zip(key).map(|(chain, key)| Identity { chain, key })
            }
            (None, None) => None,
            _ => return Err(general::USAGE.finding("--cert and --key go together", "pass both, or neither")),
        };
        report.add_all(findings);
        let listed = Some(self.endpoints.join(",")).filter(|list| !list.is_empty()).or_else(|| variable("ENDPOINTS"));
        let scheme = if roots.is_some() || identity.is_some() { "https" } else { "http" };
        let parse = |text: &str| {
            let url = if text.contains("://") { text.to_owned() } else { format!("{scheme}://{text}") };
            url.parse::<Endpoint>().map_err(|error| {
                general::USAGE.finding(format!("the endpoint {} {error}", shown(&url)), "write https://HOST:2379")
            })
        };
        let endpoints = listed
            .as_deref()
            .unwrap_or(DEFAULT_ENDPOINT)
            .split(',')
            .map(str::trim)
            .map(parse)
            .collect::<Result<_, _>>()?;
        let credentials = Credentials { roots, identity, login: None };
        Ok(Target { endpoints, credentials, ca_setting: "--cacert", pair_settings: "--cert and --key" })
    }
}

fn cells(row: &Row) -> [String; 9] {
    let role = match row.role {
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Learner => "learner",
        Role::Leaderless => "no leader",
        Role::Unstarted => "unstarted",
        Role::Unreachable => "unreachable",
    };
    let against =
        row.quota_bytes.zip(row.percent_of_quota()).map(|(quota, percent)| format!(" of {} ({percent}%)", size(quota)));
    let cells = [
        row.name.clone(),
        row.id.clone(),
        row.client_urls.join(","),
        row.peer_urls.join(","),
        row.version.clone().unwrap_or_default(),
        if row.is_learner && row.role != Role::Learner { format!("{role} learner") } else { role.to_owned() },
        row.size_bytes.map(|bytes| size(bytes) + &against.unwrap_or_default()).unwrap_or_default(),
        row.alarms.iter().map(|alarm| alarm.name()).collect::<Vec<_>>().join(","),
        row.certificate_days_left
            .map(|days| usize::try_from(days).map_or("expired".to_owned(), |days| words::count(days, "day")))
            .unwrap_or_default(),
    ];
    cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
}

fn size(bytes: u64) -> String {
    let (shift, unit) =
        [(30, "GiB"), (20, "MiB")].into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((10, "KiB"));
    let tenths = bytes.saturating_mul(10) >> shift;
    format!("{}.{} {unit}", tenths / 10, tenths % 10)
}

fn verdict(quorum: &Quorum) -> String {
    let outlook = match quorum.failures_tolerated {
        None => "too few for a quorum, as seen from here".to_owned(),
        Some(0) => "the cluster survives no further failure".to_owned(),
        Some(count) => format!("the cluster survives {}", words::count(count, "more failure")),
    };
    format!("Healthy voters: {} of {}, with {} needed: {outlook}.", quorum.healthy, quorum.voters, quorum.needed)
}
