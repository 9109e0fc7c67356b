//! Lays out the folder for a cluster that already runs, from its members' own files.

use std::path::Path;

use kubeadm_config::certs::PemFile;
use member_config::{MemberConfig, Side, Storage, ValueKind};
use net::Scheme;
use pki::{Certificate, Identity};
use report::codes::{cert, change};
use report::{Finding, Policy, Severity};

use super::{Adoptee, EnvFile, MemberFiles, MemberName, Site, SiteCa, file_set, member};

/// These say how the member was started once, and must not act at its next start.
const LEFT_BEHIND: [&str; 5] =
    ["config-file", "force-new-cluster", "discovery", "discovery-srv", "discovery-endpoints"];

/// The site is of no use if the policy refuses the findings.
pub fn lay_out(site: &mut Site, all: &[Adoptee], policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    for member in all {
        // What a dropped line was meant to say would take effect at the next restart, unasked.
        findings.extend(member.config.findings.iter().cloned());
        if !policy.upholds_error(&member.config.findings) {
            findings.extend(Adoption { config: &member.config, member, all }.add_to(site).err().map(Finding::fatal));
        }
    }
    if policy.refuses(&findings) {
        return findings;
    }
    for file in all.iter().flat_map(|member| &member.ca_keys) {
        for ca in [&mut site.ca, &mut site.peer_ca].into_iter().flatten() {
            ca.take_key(file);
        }
    }
    site.align_cluster_lists();
    for member in &mut site.members {
        if let Some(layout) = &mut member.own_layout {
            layout.followed = Some(member.env.clone());
        }
    }
    if site.members.iter().all(|member| member.has_tls(Side::Client)) {
        site.control_plane.trusted = site.trusted_cas();
    }
    let is_live = all.iter().all(|member| member.is_on_its_host);
    findings.extend(left_out(all, site).filter(|_| !is_live).into_iter().chain(handover(site, is_live)));
    findings
}

fn left_out(all: &[Adoptee], site: &Site) -> Option<Finding> {
    all.iter().find_map(|Adoptee { config, .. }| {
        let peers = config.effective.initial_cluster()?.into_iter().map(|peer| peer.name);
        let missing: Vec<_> = peers.filter(|name| site.member(name).is_none()).collect();
        let message = format!("initial-cluster also names {}, and no file was given for that", text::list(&missing));
        let fix = "unless it has since been removed, adopt into an empty folder again with a file for every member";
        let finding = change::ADOPT_UNSUPPORTED.finding(message, fix).with_severity(Severity::Warning);
        (!missing.is_empty()).then(|| finding.at(config.effective.place("initial-cluster")))
    })
}

fn handover(site: &Site, is_live: bool) -> Option<Finding> {
    let (user, program) = (site.options.service_user.as_deref().unwrap_or("root"), &site.options.etcd_binary);
    let unit = format!("the folder's unit, which runs {program} as {user}");
    let moving: Vec<_> =
        site.members.iter().filter(|member| member.own_layout.is_none()).map(MemberFiles::name).collect();
    if !moving.is_empty() {
        let fix =
            "read members/NAME/etcd.service, and have --apply stop any old unit of another name, Pod or container";
        return Some(
            change::ADOPT_HANDOVER
                .finding(format!("at the first restart, {} will move to {unit}", text::list(moving)), fix),
        );
    }
    let message = format!("the members stay in their own layout, unless an --apply program installs {unit}");
    (!is_live).then(|| {
        change::ADOPT_HANDOVER.finding(message, "see that members/NAME/host/ has each file at its path on the host")
    })
}

struct Adoption<'a> {
    config: &'a MemberConfig,
    member: &'a Adoptee,
    all: &'a [Adoptee],
}

