//! Repairs that are killed at each of their effects, and what may happen before the next run.
//!
//! Seeded games seldom get into these states. The same rules judge them.

use operations::cluster_dir::Journal;

use super::data::Damage;
use super::faults::Fault;
use super::repairs::{COPY, Game};
use super::world::DIR;

const RESTORE: &str = "restore --without b,c";

/// Returns a game for every third effect at which the command can be killed. `b` and `c` are down.
fn killed(command: &'static str) -> impl Iterator<Item = Game> {
    (0..).step_by(3).map_while(move |effects| {
        let mut game = Game::new(1);
        for name in ["b", "c"] {
            game.world.strike(if command.contains("--without") {
                Fault::PowerOff(name)
            } else {
                Fault::Crash(name)
            });
        }
        game.world.kill_after.set(Some(effects));
        let outcome = game.run(command, DIR);
        assert!(
            outcome.is_killed || (outcome.is_done() && effects > 20),
            "{command}: {:#}",
            outcome.json
        );
        outcome.is_killed.then_some(game)
    })
}

/// Returns those of the games whose journal passes the test. There must be one.
fn killed_when(command: &'static str, holds: impl Fn(&Journal) -> bool) -> Vec<Game> {
    let games: Vec<_> = killed(command)
        .filter(|game| game.unfinished(DIR).is_some_and(|journal| holds(&journal)))
        .collect();
    assert!(!games.is_empty());
    games
}

#[test]
fn a_repair_that_is_killed_at_any_point_loses_nothing() {
    for command in [RESTORE, "recover --without b,c", "recover --rebuild"] {
        for mut game in killed(command) {
            game.find_the_way_out();
        }
    }
}

#[test]
fn an_undo_loses_no_write_of_the_new_cluster() {
    for mut game in killed(RESTORE) {
        game.world.clients_write();
        game.run(&format!("{RESTORE} --undo"), DIR);
        game.find_the_way_out();
    }
}

#[test]
fn a_recovery_keeps_what_the_old_cluster_has_taken_since_its_data_was_saved() {
    let is_saved = |journal: &Journal| {
        !journal.is_replacing_data()
            && !journal.has_opened_new_cluster()
            && journal
                .rebuild_phase()
                .is_some_and(|phase| phase.survivor().is_some())
    };
    for mut game in killed_when("recover --rebuild", is_saved) {
        for name in ["a", "b", "c"] {
            game.world.start(name);
        }
        assert!(game.world.clients_write());
        for name in ["b", "c"] {
            game.world.strike(Fault::Crash(name));
        }
        game.run("recover --rebuild", DIR);
        game.find_the_way_out();
    }
}

#[test]
fn a_recovery_does_not_pass_over_hosts_that_nobody_has_given_up() {
    let mut game = Game::new(1);
    game.world.strike(Fault::Crash("a"));
    assert!(game.world.clients_write());
    for name in ["b", "c"] {
        game.world.strike(Fault::PowerOff(name));
    }
    game.run("recover", DIR);
    game.find_the_way_out();
}

#[test]
fn a_restore_whose_only_new_copy_is_destroyed_can_begin_anew() {
    for mut game in killed_when(RESTORE, Journal::has_opened_new_cluster) {
        game.world.strike(Fault::Damage("a", Damage::Database));
        game.find_the_way_out();
    }
}

#[test]
fn a_copy_from_the_middle_of_a_repair_cannot_take_it_back_once_the_seed_member_is_empty() {
    let is_closed =
        |journal: &Journal| journal.is_replacing_data() && !journal.has_opened_new_cluster();
    for mut game in killed_when(RESTORE, is_closed) {
        game.world.copy_directory(DIR, COPY);
        game.find_the_way_out();
        game.world.strike(Fault::Crash("a"));
        game.world.machine("a").data = None;
        let outcome = game.run(&format!("{RESTORE} --undo"), COPY);
        assert_eq!(outcome.errors()[0].0, "folder-out-of-date");
    }
}

#[test]
fn an_interrupted_restore_does_not_go_on_over_a_later_one() {
    for mut game in killed_when(RESTORE, Journal::has_opened_new_cluster) {
        game.world.strike(Fault::Heal);
        game.world.strike(Fault::PowerOff("a"));
        assert!(game.run("restore --without a", COPY).is_done());
        game.world.strike(Fault::Heal);
        assert_eq!(game.run("restore", DIR).errors()[0].0, "folder-out-of-date");
    }
}
