//! A healthy cluster raises no alarm, however busy, and is not written to.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread::{scope, sleep};
use std::time::Duration;

use lab::{EtcdSpec, Site};
use serde_json::{Value, json};

use super::ask;

/// Calls the JSON gateway, which is far quicker than starting etcdctl.
fn post(url: &str, path: &str, body: &Value) -> Value {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    let body = body.to_string();
    write!(
        stream,
        "POST /v3/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
    .unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap()
}

fn has_compared_three(site: &Site) -> bool {
    let run = ask(site, "members status --deep").succeeds();
    run.json["passed"]
        .to_string()
        .contains("3 members hold the same data")
}

#[test]
fn steady_writes_and_compactions_raise_no_alarm() {
    // `/registry/a` and `/registry/b`, so that the count of keys keeps changing too.
    const KEYS: [&str; 2] = ["L3JlZ2lzdHJ5L2E=", "L3JlZ2lzdHJ5L2I="];
    let mut site = Site::new();
    site.start(EtcdSpec::plain(3));
    site.without_files();
    let urls = &site.etcd().clients;
    // One member under a second name is not two.
    site.endpoints(&[&urls[..], &[urls[0].replace("127.0.0.1", "localhost")]].concat());
    let mut compactions = 0;
    let compared = scope(|scope| {
        let checks = scope.spawn(|| {
            let round = |_: &usize| {
                ask(&site, "check").succeeds().status.is_some() && has_compared_three(&site)
            };
            (0..8).filter(round).count()
        });
        for (turn, url) in urls
            .iter()
            .cycle()
            .enumerate()
            .take_while(|_| !checks.is_finished())
        {
            let path = if turn % 3 == 0 {
                "kv/deleterange"
            } else {
                "kv/put"
            };
            let revision = &post(url, path, &json!({"key": KEYS[turn % 2]}))["header"]["revision"];
            if turn % 20 == 19
                && post(url, "kv/compaction", &json!({"revision": revision}))["header"].is_object()
            {
                compactions += 1;
            }
            sleep(Duration::from_millis(2));
        }
        checks.join().unwrap()
    });
    assert!(
        compared > 0 && compactions > 0,
        "{compared} comparisons, {compactions} compactions"
    );

    // Idle, at the very revision of the last compaction.
    let revision = &post(&urls[0], "kv/put", &json!({"key": KEYS[0]}))["header"]["revision"];
    assert!(
        post(
            &urls[0],
            "kv/compaction",
            &json!({"revision": revision, "physical": true})
        )["header"]
            .is_object()
    );
    assert!(has_compared_three(&site));
}

#[test]
fn only_the_transaction_that_cannot_write_adds_to_the_log() {
    let site = Site::with_etcd(1);
    let index = || {
        let status = site
            .etcd()
            .etcdctl(&site, "endpoint status -w json")
            .succeeds();
        status.json[0]["Status"]["raftIndex"].as_u64().unwrap()
    };
    // The member stores the cluster's version a moment after its start.
    lab::wait_until("the log is still", || {
        let before = index();
        ask(&site, "members status --deep").warns(&[]);
        index() == before
    });
    let before = index();
    ask(&site, "check --deep").warns(&[]);
    assert_eq!(index(), before + 1);
}
