//! What can be changed about one member, and how to tell from its files and from its port that it has been.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::journal::Superseded;
use super::live::Live;
use crate::etcd::Scheme;
use crate::members::folder::{Contents, Keys, MemberFiles};
use crate::members::settings::Side;
use crate::report::Finding;

/// In the order that they are made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Every member needs its peer certificate before any has an https peer URL, so this brings both.
    ServeHttps,
    PeerHttps,
    CloseHttp,
    Renew,
    TrustBothCas,
    Reissue,
    TrustOnlyNewCa,
}

impl Change {
    pub fn purpose(self) -> &'static str {
        match self {
            Self::ServeHttps => "give it certificates, and serve https to clients as well",
            Self::PeerHttps => "move its peer URL to https",
            Self::CloseHttp => "serve only https to clients",
            Self::Renew => "renew its certificates",
            Self::TrustBothCas => "trust the new CA as well",
            Self::Reissue => "give it keys and certificates from the new CA",
            Self::TrustOnlyNewCa => "trust only the new CA",
        }
    }

    /// etcd reads its certificate and key at each handshake, and everything else only at start.
    pub fn needs_restart(self) -> bool {
        !matches!(self, Self::Renew | Self::Reissue)
    }

    pub fn is_in_files(self, member: &MemberFiles, contents: &Contents, superseded: &Superseded) -> bool {
        let next = contents.next_ca.as_ref();
        let mut pairs = tls_sides(member).map(|side| member.pair(side));
        match self {
            Self::ServeHttps => {
                Side::BOTH.iter().all(|&side| member.has_tls(side))
                    && member.schemes(Side::Client).contains(&Scheme::Https)
            }
            Self::PeerHttps => member.schemes(Side::Peer) == [Scheme::Https],
            Self::CloseHttp => {
                member.schemes(Side::Client) == [Scheme::Https]
                    && Side::BOTH.iter().all(|&side| member.demands_certificates(side))
            }
            Self::Renew => pairs.all(|pair| pair.is_some_and(|pair| !superseded.holds(pair))),
            Self::TrustBothCas => next.is_some_and(|next| member.trusted.contains(&next.certificate)),
            Self::Reissue => pairs.all(|pair| next.zip(pair).is_some_and(|(next, pair)| next.signed(pair))),
            Self::TrustOnlyNewCa => next.is_some_and(|next| member.trusted == [next.certificate.clone()]),
        }
    }

    /// Whether the running member shows what its files say about this change.
    pub fn is_running(self, member: &MemberFiles, live: &Live) -> bool {
        let (Some(seen), Some(listed)) = (live.seen(member.name()), live.listed(member)) else { return false };
        let handshake = &seen.probe.handshake;
        let advertises = |scheme| listed.client_endpoints().any(|url| url.scheme == scheme);
        let trusted_names = handshake.asked_for.as_deref().unwrap_or_default();
        let trusts_all = member.trusted.iter().all(|ca| trusted_names.contains(&ca.subject));
        match self {
            Self::ServeHttps => advertises(Scheme::Https) && seen.probe.endpoint.scheme == Scheme::Https,
            Self::PeerHttps => {
                listed.peer_endpoints().all(|url| url.scheme == Scheme::Https) && seen.peer_scheme != Some(Scheme::Http)
            }
            Self::CloseHttp => !advertises(Scheme::Http) && handshake.asked_for.is_some(),
            Self::Renew | Self::Reissue => {
                handshake.served.first() == member.pair(Side::Client).and_then(|pair| pair.chain.first())
            }
            // The two CAs may have the same name, so they are counted too.
            Self::TrustBothCas => trusts_all && trusted_names.len() >= member.trusted.len(),
            Self::TrustOnlyNewCa => trusts_all && trusted_names.len() == 1,
        }
    }

    pub fn make(self, member: &mut MemberFiles, contents: &Contents, now: Timestamp) -> Result<(), Finding> {
        let next = contents.next_ca.iter();
        match self {
            Self::ServeHttps => {
                for side in Side::BOTH {
                    if !member.has_tls(side) {
                        member.prepare_tls(side, &contents.issuer_of(None, now)?)?;
                    }
                }
                if !member.schemes(Side::Client).contains(&Scheme::Https) {
                    member.set_schemes(Side::Client, &[Scheme::Http, Scheme::Https]);
                }
            }
            Self::PeerHttps => member.set_schemes(Side::Peer, &[Scheme::Https]),
            Self::CloseHttp => {
                member.set_schemes(Side::Client, &[Scheme::Https]);
                member.env.set_schemes("listen-client-http-urls", &[Scheme::Https]);
                Side::BOTH.into_iter().for_each(|side| member.demand_certificates(side));
            }
            Self::Renew => {
                for side in tls_sides(member) {
                    member.issue(side, &contents.issuer_of(member.pair(side), now)?, Keys::Keep)?;
                }
            }
            Self::TrustBothCas => next.for_each(|next| member.trust(&next.certificate)),
            Self::Reissue => {
                // A CA is often replaced because the folder leaked, and the members' keys with it.
                for (next, side) in next.cycle().zip(tls_sides(member)) {
                    member.issue(side, &next.issuer(&contents.options, now)?, Keys::Replace)?;
                }
            }
            Self::TrustOnlyNewCa => member.trusted = next.map(|next| next.certificate.clone()).collect(),
        }
        Ok(())
    }
}

