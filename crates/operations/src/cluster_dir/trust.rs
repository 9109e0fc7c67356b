//! Which CA signs for a port, whom the members trust, and what the cluster is called with.

use std::path::PathBuf;

use etcd_client::Credentials;
use jiff::Timestamp;
use kubeadm_config::certs::Leaf;
use member_config::Side;
use pki::{Certificate, Identity};
use report::codes::change;
use report::{Command, Finding, Fix};

use super::{
    ClusterCa, ClusterDirectory, FileSet, Issuer, KeyPolicy, MemberFiles, authority, file_set,
};

impl ClusterDirectory {
    /// Returns the CA that a rotation is moving a port to.
    pub fn next_ca_of(&self, side: Side) -> Option<&ClusterCa> {
        if side == Side::Peer && self.peer_ca.is_some() {
            self.next_peer_ca.as_ref()
        } else {
            self.next_ca.as_ref()
        }
    }

    /// Tells whether a rotation has given this port a certificate from its new CA.
    pub fn is_from_next_ca(&self, member: &MemberFiles, side: Side) -> bool {
        self.next_ca_of(side)
            .zip(member.pair(side))
            .is_some_and(|(next, pair)| next.signed(pair))
    }

    /// Returns every certificate that the members and the API servers hold, with its key.
    pub fn pairs(&self) -> impl Iterator<Item = &Identity> {
        let of_members = self
            .members
            .iter()
            .flat_map(|member: &MemberFiles| Side::BOTH.map(|side| member.pair(side)));
        of_members.flatten().chain(&self.control_plane.client)
    }

    /// Returns every CA of either port that the directory knows.
    pub fn all_cas(&self) -> Vec<Certificate> {
        let for_peers = self
            .peer_ca
            .iter()
            .chain(&self.next_peer_ca)
            .map(|ca| &ca.certificate);
        let trusted = self
            .members
            .iter()
            .flat_map(|member| member.trusted_on(Side::Peer))
            .chain(&self.control_plane.trusted);
        text::distinct(
            self.trusted_cas()
                .into_iter()
                .chain(for_peers.chain(trusted).cloned()),
        )
    }

    /// Returns the CA to sign a successor of this pair with. During a rotation, that is the one
    /// that signed it.
    pub fn issuer_of(
        &self,
        side: Side,
        pair: Option<&Identity>,
        now: Timestamp,
    ) -> Result<Issuer<'_>, Finding> {
        let next = self
            .next_ca_of(side)
            .filter(|next| pair.is_some_and(|pair| next.signed(pair)));
        let current = if side == Side::Peer && self.peer_ca.is_some() {
            &self.peer_ca
        } else {
            &self.ca
        };
        let ca = next.or(current.as_ref()).ok_or_else(|| {
            change::OUT_OF_ORDER.finding(
                "the cluster has no TLS, and so no CA",
                Fix::run(Command::change("enable-tls")),
            )
        })?;
        Ok(self.issuer(ca, now))
    }

    /// Returns the CA that a rotation is moving a port to, as a signer.
    pub fn next_issuer(&self, side: Side, now: Timestamp) -> Result<Issuer<'_>, Finding> {
        let no_rotation = || {
            change::OUT_OF_ORDER.finding(
                "no move to a new CA is in progress",
                Fix::from("first run ") + Command::change("rotate-ca"),
            )
        };
        Ok(self.issuer(self.next_ca_of(side).ok_or_else(no_rotation)?, now))
    }

    /// Makes the new CAs the only ones.
    pub fn end_rotation(&mut self) {
        if let Some(next) = &self.next_ca {
            self.control_plane.trusted = vec![next.certificate.clone()];
        }
        for (current, next) in [
            (&mut self.ca, self.next_ca.take()),
            (&mut self.peer_ca, self.next_peer_ca.take()),
        ] {
            // A killed run may have copied the new CA into place already, and removed the key of
            // the original.
            if let Some(next) = next
                && current
                    .as_ref()
                    .is_none_or(|current| current.certificate != next.certificate)
            {
                *current = Some(next);
            }
        }
    }

    pub fn issuer<'a>(&'a self, ca: &'a ClusterCa, now: Timestamp) -> Issuer<'a> {
        Issuer {
            ca,
            options: &self.options,
            signatures: self.signatures.as_deref(),
            now,
        }
    }

    /// Tells whether a certificate in memory may be a placeholder.
    pub fn awaits_signatures(&self) -> bool {
        self.signatures
            .as_ref()
            .is_some_and(|signatures| signatures.are_awaited())
    }

    /// Returns every CA that a client port trusts or will trust.
    pub fn trusted_cas(&self) -> Vec<Certificate> {
        let own = self
            .ca
            .iter()
            .chain(&self.next_ca)
            .map(|ca| &ca.certificate);
        text::distinct(
            self.members
                .iter()
                .flat_map(|member| &member.trusted)
                .chain(own)
                .cloned(),
        )
    }

    /// Returns the credentials to call the cluster with. If the client certificate is missing or
    /// has expired, one is made for this run alone.
    pub fn credentials(&self, now: Timestamp) -> Credentials {
        let is_current = |pair: &&Identity| {
            pair.chain()
                .iter()
                .all(|certificate| certificate.not_after > now)
        };
        let stored = self.control_plane.client.as_ref();
        let made = || {
            let mut files = self.control_plane.clone();
            let issuer = self
                .issuer_of(Side::Client, stored, now)
                .ok()
                .filter(|issuer| issuer.ca.has_key())?;
            files.issue(&issuer, KeyPolicy::Keep).ok().and(files.client)
        };
        let borrowed = self
            .members
            .iter()
            .find_map(|member| member.pair(Side::Client));
        // It is not in the directory before a later step.
        let signed = || self.signatures.as_ref()?.answer(&Leaf::EtcdClient.name());
        let identity = stored
            .filter(is_current)
            .cloned()
            .or_else(made)
            .or(borrowed.filter(is_current).cloned());
        let identity = identity.or_else(signed).or(borrowed.cloned());
        Credentials {
            roots: Some(self.all_cas()),
            identity,
            ..Credentials::default()
        }
    }

    /// Returns the files of a rotation that has ended, the key first: a certificate alone can still
    /// be read.
    pub fn next_ca_files(&self) -> Vec<PathBuf> {
        let [_, next, _, next_peer] = authority::STEMS;
        [next, next_peer]
            .iter()
            .flat_map(|stem| {
                [
                    file_set::key(&self.path, stem),
                    file_set::encrypted_key(&self.path, stem),
                    file_set::certificate(&self.path, stem),
                ]
            })
            .collect()
    }

    /// Returns the key files of each CA whose place another has taken, which has no such file.
    pub fn outdated_ca_keys(&self, before: &FileSet) -> Vec<PathBuf> {
        let mut outdated = Vec::new();
        for (ca, stem) in [&self.ca, &self.next_ca, &self.peer_ca, &self.next_peer_ca]
            .into_iter()
            .zip(authority::STEMS)
        {
            let Some(ca) = ca else { continue };
            let mut after = FileSet::new();
            ca.put(&mut after, &self.path, stem);
            let files = [
                file_set::key(&self.path, stem),
                file_set::encrypted_key(&self.path, stem),
            ];
            outdated.extend(
                files
                    .into_iter()
                    .filter(|file| before.contains_key(file) && !after.contains_key(file)),
            );
        }
        outdated
    }
}
