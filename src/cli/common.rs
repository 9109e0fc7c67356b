//! Flags that several commands share.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use clap::{ArgAction, Args, ValueEnum};
use host::{Comparison, Context, Depth, Local, Ssh};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp, civil};
use kubeadm_config::kubeadm::NodeRole;
use kubernetes_client::CertificateKey;
use net::proxy;
use report::Route;
use report::{Code, Finding, Policy, Watch, codes};
use secrecy::{ExposeSecret, SecretString};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Output {
    Text,
    Json,
    Junit,
    Sarif,
    Github,
    #[value(hide = true)]
    Prometheus,
    #[value(hide = true)]
    Kubeadm,
}

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Options of every command")]
pub struct Common {
    /// The report's format: text or json
    #[arg(
        short,
        long,
        global = true,
        value_name = "FORMAT",
        default_value = "text",
        hide_possible_values = true
    )]
    pub output: Output,
    /// Write the report to this file, which is replaced in one step
    #[arg(long, global = true, value_name = "FILE")]
    pub output_file: Option<PathBuf>,
    /// Fail on warnings too
    #[arg(long, global = true)]
    strict: bool,
    /// Ignore a finding code; the report still shows it. May be repeated
    #[arg(
        long,
        global = true,
        value_name = "CODE",
        value_delimiter = ',',
        value_parser = codes::find
    )]
    allow: Vec<&'static Code>,
    /// How long to wait for an endpoint or a request [default: 5s]
    #[arg(long, global = true, value_name = "DURATION", value_parser = parse_timeout)]
    pub timeout: Option<Duration>,
    /// Look for the paths that configs name under this directory
    #[arg(long, global = true, value_name = "DIR", value_parser = parse_rootfs)]
    rootfs: Option<PathBuf>,
    /// Show each step on standard error
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    /// A caller of [`crate::run_on`] provides this in place of the machine and its clock.
    #[arg(skip)]
    provided_context: Option<Context>,
    #[arg(skip)]
    remote: Option<Ssh>,
}

impl Common {
    pub fn policy(&self) -> Policy {
        Policy {
            strict: self.strict,
            allowed: self.allow.clone(),
        }
    }

    pub fn is_verbose(&self) -> bool {
        self.verbose > 0
    }

    /// Labels the metrics of a command with what its call named.
    pub fn watch(&self, command: &'static str, named: impl IntoIterator<Item = String>) -> Watch {
        let node = self.remote.as_ref().map(|ssh| ssh.destination().to_owned());
        Watch {
            command,
            target: Vec::from_iter(node.into_iter().chain(named)).join(","),
            time: self.context().now,
        }
    }

    /// Returns the same options, for another machine's files.
    pub fn on(&self, remote: Option<Ssh>) -> Self {
        Self {
            remote,
            ..self.clone()
        }
    }

    /// Returns [`Self::on`] in a form that other threads can call.
    pub fn for_threads(&self) -> impl Fn(Ssh) -> Self + Sync {
        let Self {
            output,
            output_file,
            strict,
            allow,
            timeout,
            verbose,
            ..
        } = self;
        move |ssh| Self {
            output: *output,
            output_file: output_file.clone(),
            strict: *strict,
            allow: allow.clone(),
            timeout: *timeout,
            rootfs: None,
            verbose: *verbose,
            provided_context: None,
            remote: Some(ssh),
        }
    }

    /// Returns the way for a fix's command to a node that is not reached through ssh.
    pub fn route(&self) -> Route {
        let flags = self
            .rootfs
            .iter()
            .flat_map(|root| ["--rootfs".to_owned(), root.display().to_string()]);
        Route {
            flags: flags.collect(),
            ..Route::default()
        }
    }

    pub fn within(&self, context: Context) -> Self {
        Self {
            provided_context: Some(context),
            ..self.clone()
        }
    }

    /// Returns the context of a command that looks at everything, as of now.
    pub fn context(&self) -> Context {
        if let Some(context) = &self.provided_context {
            return context.clone();
        }
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        Context {
            host: match &self.remote {
                Some(ssh) => Rc::new(ssh.clone()),
                None => Rc::new(Local {
                    root: self.rootfs.clone(),
                }),
            },
            depth: Depth::Live,
            comparison: Comparison::Quick,
            timeout,
            now: Timestamp::now(),
            proxy_variables: if self.remote.is_some() {
                Vec::new()
            } else {
                proxy::variables()
            },
        }
    }
}

/// The flags of the commands that only check.
#[derive(Debug, Args)]
pub struct Scope {
    /// Read no other file and use no network
    #[arg(long)]
    config_only: bool,
    /// Use no network
    #[arg(long)]
    offline: bool,
    /// Check certificates as of this time: a date, an RFC 3339 time, or a span from now such as
    /// 90d
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Timestamp>,
    /// Also compare the etcd members' data by a hash, and try the encryption keys on every value
    #[arg(long, conflicts_with_all = ["offline", "config_only"])]
    deep: bool,
}

