//! `--ssh`: puts a member's files on its host, and has systemd or the kubelet restart it.

use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use host::files::{Batch, FileMode, ReadError};
use host::{Host, Ssh, SshHosts};
use net::UrlHost;
use report::codes::change;
use report::{Finding, progress};
use text::{Version, shell};

use super::{
    Activation, Data, DataPaths, Deployment, FileRole, HostFile, HostLook, Runtime, Service, Stopped, Task, Visit,
    fingerprint, static_pod,
};

/// A removed member ends by itself, so the kubelet may be starting it again just as its manifest goes. That process
/// would make the data folder anew.
const LATE_START: Duration = Duration::from_secs(2);

pub struct OverSsh<'a> {
    pub hosts: &'a SshHosts,
    /// For a member to stop.
    pub timeout: Duration,
}

impl Runtime for OverSsh<'_> {
    fn is_automatic(&self) -> bool {
        true
    }

    fn interrupts(&self, activation: Activation) -> bool {
        activation == Activation::Restart
    }

    fn inspect(&self, visits: &[(Deployment, Visit)]) -> Vec<Finding> {
        let inspect = |(member, visit): &(Deployment, Visit)| match (
            self.reach(member).and_then(|ssh| obstacles(&ssh, member, *visit)),
            visit,
        ) {
            (Ok(()), _) => None,
            (Err(finding), Visit::Remove) => {
                progress::step(format!("{} will not be stopped: {}", member.name, finding.message));
                None
            }
            (Err(finding), _) => Some(finding),
        };
        SshHosts::each(visits, inspect).into_iter().flatten().collect()
    }

    fn install(&self, member: &Deployment, activation: Activation) -> Result<Option<Task>, Finding> {
        let ssh = self.reach(member)?;
        progress::step(format!("  installing the files of {} on {}", member.name, ssh.destination()));
        let failed = |why: String| ssh.failure(&format!("install member {}", member.name), &why);
        let before = if matches!(member.service(), Service::StaticPod(_)) {
            processes(&ssh, member).map_err(failed)?
        } else {
            Vec::new()
        };
        put_files(&ssh, member, activation).map_err(failed)?;
        match member.service() {
            Service::Unit(unit) => {
                let unit = shell(unit);
                let first = match activation {
                    Activation::Start => {
                        format!("systemctl enable --quiet --no-reload -- {unit}; systemctl daemon-reload")
                    }
                    Activation::Restart => format!("systemctl daemon-reload; systemctl stop -- {unit}"),
                    Activation::Reload => ":".to_owned(),
                };
                // A plain start would block until the member has a quorum. The engine does that waiting.
                ssh.sh_within(
                    &format!("trap '' HUP PIPE; {first}; systemctl start --no-block -- {unit}"),
                    self.timeout,
                )
                .map_err(failed)?;
            }
            Service::StaticPod(_) if activation == Activation::Restart => {
                self.await_end(&ssh, member, |process| before.contains(process), Duration::ZERO).map_err(failed)?
            }
            Service::StaticPod(_) => {}
        }
        Ok(None)
    }

    fn stop(&self, member: &Deployment) -> Result<Stopped, Finding> {
        obstacles(&self.reach(member)?, member, Visit::Remove)?;
        if !self.end(member)? {
            return Ok(Stopped::Done);
        }
        let ending = format!("removed-{}", text::stamp(Timestamp::now()));
        let moved = self.data(member)?.map(|data| data.set_aside(&ending)).transpose()?;
        Ok(moved.into_iter().flatten().next().map_or(Stopped::Done, Stopped::DataMoved))
    }

    /// All at once, since one that has lost its peers takes seconds to end.
    fn halt(&self, members: &[Deployment]) -> Result<Vec<Task>, Finding> {
        let end = |member: &Deployment| match member.service() {
            // The host may have been installed anew.
            Service::Unit(unit)
                if self
                    .reach(member)?
                    .sh(&format!("systemctl cat -- {} >/dev/null 2>&1 || echo none", shell(&unit)))
                    .is_ok_and(|said| said == "none") =>
            {
                Ok(false)
            }
            _ => self.end(member),
        };
        SshHosts::each(members, end).into_iter().try_for_each(|ended| ended.map(drop)).map(|()| Vec::new())
    }

    fn data(&self, member: &Deployment) -> Result<Option<Data>, Finding> {
        let paths = DataPaths::of(member).ok_or_else(|| {
            change::FOLDER_INVALID.finding(format!("member {} has no data-dir", member.name), "set it")
        })?;
        Ok(Some(Data { disk: Box::new(self.reach(member)?), paths, user: member.user.clone() }))
    }

    fn version_on(&self, name: &str, host: &UrlHost, program: &str) -> Result<Option<Version>, Finding> {
        let ssh = self.hosts.reach(name, &host.to_string())?;
        let said = ssh.sh(&format!("{} --version 2>&1", shell(program)));
        let version = said.iter().flat_map(|text| text.split_whitespace()).find_map(|word| word.parse().ok());
        version.map(Some).ok_or_else(|| {
            let why = said.err().unwrap_or("it tells no version".to_owned());
            let message = format!("{program} does not run on {}: {why}", ssh.destination());
            change::HOST_UNFIT.finding(message, "install etcd there, or name its path with --etcd-binary").fatal()
        })
    }

    fn look(&self, members: &[Deployment]) -> Vec<HostLook> {
        SshHosts::each(members, |member| HostLook::of(member, self.data(member)))
    }
}

