//! The files of one member: `members/NAME/`.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};

use host::Host;
use kubeadm_config::certs::Leaf;
use member_config::Side;
use net::{Endpoint, Scheme, UrlHost};
use pki::{Certificate, Identity, Profile, San};
use report::Finding;
use report::codes::change;

use super::address::listen_host;
use super::authority::Holder;
use super::file_set::{self, FileSet};
use super::{EnvFile, Issuer, KeyPolicy, MemberName, MemberUrls, OwnLayout, Placement, SiteOptions};
use crate::runtime::{FileRole, systemd};

pub const ENV_FILE: &str = "etcd.env";
pub(super) const UNIT_FILE: &str = "etcd.service";
const TRUSTED_FILE: &str = "pki/ca.crt";
const PEER_TRUSTED_FILE: &str = "pki/peer-ca.crt";

pub(super) fn folder(cluster_folder: &Path, name: &MemberName) -> PathBuf {
    cluster_folder.join("members").join(&**name)
}

pub(super) fn leaf(side: Side) -> Leaf {
    if side == Side::Client { Leaf::MemberServer } else { Leaf::MemberPeer }
}

pub(super) fn not_editable(name: &MemberName, why: &str) -> Finding {
    let fix = "make that edit by hand on its host, then run kubeadm-etcd members adopt --refresh";
    change::HOST_UNFIT.finding(format!("the files of member {name} cannot be edited in place: {why}"), fix)
}

fn unit_text(placement: &Placement, options: &SiteOptions) -> String {
    let (env_file, user) = (placement.install_dir.join(ENV_FILE), options.service_user.as_deref());
    systemd::unit_text(&placement.name, &placement.unit, &env_file, &options.etcd_binary, user)
}

#[derive(Clone, Debug)]
pub struct MemberFiles {
    pub placement: Placement,
    pub env: EnvFile,
    /// As the member was read or made. Only the schemes change later; `env` has the current ones.
    pub address: MemberUrls,
    /// The CAs that the client port trusts, and the peer port too unless it has its own.
    pub trusted: Vec<Certificate>,
    pub peer_trusted: Option<Vec<Certificate>>,
    /// None for a member in the folder's layout.
    pub own_layout: Option<OwnLayout>,
    /// None if the file is missing.
    pub(super) unit: Option<String>,
    server: Option<Identity>,
    peer: Option<Identity>,
}

impl MemberFiles {
    pub(super) fn new(placement: Placement, env: EnvFile, options: &SiteOptions) -> Result<Self, Finding> {
        let (address, unit) = (env.address()?, Some(unit_text(&placement, options)));
        Ok(Self {
            placement,
            env,
            address,
            trusted: Vec::new(),
            peer_trusted: None,
            own_layout: None,
            unit,
            server: None,
            peer: None,
        })
    }

    /// Reads from the member's own folder, or from a backup of it.
    pub fn read(host: &dyn Host, folder: &Path, placement: Placement) -> Result<Self, Finding> {
        let env = EnvFile::read(host, &folder.join(ENV_FILE))?;
        Ok(Self {
            placement,
            address: env.address()?,
            own_layout: OwnLayout::read(host, folder, &env)?,
            env,
            peer_trusted: Some(file_set::read_bundle(host, &folder.join(PEER_TRUSTED_FILE))?)
                .filter(|cas| !cas.is_empty()),
            trusted: file_set::read_bundle(host, &folder.join(TRUSTED_FILE))?,
            unit: host.text_if_present(&folder.join(UNIT_FILE))?.map(|source| source.text().to_owned()),
            server: file_set::read_pair(host, folder, leaf(Side::Client).stem())?,
            peer: file_set::read_pair(host, folder, leaf(Side::Peer).stem())?,
        })
    }

    pub fn files(&self, folder: &Path) -> Result<FileSet, Finding> {
        let mut files = self.files_in_our_layout(folder);
        self.own_layout.as_ref().map(|layout| layout.put(&mut files, folder)).transpose()?;
        Ok(files)
    }

    /// Each with its path on the member's host.
    pub(super) fn host_files(&self) -> Vec<(PathBuf, String, FileRole)> {
        if let Some(layout) = &self.own_layout {
            return layout.host_files().map(|(path, text, role)| (path.clone(), text.clone(), role)).collect();
        }
        let place = |(path, text): (PathBuf, String)| match path {
            _ if path.ends_with(UNIT_FILE) => {
                (format!("/etc/systemd/system/{}.service", self.placement.unit).into(), text, FileRole::Settings)
            }
            _ if path.ends_with(ENV_FILE) => (path, text, FileRole::Settings),
            _ if path.ends_with(TRUSTED_FILE) || path.ends_with(PEER_TRUSTED_FILE) => {
                (path, text, FileRole::TrustedCas)
            }
            _ => (path, text, FileRole::CertificateOrKey),
        };
        self.files_in_our_layout(self.placement.install_dir.as_path()).into_iter().map(place).collect()
    }

