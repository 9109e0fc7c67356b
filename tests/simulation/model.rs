//! Random sequences of procedures, kills, undos, stale directories, crashes and partitions.
//!
//! `KUBEADM_ETCD_SEEDS=FIRST..END` runs other seeds than the usual few.

use host::clock::Clock;
use lab::Dice;
use member_config::Side;
use net::Scheme;
use operations::cluster_dir::Journal;

use super::world::{DIR, Way, World};
use crate::world::address;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];
const COPY: &str = "/copy";
const MOVES: usize = 30;

struct Game {
    world: World,
    dice: Dice,
    /// The directory that has changed the cluster since the two were last alike.
    newer: Option<&'static str>,
    last_command: String,
    /// The writes of clients that the cluster has acknowledged.
    acknowledged: Vec<usize>,
    log: Vec<String>,
}

impl Game {
    fn new(seed: u64) -> Self {
        let world = if seed.is_multiple_of(3) {
            World::with_http("abc")
        } else {
            World::with_tls(if seed.is_multiple_of(4) {
                "abcd"
            } else {
                "abc"
            })
        };
        world
            .way
            .set(if seed % 2 == 1 { Way::Apply } else { Way::Ssh });
        world.copy_directory(DIR, COPY);
        Self {
            world,
            dice: Dice(seed),
            newer: None,
            last_command: "renew".to_owned(),
            acknowledged: Vec::new(),
            log: vec![format!("seed {seed}")],
        }
    }

    fn play(&mut self) -> bool {
        let name = NAMES[self.dice.below(NAMES.len())];
        let current = self.newer.unwrap_or(DIR);
        let other = if current == DIR { COPY } else { DIR };
        match self.dice.below(20) {
            0 => self.fault(format!("crash {name}"), |world| world.stop(name)),
            1 => self.fault(format!("cut off {name}"), |world| {
                world.machine(name).is_cut_off = true
            }),
            2..=4 => self.fault("heal".to_owned(), heal),
            5 => {
                self.fault(format!("copy {current}"), |world| {
                    world.copy_directory(current, other)
                });
                self.newer = None;
            }
            6 => return self.run(format!("{} --undo", self.last_command), current),
            7 => return self.run(self.last_command.clone(), other),
            8 => return self.any_command(name, other),
            9..=12 => return self.run(self.last_command.clone(), current),
            _ => return self.any_command(name, current),
        }
        false
    }

    fn fault(&mut self, what: String, strike: impl FnOnce(&World)) {
        self.log.push(what);
        strike(&self.world);
    }

    fn any_command(&mut self, name: &str, dir: &'static str) -> bool {
        let commands = [
            "renew",
            "rotate-ca",
            "rotate-ca --finish",
            "enable-tls",
            "enable-tls --finish",
            &format!("add {name}"),
            &format!("remove {name}"),
        ];
        let command = commands[self.dice.below(commands.len())].to_owned();
        self.run(command, dir)
    }

    /// True if it changed the cluster, and said that it was done.
    fn run(&mut self, command: String, dir: &'static str) -> bool {
        let kill_after = (self.dice.below(5) < 2).then(|| self.dice.below(25));
        let world = &self.world;
        self.acknowledged.extend(
            NAMES
                .into_iter()
                .find_map(|name| world.write_through(&address(name))),
        );
        let before = world.etcd().newest().log.clone();
        let keys = private_keys(world, dir);
        world.kill_after.set(kill_after);
        world.deeds.take();
        let outcome = world.run(&format!("{command} --dir {dir}"));
        let deeds = world.deeds.take();
        self.log.push(format!(
            "{command} in {dir}, killed {}: {deeds:?} {:?}",
            outcome.is_killed,
            outcome.errors()
        ));
        let log = self.log.join("\n");

        assert_eq!(world.harms.take(), [""; 0], "{log}");
        assert!(
            deeds.is_empty() || self.newer.is_none_or(|newer| newer == dir),
            "a stale directory acted:\n{log}"
        );
        world.has_quorum();
        assert!(
            self.acknowledged
                .iter()
                .all(|write| world.etcd().keeps(*write)),
            "an acknowledged write was lost:\n{log}"
        );
        for listed in before.voters().filter(|listed| {
            world
                .etcd()
                .list()
                .iter()
                .all(|still| still.id != listed.id)
        }) {
            assert!(
                ["remove", "add"]
                    .iter()
                    .any(|verb| command.starts_with(&format!("{verb} {}", listed.name))),
                "{} was removed:\n{log}",
                listed.name
            );
        }
        let kept = private_keys(world, dir);
        // The file of the snapshots' keys grows.
        assert!(
            keys.iter()
                .all(|key| kept.iter().any(|file| file.starts_with(key))),
            "a key was lost:\n{log}"
        );
        if outcome.is_done() && !outcome.plan().is_empty() {
            assert!(is_true(&command, dir, world), "done is not true:\n{log}");
        }
        if !deeds.is_empty() {
            self.newer = Some(dir);
        }
        if outcome.is_killed || !deeds.is_empty() {
            self.last_command = command.trim_end_matches(" --undo").to_owned();
        }
        outcome.is_done() && !deeds.is_empty()
    }
}

