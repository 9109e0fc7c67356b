//! From three HTTP members through every change, with a writer and an API server attached.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, RwLock};
use std::time::Duration;

use lab::{ApiServer, wait_until};

use super::cluster::{Cluster, spec};
use super::writer::Finish;

/// A control-plane node, which has only what it was last given.
struct Node<'a> {
    cluster: &'a Cluster,
    /// Held for writing while the node's files are replaced.
    files: RwLock<()>,
    acknowledged: Mutex<Vec<String>>,
    is_finished: AtomicBool,
}

impl Node<'_> {
    fn restart_api_server(&self, running: Option<ApiServer>) -> ApiServer {
        drop(running);
        let files = self.files.write().unwrap();
        self.cluster.hand_over_files();
        drop(files);
        self.cluster.start_api_server()
    }

    fn write_steadily(&self) {
        for number in (0..).take_while(|_| !self.is_finished.load(Ordering::Relaxed)) {
            let files = self.files.read().unwrap();
            let key = format!("steady/{number}");
            if self
                .cluster
                .etcdctl("node", &format!("--command-timeout 2s put {key} x"))
                .status
                == Some(0)
            {
                self.acknowledged.lock().unwrap().push(key);
            }
            drop(files);
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Makes a change, and sees that the writer and the API server still work.
    fn outlives(&self, change: &str, server: &ApiServer, objects: &mut Vec<String>) {
        // Five members and an API server share the machine with other tests.
        self.cluster.change(&format!("{change} --timeout 30s"));
        let count = || self.acknowledged.lock().unwrap().len();
        let before = count();
        wait_until("the writer goes on", || count() > before);
        let name = format!("after-change-{}", objects.len());
        wait_until("the API server stores", || {
            server.stores(&self.cluster.lab, &name) || server.holds(&self.cluster.lab, &name)
        });
        objects.push(name);
    }
}

#[test]
fn no_write_is_lost_from_http_to_a_second_ca() {
    let cluster = Cluster::with_http(lab::etcd_release(), 3);
    let lab = &cluster.lab;
    let node = Node {
        cluster: &cluster,
        files: RwLock::default(),
        acknowledged: Mutex::default(),
        is_finished: false.into(),
    };
    let mut server = node.restart_api_server(None);
    let mut objects = Vec::new();
    lab.sh("cp -r c/control-plane plain");
    let server = std::thread::scope(|scope| {
        let _finish = Finish(&node.is_finished);
        scope.spawn(|| node.write_steadily());

        node.outlives("enable-tls", &server, &mut objects);
        assert!(cluster.admits("plain"));
        server = node.restart_api_server(Some(server));
        node.outlives("enable-tls --finish", &server, &mut objects);
        node.outlives(
            &format!("add {} {}", spec("d"), spec("e")),
            &server,
            &mut objects,
        );
        cluster.has_voters(&["a", "b", "c", "d", "e"]);

        lab.sh("cp -r c/control-plane first-ca");
        node.outlives("rotate-ca", &server, &mut objects);
        assert!(cluster.admits("first-ca"));
        server = node.restart_api_server(Some(server));
        node.outlives("rotate-ca --finish", &server, &mut objects);
        node.outlives("remove a", &server, &mut objects);
        node.outlives("remove d", &server, &mut objects);
        server
    });

    cluster.has_voters(&["b", "c", "e"]);
    cluster.has_only_https();
    let stored = cluster
        .etcdctl("c/control-plane", "get --prefix steady/ --keys-only")
        .succeeds()
        .stdout;
    let stored: HashSet<_> = stored.lines().collect();
    let lost: Vec<_> = node
        .acknowledged
        .into_inner()
        .unwrap()
        .into_iter()
        .filter(|key| !stored.contains(key.as_str()))
        .collect();
    assert_eq!(lost, [""; 0]);
    assert!(objects.iter().all(|name| server.holds(lab, name)));

    // etcdctl tells only its last failure, which must not be that of a member that is gone.
    lab.sh(
        "cp c/control-plane/kubeadm.yaml first-ca/; sed s/https:/http:/ \
         c/control-plane/kubeadm.yaml >plain/kubeadm.yaml",
    );
    cluster.turns_away("plain");
    // With the new CA to verify the members by, only its own certificate can be what is refused.
    lab.sh("cp c/control-plane/pki/etcd/ca.crt first-ca/pki/etcd/");
    cluster.turns_away("first-ca");
    lab.json("members check c/members/b/etcd.env c/members/c/etcd.env c/members/e/etcd.env")
        .warns(&[]);
}
