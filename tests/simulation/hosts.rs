//! The members' hosts, as ssh or an `--apply` program reaches them.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use etcd_client::Member;
use etcd_data::{LogPosition, Recipients, StoredData, ToolKind, V2Content};
use host::HostError;
use net::UrlHost;
use operations::runtime::{
    Activation, Decommissioned, Deployment, HostLock, HostOperation, MemberData, Revisions,
    RuntimeError, SeedData, SeedEvidence, SeedOrder, SurvivorCopy, Task, Transport,
};
use secrecy::SecretString;
use text::Version;

use super::cluster::id_of;
use super::data::{Damage, Data, Log};
use super::machine::Machine;
use super::world::{Way, World, address};

struct MemberHost<'a> {
    world: &'a World,
    name: String,
}

impl World {
    fn host_of(&self, member: &Deployment) -> MemberHost<'_> {
        MemberHost {
            world: self,
            name: member.name.clone(),
        }
    }
}

impl MemberHost<'_> {
    fn lost(&self, reason: &str) -> RuntimeError {
        HostError::Unreachable {
            host: address(&self.name),
            reason: reason.to_owned(),
        }
        .into()
    }

    fn look<T>(&self, read: impl FnOnce(&Machine) -> T) -> Result<T, RuntimeError> {
        let machine = self.world.machine(&self.name);
        if machine.is_off || machine.is_cut_off {
            return Err(self.lost("no route"));
        }
        Ok(read(&machine))
    }

    /// If ssh drops, the host has acted and the operator does not learn it.
    fn act<T>(&self, verb: &str, act: impl FnOnce(&mut Machine) -> T) -> Result<T, RuntimeError> {
        self.world.before_effect();
        self.look(|_| ())?;
        let result = self.world.deed(format!("{verb} {}", self.name), |etcd| {
            act(etcd.machine(&address(&self.name)))
        });
        if self.world.drops_ssh.take() {
            return Err(self.lost("the connection broke"));
        }
        Ok(result)
    }

    fn stop(&self) -> Result<(), RuntimeError> {
        self.act("stop", |machine| {
            machine.process = None;
            machine.is_enabled = false;
        })
    }

    fn copy_in(&self, work: &Path) -> Data {
        self.world.snapshot_at(&work.join("db"))
    }
}

impl Transport for World {
    fn is_automatic(&self) -> bool {
        true
    }

    fn sees_data(&self) -> bool {
        self.way.get() == Way::Ssh
    }

    fn interrupts(&self, activation: Activation) -> bool {
        activation == Activation::Restart || self.way.get() == Way::Apply
    }

    fn install(
        &self,
        member: &Deployment,
        activation: Activation,
    ) -> Result<Option<Task>, RuntimeError> {
        let host = self.host_of(member);
        let mishaps = self.mishaps.get();
        let files = member
            .files
            .iter()
            .map(|file| (file.path.clone(), file.content.clone()));
        host.act("write", |machine| machine.files.extend(files))?;

        if self.interrupts(activation) {
            host.act("stop", |machine| machine.process = None)?;
            self.machine(&member.name)
                .data
                .take_if(|_| mishaps.disk_is_wiped);
            self.is_disk_full.set(mishaps.disk_fills);
        }
        if host.look(|machine| machine.process.is_none())? && !mishaps.start_fails {
            host.act("enable", |machine| machine.is_enabled = true)?;
            self.start(&member.name);
            self.refuse_former_data(&member.name);
        }
        Ok(None)
    }

    fn stop(&self, members: &[Deployment]) -> Result<Vec<Task>, RuntimeError> {
        for member in members {
            self.host_of(member).stop()?;
        }
        Ok(Vec::new())
    }

    fn decommission(&self, member: &Deployment) -> Result<Decommissioned, RuntimeError> {
        let host = self.host_of(member);
        host.stop()?;
        host.act("clear", |machine| {
            machine.files.clear();
            machine.lock = None;
            machine
                .aside
                .extend(machine.data.take().map(|data| ("removed".to_owned(), data)));
        })?;
        Ok(Decommissioned::DataMoved("/data/aside".into()))
    }

