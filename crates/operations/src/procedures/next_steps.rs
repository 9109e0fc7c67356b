//! What several procedures tell the operator to do, before or after them.

use report::codes::change;
use report::{Command, Finding, Fix};

pub fn first_run(command: &str, message: &str) -> Finding {
    change::OUT_OF_ORDER.finding(message, Fix::from("first run ") + Command::change(command))
}

/// Refuses a `--finish` whose first half is not in the files.
pub fn nothing_to_finish(command: &str) -> Finding {
    first_run(
        command,
        "there is nothing to finish: the first half is not complete",
    )
}

/// This is what a control plane needs after a change.
#[derive(Clone, Copy)]
pub enum ControlPlaneTask {
    CopyClientFiles,
    SyncEndpoints,
    RestartApiServer,
}

/// Returns nothing if the run has updated the API servers itself.
pub fn on_each_control_plane(dir: &str, is_done: bool, tasks: &[ControlPlaneTask]) -> Vec<String> {
    if is_done {
        return Vec::new();
    }
    let line = |task: &ControlPlaneTask| match task {
        ControlPlaneTask::CopyClientFiles => {
            format!("  - copy {dir}/control-plane/pki/ over its certificates directory")
        }
        ControlPlaneTask::SyncEndpoints => {
            format!(
                "  - put the etcd block of {dir}/control-plane/kubeadm.yaml into its config, and \
                 run kubeadm-etcd sync-endpoints"
            )
        }
        ControlPlaneTask::RestartApiServer => "  - restart the API server".to_owned(),
    };
    std::iter::once("Next, on each control-plane node in turn:".to_owned())
        .chain(tasks.iter().map(line))
        .collect()
}

/// Ends a change that has given the API servers new certificate files.
pub fn after_new_certificates(
    result: &str,
    dir: &str,
    has_updated_api_servers: bool,
) -> Vec<String> {
    let tasks = [
        ControlPlaneTask::CopyClientFiles,
        ControlPlaneTask::RestartApiServer,
    ];
    [
        vec![result.to_owned()],
        on_each_control_plane(dir, has_updated_api_servers, &tasks),
    ]
    .concat()
}