    /// Brings the files of a member in its own layout in line with its settings and certificates.
    pub(super) fn follow(&mut self) -> Result<(), Finding> {
        let Some(mut layout) = self.own_layout.clone() else { return Ok(()) };
        layout.follow(self).map_err(|why| not_editable(self.name(), &why))?;
        self.own_layout = Some(layout);
        Ok(())
    }

    fn files_in_our_layout(&self, folder: &Path) -> FileSet {
        let mut files = FileSet::from([(folder.join(ENV_FILE), self.env.to_string())]);
        files.extend(self.unit.clone().map(|unit| (folder.join(UNIT_FILE), unit)));
        file_set::put_bundle(&mut files, folder.join(TRUSTED_FILE), &self.trusted);
        file_set::put_bundle(&mut files, folder.join(PEER_TRUSTED_FILE), self.peer_trusted.as_deref().unwrap_or(&[]));
        for side in Side::BOTH {
            file_set::put_pair(&mut files, folder, leaf(side).stem(), self.pair(side));
        }
        files
    }

    pub fn name(&self) -> &MemberName {
        &self.placement.name
    }

    pub fn pair(&self, side: Side) -> Option<&Identity> {
        if side == Side::Client { self.server.as_ref() } else { self.peer.as_ref() }
    }

    pub(super) fn set_pair(&mut self, side: Side, pair: Identity) {
        let slot = if side == Side::Client { &mut self.server } else { &mut self.peer };
        *slot = Some(pair);
    }

    pub fn advertised(&self, side: Side) -> Vec<Endpoint> {
        self.env.urls(side.flags().advertise)
    }

    /// The schemes that a port listens with, http first.
    pub fn schemes(&self, side: Side) -> Vec<Scheme> {
        let urls = self.env.urls(side.flags().listen);
        [Scheme::Http, Scheme::Https]
            .into_iter()
            .filter(|&scheme| urls.iter().any(|url| url.scheme == scheme))
            .collect()
    }

    pub fn set_schemes(&mut self, side: Side, schemes: &[Scheme]) {
        self.env.set_schemes(side.flags().listen, schemes);
        self.env.set_schemes(side.flags().advertise, schemes);
    }

    /// Whether the settings name a certificate for this port.
    pub fn has_tls(&self, side: Side) -> bool {
        self.env.get(side.flags().certificate).is_some()
    }

    /// The ports that have one.
    pub fn tls_sides(&self) -> Vec<Side> {
        Side::BOTH.into_iter().filter(|&side| self.has_tls(side)).collect()
    }

    pub fn demands_certificates(&self, side: Side) -> bool {
        self.env.get(side.flags().ca).is_some()
    }

    /// Points the port's settings at its pair under `pki/`.
    pub(super) fn use_pair(&mut self, side: Side) {
        for (setting, extension) in [(side.flags().certificate, "crt"), (side.flags().key, "key")] {
            let file = self.placement.install_dir.join(&format!("{}.{extension}", leaf(side).stem()));
            self.env.set(setting, &file);
        }
    }

    pub fn demand_certificates(&mut self, side: Side) {
        let file = if side == Side::Peer && self.peer_trusted.is_some() { PEER_TRUSTED_FILE } else { TRUSTED_FILE };
        self.env.set(side.flags().ca, &self.placement.install_dir.join(file));
        self.env.set(side.flags().demands_certificate, "true");
    }

    pub fn trusted_on(&self, side: Side) -> &[Certificate] {
        self.peer_trusted.as_ref().filter(|_| side == Side::Peer).unwrap_or(&self.trusted)
    }

    pub fn set_trusted(&mut self, side: Side, cas: Vec<Certificate>) {
        *self.peer_trusted.as_mut().filter(|_| side == Side::Peer).unwrap_or(&mut self.trusted) = cas;
    }

    pub fn trust(&mut self, side: Side, ca: &Certificate) {
        self.set_trusted(side, super::distinct(self.trusted_on(side).iter().chain([ca]).cloned()));
    }

    /// Whether the port's certificate has every name that a new one would be given, and that any CA would sign.
    pub fn has_all_names(&self, side: Side, options: &SiteOptions) -> bool {
        let has = |pair: &Identity, san: &San| san.is_loopback() || pair.leaf.sans.contains(san);
        self.pair(side).is_some_and(|pair| self.sans(side, options).iter().all(|san| has(pair, san)))
    }