fn tls_sides(member: &MemberFiles) -> std::vec::IntoIter<Side> {
    Side::BOTH.into_iter().filter(|&side| member.has_tls(side)).collect::<Vec<_>>().into_iter()
}

/// What can be changed in `control-plane/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Handover {
    Endpoints,
    Https,
    Renew,
    BothCas,
    OnlyNewCa,
}

impl Handover {
    pub fn purpose(self) -> &'static str {
        match self {
            Self::Endpoints => "list the members' endpoints",
            Self::Https => "write the CA, a client pair and the https endpoints",
            Self::Renew => "renew the client certificate",
            Self::BothCas => "write both CAs, and a client pair from the new one",
            Self::OnlyNewCa => "keep only the new CA, which becomes ca/ca.crt",
        }
    }

    pub fn is_in_files(self, contents: &Contents, superseded: &Superseded) -> bool {
        let (files, next) = (&contents.control_plane, contents.next_ca.as_ref());
        match self {
            Self::Endpoints => contents.is_published(),
            Self::Https => {
                let is_https = contents.client_endpoints().iter().all(|url| url.scheme == Scheme::Https);
                is_https && files.client.is_some() && contents.is_published()
            }
            Self::Renew => files.client.as_ref().is_some_and(|pair| !superseded.holds(pair)),
            Self::BothCas => next.zip(files.client.as_ref()).is_some_and(|(next, pair)| next.signed(pair)),
            Self::OnlyNewCa => next.is_none(),
        }
    }

    pub fn make(self, contents: &mut Contents, now: Timestamp) -> Result<(), Finding> {
        let mut files = contents.control_plane.clone();
        match (self, &contents.next_ca) {
            (Self::Https, _) => files.complete(&contents.issuer_of(None, now)?)?,
            (Self::Renew, _) => files.issue(&contents.issuer_of(files.client.as_ref(), now)?, Keys::Keep)?,
            (Self::BothCas, Some(next)) => {
                files.trusted = contents.trusted_cas();
                files.issue(&next.issuer(&contents.options, now)?, Keys::Replace)?;
            }
            (Self::OnlyNewCa, Some(next)) => {
                files.trusted = vec![next.certificate.clone()];
                // A killed run may have removed next.key already, after it had been copied.
                contents.ca = contents.ca.take().filter(|ca| ca.certificate == next.certificate).or(Some(next.clone()));
                contents.next_ca = None;
            }
            _ => {}
        }
        contents.control_plane = files;
        if matches!(self, Self::Endpoints | Self::Https) {
            contents.publish();
        }
        Ok(())
    }
}
