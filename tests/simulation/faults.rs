//! What can befall the hosts and the network, between two runs or in the middle of one.

use std::time::Duration;

use host::clock::Clock;

use super::data::Damage;
use super::machine::Machine;
use super::world::World;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    Crash(&'static str),
    PowerOff(&'static str),
    /// The operator loses the way to a host, which runs on.
    CutOff(&'static str),
    /// A member loses the way to the other members.
    Isolate(&'static str),
    /// A member crashes, and its data is damaged.
    Damage(&'static str, Damage),
    /// A host gets a new system, and has nothing of etcd any more.
    Reinstall(&'static str),
    CutOffControlPlane(usize),
    /// The next act on a host takes place, and its answer is lost.
    DropSsh,
    /// All hosts are back, and have started their enabled units.
    Heal,
    DaysPass,
    /// Another operator runs a command from this directory, while the run under way waits.
    SecondOperator(&'static str, &'static str),
}

impl World {
    pub fn strike(&self, fault: Fault) {
        self.note(format!("{fault:?}"));
        self.faults.update(|count| count + 1);
        match fault {
            Fault::Crash(name) => self.stop(name),
            Fault::PowerOff(name) => {
                self.stop(name);
                self.machine(name).is_off = true;
            }
            Fault::CutOff(name) => self.machine(name).is_cut_off = true,
            Fault::Isolate(name) => self.machine(name).is_isolated = true,
            Fault::Damage(name, damage) => {
                self.stop(name);
                if let Some(data) = &mut self.machine(name).data {
                    data.damage.get_or_insert(damage);
                }
            }
            Fault::Reinstall(name) => {
                let version = self.machine(name).version;
                *self.machine(name) = Machine {
                    version,
                    ..Machine::default()
                };
            }
            Fault::CutOffControlPlane(index) => {
                self.control_planes.borrow_mut()[index].is_cut_off = true
            }
            Fault::DropSsh => self.drops_ssh.set(true),
            Fault::Heal => self.heal(),
            Fault::SecondOperator(command, dir) => {
                self.run_meanwhile(&format!("{command} --dir {dir}"))
            }
            Fault::DaysPass => self.sleep(Duration::from_secs(2 * 24 * 3600)),
        }
        self.forget_a_cluster_without_data();
    }

    fn heal(&self) {
        for node in self.control_planes.borrow_mut().iter_mut() {
            node.is_cut_off = false;
        }

        let time = self.elapsed();
        let mut etcd = self.etcd();
        for host in Vec::from_iter(etcd.machines.keys().cloned()) {
            let machine = etcd.machine(&host);
            machine.is_off = false;
            machine.is_cut_off = false;
            machine.is_isolated = false;
            if machine.is_enabled && machine.process.is_none() {
                etcd.start(&host, time);
            }
        }
    }
}
