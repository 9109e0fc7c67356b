//! Outages and repairs under seeded faults, while API servers write.
//!
//! Each game ends with all faults healed, and some command must then lead to a whole cluster.

use std::time::Duration;

use host::clock::Clock;
use lab::Dice;
use operations::cluster_dir::Journal;

use super::data::Damage;
use super::faults::Fault;
use super::machine::{NEWER_VERSION, USUAL_VERSION};
use super::world::{BACKUP, DIR, Outcome, World, address};

const NAMES: [&str; 3] = ["a", "b", "c"];
const CONTROL_PLANES: [&str; 2] = ["cp1", "cp2"];
pub const COPY: &str = "/copy";
const MOVES: usize = 8;

pub struct Game {
    pub world: World,
    dice: Dice,
    /// This directory has acted last.
    dir: &'static str,
    last_command: String,
    rebuilds: usize,
}

impl Game {
    pub fn new(seed: u64) -> Self {
        let mut dice = Dice(seed);
        let world = World::with_control_planes("abc", &CONTROL_PLANES);
        world.note(format!("seed {seed}"));
        if dice.one_in(4) {
            let oldest = dice.pick(&NAMES);
            for name in NAMES.into_iter().filter(|name| *name != oldest) {
                world.machine(name).version = Some(NEWER_VERSION);
                world.start(name);
            }
        }

        world.clients_write();
        world.back_up();
        world.copy_directory(DIR, COPY);
        Self {
            world,
            dice,
            dir: DIR,
            last_command: "recover".to_owned(),
            rebuilds: 0,
        }
    }

