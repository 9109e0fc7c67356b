//! `snapshot objects` and `restore-objects`, with a real controller manager.

use lab::{Process, Run, tool, wait_until};
use serde_json::{Value, json};

use super::{Plane, SHOP};

const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/shop/deployments/web";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const WIDGETS: &str = "/apis/example.test/v1/namespaces/shop/widgets";
const JOBS: &str = "/apis/batch/v1/namespaces/shop/jobs";
const VOLUMES: &str = "/api/v1/persistentvolumes";
const JSON_STORAGE: &str = ", {name: storage-media-type, value: application/json}";

impl Plane {
    fn start_controllers(&self, names: &str) -> Process {
        let flags = format!(
            "--kubeconfig {} --controllers={names} --leader-elect=false --secure-port=0 --root-ca-file pki/ca.crt \
             --pvclaimbinder-sync-period=1s --kube-api-qps=500 --kube-api-burst=500",
            self.api.kubeconfig
        );
        Process::spawn(
            &mut self.command(tool("kubernetes-1.34", "kube-controller-manager"), &flags),
            self.path("controller.log"),
        )
    }

    fn restore_call(&self, arguments: &str) -> String {
        format!(
            "snapshot restore-objects saved {arguments} -i key.txt --kubeconfig {}",
            self.api.kubeconfig
        )
    }

    fn restore(&self, arguments: &str) -> Run {
        self.json(&self.restore_call(&format!("{arguments} --yes")))
    }

    fn count(&self, path: &str) -> usize {
        self.get(path)["items"].as_array().unwrap().len()
    }

    fn delete_and_wait(&self, path: &str) {
        self.delete(path);
        wait_until("it is gone", || !self.exists(path));
    }

    fn open_the_shop(&self) {
        let pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": "web:1"}]}});
        let deployment = json!({"metadata": {"name": "web"}, "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": pod}});
        self.create(DEPLOYMENT.trim_end_matches("/web"), deployment);
        let service = json!({"metadata": {"name": "web"}, "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]}});
        self.create(&format!("{SHOP}/services"), service);
        let once = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "once", "image": "once:1"}]}});
        self.create(
            JOBS,
            json!({"metadata": {"name": "once"}, "spec": {"template": once}}),
        );

        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let column = json!({"name": "Size", "type": "integer", "jsonPath": ".spec.size"});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}, "additionalPrinterColumns": [column]});
        let names = json!({"plural": "widgets", "kind": "Widget"});
        let spec = json!({"group": "example.test", "scope": "Namespaced", "names": names, "versions": [version]});
        self.create(
            DEFINITIONS,
            json!({"metadata": {"name": "widgets.example.test"}, "spec": spec}),
        );
        wait_until("widgets are served", || self.exists(WIDGETS));
        let widget = json!({"apiVersion": "example.test/v1", "kind": "Widget", "metadata": {"name": "big"}, "spec": {"size": 9, "on": "yes"}});
        let uid = &self.create(WIDGETS, widget)["metadata"]["uid"];
        let owner = json!({"apiVersion": "example.test/v1", "kind": "Widget", "name": "big", "uid": uid, "controller": true});
        let owned = json!({"metadata": {"name": "of-widget", "ownerReferences": [owner]}, "stringData": {"made": "once"}});
        self.create(&format!("{SHOP}/secrets"), owned);
        wait_until("the controllers have made both Pods", || {
            self.count(&format!("{SHOP}/pods")) == 2
        });
    }
}

