//! Flatcar's and Container Linux's `etcd-wrapper`, which runs etcd in a container with the unit's
//! whole environment.

use super::Starter;
use super::assignments::Word;
use super::execution::{Container, Mount, Storage};
use super::launch::Launch;
use crate::arguments::flag_of;

pub const WRAPPER: &str = "/usr/lib/flatcar/etcd-wrapper";
const DATA: &str = "/var/lib/etcd";
const CERTIFICATES: &str = "/etc/ssl/certs";

pub fn is_wrapper(program: &str) -> bool {
    ["/flatcar/etcd-wrapper", "/coreos/etcd-wrapper"]
        .iter()
        .any(|end| program.ends_with(end))
}

/// Tells whether a drop-in is one for `etcd-member.service`.
pub fn is_its_drop_in(launch: &Launch, unit: &str) -> bool {
    unit == "etcd-member.service"
        || ["ETCD_IMAGE_TAG", "ETCD_SSL_DIR"]
            .iter()
            .any(|it| launch.variables.contains_key(*it))
}

pub fn wrap(mut launch: Launch, arguments: &[Word]) -> Launch {
    if arguments
        .iter()
        .filter_map(flag_of)
        .any(|flag| flag.name == "name")
    {
        launch.variables.remove("ETCD_NAME");
    }
    let mount = |variable: &str, target: &str| {
        let storage = match launch.variables.get(variable) {
            Some(directory) if directory.is_known => Storage::Host(directory.text.clone().into()),
            Some(_) => Storage::Opaque,
            None => Storage::Host(target.into()),
        };
        Mount {
            target: target.into(),
            storage,
            is_read_only: target == CERTIFICATES,
        }
    };
    let mounts = vec![
        mount("ETCD_DATA_DIR", DATA),
        mount("ETCD_SSL_DIR", CERTIFICATES),
        mount("", "/run"),
    ];
    let has_unread_mounts = launch.variables.contains_key("RKT_RUN_ARGS");
    launch.execution.container = Some(Container {
        mounts,
        shares_host_network: true,
        has_unread_mounts,
        published: Vec::new(),
    });
    launch.execution.starter = Starter::Wrapper;
    if let Some(directory) = launch.variables.get_mut("ETCD_DATA_DIR") {
        *directory = Word::new(DATA, &directory.location);
    }
    launch
}
