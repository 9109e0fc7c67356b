//! Everything in a cluster folder, in memory. A change is made to a copy, and the difference is then written.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use jiff::Timestamp;

use etcd_client::Credentials;
use host::files::{Backup, Batch};
use host::{Host, SshOptions};
use kubeadm_config::certs::{Leaf, Signatures};
use member_config::Side;
use net::{Endpoint, Scheme};
use pki::{Certificate, Identity};
use report::codes::{cert, change};
use report::{Finding, Location};

use super::address::same_machine;
use super::control_plane::{self, ControlPlane};
use super::file_set::{self, FileSet};
use super::{
    ClusterFile, EnvFile, Folder, Issuer, KeyPolicy, Known, MemberFiles, MemberName, MemberSpec, MemberUrls, SiteCa,
    SiteOptions, Unknown, authority, batch_of, cluster_file, known, member,
};
use crate::runtime::{Deployment, HostFile, fingerprint};

#[derive(Clone, Debug)]
pub struct Site {
    /// Absolute.
    pub path: PathBuf,
    pub options: SiteOptions,
    /// None for a cluster without TLS.
    pub ca: Option<SiteCa>,
    /// The CA that a rotation is moving to.
    pub next_ca: Option<SiteCa>,
    /// The same two where the peer ports have a CA of their own.
    pub peer_ca: Option<SiteCa>,
    pub next_peer_ca: Option<SiteCa>,
    pub members: Vec<MemberFiles>,
    pub control_plane: ControlPlane,
    /// The hosts of the API servers that use the cluster.
    pub control_planes: Vec<String>,
    /// How the hosts were last logged in to.
    pub ssh: Option<SshOptions>,
    pub known: Known,
    /// Not stored: each command names its signer.
    pub signatures: Option<Rc<Signatures>>,
    pub(super) unknown: Unknown,
}

impl Site {
    pub fn empty(path: &Path, options: SiteOptions) -> Result<Self, Finding> {
        let (ca, next_ca, peer_ca, next_peer_ca, members, control_plane, control_planes, ssh, known, unknown) =
            Default::default();
        Ok(Self {
            path: super::absolute(path)?,
            options,
            ca,
            next_ca,
            peer_ca,
            next_peer_ca,
            members,
            control_plane,
            control_planes,
            ssh,
            known,
            signatures: None,
            unknown,
        })
    }

    pub fn read(host: &dyn Host, folder: &Folder) -> Result<Self, Finding> {
        let (site, faults) = Self::salvage(host, folder);
        if let Some(fault) = faults.into_iter().next() {
            return Err(fault);
        }
        if site.ca.is_none() && site.members.iter().any(|member| !member.tls_sides().is_empty()) {
            let file = file_set::certificate(&site.path, authority::CURRENT);
            let message = format!("{} is missing, while the members have certificates from a CA", file.display());
            let fix = "restore ca/; if the key is lost, copy a member's pki/ca.crt there and run members rotate-ca";
            return Err(cert::PAIR_INCOMPLETE.finding(message, fix).at(&Location::of_file(file)));
        }
        Ok(site)
    }

    /// The parts that can be read, which is enough to call the cluster, and what is wrong with the others.
    pub fn salvage(host: &dyn Host, Folder { path, cluster_file }: &Folder) -> (Self, Vec<Finding>) {
        let mut faults = Vec::new();
        let [ca, next_ca, peer_ca, next_peer_ca] =
            authority::STEMS.map(|stem| SiteCa::read(host, path, stem).map_err(|fault| faults.push(fault)).ok()?);
        let members = cluster_file
            .members
            .iter()
            .map(|placement| MemberFiles::read(host, &member::folder(path, &placement.name), placement.clone()));
        let members = members.filter_map(|member| member.map_err(|fault| faults.push(fault)).ok()).collect();
        let control_plane = ControlPlane::read(host, &path.join(control_plane::FOLDER)).unwrap_or_else(|fault| {
            faults.push(fault);
            ControlPlane::default()
        });
        let known = Known::read(host, path).unwrap_or_else(|fault| {
            faults.push(fault);
            Known::default()
        });
        let (path, ClusterFile { options, control_planes, ssh, unknown, .. }) = (path.clone(), cluster_file.clone());
        (
            Self {
                path,
                options,
                ca,
                next_ca,
                peer_ca,
                next_peer_ca,
                members,
                control_plane,
                control_planes,
                ssh,
                known,
                signatures: None,
                unknown,
            },
            faults,
        )
    }

    /// What a command names takes the place of what the folder has.
    pub fn take_choices(&mut self, control_planes: &[String], ssh: Option<&SshOptions>) {
        if !control_planes.is_empty() {
            self.control_planes = super::distinct(control_planes.iter().cloned());
        }
        self.ssh = ssh.cloned().or(self.ssh.take()).filter(|ssh| *ssh != SshOptions::default());
    }

