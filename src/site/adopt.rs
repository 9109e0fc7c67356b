//! Lays out the folder for a cluster that already runs, from its members' own files.

use std::path::Path;

use super::{EnvFile, MemberFiles, MemberName, Site, SiteCa, file_set, member};
use crate::certs::PemFile;
use crate::codes::{cert, change};
use crate::config::member::{MemberConfig, Side, Storage, ValueKind};
use crate::host::Host;
use crate::net::Scheme;
use crate::pki::{self, Certificate, Identity};
use crate::report::{Finding, Policy, Severity};
use crate::text;

/// These say how the member was started once, and must not act at its next start.
const LEFT_BEHIND: [&str; 5] =
    ["config-file", "force-new-cluster", "discovery", "discovery-srv", "discovery-endpoints"];

/// The site is of no use if the policy refuses the findings.
pub fn lay_out(site: &mut Site, configs: &[MemberConfig], host: &dyn Host, policy: &Policy) -> Vec<Finding> {
    let mut findings = Vec::new();
    for config in configs {
        // What a dropped line was meant to say would take effect at the next restart, unasked.
        findings.extend(config.findings.iter().cloned());
        if !policy.upholds_error(&config.findings) {
            findings.extend(Adoptee { config, all: configs, host }.add_to(site).err().map(Finding::fatal));
        }
    }
    if !policy.refuses(&findings) {
        findings.extend(left_out(configs, site).into_iter().chain([handover(site)]));
        site.align_cluster_lists();
        if site.members.iter().all(|member| member.has_tls(Side::Client)) {
            site.control_plane.trusted = site.trusted_cas();
        }
    }
    findings
}

fn left_out(configs: &[MemberConfig], site: &Site) -> Option<Finding> {
    configs.iter().find_map(|config| {
        let peers = config.effective.initial_cluster()?.into_iter().map(|peer| peer.name);
        let missing: Vec<_> = peers.filter(|name| site.member(name).is_none()).collect();
        let message = format!("initial-cluster also names {}, and no file was given for that", text::list(&missing));
        let fix = "unless it has since been removed, adopt into an empty folder again with a file for every member";
        let finding = change::ADOPT_UNSUPPORTED.finding(message, fix).with_severity(Severity::Warning);
        (!missing.is_empty()).then(|| finding.at(config.effective.place("initial-cluster")))
    })
}

fn handover(site: &Site) -> Finding {
    let user = site.options.service_user.as_deref().unwrap_or("root");
    change::ADOPT_HANDOVER.finding(
        format!(
            "at its first restart each member moves to the folder's unit, which runs {} as {user}",
            site.options.etcd_binary
        ),
        "read members/NAME/etcd.service, and have --apply stop any old unit of another name, Pod or container",
    )
}

struct Adoptee<'a> {
    config: &'a MemberConfig,
    all: &'a [MemberConfig],
    host: &'a dyn Host,
}

impl Adoptee<'_> {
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
        let trusted = self.trusted(&mut site.ca)?;
        let can_issue = site.ca.as_ref().is_some_and(SiteCa::has_key);
        let member = site.push_member(&name, env)?;
        member.trusted = trusted;
        for side in self.tls_sides() {
            member.use_pair(side);
            if self.config.effective.has(side.flags().ca) {
                member.demand_certificates(side);
            }
            match self.pair(side, member) {
                Some(pair) => member.set_pair(side, pair),
                None if can_issue => {}
                None => return Err(self.lacking(side.flags().certificate, "with its key ", "--ca-cert and --ca-key")),
            }
        }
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
        let mut urls = self.all.iter().flat_map(|config| config.effective.urls(side.flags().listen)).flatten();
        urls.any(|url| url.scheme == Scheme::Https)
    }

    fn tls_sides(&self) -> impl Iterator<Item = Side> {
        Side::BOTH
            .into_iter()
            .filter(|&side| self.is_secure(side) && self.config.effective.has(side.flags().certificate))
    }

    /// The files of several hosts have the same paths, so one that lies beside the member's own file comes first.
    fn candidates(&self, flag: &str) -> Vec<PemFile> {
        let Some(named) = self.config.effective.text(flag) else { return Vec::new() };
        let Some(name) = Path::new(&*named).file_name() else { return Vec::new() };
        let beside = [self.config.folder().join(name), self.config.folder().join("pki").join(name)];
        let paths = beside.into_iter().chain(self.config.execution.storage(&named).on_disk(self.host));
        paths.map(|path| PemFile::read(self.host, &path)).filter(|file| file.content.is_ok()).collect()
    }

    /// None unless it is on this machine, and is this member's.
    fn pair(&self, side: Side, member: &MemberFiles) -> Option<Identity> {
        let (certificates, keys) = (self.candidates(side.flags().certificate), self.candidates(side.flags().key));
        let pairs = certificates
            .iter()
            .flat_map(|certificate| keys.iter().map(move |key| file_set::identity(certificate, key)));
        let is_its = |leaf: &Certificate| member.advertised(side).iter().any(|url| leaf.covers(&url.host.san()));
        pairs.flatten().flatten().find(|pair| is_its(&pair.leaf))
    }

    /// What the member trusts. Without `--ca-cert`, the first member's CA becomes the folder's, with no key.
    fn trusted(&self, ca: &mut Option<SiteCa>) -> Result<Vec<Certificate>, Finding> {
        let flags: Vec<_> = self.tls_sides().map(|side| side.flags().ca).collect();
        let found: Vec<_> =
            flags.iter().filter_map(|flag| Some((flag, self.candidates(flag).into_iter().next()?))).collect();
        let Some((flag, file)) = found.first() else {
            let of_ca =
                |flag: &&str| Ok(ca.as_ref().ok_or_else(|| self.lacking(flag, "", "--ca-cert"))?.certificate.clone());
            return flags.iter().take(1).map(of_ca).collect();
        };
        let bundle = super::distinct(file.ca_bundle()?);
        for (other_flag, other) in &found {
            let other = super::distinct(other.ca_bundle()?);
            if other.len() != bundle.len() || !other.iter().all(|ca| bundle.contains(ca)) {
                let fix =
                    "a cluster folder has one list of CAs for both ports: put the same into both files".to_owned();
                return Err(self.refusal(other_flag, &format!("holds other CAs than {flag}"), fix));
            }
        }
        let ca = match ca {
            Some(ca) => ca,
            None => ca.insert(SiteCa::from_files(file, None)?),
        };
        if pki::verify(&ca.certificates().collect::<Vec<_>>(), &bundle, &[], ca.certificate.not_before)
            .untrusted_issuer()
            .is_some()
        {
            let message = format!("member {} does not trust the CA {}", self.config.label(), ca.certificate.subject);
            let fix =
                "adopt with the CA that the members have, or with none; members rotate-ca then moves them to another";
            return Err(cert::UNTRUSTED.finding(message, fix).at(self.config.effective.place(flag)));
        }
        Ok(bundle)
    }

    fn refusal(&self, flag: &str, predicate: &str, fix: String) -> Finding {
        let settings = &self.config.effective;
        let message = format!("{} of member {} {predicate}", settings.spell(flag), self.config.label());
        change::ADOPT_UNSUPPORTED.finding(message, fix).at(settings.place(flag))
    }

    fn lacking(&self, flag: &str, companion: &str, alternative: &str) -> Finding {
        let fix = format!("copy it {companion}beside {}, or pass {alternative}", self.config.path.display());
        Finding {
            code: &cert::FILE_MISSING,
            ..self.refusal(flag, "is not on this machine, or is another member's", fix)
        }
    }
}
