//! Lays out the directory for a cluster that already runs, from its members' own files.

use kubeadm_config::certs::PemFile;
use member_config::{MemberConfig, SettingsFiles, Side};
use net::Scheme;
use pki::Identity;
use report::codes::{cert, change};
use report::{Command, Finding, Fix, Policy, Severity};

use super::adopted_layout::AdoptedLayout;
use super::member::MemberLayout;
use super::standard_layout::{self, Unconvertible};
use super::{
    Adoptee, ClusterCa, ClusterDirectory, Layout, MemberFiles, MemberName, MemberSettings, file_set,
};

/// Fills `cluster directory` with the members. It is of no use if the policy refuses the findings.
pub fn lay_out(
    cluster_dir: &mut ClusterDirectory,
    all: &[Adoptee],
    policy: &Policy,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for member in all {
        // What a dropped line was meant to say would take effect at the next restart, unasked.
        findings.extend(member.config.findings.iter().cloned());
        if !policy.upholds_error(&member.config.findings) {
            findings.extend(
                Adoption {
                    config: &member.config,
                    member,
                    all,
                }
                .add_to(cluster_dir)
                .err()
                .map(Finding::fatal),
            );
        }
    }
    if policy.refuses(&findings) {
        return findings;
    }
    for file in all.iter().flat_map(|member| &member.ca_keys) {
        for ca in [&mut cluster_dir.ca, &mut cluster_dir.peer_ca]
            .into_iter()
            .flatten()
        {
            ca.take_key(file);
        }
    }
    if let Err(error) = cluster_dir.align_standard_cluster_lists() {
        findings.push(Finding::from(error).fatal());
    }
    if cluster_dir
        .members
        .iter()
        .all(|member| member.has_tls(Side::Client))
    {
        cluster_dir.control_plane.trusted = cluster_dir.trusted_cas();
    }
    let is_live = all.iter().all(|member| member.is_on_its_host);
    if !is_live {
        findings.extend(left_out(all, cluster_dir));
    }
    findings.extend(handover(cluster_dir, is_live));
    findings.extend(cluster_dir.members.iter().filter_map(forced_new_cluster));
    findings
}

fn left_out(all: &[Adoptee], cluster_dir: &ClusterDirectory) -> Option<Finding> {
    all.iter().find_map(|Adoptee { config, .. }| {
        let peers = config
            .effective
            .initial_cluster()?
            .into_iter()
            .map(|peer| peer.name);
        let missing: Vec<_> = peers
            .filter(|name| cluster_dir.member(name).is_none())
            .collect();
        let message = format!(
            "initial-cluster also names {}, and no file was given for that member",
            text::list(&missing)
        );
        let fix = "unless it has since been removed, adopt into an empty directory again with a \
                   file for every member";
        let finding = change::ADOPT_UNSUPPORTED
            .finding(message, fix)
            .with_severity(Severity::Warning);
        (!missing.is_empty()).then(|| finding.at(config.effective.place("initial-cluster")))
    })
}

fn handover(cluster_dir: &ClusterDirectory, is_live: bool) -> Option<Finding> {
    let moving: Vec<_> = cluster_dir
        .members
        .iter()
        .filter(|member| member.adopted().is_none())
        .map(MemberFiles::name)
        .collect();
    if !moving.is_empty() {
        let user = cluster_dir
            .options
            .service_user
            .as_deref()
            .unwrap_or("root");
        let message = format!(
            "at the first restart, {} will move to the directory's unit, which runs {} as {user}",
            text::list(moving),
            cluster_dir.options.etcd_binary
        );
        let fix = "read members/NAME/etcd.service, and have --apply stop any old unit of another \
                   name, Pod or container";
        return Some(change::ADOPT_HANDOVER.finding(message, fix));
    }
    if is_live {
        return None;
    }
    let message = "the members stay in their own layout, and the place of each file on its host \
                   was guessed from the copies";
    Some(change::ADOPT_HANDOVER.finding(
        message,
        "make sure that members/NAME/host/ has each file at its path on the host",
    ))
}

fn forced_new_cluster(member: &MemberFiles) -> Option<Finding> {
    let settings = &member.settings.config().effective;
    if settings.is_on("force-new-cluster") != Some(true) {
        return None;
    }
    let message = format!(
        "member {} has force-new-cluster on, so its next start removes every other member",
        member.name()
    );
    let fix = Fix::run(Command::change("restart --unset force-new-cluster"))
        + "; until then no change restarts this member";
    let finding = change::ADOPT_UNSUPPORTED
        .finding(message, fix)
        .with_severity(Severity::Warning);
    Some(finding.at(settings.place("force-new-cluster")))
}

struct FoundPair<'a> {
    identity: Identity,
    certificate: &'a PemFile,
    key: &'a PemFile,
}

struct Adoption<'a> {
    config: &'a MemberConfig,
    member: &'a Adoptee,
    all: &'a [Adoptee],
}

