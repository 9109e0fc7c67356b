//! The flags that say who signs the members' certificates.

use std::path::PathBuf;

use host::Context;
use kubeadm_config::certs::PemFile;
use operations::cluster_dir::ClusterCa;
use report::Finding;
use report::codes::general;

use crate::cli::common::find_program;
use crate::commands::members::signing::Signing;

#[derive(Debug, clap::Args)]
pub struct CaFlags {
    /// Use this CA instead of making one
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// That CA's key, which is copied to DIR/ca/ and nowhere else
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    ca_key: Option<PathBuf>,
}

impl CaFlags {
    pub fn read(&self, context: &Context) -> Result<Option<ClusterCa>, Finding> {
        let read = |path: &Option<PathBuf>| {
            path.as_ref()
                .map(|path| PemFile::named(&*context.host, path))
                .transpose()
        };
        read(&self.ca_cert)?
            .map(|certificate| ClusterCa::from_files(&certificate, read(&self.ca_key)?.as_ref()))
            .transpose()
    }

    /// Requires the CA's key or a signer, for a command that will sign.
    pub fn require_signer(&self, signer: &SignerFlags) -> Result<(), Finding> {
        if self.ca_cert.is_some() && self.ca_key.is_none() && !signer.is_given() {
            return Err(general::USAGE.finding(
                "a CA's certificate needs its key, to sign the certificates",
                "pass --ca-key with --ca-cert; if the key is elsewhere, pass --csr-dir DIR or \
                 --sign-with PROGRAM",
            ));
        }
        Ok(())
    }

    /// Requires the CA's certificate, for a command that would otherwise make a CA of its own.
    pub fn require_certificate(&self, signer: &SignerFlags) -> Result<(), Finding> {
        let refusal = general::USAGE.finding(
            "--csr-dir and --sign-with need the CA that will sign",
            "pass --ca-cert",
        );
        if self.ca_cert.is_none() && signer.is_given() {
            Err(refusal)
        } else {
            self.require_signer(signer)
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct SignerFlags {
    /// For a CA whose key is elsewhere: write keys and signing requests here, and take NAME.crt
    /// from beside NAME.csr
    #[arg(long, value_name = "DIR")]
    csr_dir: Option<PathBuf>,
    /// For a CA whose key is elsewhere: gets each request on standard input, and prints the
    /// certificate and its issuers
    #[arg(long, value_name = "PROGRAM", value_parser = find_program)]
    sign_with: Option<PathBuf>,
}

impl SignerFlags {
    fn is_given(&self) -> bool {
        self.csr_dir.is_some() || self.sign_with.is_some()
    }

    pub fn signing(&self) -> Signing {
        Signing {
            directory: self.csr_dir.clone(),
            program: self.sign_with.clone(),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct PeerCaFlags {
    /// The same for the peer ports, where they have a CA of their own
    #[arg(long, value_name = "FILE")]
    peer_ca_cert: Option<PathBuf>,
    /// That CA's key
    #[arg(long, value_name = "FILE", requires = "peer_ca_cert")]
    peer_ca_key: Option<PathBuf>,
}

impl PeerCaFlags {
    pub fn flags(&self) -> CaFlags {
        CaFlags {
            ca_cert: self.peer_ca_cert.clone(),
            ca_key: self.peer_ca_key.clone(),
        }
    }
}

/// Reads a lifetime, and returns it in whole hours.
pub fn parse_lifetime(text: &str) -> Result<u32, String> {
    let hours = u32::try_from(text::parse_duration(text)?.as_hours()).ok();
    hours
        .filter(|hours| (1..=100 * 365 * 24).contains(hours))
        .ok_or_else(|| "expected from 1h to 100y".to_owned())
}