impl OverSsh<'_> {
    /// The etcd on a host's PATH. What keeps us from seeing one, [`Runtime::inspect`] reports.
    pub fn installed_etcd(&self, name: &str, host: &UrlHost) -> Option<String> {
        self.hosts.reach(name, &host.to_string()).ok()?.sh("command -v etcd").ok()
    }

    fn reach(&self, member: &Deployment) -> Result<Ssh, Finding> {
        self.hosts.reach(&member.name, &member.host.to_string())
    }

    /// Stops the member for good. False if its host has none of its settings.
    fn end(&self, member: &Deployment) -> Result<bool, Finding> {
        let ssh = self.reach(member)?;
        let host: &dyn Host = &ssh;
        if !member.files.iter().any(|file| file.role == FileRole::Settings && host.exists(&file.path))
            && member.own_service.is_none()
        {
            return Ok(false);
        }
        progress::step(format!("  stopping {} on {}", member.name, ssh.destination()));
        let failed = |why: String| ssh.failure(&format!("stop member {}", member.name), &why);
        match member.service() {
            Service::Unit(unit) => drop(
                ssh.sh_within(&format!("systemctl disable --now -- {}", shell(unit)), self.timeout).map_err(failed)?,
            ),
            Service::StaticPod(manifest) => {
                let stamp = text::stamp(Timestamp::now());
                host.rename(&manifest, &host.unused_path(&static_pod::aside(&manifest), &format!("-{stamp}")))?;
                self.await_end(&ssh, member, |_| true, LATE_START).map_err(failed)?;
            }
        }
        Ok(true)
    }

    /// Until no old process has been seen for `quiet`. A kubelet takes its time to notice a manifest.
    fn await_end(
        &self,
        ssh: &Ssh,
        member: &Deployment,
        is_old: impl Fn(&String) -> bool,
        quiet: Duration,
    ) -> Result<(), String> {
        let (start, mut last_seen) = (Instant::now(), Instant::now());
        loop {
            let asked = Instant::now();
            match processes(ssh, member)?.iter().any(&is_old) {
                false if asked.duration_since(last_seen) >= quiet => return Ok(()),
                false => {}
                true if start.elapsed() > self.timeout => {
                    return Err("the kubelet did not end the old Pod within --wait".to_owned());
                }
                true => last_seen = Instant::now(),
            }
            std::thread::sleep(Duration::from_millis(500));
        }
    }
}

fn processes(ssh: &Ssh, member: &Deployment) -> Result<Vec<String>, String> {
    let is_named = |word: &String| word.trim_start_matches('-').strip_prefix("name=").unwrap_or(word) == member.name;
    Ok(ssh
        .processes("etcd")?
        .into_iter()
        .filter(|(.., words)| words.iter().any(is_named))
        .map(|(process, ..)| process)
        .collect())
}