    fn data(&self, member: &Deployment) -> Result<Option<Box<dyn MemberData + '_>>, RuntimeError> {
        if !self.sees_data() {
            return Ok(None);
        }
        let host = self.host_of(member);
        host.look(|_| ())?;
        Ok(Some(Box::new(host)))
    }

    fn inspect(&self, operations: &[(Deployment, HostOperation)]) -> Vec<RuntimeError> {
        let obstacle = |member: &Deployment| {
            let files = self.host_of(member).look(|machine| machine.files.clone())?;
            match member.files.iter().find(|file| {
                files
                    .get(&file.path)
                    .is_some_and(|present| !file.may_replace(present))
            }) {
                Some(file) => Err(RuntimeError::FileChanged {
                    host: member.host.to_string(),
                    path: file.path.clone(),
                }),
                None => Ok(()),
            }
        };
        let inspected = operations
            .iter()
            .filter(|(_, operation)| *operation != HostOperation::Remove && self.sees_data());
        inspected
            .filter_map(|(member, _)| obstacle(member).err())
            .collect()
    }

    fn version_on(
        &self,
        name: &str,
        _host: &UrlHost,
        program: &str,
    ) -> Result<Option<Version>, RuntimeError> {
        MemberHost {
            world: self,
            name: name.to_owned(),
        }
        .look(|machine| Some(machine.version_of(program)))
    }
}

fn is_seed(data: Option<&Data>, seed: SeedEvidence) -> bool {
    data.is_some_and(|data| Some(data.cluster_id) == seed.cluster_id)
}

fn lock_of(operator: &str) -> HostLock {
    HostLock {
        operator: operator.to_owned(),
        path: "/data/kubeadm-etcd.lock".into(),
    }
}

