//! A rolling command from start to end: read, observe, plan, ask, run, report.

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::gate::Gate;
use super::journal::Journal;
use super::live::{Live, Observer};
use super::plan::Planner;
use super::proposal::{Consent, Proposal};
use super::runner::{Outcome, POLL, Runner};
use super::step::Step;
use super::{Goal, Hook, account};
use crate::codes::change;
use crate::etcd::{Credentials, Login};
use crate::files::{Lock, Patience};
use crate::members::folder::{Ca, Contents, ExtraSan, Folder, Layout};
use crate::report::{Finding, Location, Report};
use crate::words::shell;

pub struct Request<'a> {
    pub dir: &'a Path,
    pub goal: Goal,
    pub consent: Consent,
    pub accepts_pause: bool,
    pub hook: Option<&'a Hook>,
    pub login: Option<Login>,
    /// For a goal that would otherwise make a CA.
    pub ca: Option<Ca>,
    /// These two are recorded in the folder, for this and later changes.
    pub validity_hours: Option<u32>,
    pub extra_sans: &'a [ExtraSan],
    pub timeout: Duration,
    pub wait: Duration,
}

pub async fn run(request: Request<'_>, report: &mut Report) -> Result<(), Finding> {
    // Locking would make a folder that is not there.
    Folder::open(request.dir)?;
    let lock =
        (request.consent != Consent::DryRun).then(|| Lock::acquire(request.dir, Patience::Refuse)).transpose()?;
    let mut contents = Contents::read(&Folder::open(request.dir)?)?;
    refuse_if_moved(&contents)?;
    let on_disk = contents.files();
    let last = Journal::read(&contents.path)?;
    let journal = Journal::for_goal(&request.goal, last.as_ref(), &contents, Timestamp::now())?;
    request.prepare(&mut contents, report)?;
    let credentials = Credentials { login: request.login.clone(), ..contents.credentials(Timestamp::now()) };
    let observer = Observer { credentials, timeout: request.timeout, asks_peer_ports: request.goal == Goal::EnableTls };
    report.set("done", false);

    let mut steps = Vec::new();
    if request.consent != Consent::Undo {
        let is_repeat = last.is_some_and(|last| last.goal == request.goal);
        let (planned, live) = settle_on_plan(&journal, &contents, &observer, is_repeat, report).await?;
        steps = planned;
        let proposal =
            Proposal { request: &request, steps: &steps, journal: &journal, contents: &contents, live: &live };
        if report.failed() || !proposal.is_agreed(&on_disk, report).await? {
            return Ok(());
        }
    }
    let Some(lock) = lock else { return Ok(()) };
    let mut runner =
        Runner { contents, on_disk, journal, lock, observer, hook: request.hook, wait: request.wait, report };
    if request.consent == Consent::Undo {
        return undo(&mut runner).await;
    }
    let before = runner.on_disk.clone();
    let outcome = runner.take_all(&steps).await;
    let Runner { contents, on_disk, journal, .. } = runner;
    account::record_files(&before, &on_disk, false, report);
    let outcome = outcome?;
    if journal.snapshot.is_none() && !steps.is_empty() && !matches!(outcome, Outcome::Refused) {
        report.skip("snapshot", "no member was healthy enough to give one");
    }
    match outcome {
        Outcome::Done => {
            report.set("done", true);
            report.say(if steps.is_empty() { "Nothing to do." } else { "Done." });
            report.say_all(
                request.goal.afterwards(&shell(request.dir.display())).into_iter().filter(|_| !steps.is_empty()),
            );
        }
        Outcome::Handed(task, names) => account::instruct(task, &names, &contents, report),
        Outcome::Refused => {}
    }
    Ok(())
}

fn refuse_if_moved(contents: &Contents) -> Result<(), Finding> {
    match &contents.options.layout {
        Layout::InPlace { dir } if dir.as_path().canonicalize().ok() != contents.path.canonicalize().ok() => {
            let message =
                format!("the folder was made with --in-place at {dir}, and the members read their files there");
            Err(change::FOLDER_INVALID.finding(message, "move it back").at(&Location::of_file(&contents.path)))
        }
        _ => Ok(()),
    }
}

