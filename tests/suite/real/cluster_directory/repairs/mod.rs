//! The repairs, on real etcd. Each is run under a real API server with a watcher, and killed at
//! every step.

mod defrag;
mod expired_ca;
mod faulted;
mod lost_writes;
mod over_ssh;
mod readiness;
mod recover;
mod replace;
mod restore;
mod splits;
mod watcher;

use lab::{ApiServer, Run};

use super::cluster::Cluster;

/// A repair that leaves a member out needs this where the directory lists no control plane.
pub const NO_API_SERVER: &str = "--allow repair-api-server-unseen";

fn start_api_server(cluster: &Cluster) -> ApiServer {
    cluster.hand_over_files();
    cluster.start_api_server()
}

fn save(cluster: &Cluster, file: &str) -> Run {
    cluster
        .lab
        .json(&format!("snapshot save {file} --dir c --timeout 60s"))
        .succeeds()
}

/// What each member's data directory holds, without the time in the names.
fn data_directories(cluster: &Cluster, name: &str) -> String {
    cluster
        .lab
        .sh(&format!(
            "ls -I kubeadm-etcd.keys c/data/{name} | sed 's/-2.*//' | xargs"
        ))
        .trim()
        .to_owned()
}

fn member_ids(cluster: &Cluster) -> Vec<String> {
    cluster
        .listed()
        .iter()
        .map(|member| member["ID"].to_string())
        .collect()
}

/// Does what each run asks for in an `--in-place` directory, with no knowledge of the procedure.
fn follow_by_hand(cluster: &Cluster, arguments: &str) -> Run {
    for _ in 0..12 {
        let run =
            Run::of(&mut cluster.product(&format!("members {arguments} --dir c --yes -o json")))
                .succeeds();
        if run.json["done"] == true {
            return run;
        }
        for task in run.json["next"].as_array().unwrap() {
            for line in task["instructions"]
                .as_array()
                .unwrap()
                .iter()
                .map(|line| line.as_str().unwrap())
            {
                let name = task["member"].as_str().unwrap();
                match line.split([' ', ',']).collect::<Vec<_>>().as_slice() {
                    ["stop", ..] => cluster.by_hand("stop", name),
                    ["start", ..] => cluster.by_hand("restart", name),
                    ["copy", from, "to", to, ..] => drop(
                        cluster
                            .lab
                            .sh(&format!("mkdir -p {to}; cp -r {from}. {to}")),
                    ),
                    ["[", ..] => drop(cluster.lab.sh(line)),
                    ["if", ..] => {}
                    _ => panic!("{line}"),
                }
            }
        }
    }
    panic!("members {arguments} does not end")
}