    /// Gives the port everything for mutual TLS but its URLs.
    pub fn prepare_tls(&mut self, side: Side, issuer: &Issuer) -> Result<(), Finding> {
        self.issue(side, issuer, KeyPolicy::Keep)?;
        self.trust(side, &issuer.ca.certificate);
        self.use_pair(side);
        self.demand_certificates(side);
        Ok(())
    }

    /// Makes the files that the settings name and the folder lacks.
    pub(super) fn complete(&mut self, issuer: &Issuer) -> Result<(), Finding> {
        self.unit.get_or_insert_with(|| unit_text(&self.placement, issuer.options));
        for side in Side::BOTH {
            if self.has_tls(side) && self.pair(side).is_none() {
                self.issue(side, issuer, KeyPolicy::Replace)?;
            }
            if self.has_tls(side) && self.trusted.is_empty() {
                self.trust(side, &issuer.ca.certificate);
            }
        }
        Ok(())
    }

    /// A new certificate, with the subject and the SANs of the one before it and any SAN that is now needed.
    pub fn issue(&mut self, side: Side, issuer: &Issuer, keys: KeyPolicy) -> Result<(), Finding> {
        let allowed_name = self.env.get("peer-cert-allowed-cn").filter(|_| side == Side::Peer);
        // X.509 allows a common name 64 characters.
        let own_name = self.name().get(..64).unwrap_or(self.name());
        let first =
            leaf(side).bare_profile(allowed_name.and_then(|names| names.split(',').next()).unwrap_or(own_name), None);
        let mut profile =
            self.pair(side).map_or(first.clone(), |pair| Profile { usages: first.usages, ..Profile::of(&pair.leaf) });
        profile.add_sans(self.sans(side, issuer.options));
        let is_shared = self.own_layout.as_ref().is_some_and(OwnLayout::shares_certificate);
        let name = format!("{}-{}", self.name(), if side == Side::Peer && !is_shared { "peer" } else { "server" });
        let holder = Holder { leaf: leaf(side), name, previous: self.pair(side).map(|pair| &pair.leaf) };
        let pair = issuer.issue(holder, &profile, keys.of(self.pair(side)))?;
        for port in Side::BOTH.into_iter().filter(|port| *port == side || is_shared) {
            self.set_pair(port, pair.clone());
        }
        Ok(())
    }

    fn sans(&self, side: Side, options: &SiteOptions) -> Vec<San> {
        // A peer is judged by the address that it calls from, which may be any that the member has.
        let lists = Side::BOTH.into_iter().flat_map(|side| [side.flags().advertise, side.flags().listen]);
        let hosts =
            lists.flat_map(|flag| self.env.urls(flag)).map(|url| url.host).filter(|host| !host.is_unspecified());
        let mut sans: Vec<_> = hosts.map(|host| host.san()).collect();
        // On loopback, that address is 127.0.0.1 whichever one was dialled.
        if side == Side::Client || self.address.peer.host.is_loopback() {
            sans.extend([IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].map(San::Ip));
        }
        let allowed_names = self.env.get("peer-cert-allowed-hostname").filter(|_| side == Side::Peer);
        sans.extend(allowed_names.and_then(|names| names.split(',').next()).map(San::for_host));
        if side == Side::Client {
            sans.push(San::for_host("localhost"));
        }
        sans.extend(options.extra_sans.iter().map(|san| San::for_host(san)));
        sans
    }
}

/// Sets what tells one member from another: its name, its data and its URLs, all https.
pub(super) fn set_identity(env: &mut EnvFile, name: &MemberName, address: &MemberUrls, options: &SiteOptions) {
    env.set("name", name);
    env.set("data-dir", &options.layout.data_dir(name));
    for (side, url) in [(Side::Client, &address.client), (Side::Peer, &address.peer)] {
        let listened = Endpoint { host: listen_host(&url.host), ..url.clone() };
        let is_installed = matches!(options.layout, super::Layout::Installed { .. });
        let lacks_loopback = !listened.host.is_loopback() && !listened.host.is_unspecified();
        let for_etcdctl = (side == Side::Client && is_installed && lacks_loopback)
            .then(|| Endpoint { host: UrlHost::Ip(Ipv4Addr::LOCALHOST.into()), ..url.clone() });
        env.set_urls(side.flags().listen, std::iter::once(listened).chain(for_etcdctl));
        env.set_urls(side.flags().advertise, [url.clone()]);
    }
}