#[test]
fn a_deleted_namespace_comes_back_and_its_controllers_go_on() {
    let plane = Plane::start("");
    let _controllers = plane.start_controllers("namespace,garbagecollector,deployment,replicaset,job,serviceaccount,endpoint,root-ca-cert-publisher");
    plane.open_the_shop();
    let definition = format!("{DEFINITIONS}/widgets.example.test");
    let paths = [
        DEPLOYMENT.to_owned(),
        format!("{SHOP}/secrets/db"),
        format!("{SHOP}/secrets/of-widget"),
        format!("{SHOP}/services/web"),
        format!("{WIDGETS}/big"),
        definition.clone(),
    ];
    let bodies = || {
        paths
            .clone()
            .map(|path| ["spec", "data"].map(|field| plane.get(&path)[field].clone()))
    };
    let before = bodies();
    plane.save("saved").warns(&[]);

    let listed = plane
        .run("snapshot objects saved -n shop -i key.txt")
        .succeeds()
        .says("secrets in shop:\n  db\n  of-widget\n");
    assert!(
        listed
            .stdout
            .contains("widgets.example.test in shop:\n  big\n")
            && !listed.stdout.contains("kube-system"),
        "{listed}"
    );
    plane
        .json("snapshot objects saved secret/none -i key.txt")
        .fails_only_with("object-not-found");

    plane.delete(SHOP);
    plane
        .restore("secret/db -n shop")
        .fails_only_with("object-not-restored")
        .says("still being deleted");
    wait_until("the namespace is gone", || !plane.exists(SHOP));
    plane.delete_and_wait(&definition);

    let printed = plane
        .run(&plane.restore_call("-n shop --dry-run --yaml"))
        .succeeds()
        .says("image: web:1")
        .says("namespace: shop");
    assert!(
        printed.stdout.contains("password: (hidden)")
            && !printed.to_string().contains("aHVudGVyMg"),
        "{printed}"
    );
    plane
        .run(&plane.restore_call("secret/db --dry-run --yaml --show-secrets"))
        .succeeds()
        .says("password: aHVudGVyMg==");
    plane
        .json(&plane.restore_call("-n shop --dry-run"))
        .warns(&[]);
    assert!(!plane.exists(SHOP));

    let restored = plane.restore("-n shop").warns(&[]);
    assert_eq!(
        restored.fields("actions", "path"),
        [
            "namespaces/shop",
            "customresourcedefinitions.apiextensions.k8s.io/widgets.example.test",
            "secrets/db in shop",
            "secrets/of-widget in shop",
            "services/web in shop",
            "deployments.apps/web in shop",
            "jobs.batch/once in shop",
            "widgets.example.test/big in shop",
        ]
    );
    assert_eq!(bodies(), before);
    assert_eq!(
        plane.get(&paths[2])["metadata"]["ownerReferences"][0]["uid"],
        plane.get(&paths[4])["metadata"]["uid"]
    );
    wait_until("the controllers have made both Pods again", || {
        plane.count(&format!("{SHOP}/pods")) == 2
    });
    assert!(
        plane
            .restore("-n shop")
            .warns(&[])
            .fields("actions", "path")
            .is_empty()
    );
}