impl Adoption<'_> {
    fn add_to(&self, cluster_dir: &mut ClusterDirectory) -> Result<(), Finding> {
        self.refuse_what_cannot_be_kept()?;
        // This also refuses a member whose name, URLs or data cannot be told, whichever layout it
        // gets.
        let converted = standard_layout::converted(self.config, |side| self.is_secure(side))
            .map_err(|gap| self.unconvertible(gap))?;
        let name = self.name(cluster_dir)?;
        let host = net::best_url(self.config.effective.advertised(Side::Peer)).map(|url| url.host);
        let host = host.ok_or_else(|| {
            self.unconvertible(Unconvertible::UnknownValue(Side::Peer.flags().advertise))
        })?;
        let placement = cluster_dir.place(&name, &host);

        let mut pairs = Vec::new();
        for side in self.tls_sides() {
            pairs.push((
                side,
                self.pair(side)
                    .ok_or_else(|| self.lacking(side.flags().certificate, "with its key "))?,
            ));
        }
        let mut member = match self.own_layout(cluster_dir, &pairs)? {
            Some((layout, files)) => MemberFiles::new(
                placement,
                MemberLayout::Adopted(layout),
                MemberSettings::new(&name, files)?,
            )?,
            None => {
                cluster_dir.standard_member(placement, standard_layout::env_text(&converted))?
            }
        };
        for (side, pair) in pairs {
            member.set_pair(side, pair.identity);
        }
        self.trust(cluster_dir, &mut member)?;
        if member.adopted().is_none() {
            for side in self.tls_sides() {
                member.use_pair(side)?;
                if self.config.effective.has(side.flags().ca) {
                    member.demand_certificates(side)?;
                }
            }
        }
        cluster_dir.members.push(member);
        Ok(())
    }

    fn name(&self, cluster_dir: &ClusterDirectory) -> Result<MemberName, Finding> {
        let name = self.config.effective.name().unwrap_or_default();
        let name: MemberName = name
            .parse()
            .map_err(|rule| self.refusal("name", "cannot be a directory's name", rule))?;
        if cluster_dir.member(&name).is_some() {
            return Err(self.refusal(
                "name",
                "is also used by another member",
                "give one file for each member".to_owned(),
            ));
        }
        Ok(name)
    }

    /// Returns the member's own layout with the certificate files that it uses, or None if it
    /// cannot keep that layout.
    fn own_layout(
        &self,
        cluster_dir: &ClusterDirectory,
        pairs: &[(Side, FoundPair)],
    ) -> Result<Option<(AdoptedLayout, SettingsFiles)>, Finding> {
        let Some((mut layout, files)) = self.member.layout.clone() else {
            return Ok(None);
        };
        if matches!(cluster_dir.options.layout, Layout::Local { .. }) {
            return Ok(None);
        }
        let mut used = Vec::new();
        for (side, pair) in pairs {
            let flags = side.flags();
            used.extend([(flags.certificate, pair.certificate), (flags.key, pair.key)]);
            used.extend(
                self.candidates(flags.ca)
                    .first()
                    .map(|file| (flags.ca, file)),
            );
        }
        // The certificate settings of a port without TLS do nothing, so those files are not ours to
        // manage.
        let is_in_use = |flag: &str| {
            self.tls_sides().any(|side| {
                [side.flags().certificate, side.flags().key, side.flags().ca].contains(&flag)
            })
        };
        layout.tls_paths.retain(|flag, _| is_in_use(flag));
        for (flag, file) in used {
            // A file in a volume or at a relative path has no place on the host to be replaced at.
            let Some(path) = layout.tls_paths.get(flag) else {
                return Ok(None);
            };
            layout.tls_texts.insert(
                path.clone(),
                String::from_utf8_lossy(file.bytes()?).into_owned(),
            );
        }
        let [client_key, peer_key] = Side::BOTH.map(|side| layout.tls_paths.get(side.flags().key));
        if client_key.is_some() && client_key == peer_key && !layout.shares_certificate() {
            let fix = "give each certificate a key file of its own".to_owned();
            return Err(self.refusal(
                Side::Peer.flags().key,
                "is also the key of another certificate",
                fix,
            ));
        }
        Ok(Some((layout, files)))
    }

    fn unconvertible(&self, gap: Unconvertible) -> Finding {
        match gap {
            Unconvertible::UnknownValue(flag) => self.refusal(
                flag,
                "cannot be determined from the files",
                "write the value itself".to_owned(),
            ),
            Unconvertible::UnknownPlace(flag) => {
                let fix = "in a copy of the file, set it to the absolute path on the member's \
                           host, and adopt that";
                self.refusal(flag, "is not a known path on the host", fix.to_owned())
            }
        }
    }

    fn refuse_what_cannot_be_kept(&self) -> Result<(), Finding> {
        let config = self.config;
        let settings = &self.config.effective;
        let whole = |predicate: String, fix: &str| {
            Err(change::ADOPT_UNSUPPORTED
                .finding(format!("member {} {predicate}", config.label()), fix)
                .at(&config.home))
        };
        if let Some(unread) = config.unread.first() {
            return whole(
                format!("may have more settings than were read: {unread}"),
                "name that file too, or pass --rootfs",
            );
        }
        if !config.execution.is_on_host_network() {
            return whole(
                "has a network of its own, and a unit would use the host's network".to_owned(),
                "move it to the host's network first",
            );
        }
        for side in Side::BOTH {
            let own_made = side.flags().auto_tls;
            let own_caller = side.flags().caller_certificate;
            if settings.is_on(own_made) == Some(true)
                && self.is_secure(side)
                && !settings.has(side.flags().certificate)
            {
                return Err(self.refusal(
                    own_made,
                    "makes certificates that no CA signed",
                    "move that port to http or to a CA first".to_owned(),
                ));
            }
            if settings.has(own_caller) {
                return Err(self.refusal(
                    own_caller,
                    "is a second pair for one port",
                    "use one pair with both usages for the port".to_owned(),
                ));
            }
        }
        Ok(())
    }

    /// Tells whether any member has https on this port. If none has, the port's TLS settings do
    /// nothing.
    fn is_secure(&self, side: Side) -> bool {
        let mut urls = self
            .all
            .iter()
            .flat_map(|other| other.config.effective.urls(side.flags().listen))
            .flatten();
        urls.any(|url| url.scheme == Scheme::Https)
    }

    fn tls_sides(&self) -> impl Iterator<Item = Side> {
        Side::BOTH.into_iter().filter(|&side| {
            self.is_secure(side) && self.config.effective.has(side.flags().certificate)
        })
    }

    fn candidates(&self, flag: &str) -> &[PemFile] {
        self.member.candidates.get(flag).map_or(&[], Vec::as_slice)
    }

    /// Returns a port's certificate and key, if they were found and are this member's.
    fn pair(&self, side: Side) -> Option<FoundPair<'_>> {
        let advertised = self.config.effective.advertised(side);
        for certificate in self.candidates(side.flags().certificate) {
            for key in self.candidates(side.flags().key) {
                let Ok(Some(identity)) = file_set::identity(certificate, key) else {
                    continue;
                };
                if self.member.is_on_its_host
                    || advertised
                        .iter()
                        .any(|url| identity.leaf.covers(&url.host.san()))
                {
                    return Some(FoundPair {
                        identity,
                        certificate,
                        key,
                    });
                }
            }
        }
        None
    }

    /// Takes what each port trusts. Without `--ca-cert`, the CA that signed the first member
    /// becomes the directory's.
    fn trust(
        &self,
        cluster_dir: &mut ClusterDirectory,
        member: &mut MemberFiles,
    ) -> Result<(), Finding> {
        let has_no_ca_file = self
            .tls_sides()
            .all(|side| self.candidates(side.flags().ca).is_empty());
        for side in self.tls_sides() {
            let flag = side.flags().ca;
            if has_no_ca_file {
                member.trusted = vec![
                    cluster_dir
                        .ca
                        .as_ref()
                        .ok_or_else(|| self.lacking(flag, ""))?
                        .certificate
                        .clone(),
                ];
            }
            let Some(file) = self.candidates(flag).first() else {
                continue;
            };
            let bundle = text::distinct(file.ca_bundle()?);
            member.take_bundle(side, bundle.clone());

            let candidates = bundle
                .iter()
                .map(|ca| ClusterCa::keyless(ca.clone(), &file.location));
            let signer =
                candidates.min_by_key(|ca| !member.pair(side).is_some_and(|pair| ca.signed(pair)));
            let slot = if side == Side::Peer && member.peer_trusted.is_some() {
                &mut cluster_dir.peer_ca
            } else {
                &mut cluster_dir.ca
            };
            *slot = slot.take().or(signer);
            if let Some(ca) = slot
                && !bundle.iter().any(|root| ca.is_below(root))
            {
                let message = format!(
                    "member {} does not trust the CA {}",
                    self.config.label(),
                    ca.certificate.subject
                );
                let fix = "adopt with the CA that the members have, or with none; members \
                           rotate-ca then moves them to another";
                return Err(cert::UNTRUSTED
                    .finding(message, fix)
                    .at(self.config.effective.place(flag)));
            }
        }
        Ok(())
    }

    fn refusal(&self, flag: &str, predicate: &str, fix: String) -> Finding {
        let settings = &self.config.effective;
        let message = format!(
            "{} of member {} {predicate}",
            settings.spell(flag),
            self.config.label()
        );
        change::ADOPT_UNSUPPORTED
            .finding(message, fix)
            .at(settings.place(flag))
    }

    fn lacking(&self, flag: &str, companion: &str) -> Finding {
        let fix = format!(
            "copy it {companion}beside {}, or read the hosts with --ssh",
            self.config.path.display()
        );
        Finding {
            code: &cert::FILE_MISSING,
            ..self.refusal(flag, "is not on this machine, or is another member's", fix)
        }
    }
}
