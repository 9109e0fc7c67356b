//! The step that gives a running member new files, and its rollback.

use std::collections::BTreeSet;
use std::fmt;

use jiff::Timestamp;

use etcd_client::MemberChange;
use member_config::{EtcdRelease, Side};
use observe::ClusterState;
use report::{Finding, Findings, progress};

use super::update::{Update, is_peer_port_hidden};
use crate::engine::{Gate, Run, Situation, Step, Turn, Undo, first_of};
use crate::runtime::{Activation, Task, Visit};
use crate::site::{FileSet, Journal, MemberFiles, Membership, Site};

pub(super) struct UpdateMember<Change> {
    pub update: Change,
    pub name: String,
}

impl<Change: Update> fmt::Display for UpdateMember<Change> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.update.purpose(&self.name))
    }
}

impl<Change: Update> Step for UpdateMember<Change> {
    fn kind(&self) -> &'static str {
        self.update.kind()
    }

    fn mark(&self) -> String {
        format!("{}:{}", self.kind(), self.name)
    }

    fn release(&self) -> Option<EtcdRelease> {
        self.update.release(&self.name)
    }

    fn members(&self) -> Vec<String> {
        vec![self.name.clone()]
    }

    fn is_done(&self, Situation { site, journal, state, .. }: &Situation) -> bool {
        if self.update.shows() {
            self.update.is_applied(&self.name, site, journal, state)
        } else {
            journal.has_taken(&self.mark())
        }
    }

    fn visit(&self) -> Option<Visit> {
        Some(Visit::Update)
    }

    /// A member that this step has already taken down need not be healthy.
    fn precondition(&self, gate: &Gate) -> Vec<Finding> {
        if gate.is_resumed && !gate.state.is_healthy(&self.name) {
            first_of([Vec::from_iter(gate.stranger_at(&self.name)), gate.can_spare(&self.name)])
        } else {
            let is_tolerated = gate.state.alarms().iter().all(|(_, alarm)| self.update.tolerates(*alarm));
            let alarms = if is_tolerated { Vec::new() } else { gate.has_no_alarm() };
            [gate.is_whole(None, !self.update.moves_to_tls()), alarms].concat()
        }
    }

    fn edit(&self, site: &Site, journal: &Journal, now: Timestamp) -> Result<Site, Finding> {
        self.update.edit(&self.members(), site, journal, now)
    }

    fn activation(&self) -> Option<Activation> {
        Some(self.update.activation())
    }

    fn act(&self, run: &mut Run, turn: &Turn) -> Result<Vec<Task>, Finding> {
        let (name, activation, is_up) = (&self.name, self.update.activation(), turn.state.is_healthy(&self.name));
        if is_up {
            if run.with.runtime.interrupts(activation) {
                run.move_leadership_off(name, turn.later)?;
            }
            self.store_peer_urls(run)?;
        }
        let is_hidden = self.hides_peer_port(&run.site, turn.state) || self.is_unseen(run);
        // By hand, a member that is down is one that the user has just restarted.
        let is_due = || (is_hidden && !turn.is_resumed) || (is_up && !self.unproven(run, &run.observe()).is_empty());
        if (run.with.runtime.is_automatic() || is_due())
            && let Some(task) = run.install(name, activation)?
        {
            return Ok(vec![task]);
        }
        run.wait_for_member(name, |state| run.is_whole(name, state))?;
        self.store_peer_urls(run).map(|()| Vec::new())
    }

    fn unprovable(&self, site: &Site, state: &ClusterState) -> Findings {
        match self.hides_peer_port(site, state) {
            true => Findings::skipped(
                format!("the proof on the peer port of {}", self.name),
                "this machine does not reach it",
            ),
            false => Findings::default(),
        }
    }

    fn unproven(&self, run: &Run, state: &ClusterState) -> Vec<String> {
        // Not every change shows from outside.
        let before = run.journal.pending.as_ref().and_then(|pending| pending.process_start.as_ref());
        let has_restarted = |before: &String| run.process(&self.name, state).is_some_and(|process| process != *before);
        let is_proven = run.is_whole(&self.name, state)
            && (run.has_acted || !self.is_unseen(run))
            && self.update.is_applied(&self.name, &run.site, &run.journal, state)
            && (self.update.activation() == Activation::Reload || before.is_none_or(has_restarted));
        if is_proven { Vec::new() } else { self.members() }
    }

    fn undo(&self, run: &mut Run) -> Result<Undo, Finding> {
        let name = &self.name;
        if self.update.is_final(&run.observe()) {
            return Ok(Undo::Impossible(Some(
                "it keeps its new files, since it would not start with the previous ones",
            )));
        }
        progress::step(format!("  putting back the previous files of {name}"));
        self.restore_files(run)?;
        // Without this member there may be no quorum to store its URL, until it is back.
        let state = run.observe();
        let is_stored = state.contact().is_some() && self.store_peer_urls(run).is_ok();
        if is_stored && !run.may_have_installed.get() {
            return Ok(Undo::Done("nothing on its host was changed".to_owned()));
        }
        if !run.with.runtime.is_automatic() {
            let folder = run.site.path.join("members").join(name);
            let told =
                format!("its previous files are back in {}: put them on its host and restart it", folder.display());
            return Ok(if is_stored {
                Undo::Done(told)
            } else {
                Undo::Partial(format!("{told}, then run this command with --undo to put back its peer URL"))
            });
        }
        let in_folder = "its previous files are back in the folder";
        let (gate, activation) = (run.gate_as_resumed(&state), self.update.activation());
        let would_harm = match state.is_healthy(name) {
            true => state.healthy().count() < state.voters(),
            false => !gate.can_spare(name).is_empty(),
        };
        if gate.stranger_at(name).is_some() {
            return Ok(Undo::Partial(format!(
                "{in_folder}, and it was not restarted: {}",
                run.trouble(name, &state).unwrap_or("another etcd answers there".to_owned())
            )));
        }
        if would_harm && run.with.runtime.interrupts(activation) {
            let standing = if state.is_healthy(name) {
                "it".to_owned()
            } else {
                format!("{name} IS STILL DOWN, as seen from here; it")
            };
            return Ok(Undo::Partial(format!(
                "{in_folder}, and {standing} was not restarted, as another member is down"
            )));
        }
        let is_installed = run.install(name, activation).is_ok();
        let limit = if is_installed { run.with.wait } else { run.with.timeout };
        let waited = run.wait_until(limit, |state| run.is_whole(name, state));
        let is_back = waited.is_ok() && (is_stored || self.store_peer_urls(run).is_ok());
        Ok(match waited {
            _ if is_back && is_installed => {
                Undo::Done("it has its previous files and peer URL again, and is healthy".to_owned())
            }
            _ if is_back => Undo::Done(format!("it is healthy, and {in_folder}; they could not be put on its host")),
            Err(state) if state.is_healthy(name) => {
                Undo::Partial(format!("{in_folder}, and {name} DID NOT COME BACK WHOLE"))
            }
            _ => Undo::Partial(format!("{in_folder}, and {name} IS STILL DOWN")),
        })
    }
}

