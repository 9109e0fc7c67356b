//! Fixes for a running cluster. One that has a command ends in it, ready to paste, and aimed at a
//! member that answers.

use std::path::PathBuf;

use etcd_client::{Answer, Member, Read};
use net::{Endpoint, Scheme, best_url};
use observe::external_etcd::ClientFiles;
use observe::{ClusterState, MemberState, leads_to};
use report::{Command, Fix};
use text::shell;

/// Returns the fix for a lost quorum.
pub fn recovery() -> Fix {
    Fix::run(Command::change("recover"))
        + "; it starts the stopped members, or else rebuilds the cluster from the newest data that is left"
}

/// Returns the fix for a member whose data or host is lost, while the others have a quorum.
pub fn replacement(name: &str) -> Command {
    Command::change(format!("replace {}", shell(name)))
}

/// Returns the command that names the cause when a control plane's API server does not work.
pub fn check_of(host: &str) -> Command {
    Command::Line(format!("kubeadm-etcd check --ssh {}", shell(host)))
}

/// This is the CA, the certificate and the key that etcd was called with.
pub type ClientPaths = [Option<PathBuf>; 3];

pub fn paths_of(files: &ClientFiles) -> ClientPaths {
    files
        .files
        .each_ref()
        .map(|file| Some(file.as_ref()?.path.clone()))
}

#[derive(Clone, Copy)]
pub struct Advice<'a> {
    pub state: &'a ClusterState,
    pub files: &'a ClientPaths,
}

impl<'a> Advice<'a> {
    /// The commands then leave the certificates to the user's own `ETCDCTL_` variables.
    pub fn without_files(state: &'a ClusterState) -> Self {
        Self {
            state,
            files: &[None, None, None],
        }
    }

    /// Returns a script as one command. It sets variables in a subshell, since etcdctl refuses a
    /// flag whose variable is set.
    pub fn command(&self, to: &Endpoint, script: &str) -> Command {
        let assignments: Vec<_> = self
            .client_settings(to)
            .map(|(name, value)| format!("ETCDCTL_{}={}", name.to_uppercase(), shell(value)))
            .collect();
        Command::Shell(format!("(export {}; {script})", assignments.join(" ")))
    }

    /// Returns the command that saves a snapshot into the working directory.
    fn save_snapshot(&self, from: &Endpoint) -> Command {
        let flags = self
            .client_settings(from)
            .flat_map(|(name, value)| [format!("--{name}"), value]);
        Command::own(
            ["snapshot", "save", "."]
                .map(String::from)
                .into_iter()
                .chain(flags),
        )
    }

    /// Returns etcdctl's flags for an endpoint, each without its dashes and with its value.
    fn client_settings(&self, to: &Endpoint) -> impl Iterator<Item = (&'static str, String)> {
        let answers = || self.state.members.iter().filter_map(MemberState::answer);
        let is_limited =
            |answer: &Answer| answer.rights.is_some() || matches!(answer.read, Read::Denied(_));
        let login = self
            .state
            .members
            .iter()
            .find_map(|member| member.credentials.login.as_ref());
        let user = if answers().any(is_limited) {
            Some("root")
        } else {
            login.map(|login| login.user.as_str())
        };
        let names: &[&str] = if to.scheme == Scheme::Https {
            &["cacert", "cert", "key"]
        } else {
            &[]
        };
        let files = names.iter().copied().zip(self.files);
        std::iter::once(("endpoints", to.to_string()))
            .chain(
                files.filter_map(|(name, path)| Some((name, path.as_ref()?.display().to_string()))),
            )
            .chain(user.map(|user| ("user", user.to_owned())))
    }