fn restores_one_object_and_overwrites_only_if_asked(storage: &str) {
    let plane = Plane::start(storage);
    let (secret, services) = (format!("{SHOP}/secrets/db"), format!("{SHOP}/services"));
    let service = |name| json!({"metadata": {"name": name}, "spec": {"clusterIP": "10.96.0.77", "ports": [{"port": 80}]}});
    let uid = &plane.create(&services, service("web"))["metadata"]["uid"];
    let owner = json!({"apiVersion": "v1", "kind": "Service", "name": "web", "uid": uid});
    plane.create(
        &format!("{SHOP}/configmaps"),
        json!({"metadata": {"name": "owned", "ownerReferences": [owner]}}),
    );
    plane.create(
        "/api/v1/namespaces/kube-public/secrets",
        json!({"metadata": {"name": "db"}}),
    );
    plane.on_config("snapshot save saved").succeeds();
    let password = || plane.get(&secret)["data"]["password"].clone();

    plane.api.call(
        &plane,
        "PATCH",
        &secret,
        &json!({"stringData": {"password": "new"}}),
    );
    let keys = "--encryption-provider-config pki/providers.yaml";
    plane
        .restore(&format!("secret/db {keys}"))
        .exits(2)
        .says("-n NAMESPACE");
    plane
        .restore("secret/db -n shop")
        .fails_only_with("object-not-restored")
        .says("aesgcm key \"first\"");
    let kept = plane
        .restore(&format!("secret/db -n shop {keys}"))
        .warns(&[]);
    assert_eq!(
        (password(), &kept.json["present"]),
        (json!("bmV3"), &json!(["secrets/db in shop"]))
    );
    plane
        .restore(&format!("secret/db -n shop {keys} --overwrite"))
        .warns(&[])
        .acts("replaced");
    assert_eq!(password(), "aHVudGVyMg==");

    // The node's own keys need no flag.
    plane.write(
        "root/etc/kubernetes/manifests/kube-apiserver.yaml",
        lab::ApiServer::manifest(&plane, "1.34", "kubeadm.yaml"),
    );
    plane.sh(&format!(
        "mkdir -p root{0}; cp -r pki root{0}",
        plane.at("")
    ));
    plane.delete(&secret);
    plane
        .restore("secret/db -n shop --rootfs root")
        .warns(&[])
        .acts("created");
    assert_eq!(password(), "aHVudGVyMg==");

    plane.delete(&format!("{services}/web"));
    plane.delete(&format!("{SHOP}/configmaps/owned"));
    plane
        .run(&plane.restore_call("cm/owned --yes"))
        .succeeds()
        .says("has lost its owner");
    assert!(
        plane.get(&format!("{SHOP}/configmaps/owned"))["metadata"]["ownerReferences"].is_null()
    );
    wait_until("the address is free", || {
        plane
            .api
            .request(&plane, "POST", &services, &service("later"))
            .0
            == 201
    });
    plane
        .run(&plane.restore_call("svc/web --yes"))
        .succeeds()
        .says("gets a new cluster IP");
}

#[test]
fn one_object_comes_back_from_protobuf() {
    restores_one_object_and_overwrites_only_if_asked("");
}

#[test]
fn one_object_comes_back_from_json() {
    restores_one_object_and_overwrites_only_if_asked(JSON_STORAGE);
}

#[test]
fn a_claim_gets_its_retained_volume_back_or_the_plan_says_why_not() {
    let plane = Plane::start("");
    let _controllers =
        plane.start_controllers("persistentvolume-binder,pvc-protection,pv-protection");
    let claims = format!("{SHOP}/persistentvolumeclaims");
    let claim = |name: &str, volume: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": volume});
        plane.create(&claims, json!({"metadata": {"name": name}, "spec": spec}));
    };
    let volume_of = |name: &str| {
        let path = format!("{claims}/{name}");
        wait_until("the claim is bound", || {
            plane.get(&path)["status"]["phase"] == "Bound"
        });
        plane.get(&path)["spec"]["volumeName"].clone()
    };
    let names = ["released", "object-gone", "deleted", "taken"];
    for name in names {
        let spec = json!({
            "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"},
            "csi": {"driver": "disks.example.test", "volumeHandle": name},
            "persistentVolumeReclaimPolicy": if name == "deleted" { "Delete" } else { "Retain" },
        });
        plane.create(VOLUMES, json!({"metadata": {"name": name}, "spec": spec}));
        claim(name, name);
    }
    assert_eq!(names.map(volume_of), names);
    plane.on_config("snapshot save saved").succeeds();

    for name in names {
        plane.delete_and_wait(&format!("{claims}/{name}"));
    }
    for name in ["object-gone", "deleted"] {
        plane.delete_and_wait(&format!("{VOLUMES}/{name}"));
    }
    wait_until("the volume is released", || {
        plane.get(&format!("{VOLUMES}/released"))["status"]["phase"] == "Released"
    });
    plane.api.call(
        &plane,
        "PATCH",
        &format!("{VOLUMES}/taken"),
        &json!({"spec": {"claimRef": Value::Null}}),
    );
    claim("newcomer", "taken");
    volume_of("newcomer");

    plane
        .restore("pvc -n shop")
        .warns(&["object-volume-lost"; 2])
        .says("was not Retain")
        .says("now belongs to the claim newcomer");
    assert_eq!(
        ["released", "object-gone", "newcomer"].map(volume_of),
        ["released", "object-gone", "taken"]
    );
}