    fn other_dir(&self) -> &'static str {
        if self.dir == DIR { COPY } else { DIR }
    }

    fn any_fault(&mut self) -> Fault {
        let name = self.dice.pick(&NAMES);
        let damage = self
            .dice
            .pick(&[Damage::Log, Damage::Database, Damage::Value]);
        let node = self.dice.below(CONTROL_PLANES.len());
        self.dice.pick(&[
            Fault::PowerOff(name),
            Fault::PowerOff(name),
            Fault::Crash(name),
            Fault::CutOff(name),
            Fault::Isolate(name),
            Fault::Damage(name, damage),
            Fault::Reinstall(name),
            Fault::CutOffControlPlane(node),
            Fault::Heal,
            Fault::Heal,
            Fault::DaysPass,
        ])
    }

    /// Most members fail, one after the other, so that their logs differ.
    fn outage(&mut self) {
        let first = self.dice.below(NAMES.len());
        for name in NAMES
            .into_iter()
            .cycle()
            .skip(first)
            .take(2 + self.dice.below(2))
        {
            let damage = self
                .dice
                .pick(&[Damage::Log, Damage::Database, Damage::Value]);
            let faults = [
                Fault::PowerOff(name),
                Fault::PowerOff(name),
                Fault::Crash(name),
                Fault::Damage(name, damage),
                Fault::CutOff(name),
            ];
            self.world.strike(self.dice.pick(&faults));
            if self.dice.one_in(2) {
                self.world.clients_write();
            }
        }
    }

    fn play(&mut self) {
        match self.dice.below(12) {
            0 | 1 => {
                let fault = self.any_fault();
                self.world.strike(fault);
            }
            2 => self.outage(),
            3 => {
                self.world.note(format!("copy {}", self.dir));
                self.world.copy_directory(self.dir, self.other_dir());
            }
            4 => {
                let command = self.any_repair();
                self.run_with_faults(&command, self.other_dir());
            }
            5 => {
                let name = self.dice.pick(&NAMES);
                let replace = format!("replace {name}");
                let undo = format!("{} --undo", self.last_command);
                let changes = [
                    "renew",
                    "restart",
                    "rotate-ca",
                    "rotate-ca --finish",
                    "upgrade",
                    "upgrade --finish",
                    &replace,
                    &replace,
                    &undo,
                    &undo,
                ];
                let command = self.dice.pick(&changes);
                self.run_with_faults(command, self.dir);
            }
            6 | 7 => self.run_with_faults(&self.last_command.clone(), self.dir),
            _ => {
                let command = self.any_repair();
                self.run_with_faults(&command, self.dir);
            }
        }
        self.world.clients_write();
        self.world.require_no_violation();
    }

    /// The operator names the hosts that are off. Now and then they take a host that they cannot
    /// reach for one that is off, or forget to name any.
    fn any_repair(&mut self) -> String {
        let is_rash = self.dice.one_in(4);
        let is_lost = |name: &&str| {
            let machine = self.world.machine(name);
            machine.is_off || (is_rash && machine.is_cut_off)
        };
        let lost: Vec<_> = NAMES.into_iter().filter(is_lost).collect();
        let without = if lost.is_empty() || self.dice.one_in(5) {
            String::new()
        } else {
            format!(" --without {}", lost.join(","))
        };

        let from = format!("recover --from {}", self.dice.pick(&NAMES));
        format!(
            "{}{without}",
            self.dice.pick(&[
                "recover",
                "recover",
                "recover --rebuild",
                "recover --rebuild",
                "restore",
                "restore",
                &from
            ])
        )
    }

    fn run_with_faults(&mut self, command: &str, dir: &'static str) {
        let mut strikes = Vec::new();
        for _ in 0..self.dice.below(3) {
            let other = self.any_fault();
            let second_operator = Fault::SecondOperator(
                self.dice.pick(&["recover", "recover --rebuild", "restore"]),
                if dir == DIR { COPY } else { DIR },
            );
            strikes.push((
                self.dice.below(70),
                self.dice
                    .pick(&[other, other, Fault::DropSsh, second_operator]),
            ));
        }
        if self.dice.one_in(3) {
            self.world.kill_after.set(Some(self.dice.below(70)));
        }
        self.world.strikes.replace(strikes);
        self.run(command, dir);
    }

    pub fn run(&mut self, command: &str, dir: &'static str) -> Outcome {
        let world = &self.world;
        let serving = world.ledger.borrow().cluster_id();
        let unfinished = self.unfinished(dir).filter(|last| {
            last.has_opened_new_cluster()
                && last
                    .rebuild_phase()
                    .and_then(|phase| Some(phase.seed()?.cluster_id?.0))
                    == serving
        });
        let has_data = NAMES.into_iter().any(|name| {
            let machine = world.machine(name);
            !machine.is_off
                && !machine.is_cut_off
                && machine.data.as_ref().is_some_and(|data| {
                    Some(data.cluster_id) == serving && data.contents().is_some()
                })
        });

        world.note(format!("{command} in {dir}"));
        world.deeds.take();
        let faults = world.faults.get();
        let outcome = world.run(&format!("{command} --dir {dir}"));
        let deeds = world.deeds.take();
        world.note(format!(
            "  {deeds:?}\n  done {}, killed {}, {:?}",
            outcome.is_done(),
            outcome.is_killed,
            outcome.errors()
        ));

        let is_staged = deeds.iter().any(|deed| deed.starts_with("stage"));
        if is_staged
            && has_data
            && command.starts_with("restore")
            && unfinished.is_some_and(|last| last.command.starts_with("restore"))
        {
            world.violate("a restore whose cluster serves began again");
        }
        if outcome.is_done() && !deeds.is_empty() && world.faults.get() == faults {
            self.judge_done(command, &outcome);
        }

        self.rebuilds += usize::from(is_staged && outcome.is_done());
        if !deeds.is_empty() {
            self.dir = dir;
            self.last_command = command.trim_end_matches(" --undo").to_owned();
        }
        self.world.require_no_violation();
        outcome
    }

    pub fn unfinished(&self, dir: &str) -> Option<Journal> {
        Journal::read(&self.world.disk, dir.as_ref())
            .unwrap()
            .filter(|journal| !journal.finished)
    }

    fn judge_done(&self, command: &str, outcome: &Outcome) {
        let rejoins = |name: &&str| {
            outcome
                .plan()
                .iter()
                .any(|step| step.starts_with(&format!("{name}: move its data aside")))
        };
        if ["recover", "restore", "replace"]
            .iter()
            .any(|verb| command.starts_with(verb))
            && !outcome.plan().is_empty()
        {
            let has_quorum = self.world.has_quorum();
            if !has_quorum
                || !NAMES
                    .into_iter()
                    .filter(rejoins)
                    .all(|name| self.is_serving_voter(name))
            {
                self.world.violate("\"Done\" is not true");
            }
        }
    }

    fn is_serving_voter(&self, name: &str) -> bool {
        let etcd = self.world.etcd();
        let Some(leader) = etcd.leader_of(&address(name), self.world.now()) else {
            return false;
        };
        let data = etcd.machines[leader].data.as_ref().unwrap();
        data.cluster_id == etcd.newest().cluster_id
            && data.log.voters().any(|listed| listed.name == name)
    }

    fn broken_members(&self) -> Vec<&'static str> {
        self.world.has_quorum();
        let is_damaged = |name: &str| {
            self.world
                .machine(name)
                .data
                .as_ref()
                .is_some_and(|data| data.damage.is_some())
        };
        NAMES
            .into_iter()
            .filter(|name| !self.is_serving_voter(name) || is_damaged(name))
            .collect()
    }

    fn is_whole(&self) -> bool {
        self.broken_members().is_empty() && self.world.clients_write()
    }

    /// Returns what an operator may try now. Going back to the backup is the last resort, for when
    /// no member has data that can be read.
    fn remedies(&self, dir: &str) -> Vec<String> {
        let mut commands = Vec::new();
        if let Some(last) = self.unfinished(dir) {
            let command = last.command.replace(&format!(" {BACKUP}"), "");
            commands.extend([command.clone(), format!("{command} --undo")]);
            // The hosts that it has left out are back.
            commands.extend(
                command
                    .split_once(" --without")
                    .map(|(start, _)| start.to_owned()),
            );
        }
        commands.push("recover".to_owned());
        commands.extend(
            self.broken_members()
                .iter()
                .map(|name| format!("replace {name}")),
        );
        commands.push("recover --rebuild".to_owned());

        let etcd = self.world.etcd();
        let cluster_id = self.world.ledger.borrow().cluster_id();
        let is_usable = |name: &&str| {
            etcd.machines[&address(name)]
                .data
                .as_ref()
                .is_some_and(|data| {
                    Some(data.cluster_id) == cluster_id && data.contents().is_some()
                })
        };
        let usable: Vec<_> = NAMES.into_iter().filter(is_usable).collect();
        commands.extend(usable.iter().map(|name| format!("recover --from {name}")));
        if usable.is_empty() {
            commands.push("restore".to_owned());
        }
        commands
    }

    /// Two operators may each have locked some hosts. The finding says how to remove a lock.
    fn remove_idle_locks(&self) {
        let is_idle = |dir: &mut String| {
            self.unfinished(dir)
                .is_none_or(|journal| !journal.is_replacing_data())
        };
        for name in NAMES {
            self.world.machine(name).lock.take_if(is_idle);
        }
    }

    /// If each directory has rebuilt the cluster, both refuse. As the finding says, the operator then
    /// stops the cluster that is to be given up. Returns false if that is this directory's.
    fn choose_directory(&self, dir: &str) -> bool {
        let serving = self.world.ledger.borrow().cluster_id();
        let own = self.world.cluster_dir(dir).known.cluster_id.map(|id| id.0);
        if serving.is_some() && own != serving {
            return false;
        }
        for name in NAMES {
            let held = self
                .world
                .machine(name)
                .data
                .as_ref()
                .map(|data| data.cluster_id);
            if held.is_some() && held != own {
                self.world.strike(Fault::Crash(name));
            }
        }
        true
    }

    pub fn find_the_way_out(&mut self) {
        for round in 0..8 {
            if round == 3 {
                self.remove_idle_locks();
            }
            for dir in [self.dir, self.other_dir()] {
                self.world.strike(Fault::Heal);
                // A host that has missed an upgrade gets the new release from its operator.
                if self
                    .world
                    .etcd()
                    .machines
                    .values()
                    .flat_map(|machine| &machine.data)
                    .any(|data| data.log.minor_release > USUAL_VERSION.minor)
                {
                    for name in NAMES {
                        self.world.machine(name).version = Some(NEWER_VERSION);
                    }
                }
                self.world.sleep(Duration::from_secs(600));
                // Later rounds also try the commands in which the operator names the data.
                let chooses = round >= 4;
                if round >= 6 && !self.choose_directory(dir) {
                    continue;
                }

                for command in self.remedies(dir) {
                    if self.is_whole() {
                        return self.world.require_no_violation();
                    }
                    let outcome = self.run(&command, dir);

                    let is_stale = !chooses
                        && command == "recover"
                        && outcome.errors().iter().any(|(code, _)| {
                            ["folder-out-of-date", "change-in-progress"].contains(code)
                        });
                    if is_stale || (outcome.is_done() && !outcome.plan().is_empty()) {
                        break;
                    }
                }
            }
        }
        if !self.is_whole() {
            self.world.violate("no command leads out");
        }
        self.world.require_no_violation();
    }
}

