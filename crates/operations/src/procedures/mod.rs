//! One file for each procedure, whose runbook reads top to bottom.

mod abandon_rotation;
mod add;
mod defrag;
mod downgrade;
mod enable_tls;
mod install;
mod maintenance;
mod migrate;
mod new_ca;
mod next_steps;
mod rebuild;
mod recover;
mod remove;
mod renew;
mod replace;
mod restart;
mod restore;
mod rotate_ca;
mod steps;
mod upgrade;

pub use add::Add;
pub use defrag::{Defrag, Shrinkage};
pub use enable_tls::{CloseHttp, EnableTls};
pub use install::Install;
pub use maintenance::{LiveMaintenance, Maintenance};
pub use migrate::Migrate;
pub use rebuild::SnapshotFile;
pub use recover::Recover;
pub use remove::Remove;
pub use renew::Renew;
pub use replace::Replace;
pub use restart::Restart;
pub use restore::Restore;
pub use rotate_ca::{DropOldCa, TrustNewCa};
pub use upgrade::Upgrade;

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::engine::Procedure;

    #[test]
    fn every_procedure_that_starts_a_learner_gives_it_time_to_copy_the_data() {
        let migrate = Migrate {
            newcomers: Vec::new(),
            program: None,
        };
        let [in_place, elsewhere] =
            ["b", "b=host"].map(|member| member.parse::<Replace>().unwrap());
        for procedure in [
            &Add(Vec::new()) as &dyn Procedure,
            &migrate,
            &in_place,
            &elsewhere,
        ] {
            assert_eq!(
                procedure.scope().default_wait(),
                Duration::from_mins(10),
                "{}",
                procedure.command()
            );
        }
    }
}
