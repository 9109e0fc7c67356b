//! The files of one member: `members/NAME/`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use super::address::listen_host;
use super::pem_files::{self, FileSet};
use super::{Address, EnvFile, Issuer, Keys, MemberName, Options, Placement, unit};
use crate::etcd::{Endpoint, Host, Identity, Scheme};
use crate::pki::{Certificate, Name, Profile, San, Usage};
use crate::report::Finding;

pub(super) const ENV_FILE: &str = "etcd.env";
pub(super) const UNIT_FILE: &str = "etcd.service";
pub(super) const TRUSTED_FILE: &str = "pki/ca.crt";

pub(super) fn folder(cluster_folder: &Path, name: &MemberName) -> PathBuf {
    cluster_folder.join("members").join(&**name)
}

/// Each of etcd's two ports has its own URLs and its own TLS settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    Client,
    Peer,
}

impl Port {
    pub const BOTH: [Self; 2] = [Self::Client, Self::Peer];

    pub fn advertised(self) -> &'static str {
        self.pick("advertise-client-urls", "initial-advertise-peer-urls")
    }

    pub fn listened(self) -> &'static str {
        self.pick("listen-client-urls", "listen-peer-urls")
    }

    /// This port's flag for a TLS setting, such as `cert-file`.
    pub fn flag(self, setting: &str) -> String {
        format!("{}{setting}", self.pick("", "peer-"))
    }

    pub(super) fn stem(self) -> &'static str {
        self.pick("pki/server", "pki/peer")
    }

    fn pick<T>(self, client: T, peer: T) -> T {
        if self == Self::Client { client } else { peer }
    }
}

#[derive(Clone, Debug)]
pub struct MemberFiles {
    pub placement: Placement,
    pub env: EnvFile,
    /// As the member was read or made. Only the schemes change later; `env` has the current ones.
    pub address: Address,
    /// The CAs that both ports trust.
    pub trusted: Vec<Certificate>,
    /// None if the file is missing.
    unit: Option<String>,
    server: Option<Identity>,
    peer: Option<Identity>,
}

impl MemberFiles {
    pub(super) fn new(placement: Placement, env: EnvFile, options: &Options) -> Result<Self, Finding> {
        let (address, unit) = (env.address()?, Some(unit::text(&placement, options)));
        Ok(Self { placement, env, address, trusted: Vec::new(), unit, server: None, peer: None })
    }

    /// Reads from the member's own folder, or from a backup of it.
    pub fn read(folder: &Path, placement: Placement) -> Result<Self, Finding> {
        let env = EnvFile::read(&folder.join(ENV_FILE))?;
        Ok(Self {
            placement,
            address: env.address()?,
            env,
            trusted: pem_files::read_bundle(&folder.join(TRUSTED_FILE))?,
            unit: super::read_text(&folder.join(UNIT_FILE))?.map(|source| source.text().to_owned()),
            server: pem_files::read_pair(folder, Port::Client.stem())?,
            peer: pem_files::read_pair(folder, Port::Peer.stem())?,
        })
    }

    pub fn files(&self, folder: &Path) -> FileSet {
        let mut files = FileSet::from([(folder.join(ENV_FILE), self.env.to_string())]);
        files.extend(self.unit.clone().map(|unit| (folder.join(UNIT_FILE), unit)));
        pem_files::put_bundle(&mut files, folder.join(TRUSTED_FILE), &self.trusted);
        for port in Port::BOTH {
            pem_files::put_pair(&mut files, folder, port.stem(), self.pair(port));
        }
        files
    }

    pub fn name(&self) -> &MemberName {
        &self.placement.name
    }

    pub fn pair(&self, port: Port) -> Option<&Identity> {
        port.pick(&self.server, &self.peer).as_ref()
    }

    pub(super) fn set_pair(&mut self, port: Port, pair: Identity) {
        *port.pick(&mut self.server, &mut self.peer) = Some(pair);
    }

    pub fn advertised(&self, port: Port) -> Vec<Endpoint> {
        self.env.urls(port.advertised())
    }

    /// The schemes that a port listens with, http first.
    pub fn schemes(&self, port: Port) -> Vec<Scheme> {
        let urls = self.env.urls(port.listened());
        [Scheme::Http, Scheme::Https]
            .into_iter()
            .filter(|&scheme| urls.iter().any(|url| url.scheme == scheme))
            .collect()
    }

    pub fn set_schemes(&mut self, port: Port, schemes: &[Scheme]) {
        self.env.set_schemes(port.listened(), schemes);
        self.env.set_schemes(port.advertised(), schemes);
    }

    /// Whether the settings name a certificate for this port.
    pub fn has_tls(&self, port: Port) -> bool {
        self.env.get(&port.flag("cert-file")).is_some()
    }

    pub fn demands_certificates(&self, port: Port) -> bool {
        self.env.get(&port.flag("trusted-ca-file")).is_some()
    }