impl Scope {
    pub fn context(&self, common: &Common) -> Context {
        let depth = if self.config_only {
            Depth::ConfigOnly
        } else {
            depth_of(self.offline)
        };
        let context = common.context();
        Context {
            depth,
            comparison: comparison_of(self.deep),
            now: self.at.unwrap_or(context.now),
            ..context
        }
    }
}

/// The two ways to give a certificate key on the command line.
#[derive(Debug, Args)]
pub struct KeySource {
    /// The key of the kubeadm-certs Secret, in place of the config's
    #[arg(long, value_name = "HEX", value_parser = parse_secret)]
    certificate_key: Option<SecretString>,
    /// Read that key from a file, or from standard input with -, which keeps it out of the process
    /// list
    #[arg(long, value_name = "FILE", conflicts_with = "certificate_key")]
    certificate_key_file: Option<PathBuf>,
}

impl KeySource {
    pub fn read(&self, context: &Context) -> Result<Option<CertificateKey>, Finding> {
        let parse = |name: &str, text: &str| {
            text.parse()
                .map_err(|problem: String| CertificateKey::malformed(name, &problem))
        };
        match (&self.certificate_key, &self.certificate_key_file) {
            (Some(key), _) => parse("--certificate-key", key.expose_secret()).map(Some),
            (None, Some(path)) => {
                let source = context.host.named_text(path)?;
                let text = source.text().trim();
                parse(&format!("the key in {}", source.name()), text)
                    .map(Some)
                    .map_err(|finding| finding.at(&source.whole()))
            }
            (None, None) => Ok(None),
        }
    }
}

/// Takes any text, since clap would print one that it refused.
pub fn parse_secret(text: &str) -> Result<SecretString, std::convert::Infallible> {
    Ok(text.into())
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum RoleName {
    Init,
    Join,
}

impl From<RoleName> for NodeRole {
    fn from(name: RoleName) -> Self {
        if matches!(name, RoleName::Join) {
            Self::Join
        } else {
            Self::Init
        }
    }
}

pub fn depth_of(offline: bool) -> Depth {
    if offline { Depth::Offline } else { Depth::Live }
}

pub fn comparison_of(deep: bool) -> Comparison {
    if deep {
        Comparison::Deep
    } else {
        Comparison::Quick
    }
}

pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    let from_now = || {
        Timestamp::now()
            .checked_add(text::parse_duration(text).ok()?)
            .ok()
    };
    let in_utc = || {
        TimeZone::UTC
            .to_timestamp(text.parse::<civil::DateTime>().ok()?)
            .ok()
    };
    let time = text.parse().ok().or_else(in_utc).or_else(from_now);
    time.ok_or_else(|| {
        "expected a date such as 2030-01-31, a time such as 2030-01-31T12:00:00Z, or a span such \
         as 90d"
            .to_owned()
    })
}

/// Reads a duration above zero, short enough to add to any clock.
pub fn parse_timeout(text: &str) -> Result<Duration, String> {
    let duration = text
        .parse()
        .map(SignedDuration::from_secs)
        .or_else(|_| text::parse_duration(text))?;
    let is_sane = duration.is_positive() && duration <= text::DAY * 365;
    is_sane
        .then(|| duration.unsigned_abs())
        .ok_or_else(|| "expected more than zero and at most a year".to_owned())
}

fn parse_rootfs(text: &str) -> Result<PathBuf, String> {
    Some(PathBuf::from(text))
        .filter(|path| path.is_dir())
        .ok_or_else(|| "no such directory".to_owned())
}

/// Turns kubeadm's `--v=5`, `-v=5` and `-v 5` into `-v`.
pub fn accept_kubeadm_verbosity(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let is_level = |text: &str| text.parse::<u8>().is_ok();
    let mut words = words.peekable();
    let mut accepted = Vec::new();
    while let Some(word) = words.next() {
        let level = word
            .to_str()
            .and_then(|word| word.strip_prefix("--v").or_else(|| word.strip_prefix("-v")));
        match level.map(|level| level.trim_start_matches('=')) {
            Some("") => {
                words.next_if(|next| next.to_str().is_some_and(is_level));
                accepted.push("-v".into());
            }
            Some("0") => {}
            Some(level) if is_level(level) => accepted.push("-v".into()),
            _ => accepted.push(word),
        }
    }
    accepted
}

/// Finds the program at once, so that a typing mistake does not show in the middle of a step.
pub fn find_program(text: &str) -> Result<PathBuf, &'static str> {
    let found = which::which(text).or_else(|_| which::which(Path::new(".").join(text)));
    found.or(Err(
        "no such executable file; name only the program, since it is run without a \
                 shell or arguments",
    ))
}
