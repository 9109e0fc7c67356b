//! `members defrag` on the members in memory.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;
use std::time::Duration;

use etcd_client::{CallError, Credentials, MemberChange, Status};
use host::clock::Clock;
use kubeadm_etcd::commands::consent::Consent;
use kubeadm_etcd::commands::etcd_access::EtcdAccess;
use kubeadm_etcd::commands::members::defrag;
use net::Endpoint;
use observe::{ClusterState, MemberState, Target};
use operations::engine::Cluster;
use operations::procedures::{Defrag, Maintenance};
use report::Report;

use super::world::{DIR, Killed, World};

struct Members<'a> {
    world: &'a World,
    access: &'a EtcdAccess,
    /// No run can know of a fault that has struck since its last look.
    faults_at_last_look: Cell<usize>,
}

impl Maintenance for Members<'_> {
    fn observe(&self) -> ClusterState {
        let credentials = Rc::new(self.access.credentials.clone());
        let target = |url: &Endpoint| Target {
            name: url.to_string(),
            client: vec![url.clone()],
            credentials: credentials.clone(),
            peer: Vec::new(),
            peer_credentials: Rc::new(Credentials::default()),
        };
        self.faults_at_last_look.set(self.world.faults.get());
        self.world
            .observe(self.access.endpoints.iter().map(target).collect())
    }

    fn status(&self, member: &MemberState) -> Result<Status, CallError> {
        self.world.connect(member)?;
        Ok(member.status().unwrap().clone())
    }

    fn change(&self, member: &MemberState, change: &MemberChange) -> Result<(), CallError> {
        self.world.call(member, change)
    }

    fn compact(&self, member: &MemberState, _revision: i64) -> Result<(), CallError> {
        self.world.before_effect();
        self.world.connect(member).map(drop)
    }

    /// The member serves nothing for a while.
    fn defragment(&self, member: &MemberState) -> Result<(), CallError> {
        let world = self.world;
        let host = world.connect(member)?;
        let process = world.etcd().machine(&host).process.take();
        if !world.has_quorum() && world.faults.get() == self.faults_at_last_look.get() {
            world.violate("defragmenting a member cost the quorum");
        }
        world.clients_write();
        world.etcd().machine(&host).process = process;
        world.deeds.borrow_mut().push(format!("defragment {host}"));
        world.before_effect();
        Ok(())
    }
}

impl World {
    /// Tells whether the command came to its end.
    pub fn defragment(&self, compacts: bool) -> bool {
        let cluster_dir = self.cluster_dir(DIR);
        let access = EtcdAccess {
            endpoints: cluster_dir.client_endpoints(),
            credentials: cluster_dir.credentials(self.now()),
            files: Default::default(),
            settings: ["the CA", "the client certificate"],
        };
        let procedure = Defrag {
            cluster: &Members {
                world: self,
                access: &access,
                faults_at_last_look: Cell::default(),
            },
            clock: self,
            compacts,
            least_gain: 10,
            wait: Duration::from_secs(2),
            catch_up: Duration::from_secs(2),
        };
        let consent = Consent {
            is_given: true,
            accepts_pause: false,
        };

        let run = || defrag::run(&procedure, &access, Some(consent), &mut Report::default());
        let ended = catch_unwind(AssertUnwindSafe(run));
        self.kill_after.set(None);
        self.strikes.take();
        match ended {
            Err(panic) if !panic.is::<Killed>() => resume_unwind(panic),
            ended => matches!(ended, Ok(Ok(()))),
        }
    }
}