    /// Points the port's settings at its pair under `pki/`.
    pub(super) fn use_pair(&mut self, port: Port) {
        for (setting, extension) in [("cert-file", "crt"), ("key-file", "key")] {
            let file = self.placement.install_dir.join(&format!("{}.{extension}", port.stem()));
            self.env.set(&port.flag(setting), &file);
        }
    }

    pub fn demand_certificates(&mut self, port: Port) {
        self.env.set(&port.flag("trusted-ca-file"), &self.placement.install_dir.join(TRUSTED_FILE));
        self.env.set(&port.flag("client-cert-auth"), "true");
    }

    pub fn trust(&mut self, ca: &Certificate) {
        if !self.trusted.contains(ca) {
            self.trusted.push(ca.clone());
        }
    }

    /// Gives the port everything for mutual TLS but its URLs.
    pub fn prepare_tls(&mut self, port: Port, issuer: &Issuer) -> Result<(), Finding> {
        self.issue(port, issuer, Keys::Keep)?;
        self.trust(&issuer.ca.certificate);
        self.use_pair(port);
        self.demand_certificates(port);
        Ok(())
    }

    /// Makes the files that the settings name and the folder lacks.
    pub(super) fn complete(&mut self, issuer: &Issuer) -> Result<(), Finding> {
        self.unit.get_or_insert_with(|| unit::text(&self.placement, issuer.options));
        for port in Port::BOTH {
            if self.has_tls(port) && self.pair(port).is_none() {
                self.issue(port, issuer, Keys::Replace)?;
            }
            if self.has_tls(port) && self.trusted.is_empty() {
                self.trust(&issuer.ca.certificate);
            }
        }
        Ok(())
    }

    /// A new certificate, with the subject and the SANs of the one before it and any SAN that is now needed.
    pub fn issue(&mut self, port: Port, issuer: &Issuer, keys: Keys) -> Result<(), Finding> {
        let allowed_name = self.env.get("peer-cert-allowed-cn").filter(|_| port == Port::Peer);
        // X.509 allows a common name 64 characters.
        let own_name = self.name().get(..64).unwrap_or(self.name());
        let subject = Name::new(None, allowed_name.and_then(|names| names.split(',').next()).unwrap_or(own_name));
        let before = self.pair(port).and_then(|pair| pair.chain.first());
        let mut profile = before.map_or(Profile { subject, sans: Vec::new(), usages: Vec::new() }, Profile::of);
        // Each is also a client: the peer of other members, the server of its own JSON gateway.
        profile.usages = vec![Usage::Server, Usage::Client];
        profile.add_sans(self.sans(port, issuer.options));
        let pair = issuer.issue(&profile, keys.of(self.pair(port)))?;
        self.set_pair(port, pair);
        Ok(())
    }

    fn sans(&self, port: Port, options: &Options) -> Vec<San> {
        // A peer is judged by the address that it calls from, which may be any that the member has.
        let lists = Port::BOTH.into_iter().flat_map(|port| [port.advertised(), port.listened()]);
        let hosts =
            lists.flat_map(|flag| self.env.urls(flag)).map(|url| url.host).filter(|host| !host.is_unspecified());
        let mut sans: Vec<_> = hosts.map(|host| host.san()).collect();
        // On loopback, that address is 127.0.0.1 whichever one was dialled.
        if port == Port::Client || self.address.peer.host.is_loopback() {
            sans.extend([IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].map(San::Ip));
        }
        let allowed_names = self.env.get("peer-cert-allowed-hostname").filter(|_| port == Port::Peer);
        sans.extend(allowed_names.and_then(|names| names.split(',').next()).map(San::for_host));
        if port == Port::Client {
            sans.push(San::for_host("localhost"));
        }
        sans.extend(options.extra_sans.iter().map(|san| San::for_host(san)));
        sans
    }
}

/// Sets what tells one member from another: its name, its data and its URLs, all https.
pub(super) fn set_identity(env: &mut EnvFile, name: &MemberName, address: &Address, options: &Options) {
    env.set("name", name);
    env.set("data-dir", &options.layout.data_dir(name));
    for (port, url) in [(Port::Client, &address.client), (Port::Peer, &address.peer)] {
        let listened = Endpoint { host: listen_host(&url.host), ..url.clone() };
        let is_installed = matches!(options.layout, super::Layout::Installed { .. });
        let lacks_loopback = !listened.host.is_loopback() && !listened.host.is_unspecified();
        let for_etcdctl = (port == Port::Client && is_installed && lacks_loopback)
            .then(|| Endpoint { host: Host::Ip(Ipv4Addr::LOCALHOST.into()), ..url.clone() });
        env.set_urls(port.listened(), std::iter::once(listened).chain(for_etcdctl));
        env.set_urls(port.advertised(), [url.clone()]);
    }
}
