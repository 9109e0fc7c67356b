//! The flags of the commands that only talk to etcd.

use std::path::{Path, PathBuf};

use etcd_client::Login;
use host::Context;
use kubeadm_config::certs::PemFile;
use report::codes::general;
use report::{Failure, Finding, Report};
use secrecy::{ExposeSecret, SecretString};

use super::ssh::directory_flags;
use crate::commands::etcd_access::EtcdAccess;

#[derive(Debug, clap::Args)]
pub struct AccessFlags {
    /// A kubeadm config, whose etcd.external is used
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["dir", "endpoints", "cacert", "cert", "key"]
    )]
    config: Option<PathBuf>,
    /// A cluster directory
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

impl AccessFlags {
    /// With no flag and no variable, this goes by what runs on the node.
    pub async fn open(
        &self,
        context: &Context,
        report: &mut Report,
    ) -> Result<EtcdAccess, Failure> {
        let has_flag = [&self.config, &self.dir, &self.cacert, &self.cert, &self.key]
            .iter()
            .any(|flag| flag.is_some());
        let has_variable = ["ENDPOINTS", "CACERT", "CERT", "KEY"]
            .into_iter()
            .any(|name| variable(name).is_some());
        let is_bare = !has_flag && !has_variable && self.endpoints.is_empty();
        let of_node = if is_bare {
            EtcdAccess::of_node(context, report).await?
        } else {
            None
        };
        let mut access = match of_node {
            Some(access) => access,
            None => self.as_named(context, report)?,
        };
        access.credentials.login = login(self.user.as_ref(), self.password.as_ref())?;
        Ok(access)
    }

    pub fn config(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    pub fn dir(&self) -> Option<&Path> {
        self.dir.as_deref()
    }

    /// Returns what stands for the cluster in the call.
    pub fn named(&self) -> impl Iterator<Item = String> {
        self.config
            .iter()
            .chain(&self.dir)
            .map(|path| path.display().to_string())
            .chain(self.endpoints.clone())
    }

    fn as_named(&self, context: &Context, report: &mut Report) -> Result<EtcdAccess, Failure> {
        let file = |flag: &Option<PathBuf>, name: &str| {
            let path = flag.clone().or_else(|| variable(name).map(PathBuf::from))?;
            Some(PemFile::read(&*context.host, &context.host.find(&path)))
        };
        Ok(match (&self.config, &self.dir) {
            (Some(config), _) => EtcdAccess::of_config(config, context, report)?,
            (None, Some(dir)) => {
                report.route.directory = Some(directory_flags(dir));
                EtcdAccess::of_directory(dir, context)?
            }
            (None, None) => {
                let endpoints = Some(self.endpoints.join(","))
                    .filter(|list| !list.is_empty())
                    .or_else(|| variable("ENDPOINTS"));
                let files = [
                    file(&self.cacert, "CACERT"),
                    file(&self.cert, "CERT"),
                    file(&self.key, "KEY"),
                ];
                EtcdAccess::of_flags(endpoints.as_deref(), files, context, report)?
            }
        })
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(format!("ETCDCTL_{name}"))
        .ok()
        .filter(|value| !value.is_empty())
}

/// A password after the name's colon wins over one that is given apart.
pub fn login(
    user: Option<&SecretString>,
    password: Option<&SecretString>,
) -> Result<Option<Login>, Finding> {
    let secret = |flag: Option<&SecretString>, name| {
        flag.cloned()
            .or_else(|| variable(name).map(SecretString::from))
    };
    let Some(user) = secret(user, "USER").filter(|user| !user.expose_secret().is_empty()) else {
        return Ok(None);
    };
    let (user, password) = match (
        user.expose_secret().split_once(':'),
        secret(password, "PASSWORD"),
    ) {
        (Some((name, password)), _) => (name, password.into()),
        (None, Some(password)) => (user.expose_secret(), password),
        (None, None) => {
            return Err(general::USAGE.finding(
                "--user has no password",
                "set ETCDCTL_PASSWORD, or pass --user NAME:PASSWORD",
            ));
        }
    };
    Ok(Some(Login {
        user: user.to_owned(),
        password,
    }))
}