/// A member that is slow to answer once would look as if it had every step still to take.
async fn settle_on_plan(
    journal: &Journal,
    contents: &Contents,
    observer: &Observer,
    is_repeat: bool,
    report: &mut Report,
) -> Result<(Vec<Step>, Live), Finding> {
    let deadline = Instant::now() + observer.timeout;
    loop {
        let (live, mut verdict) = (observer.observe(contents).await, report.fork());
        let steps = Planner { journal, contents, live: &live, is_repeat, now: Timestamp::now() }.steps()?;
        steps
            .iter()
            .take(1)
            .for_each(|step| Gate { journal, contents, live: &live, observer }.judge(step, &mut verdict));
        if !verdict.failed() || Instant::now() > deadline {
            report.merge(verdict);
            return Ok((steps, live));
        }
        sleep(POLL).await;
    }
}

impl Request<'_> {
    /// Puts the request's own choices into the folder in memory. The first step writes them.
    fn prepare(&self, contents: &mut Contents, report: &mut Report) -> Result<(), Finding> {
        let (options, now) = (&mut contents.options, Timestamp::now());
        options.validity_hours = self.validity_hours.unwrap_or(options.validity_hours);
        let new_sans: Vec<_> =
            self.extra_sans.iter().filter(|san| !options.extra_sans.contains(san)).cloned().collect();
        options.extra_sans.extend(new_sans);
        let conflict = |message: &str, fix: &str| Err(change::FOLDER_CONFLICT.finding(message, fix));
        // A run that was killed as it ended a rotation leaves a copy of the CA.
        let is_copy = |next: &mut Ca| contents.ca.as_ref().is_some_and(|ca| ca.certificate == next.certificate);
        contents.next_ca.take_if(|next| self.goal == Goal::TrustNewCa && is_copy(next));
        // A new CA that no member trusts yet may be exchanged for another.
        let is_unused =
            |next: &mut Ca| !contents.members.iter().any(|member| member.trusted.contains(&next.certificate));
        contents.next_ca.take_if(|next| self.ca.is_some() && is_unused(next));
        let is_given = |ca: &Ca| self.ca.as_ref().is_some_and(|given| given.certificate == ca.certificate);
        let signer = match self.goal {
            Goal::TrustNewCa if contents.ca.as_ref().is_some_and(is_given) => {
                return conflict(
                    "--ca-cert is the CA that the cluster already has",
                    "name the new CA, or none to have one made",
                );
            }
            Goal::TrustNewCa | Goal::DropOldCa => &mut contents.next_ca,
            Goal::CloseHttp | Goal::Remove(_) => return Ok(()),
            Goal::EnableTls | Goal::Add(_) | Goal::Renew => &mut contents.ca,
        };
        if self.ca.is_some() && signer.as_ref().is_some_and(|ca| !is_given(ca)) {
            return conflict(
                "the folder already has another CA for this change, in ca/",
                "leave out --ca-cert to go on with that one",
            );
        }
        *signer = self.ca.clone().or(signer.take());
        if signer.is_none() && matches!(self.goal, Goal::EnableTls | Goal::TrustNewCa) {
            *signer = Some(Ca::create(options, now)?);
        }
        report.add_all(signer.iter().flat_map(|ca| ca.judge(now)));
        Ok(())
    }
}

async fn undo(runner: &mut Runner<'_>) -> Result<(), Finding> {
    let refuse = |message: &str| Err(change::OUT_OF_ORDER.finding(message, "run the command without --undo"));
    let (step, aftermath) = match runner.journal.pending_step().cloned() {
        Some(ref step @ Step::Update(ref name, _)) => (step.clone(), runner.put_back(name).await?),
        Some(ref step @ Step::Join(ref spec)) => (step.clone(), runner.take_out_again(&spec.name).await),
        Some(_) => return refuse("the step that is half done cannot be taken back"),
        None => return refuse("no step of this command is half done"),
    };
    if runner.journal.pending.is_some() {
        let fix = "bring the member up, then run this command again";
        return Err(change::MEMBER_LOST.finding(format!("the step ({step}) is not fully taken back: {aftermath}"), fix));
    }
    runner.report.say(format!("Took back the step ({step}): {aftermath}."));
    Ok(())
}