impl<Change: Update> UpdateMember<Change> {
    /// Whether nothing but our own act tells that the member has restarted.
    fn is_unseen(&self, run: &Run) -> bool {
        !self.update.shows() && run.journal.pending.as_ref().is_none_or(|pending| pending.process_start.is_none())
    }

    fn hides_peer_port(&self, site: &Site, state: &ClusterState) -> bool {
        state.member(&self.name).is_some_and(is_peer_port_hidden)
            && site.member(&self.name).is_some_and(|member| member.has_tls(Side::Peer))
    }

    /// A restart does not change the peer URLs that the cluster has stored.
    fn store_peer_urls(&self, run: &Run) -> Result<(), Finding> {
        let Some(member) = run.site.member(&self.name) else { return Ok(()) };
        let urls = BTreeSet::from_iter(member.advertised(Side::Peer));
        run.ask_leader(
            &format!("store {} as the peer URL of {}", text::list(&urls), self.name),
            |state| state.listed(member).is_some_and(|listed| listed.peer_endpoints().collect::<BTreeSet<_>>() == urls),
            |state| Some(MemberChange::SetPeerUrls(state.listed(member)?.id, Vec::from_iter(urls.clone()))),
        )
        .map(drop)
    }

    fn restore_files(&self, run: &mut Run) -> Result<(), Finding> {
        let (backup, host, folder) =
            (run.backup_of(&self.name), run.with.host, run.site.path.join("members").join(&self.name));
        let Some(member) = run.site.members.iter_mut().find(|member| **member.name() == *self.name) else {
            return Ok(());
        };
        let undone =
            std::mem::replace(member, MemberFiles::read(host, &backup, member.placement.clone())?).files(&folder)?;
        let kept = member.files(&folder)?;
        run.site.align_cluster_lists();
        run.save(FileSet::new())?;
        Ok(undone.keys().filter(|file| !kept.contains_key(*file)).try_for_each(|file| host.remove(file))?)
    }
}
