//! Seeded repairs on real etcd and a real sshd, under the same judge as the simulation. Hosts lose
//! their power, the repair is killed, and the hosts come back, while a client writes.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lab::{Dice, Ledger, wait_until};

use super::super::cluster::NAMES;
use super::super::network::Network;
use super::super::writer::Finish;
use super::NO_API_SERVER;

struct Write {
    number: usize,
    cluster_id: u64,
    revision: i64,
}

/// This client stands for the API servers, and calls each member of its list in turn.
struct Client<'a> {
    network: &'a Network,
    members: Mutex<Vec<&'static str>>,
    acknowledged: Mutex<Vec<Write>>,
}

impl Client<'_> {
    fn write(&self, number: usize) {
        // The list stays locked, so that no call is under way once a member is off it.
        let members = self.members.lock().unwrap();
        let put = format!("put w/{number}/ x -w json --dial-timeout 1s --command-timeout 2s");
        let header = &self
            .network
            .etcdctl_at(members[number % members.len()], &put)
            .json["header"];
        if let Some((cluster_id, revision)) = header["cluster_id"]
            .as_u64()
            .zip(header["revision"].as_i64())
        {
            self.acknowledged.lock().unwrap().push(Write {
                number,
                cluster_id,
                revision,
            });
        }
    }

    fn wait_for_writes(&self) {
        let count = || self.acknowledged.lock().unwrap().len();
        let before = count();
        wait_until("the client's writes are taken", || count() >= before + 3);
    }
}

fn numbers(keys: &str) -> BTreeSet<usize> {
    keys.split('/')
        .filter_map(|part| part.parse().ok())
        .collect()
}

/// Returns the writes that the plan has promised to keep.
fn repair(seed: u64, client: &Client) -> BTreeSet<usize> {
    let network = client.network;
    let mut dice = Dice(seed);
    let mut lost: Vec<_> = NAMES
        .into_iter()
        .cycle()
        .skip(dice.below(3))
        .take(dice.below(3))
        .collect();
    lost.sort_unstable();
    let in_hand: Vec<_> = NAMES
        .into_iter()
        .filter(|name| !lost.contains(name))
        .collect();
    let restores = dice.one_in(2);
    let without = if lost.is_empty() {
        String::new()
    } else {
        format!("--without {} {NO_API_SERVER}", lost.join(","))
    };
    let command = format!(
        "{} {without}",
        if restores {
            "restore backup.db"
        } else {
            "recover --rebuild"
        }
    );
    println!("seed {seed}: {command}");

    client.wait_for_writes();
    let mut promised = numbers(
        &network
            .etcdctl("get --prefix w/ --keys-only")
            .succeeds()
            .stdout,
    );
    network
        .product("snapshot save backup.db --ssh {a}")
        .succeeds();
    client.wait_for_writes();

    for name in &lost {
        network.cut_power(name);
    }
    if !restores {
        for name in in_hand.iter().skip(1) {
            network.on(name, "systemctl stop etcd.service");
        }
    }
    // This is the step that the repair requires of its operator.
    client.members.lock().unwrap().clone_from(&in_hand);

    let steps = dice.below(7);
    let is_late = dice.one_in(2);
    let is_the_end = |journal: &serde_json::Value| {
        journal["completed"]
            .as_array()
            .is_some_and(|done| done.len() >= steps)
            && journal["pending"].is_object() == is_late
    };
    let mut outcome = network.run_until(lab::program(), &command, is_the_end);
    if outcome.is_none() && dice.one_in(2) {
        let name = dice.pick(&in_hand);
        network.cut_power(name);
        network.power_on(name);
    }
    let outcome = outcome
        .take()
        .unwrap_or_else(|| network.attempt(&command))
        .succeeds();
    assert_eq!(outcome.json["done"], true, "{outcome}");

    for name in &lost {
        network.power_on(name);
    }
    client.wait_for_writes();
    for name in in_hand.iter().filter(|_| !restores) {
        promised.extend(numbers(&network.on(
            name,
            "grep -aoh 'w/[0-9]*/' /var/lib/etcd-data/*/member*/wal/*.wal",
        )));
    }

    for name in &lost {
        network.change(&format!("replace {name}"));
    }
    client.members.lock().unwrap().clone_from(&NAMES.to_vec());
    client.wait_for_writes();
    promised
}

#[test]
fn no_repair_splits_a_cluster_or_loses_a_write() {
    for seed in lab::seeds(2..3) {
        let network = Network::new(&NAMES);
        network.bootstrap(&NAMES, "");
        let client = Client {
            network: &network,
            members: NAMES.to_vec().into(),
            acknowledged: Mutex::default(),
        };

        let is_finished = AtomicBool::new(false);
        let promised = std::thread::scope(|scope| {
            let _finish = Finish(&is_finished);
            scope.spawn(|| {
                for number in (0..).take_while(|_| !is_finished.load(Ordering::Relaxed)) {
                    client.write(number);
                    std::thread::sleep(Duration::from_millis(200));
                }
            });
            repair(seed, &client)
        });

        let mut ledger = Ledger::default();
        for Write {
            number,
            cluster_id,
            revision,
        } in client.acknowledged.into_inner().unwrap()
        {
            if ledger
                .cluster_id()
                .is_some_and(|previous| previous != cluster_id)
            {
                ledger.give_up(|write| !promised.contains(&write));
            }
            ledger.acknowledge(number, cluster_id, revision);
        }
        ledger.require_kept(&numbers(
            &network
                .etcdctl("get --prefix w/ --keys-only")
                .succeeds()
                .stdout,
        ));
        assert_eq!(ledger.violations, [""; 0], "seed {seed}");
        assert_eq!(
            network
                .product("members status --dir c --deep")
                .succeeds()
                .json["quorum"]["healthy"],
            3
        );
    }
}