impl Adoption<'_> {
    fn add_to(&self, site: &mut Site) -> Result<(), Finding> {
        self.refuse_what_cannot_be_kept()?;
        let name: MemberName =
            self.value("name")?.parse().map_err(|rule| self.refusal("name", "cannot be a folder's name", rule))?;
        if site.member(&name).is_some() {
            return Err(self.refusal(
                "name",
                "is that of another member too",
                "give one file for each member".to_owned(),
            ));
        }
        let env = self.env(&site.member_folder(&name).join(member::ENV_FILE))?;
        let (mut member, is_local) = (site.push_member(&name, env)?.clone(), site.local_data(&name).is_some());
        let mut layout = self.member.layout.clone().filter(|_| !is_local);
        let mut used = Vec::new();
        for side in self.tls_sides() {
            let (pair, files) =
                self.pair(side, &member).ok_or_else(|| self.lacking(side.flags().certificate, "with its key "))?;
            used.extend([side.flags().certificate, side.flags().key].into_iter().zip(files));
            member.set_pair(side, pair);
        }
        used.extend(
            self.tls_sides().filter_map(|side| Some((side.flags().ca, self.candidates(side.flags().ca).first()?))),
        );
        self.trust(site, &mut member)?;
        for side in self.tls_sides() {
            member.use_pair(side);
            if self.config.effective.has(side.flags().ca) {
                member.demand_certificates(side);
            }
        }
        if let Some(own) = &mut layout {
            own.tls_paths.retain(|flag, _| member.env.get(flag).is_some());
            let copy = |(flag, file): &(&str, &PemFile)| {
                Some((own.tls_paths.get(*flag)?.clone(), String::from_utf8(file.content.clone().ok()?).ok()?))
            };
            own.tls_files = used.iter().filter_map(copy).collect();
            let [client, peer] = Side::BOTH.map(|side| own.tls_paths.get(side.flags().key));
            if client.is_some() && client == peer && !own.shares_certificate() {
                return Err(self.refusal(
                    Side::Peer.flags().key,
                    "is also the key of another certificate",
                    "give each certificate a key file of its own".to_owned(),
                ));
            }
        }
        // A file in a volume or at a relative path has no place on the host to be replaced at.
        member.own_layout = layout.filter(|own| used.iter().all(|(flag, _)| own.tls_paths.contains_key(*flag)));
        site.members.pop();
        site.members.push(member);
        Ok(())
    }

    fn refuse_what_cannot_be_kept(&self) -> Result<(), Finding> {
        let (config, settings) = (self.config, &self.config.effective);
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
                "has a network of its own, where a unit would use the host's".to_owned(),
                "move it to the host's network first",
            );
        }
        for side in Side::BOTH {
            let (own_made, own_caller) = (side.flags().auto_tls, side.flags().caller_certificate);
            if settings.is_on(own_made) == Some(true) && self.is_secure(side) && !settings.has(side.flags().certificate)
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
                    "let one pair with both usages serve the port".to_owned(),
                ));
            }
        }
        Ok(())
    }

    fn env(&self, path: &Path) -> Result<EnvFile, Finding> {
        let mut env = EnvFile::new(path);
        let given =
            self.config.effective.given().filter(|setting| !setting.text.is_empty()).map(|setting| setting.flag);
        // These are written out even where the member relies on etcd's default.
        let urls = Side::BOTH.into_iter().flat_map(|side| [side.flags().listen, side.flags().advertise]);
        for flag in ["name", "data-dir"].into_iter().chain(urls) {
            env.set(flag, &self.value(flag)?);
        }
        env.set("data-dir", &self.host_path("data-dir")?);
        for flag in given.filter(|flag| !LEFT_BEHIND.contains(&flag.name)) {
            if !Side::BOTH.into_iter().any(|side| self.is_superseded(flag.name, side)) {
                env.set(
                    flag.name,
                    &if flag.kind == ValueKind::Path { self.host_path(flag.name)? } else { self.value(flag.name)? },
                );
            }
        }
        Ok(env)
    }

    /// The folder has its own certificate files, and keeps no TLS switch for a port without TLS.
    fn is_superseded(&self, flag: &str, side: Side) -> bool {
        let flags = side.flags();
        [flags.certificate, flags.key, flags.ca].contains(&flag)
            || ([flags.demands_certificate, flags.auto_tls].contains(&flag) && !self.is_secure(side))
    }

    fn value(&self, flag: &str) -> Result<String, Finding> {
        let text = self.config.effective.text(flag).filter(|text| !text.is_empty() && !text.contains(char::is_control));
        text.map(Into::into)
            .ok_or_else(|| self.refusal(flag, "cannot be told from the files", "write its value out".to_owned()))
    }

    /// A path as the member's host has it, since the unit runs outside any container.
    fn host_path(&self, flag: &str) -> Result<String, Finding> {
        let path = match self.config.execution.storage(&self.value(flag)?) {
            Storage::Host(path) => Some(path),
            Storage::Local(path) => std::path::absolute(path).ok(),
            Storage::Opaque | Storage::Scratch | Storage::Image => None,
        };
        let fix = "in a copy of the file, set it to the absolute path on the member's host, and adopt that";
        path.map(|path| path.display().to_string())
            .ok_or_else(|| self.refusal(flag, "is not a known place on the host", fix.to_owned()))
    }

    /// Whether any member has https on this port. If none has, the port's TLS settings do nothing.
    fn is_secure(&self, side: Side) -> bool {
        let mut urls = self.all.iter().flat_map(|other| other.config.effective.urls(side.flags().listen)).flatten();
        urls.any(|url| url.scheme == Scheme::Https)
    }

    fn tls_sides(&self) -> impl Iterator<Item = Side> {
        Side::BOTH
            .into_iter()
            .filter(|&side| self.is_secure(side) && self.config.effective.has(side.flags().certificate))
    }

    fn candidates(&self, flag: &str) -> &[PemFile] {
        self.member.candidates.get(flag).map_or(&[], Vec::as_slice)
    }

    /// None unless it was found, and is this member's.
    fn pair(&self, side: Side, member: &MemberFiles) -> Option<(Identity, [&PemFile; 2])> {
        let keys = self.candidates(side.flags().key);
        let files = self
            .candidates(side.flags().certificate)
            .iter()
            .flat_map(|certificate| keys.iter().map(move |key| [certificate, key]));
        let is_its = |leaf: &Certificate| {
            self.member.is_on_its_host || member.advertised(side).iter().any(|url| leaf.covers(&url.host.san()))
        };
        files
            .filter_map(|files| Some((file_set::identity(files[0], files[1]).ok()??, files)))
            .find(|(pair, _)| is_its(&pair.leaf))
    }

    /// Takes what each port trusts. Without `--ca-cert`, the CA that signed the first member becomes the folder's.
    fn trust(&self, site: &mut Site, member: &mut MemberFiles) -> Result<(), Finding> {
        let is_same = |one: &[Certificate], other: &[Certificate]| {
            one.len() == other.len() && one.iter().all(|ca| other.contains(ca))
        };
        for side in self.tls_sides() {
            let flag = side.flags().ca;
            let Some(file) = self.candidates(flag).first() else {
                if member.trusted.is_empty() && self.tls_sides().all(|side| self.candidates(side.flags().ca).is_empty())
                {
                    member.trusted = vec![site.ca.as_ref().ok_or_else(|| self.lacking(flag, ""))?.certificate.clone()];
                }
                continue;
            };
            let bundle = super::distinct(file.ca_bundle()?);
            let is_apart = side == Side::Peer && !member.trusted.is_empty() && !is_same(&bundle, &member.trusted);
            let (place, trusted) = if is_apart {
                (&mut site.peer_ca, member.peer_trusted.insert(Vec::new()))
            } else {
                (&mut site.ca, &mut member.trusted)
            };
            if trusted.is_empty() {
                trusted.clone_from(&bundle);
            }
            let cas = bundle.iter().map(|ca| SiteCa::keyless(ca.clone(), &file.location));
            let signer = cas.min_by_key(|ca| !member.pair(side).is_some_and(|pair| ca.signed(pair)));
            *place = place.take().or(signer);
            let is_untrusted = |ca: &&SiteCa| {
                pki::verify(&ca.certificates().collect::<Vec<_>>(), &bundle, &[], ca.certificate.not_before)
                    .untrusted_issuer()
                    .is_some()
            };
            if let Some(ca) = place.as_ref().filter(is_untrusted) {
                let message =
                    format!("member {} does not trust the CA {}", self.config.label(), ca.certificate.subject);
                let fix = "adopt with the CA that the members have, or with none; members rotate-ca then moves them to another";
                return Err(cert::UNTRUSTED.finding(message, fix).at(self.config.effective.place(flag)));
            }
        }
        Ok(())
    }

    fn refusal(&self, flag: &str, predicate: &str, fix: String) -> Finding {
        let settings = &self.config.effective;
        let message = format!("{} of member {} {predicate}", settings.spell(flag), self.config.label());
        change::ADOPT_UNSUPPORTED.finding(message, fix).at(settings.place(flag))
    }

    fn lacking(&self, flag: &str, companion: &str) -> Finding {
        let fix = format!("copy it {companion}beside {}, or read the hosts with --ssh", self.config.path.display());
        Finding {
            code: &cert::FILE_MISSING,
            ..self.refusal(flag, "is not on this machine, or is another member's", fix)
        }
    }
}