    pub fn deployment(&self, member: &MemberFiles) -> Deployment {
        let (name, install_dir) = (member.name().to_string(), member.placement.install_dir.as_path().to_owned());
        let known = |path: &PathBuf| {
            self.known.files.get(&name).and_then(|files| files.get(path)).into_iter().flatten().cloned().collect()
        };
        let layout = member.own_layout.as_ref();
        Deployment {
            host: member.address.peer.host.clone(),
            folder: if self.local_data(member.name()).is_some() {
                install_dir.clone()
            } else {
                self.member_folder(member.name())
            },
            install_dir,
            unit: member.placement.unit.to_string(),
            own_service: layout.map(|layout| layout.service.clone()),
            files: member
                .host_files()
                .into_iter()
                .map(|(path, content, role)| HostFile { known: known(&path), path, content, role })
                .collect(),
            program: self.options.etcd_binary.as_path().to_owned(),
            user: layout.map_or(self.options.service_user.as_deref().map(str::to_owned), |layout| layout.user.clone()),
            data_dir: member.env.get("data-dir").map(PathBuf::from),
            wal_dir: member.env.get("wal-dir").map(PathBuf::from),
            name,
        }
    }

    /// Ends an edit: members in their own layout get it in their own files, and the folder notes what it now holds.
    pub fn settle(&mut self) -> Result<(), Finding> {
        for member in &mut self.members {
            member.follow()?;
            for (path, content, _) in member.host_files() {
                self.known.note_file(member.name(), &path, fingerprint(&content));
            }
            for pair in Side::BOTH.into_iter().filter_map(|side| member.pair(side)) {
                self.known.note_certificate(&pair.leaf);
            }
        }
        Ok(())
    }

    pub fn member(&self, name: &str) -> Option<&MemberFiles> {
        self.members.iter().find(|member| &**member.name() == name)
    }

    pub fn member_folder(&self, name: &MemberName) -> PathBuf {
        member::folder(&self.path, name)
    }

    /// A member's data directory, where that is inside the folder.
    pub fn local_data(&self, name: &MemberName) -> Option<PathBuf> {
        matches!(self.options.layout, super::Layout::Local { .. })
            .then(|| self.options.layout.data_dir(name).as_path().to_owned())
    }

    /// A member's data directory, where that is not inside the folder.
    pub fn remote_data(&self, member: &MemberFiles) -> Option<String> {
        let is_remote = |data: &&str| self.local_data(member.name()).is_none_or(|inside| inside.as_os_str() != *data);
        member.env.get("data-dir").filter(is_remote).map(str::to_owned)
    }

    pub fn control_plane_folder(&self) -> PathBuf {
        self.path.join(control_plane::FOLDER)
    }

    pub fn addresses(&self) -> Vec<MemberUrls> {
        self.members.iter().map(|member| member.address.clone()).collect()
    }

    /// Places a member with these settings, and adds it.
    pub(super) fn push_member(&mut self, name: &MemberName, env: EnvFile) -> Result<&mut MemberFiles, Finding> {
        let (host, layout) = (env.address()?.peer.host, &self.options.layout);
        let shares_host = self.members.iter().any(|other| same_machine(&other.address.peer.host, &host, layout));
        Ok(self.members.push_mut(MemberFiles::new(layout.place(name, shares_host), env, &self.options)?))
    }

    /// Adds a member with the settings, the schemes and the CAs of the first one.
    pub fn add_member(&mut self, spec: &MemberSpec, now: Timestamp) -> Result<(), Finding> {
        /// What belongs to one host, or would start another cluster.
        const NOT_SHARED: [&str; 6] = [
            "wal-dir",
            "listen-metrics-urls",
            "listen-client-http-urls",
            "force-new-cluster",
            "discovery",
            "discovery-srv",
        ];
        let before = self.clone();
        let Some(model) = before.members.first() else { return Ok(()) };
        let address = spec.address(model.address.ports(), &self.addresses(), &self.options.layout)?;
        let mut env = model.env.clone();
        for flag in NOT_SHARED {
            env.unset(flag);
        }
        member::set_identity(&mut env, &spec.name, &address, &self.options);
        let member = self.push_member(&spec.name, env)?;
        member.trusted.clone_from(&model.trusted);
        member.peer_trusted.clone_from(&model.peer_trusted);
        // A second member on a host cannot have the first one's paths, and the hosts of a migration have no kubelet.
        let is_alike = &*member.placement.unit == "etcd" && !before.is_stacked(model.name());
        if let Some(layout) = model.own_layout.as_ref().filter(|_| is_alike) {
            member.own_layout =
                Some(layout.for_another(
                    [model.name(), &spec.name],
                    [model.address.peer.host.to_string(), spec.host.to_string()],
                ));
            let data_dir = model.env.get("data-dir").ok_or_else(|| {
                change::FOLDER_INVALID.finding(format!("member {} has no data-dir", model.name()), "set it")
            })?;
            let own_dir =
                Path::new(data_dir).ends_with(&**model.name()).then(|| Path::new(data_dir).with_file_name(&*spec.name));
            member.env.set("data-dir", &own_dir.map_or(data_dir.to_owned(), |folder| folder.display().to_string()));
        }
        for side in Side::BOTH {
            member.set_schemes(side, &model.schemes(side));
            if model.has_tls(side) {
                member.use_pair(side);
                member.issue(side, &before.issuer_of(side, model.pair(side), now)?, KeyPolicy::Replace)?;
            }
            if model.demands_certificates(side) {
                member.demand_certificates(side);
            }
        }
        member.address = member.env.address()?;
        self.note_new_membership();
        Ok(())
    }

