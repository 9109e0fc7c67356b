//! `certs`

use crate::kubernetes::CertificateKey;
use crate::report::{Finding, Report};

/// kubeadm's commands for certificates
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  kubeadm-etcd certs certificate-key")]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Print a new key for the kubeadm-certs Secret
    #[command(after_help = "Examples:\n  kubeadm-etcd certs certificate-key")]
    CertificateKey,
}

impl Arguments {
    pub fn run(self, report: &mut Report) -> Result<(), Finding> {
        match self.command {
            Command::CertificateKey => {
                let key = CertificateKey::generate()?.expose_hex();
                report.reserve_stdout();
                report.set("certificateKey", &key);
                report.say(key);
                Ok(())
            }
        }
    }
}