/// Returns how many rebuilds got to their end.
fn play_to_the_end(seed: u64) -> usize {
    let mut game = Game::new(seed);
    game.outage();
    for _ in 0..MOVES {
        game.play();
    }
    game.find_the_way_out();
    game.rebuilds
}

#[test]
fn a_quorum_of_the_old_cluster_does_not_pass_for_the_new_one() {
    play_to_the_end(5125);
}

#[test]
fn a_seed_member_that_is_wiped_with_its_lock_leaves_a_way_out() {
    play_to_the_end(6389);
}

#[test]
fn no_repair_splits_a_cluster_or_loses_a_write() {
    let seeds = lab::seeds(0..12);
    let mut rebuilds = 0;
    for seed in seeds.clone() {
        rebuilds += play_to_the_end(seed);
    }
    println!("{rebuilds} rebuilds got to their end");
    assert!(
        rebuilds >= seeds.count() / 3,
        "only {rebuilds} rebuilds got to their end, so little was tested"
    );
}

#[test]
fn a_seed_member_that_was_given_up_does_not_pass_for_a_later_cluster() {
    play_to_the_end(7282);
}

#[test]
fn two_directories_that_have_each_rebuilt_the_cluster_leave_a_way_out() {
    play_to_the_end(8357);
    play_to_the_end(6724);
}

#[test]
fn a_rollback_from_an_old_copy_of_the_directory_starts_no_former_member() {
    play_to_the_end(4151);
}