    pub fn remove_member(&mut self, name: &str) {
        self.members.retain(|member| &**member.name() != name);
        self.known.member_ids.remove(name);
        self.note_new_membership();
        self.publish();
    }

    /// From now on a member that loses its data must not found a cluster of its own.
    pub fn note_new_membership(&mut self) {
        self.align_cluster_lists();
        for member in &mut self.members {
            member.env.set("initial-cluster-state", "existing");
        }
    }

    pub fn next_ca_of(&self, side: Side) -> Option<&SiteCa> {
        if side == Side::Peer && self.peer_ca.is_some() { self.next_peer_ca.as_ref() } else { self.next_ca.as_ref() }
    }

    /// Every CA of either port that the folder knows.
    pub fn all_cas(&self) -> Vec<Certificate> {
        let for_peers = self.peer_ca.iter().chain(&self.next_peer_ca).map(|ca| &ca.certificate);
        let trusted =
            self.members.iter().flat_map(|member| member.trusted_on(Side::Peer)).chain(&self.control_plane.trusted);
        super::distinct(self.trusted_cas().into_iter().chain(for_peers.chain(trusted).cloned()))
    }

    /// The CA to sign a successor of this pair with: during a rotation, the one that signed it.
    pub fn issuer_of(&self, side: Side, pair: Option<&Identity>, now: Timestamp) -> Result<Issuer<'_>, Finding> {
        let next = self.next_ca_of(side).filter(|next| pair.is_some_and(|pair| next.signed(pair)));
        let ca =
            next.or(self.peer_ca.as_ref().filter(|_| side == Side::Peer)).or(self.ca.as_ref()).ok_or_else(|| {
                change::OUT_OF_ORDER
                    .finding("the cluster has no TLS, and so no CA", "run kubeadm-etcd members enable-tls")
            })?;
        Ok(self.issuer(ca, now))
    }

    pub fn issuer<'a>(&'a self, ca: &'a SiteCa, now: Timestamp) -> Issuer<'a> {
        Issuer { ca, options: &self.options, signatures: self.signatures.as_deref(), now }
    }

    /// Whether a certificate in memory may be a stand-in.
    pub fn awaits_signatures(&self) -> bool {
        self.signatures.as_ref().is_some_and(|signatures| signatures.are_awaited())
    }

    /// Every CA that a client port trusts or will trust.
    pub fn trusted_cas(&self) -> Vec<Certificate> {
        let own = self.ca.iter().chain(&self.next_ca).map(|ca| &ca.certificate);
        super::distinct(self.members.iter().flat_map(|member| &member.trusted).chain(own).cloned())
    }

    /// What to call the cluster with. If the client certificate is missing or has expired, one is made for this run alone.
    pub fn credentials(&self, now: Timestamp) -> Credentials {
        let is_current = |pair: &&Identity| pair.chain().iter().all(|certificate| certificate.not_after > now);
        let stored = self.control_plane.client.as_ref();
        let made = || {
            let mut files = self.control_plane.clone();
            let issuer = self.issuer_of(Side::Client, stored, now).ok().filter(|issuer| issuer.ca.has_key())?;
            files.issue(&issuer, KeyPolicy::Keep).ok().and(files.client)
        };
        let borrowed = self.members.iter().find_map(|member| member.pair(Side::Client));
        // It is not in the folder before a later step.
        let signed = || self.signatures.as_ref()?.answer(&Leaf::EtcdClient.name());
        let identity = stored.filter(is_current).cloned().or_else(made).or(borrowed.filter(is_current).cloned());
        let identity = identity.or_else(signed).or(borrowed.cloned());
        Credentials { roots: Some(self.all_cas()), identity, login: None }
    }

    /// The files of a rotation that has ended, the key first: a certificate alone can still be read.
    pub fn next_ca_files(&self) -> Vec<PathBuf> {
        let [_, next, _, next_peer] = authority::STEMS;
        [next, next_peer]
            .iter()
            .flat_map(|stem| [file_set::key(&self.path, stem), file_set::certificate(&self.path, stem)])
            .collect()
    }

    /// The files that hold the key of a CA whose place one without a key has taken.
    pub fn outdated_ca_keys(&self, before: &FileSet) -> Vec<PathBuf> {
        let cas = [&self.ca, &self.next_ca, &self.peer_ca, &self.next_peer_ca].into_iter().zip(authority::STEMS);
        let keyless = cas.filter(|(ca, _)| ca.as_ref().is_some_and(|ca| !ca.has_key()));
        keyless.map(|(_, stem)| file_set::key(&self.path, stem)).filter(|file| before.contains_key(file)).collect()
    }

    /// Gives every member the same `initial-cluster`. etcd reads it only when its data directory is empty.
    pub fn align_cluster_lists(&mut self) {
        let list = self.cluster_list(&[]);
        for member in &mut self.members {
            member.env.set("initial-cluster", &list);
        }
    }

    /// For a member that joins before these do.
    pub fn shorten_cluster_list(&mut self, name: &str, absent: &[MemberName]) {
        let list = self.cluster_list(absent);
        if let Some(member) = self.members.iter_mut().find(|member| &**member.name() == name) {
            member.env.set("initial-cluster", &list);
        }
    }

    fn cluster_list(&self, absent: &[MemberName]) -> String {
        let entries = |member: &MemberFiles| {
            member.advertised(Side::Peer).iter().map(|url| format!("{}={url}", member.name())).collect::<Vec<_>>()
        };
        let present = self.members.iter().filter(|member| !absent.contains(member.name()));
        present.flat_map(entries).collect::<Vec<_>>().join(",")
    }

    /// What the API servers should call: https once every member serves it and they have the files for it.
    pub fn client_endpoints(&self) -> Vec<Endpoint> {
        let all_serve = |scheme| self.members.iter().all(|member| member.schemes(Side::Client).contains(&scheme));
        let is_ready = all_serve(Scheme::Https) && !self.control_plane.trusted.is_empty();
        let scheme = if is_ready || !all_serve(Scheme::Http) { Scheme::Https } else { Scheme::Http };
        let has_external = self.members.iter().any(|member| !self.is_stacked(member.name()));
        let called = self.members.iter().filter(|member| !has_external || !self.is_stacked(member.name()));
        called.map(|member| member.address.client.with_scheme(scheme)).collect()
    }

    /// Whether a migration is taking this member out.
    pub fn is_stacked(&self, name: &str) -> bool {
        self.known.migration.as_ref().is_some_and(|record| record.stacked.iter().any(|stacked| stacked == name))
    }

    /// Whether `kubeadm.yaml` lists the members as they are now.
    pub fn is_published(&self) -> bool {
        self.control_plane.config == Some(self.control_plane.config_for(&self.client_endpoints(), &self.options.layout))
    }

    pub fn publish(&mut self) {
        self.control_plane.config = Some(self.control_plane.config_for(&self.client_endpoints(), &self.options.layout));
    }

    pub fn files(&self) -> Result<FileSet, Finding> {
        let mut files =
            FileSet::from([(self.path.join(cluster_file::FILE), cluster_file::json_text(&ClusterFile::of(self))?)]);
        for (ca, stem) in [&self.ca, &self.next_ca, &self.peer_ca, &self.next_peer_ca].into_iter().zip(authority::STEMS)
        {
            if let Some(ca) = ca {
                ca.put(&mut files, &self.path, stem);
            }
        }
        for member in &self.members {
            files.extend(member.files(&self.member_folder(member.name()))?);
        }
        if self.known != Known::default() {
            files.insert(self.path.join(known::FILE), cluster_file::json_text(&self.known)?);
        }
        self.control_plane.put(&mut files, &self.control_plane_folder());
        Ok(files)
    }

    /// Plans the files that differ from `before`. A key that is replaced is backed up, a CA's within `ca/`.
    pub fn plan_writes(&self, before: &FileSet) -> Result<Batch, Finding> {
        let mut batch =
            batch_of(self.files()?.into_iter().filter(|(path, text)| before.get(path) != Some(text)).collect());
        for entry in &mut batch.0 {
            entry.backup = match entry.path.parent().and_then(|parent| parent.strip_prefix(&self.path).ok()) {
                Some(relative) if relative == Path::new("ca") => Backup::Beside,
                Some(relative) if file_set::is_key(&entry.content) => {
                    Backup::In(self.path.join("backups").join(relative))
                }
                _ => Backup::None,
            };
        }
        Ok(batch)
    }
}