fn obstacles(ssh: &Ssh, member: &Deployment, visit: Visit) -> Result<(), Finding> {
    let (name, host) = (&member.name, ssh.destination());
    let ask = |test: String| {
        ssh.sh(&format!("if {test}; then echo yes; fi"))
            .map(|said| said == "yes")
            .map_err(|why| ssh.failure("look around", &why))
    };
    let read = |file: &HostFile| match ssh.read(&file.path) {
        Err(ReadError::Missing) => Ok(None),
        other => other
            .map(|content| Some(String::from_utf8_lossy(&content).into_owned()))
            .map_err(|error| ssh.failure("look around", &format!("{} {error}", file.path.display()))),
    };
    let found = member.files.iter().map(|file| Ok((file, read(file)?))).collect::<Result<Vec<_>, Finding>>()?;
    let is_installed =
        found.iter().all(|(file, present)| present.as_deref().map(fingerprint) == Some(fingerprint(&file.content)));
    if visit == Visit::Install && !is_installed {
        let runs = match member.service() {
            Service::Unit(unit) => {
                ask(format!("systemctl is-active --quiet -- {}", shell(&unit)))?.then(|| format!("{unit} runs"))
            }
            Service::StaticPod(manifest) => {
                ask(format!("[ -e {} ]", shell(manifest.display())))?.then(|| format!("{} exists", manifest.display()))
            }
        };
        let data = member.data_dir.as_ref().filter(|folder| ssh.stat(&folder.join("member")).is_some());
        if let Some(sign) = runs.or(data.map(|folder| format!("{} holds data", folder.display()))) {
            let fix = "check the address; if that etcd is not needed, stop it and move its data directory away";
            return Err(change::HOST_OCCUPIED
                .finding(format!("{host} already has an etcd, which is not member {name}: {sign}"), fix)
                .fatal());
        }
    }
    let unfit = |what: String, fix: String| {
        Err(change::HOST_UNFIT.finding(format!("{host} cannot run member {name}: {what}"), fix).fatal())
    };
    if visit != Visit::Remove {
        let program = member.program.display();
        if member.own_service.is_none() && visit != Visit::Update && !ask(format!("[ -x {} ]", shell(&program)))? {
            return unfit(
                format!("{program} is not installed"),
                "install etcd there, or name its path with --etcd-binary".to_owned(),
            );
        }
        if let Some(user) = member.user.as_ref().filter(|user| user.parse::<u32>().is_err())
            && !ask(format!("id -- {} >/dev/null 2>&1", shell(user)))?
        {
            return unfit(format!("it has no user {user}"), format!("there: useradd --system {}", shell(user)));
        }
        let is_unmarkable = |file: &&HostFile| {
            member.service() == Service::StaticPod(file.path.clone())
                && static_pod::with_restart_mark(&file.content, Timestamp::UNIX_EPOCH).is_none()
        };
        if let Some(manifest) = member.files.iter().find(is_unmarkable) {
            return unfit(
                format!("{} has no block of metadata to note a restart in", manifest.path.display()),
                "write it as kubeadm does".to_owned(),
            );
        }
    }
    let predicate = |(file, present): &(&HostFile, Option<String>)| match present {
        Some(present) if !file.may_replace(present) => {
            Some((file.path.clone(), "is not a file that this folder has written or read"))
        }
        None if visit == Visit::Update && file.role == FileRole::Settings => {
            Some((file.path.clone(), "does not exist, so the member runs from other files"))
        }
        _ => None,
    };
    let Some((path, predicate)) = found.iter().find_map(predicate) else { return Ok(()) };
    let fix = "read the members again with kubeadm-etcd members adopt --refresh --ssh HOST --dir DIR; to overwrite it, add --allow host-changed";
    Err(change::HOST_CHANGED.finding(format!("{} on {host} {predicate}", path.display()), fix))
}

/// A file that is there keeps its owner and mode. The settings come last, since a kubelet acts on them at once.
fn put_files(ssh: &Ssh, member: &Deployment, activation: Activation) -> Result<(), String> {
    let (host, now): (&dyn Host, _) = (ssh, Timestamp::now());
    let own = |path: &Path| {
        member
            .user
            .as_ref()
            .map_or(String::new(), |user| format!("chown -- {} {}\n", shell(user), shell(path.display())))
    };
    if let Some(data) = member.data_dir.as_ref().filter(|_| activation == Activation::Start) {
        ssh.sh(&format!("mkdir -p -m 700 {}\n{}", shell(data.display()), own(data)))?;
    }
    let is_pod = matches!(member.service(), Service::StaticPod(_));
    let rounds: &[&[FileRole]] = match activation {
        Activation::Reload => &[&[FileRole::CertificateOrKey]],
        _ => &[&[FileRole::CertificateOrKey, FileRole::TrustedCas], &[FileRole::Settings]],
    };
    for roles in rounds {
        let (mut batch, mut give_away) = (Batch::default(), String::new());
        for file in member.files.iter().filter(|file| roles.contains(&file.role)) {
            let is_private = file.content.contains("PRIVATE KEY-----");
            // kubeadm's manifests are private too.
            let mode = match (host.exists(&file.path), is_private || (is_pod && file.role == FileRole::Settings)) {
                (true, _) => FileMode::Kept,
                (false, true) => FileMode::Private,
                (false, false) => FileMode::Public,
            };
            // Again each time, in case an earlier run was killed before it.
            if is_private && host.stat(&file.path).is_none_or(|stat| stat.owner == 0 && stat.mode == 0o600) {
                give_away += &own(&file.path);
            }
            let marked = (is_pod && file.role == FileRole::Settings)
                .then(|| static_pod::with_restart_mark(&file.content, now))
                .flatten();
            batch.write(&file.path, marked.unwrap_or_else(|| file.content.clone()), mode);
        }
        host.compare(&batch, now)
            .and_then(|changes| host.write(&changes, &member.install_dir))
            .map_err(|error| error.to_string())?;
        ssh.sh(&format!("{give_away}:"))?;
    }
    Ok(())
}