impl MemberData for MemberHost<'_> {
    fn is_in_use(&self) -> Result<bool, RuntimeError> {
        self.look(|machine| machine.process.is_some())
    }

    fn stored(&self) -> Result<Option<StoredData>, RuntimeError> {
        let describe = |data: &Data| StoredData {
            cluster_id: Some(data.cluster_id),
            database: data.contents(),
            database_bytes: 1 << 20,
            log_bytes: 1 << 20,
        };
        self.look(|machine| machine.data.as_ref().map(describe))
    }

    fn log_position(&self) -> Result<Option<LogPosition>, RuntimeError> {
        self.look(|machine| Some(machine.data.as_ref()?.log.position))
    }

    fn v2_content(&self) -> Result<V2Content, RuntimeError> {
        self.look(|_| V2Content::default())
    }

    fn free_bytes(&self) -> Result<Option<u64>, RuntimeError> {
        self.look(|_| Some(1 << 40))
    }

    fn unused_port(&self) -> Result<u16, RuntimeError> {
        self.look(|_| 22_000)
    }

    fn lock(&self) -> Result<Option<HostLock>, RuntimeError> {
        self.look(|machine| machine.lock.as_deref().map(lock_of))
    }

    fn claim(&self, operator: &str) -> Result<HostLock, RuntimeError> {
        self.act("lock", |machine| {
            lock_of(machine.lock.get_or_insert_with(|| operator.to_owned()))
        })
    }

    fn release(&self) -> Result<(), RuntimeError> {
        self.act("unlock", |machine| machine.lock = None)
    }

    fn require_tool(&self, _kind: ToolKind, _members: Version) -> Result<(), RuntimeError> {
        self.look(|_| ())
    }

    fn replay(&self, _members: Version, work: &Path) -> Result<SurvivorCopy, RuntimeError> {
        self.world.before_effect();
        let gone = || RuntimeError::NoDataDir(self.name.clone());
        let data = self
            .look(|machine| machine.data.clone())?
            .ok_or_else(gone)?;
        let last = data.readable().log.revision;
        self.world.store_snapshot(data.readable(), &work.join("db"));
        self.world.replayed.borrow_mut().push(data.clone());

        Ok(SurvivorCopy {
            position: Some(data.log.position),
            revisions: (data.damage != Some(Damage::Database)).then_some(Revisions {
                last,
                committed: last,
            }),
            flaw: data
                .damage
                .filter(|_| !data.can_start())
                .map(|damage| format!("{damage:?} is damaged")),
        })
    }

    fn digest(&self, work: &Path, revision: i64) -> Result<Option<u64>, RuntimeError> {
        Ok(Some(self.copy_in(work).hash(revision)))
    }

    /// The snapshots here are not encrypted, so no key has to be kept.
    fn keep_snapshot_key(&self, _key: &SecretString) -> Result<PathBuf, RuntimeError> {
        self.look(|_| "/data/kubeadm-etcd.keys".into())
    }

    fn snapshot_keys(&self) -> Result<Option<SecretString>, RuntimeError> {
        self.look(|_| None)
    }

    fn save_snapshot(
        &self,
        work: &Path,
        target: &Path,
        _recipients: &Recipients,
    ) -> Result<(), RuntimeError> {
        self.world.before_effect();
        self.world.store_snapshot(self.copy_in(work), target);
        Ok(())
    }

    fn stage(&self, order: &SeedOrder, _work: &Path) -> Result<u64, RuntimeError> {
        let source = self.world.snapshot_at(order.snapshot);
        let cluster_id = id_of(&order.member.token);
        let own = Member {
            id: id_of(cluster_id),
            name: order.member.name.clone(),
            peer_urls: order.member.peer_urls.clone(),
            ..Member::default()
        };
        let log = Log {
            revision: order.revision,
            writes: source.log.writes.clone(),
            keys: source.log.keys.clone(),
            members: vec![own.clone()],
            ..Log::default()
        };

        self.world.note_rebuild(cluster_id, &source);
        let data = Data {
            cluster_id,
            member_id: own.id,
            log: Rc::new(log),
            damage: None,
        };
        self.act("stage", |machine| machine.staged = Some(data))?;
        Ok(cluster_id)
    }

    fn discard_staged(&self) -> Result<(), RuntimeError> {
        self.act("discard", |machine| machine.staged = None)
    }

    fn locate(&self, seed: SeedEvidence) -> Result<SeedData, RuntimeError> {
        self.look(|machine| {
            if is_seed(machine.staged.as_ref(), seed) {
                SeedData::Staged
            } else if is_seed(machine.data.as_ref(), seed) {
                SeedData::InPlace
            } else {
                SeedData::Missing
            }
        })
    }

    fn swap(&self, seed: SeedEvidence, extension: &str) -> Result<Vec<PathBuf>, RuntimeError> {
        match self.locate(seed)? {
            SeedData::InPlace => Ok(Vec::new()),
            SeedData::Missing => Err(RuntimeError::NothingStaged("/data/staged".into())),
            SeedData::Staged => {
                let moved = self.set_aside(extension)?;
                self.act("swap", |machine| machine.data = machine.staged.take())?;
                Ok(moved)
            }
        }
    }

    fn swap_back(&self, seed: SeedEvidence, extension: &str) -> Result<Vec<PathBuf>, RuntimeError> {
        let moved = if self.look(|machine| is_seed(machine.data.as_ref(), seed))? {
            self.set_aside("failed")?
        } else {
            Vec::new()
        };
        self.act("swap back", |machine| {
            let previous = machine
                .aside
                .iter()
                .rposition(|(name, _)| name == extension);
            if let Some(index) = previous.filter(|_| machine.data.is_none()) {
                machine.data = Some(machine.aside.remove(index).1);
            }
        })?;
        Ok(moved)
    }

    fn set_aside(&self, extension: &str) -> Result<Vec<PathBuf>, RuntimeError> {
        self.act("set aside", |machine| {
            assert!(
                machine.process.is_none(),
                "the data of a running member was moved"
            );
            machine
                .aside
                .extend(machine.data.take().map(|data| (extension.to_owned(), data)));
            vec![PathBuf::from("/data/member").with_extension(extension)]
        })
    }
}
