//! A client that lists once and then watches, as a controller does. It lists again only when it is
//! told to.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use lab::{ApiServer, Lab, wait_until};
use serde_json::{Value, json};

const OBJECTS: &str = "/api/v1/namespaces/kube-public/configmaps";

pub struct Watcher<'a> {
    lab: &'a Lab,
    api: &'a ApiServer,
    cache: Mutex<BTreeSet<String>>,
    is_finished: AtomicBool,
}

impl Watcher<'_> {
    pub fn during(lab: &Lab, api: &ApiServer, work: impl FnOnce(&Watcher)) {
        let watcher = Watcher {
            lab,
            api,
            cache: Mutex::default(),
            is_finished: false.into(),
        };
        std::thread::scope(|scope| {
            scope.spawn(|| watcher.follow());
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| work(&watcher)));
            watcher.is_finished.store(true, Ordering::Relaxed);
            outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }

    /// Returns once the API server has acknowledged it, and the watcher has seen it.
    pub fn create(&self, name: &str) {
        let body = json!({"metadata": {"name": name}});
        wait_until("the API server stores", || {
            matches!(
                self.api.request(self.lab, "POST", OBJECTS, &body).0,
                201 | 409
            )
        });
        wait_until("the watcher sees the new object", || {
            self.cache.lock().unwrap().contains(name)
        });
    }

    pub fn delete(&self, name: &str) {
        self.api.call(
            self.lab,
            "DELETE",
            &format!("{OBJECTS}/{name}"),
            &Value::Null,
        );
        wait_until("the watcher sees the deletion", || {
            !self.cache.lock().unwrap().contains(name)
        });
    }

    /// The watcher's cache and the API server's own both come to hold exactly these.
    #[track_caller]
    pub fn comes_to_see(&self, names: &[&str]) {
        let expected: BTreeSet<_> = names.iter().map(|name| (*name).to_owned()).collect();
        wait_until(&format!("the watcher has {names:?}"), || {
            *self.cache.lock().unwrap() == expected
        });
        wait_until("the API server's cache is right", || {
            self.list("?resourceVersion=0")
                .is_some_and(|(found, _)| found == expected)
        });
    }

    fn list(&self, query: &str) -> Option<(BTreeSet<String>, String)> {
        let (_, list) =
            self.api
                .request(self.lab, "GET", &format!("{OBJECTS}{query}"), &Value::Null);
        let names = list["items"]
            .as_array()?
            .iter()
            .map(|item| text(item, "name"))
            .collect();
        Some((names, text(&list, "resourceVersion")))
    }

    fn follow(&self) {
        let mut version = None;
        while !self.is_finished.load(Ordering::Relaxed) {
            std::thread::sleep(Duration::from_millis(200));
            let Some(from) = &version else {
                if let Some((names, at)) = self.list("") {
                    *self.cache.lock().unwrap() = names;
                    version = Some(at);
                }
                continue;
            };
            let path = format!("{OBJECTS}?watch=1&timeoutSeconds=1&resourceVersion={from}");
            let (_, events) = self.api.request_text(self.lab, "GET", &path, &Value::Null);
            for event in events.lines().flat_map(str::parse::<Value>) {
                let object = &event["object"];
                let mut cache = self.cache.lock().unwrap();
                match event["type"].as_str() {
                    Some("ADDED" | "MODIFIED") => drop(cache.insert(text(object, "name"))),
                    Some("DELETED") => drop(cache.remove(&text(object, "name"))),
                    _ => {
                        version.take_if(|_| object["code"] == 410 || event["code"] == 410);
                        continue;
                    }
                }
                version = Some(text(object, "resourceVersion"));
            }
        }
    }
}

fn text(object: &Value, field: &str) -> String {
    object["metadata"][field].as_str().unwrap().to_owned()
}
