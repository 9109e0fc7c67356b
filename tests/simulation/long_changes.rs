//! Upgrades and downgrades, migrations and defragmentation under seeded faults, while API servers
//! write.

use std::time::Duration;

use host::clock::Clock;
use lab::Dice;
use operations::cluster_dir::Journal;
use text::Version;

use super::faults::Fault;
use super::machine::{NEWER_VERSION, USUAL_VERSION};
use super::world::{DIR, World, address};

const MOVES: usize = 6;

struct Game {
    world: World,
    dice: Dice,
    hosts: &'static [&'static str],
}

impl Game {
    fn new(seed: u64, world: World, hosts: &'static [&'static str]) -> Self {
        world.note(format!("seed {seed}"));
        assert!(world.clients_write());
        Self {
            world,
            dice: Dice(seed),
            hosts,
        }
    }

    fn any_fault(&mut self) -> Fault {
        let name = self.dice.pick(self.hosts);
        let node = self.dice.below(2);
        self.dice.pick(&[
            Fault::PowerOff(name),
            Fault::Crash(name),
            Fault::CutOff(name),
            Fault::Isolate(name),
            Fault::CutOffControlPlane(node),
            Fault::DropSsh,
            Fault::DaysPass,
        ])
    }

    /// Decides what befalls the next run, within its first effects.
    fn prepare_faults(&mut self, effects: usize) {
        if !self.dice.one_in(4) {
            self.world.strike(Fault::Heal);
        }
        if self.dice.one_in(2) {
            let strike = (self.dice.below(effects), self.any_fault());
            self.world.strikes.replace(vec![strike]);
        }
        if self.dice.one_in(3) {
            self.world.kill_after.set(Some(self.dice.below(effects)));
        }
    }

    fn run(&self, command: &str) -> bool {
        let world = &self.world;
        world.note(command.to_owned());
        let faults = world.faults.get();
        let outcome = world.run(command);
        world.note(format!(
            "  {:?} killed {}, {:?}",
            world.deeds.take(),
            outcome.is_killed,
            outcome.errors()
        ));

        // A fault in the middle of a step can cost the quorum, whatever the run does.
        if let Some(harm) = world
            .harms
            .take()
            .first()
            .filter(|_| world.faults.get() == faults)
        {
            world.violate(harm);
        }
        world.clients_write();
        self.world.require_no_violation();
        outcome.is_done()
    }

    /// Once all faults are healed, the unfinished command and then these must reach their goal.
    fn lead_out(&self, commands: &[&str]) {
        self.world.strike(Fault::Heal);
        self.world.sleep(Duration::from_secs(600));
        let last = Journal::read(&self.world.disk, DIR.as_ref()).unwrap();
        if let Some(unfinished) = last.filter(|journal| !journal.finished) {
            self.run(&unfinished.command);
        }
        for command in commands {
            self.run(command);
        }
        self.require(self.world.clients_write(), "an API server has no etcd");
    }

    fn require(&self, holds: bool, otherwise: &str) {
        if !holds {
            self.world.violate(otherwise);
        }
        self.world.require_no_violation();
    }

    fn all_run(&self, version: Version) -> bool {
        self.world.has_quorum();
        self.hosts.iter().all(|name| {
            let machine = self.world.machine(name);
            let runs_it = machine
                .process
                .as_ref()
                .is_some_and(|process| process.version == version);
            let log = &machine.data.as_ref().unwrap().log;
            runs_it && log.minor_release == version.minor && !log.is_downgrading
        })
    }
}

#[test]
fn an_upgrade_can_be_finished_and_taken_back_from_every_state() {
    for seed in lab::seeds(0..4) {
        let world = World::with_control_planes("abc", &["cp1", "cp2"]);
        let mut game = Game::new(seed, world, &["a", "b", "c"]);
        for _ in 0..MOVES {
            game.prepare_faults(30);
            let command = game.dice.pick(&[
                "upgrade",
                "upgrade",
                "upgrade --finish",
                "upgrade --finish",
                "upgrade --undo",
            ]);
            game.run(command);
        }

        game.lead_out(&["upgrade", "upgrade --finish"]);
        game.require(game.all_run(NEWER_VERSION), "no command ends the upgrade");
        game.prepare_faults(30);
        game.run("upgrade --undo");
        game.lead_out(&["upgrade --undo"]);
        game.require(game.all_run(USUAL_VERSION), "no command ends the downgrade");
    }
}

#[test]
fn a_migration_can_be_finished_from_every_state() {
    const MIGRATE: &str = "migrate d e f";
    for seed in lab::seeds(0..3) {
        let mut game = Game::new(seed, World::stacked(), &["a", "b", "c", "d", "e", "f"]);
        for _ in 0..MOVES {
            game.prepare_faults(70);
            let command = game.dice.pick(&[MIGRATE, MIGRATE, "migrate --undo"]);
            game.run(command);
        }

        game.lead_out(&[MIGRATE]);
        let mut voters: Vec<_> = game
            .world
            .etcd()
            .newest()
            .log
            .voters()
            .map(|listed| listed.name.clone())
            .collect();
        voters.sort();
        game.require(voters == ["d", "e", "f"], "no command ends the migration");
        let config = game.world.config_map.borrow().clone();
        game.require(
            config.contains(&address("f")),
            "the ConfigMap lacks the new members",
        );
    }
}

#[test]
fn defragmenting_never_costs_the_quorum() {
    for seed in lab::seeds(0..12) {
        let world = World::with_control_planes("abc", &["cp1", "cp2"]);
        let mut game = Game::new(seed, world, &["a", "b", "c"]);
        for _ in 0..MOVES {
            game.prepare_faults(4);
            game.world.defragment(game.dice.one_in(2));
            game.world.require_no_violation();
        }

        game.world.strike(Fault::Heal);
        game.world.deeds.take();
        let is_done = game.world.defragment(false);
        let turns = game
            .world
            .deeds
            .take()
            .iter()
            .filter(|deed| deed.starts_with("defragment"))
            .count();
        game.require(is_done && turns == 3, "not every member had its turn");
    }
}
