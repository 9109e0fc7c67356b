//! The flags that name members' files of settings.

use std::path::PathBuf;

use member_config::{EtcdRelease, ReadOptions};

/// The members' files, and how to read them.
#[derive(Debug, clap::Args)]
pub(super) struct Files {
    /// A member's EnvironmentFile, systemd unit, etcd config file, start script, Pod manifest or
    /// Compose file; - for standard input
    #[arg(required = true, value_name = "FILE")]
    pub(super) paths: Vec<PathBuf>,
    /// Read files of variables as a shell that sources them would, not as systemd
    #[arg(long)]
    shell: bool,
    /// The release of etcd to check the settings for, from 3.4 on [default: the image's, or 3.5]
    #[arg(long, value_name = "VERSION")]
    etcd_version: Option<EtcdRelease>,
}

impl Files {
    pub(super) fn options(&self) -> ReadOptions {
        ReadOptions {
            shell: self.shell,
            release: self.etcd_version,
        }
    }
}