    /// Returns where a change can be sent. Returns None without a quorum.
    pub fn healthy_member(&self) -> Option<&'a Endpoint> {
        self.state.healthy_member()?.endpoint()
    }

    /// Returns where a voter serves clients: the URL at which it answered, or else the best that it
    /// advertises. Returns None for one that was asked in vain, or that the others have lost.
    pub fn serving_url(&self, listed: &Member) -> Option<Endpoint> {
        match self.state.call_to(listed) {
            _ if listed.is_learner => None,
            Some(asked) if asked.is_healthy() && asked.id() == Some(listed.id) => {
                asked.endpoint().cloned()
            }
            Some(_) => None,
            None if self.state.is_connected(listed) == Some(false) => None,
            None => best_url(
                listed
                    .client_endpoints()
                    .filter(|url| leads_to(url, listed)),
            ),
        }
    }

    /// Returns the member's name and where it was asked, as far as they differ.
    pub fn title(&self, member: &MemberState) -> String {
        match member
            .own_entry()
            .map(|entry| &entry.name)
            .filter(|name| !name.is_empty() && **name != member.name)
        {
            Some(name) => format!("{name} at {}", member.name),
            None => member.name.clone(),
        }
    }

    /// Returns `fix`, then the command that saves a snapshot of each of the members.
    pub fn with_snapshots<'m>(
        &self,
        fix: impl Into<Fix>,
        members: impl IntoIterator<Item = &'m MemberState>,
    ) -> Fix {
        let serving = members
            .into_iter()
            .filter(|member| member.answer().is_some() && !member.is_learner());
        let urls: Vec<_> = serving.filter_map(MemberState::endpoint).collect();
        let Some((first, rest)) = urls.split_first() else {
            return fix.into();
        };
        let steps: Vec<_> = std::iter::once(snapshot(first))
            .chain(rest.iter().map(|url| snapshot_of(url)))
            .collect();
        Fix::by(fix, self.command(first, &steps.join(" && ")))
    }

    /// Returns the fix for a member that is down and may never come back, or None without a quorum.
    pub fn removal(&self, member: &Member) -> Option<Fix> {
        let to = self.healthy_member()?;
        let command = self.command(
            to,
            &format!("{} && etcdctl member remove {:x}", snapshot(to), member.id),
        );
        Some(
            Fix::run(replacement(&member.label()))
                + "; or save a snapshot and remove it, after which it can rejoin only without its data: "
                + command,
        )
    }

    /// Returns the fix for a member that has no leader.
    pub fn lost_quorum(&self) -> Fix {
        let state = self.state;
        if let Some(healthy_member) = state.healthy_member() {
            return format!(
                "{} has a quorum, so this member is cut off; run kubeadm-etcd members check on its \
                 host to find the fault in the peer network",
                self.title(healthy_member)
            )
            .into();
        }
        let is_silent = |listed: &&Member| {
            state
                .call_to(listed)
                .and_then(MemberState::answer)
                .is_none()
        };
        let silent: Vec<_> = state
            .list
            .iter()
            .filter(|listed| !listed.is_learner)
            .filter(is_silent)
            .collect();
        let progress = |member: &&MemberState| {
            member
                .status()
                .map(|status| (status.raft_term, status.raft_index))
        };
        let voters = state
            .members
            .iter()
            .filter(|member| member.answer().is_some() && !member.is_learner());

        let survivor = voters
            .filter(|member| !member.is_foreign)
            .max_by_key(progress);
        let lacks_majority = silent.len() * 2 >= state.voters().max(1);
        let (Some(survivor), true) = (survivor, lacks_majority) else {
            return "enough members run, so the network between them is at fault; run kubeadm-etcd members check on each host to find the cause".into();
        };
        let place = |listed: &&Member| match text::list(&listed.peer_urls) {
            urls if listed.name.is_empty() => {
                format!("the added member at {urls} with initial-cluster-state=existing")
            }
            urls => format!("{} at {urls}", listed.name),
        };
        let fix = Fix::from(format!(
            "start {}. If that fails, run ",
            text::list(silent.iter().map(place))
        )) + Command::change("recover");
        // A member that restarts without a quorum serves no snapshot.
        match survivor.endpoint() {
            Some(url) => Fix::by(
                fix + format!(
                    ". Before you restart {}, save its data",
                    self.title(survivor)
                ),
                self.save_snapshot(url),
            ),
            None => fix,
        }
    }

    pub fn free_space(&self) -> Fix {
        let raise = "if the keys themselves fill it, first raise quota-backend-bytes with members restart --set";
        let script = "kubeadm-etcd snapshot save . && kubeadm-etcd members defrag --compact";
        match self.healthy_member() {
            Some(to) => Fix::by(
                format!(
                    "compact and defragment; {raise}. This line saves a snapshot, drops the history, pauses each member in turn, and disarms the alarm"
                ),
                self.command(to, script),
            ),
            None => format!("once there is a quorum, run {script}; {raise}").into(),
        }
    }
}

/// Returns the step that saves a snapshot of the command's own endpoint, under a name that no
/// earlier one has.
pub fn snapshot(url: &Endpoint) -> String {
    let place = url
        .authority()
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    format!("etcdctl snapshot save etcd-{place}-$(date +%s).db")
}

/// Returns the step that saves a snapshot of another endpoint.
pub fn snapshot_of(url: &Endpoint) -> String {
    format!("ETCDCTL_ENDPOINTS={} {}", shell(url), snapshot(url))
}