fn heal(world: &World) {
    for name in NAMES {
        world.machine(name).is_cut_off = false;
        if world.machine(name).process.is_none() && world.machine(name).data.is_some() {
            world.start(name);
        }
    }
    // The lock of a killed run ends.
    world.sleep(std::time::Duration::from_secs(600));
}

/// Those of the CAs, which nothing else can replace.
fn private_keys(world: &World, dir: &str) -> Vec<Vec<u8>> {
    let files = world.disk.files.borrow();
    let is_key = |path: &std::path::Path| {
        path.starts_with(format!("{dir}/ca")) && path.to_str().unwrap().contains(".key")
    };
    files
        .iter()
        .filter(|(path, _)| is_key(path))
        .map(|(_, (content, _))| content.clone())
        .collect()
}

/// Judged by what runs, not by the engine's own proofs.
fn is_true(command: &str, dir: &str, world: &World) -> bool {
    let cluster_dir = world.cluster_dir(dir);
    let journal = Journal::read(&world.disk, dir.as_ref()).unwrap().unwrap();
    let etcd = world.etcd().clone();
    let list = etcd.list();
    let listed = |name: &str| list.iter().find(|listed| listed.name == name);
    if let Some(name) = command.strip_prefix("remove ") {
        return listed(name).is_none() && cluster_dir.member(name).is_none();
    }
    if let Some(name) = command.strip_prefix("add ") {
        return listed(name)
            .is_some_and(|listed| !listed.is_learner && etcd.running(listed).is_some());
    }
    let mut ports = list
        .iter()
        .flat_map(|listed| Side::BOTH.map(|side| (listed, side)));
    ports.all(|(listed, side)| {
        // One that has crashed since its step must come back with the right files.
        let mut restarted = etcd.clone();
        if etcd.running(listed).is_none() {
            restarted.start(&address(&listed.name), world.elapsed());
        }
        let Some(machine) = restarted.running(listed) else {
            return false;
        };
        let pair = cluster_dir
            .member(&listed.name)
            .unwrap()
            .pair(side)
            .unwrap();
        match command {
            "renew" => machine.served(side)[0] == pair.leaf && !journal.is_superseded(pair),
            "rotate-ca" => machine
                .trusted(side)
                .contains(&cluster_dir.next_ca.as_ref().unwrap().certificate),
            "rotate-ca --finish" => {
                let ca = &cluster_dir.ca.as_ref().unwrap().certificate;
                cluster_dir.next_ca.is_none()
                    && machine.trusted(side) == [ca.clone()]
                    && machine.served(side)[0].issuer == ca.subject
            }
            "enable-tls" => {
                machine.listens(side, Scheme::Https)
                    && listed
                        .peer_endpoints()
                        .all(|url| url.scheme == Scheme::Https)
            }
            _ => machine.listens(side, Scheme::Https) && !machine.listens(side, Scheme::Http),
        }
    })
}

#[test]
fn no_sequence_does_harm() {
    let seeds = lab::seeds(0..12);
    let mut changes = 0;
    for seed in seeds.clone() {
        let mut game = Game::new(seed);
        for _ in 0..MOVES {
            changes += usize::from(game.play());
        }
    }
    assert!(
        changes >= seeds.count(),
        "only {changes} changes got to their end, so little was tested"
    );
}

/// The kill points are the engine's own effects: each write, each call and each act on a host.
#[test]
fn a_command_that_is_killed_at_any_point_reaches_its_goal() {
    let world = World::with_http("abc");
    for command in [
        "enable-tls",
        "enable-tls --finish",
        "add d",
        "remove a",
        "renew",
        "rotate-ca",
        "rotate-ca --finish",
    ] {
        // Each run gets a little further than the one before it, from wherever that was killed.
        let mut effects = (0..8)
            .cycle()
            .zip(0..)
            .map(|(point, round)| point + round / 8);
        let ended = effects.find_map(|effects| {
            world.kill_after.set(Some(effects));
            Some(world.run(command)).filter(|outcome| !outcome.is_killed)
        });
        assert!(
            ended.as_ref().unwrap().is_done() && is_true(command, DIR, &world),
            "{command}: {:#}",
            ended.unwrap().json
        );
        assert_eq!(world.harms.take(), [""; 0], "{command}");
    }
}
