//! Gives a member certificates and CAs, and points its settings at them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use member_config::Side;
use pki::{Certificate, Profile, San};
use report::Finding;

use super::adopted_layout::AdoptedLayout;
use super::authority::Holder;
use super::member::{MemberLayout, leaf};
use super::standard_layout::{self, PEER_TRUSTED_FILE, TRUSTED_FILE};
use super::{ClusterOptions, DirectoryError, Issuer, KeyPolicy, MemberFiles};

/// A static Pod of kubeadm's has this directory mounted already.
const POD_PKI: &str = "/etc/kubernetes/pki/etcd";
/// X.509 allows a common name no more characters than this.
const LONGEST_COMMON_NAME: usize = 64;

impl MemberFiles {
    /// Gives the port everything for mutual TLS except its URLs.
    pub fn prepare_tls(&mut self, side: Side, issuer: &Issuer) -> Result<(), Finding> {
        self.issue(side, issuer, KeyPolicy::Keep)?;
        self.trust(side, &issuer.ca.certificate);
        self.use_pair(side)?;
        Ok(self.demand_certificates(side)?)
    }

    /// Points the port's settings at its certificate and key.
    pub(super) fn use_pair(&mut self, side: Side) -> Result<(), DirectoryError> {
        let stem = leaf(side).stem();
        self.use_file(side.flags().certificate, &format!("{stem}.crt"))?;
        self.use_file(side.flags().key, &format!("{stem}.key"))
    }

    pub fn demand_certificates(&mut self, side: Side) -> Result<(), DirectoryError> {
        let file = if side == Side::Peer && self.peer_trusted.is_some() {
            PEER_TRUSTED_FILE
        } else {
            TRUSTED_FILE
        };
        self.use_file(side.flags().ca, file)?;
        self.settings.set(side.flags().demands_certificate, "true")
    }

    /// `standard` is the file's path in the standard layout. An adopted member keeps the path that
    /// it has.
    fn use_file(&mut self, flag: &str, standard: &str) -> Result<(), DirectoryError> {
        let mut path = self.placement.install_dir.as_path().join(standard);
        if self.is_static_pod() {
            path = Path::new(POD_PKI).join(path.file_name().unwrap_or_default());
        }
        if let MemberLayout::Adopted(layout) = &mut self.layout {
            if layout.tls_paths.contains_key(flag) {
                return Ok(());
            }
            layout.tls_paths.insert(flag.to_owned(), path.clone());
        }
        self.settings.set_path(flag, &path)
    }

    pub fn set_trusted(&mut self, side: Side, cas: Vec<Certificate>) {
        match (side, &mut self.peer_trusted) {
            (Side::Peer, Some(own)) => *own = cas,
            _ => self.trusted = cas,
        }
    }

    pub fn trust(&mut self, side: Side, ca: &Certificate) {
        self.set_trusted(
            side,
            text::distinct(self.trusted_on(side).iter().chain([ca]).cloned()),
        );
    }

    /// Tells whether the port's certificate has every name that a new one would get. Many CAs drop
    /// loopback names.
    pub fn has_all_names(&self, side: Side, options: &ClusterOptions) -> bool {
        let Some(pair) = self.pair(side) else {
            return false;
        };
        self.sans(side, options)
            .iter()
            .all(|san| san.is_loopback() || pair.leaf.sans.contains(san))
    }

    /// Makes the files that the settings name and the cluster directory lacks.
    pub(super) fn complete(&mut self, issuer: &Issuer) -> Result<(), Finding> {
        let texts = &self.settings.files().texts;
        if self.adopted().is_none()
            && !texts.contains_key(&standard_layout::unit_path(&self.placement))
            && let Some(env) = texts.get(&standard_layout::env_path(&self.placement))
        {
            let unit = standard_layout::unit_text(&self.placement, issuer.options);
            self.settings = standard_layout::settings(&self.placement, env.clone(), Some(unit))?;
        }
        for side in self.tls_sides() {
            if self.pair(side).is_none() {
                self.issue(side, issuer, KeyPolicy::Replace)?;
            }
            if self.trusted.is_empty() {
                self.trust(side, &issuer.ca.certificate);
            }
        }
        Ok(())
    }

    /// Issues a certificate with the subject and the SANs of the previous one, and any SAN that is
    /// now needed.
    pub fn issue(&mut self, side: Side, issuer: &Issuer, keys: KeyPolicy) -> Result<(), Finding> {
        let own_name = self
            .name()
            .get(..LONGEST_COMMON_NAME)
            .unwrap_or(self.name());
        let common_name = self
            .first_allowed(side, "peer-cert-allowed-cn")
            .unwrap_or(own_name);
        let mut profile = leaf(side).bare_profile(common_name, None);
        if let Some(previous) = self.pair(side) {
            profile = Profile {
                usages: profile.usages,
                ..Profile::of(&previous.leaf)
            };
        }
        profile.add_sans(self.sans(side, issuer.options));

        let is_shared = self
            .adopted()
            .is_some_and(AdoptedLayout::shares_certificate);
        let role = if side == Side::Peer && !is_shared {
            "peer"
        } else {
            "server"
        };
        let holder = Holder {
            leaf: leaf(side),
            name: format!("{}-{role}", self.name()),
            previous: self.pair(side).map(|pair| &pair.leaf),
        };
        let pair = issuer.issue(holder, &profile, keys.of(self.pair(side)))?;
        for port in Side::BOTH
            .into_iter()
            .filter(|port| *port == side || is_shared)
        {
            self.set_pair(port, pair.clone());
        }
        Ok(())
    }

    /// Returns the first name of a filter for peers. The member's own peer certificate must pass
    /// that filter.
    fn first_allowed(&self, side: Side, filter: &str) -> Option<&str> {
        if side == Side::Peer {
            self.settings.get(filter)?.split(',').next()
        } else {
            None
        }
    }

    fn sans(&self, side: Side, options: &ClusterOptions) -> Vec<San> {
        // etcd checks a peer by the address that it calls from, which may be any that the member
        // has.
        let lists = Side::BOTH
            .into_iter()
            .flat_map(|side| [side.flags().advertise, side.flags().listen]);
        let hosts = lists
            .flat_map(|flag| self.settings.urls(flag))
            .map(|url| url.host)
            .filter(|host| !host.is_unspecified());
        let mut sans: Vec<_> = hosts.map(|host| host.san()).collect();
        // On loopback, that address is 127.0.0.1 whichever one was dialled.
        if side == Side::Client || self.address.peer.host.is_loopback() {
            sans.extend(
                [
                    IpAddr::from(Ipv4Addr::LOCALHOST),
                    Ipv6Addr::LOCALHOST.into(),
                ]
                .map(San::Ip),
            );
        }
        sans.extend(
            self.first_allowed(side, "peer-cert-allowed-hostname")
                .map(San::for_host),
        );
        if side == Side::Client {
            sans.push(San::for_host("localhost"));
        }
        sans.extend(options.extra_sans.iter().map(|san| San::for_host(san)));
        sans
    }
}
